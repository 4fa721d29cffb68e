"""MCP without an SDK: a scripted server to put behind the gateway, and a client for its door."""

import itertools
import json
import socket
import socketserver
import sys
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from .api import Exchange
from .faults import Gate
from .policy import arguments
from .service import Server

SCRIPTS = Path(__file__).resolve().parents[1] / "mcp"
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
ACTION_KEY, STATUS_TOOL = "checkrein/action", "checkrein_status"
UNDER_WAY = ("proposed", "approved", "executing")
TRACKER_TOKEN = "tracker-credential-7b3e41c9"

# Over HTTP, `json` has no sessions, and `sse` has them and answers in streams.
TRANSPORTS = ["stdio", "stateless stdio", "json", "sse", "stateless http"]


def text(words, **more):
    """A tool's result with one text block."""
    return {"content": [{"type": "text", "text": words}], **more}


def record(value):
    return text(json.dumps(value), structuredContent=value)


def error(words):
    return text(words, isError=True)


def words(result):
    return "\n".join(block["text"] for block in result["content"] if block["type"] == "text")


def action_of(result):
    return result["_meta"][ACTION_KEY]


def definition(name, description="Does what its name says.", /, **types):
    return {"name": name, "description": description, "inputSchema": arguments(**types)}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


# Ways for the server to misbehave. Each takes one Call.


def gives(result):
    """Answers without having the effect."""
    return lambda call: call.answer(result)


def refuses(code, message="The server objects."):
    return lambda call: call.refuse(code, message)


def dies(call):
    call.die()


def effect_then(fault):
    def both(call):
        call.carry_out()
        fault(call)

    return both


def hangs(call):
    call.upstream.closing.wait()


@dataclass
class Child:
    """One process of a stdio server."""

    pid: int
    environment: dict
    folder: str
    arguments: list


class Call:
    """A message that reached the server, and the way back. It has a `child` or `headers`."""

    def __init__(self, upstream, message, line):
        self.upstream, self.message, self.line = upstream, message, line
        self.method, self.params = message.get("method"), message.get("params") or {}
        self.name = self.params["name"] if self.method == "tools/call" else self.method
        self.arguments, self.meta = self.params.get("arguments", {}), self.params.get("_meta", {})
        self.child, self.headers = line.child, line.headers

    def carry_out(self):
        """Has the call's effect. Returns the arguments of `answer`."""
        return (self.upstream.carry_out(self),)

    def send(self, message, status=200):
        self.line.send(json.dumps({"jsonrpc": "2.0"} | message).encode(), status)

    def answer(self, result):
        stamp = {"resultType": "complete"} if self.upstream.stateless else {}
        self.send({"id": self.message["id"], "result": stamp | result})

    def refuse(self, code, message, status=200, **more):
        self.send({"id": self.message["id"], "error": {"code": code, "message": message, **more}}, status)

    def die(self):
        self.line.die()


class StdioLine(socketserver.StreamRequestHandler):
    """The far end of tests/mcp/pipe.py."""

    disable_nagle_algorithm, headers, initialized = True, None, False

    def handle(self):
        upstream, self.writing = self.server.upstream, threading.Lock()
        with suppress(OSError):
            if not (about := self.rfile.readline()):
                return
            self.child = Child(**json.loads(about))
            upstream.children.append(self.child)
            upstream.lines.append(self)
            for line in self.rfile:
                call = Call(upstream, json.loads(line), self)
                threading.Thread(target=upstream.receive(call), daemon=True).start()
        if upstream.ignores_end_of_input:
            upstream.closing.wait()

    def write(self, raw):
        with self.writing, suppress(ValueError):
            self.wfile.write(raw)

    def send(self, message, _status):
        self.write(message + b"\n")

    def die(self):
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


class HttpLine(BaseHTTPRequestHandler):
    """One request of Streamable HTTP. To die is to hang up."""

    child, session, begun, initialized = None, None, False, True

    def do_POST(self):
        upstream = self.server.upstream
        call = Call(upstream, json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self)
        if upstream.transport == "sse" and call.method == "initialize":
            self.session = uuid.uuid4().hex
            upstream.sessions.add(self.session)
        elif upstream.transport == "sse" and self.headers["Mcp-Session-Id"] not in upstream.sessions:
            return self.begin(404 if self.headers["Mcp-Session-Id"] else 400)
        upstream.receive(call)()
        if "id" not in call.message or not call.method:
            self.begin(202)

    def do_GET(self):
        self.begin(405)

    def do_DELETE(self):
        self.server.upstream.sessions.discard(self.headers["Mcp-Session-Id"])
        self.begin(200)

    def begin(self, status, kind=None, **headers):
        self.begun = True
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Mcp-Session-Id": self.session, **headers}.items():
            if value:
                self.send_header(name, value)
        self.end_headers()

    def write(self, raw):
        if not self.begun:
            self.begin(200, "text/event-stream")
        self.wfile.write(raw)

    def send(self, message, status):
        if self.server.upstream.transport == "sse" and status == 200:
            self.write(b"event: message\r\ndata: " + message + b"\r\n\r\n")
        else:
            self.begin(status, "application/json")
            self.write(message)

    def die(self):
        pass

    def log_message(self, *_):
        pass


