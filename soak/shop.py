"""A backend that pays whatever it is sent, as often as it is sent, and keeps its own record."""

import json
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

PAYMENT_MINOR = 10_000
LOST_REQUESTS = 0.03
LOST_REPLIES = 0.05


@dataclass
class Payment:
    id: str
    customer_id: str
    amount_minor: int = PAYMENT_MINOR
    refunded_minor: int = 0


@dataclass(frozen=True)
class Effect:
    tenant: str
    action: str
    payment_id: str
    amount_minor: int


class Shop(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.dice = random.Random(f"{seed}/shop")
        self.changed = threading.Condition()
        self.payments: dict[tuple[str, str], Payment] = {}
        self.effects: list[Effect] = []
        self.latest: dict[tuple[str, str], Effect] = {}
        self.unanswered: Counter[str] = Counter()
        self.is_holding = False

    def sell(self, tenant: str, customer: str) -> str:
        with self.changed:
            payment = Payment(f"payment-{len(self.payments) + 1}", customer)
            self.payments[tenant, payment.id] = payment
        return payment.id

    def look_up(self, tenant: str, kind: str, name: str) -> dict[str, Any] | None:
        with self.changed:
            record = (self.payments if kind == "payments" else self.latest).get((tenant, name))
            return None if record is None else asdict(record)

    def refund(self, sender: str, effect: Effect) -> bool:
        """False if the sender is to get no reply."""
        with self.changed:
            luck, before, after = self.dice.random(), self.dice.uniform(0, 0.03), self.dice.uniform(0, 0.03)
            self.unanswered[sender] += 1
            self.changed.notify_all()
        time.sleep(before)
        if luck >= LOST_REQUESTS:
            self.pay(effect)
        time.sleep(after)
        with self.changed:
            self.changed.wait_for(lambda: not self.is_holding)
            self.unanswered[sender] -= 1
        return luck >= LOST_REQUESTS + LOST_REPLIES

    def pay(self, effect: Effect) -> None:
        with self.changed:
            self.effects.append(effect)
            self.latest[effect.tenant, effect.action] = effect
            if payment := self.payments.get((effect.tenant, effect.payment_id)):
                payment.refunded_minor += effect.amount_minor
            self.changed.notify_all()

    def await_effects(self, count: int, seconds: float) -> bool:
        with self.changed:
            return self.changed.wait_for(lambda: len(self.effects) >= count, seconds)

    @contextmanager
    def holding_replies(self, patience: float) -> Iterator[list[str]]:
        """Yields the gateways that are mid-send, after waiting up to `patience` for one. They stay so."""
        try:
            with self.changed:
                self.is_holding = True
                self.changed.wait_for(self.unanswered.total, patience)
                senders = sorted(+self.unanswered)
            yield senders
        finally:
            with self.changed:
                self.is_holding = False
                self.changed.notify_all()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Killed gateways break connections all the time.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Shop

    def do_GET(self) -> None:
        _, tenant, kind, name = self.path.split("/")
        record = self.server.look_up(tenant, kind, name)
        self.reply(404 if record is None else 200, record)

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if not body or len(body) < length:
            raise ConnectionError("the sender died mid-request")
        effect = Effect(self.path.split("/")[1], self.headers["Idempotency-Key"], **json.loads(body))
        if self.server.refund(self.headers["X-Gateway"], effect):
            self.reply(200, asdict(effect))
        else:
            self.close_connection = True

    def reply(self, status: int, record: object) -> None:
        body = json.dumps(record).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
