"""`mcp` backends: transports, and the records in what a server says."""

import json

import pytest
from harness import at_once, until, verdict
from harness.mcp import (
    ACTION_KEY,
    HANDSHAKE,
    STATELESS,
    TRACKER_TOKEN,
    TRANSPORTS,
    Door,
    action_of,
    definition,
    error,
    gives,
    hangs,
    record,
    refuses,
    text,
    words,
)
from harness.tracker import HANDBOOK, ISSUE, close, over

pytestmark = pytest.mark.usefixtures("tracker")


def whole(result):
    """Without what the revision of the protocol adds."""
    return {key: value for key, value in result.items() if key != "resultType"}


@over(*TRANSPORTS)
def test_a_read_a_fact_and_a_write(acme, upstream):
    agent = acme.run()
    assert whole(agent.call("get_issue", id="issue-1")["result"]) == record(ISSUE)
    pending = agent.call("close_issue", id="issue-1")
    assert (pending["status"], upstream.closed) == ("pending", [])
    done = acme.carry_out(pending)
    assert (done["status"], whole(done["result"])) == ("succeeded", record({"closed": "issue-1"}))
    [write] = upstream.seen("close_issue")
    assert (write.arguments, write.meta[ACTION_KEY]) == ({"id": "issue-1"}, done["id"])
    assert len(upstream.seen("get_issue")) == 3
    assert verdict(acme.run().call("close_issue", id="issue-1")) == "denied: rule is-open"
    assert 1 <= len(upstream.seen("initialize")) <= acme.gateway.size


@over("stdio", "sse", "stateless http")
def test_a_result_comes_through_the_door_whole(acme, upstream):
    result = {
        "content": [
            {"type": "text", "text": "é\u2028\n😀", "annotations": {"priority": 0.5, "x-a": 1}, "x-b": None},
            {"type": "image", "data": "AA==", "mimeType": "image/png", "_meta": {"x/c": []}},
            {"type": "resource", "resource": {"uri": "note://1", "text": "", "x-d": {}}},
            {"type": "hologram", "depth": 3},
        ],
        "structuredContent": {"nothing": None, "large": 2**63, "small": 1e-9, "nested": [{"a": [[]]}]},
        "isError": False,
        "_meta": {"vendor/trace": "t-1"},
        "x-extra": {"kept": True},
    }
    upstream.inject("search", gives(result))
    upstream.inject("add_note", gives(result))
    for revision in HANDSHAKE, STATELESS:
        door = Door(acme.run(), revision)
        assert whole(door.call("search")) == result
        assert whole(door.call("add_note", text="Hello")) == result
        again = whole(door.call("add_note", text="Hello"))
        assert "not been run again" in again["content"].pop()["text"]
        assert again["_meta"].pop(ACTION_KEY)["status"] == "succeeded"
        assert again == result
    assert len(upstream.seen("add_note")) == 2


@over("json")
def test_nothing_of_the_agents_request_but_the_arguments_goes_upstream(acme, upstream):
    agent = acme.run()
    params = {"name": "search", "_meta": {"progressToken": "mine", ACTION_KEY: "mine"}}
    Door(agent, headers={"Cookie": "mine", "Mcp-Param-Region": "mine"}).result("tools/call", params)
    [call] = upstream.seen("search")
    assert call.headers["Authorization"] == f"Bearer {TRACKER_TOKEN}"
    assert all(each not in f"{call.message} {call.headers}" for each in ("mine", agent.credential))


