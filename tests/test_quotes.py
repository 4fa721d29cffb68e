"""Code computes and signs every price, and a tool with `requires_quote` is held to one."""

import json
from base64 import urlsafe_b64decode
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from harness import arguments, at_once, until, verdict

NO_QUOTE = "denied: rule valid-quote"
SUMS = ("price", "list_price", "saving", "discount_pct")


@pytest.fixture
def policy(policy):
    policy["limits"] = {"run": {"tool_calls": 100}}
    policy["pricing"] = {
        "max_discount": "6%",
        "floor": "77%",
        "approval": {"role": "manager"},
        "products": {
            "piano": {"name": "Upright piano", "price": "4000 USD", "authority": "10000 USD"},
            "strings": {"price": "10.10 USD"},
            "rosin": {"price": "10.03 USD"},
            "koto": {"price": "999 JPY", "max_discount": "50%", "floor": "50%"},
        },
    }
    tool = {"effect": "draft", "scope": "tenant"}
    policy["tools"]["order"] = tool | {
        "arguments": arguments(token="string", item="string", units="integer", total="number", unit="string"),
        "requires_quote": {
            "token": "args.token",
            "product": "args.item",
            "quantity": "args.units",
            "price": "args.total",
            "currency": "args.unit",
        },
        "execute": {"backend": "shop", "post": "/tenants/{tenant}/orders"},
    }
    policy["tools"]["reserve"] = tool | {
        "arguments": arguments(["note"], token="string", note="string"),
        "requires_quote": {"token": "args.token", "quantity": "1"},
        "execute": {
            "backend": "shop",
            "post": "/tenants/{tenant}/reservations",
            "body": {"item": "{quote.product}", "total": "{quote.price}", "unit": "{quote.currency}"},
        },
    }
    return policy


@pytest.fixture
def manager(acme):
    return acme.member("manager-1", "manager")


def ask(agent, product="piano", **more):
    return agent.call("quote", product=product, **more)


def issued(agent, product="piano", **more):
    action = ask(agent, product, **more)
    assert verdict(action) == "succeeded", action
    return action["result"]


def order(agent, quote, **changes):
    terms = {"token": quote["token"], "item": quote["product"], "units": quote["quantity"]}
    return agent.call(
        "order", **terms | {"total": float(quote["price"]), "unit": quote["currency"]} | changes
    )


def reserve(agent, quote, **more):
    return agent.call("reserve", token=quote["token"], **more)


def shown(tenant, action):
    return {item["label"]: item["value"] for item in tenant.action(action)["shown"]}


def expiry(quote):
    return datetime.fromisoformat(quote["expires_at"])


def test_a_price_is_exact_and_a_half_is_rounded_up(acme, shop):
    agent = acme.run()
    for product, wish, sums in [
        ("piano", {}, ["4000.00", "4000.00", "0.00", "0"]),
        ("piano", {"discount_pct": 6}, ["3760.00", "4000.00", "240.00", "6"]),
        ("piano", {"discount_pct": 2.3, "quantity": 2}, ["7816.00", "8000.00", "184.00", "2.3"]),
        ("strings", {"discount_pct": 5}, ["9.60", "10.10", "0.50", "5"]),
        ("koto", {"discount_pct": 10}, ["899", "999", "100", "10"]),
    ]:
        quote = issued(agent, product, **wish)
        assert [quote[name] for name in SUMS] == sums
        assert abs(expiry(quote) - datetime.now(UTC) - timedelta(hours=72)) < timedelta(minutes=1)
    assert shop.requests == []


def test_a_deeper_discount_waits_and_names_the_best_automatic_price_but_never_the_floor(acme):
    agent = acme.run()
    for discount in (6.01, 23, 100):
        action = ask(agent, discount_pct=discount)
        assert (action["status"], action.get("result")) == ("pending", None)
        assert "3760.00 USD, at 6% off" in action["message"]
        told = json.dumps([action, agent.get("/v1/actions"), agent.get("/v1/tools")])
        assert "3080.00" not in told and "77%" not in told


def test_authority_bounds_the_whole_deal_and_is_one_unit_by_default(acme):
    agent = acme.run()
    assert verdict(ask(agent, quantity=2)) == "succeeded"
    for action in (ask(agent, quantity=3), ask(agent, "strings", quantity=2)):
        assert verdict(action) == "pending"
        assert "A deal of this size cannot be issued at once" in action["message"]


