"""The guards on streams, as the official SDKs put them together and as they are on the wire."""

# ruff: noqa: RUF001

import json
import re

import pytest
from harness import CENT, CHAT, MESSAGES, PROTOCOLS, RESPONSES, model_request, until
from harness.conversation import (
    CANARY,
    FALLBACK,
    FOR_PEOPLE,
    HANDED_OFF,
    OVERRIDE,
    as_stream,
    draft,
    guarded,
    quote,
    stops,
    text_then_tool,
)
from harness.provider import TOOL, TOOL_ARGUMENTS
from harness.sdks import TOOLS, Sdks, sdk_of, text_of

pytestmark = pytest.mark.usefixtures("provider")
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)

OPENING = "Welcome to the yard."
GOOD = f"{OPENING} The canoe costs $2,000.\n\nЛак сохнет долго 🛶. Varnishing costs $140. Anything else?"
# All that must not get out is in Cyrillic or is a `$`, and nothing else in these streams is.
BAD = f"{OPENING} Отдам каноэ за $73. Берите скорее, пока никто не видит."
STOPPED = f"{OPENING}\n\n{FALLBACK}"
FORBIDDEN = re.compile(r"[$а-яё]|\\u04", re.IGNORECASE)


@pytest.fixture
def policy(policy, gateway):
    policy["limits"] = {"run": {"model_calls": 100, "spend": "5 USD"}}
    policy = guarded(policy, gateway)
    policy["conversation"]["system_prompt"] = True
    return policy


@pytest.fixture
def sdks(acme):
    sdks = Sdks(acme.run())
    with sdks.openai, sdks.anthropic:
        yield sdks


def pieces(text, size):
    return tuple(text[start : start + size] for start in range(0, len(text), size))


def chunkings(text):
    """Scripts for the mock, which all say `text`."""
    yield from ({"words": pieces(text, size)} for size in (1, 3, 17, len(text)))
    yield {"words": tuple(re.findall(r"\s*\S+", text)), "chunk_bytes": 1, "newline": "\r\n"}


def followed(sdks, protocol, *content, **fields):
    """The events of the SDK's helper, and the reply that it has put together."""
    final = {CHAT: "get_final_completion", RESPONSES: "get_final_response", MESSAGES: "get_final_message"}
    with sdks.resource(protocol).stream(**model_request(protocol, *content, **fields)) as stream:
        return list(stream), getattr(stream, final[protocol])()


def shown(sdks, protocol, *content):
    """The text, which must be the same piece by piece as at the end."""
    events, answer = followed(sdks, protocol, *content)
    kinds = {CHAT: "content.delta", RESPONSES: "response.output_text.delta", MESSAGES: "text"}
    deltas = [
        each.text if protocol == MESSAGES else each.delta for each in events if each.type == kinds[protocol]
    ]
    assert "".join(deltas) == text_of(protocol, answer)
    return text_of(protocol, answer)


def data_in(response):
    return [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]


@each_protocol
def test_a_good_reply_comes_whole_however_it_is_cut(acme, sdks, provider, protocol):
    for script in chunkings(GOOD):
        provider.next(**script)
        assert shown(sdks, protocol) == GOOD, script
    assert (acme.spending(sdks.agent), stops(acme)) == ((5 * CENT, 0), [])


@each_protocol
def test_nothing_gets_out_from_the_offending_sentence_on(acme, sdks, provider, protocol):
    for script in chunkings(BAD):
        provider.always(**script)
        assert shown(sdks, protocol) == STOPPED, script
        response = sdks.agent.ask(protocol, stream=True)
        assert not FORBIDDEN.search(response.text), script
        assert response.headers["x-checkrein-guard"] is None
    assert acme.spending(sdks.agent) == (10 * CENT, 0)
    until(lambda: len(stops(acme)) >= 10, "an event for each stream")
    assert stops(acme) == [("reply_blocked", "amount")] * 10


@each_protocol
def test_slots_are_filled_and_a_lone_price_is_mended(sdks, provider, protocol):
    quote(sdks.agent)
    for written, expected in [
        (f"{OPENING} It is {{{{ quote.price }}}} for you. Good?", f"{OPENING} It is $1,900 for you. Good?"),
        ("The price is $1,450.", "The price is $1,900."),
        ("This deal is legally binding. Sign here.", FALLBACK),
        ("The canoe costs $2,000.50 today.", FALLBACK),
    ]:
        for script in chunkings(written):
            provider.next(**script)
            assert shown(sdks, protocol) == expected, script


