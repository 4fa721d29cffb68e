"""Mistakes under `providers`, `models` and `price`, as `checkrein check` reports them."""

import json
from copy import deepcopy

import pytest
from harness import CENT, MESSAGES, PROVIDER_KEY, answered

pytestmark = pytest.mark.usefixtures("provider")

RATES = {"input": "1 USD", "output": "5 USD"}


def changed(policy, path, value):
    """A copy with `value` at a path such as `models/mock-gpt/price`. None removes the key."""
    place = policy = deepcopy(policy)
    *parents, last = path.split("/")
    for key in parents:
        place = place.setdefault(key, {})
    place[last] = value
    if value is None:
        del place[last]
    return policy


def test_check_accepts_the_keys_and_calls_no_provider(gateway, policy, provider):
    long_context = RATES | {"above": 1000}
    policy["providers"]["openai"] |= {"timeout": "1m", "prices": "groq", "reserves": {"files": "0.10 USD"}}
    policy["models"]["mock-gpt"]["price"] |= {
        "web_search": "0.0025 USD",
        "long_context": long_context,
        "tiers": {"fast": RATES | {"long_context": long_context}},
    }
    gateway.write_policy(policy)
    done = gateway.cli("check")
    assert (done.stderr, PROVIDER_KEY in done.stdout) == ("", False)
    assert provider.requests == provider.lookups == []


def test_a_policy_needs_no_tools_and_one_provider_needs_no_naming(gateway, policy, start):
    local = policy["providers"]["openai"]
    policy.clear()
    policy |= {"version": 1, "providers": {"local": local}, "models": {"mock-gpt": {"price": RATES}}}
    acme = start()
    assert acme.record(acme.agent.ask())["provider"] == "local"
    assert answered(MESSAGES, acme.agent.ask(MESSAGES)) == "unpriced_model"


def test_check_points_at_a_misspelt_name_and_suggests_the_right_one(gateway, policy):
    for path, value, wrong, right in [
        ("providers/openai/type", "opnai", "opnai", "openai"),
        ("providers/openai/prices", "mistrel", "mistrel", "mistral"),
        ("providers/openai/timeuot", "1m", "timeuot", "timeout"),
        ("providers/openai/default_tier", "standart", "standart", "standard"),
        ("providers/openai/limit_field", "max_token", "max_token", "max_tokens"),
        ("providers/openai/reserves/web_serch", "1 USD", "web_serch", "web_search"),
        ("models/mock-gpt/provider", "opnai", "opnai", "openai"),
        ("models/mock-gpt/price/cache_raed", "1 USD", "cache_raed", "cache_read"),
        ("models/mock-gpt/price/tiers/priorty", RATES, "priorty", "priority"),
        ("tenants/acme/providers/opnai", {"key": "own"}, "opnai", "openai"),
        ("limits/subject_mnoth", {"spend": "1 USD"}, "subject_mnoth", "subject_month"),
    ]:
        text = json.dumps(changed(policy, path, value), indent=2)
        gateway.write_policy(text)
        line = text[: text.index(wrong)].count("\n") + 1
        errors = gateway.cli("check", succeeds=False).stderr
        for part in (f"checkrein.yaml:{line}:", "^^^", f"`{right}`?"):
            assert part in errors, errors


def test_check_refuses_what_would_leave_a_cost_unknown(gateway, policy):
    for path, value, words in [
        ("providers/openai/type", None, "type"),
        ("providers/openai/url", "127.0.0.1/v1", "http"),
        ("providers/openai/key", "${ABSENT_KEY}", "ABSENT_KEY"),
        ("providers/openai/reserves/background", "1 USD", "background"),
        ("providers/openai/reserves/files", "1 EUR", "USD"),
        ("models/mock-gpt/provider", None, "provider"),
        ("models/mock-gpt/price", None, "price"),
        ("models/mock-gpt/price/output", None, "output"),
        ("models/mock-gpt/price/input", "1 EUR", "USD"),
        ("models/mock-gpt/price/input", "-1 USD", "-1"),
        ("models/mock-gpt/price/input", "0.0000001 USD", "0.0000001"),
        ("models/mock-gpt/price/long_context", RATES, "above"),
        ("models/mock-gpt/context_window", 0, "0"),
        ("tools/refund/price", "1 EUR", "USD"),
        ("limits/run/spend", "1 EUR", "USD"),
    ]:
        gateway.write_policy(changed(policy, path, value))
        errors = gateway.cli("check", succeeds=False).stderr
        assert words in errors and "checkrein.yaml:" in errors, (path, errors)
        assert PROVIDER_KEY not in errors


def test_a_call_in_flight_keeps_its_price_through_a_reload(acme, gateway, policy, provider):
    hold = provider.hold()
    call = acme.agent.begin()
    with hold:
        gateway.reload(changed(policy, "models/mock-gpt/price", {"input": "2 USD", "output": "10 USD"}))
    assert [acme.record(each)["cost_micros"] for each in (call.finish(), acme.agent.ask())] == [
        CENT,
        2 * CENT,
    ]
