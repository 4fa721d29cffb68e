"""Clients of the HTTP API."""

import json
import select
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPConnection, HTTPMessage
from urllib.parse import urlencode

from .waiting import PATIENCE, until

ENDED = {"succeeded", "failed", "denied", "rejected", "expired", "cancelled"}

# A model protocol goes by its route.
PROTOCOLS = CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
MODELS = {CHAT: "mock-gpt", RESPONSES: "mock-gpt", MESSAGES: "mock-claude"}
LIMIT_FIELDS = {CHAT: "max_completion_tokens", RESPONSES: "max_output_tokens", MESSAGES: "max_tokens"}


@dataclass
class Response:
    status: int
    headers: HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Exchange:
    """A request that was sent on its own connection. Bytes go as they are, anything else as JSON."""

    def __init__(self, port, method, path, body=None, headers=None):
        payload = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        self._connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        self._begun, self._read = None, b""
        self._connection.request(
            method, path, payload, {"Content-Type": "application/json"} | (headers or {})
        )

    @property
    def _response(self):
        # Not a cached_property, whose lock in Python 3.11 would make all threads wait for one answer.
        self._begun = self._begun or self._connection.getresponse()
        return self._begun

    @property
    def headers(self):
        return self._response.headers

    def has_answer(self):
        return bool(select.select([self._connection.sock], [], [], 0)[0])

    def read_to(self, text):
        """Reads no more of a stream than it takes to see `text`."""
        while text.encode() not in self._read:
            more = self._response.read1()
            assert more, f"it ended without {text!r}: {self._read}"
            self._read += more

    def finish(self):
        with closing(self._connection):
            return Response(
                self._response.status, self.headers, (self._read + self._response.read()).decode()
            )

    def hang_up(self):
        self._connection.close()


def exchange(port, method, path, body=None, headers=None):
    return Exchange(port, method, path, body, headers).finish()


def model_request(protocol, content="Hello", limit=2000, **fields):
    """The body of a model call with one message. With `limit=None` it has no output limit."""
    turns = {"input" if protocol == RESPONSES else "messages": [{"role": "user", "content": content}]}
    return {"model": MODELS[protocol]} | turns | ({LIMIT_FIELDS[protocol]: limit} if limit else {}) | fields


def refusal(protocol, response):
    """The status and code of what must be the gateway's own error, in the shape of the route's provider."""
    assert response.status >= 400, response.text
    assert response.headers["Content-Type"].startswith("application/json"), response.text
    error = response.json["error"]
    assert error["message"] and error["type"]
    if protocol == MESSAGES:
        assert response.json["type"] == "error"
    else:
        assert (response.json.keys(), "param" in error) == ({"error"}, True)
    if response.status < 500:
        assert (response.headers["x-should-retry"], response.headers["X-Checkrein-Usage"]) == ("false", None)
    return response.status, error["code"]


def answered(protocol, response):
    """A model call's answer in a word: `ok`, or the code of its refusal."""
    return "ok" if response.status == 200 else refusal(protocol, response)[1]


def problem(response):
    """The status and code of what must be an RFC 9457 problem."""
    assert response.headers["Content-Type"] == "application/problem+json", response.text
    assert response.json["status"] == response.status
    assert response.json["detail"]
    return response.status, response.json["code"]


def verdict(action):
    """An action in a few words: `pending`, `denied: cap`, `denied: rule within-balance`."""
    if action["status"] != "denied":
        return action["status"]
    reason = action["reason"]
    return f"denied: rule {reason['rule']}" if reason["code"] == "rule" else f"denied: {reason['code']}"


class Client:
    def __init__(self, gateway, credential=None, headers=None):
        self.gateway, self.credential = gateway, credential
        self.headers = ({"Authorization": f"Bearer {credential}"} if credential else {}) | (headers or {})

    def send(self, method, path, body=None):
        return exchange(self.gateway.port(), method, path, body, self.headers)

    def begin(self, protocol=CHAT, *content, **fields):
        """Sends a model call, made by `model_request`, and does not wait for its answer."""
        body = model_request(protocol, *content, **fields)
        return Exchange(self.gateway.port(), "POST", protocol, body, self.headers)

    def ask(self, protocol=CHAT, *content, **fields):
        return self.begin(protocol, *content, **fields).finish()

    def ok(self, method, path, body=None):
        response = self.send(method, path, body)
        assert response.status == 200, f"{method} {path}: {response.text}"
        return response.json

    def get(self, path):
        return self.ok("GET", path)

    def post(self, path, body=None):
        return self.ok("POST", path, body)

    def items(self, path, **query):
        """Every page of a list."""
        page = self.get(f"{path}?{urlencode(query)}")
        return page["items"] + (self.items(path, **query | {"cursor": page["next"]}) if page["next"] else [])

    def approve(self, action):
        return self.send("POST", f"/v1/actions/{action['id']}/approve", {"hash": action["hash"]})

    def reject(self, action, note="no"):
        return self.send("POST", f"/v1/actions/{action['id']}/reject", {"note": note})

    def resolve(self, action, outcome, note="checked"):
        return self.send("POST", f"/v1/actions/{action['id']}/resolve", {"outcome": outcome, "note": note})


