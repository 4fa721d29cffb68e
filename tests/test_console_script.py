"""What the console's script adds, and that the pages do without it."""

import re

from harness import until
from harness.browser import LISTS, unknown_mail
from harness.session import login
from playwright.sync_api import expect

pytest_plugins = ["harness.browser"]


def seconds(countdown):
    minutes, rest = countdown.split(":")
    return int(minutes) * 60 + int(rest)


def test_the_inbox_gains_and_loses_rows_with_the_most_urgent_first(policy, start, browse):
    policy["tools"]["send_mail"]["approval"]["expires"] = "2m"
    acme = start()
    tab, agent = browse(acme.approver).visit(), acme.run()
    assert "Nothing is waiting" in tab.text("main")

    older, newer, urgent = agent.refund(100), agent.refund(200), agent.mail()
    expect(tab("a.row")).to_have_count(3)
    assert tab.ids("a.row") == [urgent["id"], older["id"], newer["id"]]
    assert tab.ids("a.row:has(.urgent)") == [urgent["id"]]
    expect(tab("#waiting")).to_have_text("3")
    expect(tab.page).to_have_title("(3) Inbox · Checkrein")

    tab(f"#{newer['id']}").focus()
    acme.approver.reject(older)
    expect(tab("a.row")).to_have_count(2)
    assert (tab.ids("a.row"), tab.ids(":focus")) == ([urgent["id"], newer["id"]], [newer["id"]])


def test_a_card_counts_down_and_follows_its_action(acme, shop, browse):
    action = acme.run().refund()
    tab = browse(acme.approver).card(action)
    first = seconds(tab.text("[role=timer]"))
    assert 14 * 60 < first <= 15 * 60
    until(lambda: seconds(tab.text("[role=timer]")) < first, "the countdown to tick")

    gate = shop.hold("POST */refunds")
    acme.approve(action)
    with gate:
        expect(tab("#decision h2")).to_have_text("Being sent")
        assert tab("#approve").count() == 0
    expect(tab("#decision h2")).to_have_text("Done")
    assert action["id"] in tab.text("#result")


def begin_a_note_and_update_the_card(policy, start, browse, *keys):
    policy["tools"]["refund"]["approval"] = {"count": 2}
    acme = start()
    action = acme.run().refund()
    tab = browse(acme.member("approver-2", "approver")).card(action)
    tab("#rejection summary").click()
    tab("#note").press_sequentially("Ask for it")
    for key in keys:
        tab.page.keyboard.press(key)
    acme.approve(action)
    expect(tab("#decision")).to_contain_text("Approvals: 1 of 2")
    return acme, action, tab


def test_a_half_typed_note_survives_an_update(policy, start, browse):
    acme, action, tab = begin_a_note_and_update_the_card(policy, start, browse)
    tab.page.keyboard.type(" again")
    tab.follow("#reject")
    assert acme.action(action)["note"] == "Ask for it again"


def test_the_caret_stays_where_it_was_through_an_update(policy, start, browse):
    _, _, tab = begin_a_note_and_update_the_card(policy, start, browse, "Home")
    tab.page.keyboard.type("No. ")
    assert tab("#note").input_value() == "No. Ask for it"


def test_a_long_value_stays_unfolded_through_an_update(acme, browse):
    action = acme.run().mail("word " * 4000)
    tab = browse(acme.approver).card(action)
    tab("#model-words summary").click()
    acme.approver.reject(action)
    expect(tab("#decision h2")).to_have_text("Rejected")
    assert tab("#model-words pre").is_visible()


def test_a_page_says_so_while_it_cannot_be_updated(acme, browse):
    tab = browse(acme.approver).freeze().visit()
    expect(tab("#offline")).to_be_visible()
    tab.page.unroute_all()
    expect(tab("#offline")).to_be_hidden()


def test_the_keys_lead_to_an_approval_that_only_enter_gives(acme, shop, browse):
    agent = acme.run()
    first, second = agent.refund(100), agent.refund(200)
    tab = browse(acme.approver).visit()
    press = tab.page.keyboard.press
    for key, row in [("j", first), ("j", second), ("j", second), ("k", first), ("k", first), ("j", second)]:
        press(key)
        assert tab.ids(":focus") == [row["id"]]
    with tab.loading():
        press("Enter")
    press("a")
    assert (tab.ids(":focus"), acme.status(second)) == (["approve"], "pending")
    with tab.loading():
        press("Enter")
    assert (acme.ended(second)["status"], shop.paid_out) == ("succeeded", 200)
    with tab.loading():
        press("i")
    assert tab.ids("a.row") == [first["id"]]


def test_the_keys_reach_the_note_the_search_and_their_own_list(acme, browse):
    tab = browse(acme.approver).card(acme.run().refund())
    keyboard = tab.page.keyboard
    keyboard.press("Shift+Slash")
    assert tab("#shortcuts").is_visible()
    keyboard.press("Escape")
    expect(tab("#shortcuts")).to_be_hidden()
    expect(tab("#shortcuts :focus")).to_have_count(0)

    keyboard.type("rjaki/?")
    assert (tab.ids(":focus"), tab("#note").input_value()) == (["note"], "jaki/?")
    for path in ("/runs", "/audit"):
        tab.visit(path).page.keyboard.press("/")
        assert (tab.ids(":focus"), tab("#search").input_value()) == (["search"], "")


def test_the_keys_work_in_a_russian_layout(acme, browse):
    tab = browse(acme.approver).card(acme.run().refund())
    tab("body").dispatch_event("keydown", {"key": "ф", "code": "KeyA"})
    assert tab.ids(":focus") == ["approve"]


def test_the_pages_work_without_the_script(acme, shop, browse):
    agent = acme.run()
    approved, rejected, unknown = agent.refund(100), agent.refund(200), unknown_mail(acme, shop, agent)
    acme.admin.ok("PUT", "/v1/members/admin-1/roles/approver")
    tab = browse(java_script_enabled=False).visit(f"/sign-in?token={login(acme, 'admin-1')}")
    tab.follow("#continue")
    tab.follow(f"#{approved['id']}")
    assert re.fullmatch(r"1[45]:\d\d", tab.text("[role=timer]"))
    tab.follow("#approve")
    tab.card(rejected).reject("No")
    tab.card(unknown)("#took-effect").check()
    tab.follow("#resolve")
    statuses = [acme.ended(action)["status"] for action in (approved, rejected, unknown)]
    assert (statuses, shop.paid_out) == (["succeeded", "rejected", "succeeded"], 100)

    for path in LISTS:
        tab.follow(f"header nav a[href='/console{path}']")
        assert tab.text("h1") in ("Members and keys", "Policy in force", tab.text("header [aria-current]"))
    tab.follow("#pause")
    assert agent.read()["reason"]["code"] == "paused"
    assert tab.visit("/runs").search("customer-1") == [agent.run]
    tab.choose("Sign out")
    assert tab.visit().text("h1") == "Sign in"


def test_the_harness_notices_what_no_page_may_do(acme, browse):
    tab = browse(acme.approver).visit()
    tab.page.evaluate("""() => {
        document.body.setAttribute("style", "color: red");
        setTimeout(() => { throw new Error("on purpose"); });
        new Image().src = "/console/assets/missing.svg";
        alert("on purpose");
    }""")
    until(lambda: tab.page.title() and len(tab.faults) == 4, "four faults")
    violation, *others, missing = sorted(tab.faults)
    assert "Content Security Policy" in violation
    assert others == ["dialog: on purpose", "page error: on purpose"]
    assert missing == f"status 404: {tab.url}/console/assets/missing.svg"
    tab.faults.clear()