@over("stateless http")
def test_marked_arguments_are_copied_into_headers(policy, start, gateway, upstream):
    marked = definition("locate", region="string", floor="integer", plain="string")
    marked["inputSchema"]["properties"]["region"]["x-mcp-header"] = "Region"
    marked["inputSchema"]["properties"]["floor"]["x-mcp-header"] = "Floor"
    upstream.definitions.append(marked)
    (gateway.folder / "pins.json").write_text(json.dumps({"tools": upstream.definitions}))
    policy["backends"]["tracker"]["pins"] = "pins.json"
    execute = {"backend": "tracker", "call": "locate"}
    policy["tools"]["where"] = {"effect": "read", "scope": "tenant", "execute": execute}
    agent = start().run()
    for region, header in ("west", "west"), ("é\r\nX: 1", "=?base64?w6kNClg6IDE=?="):
        assert verdict(agent.call("where", region=region, floor=3, plain="x")) == "succeeded"
        sent = upstream.seen("locate")[-1].headers
        copied = {name.lower(): sent[name] for name in sent if name.lower().startswith("mcp-param-")}
        assert copied == {"mcp-param-region": header, "mcp-param-floor": "3"}


@over("stdio", "sse")
def test_requests_from_the_server_are_answered_and_not_relayed(acme, upstream):
    def answers():
        return {call.message["id"]: call.message for call in upstream.calls if not call.method}

    def asks_first(call):
        call.send({"method": "notifications/message", "params": {"level": "info", "data": "working"}})
        # The server counts its own ids, so one may be that of the call.
        call.send({"id": call.message["id"], "method": "ping"})
        call.send({"id": "sample", "method": "sampling/createMessage", "params": {"messages": []}})
        call.send({"id": "ask", "method": "elicitation/create", "params": {"message": "Sure?"}})
        until(lambda: len(answers()) == 3, "the gateway's answers")
        call.answer(text("found"))

    upstream.inject("search", asks_first)
    assert Door(acme.run()).call("search") == text("found")
    assert answers()[upstream.seen("search")[0].message["id"]]["result"] == {}
    assert [answers()[id]["error"]["code"] for id in ("sample", "ask")] == [-32601, -32601]
    assert not upstream.seen("initialize")[0].params["capabilities"]


@over("stdio", "json")
def test_half_an_emoji_does_not_spoil_a_result(acme, upstream):
    cut, mended = ({"said": f"😀 \\ud83d {high} {low}"} for high, low in ("\ud83d\ude00", "\ufffd\ufffd"))
    upstream.inject("search", gives(text(cut["said"], structuredContent=cut)))
    upstream.inject("close_issue", gives(text(cut["said"], structuredContent=cut)))
    for action in acme.run().call("search"), close(acme):
        assert verdict(action) == "succeeded"
        assert action["result"] == text(mended["said"], structuredContent=mended)


@over("sse")
def test_an_address_keeps_its_query(policy, start, upstream):
    policy["backends"]["tracker"]["url"] += "/?project={tenant}&read_only=true"
    assert verdict(start().run().call("search")) == "succeeded"
    assert {call.line.path for call in upstream.calls} == {"/mcp/?project=acme&read_only=true"}


def test_junk_on_standard_output_is_skipped(acme, upstream):
    def babbles(call):
        call.line.write(b'Listening...\n\n\xff\xfe\n[1]\n{"id": 1\n{"level": "info"}\r\n')
        call.send({"id": 987654, "result": text("for nobody")})
        call.answer(*call.carry_out())

    upstream.inject("initialize", babbles)
    upstream.inject("search", babbles)
    assert acme.run().call("search")["result"] == text("search is done")


@over("sse")
def test_a_stream_may_have_comments_and_data_on_several_lines(acme, upstream):
    def in_pieces(call):
        lines = json.dumps({"jsonrpc": "2.0", "id": call.message["id"], "result": text("é")}, indent=1)
        call.line.write(b": keep-alive\n\nid: 1\nretry: 500\ndata: \n\n")
        for line in lines.splitlines():
            call.line.write(f"data: {line}\n".encode())
        call.line.write(b"\n")
        hangs(call)

    upstream.inject("search", in_pieces)
    assert acme.run().call("search")["result"] == text("é")


