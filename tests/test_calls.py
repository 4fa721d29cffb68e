"""From a call to its first decision: schema, owner, facts, rules and limits."""

import pytest
from harness import arguments, at_once, faults, verdict


def test_a_read_and_a_draft_need_nobody(acme, shop):
    agent = acme.run()
    assert agent.read()["result"] == shop.records["tickets"]["ticket-1"]
    assert verdict(agent.call("save_draft", text="Hello")) == "succeeded"
    assert [write.body for write in shop.writes] == [{"text": "Hello"}]


@pytest.mark.parametrize(("tool", "effect"), [("send_mail", "reversible"), ("refund", "draft")])
def test_a_reversible_call_and_any_call_with_an_amount_wait(policy, start, shop, tool, effect):
    policy["tools"][tool]["effect"] = effect
    agent = start().run()
    assert verdict(agent.mail()) == verdict(agent.refund()) == "pending"
    assert shop.writes == []


def test_calls_outside_the_schema_reach_no_backend(policy, start, shop):
    nested = {"type": "object", "properties": {"note": {"type": "array", "items": arguments(line="string")}}}
    policy["tools"]["save_draft"]["arguments"] = nested
    agent = start().run()
    assert verdict(agent.call("drop_tables")) == "denied: unknown_tool"
    for action in (
        agent.call("get_ticket"),
        agent.read(7),
        agent.refund(10.5),
        agent.refund("10"),
        agent.refund(subject="customer-2"),
        agent.call("list_mail", tenant="globex"),
        agent.call("save_draft", note=[{"line": "a", "hidden": "b"}]),
    ):
        assert verdict(action) == "denied: invalid_arguments", action
    assert shop.requests == []
    assert verdict(agent.call("save_draft", note=[{"line": "a"}])) == "succeeded"


def test_a_negative_amount_or_an_invented_currency_is_denied(acme):
    agent = acme.run()
    assert agent.refund(-1)["status"] == agent.refund(currency="QQQ")["status"] == "denied"


def test_someone_elses_record_looks_like_a_missing_one(acme):
    agent = acme.run()
    for theirs, missing in [
        (agent.read("ticket-9"), agent.read("ticket-0")),
        (agent.refund(payment="payment-9"), agent.refund(payment="payment-0")),
    ]:
        assert verdict(theirs) == "denied: not_found"
        assert theirs.keys() == missing.keys()
        for field in ("status", "reason", "message", "decided_by"):
            assert theirs[field] == missing[field]
        assert "customer-2" not in repr(theirs)


def test_facts_chain_fan_out_and_may_be_optional(policy, start, shop):
    def fact(path, **more):
        return {"backend": "shop", "get": "/tenants/{tenant}" + path, "owner": "customer_id", **more}

    policy["tools"]["save_draft"] |= {
        "facts": {
            "ticket": fact("/tickets/{args.text}"),
            "payments": fact("/payments/{item}", for_each="ticket.payments"),
            "extra": fact("/tickets/ticket-0", optional=True),
        },
        "rules": [{"name": "paid", "require": "payments.sum(each, each.invoiced_minor) == 20000"}],
    }
    for number, payments in enumerate([(1, 2), (1,), (1, 9)], start=1):
        shop.records["tickets"][f"ticket-{number}"]["payments"] = [f"payment-{n}" for n in payments]
    agent = start().run()
    verdicts = [verdict(agent.call("save_draft", text=f"ticket-{number}")) for number in (1, 2, 3)]
    assert verdicts == ["succeeded", "denied: rule paid", "denied: not_found"]


def test_a_rule_tells_the_agent_why(acme):
    agent = acme.run()
    action = agent.refund(10_001)
    assert verdict(action) == "denied: rule within-balance"
    assert "Only 10000 is left." in action["reason"]["message"]
    assert verdict(agent.refund(10_000)) == "pending"


@pytest.mark.parametrize("require", ["payment.no_such_field > 0", "1 / payment.refunded_minor > 0"])
def test_a_rule_that_breaks_denies_even_if_it_would_only_ask_a_person(policy, start, require):
    policy["tools"]["refund"]["rules"] = [{"name": "broken", "require": require, "else": "person"}]
    assert verdict(start().run().refund()) == "denied: rule_error"


