from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

from ._guards import Handoff, MessageCheck, ReplyCheck

Status = Literal[
    "proposed",
    "pending",
    "approved",
    "executing",
    "unknown",
    "succeeded",
    "failed",
    "denied",
    "rejected",
    "expired",
    "cancelled",
]
FINAL = frozenset({"succeeded", "failed", "denied", "rejected", "expired", "cancelled"})


@dataclass(frozen=True)
class Reason:
    code: str
    message: str
    rule: str | None = None


@dataclass(frozen=True)
class Amount:
    minor: int
    currency: str


@dataclass(frozen=True)
class Approval:
    by: str
    role: str
    count: int
    given: int
    expires_at: str


@dataclass(frozen=True)
class Action:
    """A call and what has become of it. Give a model only `for_model()`: the rest may hold facts."""

    id: str
    run: str
    tool: str
    effect: str
    status: Status
    message: str
    hash: str = field(repr=False)
    arguments: dict[str, Any] | None = field(default=None, repr=False)
    result: Any = field(default=None, repr=False)
    reason: Reason | None = None
    amount: Amount | None = None
    approval: Approval | None = None
    note: str | None = field(default=None, repr=False)
    summary: str | None = field(default=None, repr=False)
    hosted: bool = False
    repeat: bool = False
    dry_run: bool = False
    needs_person: bool = False
    raw: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The gateway's whole answer."""

    @property
    def is_final(self) -> bool:
        return self.status in FINAL

    def for_model(self) -> dict[str, Any]:
        """What the model may see, whichever credential fetched the action."""
        view = {
            "action": self.id,
            "status": self.status,
            "message": self.message,
            "code": self.reason.code if self.reason else None,
            "note": self.note,
            "result": self.result,
        }
        return {name: value for name, value in view.items() if value is not None}


Record = TypeVar("Record", Action, Amount, Approval, Reason, Handoff, MessageCheck, ReplyCheck)


def known_fields(kind: type[Record], answer: dict[str, Any]) -> Record:
    return kind(**{each.name: answer[each.name] for each in fields(kind) if each.name in answer})


def parse_action(answer: dict[str, Any]) -> Action:
    reason, amount, approval = answer.get("reason"), answer.get("amount"), answer.get("approval")
    parts = {
        "reason": reason and known_fields(Reason, reason),
        "amount": amount and known_fields(Amount, amount),
        "approval": approval and known_fields(Approval, approval),
        "raw": answer,
    }
    return known_fields(Action, answer | parts)
