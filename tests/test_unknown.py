"""Outcomes that are not known: reconciliation, resolution, crashes and shutdown."""

import signal

import pytest
from harness import faults, problem, until, verdict

SEND, LOOKUP = "POST *", "GET */refunds/*"


def make_unknown(acme, action):
    acme.approve(action)
    return acme.reaches(action, "unknown")


def test_only_the_lookups_evidence_ends_a_lost_reply(acme, shop):
    shop.inject(SEND, faults.drop_reply)
    shop.inject(LOOKUP, faults.answer(500))
    agent = acme.run()
    action = make_unknown(acme, agent.refund())
    shop.await_more(LOOKUP, 2)
    again = agent.refund()
    assert (again["id"], again["status"]) == (action["id"], "unknown")

    shop.mend()
    done = acme.ended(action)
    assert (done["status"], done["result"]) == ("succeeded", shop.refunds[action["id"]])
    assert len(shop.writes) == 1


def test_an_idempotent_backend_gets_the_frozen_request_again(acme, shop):
    shop.inject(SEND, faults.drop_request, times=1)
    action = acme.carry_out(acme.run().refund(700))
    first, second = shop.writes
    assert (first.key, first.path, first.body) == (action["id"], second.path, second.body)
    assert (second.key, action["status"], shop.paid_out) == (action["id"], "succeeded", 700)
    assert [request.method for request in shop.seen("* */refunds*")] == ["POST", "GET", "POST"]


@pytest.mark.parametrize(
    "backend", [{"idempotent": False}, {"key_lifetime": "1ms"}], ids=["not idempotent", "key forgotten"]
)
def test_any_other_backend_is_never_asked_twice(policy, start, shop, backend):
    policy["backends"]["bank"] |= backend
    acme = start()
    shop.inject(SEND, faults.drop_request, times=1)
    action = make_unknown(acme, acme.run().refund())
    acme.needs_person(action)
    shop.await_more(LOOKUP, 2)
    assert (acme.status(action), len(shop.writes)) == ("unknown", 1)


@pytest.mark.parametrize("status", [400, 429])
def test_no_error_proves_failure_after_an_ambiguous_attempt(acme, shop, status):
    shop.inject(SEND, faults.answer(500), times=1)
    shop.inject(SEND, faults.answer(status))
    action = make_unknown(acme, acme.run().refund())
    assert acme.needs_person(action)["status"] == "unknown"
    assert len(shop.writes) == 3


def test_a_cancelled_run_is_not_sent_again(acme, shop):
    shop.inject(SEND, faults.drop_request, times=1)
    gate = shop.hold(LOOKUP)
    action = make_unknown(acme, acme.run().refund())
    with gate:
        acme.app.post(f"/v1/runs/{action['run']}/cancel")
    assert acme.needs_person(action)["status"] == "unknown"
    assert len(shop.writes) == 1


def test_a_search_reconciles_only_when_its_condition_holds(policy, start, shop):
    policy["tools"]["send_mail"]["reconcile"] = {
        "backend": "shop",
        "get": "/tenants/{tenant}/mail",
        "when": "record.exists(mail, mail.ticket_id == ticket.id && mail.text == args.text)",
    }
    acme = start()
    shop.mail.append({"ticket_id": "ticket-9", "text": "Hello"})
    shop.inject(SEND, faults.drop_request)
    action = make_unknown(acme, acme.run().mail("Hello"))
    shop.await_more("GET */mail", 2)
    assert acme.status(action) == "unknown"

    shop.mail.append(shop.writes[0].body)
    done = acme.ended(action)
    assert (done["status"], len(shop.writes)) == ("succeeded", 1)
    assert "ticket-9" not in repr(done)


