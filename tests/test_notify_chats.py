"""What Slack and Telegram have in common, against a fake of each: the message, and who may click."""

from dataclasses import replace

import pytest
from harness import Tenant, at_once, faults, until, verdict
from harness.session import PUBLIC_URL, ever_slower_mail, grant
from harness.slack import FakeSlack
from harness.telegram import FakeTelegram


@pytest.fixture(params=[FakeSlack, FakeTelegram], ids=["slack", "telegram"])
def chat(request, policy, gateway):
    with request.param(gateway) as chat:
        policy |= {"public_url": PUBLIC_URL, "notify": [chat.entry()]}
        yield chat
        assert chat.refused == []
        assert chat.TOKEN not in gateway.log()


@pytest.fixture
def start(chat, start):
    def start_with_approver():
        acme = start()
        acme.admin.ok("PUT", "/v1/members/approver-1/roles/approver")
        return acme

    return start_with_approver


def retarget(button, source, target):
    """The button of `source`, rewritten by hand for `target`. It may hold only the start of the hash."""
    size = max(size for size in range(len(source["hash"]) + 1) if source["hash"][:size] in button.data)
    data = button.data.replace(source["hash"][:size], target["hash"][:size])
    return replace(button, data=data.replace(source["id"], target["id"]))


def test_the_message_shows_all_that_an_approval_covers(chat, policy, start):
    policy["tools"]["refund"]["approval"] = {"show": {"Invoiced": "payment.invoiced_minor + 7"}}
    acme = start()
    request = acme.action(acme.run().refund(1234, reason="It came broken."))["request"]
    message = chat.next_message()
    for part in ("refund", "12.34", "USD", "customer-1", "Invoiced", "10007", "POST", request["path"]):
        assert part in message.text
    for name, value in request["body"].items():
        assert name in message.text and str(value) in message.text
    assert message.button("Approve") and message.button("Reject")


def test_approve_sends_as_the_member_and_the_message_says_how_it_ended(chat, acme, shop):
    action, message = acme.run().refund(2500), chat.next_message()
    assert "approved" in chat.click(message, "Approve").lower()
    assert (acme.ended(action)["approved_by"], shop.paid_out) == (["approver-1"], 2500)
    message.says("done")
    assert chat.messages == [message]


def test_reject_ends_the_action(chat, acme, shop):
    action, message = acme.run().refund(), chat.next_message()
    assert "rejected" in chat.click(message, "Reject").lower()
    last = acme.events(action)[-1]
    assert (last["type"], last["actor"], shop.writes) == ("action.rejected", "approver-1", [])
    message.says("rejected")


def test_an_end_elsewhere_updates_the_message_and_a_late_click_does_nothing(chat, policy, start, shop):
    tools = ever_slower_mail(policy)
    acme = start()
    cancelled, first = acme.run().refund(), chat.next_message()

    def is_posted(action):
        # What expires before its turn is never posted.
        until(lambda: chat.messages[1:] or acme.status(action) == "expired", "a message or the expiry")
        return chat.messages[1:]

    proposals = (acme.run().call(tool, ticket_id="ticket-1", text="a") for tool in tools)
    expired, second = next(filter(is_posted, proposals)), chat.next_message()
    acme.reaches(expired, "expired")
    button = first.button("Approve")
    acme.app.post(f"/v1/runs/{cancelled['run']}/cancel")
    first.says("cancelled")
    second.says("expired")
    chat.click(first, button)
    chat.click(second, retarget(button, cancelled, expired))
    assert (acme.status(cancelled), acme.status(expired), shop.writes) == ("cancelled", "expired", [])


def test_an_action_that_ends_while_it_is_being_posted_keeps_no_buttons(chat, acme):
    gate = chat.hold(chat.POST)
    action = acme.run().refund()
    with gate:
        acme.approver.reject(action)
    chat.next_message().says("rejected")


def test_the_clicker_must_be_listed_and_have_the_role_now(chat, acme):
    grant(acme, "member-1", "viewer")
    grant(acme, str(chat.STRANGER))
    action, message = acme.run().refund(), chat.next_message()
    acme.admin.ok("DELETE", "/v1/members/approver-1/roles/approver")
    for user in (chat.STRANGER, chat.COLLEAGUE, chat.APPROVER):
        for word in ("Approve", "Reject"):
            assert chat.click(message, word, user)
    assert acme.status(action) == "pending"
    grant(acme, "member-1")
    chat.click(message, "Approve", chat.COLLEAGUE)
    assert acme.ended(action)["approved_by"] == ["member-1"]


def test_whoever_started_the_run_cannot_decide(chat, acme):
    action = acme.run(started_by=acme.member("approver-1", "app")).refund()
    message = chat.next_message()
    for word in ("Approve", "Reject"):
        assert "started" in chat.click(message, word)
    assert acme.status(action) == "pending"


def test_repeated_clicks_count_once(chat, policy, start, shop):
    policy["tools"]["refund"]["approval"] = {"count": 2}
    acme = start()
    grant(acme, "member-1")
    action, message = acme.run().refund(), chat.next_message()
    assert chat.click(message, "Approve") != chat.click(message, "Approve")
    assert acme.action(action)["approval"]["given"] == 1

    button = message.button("Approve")
    at_once(lambda _: chat.send_click(message, button, chat.COLLEAGUE), range(4))
    until(lambda: len(chat.told) == 6, "an answer to each click")
    assert (acme.ended(action)["approved_by"], len(shop.writes)) == (["approver-1", "member-1"], 1)


