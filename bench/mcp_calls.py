"""Reads through the MCP door: beside the HTTP API, and in front of an MCP server beside FastMCP's proxy."""

import socket

from ledger import Evidence
from measure import Subject, Suite, Table, Wrk
from rig import HERE, Rig, Server, free_port, install
from tool_calls import SHOP

FASTMCP_VERSION = "4.2.12"
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"


def fastmcp(rig: Rig) -> Server:
    port = free_port()

    def listening() -> int:
        socket.create_connection(("127.0.0.1", port)).close()
        return port

    words = [install("fastmcp", FASTMCP_VERSION), str(HERE / "fastmcp_main.py"), str(port)]
    return rig.start("fastmcp", words, listening, FASTMCP_CHECK_FOR_UPDATES="off")


def suite(rig: Rig) -> Suite:
    gateway, peer = rig.gateway(rig.nginx("shop", SHOP)), fastmcp(rig)
    credentials = rig.credentials(gateway)

    def ours(label: str, tool: str, *work: str) -> Subject:
        return Subject(label, Wrk(gateway.url(), credentials, work), Evidence("action.succeeded", tool=tool))

    api = ours("the HTTP API", "get_payment", "read")
    doors = [
        ours(f"MCP {date}", "get_payment", "mcp", date, "get_payment") for date in (HANDSHAKE, STATELESS)
    ]
    proxy = Subject("FastMCP", Wrk(peer.url(), credentials, ["mcp", HANDSHAKE, "find_payment", "peer"]))
    guarded = ours("Checkrein", "find_payment", "mcp", HANDSHAKE, "find_payment")
    tables = [Table("Door", [api, *doors], api), Table("Proxy", [proxy, guarded], proxy)]
    return Suite(tables, {"Checkrein": gateway, "FastMCP": peer})
