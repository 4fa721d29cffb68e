"""`mcp` backends: transports, records, errors, lost replies and the server's process."""

import json
import os
import re
import shlex
import signal
import time

import pytest
from harness import Tenant, at_once, until, verdict
from harness.mcp import (
    ACTION_KEY,
    HANDSHAKE,
    STATELESS,
    STATUS_TOOL,
    TRACKER_TOKEN,
    TRANSPORTS,
    Door,
    Upstream,
    action_of,
    definition,
    dies,
    effect_then,
    error,
    gives,
    hangs,
    is_running,
    record,
    refuses,
    text,
    tracker_policy,
    words,
)
from harness.policy import backend

ISSUE = {"id": "issue-1", "customer_id": "customer-1", "state": "open"}
HANDBOOK = {"backend": "tracker", "call": "search"}
LOOKUP = {
    "backend": "tracker",
    "call": "get_issue",
    "body": {"id": "{args.id}"},
    "when": "record.state == 'closed'",
}


def over(*transports):
    return pytest.mark.parametrize("transport", transports)


@pytest.fixture
def transport():
    return "stdio"


@pytest.fixture
def policy(upstream):
    return tracker_policy(upstream)


def ending(action):
    return action["status"], action.get("reason", {}).get("code")


def settled(acme, action):
    """Approves, and waits until the write has been tried."""
    acme.approve(action)
    until(lambda: acme.status(action) not in ("approved", "executing"), "the write to be tried")
    return acme.action(action)


def close(acme, issue="issue-1"):
    return settled(acme, acme.run().call("close_issue", id=issue))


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


def test_an_error_fails_a_read_or_a_draft_and_keeps_its_text(acme, upstream):
    result = error("The index is being rebuilt.") | {"x-extra": 1}
    upstream.inject("search", gives(result))
    upstream.inject("add_note", gives(result))
    agent = acme.run()
    for action in agent.call("search"), agent.call("add_note", text="Hello"):
        assert (action["status"], action["result"]) == ("failed", result)
    assert Door(agent).call("search") == result
    assert len(upstream.seen("search")) == 2


def test_an_error_in_a_fact_is_missing_only_if_the_policy_says_so(policy, start, upstream):
    policy["backends"]["tracker"]["errors"] = {"missing": ["not found$"]}
    handbook = {"backend": "tracker", "call": "search", "body": {}}
    write = {"scope": "tenant", "execute": {"backend": "tracker", "call": "add_note"}}
    owned = {"backend": "tracker", "call": "get_issue", "body": {"id": "{page.id}"}, "owner": "customer_id"}
    policy["tools"] |= {
        "needs": write | {"facts": {"page": handbook}},
        "may_lack": write | {"facts": {"page": handbook | {"optional": True}}},
        "leads_to_owner": {"execute": write["execute"], "facts": {"page": handbook, "issue": owned}},
    }
    acme = start()
    for message, tool, expected in [
        ("Page not found", "needs", "denied: not_found"),
        ("Page not found", "may_lack", "pending"),
        ("Out of memory", "needs", "denied: facts_unavailable"),
        ("Out of memory", "may_lack", "denied: facts_unavailable"),
        ("Out of memory", "leads_to_owner", "denied: not_found"),
    ]:
        upstream.mend()
        upstream.inject("search", gives(error(message)))
        action = acme.run().call(tool, dry_run=True)
        assert (verdict(action), message in json.dumps(action)) == (expected, False), (message, tool)


def test_a_lookup_that_never_ran_is_not_a_missing_record(policy, start, upstream):
    policy["backends"]["tracker"]["errors"] = {"missing": ["not found"]}
    ban = {"backend": "tracker", "call": "get_ban", "optional": True}
    policy["tools"]["add_note"] |= {
        "facts": {"ban": ban},
        "rules": [{"name": "free", "require": "ban == null"}],
    }
    agent = start().run()
    for fault in refuses(-32601, "Method not found"), refuses(-32602, "Tool get_ban not found"):
        upstream.mend()
        upstream.inject("get_ban", fault)
        assert verdict(agent.call("add_note", text="Hello")) == "denied: facts_unavailable"


