"""What the tests of `mcp` backends share. Their fixture `tracker` is in conftest.py."""

import pytest

from .waiting import until

ISSUE = {"id": "issue-1", "customer_id": "customer-1", "state": "open"}
HANDBOOK = {"backend": "tracker", "call": "search"}
LOOKUP = {
    "backend": "tracker",
    "call": "get_issue",
    "body": {"id": "{args.id}"},
    "when": "record.state == 'closed'",
}


def over(*transports):
    return pytest.mark.parametrize("transport", transports)


def ending(action):
    return action["status"], action.get("reason", {}).get("code")


def settled(acme, action):
    """Approves, and waits until the write has been tried."""
    acme.approve(action)
    until(lambda: acme.status(action) not in ("approved", "executing"), "the write to be tried")
    return acme.action(action)


def close(acme, issue="issue-1"):
    return settled(acme, acme.run().call("close_issue", id=issue))
