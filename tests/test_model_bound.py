"""The reservation covers the worst that a provider may bill, and is not far above it."""

import json
import struct
import unicodedata
import zlib
from base64 import b64encode

import pytest
from harness import CENT, CHAT, MESSAGES, PROTOCOLS, RESPONSES, Tokens

pytestmark = pytest.mark.usefixtures("provider")

OWN_PROMPT, TOOL_PROMPT, BUILT_IN_PROMPT = 256, 1024, 8192
TEXT, LIMIT = "x" * 20_000, 300
SCHEMA = {"type": "object", "properties": {f"é{n}": {"enum": [[1], [2]]} for n in range(100)}}
# A line break with its indent is one token.
SCHEMA_TOKENS = len(json.dumps(SCHEMA, indent=0))


@pytest.fixture(autouse=True)
def room(policy):
    policy["limits"] = {"run": {"spend": "5 USD"}, "tenant_day": {"spend": "100 USD"}}


def worst(protocol, prompt, output=LIMIT):
    """OpenAI may write any prompt to its cache unasked."""
    return Tokens(output=output, **{"input" if protocol == MESSAGES else "cache_write": prompt + OWN_PROMPT})


def covers(acme, provider, protocol, tokens, reply=None, limit=LIMIT, **fields):
    provider.next(tokens=tokens, **reply or {})
    record = acme.record(acme.agent.ask(protocol, limit=limit, **fields))
    case = f"{protocol} {tokens} {fields!r:.300}"
    assert record["cost_micros"] <= record["reserved_micros"] <= 2 * record["cost_micros"], case
    assert not record.get("overrun"), case


