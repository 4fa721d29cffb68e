"""The policy in examples/support, as it is shipped."""

import pytest
from harness import REPOSITORY, at_once, faults, verdict

ADDRESS = "customer-1@example.com"


@pytest.fixture
def policy():
    return (REPOSITORY / "examples/support/checkrein.yaml").read_text()


def refund(agent, amount, payment="payment-1", currency="USD"):
    return agent.refund(amount, payment, currency, reason="asked for")


def reply(agent, to=ADDRESS, attachments=("receipt-1",)):
    return agent.call("send_reply", ticket_id="ticket-1", to=to, text="Sorry.", attachments=attachments)


def test_it_loads_without_warnings_and_has_four_tools(acme, gateway):
    assert gateway.cli("check").stderr == ""
    tools = {tool["name"] for tool in acme.run().items("/v1/tools", format="mcp")}
    assert tools == {"get_ticket", "draft_reply", "send_reply", "refund"}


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
