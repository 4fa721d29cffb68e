"""POST /mcp and `checkrein mcp`, message by message."""

import json
import queue
import subprocess
import threading
from contextlib import contextmanager

import pytest
from harness import PATIENCE, Client, faults
from harness.gateway import BINARY
from harness.mcp import (
    HANDSHAKE,
    STATELESS,
    STATUS_TOOL,
    VERSION_KEY,
    Door,
    action_of,
    outcome,
    words,
)

HANDSHAKES = ["2024-11-05", "2025-03-26", "2025-06-18", HANDSHAKE]
REFUND = {"payment_id": "payment-1", "amount_minor": 700, "currency": "USD"}
DRAFT = {"name": "save_draft", "arguments": {"text": "Hello"}}

both_revisions = pytest.mark.parametrize("revision", [HANDSHAKE, STATELESS])


def greeting(revision):
    return {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def rpc_error(response):
    assert response.json["jsonrpc"] == "2.0" and response.json["error"]["message"], response.text
    return response.status, response.json["error"]["code"]


def pending_refund(door):
    action = action_of(outcome(door, door.call("refund", **REFUND)))
    assert action["status"] == "pending"
    return action


def test_every_handshake_revision_is_agreed_to_without_a_session(acme):
    agent = acme.run()
    for asked, agreed in [*zip(HANDSHAKES, HANDSHAKES, strict=True), ("2031-01-01", HANDSHAKE)]:
        door = Door(agent, agreed)
        response = door.send("initialize", greeting(asked), {"MCP-Protocol-Version": None})
        result = response.json["result"]
        assert (result["protocolVersion"], list(result["capabilities"])) == (agreed, ["tools"])
        assert (result["serverInfo"]["name"], response.headers["Mcp-Session-Id"]) == ("checkrein", None)
        told = door.post({"jsonrpc": "2.0", "method": "notifications/initialized"}).finish()
        assert (told.status, told.text) == (202, "")
        assert door.result("ping") == {}
        assert "refund" in door.tools()


def test_the_stateless_revision_is_discovered_and_its_list_is_private(acme):
    door = Door(acme.run(), STATELESS)
    found, listed = door.result("server/discover"), door.result("tools/list")
    assert STATELESS in found["supportedVersions"] and list(found["capabilities"]) == ["tools"]
    assert (listed["cacheScope"], listed["resultType"], "ttlMs" in listed) == ("private", "complete", True)
    assert door.call("list_mail")["resultType"] == "complete"
    assert rpc_error(door.send("resources/list")) == (404, -32601)


@both_revisions
def test_the_list_is_one_page_of_the_callers_tools(policy, start, revision):
    policy["tenants"] = {"acme": {"tools": ["get_ticket", "refund"]}}
    agent = start().run()
    door = Door(agent, revision)
    listed = door.result("tools/list")
    assert [tool["name"] for tool in listed["tools"]] == ["get_ticket", "refund", STATUS_TOOL]
    assert "nextCursor" not in listed
    assert listed["tools"][:2] == agent.get("/v1/tools?format=mcp")["items"]
    assert rpc_error(door.send("tools/list", {"cursor": ""}))[1] == -32602
    assert action_of(door.call("list_mail"))["code"] == "unknown_tool"


def test_only_an_object_is_structured_content(acme):
    result = Door(acme.run()).call("list_mail")
    assert (result["content"], "structuredContent" in result) == ([{"type": "text", "text": "[]"}], False)


@both_revisions
def test_a_denial_is_a_result_that_names_its_code(acme, shop, revision):
    door = Door(acme.run(), revision)
    for tool, arguments, code in [
        ("no_such_tool", {}, "unknown_tool"),
        ("get_ticket", {"ticket_id": 1}, "invalid_arguments"),
        ("get_ticket", {"ticket_id": "ticket-9"}, "not_found"),
        ("refund", REFUND | {"amount_minor": 10_001}, "rule"),
    ]:
        denial = outcome(door, door.call(tool, **arguments))
        action = action_of(denial)
        assert (denial["isError"], action["status"], action["code"]) == (True, "denied", code)
        assert acme.action(action)["reason"]["message"] in words(denial)
        assert "customer-2" not in json.dumps(denial)
    assert not shop.writes


def test_every_other_bad_end_is_an_error(policy, start, shop):
    policy["tools"]["send_mail"]["approval"]["expires"] = "1s"
    acme = start()
    door = Door(acme.run())
    expiring = action_of(door.call("send_mail", ticket_id="ticket-1", text="Hello"))

    shop.inject("POST */refunds", faults.answer(422))
    failing = acme.carry_out(acme.action(pending_refund(door)))
    shop.inject("POST */drafts", faults.drop_reply)
    lost = action_of(outcome(door, door.result("tools/call", DRAFT)))
    acme.ended(expiring)
    for action, status in (expiring, "expired"), (failing, "failed"), (lost, "unknown"):
        answer = door.call(STATUS_TOOL, action_id=action["id"])
        assert (answer["isError"], action_of(answer)["status"]) == (True, status)
    assert lost["id"] in words(answer) and STATUS_TOOL in words(answer)

    cancelled = pending_refund(door)
    acme.app.post(f"/v1/runs/{failing['run']}/cancel")
    answer = door.call(STATUS_TOOL, action_id=cancelled["id"])
    assert (answer["isError"], action_of(answer)["status"]) == (True, "cancelled")


def test_both_doors_lead_to_one_action(acme):
    agent = acme.run()
    assert pending_refund(Door(agent))["id"] == agent.refund(700)["id"]


def test_a_repeat_says_that_it_was_not_run_again_and_keeps_its_structured_content(acme, shop):
    door = Door(acme.run())
    first, again = door.result("tools/call", DRAFT), door.result("tools/call", DRAFT)
    assert "not been run again" in words(again) and "not been run again" not in words(first)
    assert (again["content"][:-1], again["structuredContent"]) == (first["content"], {"ok": True})
    assert (again["isError"], action_of(again)["status"], len(shop.writes)) == (False, "succeeded", 1)


def test_the_status_tool_waits_when_asked_and_is_not_counted(acme, shop):
    agent = acme.run()
    door = Door(agent)
    action = pending_refund(door)
    for _ in range(15):
        assert action_of(door.call(STATUS_TOOL, action_id=action["id"])) == action
    waiting = door.begin(
        "tools/call", {"name": STATUS_TOOL, "arguments": {"action_id": action["id"], "wait_seconds": 40}}
    )
    assert acme.tool_calls(agent) == 1 and not waiting.has_answer()
    acme.approve(acme.action(action))
    assert waiting.finish().json["result"]["structuredContent"] == shop.refunds[action["id"]]


def test_the_status_tool_shows_nothing_of_another_thread_or_tenant(acme, globex):
    action = pending_refund(Door(acme.run(thread="chat-1")))
    assert action_of(Door(acme.run(thread="chat-1")).call(STATUS_TOOL, action_id=action["id"])) == action
    unused = action["id"][:-4] + ("0000" if action["id"][-4:] != "0000" else "1111")
    for stranger in acme.run(thread="chat-2"), acme.agent, globex.run(thread="chat-1"), globex.agent:
        theirs, nobodys = (Door(stranger).call(STATUS_TOOL, action_id=id) for id in (action["id"], unused))
        assert theirs["isError"]
        assert json.dumps(theirs).replace(action["id"], unused) == json.dumps(nobodys)


def test_the_status_tool_explains_bad_arguments(acme):
    door = Door(acme.run())
    known = {"action_id": pending_refund(door)["id"]}
    for arguments in {}, {"action_id": 7}, {"action_id": "x"}, known | {"wait_seconds": "soon"}:
        answer = door.call(STATUS_TOOL, **arguments)
        assert answer["isError"] and words(answer), arguments


def test_an_agent_key_names_its_run_in_a_header(acme):
    named = Door(acme.agent, headers={"X-Checkrein-Run": "chat-1"})
    assert not named.call("sign_in", code="code-1").get("isError")
    assert not named.call("get_ticket", ticket_id="ticket-1").get("isError")
    assert action_of(Door(acme.agent).call("get_ticket", ticket_id="ticket-1"))["code"] == "not_found"
    assert sorted(run["tool_calls"] for run in acme.admin.items("/v1/runs")) == [1, 2]


def test_every_message_needs_an_agents_credential(acme, gateway, shop):
    for credential in None, "crt_wrong", acme.agent.credential[:-1]:
        door = Door(Client(gateway, credential))
        for response in door.send("initialize", greeting(HANDSHAKE)), door.send("tools/call", DRAFT):
            assert (response.status, response.headers["WWW-Authenticate"][:6]) == (401, "Bearer")
    for member in acme.app, acme.approver, acme.admin:
        assert Door(member).send("tools/call", DRAFT).status == 403
    assert not shop.requests


def test_only_post_is_served(acme):
    agent = acme.run()
    assert [agent.send(method, "/mcp").status for method in ("GET", "DELETE")] == [405, 405]


def test_a_foreign_origin_is_refused(policy, start, shop):
    policy["public_url"] = "https://gateway.example"
    door = Door(start().run())
    for origin in (
        "https://other.example",
        "null",
        "http://gateway.example",
        "https://gateway.example:8443",
        "https://gateway.example.other.example",
        "http://localhost.other.example",
        "http://127.0.0.1.other.example",
        "http://localhost@other.example",
    ):
        assert door.send("tools/call", DRAFT, {"Origin": origin}).status == 403, origin
    assert not shop.requests
    for origin in "https://gateway.example", "http://localhost:6274", "http://127.0.0.1", "http://[::1]:80":
        assert door.send("tools/list", None, {"Origin": origin}).status == 200, origin


def test_headers_must_agree_with_the_body(acme, shop):
    door = Door(acme.run(), STATELESS)
    for headers in (
        {"Mcp-Name": "list_mail"},
        {"Mcp-Name": None},
        {"Mcp-Name": "=?base64?bGlzdF9tYWls?="},
        {"Mcp-Method": "tools/list"},
        {"Mcp-Method": None},
        {"MCP-Protocol-Version": HANDSHAKE},
        {"MCP-Protocol-Version": None},
    ):
        assert rpc_error(door.send("tools/call", DRAFT, headers)) == (400, -32020), headers
    future = door.send(
        "tools/call", DRAFT | {"_meta": {VERSION_KEY: "2031-01-01"}}, {"MCP-Protocol-Version": "2031-01-01"}
    )
    assert rpc_error(future) == (400, -32022) and STATELESS in future.json["error"]["data"]["supported"]
    assert Door(acme.run(), "2031-01-01").send("tools/call", DRAFT).status == 400
    assert not shop.requests
    assert door.send("tools/call", DRAFT, {"Mcp-Name": "=?base64?c2F2ZV9kcmFmdA==?="}).status == 200


def test_a_malformed_message_is_refused_before_anything_is_decided(acme, shop):
    agent = acme.run()
    door = Door(agent)
    good = json.dumps(door.message("tools/call", DRAFT))
    for body in (
        "",
        good[:-1],
        good + good,
        "7",
        "[]",
        f"[{good}]",
        good.replace('"2.0"', '"1.0"'),
        good.replace('"id": 1', '"id": {}'),
        good.replace('"method"', '"method": "ping", "method"'),
        good.replace('"Hello"', "NaN"),
        good.replace('"Hello"', '"\\ud800"'),
    ):
        assert rpc_error(door.post(body.encode()).finish()) in [(400, -32700), (400, -32600)], body
    for key, first in ('"name"', '"list_mail"'), ('"arguments"', "{}"), ('"params"', "{}"):
        assert rpc_error(door.post(good.replace(key, f"{key}: {first}, {key}").encode()).finish())
    for value in '"first", "text": "second"', str(2**53 + 1), str(2**64 + 1), "[" * 40 + "]" * 40:
        result = door.post(good.replace('"Hello"', value).encode()).finish().json["result"]
        assert result["isError"] and "not valid" in words(result), value
    assert door.post(good.encode().replace(b"Hello", b"\xff")).finish().status == 400
    assert door.post(good.replace("Hello", "x" * 2**20).encode()).finish().status == 413
    for params in {}, {"name": 7}, {"name": "save_draft", "arguments": ["Hello"]}:
        assert rpc_error(door.send("tools/call", params))[1] == -32602, params
    assert rpc_error(door.send("prompts/list"))[1] == -32601
    assert (shop.requests, acme.tool_calls(agent)) == ([], 0)


def test_a_call_without_an_id_is_not_carried_out(acme, shop):
    agent = acme.run()
    door = Door(agent)
    assert door.post({"jsonrpc": "2.0", "method": "tools/call", "params": DRAFT}).finish().status in (
        202,
        400,
    )
    door.call("list_mail")
    assert (shop.writes, acme.tool_calls(agent)) == ([], 1)


def test_an_id_comes_back_as_it_was_sent(acme):
    door = Door(acme.run())
    for id in 0, -1, 2**53, "", "7", "é\n":
        assert door.post(door.message("ping") | {"id": id}).finish().json["id"] == id


@both_revisions
def test_hanging_up_does_not_abort_a_write(acme, shop, revision):
    door, gate = Door(acme.run(), revision), shop.hold("POST */drafts")
    call = door.begin("tools/call", DRAFT)
    with gate:
        call.hang_up()
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        assert door.post(cancel, {"Mcp-Method": "notifications/cancelled"}).finish().status == 202
    [action] = acme.admin.items("/v1/actions")
    assert acme.ended(action)["status"] == "succeeded"
    assert door.result("tools/call", DRAFT)["structuredContent"] == {"ok": True}
    assert len(shop.writes) == 1


def test_slow_facts_do_not_hold_back_the_actions_id(acme, shop):
    door, gate = Door(acme.run()), shop.hold("GET */payments/*")
    call = door.begin("tools/call", {"name": "refund", "arguments": REFUND})
    with gate:
        early = call.finish().json["result"]
        action = action_of(early)
        assert (action["status"], early.get("isError", False)) == ("proposed", False)
        assert action["id"] in words(early) and STATUS_TOOL in words(early)
        assert action_of(door.call(STATUS_TOOL, action_id=action["id"])) == action
    acme.reaches(action, "pending")
    assert pending_refund(door)["id"] == action["id"]


def test_a_slow_write_that_needs_nobody_goes_on_after_the_answer(policy, start, shop):
    allowance = {"count": 5, "amount": "100 USD"}
    policy["tools"]["refund"]["exception"] = {"name": "small", "when": "true", "per_day": allowance}
    door, gate = Door(start().run()), shop.hold("POST */refunds")
    call = door.begin("tools/call", {"name": "refund", "arguments": REFUND})
    with gate:
        early = call.finish().json["result"]
        assert not early.get("isError") and "structuredContent" not in early
    assert outcome(door, early)["structuredContent"] == shop.refunds[action_of(early)["id"]]


class Relay:
    """`checkrein mcp`. Each line that it prints must be JSON."""

    def __init__(self, process):
        self.process, self._lines = process, queue.Queue()
        threading.Thread(target=lambda: [*map(self._lines.put, process.stdout)], daemon=True).start()

    def send(self, id, method, params=None):
        self.write(json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params or {}}))

    def write(self, line):
        print(line, file=self.process.stdin, flush=True)

    def receive(self):
        return json.loads(self._lines.get(timeout=PATIENCE))


