"""A fake of Stripe's payments and refunds, on loopback. It is not Stripe, and no live account was seen.

It follows Stripe's documentation and the source of the official SDK, which `test_stripe_fake.py` runs against
it. The wording of its errors is its own, and so is their status where the documentation gives none.
"""

import itertools
import json
import re
from copy import deepcopy
from dataclasses import dataclass, field
from http.client import HTTPMessage
from urllib.parse import parse_qsl, unquote

from .faults import Gate
from .policy import arguments
from .service import Service, ServiceHandler
from .waiting import PATIENCE, until

VERSION = "2026-12-16.endive"
DAY = 86_400
# The fake's clock stands here, at 2027-01-01T00:00:00Z, until a test moves it.
EPOCH = 1_798_761_600

PLATFORM, CONNECTED, STRANGER = "acct_platform", "acct_connected", "acct_stranger"
KEY, READ_ONLY_KEY, STRANGER_KEY = "sk_test_fake_7f3a91", "rk_test_fake_52c0de", "sk_test_fake_b86e04"
ACCOUNT_OF_KEY = {KEY: PLATFORM, READ_ONLY_KEY: PLATFORM, STRANGER_KEY: STRANGER}
CLIENT_SECRET = "_secret_fake_c41d77"
CUSTOMER = "cus_1"

# What an amount must be a multiple of, in Stripe's units.
STEPS = {"isk": 100, "ugx": 100} | dict.fromkeys(["bhd", "jod", "kwd", "omr", "tnd"], 10)
REASONS = {"duplicate", "fraudulent", "requested_by_customer"}
FLAGS = {"refund_application_fee", "reverse_transfer"}
REFUND_PARAMETERS = {
    "charge",
    "payment_intent",
    "amount",
    "reason",
    "metadata",
    "instructions_email",
    "expand",
}
LIST_PARAMETERS = {"charge", "payment_intent", "limit", "starting_after"}
EXPANDABLE = {
    "charge": {"payment_intent"},
    "payment_intent": {"latest_charge"},
    "refund": {"charge", "payment_intent"},
}

# The kinds of request that a fault can be put on.
SEND, LIST, FETCH = "send", "list", "fetch"


@dataclass
class Request:
    method: str
    path: str
    text: str  # The body of a POST, or else the query.
    headers: HTTPMessage
    reply: "Reply | None" = None

    @property
    def form(self):
        return dict(parse_qsl(self.text, keep_blank_values=True))

    @property
    def parameters(self):
        """The form with `metadata[name]` and `expand[]` or `expand[0]` unfolded."""
        unfolded = {}
        for name, value in parse_qsl(self.text, keep_blank_values=True):
            if re.fullmatch(r"expand\[\d*\]", name):
                unfolded.setdefault("expand", []).append(value)
            elif inner := re.fullmatch(r"metadata\[([^][]+)\]", name):
                unfolded.setdefault("metadata", {})[inner[1]] = value
            else:
                unfolded[name] = value
        return unfolded

    @property
    def kind(self):
        return SEND if self.method != "GET" else LIST if self.path == "/v1/refunds" else FETCH

    @property
    def key(self):
        return self.headers["Idempotency-Key"]

    def matches(self, kind, charge):
        return self.kind == kind and charge in (None, self.form.get("charge"))


@dataclass
class Reply:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


class Refused(Exception):
    def __init__(self, *details, **more):
        self.reply = error(*details, **more)


def error(status, message="Scripted.", code=None, kind=None, param=None, retry=None):
    kind = kind or (
        "card_error" if status == 402 else "api_error" if status >= 500 else "invalid_request_error"
    )
    details = {"type": kind, "code": code, "param": param, "message": f"{message} (fake Stripe)"}
    headers = {} if retry is None else {"Stripe-Should-Retry": json.dumps(retry)}
    return Reply(status, {"error": {name: value for name, value in details.items() if value}}, headers)


