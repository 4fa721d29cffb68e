"""What a reply costs, and which provider and price a model has."""

from dataclasses import asdict

import pytest
from harness import (
    CHAT,
    MESSAGES,
    PROTOCOLS,
    PROVIDER_KEY,
    RESPONSES,
    Provider,
    Tenant,
    Tokens,
    answered,
    refusal,
)

pytestmark = pytest.mark.usefixtures("provider")

EXAMPLE = Tokens(input=6000, output=1000)


def rates(input, output, **more):
    return {"input": f"{input} USD", "output": f"{output} USD", **more}


def add_to_prices(policy, **keys):
    for model in policy["models"].values():
        model["price"] |= keys


def cost(acme, provider, protocol, reply, **fields):
    """What a reply is booked at, which must be the same plain and streamed."""
    provider.always(**reply)
    plain, streamed = (acme.record(acme.agent.ask(protocol, stream=on, **fields)) for on in (False, True))
    assert (plain["status"], plain["settled_by"]) == ("settled", "reply")
    assert (plain["cost_micros"], plain["tokens"]) == (streamed["cost_micros"], streamed["tokens"])
    return plain["cost_micros"]


def test_6000_tokens_in_and_1000_out_are_11000_microdollars(acme, provider):
    for protocol in PROTOCOLS:
        assert cost(acme, provider, protocol, {"tokens": EXAMPLE}, content="x" * 6000) == 11_000
    assert not any(record.get("overrun") for record in acme.usage())


def test_each_kind_of_token_has_its_own_rate(policy, start, provider):
    add_to_prices(policy, cache_read="2 USD", cache_write="3 USD", cache_write_long="4 USD")
    acme = start()
    tokens = Tokens(input=1, cache_read=10, cache_write=100, cache_write_long=1000, output=10_000)
    for protocol in (RESPONSES, MESSAGES):
        assert cost(acme, provider, protocol, {"tokens": tokens}) == 54_321
        assert acme.usage()[0]["tokens"] == asdict(tokens)
    assert cost(acme, provider, CHAT, {"tokens": Tokens(1, 10_000, cache_read=10, cache_write=100)}) == 50_321


def test_cache_rates_follow_from_input_by_default(acme, provider):
    for kind, micros in [("cache_read", 1000), ("cache_write", 1250), ("cache_write_long", 2000)]:
        for protocol in (RESPONSES, MESSAGES):
            assert cost(acme, provider, protocol, {"tokens": Tokens(**{kind: 1000})}) == micros, (
                protocol,
                kind,
            )


def test_a_calls_total_is_rounded_up_once(policy, start, provider):
    add_to_prices(policy, **rates("0.075", "0.30"))
    acme = start()
    for tokens, micros in [
        (Tokens(), 0),
        (Tokens(1), 1),
        (Tokens(1, 1), 1),
        (Tokens(40), 3),
        (Tokens(41), 4),
    ]:
        assert cost(acme, provider, CHAT, {"tokens": tokens}) == micros, tokens


def test_a_long_context_reprices_the_whole_call_and_counts_cached_input(policy, start, provider):
    add_to_prices(policy, long_context=rates(2, 10, above=1000, cache_read="0.50 USD"))
    acme = start()
    for protocol in PROTOCOLS:
        for tokens, micros in [
            (Tokens(1000, 100), 1500),
            (Tokens(1001, 100), 3002),
            (Tokens(1, 100, cache_read=1000), 1502),
        ]:
            assert cost(acme, provider, protocol, {"tokens": tokens}) == micros, (protocol, tokens)


def test_the_tier_in_the_reply_sets_the_price(policy, start, provider):
    add_to_prices(
        policy, tiers={"flex": rates("0.50", "2.50"), "priority": rates(3, 15), "ultrafast": rates(7, 35)}
    )
    acme = start()
    for protocol, asked, given, micros in [
        (CHAT, {"service_tier": "flex"}, "flex", 5500),
        (CHAT, {"service_tier": "priority"}, "default", 11_000),
        (CHAT, {"service_tier": "fast"}, "priority", 33_000),
        (RESPONSES, {}, "priority", 33_000),
        (RESPONSES, {"service_tier": "ultrafast"}, "ultrafast", 77_000),
        (MESSAGES, {"speed": "fast"}, "fast", 33_000),
        (MESSAGES, {"speed": "fast"}, "standard", 11_000),
    ]:
        assert cost(acme, provider, protocol, {"tokens": EXAMPLE, "tier": given}, **asked) == micros, (
            asked,
            given,
        )