def test_the_approver_sees_the_price_that_is_issued_which_is_never_below_the_floor(acme, manager):
    action = ask(acme.run(), discount_pct=99, quantity=2)
    assert shown(acme, action) == {
        "Product": "Upright piano",
        "Quantity": 2,
        "Price": "6160.00 USD",
        "Price on the list": "8000.00 USD",
        "Price reduced by": "23%",
    }
    assert acme.approver.approve(action).status == 403
    quote = acme.carry_out(action, manager)["result"]
    assert [quote[name] for name in SUMS] == ["6160.00", "8000.00", "1840.00", "23"]
    # 77% of it is 7.7231.
    assert acme.carry_out(ask(acme.run(), "rosin", discount_pct=100), manager)["result"]["price"] == "7.73"


def test_the_hash_of_a_waiting_quote_covers_a_secret_so_the_floor_cannot_be_guessed(acme):
    salts = set()
    for customer in ("customer-1", "customer-2"):
        action = ask(acme.run(customer), discount_pct=99)
        salt = acme.action(action)["request"]["body"]["salt"]
        assert salt not in json.dumps(action)
        salts.add(salt)
    assert len(salts) == 2


def test_a_price_that_changed_while_it_waited_is_not_issued(acme, manager, gateway, policy):
    # The floor is in no tool's definition, so only the terms themselves differ.
    for change in ({"floor": "80%"}, {"price": "4100 USD"}):
        action = ask(acme.run(), discount_pct=30)
        policy["pricing"]["products"]["piano"] |= change
        gateway.reload(policy)
        ended = acme.carry_out(action, manager)
        assert (verdict(ended), ended.get("result")) == ("denied: changed", None)


def test_bad_arguments_are_denied(acme):
    agent = acme.run()
    wishes = [{"discount_pct": each} for each in (-1, 100.5, "5", None)]
    wishes += [{"quantity": each} for each in (0, -1, 1.5, 1_000_001)]
    for wish in [*wishes, {"product": "harp"}, {"price": 1}]:
        assert verdict(ask(agent, **wish)) == "denied: invalid_arguments", wish
    assert verdict(agent.call("quote")) == "denied: invalid_arguments"


def test_a_discount_with_very_many_decimals_is_priced(acme):
    agent = acme.run()
    assert issued(agent, discount_pct=10 / 3)["price"] == "3866.67"
    assert issued(agent, discount_pct=1e-40)["price"] == "4000.00"


def test_the_token_is_a_signature_over_the_terms_and_the_tenant(acme, gateway):
    terms = issued(acme.run(), discount_pct=4) | {"tenant": "acme"}
    name, signature = terms.pop("token").split(".")
    public = gateway.cli("audit", "public-key", "--db", gateway.database).stdout.strip()

    def verify(terms):
        text = "checkrein quote " + json.dumps(terms, sort_keys=True, separators=(",", ":"))
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public))
        key.verify(urlsafe_b64decode(signature + "=="), text.encode())

    assert name == terms["id"]
    verify(terms)
    for field in terms:
        with pytest.raises(InvalidSignature):
            verify(terms | {field: "1"})


def test_a_quote_serves_only_its_own_thread(acme, globex, shop):
    quote = issued(acme.run(thread="chat-1"), discount_pct=5)
    for stranger in (acme.run(thread="chat-2"), globex.run(thread="chat-1")):
        assert verdict(reserve(stranger, quote)) == NO_QUOTE
    assert verdict(reserve(acme.run(thread="chat-1"), quote)) == "succeeded"
    assert [write.body for write in shop.writes] == [{"item": "piano", "total": "3800.00", "unit": "USD"}]


def test_a_token_that_was_not_issued_is_denied(acme, shop):
    agent = acme.run()
    (name, signature), (_, other) = (issued(agent, discount_pct=n)["token"].split(".") for n in (1, 2))
    strangers = [ask(agent, discount_pct=20), ask(agent, dry_run=True), agent.call("save_draft", text="a")]
    forged = ["", ".", name, f"{name}.", f"{name}.{other}", f"{name}.{signature}=", signature]
    for token in forged + [f"{action['id']}.{signature}" for action in strangers]:
        assert verdict(agent.call("reserve", token=token)) == NO_QUOTE, token
    assert shop.seen("POST */reservations") == []