class Agent(Client):
    """Holds a run token, in which case `run` is the run's id, or an agent key."""

    run = None

    def call(self, tool, dry_run=False, **arguments):
        return self.post("/v1/actions", {"tool": tool, "arguments": arguments, "dry_run": dry_run})

    def read(self, ticket="ticket-1"):
        return self.call("get_ticket", ticket_id=ticket)

    def refund(self, amount=1000, payment="payment-1", currency="USD", **more):
        return self.call("refund", payment_id=payment, amount_minor=amount, currency=currency, **more)

    def mail(self, text="It is on its way.", **more):
        return self.call("send_mail", ticket_id="ticket-1", text=text, **more)


class Tenant:
    """A tenant with the members `admin-1`, `app-1` and `approver-1`."""

    def __init__(self, gateway, name):
        self.gateway, self.name = gateway, name
        self.place = ["--db", gateway.database, "--tenant", name]
        made = gateway.cli("keys", "create", *self.place, "--user", "admin-1", "--role", "admin")
        self.admin = Client(gateway, made.stdout.strip())

    @cached_property
    def app(self):
        return self.member("app-1", "app")

    @cached_property
    def approver(self):
        return self.member("approver-1", "approver")

    @cached_property
    def agent(self):
        """An agent key, so each of its model calls is a run with limits of its own."""
        return self.member("agent-1", "agent")

    def member(self, user, *roles):
        return Agent(self.gateway, self.admin.post("/v1/keys", {"user": user, "roles": roles})["key"])

    def run(self, subject="customer-1", started_by=None, **fields):
        run = (started_by or self.app).post("/v1/runs", fields | ({"subject": subject} if subject else {}))
        agent = Agent(self.gateway, run["token"])
        agent.run = run["id"]
        return agent

    def action(self, action):
        return self.admin.get(f"/v1/actions/{action['id']}")

    def status(self, action):
        return self.action(action)["status"]

    def approve(self, action, by=None):
        response = (by or self.approver).approve(action)
        assert response.status == 200, response.text
        return response.json

    def ended(self, action):
        """Long-polls for the action's outcome."""
        action = self.admin.get(f"/v1/actions/{action['id']}?wait={PATIENCE - 5}")
        assert action["status"] in ENDED, action
        return action

    def carry_out(self, action, by=None):
        self.approve(action, by)
        return self.ended(action)

    def reaches(self, action, status):
        def probe():
            now = self.action(action)
            assert now["status"] == status or now["status"] not in ENDED, now
            return now["status"] == status and now

        return until(probe, f"the action to be {status}")

    def needs_person(self, action):
        until(lambda: self.action(action).get("needs_person"), "the action to be put before a person")
        return self.action(action)

    def tool_calls(self, agent):
        return self.admin.get(f"/v1/runs/{agent.run}")["tool_calls"]

    def usage(self, **query):
        return self.admin.items("/v1/usage", **query)

    def record(self, response, status=None):
        """The usage record of a model call, once it has `status`, or by default once it is not in flight."""
        name = response.headers["X-Checkrein-Usage"]
        assert name, response

        def probe():
            [record] = [each for each in self.admin.get("/v1/usage")["items"] if each["id"] == name]
            return (record["status"] == status if status else record["status"] != "reserved") and record

        return until(probe, f"the usage record to be {status or 'at rest'}")

    def spending(self, agent):
        """What a run has spent and what it holds, once none of the tenant's calls is in flight."""
        until(lambda: all(each["status"] != "reserved" for each in self.usage()), "the calls to end")
        run = self.admin.get(f"/v1/runs/{agent.run}")
        return run["spent_micros"], run["reserved_micros"]

    def logged(self, prefix):
        """The tenant's events whose type begins with `prefix`."""
        events = map(json.loads, self.export().splitlines())
        return [event for event in events if event["type"].startswith(prefix)]

    def events(self, action):
        events = self.admin.items(f"/v1/runs/{action['run']}/events")
        return [event for event in events if event.get("action") == action["id"]]

    def export(self):
        return self.gateway.cli("audit", "export", *self.place).stdout

    def snapshot(self):
        """All that can be seen of the tenant, less the checkpoints, which come unasked."""
        events = [json.loads(line) for line in self.export().splitlines()]
        lists = {name: self.admin.items(f"/v1/{name}") for name in ("runs", "actions", "members", "keys")}
        return lists | {"events": [event for event in events if event["type"] != "checkpoint"]}
