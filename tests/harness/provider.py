"""A mock model provider on loopback, for all three protocols. No model is behind it: it follows a script."""

import itertools
import json
import select
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler

from .api import CHAT, MESSAGES, MODELS, PROTOCOLS, RESPONSES
from .service import Server
from .waiting import PATIENCE, until

PROVIDER_KEY = "provider-credential-8b2f41c6"
# Microdollars: what the mock bills for `request(protocol)` unless it is told otherwise.
CENT = 10_000
TOOL, TOOL_ARGUMENTS = "get_ticket", {"ticket_id": "ticket-1"}
ERROR = {"type": "error", "error": {"type": "overloaded_error", "message": "The mock is overloaded."}}


@dataclass(frozen=True)
class Tokens:
    """These do not overlap, as in a usage record."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_long: int = 0

    @property
    def written(self):
        return self.cache_write + self.cache_write_long

    @property
    def prompt(self):
        return self.input + self.cache_read + self.written


class Hold:
    """Keeps replies waiting: a plain one before its first byte, a stream before its last events.

    `with hold:` runs its block while a reply waits, then lets all go on.
    """

    def __init__(self):
        self._arrived, self._opened = threading.Event(), threading.Event()

    def wait(self):
        self._arrived.set()
        self._opened.wait(PATIENCE)

    def open(self):
        self._opened.set()

    def __enter__(self):
        assert self._arrived.wait(PATIENCE), "no call came to the provider"

    def __exit__(self, *_):
        self.open()


@dataclass(frozen=True)
class Reply:
    # By default, at 1 and 5 USD a million, as much as the output limit alone would cost.
    tokens: Tokens | None = None
    # As the protocol's reply names them. `fast` is Anthropic's speed.
    tier: str | None = None
    region: str | None = None
    searches: int = 0
    words: tuple = ("A mock ", "answer.")
    calls_tool: bool = False
    has_usage: bool = True
    hold: Hold | None = None
    # Before the usage: `break` the connection, `close` it in good order, or send an `error` event.
    cut: str | None = None
    # A status, body and headers in place of all the above. Nothing is billed.
    raw: tuple | None = None
    newline: str = "\n"
    chunk_bytes: int | None = None


def chat(reply, name, model, wants_usage):
    """Like the next two, returns the plain answer, and a stream's events before and after a hold or cut."""
    tokens, head = reply.tokens, {"id": name, "created": 1, "model": model, "service_tier": reply.tier}
    usage = {
        "prompt_tokens": tokens.prompt,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.prompt + tokens.output,
        "prompt_tokens_details": {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.written},
        "completion_tokens_details": {"reasoning_tokens": tokens.output // 2},
    }
    message, deltas = {"content": "".join(reply.words)}, [{"content": word} for word in reply.words]
    if reply.calls_tool:
        function = {"name": TOOL, "arguments": json.dumps(TOOL_ARGUMENTS)}
        call = {"id": "call-1", "type": "function", "function": function}
        message, deltas = {"content": None, "tool_calls": [call]}, [{"tool_calls": [call | {"index": 0}]}]
    end = {"index": 0, "finish_reason": "tool_calls" if reply.calls_tool else "stop"}
    whole = head | {
        "object": "chat.completion",
        "choices": [end | {"message": {"role": "assistant"} | message}],
    }
    chunk = head | {"object": "chat.completion.chunk"}
    first = [
        chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in [{"role": "assistant"}, *deltas]
    ]
    last = [chunk | {"choices": [end | {"delta": {}}]}]
    if reply.has_usage:
        whole["usage"] = usage
        last += [chunk | {"choices": [], "usage": usage}] * wants_usage
    return whole, first, [*last, "[DONE]"]


def responses(reply, name, model, _):
    tokens = reply.tokens
    writes = {"ttl_30m_tokens": tokens.cache_write, "ttl_12h_tokens": tokens.cache_write_long}
    usage = {
        "input_tokens": tokens.prompt,
        "output_tokens": tokens.output,
        "total_tokens": tokens.prompt + tokens.output,
        "input_tokens_details": {
            "cached_tokens": tokens.cache_read,
            "cache_write_tokens": tokens.written,
            "cache_write_tokens_details": writes,
        },
        "output_tokens_details": {"reasoning_tokens": tokens.output // 2},
    }
    part = {"type": "output_text", "text": "".join(reply.words), "annotations": []}
    item = {"id": "item-1", "type": "message", "role": "assistant", "content": [part]}
    place = {"item_id": "item-1", "output_index": 0, "content_index": 0}
    middle = [
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
        *(
            {"type": "response.output_text.delta", **place, "delta": word, "logprobs": []}
            for word in reply.words
        ),
    ]
    if reply.calls_tool:
        item = {
            "type": "function_call",
            "call_id": "call-1",
            "name": TOOL,
            "arguments": json.dumps(TOOL_ARGUMENTS),
        }
        middle = [{"type": "response.output_item.added", "output_index": 0, "item": item}]
    search = {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "mock"}}
    output = [item, *(search | {"id": f"search-{number}"} for number in range(reply.searches))]
    begun = {
        "id": name,
        "object": "response",
        "model": model,
        "status": "in_progress",
        "output": [],
        "usage": None,
    }
    whole = begun | {"status": "completed", "output": output, "service_tier": reply.tier}
    whole["usage"] = usage if reply.has_usage else None
    first = [{"type": "response.created", "response": begun}, *middle]
    last = [
        {"type": "response.output_item.done", "output_index": n, "item": it} for n, it in enumerate(output)
    ]
    last.append({"type": "response.completed", "response": whole})
    for number, event in enumerate(first + last):
        event["sequence_number"] = number
    return whole, first, last


def messages(reply, name, model, _):
    tokens = reply.tokens
    totals = {"output_tokens": tokens.output, "server_tool_use": {"web_search_requests": reply.searches}}
    opening = {
        "input_tokens": tokens.input,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.written,
        "cache_creation": {
            "ephemeral_5m_input_tokens": tokens.cache_write,
            "ephemeral_1h_input_tokens": tokens.cache_write_long,
        },
        "output_tokens": 1,
        "speed": reply.tier,
        "inference_geo": reply.region,
    }
    block, empty, stop = {"type": "text", "text": "".join(reply.words)}, {"text": ""}, "end_turn"
    deltas = [{"type": "text_delta", "text": word} for word in reply.words]
    if reply.calls_tool:
        block = {"type": "tool_use", "id": "call-1", "name": TOOL, "input": TOOL_ARGUMENTS}
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(TOOL_ARGUMENTS)}]
        empty, stop = {"input": {}}, "tool_use"

    def counted(usage):
        return {"usage": usage} if reply.has_usage else {}

    begun = {"id": name, "type": "message", "role": "assistant", "model": model, "content": []}
    first = [
        {"type": "message_start", "message": begun | counted(opening)},
        {"type": "content_block_start", "index": 0, "content_block": block | empty},
        {"type": "ping"},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
    ]
    last = [
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}} | counted(totals),
        {"type": "message_stop"},
    ]
    return begun | {"content": [block], "stop_reason": stop} | counted(opening | totals), first, last


