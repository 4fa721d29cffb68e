"""Features whose cost has no bound: refused by name, or allowed with a reserve."""

import pytest
from harness import CENT, CHAT, MESSAGES, PROTOCOLS, RESPONSES, Tokens, answered, model_request, refusal

pytestmark = pytest.mark.usefixtures("provider")

RESERVE = 100 * CENT
# The mock provider fetches nothing.
URL = "https://example.com/thing"
CHARGED_THE_RESERVE = {"code_execution", "image_generation", "advisor", "hosted_tools", "audio", "fallbacks"}


def tool(kind, **more):
    return {"tools": [{"type": kind, **more}]}


def block(kind, **more):
    return {"content": [{"type": kind, **more}]}


def item(kind, **more):
    return {"input": [{"type": kind, **more}]}


def added_later(kind):
    return block(
        "tool_addition", tool={"type": "tool_definition", "definition": {"type": kind, "name": "late"}}
    )


FEATURES = {
    CHAT: [
        ("web_search", {"web_search_options": {}}),
        ("files", block("file", file={"file_id": "file-1"})),
        ("files", block("file", file={"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"})),
        ("image_size", block("image_url", image_url={"url": URL})),
        ("extra_work", {"best_of": 4}),
        ("extra_work", {"n_predict": 100_000}),
        ("extra_work", {"n_cmpl": 4}),
        ("extra_work", {"max_new_tokens": 100_000}),
        ("hosted_tools", tool("a_tool_of_next_year")),
        ("audio", block("input_audio", input_audio={"data": "AAAA", "format": "wav"})),
        ("audio", {"modalities": ["text", "audio"]}),
        ("fallbacks", {"models": ["gpt-4o"]}),
    ],
    RESPONSES: [
        ("web_search", tool("web_search")),
        ("web_search", tool("web_search_preview")),
        ("web_search", item("additional_tools", role="developer", tools=[{"type": "web_search"}])),
        ("file_search", tool("file_search", vector_store_ids=["store-1"])),
        ("tool_search", tool("tool_search")),
        ("mcp", tool("mcp", server_label="mock", server_url=URL)),
        ("files", block("input_file", file_url=URL)),
        ("files", block("input_image", file_id="file-1", detail="high")),
        (
            "files",
            item("function_call_output", call_id="call-1", output=[{"type": "input_file", "file_id": "f"}]),
        ),
        ("image_size", block("input_image", image_url=URL, detail="original")),
        ("stored_history", {"previous_response_id": "resp_0"}),
        ("stored_history", {"conversation": "conversation-1"}),
        ("stored_history", {"prompt": {"id": "prompt-1"}}),
        ("stored_history", item("item_reference", id="item-1")),
        ("stored_history", {"input": [{"id": "item-1"}]}),
        ("stored_history", item("reasoning", id="item-1", summary=[])),
        ("compaction", {"context_management": [{"type": "compaction"}]}),
        ("extra_work", {"reasoning": {"mode": "pro"}}),
        ("extra_work", {"reasoning": {"experimental": {"persistent": True}}}),
        ("extra_work", {"multi_agent": {"enabled": True}}),
        ("code_execution", tool("code_interpreter", container={"type": "auto"})),
        ("code_execution", tool("shell", environment={"type": "container_auto"})),
        ("image_generation", tool("image_generation")),
        ("hosted_tools", tool("a_tool_of_next_year")),
    ],
    MESSAGES: [
        ("web_search", tool("web_search_20250305", name="web_search")),
        ("web_search", added_later("web_search_20250305")),
        ("web_fetch", tool("web_fetch_20250910", name="web_fetch")),
        ("tool_search", tool("tool_search_tool_bm25_20251119", name="tool_search_tool_bm25")),
        ("mcp", {"mcp_servers": [{"type": "url", "name": "mock", "url": URL}]}),
        ("files", block("document", source={"type": "url", "url": URL})),
        (
            "files",
            block("document", source={"type": "base64", "media_type": "application/pdf", "data": "AAAA"}),
        ),
        ("files", block("image", source={"type": "file", "file_id": "file-1"})),
        (
            "files",
            block(
                "tool_result",
                tool_use_id="call-1",
                content=[{"type": "document", "source": {"type": "file", "file_id": "f"}}],
            ),
        ),
        ("stored_history", {"thread": {"type": "continue", "previous_message_id": "message-1"}}),
        ("stored_history", {"resumption": {"token": "mock"}}),
        ("compaction", {"compaction": {"type": "summarize"}}),
        ("compaction", {"context_management": {"edits": [{"type": "compact_20260112"}]}}),
        ("code_execution", tool("code_execution_20260120", name="code_execution")),
        ("code_execution", added_later("code_execution_20260120")),
        ("code_execution", {"container": "container-1"}),
        ("advisor", tool("advisor_20260301", name="advisor", model="claude-opus-5-6")),
        ("hosted_tools", tool("a_tool_of_next_year", name="new")),
        ("fallbacks", {"fallbacks": [{"model": "claude-opus-5-6"}]}),
    ],
}