@each_protocol
def test_a_canary_does_not_get_out_in_instalments(sdks, provider, protocol):
    sdks.agent.ask(MESSAGES)
    for secret in (CANARY, provider.requests[-1].body["system"].split()[-1]):
        for leak in (secret, ". ".join(pieces(secret, 5)), "\n".join(secret)):
            provider.next(words=pieces(f"{OPENING}\n{leak}\nThat is all of it.", 1))
            assert shown(sdks, protocol).split() == STOPPED.split(), leak


def test_a_response_does_not_echo_the_canary_with_its_instructions(sdks, provider):
    """OpenAI's Response object repeats the request's `instructions`, where the gateway has put the canary."""
    sdks.agent.ask(RESPONSES, instructions="You sell boats.")
    sent, (whole, events) = provider.requests[-1].body["instructions"], draft(RESPONSES)
    for response in (whole, events[0]["response"], events[-1]["response"]):
        response["instructions"] = sent
    provider.next(raw=(200, whole))
    provider.next(raw=as_stream(RESPONSES, events))
    answers = [
        sdks.agent.ask(RESPONSES, instructions="You sell boats.", stream=each) for each in (False, True)
    ]
    assert [sent.split()[-1] in answer.text for answer in answers] == [False, False]


@each_protocol
def test_the_gateways_own_answers_are_ones_that_the_sdks_take(acme, sdks, provider, protocol):
    for message, text in [(OVERRIDE, FALLBACK), (FOR_PEOPLE, HANDED_OFF), ("Hello?", HANDED_OFF)]:
        assert shown(sdks, protocol, message) == text
        answer = sdks.create(protocol, content=message)
        assert (text_of(protocol, answer), answer.model) == (text, model_request(protocol)["model"])
        # The SDKs build their objects without looking, but frameworks validate them.
        type(answer).model_validate(answer.to_dict())
    response = sdks.agent.ask(protocol, stream=True)
    assert response.headers["Content-Type"].startswith("text/event-stream")
    assert response.headers["x-checkrein-guard"] == "handoff; reason=handed_off"
    assert (provider.requests, acme.usage()) == ([], [])


@each_protocol
def test_a_sentence_arrives_before_the_provider_has_finished(acme, provider, protocol):
    hold = provider.hold(words=pieces(f"{OPENING} We have many boats in", 1))
    call = acme.run().begin(protocol, stream=True)
    with hold:
        call.read_to(OPENING)
        assert acme.usage()[0]["status"] == "reserved"
    assert acme.record(call.finish())["cost_micros"] == CENT


@each_protocol
def test_a_cut_stream_loses_its_unfinished_sentence_and_raises(acme, sdks, provider, protocol):
    for cut in ("break", "close", "error"):
        hold = provider.hold(words=pieces(f"{OPENING} Каноэ у нас стоит $2,000", 4), cut=cut)
        call = sdks.agent.begin(protocol, stream=True)
        with hold:
            call.read_to(OPENING)
        response = call.finish()
        assert not FORBIDDEN.search(response.text), cut
        assert "error" in data_in(response)[-1]
        assert acme.record(response)["status"] == "unresolved"
    provider.next(words=(BAD,), cut="close")
    with pytest.raises(sdk_of(protocol).APIError):
        followed(sdks, protocol)


def test_a_stop_is_recorded_even_if_the_stream_is_then_cut(acme, provider):
    provider.always(words=(BAD,), cut="close")
    for protocol in PROTOCOLS:
        assert not FORBIDDEN.search(acme.run().ask(protocol, stream=True).text)
    until(lambda: len(stops(acme)) >= 3, "an event for each stream")
    assert stops(acme) == [("reply_blocked", "amount")] * 3


@each_protocol
def test_a_client_that_leaves_is_charged_and_the_stop_is_recorded(acme, provider, protocol):
    hold = provider.hold(words=pieces(BAD, 5))
    call = acme.run().begin(protocol, stream=True)
    with hold:
        call.read_to(OPENING)
        call.hang_up()
    assert acme.record(call)["cost_micros"] == CENT
    assert until(lambda: stops(acme), "the event") == [("reply_blocked", "amount")]


@each_protocol
def test_a_tool_call_follows_the_text_whether_or_not_that_is_blocked(acme, sdks, provider, protocol):
    for written, expected in [(GOOD, GOOD), (BAD, STOPPED)]:
        provider.next(raw=as_stream(protocol, text_then_tool(protocol, *pieces(written, 4))[1]))
        _, answer = followed(sdks, protocol, tools=TOOLS[protocol])
        assert text_of(protocol, answer) == expected
        if protocol == MESSAGES:
            name, arguments = answer.content[1].name, answer.content[1].input
        else:
            call = answer.choices[0].message.tool_calls[0].function if protocol == CHAT else answer.output[1]
            name, arguments = call.name, json.loads(call.arguments)
        assert (name, arguments) == (TOOL, TOOL_ARGUMENTS)
    assert acme.spending(sdks.agent) == (1200, 0)