@dataclass
class UsedKey:
    request: tuple
    since: int
    reply: Reply | None = None  # None while the request runs.


class Handler(ServiceHandler):
    """Its answers are each one `Reply`."""

    server_version = "FakeStripe"
    do_GET = do_POST = do_DELETE = ServiceHandler.serve

    def parse(self, path, query, body):
        return Request(self.command, path, query if self.command == "GET" else body.decode(), self.headers)

    def behave(self):
        self.answer(self.carry_out())

    def carry_out(self, execute=None):
        return self.service.carry_out(self.seen, execute)

    def answer(self, reply):
        self.seen.reply = reply
        usual = {
            "Content-Type": "application/json",
            "Request-Id": self.service.new_id("req"),
            "Stripe-Version": VERSION,
        }
        super().answer(reply.status, reply.body, usual | reply.headers)


# Faults. Each takes the handler of one request.


def answer(reply):
    """Answers before execution begins, so nothing is done or stored."""
    return lambda handler: handler.answer(reply)


def stored(reply):
    """Answers after execution began, so the key replays it. No refund is made."""
    return lambda handler: handler.answer(handler.carry_out(lambda refund: reply))


def effect_then(reply):
    """Makes and stores the refund, but the caller gets `reply`, as from a proxy on the way."""

    def fault(handler):
        handler.carry_out()
        handler.answer(reply)

    return fault


def lost_request(handler):
    """Hangs up before the effect."""


def lost_reply(handler):
    handler.carry_out()


def hang(handler):
    handler.service.closing.wait()


def effect_then_hang(handler):
    handler.carry_out()
    hang(handler)


INTERNAL_ERROR = error(500, "Something went wrong.", retry=False)
stored_500 = stored(INTERNAL_ERROR)
rate_limited = answer(error(429, "Too many requests.", "rate_limit"))
lock_timeout = answer(error(429, "The object is locked.", "lock_timeout", retry=True))
failed_dependency = answer(error(424, "A dependency failed.", kind="api_error"))


class LateEffect:
    """A stored 500 whose refund is made after all, at `complete()`. The stored reply stays."""

    def __call__(self, handler):
        def postpone(refund):
            self.complete = refund
            return INTERNAL_ERROR

        handler.answer(handler.carry_out(postpone))


class Running(Gate):
    """Keeps a request in mid-execution, with its key in use, until the `with` block ends."""

    def __call__(self, handler):
        def slowly(refund):
            self._arrived.set()
            self._opened.wait(PATIENCE)
            return refund()

        handler.answer(handler.carry_out(slowly))


