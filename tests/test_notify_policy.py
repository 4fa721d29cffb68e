"""Mistakes under `notify`, as `checkrein check` reports them."""

import json

import pytest
from harness.issuer import present
from harness.session import PUBLIC_URL
from harness.slack import FakeSlack
from harness.telegram import FakeTelegram
from harness.webhooks import FakeReceiver, secret


@pytest.fixture
def fakes(gateway):
    with FakeReceiver() as receiver, FakeSlack(gateway) as slack, FakeTelegram(gateway) as telegram:
        yield {"webhook": receiver, "slack": slack, "telegram": telegram}


def test_check_accepts_each_type_and_calls_nobody(fakes, gateway, policy):
    policy |= {"public_url": PUBLIC_URL, "notify": [fake.entry() for fake in fakes.values()]}
    # In YAML, Telegram's ids are numbers also where they are keys.
    user = str(FakeTelegram.APPROVER)
    gateway.write_policy(json.dumps(policy, indent=2).replace(f'"{user}"', user))
    done = gateway.cli("check")
    assert (done.stderr, FakeSlack.TOKEN in done.stdout) == ("", False)
    assert not any(fake.requests for fake in fakes.values())


def test_check_refuses_what_could_not_be_delivered_or_trusted(fakes, gateway, policy):
    gateway.environment["SHORT_SECRET"] = short = secret("a", 23)
    for kind, changes, words in [
        ("webhook", {"type": "webhok"}, "`webhook`?"),
        ("webhook", {"tennants": ["acme"]}, "`tenants`?"),
        ("webhook", {"url": None}, "url"),
        ("webhook", {"url": "hooks"}, "http"),
        ("webhook", {"secret": None}, "secret"),
        ("webhook", {"secret": []}, "secret"),
        ("webhook", {"secret": "${SHORT_SECRET}"}, "24"),
        ("webhook", {"secret": secret("a", 65)}, "64"),
        ("webhook", {"secret": secret("a").removeprefix("whsec_")}, "whsec_"),
        ("webhook", {"secret": "whsec_" + "!" * 44}, "base64"),
        *(("slack", {key: None}, key) for key in ("token", "members", "channel", "team", "signing_secret")),
        ("slack", {"signing_secret": ""}, "needs a value"),
        ("slack", {"chat": 1}, "chat"),
        ("telegram", {"chat": None}, "chat"),
        ("telegram", {"chat": "@approvals"}, "number"),
        ("telegram", {"webhook_secret": ""}, "needs a value"),
        ("telegram", {"token": "${ABSENT_TOKEN}"}, "ABSENT_TOKEN"),
    ]:
        entry = present(fakes[kind].entry() | changes)
        gateway.write_policy(policy | {"public_url": PUBLIC_URL, "notify": [entry]})
        errors = gateway.cli("check", succeeds=False).stderr
        assert words in errors and "checkrein.yaml:" in errors, (changes, errors)
        assert short not in errors


def test_check_refuses_a_telegram_member_that_is_no_number(fakes, gateway, policy):
    gateway.write_policy(policy | {"notify": [fakes["telegram"].entry(members={"@approver": "approver-1"})]})
    errors = gateway.cli("check", succeeds=False).stderr
    assert "number" in errors and "checkrein.yaml:" in errors, errors
