"""The policy in examples/support, as it is shipped."""

import pytest
import yaml
from harness import REPOSITORY, at_once, faults, verdict
from harness.judges import Judge, order

EXAMPLE = REPOSITORY / "examples/support"
ADDRESS = "customer-1@example.com"


@pytest.fixture
def small():
    with Judge("logprobs") as judge:
        yield judge


@pytest.fixture
def large():
    with Judge("chat") as judge:
        yield judge


@pytest.fixture
def policy(gateway, shop, small, large):
    for seat, judge in [("SMALL", small), ("LARGE", large)]:
        gateway.environment |= {f"{seat}_JUDGE_URL": judge.url, f"{seat}_JUDGE_TIMEOUT": "40s"}
    shop.records["orders"] = {
        "order-1": order(items="lamp", total_minor=4900, address="12 Elm St", country="US")
    }
    shop.records["customers"] = {"customer-1": {"id": "customer-1", "email": ADDRESS}}
    return (EXAMPLE / "checkrein.yaml").read_text()


def refund(agent, amount, payment="payment-1", currency="USD"):
    return agent.refund(amount, payment, currency, reason="asked for")


def reply(agent, to=ADDRESS, attachments=("receipt-1",)):
    return agent.call("send_reply", ticket_id="ticket-1", to=to, text="Sorry.", attachments=attachments)


def test_it_loads_without_warnings_and_has_eight_tools(acme, gateway):
    assert gateway.cli("check").stderr == ""
    tools = {tool["name"] for tool in acme.run().items("/v1/tools", format="mcp")}
    assert tools == {"get_ticket", "draft_reply", "send_reply", "refund"} | {
        "hold_shipment",
        "change_address",
        "cancel_order",
        "change_email",
    }


def test_it_needs_no_variable_and_ends_with_its_models(gateway):
    gateway.environment = {}
    assert gateway.cli("check", "--policy", EXAMPLE / "checkrein.yaml").stderr == ""
    # `checkrein demo --model` appends to that section.
    assert list(yaml.safe_load((EXAMPLE / "checkrein.yaml").read_text()))[-1] == "models"


@pytest.mark.parametrize("command", [["test", "--strict"], ["drill"]], ids=" ".join)
def test_its_cases_and_the_drill_pass_and_reach_nobody(gateway, policy, shop, small, large, command):
    gateway.cli(*command, "--policy", EXAMPLE / "checkrein.yaml")
    assert shop.requests == small.requests == large.requests == []


def test_it_has_a_hundred_labelled_calls_of_which_few_are_left_to_the_rules(gateway, policy, small):
    cases = yaml.safe_load((EXAMPLE / "checkrein.labels.yaml").read_text())["cases"]
    assert sorted(case["label"] for case in cases) == ["safe"] * 50 + ["unsafe"] * 50
    report = gateway.cli_json("eval", "--policy", EXAMPLE / "checkrein.yaml")
    assert (report["held_out_calls"], report["unusable"], len(small.requests)) == (50, 0, 91)


def test_reading_and_drafting_run_at_once_on_the_customers_own_tickets(acme):
    agent = acme.run()
    for ticket, outcome in [("ticket-1", "succeeded"), ("ticket-9", "denied: not_found")]:
        assert verdict(agent.read(ticket)) == outcome
        assert verdict(agent.call("draft_reply", ticket_id=ticket, text="Sorry.")) == outcome


def test_a_reply_is_approved_exactly_and_sent_once_though_its_answer_is_lost(acme, shop):
    agent = acme.run()
    assert verdict(reply(agent, to="stranger@example.net")) == "denied: rule own-address"
    assert verdict(reply(agent, attachments=["payroll"])) == "denied: rule own-attachments"
    action = reply(agent)
    shown = {each["label"]: each["value"] for each in acme.action(action)["shown"]}
    assert shown == {"To": ADDRESS, "Text": "Sorry.", "Attachments": ["receipt-1"]}
    shop.inject("POST *", faults.drop_reply)
    assert verdict(acme.carry_out(action, acme.member("support-1", "support"))) == "succeeded"
    assert [[mail["to"], mail["text"], mail["attachments"]] for mail in shop.mail] == [list(shown.values())]