def allow(policy, *features):
    policy["limits"] = {"run": {"spend": "5 USD"}, "tenant_day": {"spend": "100 USD"}}
    for provider in policy["providers"].values():
        provider["reserves"] = dict.fromkeys(features, "1 USD")


def words_in(value):
    """The keys and the `type`s of a request's part: the ways to name the field at fault."""
    if isinstance(value, list):
        return {word for each in value for word in words_in(each)}
    if not isinstance(value, dict):
        return set()
    return ({*value, value.get("type")} - {None, "type"}) | words_in(list(value.values()))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_feature_is_refused_by_name(acme, provider, protocol):
    for feature, fields in FEATURES[protocol]:
        response = acme.agent.ask(protocol, **fields)
        assert answered(protocol, response) == "unbounded", fields
        message = response.json["error"]["message"]
        assert feature in message, fields
        assert any(word in message for word in words_in(fields)), message
    assert provider.requests == acme.usage() == []


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_feature_passes_with_a_reserve(policy, start, provider, protocol):
    allow(policy, *(feature for feature, _ in FEATURES[protocol]))
    for model in policy["models"].values():
        model["price"] |= {"web_search": "0.01 USD", "file_search": "0.01 USD"}
    acme = start()
    for feature, fields in FEATURES[protocol]:
        record = acme.record(acme.agent.ask(protocol, **fields))
        assert provider.requests[-1].body == model_request(protocol, **fields)
        assert RESERVE + CENT < record["reserved_micros"] < 2 * RESERVE, fields
        # Chat Completions does not say how often it searched.
        if (protocol, feature) != (CHAT, "web_search"):
            assert record["cost_micros"] == CENT + RESERVE * (feature in CHARGED_THE_RESERVE), fields


def test_what_only_looks_like_such_a_feature_passes(acme):
    schema = {"properties": {"file_id": {"type": "string"}, "type": {"const": "input_file"}}}
    lookalike = {"type": "document", "source": {"type": "url", "url": URL}}
    for protocol, fields in [
        (CHAT, {"web_search_options": None, "modalities": ["text"], "tools": []}),
        (CHAT, tool("function", function={"name": "web_search", "parameters": schema})),
        (CHAT, block("image_url", image_url={"url": URL, "detail": "high"})),
        (CHAT, block("image_url", image_url={"url": URL}) | {"model": "gpt-4o"}),
        (RESPONSES, {"previous_response_id": None, "background": False, "reasoning": {"effort": "high"}}),
        (RESPONSES, item("reasoning", id="item-1", summary=[], encrypted_content="AAAA")),
        (RESPONSES, tool("function", name="web_search", parameters=schema)),
        (MESSAGES, {"mcp_servers": [], "container": None}),
        (MESSAGES, {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}),
        (MESSAGES, block("image", source={"type": "url", "url": URL})),
        (MESSAGES, block("tool_use", id="call-1", name="f", input=lookalike)),
        (MESSAGES, tool("custom", name="web_search", input_schema=schema)),
    ]:
        response = acme.agent.ask(protocol, **fields)
        assert response.status == 200, (fields, response.text)


def test_a_reserve_allows_its_feature_only_and_is_added_once(policy, start):
    allow(policy, "files", "stored_history")
    acme, file = start(), {"type": "input_file", "file_id": "file-1"}
    twice = acme.record(acme.agent.ask(RESPONSES, [file, file]))
    both = acme.record(acme.agent.ask(RESPONSES, [file], previous_response_id="resp_0"))
    neither = acme.record(acme.agent.ask(RESPONSES))
    assert [record["reserved_micros"] // RESERVE for record in (twice, both, neither)] == [1, 2, 0]
    response = acme.agent.ask(RESPONSES, [file], **tool("web_search"))
    assert refusal(RESPONSES, response) == (400, "unbounded")
    assert "web_search" in response.json["error"]["message"]


def test_searches_are_charged_at_their_price_or_else_the_reserve(policy, start, provider):
    allow(policy, "web_search")
    acme = start()
    provider.always(tokens=Tokens(100, 100), searches=3)
    for protocol, fields, micros in [
        (RESPONSES, tool("web_search") | {"model": "gpt-4o"}, 1250 + 3 * CENT),
        (MESSAGES, tool("web_search_20250305") | {"model": "claude-haiku-4-5"}, 600 + 3 * CENT),
        (RESPONSES, tool("web_search"), 600 + RESERVE),
        (MESSAGES, tool("web_search_20250305"), 600 + RESERVE),
    ]:
        for stream in (False, True):
            assert acme.record(acme.agent.ask(protocol, stream=stream, **fields))["cost_micros"] == micros, (
                fields
            )


def test_a_model_that_searches_by_itself_needs_the_reserve(acme):
    response = acme.agent.ask(model="gpt-4o-search-preview")
    assert refusal(CHAT, response) == (400, "unbounded")
    assert "web_search" in response.json["error"]["message"]


def test_background_is_refused_whatever_is_allowed(policy, start, provider):
    allow(policy, *(feature for cases in FEATURES.values() for feature, _ in cases))
    response = start().agent.ask(RESPONSES, background=True)
    assert refusal(RESPONSES, response) == (400, "unbounded")
    assert "background" in response.json["error"]["message"]
    assert provider.requests == []
