"""Which budget or limit a model call meets, and how it waits for calls in flight."""

from datetime import datetime, timedelta, timezone

import pytest
from harness import CENT, CHAT, PROTOCOLS, Client, Tenant, Tokens, answered, at_once, refusal, verdict

pytestmark = pytest.mark.usefixtures("provider", "one_day")


def stopped_by(response, key, code="budget"):
    return refusal(CHAT, response) == (402, code) and key in response.json["error"]["message"]


def spend(agent, cents):
    """The last call's limit is lowered to fit, so it costs a little under a cent."""
    assert [answered(CHAT, agent.ask()) for _ in range(cents)] == ["ok"] * cents


def test_a_run_stops_at_its_budget_and_the_next_starts_afresh(policy, start, provider):
    policy["limits"] = {"run": {"spend": "0.03 USD"}}
    acme = start()
    agent = acme.run()
    assert [answered(protocol, agent.ask(protocol)) for protocol in PROTOCOLS] == ["ok"] * 3
    assert stopped_by(agent.ask(), "run.spend")
    assert acme.spending(agent) == (provider.billed_micros, 0)
    assert 2.9 * CENT < provider.billed_micros <= 3 * CENT
    spend(acme.run(), 1)


@pytest.mark.parametrize("budget", ["tenant_day", "tenant_month"])
def test_a_tenants_runs_share_its_budget_across_a_restart(policy, start, gateway, budget):
    policy["limits"] = {budget: {"spend": "0.02 USD"}}
    acme = start()
    spend(acme.run(), 1)
    spend(acme.agent, 1)
    gateway.stop()
    gateway.start()
    assert stopped_by(acme.run("customer-2").ask(), f"{budget}.spend")
    spend(Tenant(gateway, "globex").run(), 2)


@pytest.mark.parametrize("budget", ["key_day", "key_month"])
def test_each_key_has_a_budget_that_covers_the_runs_it_starts(policy, start, budget):
    policy["limits"] = {budget: {"spend": "0.02 USD"}}
    acme = start()
    spend(acme.run(), 1)
    spend(acme.run("customer-2"), 1)
    assert stopped_by(acme.run().ask(), f"{budget}.spend")
    spend(acme.agent, 2)
    assert stopped_by(acme.agent.ask(), f"{budget}.spend")
    spend(acme.run(started_by=acme.member("app-1", "app")), 1)


@pytest.mark.parametrize("budget", ["subject_day", "subject_month"])
def test_each_subject_has_a_budget_and_runs_without_one_share(policy, start, gateway, budget):
    policy["limits"] = {budget: {"spend": "0.01 USD"}}
    acme = start()
    for subject in ("customer-1", "customer-2", None):
        spend(acme.run(subject), 1)
        assert stopped_by(acme.run(subject).ask(), f"{budget}.spend")
    assert stopped_by(acme.agent.ask(), f"{budget}.spend")
    spend(Tenant(gateway, "globex").run("customer-1"), 1)


def test_a_tenant_overrides_a_budget_for_itself(policy, start, gateway):
    policy["limits"] = {"tenant_day": {"spend": "0.01 USD"}}
    policy["tenants"] = {"globex": {"limits": {"tenant_day": {"spend": "0.03 USD"}}}}
    for tenant, cents in [(start(), 1), (Tenant(gateway, "globex"), 3)]:
        spend(tenant.agent, cents)
        assert stopped_by(tenant.agent.ask(), "tenant_day.spend")


def test_an_optional_budget_counts_from_when_it_is_set(acme, gateway, policy):
    spend(acme.agent, 2)
    gateway.reload(policy | {"limits": {"key_day": {"spend": "0.02 USD"}}})
    spend(acme.agent, 2)
    assert stopped_by(acme.agent.ask(), "key_day.spend")
    gateway.reload(policy | {"limits": {"key_day": {"spend": "0.03 USD"}}})
    spend(acme.agent, 1)
    assert stopped_by(acme.agent.ask(), "key_day.spend")


def test_a_charge_falls_on_the_day_of_the_tenants_time_zone(policy, start, gateway):
    # 26 hours apart, so never on the same day.
    policy["tenants"] = {"acme": {"time_zone": "Etc/GMT-14"}, "globex": {"time_zone": "Etc/GMT+12"}}
    for tenant, hours in [(start(), 14), (Tenant(gateway, "globex"), -12)]:
        record = tenant.record(tenant.agent.ask())
        local = datetime.fromisoformat(record["created_at"]).astimezone(timezone(timedelta(hours=hours)))
        assert record["day"] == local.date().isoformat()