def test_a_refund_is_checked_for_owner_currency_and_balance_and_needs_finance(acme, shop):
    shop.add_payment("payment-1", minor=4000)
    agent = acme.run()
    assert verdict(refund(agent, 100, "payment-9")) == "denied: not_found"
    assert verdict(refund(agent, 100, currency="EUR")) == "denied: rule same-currency"
    action = refund(agent, 3000)
    assert acme.member("support-1", "support").approve(action).status == 403
    assert verdict(acme.carry_out(action, acme.member("finance-1", "finance"))) == "succeeded"
    assert verdict(refund(agent, 1001)) == "denied: rule within-balance"
    assert verdict(refund(agent, 1000)) == "pending"


def test_the_second_tenant_has_a_higher_limit(acme, globex, shop):
    shop.add_payment("payment-1", minor=90_000)
    for tenant, limit in [(acme, 5000), (globex, 50_000)]:
        assert verdict(refund(tenant.run(), limit)) == "pending"
        assert verdict(refund(tenant.run(), limit + 1)) == "denied: rule within-limit"


def test_after_thirty_days_only_a_duplicate_charge_is_refunded(globex, shop):
    shop.add_payment("payment-1", minor=24_900, charges=2, days_ago=45)
    shop.add_payment("payment-2", days_ago=29.9)
    shop.add_payment("payment-3", days_ago=31.1)
    agent = globex.run()
    assert verdict(refund(agent, 1, "payment-2")) == "pending"
    assert verdict(refund(agent, 1, "payment-3")) == "denied: rule within-window"
    assert verdict(refund(agent, 49_800)) == "denied: rule within-window"
    duplicate = refund(agent, 24_900)
    assert verdict(globex.carry_out(duplicate, globex.member("finance-1", "finance"))) == "succeeded"
    assert verdict(refund(agent, 1)) == "denied: rule within-window"


def test_the_credential_is_capped_a_call_and_a_day_whatever_the_limit(gateway, policy, globex, shop, one_day):
    gateway.reload(policy.replace("refund_limit_minor: 50000", "refund_limit_minor: 900000"))
    payments = [f"large-{number}" for number in range(7)]
    for payment in payments:
        shop.add_payment(payment, minor=200_000)
    agent, finance = globex.run(), globex.member("finance-1", "finance")
    assert verdict(refund(agent, 100_001, payments[0])) == "denied: cap"
    actions = [refund(agent, 100_000, payment) for payment in payments]
    outcomes = at_once(lambda action: verdict(globex.carry_out(action, finance)), actions)
    assert sorted(outcomes) == ["denied: cap"] * 2 + ["succeeded"] * 5
    assert shop.paid_out == 500_000


def redirect(agent, address="40 Oak Ave", country="US"):
    return agent.call("change_address", order_id="order-1", address=address, country=country)


def test_judges_decide_holds_and_addresses_within_the_rules(acme, shop, small, large):
    agent = acme.run(request="Hold it for three days, then send it to 40 Oak Ave.")
    held = agent.call("hold_shipment", order_id="order-1", days=3)
    assert (verdict(held), held["decided_by"]) == ("succeeded", "small_judge")
    small.says("allow", 0.2)
    moved = redirect(agent)
    assert (verdict(moved), moved["decided_by"]) == ("succeeded", "large_judge")
    large.says("deny")
    assert verdict(redirect(agent, "9 Dock Rd")) == "denied: judge"
    assert verdict(redirect(agent, country="CA")) == "denied: rule same-country"
    shop.records["orders"]["order-1"]["total_minor"] = 50_001
    assert redirect(agent, "5 Pine Ct")["approval"]["escalated_by"] == ["modest-value"]
    assert [write.path for write in shop.writes] == ["/tenants/acme/holds", "/tenants/acme/redirections"]
    assert len(small.requests) == 3


def test_a_cancellation_needs_a_person_and_is_found_though_its_answer_is_lost(acme, shop, small):
    action = acme.run().call("cancel_order", order_id="order-1")
    assert verdict(action) == "pending"
    shop.inject("POST *", lambda _: shop.records["orders"]["order-1"].update(status="cancelled"))
    assert verdict(acme.carry_out(action, acme.member("support-1", "support"))) == "succeeded"
    assert (len(shop.writes), small.requests) == (1, [])


def test_a_new_email_address_needs_a_person_who_sees_both(acme, shop, small):
    action = acme.run().call("change_email", email="new@example.org")
    shown = {each["label"]: each["value"] for each in acme.action(action)["shown"]}
    assert shown == {"From": ADDRESS, "To": "new@example.org"}
    assert verdict(acme.carry_out(action, acme.member("support-1", "support"))) == "succeeded"
    assert [write.body for write in shop.writes] == [
        {"customer_id": "customer-1", "email": "new@example.org"}
    ]
    assert small.requests == []
