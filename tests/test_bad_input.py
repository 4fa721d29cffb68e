"""Bad input from either side gets a clear answer, changes nothing and leaves the gateway up."""

import socket
from contextlib import ExitStack, suppress

import pytest
from harness import PATIENCE, Client, faults, problem, verdict

MALFORMED = {
    "not JSON": b"tool=refund",
    "cut short": b'{"tool": "list_mail"',
    "trailing text": b'{"tool": "list_mail"} {}',
    "not an object": b'["list_mail"]',
    "no tool": b"{}",
    "wrong type": b'{"tool": 7}',
    "unknown field": b'{"tool": "list_mail", "tenant": "globex"}',
    "not UTF-8": b'{"tool": "list_\xff"}',
    "lone surrogate": rb'{"tool": "save_draft", "arguments": {"text": "\ud800"}}',
    "duplicate key": b'{"tool": "list_mail", "tool": "refund"}',
    "nested duplicate": rb'{"tool": "save_draft", "arguments": {"text": "a", "t\u0065xt": "b"}}',
    "beyond 2^53": b'{"tool": "refund", "arguments": {"amount_minor": 9007199254740993}}',
    "beyond a double": b'{"tool": "refund", "arguments": {"amount_minor": 1e999}}',
    "NaN": b'{"tool": "refund", "arguments": {"amount_minor": NaN}}',
    "deep": b'{"tool": "save_draft", "arguments": {"text": %b%b}}' % (b"[" * 100_000, b"]" * 100_000),
}

UNREADABLE = {
    "hangs up": faults.drop_request,
    "not HTTP": faults.not_http,
    "not JSON": faults.answer(200, b"<html>Welcome</html>"),
    "cut off": faults.cut_off,
    "endless": faults.endless,
}


@pytest.fixture
def agent(acme, shop):
    """An agent in whose tenant nothing may change, and whose next sound call must work."""
    agent = acme.run()
    agent.pending = agent.refund()
    before, requests = acme.snapshot(), len(shop.requests)
    yield agent
    assert (acme.snapshot(), len(shop.requests)) == (before, requests)
    assert verdict(agent.read()) == "succeeded"


def test_malformed_calls_are_400(agent):
    for name, body in MALFORMED.items():
        assert problem(agent.send("POST", "/v1/actions", body)) == (400, "invalid_request"), name


def test_oversized_bodies_are_413(acme, agent):
    body = {"tool": "save_draft", "arguments": {"text": "x" * (2 << 20)}}
    assert problem(agent.send("POST", "/v1/actions", body))[0] == 413
    assert problem(acme.app.send("POST", "/v1/runs", body))[0] == 413


def test_other_routes_refuse_what_they_cannot_use(acme, agent):
    action = f"/v1/actions/{agent.pending['id']}"
    for client, method, path, body, status in [
        (acme.app, "POST", "/v1/runs", {"subject": ""}, 400),
        (acme.app, "POST", "/v1/runs", {"subject": "x" * 10_000}, 400),
        (acme.app, "POST", "/v1/runs", {"attributes": []}, 400),
        (acme.app, "POST", "/v1/runs", {"subjekt": "customer-1"}, 400),
        (acme.app, "POST", f"{action}/approve", {}, 400),
        (acme.app, "POST", f"{action}/resolve", {"outcome": "perhaps"}, 400),
        (acme.app, "GET", f"{action}?wait=-1", None, 400),
        (acme.app, "GET", f"{action}?wait=NaN", None, 400),
        (acme.app, "GET", "/v1/actions?status=fine", None, 400),
        (acme.app, "GET", "/v1/actions?limit=-1", None, 400),
        (acme.app, "GET", "/v1/actions?cursor=%27%3B--", None, 400),
        (acme.app, "GET", "/v1/tools?format=xml", None, 400),
        (acme.app, "GET", "/v1/actions/%00%ff", None, 404),
        (acme.app, "GET", "/v2/actions", None, 404),
        (acme.app, "DELETE", action, None, 405),
        (acme.admin, "POST", "/v1/keys", {"user": "a\nb", "roles": ["viewer"]}, 400),
        (acme.admin, "PUT", "/v1/members/member-1/roles/%00", None, 400),
    ]:
        assert problem(client.send(method, path, body))[0] == status, (method, path)


