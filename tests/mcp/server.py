"""A tracker made with the official Python SDK, like server.mjs.

It serves stdio, or with the argument `http` a loopback port, which it prints. It ends with its input.
"""

import os
import socket
import sys
import threading

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel


class Issue(BaseModel):
    id: str
    customer_id: str
    closings: int = 0


ISSUES = {
    "issue-1": Issue(id="issue-1", customer_id="customer-1"),
    "issue-9": Issue(id="issue-9", customer_id="customer-2"),
}
READS = ToolAnnotations(read_only_hint=True)
server = MCPServer("tracker", log_level="WARNING")


@server.tool(annotations=READS)
def get_issue(id: str) -> Issue:
    """Read an issue."""
    if id not in ISSUES:
        raise ToolError(f"Issue {id} not found")
    return ISSUES[id]


@server.tool(annotations=READS)
def list_labels() -> list[str]:
    """List the labels."""
    return ["bug", "late"]


@server.tool()
def close_issue(id: str) -> Issue:
    """Close an issue."""
    issue = get_issue(id)
    issue.closings += 1
    return issue


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning"))
    threading.Thread(target=web.run, args=([listener],), daemon=True).start()
    sys.stdin.read()
    os._exit(0)
server.run()
