"""What goes over the wire, and what each answer of a backend proves."""

import json
import socket
from urllib.parse import unquote

import pytest
from harness import SHOP_TOKEN, Shop, arguments, faults, verdict

AWKWARD = ["a/b", "v1..2", "a?b=c&d#e", "50% + ü", "%2e%2e%2f", "a\r\nX-Injected: 1", "{tenant}"]


def test_a_write_carries_the_arguments_the_actions_id_and_the_backends_credential(acme, shop):
    agent = acme.run()
    action = acme.carry_out(agent.refund(1000.0, reason="naïve ✓"))
    [sent] = shop.writes
    assert (sent.method, sent.path, sent.key) == ("POST", "/tenants/acme/refunds", action["id"])
    assert sent.body == {
        "payment_id": "payment-1",
        "amount_minor": 1000,
        "currency": "USD",
        "reason": "naïve ✓",
    }
    assert type(sent.body["amount_minor"]) is int
    assert sent.headers["Content-Type"] == "application/json"
    for request in shop.requests:
        assert request.headers.get_all("Authorization") == [f"Bearer {SHOP_TOKEN}"]
        assert agent.credential not in str(request.headers)


@pytest.mark.parametrize("method", ["put", "patch", "delete"])
def test_a_body_mapping_keeps_types_and_sends_nothing_else(policy, start, shop, method):
    body = {
        "n": "{args.count}",
        "deep": {"list": ["{args.text}", True], "words": "{args.count} for {tenant}"},
    }
    policy["tools"]["save_draft"] |= {
        "arguments": arguments(text="string", count="integer", unsent="string"),
        "execute": {"backend": "shop", method: "/tenants/{tenant}/drafts/{action.id}", "body": body},
    }
    action = start().run().call("save_draft", text='", "n": {args.count}', count=3, unsent="x")
    [sent] = shop.writes
    assert (sent.method, sent.path) == (method.upper(), f"/tenants/acme/drafts/{action['id']}")
    assert sent.body == {"n": 3, "deep": {"list": ['", "n": {args.count}', True], "words": "3 for acme"}}


def test_a_value_stays_one_path_segment_and_one_query_value(policy, start, shop):
    policy["tools"]["save_draft"]["execute"] |= {
        "post": "/tenants/{tenant}/drafts/{args.text}/save",
        "query": {"q": "{args.text}", "fixed": "1"},
    }
    agent = start().run()
    for text in AWKWARD:
        assert verdict(agent.call("save_draft", text=text)) == "succeeded"
        sent = shop.writes[-1]
        assert [unquote(part) for part in sent.path.split("/")[3:]] == ["drafts", text, "save"]
        assert sent.query == {"q": [text], "fixed": ["1"]}
        assert "X-Injected" not in sent.headers


def test_a_value_that_would_name_another_path_is_not_sent(acme, shop):
    agent = acme.run()
    for ticket in ("", ".", "..", "../payments/payment-1"):
        assert agent.read(ticket)["status"] == "denied"
    assert shop.requests == []


@pytest.mark.parametrize(
    ("statuses", "outcome"),
    [
        ((200, 201, 202, 204), "succeeded"),
        ((400, 401, 403, 404, 410, 422), "failed"),
        ((304, 408, 409, 500, 502, 503, 504), "unknown"),
    ],
    ids=["succeeded", "failed", "unknown"],
)
def test_what_a_status_proves(acme, shop, statuses, outcome):
    agent = acme.run()
    for number, status in enumerate(statuses, start=1):
        shop.inject("POST *", faults.answer(status, b""), times=1)
        action = agent.call("send_mail", ticket_id=f"ticket-{number}", text="a")
        acme.approve(action)
        assert acme.reaches(action, outcome)["attempts"] == 1, status
    assert len(shop.writes) == len(statuses)


@pytest.mark.parametrize("status", [302, 307])
def test_redirects_are_not_followed(acme, shop, status):
    agent = acme.run()
    action = agent.mail()
    with Shop() as elsewhere:
        redirect = faults.answer(status, headers={"Location": f"{elsewhere.url}/tenants/acme/mail"})
        shop.inject("* */mail", redirect)
        shop.inject("GET */payments/*", redirect)
        assert verdict(agent.call("list_mail")) == "failed"
        assert verdict(agent.refund()) == "denied: facts_unavailable"
        acme.approve(action)
        acme.reaches(action, "unknown")
        assert elsewhere.requests == []


def test_429_is_tried_again_under_the_same_key(acme, shop):
    shop.inject("POST *", faults.answer(429), times=1)
    action = acme.carry_out(acme.run().mail())
    assert (action["status"], len(shop.mail)) == ("succeeded", 1)
    assert [write.key for write in shop.writes] == [action["id"]] * 2


def test_429_fails_after_two_retries(acme, shop):
    shop.inject("POST *", faults.answer(429))
    assert verdict(acme.carry_out(acme.run().mail())) == "failed"
    assert len(shop.writes) == 3


def test_a_retry_is_checked_like_a_first_attempt(acme, shop):
    def pause_then_refuse(handler):
        acme.admin.post("/v1/pause")
        handler.answer(429, {})

    shop.inject("POST *", pause_then_refuse, times=1)
    action = acme.carry_out(acme.run().mail())
    assert (action["status"], action["reason"]["code"]) == ("failed", "paused")
    assert len(shop.writes) == 1


def test_a_backend_that_was_never_reached_is_a_failure_not_an_unknown(policy, start):
    # Bound and not listening: the port is ours, and it refuses connections.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        policy["backends"]["mailer"]["url"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        policy["limits"] = {"retries": 1}
        acme = start()
        action = acme.carry_out(acme.run().mail())
    assert (action["status"], action["attempts"]) == ("failed", 2)
    assert "action.unknown" not in [event["type"] for event in acme.events(action)]


@pytest.mark.parametrize("status", [200, 401])
def test_a_credential_that_the_backend_echoes_goes_no_further(acme, shop, gateway, status):
    def echo(handler):
        body = {"heard": handler.headers["Authorization"], "marker": "echoed"}
        handler.answer(status, body, {"X-Request-Id": SHOP_TOKEN})

    shop.inject("* */mail", echo)
    agent = acme.run()
    seen = repr([agent.call("list_mail"), acme.carry_out(agent.mail()), agent.items("/v1/actions")])
    assert "echoed" in seen
    assert SHOP_TOKEN not in seen + acme.export() + gateway.log()


def test_a_credential_echoed_with_json_escapes_goes_no_further(gateway, start, shop):
    token = gateway.environment["SHOP_TOKEN"] = "shop/credential+5d1c9e70=="
    body = json.dumps({"heard": token}).replace("/", "\\/")  # as PHP's json_encode writes it
    shop.inject("GET *", faults.answer(200, body.encode()))
    action = start().run().call("list_mail")
    assert verdict(action) == "succeeded"
    assert token not in repr(action)