def test_wrong_credentials_are_401(acme, agent, gateway):
    headers = ["", "Bearer", "Bearer crk_", "Bearer " + "é" * 40, "Bearer " + "x" * 10_000]
    for right in (acme.app.credential, agent.credential):
        altered = right[:40] + ("0" if right[40] != "0" else "1") + right[41:]
        headers += [right, f"Basic {right}", f"Bearer {altered}", f"Bearer {right[:-1]}", f"Bearer {right}x"]
    for header in headers:
        response = Client(gateway, headers={"Authorization": header}).send("GET", "/v1/actions")
        assert problem(response) == (401, "unauthenticated"), header
        assert response.headers["WWW-Authenticate"] == "Bearer"


def test_broken_and_stalled_connections_hold_nobody_up(agent, gateway):
    head = f"POST /v1/actions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {agent.credential}\r\n".encode()
    unfinished = head + b'Content-Length: 99\r\n\r\n{"tool": "list_mail"}'
    garbage = [b"\x16\x03\x01\x00" * 50, head + b"X: " + b"y" * 200_000, head + b"Content-Length: -1\r\n\r\n"]
    with ExitStack() as stack:
        for payload in garbage + [head, unfinished] * 20:
            connection = stack.enter_context(
                socket.create_connection(("127.0.0.1", gateway.port()), PATIENCE)
            )
            with suppress(ConnectionError):
                connection.sendall(payload)
        assert Client(gateway).send("GET", "/readyz").status == 200


def test_awkward_text_is_kept_exactly(acme, shop):
    text = "nul \0, quote ', escape \x1b[2J, override \u202e, astral \U0001f4e6"
    done = acme.carry_out(acme.run(request=text).mail(text))
    assert done["arguments"]["text"] == shop.mail[0]["text"] == text
    assert acme.app.get(f"/v1/runs/{done['run']}")["request"] == text


@pytest.mark.parametrize("fault", UNREADABLE)
def test_an_unreadable_answer_is_neither_a_result_nor_a_fact(acme, shop, fault):
    shop.inject("GET *", UNREADABLE[fault])
    agent = acme.run()
    read = agent.call("list_mail")
    assert (read["status"], read.get("result")) == ("failed", None)
    assert verdict(agent.refund()) == "denied: facts_unavailable"
    shop.mend()
    assert verdict(agent.read()) == "succeeded"


def test_a_record_of_the_wrong_shape_is_nobodys(acme, shop):
    shapes = [None, "customer-1", {}, {"customer_id": None}, {"customer_id": {"id": "customer-1"}}]
    for body in [*shapes, b"[" * 100_000 + b"]" * 100_000]:
        shop.inject("GET *", faults.answer(200, body), times=2)
        agent = acme.run()
        assert agent.read()["status"] in ("denied", "failed")
        assert agent.refund()["status"] == "denied"


def test_a_backend_that_hangs_is_given_up_on(policy, start, shop):
    policy["backends"]["shop"]["timeout"] = "200ms"
    shop.inject("GET *", faults.hang)
    agent = start().run()
    assert (verdict(agent.read()), verdict(agent.refund())) == ("failed", "denied: facts_unavailable")


@pytest.mark.parametrize("fault", UNREADABLE)
def test_a_write_is_judged_by_its_status_line_alone(acme, shop, fault):
    shop.inject("POST *", UNREADABLE[fault])
    action = acme.run().mail()
    acme.approve(action)
    action = acme.reaches(action, "unknown" if fault in ("hangs up", "not HTTP") else "succeeded")
    assert (action.get("result"), len(shop.writes)) == (None, 1)


def test_an_unreadable_lookup_proves_nothing(acme, shop):
    shop.inject("POST *", faults.drop_request)
    shop.inject("GET */refunds/*", UNREADABLE["not JSON"])
    action = acme.run().refund()
    acme.approve(action)
    shop.await_more("GET */refunds/*", 2)
    assert (acme.status(action), len(shop.writes)) == ("unknown", 1)