def test_a_tier_without_a_price_is_refused_in_a_request_and_multiplied_in_a_reply(acme, provider):
    for protocol, field, tier, times in [
        (CHAT, "service_tier", "priority", 2),
        (RESPONSES, "service_tier", "ultrafast", 6),
        (MESSAGES, "speed", "fast", 2),
    ]:
        response = acme.agent.ask(protocol, **{field: tier})
        assert refusal(protocol, response) == (400, "unpriced_tier")
        assert tier in response.json["error"]["message"]
        assert cost(acme, provider, protocol, {"tokens": EXAMPLE, "tier": tier}) == times * 11_000


def test_the_region_in_the_reply_sets_the_price(acme, provider):
    for region, micros in [("us", 12_100), ("global", 11_000), ("not_available", 11_000)]:
        assert cost(acme, provider, MESSAGES, {"tokens": EXAMPLE, "region": region}) == micros, region


def test_bundled_prices_match_a_name_in_any_case_and_its_dated_snapshots(acme, provider):
    for protocol, model, micros in [
        (CHAT, "gpt-4o", 25_000),
        (CHAT, "GPT-4o", 25_000),
        (CHAT, "gpt-4o-2024-08-06", 25_000),
        (CHAT, "gpt-4o-mini", 1500),
        (RESPONSES, "gpt-6.2-sol", 22_000),
        (MESSAGES, "claude-haiku-4-5", 11_000),
        (MESSAGES, "claude-haiku-4-5-20251001", 11_000),
        (MESSAGES, "claude-opus-5-6", 44_000),
    ]:
        assert cost(acme, provider, protocol, {"tokens": EXAMPLE}, model=model) == micros, model
        assert provider.requests[-1].body["model"] == model


def test_a_price_in_the_policy_replaces_the_listed_one_whole(policy, start, provider):
    policy["models"]["gpt-4o"] = {"provider": "openai", "price": rates(1, 5)}
    policy["models"]["gpt-4o-mini"] = {"provider": "openai", "output_tokens": 500}
    acme = start()
    assert (
        cost(acme, provider, CHAT, {"tokens": Tokens(3000, 1000, cache_read=3000)}, model="gpt-4o") == 11_000
    )
    assert answered(CHAT, acme.agent.ask(model="gpt-4o", service_tier="priority")) == "unpriced_tier"
    assert cost(acme, provider, CHAT, {"tokens": EXAMPLE}, model="gpt-4o-mini") == 1500


def test_prices_none_allows_only_the_models_in_the_policy(policy, start):
    policy["providers"]["openai"]["prices"] = "none"
    agent = start().agent
    assert [answered(CHAT, agent.ask(model=name)) for name in ("mock-gpt", "gpt-4o")] == [
        "ok",
        "unpriced_model",
    ]
    assert [model["id"] for model in agent.get("/v1/models")["data"]] == ["mock-gpt"]


def test_a_model_goes_to_its_own_provider_or_the_first_that_lists_it(policy, start, provider):
    with Provider() as second:
        policy["providers"]["second"] = {"type": "openai", "url": f"{second.url}/v1"}
        policy["models"]["gpt-4o-mini"] = {"provider": "second"}
        acme = start()
        records = [acme.record(acme.agent.ask(model=name)) for name in ("gpt-4o", "gpt-4o-mini")]
    assert [record["provider"] for record in records] == ["openai", "second"]
    assert [seen.body["model"] for seen in provider.requests] == ["gpt-4o"]
    assert [(seen.body["model"], seen.headers["Authorization"]) for seen in second.requests] == [
        ("gpt-4o-mini", None)
    ]


def test_a_tenant_has_its_own_key_address_and_headers(policy, start, gateway, provider):
    with Provider() as own:
        access = {
            "openai": {"key": "globex-credential", "headers": {"X-Team": "globex"}},
            "anthropic": {"url": own.url},
        }
        policy["tenants"] = {"globex": {"providers": access}}
        for tenant in (start(), Tenant(gateway, "globex")):
            assert tenant.agent.ask(CHAT).status == tenant.agent.ask(MESSAGES).status == 200
    assert [
        (seen.path, seen.headers["Authorization"], seen.headers["X-Team"]) for seen in provider.requests
    ] == [
        (CHAT, f"Bearer {PROVIDER_KEY}", None),
        (MESSAGES, None, None),
        (CHAT, "Bearer globex-credential", "globex"),
    ]
    assert [seen.path for seen in own.requests] == [MESSAGES]


def test_a_charge_above_its_reservation_is_booked_in_full_and_flagged(acme, provider):
    agent = acme.run()
    provider.next(tokens=Tokens(input=300_000))
    record = acme.record(agent.ask())
    assert (record["cost_micros"], record["overrun"]) == (300_000, True)
    assert acme.spending(agent) == (300_000, 0)
    assert refusal(CHAT, agent.ask()) == (402, "budget")
    assert [event["overrun"] for event in acme.logged("usage.settled")] == [True]
    assert [group["overruns"] for group in acme.admin.get("/v1/usage/totals?by=model")["items"]] == [1]