def png(side):
    """A black square, in base64. Its bytes are far fewer than its tokens."""

    def part(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head = part(b"IHDR", struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    pixels = part(b"IDAT", zlib.compress(bytes((side // 8 + 1) * side)))
    return b64encode(b"\x89PNG\r\n\x1a\n" + head + pixels + part(b"IEND", b"")).decode()


def image(protocol, side, detail):
    if protocol == MESSAGES:
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": png(side)}}
    url = f"data:image/png;base64,{png(side)}"
    if protocol == CHAT:
        return {"type": "image_url", "image_url": {"url": url, "detail": detail}}
    return {"type": "input_image", "image_url": url, "detail": detail}


def test_text_may_be_a_token_for_each_byte(acme, provider):
    # The last is one character of three bytes, and 33 bytes under NFKC.
    for text in (TEXT, "語" * 5000, "🦀" * 5000, "\ufdfa" * 1000):
        size = len(unicodedata.normalize("NFKC", text).encode())
        for protocol in PROTOCOLS:
            covers(acme, provider, protocol, worst(protocol, size), content=text)


def test_text_counts_wherever_it_stands(acme, provider):
    call = {"id": "call-1", "type": "function", "function": {"name": "f", "arguments": TEXT}}
    result = {"type": "tool_result", "tool_use_id": "call-1", "content": [{"type": "text", "text": TEXT}]}
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": TEXT}}
    for protocol, fields in [
        (CHAT, {"messages": [{"role": "assistant", "tool_calls": [call]}]}),
        (CHAT, {"a_field_of_next_year": TEXT}),
        (RESPONSES, {"instructions": TEXT}),
        (RESPONSES, {"input": TEXT}),
        (RESPONSES, {"input": [{"type": "function_call_output", "call_id": "call-1", "output": TEXT}]}),
        (MESSAGES, {"system": TEXT}),
        (MESSAGES, {"content": [result]}),
        (MESSAGES, {"content": [document]}),
    ]:
        covers(acme, provider, protocol, worst(protocol, len(TEXT)), **fields)


def test_tools_and_schemas_count_escaped_and_indented(acme, provider):
    tool = {"type": "function", "name": "f", "parameters": SCHEMA}
    addition = {"type": "tool_definition", "definition": {"name": "f", "input_schema": SCHEMA}}
    output = {"type": "json_schema", "schema": SCHEMA}
    for protocol, fields in [
        (CHAT, {"tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]}),
        (CHAT, {"response_format": {"type": "json_schema", "json_schema": {"name": "f", "schema": SCHEMA}}}),
        (RESPONSES, {"tools": [tool]}),
        (RESPONSES, {"input": [{"type": "additional_tools", "role": "developer", "tools": [tool]}]}),
        (RESPONSES, {"text": {"format": output | {"name": "f"}}}),
        (MESSAGES, {"tools": [{"name": "f", "input_schema": SCHEMA}]}),
        (MESSAGES, {"content": [{"type": "tool_addition", "tool": addition}]}),
        (MESSAGES, {"output_config": {"format": output}}),
    ]:
        covers(acme, provider, protocol, worst(protocol, SCHEMA_TOKENS + TOOL_PROMPT), **fields)


def test_tools_bring_a_prompt_of_the_providers_own(acme, provider):
    bash, editor = {"type": "bash_20250124", "name": "bash"}, {"type": "text_editor_20250728", "name": "edit"}
    for protocol, tools, prompt in [
        (CHAT, [{"type": "function", "function": {"name": "f"}}], TOOL_PROMPT),
        (RESPONSES, [{"type": "computer"}], TOOL_PROMPT + BUILT_IN_PROMPT),
        (MESSAGES, [bash, editor], TOOL_PROMPT + 2 * BUILT_IN_PROMPT),
    ]:
        covers(acme, provider, protocol, worst(protocol, prompt), tools=tools)


def test_each_image_counts_the_most_that_its_model_can_make_of_it(policy, start, provider):
    policy["models"]["mock-eye"] = policy["models"]["mock-gpt"] | {"image_tokens": 9000}
    acme = start()
    for protocols, model, side, detail, each in [
        ([MESSAGES], "mock-claude", 2048, None, 4784),
        ([CHAT, RESPONSES], "gpt-4o", 2048, "auto", 4000),
        ([CHAT, RESPONSES], "gpt-4o-mini", 2048, "high", 48_169),
        ([CHAT, RESPONSES], "gpt-6.2-sol", 4096, "high", 6150),
        ([CHAT, RESPONSES], "gpt-6.2-sol", 4096, "original", 128 * 128 * 5 // 2),
        ([CHAT, RESPONSES], "gpt-6.2-sol", 4096, "auto", 128 * 128 * 5 // 2),
        ([CHAT, RESPONSES], "mock-gpt", 64, "high", 48_169),
        ([CHAT, RESPONSES], "mock-eye", 4096, "high", 9000),
    ]:
        for protocol in protocols:
            images = [image(protocol, side, detail)] * 2
            covers(acme, provider, protocol, worst(protocol, 2 * each), model=model, content=images)


def test_output_counts_for_each_choice_and_with_a_prediction(acme, provider):
    covers(acme, provider, CHAT, worst(CHAT, 5, 8 * 2000), limit=2000, n=8)
    covers(acme, provider, CHAT, worst(CHAT, 5, 9000), limit=None, max_tokens=9000)
    covers(acme, provider, CHAT, worst(CHAT, 5, 9000), limit=300, max_tokens=9000)
    prediction = {"type": "content", "content": TEXT}
    covers(acme, provider, CHAT, worst(CHAT, 5, LIMIT + len(TEXT)), prediction=prediction)


def test_all_input_counts_at_the_dearest_cache_write_that_is_asked_for(acme, provider):
    short, long = ({"type": "ephemeral", "ttl": ttl} for ttl in ("5m", "1h"))
    breakpoint = {
        "type": "input_text",
        "text": TEXT,
        "prompt_cache_breakpoint": {"mode": "explicit", "ttl": "12h"},
    }
    for protocol, kind, fields in [
        (MESSAGES, "cache_write", {"content": TEXT, "cache_control": short}),
        (MESSAGES, "cache_write_long", {"content": TEXT, "cache_control": long}),
        (MESSAGES, "cache_write_long", {"content": [{"type": "text", "text": TEXT, "cache_control": long}]}),
        (MESSAGES, "cache_write_long", {"system": [{"type": "text", "text": TEXT, "cache_control": long}]}),
        (RESPONSES, "cache_write_long", {"content": TEXT, "prompt_cache_options": {"ttl": "12h"}}),
        (RESPONSES, "cache_write_long", {"content": [breakpoint]}),
    ]:
        covers(acme, provider, protocol, Tokens(output=LIMIT, **{kind: len(TEXT) + OWN_PROMPT}), **fields)


def test_a_tier_or_region_that_is_not_named_may_be_the_dear_one(policy, start, provider):
    tiers = {"flex": (0.25, 1), "priority": (3, 15), "ultrafast": (9, 45)}
    tiers = {name: {"input": f"{low} USD", "output": f"{high} USD"} for name, (low, high) in tiers.items()}
    for name, model in [("openai", "mock-gpt"), ("anthropic", "mock-claude")]:
        del policy["providers"][name]["default_tier"]
        policy["models"][model]["price"]["tiers"] = tiers
    acme = start()
    for protocol, asked, reply in [
        (CHAT, {}, {"tier": "priority"}),
        (RESPONSES, {"service_tier": "auto"}, {"tier": "priority"}),
        (CHAT, {"service_tier": "default"}, {"tier": "default"}),
        (CHAT, {"service_tier": "flex"}, {"tier": "default"}),
        (RESPONSES, {"service_tier": "ultrafast"}, {"tier": "ultrafast"}),
        (MESSAGES, {}, {"region": "us"}),
        (MESSAGES, {"speed": "fast", "inference_geo": "us"}, {"tier": "fast", "region": "us"}),
    ]:
        covers(acme, provider, protocol, worst(protocol, len(TEXT)), reply, content=TEXT, **asked)
    anywhere, unnamed = (
        acme.record(acme.agent.ask(MESSAGES, **at)) for at in ({"inference_geo": "global"}, {})
    )
    assert anywhere["reserved_micros"] < 1.1 * CENT < unnamed["reserved_micros"]


def test_long_context_rates_count_once_the_bound_passes_their_threshold(policy, start, provider):
    for model in policy["models"].values():
        model["price"]["long_context"] = {"above": 10_000, "input": "5 USD", "output": "25 USD"}
    acme = start()
    for protocol in PROTOCOLS:
        for size in (5000, 10_001 - OWN_PROMPT):
            covers(acme, provider, protocol, worst(protocol, size), content="x" * size)


def test_no_more_input_is_reserved_than_the_context_window_holds(policy, start, provider):
    for model in policy["models"].values():
        model["context_window"] = 4000
    acme = start()
    for protocol in PROTOCOLS:
        covers(acme, provider, protocol, worst(protocol, 4000 - OWN_PROMPT), content=TEXT)
