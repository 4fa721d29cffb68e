"""Rules on trial, and the stages `mock`, `propose` and `live`."""

import json

import pytest
from harness import faults, verdict
from harness.conversation import guarded, quote
from harness.host import Host, host_policy
from harness.mcp import Door, action_of, outcome, words
from harness.session import signed_in

SMALL = {"name": "only-small", "require": "args.amount_minor <= 500", "shadow": True}
PAYMENT = {"id": "payment-1", "customer_id": "customer-1", "invoiced_minor": 5000, "refunded_minor": 0}
REFUND = {"payment_id": "payment-1", "amount_minor": 700, "currency": "USD"}


@pytest.fixture
def policy(policy):
    policy["backends"]["shop"]["records"] = {"/tenants/*/payments/payment-1": PAYMENT}
    return policy


@pytest.fixture
def rules(policy):
    return policy["tools"]["refund"]["rules"]


def page(tenant, path):
    response = signed_in(tenant.gateway, tenant.admin.credential).get(f"/console{path}")
    assert response.status == 200
    return response.text


def test_a_rule_on_trial_records_what_it_would_do_and_does_nothing(rules, start, shop):
    rules += [SMALL, SMALL | {"name": "asks", "else": "person"}]
    rules += [SMALL | {"name": "broken", "require": "payment.absent > 0"}]
    acme = start()
    action = acme.carry_out(acme.run().refund(501))
    expected = [("only-small", "deny"), ("asks", "person"), ("broken", "error")]
    assert (verdict(action), shop.paid_out) == ("succeeded", 501)
    assert [(each["rule"], each["would"]) for each in action["shadowed"]] == expected
    assert [(event["rule"], event["would"]) for event in acme.logged("action.shadowed")] == expected
    assert not action["approval"].get("escalated_by")
    acme.gateway.cli("audit", "verify", "--db", acme.gateway.database)


def test_a_rule_on_trial_loosens_nothing_and_holds_up_nothing(policy, rules, start):
    rules.insert(0, SMALL | {"else": "person"})
    allowance = {"count": 1, "amount": "90 USD"}
    policy["tools"]["refund"]["exception"] = {"name": "any", "when": "true", "per_day": allowance}
    agent = start().run()
    verdicts = [verdict(agent.refund(amount)) for amount in (10_001, 501, 500)]
    assert verdicts == ["denied: rule within-balance", "succeeded", "pending"]


def test_a_rule_on_trial_cannot_take_the_place_of_a_real_one(policy, gateway):
    policy["defaults"] = {"refund": {"rules": [SMALL | {"shadow": False}]}}
    policy["tools"]["refund"]["rules"].append(SMALL)
    gateway.write_policy(policy)
    assert "only-small" in gateway.cli("check", succeeds=False).stderr


def test_the_agent_learns_nothing_of_a_rule_on_trial(rules, start):
    rules.append(SMALL | {"message": "only-small is broken."})
    agent = start().run()
    action, door = agent.refund(501), Door(agent)
    seen = [
        action,
        agent.items("/v1/actions"),
        agent.get(f"/v1/actions/{action['id']}"),
        agent.get("/v1/tools"),
    ]
    assert "only-small" not in json.dumps([seen, door.tools(), door.call("refund", **REFUND)])


def test_putting_a_rule_on_trial_voids_no_approval_and_enforcing_it_does(acme, gateway, policy, rules):
    agent = acme.run()
    first, second = agent.refund(501), agent.refund(502)
    rules.append(dict(SMALL))
    gateway.reload(policy)
    assert verdict(acme.carry_out(first)) == "succeeded"
    del rules[-1]["shadow"]
    gateway.reload(policy)
    assert verdict(acme.carry_out(second)) == "denied: changed"
    assert verdict(agent.refund(503)) == "denied: rule only-small"


def test_the_console_shows_rules_on_trial(rules, start):
    rules.append(SMALL)
    acme = start()
    agent = acme.run()
    assert "On trial" not in page(acme, f"/actions/{agent.refund(500)['id']}")
    assert "rule on trial" not in page(acme, "/overview")
    assert "On trial: would deny" in page(acme, f"/actions/{agent.refund(501)['id']}")
    assert "Broke a rule on trial" in page(acme, f"/runs/{agent.run}")
    assert "refund/only-small" in page(acme, "/overview")


