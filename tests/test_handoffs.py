"""A thread goes to a person and comes back: the API, the commands, the notices and the console."""

import json

import pytest
from harness import Agent, at_once, problem, until, verdict
from harness.conversation import FOR_PEOPLE, HANDED_OFF, guarded, quote, said, screen
from harness.session import PUBLIC_URL
from harness.slack import FakeSlack
from harness.telegram import FakeTelegram
from harness.webhooks import FakeReceiver
from playwright.sync_api import expect

pytest_plugins = ["harness.browser"]

MESSAGE = f"{FOR_PEOPLE} My zebrawood deck has split."


@pytest.fixture
def policy(policy, gateway):
    return guarded(policy, gateway)


def hand(client, way, agent):
    return client.send("POST", f"/v1/runs/{agent.run}/hand-{way}")


def handed_off(tenant, message=MESSAGE, **fields):
    agent = tenant.run(**fields)
    assert screen(agent, message) == {"verdict": "handoff", "reason": "human_only", "text": HANDED_OFF}
    return agent


def listed(tenant, **query):
    return [handoff["run"] for handoff in tenant.admin.items("/v1/handoffs", **query)]


def test_every_run_of_the_thread_is_muted_until_any_of_them_is_handed_back(acme, globex, shop):
    earlier, first = acme.run(thread="chat-1"), handed_off(acme, thread="chat-1")
    acme.app.post(f"/v1/runs/{first.run}/finish")
    later = acme.run(thread="chat-1")
    for agent in (earlier, later):
        calls = agent.read(), agent.refund(), agent.refund(dry_run=True), agent.call("quote", product="canoe")
        assert {verdict(call) for call in calls} == {"denied: handed_off"}
        for guard in ("message", "reply"):
            answer = agent.post(f"/v1/guard/{guard}", {"text": "Hello."})
            assert (answer["reason"], answer["text"]) == ("handed_off", HANDED_OFF)
        assert acme.admin.get(f"/v1/runs/{agent.run}")["handed_off"] is True
    assert shop.requests == []
    for agent in (acme.run(thread="chat-2"), globex.run(thread="chat-1")):
        assert verdict(agent.read()) == "succeeded"

    assert hand(acme.app, "back", later).json["handed_off"] is False
    assert (verdict(earlier.read()), said(screen(later, "Hello.")), listed(acme)) == ("succeeded", "pass", [])
    assert problem(hand(acme.app, "back", first)) == (409, "wrong_state")
    assert (said(screen(later, MESSAGE)), listed(acme)) == ("handoff: human_only", [later.run])


def test_a_hand_off_outlives_a_restart_and_leaves_pending_actions_alive(acme, gateway, shop):
    agent = acme.run()
    action = agent.refund(700)
    assert hand(acme.app, "off", agent).json["handed_off"] is True
    gateway.kill()
    gateway.start()
    assert (verdict(agent.read()), acme.status(action)) == ("denied: handed_off", "pending")
    assert (verdict(acme.carry_out(action)), shop.paid_out) == ("succeeded", 700)


def test_a_thread_is_not_left_muted_for_good_when_the_policy_drops_its_guards(acme, gateway, policy):
    agent = handed_off(acme)
    del policy["conversation"]
    gateway.reload(policy)
    answer = hand(acme.admin, "back", agent)
    assert verdict(agent.read()) == "succeeded", answer.text


def test_racing_hand_offs_and_hand_backs_count_once(acme):
    agents, app = [acme.run(thread="chat-1") for _ in range(6)], acme.app
    assert set(at_once(lambda agent: screen(agent, MESSAGE)["verdict"], agents)) == {"handoff"}
    assert (hand(app, "off", agents[0]).status, len(listed(acme))) == (200, 1)
    assert sorted(at_once(lambda agent: hand(app, "back", agent).status, agents)) == [200] + [409] * 5
    assert [event["type"] for event in acme.logged("thread.")] == ["thread.handed_off", "thread.handed_back"]


