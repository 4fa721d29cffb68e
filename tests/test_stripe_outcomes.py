"""What becomes of a refund after each reply of Stripe's, or none: never more than one refund.

Reconciling takes seconds, so a test's cases run side by side, each on a payment of its own.
"""

import pytest
from harness import fake_stripe as fakes
from harness import until, verdict
from harness.fake_stripe import CUSTOMER, DAY, LIST, SEND, Reply, error, refund

EMPTY_LIST = Reply(200, {"object": "list", "data": [], "has_more": False})


@pytest.fixture
def policy(fake, gateway):
    return fake.policy(gateway)


def send(acme, charge, amount=1000):
    action = refund(acme.run(CUSTOMER), amount, charge)
    acme.approve(action)
    return action


def send_each(acme, fake, cases):
    """Sends a refund for each named list of faults, which meet its attempts in turn. Gives them by charge."""
    actions = {}
    for name, faults in cases.items():
        charge = fake.pay(name)
        for fault in faults:
            fake.inject(SEND, fault, times=1, charge=charge)
        actions[charge] = send(acme, charge)
    return actions


def attempts(fake, action, charge="ch_1"):
    """How often a refund was sent, which must have been under one key and in the same bytes."""
    sent = fake.seen(SEND, charge)
    assert {(each.key, each.text) for each in sent} == {(action["id"], sent[0].text)}
    return len(sent)


def test_a_refusal_fails_the_action_and_returns_its_share_of_the_cap(policy, start, fake, one_day):
    policy["backends"]["stripe"]["caps"]["max"] = "10 USD"
    acme = start()
    for status, code, fault in [
        (400, "charge_disputed", fakes.stored),
        (400, "parameter_unknown", fakes.answer),
        (401, "api_key_expired", fakes.answer),
        (402, "balance_insufficient", fakes.stored),
        (403, "account_invalid", fakes.answer),
        (404, "resource_missing", fakes.answer),
    ]:
        reply = error(status, code=code)
        fake.inject(SEND, fault(reply), times=1)
        done = acme.ended(send(acme, "ch_1"))
        assert (done["status"], done["reason"]["code"]) == ("failed", "backend_refused"), status
        expected = reply.body["error"] | ({"message": None} if status in (401, 403) else {})
        assert {"message": None} | done["result"] == expected
    assert (len(fake.seen(SEND)), fake.seen(LIST), fake.refunds()) == (6, [], [])


def test_a_200_with_a_failed_or_canceled_refund_is_a_failure(acme, fake):
    for status in ("failed", "canceled"):
        fake.refunds_begin_as("ch_1", status, failure_reason="expired_or_canceled_card")
        done = acme.ended(send(acme, "ch_1"))
        assert (done["status"], done["reason"]["code"]) == ("failed", "backend_refused")
        result = done["result"]
        assert (result["status"], result["failure_reason"]) == (status, "expired_or_canceled_card")
    assert len(fake.seen(SEND)) == 2


def test_an_unfinished_refund_is_unknown_and_is_watched_but_not_sent_again(acme, fake):
    cases = {
        fake.pay("slow"): ("pending", "succeeded", "succeeded"),
        fake.pay("bounced"): ("pending", "failed", "failed"),
        fake.pay("abandoned"): ("requires_action", "canceled", "failed"),
        fake.pay("novel"): ("under_review", "succeeded", "succeeded"),
    }
    for charge, (first, *_) in cases.items():
        fake.refunds_begin_as(charge, first, pending_reason="processing")
    actions = {charge: send(acme, charge) for charge in cases}
    until(lambda: all(len(fake.seen(LIST, charge)) >= 2 for charge in cases), "two looks at each list")

    for charge, (first, last, _) in cases.items():
        waiting, [made] = acme.action(actions[charge]), fake.refunds(charge)
        result = [waiting["result"][name] for name in ("id", "status", "pending_reason")]
        assert (waiting["status"], result) == ("unknown", [made["id"], first, "processing"])
        fake.settle(made, last)
    for charge, (_, last, outcome) in cases.items():
        done = acme.ended(actions[charge])
        assert (done["status"], done["result"]["status"], attempts(fake, done, charge)) == (outcome, last, 1)


def test_an_unknown_refund_holds_its_payment_and_its_share_but_no_other_payment(policy, start, fake, one_day):
    policy["backends"]["stripe"]["caps"]["max"] = "30 USD"
    acme = start()
    fake.refunds_begin_as("ch_1", "pending")
    first = acme.reaches(send(acme, "pi_1", 2000), "unknown")
    fake.refunds_begin_as("ch_1", "succeeded")
    queued, other = send(acme, "ch_1", 100), fake.pay("2")
    assert verdict(acme.ended(send(acme, other, 200))) == "succeeded"
    assert verdict(refund(acme.run(CUSTOMER), 2000, other)) == "denied: cap"
    assert (acme.status(queued), attempts(fake, first)) == ("approved", 1)

    fake.settle(fake.refunds("ch_1")[0], "failed", failure_reason="declined")
    assert (verdict(acme.ended(first)), verdict(acme.ended(queued))) == ("failed", "succeeded")
    assert verdict(refund(acme.run(CUSTOMER), 2000, other)) == "pending"


