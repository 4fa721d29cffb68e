"""The official SDKs, with only the base URL and the key changed."""

import json

import anthropic
import openai
import pytest
from harness import CENT, CHAT, MESSAGES, PROTOCOLS, PROVIDER_KEY, RESPONSES, model_request
from harness.provider import TOOL, TOOL_ARGUMENTS
from harness.sdks import TOOLS, Sdks, sdk_of, text_of

pytestmark = pytest.mark.usefixtures("provider")


@pytest.fixture
def sdks(acme):
    sdks = Sdks(acme.run())
    with sdks.openai, sdks.anthropic:
        yield sdks


def tool_call_of(protocol, answer):
    if protocol == MESSAGES:
        return answer.content[0].name, answer.content[0].input
    call = answer.choices[0].message.tool_calls[0].function if protocol == CHAT else answer.output[0]
    return call.name, json.loads(call.arguments)


def turns_after_tool(protocol, answer):
    """The model's turn as the SDK gave it, then the tool's result."""
    if protocol == CHAT:
        return [answer.choices[0].message, {"role": "tool", "tool_call_id": "call-1", "content": "Late."}]
    if protocol == RESPONSES:
        return [*answer.output, {"type": "function_call_output", "call_id": "call-1", "output": "Late."}]
    result = {"type": "tool_result", "tool_use_id": "call-1", "content": "Late."}
    return [{"role": "assistant", "content": answer.content}, {"role": "user", "content": [result]}]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_answer_comes_plain_and_streamed(acme, sdks, protocol):
    assert text_of(protocol, sdks.create(protocol)) == "A mock answer."
    assert text_of(protocol, sdks.assemble(protocol)) == "A mock answer."
    assert acme.spending(sdks.agent) == (2 * CENT, 0)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_tool_call_goes_out_and_its_result_comes_back(acme, sdks, provider, protocol):
    provider.next(calls_tool=True)
    provider.next(calls_tool=True)
    streamed, plain = (ask(protocol, tools=TOOLS[protocol]) for ask in (sdks.assemble, sdks.create))
    assert tool_call_of(protocol, streamed) == tool_call_of(protocol, plain) == (TOOL, TOOL_ARGUMENTS)

    field = "input" if protocol == RESPONSES else "messages"
    turns = model_request(protocol)[field] + turns_after_tool(protocol, plain)
    assert (
        text_of(protocol, sdks.create(protocol, tools=TOOLS[protocol], **{field: turns})) == "A mock answer."
    )
    assert provider.requests[-1].content == sdks.sent[-1].content
    assert acme.spending(sdks.agent) == (3 * CENT, 0)


def test_anthropics_beta_client_keeps_its_headers(sdks, provider):
    sdks.anthropic.beta.messages.create(**model_request(MESSAGES), betas=["mock-beta"])
    [sent], [seen] = sdks.sent, provider.requests
    assert seen.headers["anthropic-beta"] == "mock-beta"
    assert seen.headers["anthropic-version"] == sent.headers["anthropic-version"]


def test_counting_tokens_is_free_and_no_model_call(acme, sdks, provider):
    counts = [
        sdks.openai.responses.input_tokens.count(**model_request(RESPONSES, limit=None)),
        sdks.anthropic.messages.count_tokens(**model_request(MESSAGES, limit=None)),
    ]
    assert [count.input_tokens for count in counts] == [42, 42]
    assert [seen.path for seen in provider.requests] == [
        f"{RESPONSES}/input_tokens",
        f"{MESSAGES}/count_tokens",
    ]
    assert [seen.content for seen in provider.requests] == [sent.content for sent in sdks.sent]
    assert (acme.usage(), acme.admin.get(f"/v1/runs/{sdks.agent.run}")["model_calls"]) == ([], 0)


def test_each_sdk_lists_its_own_priced_models(sdks, provider):
    for client, sdk, own, other in [
        (sdks.openai, openai, {"mock-gpt", "gpt-4o"}, "mock-claude"),
        (sdks.anthropic, anthropic, {"mock-claude", "claude-haiku-4-5"}, "mock-gpt"),
    ]:
        listed = {model.id for model in client.models.list()}
        assert own <= listed and other not in listed
        assert {client.models.retrieve(name).id for name in own} == own
        with pytest.raises(sdk.NotFoundError):
            client.models.retrieve("made-up")
    assert sdks.openai.models.retrieve("mock-gpt").object == "model"
    assert sdks.anthropic.models.retrieve("mock-claude").type == "model"
    assert provider.requests == provider.lookups == []


def test_the_older_header_for_the_key_works_too(sdks, provider):
    for protocol in PROTOCOLS:
        headers = {"Authorization": sdk_of(protocol).omit, "x-api-key": sdks.agent.credential}
        assert text_of(protocol, sdks.create(protocol, extra_headers=headers)) == "A mock answer."
        assert "Authorization" not in sdks.sent[-1].headers
    assert [(seen.headers["Authorization"], seen.headers["x-api-key"]) for seen in provider.requests] == [
        (f"Bearer {PROVIDER_KEY}", None),
        (f"Bearer {PROVIDER_KEY}", None),
        (None, PROVIDER_KEY),
    ]


def test_a_spent_budget_is_a_typed_error_that_is_not_retried(policy, start, provider):
    policy["limits"] = {"run": {"spend": "0.01 USD"}}
    sdks = Sdks(start().run())
    sdks.create(CHAT)
    for protocol in PROTOCOLS:
        kind = anthropic.PaymentRequiredError if protocol == MESSAGES else openai.APIStatusError
        for ask in (sdks.create, sdks.assemble):
            sdks.sent.clear()
            with pytest.raises(kind, match=r"run\.spend") as raised:
                ask(protocol)
            assert (raised.value.status_code, len(sdks.sent)) == (402, 1)
            assert (
                raised.value.body["error"]["code"] if protocol == MESSAGES else raised.value.code
            ) == "budget"
    assert len(provider.requests) == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_cut_stream_raises(sdks, provider, protocol):
    for cut in ("break", "close"):
        provider.next(cut=cut)
        events = []
        with pytest.raises(sdk_of(protocol).APIError) as raised:
            for event in sdks.create(protocol, stream=True):
                events.append(event)
        assert not isinstance(raised.value, sdk_of(protocol).APIConnectionError)
        assert "answer." in repr(events)