@contextmanager
def relay(gateway, key, *options):
    command = [BINARY, "mcp", "--url", gateway.url(), "--key", key, *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=gateway.environment, **pipes) as process:
        try:
            yield Relay(process)
        finally:
            process.kill()


def test_calls_on_stdio_overlap_and_share_the_named_run(acme, gateway, shop):
    gate = shop.hold("POST */drafts")
    with relay(gateway, acme.agent.credential, "--run", "desk") as stdio:
        stdio.send("slow", "tools/call", DRAFT)
        with gate:
            stdio.send("quick", "tools/call", {"name": "list_mail"})
            assert stdio.receive()["id"] == "quick"
            stdio.process.stdin.close()
        assert stdio.receive()["result"]["structuredContent"] == {"ok": True}
        assert stdio.process.wait(PATIENCE) == 0
    assert [run["tool_calls"] for run in acme.admin.items("/v1/runs")] == [2]


def test_a_backends_line_breaks_do_not_split_a_message_on_stdio(acme, gateway, shop):
    shop.inject("GET */mail", faults.answer(200, b'{\r\n  "mail": [\n    "one\\ntwo"\n  ]\n}\n'))
    with relay(gateway, acme.run().credential) as stdio:
        stdio.send(1, "tools/call", {"name": "list_mail"})
        assert stdio.receive()["result"]["structuredContent"] == {"mail": ["one\ntwo"]}


