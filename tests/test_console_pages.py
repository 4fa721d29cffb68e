"""Signing in, the lists and figures, administration, and keeping tenants apart, in a browser."""

import json
import sqlite3
from contextlib import closing
from datetime import date, timedelta

import pytest
from harness import Client, Tokens, problem, verdict
from harness.browser import LISTS, unknown_mail, unresolved_usage
from harness.issuer import FakeIssuer
from harness.session import SIGN_IN, grant, login
from playwright.sync_api import expect

pytest_plugins = ["harness.browser"]


def listed_events(tab):
    """The positions in the chain, from every page of the list."""
    return [int(text.removeprefix("#")) for page in tab.pages() for text in page.texts(".events .seq")]


def download_export(tab):
    with tab.page.expect_download() as download:
        tab.visit("/audit").page.get_by_role("link", name="Export").click()
    return download.value


def test_a_link_signs_in_once_and_signing_out_ends_the_session(acme, browse):
    link = f"/console/sign-in?token={login(acme, 'admin-1')}"
    tab, late, copy = browse(), browse(), browse()
    tab.page.goto(link, wait_until="commit")
    expect(tab("h1")).to_have_text("Inbox")
    assert (tab.page.url, tab.text(".menu .who")) == (f"{tab.url}/console", "admin-1")
    assert tab.page.evaluate("document.cookie") == ""

    late.page.goto(link, wait_until="commit")
    expect(late("[role=alert]")).to_contain_text("That did not sign you in.")

    copy.context.add_cookies(tab.context.cookies())
    assert copy.visit().text("h1") == "Inbox"
    tab.choose("Sign out")
    assert tab.visit().text("h1") == "Sign in"
    expect(copy("h1")).to_have_text("Sign in")
    assert [len(acme.logged(kind)) for kind in ("session.started", "session.ended")] == [1, 1]


def test_signing_in_with_a_key_leads_to_the_page_that_was_asked_for(acme, browse):
    action = acme.run().refund()
    tab = browse().card(action)
    tab("#token").fill(acme.approver.credential)
    tab.follow(tab.button("Sign in"))
    assert tab.text("#hash") == action["hash"]


def test_a_link_replaces_a_session_only_when_asked_to(acme, browse):
    tab = browse(acme.approver).visit(f"/sign-in?token={login(acme, 'admin-1')}")
    assert "You are signed in already." in tab.text("main")
    tab.follow("#continue")
    assert tab.text(".menu .who") == "admin-1"


def test_openid_connect_leads_to_the_page_that_was_asked_for(acme, gateway, policy, browse):
    grant(acme, "approver-1@example.com")
    action, tab = acme.run().refund(), browse()
    with FakeIssuer() as issuer:
        issuer.redirect_uri = f"{tab.url}{SIGN_IN}/callback"
        gateway.reload(policy | {"public_url": tab.url, "sign_in": {"company": issuer.oidc_entry()}})
        tab.card(action).page.get_by_role("link", name="Continue with company").click()
        expect(tab("#hash")).to_have_text(action["hash"])
    tab.follow("#approve")
    assert acme.ended(action)["approved_by"] == ["approver-1@example.com"]


@pytest.mark.usefixtures("provider", "one_day")
def test_another_tenants_records_are_nowhere(acme, globex, shop, provider, browse):
    agent = acme.run(thread="acme-chat")
    pending, unknown, denied = agent.refund(), unknown_mail(acme, shop, agent), agent.refund(10**6)
    usage, own = unresolved_usage(acme, provider, agent), globex.run(thread="globex-chat")
    foreign = [agent.run, usage["id"], *(action["id"] for action in (pending, unknown, denied))]
    tab = browse(globex.member("operator-1", "admin", "approver"))

    for path in (f"/runs/{agent.run}", *(f"/actions/{name}" for name in foreign[2:])):
        assert tab.visit(path, 404).text("h1") == "Not found"
    for path in LISTS:
        page = tab.visit(path).page.content()
        assert [word for word in [*foreign, "acme", "approver-1"] if word in page] == [], path
    assert tab.visit("/overview").texts(".tiles dd") == ["0", "0", "0", "0.00 USD"]
    assert tab.visit("/runs").search("customer-1") == [own.run]
    for text in ("acme-chat", agent.run, pending["id"]):
        assert tab.search(text) == []
    for query in (f"run={agent.run}", "member=approver-1", "topic=denials"):
        assert listed_events(tab.visit(f"/audit?{query}")) == []
    lines = download_export(tab).path().read_text().splitlines()
    assert {json.loads(line)["tenant"] for line in lines} == {"globex"}