def test_mock_answers_from_the_records_and_reaches_no_backend(policy, start, shop):
    policy["stage"] = "mock"
    acme = start()
    agent = acme.run()
    assert verdict(agent.refund(5001)) == "denied: rule within-balance"
    assert verdict(agent.refund(1, "payment-2")) == "denied: not_found"
    assert verdict(acme.run("customer-2").refund()) == "denied: not_found"
    done = [acme.carry_out(agent.refund()), agent.call("save_draft", text="Hello")]
    assert [(verdict(action), action["mock"]) for action in done] == [("succeeded", True)] * 2
    assert all(event["mock"] for event in acme.logged("action.succeeded"))
    assert shop.requests == []


@pytest.mark.usefixtures("one_day")
def test_what_was_done_in_mock_uses_up_nothing_once_live(policy, start, shop, gateway):
    policy["backends"]["bank"]["caps"] = {"max": "10 USD", "per": "day"}
    policy["tools"]["refund"] |= {"once_per": "payment.id", "stage": "mock"}
    acme = start()
    agent = acme.run()
    acme.carry_out(agent.refund(1000))
    assert verdict(agent.refund(1)) == "denied: duplicate"
    policy["tools"]["refund"]["stage"] = "live"
    gateway.reload(policy)
    real = acme.carry_out(agent.refund(1000))
    assert (verdict(real), "mock" in real, shop.paid_out) == ("succeeded", False, 1000)
    assert verdict(agent.refund(1, "payment-2")) == "denied: cap"


@pytest.mark.usefixtures("one_day")
def test_mock_uses_up_no_allowance_of_the_live_tool(policy, start, gateway):
    allowance = {"count": 1, "amount": "90 USD"}
    policy["tools"]["refund"]["exception"] = {"name": "any", "when": "true", "per_day": allowance}
    policy["stage"] = "mock"
    acme = start()
    assert verdict(acme.run().refund()) == "succeeded"
    gateway.reload(policy | {"stage": "live"})
    assert verdict(acme.run().refund()) == "succeeded"


def test_a_call_that_waits_from_mock_is_never_sent_for_real(policy, start, shop, gateway):
    policy["stage"] = "mock"
    acme = start()
    action = acme.run().refund()
    gateway.reload(policy | {"stage": "live"})
    assert (verdict(acme.carry_out(action)), shop.writes) == ("denied: changed", [])


def test_a_live_call_that_waits_is_not_answered_by_the_mock(acme, policy, shop, gateway):
    action = acme.run().refund()
    gateway.reload(policy | {"stage": "mock"})
    assert (verdict(acme.carry_out(action)), shop.writes) == ("denied: changed", [])


def test_a_sign_in_at_the_mock_opens_no_real_record(policy, start):
    policy["backends"]["shop"]["records"]["/tenants/*/codes/*"] = {"customer_id": "customer-1"}
    policy["tools"]["sign_in"]["stage"] = "mock"
    agent = start().run(None)
    assert agent.call("sign_in", code="any guess")["mock"]
    assert verdict(agent.read()) == "denied: not_found"


def test_propose_reads_for_real_and_only_records_writes(policy, start, shop):
    policy["stage"] = "propose"
    policy["tools"]["send_mail"]["approval"]["by"] = "subject"
    acme = start()
    agent = acme.run()
    assert agent.read()["result"]["text"] == "The parcel is late."
    assert verdict(agent.refund(10_001)) == "denied: rule within-balance"
    writes = [agent.refund(10_000), agent.mail(), agent.call("save_draft", text="Hello")]
    assert {(verdict(action), action["decided_by"]) for action in writes} == {("denied: not_live", "stage")}
    assert [action["if_live"] for action in writes] == ["person", "subject", "rules"]
    assert "nothing was or will be done" in writes[0]["message"]

    stored = acme.action(writes[0])
    assert (stored["amount"]["minor"], stored["facts"]["payment"]["invoiced_minor"]) == (10_000, 10_000)
    assert acme.approver.approve(writes[0]).status == 409
    assert (acme.admin.items("/v1/actions", status="pending"), shop.writes) == ([], [])


def test_propose_records_the_request_that_would_have_been_sent(policy, start):
    policy["stage"] = "propose"
    acme = start()
    stored = acme.action(acme.run().mail())
    assert "/tenants/acme/mail" in json.dumps(stored.get("request"))
    assert stored["shown"][0]["value"] == "customer-1@example.com"