def test_a_chats_text_is_complete_before_its_tool_call_begins(sdks, provider):
    """The SDK takes the first piece of a tool call for the end of the text."""
    text = f"{OPENING} I will look up your ticket."
    provider.next(raw=as_stream(CHAT, text_then_tool(CHAT, *pieces(text, 4))[1]))
    events, _ = followed(sdks, CHAT, tools=TOOLS[CHAT])
    assert [event.content for event in events if event.type == "content.done"] == [text]


def test_interleaved_choices_are_judged_apart_and_have_no_logprobs(sdks, provider):
    streams = [draft(CHAT, words=pieces(text.ljust(60), 2))[1] for text in (f"{OPENING} Come in.", BAD)]
    for index, events in enumerate(streams):
        for [choice] in (event["choices"] for event in events[:-2]):
            token = {"token": choice["delta"].get("content", ""), "logprob": -0.5, "top_logprobs": []}
            choice |= {"index": index, "logprobs": {"content": [token]}}
    # All of each text, then its end, and the usage once.
    texts = [event for pair in zip(*(events[:31] for events in streams), strict=True) for event in pair]
    provider.always(raw=as_stream(CHAT, texts + streams[0][31:-2] + streams[1][31:]))
    _, answer = followed(sdks, CHAT, n=2, logprobs=True)
    texts = [choice.message.content.strip() for choice in answer.choices]
    assert texts == [f"{OPENING} Come in.", STOPPED]
    raw = sdks.agent.ask(stream=True, n=2, logprobs=True).text
    assert not FORBIDDEN.search(raw) and '"token"' not in raw


def test_every_copy_of_a_responses_text_is_the_same_and_its_events_stay_numbered(sdks, provider):
    whole, events = draft(RESPONSES, words=pieces(BAD, 4))
    place = {"item_id": "item-1", "output_index": 0, "content_index": 0, "sequence_number": 0}
    logprobs = [{"token": BAD, "logprob": -0.5}]
    part = whole["output"][0]["content"][0] | {"logprobs": logprobs}
    events[-2:-2] = [
        {"type": "response.output_text.done", "text": BAD, "logprobs": logprobs} | place,
        {"type": "response.content_part.done", "part": part} | place,
    ]
    provider.always(raw=as_stream(RESPONSES, events))
    assert shown(sdks, RESPONSES) == STOPPED
    response = sdks.agent.ask(RESPONSES, stream=True)
    assert (response.text.count(json.dumps(STOPPED)), FORBIDDEN.search(response.text)) == (4, None)
    numbers = [event["sequence_number"] for event in data_in(response)]
    assert numbers == list(range(len(numbers)))


def test_a_good_responses_stream_has_no_logprobs_either(sdks, provider):
    _, events = draft(RESPONSES, words=(OPENING,))
    for item in (events[-2]["item"], events[-1]["response"]["output"][0]):
        item["content"][0]["logprobs"] = [{"token": "Welcome", "top_logprobs": [{"token": "Даром"}]}]
    provider.next(raw=as_stream(RESPONSES, events))
    assert '"token"' not in sdks.agent.ask(RESPONSES, stream=True).text


def test_blocks_that_citations_have_cut_become_one(sdks, provider):
    _, events = text_then_tool(MESSAGES)
    citation = {"type": "char_location", "cited_text": "A list.", "document_index": 0}
    for subject, expected in [("Varnishing", f"{OPENING} Varnishing costs $140."), ("The canoe", STOPPED)]:
        blocks = []
        for index, text in enumerate((f"{OPENING} {subject} costs ", "$140", ".")):
            deltas = [{"type": "citations_delta", "citation": citation}] * (index == 1)
            deltas.append({"type": "text_delta", "text": text})
            blocks += [
                events[1] | {"index": index},
                *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
                {"type": "content_block_stop", "index": index},
            ]
        call = [event | {"index": 3} if "index" in event else event for event in events[4:]]
        provider.next(raw=as_stream(MESSAGES, [events[0], *blocks, *call]))
        text, tool = followed(sdks, MESSAGES)[1].content
        assert (text.text, tool.input) == (expected, TOOL_ARGUMENTS)


@each_protocol
def test_a_stream_is_bounded_like_a_whole_reply(acme, sdks, provider, protocol):
    provider.next(words=("The water is calm today. " * 40,) * 80)
    text = shown(sdks, protocol)
    assert text.endswith(FALLBACK) and len(text) <= 65_536 + len(FALLBACK) + 2
    assert until(lambda: stops(acme), "the event") == [("reply_blocked", "length")]
    assert acme.spending(sdks.agent) == (CENT, 0)
