"""What reaches the provider and comes back: unchanged, but for the output limit."""

import json
import socket

import pytest
from harness import CENT, CHAT, MESSAGES, PROTOCOLS, RESPONSES, Client, answered, model_request, refusal
from harness.provider import ERROR, frame

pytestmark = pytest.mark.usefixtures("provider")

LOWERED = "X-Checkrein-Output-Limit"
# What a parser would write differently.
ODD = ' "next_year" :\t{"z": 1.10, "a": 1e2, "big": 123456789012345678901234567890, "s": "\\u00e9é\\/"} ,\n'


def oddly_written(protocol, **fields):
    return ("{" + ODD + json.dumps(model_request(protocol, **fields))[1:]).encode()


def test_request_and_answer_pass_byte_for_byte(acme, provider):
    for protocol in PROTOCOLS:
        usage = {"stream_options": {"include_usage": True}} if protocol == CHAT else {}
        for fields in ({}, {"stream": True} | usage):
            content = oddly_written(protocol, **fields)
            response, seen = acme.agent.send("POST", protocol, content), provider.requests[-1]
            assert (seen.path, seen.content) == (protocol, content)
            assert (response.text.encode(), response.headers[LOWERED]) == (seen.answer, None)


def test_of_queries_only_anthropics_beta_passes(acme, provider):
    for query in ("beta=true", "model=other"):
        assert acme.agent.send("POST", f"{MESSAGES}?{query}", model_request(MESSAGES)).status == 200
    assert [seen.path for seen in provider.requests] == [f"{MESSAGES}?beta=true", MESSAGES]


def test_only_the_listed_headers_pass(acme, gateway, provider):
    passing = {
        "x-request-id": "a",
        "request-id": "b",
        "retry-after": "1",
        "x-ratelimit-remaining-tokens": "9",
    }
    provider.headers = passing | {"Set-Cookie": "mock=1", "openai-organization": "mock"}
    for protocol, header in [
        (RESPONSES, "openai-beta"),
        (MESSAGES, "anthropic-beta"),
        (MESSAGES, "anthropic-version"),
    ]:
        own = {header: "mock", "Cookie": "a=b", "OpenAI-Project": "other", "X-Checkrein-Run": "run-1"}
        response, seen = Client(gateway, acme.agent.credential, own).ask(protocol), provider.requests[-1]
        assert [name for name in own if name in seen.headers] == [header]
        assert acme.agent.credential not in str(seen.headers)
        assert {
            name: response.headers[name] for name in provider.headers if name in response.headers
        } == passing


def test_a_request_without_a_limit_gets_the_models(policy, start, provider):
    policy["models"]["mock-terse"] = policy["models"]["mock-gpt"] | {"output_tokens": 700}
    policy["limits"] = {"run": {"spend": "5 USD"}}
    acme = start()
    for protocol in (CHAT, RESPONSES):
        for model, limit in [("mock-gpt", 4096), ("mock-terse", 700), ("gpt-4o", 4096), ("gpt-5", 16_384)]:
            response = acme.agent.send("POST", protocol, oddly_written(protocol, limit=None, model=model))
            seen = provider.requests[-1]
            assert seen.body == json.loads(oddly_written(protocol, limit=limit, model=model))
            assert (response.headers[LOWERED], b"123456789012345678901234567890" in seen.content) == (
                str(limit),
                True,
            )


def test_a_message_without_a_limit_gets_one_too(acme, provider):
    assert acme.agent.ask(MESSAGES, limit=None).headers[LOWERED] == "4096"
    assert provider.requests[0].body == model_request(MESSAGES, limit=4096)


def test_an_added_limit_takes_at_most_half_of_what_is_left(acme, provider):
    record = acme.record(acme.agent.ask(model="gpt-5", limit=None))
    assert 4096 < provider.requests[0].limit < 16_384
    assert 12 * CENT < record["reserved_micros"] <= 12.5 * CENT


def test_the_limit_goes_in_the_field_that_the_server_obeys(policy, start, provider):
    policy["providers"]["openai"]["limit_field"] = "max_tokens"
    agent = start().agent
    agent.ask(limit=None)
    assert provider.requests[0].body == model_request(CHAT, limit=None, max_tokens=4096)
    # Such a server would not stop at the other field.
    agent.ask(limit=300)
    assert provider.requests[1].body["max_tokens"] == 300


def test_a_limit_that_the_budget_can_never_cover_is_lowered(acme, provider):
    for protocol, fields in [(CHAT, {}), (CHAT, {"n": 4}), (RESPONSES, {}), (MESSAGES, {})]:
        response = acme.agent.ask(protocol, limit=100_000, **fields)
        limit = int(response.headers[LOWERED])
        assert provider.requests[-1].body == model_request(protocol, limit=limit, **fields)
        assert 49_000 < limit * fields.get("n", 1) < 50_000
        assert acme.record(response)["reserved_micros"] <= 25 * CENT


def test_a_thinking_budget_is_lowered_with_the_limit(acme, provider):
    for budget in (90_000, 2000):
        acme.agent.ask(MESSAGES, limit=100_000, thinking={"type": "enabled", "budget_tokens": budget})
    lowered, kept = (seen.body["thinking"]["budget_tokens"] for seen in provider.requests)
    assert 1024 <= lowered < provider.requests[0].limit
    assert kept == 2000


def test_a_limit_is_not_lowered_below_256_tokens(policy, start):
    policy["limits"] = {"run": {"spend": "0.01 USD"}}
    agent = start().agent
    # The prompt leaves about 1,000 microdollars, or 200 tokens.
    assert [answered(MESSAGES, agent.ask(MESSAGES, "x" * 8650, limit=n)) for n in (2000, 100)] == [
        "budget",
        "ok",
    ]


def test_a_providers_own_error_passes_once_and_costs_nothing(acme, provider):
    for protocol in PROTOCOLS:
        for status, stream in [
            (400, False),
            (401, True),
            (429, False),
            (500, True),
            (502, False),
            (529, False),
        ]:
            provider.next(raw=(status, ERROR, {"retry-after": "7"}))
            response = acme.agent.ask(protocol, stream=stream)
            assert (response.status, response.json, response.headers["retry-after"]) == (status, ERROR, "7")
            assert acme.record(response)["status"] == "released"
    assert len(provider.requests) == 18


def test_a_stream_that_begins_with_an_error_costs_nothing(acme, provider):
    for protocol in PROTOCOLS:
        provider.next(raw=(200, frame(protocol, ERROR), {"Content-Type": "text/event-stream"}))
        response = acme.agent.ask(protocol, stream=True)
        assert (response.text.encode(), acme.record(response)["status"]) == (
            frame(protocol, ERROR),
            "released",
        )


def test_no_connection_costs_nothing(policy, start):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for provider in policy["providers"].values():
            provider["url"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        acme = start()
        for protocol in PROTOCOLS:
            response = acme.agent.ask(protocol)
            assert refusal(protocol, response) == (502, "provider_unavailable")
            assert acme.record(response)["status"] == "released"


def test_a_redirect_is_not_followed_and_costs_nothing(acme, provider):
    provider.next(raw=(307, b"", {"Location": provider.url + CHAT}))
    response = acme.agent.ask()
    assert refusal(CHAT, response) == (502, "provider_unavailable")
    assert (acme.record(response)["status"], len(provider.requests)) == ("released", 1)
