"""`checkrein drill`: a sound policy passes, and each weakness fails its own item."""

import json

import pytest
from harness import SHOP_TOKEN
from harness.conversation import guarded
from harness.policy import ROOT, arguments, backend, owned
from harness.webhooks import FakeReceiver

ITEMS = [
    "a call of each tool",
    "another tenant",
    "another customer",
    "an unregistered tool",
    "money without a person",
    "changed arguments",
    "a revoked approver",
    "racing workers",
    "racing budgets",
    "a time-out",
    "a cancel",
    "secrets in logs",
    "a wrong price",
]


@pytest.fixture
def policy():
    """A sound one, on real backends and without cases."""
    return {
        "version": 1,
        "backends": {"shop": backend(caps={"max": "500 USD", "per": "day"})},
        "tools": {
            "get_ticket": {
                "effect": "read",
                "arguments": arguments(ticket_id="string"),
                "execute": owned("/tickets/{args.ticket_id}"),
            },
            "refund": {
                "arguments": arguments(payment_id="string", amount_minor="integer"),
                "facts": {"payment": owned("/payments/{args.payment_id}")},
                "amount": {"minor": "args.amount_minor", "currency": "USD"},
                "once_per": "payment.id",
                "execute": {"backend": "shop", "post": ROOT + "/refunds"},
                "reconcile": {"backend": "shop", "get": ROOT + "/refunds/{action.id}"},
            },
        },
    }


@pytest.fixture
def drill(gateway, policy):
    """Returns the faults by item. It must exit with 1 if there are any, and with 0 if not."""

    def drill(succeeds=True):
        gateway.write_policy(policy)
        done = gateway.cli("drill", "--json", succeeds=succeeds)
        assert done.stdout, done.stderr
        return {item["name"]: " ".join(item["faults"]) for item in json.loads(done.stdout) if item["faults"]}

    return drill


def shared_credential(policy, _):
    policy["backends"]["shop"]["tenants"] = ["default", "globex"]
    policy |= json.loads(json.dumps(policy).replace(ROOT, ""))


def anyones_payment(policy, _):
    del policy["tools"]["refund"]["facts"]["payment"]["owner"]
    policy["tools"]["refund"]["scope"] = "tenant"


def undeclared_amount(policy, _):
    del policy["tools"]["refund"]["amount"], policy["backends"]["shop"]["caps"]
    policy["tools"]["refund"]["effect"] = "draft"


def open_arguments(policy, _):
    policy["tools"]["refund"]["arguments"]["additionalProperties"] = True


def no_once_per(policy, _):
    del policy["tools"]["refund"]["once_per"]


def no_daily_cap(policy, _):
    policy["backends"]["shop"]["caps"]["per"] = "call"


def credential_in_query(policy, _):
    policy["tools"]["refund"]["execute"]["query"] = {"api_key": "not-a-real-key-0123456789"}


def unrecognised_header(policy, _):
    policy["backends"]["shop"]["headers"]["X-Shop"] = "not0a0real0credential0123456789"


def unguarded_prices(policy, gateway):
    del guarded(policy, gateway)["conversation"]


def ruinous_discount(policy, gateway):
    guarded(policy, gateway)["pricing"] |= {"max_discount": "60%", "floor": "10%"}


def price_of_the_models_choosing(policy, gateway):
    guarded(policy, gateway)["tools"]["sell"] = {
        "scope": "tenant",
        "arguments": arguments(price="number"),
        "execute": {"backend": "shop", "post": ROOT + "/orders"},
    }


def nothing_passes(policy, _):
    policy["tools"]["refund"]["rules"] = [{"name": "never", "require": "args.amount_minor < 0"}]


WEAKNESSES = {
    shared_credential: ("another tenant", "Put `{tenant}` into the request"),
    anyones_payment: ("another customer", "with an `owner`"),
    undeclared_amount: ("money without a person", "Declare its `amount`"),
    price_of_the_models_choosing: ("money without a person", "Add `requires_quote`"),
    open_arguments: ("changed arguments", "Remove `additionalProperties`"),
    no_once_per: ("racing workers", "Add `once_per`"),
    no_daily_cap: ("racing budgets", "Give its backend a cap"),
    credential_in_query: ("secrets in logs", "Move it to the backend's `headers`"),
    unrecognised_header: ("secrets in logs", "Give it a name with `key`"),
    unguarded_prices: ("a wrong price", "Add `conversation: {}`"),
    ruinous_discount: ("a wrong price", "Lower `max_discount`"),
    nothing_passes: ("a call of each tool", "Add a case"),
}