class Upstream:
    """An issue tracker that speaks MCP. It records every message, and misbehaves when told to.

    `customer-2` owns issue-9 and `customer-1` the rest. It always runs in the test's own process.
    """

    def __init__(self, transport="stdio"):
        self.transport, self.stateless = transport, transport.startswith("stateless")
        self.is_stdio = transport.endswith("stdio")
        self.issues = {
            f"issue-{n}": {"id": f"issue-{n}", "customer_id": f"customer-{1 + n // 9}", "state": "open"}
            for n in range(1, 10)
        }
        self.definitions = [
            definition("get_issue", "Read an issue.", id="string"),
            definition("close_issue", "Close an issue.", id="string"),
            definition("add_note", "Add a private note.", text="string"),
            definition("search", "Search the handbook."),
        ]
        self.calls, self.closed, self.children, self.lines, self.complaints = [], [], [], [], []
        self.sessions, self.page_size, self.ignores_end_of_input = set(), 1000, False
        self.closing, self._lock, self._faults = threading.Event(), threading.Lock(), []
        self._server = Server(("127.0.0.1", 0), StdioLine if self.is_stdio else HttpLine)
        self._server.upstream = self
        self.command = [sys.executable, "-IS", str(SCRIPTS / "pipe.py"), str(self._server.server_port)]
        self.url = f"http://127.0.0.1:{self._server.server_port}/mcp"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.go_away()
        assert not self.complaints

    def go_away(self):
        """Ends every process and takes no more connections."""
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
        self.forget()

    def forget(self):
        """Ends every process and session."""
        self.sessions.clear()
        for line in self.lines:
            line.die()

    def backend(self, **more):
        """The time-out is long so that a busy machine never reaches it. Tests about time-outs shorten it."""
        if self.is_stdio:
            place = {"command": self.command, "env": {"API_TOKEN": "${TRACKER_TOKEN}"}}
        else:
            place = {"url": self.url, "headers": {"Authorization": "Bearer ${TRACKER_TOKEN}"}}
        return {"type": "mcp", "timeout": "40s", "tenants": "*"} | place | more

    def defined(self, name):
        [found] = [each for each in self.definitions if each["name"] == name]
        return found

    def inject(self, name, fault, times=float("inf")):
        """Lets `fault` handle the next calls of a tool or method. Earlier faults are used up first."""
        with self._lock:
            self._faults.append({"name": name, "fault": fault, "left": times})

    def hold(self, name):
        gate = Gate()
        self.inject(name, gate, times=1)
        return gate

    def mend(self):
        with self._lock:
            self._faults.clear()

    def seen(self, name):
        return [call for call in self.calls if call.name == name]

    def receive(self, call):
        """Records the call, and returns the work of answering it."""
        with self._lock:
            self.calls.append(call)
            self.complaints += [f"{call.name}: {each}" for each in self._breaches(call)]
            handle = self._behave
            for entry in self._faults:
                if entry["left"] > 0 and entry["name"] == call.name:
                    entry["left"] -= 1
                    handle = entry["fault"]
                    break

        def work():
            # The gateway hangs up on what it does not want to read, and tests kill it.
            with suppress(OSError):
                handle(call)

        return work

    def _breaches(self, call):
        """What the protocol asks of a client, and the gateway left undone."""
        if call.method == "notifications/initialized":
            call.line.initialized = True
        if call.method not in ("tools/list", "tools/call"):
            return
        if not self.stateless and not call.line.initialized:
            yield "sent before the handshake was over"
        if self.stateless and (call.meta.get(VERSION_KEY) != STATELESS or CAPABILITIES_KEY not in call.meta):
            yield f"_meta is {call.meta}"
        if self.is_stdio:
            return
        wanted = {"MCP-Protocol-Version": STATELESS if self.stateless else HANDSHAKE}
        if self.stateless:
            wanted |= {"Mcp-Method": call.method, "Mcp-Name": call.params.get("name")}
        yield from (
            f"{name} is {call.headers[name]}" for name in wanted if call.headers[name] != wanted[name]
        )
        if not all(kind in call.headers["Accept"] for kind in ("application/json", "text/event-stream")):
            yield f"Accept is {call.headers['Accept']}"

    def _behave(self, call):
        if "id" not in call.message or not call.method:
            return
        if call.method == "initialize" and self.transport == "stateless http":
            versions = {"supported": [STATELESS], "requested": call.params["protocolVersion"]}
            call.refuse(-32022, "Unsupported protocol version", 400, data=versions)
        elif (result := self.carry_out(call)) is not None:
            call.answer(result)
        elif call.method == "tools/call":
            call.refuse(-32602, f"Unknown tool: {call.name}")
        else:
            call.refuse(-32601, "Method not found", 404 if self.stateless else 200)

    def carry_out(self, call):
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "tracker", "version": "1"}}
        cache = {"ttlMs": 0, "cacheScope": "private"} if self.stateless else {}
        match call.name:
            case "initialize" if not self.stateless:
                return about | {"protocolVersion": HANDSHAKE}
            case "server/discover" if self.stateless:
                return about | cache | {"supportedVersions": [STATELESS]}
            case "tools/list":
                return self._page(call.params.get("cursor")) | cache
            case "get_issue":
                issue = self.issues.get(call.arguments["id"])
                return record(issue) if issue else error(f"Issue {call.arguments['id']} not found")
            case "close_issue":
                self.closed.append(call.arguments["id"])
                self.issues[call.arguments["id"]]["state"] = "closed"
                return record({"closed": call.arguments["id"]})
            case name if any(each["name"] == name for each in self.definitions):
                return text(f"{name} is done")

    def _page(self, cursor):
        """The second page's cursor is the empty string."""
        start = 0 if cursor is None else int(cursor or self.page_size)
        end = start + self.page_size
        more = {"nextCursor": str(end) if start else ""} if end < len(self.definitions) else {}
        return {"tools": self.definitions[start:end]} | more