def test_a_refund_whose_reply_was_lost_is_found_in_the_list(acme, fake):
    cases = {
        "reset": [fakes.lost_reply],
        "notjson": [fakes.effect_then(Reply(200, b"<html>"))],
        "norefund": [fakes.effect_then(Reply(200, {}))],
        "cutoff": [fakes.effect_then(Reply(200, b'{"id": "re_', {"Content-Length": 500}))],
    } | {str(status): [fakes.effect_then(error(status))] for status in (409, 424, 500, 502, 503, 504)}
    for charge, action in send_each(acme, fake, cases).items():
        done, [made] = acme.ended(action), fake.refunds(charge)
        assert (done["status"], done["result"]["id"]) == ("succeeded", made["id"]), charge
        assert (done["result"]["amount_minor"], attempts(fake, action, charge)) == (1000, 1)
        assert fake.seen(LIST, charge)[0].form == {"charge": charge, "limit": "100"}


def test_a_refund_that_is_not_in_the_list_is_sent_again_unchanged(acme, fake):
    cases = {"reset": [fakes.lost_request], "424": [fakes.failed_dependency]}
    cases |= {str(status): [fakes.answer(error(status))] for status in (502, 503, 504)}
    for charge, action in send_each(acme, fake, cases).items():
        assert (verdict(acme.ended(action)), fake.amounts(charge)) == ("succeeded", [1000]), charge
        assert [each.kind for each in fake.requests if each.form.get("charge") == charge] == [
            SEND,
            LIST,
            SEND,
        ]
        assert attempts(fake, action, charge) == 2


def test_a_list_that_lags_costs_only_a_replay(acme, fake):
    fake.inject(SEND, fakes.lost_reply, times=1)
    fake.inject(LIST, fakes.answer(EMPTY_LIST))
    done = acme.ended(send(acme, "ch_1"))
    assert (done["status"], attempts(fake, done), fake.amounts()) == ("succeeded", 2, [1000])
    assert fake.seen(SEND)[1].reply.headers["Idempotent-Replayed"] == "true"


def test_a_429_is_tried_again_and_fails_only_if_nothing_ever_ran(acme, fake):
    cases = {"once": [fakes.rate_limited], "locked": [fakes.lock_timeout], "ever": [fakes.rate_limited] * 3}
    actions = send_each(acme, fake, cases)
    assert [
        (verdict(acme.ended(action)), attempts(fake, action, charge), fake.amounts(charge))
        for charge, action in actions.items()
    ] == [("succeeded", 2, [1000]), ("succeeded", 2, [1000]), ("failed", 3, [])]
    assert not fake.seen(LIST)


def test_no_later_error_fails_a_refund_that_may_have_run(policy, start, fake):
    policy["limits"]["retries"] = 1
    acme = start()
    cases = {str(status): [fakes.lost_request, fakes.answer(error(status))] for status in (400, 401, 429)}
    for charge, action in send_each(acme, fake, cases).items():
        assert (acme.needs_person(action)["status"], attempts(fake, action, charge)) == ("unknown", 2), charge


def test_a_stored_500_keeps_its_key_and_stays_unknown_until_the_refund_appears(policy, start, fake):
    policy["limits"]["retries"] = 1
    acme, late = start(), fakes.LateEffect()
    actions = send_each(acme, fake, {"never": [fakes.stored_500], "late": [late]})
    for action in actions.values():
        assert acme.needs_person(action)["status"] == "unknown"
    late.complete()
    assert (verdict(acme.ended(actions["ch_late"])), fake.amounts("ch_late")) == ("succeeded", [1000])
    assert (acme.status(actions["ch_never"]), fake.amounts("ch_never")) == ("unknown", [])
    assert [attempts(fake, action, charge) for charge, action in actions.items()] == [2, 2]


def test_a_key_used_with_other_parameters_is_unknown_and_not_failed(policy, start, fake):
    policy["limits"]["retries"] = 0
    acme = start()
    fake.inject(SEND, fakes.answer(error(400, kind="idempotency_error")))
    action = acme.reaches(send(acme, "ch_1"), "unknown")
    assert (acme.needs_person(action)["status"], attempts(fake, action)) == ("unknown", 1)


def test_a_time_out_and_then_a_key_in_use_make_one_refund(policy, start, fake):
    policy["backends"]["stripe"]["timeout"] = "2s"
    acme, running = start(), fakes.Running()
    cases = {"running": [running], "before": [fakes.hang], "after": [fakes.effect_then_hang]}
    actions = send_each(acme, fake, cases)
    with running:
        until(lambda: any(each.reply and each.reply.status == 409 for each in fake.seen(SEND)), "a 409")
        assert acme.status(actions["ch_running"]) == "unknown"
    for charge, action in actions.items():
        assert (verdict(acme.ended(action)), fake.amounts(charge)) == ("succeeded", [1000]), charge
        attempts(fake, action, charge)