def test_stdio_is_as_strict_and_outlives_a_bad_line(acme, gateway, shop):
    good = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": DRAFT})
    with relay(gateway, acme.run().credential) as stdio:
        for line in "not JSON", f"[{good}]", good.replace("Hello", "x" * 2**21):
            stdio.write(line)
            assert "error" in stdio.receive(), line[:200]
        for value in '"first", "text": "second"', str(2**64 + 1):
            stdio.write(good.replace('"Hello"', value))
            assert "not valid" in words(stdio.receive()["result"]), value
        stdio.write("")
        stdio.write(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}))
        stdio.send(2, "ping")
        assert stdio.receive() == {"jsonrpc": "2.0", "id": 2, "result": {}}
    assert not shop.requests


def test_stdio_answers_with_an_error_when_the_key_is_wrong_or_the_gateway_is_gone(acme, gateway):
    with relay(gateway, "crk_wrong") as stdio:
        stdio.send(1, "initialize", greeting(HANDSHAKE))
        answer = stdio.receive()
        assert answer["id"] == 1 and answer["error"]["message"]
    with relay(gateway, acme.agent.credential) as stdio:
        stdio.send(1, "ping")
        assert stdio.receive()["result"] == {}
        gateway.kill()
        stdio.send(2, "tools/list")
        answer = stdio.receive()
        assert answer["id"] == 2 and answer["error"]["message"]
