"""An approval covers one payload, once, for a short time, and is checked again when it is used."""

import pytest
from harness import at_once, faults, problem, verdict

LOOKUP = "GET */payments/*"
SMALL_REFUNDS = {"name": "small", "when": "args.amount_minor <= 500"}


def test_nothing_is_sent_until_a_person_approves(acme, shop):
    action = acme.run().refund(2500)
    assert (action["status"], action["decided_by"]) == ("pending", "person")
    assert "nothing has run" in action["message"].lower()
    assert "do not retry" in action["message"].lower()
    card = acme.action(action)
    assert shop.writes == []

    done = acme.carry_out(action)
    [sent] = shop.writes
    assert (done["status"], done["result"]) == ("succeeded", shop.refunds[action["id"]])
    assert card["request"] == {"method": sent.method, "path": sent.path, "body": sent.body}
    assert shop.paid_out == 2500


def test_the_hash_must_be_this_actions(acme):
    agent = acme.run()
    action, other = agent.refund(9000), agent.refund(1)
    for wrong in (other["hash"], action["hash"][:-1], ""):
        assert problem(acme.approver.approve(action | {"hash": wrong})) == (409, "wrong_hash")
    assert acme.status(action) == "pending"


def test_racing_approvers_cause_one_send(acme, shop):
    action = acme.run().refund()
    people = [acme.member(f"approver-{number}", "approver") for number in range(1, 5)]
    answers = at_once(lambda person: person.approve(action).status, people * 3)
    assert sorted(answers) == [200] + [409] * 11
    assert verdict(acme.ended(action)) == "succeeded"
    assert acme.approver.approve(action).status == acme.approver.reject(action).status == 409
    assert len(shop.writes) == 1


def test_the_tool_names_the_role(policy, start):
    policy["tools"]["refund"]["approval"] = {"role": "finance"}
    acme = start()
    action = acme.run().refund()
    assert problem(acme.approver.approve(action)) == (403, "forbidden")
    assert verdict(acme.carry_out(action, acme.member("finance-1", "finance"))) == "succeeded"


def test_whoever_started_the_run_cannot_approve_with_any_key(acme):
    starter = acme.member("member-1", "app", "approver", "admin")
    action = acme.run(started_by=starter).refund()
    for key in (starter, acme.member("member-1")):
        assert problem(key.approve(action)) == (403, "forbidden")
    assert acme.status(action) == "pending"


def test_a_rejection_is_final_and_the_agent_reads_the_note(acme, shop):
    agent = acme.run()
    action = agent.refund()
    acme.approver.reject(action, "Offer a voucher.")
    seen = agent.get(f"/v1/actions/{action['id']}")
    assert (seen["status"], seen["note"]) == ("rejected", "Offer a voucher.")
    assert acme.approver.approve(action).status == 409
    related = acme.action(agent.refund(999))["related"]
    assert [(other["id"], other["status"]) for other in related] == [(action["id"], "rejected")]
    assert shop.writes == []


def test_an_unanswered_action_expires_and_may_be_proposed_anew(policy, start, shop):
    policy["tools"]["refund"]["approval"] = {"expires": "200ms"}
    acme = start()
    agent = acme.run()
    action = agent.refund()
    assert verdict(acme.ended(action)) == "expired"
    assert acme.approver.approve(action).status == 409
    assert agent.refund()["id"] != action["id"]
    assert shop.writes == []


def test_two_approvals_take_two_people_who_still_have_the_role(policy, start, shop):
    policy["tools"]["refund"]["approval"] = {"count": 2}
    acme = start()
    action = acme.run().refund()
    assert acme.approve(action)["status"] == "pending"
    assert problem(acme.member("approver-1").approve(action)) == (409, "already_approved")

    acme.admin.ok("DELETE", "/v1/members/approver-1/roles/approver")
    assert acme.approve(action, acme.member("approver-2", "approver"))["status"] == "pending"
    assert shop.writes == []
    done = acme.carry_out(action, acme.member("approver-3", "approver"))
    assert (done["status"], done["approved_by"]) == ("succeeded", ["approver-2", "approver-3"])


def test_the_application_relays_the_customers_answer(policy, start):
    policy["tools"]["refund"]["approval"] = {"by": "subject", "show": {"Payment": "payment.id"}}
    acme = start()
    agent = acme.run()
    action = agent.refund(1234)
    summary = acme.app.get(f"/v1/actions/{action['id']}")["summary"]
    assert "12.34" in summary
    assert "payment-1" in summary
    assert agent.approve(action).status == acme.approver.approve(action).status == 403
    done = acme.carry_out(action, acme.app)
    assert (done["status"], done["decided_by"]) == ("succeeded", "subject")


def test_a_rule_can_send_a_draft_to_a_person_and_a_denial_still_wins(policy, start, shop):
    policy["tools"]["save_draft"]["rules"] = [
        {"name": "short", "require": "size(args.text) < 5", "else": "person"},
        {"name": "no-links", "require": "!args.text.contains('://')"},
    ]
    acme = start()
    agent = acme.run()
    assert verdict(agent.call("save_draft", text="see https://example.com")) == "denied: rule no-links"
    long = agent.call("save_draft", text="a long one")
    assert (long["status"], long["approval"]["escalated_by"], shop.writes) == ("pending", ["short"], [])
    assert verdict(agent.call("save_draft", text="ok")) == verdict(acme.carry_out(long)) == "succeeded"


