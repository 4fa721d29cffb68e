"""The clients' own record of what they sent and of what was acknowledged."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Run:
    id: str
    tenant: str
    subject: str
    thread: str
    token: str = field(repr=False)


@dataclass(frozen=True)
class Proposal:
    run: Run
    payment_id: str
    amount_minor: int
    action: str
    hash: str
    status: str


@dataclass
class Journal:
    """Threads only add to it, which needs no lock, and it is read once they have ended."""

    runs: list[Run] = field(default_factory=list)
    proposals: list[Proposal] = field(default_factory=list)
    # Pairs of action and approver.
    approvals: list[tuple[str, str]] = field(default_factory=list)
    rejections: list[str] = field(default_factory=list)
    cancellations: list[str] = field(default_factory=list)
    # Answered or not. One sent after its run's cancellation was acknowledged does not count.
    approvals_sent: set[str] = field(default_factory=set)

    def acknowledged(self) -> int:
        answers = len(self.approvals) + len(self.rejections) + len(self.cancellations)
        return len(self.runs) + len(self.proposals) + answers
