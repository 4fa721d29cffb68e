"""A bad model call gets its provider's error shape with the cause, reserves nothing and goes nowhere."""

import json

import pytest
from harness import (
    CHAT,
    LIMIT_FIELDS,
    MESSAGES,
    PROTOCOLS,
    PROVIDER_KEY,
    RESPONSES,
    Client,
    answered,
    at_once,
    model_request,
    refusal,
)

pytestmark = pytest.mark.usefixtures("provider")


def malformed(protocol):
    """Bodies, each with a word that its error must have."""
    good, limit = model_request(protocol), LIMIT_FIELDS[protocol]
    opened = json.dumps(good)[:-1].encode()
    turns = "input" if protocol == RESPONSES else "messages"
    cases = [
        (b"", "JSON"),
        (b"[]", "object"),
        (opened, "JSON"),
        (opened + b"} {}", "JSON"),
        (opened + b', "a": "\xff"}', "JSON"),
        (opened + b', "a": NaN}', "JSON"),
        (opened + b', "model": "gpt-4o"}', "model"),
        (opened + b', "mod\\u0065l": "gpt-4o"}', "model"),
        (opened + b', "tools": [{"type": "web_search", "type": "function"}]}', "type"),
        (opened + b', "a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "128"),
        ({key: value for key, value in good.items() if key != "model"}, "model"),
        (good | {"model": 7}, "model"),
        (good | {"stream": "yes"}, "stream"),
        (good | {"tools": "web_search"}, "tools"),
        (good | {turns: 7}, turns),
        *((good | {limit: value}, limit) for value in (-1, 1.5, "2000", True, [], 1e30)),
    ]
    own = {
        CHAT: [
            *((good | {"n": value}, "`n`") for value in (0, -1, "2", 1.5, 2**62)),
            (good | {"max_tokens": "9000"}, "max_tokens"),
            (good | {"stream": True, "stream_options": 7}, "stream_options"),
            (good | {"service_tier": 7}, "service_tier"),
        ],
        RESPONSES: [(good | {"service_tier": ["priority"]}, "service_tier")],
        MESSAGES: [(good | {"speed": 7}, "speed")],
    }
    return cases + own[protocol]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_malformed_request_is_refused_with_its_cause(acme, provider, protocol):
    agent = acme.run()
    for body, cause in malformed(protocol):
        response = agent.send("POST", protocol, body)
        assert (response.status, answered(protocol, response)) == (400, "invalid_request"), repr(body)[:200]
        assert cause in response.json["error"]["message"], repr(body)[:200]
    assert provider.requests == acme.usage() == []
    assert answered(protocol, agent.ask(protocol)) == "ok"


def test_a_huge_limit_does_not_wrap_into_a_small_reservation(acme, provider):
    for limit, choices in [(2**32, 1), (2**57, 128), (2**63, 2), (2**64 - 1, 1)]:
        assert answered(CHAT, acme.agent.ask(limit=limit, n=choices)) == "ok"
        assert 49_000 < provider.requests[-1].limit * choices < 50_000


def test_a_model_or_tier_that_the_route_does_not_have_is_named(acme, provider):
    for protocol, field, name, code in [
        (CHAT, "model", "mock-claude", "unpriced_model"),
        (RESPONSES, "model", "claude-haiku-4-5", "unpriced_model"),
        (MESSAGES, "model", "mock-gpt", "unpriced_model"),
        (CHAT, "service_tier", "platinum", "unpriced_tier"),
        (RESPONSES, "service_tier", "platinum", "unpriced_tier"),
        (MESSAGES, "speed", "ludicrous", "unpriced_tier"),
    ]:
        response = acme.agent.ask(protocol, **{field: name})
        assert refusal(protocol, response) == (400, code), name
        assert name in response.json["error"]["message"]
    assert provider.requests == acme.usage() == []


def test_only_a_run_token_or_an_agent_key_is_let_in(acme, gateway, provider):
    routes = [
        *((each, each) for each in PROTOCOLS),
        (RESPONSES, f"{RESPONSES}/input_tokens"),
        (MESSAGES, f"{MESSAGES}/count_tokens"),
    ]
    for client, expected in [
        (Client(gateway), (401, "unauthenticated")),
        (Client(gateway, PROVIDER_KEY), (401, "unauthenticated")),
        (Client(gateway, headers={"x-api-key": acme.agent.credential + "x"}), (401, "unauthenticated")),
        (acme.admin, (403, "forbidden")),
        (acme.app, (403, "forbidden")),
    ]:
        for protocol, path in routes:
            assert refusal(protocol, client.send("POST", path, model_request(protocol))) == expected, path
    assert refusal(CHAT, Client(gateway).send("GET", "/v1/models")) == (401, "unauthenticated")
    assert provider.requests == acme.usage() == []


def test_a_body_declared_over_32_mib_is_refused_unread(acme, gateway, provider):
    client = Client(gateway, acme.agent.credential, {"Content-Length": str(32 * 2**20 + 1)})
    answers = at_once(lambda protocol: refusal(protocol, client.send("POST", protocol, b"")), PROTOCOLS)
    assert set(answers) == {(413, "too_large")}
    assert provider.requests == acme.usage() == []


def test_a_prompt_may_be_larger_and_deeper_than_a_tool_call(policy, start, provider):
    policy["models"]["mock-gpt"]["context_window"] = 100_000
    fields = {"content": "x" * 2**21, "deep": json.loads("[" * 100 + "]" * 100)}
    assert answered(CHAT, start().agent.ask(**fields)) == "ok"
    assert provider.requests[0].body["deep"] == fields["deep"]
