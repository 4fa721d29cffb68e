"""Asking twice: repeats, duplicates, `once_per`, dry runs and the thread's history."""

from concurrent.futures import ThreadPoolExecutor

from harness import at_once, faults, until, verdict


def test_racing_repeats_are_one_action_and_one_call(acme, shop):
    agent = acme.run()
    actions = at_once(agent.refund, [1000] * 16)
    assert len({action["id"] for action in actions}) == 1
    assert sum(action.get("repeat", False) for action in actions) == 15
    assert acme.tool_calls(agent) == 1
    acme.carry_out(actions[0])
    again = agent.refund(1000)
    assert (again["id"], again["status"], again["repeat"]) == (actions[0]["id"], "succeeded", True)
    assert len(shop.writes) == 1


def test_respelling_the_json_is_still_a_repeat(acme):
    agent = acme.run()
    first = agent.refund(1000)
    body = rb'{"arguments":{"currency":"\u0055SD", "amount_minor":1000.0,"payment_id":"payment-1"},'
    again = agent.post("/v1/actions", body + b'"tool":"refund"}')
    assert (again["id"], again["hash"]) == (first["id"], first["hash"])


def test_a_later_turn_of_the_thread_gets_the_first_action_even_if_rejected(acme):
    first = acme.run(thread="chat-1").refund()
    acme.approver.reject(first)
    again = acme.run(thread="chat-1").refund()
    assert (again["id"], again["status"]) == (first["id"], "rejected")


def test_reads_are_never_repeats(acme, shop):
    agent = acme.run()
    agent.read()
    shop.add_ticket("ticket-1", text="It has arrived.")
    assert agent.read()["result"]["text"] == "It has arrived."


def test_a_denied_cancelled_or_failed_call_can_be_made_again(acme, shop):
    agent = acme.run(thread="chat-1")
    denied = agent.refund(20_000)
    shop.add_payment("payment-1", minor=20_000)
    cancelled = agent.refund(20_000)
    acme.app.post(f"/v1/runs/{agent.run}/cancel")
    agent = acme.run(thread="chat-1")
    shop.inject("POST *", faults.answer(422), times=1)
    failed = acme.carry_out(agent.refund(20_000))
    done = acme.carry_out(agent.refund(20_000))
    statuses = [acme.status(action) for action in (denied, cancelled, failed, done)]
    assert statuses == ["denied", "cancelled", "failed", "succeeded"]


def test_a_later_write_to_the_resource_ends_the_repeat(acme):
    agent = acme.run()
    first = acme.carry_out(agent.refund(100))
    acme.carry_out(agent.refund(100, "payment-2"))
    assert agent.refund(100)["id"] == first["id"]
    acme.carry_out(agent.refund(200))
    assert verdict(agent.refund(100)) == "pending"


def test_a_repeatable_tool_runs_again_only_after_success(policy, start):
    policy["tools"]["refund"]["repeatable"] = True
    acme = start()
    agent = acme.run()
    first = agent.refund()
    assert agent.refund()["id"] == first["id"]
    acme.carry_out(first)
    assert verdict(agent.refund()) == "pending"


def test_another_thread_is_a_duplicate_while_the_first_is_unfinished(acme):
    actions = at_once(lambda agent: agent.refund(), [acme.run() for _ in range(6)])
    assert sorted(map(verdict, actions)) == ["denied: duplicate"] * 5 + ["pending"]
    acme.carry_out(next(action for action in actions if action["status"] == "pending"))
    assert verdict(acme.run().refund()) == "pending"


def test_the_same_call_for_another_subject_is_no_duplicate(policy, start):
    policy["tools"]["save_draft"]["effect"] = "irreversible"
    acme = start()
    for subject in ("customer-1", "customer-2"):
        assert verdict(acme.run(subject).call("save_draft", text="a")) == "pending"