def test_a_run_has_eight_model_calls_whatever_came_of_them(acme, provider):
    agent = acme.run()
    assert answered(CHAT, agent.ask(model="made-up")) == "unpriced_model"
    provider.next(raw=(500, {"error": {"message": "The mock failed."}}))
    provider.next(cut="break")
    assert [agent.ask().status for _ in range(8)] == [500, 502] + [200] * 6
    assert stopped_by(agent.ask(), "run.model_calls", "limit")
    assert (acme.admin.get(f"/v1/runs/{agent.run}")["model_calls"], len(provider.requests)) == (8, 8)


def test_parallel_calls_do_not_pass_the_call_limit_together(acme, provider):
    agent = acme.run()
    answers = at_once(lambda _: answered(CHAT, agent.ask()), range(16))
    assert (answers.count("ok"), answers.count("limit"), len(provider.requests)) == (8, 8, 8)


def test_an_agent_key_names_its_run_in_a_header(policy, start, gateway):
    policy["limits"] = {"run": {"model_calls": 1}}
    key = start().agent
    first, second = (Client(gateway, key.credential, {"X-Checkrein-Run": name}) for name in ("one", "two"))
    answers = [answered(CHAT, client.ask()) for client in (first, first, second, key, key)]
    assert answers == ["ok", "limit", "ok", "ok", "ok"]


def test_active_time_cuts_no_call_short_but_stops_the_next(policy, start, provider):
    policy["limits"] = {"run": {"active_time": "1ms"}}
    acme = start()
    agent, hold = acme.run(), provider.hold()
    call = agent.begin()
    with hold:
        # Starting a process takes longer than the limit.
        acme.export()
    assert acme.record(call.finish())["cost_micros"] == CENT
    assert stopped_by(agent.ask(), "run.active_time", "limit")
    assert verdict(agent.read()) == "denied: limit"


def test_a_call_waits_for_those_in_flight_and_keeps_its_limit(policy, start, provider):
    policy["limits"] = {"run": {"spend": "0.02 USD"}, "budget_wait": "40s"}
    acme = start()
    agent, hold = acme.run(), provider.hold(tokens=Tokens(10, 10))
    first = agent.begin(limit=3000)
    with hold:
        second = agent.begin()
        # Another run is not held up, and gives the waiting call the time to go wrong.
        acme.record(acme.run().ask(limit=500))
        assert not second.has_answer()
    assert first.finish().status == second.finish().status == 200
    assert [seen.limit for seen in provider.requests] == [3000, 500, 2000]


def test_after_the_wait_a_call_takes_what_is_free_or_is_refused(policy, start, provider):
    policy["limits"] = {"run": {"spend": "0.02 USD"}, "budget_wait": "50ms"}
    agent, hold = start().run(), provider.hold()
    first = agent.begin(limit=3000)
    with hold:
        assert 256 <= int(agent.ask().headers["X-Checkrein-Output-Limit"]) < 1000
        assert stopped_by(agent.ask(), "run.spend")
    assert first.finish().status == 200
    assert provider.billed_micros <= 2 * CENT


def test_a_paused_tenant_makes_no_model_calls(acme, globex, provider):
    agent = acme.run()
    acme.admin.post("/v1/pause")
    for protocol in PROTOCOLS:
        assert (
            refusal(protocol, agent.ask(protocol))
            == refusal(protocol, acme.agent.ask(protocol))
            == (403, "paused")
        )
    assert provider.requests == acme.usage() == []
    spend(globex.agent, 1)
    acme.admin.post("/v1/resume")
    spend(agent, 1)


@pytest.mark.parametrize("verb", ["cancel", "finish"])
def test_a_closed_run_pays_for_its_call_in_flight_and_makes_no_more(policy, start, provider, verb):
    policy["limits"] = {"run": {"spend": "0.02 USD"}, "budget_wait": "40s"}
    acme = start()
    agent, hold = acme.run(), provider.hold(tokens=Tokens(10, 10))
    first = agent.begin(limit=3000)
    with hold:
        waiting = agent.begin()
        acme.app.post(f"/v1/runs/{agent.run}/{verb}")
    assert first.finish().status == 200
    assert refusal(CHAT, waiting.finish()) == refusal(CHAT, agent.ask()) == (403, "run_closed")
    assert (acme.spending(agent), len(provider.requests)) == ((60, 0), 1)