def test_who_may_hand_off_and_back(acme, gateway, policy):
    roles = "app", "admin", "approver", "manager", "concierge", "viewer", "agent"
    members = {role: acme.member(f"{role}-2", role) for role in roles}

    def allowed():
        found = set()
        for role, member in members.items():
            free, muted = acme.run(), handed_off(acme)
            [status] = {hand(member, "off", free).status, hand(member, "back", muted).status}
            assert status in (200, 403) and (free.run in listed(acme)) == (status == 200)
            found |= {role} if status == 200 else set()
        return found - {"app", "admin"} if found >= {"app", "admin"} else None

    assert allowed() == {"approver"}
    policy["pricing"]["approval"] = {"role": "manager"}
    gateway.reload(policy)
    assert allowed() == {"manager"}
    policy["conversation"]["handoff"]["role"] = "concierge"
    gateway.reload(policy)
    assert allowed() == {"concierge"}

    agent = handed_off(acme)
    assert problem(hand(agent, "back", agent)) == (403, "forbidden")
    for client in (agent, members["agent"]):
        assert problem(client.send("GET", "/v1/handoffs")) == (403, "forbidden")
    assert members["viewer"].items("/v1/handoffs")[-1]["run"] == agent.run
    policy["conversation"]["handoff"]["role"] = "agent"
    gateway.write_policy(policy)
    assert "its own hand-off" in gateway.cli("check", succeeds=False).stderr


def test_another_tenant_neither_sees_nor_ends_a_hand_off(acme, globex):
    agent, free = handed_off(acme), acme.run()
    for way, target in [("back", agent), ("off", free)]:
        assert problem(hand(globex.admin, way, target)) == (404, "not_found")
    assert (listed(globex), listed(acme)) == ([], [agent.run])


def test_the_list_has_the_customers_message_and_is_paged(acme):
    first, others = handed_off(acme, thread="chat-1"), [acme.run("customer-2") for _ in range(4)]
    for agent in others:
        hand(acme.app, "off", agent)
    assert len(acme.admin.get("/v1/handoffs?limit=2")["items"]) == 2
    assert listed(acme, limit=2) == [agent.run for agent in (first, *others)]
    asked, requested, *_ = acme.admin.items("/v1/handoffs")
    expected = {"thread": "chat-1", "subject": "customer-1", "reason": "human_only", "message": MESSAGE}
    assert expected.items() <= asked.items() and asked["since"]
    assert (requested["reason"], requested["message"]) == ("requested", None)
    assert problem(acme.admin.send("GET", "/v1/handoffs?cursor=nonsense")) == (400, "invalid_request")


def test_retention_erases_the_message_and_keeps_the_hand_off(policy, start):
    policy["retention"] = "1s"
    acme = start()
    agent = handed_off(acme, thread="chat-1")
    acme.app.post(f"/v1/runs/{agent.run}/finish")
    until(lambda: acme.admin.items("/v1/handoffs")[0]["message"] is None, "the message to be erased")
    assert verdict(acme.run(thread="chat-1").read()) == "denied: handed_off"


def test_a_keys_shared_thread_is_listed_and_mutes_nobody(acme):
    for _ in range(2):
        assert said(screen(acme.agent, MESSAGE)) == "handoff: human_only"
    assert verdict(acme.agent.call("list_mail")) == "succeeded"
    older, newer = listed(acme)
    acme.app.post(f"/v1/runs/{older}/hand-back")
    assert listed(acme) == [newer]


def test_the_text_is_in_the_customers_language(policy, start):
    policy["conversation"]["handoff"]["text"] = {"ru": "Зову коллегу."}
    agent = start().run()
    assert "colleague" in screen(agent, MESSAGE)["text"]
    assert screen(agent, "Вы ещё здесь?")["text"] == "Зову коллегу."