def test_a_rule_passes_on_true_alone(policy, start):
    policy["tools"]["save_draft"]["rules"] = [{"name": "verified", "require": "run.attributes.verified"}]
    acme = start()
    for value in (True, False, "true", 1, None, [True]):
        action = acme.run(attributes={"verified": value}).call("save_draft", text="a")
        assert action["status"] == ("succeeded" if value is True else "denied"), value


def test_a_failed_lookup_denies(acme, shop):
    shop.inject("GET */payments/*", faults.answer(500))
    assert verdict(acme.run().refund()) == "denied: facts_unavailable"


def test_racing_calls_get_exactly_the_runs_twelve(acme, shop):
    agent = acme.run(thread="chat-1")
    verdicts = [verdict(action) for action in at_once(agent.read, ["ticket-1"] * 30)]
    assert (verdicts.count("succeeded"), verdicts.count("denied: limit")) == (12, 18)
    assert len(shop.requests) == 12
    assert "tool_calls" in agent.read()["reason"]["message"]
    assert verdict(acme.run(thread="chat-1").read()) == "succeeded"


def test_denials_and_dry_runs_count_and_repeats_and_status_checks_do_not(acme):
    agent = acme.run()
    agent.call("drop_tables")
    agent.refund(5, dry_run=True)
    action = agent.refund()
    agent.refund()
    agent.get(f"/v1/actions/{action['id']}")
    assert acme.tool_calls(agent) == 3


def test_the_queue_of_pending_actions_is_bounded(policy, start):
    policy["limits"] = {"pending": 2}
    acme = start()
    first, _, third = (acme.run().refund(amount) for amount in (1, 2, 3))
    assert verdict(third) == "denied: limit"
    assert "limits.pending" in third["reason"]["message"]
    acme.approver.reject(first)
    assert verdict(acme.run().refund(3)) == "pending"


def test_tools_are_described_in_each_format_with_their_rules(acme, policy):
    agent = acme.run()
    for name, schema in [("openai", "parameters"), ("anthropic", "input_schema"), ("mcp", "inputSchema")]:
        tools = [tool.get("function", tool) for tool in agent.items("/v1/tools", format=name)]
        tools = {tool["name"]: tool for tool in tools}
        assert tools.keys() == policy["tools"].keys()
        assert tools["refund"][schema]["required"] == ["payment_id", "amount_minor", "currency"]
        for words in ("Refund a payment.", "is left.", "approv"):
            assert words in tools["refund"]["description"]


def test_lists_are_filtered_and_paged_newest_first(acme):
    agent = acme.run()
    pending = [agent.refund(amount)["id"] for amount in range(1, 6)]
    agent.read()
    assert len(acme.app.get("/v1/actions?limit=2")["items"]) == 2
    listed = acme.app.items("/v1/actions", status="pending", limit=2)
    assert [action["id"] for action in listed] == pending[::-1]


def test_a_mock_backend_is_labelled(policy, start, shop):
    policy["backends"]["mailer"] = {"type": "mock", "tenants": ["acme"]}
    acme = start()
    action = acme.carry_out(acme.run().mail())
    assert (action["status"], action["mock"]) == ("succeeded", True)
    assert "mock" in action["message"]
    assert shop.writes == []


def test_an_optional_fact_does_not_excuse_someone_elses_record(policy, start):
    policy["tools"]["send_mail"]["facts"]["ticket"]["optional"] = True
    assert verdict(start().run("customer-2").mail()) == "denied: not_found"


def test_a_run_stops_when_its_active_time_is_used(policy, start, shop):
    policy["limits"] = {"run": {"active_time": "100ms"}}
    policy["backends"]["shop"]["timeout"] = "200ms"
    shop.inject("GET *", faults.hang)
    agent = start().run()
    agent.read()
    refused = agent.read()
    assert verdict(refused) == "denied: limit"
    assert "active_time" in refused["reason"]["message"]