def test_a_form_aimed_at_another_tenants_action_changes_nothing(acme, globex, shop, browse):
    foreign, own = acme.run().refund(), globex.run().refund()
    tab = browse(globex.approver).freeze().card(own)
    tab("#approve").evaluate(
        """({ form }, { id, hash }) => {
            form.action = `/console/actions/${id}/approve`;
            form.elements.hash.value = hash;
        }""",
        foreign,
    )
    tab.follow("#approve", 404)
    assert (acme.status(foreign), shop.writes) == ("pending", [])


def test_runs_are_paged_and_searched(acme, browse):
    many = [acme.run(f"bulk-{number:02}").run for number in range(27)]
    agent = acme.run(thread="chat 17&more")
    action = agent.refund()
    tab = browse(acme.approver).visit("/runs")
    pages = [page.ids("a.row") for page in tab.pages()]
    assert (len(pages), pages[0] + pages[1]) == (2, [agent.run, *reversed(many)])

    tab.search("bulk-")
    pages = [page.ids("a.row") for page in tab.pages()]
    assert (len(pages), sorted(pages[0] + pages[1])) == (2, many)
    for text in ("custom", "chat 17&", f" {agent.run} ", action["id"]):
        assert tab.search(text) == [agent.run], text
    for text in ("ustomer", "%", "bulk_"):
        assert (tab.search(text), tab.text(".empty strong")) == ([], "No run matches")


def test_the_inbox_is_paged_in_the_order_of_expiry(policy, start, browse):
    policy["limits"] = {"run": {"tool_calls": 30}}
    acme = start()
    agent = acme.run()
    waiting = [agent.refund(amount)["id"] for amount in range(1, 28)]
    pages = [page.ids("a.row") for page in browse(acme.approver).visit().pages()]
    assert pages == [waiting[:25], waiting[25:]]


@pytest.mark.usefixtures("provider", "one_day")
def test_the_figures_agree_with_what_was_done(policy, start, provider, browse):
    policy["backends"]["bank"]["caps"] = {"max": "500 USD", "per": "day", "by": "tenant"}
    acme = start()
    agent = acme.run()
    provider.next(tokens=Tokens(input=5000, output=1000))
    agent.ask()
    agent.read()
    acme.carry_out(agent.refund(1250))
    acme.approver.reject(agent.refund(300))
    agent.refund(400)
    denied = agent.refund(20_000), agent.refund(30_000), agent.refund(1, "payment-9"), agent.call("erase")
    assert {action["status"] for action in denied} == {"denied"}
    assert acme.spending(agent) == (10_000, 0)

    tab = browse(acme.approver).visit("/overview")
    for period in ("Today", "7 days", "30 days"):
        tab.follow(tab.page.get_by_role("link", name=period))
        assert tab.texts(".tiles dd") == ["8", "4", "3", "0.01 USD"], period
    assert tab("#spending .columns li").count() == 30
    assert tab.figures("#spending")["Today"].startswith("0.01 USD of ")
    assert tab.figures("#money") == {"Today bank": "12.50 USD of 500.00 USD"}
    layers = {layer: count for layer, count in tab.figures("#funnel").items() if count != "0"}
    assert layers == {"Schema": "1", "Facts": "1", "Rules": "3", "A person": "3"}
    assert tab.figures("#denials") == {
        "Broke a rule refund within-balance": "2",
        "Not this customer's record refund": "1",
        "No such tool": "1",
    }
    assert sum(map(int, tab.figures("#waits").values())) == 2

    limits = tab.visit(f"/runs/{agent.run}").figures("#limits")
    assert (limits["Tool calls"], limits["Model calls"].split()[0]) == ("8 of 12", "1")
    assert listed_events(tab) == [event["seq"] for event in acme.admin.items(f"/v1/runs/{agent.run}/events")]


@pytest.mark.usefixtures("one_day")
def test_the_audit_log_is_filtered_and_paged(acme, browse):
    agent = acme.run()
    agent.refund(20_000)
    acme.approver.reject(agent.refund())
    for _ in range(50):
        acme.run()
    tab = browse(acme.admin)
    events = [event for event in acme.logged("") if event["type"] != "checkpoint"]
    today = date.fromisoformat(events[0]["at"][:10])

    def filtered(topic="", **fields):
        tab.visit("/audit")("[name=topic]").select_option(topic)
        for name, value in fields.items():
            tab(f"[name={name}]").fill(str(value))
        tab.follow(tab.button("Filter"))
        return listed_events(tab)

    def newest_first(*types):
        return [event["seq"] for event in reversed(events) if event["type"] in types]

    everything = filtered(until=today)
    assert everything == list(range(everything[0], 0, -1))
    assert everything[0] >= events[-1]["seq"] > 50
    assert filtered(until=today - timedelta(days=1)) == []
    assert filtered("denials") == newest_first("action.denied") != []
    assert filtered("approvals") == newest_first("action.pending", "action.rejected")
    assert filtered(member="approver-1") == newest_first("action.rejected") != []
    assert filtered("denials", member="approver-1") == []
    assert filtered(run=agent.run) == [event["seq"] for event in events if event.get("run") == agent.run]
    assert filtered(run="run_") == []