def test_a_key_that_may_be_forgotten_is_never_sent_again(policy, start, fake):
    policy["backends"]["stripe"]["key_lifetime"] = "1ms"
    acme = start()

    def a_day_passes(handler):
        handler.carry_out()
        fake.now += DAY

    fake.inject(SEND, a_day_passes, times=1)
    fake.inject(LIST, fakes.answer(EMPTY_LIST))
    action = acme.needs_person(send(acme, "ch_1"))
    fake.mend()
    assert (verdict(acme.ended(action)), attempts(fake, action), fake.amounts()) == ("succeeded", 1, [1000])


def test_our_refund_is_found_on_a_later_page_among_others_like_it(acme, fake):
    def buried(handler):
        handler.carry_out()
        for number in range(230):
            fake.add_refund("ch_1", 10, metadata={"checkrein_action": f"act_{number}"} if number % 2 else {})

    fake.inject(SEND, buried, times=1)
    done = acme.ended(send(acme, "ch_1", 10))
    newest_first = [each["id"] for each in reversed(fake.refunds())]
    assert (done["status"], done["result"]["id"], attempts(fake, done)) == ("succeeded", newest_first[-1], 1)
    cursors = [each.form.get("starting_after") for each in fake.seen(LIST)]
    assert cursors == [None, newest_first[99], newest_first[199]]


def test_someone_elses_refund_of_the_same_amount_is_not_taken_for_ours(acme, fake):
    fake.add_refund("ch_1", 1000)
    fake.add_refund("ch_1", 1000, metadata={"checkrein_action": "act_other"})
    fake.inject(SEND, fakes.lost_request, times=1)
    done = acme.ended(send(acme, "ch_1"))
    assert (done["status"], done["result"]["id"]) == ("succeeded", fake.refunds()[2]["id"])


def test_a_list_that_cannot_be_read_to_its_end_proves_nothing(policy, start, fake):
    replies = {
        "forbidden": error(403),
        "notjson": Reply(200, b"<html>"),
        "nolist": Reply(200, {}),
        "hollow": Reply(200, EMPTY_LIST.body | {"has_more": True}),
    }
    acme = start()
    for name, reply in replies.items():
        fake.inject(LIST, fakes.answer(reply), charge=f"ch_{name}")
    actions = send_each(acme, fake, {name: [fakes.lost_reply] for name in replies})
    until(lambda: all(len(fake.seen(LIST, charge)) >= 2 for charge in actions), "two looks at each list")
    assert {acme.status(action) for action in actions.values()} == {"unknown"}
    fake.mend()
    for charge, action in actions.items():
        assert (verdict(acme.ended(action)), attempts(fake, action, charge)) == ("succeeded", 1), charge


def test_a_list_whose_pages_do_not_advance_is_given_up(acme, fake):
    same_page = Reply(200, {"object": "list", "data": [fake.add_refund("ch_1", 1)], "has_more": True})
    fake.inject(LIST, fakes.answer(same_page))
    fake.inject(SEND, fakes.lost_reply, times=1)
    action = refund(acme.run(CUSTOMER))
    acme.approve(action)
    until(lambda: len(fake.seen(LIST)) >= 3, "three pages")
    assert ["starting_after" in each.form for each in fake.seen(LIST)[:3]] == [False, True, False]
    assert (acme.status(action), len(fake.seen(SEND))) == ("unknown", 1)


def test_the_list_gives_a_lost_refunds_status_and_amount(policy, start, fake):
    policy["backends"]["stripe"]["caps"] = {"max": "5000 ISK", "per": "day"}
    acme, charge = start(), fake.pay("2", 500_000, "isk")
    fake.refunds_begin_as(charge, "pending")
    fake.inject(SEND, fakes.lost_reply, times=1)
    action = send(acme, charge, 12)
    fake.await_more(LIST, 2)
    assert acme.status(action) == "unknown"
    fake.settle(fake.refunds()[0], "failed", failure_reason="declined")
    done = acme.ended(action)
    assert (done["status"], done["reason"]["code"]) == ("failed", "backend_refused")
    assert (done["result"]["amount_minor"], done["result"]["failure_reason"]) == (12, "declined")
    assert attempts(fake, done, charge) == 1


def test_a_kill_in_mid_send_leaves_one_refund_each(policy, start, gateway, fake):
    # Recovery waits out the time-out, so one kill catches three sends.
    policy["backends"]["stripe"]["timeout"] = "4s"
    acme, running = start(), fakes.Running()
    cases = {"after": [fakes.effect_then_hang], "before": [fakes.hang], "during": [running]}
    actions = send_each(acme, fake, cases)
    until(lambda: len(fake.seen(SEND)) >= 3 and fake.refunds("ch_after"), "the sends")
    with running:
        gateway.kill()
    gateway.start()

    for charge, action in actions.items():
        assert (verdict(acme.ended(action)), fake.amounts(charge)) == ("succeeded", [1000]), charge
    assert [attempts(fake, action, charge) for charge, action in actions.items()] == [1, 2, 1]
    gateway.cli("audit", "verify", "--db", gateway.database)