class FakeStripe(Service):
    """Starts with one payment of 100 USD by `CUSTOMER`: the intent `pi_1` and its charge `ch_1`."""

    def __init__(self):
        super().__init__(Handler)
        self.now = EPOCH
        self.objects, self.blocked = {}, set()
        self._accounts, self._keys, self._first_states = {}, {}, {}
        self._numbers = itertools.count(1)
        self.pay("1")

    # Setting the scene.

    def pay(self, name, amount=10_000, currency="usd", customer=CUSTOMER, account=PLATFORM, **charge):
        """Adds `pi_<name>` and its charge `ch_<name>`, whose id it returns. `charge` overrides its fields."""
        intent = self.add_intent(f"pi_{name}", amount, currency, customer, account)
        made = self.add_charge(f"ch_{name}", amount, currency, customer, account, **charge)
        made["payment_intent"] = intent["id"]
        intent |= {
            "latest_charge": made["id"],
            "status": "succeeded",
            "amount_received": made["amount_captured"],
        }
        return made["id"]

    def add_intent(self, name, amount=10_000, currency="usd", customer=CUSTOMER, account=PLATFORM):
        """An intent that nobody has paid yet."""
        own = {
            "status": "requires_payment_method",
            "amount_received": 0,
            "latest_charge": None,
            "client_secret": name + CLIENT_SECRET,
        }
        return self._add_payment("payment_intent", name, amount, currency, customer, account, own)

    def add_charge(self, name, amount=10_000, currency="usd", customer=CUSTOMER, account=PLATFORM, **fields):
        """A charge without an intent."""
        own = {
            "status": "succeeded",
            "paid": True,
            "captured": True,
            "amount_captured": amount,
            "amount_refunded": 0,
            "refunded": False,
            "disputed": False,
            "payment_intent": None,
            "payment_method": f"pm_of_{customer}",
            "receipt_email": f"{customer}@example.com",
        }
        return self._add_payment("charge", name, amount, currency, customer, account, own | fields)

    def _add_payment(self, kind, name, amount, currency, customer, account, own):
        common = {"amount": amount, "currency": currency, "customer": customer, "livemode": False}
        return self._add(kind, name, account, common | {"description": None, "metadata": {}} | own)

    def _add(self, kind, name, account, fields):
        with self._lock:
            self._accounts[name] = account
            self.objects[name] = {"id": name, "object": kind, "created": self.now} | fields
            return self.objects[name]

    def add_refund(self, charge, amount, **parameters):
        """A refund that somebody else made, say in the dashboard."""
        return self._refund(self.objects[charge], parameters | {"amount": amount}).body

    def refunds_begin_as(self, charge, status, **reasons):
        self._first_states[charge] = {"status": status} | reasons

    def settle(self, refund, status, **reasons):
        with self._lock:
            refund = self.objects[refund["id"]]
            refund |= {"status": status, "pending_reason": None} | reasons
            self._add_up(self.objects[refund["charge"]])

    def inject(self, kind, fault, times=float("inf"), charge=None):
        """Lets `fault` handle the next requests of a kind. Earlier faults are used up first."""
        self._inject(lambda request: request.matches(kind, charge), fault, times)
        return fault

    # Looking at what happened.

    def seen(self, kind, charge=None):
        return [request for request in self.requests if request.matches(kind, charge)]

    def await_more(self, kind, count, charge=None):
        wanted = len(self.seen(kind, charge)) + count
        until(lambda: len(self.seen(kind, charge)) >= wanted, f"{count} more of {kind}")

    def refunds(self, charge=None):
        """Oldest first."""
        with self._lock:
            refunds = [each for each in self.objects.values() if each["object"] == "refund"]
        return [each for each in refunds if charge in (None, each["charge"])]

    def amounts(self, charge=None):
        return [refund["amount"] for refund in self.refunds(charge)]

    # The service.

    def new_id(self, prefix):
        return f"{prefix}_fake{next(self._numbers)}"

    def carry_out(self, request, execute=None):
        """`execute` stands in for the execution of a refund, and is given the function that makes it."""
        try:
            account = self._authenticate(request)
            if (request.method, request.path) == ("POST", "/v1/refunds"):
                return self._create(request, account, execute or (lambda refund: refund()))
            with self._lock:
                return Reply(200, deepcopy(self._read(request, account)))
        except Refused as refused:
            return refused.reply

    def _authenticate(self, request):
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        # As Stripe does, these errors show both ends of the key.
        masked = f"{key[:8]}****{key[-4:]}"
        if scheme != "Bearer" or key not in ACCOUNT_OF_KEY:
            raise Refused(401, f"Invalid API key provided: {masked}")
        own = ACCOUNT_OF_KEY[key]
        account = request.headers.get("Stripe-Account", own)
        if account != own and (own, account) != (PLATFORM, CONNECTED):
            raise Refused(403, f"The key {masked} has no access to {account}.", "account_invalid")
        if key == READ_ONLY_KEY and request.method != "GET":
            raise Refused(403, f"The key {masked} may not write refunds.")
        if request.headers.get("Stripe-Version", VERSION) != VERSION:
            raise Refused(400, f"Only the version {VERSION} is faked.")
        return account

    def _find(self, kind, name, account, status=404):
        if self._accounts.get(name) != account or self.objects[name]["object"] != kind:
            raise Refused(status, f"No such {kind}: '{name}'", "resource_missing", param=kind)
        return self.objects[name]

    def _expanded(self, found, parameters):
        names = parameters.get("expand", [])
        if unknown := set(names) - EXPANDABLE[found["object"]]:
            raise Refused(400, f"This property cannot be expanded: {min(unknown)}", param="expand")
        return found | {name: self.objects.get(found[name]) for name in names}

    def _read(self, request, account):
        parameters = request.parameters
        match request.method, [unquote(part) for part in request.path.split("/")]:
            case "GET", ["", "v1", "charges" | "payment_intents" | "refunds" as kinds, name]:
                allow_only({"expand"}, parameters)
                return self._expanded(self._find(kinds.removesuffix("s"), name, account), parameters)
            case "GET", ["", "v1", "refunds"]:
                return self._list(parameters, account)
        raise Refused(404, f"Unrecognized request URL ({request.method}: {request.path}).")

    def _list(self, parameters, account):
        allow_only(LIST_PARAMETERS, parameters)
        limit = whole_number("limit", parameters.get("limit", "10"), most=100)
        refunds = [each for each in reversed(self.refunds()) if self._accounts[each["id"]] == account]
        if "starting_after" in parameters:
            last = self._find("refund", parameters["starting_after"], account, 400)
            refunds = refunds[refunds.index(last) + 1 :]
        for kind in parameters.keys() & {"charge", "payment_intent"}:
            name = self._find(kind, parameters[kind], account)["id"]
            refunds = [each for each in refunds if each[kind] == name]
        return {
            "object": "list",
            "url": "/v1/refunds",
            "data": refunds[:limit],
            "has_more": len(refunds) > limit,
        }

    def _create(self, request, account, execute):
        parameters = refund_parameters(request)
        used = UsedKey((request.path, sorted(request.form.items())), self.now)
        with self._lock:
            earlier = self._keys.get((account, request.key))
            if earlier and self.now - earlier.since < DAY:
                return replay(earlier, used)
            if request.key:
                self._keys[account, request.key] = used

        def refund():
            try:
                return self._refund(self._charge_to_refund(parameters, account), parameters)
            except Refused as refused:
                return refused.reply

        used.reply = execute(refund)
        return used.reply

    def _charge_to_refund(self, parameters, account):
        if "charge" in parameters:
            return self._find("charge", parameters["charge"], account)
        intent = self._find("payment_intent", parameters["payment_intent"], account)
        if not intent["latest_charge"]:
            raise Refused(400, f"{intent['id']} has no successful charge to refund.")
        return self.objects[intent["latest_charge"]]

    def _refund(self, charge, parameters):
        with self._lock:
            left = charge["amount_captured"] - charge["amount_refunded"]
            amount = parameters.get("amount", left)
            if charge["disputed"]:
                raise Refused(400, f"{charge['id']} is disputed.", "charge_disputed")
            if not charge["amount_captured"]:
                raise Refused(400, f"Nothing of {charge['id']} was captured.", "charge_not_refundable")
            if not left:
                raise Refused(400, f"{charge['id']} has already been refunded.", "charge_already_refunded")
            if amount > left:
                raise Refused(400, f"The amount is greater than the {left} that remain.", param="amount")
            if amount % (step := STEPS.get(charge["currency"], 1)):
                raise Refused(400, f"The amount must be a multiple of {step}.", param="amount")

            fields = {
                "amount": amount,
                "currency": charge["currency"],
                "charge": charge["id"],
                "payment_intent": charge["payment_intent"],
                "metadata": parameters.get("metadata", {}),
                "reason": parameters.get("reason"),
                "instructions_email": parameters.get("instructions_email"),
                "status": "succeeded",
            } | self._first_states.get(charge["id"], {})
            refund = self._add("refund", self.new_id("re"), self._accounts[charge["id"]], fields)
            self._add_up(charge)
            if refund["reason"] == "fraudulent":
                self.blocked |= {charge["payment_method"], charge["receipt_email"]}
            return Reply(200, deepcopy(self._expanded(refund, parameters)))

    def _add_up(self, charge):
        standing = [
            each for each in self.refunds(charge["id"]) if each["status"] not in ("failed", "canceled")
        ]
        charge["amount_refunded"] = sum(each["amount"] for each in standing)
        charge["refunded"] = charge["amount_refunded"] == charge["amount_captured"]

    # A gateway in front of it.

    def policy(self, gateway):
        """A policy whose one backend is this fake. The time-out is long, so a busy machine never meets it."""
        gateway.environment["STRIPE_KEY"] = KEY
        payment = {"backend": "stripe", "payment": "{args.payment_id}", "owner": "customer"}
        backend = {"type": "stripe", "url": self.url, "key": "${STRIPE_KEY}", "timeout": "40s"}
        return {
            "version": 1,
            "limits": {"run": {"tool_calls": 500}},
            "backends": {"stripe": backend | {"tenants": ["acme"], "caps": {"max": "500 USD", "per": "day"}}},
            "tools": {
                "get_payment": {
                    "effect": "read",
                    "arguments": arguments(payment_id="string"),
                    "execute": dict(payment),
                },
                "refund": {
                    "arguments": arguments(payment_id="string", amount_minor="integer"),
                    "facts": {"payment": dict(payment)},
                    "amount": {"minor": "args.amount_minor", "currency": "payment.currency"},
                    "execute": {"backend": "stripe", "refund": "payment", "reason": "requested_by_customer"},
                },
            },
        }


