"""A mock shop on loopback. It enforces nothing, records every request, and misbehaves when told to."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from http.client import HTTPMessage
from urllib.parse import parse_qs, unquote

from .service import Service, ServiceHandler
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


class Handler(ServiceHandler):
    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = ServiceHandler.serve

    def parse(self, path, query, body):
        return Request(self.command, path, parse_qs(query), self.headers, json.loads(body or "null"))


class Shop(Service):
    """Every tenant finds the same records. `customer-2` owns those numbered 9, `customer-1` the rest."""

    def __init__(self):
        super().__init__(Handler)
        self.refunds, self.mail = {}, []
        self.records = {"tickets": {}, "payments": {}, "codes": {}}
        for number in range(1, 10):
            owner = "customer-2" if number == 9 else "customer-1"
            self.add_ticket(f"ticket-{number}", owner)
            self.add_payment(f"payment-{number}", owner)
        self.records["codes"] = {f"code-{n}": {"customer_id": f"customer-{n}"} for n in (1, 2)}
        self.environment = {"SHOP_URL": self.url, "SHOP_TOKEN": SHOP_TOKEN}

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
        self._inject(lambda request: request.matches(pattern), fault, times)

    def hold(self, pattern):
        """Stops the next request that matches at a gate."""
        return self._hold(lambda request: request.matches(pattern))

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
