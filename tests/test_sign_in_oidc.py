"""OpenID Connect against a fake issuer, which checks PKCE, the client's secret and the redirect URI."""

import re
from urllib.parse import urlsplit

import pytest
from harness import Client, faults, problem
from harness.api import exchange
from harness.issuer import CLIENT_SECRET, FakeIssuer, Key
from harness.session import PUBLIC_URL, SIGN_IN, Visitor, cookies, grant

MEMBER, START = "approver-1@example.com", f"{SIGN_IN}/company"


@pytest.fixture
def issuer(policy, gateway):
    with FakeIssuer() as issuer:
        issuer.redirect_uri = f"{PUBLIC_URL}{SIGN_IN}/callback"
        gateway.environment["OIDC_CLIENT_SECRET"] = CLIENT_SECRET
        company = issuer.oidc_entry(client_secret="${OIDC_CLIENT_SECRET}")
        policy |= {"public_url": PUBLIC_URL, "sign_in": {"company": company}}
        yield issuer


@pytest.fixture
def acme(issuer, acme):
    grant(acme, MEMBER)
    return acme


@pytest.fixture
def visitor(gateway):
    return Visitor(gateway, PUBLIC_URL)


def visit_issuer(visitor, issuer):
    """Goes to the issuer, and returns the address that it sends the visitor back to."""
    away = visitor.get(START)
    assert away.status == 303, away.text
    assert away.headers["Location"].startswith(f"{issuer.url}/authorize?")
    back = exchange(urlsplit(issuer.url).port, "GET", away.headers["Location"].removeprefix(issuer.url))
    assert back.status == 303, back.text
    return back.headers["Location"]


def gets_in(visitor, callback):
    response = visitor.send("GET", callback, headers={"Sec-Fetch-Site": "cross-site"})
    assert response.status in ((200, 303) if visitor.is_signed_in() else (400, 401, 403, 502, 503))
    return visitor.is_signed_in()


def test_a_member_signs_in_and_approves(acme, gateway, issuer, visitor):
    assert START in visitor.get(SIGN_IN).text
    issuer.person["email"] = "Approver-1@Example.com"
    callback = visit_issuer(visitor, issuer)
    assert not visitor.is_signed_in()
    assert (gets_in(visitor, callback), issuer.refused) == (True, [])
    action = acme.run().refund()
    visitor.approve(action)
    assert acme.ended(action)["approved_by"] == [MEMBER]
    for secret in (CLIENT_SECRET, *issuer.id_tokens, issuer.seen("/token")[0].fields["code"]):
        assert secret not in gateway.log() + acme.export()


@pytest.mark.parametrize("secret", [None, "a+b/c=:%41 &"], ids=["no secret", "an awkward secret"])
def test_other_clients_and_another_claim_work_too(issuer, policy, start, visitor, secret):
    issuer.client_secret = secret
    issuer.person = {"sub": "admin-1"}
    policy["sign_in"]["company"] = issuer.oidc_entry(user_claim="sub")
    start()
    assert gets_in(visitor, visit_issuer(visitor, issuer))


def test_each_attempt_has_fresh_values_and_keeps_its_verifier_to_itself(acme, issuer, visitor):
    [cookie] = cookies(visitor.get(START)).values()
    assert (cookie["httponly"], cookie["secure"], cookie["samesite"]) == (True, True, "Lax")
    visit_issuer(visitor, issuer)
    assert gets_in(visitor, visit_issuer(visitor, issuer))
    first, second = (request.query for request in issuer.seen("/authorize"))
    assert all(first[name] != second[name] for name in ("state", "nonce", "code_challenge"))
    for secret in (issuer.seen("/token")[0].fields["code_verifier"], CLIENT_SECRET):
        assert secret not in repr(second)


def test_the_callback_needs_the_state_of_this_browsers_attempt(acme, gateway, issuer, visitor):
    callback = visit_issuer(visitor, issuer)
    for state in ("state=wrong", "state=", ""):
        assert not gets_in(visitor.copy(), re.sub("state=[^&]*", state, callback))
    other = Visitor(gateway, PUBLIC_URL)
    assert not gets_in(other, callback)
    visit_issuer(other, issuer)
    assert not gets_in(other, callback)
    assert issuer.seen("/token") == []


