"""Losing PostgreSQL fails closed, shows, heals by itself and loses nothing."""

import pytest
from harness import problem, verdict
from harness.api import exchange
from harness.cluster import (
    Cluster,
    Load,
    await_readiness,
    needs_postgres,
    short_leases,
    verify_chains,
)

pytestmark = needs_postgres


@pytest.fixture
def cluster(gateway, policy):
    short_leases(policy)
    with Cluster() as cluster:
        gateway.database = cluster.url
        yield cluster


def test_without_the_database_nothing_is_sent_and_with_it_work_resumes(cluster, gateway, start, shop):
    cluster.start()
    acme = start()
    agent, approver = acme.run(), acme.approver
    action = agent.refund()
    cluster.stop()

    before = len(shop.requests)
    calls = [("get_ticket", {"ticket_id": "ticket-1"}), ("save_draft", {"text": "Sorry."})]
    for tool, arguments in calls:
        for _ in gateway.ports:
            response = agent.send("POST", "/v1/actions", {"tool": tool, "arguments": arguments})
            assert problem(response) == (503, "unavailable")
    for port in gateway.ports:
        assert problem(approver.approve(action)) == (503, "unavailable")
        assert problem(exchange(port, "GET", "/readyz")) == (503, "unavailable")
        assert exchange(port, "GET", "/healthz").status == 200
    assert shop.requests[before:] == []

    cluster.start()
    await_readiness(gateway, 200)
    assert acme.status(action) == "pending"
    assert verdict(acme.carry_out(action)) == "succeeded"
    assert [request.key for request in shop.writes] == [action["id"]]
    verify_chains(gateway)


def test_an_approved_action_is_not_sent_until_its_claim_is_stored(cluster, gateway, start, shop):
    cluster.start()
    acme = start()
    action = acme.run().mail()
    gate = shop.hold("GET */tickets/*")
    acme.approve(action)
    with gate:
        cluster.stop()
    await_readiness(gateway, 503)
    assert shop.writes == []
    cluster.start()
    await_readiness(gateway, 200)
    assert (verdict(acme.ended(action)), len(shop.mail)) == ("succeeded", 1)


def test_crashes_under_load_lose_nothing_and_repeat_nothing(cluster, gateway, start, shop):
    # Set like this, a crash loses the last commits of any client that does not ask for a flush.
    careless = {"synchronous_commit": "off", "wal_writer_delay": "10s"}
    cluster.start(**careless)
    acme = start()
    with Load(acme, shop, threads=8) as load:
        for _ in range(3):
            load.await_successes(15)
            cluster.stop("immediate")
            load.await_refusals(1)
            cluster.start(**careless)
        load.await_successes(15)
    await_readiness(gateway, 200)
    load.check()


def test_a_gateway_does_not_start_without_its_database(cluster, gateway, policy):
    gateway.write_policy(policy)
    assert f"127.0.0.1:{cluster.port}" in gateway.cli(*gateway.serve_arguments(), succeeds=False).stderr
