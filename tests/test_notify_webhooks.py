"""Webhooks at a fake receiver: what is announced, how it is signed, and that it arrives."""

from datetime import datetime

import pytest
from harness import CENT, Tenant, faults, until, verdict
from harness.webhooks import WEBHOOK_SECRET, FakeReceiver, secret, verify
from standardwebhooks import WebhookVerificationError

MARKER = "zq7marker"


@pytest.fixture
def receiver(policy, gateway):
    with FakeReceiver() as receiver:
        gateway.environment["WEBHOOK_SECRET"] = WEBHOOK_SECRET
        policy["notify"] = [receiver.entry(secret="${WEBHOOK_SECRET}")]
        yield receiver


@pytest.fixture
def second(receiver, policy):
    with FakeReceiver() as second:
        policy["notify"].append(second.entry())
        yield second


def announce(tenant, receiver):
    """A new action whose notice has arrived. Earlier notices have by then had their turn."""
    action = tenant.run(subject=None).call("save_draft", text="a")
    receiver.gets("action.succeeded", action)
    return action


def ids(requests):
    return [request.headers["webhook-id"] for request in requests]


def test_a_notice_is_signed_and_has_its_events_ids_and_amounts(receiver, acme):
    action = acme.carry_out(acme.run().refund(4900))
    notice, event = receiver.gets("action.succeeded", action), acme.events(action)[-1]
    expected = {"tenant": "acme", "run": action["run"], "action": action["id"], "tool": "refund"}
    expected |= {"status": "succeeded", "amount_minor": 4900, "currency": "USD", "seq": event["seq"]}
    assert notice.keys() == {"type", "timestamp", "data"}
    assert expected.items() <= notice["data"].items()
    assert datetime.fromisoformat(notice["timestamp"]) == datetime.fromisoformat(event["at"])
    request = receiver.accepted[0]
    assert (request.method, request.path) == ("POST", "/hooks")
    assert request.headers.get_content_type() == "application/json"
    with pytest.raises(WebhookVerificationError):
        verify(request, secret("b"))


def test_each_way_to_wait_and_to_end_is_announced(receiver, policy, start, shop):
    policy["tools"]["hasty"] = policy["tools"]["send_mail"] | {"approval": {"expires": "200ms"}}
    policy["tools"]["confirmed"] = policy["tools"]["send_mail"] | {"approval": {"by": "subject"}}
    acme = start()
    actions = {"expired": acme.run().call("hasty", ticket_id="ticket-2", text="a")}
    actions["succeeded"] = acme.carry_out(
        acme.run().call("confirmed", ticket_id="ticket-3", text="a"), acme.app
    )
    for number, name in enumerate(("rejected", "cancelled", "failed", "denied"), 1):
        actions[name] = acme.run().refund(payment=f"payment-{number}")
    acme.approver.reject(actions["rejected"])
    acme.app.post(f"/v1/runs/{actions['cancelled']['run']}/cancel")
    shop.inject("POST */refunds", faults.answer(400))
    acme.approve(actions["failed"])
    shop.records["payments"]["payment-4"]["refunded_minor"] = 10_000
    acme.approve(actions["denied"])

    for name, action in actions.items():
        for status in ("pending", name):
            assert receiver.gets(f"action.{status}", action)["data"]["status"] == status
        assert receiver.types(action) == ["action.pending", f"action.{name}"]
    assert receiver.gets("action.denied")["data"]["code"] == "changed"


def test_an_unknown_outcome_is_announced_and_so_is_its_end(receiver, acme, shop):
    shop.inject("POST *", faults.drop_reply)
    action = acme.approve(acme.run().mail())
    acme.needs_person(action)
    acme.approver.resolve(action, "succeeded")
    expected = [f"action.{name}" for name in ("pending", "unknown", "needs_person", "succeeded")]
    for kind in expected:
        receiver.gets(kind, action)
    assert receiver.types(action) == expected


def test_budget_thresholds_are_announced(receiver, policy, start):
    policy["tools"]["get_ticket"]["price"] = "0.05 USD"
    agent = start().run()
    assert [verdict(agent.read()) for _ in range(6)][-1] == "denied: budget"

    def thresholds():
        return [each["data"] for each in receiver.notices() if each["type"] == "budget.threshold"]

    until(lambda: len(thresholds()) >= 2, "both thresholds")
    assert [
        [each[name] for name in ("run", "budget", "percent", "limit_micros")] for each in thresholds()
    ] == [[agent.run, "run", percent, 25 * CENT] for percent in (80, 100)]


def test_what_the_caller_knows_at_once_is_not_announced(receiver, acme, gateway):
    agent = acme.run()
    quiet = [agent.read(), agent.read("ticket-9"), agent.refund(dry_run=True), agent.refund(10_001)]
    quiet += [agent.refund(10_001, dry_run=True), agent.call("no_such_tool"), agent.refund("much")]
    assert [each["status"] for each in quiet] == ["succeeded", "denied", "pending"] + ["denied"] * 4
    action = agent.refund()
    assert agent.refund()["repeat"]
    receiver.gets("action.pending", action)
    last = announce(acme, receiver)
    gateway.stop()
    assert [each["data"]["action"] for each in receiver.notices()] == [action["id"], last["id"]]