def test_a_code_from_another_attempt_fails_at_the_issuer(acme, gateway, issuer, visitor):
    code = re.search("code=[^&]*", visit_issuer(Visitor(gateway, PUBLIC_URL), issuer))[0]
    assert not gets_in(visitor, re.sub("code=[^&]*", code, visit_issuer(visitor, issuer)))
    assert issuer.refused == ["code_verifier"]


def test_a_callback_works_once(acme, issuer, visitor):
    callback = visit_issuer(visitor, issuer)
    copy = visitor.copy()
    assert gets_in(visitor, callback)
    assert not gets_in(copy, callback)
    assert list(visitor.cookies) == ["__Host-checkrein_session"]


@pytest.mark.parametrize(
    "cases",
    [
        [
            {"nonce": "wrong"},
            {"nonce": None},
            {"aud": "another"},
            {"iss": "another"},
            {"exp": 1},
            {"sub": None},
        ],
        [{"email_verified": False}, {"email_verified": None}, {"email": None, "sub": MEMBER}],
        [{"email": f"{name}@example.com", "roles": ["admin"]} for name in ("nobody", "agent", "globex")],
    ],
    ids=["a wrong token", "no verified address", "no member"],
)
def test_the_id_token_must_be_sound_and_name_a_member(acme, globex, issuer, visitor, cases):
    grant(acme, "agent@example.com", "agent")
    grant(globex, "globex@example.com")
    member = issuer.person
    for changes in cases:
        issuer.person = member | changes
        assert not gets_in(visitor, visit_issuer(visitor, issuer)), changes
    assert len(issuer.id_tokens) == len(cases)


def test_the_id_token_must_be_signed_with_a_published_key(acme, issuer, visitor):
    issuer.published = [Key("key-2").jwk | {"kid": issuer.key.name}]
    assert not gets_in(visitor, visit_issuer(visitor, issuer))


def test_an_id_token_is_no_credential(acme, gateway, issuer, visitor):
    assert gets_in(visitor, visit_issuer(visitor, issuer))
    [token] = issuer.id_tokens
    assert problem(Client(gateway, token).send("GET", "/v1/runs")) == (401, "unauthenticated")
    assert Visitor(gateway, PUBLIC_URL).sign_in(token).status == 401


def test_the_issuers_error_signs_nobody_in_and_stays_text(acme, issuer, visitor):
    issuer.error = {"error": "access_denied<zq7>", "error_description": "<zq7>"}
    page = visitor.get(visit_issuer(visitor, issuer))
    assert (page.status, "<zq7" in page.text, START in page.text) == (401, False, True)
    assert (visitor.is_signed_in(), issuer.seen("/token")) == (False, [])


def test_a_failed_exchange_signs_nobody_in_and_the_next_may_work(acme, gateway, issuer, visitor):
    for fault in (faults.answer(500), faults.answer(200), faults.not_http, faults.drop_request):
        issuer.inject(fault, "/token")
        assert not gets_in(visitor, visit_issuer(visitor, issuer))
        issuer.mend()
    issuer.client_secret = "rotated"
    assert (gets_in(visitor, visit_issuer(visitor, issuer)), issuer.refused) == (False, ["client"])
    issuer.client_secret = CLIENT_SECRET
    assert gets_in(visitor, visit_issuer(visitor, issuer))
    assert CLIENT_SECRET not in gateway.log()


def test_nobody_is_sent_to_an_issuer_that_is_unknown_or_calls_itself_otherwise(issuer, start, visitor):
    issuer.issuer = f"{issuer.url}/other"
    acme = start()
    for path in (START, f"{SIGN_IN}/no-such-entry"):
        assert visitor.get(path).status >= 400, path
    assert visitor.sign_in(acme.admin.credential).status == 303
