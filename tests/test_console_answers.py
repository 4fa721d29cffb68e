"""Approving, rejecting, resolving, settling and cancelling in a browser."""

import pytest
from harness import CENT, faults, until
from harness.browser import unknown_mail, unresolved_usage
from harness.session import ever_slower_mail
from playwright.sync_api import expect

pytest_plugins = ["harness.browser"]

TOO_LATE = "Your answer was not taken: this action was no longer waiting for it."


def test_the_card_shows_what_approving_then_sends_once(acme, shop, browse):
    agent = acme.run(thread="chat-17", request="I paid twice.", attributes={"ticket": 4711})
    action = agent.refund(1250, reason="Charged twice")
    tab = browse(acme.approver).visit()
    tab.follow(f"#{action['id']}")
    assert (tab.text(".big-amount"), tab.text("#hash")) == ("12.50 USD", action["hash"])
    assert "Charged twice" in tab.text("#model-words")
    assert "invoiced_minor 10000" in tab.text("#facts")
    assert tab.texts("#application .pairs > dd") == ["I paid twice.", "chat-17", "ticket 4711"]
    assert tab.text("#rules li").startswith("Passed within-balance")
    request = tab.text("#request p"), tab("#request pre").evaluate("pre => JSON.parse(pre.textContent)")
    assert shop.writes == []

    tab.follow(tab.button("Approve 12.50 USD"))
    assert acme.ended(action)["status"] == "succeeded"
    [sent] = shop.writes
    assert (request, sent.key) == ((f"bank POST {sent.path}", sent.body), action["id"])
    tab.page.reload()
    assert (tab.text("#decision h2"), len(shop.writes)) == ("Done", 1)
    assert "Approved by approver-1" in tab.text("#summary")


def test_a_double_click_approves_once_and_shows_no_refusal(acme, shop, browse):
    action = acme.run().refund()
    tab, posts = browse(acme.approver).card(action), []
    tab.page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    # The second click must come while the first is under way, which a driven mouse cannot promise.
    with tab.loading():
        tab("#approve").evaluate("button => { button.click(); setTimeout(() => button.click()); }")
    assert acme.ended(action)["status"] == "succeeded"
    assert (len(posts), len(shop.writes), tab.texts("[role=alert]")) == (1, 1, [])


def test_two_approvers_must_be_two_people(policy, start, shop, browse):
    policy["tools"]["refund"]["approval"] = {"count": 2}
    acme = start()
    action = acme.run().refund()
    first = browse(acme.approver).card(action)
    first.follow("#approve")
    assert "Approvals: 1 of 2 You have approved." in first.text("#decision")
    assert (first("#approve").count(), acme.status(action), shop.writes) == (0, "pending", [])

    browse(acme.member("approver-2", "approver")).card(action).follow("#approve")
    assert (acme.ended(action)["status"], len(shop.writes)) == ("succeeded", 1)


def test_the_starter_and_members_without_the_role_get_no_button(acme, shop, browse):
    starter = acme.member("starter-1", "app", "approver")
    agent = acme.run(started_by=starter)
    actions = agent.refund(), unknown_mail(acme, shop, agent)
    for member in (starter, acme.admin, acme.member("viewer-1", "viewer")):
        tab = browse(member)
        for action in actions:
            assert "the role approver who did not start the run" in tab.card(action).text("#decision")
            assert tab("#decision form").count() == 0


def test_a_role_lost_since_the_card_was_opened_approves_nothing(acme, shop, browse):
    action = acme.run().refund()
    tab = browse(acme.member("approver-2", "approver", "viewer")).freeze().card(action)
    acme.admin.ok("DELETE", "/v1/members/approver-2/roles/approver")
    tab.follow("#approve", 403)
    assert (tab.text("h1"), acme.status(action), shop.writes) == ("Not allowed", "pending", [])


def test_the_note_of_a_rejection_reaches_the_agent(acme, shop, browse):
    agent, note = acme.run(), "Ask for the receipt.\n Спасибо & 100% + more"
    action = agent.refund()
    tab = browse(acme.approver).card(action)
    tab.reject(note)
    seen = agent.get(f"/v1/actions/{action['id']}")
    assert (seen["status"], seen["note"], shop.writes) == ("rejected", note, [])
    assert tab.text("#decision h2") == "Rejected"


def test_a_card_that_was_decided_elsewhere_changes_nothing(acme, shop, browse):
    tab, other = browse(acme.approver).freeze(), acme.member("approver-2", "approver")
    for number, (meanwhile, answer, status, heading) in enumerate(
        [
            (other.reject, "approve", "rejected", "Rejected"),
            (lambda it: acme.app.post(f"/v1/runs/{it['run']}/cancel"), "approve", "cancelled", "Cancelled"),
            (lambda it: acme.carry_out(it, other), "approve", "succeeded", "Done"),
            (lambda it: acme.carry_out(it, other), "reject", "succeeded", "Done"),
        ]
    ):
        action = acme.run().refund(100 + number)
        tab.card(action)
        meanwhile(action)
        acme.reaches(action, status)
        before = acme.events(action), len(shop.writes)
        tab.follow("#approve", 409) if answer == "approve" else tab.reject("Too late", 409)
        assert (tab.text("[role=alert]"), tab.text("#decision h2")) == (TOO_LATE, heading)
        assert (acme.events(action), len(shop.writes)) == before