@over("stdio", "json")
def test_an_error_on_a_write_is_unknown_unless_it_shows_that_nothing_was_done(policy, start, upstream):
    policy["backends"]["tracker"]["errors"] = {"failed": ["^Invalid "], "missing": ["not found"]}
    acme = start()
    cases = [
        ("Timed out after saving", None, "unknown"),
        ("Saved. Invalid mail address", None, "unknown"),
        ("Invalid state", None, "failed"),
        ("Issue not found", None, "failed"),
        *(("Refused early", code, "failed") for code in (-32700, -32600, -32601, -32021)),
        ("Request parameters are not valid", -32602, "unknown"),
        ("Structured content does not match the tool's output schema", -32602, "unknown"),
        ("Output validation error: closed is required", -32602, "unknown"),
        *(("Something broke", code, "unknown") for code in (-32603, -32000, 500)),
    ]
    for number, (message, code, expected) in enumerate(cases):
        name = f"case-{number}"
        upstream.issues[name] = ISSUE | {"id": name}
        upstream.inject("close_issue", refuses(code, message) if code else gives(error(message)), times=1)
        action = close(acme, name)
        assert (action["status"], action["result"]["isError"]) == (expected, True), (message, code)
        assert message in words(action["result"])
    assert len(upstream.seen("close_issue")) == len(cases)


def test_invalid_params_proves_neither_a_failure_nor_a_missing_record(policy, start, upstream):
    policy["backends"]["tracker"]["errors"] = {"missing": "not found"}
    policy["tools"]["add_note"]["facts"] = {"page": HANDBOOK | {"optional": True}}
    upstream.inject("close_issue", effect_then(refuses(-32602, "Field not found")))
    upstream.inject("search", refuses(-32602, "Field not found"))
    acme = start()
    assert (close(acme)["status"], upstream.closed) == ("unknown", ["issue-1"])
    assert verdict(acme.run().call("add_note", text="Hello")) == "denied: facts_unavailable"


@pytest.mark.parametrize(("message", "status"), [("Invalid state", "failed"), ("Timed out", "unknown")])
def test_the_door_adds_its_words_after_a_writes_own_error(policy, start, upstream, message, status):
    policy["backends"]["tracker"]["errors"] = {"failed": "^Invalid "}
    upstream.inject("close_issue", gives(error(message)))
    acme = start()
    agent = acme.run()
    action = settled(acme, agent.call("close_issue", id="issue-1"))
    answer = Door(agent).call(STATUS_TOOL, action_id=action["id"])
    own, added = answer["content"]
    assert (answer["isError"], own["text"], action_of(answer)["status"]) == (True, message, status)
    assert status == "failed" or action["id"] in added["text"]


@over("stateless http")
def test_a_result_that_asks_for_more_is_no_success(acme, upstream):
    unfinished = gives({"resultType": "input_required", "requestState": "state-1"})
    upstream.inject("search", unfinished)
    upstream.inject("close_issue", unfinished)
    assert verdict(acme.run().call("search")) == "failed"
    assert (close(acme)["status"], len(upstream.seen("close_issue"))) == ("unknown", 1)


@over("stdio", "json", "sse")
@pytest.mark.parametrize("effects", [0, 1], ids=["before the effect", "after the effect"])
def test_a_server_that_dies_during_a_write_is_never_asked_again(policy, start, upstream, effects):
    policy["tools"]["close_issue"]["reconcile"] = LOOKUP
    acme = start()
    agent = acme.run()
    upstream.inject("close_issue", effect_then(dies) if effects else dies)
    action = settled(acme, agent.call("close_issue", id="issue-1"))
    if effects:
        assert acme.ended(action)["status"] == "succeeded"
    else:
        assert acme.needs_person(action)["status"] == "unknown"
    assert agent.call("close_issue", id="issue-1")["id"] == action["id"]
    assert (len(upstream.seen("close_issue")), len(upstream.closed)) == (1, effects)


@pytest.mark.parametrize("settler", ["mcp lookup", "http lookup", "person"])
def test_a_write_that_erred_but_took_effect_is_reported_as_done(policy, start, upstream, settler):
    policy["backends"]["shop"] = backend(tenants="*")
    ticket = {"backend": "shop", "get": "/tenants/acme/tickets/ticket-1", "when": "record.id != ''"}
    if settler != "person":
        policy["tools"]["close_issue"]["reconcile"] = LOOKUP if settler == "mcp lookup" else ticket
    upstream.inject("close_issue", effect_then(gives(error("Timed out after saving"))))
    acme = start()
    agent = acme.run()
    action = settled(acme, agent.call("close_issue", id="issue-1"))
    if settler == "person":
        assert acme.approver.resolve(action, "succeeded").status == 200
    assert acme.ended(action)["status"] == "succeeded"
    answer = Door(agent).call(STATUS_TOOL, action_id=action["id"])
    assert not answer.get("isError") and words(answer), answer


