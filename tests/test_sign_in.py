"""One-time links, keys, and the sessions that they begin."""

import subprocess

import pytest
from harness import PATIENCE, Client, at_once, deployment, problem, verdict
from harness.session import (
    PUBLIC_URL,
    SIGN_IN,
    Visitor,
    cookies,
    field,
    grant,
    link_token,
    login,
    opens_console,
    signed_in,
)

LINKS = "/v1/sign-in-links"


@pytest.fixture
def link(acme):
    """The token of a link for approver-1."""
    grant(acme, "approver-1")
    return login(acme)


def stored(gateway):
    if not deployment.POSTGRES:
        return gateway.database_bytes()
    dump = ["pg_dump", "--data-only", gateway.database]
    return subprocess.run(dump, check=True, capture_output=True, timeout=PATIENCE).stdout


def test_login_prints_a_link_to_the_given_address(acme, gateway):
    for option, address in [([], "http://127.0.0.1:8700"), (["--url", f"{PUBLIC_URL}/"], PUBLIC_URL)]:
        printed = gateway.cli("login", *acme.place, "--user", "admin-1", *option).stdout
        assert printed == f"{address}{SIGN_IN}?token={link_token(printed.strip())}\n"


def test_a_link_works_once(gateway, link):
    first = signed_in(gateway, link)
    assert not opens_console(gateway, link)
    assert first.is_signed_in()


def test_a_raced_link_lets_one_in(gateway, link):
    answers = at_once(lambda _: Visitor(gateway).sign_in(link).status, range(8))
    assert sorted(answers) == [303] + [401] * 7


def test_fetching_a_link_only_shows_its_form(gateway, link):
    preview = Visitor(gateway)
    for _ in range(2):
        page = preview.get(f"{SIGN_IN}?token={link}")
        assert (page.status, field(page, "token")) == (200, link)
    assert not preview.is_signed_in()
    assert opens_console(gateway, link)


def test_markup_in_a_link_stays_text(acme, gateway):
    assert "<zq7" not in Visitor(gateway).get(f"{SIGN_IN}?token=%22%3E%3Czq7%3E").text
    assert "<zq7" not in Visitor(gateway).sign_in('"><zq7>').text


def test_a_link_signs_in_its_member_in_its_tenant(acme, globex, gateway, link):
    grant(globex, "approver-1")
    own, foreign = acme.run().refund(), globex.run().refund()
    visitor = signed_in(gateway, link)
    assert visitor.get(f"/console/actions/{foreign['id']}").status == visitor.approve(foreign).status == 404
    visitor.approve(own)
    assert (acme.ended(own)["approved_by"], globex.status(foreign)) == (["approver-1"], "pending")


def test_no_token_can_be_relabelled_for_another_tenant(acme, globex, gateway):
    # A credential ends in its tenant's name, and both tenants have an admin-1.
    token = login(acme, "admin-1")
    assert not opens_console(gateway, token.removesuffix("acme") + "globex")
    visitor = signed_in(gateway, token)
    visitor.cookies["checkrein_session"] = visitor.session.removesuffix("acme") + "globex"
    assert not visitor.is_signed_in()


def test_login_needs_a_member_who_is_more_than_an_agent(acme, globex, gateway):
    grant(acme, "agent-1", "agent")
    grant(globex, "approver-1")
    for user in ("nobody", "agent-1", "approver-1"):
        done = gateway.cli("login", *acme.place, "--user", user, succeeds=False)
        assert (done.stdout, user in done.stderr) == ("", True)


def test_a_link_is_no_good_once_its_member_has_no_role(acme, gateway, link):
    acme.admin.ok("DELETE", "/v1/members/approver-1/roles/approver")
    assert not opens_console(gateway, link)


@pytest.mark.parametrize("public_url", [None, PUBLIC_URL])
def test_a_key_gets_a_link_of_its_own(policy, start, gateway, public_url):
    policy |= {"public_url": public_url} if public_url else {}
    acme = start()
    url, action = acme.approver.post(LINKS)["url"], acme.run().refund()
    assert url.startswith(f"{public_url or ''}{SIGN_IN}?token=")
    signed_in(gateway, link_token(url), public_url=public_url).approve(action)
    assert acme.ended(action)["approved_by"] == ["approver-1"]


def test_a_key_signs_in_as_often_as_it_likes_and_each_session_is_new(acme, gateway):
    first, second = (signed_in(gateway, acme.approver.credential) for _ in range(2))
    assert first.is_signed_in() and second.is_signed_in()
    assert len({first.session, second.session, acme.approver.credential}) == 3


def test_agents_and_wrong_tokens_stay_outside(acme, gateway):
    key = acme.approver.credential
    altered = key[:10] + ("b" if key[10] == "a" else "a") + key[11:]
    for token in (acme.run().credential, acme.agent.credential, altered, "", "a.b.c", "é\0", "x" * 5000):
        assert not opens_console(gateway, token), token
    for agent in (acme.run(), acme.agent):
        assert problem(agent.send("POST", LINKS)) == (403, "forbidden")
    assert opens_console(gateway, acme.member("agent-1", "viewer").credential)


