"""Reads through the MCP door: beside the HTTP API, and in front of an MCP server beside FastMCP's proxy."""

import socket

from ledger import Evidence
from measure import Subject, Suite, Table, Wrk
from rig import HERE, Rig, Server, free_port, install
from tool_calls import Shop

FASTMCP_VERSION = "4.2.12"
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"


def fastmcp(rig: Rig) -> Server:
    port = free_port()

    def listening() -> int:
        socket.create_connection(("127.0.0.1", port)).close()
        return port

    words = [install("fastmcp", FASTMCP_VERSION), str(HERE / "fastmcp_main.py"), str(port)]
    return rig.start("fastmcp", words, listening, FASTMCP_CHECK_FOR_UPDATES="off")


def read(shop: Shop, label: str, tool: str, *work: str) -> Subject:
    return shop.subject(label, Evidence("action.succeeded", tool=tool), *work)


def doors(shop: Shop) -> list[Subject]:
    return [
        read(shop, f"MCP {date}", "get_payment", "mcp", date, "get_payment")
        for date in (HANDSHAKE, STATELESS)
    ]


def suite(rig: Rig) -> Suite:
    shop, peer = Shop(rig), fastmcp(rig)
    api = read(shop, "the HTTP API", "get_payment", "read")
    proxy = Subject("FastMCP", Wrk(peer.url(), shop.credentials, ["mcp", HANDSHAKE, "find_payment", "peer"]))
    guarded = read(shop, "Checkrein", "find_payment", "mcp", HANDSHAKE, "find_payment")
    tables = [Table("Door", [api, *doors(shop)], api), Table("Proxy", [proxy, guarded], proxy)]
    return Suite(tables, {"Checkrein": shop.gateway, "FastMCP": peer})