def test_a_server_that_dies_after_its_answer_has_answered(acme, upstream):
    upstream.inject("close_issue", lambda call: (call.answer(*call.carry_out()), call.die()))
    assert close(acme)["status"] == "succeeded"


@over("stdio", "sse")
def test_a_dead_process_or_lost_session_is_replaced_before_a_write(policy, start, upstream):
    policy["tools"]["close_issue"] |= {"scope": "tenant", "facts": {}, "rules": [], "resource": "args.id"}
    acme = start()
    for issue in "issue-1", "issue-2", "issue-3":
        assert close(acme, issue)["status"] == "succeeded"
        upstream.forget()
        until(lambda: not any(is_running(child.pid) for child in upstream.children), "the processes to end")
    assert upstream.closed == ["issue-1", "issue-2", "issue-3"]


@over("sse")
def test_a_lost_session_may_be_told_with_400(acme, upstream):
    upstream.inject(
        "add_note", lambda call: call.refuse(-32000, "No valid session ID provided", 400), times=1
    )
    assert verdict(acme.run().call("add_note", text="Hello")) == "succeeded"
    assert len({call.headers["Mcp-Session-Id"] for call in upstream.seen("add_note")}) == 2


@over("sse")
@pytest.mark.parametrize("status", [400, 404])
def test_an_error_with_our_id_that_names_no_session_is_sent_once(acme, upstream, status):
    upstream.inject("close_issue", effect_then(lambda call: call.refuse(-32602, "Bad output", status)))
    assert (close(acme)["status"], upstream.closed) == ("unknown", ["issue-1"])


def test_a_write_is_not_sent_after_a_start_that_took_half_of_its_time(policy, start, upstream):
    def slowly(call):
        time.sleep(2.1)
        call.answer(*call.carry_out())

    policy["backends"]["tracker"]["timeout"] = "4s"
    policy["limits"]["retries"] = 0
    upstream.inject("initialize", slowly, times=1)
    acme = start()
    agent = acme.run()
    assert ending(acme.ended(agent.call("add_note", text="Early"))) == ("failed", "backend_unavailable")
    until(lambda: verdict(agent.call("add_note", text="Later")) == "succeeded", "the server to be ready")
    assert {call.arguments["text"] for call in upstream.seen("add_note")} == {"Later"}


@over("stdio", "json")
def test_a_write_fails_if_the_server_dies_before_it_is_sent(acme, upstream):
    upstream.inject("initialize", dies)
    agent = acme.run()
    assert ending(agent.call("add_note", text="Hello")) == ("failed", "backend_unavailable")
    assert ending(agent.call("search")) == ("failed", "backend_unavailable")
    assert verdict(agent.call("close_issue", id="issue-1")) == "denied: facts_unavailable"
    assert not upstream.seen("add_note")
    upstream.mend()
    until(lambda: verdict(agent.call("search")) == "succeeded", "the server to be tried again")


def test_a_command_that_does_not_exist_fails_its_calls(policy, start):
    policy["backends"]["tracker"]["command"] = ["./no-such-server"]
    acme = start()
    assert ending(acme.run().call("search")) == ("failed", "backend_unavailable")
    assert re.search(
        "(tracker|no-such-server).*cannot be started|cannot be started.*tracker", acme.gateway.log()
    )


@over("stdio", "sse")
def test_a_time_out_fails_a_read_and_leaves_a_write_unknown(policy, start, upstream):
    policy["backends"]["tracker"]["timeout"] = "1s"
    upstream.inject("add_note", hangs)
    acme = start()
    agent = acme.run()
    until(lambda: agent.call("add_note", text="Hello")["status"] == "unknown", "a write to be sent")
    upstream.inject("search", hangs)
    assert ending(agent.call("search")) == ("failed", "backend_unavailable")
    until(lambda: verdict(agent.call("get_issue", id="issue-1")) == "succeeded", "another tool to answer")
    assert len(upstream.seen("add_note")) == 1


@over("stdio", "json", "sse")
def test_an_oversize_answer_is_not_kept(acme, upstream):
    flood = gives(text("x" * 5 * 2**20))
    upstream.inject("search", flood)
    upstream.inject("close_issue", effect_then(flood))
    read, write = acme.run().call("search"), close(acme)
    assert (ending(read), read.get("result")) == (("failed", "bad_response"), None)
    # The part that was not read could have said `isError`.
    assert (write["status"], write.get("result"), upstream.closed) == ("unknown", None, ["issue-1"])
    assert verdict(acme.run().call("get_issue", id="issue-2")) == "succeeded"