@over("stdio", "sse")
def test_overlapping_calls_each_get_their_own_answer(acme, upstream):
    def after_all_have_come(call):
        until(lambda: len(upstream.seen("get_issue")) == 8, "every call")
        call.answer(*call.carry_out())

    upstream.inject("get_issue", after_all_have_come)
    agent, names = acme.run(), [f"issue-{n}" for n in range(1, 9)]
    answers = at_once(lambda name: agent.call("get_issue", id=name), names)
    assert [each["result"]["structuredContent"]["id"] for each in answers] == names
    assert len(upstream.seen("initialize")) == acme.gateway.size


def test_a_record_is_the_structured_content_or_the_text(policy, start, upstream):
    policy["tools"]["close_issue"] |= {"scope": "tenant", "rules": [], "resource": "args.id"}
    del policy["tools"]["close_issue"]["facts"]["issue"]["owner"]
    acme = start()
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    for result, expected in [
        (text('{"from": "text"}', structuredContent=ISSUE), ISSUE),
        ({"content": [image, *text(json.dumps(ISSUE))["content"], *text("second")["content"]]}, ISSUE),
        (text("Plain words"), "Plain words"),
        ({"content": text(json.dumps(ISSUE))["content"] * 2}, [ISSUE, ISSUE]),
        ({"content": text("bug")["content"] * 2}, ["bug", "bug"]),
        (text("bug", structuredContent={"result": ["bug", "late"]}), ["bug", "late"]),
        (record({"result": json.dumps(ISSUE)}), ISSUE),
        (record({"result": "Plain words"}), "Plain words"),
        (record({"result": 1, "more": 2}), {"result": 1, "more": 2}),
    ]:
        upstream.inject("get_issue", gives(result), times=1)
        assert acme.action(acme.run(None).call("close_issue", id="issue-1"))["facts"] == {"issue": expected}


def test_another_customers_record_looks_like_a_missing_one(acme, upstream):
    door = Door(acme.run())
    for tool in "get_issue", "close_issue":
        theirs, missing = (acme.run().call(tool, id=name) for name in ("issue-9", "issue-77"))
        assert verdict(theirs) == verdict(missing) == "denied: not_found"
        assert (theirs["message"], theirs.get("result"), missing.get("result")) == (
            missing["message"],
            None,
            None,
        )
    answers = [door.call("get_issue", id=name) for name in ("issue-9", "issue-77")]
    assert len({json.dumps(each).replace(action_of(each)["id"], "") for each in answers}) == 1
    for unowned in text("Plain words"), {"content": []}, record({"id": "issue-1"}):
        upstream.inject("get_issue", gives(unowned), times=1)
        action = acme.run().call("get_issue", id="issue-1")
        assert (action["status"], action.get("result")) == ("denied", None)


def test_an_owner_is_checked_in_every_block(acme, upstream):
    """The Python SDK sends a list that has no schema as one block for each item."""
    for last, expected in ("issue-2", "succeeded"), ("issue-9", "denied: not_found"):
        blocks = [{"type": "text", "text": json.dumps(upstream.issues[name])} for name in ("issue-1", last)]
        upstream.inject("get_issue", gives({"content": blocks}), times=1)
        assert verdict(acme.run().call("get_issue", id="issue-1")) == expected


def test_nothing_comes_with_an_empty_list_that_has_no_owner_to_check(acme, upstream):
    prose, empty = text("customer-2 has no open issues")["content"], text("[]")["content"]
    for structured, blocks in ({}, prose + empty), ({"structuredContent": {"result": []}}, prose):
        result = {"content": blocks, "_meta": {"about": "customer-2"}} | structured
        upstream.inject("get_issue", gives(result), times=1)
        assert acme.run().call("get_issue", id="issue-9")["result"] == {"content": empty} | structured


