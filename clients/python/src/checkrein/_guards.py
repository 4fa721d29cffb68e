from dataclasses import dataclass, field
from typing import Literal, NoReturn


@dataclass(frozen=True)
class MessageCheck:
    """The verdict on a customer's message. Unless it `passes`, show `text` and do not ask the model."""

    verdict: Literal["pass", "handoff", "block"]
    text: str | None = None
    """The answer to the customer, or None if the message passes."""
    intent: str | None = None
    reason: str | None = None

    @property
    def passes(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> NoReturn:
        # Any object is true, so `if run.check_message(text):` would let every message through.
        raise TypeError("a MessageCheck is neither true nor false: test its `passes`")


@dataclass(frozen=True)
class ReplyCheck:
    """The verdict on an agent's reply. Whatever it is, show the customer `text` and not the reply."""

    verdict: Literal["send", "rewrite", "block"]
    text: str = field(repr=False)
    reason: str | None = None

    def __bool__(self) -> NoReturn:
        raise TypeError("a ReplyCheck is neither true nor false: show the customer its `text`")


@dataclass(frozen=True)
class Handoff:
    """A thread that is with a person."""

    run: str
    """The run in which it began."""
    thread: str
    reason: str
    since: str
    subject: str | None = None
    message: str | None = field(default=None, repr=False)
    """What the customer wrote, if a message led to it."""