@over("json")
def test_an_http_error_is_judged_as_for_an_http_backend(acme, upstream):
    for number, (status, expected) in enumerate([(401, "failed"), (500, "unknown"), (202, "unknown")], 1):
        upstream.inject("close_issue", lambda call, status=status: call.line.begin(status), times=1)
        assert close(acme, f"issue-{number}")["status"] == expected, status
    assert len(upstream.seen("close_issue")) == 3


@over("json")
def test_a_redirect_is_not_followed(acme, upstream):
    with Upstream("json") as elsewhere:
        upstream.inject("search", lambda call: call.line.begin(307, Location=elsewhere.url))
        assert (verdict(acme.run().call("search")), elsewhere.calls) == ("failed", [])


def test_a_crash_of_the_gateway_does_not_repeat_a_write(policy, start, gateway, upstream):
    policy["tools"]["close_issue"]["reconcile"] = LOOKUP
    policy["backends"]["tracker"]["timeout"] = "3s"
    upstream.inject("close_issue", effect_then(hangs))
    acme = start()
    action = acme.approve(acme.run().call("close_issue", id="issue-1"))
    until(lambda: upstream.closed, "the write")
    gateway.kill()
    gateway.start()
    assert (acme.ended(action)["status"], upstream.closed) == ("succeeded", ["issue-1"])


def test_the_child_gets_its_own_environment_and_the_policys_folder(policy, gateway, upstream):
    gateway.environment |= {"OTHER_SECRET": "not for the child", "LANG": "C.UTF-8", "TMPDIR": "/tmp"}
    policy["backends"]["tracker"]["command"] = [*upstream.command, "two words", "$HOME; *"]
    gateway.policy_file = gateway.folder / "policies" / "checkrein.yaml"
    gateway.policy_file.parent.mkdir()
    gateway.write_policy(policy)
    gateway.start()
    assert verdict(Tenant(gateway, "acme").run().call("search")) == "succeeded"
    child = upstream.seen("search")[0].child
    passed = {"PATH", "HOME", "USER", "LOGNAME", "LANG", "TMPDIR"} & gateway.environment.keys()
    assert child.environment == {name: gateway.environment[name] for name in passed} | {
        "API_TOKEN": TRACKER_TOKEN
    }
    assert (child.folder, child.arguments) == (str(gateway.policy_file.parent), ["two words", "$HOME; *"])
    assert "a line on the server's stderr" not in gateway.log()


def test_tenants_that_are_told_apart_have_their_own_processes(policy, start, gateway, upstream):
    del policy["backends"]["tracker"]["tenants"]
    policy["backends"]["tracker"]["env"]["SPACE"] = "space-{tenant}"
    policy["tenants"] = {"initech": {"backends": {"tracker": {"env": {"API_TOKEN": "initech-credential"}}}}}
    tenants = start(), Tenant(gateway, "globex"), Tenant(gateway, "initech")
    for tenant in tenants * 3:
        assert verdict(tenant.run().call("search")) == "succeeded"
        given = upstream.seen("search")[-1].child.environment
        token = "initech-credential" if tenant.name == "initech" else TRACKER_TOKEN
        assert (given["SPACE"], given["API_TOKEN"]) == (f"space-{tenant.name}", token)
    assert len(upstream.children) <= 3 * gateway.size


@over("stdio", "sse")
def test_a_backend_that_cannot_tell_tenants_apart_serves_only_the_default(policy, start, gateway):
    del policy["backends"]["tracker"]["tenants"]
    agent = start().run()
    assert (verdict(agent.call("search")), list(Door(agent).tools())) == (
        "denied: unknown_tool",
        [STATUS_TOOL],
    )
    assert verdict(Tenant(gateway, "default").run().call("search")) == "succeeded"


@over("sse")
def test_tenants_with_their_own_headers_or_address_share_no_session(policy, start, gateway, upstream):
    with Upstream("json") as other:
        policy["backends"]["tracker"]["headers"]["X-Space"] = "{tenant}"
        policy["tenants"] = {"initech": {"backends": {"tracker": {"url": other.url}}}}
        for tenant in start(), Tenant(gateway, "globex"), Tenant(gateway, "initech"):
            assert verdict(tenant.run().call("search")) == "succeeded"
    first, second = (call.headers for call in upstream.seen("search"))
    [third] = (call.headers for call in other.seen("search"))
    assert [each["X-Space"] for each in (first, second, third)] == ["acme", "globex", "initech"]
    assert first["Mcp-Session-Id"] != second["Mcp-Session-Id"]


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


