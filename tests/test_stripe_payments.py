"""Reading payments from a `stripe` backend: the record, its owner, tenants and secrets."""

import json
from urllib.parse import unquote

import pytest
from harness import Tenant, verdict
from harness import fake_stripe as fakes
from harness.fake_stripe import (
    CLIENT_SECRET,
    CONNECTED,
    CUSTOMER,
    FETCH,
    KEY,
    READ_ONLY_KEY,
    SEND,
    STRANGER,
    STRANGER_KEY,
    VERSION,
    FakeStripe,
    get_payment,
    refund,
)
from harness.policy import arguments


@pytest.fixture
def policy(fake, gateway):
    return fake.policy(gateway)


def raw_read(path):
    return {
        "effect": "read",
        "arguments": arguments(id="string"),
        "execute": {"backend": "stripe", "get": path, "owner": "customer"},
    }


def test_both_spellings_of_a_payment_give_one_record(acme, fake):
    charge = fake.pay("2", 5000, "eur", amount_captured=4000, description="Two mugs")
    fake.objects["pi_2"]["description"] = "Two mugs"
    fake.add_refund(charge, 1500)
    agent = acme.run(CUSTOMER)
    for name in ("pi_2", "ch_2"):
        assert get_payment(agent, name)["result"] == {
            "id": "pi_2",
            "charge": "ch_2",
            "customer": CUSTOMER,
            "currency": "EUR",
            "status": "succeeded",
            "paid_minor": 4000,
            "refunded_minor": 1500,
            "refundable_minor": 2500,
            "disputed": False,
            "created": "2027-01-01T00:00:00.000Z",
            "description": "Two mugs",
            "metadata": {},
        }
    by_intent, by_charge = fake.requests
    assert (by_intent.path, by_intent.form) == ("/v1/payment_intents/pi_2", {"expand[]": "latest_charge"})
    assert (by_charge.path, by_charge.form) == ("/v1/charges/ch_2", {"expand[]": "payment_intent"})
    for headers in (by_intent.headers, by_charge.headers):
        assert (headers["Stripe-Version"], headers["Stripe-Account"]) == (VERSION, None)


def test_the_intents_metadata_is_laid_over_the_charges(acme, fake):
    fake.objects["ch_1"]["metadata"] = {"order": "old", "gift": "yes"}
    fake.objects["pi_1"]["metadata"] = {"order": "new"}
    assert get_payment(acme.run(CUSTOMER))["result"]["metadata"] == {"order": "new", "gift": "yes"}


def test_the_charges_id_does_not_get_past_a_rule_on_the_intents_metadata(policy, start, fake):
    policy["tools"]["refund"]["rules"] = [{"name": "not-final", "require": "!('final' in payment.metadata)"}]
    fake.objects["pi_1"]["metadata"] = {"final": "yes"}
    agent = start().run(CUSTOMER)
    assert [verdict(refund(agent, payment=name)) for name in ("pi_1", "ch_1")] == [
        "denied: rule not-final"
    ] * 2


def test_a_charge_without_an_intent_goes_by_its_own_id(acme, fake):
    agent = acme.run(CUSTOMER)
    for name in ("ch_alone", "py_alone"):
        fake.add_charge(name)
        record = get_payment(agent, name)["result"]
        assert (record["id"], record["charge"]) == (name, name)
        assert (verdict(acme.carry_out(refund(agent, 700, name))), fake.amounts(name)) == ("succeeded", [700])


def test_what_was_never_paid_has_nothing_to_refund(acme, fake):
    fake.add_intent("pi_unpaid")
    fake.pay("held", captured=False, amount_captured=0)
    fake.pay("declined", status="failed", paid=False, captured=False, amount_captured=0)
    agent = acme.run(CUSTOMER)
    for name, charge, status in [
        ("pi_unpaid", None, "requires_payment_method"),
        ("pi_held", "ch_held", "succeeded"),
        ("pi_declined", "ch_declined", "failed"),
    ]:
        record = get_payment(agent, name)["result"]
        assert (record["charge"], record["status"], record["refundable_minor"]) == (charge, status, 0)
        assert verdict(refund(agent, 1, name)) == "denied: invalid_arguments"


def test_rules_read_the_record(policy, start, fake):
    policy["tools"]["refund"]["rules"] = [
        {"name": "undisputed", "require": "!payment.disputed"},
        {"name": "this-year", "require": "date(payment.created) >= '2027-01-01'"},
    ]
    fake.pay("disputed", disputed=True)
    fake.now -= 1
    fake.pay("old")
    agent = start().run(CUSTOMER)
    assert [verdict(refund(agent, payment=name)) for name in ("pi_1", "pi_disputed", "ch_old")] == [
        "pending",
        "denied: rule undisputed",
        "denied: rule this-year",
    ]