def test_the_chain_verifies_and_so_does_its_export(acme, gateway, browse):
    acme.carry_out(acme.run().refund())
    tab = browse(acme.approver).visit("/audit")
    assert "has not verified" in tab.text("#chain .notice")
    tab.follow("#verify")
    assert tab.text("#chain .notice").startswith("Intact.")

    before, export = acme.export(), download_export(tab)
    assert export.suggested_filename == "audit-acme.jsonl"
    assert export.path().read_text().startswith(before)
    assert acme.export().startswith(export.path().read_text())
    gateway.cli("audit", "verify", "--file", export.path())


@pytest.mark.sqlite_only
def test_a_chain_with_a_gap_does_not_verify(acme, gateway, browse):
    acme.run().refund()
    tab = browse(acme.approver).visit("/audit")
    with closing(sqlite3.connect(gateway.database, isolation_level=None)) as database:
        triggers = database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall()
        for (trigger,) in triggers:
            database.execute(f"DROP TRIGGER {trigger}")
        database.execute("DELETE FROM agent_events WHERE seq = 2")
    tab.follow("#verify")
    assert tab.text("#chain [role=alert]").startswith("Does not verify.")


def test_an_admin_manages_a_members_roles_keys_and_links(acme, gateway, browse):
    def roles():
        return {each["user"]: each["roles"] for each in acme.admin.items("/v1/members")}.get("newcomer", [])

    tab = browse(acme.admin).visit("/members")
    member, key = (tab(f"#{section} li", has_text="newcomer") for section in ("members", "keys"))
    tab("#search").fill("newcomer")
    tab("[list=roles]").fill("Viewer")
    tab.follow(tab.button("Give the role"))
    assert roles() == ["viewer"]

    tab.follow(member.get_by_role("button", name="New key"))
    client = Client(gateway, tab.text("#secret"))
    assert client.items("/v1/runs") == []
    assert client.credential not in tab.visit("/members").page.content()
    with tab.asked():
        tab.follow(key.get_by_role("button", name="Revoke"))
    assert problem(client.send("GET", "/v1/runs")) == (401, "unauthenticated")
    assert key.locator(".badge").inner_text() == "Revoked"

    tab.follow(member.get_by_role("button", name="Sign-in link"))
    newcomer = browse()
    newcomer.page.goto(tab.text("#secret"), wait_until="commit")
    expect(newcomer(".menu .who")).to_have_text("newcomer")
    assert "Members" not in newcomer.texts("header nav a")
    assert newcomer.visit("/members", 403).text("h1") == "Not allowed"

    with tab.asked():
        tab.follow(tab.button("Take the role viewer from newcomer?"))
    assert roles() == []
    newcomer.page.goto("/console/runs")
    assert newcomer.text("h1") in ("Sign in", "Not allowed")


def test_an_admin_pauses_and_resumes_one_tenant(acme, globex, browse):
    agent, onlooker = acme.run(), browse(acme.approver)
    assert onlooker.visit("/policy")("#switch button").count() == 0
    onlooker.visit()
    tab = browse(acme.admin).visit("/policy")
    with tab.asked():
        tab.follow("#pause")
    assert (verdict(agent.read()), verdict(globex.run().read())) == ("denied: paused", "succeeded")
    expect(onlooker("#paused")).to_contain_text("Paused.")
    assert onlooker("#paused button").count() == 0

    tab.follow("#resume")
    assert (verdict(agent.read()), tab.text("#paused")) == ("succeeded", "")


def test_the_policy_is_shown_without_addresses_or_credentials(policy, start, shop, browse):
    policy["backends"]["bank"]["caps"] = {"max": "1500 USD", "per": "day", "by": "tenant"}
    policy["tenants"] = {"acme": {"tools": ["refund", "get_ticket"], "time_zone": "Asia/Tokyo"}}
    tab = browse(start().approver).visit("/policy")
    assert sorted(tab.texts(".tool strong")) == ["get_ticket", "refund"]
    assert tab.text("#caps dl") == "bank 1,500.00 USD a day"
    assert "Time zone Asia/Tokyo" in tab.text("#limits")
    assert "Else denied within-balance" in tab.text("#tools")
    assert [value for value in shop.environment.values() if value in tab.page.content()] == []