def test_no_text_reaches_a_notice_and_no_secret_the_log(receiver, acme, gateway, shop):
    receiver.inject(faults.answer(500, MARKER.encode()), times=1)
    shop.add_ticket("ticket-1", MARKER, MARKER)
    agent = acme.run(MARKER, thread=MARKER, request=MARKER, attributes={MARKER: MARKER})
    acme.approver.reject(agent.mail(MARKER), MARKER)
    shop.inject("POST *", faults.answer(400, {"error": MARKER}, {"X-Request-Id": f"{MARKER} says"}))
    acme.carry_out(agent.mail(f"{MARKER} again"))
    until(lambda: len(receiver.notices()) == 4, "every notice")
    assert not any(MARKER.encode() in request.body for request in receiver.requests)
    for hidden in (MARKER, WEBHOOK_SECRET.removeprefix("whsec_")):
        assert hidden not in gateway.log() + acme.export()


def test_each_of_a_list_of_secrets_signs(receiver, policy, start):
    secrets = policy["notify"][0]["secret"] = [secret("b", 24), WEBHOOK_SECRET, secret("c", 64)]
    announce(start(), receiver)
    assert {verify(receiver.accepted[0], each)["type"] for each in secrets} == {"action.succeeded"}


def test_a_failed_attempt_is_repeated_under_the_same_id(receiver, acme):
    redirect = faults.answer(307, headers={"Location": f"{receiver.url}/elsewhere"})
    mishaps = [faults.answer(500), faults.answer(404), faults.drop_request, faults.not_http, redirect]
    for number, fault in enumerate(mishaps, 1):
        # All fail once, side by side, so that the test waits for one pause only.
        receiver.inject(fault, times=1)
        acme.run().refund(number)
    until(lambda: len(receiver.notices()) == len(mishaps), "every notice")
    attempts = {(request.headers["webhook-id"], request.body) for request in receiver.requests}
    assert (len(attempts), len(receiver.requests)) == (len(mishaps), 2 * len(mishaps))
    assert receiver.seen("/elsewhere") == []


def fail_after(gate):
    """A fault that answers 500 once `gate` has opened."""

    def fault(handler):
        handler.carry_out = lambda: (500, {})
        gate(handler)

    return fault


def test_a_retry_is_signed_anew_with_the_secret_in_force(receiver, policy, start, gateway):
    policy["notify"][0]["secret"] = secret("b")
    receiver.inject(fail_after(gate := faults.Gate()), times=1)
    action = start().run().refund()
    with gate:
        gateway.reload(policy | {"notify": [receiver.entry()], "retention": "29d"})
    receiver.gets("action.pending", action)
    first, retry = receiver.requests
    assert (verify(first, secret("b")), ids([first])) == (verify(retry), ids([retry]))
    assert int(first.headers["webhook-timestamp"]) < int(retry.headers["webhook-timestamp"])


def test_a_longer_wait_is_kept_when_the_receiver_asks_for_it(receiver, acme):
    receiver.inject(faults.answer(429, headers={"Retry-After": 3600}), times=1)
    postponed = acme.run().refund()
    until(lambda: receiver.requests, "the first attempt")
    receiver.inject(faults.answer(500), times=1)
    announce(acme, receiver)
    assert ids(receiver.requests).count(ids(receiver.requests)[0]) == 1
    assert receiver.types(postponed) == []


def test_after_a_410_nothing_is_sent_until_the_policy_is_reloaded(receiver, second, acme, gateway, policy):
    receiver.inject(faults.answer(410))
    # The other entry's retry shows that the time for one has come and gone.
    second.inject(faults.answer(500), times=1)
    announce(acme, second)
    for _ in range(4):
        announce(acme, second)
    assert 1 <= len(receiver.requests) <= gateway.size

    receiver.mend()
    gateway.reload(policy | {"retention": "29d"})
    announce(acme, receiver)


def test_a_kill_between_an_event_and_its_delivery_loses_nothing(receiver, acme, gateway):
    receiver.inject(faults.answer(503))
    actions = [acme.run().refund(number) for number in range(1, 6)]
    gateway.kill()
    receiver.mend()
    gateway.start()
    for action in actions:
        receiver.gets("action.pending", action)
    assert len(set(ids(receiver.requests))) == len(actions)


def test_an_entry_that_hangs_holds_up_neither_calls_nor_other_entries(receiver, second, acme):
    abandoned = set()

    def hang_until_abandoned(handler):
        handler.rfile.read()
        abandoned.add(handler.seen.fields["data"]["action"])

    receiver.inject(hang_until_abandoned)
    # In all, more than one entry may have under way.
    for batch in range(10):
        actions = [acme.run().refund(4 * batch + number) for number in range(1, 5)]
        for action in actions:
            second.gets("action.pending", action)
            assert action["id"] not in abandoned
    assert (len(second.notices()), bool(receiver.requests), receiver.accepted) == (40, True, [])


def test_a_removed_entry_gets_nothing_more(receiver, second, acme, gateway, policy):
    receiver.inject(fail_after(gate := faults.Gate()))
    announce(acme, second)
    with gate:
        gateway.reload(policy | {"notify": policy["notify"][1:]})
    second.inject(faults.answer(500), times=1)
    announce(acme, second)
    assert len(receiver.requests) == 1


def test_an_entry_can_be_limited_to_tenants(receiver, second, policy, start, gateway):
    policy["notify"][0]["tenants"] = ["globex"]
    acme, globex = start(), Tenant(gateway, "globex")
    announce(acme, second)
    second.gets("action.succeeded", announce(globex, receiver))
    assert [each["data"]["tenant"] for each in receiver.notices()] == ["globex"]
    assert len(set(ids(second.requests))) == 2
