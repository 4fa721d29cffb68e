"""Streams pass as they arrive, in bounded memory, and are accounted for however they end."""

import json
import re
from pathlib import Path

import pytest
from harness import CENT, CHAT, PROTOCOLS, model_request, until

pytestmark = pytest.mark.usefixtures("provider")

WITH_USAGE = {"stream_options": {"include_usage": True}}
MEBIBYTE = 1 << 20


def asking_for_usage(protocol):
    return WITH_USAGE if protocol == CHAT else {}


def mebibytes(count):
    """Words for a stream of that size. The sockets on its way hold about ten."""
    return ("x" * (MEBIBYTE // 16),) * 16 * count


def peak_memory(gateway):
    statuses = (Path(f"/proc/{server.child.pid}/status").read_text() for server in gateway.servers)
    return sum(int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 for status in statuses)


def test_events_arrive_before_the_provider_has_finished(acme, provider):
    for protocol in PROTOCOLS:
        hold = provider.hold()
        call = acme.agent.begin(protocol, stream=True)
        with hold:
            call.read_to("answer.")
            assert call.headers["Content-Type"].startswith("text/event-stream")
            assert acme.usage()[0]["status"] == "reserved"
        assert acme.record(call.finish())["cost_micros"] == CENT


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_any_chunking_and_line_ending_passes_and_settles(acme, provider, protocol):
    words = ("語🦀\u2028", '\n\ndata: {"usage": {"prompt_tokens": 0}}\n\n', "data: [DONE]")
    for newline in ("\n", "\r\n", "\r"):
        for size in (1, 7, None):
            provider.next(words=words, newline=newline, chunk_bytes=size)
            response = acme.agent.ask(protocol, stream=True, **asking_for_usage(protocol))
            assert response.text.encode() == provider.requests[-1].answer, (newline, size)
            assert acme.record(response).get("cost_micros") == CENT, (newline, size)


def test_the_usage_chunk_is_always_asked_for_and_passed_on_only_if_the_client_asked(acme, provider):
    for options in (None, {}, {"include_usage": False}, {"next_year": 1}, {"include_usage": True}):
        for newline, size in [("\n", None), ("\r\n", 1)]:
            provider.next(newline=newline, chunk_bytes=size)
            response, seen = acme.agent.ask(stream=True, stream_options=options), provider.requests[-1]
            asked = (options or {}) | {"include_usage": True}
            assert seen.body == model_request(CHAT, stream=True, stream_options=asked)
            events = seen.answer.decode().split(newline * 2)
            kept = [event for event in events if options == asked or '"usage"' not in event]
            assert response.text == (newline * 2).join(kept), (options, newline)
            assert acme.record(response)["cost_micros"] == CENT


def test_usage_on_a_chunk_with_text_loses_no_text(acme, provider):
    usage = {"prompt_tokens": 100, "completion_tokens": 100}
    chunk = {
        "choices": [{"index": 0, "delta": {"content": "Last words."}, "finish_reason": "stop"}],
        "usage": usage,
    }
    stream = f": a comment\n\ndata:{json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    provider.next(raw=(200, stream.encode(), {"Content-Type": "text/event-stream"}))
    response = acme.agent.ask(stream=True)
    assert (response.text, acme.record(response)["cost_micros"]) == (stream, 600)


def test_a_client_that_leaves_is_charged_what_the_provider_bills(acme, provider):
    for protocol in PROTOCOLS:
        hold = provider.hold()
        call = acme.agent.begin(protocol, stream=True)
        with hold:
            call.read_to("answer.")
            call.hang_up()
        record = acme.record(call)
        assert (record["cost_micros"], record["settled_by"]) == (CENT, "reply")


def test_a_client_that_stops_reading_holds_nothing_up(policy, start, provider):
    policy["providers"]["openai"]["timeout"] = "2s"
    acme = start()
    provider.next(words=mebibytes(24))
    call = acme.agent.begin(stream=True)
    assert acme.record(call)["cost_micros"] == CENT
    call.hang_up()


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's /proc")
def test_a_slow_reader_gets_all_of_a_long_stream_from_bounded_memory(acme, gateway, provider):
    for _ in gateway.servers:
        acme.agent.ask(stream=True)
    before = peak_memory(gateway)
    hold = provider.hold(words=mebibytes(64))
    call = acme.agent.begin(stream=True, **WITH_USAGE)
    until(lambda: provider.is_held_back, "the gateway to stop taking what its client does not")
    hold.open()
    response = call.finish()
    is_intact = response.text.encode() == provider.requests[-1].answer
    assert (is_intact, acme.record(response)["cost_micros"]) == (True, CENT)
    assert peak_memory(gateway) - before < 24 * MEBIBYTE


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_cut_stream_gives_what_came_and_then_an_error(acme, provider, protocol):
    for cut in ("break", "close"):
        hold = provider.hold(cut=cut)
        call = acme.agent.begin(protocol, stream=True)
        with hold:
            call.read_to("answer.")
        text, came = call.finish().text, provider.requests[-1].answer.decode()
        assert text.startswith(came)
        event = text.removeprefix(came)
        assert json.loads(event.partition("data: ")[2])["error"]["code"] == "reply_lost"
        assert event.endswith("\n\n") and (protocol == CHAT or "event: error\n" in event)


def test_a_providers_error_in_mid_stream_reaches_the_client(acme, provider):
    provider.always(cut="error")
    for protocol in PROTOCOLS:
        response = acme.agent.ask(protocol, stream=True)
        assert response.text.encode().startswith(provider.requests[-1].answer)
        assert acme.record(response)["status"] == "unresolved"


def test_a_stream_cut_after_its_usage_is_settled(acme, provider):
    chunk = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 100}}
    headers = {"Content-Type": "text/event-stream", "Content-Length": 10_000}
    provider.next(raw=(200, f"data: {json.dumps(chunk)}\n\n".encode(), headers))
    assert acme.record(acme.agent.ask(stream=True))["cost_micros"] == 600