def test_a_card_that_has_expired_approves_nothing(policy, start, shop, browse):
    tools = ever_slower_mail(policy)
    acme = start()
    tab, agent = browse(acme.approver).freeze().visit(), acme.run()
    proposals = (agent.call(tool, ticket_id="ticket-1", text="a") for tool in tools)
    action = next(each for each in proposals if tab.card(each)("#approve").count())
    acme.reaches(action, "expired")
    tab.follow("#approve", 409)
    assert (tab.text("[role=alert]"), tab.text("#decision h2"), shop.writes) == (TOO_LATE, "Expired", [])


def test_a_card_with_another_hash_approves_nothing(acme, shop, browse):
    agent = acme.run()
    action, other = agent.refund(100), agent.refund(200)
    tab = browse(acme.approver).freeze().card(action)
    tab("[name=hash]").evaluate("(field, hash) => field.value = hash", other["hash"])
    tab.follow("#approve", 409)
    assert tab.text("[role=alert]").startswith("Nothing was approved")
    assert (acme.status(action), acme.status(other), shop.writes) == ("pending", "pending", [])

    tab.follow("#approve")
    assert (acme.ended(action)["status"], shop.paid_out) == ("succeeded", 100)


def test_a_person_records_that_an_unknown_outcome_took_effect(acme, shop, browse):
    action = unknown_mail(acme, shop)
    tab = browse(acme.approver).visit()
    assert tab.text("#unknown-actions .when") == "Checking with the provider"
    tab.follow(f"#{action['id']}")
    assert tab.text("#decision h2") == tab.text("#summary .badge") == "Checking with the provider"

    tab("#took-effect").check()
    tab("#note").fill("It is in the outbox.")
    tab.follow("#resolve")
    done = acme.action(action)
    assert (done["status"], done["note"], len(shop.writes)) == ("succeeded", "It is in the outbox.", 1)
    assert tab.text("#decision h2") == "Done"
    assert tab.visit().ids("a.row") == []


def test_no_effect_is_not_recorded_while_the_request_may_still_arrive(acme, shop, browse):
    action = unknown_mail(acme, shop)
    tab = browse(acme.approver).card(action)
    tab("#no-effect").check()
    tab.follow("#resolve", 409)
    assert tab.text("[role=alert]").startswith("Nothing was recorded")
    assert acme.status(action) == "unknown"


def test_a_person_records_that_an_unknown_outcome_had_no_effect(policy, start, shop, browse):
    policy["backends"]["mailer"]["timeout"] = "500ms"
    acme = start()
    action = unknown_mail(acme, shop)
    tab = browse(acme.approver).card(action)

    def is_taken():
        tab("#no-effect").check()
        with tab.page.expect_navigation() as navigation:
            tab("#resolve").click()
        return navigation.value.ok

    until(is_taken, "the attempt's time to pass")
    assert (acme.status(action), tab.text("#decision h2")) == ("failed", "Failed")


def test_an_unknown_outcome_ends_on_the_card_when_the_lookup_finds_it(acme, shop, browse):
    shop.inject("POST */refunds", faults.drop_reply)
    shop.inject("GET */refunds/*", faults.answer(500))
    action = acme.run().refund()
    acme.approve(action)
    acme.reaches(action, "unknown")
    tab = browse(acme.approver).card(action)
    assert tab.text("#decision h2") == "Checking with the provider"
    shop.mend()
    expect(tab("#decision h2")).to_have_text("Done")
    assert len(shop.writes) == 1


@pytest.mark.usefixtures("provider")
def test_an_admin_settles_an_unresolved_reservation(start, provider, browse):
    acme = start()
    agent = acme.run()
    usage = unresolved_usage(acme, provider, agent)
    assert browse(acme.approver).visit()("#unresolved").count() == 0

    tab = browse(acme.admin).visit()
    tab(f"#{usage['id']}").fill("0.005")
    tab.follow(tab.button("Settle"))
    assert (acme.spending(agent), tab("#unresolved").count()) == ((CENT // 2, 0), 0)


def test_cancelling_a_run_asks_first_and_ends_its_waiting_actions(acme, shop, browse):
    agent = acme.run()
    action, page = agent.refund(), f"/runs/{agent.run}"
    assert browse(acme.approver).visit(page)("#cancel").count() == 0
    assert browse(acme.app).visit(page)("#cancel").count() == 1

    tab = browse(acme.admin).visit(page)
    with tab.asked(agrees=False):
        tab("#cancel").click()
    assert acme.status(action) == "pending"
    with tab.asked():
        tab.follow("#cancel")
    assert (acme.ended(action)["status"], shop.writes) == ("cancelled", [])
    assert (tab.text("h1 .badge"), tab("#cancel").count()) == ("Cancelled", 0)
    assert agent.read()["reason"]["code"] == "run_closed"
