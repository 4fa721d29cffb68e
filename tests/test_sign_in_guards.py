"""What guards the console's door: CSRF checks, security headers and limits on failed attempts."""

import pytest
from harness import Client, problem, verdict
from harness.api import exchange
from harness.session import PUBLIC_URL, SIGN_IN, Visitor, elements, login, signed_in

FOREIGN = [
    {"Origin": "https://elsewhere.invalid", "Sec-Fetch-Site": None},
    {"Origin": f"{PUBLIC_URL}.elsewhere.invalid", "Sec-Fetch-Site": None},
    {"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": None},
    {"Origin": "null", "Sec-Fetch-Site": None},
    {"Origin": "https://elsewhere.invalid"},
    {"Sec-Fetch-Site": "cross-site"},
    {"Sec-Fetch-Site": "same-site"},
    {"Sec-Fetch-Site": "none"},
]


def attempt(gateway, token, forwarded_for=None):
    """Signs in at the first gateway, since each counts for itself."""
    return Visitor(gateway, port=gateway.ports[0], headers={"X-Forwarded-For": forwarded_for}).sign_in(token)


def call(gateway, credential, forwarded_for="192.0.2.1"):
    headers = Client(gateway, credential, {"X-Forwarded-For": forwarded_for}).headers
    return exchange(gateway.ports[0], "GET", "/v1/runs", headers=headers)


def test_a_change_needs_this_sessions_csrf_token(acme, gateway):
    visitor, other = (signed_in(gateway, acme.approver.credential) for _ in range(2))
    action, own = acme.run().refund(), visitor.csrf()
    paths = [f"/console/actions/{action['id']}/{verb}" for verb in ("approve", "reject")]
    for path in (*paths, "/console/sign-out"):
        for form in [{}, *({"csrf": each} for each in ("", own[:-1], other.csrf(), visitor.session))]:
            assert visitor.send("POST", path, form | {"hash": action["hash"]}).status == 403, (path, form)
    visitor.get(f"{paths[0]}?csrf={own}&hash={action['hash']}")
    Visitor(gateway).send("POST", paths[0], {"csrf": own, "hash": action["hash"]})
    assert acme.status(action) == "pending"
    visitor.approve(action)
    assert verdict(acme.ended(action)) == "succeeded"


@pytest.mark.parametrize("public_url", [None, PUBLIC_URL])
def test_a_change_must_come_from_the_consoles_own_origin(policy, start, gateway, public_url):
    policy |= {"public_url": public_url} if public_url else {}
    acme = start()
    visitor, action = signed_in(gateway, acme.approver.credential, public_url=public_url), acme.run().refund()
    path, form = f"/console/actions/{action['id']}/approve", {"csrf": visitor.csrf(), "hash": action["hash"]}
    for headers in FOREIGN:
        assert visitor.send("POST", path, form, headers).status == 403, headers
    assert acme.status(action) == "pending"
    # Browsers send no Sec-Fetch-Site over plain HTTP.
    visitor.send("POST", path, form, {"Sec-Fetch-Site": None})
    assert verdict(acme.ended(action)) == "succeeded"


def test_another_site_cannot_sign_a_visitor_in(acme, gateway):
    visitor, token = Visitor(gateway), login(acme, "admin-1")
    for headers in FOREIGN:
        assert visitor.send("POST", SIGN_IN, {"token": token}, headers).status == 403, headers
    assert visitor.cookies == {}
    assert visitor.sign_in(token).status == 303


def test_every_kind_of_response_has_the_security_headers(acme, gateway):
    action, stranger = acme.run().refund(), Visitor(gateway, port=gateway.ports[0])
    visitor = signed_in(gateway, acme.approver.credential)
    inbox = visitor.get("/console")
    pages = [
        (200, inbox),
        (200, visitor.get(f"/console/actions/{action['id']}")),
        (200, stranger.get(SIGN_IN)),
        (200, stranger.get(f"{SIGN_IN}?token={login(acme)}")),
        (303, stranger.get("/console")),
        (303, Visitor(gateway).sign_in(acme.admin.credential)),
        (403, visitor.send("POST", "/console/sign-out", {})),
        (404, visitor.get("/console/no-such-page")),
        (405, visitor.send("PUT", SIGN_IN, {})),
        *((status, stranger.sign_in("wrong")) for status in [401] * 10 + [429]),
    ]
    paths = [each.get("src") or each["href"] for each in elements(inbox, "script", "link")]
    assets = [(200, stranger.get(path)) for path in paths if not path.startswith("data:")]
    assert len(assets) >= 2
    for status, response in pages + assets:
        assert (response.status, response.headers["X-Content-Type-Options"]) == (status, "nosniff")
        assert response.headers["Referrer-Policy"] in ("no-referrer", "same-origin")
        rules = dict(each.split(None, 1) for each in response.headers["Content-Security-Policy"].split(";"))
        assert rules["frame-ancestors"] == "'none'"
        for name in ("default-src", "script-src", "style-src"):
            assert rules.get(name, rules["default-src"]) in ("'self'", "'none'")
    for status, response in pages:
        assert "no-store" in response.headers["Cache-Control"], status


def test_ten_failures_close_the_sign_in_but_no_session_and_not_the_api(acme, gateway):
    key, token = acme.admin.credential, login(acme, "admin-1")
    visitor = signed_in(gateway, key, port=gateway.ports[0])
    # A success neither counts nor wipes the count.
    for _ in range(10):
        assert [attempt(gateway, each).status for each in (key, "wrong")] == [303, 401]
    assert [attempt(gateway, each).status for each in ("wrong", key, token)] == [429] * 3
    assert visitor.is_signed_in()
    assert (call(gateway, key).status, call(gateway, "wrong").status) == (200, 401)

    gateway.kill()
    gateway.start()
    assert attempt(gateway, token).status == 303


def test_a_hundred_invalid_credentials_are_limited_and_valid_ones_still_work(acme, gateway):
    agent = acme.run()
    assert {call(gateway, f"wrong-{number}").status for number in range(100)} == {401}
    assert problem(call(gateway, "wrong")) == (429, "rate_limited")
    assert call(gateway, acme.admin.credential).status == 200
    assert verdict(agent.read()) == "succeeded"
    assert attempt(gateway, acme.admin.credential).status == 303


@pytest.mark.parametrize("proxies", [None, ["127.0.0.2"]], ids=["no proxy", "another proxy"])
def test_forwarded_for_is_ignored_unless_a_listed_proxy_sent_it(policy, start, gateway, proxies):
    policy |= {"proxies": proxies} if proxies else {}
    start()
    assert [attempt(gateway, "wrong", f"192.0.2.{n}").status for n in range(11)] == [401] * 10 + [429]
    assert [call(gateway, "wrong", f"192.0.2.{n}").status for n in range(101)] == [401] * 100 + [429]


@pytest.mark.parametrize(
    ("client", "neighbour"),
    [
        ("198.51.100.{n}, 192.0.2.1", "192.0.2.1, 192.0.2.2"),
        ("2001:db8:0:1:{n}::1", "2001:db8:0:2::1"),
    ],
    ids=["the last entry", "an IPv6 network"],
)
def test_behind_a_proxy_each_client_has_its_own_count(policy, start, gateway, client, neighbour):
    policy["proxies"] = ["127.0.0.1"]
    start()
    for send, allowed in [(attempt, 10), (call, 100)]:
        answers = [send(gateway, "wrong", client.format(n=n)).status for n in range(allowed + 1)]
        assert answers == [401] * allowed + [429]
        assert send(gateway, "wrong", neighbour).status == 401
