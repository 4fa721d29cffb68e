"""`checkrein replay` over what a real gateway has stored. Unless a test stops it, the gateway is running."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from harness import Tenant, at_once, faults, until, verdict
from harness.conversation import OVERRIDE, guarded, quote
from harness.host import Host, host_policy
from harness.policy import ROOT, arguments, owned
from harness.webhooks import FakeReceiver

pytestmark = pytest.mark.usefixtures("one_day")

ERASED = "its content has been erased"


@pytest.fixture
def replay(gateway, policy):
    """The report under `policy` as it is by then. The gateway keeps the one that it was started with."""

    def replay(*flags):
        return json.loads(replay.cli("--json", *flags).stdout)

    def cli(*flags, succeeds=True):
        (gateway.folder / "new.yaml").write_text(json.dumps(policy))
        place = ["--policy", "new.yaml", "--db", gateway.database]
        return gateway.cli("replay", *place, *flags, succeeds=succeeds)

    replay.cli = cli
    return replay


def changes(report):
    return {
        each["action"]: (each["was"]["verdict"], each["would_be"]["verdict"]) for each in report["changes"]
    }


def assert_unchanged(replay, *tenants):
    stored = sum(len(tenant.admin.items("/v1/actions")) for tenant in tenants)
    report = replay()
    assert (report["changes"], report["skipped"], report["compared"]) == ([], {}, stored)


def add_rule(policy, name, require, **more):
    policy["tools"]["refund"]["rules"].append({"name": name, "require": require} | more)


def test_nothing_changes_whatever_people_answered(policy, start, replay, shop):
    policy["tools"]["brief_mail"] = policy["tools"]["send_mail"] | {"approval": {"expires": "1s"}}
    policy["tools"]["refund"] |= {"once_per": "payment.id", "approval": {"count": 2}}
    acme = start()
    agent, second = acme.run(), acme.member("approver-2", "approver")
    expiring = agent.call("brief_mail", ticket_id="ticket-1", text="Hello")
    acme.approver.reject(agent.refund(1))
    assert verdict(acme.carry_out(acme.approve(agent.refund(2)), second)) == "succeeded"
    assert (agent.refund(2)["repeat"], verdict(agent.refund(3))) == (True, "denied: duplicate")

    acme.approve(agent.refund(4, "payment-2"))
    assert verdict(agent.refund(5, "payment-2")) == "denied: duplicate"

    cancelled = acme.run()
    cancelled.refund(6, "payment-3")
    acme.app.post(f"/v1/runs/{cancelled.run}/cancel")
    stale = acme.approve(agent.refund(7, "payment-3"))
    shop.records["payments"]["payment-3"]["refunded_minor"] = 10_000
    assert verdict(acme.carry_out(stale, second)) == "denied: changed"

    acme.reaches(expiring, "expired")
    assert agent.call("brief_mail", ticket_id="ticket-1", text="Hello")["id"] != expiring["id"]
    assert_unchanged(replay, acme)


def test_nothing_changes_for_reads_drafts_and_denials(acme, replay):
    agent = acme.run()
    calls = [agent.read(), agent.read("ticket-9"), agent.read("absent"), agent.call("list_mail")]
    calls += [agent.call("save_draft", text="Hello"), agent.call("erase <all>"), agent.refund("much")]
    calls += [agent.refund(10_001), agent.refund(1, "payment-9"), agent.refund(1, "absent")]
    calls += [agent.read(), agent.read(), agent.read()]
    assert verdict(calls[-1]) == "denied: limit"
    assert verdict(acme.run().mail()) == "pending"
    assert verdict(acme.run().mail()) == "denied: duplicate"
    acme.agent.call("list_mail")
    assert_unchanged(replay, acme)


def test_nothing_changes_under_caps_and_allowances_of_several_tenants(policy, start, replay, gateway, shop):
    caps = [{"max": "50 USD", "per": "day"}, {"max": "30 USD", "per": "day", "by": "tenant"}]
    policy["backends"]["bank"]["caps"] = caps
    small = {"name": "small", "when": "args.amount_minor < 10", "per_day": {"count": 1, "amount": "1 USD"}}
    policy["tools"]["refund"]["exception"] = small
    acme, globex = start(), Tenant(gateway, "globex")
    first, second = acme.run(), globex.run()
    assert [verdict(first.refund(amount)) for amount in (1, 2)] == ["succeeded", "pending"]
    shop.inject("POST */refunds", faults.answer(422), times=1)
    assert verdict(acme.carry_out(first.refund(2900))) == "failed"
    late = second.refund(2600)
    assert verdict(acme.carry_out(first.refund(2500))) == "succeeded"
    assert [verdict(first.refund(500)), verdict(second.refund(2500))] == ["denied: cap"] * 2
    assert verdict(globex.carry_out(late)) == "denied: cap"
    assert verdict(globex.carry_out(second.refund(2499))) == "succeeded"
    assert_unchanged(replay, acme, globex)


def test_nothing_changes_after_racing_calls(policy, start, replay):
    policy["tools"]["refund"]["once_per"] = "payment.id"
    acme = start()
    runs = [(acme.run(), amount) for amount in range(1, 9)]
    raced = at_once(lambda each: verdict(each[0].refund(each[1])), runs)
    assert raced.count("pending") == 1
    assert_unchanged(replay, acme)


def test_nothing_changes_for_rules_on_history_attributes_and_identity(policy, start, replay):
    add_rule(policy, "on-the-web", "run.attributes.channel == 'web'")
    add_rule(policy, "mail-first", "run.history.exists(c, c.tool == 'send_mail' && c.status == 'succeeded')")
    acme = start()
    agent = acme.run(None, thread="chat-1", attributes={"channel": "web"})
    assert verdict(agent.read()) == "denied: not_found"
    signed = [verdict(agent.call("sign_in", code=code)) for code in ("wrong", "code-1", "code-2")]
    assert signed[1:] == ["succeeded", "denied: not_found"]
    mail = agent.mail()
    assert verdict(agent.refund()) == "denied: rule mail-first"
    acme.carry_out(mail)
    for channel, expected in (("phone", "denied: rule on-the-web"), ("web", "pending")):
        assert verdict(acme.run(None, thread="chat-1", attributes={"channel": channel}).refund()) == expected
    assert_unchanged(replay, acme)


def test_nothing_changes_for_quotes(policy, start, replay, gateway):
    terms = {"product": "{quote.product}", "quantity": "{quote.quantity}", "price": "{quote.price}"}
    guarded(policy, gateway)["tools"]["order"] = {
        "scope": "tenant",
        "arguments": arguments(token="string", note="string"),
        "requires_quote": {"token": "args.token"},
        "execute": {"backend": "shop", "post": ROOT + "/orders", "body": terms},
    }
    acme = start()
    agent = acme.run()
    token = quote(agent)["token"]
    assert verdict(acme.run().call("order", token=token, note="theirs")) == "denied: rule valid-quote"
    assert verdict(agent.call("order", token="made-up", note="")) == "denied: rule valid-quote"
    assert verdict(acme.carry_out(agent.call("order", token=token, note="first"))) == "succeeded"
    assert verdict(agent.call("order", token=token, note="second")) == "denied: duplicate"
    generous = acme.carry_out(agent.call("quote", product="canoe", discount_pct=15))
    assert verdict(agent.call("order", token=generous["result"]["token"], note="")) == "pending"
    assert_unchanged(replay, acme)


def test_nothing_changes_after_a_flagged_result(policy, start, replay, gateway, shop):
    small = {"name": "any", "when": "true", "per_day": {"count": 9, "amount": "90 USD"}}
    guarded(policy, gateway)["tools"]["refund"]["exception"] = small
    policy["conversation"]["screen_results"] = True
    shop.add_ticket("ticket-2", text=OVERRIDE)
    acme = start()
    agent = acme.run()
    assert verdict(agent.refund(1)) == "succeeded"
    agent.read("ticket-2")
    assert verdict(agent.refund(2)) == "pending"
    assert_unchanged(replay, acme)


def test_nothing_changes_on_a_client_backend(policy, start, replay):
    policy |= host_policy()
    policy["tools"]["refund"]["once_per"] = "order.id"
    host = Host(start())
    host.report(host.claimed(amount_minor=1), "failed")
    host.report(host.claimed(amount_minor=2), "succeeded", result={"refund": 1})
    denied = [
        host.propose(amount_minor=3),
        host.propose(amount_minor=4901),
        host.propose(order_id="order-100"),
    ]
    assert {each["reason"]["code"] for each in denied} == {"duplicate", "rule", "not_found"}
    host.approved(order_id="order-2")
    host.report(host.propose("read_order", order_id="order-1"), "succeeded", result=host.orders["order-1"])
    assert_unchanged(replay, host.tenant)


def test_nothing_changes_after_an_unknown_outcome(policy, start, replay, shop):
    policy["tools"]["send_mail"]["once_per"] = "ticket.id"
    acme = start()
    agent = acme.run()
    shop.inject("POST */mail", faults.drop_reply, times=1)
    acme.reaches(acme.approve(agent.mail("First")), "unknown")
    assert verdict(agent.mail("Second")) == "denied: duplicate"
    assert_unchanged(replay, acme)


@pytest.mark.parametrize("stage", ["mock", "propose"])
def test_going_live_changes_no_verdict(policy, start, replay, shop, stage):
    policy["stage"] = stage
    policy["backends"]["shop"]["records"] = {"/tenants/*/payments/*": shop.records["payments"]["payment-1"]}
    acme = start()
    agent = acme.run()
    agent.refund(), agent.refund(10_001), agent.call("save_draft", text="Hello")
    assert_unchanged(replay, acme)
    policy["stage"] = "live"
    assert_unchanged(replay, acme)


def test_calls_that_the_gateways_state_stopped_are_counted_apart(acme, replay, shop):
    agent = acme.run()
    agent.refund(dry_run=True)
    shop.inject("GET */payments/*", faults.answer(500))
    assert verdict(agent.refund()) == "denied: facts_unavailable"
    acme.admin.post("/v1/pause")
    assert verdict(agent.read()) == "denied: paused"
    report = replay()
    assert (report["compared"], report["changes"], sorted(report["skipped"].values())) == (0, [], [1, 2])
    assert "Not compared" in replay.cli().stdout


def test_a_call_that_is_not_compared_still_counts_against_its_run(policy, start, replay):
    policy["limits"] = {"run": {"tool_calls": 2}}
    agent = start().run()
    agent.refund(dry_run=True), agent.read()
    assert verdict(agent.read()) == "denied: limit"
    assert changes(replay()) == {}


def test_a_tightened_rule_finds_its_calls_and_adds_up_their_money(acme, policy, replay):
    agent = acme.run()
    paid, waiting, in_euros = (
        acme.carry_out(agent.refund(6000)),
        agent.refund(501),
        agent.refund(700, currency="EUR"),
    )
    agent.refund(500), agent.refund(10_001), agent.mail()
    add_rule(policy, "small", "args.amount_minor <= 500")
    report = replay()
    assert changes(report) == {each["id"]: ("person", "deny") for each in (paid, waiting, in_euros)}
    assert [each["status"] for each in report["changes"]] == ["succeeded", "pending", "pending"]
    money = [{"minor": 700, "currency": "EUR"}, {"minor": 6501, "currency": "USD"}]
    assert report["totals"] == [{"was": "person", "would_be": "deny", "calls": 3, "money": money}]

    text = replay.cli().stdout
    for part in (paid["id"], "deny (small)", "7.00 EUR and 65.01 USD", "Of 6 calls compared, 3 would"):
        assert part in text
    assert "3 verdicts would change" in replay.cli("--strict", succeeds=False).stderr


def test_a_looser_policy_shows_what_would_get_through(acme, policy, replay):
    agent = acme.run()
    small, large = agent.refund(100), agent.refund(20_000)
    allowance = {"count": 5, "amount": "5 USD"}
    policy["tools"]["refund"] |= {
        "rules": [],
        "exception": {"name": "any", "when": "true", "per_day": allowance},
    }
    report = replay()
    assert changes(report) == {small["id"]: ("person", "allow"), large["id"]: ("deny", "person")}
    assert sorted(total["money"][0]["minor"] for total in report["totals"]) == [100, 20_000]


def test_a_lowered_cap_counts_only_what_was_paid(acme, policy, replay):
    agent = acme.run()
    acme.approver.reject(agent.refund(2900))
    paid = [acme.carry_out(agent.refund(amount)) for amount in (2000, 1001, 1000, 1)]
    policy["backends"]["bank"]["caps"] = {"max": "30 USD", "per": "day"}
    report = replay()
    assert changes(report) == {paid[n]["id"]: ("person", "deny") for n in (1, 3)}
    assert {each["would_be"]["code"] for each in report["changes"]} == {"cap"}


def test_a_removed_tool_and_a_changed_amount_are_changes(acme, policy, replay):
    agent = acme.run()
    mail, refund = agent.mail(), agent.refund(7)
    del policy["tools"]["send_mail"]
    policy["tools"]["refund"]["amount"] = {"major": "args.amount_minor", "currency": "USD"}
    report = replay()
    assert changes(report) == {mail["id"]: ("person", "deny"), refund["id"]: ("person", "person")}
    assert [report["changes"][1][side]["amount"]["minor"] for side in ("was", "would_be")] == [7, 700]


def test_a_rule_sees_the_facts_and_the_time_of_the_call(acme, policy, replay, shop):
    acme.run().refund()
    shop.records["payments"]["payment-1"]["refunded_minor"] = 10_000
    add_rule(policy, "back-then", f"hours_since('{datetime.now(UTC).isoformat()}') <= 0")
    assert_unchanged(replay, acme)


def test_a_rule_on_trial_is_counted_and_changes_nothing(acme, policy, replay):
    agent = acme.run()
    agent.refund(500), agent.refund(501), agent.refund(502)
    add_rule(policy, "small", "args.amount_minor <= 500", shadow=True)
    assert replay("--strict")["shadowed"] == {"refund/small": 2}
    assert "refund/small" in replay.cli().stdout


def test_a_new_fact_is_not_guessed_or_fetched(acme, policy, replay, shop):
    agent = acme.run()
    agent.refund(), agent.read()
    policy["tools"]["refund"]["facts"]["ticket"] = owned("/tickets/ticket-1")
    report = replay()
    assert (report["compared"], report["changes"], len(shop.seen("GET */tickets/*"))) == (1, [], 1)
    assert report["skipped"] == {"`refund` needs the fact `ticket`, which was not recorded": 1}


def test_a_new_fact_is_not_taken_from_the_records_of_the_mock_stage(acme, policy, replay, shop):
    """A real customer's call would be judged by a made-up record."""
    acme.run().refund()
    policy["backends"]["shop"]["records"] = {"/tenants/*/tickets/*": {"customer_id": "made-up-customer"}}
    policy["tools"]["refund"]["facts"]["ticket"] = owned("/tickets/ticket-1")
    report = replay()
    assert (changes(report), sum(report["skipped"].values())) == ({}, 1)


