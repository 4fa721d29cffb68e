"""Policies with a `stripe` backend: the manual's, edits under a waiting refund, and mistakes."""

import re
from copy import deepcopy

import pytest
from harness import REPOSITORY, Tenant, verdict
from harness.fake_stripe import CONNECTED, CUSTOMER, KEY, READ_ONLY_KEY, SEND, get_payment, refund

BACKEND, TOOL = "backends.stripe", "tools.refund"
EXECUTE, FACT = f"{TOOL}.execute", f"{TOOL}.facts.payment"


@pytest.fixture
def policy(fake, gateway):
    return fake.policy(gateway)


def edited(policy, path, changes):
    """A copy with `changes` made to the mapping at `path`. None removes a key."""
    place = policy = deepcopy(policy)
    for name in path.split("."):
        place = place.setdefault(name, {})
    for name, value in changes.items():
        if value is None:
            del place[name]
        else:
            place[name] = value
    return policy


def test_the_manuals_policy_refunds_a_payment(gateway, fake):
    text = re.search(r"```yaml\n(.*?)```", (REPOSITORY / "docs/stripe.md").read_text(), re.DOTALL)[1]
    text, backends = re.subn(r"(?m)^( +)type: stripe$", rf"\g<0>\n\1url: {fake.url}", text)
    assert backends == 1
    gateway.environment["STRIPE_KEY"] = KEY
    gateway.write_policy(text)
    assert gateway.cli("check").stderr == ""
    assert not fake.requests
    gateway.start()

    shop = Tenant(gateway, "default")
    agent = shop.run(CUSTOMER)
    assert verdict(shop.carry_out(refund(agent, 4900), shop.member("approver-1", "finance"))) == "succeeded"
    assert get_payment(agent)["result"]["refundable_minor"] == 5100
    assert verdict(refund(agent, 100, "ch_1")) == "denied: duplicate"
    assert verdict(refund(agent, 100, fake.pay("2", disputed=True))) == "denied: rule undisputed"


def test_an_owner_can_be_in_the_metadata(policy, start, fake):
    policy["tools"]["refund"]["facts"]["payment"]["owner"] = "metadata.user_id"
    charge, acme = fake.pay("2", customer=None, metadata={"user_id": "user-7"}), start()
    assert verdict(refund(acme.run("user-7"), payment=charge)) == "pending"
    assert verdict(refund(acme.run("user-8"), payment=charge)) == "denied: not_found"


def test_an_approval_outlives_a_key_but_not_its_account(policy, start, gateway, fake):
    gateway.environment["STRIPE_KEY"] = READ_ONLY_KEY
    acme = start()
    first, second = (refund(acme.run(CUSTOMER), amount) for amount in (100, 200))
    gateway.reload(edited(policy, BACKEND, {"key": KEY, "timeout": "41s"}))
    assert verdict(acme.carry_out(first)) == "succeeded"

    fake.pay("1", account=CONNECTED)
    gateway.reload(edited(policy, BACKEND, {"key": KEY, "account": CONNECTED}))
    assert (verdict(acme.carry_out(second)), len(fake.seen(SEND))) == ("denied: changed", 1)


def test_check_says_what_is_wrong(policy, gateway, fake):
    policy["backends"]["other"] = dict(policy["backends"]["stripe"], caps=[])
    policy["backends"]["plain"] = {"type": "http", "url": fake.url}
    own, read = "tenants.globex.backends.stripe", "tools.get_payment"
    lookup = {"backend": "stripe", "get": "/v1/refunds/{action.id}"}
    one_payment = "`refund` names a fact that always looks up one `payment`"
    for path, changes, words in [
        (BACKEND, {"type": "strpie"}, "`stripe`?"),
        (BACKEND, {"key": None}, "`key`"),
        (BACKEND, {"key": ""}, "needs a value"),
        (BACKEND, {"key": KEY + "é"}, "ASCII"),
        (BACKEND, {"key": "${ABSENT_KEY}"}, "ABSENT_KEY"),
        (BACKEND, {"account": ""}, "needs a value"),
        (BACKEND, {"headers": {"Stripe-Version": "2020-08-27"}}, "has no `headers`"),
        (BACKEND, {"idempotent": False}, "has no `idempotent`"),
        (BACKEND, {"key_lifetime": "25h"}, "at most"),
        ("backends.plain", {"account": CONNECTED}, "has no `account`"),
        (own, {"headers": {"X-Key": "own"}}, "`headers`"),
        (own, {"key": "${STRIPE_KEY}"}, "no address or credential of its own"),
        (TOOL, {"amount": None}, "`amount`"),
        (TOOL, {"reconcile": lookup}, "finds its refunds at Stripe by itself"),
        (TOOL, {"once_per": "payment.amount"}, "`amount`"),
        (EXECUTE, {"refund": "args.payment_id"}, one_payment),
        (EXECUTE, {"backend": "other"}, one_payment),
        (EXECUTE, {"backend": "plain"}, one_payment),
        (EXECUTE, {"body": {"instructions_email": "someone@example.com"}}, "`body`"),
        (EXECUTE, {"query": {"amount": 1}}, "`query`"),
        (EXECUTE, {"reason": "duplicat"}, "`duplicate`?"),
        (EXECUTE, {"reason": "{args.why}"}, "`why`"),
        (EXECUTE, {"reverse_transfer": "{args.payment_id}"}, "`true`"),
        (EXECUTE, {"refund": None, "reason": None, "post": "/v1/refunds"}, "takes no `post`"),
        (FACT, {"optional": True}, one_payment),
        (FACT, {"when": "args.amount_minor > 0"}, one_payment),
        (FACT, {"for_each": "[1, 2]"}, one_payment),
        (FACT, {"payment": None, "get": "/v1/charges/{args.payment_id}"}, one_payment),
        (FACT, {"owner": "customer_id"}, "`customer`"),
        (FACT, {"query": {"expand[]": "customer"}}, "has no `query`"),
        (FACT, {"backend": "plain"}, "takes no `payment`"),
        (read, {"effect": "draft"}, "needs `effect: read`"),
        (f"{read}.execute", {"payment": None, "delete": "/v1/customers/cus_1"}, "takes no `delete`"),
        (f"{read}.execute", {"payment": None, "post": "/v1/payouts"}, "takes no `post`"),
    ]:
        gateway.write_policy(edited(policy, path, changes))
        errors = gateway.cli("check", succeeds=False).stderr
        messages = "\n".join(line for line in errors.splitlines() if not re.match(r" *\d+ +\|", line))
        assert words in messages and "checkrein.yaml:" in errors, (changes, errors)
        assert KEY not in messages
    assert not fake.requests
