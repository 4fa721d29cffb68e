"""Tools with a price draw on the same budgets as model calls."""

import socket

import pytest
from harness import CENT, Tokens, at_once, faults, until, verdict

pytestmark = pytest.mark.usefixtures("provider", "priced")

PRICE = 10 * CENT


@pytest.fixture
def priced(policy):
    """Two calls fit into a run's 0.25 USD."""
    for tool in ("get_ticket", "refund", "send_mail"):
        policy["tools"][tool]["price"] = "0.10 USD"


def test_a_read_is_charged_until_the_budget_denies_it(acme, shop):
    agent = acme.run()
    actions = [agent.read() for _ in range(3)]
    assert [verdict(action) for action in actions] == ["succeeded", "succeeded", "denied: budget"]
    assert (acme.spending(agent), len(shop.requests)) == ((2 * PRICE, 0), 2)
    assert [(each["tool"], each["action"], each["status"], each["cost_micros"]) for each in acme.usage()] == [
        ("get_ticket", action["id"], "settled", PRICE) for action in (actions[1], actions[0])
    ]
    assert verdict(agent.call("list_mail")) == "succeeded"
    assert acme.admin.get(f"/v1/runs/{agent.run}")["model_calls"] == 0


def test_parallel_reads_do_not_overspend_together(acme, shop):
    agent = acme.run()
    actions = at_once(lambda number: agent.read(f"ticket-{number}"), range(1, 9))
    assert (
        sorted(verdict(acme.ended(action)) for action in actions)
        == ["denied: budget"] * 6 + ["succeeded"] * 2
    )
    assert (acme.spending(agent), len(shop.requests)) == ((2 * PRICE, 0), 2)


def test_tools_and_models_share_a_budget(acme):
    agent = acme.run()
    agent.read()
    agent.ask(limit=20_000)
    assert verdict(agent.read()) == "denied: budget"
    assert int(agent.ask(limit=20_000).headers["X-Checkrein-Output-Limit"]) < 10_000


def test_a_write_is_charged_when_it_is_sent_and_only_once(acme, shop):
    agent = acme.run()
    agent.refund(dry_run=True)
    agent.call("get_ticket", dry_run=True, ticket_id="ticket-1")
    acme.approver.reject(agent.mail())
    action = agent.refund()
    assert (verdict(action), acme.usage()) == ("pending", [])

    shop.inject("POST *", faults.answer(429), times=1)
    gate = shop.hold("POST *")
    acme.approve(action)
    with gate:
        assert acme.admin.get(f"/v1/runs/{agent.run}")["reserved_micros"] == PRICE
    assert verdict(acme.ended(action)) == "succeeded"
    assert agent.refund()["repeat"]
    assert (acme.spending(agent), len(shop.writes)) == ((PRICE, 0), 2)


def test_a_write_that_does_not_fit_is_denied_when_proposed_or_when_approved(acme, shop):
    agent = acme.run()
    early = agent.refund()
    agent.read()
    agent.read()
    assert verdict(agent.mail()) == verdict(acme.carry_out(early)) == "denied: budget"
    assert (acme.spending(agent), shop.writes) == ((2 * PRICE, 0), [])


def test_an_approved_write_outwaits_calls_in_flight(policy, start, provider, shop):
    policy["limits"] = {"budget_wait": "1ms"}
    acme = start()
    agent, hold = acme.run(), provider.hold(tokens=Tokens(10, 10))
    action, call = agent.refund(), agent.begin(limit=40_000)
    with hold:
        acme.approve(action)
        assert acme.admin.get(f"/v1/actions/{action['id']}?wait=1")["status"] == "approved"
        assert shop.writes == []
    assert call.finish().status == 200
    assert verdict(acme.ended(action)) == "succeeded"
    assert acme.spending(agent) == (PRICE + 60, 0)


def test_a_read_waits_for_calls_in_flight_and_gives_its_result(policy, start, provider, shop):
    policy["limits"] = {"budget_wait": "40s"}
    acme = start()
    agent, hold = acme.run(), provider.hold(tokens=Tokens(10, 10))
    call = agent.begin(limit=40_000)

    def let_go():
        until(lambda: acme.tool_calls(agent) == 1, "the read to arrive")
        assert shop.requests == []
        hold.open()

    with hold:
        read, _ = at_once(lambda work: work(), [agent.read, let_go])
    assert call.finish().status == 200
    assert read["result"] == acme.ended(read)["result"] == shop.records["tickets"]["ticket-1"]


def test_a_call_that_the_backend_refused_or_never_got_is_free(policy, start, shop):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        policy["backends"]["mailer"]["url"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        policy["limits"] = {"retries": 0}
        acme = start()
        agent = acme.run()
        shop.inject("POST *", faults.answer(400))
        shop.inject("GET */ticket-2", faults.answer(400))
        actions = [acme.carry_out(agent.refund()), acme.carry_out(agent.mail()), agent.read("ticket-2")]
    assert [verdict(action) for action in actions] == ["failed"] * 3
    assert acme.spending(agent) == (0, 0)
    assert [record["status"] for record in acme.usage()] == ["released"] * 3


def test_a_read_that_the_backend_answered_is_charged_though_it_was_of_no_use(acme, shop):
    agent = acme.run()
    shop.inject("GET */ticket-2", faults.answer(200, b"not JSON"))
    assert [verdict(agent.read(name)) for name in ("ticket-2", "ticket-9")] == ["failed", "denied: not_found"]
    assert acme.spending(agent) == (2 * PRICE, 0)


@pytest.mark.parametrize(("outcome", "spent"), [("succeeded", PRICE), ("failed", 0)])
def test_the_price_is_unresolved_while_the_outcome_is_unknown(policy, start, shop, outcome, spent):
    policy["backends"]["mailer"]["timeout"] = "1s"
    acme = start()
    agent = acme.run()
    shop.inject("POST *", faults.drop_reply)
    action = acme.reaches(acme.approve(agent.mail()), "unknown")
    assert acme.spending(agent) == (0, PRICE)
    assert [record["action"] for record in acme.usage(status="unresolved")] == [action["id"]]
    until(lambda: acme.approver.resolve(action, outcome).status == 200, "the attempt to be over")
    assert (acme.spending(agent), acme.usage(status="unresolved")) == ((spent, 0), [])


def test_a_write_that_was_sent_again_is_charged_once(acme, shop):
    agent = acme.run()
    shop.inject("POST *", faults.drop_request, times=1)
    assert verdict(acme.carry_out(agent.refund())) == "succeeded"
    assert (acme.spending(agent), len(shop.writes), len(acme.usage())) == ((PRICE, 0), 2, 1)
