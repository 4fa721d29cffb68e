"""A fake receiver of webhooks, and the loopback server that the other fake services are built on."""

import base64
import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPMessage
from urllib.parse import parse_qsl

from standardwebhooks import Webhook

from . import shop
from .faults import Gate
from .waiting import until


def secret(fill, size=32):
    return "whsec_" + base64.b64encode(fill.encode() * size).decode()


WEBHOOK_SECRET = secret("a")


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: HTTPMessage
    body: bytes

    @property
    def fields(self):
        """From the query and the body, which is JSON or a form."""
        is_json = self.headers.get_content_type() == "application/json"
        return self.query | (json.loads(self.body) if is_json else dict(parse_qsl(self.body.decode())))


class Handler(shop.Handler):
    def serve(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.seen = Request(self.command, path, dict(parse_qsl(query)), self.headers, body)
        self.shop = self.server.fake
        with suppress(OSError):
            self.shop.receive(self.seen)(self)

    do_GET = do_POST = serve

    def answer(self, status, body, headers=None):
        super().answer(status, body, {"Content-Type": "application/json"} | (headers or {}))


class Fake:
    """Records every request, answers it by `carry_out`, and takes the same `faults` as the shop."""

    def __init__(self):
        self.requests, self.closing = [], threading.Event()
        self._lock, self._faults = threading.Condition(), []
        self._server = shop.Server(("127.0.0.1", 0), Handler)
        self._server.fake = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        with self._lock:
            self._lock.notify_all()
        self._server.shutdown()
        self._server.server_close()

    def inject(self, fault, ending="", times=float("inf")):
        """Lets `fault` handle the next requests whose path has this ending."""
        with self._lock:
            self._faults.append({"ending": ending, "fault": fault, "left": times})

    def hold(self, ending=""):
        gate = Gate()
        self.inject(gate, ending, times=1)
        return gate

    def mend(self):
        with self._lock:
            self._faults.clear()

    def seen(self, ending):
        return [request for request in self.requests if request.path.endswith(ending)]

    def receive(self, request):
        with self._lock:
            self.requests.append(request)
            for entry in self._faults:
                if entry["left"] > 0 and request.path.endswith(entry["ending"]):
                    entry["left"] -= 1
                    return entry["fault"]
        return lambda handler: handler.answer(*handler.carry_out())

    def carry_out(self, request):
        with self._lock:
            return self.answer(request)

    def answer(self, request):
        """The status, the body and perhaps headers."""
        raise NotImplementedError


def verify(request, secret=WEBHOOK_SECRET):
    """The notice in a request, if the official library accepts its signature."""
    return Webhook(secret).verify(request.body, dict(request.headers))


class FakeReceiver(Fake):
    """`accepted` has the requests that it answered with 2xx, and `requests` has every attempt."""

    def __init__(self):
        super().__init__()
        self.accepted = []

    def entry(self, **more):
        return {"type": "webhook", "url": f"{self.url}/hooks", "secret": WEBHOOK_SECRET} | more

    def answer(self, request):
        self.accepted.append(request)
        return 202, {}

    def notices(self):
        """Verified, each once, in the order of their events."""
        once = {request.headers["webhook-id"]: verify(request) for request in list(self.accepted)}
        return sorted(once.values(), key=lambda notice: notice["data"]["seq"])

    def types(self, action):
        return [each["type"] for each in self.notices() if each["data"].get("action") == action["id"]]

    def gets(self, kind, action=None):
        """Waits for a notice of this type, and returns it."""

        def probe():
            about = (
                each for each in self.notices() if not action or each["data"].get("action") == action["id"]
            )
            return next((each for each in about if each["type"] == kind), None)

        return until(probe, f"the notice {kind}")
