"""Usage records, their totals, and the events about them."""

from datetime import date, timedelta

import pytest
from harness import CENT, CHAT, MESSAGES, RESPONSES, Tenant, Tokens, answered, problem

pytestmark = pytest.mark.usefixtures("provider", "one_day")


@pytest.fixture
def used(policy, start, gateway, provider):
    """Two runs of acme, with three model calls and a priced read, and one call of globex."""
    policy["tools"]["get_ticket"]["price"] = "0.05 USD"
    acme, globex = start(), Tenant(gateway, "globex")
    first, second = acme.run(), acme.run()
    for agent, protocol in [(first, CHAT), (first, MESSAGES), (second, RESPONSES)]:
        acme.record(agent.ask(protocol))
    second.read()
    globex.record(globex.agent.ask())
    return acme, first, second


def sums(groups, *keys):
    return {tuple(group[key] for key in keys): (group["calls"], group["cost_micros"]) for group in groups}


def totals(tenant, query):
    return tenant.admin.get(f"/v1/usage/totals?{query}")["items"]


def thresholds(tenant):
    return [
        (each["budget"], each["percent"], each["limit_micros"]) for each in tenant.logged("budget.threshold")
    ]


def test_records_come_newest_first_and_paged(used):
    acme, first, second = used
    records = acme.usage(limit=3)
    assert [(record["run"], record.get("model"), record.get("provider")) for record in records] == [
        (second.run, None, None),
        (second.run, "mock-gpt", "openai"),
        (first.run, "mock-claude", "anthropic"),
        (first.run, "mock-gpt", "openai"),
    ]
    assert len(acme.admin.get("/v1/usage?limit=3")["items"]) == 3


def test_totals_are_grouped_and_cover_one_tenant(used):
    acme, first, second = used
    today = acme.usage()[0]["day"]
    assert sums(totals(acme, "by=tenant"), "tenant") == {("acme",): (4, 8 * CENT)}
    assert sums(totals(acme, "by=run"), "run") == {(first.run,): (2, 2 * CENT), (second.run,): (2, 6 * CENT)}
    assert sums(totals(acme, "by=model,day"), "model", "day") == {
        ("mock-gpt", today): (2, 2 * CENT),
        ("mock-claude", today): (1, CENT),
        ("tool:get_ticket", today): (1, 5 * CENT),
    }
    [all_of_it] = totals(acme, "by=day")
    assert (all_of_it["tokens"]["input"], all_of_it["tokens"]["output"]) == (300, 3 * 1980)
    assert (all_of_it["reserved_micros"], all_of_it["overruns"]) == (0, 0)


def test_totals_include_both_ends_of_their_range_and_show_what_is_held(acme, provider):
    provider.next(cut="break")
    record = acme.record(acme.agent.ask())
    today, day = date.fromisoformat(record["day"]), timedelta(days=1)
    [group] = totals(acme, f"by=day&from={today}&to={today}")
    assert (group["cost_micros"], group["reserved_micros"]) == (0, record["reserved_micros"])
    assert totals(acme, f"by=day&from={today + day}") == totals(acme, f"by=day&to={today - day}") == []


def test_the_routes_need_an_admin_and_a_sound_query(acme):
    for path in ("/v1/usage", "/v1/usage/totals?by=day"):
        for outsider in (acme.run(), acme.agent, acme.app, acme.approver):
            assert problem(outsider.send("GET", path)) == (403, "forbidden")
    for query in ("?status=lost", "?cursor=x", "/totals?by=colour", "/totals?by=day&from=2027-13-01"):
        assert problem(acme.admin.send("GET", f"/v1/usage{query}")) == (400, "invalid_request"), query


def test_the_command_sums_by_tenant_and_model_or_as_told(used, gateway):
    acme, first, second = used
    assert sums(gateway.cli_json("usage", "--db", gateway.database), "tenant", "model") == {
        ("acme", "mock-gpt"): (2, 2 * CENT),
        ("acme", "mock-claude"): (1, CENT),
        ("acme", "tool:get_ticket"): (1, 5 * CENT),
        ("globex", "mock-gpt"): (1, CENT),
    }
    by_run = gateway.cli_json("usage", *acme.place, "--by", "run,day", "--from", acme.usage()[0]["day"])
    assert sums(by_run, "run") == {(first.run,): (2, 2 * CENT), (second.run,): (2, 6 * CENT)}
    assert gateway.cli_json("usage", *acme.place, "--from", "2999-01-01") == []

    [row] = [line for line in gateway.cli("usage", *acme.place).stdout.splitlines() if "get_ticket" in line]
    assert "0.05" in row
    assert "colour" in gateway.cli("usage", *acme.place, "--by", "colour", succeeds=False).stderr


def test_each_step_of_a_reservation_is_an_event(policy, start, gateway, provider):
    policy["limits"] = {"run": {"model_calls": 3}}
    acme = start()
    agent = acme.run()
    provider.next(raw=(400, {"error": {"message": "The mock refuses."}}))
    provider.next(cut="break")
    released, unresolved, settled = (acme.record(agent.ask()) for _ in range(3))
    agent.ask()
    *steps, refused = acme.logged("usage.")
    assert [(each["type"], each["usage"], each["reserved_micros"]) for each in steps] == [
        (f"usage.{status}", record["id"], record["reserved_micros"])
        for record in (released, unresolved, settled)
        for status in ("reserved", record["status"])
    ]
    assert {(each["run"], each["model"]) for each in steps} == {(agent.run, "mock-gpt")}
    assert (steps[-1]["cost_micros"], refused["type"], refused["code"]) == (CENT, "usage.refused", "limit")
    gateway.cli("audit", "verify", "--db", gateway.database)


def test_80_and_100_percent_are_reported_once_and_again_for_a_changed_budget(policy, start, gateway):
    policy["limits"] = {"tenant_day": {"spend": "0.05 USD"}}
    acme = start()
    for reported in ([], [], [], [80], [80]):
        acme.record(acme.agent.ask())
        assert [percent for _, percent, _ in thresholds(acme)] == reported
    assert [answered(CHAT, acme.agent.ask()) for _ in range(2)] == ["budget"] * 2
    assert thresholds(acme) == [("tenant_day", 80, 5 * CENT), ("tenant_day", 100, 5 * CENT)]
    assert {(each["code"], each["budget"]) for each in acme.logged("usage.refused")} == {
        ("budget", "tenant_day")
    }

    gateway.reload(policy | {"limits": {"tenant_day": {"spend": "0.07 USD"}}})
    acme.record(acme.agent.ask())
    assert thresholds(acme)[2:] == [("tenant_day", 80, 7 * CENT)]


def test_unresolved_spending_counts_towards_a_threshold_and_calls_in_flight_do_not(acme, provider):
    agent = acme.run()
    provider.next(tokens=Tokens(10, 10))
    acme.record(agent.ask(limit=45_000))
    assert answered(CHAT, agent.ask(CHAT, "x" * 300_000)) == "budget"
    assert thresholds(acme) == []
    provider.next(cut="break")
    acme.record(agent.ask(limit=45_000))
    assert thresholds(acme) == [("run", 80, 25 * CENT)]