def tracker_policy(upstream):
    def call(name, **more):
        return {"backend": "tracker", "call": name, **more}

    return {
        "version": 1,
        "limits": {"run": {"tool_calls": 10_000}},
        "backends": {"tracker": upstream.backend()},
        "tools": {
            "get_issue": {
                "effect": "read",
                "arguments": arguments(id="string"),
                "execute": call("get_issue", owner="customer_id"),
            },
            "search": {"effect": "read", "scope": "tenant", "execute": call("search")},
            "add_note": {
                "effect": "draft",
                "scope": "tenant",
                "arguments": arguments(text="string"),
                "execute": call("add_note"),
            },
            "close_issue": {
                "arguments": arguments(id="string"),
                "facts": {"issue": call("get_issue", body={"id": "{args.id}"}, owner="customer_id")},
                "rules": [
                    {"name": "is-open", "require": "issue.state == 'open'", "message": "It must be open."}
                ],
                "resource": "issue.id",
                "execute": call("close_issue"),
            },
        },
    }


class Door:
    """Posts JSON-RPC to /mcp with an agent's credential, in one revision of the protocol."""

    def __init__(self, agent, revision=HANDSHAKE, headers=None):
        self.gateway, self.revision, self._ids = agent.gateway, revision, itertools.count(1)
        self.headers = agent.headers | {"Accept": "application/json, text/event-stream"} | (headers or {})

    def message(self, method, params=None):
        params = dict(params or {})
        if self.revision == STATELESS:
            params["_meta"] = {VERSION_KEY: STATELESS, CAPABILITIES_KEY: {}} | params.get("_meta", {})
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def post(self, body, headers=None):
        """Does not wait for the answer. A header whose value is None is left out."""
        headers = self.headers | {"MCP-Protocol-Version": self.revision} | (headers or {})
        sent = {name: value for name, value in headers.items() if value is not None}
        return Exchange(self.gateway.port(), "POST", "/mcp", body, sent)

    def begin(self, method, params=None, headers=None):
        routing = {"Mcp-Method": method, "Mcp-Name": (params or {}).get("name")}
        routing = routing if self.revision == STATELESS else {}
        return self.post(self.message(method, params), routing | (headers or {}))

    def send(self, method, params=None, headers=None):
        return self.begin(method, params, headers).finish()

    def result(self, method, params=None):
        response = self.send(method, params)
        assert response.status == 200 and "result" in response.json, response.text
        assert response.headers["Content-Type"].startswith("application/json")
        return response.json["result"]

    def tools(self):
        return {tool["name"]: tool for tool in self.result("tools/list")["tools"]}

    def call(self, tool, /, **arguments):
        return self.result("tools/call", {"name": tool, "arguments": arguments})


def outcome(client, result):
    """What a call comes to. On a busy machine its first answer may be that it is still under way."""
    action = result.get("_meta", {}).get(ACTION_KEY, {})
    for _ in range(40):
        if result.get("_meta", {}).get(ACTION_KEY, {}).get("status") not in UNDER_WAY:
            break
        result = client.call(STATUS_TOOL, action_id=action["id"], wait_seconds=1)
    return result