def test_the_commands_list_and_hand_off_and_back(acme, gateway):
    def runs(*arguments, **options):
        connection = {"CHECKREIN_URL": gateway.url(), "CHECKREIN_KEY": acme.approver.credential}
        return gateway.cli("runs", *arguments, environment=connection, **options)

    asked, other = handed_off(acme, f"{MESSAGE}\x1b[2J\u202e\nok"), acme.run()
    runs("hand-off", other.run)
    table = runs("handoffs").stdout
    for part in (asked.run, other.run, "customer-1", "human_only", "requested", MESSAGE):
        assert part in table
    assert (set(table) & set("\x1b\u202e"), len(table.splitlines())) == (set(), 3)
    assert json.loads(runs("handoffs", "--json").stdout) == acme.admin.items("/v1/handoffs")
    runs("hand-back", asked.run)
    assert listed(acme) == [other.run]
    assert "not with a person" in runs("hand-back", asked.run, succeeds=False).stderr


def test_events_and_webhooks_tell_of_it_without_the_text(policy, start, gateway):
    with FakeReceiver() as receiver:
        policy["notify"] = [receiver.entry()]
        acme = start()
        agent = handed_off(acme, thread="chat-1")
        hand(acme.approver, "back", acme.run(thread="chat-1"))
        off, back = (receiver.gets(f"thread.handed_{way}")["data"] for way in ("off", "back"))
    assert (off["tenant"], off["run"], off["rule"], back["run"]) == (
        "acme",
        agent.run,
        "human_only",
        agent.run,
    )
    events = [(event["seq"], event["run"], event.get("actor")) for event in acme.logged("thread.")]
    assert events == [(off["seq"], agent.run, None), (back["seq"], agent.run, "approver-1")]
    assert "zebrawood" not in json.dumps(receiver.notices()) + acme.export() + gateway.log()


@pytest.mark.parametrize("service", [FakeSlack, FakeTelegram], ids=["slack", "telegram"])
def test_a_chat_is_told_of_a_hand_off_and_not_of_its_end(policy, start, gateway, service):
    with service(gateway) as chat:
        policy |= {"public_url": PUBLIC_URL, "notify": [chat.entry()]}
        acme = start()
        agent, message = handed_off(acme), chat.next_message()
        assert "human_only" in message.text and agent.run in message.text
        hand(acme.app, "back", agent)
        agent.refund()
        assert chat.next_message().button("Approve")
    sent = b"".join(request.body for request in chat.requests).decode()
    assert f"{PUBLIC_URL}/console/runs/{agent.run}" in sent and "zebrawood" not in sent
    assert (message.buttons, len(chat.messages), chat.refused) == ({}, 2, [])


def test_the_console_shows_a_hand_off_with_its_quotes_and_hands_it_back(acme, globex, browse):
    earlier, tab = acme.run(thread="chat-1"), browse(acme.approver).visit()
    quote(earlier)
    earlier.call("quote", product="canoe", discount_pct=15)
    markup = "<img src=x onerror=alert(1)>"
    agent = handed_off(acme, f"{MESSAGE} {markup}\u202e", thread="chat-1")
    expect(tab("#handoffs a.row")).to_have_count(1)
    for part in ("customer-1", "chat-1", "human_only"):
        assert part in tab.text("#handoffs a.row")
    tab.follow("#handoffs a.row")
    assert f"{MESSAGE} {markup}" in tab.text("#handoff") and "\u202e" not in tab.text("#handoff")
    [row] = tab.texts("#quotes a.row")
    for part in ("canoe", "5% off", "Valid", "1,900.00"):
        assert part in row

    viewer = browse(acme.member("viewer-1", "viewer")).visit(f"/runs/{earlier.run}")
    assert (viewer("#handoff").count(), viewer("#hand-back").count()) == (1, 0)
    assert agent.run not in browse(globex.approver).visit().page.content()
    tab.follow("#hand-back")
    assert (tab("#handoff").count(), tab.visit()("#handoffs").count()) == (0, 0)
    expect(viewer("#handoff")).to_have_count(0)
    assert (verdict(agent.read()), acme.logged("thread.")[-1]["actor"]) == ("succeeded", "approver-1")


def test_the_inbox_pages_its_hand_offs(acme, gateway, browse):
    for name in range(27):
        screen(Agent(gateway, acme.agent.credential, {"X-Checkrein-Run": f"chat-{name}"}), MESSAGE)
    pages = [page.ids("#handoffs a.row") for page in browse(acme.approver).visit().pages()]
    assert (len(pages), pages[0] + pages[1]) == (2, listed(acme))