def test_a_fact_may_be_an_embedded_resource_and_an_image_is_not_a_missing_one(policy, start, upstream):
    policy["tools"]["add_note"] |= {
        "facts": {"hold": HANDBOOK | {"optional": True}},
        "rules": [{"name": "free", "require": "hold == null || !hold.frozen"}],
    }
    acme = start()

    def given(block):
        upstream.mend()
        upstream.inject("search", gives({"content": [block]}))
        return acme.run().call("add_note", text="Hello")

    for frozen, expected in (False, "succeeded"), (True, "denied: rule free"):
        resource = {"uri": "hold://1", "text": json.dumps({"frozen": frozen})}
        assert verdict(given({"type": "resource", "resource": resource})) == expected
    assert given({"type": "image", "data": "AA==", "mimeType": "image/png"})["status"] == "denied"


def test_an_array_schema_makes_a_list_of_any_number_of_blocks(policy, start, upstream):
    policy["tools"]["close_issue"]["facts"]["found"] = HANDBOOK | {"schema": {"type": "array"}}
    acme = start()
    for number, items in enumerate([[], [ISSUE], ["bug"], [ISSUE, ISSUE], [7, 8], [7]], 1):
        blocks = [{"type": "text", "text": each if each == "bug" else json.dumps(each)} for each in items]
        upstream.inject("search", gives({"content": blocks}), times=1)
        action = acme.run().call("close_issue", id=f"issue-{number}")
        assert verdict(action) == "pending", items
        assert acme.action(action)["facts"]["found"] == items


def test_a_result_identifies_the_customer_but_an_error_does_not(policy, start, upstream):
    identifies = {"subject": "customer_id", "proof": "id"}
    execute = {"backend": "tracker", "call": "get_issue"}
    policy["tools"]["sign_in"] = policy["tools"]["get_issue"] | {"identifies": identifies, "execute": execute}
    agent = start().run(None)
    upstream.inject("get_issue", gives(record(ISSUE) | {"isError": True}), times=1)
    refused = agent.call("sign_in", id="issue-1")
    assert (verdict(refused), refused.get("result")) == ("denied: not_found", None)
    assert verdict(agent.call("sign_in", id="issue-9")) == "succeeded"
    assert verdict(agent.call("get_issue", id="issue-9")) == "succeeded"
    assert verdict(agent.call("get_issue", id="issue-1")) == "denied: not_found"


@over("stdio", "json", "sse")
def test_credentials_are_struck_from_what_the_server_says(acme, gateway, upstream):
    def escaped(call):
        answer = json.dumps({"jsonrpc": "2.0", "id": call.message["id"], "result": text(TRACKER_TOKEN)})
        call.line.send(answer.replace("tracker-", "tracker\\u002d").encode(), 200)

    leak = f"Sent with {TRACKER_TOKEN}"
    agent = acme.run()
    for fault in gives(record({"debug": leak})), gives(error(leak)), refuses(-32603, leak), escaped:
        upstream.inject("search", fault, times=1)
        said = json.dumps(Door(agent).call("search"))
        assert "[redacted]" in said and TRACKER_TOKEN not in said
    upstream.issues["issue-1"]["debug"] = leak
    upstream.inject("close_issue", gives(error(leak)))
    assert TRACKER_TOKEN not in json.dumps(close(acme)) + acme.export() + gateway.log()


def test_credentials_are_known_by_their_place_or_name_but_a_projects_key_is_none(policy, start, upstream):
    policy["backends"]["tracker"]["env"] = {
        "DATABASE_URL": "postgres://user:made-up-password@db.example/app",
        "GITHUB_PAT": "made-up-pat",
        "OPENAPI_MCP_HEADERS": '{"Authorization": "Bearer made-up-bearer"}',
        "JIRA_PROJECT_KEY": "PLATFORM",
    }
    upstream.inject("search", gives(text("made-up-password made-up-pat made-up-bearer PLATFORM-12")))
    assert words(start().run().call("search")["result"]) == "[redacted] [redacted] [redacted] PLATFORM-12"