def test_an_expired_quote_is_denied_even_once_the_call_is_approved(start, policy, shop):
    policy["pricing"]["valid_for"] = "4s"
    policy["tools"]["order"]["effect"] = "irreversible"
    acme = start()
    agent = acme.run()
    unused, waiting = issued(agent), issued(agent)
    action = order(agent, waiting)
    assert verdict(action) == "pending"
    until(lambda: datetime.now(UTC) > expiry(waiting) + timedelta(seconds=0.2), "the quotes to expire")
    assert verdict(reserve(agent, unused)) == NO_QUOTE
    assert verdict(acme.carry_out(action)) == "denied: changed"
    assert shop.writes == []


def test_a_quote_is_used_once_by_whichever_tool(acme, shop):
    agent = acme.run()
    quote = issued(agent)
    first = reserve(agent, quote)
    assert (reserve(agent, quote)["id"], verdict(first)) == (first["id"], "succeeded")
    assert verdict(reserve(agent, quote, note="again")) == verdict(order(agent, quote)) == "denied: duplicate"
    assert len(shop.writes) == 1
    assert verdict(order(agent, issued(agent))) == "succeeded"


def test_of_racing_calls_one_gets_the_quote(acme, shop):
    agents = [acme.run(thread="chat-1") for _ in range(8)]
    quote = issued(agents[0])
    actions = at_once(
        lambda n: reserve(agents[n], quote, note=str(n)) if n else order(agents[n], quote), range(8)
    )
    assert sorted(map(verdict, actions)) == ["denied: duplicate"] * 7 + ["succeeded"]
    assert len(shop.writes) == 1


def test_other_terms_are_denied_and_leave_the_quote_unused(acme, shop):
    agent = acme.run()
    quote = issued(agent, discount_pct=2.5, quantity=2)
    for term, change in [
        ("product", {"item": "koto"}),
        ("quantity", {"units": 3}),
        ("price", {"total": 7799.99}),
        ("currency", {"unit": "JPY"}),
    ]:
        assert verdict(order(agent, quote, **change)) == f"denied: rule quoted-{term}"
    # It reserves one unit.
    assert verdict(reserve(agent, quote)) == "denied: rule quoted-quantity"
    assert shop.writes == []
    assert verdict(order(agent, quote)) == "succeeded"


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ("pricing.max_discount", 0.07, "write it as `7%`"),
        ("pricing.max_discount", "101%", "from 0% to 100%"),
        ("pricing.max_discount", "24%", "reaches below this floor"),
        ("pricing.floor", "0%", "given away"),
        ("pricing.floor", None, "has no `floor`"),
        ("pricing.authority", "5000 USD", "`koto` is priced in JPY"),
        ("pricing.products", {}, "at least one product"),
        ("pricing.products.piano.price", "0 USD", "above zero"),
        ("pricing.products.piano.flor", "80%", "floor"),
        ("pricing.approval.by", "subject", "`by`"),
        ("tools.quote", {"scope": "tenant"}, "`pricing` takes this name"),
        ("backends.pricing", {"type": "mock"}, "`pricing` takes this name"),
        ("pricing", None, "no quotes without `pricing`"),
        ("tools.order.once_per", "args.item", "has no `once_per`"),
        ("tools.order.requires_quote.token", None, "`token`"),
        ("tools.order.requires_quote.token", "args.tokn", "tokn"),
        ("tools.order.requires_quote.price", None, "nothing holds a call to the quote's price"),
        ("tools.order.requires_quote.currency", None, "nothing holds a call to the quote's currency"),
        ("tools.reserve.execute.body.total", "{get(args, 'note', quote.price)}", "the quote's price"),
        ("tools.reserve.execute.body.item", None, "nothing holds a call to the quote's product"),
    ],
)
def test_a_mistake_in_the_policy_is_named(gateway, policy, path, value, complaint):
    *parents, key = path.split(".")
    place = policy
    for parent in parents:
        place = place[parent]
    if value is None:
        del place[key]
    else:
        place[key] = value
    gateway.write_policy(policy)
    assert complaint in gateway.cli("check", succeeds=False).stderr