def test_a_call_that_is_not_compared_is_still_in_the_history(policy, start, replay, shop):
    add_rule(policy, "first-try", "!run.history.exists(call, call.status == 'denied')")
    agent = start().run()
    shop.inject("GET */tickets/*", faults.answer(500))
    assert verdict(agent.mail()) == "denied: facts_unavailable"
    assert verdict(agent.refund()) == "denied: rule first-try"
    assert changes(replay()) == {}


def test_an_erased_call_still_holds_its_once_per(policy, start, replay, gateway):
    policy["tools"]["refund"]["once_per"] = "payment.id"
    acme = start()
    paid = acme.carry_out(acme.run().refund(600))
    gateway.reload(policy | {"retention": "200ms"})
    until(lambda: not acme.action(paid).get("arguments"), "the content to be erased")
    gateway.reload(policy)
    assert verdict(acme.run().refund(700)) == "denied: duplicate"
    assert changes(replay()) == {}


def test_erased_calls_are_counted_apart(acme, policy, replay, gateway):
    agent = acme.run()
    paid, waiting = acme.carry_out(agent.refund(600)), agent.refund(700)
    gateway.reload(policy | {"retention": "200ms"})
    until(lambda: not acme.action(paid).get("arguments"), "the content to be erased")
    add_rule(policy, "small", "args.amount_minor <= 500")
    report = replay()
    assert (changes(report), report["skipped"]) == ({waiting["id"]: ("person", "deny")}, {ERASED: 1})