@pytest.mark.usefixtures("one_day")
def test_what_was_proposed_uses_up_nothing_and_is_not_sent_later(policy, start, shop, gateway):
    policy["backends"]["bank"]["caps"] = {"max": "10 USD", "per": "day"}
    exception = {"name": "any", "when": "true", "per_day": {"count": 1, "amount": "10 USD"}}
    policy["tools"]["refund"] |= {"once_per": "payment.id", "exception": exception}
    policy["stage"] = "propose"
    agent = start().run()
    assert [agent.refund()["if_live"] for _ in range(2)] == ["exception"] * 2
    gateway.reload(policy | {"stage": "live"})
    assert (verdict(agent.refund()), len(shop.writes)) == ("succeeded", 1)


def test_an_approval_that_is_pending_at_the_switch_to_propose_sends_nothing(acme, policy, shop, gateway):
    agent = acme.run()
    stopped, kept = agent.refund(1), agent.refund(2)
    gateway.reload(policy | {"stage": "propose"})
    assert (verdict(acme.carry_out(stopped)), shop.writes) == ("denied: not_live", [])
    gateway.reload(policy)
    assert (verdict(acme.carry_out(kept)), shop.paid_out) == ("succeeded", 2)


def test_a_lost_request_is_not_sent_again_under_propose(acme, policy, shop, gateway):
    shop.inject("POST */refunds", faults.answer(500))
    lookup = shop.hold("GET */refunds/*")
    action = acme.reaches(acme.approve(acme.run().refund()), "unknown")
    with lookup:
        gateway.reload(policy | {"stage": "propose"})
    assert (acme.needs_person(action)["status"], len(shop.writes)) == ("unknown", 1)


def test_a_tools_own_stage_wins_and_quotes_are_always_live(policy, start, shop, gateway):
    guarded(policy, gateway)["stage"] = "propose"
    policy["tools"]["save_draft"]["stage"] = "live"
    policy["defaults"] = {"refund": {"stage": "mock"}}
    agent = start().run()
    assert (verdict(agent.mail()), agent.refund()["mock"]) == ("denied: not_live", True)
    assert (verdict(agent.call("save_draft", text="Hello")), len(shop.writes)) == ("succeeded", 1)
    assert quote(agent)["price"].startswith("1900")

    stages = {tool["tool"]: tool["stage"] for tool in gateway.cli_json("check")["tools"]}
    assert [stages[tool] for tool in ("send_mail", "refund", "quote")] == ["propose", "mock", "live"]
    for label in ("send_mail (propose)", "refund (mock)"):
        assert label in gateway.cli("check").stdout


def test_a_misspelt_stage_is_not_taken_for_live(policy, gateway):
    gateway.write_policy(policy | {"stage": "propse"})
    assert "`propose`?" in gateway.cli("check", succeeds=False).stderr


def test_the_mcp_door_tells_the_agent_that_nothing_was_done(policy, start, shop):
    policy["stage"] = "propose"
    door = Door(start().run())
    result = outcome(door, door.call("refund", **REFUND))
    assert (result["isError"], action_of(result)["code"], shop.writes) == (True, "not_live", [])
    assert "nothing was or will be done" in words(result)
    described = {name: tool["description"] for name, tool in door.tools().items()}
    assert ("trial" in described["refund"], "trial" in described["get_ticket"]) == (True, False)


def test_a_client_backend_gets_no_claim_under_propose(policy, start, gateway):
    policy |= host_policy()
    host = Host(start())
    approved = host.approved()
    gateway.reload(policy | {"stage": "propose"})
    answers = [host.claim(approved).json, host.propose(amount_minor=1), host.propose("note")]
    assert [(verdict(each), "claim" in each) for each in answers] == [("denied: not_live", False)] * 3
    assert "claim" in host.propose("read_order", order_id="order-1")


def test_a_client_backend_is_asked_for_nothing_under_mock(policy, start):
    policy |= host_policy() | {"stage": "mock"}
    order = {"id": "order-1", "customer_id": "customer-1", "paid_minor": 4900}
    policy["backends"]["app"]["records"] = {"/get_order": order}
    host = Host(start())
    action = host.tenant.carry_out(host.propose())
    assert (verdict(action), action["mock"], "hosted" in action, host.lookups) == (
        "succeeded",
        True,
        False,
        [],
    )


def test_the_console_shows_what_is_only_proposed(policy, start):
    policy["tools"]["refund"]["stage"] = "propose"
    acme = start()
    assert "Not live yet" not in page(acme, "/overview")
    action = acme.run().refund()
    assert "If live, decided by" in page(acme, f"/actions/{action['id']}")
    for path in ("/overview", "/policy"):
        assert "Not live yet" in page(acme, path)
    assert action["id"] not in page(acme, "")
