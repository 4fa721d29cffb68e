"""A fake receiver of webhooks, and the base of the fake chats and issuers."""

import base64
import json
from dataclasses import dataclass
from http.client import HTTPMessage
from urllib.parse import parse_qsl

from standardwebhooks import Webhook

from .service import Service, ServiceHandler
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


class Handler(ServiceHandler):
    do_GET = do_POST = ServiceHandler.serve

    def parse(self, path, query, body):
        return Request(self.command, path, dict(parse_qsl(query)), self.headers, body)

    def answer(self, status, body, headers=None):
        super().answer(status, body, {"Content-Type": "application/json"} | (headers or {}))


class Fake(Service):
    """Records every request, answers it by `carry_out`, and takes the same `faults` as the shop."""

    def __init__(self):
        super().__init__(Handler)

    def inject(self, fault, ending="", times=float("inf")):
        """Lets `fault` handle the next requests whose path has this ending."""
        self._inject(lambda request: request.path.endswith(ending), fault, times)

    def hold(self, ending=""):
        return self._hold(lambda request: request.path.endswith(ending))

    def seen(self, ending):
        return [request for request in self.requests if request.path.endswith(ending)]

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