def test_an_unknown_outcome_keeps_its_resource_until_a_person_with_the_role_settles_it(acme, shop):
    agent = acme.run()
    action, queued = agent.mail("one"), agent.mail("two")
    assert acme.approver.resolve(action, "succeeded").status == 409
    shop.inject(SEND, faults.drop_reply, times=1)
    assert make_unknown(acme, action)["needs_person"]
    acme.approve(queued)

    for outsider in (agent, acme.app, acme.admin):
        assert problem(outsider.resolve(action, "succeeded")) == (403, "forbidden")
    assert problem(acme.approver.resolve(action, "failed")) == (409, "attempt_under_way")
    assert (acme.status(queued), len(shop.mail)) == ("approved", 1)

    settled = acme.approver.resolve(action, "succeeded", "In the outbox.").json
    assert (settled["status"], settled["note"]) == ("succeeded", "In the outbox.")
    assert verdict(acme.ended(queued)) == "succeeded"
    assert [mail["text"] for mail in shop.mail] == ["one", "two"]


def test_a_send_that_timed_out_can_be_called_failed_once_it_is_over(policy, start, shop):
    policy["backends"]["mailer"]["timeout"] = "1s"
    acme = start()
    shop.inject(SEND, faults.hang)
    agent = acme.run()
    action = make_unknown(acme, agent.mail())
    until(lambda: acme.approver.resolve(action, "failed").status == 200, "the attempt to be over")
    assert acme.status(action) == "failed"
    assert verdict(agent.mail()) == "pending"


def test_what_was_acknowledged_survives_a_kill(policy, start, gateway, shop):
    policy["tools"]["refund"]["approval"] = {"count": 2}
    acme = start()
    agent = acme.run()
    action = agent.refund()
    acme.approve(action)
    gateway.kill()
    gateway.start()
    assert agent.refund()["id"] == action["id"]
    assert verdict(acme.carry_out(action, acme.member("approver-2", "approver"))) == "succeeded"
    assert len(shop.writes) == 1


def test_a_kill_in_mid_send_leaves_at_most_one_effect_each(policy, start, gateway, shop):
    # Recovery waits out the time-out, so one kill catches three sends.
    policy["backends"]["bank"]["timeout"] = policy["backends"]["mailer"]["timeout"] = "4s"
    acme = start()
    agent = acme.run()
    paid, unpaid, mailed = agent.refund(100), agent.refund(20, "payment-2"), agent.mail()
    for action, fault in [(paid, faults.effect_then_hang), (unpaid, faults.hang), (mailed, faults.hang)]:
        shop.inject(SEND, fault, times=1)
        acme.approve(action)
        until(lambda action=action: action["id"] in [write.key for write in shop.writes], "the send")
    gateway.kill()
    gateway.start()

    assert verdict(acme.ended(paid)) == verdict(acme.ended(unpaid)) == "succeeded"
    assert acme.needs_person(mailed)["status"] == "unknown"
    keys = [write.key for write in shop.writes]
    assert [keys.count(action["id"]) for action in (paid, unpaid, mailed)] == [1, 2, 1]
    assert shop.paid_out == 120
    gateway.cli("audit", "verify", "--db", gateway.database)


def test_a_kill_between_approval_and_claim_loses_nothing(policy, start, gateway, shop):
    policy["backends"]["shop"]["timeout"] = "3s"
    acme = start()
    action = acme.run().refund()
    gate = shop.hold("GET */payments/*")
    acme.approve(action)
    with gate:
        gateway.kill()
    gateway.start()
    assert verdict(acme.ended(action)) == "succeeded"
    assert len(shop.writes) == 1


def test_sigterm_lets_a_send_finish(acme, gateway, shop):
    action = acme.run().mail()
    gate = shop.hold(SEND)
    acme.approve(action)
    with gate:
        gateway.signal(signal.SIGTERM)
        gateway.all_print("stopping")
    assert {server.exit_code() for server in gateway.servers} == {0}
    gateway.start()
    assert (acme.status(action), len(shop.mail)) == ("succeeded", 1)