def test_a_tenant_and_a_first_day_narrow_it(acme, globex, policy, replay):
    ours, theirs = acme.run().refund(), globex.run().refund()
    add_rule(policy, "small", "args.amount_minor <= 500")
    today = datetime.now(UTC).date()
    assert list(changes(replay("--since", today))) == [ours["id"], theirs["id"]]
    assert list(changes(replay("--tenant", "globex"))) == [theirs["id"]]
    assert replay("--since", today + timedelta(days=1))["compared"] == 0
    assert "nobody" in replay.cli("--tenant", "nobody", succeeds=False).stderr


def test_the_ledger_the_backend_and_the_webhook_are_untouched(acme, policy, replay, shop, gateway):
    agent = acme.run()
    acme.carry_out(agent.refund()), agent.read(), agent.mail(), agent.call("save_draft", text="Hello")
    before = acme.snapshot(), len(shop.requests)
    with FakeReceiver() as receiver:
        policy["notify"] = [receiver.entry()]
        assert_unchanged(replay, acme)
    assert (acme.snapshot(), len(shop.requests), receiver.requests) == (*before, [])
    assert verdict(agent.refund(1)) == "pending"

    gateway.stop()
    export = acme.export()
    assert (replay("--strict")["compared"], acme.export()) == (5, export)
    gateway.cli("audit", "verify", "--db", gateway.database)


def test_it_ends_while_the_gateway_goes_on_taking_calls(acme, replay):
    stop = threading.Event()

    def work():
        while not stop.is_set():
            agent = acme.run()
            assert (verdict(agent.read()), verdict(agent.read("ticket-9"))) == (
                "succeeded",
                "denied: not_found",
            )
            acme.approver.reject(agent.refund())

    acme.run().read()
    with ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        try:
            reports = [replay() for _ in range(3)]
        finally:
            stop.set()
        working.result()
    assert [report["changes"] for report in reports] == [[]] * 3
    assert reports[0]["compared"] < reports[2]["compared"]


@pytest.mark.sqlite_only
def test_a_missing_database_is_an_error_and_is_not_created(replay, gateway):
    assert "ledger.db" in replay.cli(succeeds=False).stderr
    assert gateway.database_bytes() == b""