def test_someone_elses_payment_looks_like_a_missing_one(acme, fake):
    fake.pay("theirs", customer="cus_2")
    fake.pay("guest", customer=None)
    fake.pay("elsewhere", account=STRANGER)
    agent = acme.run(CUSTOMER)
    for call in (get_payment, refund):
        missing = call(agent, payment="pi_none")
        assert verdict(missing) == "denied: not_found"
        for name in ("pi_theirs", "ch_theirs", "pi_guest", "pi_elsewhere"):
            action = call(agent, payment=name)
            assert (action["reason"], action.get("result")) == (missing["reason"], None), name
        assert verdict(call(acme.run(None))) == "denied: not_found"
    # The amount is not compared first, which would tell what is left of it.
    assert verdict(refund(agent, 10_001, "pi_theirs")) == "denied: not_found"


def test_a_currency_that_cannot_be_converted_does_not_give_away_someone_elses_payment(acme, fake):
    charge, agent = fake.pay("2", currency="ugx", customer="cus_2"), acme.run(CUSTOMER)
    assert (
        verdict(refund(agent, payment=charge)) == verdict(get_payment(agent, charge)) == "denied: not_found"
    )


def test_an_id_of_another_kind_is_missing_without_a_request(acme, fake):
    agent, made = acme.run(CUSTOMER), fake.add_refund("ch_1", 100)
    for name in (CUSTOMER, made["id"], "PI_1", " pi_1", "1", "../charges/ch_1"):
        assert verdict(refund(agent, payment=name)) == "denied: not_found", name
    assert verdict(refund(agent, payment="")) in ("denied: not_found", "denied: invalid_arguments")
    assert not fake.requests


def test_an_odd_id_stays_one_path_segment(acme, fake):
    agent = acme.run(CUSTOMER)
    tails = ["", "1/", "1/refunds", "x/../ch_1", "1?expand[]=customer", "1#x", "%31", "1 ", "1\r\nX: y", "1é"]
    for name in [prefix + tail for prefix in ("pi_", "ch_") for tail in tails]:
        fake.requests.clear()
        assert verdict(refund(agent, payment=name)) in ("denied: not_found", "denied: invalid_arguments"), (
            name
        )
        for request in fake.requests:
            assert [unquote(part) for part in request.path.split("/")[3:]] == [name]
            assert "customer" not in request.text


def test_a_lookup_that_fails_or_makes_no_sense_denies(policy, start, fake):
    policy["limits"]["retries"] = 0
    agent, charge = start().run(CUSTOMER), fake.add_charge("ch_alone")
    for reply in [
        fakes.error(500),
        fakes.error(401),
        fakes.Reply(200, b"<html>"),
        fakes.Reply(200, charge | {"amount_captured": "all"}),
        fakes.Reply(200, {name: value for name, value in charge.items() if name != "amount_refunded"}),
        fakes.Reply(200, charge | {"currency": "not one"}),
        fakes.Reply(200, charge | {"payment_intent": "pi_unexpanded"}),
    ]:
        fake.inject(FETCH, fakes.answer(reply), times=1)
        assert verdict(refund(agent, payment="ch_alone")) == "denied: facts_unavailable", reply
    assert verdict(refund(agent, payment="ch_alone")) == "pending"


def test_get_returns_stripes_json_as_it_is(policy, start, fake):
    policy["tools"]["get_charge"] = raw_read("/v1/charges/{args.id}")
    charge = fake.pay("2", 50_000, "isk")
    assert start().run(CUSTOMER).call("get_charge", id=charge)["result"] == fake.objects[charge]
    assert fake.requests[0].headers["Stripe-Version"] == VERSION


def test_get_strikes_client_secrets_at_any_depth(policy, start, fake):
    policy["tools"]["get_intent"] = raw_read("/v1/payment_intents/{args.id}")
    policy["tools"]["get_charge"] = raw_read("/v1/charges/{args.id}")
    policy["tools"]["get_charge"]["execute"]["query"] = {"expand[]": "payment_intent"}
    agent = start().run(CUSTOMER)
    intent = {name: value for name, value in fake.objects["pi_1"].items() if name != "client_secret"}
    assert agent.call("get_intent", id="pi_1")["result"] == intent
    assert agent.call("get_charge", id="ch_1")["result"]["payment_intent"] == intent


