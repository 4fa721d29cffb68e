"""What is Slack's own, against a fake: signed requests, workspaces, and errors that come as 200."""

import pytest
from harness import Tenant, faults, until, verdict
from harness.session import PUBLIC_URL, grant
from harness.slack import FakeSlack


@pytest.fixture
def slack(policy, gateway):
    with FakeSlack(gateway) as slack:
        policy |= {"public_url": PUBLIC_URL, "notify": [slack.entry()]}
        yield slack
        assert slack.refused == []
        assert slack.TOKEN not in gateway.log() and slack.SIGNING_SECRET not in gateway.log()


@pytest.fixture
def waiting(slack, acme):
    """An action, its message, and the payload of a click that would approve it."""
    grant(acme, "approver-1")
    action, message = acme.run().refund(), slack.next_message()
    return action, message, slack.payload(message, message.button("Approve"))


def test_a_request_needs_a_fresh_signature_over_its_body(slack, acme, waiting):
    action, _, click = waiting
    body, headers = slack.signed(click)
    stale = slack.signed(click, age=310)
    for name, request in {
        "another secret": slack.signed(click, secret="another"),
        "stale": stale,
        "from the future": slack.signed(click, age=-400),
        "stale with a new time": (body, headers | {"X-Slack-Signature": stale[1]["X-Slack-Signature"]}),
        "another body": (body, slack.signed(click | {"trigger_id": "other"})[1]),
        "an empty signature": (body, headers | {"X-Slack-Signature": "v0="}),
        "an absurd time": (body, headers | {"X-Slack-Request-Timestamp": str(-(2**63))}),
        "unsigned": (body, {"Content-Type": headers["Content-Type"]}),
    }.items():
        assert slack.deliver(*request).status == 401, name
    assert (acme.status(action), slack.told) == ("pending", [])
    assert slack.deliver(*slack.signed(click, age=240)).status == 200
    assert verdict(acme.ended(action)) == "succeeded"


def test_a_click_from_another_workspace_or_of_another_shape_decides_nothing(slack, acme, waiting):
    action, message, click = waiting
    outsider = {"id": slack.APPROVER, "team_id": "T0999"}
    for payload in [
        click | {"user": outsider, "team": {"id": "T0999"}},
        # In a shared channel, `team` is the workspace of the app.
        click | {"user": outsider},
        click | {"user": {"id": slack.APPROVER}, "team": None},
        click | {"actions": []},
        {"type": "view_closed"},
        [],
    ]:
        assert slack.deliver(*slack.signed(payload)).status < 500, payload
    slack.send_click(message, message.button("Reject"))
    assert verdict(acme.ended(action)) == "rejected"


def test_ok_false_is_a_failure_and_the_log_says_which(slack, acme, gateway):
    slack.inject(faults.answer(200, {"ok": False, "error": "not_in_channel"}), times=1)
    acme.run().refund()
    assert slack.next_message().button("Approve")
    assert "not_in_channel" in gateway.log()


def test_retry_after_is_kept(slack, acme):
    slack.inject(faults.answer(429, {"ok": False, "error": "ratelimited"}, {"Retry-After": 3600}), times=1)
    acme.run().refund(1111)
    until(lambda: slack.requests, "the first attempt")
    slack.inject(faults.answer(500), times=1)
    acme.run().refund(2222)
    assert "22.22" in slack.next_message().text
    assert len(slack.requests) == 3


def test_one_app_serves_two_tenants_in_their_own_channels(slack, policy, start, gateway):
    with FakeSlack(gateway) as other:
        other.CHANNEL = "C0999"
        policy["notify"].append(other.entry(tenant="globex"))
        for tenant, channel in [(start(), slack), (Tenant(gateway, "globex"), other)]:
            grant(tenant, "approver-1")
            action = tenant.run().refund()
            channel.click(channel.next_message(), "Approve")
            assert verdict(tenant.ended(action)) == "succeeded"
        assert (len(slack.messages), len(other.messages), other.refused) == (1, 1, [])