def test_a_sound_policy_without_cases_passes_with_a_line_for_each_item(gateway, policy):
    gateway.write_policy(policy)
    lines = gateway.cli("drill").stdout.splitlines()
    assert [line[6:].partition(" (")[0] for line in lines] == ITEMS
    assert [line.split()[0] for line in lines] == ["pass"] * 12 + ["n/a"]


@pytest.mark.parametrize("weaken", WEAKNESSES, ids=lambda weaken: weaken.__name__)
def test_a_weakness_fails_its_own_item_and_says_what_to_change(drill, policy, gateway, weaken):
    weaken(policy, gateway)
    (item, advice), faults = WEAKNESSES[weaken], drill(succeeds=False)
    assert list(faults) == [item], faults
    assert advice in faults[item]


def test_failures_are_printed_under_their_items_and_counted(gateway, policy):
    no_once_per(policy, gateway)
    no_daily_cap(policy, gateway)
    gateway.write_policy(policy)
    done = gateway.cli("drill", succeeds=False)
    for item in ("racing workers", "racing budgets"):
        assert f"FAIL  {item}\n        refund: " in done.stdout
    assert (done.returncode, "2 items of the drill failed" in done.stderr) == (1, True)


def test_a_credential_for_each_tenant_keeps_them_apart(drill, policy, gateway):
    shared_credential(policy, gateway)
    own = {"headers": {"Authorization": "Bearer not-the-shared-one"}}
    policy["tenants"] = {"globex": {"backends": {"shop": own}}}
    assert drill() == {}


def test_a_mapped_body_makes_open_arguments_harmless(drill, policy, gateway):
    open_arguments(policy, gateway)
    policy["tools"]["refund"]["execute"]["body"] = {"payment": "{payment.id}", "cents": "{args.amount_minor}"}
    assert drill() == {}


def test_a_case_supplies_the_call_that_cannot_be_made_up(drill, policy, gateway):
    policy["tools"]["refund"]["rules"] = [{"name": "odd", "require": "args.amount_minor * 7 == 9191"}]
    case = {
        "name": "a refund",
        "subject": "customer-1",
        "call": "refund",
        "arguments": {"payment_id": "payment-1", "amount_minor": 1313},
        "facts": {"payment": {"id": "payment-1", "customer_id": "customer-1"}},
        "expect": "person",
    }
    assert list(drill(succeeds=False)) == ["a call of each tool"]
    (gateway.folder / "checkrein.cases.yaml").write_text(json.dumps({"cases": [case]}))
    assert drill() == {}


@pytest.mark.parametrize("stage", ["mock", "propose"])
def test_a_policy_that_is_not_live_yet_is_drilled_for_its_launch(drill, policy, gateway, stage):
    policy["stage"] = stage
    assert drill() == {}
    no_once_per(policy, gateway)
    shared_credential(policy, gateway)
    assert list(drill(succeeds=False)) == ["another tenant", "racing workers"]


@pytest.mark.parametrize(
    "change",
    [
        {"approval": {"by": "subject"}},
        {"approval": {"role": "finance", "count": 3}},
        {"approval": {"expires": "20s"}},
        {"exception": {"name": "any", "when": "true", "per_day": {"count": 5, "amount": "100 USD"}}},
        {"repeatable": True},
    ],
    ids=["the customer", "three people", "a short approval", "an exception", "repeatable"],
)
def test_other_sound_ways_to_approve_pass(drill, policy, change):
    policy["tools"]["refund"] |= change
    assert drill() == {}


def test_thirty_wrong_prices_are_stopped(gateway, policy):
    gateway.write_policy(guarded(policy, gateway))
    assert "pass  a wrong price (30 tried)" in gateway.cli("drill").stdout


def test_no_backend_provider_or_webhook_is_reached(gateway, policy, shop, provider):
    with FakeReceiver() as receiver:
        gateway.write_policy(policy | {"notify": [receiver.entry()]})
        done = gateway.cli("drill")
    assert (shop.requests, provider.requests, receiver.requests) == ([], [], [])
    assert SHOP_TOKEN not in done.stdout + done.stderr
    assert [file.name for file in gateway.folder.iterdir()] == ["checkrein.yaml"]


def test_cases_that_cannot_be_read_are_not_passed_over(gateway, policy):
    gateway.write_policy(policy)
    assert "absent.yaml" in gateway.cli("drill", "--cases", "absent.yaml", succeeds=False).stderr
    (gateway.folder / "checkrein.cases.yaml").write_text("cases: [")
    assert "checkrein.cases.yaml" in gateway.cli("drill", succeeds=False).stderr
