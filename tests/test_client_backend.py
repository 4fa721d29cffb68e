"""`client` backends over raw HTTP: propose, facts, claim and report."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, Tenant, at_once, problem, until, verdict
from harness.host import Host, host_policy, on_app
from harness.policy import backend, owned
from harness.webhooks import FakeReceiver


@pytest.fixture
def policy():
    return host_policy()


@pytest.fixture
def host(acme):
    return Host(acme)


def path(action, verb):
    return f"/v1/actions/{action['id']}/{verb}"


def test_a_refund_from_proposal_to_report(host, acme):
    action = host.propose()
    assert (action["status"], action["hosted"]) == ("pending", True)
    assert not {"facts", "claim"} & action.keys()
    assert problem(host.claim(action)) == (409, "wrong_state")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(host.app.get, f"/v1/actions/{action['id']}?wait=60")
        acme.approve(action)
        seen = waiting.result(PATIENCE)
    assert (seen["status"], seen["facts"]["order"]) == ("approved", host.orders["order-1"])
    assert problem(host.report(action, "succeeded")) == (409, "wrong_state")

    claimed = host.claim(action).json
    expected = {"call": "refund", "arguments": action["arguments"]}
    assert 20_000 < claimed["claim"].pop("timeout_ms") <= 40_000
    assert (claimed["status"], claimed["claim"]) == ("executing", expected)
    assert host.lookups == [("get_order", {"order_id": "order-1"})] * 2
    assert "claim" not in acme.action(action)

    with ThreadPoolExecutor() as pool:
        repeating = pool.submit(host.propose)
        assert host.report(action, "succeeded", result={"refund": 7}).json["status"] == "succeeded"
        again = repeating.result(PATIENCE)
    assert (again["id"], again["repeat"], "claim" in again) == (action["id"], True, False)
    assert host.agent.get(f"/v1/actions/{action['id']}")["result"] == {"refund": 7}
    assert problem(host.claim(action)) == (409, "wrong_state")
    assert acme.tool_calls(host.agent) == 1


def test_asking_for_facts_stores_and_counts_nothing(host, acme):
    before = acme.snapshot()
    assert problem(host.app.send("POST", "/v1/actions", host.proposal())) == (409, "facts_needed")
    assert acme.snapshot() == before


@pytest.mark.parametrize("code", ["run_closed", "paused", "limit"])
def test_a_run_that_can_make_no_call_is_not_asked_for_facts(policy, start, code):
    policy["limits"]["run"]["tool_calls"] = 1
    host = Host(start())
    if code == "run_closed":
        host.app.post(f"/v1/runs/{host.agent.run}/finish")
    elif code == "paused":
        host.tenant.admin.post("/v1/pause")
    else:
        host.propose("note")
    assert (verdict(host.propose()), host.lookups) == (f"denied: {code}", [])


def test_the_hosts_facts_are_checked_like_any_others(host):
    assert verdict(host.propose(amount_minor=4901)) == "denied: rule within-payment"
    assert verdict(host.propose(order_id="order-100")) == "denied: not_found"
    assert verdict(host.propose(order_id="missing")) == "denied: not_found"
    assert verdict(host.propose(amount_minor="all")) == "denied: invalid_arguments"
    assert len(host.lookups) == 3
    asked = host.answers(host.app.send("POST", "/v1/actions", host.proposal()))
    failed = host.proposal() | {"facts": {name: {"error": True} for name in asked}}
    assert verdict(host.app.post("/v1/actions", failed)) == "denied: facts_unavailable"


def test_an_answer_serves_only_the_lookup_that_it_was_for(host):
    facts = host.answers(host.app.send("POST", "/v1/actions", host.proposal()))
    other = host.proposal(order_id="order-100") | {"facts": facts}
    assert problem(host.app.send("POST", "/v1/actions", other)) == (409, "facts_needed")


def test_facts_may_depend_on_each_other_and_come_from_other_backends(policy, start):
    policy["backends"]["shop"] = backend()
    policy["tools"]["refund"]["facts"] |= {
        "parent": on_app("get_parent", body={"order_id": "{order.parent}"}, owner="customer_id"),
        "ticket": owned("/tickets/ticket-1"),
    }
    host = Host(start())
    host.orders["order-1"]["parent"] = "order-2"
    action = host.claimed()
    assert (
        host.lookups == [("get_order", {"order_id": "order-1"}), ("get_parent", {"order_id": "order-2"})] * 2
    )
    assert host.tenant.action(action)["facts"].keys() == {"order", "parent", "ticket"}


def test_the_claim_has_the_arguments_as_the_policy_maps_them(policy, start):
    body = {"order": "{order.id}", "cents": "{args.amount_minor}", "key": "{action.id}"}
    policy["tools"]["refund"]["execute"] = on_app("pay_back", body=body)
    action = Host(start()).claimed()
    assert action["claim"]["call"] == "pay_back"
    assert action["claim"]["arguments"] == {"order": "order-1", "cents": 1000, "key": action["id"]}


def test_only_the_app_that_started_a_run_proposes_in_it(host, acme, globex):
    proposal = host.proposal("note")
    others = [acme.member("app-2", "app"), acme.approver, acme.admin, acme.agent, host.agent]
    assert [problem(each.send("POST", "/v1/actions", proposal)) for each in others] == [
        (403, "forbidden")
    ] * 5
    assert problem(globex.app.send("POST", "/v1/actions", proposal)) == (404, "not_found")
    assert acme.tool_calls(host.agent) == 0


def test_an_agent_never_supplies_facts(host, acme):
    facts = host.answers(host.app.send("POST", "/v1/actions", host.proposal()))
    call = {"tool": "refund", "arguments": host.proposal()["arguments"]}
    for agent in (host.agent, acme.agent):
        assert problem(agent.send("POST", "/v1/actions", call | {"facts": facts})) == (403, "forbidden")
    response = host.agent.send("POST", "/v1/actions", call)
    assert "lookups" not in response.json
    assert response.status == 403 or response.json["status"] == "denied"


def test_an_agent_may_propose_but_gets_no_claim(host):
    for action in (host.agent.call("note", text="a"), host.agent.call("read_order", order_id="order-1")):
        assert (action["status"], "claim" in action) == ("approved", False)
        assert host.claim(action).json["claim"]["call"] == action["tool"]


def test_only_an_app_of_the_tenant_claims_and_reports(host, acme, globex):
    action = host.approved()
    strangers = [(each, (403, "forbidden")) for each in (host.agent, acme.agent, acme.approver, acme.admin)]
    strangers.append((globex.app, (404, "not_found")))
    for who, refusal in strangers:
        assert problem(who.send("POST", path(action, "claim"))) == refusal
    host.app = acme.member("worker-1", "app")
    assert "claim" in host.claim(action).json
    for who, refusal in strangers:
        assert problem(who.send("POST", path(action, "report"), {"outcome": "failed"})) == refusal
    assert host.report(action, "succeeded").json["status"] == "succeeded"
    assert Host(globex).claimed()["status"] == "executing"


def test_the_app_may_propose_other_tools_but_not_claim_them(policy, start, shop):
    policy["backends"]["shop"] = backend()
    policy["tools"]["mail"] = {
        "scope": "tenant",
        "execute": {"backend": "shop", "post": "/tenants/{tenant}/mail"},
    }
    host = Host(start())
    gate = shop.hold("POST *")
    action = host.tenant.approve(host.propose("mail"))
    with gate:
        assert "hosted" not in action
        assert problem(host.claim(action)) == problem(host.report(action, "failed")) == (409, "wrong_state")
    assert verdict(host.tenant.ended(action)) == "succeeded"


def test_a_dry_run_is_never_claimed(host):
    for proposal in (host.proposal("note"), host.proposal("read_order", order_id="order-1")):
        action = host.app.post("/v1/actions", proposal | {"dry_run": True})
        assert (action["status"], "claim" in action) == ("approved", False)
        assert problem(host.claim(action)) == (409, "wrong_state")


def test_of_racing_claims_one_wins(host):
    for number in range(1, 11):
        action = host.approved(order_id=f"order-{number}")
        answers = at_once(host.claim, [action] * 6)
        losers = [each for each in answers if "claim" not in each.json]
        assert [problem(each) for each in losers] == [(409, "wrong_state")] * 5


@pytest.mark.parametrize("change", [{"paid_minor": 999}, {"customer_id": "customer-2"}])
def test_facts_that_changed_end_the_action_at_the_claim(host, change):
    action = host.approved()
    host.orders["order-1"] |= change
    answer = host.claim(action).json
    assert (verdict(answer), "claim" in answer) == ("denied: changed", False)


def test_a_claim_does_not_take_facts_from_before_its_lease(host):
    stale = host.answers(host.app.send("POST", "/v1/actions", host.proposal()))
    action = host.approved()
    asked = host.app.send("POST", path(action, "claim"), {"facts": stale})
    assert problem(asked) == (409, "facts_needed")
    wrong = {"facts": stale, "lease": asked.json["lease"] - 1}
    assert problem(host.app.send("POST", path(action, "claim"), wrong)) == (409, "facts_needed")


def test_an_approver_who_lost_the_role_sends_the_claim_back(host, acme):
    action = host.approved()
    assert acme.admin.send("DELETE", "/v1/members/approver-1/roles/approver").status < 300
    answer = host.claim(action).json
    assert (answer["status"], "claim" in answer) == ("pending", False)


def test_the_first_report_stands(host, acme):
    action = host.claimed()
    first = host.report(action, "succeeded", result=1).json
    events = acme.events(action)
    assert host.report(action, "succeeded", result=1).json == first
    host.report(action, "failed", result=2)
    assert (acme.status(action), acme.action(action)["result"], acme.events(action)) == (
        "succeeded",
        1,
        events,
    )


def test_a_malformed_report_changes_nothing(host, acme):
    action = host.claimed()
    results = [b"NaN", b"9007199254740993", b"[" * 40 + b"]" * 40]
    bodies = [b'{"outcome": "succeeded", "result": %s}' % each for each in results]
    for body in [*bodies, {}, {"outcome": "denied"}, {"outcome": "failed", "note": "a"}]:
        assert problem(host.app.send("POST", path(action, "report"), body)) == (400, "invalid_request")
    assert acme.status(action) == "executing"


@pytest.mark.parametrize("outcome", ["succeeded", "failed"])
def test_without_a_report_a_write_is_unknown_until_a_late_one(policy, start, outcome):
    policy["backends"]["app"]["timeout"] = "200ms"
    host = Host(start())
    action = host.claim(host.propose("note")).json
    host.tenant.reaches(action, "unknown")
    assert problem(host.claim(action)) == (409, "wrong_state")
    assert host.report(action, outcome).json["status"] == outcome


def test_without_a_report_a_read_fails(policy, start):
    policy["backends"]["app"]["timeout"] = "200ms"
    host = Host(start())
    action = host.propose("read_order", order_id="order-1")
    host.tenant.reaches(action, "failed")
    assert "result" not in host.report(action, "succeeded", result=host.orders["order-100"]).json


def test_a_claim_outlives_a_crash_and_is_not_given_again(host, gateway):
    action = host.claimed()
    gateway.kill()
    gateway.start()
    assert problem(host.claim(action)) == (409, "wrong_state")
    assert host.report(action, "succeeded").json["status"] == "succeeded"


def test_a_resource_is_busy_until_its_outcome_is_known(host, acme):
    first, second = host.claimed(), host.approved(amount_minor=2)
    assert problem(host.claim(second)) == (409, "busy")
    assert "claim" in host.claimed(order_id="order-2")
    assert host.report(first, "unknown").json["status"] == "unknown"
    acme.needs_person(first)
    assert problem(host.claim(second)) == (409, "busy")
    assert acme.approver.resolve(first, "succeeded").status == 200
    assert "claim" in host.claim(second).json


def test_an_unclaimed_action_holds_up_no_other(host):
    host.approved()
    assert "claim" in host.claimed(amount_minor=2)


def test_a_claimer_that_vanishes_lets_go_of_the_resource(policy, start):
    policy["backends"]["app"]["timeout"] = "500ms"
    host = Host(start())
    first, second = host.approved(), host.approved(amount_minor=2)
    assert problem(host.app.send("POST", path(first, "claim"))) == (409, "facts_needed")
    until(lambda: "claim" in host.claim(second).json, "the resource to be free")
    assert host.tenant.status(first) == "approved"


def test_a_cap_is_taken_at_the_claim_and_returned_by_a_failure(policy, start, one_day):
    policy["backends"]["app"]["caps"] = {"max": "20 USD", "per": "day"}
    host = Host(start())
    actions = [host.approved(order_id=f"order-{number}") for number in range(1, 6)]
    answers = sorted((each.json for each in at_once(host.claim, actions)), key=verdict)
    assert [verdict(each) for each in answers] == ["denied: cap"] * 3 + ["executing"] * 2
    host.report(answers[3], "unknown")
    assert verdict(host.propose(order_id="order-6")) == "denied: cap"
    assert verdict(host.report(answers[4], "failed").json) == "failed"
    assert verdict(host.propose(order_id="order-6")) == "pending"


def test_a_pause_stops_a_claim_but_not_a_report(host, acme):
    running, waiting = host.claimed(), host.approved(order_id="order-2")
    acme.admin.post("/v1/pause")
    assert verdict(host.claim(waiting).json) == "denied: paused"
    assert verdict(host.report(running, "succeeded").json) == "succeeded"


def test_a_cancelled_run_has_nothing_to_claim_but_a_finished_one_has(host, acme):
    finished = host.approved()
    host.app.post(f"/v1/runs/{host.agent.run}/finish")
    host.agent = acme.run()
    cancelled = host.approved(order_id="order-2")
    host.app.post(f"/v1/runs/{host.agent.run}/cancel")
    assert (problem(host.claim(cancelled)), acme.status(cancelled)) == ((409, "wrong_state"), "cancelled")
    assert "claim" in host.claim(finished).json


def test_an_action_that_nobody_claims_expires(policy, start):
    policy["limits"]["approval_expires"] = "300ms"
    host = Host(start())
    action = host.propose("note")
    host.tenant.reaches(action, "expired")
    assert problem(host.claim(action)) == (409, "wrong_state")


def test_a_read_is_claimed_at_once_and_its_owner_is_checked(host):
    def read(name):
        action = host.propose("read_order", order_id=name)
        assert (action["status"], action["claim"]["arguments"]) == ("executing", {"order_id": name})
        return host.report(action, "succeeded", result=host.orders.get(name)).json

    assert read("order-1")["result"] == host.orders["order-1"]
    for name in ("order-100", "missing"):
        answer = read(name)
        assert (verdict(answer), "result" in answer) == ("denied: not_found", False)
    action = host.propose("read_order", order_id="order-1")
    assert verdict(host.report(action, "failed").json) == "denied: not_found"


def test_a_read_reported_unknown_has_failed(host):
    action = host.propose("read_order", order_id="order-1")
    assert verdict(host.report(action, "unknown").json) == "failed"


def test_a_draft_reported_unknown_is_unknown(host):
    action = host.claim(host.propose("note")).json
    assert verdict(host.report(action, "unknown").json) == "unknown"
    assert host.propose("note")["id"] == action["id"]


def test_a_webhook_announces_what_is_ready_to_claim(policy, start):
    with FakeReceiver() as receiver:
        policy["notify"] = [receiver.entry()]
        action = Host(start()).approved()
        assert receiver.gets("action.approved", action)["data"]["status"] == "approved"


def test_each_tenants_app_does_its_own_work(host, gateway):
    other = Host(Tenant(gateway, "globex"))
    assert "claim" in host.claimed() and "claim" in other.claimed()


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"execute": {"backend": "shop", "post": "/refunds"}}, "also executes"),
        ({"execute": {"backend": "app", "post": "/refunds"}}, "call"),
        ({"execute": {"backend": "app"}}, "call"),
        ({"facts": {"order": {"backend": "shop", "call": "get_order", "owner": "customer_id"}}}, "call"),
        ({"reconcile": on_app("find_refund", when="record != null")}, "late report"),
    ],
)
def test_a_policy_that_cannot_work_is_refused(gateway, policy, change, word):
    policy["backends"]["shop"] = backend()
    policy["tools"]["refund"] |= change
    gateway.write_policy(policy)
    done = gateway.cli("check", succeeds=False)
    complaints = [line for line in (done.stdout + done.stderr).splitlines() if "|" not in line]
    assert word in "\n".join(complaints)