def allow_only(names, parameters):
    if unknown := parameters.keys() - names:
        raise Refused(400, f"Unknown parameter: {min(unknown)}", "parameter_unknown", param=min(unknown))


def whole_number(name, text, most=99_999_999):
    if not re.fullmatch(r"[0-9]+", text) or not 1 <= int(text) <= most:
        raise Refused(400, f"{name} must be from 1 to {most}.", "parameter_invalid_integer", param=name)
    return int(text)


def refund_parameters(request):
    """Validation comes before execution, so what it refuses is not stored under the key."""
    if request.headers.get_content_type() != "application/x-www-form-urlencoded":
        raise Refused(400, "The body must be form-encoded.")
    if len(request.key or "") > 255:
        raise Refused(400, "An idempotency key has at most 255 characters.")
    parameters = request.parameters
    allow_only(REFUND_PARAMETERS | FLAGS, parameters)
    if len(parameters.keys() & {"charge", "payment_intent"}) != 1:
        raise Refused(400, "Give either charge or payment_intent.", "parameter_missing")
    if parameters.get("reason", "duplicate") not in REASONS:
        raise Refused(400, "Invalid reason.", param="reason")
    for flag in FLAGS:
        if parameters.get(flag, "true") not in ("true", "false"):
            raise Refused(400, "Invalid boolean.", param=flag)
    if "amount" in parameters:
        parameters["amount"] = whole_number("amount", parameters["amount"])
    return parameters


def replay(earlier, again):
    if earlier.request != again.request:
        return error(400, "This key was used with other parameters.", kind="idempotency_error")
    if not earlier.reply:
        return error(409, "A request with this key is still running.", "idempotency_key_in_use")
    reply = earlier.reply
    return Reply(reply.status, reply.body, reply.headers | {"Idempotent-Replayed": "true"})


def refund(agent, amount=1000, payment="pi_1", **more):
    return agent.call("refund", payment_id=payment, amount_minor=amount, **more)


def get_payment(agent, payment="pi_1"):
    return agent.call("get_payment", payment_id=payment)
