"""The official MCP clients at the door, over HTTP and through `checkrein mcp`.

Each checks what it is sent against the protocol, and a result against the tool's `outputSchema`.
"""

import json

import pytest
from harness import Tenant
from harness.mcp import (
    HANDSHAKE,
    STATELESS,
    STATUS_TOOL,
    Upstream,
    action_of,
    definition,
    dies,
    effect_then,
    outcome,
    words,
)
from harness.mcp_sdks import needs_node, node_client, python_client

CLIENTS = [
    pytest.param(python_client, "legacy", HANDSHAKE, id="python handshake"),
    pytest.param(python_client, "auto", STATELESS, id="python stateless"),
    pytest.param(node_client, "1.x", HANDSHAKE, id="typescript 1", marks=needs_node),
    pytest.param(node_client, "2.x", HANDSHAKE, id="typescript 2 handshake", marks=needs_node),
    pytest.param(node_client, "2.x-auto", STATELESS, id="typescript 2 stateless", marks=needs_node),
]
REFUND = {"payment_id": "payment-1", "amount_minor": 700, "currency": "USD"}


@pytest.fixture
def upstream(gateway, policy):
    """Adds `close_issue`, which has an `outputSchema`, to the shop's tools."""
    with Upstream("json") as upstream:
        shape = {"type": "object", "required": ["closed"], "properties": {"closed": {"type": "string"}}}
        upstream.defined("close_issue")["outputSchema"] = shape
        (gateway.folder / "pins.json").write_text(json.dumps({"tools": upstream.definitions}))
        policy["limits"] = {"run": {"tool_calls": 100}}
        policy["backends"]["tracker"] = upstream.backend(pins="pins.json", headers={})
        execute = {"backend": "tracker", "call": "close_issue"}
        policy["tools"]["close_issue"] = {"scope": "tenant", "execute": execute}
        yield upstream


def lists_and_reads(client, policy, shop):
    tools = client.tools()
    assert tools.keys() == {*policy["tools"], STATUS_TOOL}
    assert tools["get_ticket"]["inputSchema"]["required"] == ["ticket_id"]
    ticket = client.call("get_ticket", ticket_id="ticket-1")
    assert not ticket.get("isError")
    assert json.loads(words(ticket)) == ticket["structuredContent"] == shop.records["tickets"]["ticket-1"]


def is_denied(client):
    denial = outcome(client, client.call("refund", **REFUND | {"amount_minor": 10_001}))
    assert denial["isError"] and "Only 10000 is left." in words(denial)
    assert client.call("get_ticket", ticket_id="ticket-9")["isError"]
    assert client.call("no_such_tool")["isError"]


def waits_for_approval(client, acme, shop):
    pending = outcome(client, client.call("refund", **REFUND))
    action = action_of(pending)
    assert (action["status"], pending.get("isError", False)) == ("pending", False)
    assert action["id"] in words(pending) and STATUS_TOOL in words(pending)
    assert action_of(client.call("refund", **REFUND)) == action
    assert action_of(client.call(STATUS_TOOL, action_id=action["id"])) == action

    acme.approve(acme.action(action))
    done = client.call(STATUS_TOOL, action_id=action["id"], wait_seconds=40)
    assert not done.get("isError") and done["structuredContent"] == shop.refunds[action["id"]]
    assert client.call("refund", **REFUND)["structuredContent"] == shop.refunds[action["id"]]
    assert shop.paid_out == 700


def is_rejected(client, acme):
    mail = {"ticket_id": "ticket-1", "text": "Hello"}
    action = action_of(outcome(client, client.call("send_mail", **mail)))
    assert acme.approver.reject(action, "Say sorry first.").status == 200
    for answer in client.call(STATUS_TOOL, action_id=action["id"]), client.call("send_mail", **mail):
        assert answer["isError"] and "Say sorry first." in words(answer)


def keeps_to_an_output_schema(client, acme, upstream):
    assert client.tools()["close_issue"]["outputSchema"] == upstream.defined("close_issue")["outputSchema"]
    pending = client.call("close_issue", id="issue-1")
    assert pending["isError"] and action_of(pending)["id"] in words(pending)
    acme.carry_out(acme.reaches(action_of(pending), "pending"))
    again = client.call("close_issue", id="issue-1")
    assert not again.get("isError") and again["structuredContent"] == {"closed": "issue-1"}
    assert upstream.closed == ["issue-1"]


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize(("connect", "mode", "revision"), CLIENTS)
def test_a_whole_conversation(upstream, acme, policy, shop, connect, mode, revision, transport):
    with connect(acme.run(), transport, mode) as client:
        # The stdio transport of TypeScript 1.x does not tell.
        assert client.revision == revision or (mode, transport) == ("1.x", "stdio")
        lists_and_reads(client, policy, shop)
        is_denied(client)
        waits_for_approval(client, acme, shop)
        is_rejected(client, acme)
        keeps_to_an_output_schema(client, acme, upstream)


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_an_agent_key_needs_no_run(upstream, acme, transport):
    with python_client(acme.agent, transport, "auto") as client:
        keeps_to_an_output_schema(client, acme, upstream)


@pytest.mark.parametrize(("connect", "mode", "revision"), CLIENTS[1:3])
def test_a_reconciled_write_does_not_break_its_output_schema(
    upstream, policy, start, connect, mode, revision
):
    lookup = {
        "backend": "tracker",
        "call": "get_issue",
        "body": {"id": "{args.id}"},
        "when": "record.state == 'closed'",
    }
    policy["tools"]["close_issue"]["reconcile"] = lookup
    upstream.inject("close_issue", effect_then(dies))
    acme = start()
    agent = acme.run()
    assert acme.carry_out(agent.call("close_issue", id="issue-1"))["status"] == "succeeded"
    with connect(agent, "http", mode) as client:
        client.tools()
        assert "succeeded" in words(client.call("close_issue", id="issue-1"))


@pytest.mark.parametrize(("connect", "mode", "revision"), CLIENTS)
def test_no_imported_definition_costs_a_client_the_whole_list(gateway, connect, mode, revision):
    oddities = [
        {"description": None},
        {"title": 7},
        {"title": None},
        {"annotations": None},
        {"annotations": {"readOnlyHint": "true"}},
        {"annotations": {"title": 7}},
        {"icons": "none"},
        {"icons": [{}]},
        {"_meta": []},
        {"execution": {"taskSupport": "sometimes"}},
        {"inputSchema": {"type": "object", "properties": {"anything": True}}},
        {"outputSchema": None},
        {"outputSchema": {"type": "array"}},
        {"outputSchema": {"type": "object", "properties": 7}},
        {"outputSchema": {"type": "object", "properties": {"x": {"$ref": "#/absent"}}}},
    ]
    with Upstream("json") as upstream:
        upstream.definitions += [definition(f"odd_{n}") | odd for n, odd in enumerate(oddities)]
        gateway.cli("init", "--from-mcp", upstream.url)
        gateway.start()
        with connect(Tenant(gateway, "default").agent, "http", mode) as client:
            assert "get_issue" in client.tools()