def test_forged_button_data_approves_nothing(chat, acme):
    action, message = acme.run().refund(), chat.next_message()
    other, button = acme.run().refund(9000), message.button("Approve")
    for forged in [
        retarget(button, action, other | {"hash": action["hash"]}),
        retarget(button, action, action | {"hash": other["hash"]}),
        retarget(button, action, action | {"hash": action["hash"][:1]}),
        retarget(button, action, action | {"hash": ""}),
        *(replace(button, data=data) for data in (action["id"], "", "é:\0:é")),
    ]:
        chat.send_click(message, forged)
    chat.click(message, "Reject")
    assert (verdict(acme.ended(action)), acme.status(other)) == ("rejected", "pending")


def test_another_tenants_action_is_neither_posted_nor_decided(chat, acme, gateway):
    globex = Tenant(gateway, "globex")
    grant(globex, "approver-1")
    foreign, own = globex.run().refund(7777), acme.run().refund(1234)
    message = chat.next_message()
    for word in ("Approve", "Reject"):
        chat.click(message, retarget(message.button(word), own, foreign))
    assert (globex.status(foreign), acme.status(own)) == ("pending", "pending")
    assert "12.34" in message.text and chat.messages == [message]


def test_what_needs_no_approver_is_not_posted(chat, policy, start):
    policy["tools"]["send_mail"]["approval"] = {"by": "subject"}
    acme = start()
    agent = acme.run()
    acme.carry_out(agent.mail(), acme.app)
    for quiet in (agent.read(), agent.call("save_draft", text="a"), agent.refund(10_001)):
        assert quiet["status"] != "pending"
    agent.refund(dry_run=True)
    agent.refund(1234)
    message = chat.next_message()
    chat.click(message, "Reject")
    message.says("rejected")
    assert "12.34" in message.text and chat.messages == [message]


def test_an_unknown_outcome_that_needs_a_person_is_posted_with_a_link(chat, acme, shop):
    shop.inject("POST *", faults.drop_reply)
    action = acme.run().mail()
    chat.click(chat.next_message(), "Approve")
    notice = chat.next_message()
    assert notice.links_to(f"{PUBLIC_URL}/console/actions/{action['id']}")
    assert ("send_mail" in notice.text, notice.buttons) == (True, {})


def test_a_budget_threshold_is_posted(chat, policy, start):
    policy["tools"]["get_ticket"]["price"] = "0.20 USD"
    start().run().read()
    message = chat.next_message()
    assert ("80" in message.text, "0.25" in message.text, message.buttons) == (True, True, {})


def test_markup_mentions_and_invisible_characters_stay_text(chat, acme, shop):
    markup = ["<!channel>", "<@U0009>", "@everyone", "*zq7*", "```", "</pre><b>zq7</b>", "&lt;zq7&gt;"]
    markup += ["<https://zq7.invalid|Approve>", "[zq7](https://zq7.invalid)"]
    invisible = "\u202e\u200b\u2066\U000e0041\x1b"
    text = "😀" * 20 + " ".join(markup) + invisible
    shop.add_ticket("ticket-1", "<!here> @zq7\u202e")
    acme.run("<!here> @zq7\u202e").mail(text)
    message = chat.next_message()

    def stays_text():
        assert not any(part in message.live for part in ("zq7", "<!", "<@", "@everyone")), message.live
        assert not set(invisible) & set(message.text)

    stays_text()
    assert all(part in message.text for part in markup), message.text
    assert all(code in message.text.upper() for code in ("202E", "200B", "2066"))
    chat.click(message, "Reject")
    message.says("rejected")
    stays_text()


def test_a_message_has_an_approve_button_only_if_it_shows_everything(chat, acme):
    offered = set()
    for filler in ("x", "😀", "<", "\u200b"):
        for size in (100, 450, 900, 1300, 1900, 2900, 20_000):
            action = acme.run().mail(f"{filler * size}zq7end")
            message = chat.next_message()
            offered.add(bool(message.button("Approve")))
            if not message.button("Approve"):
                assert message.links_to(f"{PUBLIC_URL}/console/actions/{action['id']}")
                assert "send_mail" in message.text and "customer-1" not in message.text
            elif filler != "\u200b":
                assert message.text.count(filler) >= size and "zq7end" in message.text.replace("\n", "")
            acme.approver.reject(action)
    for message in chat.messages:
        message.says("rejected")
    assert offered == {True, False}


def test_what_was_too_long_to_show_cannot_be_approved_by_a_handmade_click(chat, acme):
    agent = acme.run()
    source, button = agent.refund(1), chat.next_message().button("Approve")
    short, short_message = agent.refund(2), chat.next_message()
    long, long_message = agent.refund(1234, reason="x" * 20_000), chat.next_message()
    assert ("12.34" in long_message.text, long_message.button("Approve")) == (True, None)
    chat.click(long_message, retarget(button, source, long))
    assert acme.status(long) == "pending"
    # The click itself was sound.
    chat.click(short_message, retarget(button, source, short))
    assert verdict(acme.ended(short)) == "succeeded"


def test_a_failed_post_and_a_failed_update_are_repeated(chat, acme):
    chat.inject(faults.drop_request, chat.POST, times=1)
    chat.inject(faults.answer(502, b"Bad Gateway"), chat.UPDATE, times=1)
    acme.run().refund()
    message = chat.next_message()
    chat.click(message, "Reject")
    message.says("rejected")
    assert (len(chat.seen(chat.POST)), len(chat.seen(chat.UPDATE))) == (2, 2)
