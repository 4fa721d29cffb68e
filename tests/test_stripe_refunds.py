"""What a `stripe` backend sends for a refund, and what it refuses to: amounts, currencies and reasons."""

import pytest
from harness import at_once, verdict
from harness.fake_stripe import CUSTOMER, KEY, SEND, VERSION, get_payment, refund
from harness.policy import arguments

# Currencies, and how many units make a whole one at Stripe and in ISO 4217.
CURRENCY_TABLE = [
    ("USD EUR", 100, 100),
    ("BIF CLP DJF GNF JPY KMF KRW PYG RWF VND VUV XAF XOF XPF", 1, 1),
    ("MGA", 1, 100),
    ("ISK", 100, 1),
    ("HUF TWD", 100, 100),
    ("BHD JOD KWD OMR TND", 1000, 1000),
]


@pytest.fixture
def policy(fake, gateway):
    return fake.policy(gateway)


def cap(policy, *currencies):
    policy["backends"]["stripe"]["caps"] = [{"max": f"20 {each}", "per": "day"} for each in currencies]


def test_a_refund_waits_for_a_person_and_is_sent_once(acme, fake):
    agent = acme.run(CUSTOMER)
    assert verdict(refund(agent, 1, dry_run=True)) == "pending"
    action = refund(agent, 2500)
    assert (verdict(action), action["amount"]) == ("pending", {"minor": 2500, "currency": "USD"})
    assert not fake.seen(SEND)

    done = acme.carry_out(action)
    assert refund(agent, 2500)["id"] == action["id"]
    [sent], [made] = fake.seen(SEND), fake.refunds()
    assert sent.form == {
        "charge": "ch_1",
        "amount": "2500",
        "reason": "requested_by_customer",
        "metadata[checkrein_action]": action["id"],
    }
    headers = [sent.headers[name] for name in ("Authorization", "Stripe-Version", "Stripe-Account")]
    assert (sent.key, headers) == (action["id"], [f"Bearer {KEY}", VERSION, None])
    result = {name: value for name, value in done["result"].items() if value is not None}
    assert result == {"id": made["id"], "status": "succeeded", "amount_minor": 2500, "currency": "USD"}
    assert verdict(done) == "succeeded"


def test_every_currency_is_sent_in_stripes_units_and_capped_in_iso_units(policy, start, fake, one_day):
    rows = [(each, *units) for currencies, *units in CURRENCY_TABLE for each in currencies.split()]
    cap(policy, *(currency for currency, *_ in rows))
    acme = start()
    agent = acme.run(CUSTOMER)
    for currency, at_stripe, in_iso in rows:
        charge = fake.pay(currency, 50 * at_stripe, currency.lower())
        done = acme.carry_out(refund(agent, 12 * in_iso, charge))
        assert fake.amounts(charge) == [12 * at_stripe], currency
        assert done["amount"] == {"minor": 12 * in_iso, "currency": currency}
        assert (done["result"]["amount_minor"], done["result"]["currency"]) == (12 * in_iso, currency)

        record = get_payment(agent, charge)["result"]
        sums = [record[f"{name}_minor"] for name in ("paid", "refunded", "refundable")]
        assert sums == [50 * in_iso, 12 * in_iso, 38 * in_iso], currency
        tried = [verdict(refund(agent, whole * in_iso, charge, dry_run=True)) for whole in (8, 9)]
        assert tried == ["pending", "denied: cap"], currency


def test_an_amount_that_stripes_unit_cannot_hold_is_denied_and_never_rounded(policy, start, fake):
    fractions = {"MGA": False, "HUF": True, "TWD": True, "ISK": True}
    fractions |= dict.fromkeys(["BHD", "JOD", "KWD", "OMR", "TND"], False)
    cap(policy, *fractions)
    agent = start().run(CUSTOMER)
    for currency, fits in fractions.items():
        action = refund(agent, 15, fake.pay(currency, currency=currency.lower()))
        assert verdict(action) == ("pending" if fits else "denied: invalid_arguments"), currency
    assert verdict(refund(agent, 10, "ch_KWD")) == "pending"
    assert verdict(refund(agent, 150, "ch_MGA")) == "denied: invalid_arguments"


def test_ugx_is_not_converted_and_a_currency_without_a_cap_is_not_sent(policy, start, fake):
    cap(policy, "UGX")
    agent = start().run(CUSTOMER)
    charge = fake.pay("2", currency="ugx")
    record, action = get_payment(agent, charge)["result"], refund(agent, 5, charge)
    assert [record[f"{name}_minor"] for name in ("paid", "refunded", "refundable")] == [None] * 3
    assert (verdict(action), "UGX" in action["message"]) == ("denied: invalid_arguments", True)
    assert verdict(refund(agent, 5)) == "denied: cap"


