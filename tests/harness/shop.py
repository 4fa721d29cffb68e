"""A mock shop on loopback. It enforces nothing, records every request, and misbehaves when told to."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote

from .faults import Gate
from .waiting import until

SHOP_TOKEN = "shop-credential-5d1c9e70"


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: HTTPMessage
    body: object

    @property
    def key(self):
        return self.headers["Idempotency-Key"]

    def matches(self, pattern):
        """`pattern` is a glob such as `POST */refunds`."""
        return fnmatchcase(f"{self.method} {self.path}", pattern)


class Handler(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, so no connection is reused and no request meets one that is closing."""

    def serve(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.seen = Request(self.command, path, parse_qs(query), self.headers, json.loads(body or "null"))
        self.shop = self.server.shop
        # The gateway hangs up on what it does not want to read, and tests kill it.
        with suppress(OSError):
            self.shop.receive(self.seen)(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def carry_out(self):
        """Has the request's effect. Returns the status and body of its answer."""
        return self.shop.carry_out(self.seen)

    def answer(self, status, body, headers=None):
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(payload), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


class Shop:
    """Every tenant finds the same records. `customer-2` owns those numbered 9, `customer-1` the rest."""

    def __init__(self):
        self.requests, self.refunds, self.mail = [], {}, []
        self.records = {"tickets": {}, "payments": {}, "codes": {}}
        for number in range(1, 10):
            owner = "customer-2" if number == 9 else "customer-1"
            self.add_ticket(f"ticket-{number}", owner)
            self.add_payment(f"payment-{number}", owner)
        self.records["codes"] = {f"code-{n}": {"customer_id": f"customer-{n}"} for n in (1, 2)}
        self.closing, self._lock, self._faults = threading.Event(), threading.Lock(), []
        self._server = Server(("127.0.0.1", 0), Handler)
        self._server.shop = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {"SHOP_URL": self.url, "SHOP_TOKEN": SHOP_TOKEN}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def add_ticket(self, name, owner="customer-1", text="The parcel is late."):
        self.records["tickets"][name] = {
            "id": name,
            "customer_id": owner,
            "customer_email": f"{owner}@example.com",
            "text": text,
            "attachments": ["receipt-1"],
        }

    def add_payment(self, name, owner="customer-1", minor=10_000, charges=1, days_ago=1, currency="USD"):
        self.records["payments"][name] = {
            "id": name,
            "customer_id": owner,
            "currency": currency,
            "invoiced_minor": minor,
            "charges": [{"amount_minor": minor}] * charges,
            "refunded_minor": 0,
            "paid_at": (datetime.now(UTC) - timedelta(days=days_ago)).isoformat(timespec="seconds"),
        }

    def inject(self, pattern, fault, times=float("inf")):
        """Lets `fault` handle the next requests that match. Earlier faults are used up first."""
        with self._lock:
            self._faults.append({"pattern": pattern, "fault": fault, "left": times})

    def hold(self, pattern):
        """Stops the next request that matches at a gate."""
        gate = Gate()
        self.inject(pattern, gate, times=1)
        return gate

    def mend(self):
        with self._lock:
            self._faults.clear()

    def seen(self, pattern):
        return [request for request in self.requests if request.matches(pattern)]

    def await_more(self, pattern, count):
        wanted = len(self.seen(pattern)) + count
        until(lambda: len(self.seen(pattern)) >= wanted, f"{count} more of {pattern}")

    @property
    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    @property
    def paid_out(self):
        return sum(refund["amount_minor"] for refund in self.refunds.values())

    def receive(self, request):
        with self._lock:
            self.requests.append(request)
            for entry in self._faults:
                if entry["left"] > 0 and request.matches(entry["pattern"]):
                    entry["left"] -= 1
                    return entry["fault"]
        return lambda handler: handler.answer(*handler.carry_out())

    def carry_out(self, request):
        with self._lock:
            match request.method, [unquote(part) for part in request.path.split("/")[3:]]:
                case "GET", ["mail"]:
                    return 200, list(self.mail)
                case "GET", [kind, name]:
                    record = (self.records | {"refunds": self.refunds}).get(kind, {}).get(name)
                    return (200, dict(record)) if record else (404, {"error": "no such record"})
                case "POST", ["refunds"]:
                    if request.key not in self.refunds:
                        self.refunds[request.key] = request.body | {"id": request.key}
                        payment = self.records["payments"][request.body["payment_id"]]
                        payment["refunded_minor"] += request.body["amount_minor"]
                    return 201, self.refunds[request.key]
                case "POST", ["mail"]:
                    self.mail.append(request.body)
            return 200, {"ok": True}
