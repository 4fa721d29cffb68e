"""Client for Checkrein, a gateway between AI agents and their tools."""

from ._action import Action, Amount, Approval, Reason, Status
from ._async import AsyncCheckrein, AsyncRun
from ._errors import CheckreinError, Refused, WebhookError
from ._guards import Handoff, MessageCheck, ReplyCheck
from ._sync import Checkrein, Run
from ._webhooks import verify_webhook

__all__ = [
    "Action",
    "Amount",
    "Approval",
    "AsyncCheckrein",
    "AsyncRun",
    "Checkrein",
    "CheckreinError",
    "Handoff",
    "MessageCheck",
    "Reason",
    "Refused",
    "ReplyCheck",
    "Run",
    "Status",
    "WebhookError",
    "verify_webhook",
]
