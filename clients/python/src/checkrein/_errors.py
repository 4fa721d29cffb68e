class CheckreinError(Exception):
    """A request got no decision. A denial is a decision, and comes as an `Action`.

    `status` and `code` are those of the gateway's problem. Without an answer they are None and `unreachable`.
    """

    def __init__(self, status: int | None, code: str, detail: str) -> None:
        super().__init__(status, code, detail)
        self.status, self.code, self.detail = status, code, detail

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class Refused(Exception):
    """Raised by a guarded function to say that it did nothing. The model may read the message."""


class WebhookError(ValueError):
    """The request is not a recent notice signed with the secret."""
