"""The parts of the Python library that need no gateway."""

import inspect
import json
import pickle
from datetime import UTC, datetime, timedelta
from typing import Any, get_type_hints

import httpx2
import pytest
from checkrein import AsyncCheckrein, AsyncRun, Checkrein, CheckreinError, Run, WebhookError, verify_webhook
from harness.webhooks import secret
from standardwebhooks import Webhook

BODY = '{"type": "action.approved", "data": {"tool": "é"}}'
URL = "http://127.0.0.1:8700"


def signed(*secrets, age=0):
    at = datetime.now(UTC) - timedelta(seconds=age)
    signatures = " ".join(Webhook(each).sign("msg_1", at, BODY) for each in secrets)
    return {
        "Webhook-Id": "msg_1",
        "Webhook-Timestamp": str(int(at.timestamp())),
        "Webhook-Signature": signatures,
    }


def test_what_the_official_library_signs_is_accepted():
    old, new = secret("a"), secret("b", 25)
    assert verify_webhook(old, signed(old), BODY) == json.loads(BODY)
    assert verify_webhook(new, signed(old, new), BODY.encode())
    assert verify_webhook([old, new], signed(new), BODY)
    assert verify_webhook(old, signed(old, age=3600), BODY, tolerance=7200)


@pytest.mark.parametrize(
    "change",
    [
        {"Webhook-Id": "msg_2"},
        {"Webhook-Id": ""},
        {"Webhook-Timestamp": "nan"},
        {"Webhook-Timestamp": "9" * 5000},
        {"Webhook-Signature": ""},
        {"Webhook-Signature": "v1,"},
        {"Webhook-Signature": "v1,é"},
    ],
)
def test_a_changed_header_is_refused(change):
    with pytest.raises(WebhookError):
        verify_webhook(secret("a"), signed(secret("a")) | change, BODY)


def test_another_secret_body_time_or_version_is_refused():
    ours = secret("a")
    other_version = {name: value.replace("v1,", "v2,") for name, value in signed(ours).items()}
    cases = [(signed(secret("b")), BODY), (signed(ours), BODY + " "), (other_version, BODY), ({}, BODY)]
    for headers, body in [*cases, (signed(ours, age=400), BODY), (signed(ours, age=-400), BODY)]:
        with pytest.raises(WebhookError):
            verify_webhook(ours, headers, body)
    for weak in ("", "whsec_", "whsec_!"):
        with pytest.raises(ValueError, match="24 bytes"):
            verify_webhook(weak, signed(ours), BODY)


@pytest.mark.parametrize("client", [Checkrein, AsyncCheckrein])
def test_a_guarded_function_keeps_its_name_docstring_and_parameters(client):
    def refund(order_id: str, *, amount_minor: "int" = 1) -> bool:
        """Refund an order."""

    guarded = client(URL, "key").tool(name="pay_back")(refund)
    assert (guarded.__name__, guarded.__doc__) == ("refund", "Refund an order.")
    assert inspect.signature(guarded).parameters == inspect.signature(refund).parameters
    assert get_type_hints(guarded) == {"order_id": str, "amount_minor": int, "return": dict[str, Any]}
    assert get_type_hints(refund)["return"] is bool
    assert inspect.iscoroutinefunction(guarded) == (client is AsyncCheckrein)


def test_a_function_that_cannot_be_guarded_is_refused_at_once():
    async def waits(): ...

    def yields():
        yield

    guard = Checkrein(URL, "key")
    for function in (waits, yields, lambda *numbers: 0, lambda number, /: 0):
        with pytest.raises(TypeError):
            guard.tool(function)
    guard.tool(lambda: 1, name="one")
    with pytest.raises(ValueError, match="already"):
        guard.tool(lambda: 2, name="one")


def test_both_clients_have_the_same_methods():
    def methods(kind):
        public = (name for name in dir(kind) if not name.startswith("_") and callable(getattr(kind, name)))
        return {name: inspect.signature(getattr(kind, name)).parameters for name in public}

    assert (methods(Checkrein), methods(Run)) == (methods(AsyncCheckrein), methods(AsyncRun))


@pytest.mark.parametrize(
    ("url", "key"),
    [(URL, "hunter2\nX: y"), (URL, ""), ("http://me:hunter2@127.0.0.1", "key"), ("hunter2", "key")],
)
def test_a_malformed_key_or_address_is_refused_without_being_quoted(url, key):
    with pytest.raises(ValueError) as error:
        Checkrein(url, key)
    assert "hunter2" not in repr(error.value)


def answering(answer):
    return Checkrein(URL, "key", http=httpx2.Client(transport=httpx2.MockTransport(answer)))


def test_a_redirect_is_an_error_and_errors_can_cross_processes():
    with pytest.raises(CheckreinError) as error:
        answering(lambda _: httpx2.Response(307, headers={"Location": "/elsewhere"})).start_run()
    copy = pickle.loads(pickle.dumps(error.value))
    assert (copy.status, copy.code) == (307, "bad_response")


def test_facts_are_kept_under_one_lease_dropped_under_the_next_and_not_sought_for_ever():
    def answer(request):
        if request.method == "GET":
            action = dict.fromkeys(("id", "run", "tool", "effect", "message", "hash"), "a")
            return httpx2.Response(200, json=action | {"status": "approved", "hosted": True})
        sent.append(json.loads(request.content))
        lookups = [{"id": str(len(sent)), "call": "one", "arguments": {}}]
        return httpx2.Response(
            409, json={"code": "facts_needed", "lookups": lookups, "lease": len(sent) // 3}
        )

    sent, guard = [], answering(answer)
    guard.fact(lambda: 1, name="one")
    with pytest.raises(CheckreinError, match="30 rounds"):
        guard.resume("a")
    rounds = [(each.get("lease"), list(each.get("facts", ()))) for each in sent]
    assert (rounds[:4], len(rounds)) == ([(None, []), (0, ["1"]), (0, ["1", "2"]), (1, ["3"])], 30)
