"""Who may do what: roles, keys, run tokens, threads and the pause switch."""

import pytest
from harness import Agent, Client, problem, until, verdict

FORBIDDEN, NOT_FOUND = (403, "forbidden"), (404, "not_found")


def named(key, name):
    return Agent(key.gateway, key.credential, {"X-Checkrein-Run": name})


@pytest.mark.parametrize(
    ("role", "rights"),
    [
        ("app", {"read", "start", "end"}),
        ("agent", {"call"}),
        ("viewer", {"read"}),
        ("admin", {"read", "manage"}),
        ("approver", {"read", "decide"}),
        ("another-role", {"read"}),
        (None, {"call"}),
    ],
    ids=lambda value: "" if isinstance(value, set) else value or "run-token",
)
def test_a_credential_has_its_rights_and_no_others(acme, role, rights):
    agent = acme.run()
    first, second = agent.refund(1), agent.refund(2)
    caller = acme.member("member-1", role) if role else agent
    spare_key = acme.admin.post("/v1/keys", {"user": "member-2", "roles": ["viewer"]})["id"]
    attempts = [
        ("read", "GET", "/v1/runs", None),
        ("read", "GET", f"/v1/runs/{agent.run}", None),
        ("read", "GET", f"/v1/runs/{agent.run}/events", None),
        ("start", "POST", "/v1/runs", {"subject": "customer-2"}),
        ("call", "POST", "/v1/actions", {"tool": "list_mail"}),
        ("decide", "POST", f"/v1/actions/{first['id']}/approve", {"hash": first["hash"]}),
        ("decide", "POST", f"/v1/actions/{second['id']}/reject", {}),
        ("end", "POST", f"/v1/runs/{agent.run}/finish", None),
        ("end", "POST", f"/v1/runs/{acme.run().run}/cancel", None),
        ("manage", "GET", "/v1/members", None),
        ("manage", "PUT", "/v1/members/member-2/roles/admin", None),
        ("manage", "DELETE", "/v1/members/member-2/roles/viewer", None),
        ("manage", "GET", "/v1/keys", None),
        ("manage", "POST", "/v1/keys", {"user": "admin-1"}),
        ("manage", "DELETE", f"/v1/keys/{spare_key}", None),
        ("manage", "POST", "/v1/pause", None),
        ("manage", "POST", "/v1/resume", None),
    ]
    for right, method, path, body in attempts:
        assert caller.send(method, path, body).status == (200 if right in rights else 403), (method, path)


def test_a_role_counts_from_the_next_request(acme):
    member = acme.member("member-1", "viewer")
    assert problem(member.send("POST", "/v1/runs")) == FORBIDDEN
    acme.admin.ok("PUT", "/v1/members/member-1/roles/app")
    assert member.post("/v1/runs")["started_by"] == "member-1"
    acme.admin.ok("DELETE", "/v1/members/member-1/roles/app")
    assert problem(member.send("POST", "/v1/runs")) == FORBIDDEN


def test_a_revoked_key_stops_at_once_and_the_members_other_key_does_not(acme, gateway):
    made = acme.admin.post("/v1/keys", {"user": "agent-1", "roles": ["agent"]})
    revoked, other = named(Agent(gateway, made["key"]), "chat-1"), acme.member("agent-1")
    assert verdict(revoked.call("list_mail")) == "succeeded"
    assert acme.admin.ok("DELETE", f"/v1/keys/{made['id']}")["revoked_at"]
    assert problem(revoked.send("POST", "/v1/actions", {"tool": "list_mail"})) == (401, "unauthenticated")
    assert verdict(other.call("list_mail")) == "succeeded"


def test_keys_and_run_tokens_are_shown_once(acme):
    agent = acme.run()
    shown = repr(acme.snapshot()) + repr(acme.app.get(f"/v1/runs/{agent.run}"))
    for client in (acme.admin, acme.app, agent):
        assert client.credential not in shown


@pytest.mark.sqlite_only
def test_credentials_are_not_stored(acme, gateway):
    agent = acme.run()
    stored = gateway.database_bytes()
    assert agent.run.encode() in stored
    for client in (acme.admin, acme.app, agent):
        assert client.credential.encode() not in stored


def test_a_run_token_reads_its_threads_actions_and_no_others(acme):
    earlier = acme.run(thread="chat-1").refund(1)
    elsewhere = acme.run(thread="chat-2").refund(2)
    agent = acme.run(thread="chat-1")
    assert agent.get(f"/v1/actions/{earlier['id']}")["status"] == "pending"
    assert problem(agent.send("GET", f"/v1/actions/{elsewhere['id']}")) == NOT_FOUND
    assert [action["id"] for action in agent.items("/v1/actions")] == [earlier["id"]]
    assert elsewhere["id"] not in agent.send("GET", f"/v1/actions?run={elsewhere['run']}").text


def test_an_agent_is_not_shown_the_facts_or_the_approvers(acme):
    agent = acme.run()
    action = agent.mail()
    card = acme.carry_out(action)
    assert card["approved_by"] == ["approver-1"]
    assert card["facts"]["ticket"]["customer_email"] == "customer-1@example.com"
    seen = repr([action, agent.get(f"/v1/actions/{action['id']}"), agent.items("/v1/actions")])
    assert "approver-1" not in seen
    assert "@example.com" not in seen


