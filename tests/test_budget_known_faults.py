"""Seven faults that users of other gateways have reported."""

import pytest
from harness import (
    CENT,
    CHAT,
    MESSAGES,
    PROTOCOLS,
    PROVIDER_KEY,
    RESPONSES,
    Client,
    Hold,
    Tenant,
    Tokens,
    answered,
    at_once,
    refusal,
    until,
)

pytestmark = pytest.mark.usefixtures("provider", "one_day")


def burst(agent, provider, count, **fields):
    """Sends calls together, and lets none end until each is at the provider or refused."""
    hold, protocols = Hold(), [PROTOCOLS[number % 3] for number in range(count)]
    provider.always(hold=hold)
    calls = at_once(lambda protocol: agent.begin(protocol, **fields), protocols)
    with hold:
        until(lambda: len(provider.requests) + sum(call.has_answer() for call in calls) == count, "each call")
    return [answered(protocol, call.finish()) for protocol, call in zip(protocols, calls, strict=True)]


def test_parallel_calls_do_not_overspend_together(policy, start, provider):
    policy["limits"] = {"run": {"spend": "0.05 USD", "model_calls": 100}, "budget_wait": "50ms"}
    acme = start()
    agent = acme.run()
    assert set(burst(agent, provider, 24)) == {"ok", "budget"}
    assert 4 * CENT <= provider.billed_micros <= 5 * CENT
    assert acme.spending(agent) == (provider.billed_micros, 0)


def test_a_new_tenants_first_burst_does_not_escape_the_default(policy, start, gateway, provider):
    policy["limits"] = {"budget_wait": "50ms"}
    start()
    newcomer = Tenant(gateway, "globex")
    # Each is a run of its own and costs 0.20 USD, so only the day's 10 USD stands in the way.
    assert set(burst(newcomer.agent, provider, 60, limit=40_000)) == {"ok", "budget"}
    assert 980 * CENT <= provider.billed_micros <= 1000 * CENT


def test_no_hold_stays_behind_to_refuse_falsely(policy, start, provider):
    policy["limits"] = {"run": {"spend": "0.05 USD", "model_calls": 100}}
    acme, cheap = start(), Tokens(10, 10)
    agent = acme.run()
    for protocol in PROTOCOLS:
        for stream in (False, True):
            provider.next(raw=(429, {"error": {"message": "The mock is busy."}}))
            assert agent.ask(protocol, limit=9000, stream=stream).status == 429
            provider.next(tokens=cheap)
            assert agent.ask(protocol, limit=9000, stream=stream).status == 200
            hold = provider.hold(tokens=cheap)
            left = agent.begin(protocol, limit=9000, stream=stream)
            with hold:
                left.hang_up()
    assert acme.spending(agent) == (12 * 60, 0)
    assert {seen.limit for seen in provider.requests} == {9000}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_cut_stream_is_not_booked_as_free(policy, start, provider, protocol):
    policy["limits"] = {"run": {"spend": "0.03 USD"}, "budget_wait": "50ms"}
    acme = start()
    agent = acme.run()
    for cut in ("break", "close", "error"):
        provider.next(cut=cut)
        assert acme.record(agent.ask(protocol, stream=True))["status"] == "unresolved", cut
    spent, held = acme.spending(agent)
    assert spent == 0 and provider.billed_micros <= held <= 3 * CENT
    assert refusal(protocol, agent.ask(protocol)) == (402, "budget")


def test_cached_tokens_are_not_mispriced(policy, start, provider):
    for model in policy["models"].values():
        model["price"] |= {"cache_read": "0.10 USD", "cache_write": "1.25 USD"}
    acme = start()
    provider.always(tokens=Tokens(input=1000, cache_read=8000, cache_write=400, output=100))
    for protocol in PROTOCOLS:
        for stream in (False, True):
            record = acme.record(acme.agent.ask(protocol, "x" * 10_000, stream=stream))
            assert record["cost_micros"] == 1000 + 800 + 500 + 500, (protocol, stream)
    # OpenAI's details are subsets of its total. Anthropic's parts are disjoint.
    assert acme.agent.ask(CHAT).json["usage"]["prompt_tokens"] == 9400
    assert acme.agent.ask(RESPONSES).json["usage"]["input_tokens"] == 9400
    assert acme.agent.ask(MESSAGES).json["usage"]["input_tokens"] == 1000


def test_an_unknown_model_is_not_priced_at_almost_nothing(acme, provider):
    for protocol, model in [
        (CHAT, "made-up"),
        (CHAT, "gpt-4o-mini-ultra"),
        (CHAT, "mock-gpt-2"),
        (RESPONSES, "gpt-5-nano-pro"),
        (RESPONSES, "gpt-5.99"),
        (MESSAGES, "made-up"),
        (MESSAGES, "claude-haiku-4-5-max"),
        (MESSAGES, "claude-haiku-4-55"),
        (MESSAGES, "claude-sonnet-4-9"),
    ]:
        response = acme.agent.ask(protocol, model=model)
        assert refusal(protocol, response) == (400, "unpriced_model"), model
        assert model in response.json["error"]["message"]
    assert provider.requests == acme.usage() == []


def test_no_raw_key_is_in_the_over_budget_error_or_its_log(policy, start, gateway):
    policy["limits"] = {"key_day": {"spend": "0.01 USD"}}
    acme, written = start(), ""
    agents = [acme.agent, acme.run()]
    for agent in agents:
        agent.ask()
        for client in (agent, Client(gateway, headers={"x-api-key": agent.credential})):
            for protocol in PROTOCOLS:
                response = client.ask(protocol)
                assert refusal(protocol, response) == (402, "budget")
                written += f"{response.headers}{response.text}"
    gateway.stop()
    written += acme.export() + gateway.log()
    assert "usage.refused" in written
    for secret in (PROVIDER_KEY, acme.app.credential, *(agent.credential for agent in agents)):
        assert secret[-12:] not in written