def test_revoking_a_key_ends_all_that_it_began_and_nothing_else(acme, gateway, link):
    made = acme.admin.post("/v1/keys", {"user": "approver-1"})
    used, unused = (link_token(Client(gateway, made["key"]).post(LINKS)["url"]) for _ in range(2))
    visitors = [signed_in(gateway, token) for token in (made["key"], used, link)]
    assert all(visitor.is_signed_in() for visitor in visitors)
    acme.admin.ok("DELETE", f"/v1/keys/{made['id']}")
    assert [visitor.is_signed_in() for visitor in visitors] == [False, False, True]
    assert not opens_console(gateway, made["key"])
    assert not opens_console(gateway, unused)


def test_a_session_has_the_roles_of_the_moment(acme, gateway, link):
    visitor, action = signed_in(gateway, link), acme.run().refund()
    for role in ("viewer", "agent"):
        acme.admin.ok("PUT", f"/v1/members/approver-1/roles/{role}")
    acme.admin.ok("DELETE", "/v1/members/approver-1/roles/approver")
    visitor.approve(action)
    assert (visitor.is_signed_in(), acme.status(action)) == (True, "pending")
    acme.admin.ok("DELETE", "/v1/members/approver-1/roles/viewer")
    assert not visitor.is_signed_in()


def test_signing_out_ends_that_session_on_the_server(acme, gateway):
    visitor, elsewhere = (signed_in(gateway, acme.approver.credential) for _ in range(2))
    copy = visitor.copy()
    visitor.get("/console/sign-out")
    assert copy.is_signed_in()
    assert visitor.post("/console/sign-out").status == 303
    assert (visitor.cookies, copy.is_signed_in(), elsewhere.is_signed_in()) == ({}, False, True)


def test_sessions_and_used_links_outlast_a_kill(acme, gateway, link):
    visitor, action = signed_in(gateway, link), acme.run().refund()
    csrf = visitor.csrf()
    gateway.kill()
    gateway.start()
    visitor.send("POST", f"/console/actions/{action['id']}/approve", {"csrf": csrf, "hash": action["hash"]})
    assert verdict(acme.ended(action)) == "succeeded"
    assert not opens_console(gateway, link)


@pytest.mark.parametrize(
    ("public_url", "name"),
    [(None, "checkrein_session"), (PUBLIC_URL, "__Host-checkrein_session")],
    ids=["http", "https"],
)
def test_the_cookie_is_kept_from_scripts_and_other_sites(policy, start, gateway, public_url, name):
    policy |= {"public_url": public_url} if public_url else {}
    key, visitor = start().admin.credential, Visitor(gateway, public_url)
    cookie = cookies(visitor.sign_in(key))[name]
    assert (cookie["httponly"], cookie["samesite"], cookie["domain"]) == (True, "Lax", "")
    assert (bool(cookie["secure"]), cookie["max-age"]) == (bool(public_url), str(12 * 3600))
    assert visitor.is_signed_in()
    if public_url:
        assert cookie["path"] == "/"
        # A sibling domain can set a cookie without the prefix.
        visitor.cookies = {"checkrein_session": cookie.value}
        assert not visitor.is_signed_in()


def test_each_kind_of_token_opens_only_its_own_door(acme, gateway, link):
    visitor = signed_in(gateway, acme.admin.credential)
    for method, path in [("GET", "/v1/runs"), ("POST", "/v1/pause"), ("POST", LINKS)]:
        for caller in (visitor, Client(gateway, visitor.session), Client(gateway, link)):
            assert problem(caller.send(method, path)) == (401, "unauthenticated")
    assert not opens_console(gateway, visitor.session)
    for token in (link, acme.admin.credential):
        assert not Visitor(gateway, headers={"Cookie": f"checkrein_session={token}"}).is_signed_in()
    assert opens_console(gateway, link)


def test_no_token_reaches_the_log_the_events_or_the_database(acme, gateway, link):
    Visitor(gateway).get(f"{SIGN_IN}?token={link}")
    by_link, by_key = signed_in(gateway, link), signed_in(gateway, acme.approver.credential)
    unused, mistyped = link_token(acme.admin.post(LINKS)["url"]), "zq7-mistyped-password"
    assert not opens_console(gateway, link) and not opens_console(gateway, mistyped)
    tokens = [link, unused, mistyped, acme.approver.credential, by_link.session, by_key.session]
    gateway.stop()
    written = stored(gateway) + (acme.export() + gateway.log()).encode()
    assert b"approver-1" in stored(gateway)
    for token in map(str.encode, tokens):
        assert token not in written and token.hex().encode() not in written
