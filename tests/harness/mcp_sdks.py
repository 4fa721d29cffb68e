"""The official MCP clients and servers. The clients have the `tools` and `call` of harness.mcp.Door."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from .deployment import POSTGRES
from .gateway import BINARY
from .mcp import SCRIPTS
from .waiting import PATIENCE

needs_node = pytest.mark.skipif(bool(POSTGRES), reason="the run on SQLite covers it")

SERVERS = {
    "python": [sys.executable, str(SCRIPTS / "server.py")],
    "node": ["node", str(SCRIPTS / "server.mjs")],
}


def relay_environment(agent):
    return {"CHECKREIN_URL": agent.gateway.url(), "CHECKREIN_KEY": agent.credential}


class PythonClient:
    def __init__(self, portal, client):
        self._portal, self._client, self.revision = portal, client, client.protocol_version

    def _run(self, *call):
        return self._portal.call(*call).model_dump(mode="json", by_alias=True, exclude_none=True)

    def tools(self):
        return {tool["name"]: tool for tool in self._run(self._client.list_tools)["tools"]}

    def call(self, tool, /, **arguments):
        return self._run(self._client.call_tool, tool, arguments)


@contextmanager
def python_client(agent, transport, mode):
    @asynccontextmanager
    async def connect():
        async with httpx2.AsyncClient(headers=agent.headers, timeout=PATIENCE, trust_env=False) as http:
            if transport == "stdio":
                server = StdioServerParameters(
                    command=str(BINARY), args=["mcp"], env=relay_environment(agent)
                )
            else:
                server = streamable_http_client(f"{agent.gateway.url()}/mcp", http_client=http)
            async with Client(server, mode=mode, read_timeout_seconds=PATIENCE) as client:
                yield client

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(connect()) as client:
        yield PythonClient(portal, client)


class NodeClient:
    def __init__(self, process):
        self._process = process
        self.revision = self._answer()

    def _answer(self):
        line = self._process.stdout.readline()
        assert line, "the client threw; see its stderr"
        return json.loads(line)

    def _ask(self, order):
        print(json.dumps(order), file=self._process.stdin, flush=True)
        return self._answer()

    def tools(self):
        return {tool["name"]: tool for tool in self._ask({})["tools"]}

    def call(self, tool, /, **arguments):
        return self._ask({"name": tool, "arguments": arguments})


@contextmanager
def running(command, environment=None):
    """A process on pipes, which is to end when its input does."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | (environment or {}), **pipes) as process:
        try:
            yield process
            process.stdin.close()
            process.wait(PATIENCE)
        finally:
            process.kill()


@contextmanager
def node_client(agent, transport, mode):
    command = ["node", SCRIPTS / "client.mjs", mode, *([BINARY] if transport == "stdio" else [])]
    with running(command, relay_environment(agent)) as process:
        yield NodeClient(process)


@contextmanager
def sdk_server(language, transport):
    """The keys of a backend that reach a tracker made with an official SDK."""
    if transport == "stdio":
        yield {"command": SERVERS[language]}
        return
    with running([*SERVERS[language], "http"]) as process:
        yield {"url": f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"}