def test_a_thread_keeps_its_subject(acme):
    acme.run(thread="chat-1")
    assert verdict(acme.run(None, thread="chat-1").read()) == "succeeded"
    other = acme.app.send("POST", "/v1/runs", {"thread": "chat-1", "subject": "customer-2"})
    assert problem(other)[0] == 409


def test_an_agent_key_without_a_run_name_makes_a_run_a_request_in_one_thread(acme):
    key = acme.member("agent-1", "agent")
    assert key.call("list_mail")["run"] != key.call("list_mail")["run"]
    first, again = key.call("save_draft", text="a"), key.call("save_draft", text="a")
    assert (again["id"], again["repeat"]) == (first["id"], True)


def test_run_names_are_the_keys_own(acme):
    one, two = acme.member("agent-1", "agent"), acme.member("agent-1")
    first = named(one, "chat-1").call("list_mail")
    assert named(one, "chat-1").call("list_mail")["run"] == first["run"]
    assert named(one, "chat-2").call("list_mail")["run"] != first["run"]
    assert named(two, "chat-1").call("list_mail")["run"] != first["run"]
    assert problem(two.send("GET", f"/v1/actions/{first['id']}")) == NOT_FOUND


def test_an_agent_key_cannot_borrow_a_subject(acme):
    theirs, key = acme.run(thread="chat-1"), acme.member("agent-1", "agent")
    for name in (theirs.run, "chat-1"):
        assert verdict(named(key, name).read()) == "denied: not_found"
    call = {"tool": "get_ticket", "arguments": {"ticket_id": "ticket-1"}, "subject": "customer-1"}
    assert problem(key.send("POST", "/v1/actions", call))[0] == 400


def test_proof_gives_a_thread_its_subject_once(acme):
    agent, sibling = acme.run(None, thread="chat-1"), acme.run(None, thread="chat-1")
    assert verdict(agent.call("sign_in", code="a-guess")) == "denied: not_found"
    assert verdict(agent.read()) == verdict(agent.refund()) == "denied: not_found"

    assert verdict(agent.call("sign_in", code="code-1")) == "succeeded"
    assert verdict(agent.read()) == verdict(sibling.read()) == "succeeded"
    assert acme.app.get(f"/v1/runs/{agent.run}")["subject"] == "customer-1"

    switch = agent.call("sign_in", code="code-2")
    assert switch["status"] == "denied"
    assert "customer-2" not in repr(switch)
    assert verdict(agent.read("ticket-9")) == "denied: not_found"
    assert verdict(acme.run(None).read()) == "denied: not_found"


def test_an_agent_key_identifies_a_customer_for_one_named_run_only(acme):
    key = acme.member("agent-1", "agent")
    assert verdict(named(key, "chat-1").call("sign_in", code="code-1")) == "succeeded"
    assert verdict(named(key, "chat-1").read()) == "succeeded"
    assert key.call("sign_in", code="code-1")["status"] == "denied"
    assert verdict(key.read()) == verdict(named(key, "chat-2").read()) == "denied: not_found"


def test_finishing_leaves_pending_actions_alive(acme):
    agent = acme.run()
    action = agent.refund()
    assert acme.app.post(f"/v1/runs/{agent.run}/finish")["status"] == "finished"
    assert verdict(agent.read()) == "denied: run_closed"
    assert verdict(acme.carry_out(action)) == "succeeded"


def test_cancelling_ends_the_runs_pending_actions_and_not_the_threads(acme, shop):
    agent = acme.run(thread="chat-1")
    action, kept = agent.refund(1), acme.run(thread="chat-1").refund(2)
    assert acme.app.post(f"/v1/runs/{agent.run}/cancel")["status"] == "cancelled"
    assert (acme.status(action), acme.status(kept)) == ("cancelled", "pending")
    assert verdict(agent.read()) == "denied: run_closed"
    assert acme.approver.approve(action).status == 409
    assert shop.writes == []


def test_a_run_takes_no_calls_after_its_lifetime(policy, start, shop):
    policy["limits"] = {"run": {"lifetime": "200ms"}}
    acme = start()
    agent = acme.run()
    until(lambda: acme.app.get(f"/v1/runs/{agent.run}")["status"] == "expired", "the run to expire")
    assert verdict(agent.read()) == "denied: run_closed"
    assert shop.requests == []


def test_pausing_denies_every_call_until_resumed(acme, shop):
    agent = acme.run()
    acme.admin.post("/v1/pause")
    for action in (agent.read(), agent.call("save_draft", text="a"), agent.refund()):
        assert verdict(action) == "denied: paused"
    assert shop.requests == []
    acme.admin.post("/v1/resume")
    assert verdict(agent.read()) == "succeeded"


def test_keys_runs_and_the_pause_survive_a_crash(acme, gateway):
    agent = acme.run()
    acme.admin.post("/v1/pause")
    gateway.kill()
    gateway.start()
    assert Client(gateway).send("GET", "/readyz").status == 200
    assert verdict(agent.read()) == "denied: paused"


def test_an_agent_key_cannot_answer_for_its_own_customer(policy, start):
    policy["tools"]["refund"]["approval"] = {"by": "subject"}
    acme = start()
    key = named(acme.member("agent-1", "agent", "app"), "chat-1")
    key.call("sign_in", code="code-1")
    action = key.refund()
    assert key.approve(action).status == 403
    assert verdict(acme.carry_out(action, acme.app)) == "succeeded"