def frame(protocol, event, newline="\n"):
    """One server-sent event."""
    data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
    name = "" if protocol == CHAT else f"event: {event['type']}{newline}"
    return f"{name}data: {data}{newline}{newline}".encode()


@dataclass
class Request:
    path: str
    headers: HTTPMessage
    content: bytes
    answer: bytearray

    @property
    def body(self):
        return json.loads(self.content)

    @property
    def limit(self):
        body = self.body
        return body.get("max_completion_tokens") or body.get("max_output_tokens") or body.get("max_tokens")


class Handler(BaseHTTPRequestHandler):
    """Closes each connection, so that no request meets one that is closing."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        self.provider = self.server.provider
        # The gateway hangs up on a time-out, and tests kill it.
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        self.seen = Request(self.path, self.headers, b"", bytearray())
        kept = self.provider.responses.get(self.path.partition("?")[0].removeprefix("/v1/responses/"))
        is_found = kept and self.provider.answers_lookups
        self.provider.lookups.append(self.seen)
        self.answer(*((200, kept) if is_found else (404, ERROR)))

    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        self.seen, path = Request(self.path, self.headers, content, bytearray()), self.path.partition("?")[0]
        reply, name = self.provider.receive(self.seen)
        if reply.raw:
            self.answer(*reply.raw)
        elif path not in PROTOCOLS:
            self.answer(200, {"object": "response.input_tokens", "input_tokens": 42})
        else:
            self.complete(path, reply, name)

    def complete(self, protocol, reply, name):
        body = self.seen.body
        reply = replace(reply, tokens=reply.tokens or Tokens(100, max((self.seen.limit or 0) - 20, 0)))
        wants_usage = bool((body.get("stream_options") or {}).get("include_usage"))
        write = {CHAT: chat, RESPONSES: responses, MESSAGES: messages}[protocol]
        whole, first, last = write(reply, name, body["model"], wants_usage)
        self.provider.billed.append(reply.tokens)
        self.provider.responses[name] = whole
        if body.get("stream"):
            return self.stream(protocol, reply, first, last)
        if reply.hold:
            reply.hold.wait()
        self.close_connection = True
        if not reply.cut:
            self.answer(200, whole)

    def head(self, status, headers):
        self.send_response(status)
        for name, value in ({"Connection": "close"} | self.provider.headers | headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def answer(self, status, body, headers=None):
        # Spaced as no encoder would, so that an answer which was parsed and written again shows.
        payload = body if isinstance(body, bytes) else json.dumps(body, separators=(" , ", " : ")).encode()
        self.seen.answer += payload
        self.head(
            status, {"Content-Type": "application/json", "Content-Length": len(payload)} | (headers or {})
        )
        self.wfile.write(payload)

    def stream(self, protocol, reply, first, last):
        self.head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self.send_events(protocol, reply, first)
        if reply.hold:
            reply.hold.wait()
        if reply.cut != "break":
            self.send_events(protocol, reply, {None: last, "close": [], "error": [ERROR]}[reply.cut])
            self.wfile.write(b"0\r\n\r\n")

    def send_events(self, protocol, reply, events):
        for event in events:
            data = frame(protocol, event, reply.newline)
            self.seen.answer += data
            size = reply.chunk_bytes or len(data)
            for piece in (data[start : start + size] for start in range(0, len(data), size)):
                self.write_noting_pressure(b"%x\r\n%s\r\n" % (len(piece), piece))

    def write_noting_pressure(self, data):
        while data:
            try:
                data = data[self.connection.send(data, socket.MSG_DONTWAIT) :]
            except BlockingIOError:
                if not select.select([], [self.connection], [], 0.3)[1]:
                    self.provider.is_held_back = True

    def log_message(self, *_):
        pass


class Provider:
    """`requests` has each call that came, and `billed` the tokens of those that it worked on."""

    def __init__(self):
        self.requests, self.lookups, self.billed, self.responses = [], [], [], {}
        self.headers, self.answers_lookups, self.is_held_back = {}, False, False
        self._usual, self._script, self._numbers = Reply(), deque(), itertools.count(1)
        self._lock, self._server = threading.Lock(), Server(("127.0.0.1", 0), Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def policy(self):
        """The mock as a provider of each type, with one model each at 1 and 5 USD a million."""
        shared = {"key": "${PROVIDER_KEY}", "default_tier": "standard"}
        return {
            "providers": {
                "openai": {"type": "openai", "url": f"{self.url}/v1", **shared},
                "anthropic": {"type": "anthropic", "url": self.url, **shared},
            },
            "models": {
                MODELS[protocol]: {"provider": name, "price": {"input": "1 USD", "output": "5 USD"}}
                for protocol, name in [(CHAT, "openai"), (MESSAGES, "anthropic")]
            },
        }

    def next(self, **reply):
        """Scripts the reply to one call, after those already scripted."""
        self._script.append(Reply(**reply))

    def always(self, **reply):
        self._usual = Reply(**reply)

    def hold(self, **reply):
        hold = Hold()
        self.next(hold=hold, **reply)
        return hold

    def receive(self, request):
        with self._lock:
            self.requests.append(request)
            return (self._script.popleft() if self._script else self._usual), f"resp_{next(self._numbers)}"

    def await_lookups(self, count):
        until(lambda: len(self.lookups) >= count, f"{count} lookups")

    @property
    def billed_micros(self):
        """For plain input and output, at the price in `policy()`."""
        return sum(tokens.input + 5 * tokens.output for tokens in self.billed)