@pytest.mark.parametrize("wrapped", [False, True], ids=["child", "grandchild"])
def test_no_process_is_left_after_the_gateway_stops(policy, start, gateway, upstream, wrapped):
    upstream.ignores_end_of_input = True
    if wrapped:
        policy["backends"]["tracker"]["command"] = ["sh", "-c", f"{shlex.join(upstream.command)}; true"]
    assert verdict(start().run().call("search")) == "succeeded"
    gateway.stop()
    until(lambda: not any(is_running(child.pid) for child in upstream.children), "the processes to end")


@over("sse")
def test_no_session_is_left_after_the_gateway_stops(acme, gateway, upstream):
    assert verdict(acme.run().call("search")) == "succeeded" and upstream.sessions
    gateway.stop()
    assert not upstream.sessions


def test_a_stop_lets_a_write_finish(acme, gateway, upstream):
    gate = upstream.hold("close_issue")
    action = acme.approve(acme.run().call("close_issue", id="issue-1"))
    with gate:
        gateway.signal(signal.SIGTERM)
        gateway.all_print("stopping")
    assert [server.exit_code() for server in gateway.servers] == [0] * gateway.size
    gateway.start()
    assert acme.status(action) == "succeeded"


def test_a_reload_replaces_a_process_only_if_its_backend_changed(acme, gateway, policy, upstream):
    def serving():
        agent = acme.run()
        for _ in range(gateway.size):
            assert verdict(agent.call("search")) == "succeeded"
        return {call.child.pid for call in upstream.seen("search")[-gateway.size :]}

    first = serving()
    policy["tools"]["search"]["description"] = "Search it."
    gateway.reload(policy)
    assert serving() == first
    policy["backends"]["tracker"]["env"]["MODE"] = "new"
    gateway.reload(policy)
    assert not serving() & first
    until(lambda: not any(map(is_running, first)), "the old processes to end")


def test_a_reload_ends_a_process_whose_input_is_full(policy, start, gateway, upstream):
    policy["backends"]["tracker"]["timeout"] = "1s"
    agent = start().run()
    until(
        lambda: (
            agent.call("search") and len({call.child.pid for call in upstream.seen("search")}) == gateway.size
        ),
        "every process to start",
    )
    stuck = [child.pid for child in upstream.children]
    try:
        for pid in stuck:
            os.kill(pid, signal.SIGSTOP)
        for _ in stuck:
            assert ending(agent.call("get_issue", id="x" * 200_000)) == ("failed", "backend_unavailable")
        policy["backends"]["tracker"]["env"]["MODE"] = "new"
        gateway.reload(policy)
        until(lambda: not any(map(is_running, stuck)), "the stuck processes to end")
    finally:
        for pid in filter(is_running, stuck):
            os.kill(pid, signal.SIGCONT)


def test_a_changed_command_denies_what_was_waiting(acme, gateway, policy, upstream):
    action = acme.run().call("close_issue", id="issue-1")
    policy["backends"]["tracker"]["command"] = [*upstream.command, "--production"]
    gateway.reload(policy)
    assert (verdict(acme.carry_out(action)), upstream.closed) == ("denied: changed", [])


def test_check_explains_a_wrong_backend_and_starts_nothing(gateway, upstream):
    for keys, tool, named in [
        ({"idempotent": True}, {}, "idempotent"),
        ({"url": upstream.url}, {}, "url"),
        ({"command": []}, {}, "command"),
        ({"headers": {"X-Space": "a"}}, {}, "headers"),
        ({"errors": {"failed": ["(unclosed"]}}, {}, "unclosed"),
        ({"pins": "absent.json"}, {}, "absent.json"),
        ({}, {"execute": {"backend": "tracker", "post": "/close"}}, "call"),
        ({}, {"reconcile": {"backend": "tracker", "call": "get_issue"}}, "when"),
    ]:
        policy = tracker_policy(upstream)
        policy["backends"]["tracker"] |= keys
        policy["tools"]["close_issue"] |= tool
        gateway.write_policy(policy)
        assert named in gateway.cli("check", succeeds=False).stderr, (keys, tool)
    gateway.write_policy(tracker_policy(upstream))
    assert "close_issue" in gateway.cli("check").stdout
    assert not upstream.children