@pytest.mark.parametrize(
    "allowance", [{"count": 2, "amount": "100 USD"}, {"count": 9, "amount": "10 USD"}], ids=["count", "money"]
)
def test_an_exception_waives_the_person_until_its_allowance_is_used(policy, start, shop, one_day, allowance):
    policy["tools"]["refund"]["exception"] = SMALL_REFUNDS | {"per_day": allowance}
    acme = start()
    assert verdict(acme.run().refund(501)) == "pending"
    assert verdict(acme.run().refund(1, currency="EUR")) == "pending"

    actions = at_once(lambda n: acme.run().refund(500, f"payment-{n}", reason="late"), range(1, 7))
    assert sorted(map(verdict, actions)) == ["pending"] * 4 + ["succeeded"] * 2
    waived = [(each["decided_by"], each["exception"]) for each in actions if each["status"] == "succeeded"]
    assert waived == [("exception", "small")] * 2
    assert shop.paid_out == 1000


def test_an_exception_overrides_no_rule(policy, start, shop):
    refund = policy["tools"]["refund"]
    refund["exception"] = SMALL_REFUNDS | {"per_day": {"count": 9, "amount": "100 USD"}}
    refund["rules"].append({"name": "round", "require": "args.amount_minor % 100 == 0", "else": "person"})
    shop.add_payment("payment-1", minor=300)
    agent = start().run()
    assert verdict(agent.refund(400)) == "denied: rule within-balance"
    assert verdict(agent.refund(150)) == "pending"
    assert shop.writes == []


def approve_and_hold(acme, shop):
    """A refund that is approved and not yet claimed: its second look at the facts stands at the gate."""
    action = acme.run().refund()
    gate = shop.hold(LOOKUP)
    assert acme.approve(action)["status"] == "approved"
    return action, gate


def test_a_role_lost_before_the_claim_asks_again(acme, shop):
    action, gate = approve_and_hold(acme, shop)
    with gate:
        acme.admin.ok("DELETE", "/v1/members/approver-1/roles/approver")
    assert acme.reaches(action, "pending")["approval"]["given"] == 0
    assert shop.writes == []
    assert verdict(acme.carry_out(action, acme.member("approver-2", "approver"))) == "succeeded"


@pytest.mark.parametrize(
    ("path", "outcome"), [("/v1/runs/{run}/cancel", "cancelled"), ("/v1/pause", "denied: paused")]
)
def test_cancelling_or_pausing_before_the_claim_stops_the_send(acme, shop, gateway, path, outcome):
    action, gate = approve_and_hold(acme, shop)
    with gate:
        acme.member("member-1", "app", "admin").post(path.format(run=action["run"]))
    assert verdict(acme.ended(action)) == outcome
    gateway.stop()
    assert shop.writes == []


@pytest.mark.parametrize("change", [{"refunded_minor": 9500}, {"customer_id": "customer-2"}], ids=str)
def test_facts_that_no_longer_allow_it_deny(acme, shop, change):
    action = acme.run().refund()
    shop.records["payments"]["payment-1"] |= change
    assert verdict(acme.carry_out(action)) == "denied: changed"
    assert shop.writes == []


def test_a_shown_value_is_part_of_the_approval_and_other_facts_are_not(acme, shop):
    agent, ticket = acme.run(), shop.records["tickets"]["ticket-1"]
    first, second = agent.mail("one"), agent.mail("two")
    ticket["text"] = "Any news?"
    assert verdict(acme.carry_out(first)) == "succeeded"
    ticket["customer_email"] = "elsewhere@example.net"
    assert verdict(acme.carry_out(second)) == "denied: changed"
    assert len(shop.mail) == 1


def test_facts_that_cannot_be_fetched_again_deny(policy, start, shop):
    policy["limits"] = {"retries": 0}
    acme = start()
    action = acme.run().refund()
    shop.inject(LOOKUP, faults.answer(503))
    assert verdict(acme.carry_out(action)) == "denied: facts_unavailable"
    assert shop.writes == []


@pytest.mark.parametrize(
    ("edit", "outcome"),
    [
        (lambda policy: policy["tools"]["refund"]["execute"].update(post="/{tenant}/x"), "denied: changed"),
        (lambda policy: policy["backends"]["bank"].update(url="${SHOP_URL}/v2"), "denied: changed"),
        (lambda policy: policy["tools"].pop("refund"), "denied: changed"),
        (lambda policy: policy["tools"].pop("save_draft"), "succeeded"),
        (lambda policy: policy["backends"]["bank"].update(headers={"Authorization": "new"}), "succeeded"),
    ],
    ids=["its request", "its address", "its removal", "another tool", "a rotated credential"],
)
def test_a_new_policy_denies_only_what_it_changes(acme, gateway, policy, shop, edit, outcome):
    action = acme.run().refund()
    edit(policy)
    gateway.reload(policy)
    assert verdict(acme.carry_out(action)) == outcome
    assert len(shop.writes) == (outcome == "succeeded")


def test_a_resource_takes_one_action_at_a_time(acme, shop):
    first, rival = acme.run().refund(6000), acme.run().refund(6001)
    gate = shop.hold("POST */refunds")
    acme.approve(first)
    with gate:
        acme.approve(rival)
        assert verdict(acme.carry_out(acme.run().refund(1, "payment-2"))) == "succeeded"
        assert acme.status(rival) == "approved"
    assert (verdict(acme.ended(first)), verdict(acme.ended(rival))) == ("succeeded", "denied: changed")
    assert shop.paid_out == 6001


def test_racing_refunds_never_add_up_to_more_than_was_paid(acme, shop):
    actions = [acme.run().refund(3000, reason=str(number)) for number in range(8)]
    approver = acme.approver
    outcomes = at_once(lambda action: verdict(acme.carry_out(action, approver)), actions)
    assert sorted(outcomes) == ["denied: changed"] * 5 + ["succeeded"] * 3
    assert shop.paid_out == 9000
