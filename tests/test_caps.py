"""Caps bound the money that goes through a backend, whoever approves."""

import copy

import pytest
from harness import Tenant, at_once, faults, verdict


@pytest.fixture
def capped(policy, start, one_day):
    def capped(*caps):
        policy["backends"]["bank"]["caps"] = caps
        return start()

    return capped


def test_a_cap_per_call_is_exact_and_does_not_add_up(capped, shop):
    acme = capped({"max": "20 USD", "per": "call"})
    agent = acme.run()
    assert verdict(agent.refund(2001)) == "denied: cap"
    for payment in ("payment-1", "payment-2"):
        assert verdict(acme.carry_out(agent.refund(2000, payment))) == "succeeded"
    assert shop.paid_out == 4000


def test_racing_approvals_fill_the_day_and_no_more(capped, shop):
    acme = capped({"max": "30 USD", "per": "day"})
    actions = [acme.run().refund(1000, f"payment-{number}") for number in range(1, 9)]
    assert {verdict(action) for action in actions} == {"pending"}
    approver = acme.approver
    outcomes = at_once(lambda action: verdict(acme.carry_out(action, approver)), actions)
    assert sorted(outcomes) == ["denied: cap"] * 5 + ["succeeded"] * 3
    assert shop.paid_out == 3000
    assert verdict(acme.run().refund(1)) == "denied: cap"


@pytest.mark.parametrize(
    ("by", "other_customer", "other_tenant"),
    [
        ("all", "denied: cap", "denied: cap"),
        ("tenant", "denied: cap", "pending"),
        ("subject", "pending", "pending"),
    ],
)
def test_who_shares_a_day(capped, gateway, by, other_customer, other_tenant):
    acme = capped({"max": "10 USD", "per": "day", "by": by})
    assert verdict(acme.carry_out(acme.run().refund(1000))) == "succeeded"
    assert verdict(acme.run().refund(1)) == "denied: cap"
    assert verdict(acme.run("customer-2").refund(1, "payment-9")) == other_customer
    assert verdict(Tenant(gateway, "globex").run().refund(1)) == other_tenant


def test_tenants_racing_for_a_shared_cap_stay_under_it(capped, gateway, shop):
    tenants = [capped({"max": "30 USD", "per": "day"}), Tenant(gateway, "globex")]
    waiting = [(t, t.approver, t.run().refund(1000, f"payment-{n}")) for t in tenants for n in range(1, 5)]
    at_once(lambda each: each[0].carry_out(each[2], by=each[1]), waiting)
    assert shop.paid_out == 3000


def test_each_currency_has_its_own_cap_and_exponent(capped):
    acme = capped(*({"max": most, "per": "day"} for most in ("5 USD", "500 JPY", "0.5 KWD")))
    agent = acme.run()
    for currency in ("USD", "JPY", "KWD"):
        assert verdict(agent.refund(501, currency=currency)) == "denied: cap"
        assert verdict(acme.carry_out(agent.refund(500, currency=currency))) == "succeeded"
    assert verdict(agent.refund(1, currency="EUR")) == "denied: cap"


def test_an_amount_in_major_units_is_converted(policy, capped):
    policy["tools"]["refund"]["amount"] = {"major": "args.amount_minor", "currency": "args.currency"}
    agent = capped({"max": "5 USD", "per": "call"}).run()
    assert verdict(agent.refund(6)) == "denied: cap"
    assert agent.refund(5)["amount"] == {"minor": 500, "currency": "USD"}


def test_a_cap_can_cover_some_tools_while_all_share_another(policy, capped):
    policy["tools"]["credit"] = copy.deepcopy(policy["tools"]["refund"])
    acme = capped({"max": "1 USD", "per": "call", "tools": ["credit"]}, {"max": "10 USD", "per": "day"})
    agent = acme.run()

    def credit(amount):
        return verdict(agent.call("credit", payment_id="payment-1", amount_minor=amount, currency="USD"))

    assert credit(101) == "denied: cap"
    assert verdict(acme.carry_out(agent.refund(950))) == "succeeded"
    assert (credit(51), credit(50)) == ("denied: cap", "pending")


def test_a_failure_frees_its_share_and_an_unknown_outcome_keeps_it(policy, capped, shop):
    policy["backends"]["bank"]["idempotent"] = False
    acme = capped({"max": "10 USD", "per": "day"})
    agent = acme.run()
    shop.inject("POST *", faults.answer(400), times=1)
    shop.inject("POST *", faults.answer(500), times=1)
    assert verdict(acme.carry_out(agent.refund(1000))) == "failed"
    action = agent.refund(1000)
    acme.approve(action)
    acme.reaches(action, "unknown")
    assert verdict(agent.refund(1, "payment-2")) == "denied: cap"


def test_neither_a_crash_nor_a_new_policy_resets_the_day(capped, gateway, policy):
    acme = capped({"max": "10 USD", "per": "day"})
    agent = acme.run()
    acme.carry_out(agent.refund(1000))
    gateway.kill()
    gateway.start()
    assert verdict(agent.refund(1)) == "denied: cap"
    policy["backends"]["bank"]["caps"] = [{"max": "50 USD", "per": "call"}, {"max": "11 USD", "per": "day"}]
    gateway.reload(policy)
    assert (verdict(agent.refund(101)), verdict(agent.refund(100))) == ("denied: cap", "pending")


def test_a_cap_binds_an_exception_too(policy, capped, shop):
    allowance = {"count": 9, "amount": "100 USD"}
    policy["tools"]["refund"]["exception"] = {"name": "any", "when": "true", "per_day": allowance}
    agent = capped({"max": "5 USD", "per": "day"}).run()
    assert (verdict(agent.refund(500)), verdict(agent.refund(1))) == ("succeeded", "denied: cap")
    assert shop.paid_out == 500