def test_the_amount_must_be_above_zero_and_within_what_is_left(acme, fake):
    fake.add_refund("ch_1", 4000)
    agent = acme.run(CUSTOMER)
    for amount in (0, 6001, 2**53):
        assert verdict(refund(agent, amount)) == "denied: invalid_arguments", amount
    assert refund(agent, -1)["status"] == "denied"
    assert verdict(acme.carry_out(refund(agent, 6000))) == "succeeded"
    # Even the whole remainder is named, since it could grow before the request arrives.
    assert [sent.form["amount"] for sent in fake.seen(SEND)] == ["6000"]


def test_the_amount_must_be_in_the_payments_currency(policy, start, fake):
    policy["tools"]["refund"]["amount"] = {"major": "args.amount_minor / 100", "currency": "USD"}
    cap(policy, "USD", "EUR")
    acme = start()
    agent = acme.run(CUSTOMER)
    assert verdict(refund(agent, 1200, fake.pay("2", currency="eur"))) == "denied: invalid_arguments"
    assert (verdict(acme.carry_out(refund(agent, 1200))), fake.amounts()) == ("succeeded", [1200])


def test_a_refund_made_meanwhile_is_seen_at_the_recheck(acme, fake):
    agent = acme.run(CUSTOMER)
    large, small = refund(agent, 6000), refund(agent, 5000)
    fake.add_refund("ch_1", 5000)
    assert [verdict(acme.carry_out(each)) for each in (large, small)] == ["denied: changed", "succeeded"]
    assert [sent.key for sent in fake.seen(SEND)] == [small["id"]]


def test_the_agent_can_add_nothing_to_the_request_and_leave_nothing_out(policy, start, fake):
    policy["tools"]["refund"]["arguments"] |= {"required": ["payment_id"], "additionalProperties": True}
    acme = start()
    agent = acme.run(CUSTOMER)
    assert agent.call("refund", payment_id="pi_1")["status"] == refund(agent, None)["status"] == "denied"

    extras = {
        "charge": fake.pay("theirs", customer="cus_2"),
        "payment_intent": "pi_theirs",
        "origin": "customer_balance",
        "customer": "cus_2",
        "instructions_email": "someone@example.com",
        "reason": "fraudulent",
        "reverse_transfer": True,
        "metadata": {"checkrein_action": "act_other"},
    }
    action = acme.carry_out(agent.call("refund", payment_id="pi_1", amount_minor=100, amount=9999, **extras))
    assert [sent.parameters for sent in fake.seen(SEND)] == [
        {
            "charge": "ch_1",
            "amount": "100",
            "reason": "requested_by_customer",
            "metadata": {"checkrein_action": action["id"]},
        }
    ]


def test_the_agent_may_choose_a_reason_but_never_fraudulent(policy, start, fake):
    tool = policy["tools"]["refund"]
    tool["arguments"] = arguments(["why"], payment_id="string", amount_minor="integer", why="string")
    policy["tools"]["refund_fraud"] = tool | {"execute": tool["execute"] | {"reason": "fraudulent"}}
    tool["execute"]["reason"] = "{args.why}"
    acme = start()
    agent = acme.run(CUSTOMER)
    for why in ("fraudulent", "Fraudulent", " duplicate", "duplicate&reason=fraudulent", "whim", ""):
        assert verdict(refund(agent, why=why)) == "denied: invalid_arguments", why
    for chosen in ({"why": "duplicate"}, {"why": "requested_by_customer"}, {}):
        assert verdict(acme.carry_out(refund(agent, **chosen))) == "succeeded"
    assert [each["reason"] for each in fake.refunds()] == ["duplicate", "requested_by_customer", None]
    assert not fake.blocked

    acme.carry_out(agent.call("refund_fraud", payment_id="pi_1", amount_minor=100))
    assert fake.blocked


def test_once_per_sees_through_the_two_spellings(policy, start, fake):
    policy["tools"]["refund"]["once_per"] = "payment.id"
    acme = start()
    first = refund(acme.run(CUSTOMER), 100, "pi_1")
    assert verdict(refund(acme.run(CUSTOMER), 200, "ch_1")) == "denied: duplicate"
    acme.carry_out(first)
    assert verdict(refund(acme.run(CUSTOMER), 300, "ch_1")) == "denied: duplicate"
    assert verdict(refund(acme.run(CUSTOMER), 300, fake.pay("2"))) == "pending"


def test_refunds_approved_at_once_are_rechecked_one_by_one(acme, fake):
    actions = [refund(acme.run(CUSTOMER), 6000 + n, name) for n, name in enumerate(["pi_1", "ch_1"] * 2)]
    approver = acme.approver
    ended = at_once(lambda action: acme.carry_out(action, approver), actions)
    assert sorted(map(verdict, ended)) == ["denied: changed"] * 3 + ["succeeded"]
    assert len(fake.seen(SEND)) == 1