def test_once_per_allows_one_live_or_succeeded_action_across_runs(policy, start):
    policy["tools"]["refund"]["once_per"] = "payment.id"
    acme = start()
    agents = [acme.run() for _ in range(6)]
    actions = at_once(lambda number: agents[number].refund(number + 1), range(6))
    assert sorted(map(verdict, actions)) == ["denied: duplicate"] * 5 + ["pending"]

    acme.approver.reject(next(action for action in actions if action["status"] == "pending"))
    assert verdict(acme.carry_out(acme.run().refund(50))) == "succeeded"
    assert verdict(acme.run().refund(60)) == "denied: duplicate"
    assert verdict(acme.run().refund(60, "payment-2")) == "pending"


def test_a_dry_run_tells_the_verdict_and_holds_nothing(policy, start, shop):
    policy["tools"]["refund"]["once_per"] = "payment.id"
    acme = start()
    agent = acme.run()
    assert verdict(agent.refund(10_001, dry_run=True)) == "denied: rule within-balance"
    assert agent.call("save_draft", text="a", dry_run=True)["status"] == "approved"
    assert "result" not in agent.call("get_ticket", ticket_id="ticket-1", dry_run=True)
    trial = agent.refund(dry_run=True)
    assert (trial["status"], trial["dry_run"]) == ("pending", True)
    assert acme.approver.approve(trial).status == 409
    assert acme.approver.items("/v1/actions", status="pending") == []

    real = agent.refund()
    assert verdict(acme.carry_out(real)) == "succeeded"
    assert [write.key for write in shop.writes] == [real["id"]]
    assert shop.seen("GET */tickets/*") == []


def test_history_enforces_the_order_of_steps_within_a_thread(policy, start):
    was_read = (
        "run.history.exists(call, call.tool == 'get_ticket' && call.status == 'succeeded'"
        " && call.arguments.ticket_id == args.ticket_id)"
    )
    policy["tools"]["send_mail"]["rules"] = [{"name": "read-first", "require": was_read}]
    acme = start()
    agent = acme.run(thread="chat-1")
    agent.read("ticket-2")
    agent.call("get_ticket", ticket_id="ticket-1", dry_run=True)
    acme.run(thread="chat-2").read("ticket-1")
    assert verdict(agent.mail()) == "denied: rule read-first"
    agent.read("ticket-1")
    assert verdict(acme.carry_out(acme.run(thread="chat-1").mail())) == "succeeded"


def test_an_action_is_not_part_of_its_own_history(policy, start):
    first_only = "!run.history.exists(call, call.tool == 'refund' && call.status != 'denied')"
    policy["tools"]["refund"]["rules"] = [{"name": "first-only", "require": first_only}]
    acme = start()
    agent = acme.run()
    assert verdict(acme.carry_out(agent.refund(1))) == "succeeded"
    assert verdict(agent.refund(2)) == "denied: rule first-only"


def test_writes_on_different_resources_cannot_pass_a_limit_on_history_together(policy, start, shop):
    paid = "run.history.filter(call, call.status == 'succeeded').sum(call, call.amount_minor)"
    policy["tools"]["refund"]["rules"] = [{"name": "total", "require": f"{paid} + args.amount_minor <= 1500"}]
    acme = start()
    agent = acme.run()
    first, second = agent.refund(1000, "payment-1"), agent.refund(1000, "payment-2")
    gate = shop.hold("POST */refunds")
    acme.approve(first)
    with gate:
        acme.approve(second)
        until(lambda: len(shop.seen("GET */payments/payment-2")) > 2, "the recheck to be repeated")
    assert [verdict(acme.ended(action)) for action in (first, second)] == [
        "succeeded",
        "denied: changed",
    ]


def test_threads_without_a_subject_are_not_one_customer(acme, shop):
    one, other = acme.run(None), acme.run(None)
    first = one.call("save_draft", text="a")
    other.call("save_draft", text="b")
    assert one.call("save_draft", text="a")["id"] == first["id"]
    gate = shop.hold("POST */drafts")
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(one.call, "save_draft", text="c")]
        with gate:
            calls.append(pool.submit(other.call, "save_draft", text="c"))
            until(lambda: len(shop.writes) == 4, "both drafts to be sent")
    assert [verdict(call.result()) for call in calls] == ["succeeded", "succeeded"]