def test_get_strikes_a_client_secret_inside_an_address(policy, start, fake):
    policy["tools"]["get_intent"] = raw_read("/v1/payment_intents/{args.id}")
    address = f"https://hooks.stripe.example/3d_secure?payment_intent_client_secret=pi_1{CLIENT_SECRET}"
    fake.objects["pi_1"]["next_action"] = {"type": "redirect_to_url", "redirect_to_url": {"url": address}}
    intent = start().run(CUSTOMER).call("get_intent", id="pi_1")["result"]
    assert intent["next_action"] == {"type": "redirect_to_url", "redirect_to_url": {"url": "[redacted]"}}


def test_each_tenant_reaches_only_its_own_account(policy, start, gateway, fake):
    with FakeStripe() as apart:
        policy["tenants"] = {
            "globex": {"backends": {"stripe": {"key": STRANGER_KEY}}},
            "initech": {"backends": {"stripe": {"account": CONNECTED}}},
            "hooli": {"backends": {"stripe": {"url": apart.url, "key": KEY}}},
        }
        own = {
            "acme": fake.pay("acme"),
            "globex": fake.pay("globex", account=STRANGER),
            "initech": fake.pay("initech", account=CONNECTED),
            "hooli": apart.pay("hooli"),
        }
        for tenant in (start(), *(Tenant(gateway, name) for name in policy["tenants"])):
            agent = tenant.run(CUSTOMER)
            for other in own.keys() - {tenant.name}:
                assert verdict(refund(agent, payment=own[other])) == "denied: not_found"
            # The reply is lost so that the list, too, must be asked for as this tenant.
            (apart if tenant.name == "hooli" else fake).inject(SEND, fakes.lost_reply, times=1)
            assert verdict(tenant.carry_out(refund(agent, payment=own[tenant.name]))) == "succeeded"

    assert [(each.headers["Authorization"], each.headers["Stripe-Account"]) for each in fake.seen(SEND)] == [
        (f"Bearer {KEY}", None),
        (f"Bearer {STRANGER_KEY}", None),
        (f"Bearer {KEY}", CONNECTED),
    ]
    assert apart.amounts() == [1000]
    assert verdict(refund(Tenant(gateway, "unlisted").run(CUSTOMER))) == "denied: unknown_tool"


def test_without_a_list_of_tenants_only_the_default_one_is_served(policy, start, gateway):
    del policy["backends"]["stripe"]["tenants"]
    assert verdict(refund(start().run(CUSTOMER))) == "denied: unknown_tool"
    assert verdict(refund(Tenant(gateway, "default").run(CUSTOMER))) == "pending"


def test_no_key_or_client_secret_is_shown_stored_or_logged(policy, start, gateway, fake):
    acme = start()
    agent = acme.run(CUSTOMER)
    fake.pay("echo", description=f"Paid with {KEY}")
    fake.add_intent("pi_unpaid")
    said = [get_payment(agent, name) for name in ("pi_1", "ch_1", "pi_echo", "pi_unpaid")]
    with_intent = {"error": {"type": "card_error", "message": "No.", "payment_intent": fake.objects["pi_1"]}}
    for amount, (fault, outcome) in enumerate(
        [
            (fakes.stored(fakes.error(400, f"Bad request with {KEY}")), "failed"),
            (fakes.stored(fakes.Reply(402, with_intent)), "failed"),
            (fakes.lost_reply, "succeeded"),
        ],
        start=1,
    ):
        fake.inject(SEND, fault, times=1)
        action = acme.carry_out(refund(agent, amount))
        assert verdict(action) == outcome
        said += [action, agent.get(f"/v1/actions/{action['id']}")]

    said += [agent.get("/v1/tools"), acme.snapshot(), gateway.cli("check").stdout, gateway.log()]
    for secret in (KEY, CLIENT_SECRET):
        assert secret not in json.dumps(said)
        assert secret.encode() not in gateway.database_bytes()


def test_an_error_about_the_key_loses_its_message_which_quotes_the_key(policy, start, gateway, fake):
    policy["tools"]["get_charge"] = raw_read("/v1/charges/{args.id}")
    policy["tools"]["get_charge"]["scope"] = "tenant"
    del policy["tools"]["get_charge"]["execute"]["owner"]
    policy["tenants"] = {"globex": {"backends": {"stripe": {"key": "sk_test_fake_revoked"}}}}
    gateway.environment["STRIPE_KEY"] = READ_ONLY_KEY
    acme, revoked = start(), Tenant(gateway, "globex").run(CUSTOMER)

    action = acme.carry_out(refund(acme.run(CUSTOMER)))
    assert (verdict(action), action["result"]["type"]) == ("failed", "invalid_request_error")
    said = [action, refund(revoked), get_payment(revoked), revoked.call("get_charge", id="ch_1")]
    assert [verdict(each) for each in said[1:]] == ["denied: facts_unavailable", "failed", "failed"]
    assert "****" not in json.dumps(said) + acme.export() + gateway.log()
