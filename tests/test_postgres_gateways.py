"""Several gateways on one database behave as one, directly and through a transaction pooler."""

import signal
from concurrent.futures import ThreadPoolExecutor

from harness import Tenant, at_once, problem, until, verdict
from harness.cluster import (
    Load,
    Pooler,
    await_readiness,
    needs_postgres,
    readiness,
    short_leases,
    sql,
    tenants_locked,
    verify_chains,
    via,
)

pytestmark = needs_postgres

QUEUED = """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
            AND application_name = 'frozen' AND wait_event_type = 'Lock'"""


def add_server(gateway, policy_file=None, database=None):
    """Starts one more gateway, with settings of its own. Returns its process and its port."""
    place = ["--policy", policy_file or gateway.policy_file, "--db", database or gateway.database]
    server = gateway.spawn("serve", *place, "--listen", "127.0.0.1:0")
    return server, int(server.prints(r"listening on \S*:(\d+)\s")[1])


def test_gateways_that_start_together_share_one_schema_and_one_signing_key(gateway, start, shop):
    gateway.size = 5
    acme = start()
    assert readiness(gateway) == [200] * 5
    assert len({server.prints(r"public_key=(\S+)")[1] for server in gateway.servers}) == 1
    agent = acme.run()
    for number, port in enumerate(gateway.ports, 1):
        assert verdict(acme.carry_out(via(port, agent).refund(100, f"payment-{number}"))) == "succeeded"
    assert (acme.tool_calls(agent), shop.paid_out) == (5, 500)
    gateway.stop()
    verify_chains(gateway)


def test_a_long_poll_is_woken_by_an_approval_on_another_gateway(acme, gateway, shop):
    here, there = gateway.ports
    agent = via(here, acme.run())
    action = agent.refund()
    path = f"/v1/actions/{action['id']}"
    with ThreadPoolExecutor(1) as pool:
        # The client gives up before these 60 s are over, so only a wake-up answers it.
        poll = pool.submit(agent.get, f"{path}?wait=60")
        assert agent.get(f"{path}?wait=1")["status"] == "pending"
        assert not poll.done()
        acme.approve(action, via(there, acme.approver))
        assert poll.result()["status"] == "succeeded"
    assert len(shop.writes) == 1


def test_a_gateway_with_an_older_policy_stands_aside_until_it_has_the_same(gateway, policy, start, shop):
    gateway.size = 1
    policy["backends"]["shop"]["timeout"] = "5s"
    acme = start()
    agent, approver = acme.run(), acme.approver
    action = agent.refund(2000)
    # The old gateway is in the middle of its recheck when the new policy comes into force.
    gate = shop.hold("GET */payments/*")
    acme.approve(action)
    with gate:
        policy["backends"]["bank"]["caps"] = [{"max": "10 USD", "per": "call"}]
        old_file, gateway.policy_file = gateway.policy_file, gateway.folder / "newer.yaml"
        gateway.write_policy(policy)
        _, new = add_server(gateway)

    assert readiness(gateway) == [503]
    call = {"tool": "save_draft", "arguments": {"text": "Sorry."}}
    assert problem(agent.send("POST", "/v1/actions", call)) == (503, "policy_outdated")
    small = via(new, agent).refund(500, "payment-2")
    acme.approve(small, via(new, approver))
    assert verdict(via(new, agent).get(f"/v1/actions/{small['id']}?wait=40")) == "succeeded"
    assert verdict(via(new, agent).get(f"/v1/actions/{action['id']}?wait=40")) == "denied: cap"

    gateway.policy_file = old_file
    gateway.write_policy(policy)
    gateway.ports.append(new)
    await_readiness(gateway, 200)
    assert [request.key for request in shop.writes] == [small["id"]]


def test_a_restart_with_a_replaced_policy_does_not_undo_the_rollout(gateway, policy, start):
    gateway.size = 1
    start()
    old_file = gateway.folder / "old.yaml"
    old_file.write_text(gateway.policy_file.read_text())
    policy["limits"] = {"retries": 1}
    gateway.reload(policy)
    late, port = add_server(gateway, old_file)
    gateway.ports.append(port)
    assert readiness(gateway) == [200, 503]
    late.child.send_signal(signal.SIGHUP)
    until(lambda: readiness(gateway) == [503, 200], "the operator's rollback")

    # Once the whole fleet has stopped, whatever starts is in force.
    gateway.kill()
    gateway.start()
    assert readiness(gateway) == [200]


def test_a_gateway_frozen_with_the_lock_holds_nobody_up_for_good(gateway, policy, start, shop):
    short_leases(policy)
    gateway.size = 1
    acme = start()
    server, port = add_server(gateway, database=f"{gateway.database}?application_name=frozen")
    own, others = Load(acme, shop, [port]), Load(acme, shop)
    with own:
        own.await_successes(10)
        try:
            # It freezes while it is in the queue, and is then given the lock.
            with tenants_locked(gateway.database):
                until(lambda: sql(gateway.database, QUEUED), "it to queue")
                server.child.send_signal(signal.SIGSTOP)
            with others:
                others.await_successes(10)
        finally:
            server.child.send_signal(signal.SIGCONT)
        own.await_successes(10)
    own.acknowledged += others.acknowledged
    own.check()


def test_a_gateway_frozen_while_it_is_sent_large_rows_lets_go_too(gateway, start, shop):
    gateway.size = 1
    acme = start()
    server, port = add_server(gateway, database=f"{gateway.database}?application_name=frozen")
    shop.add_ticket("ticket-1", text="x" * 3_900_000)
    action, approver = acme.run().mail("y" * 900_000), via(port, acme.approver)
    with ThreadPoolExecutor(1) as pool:
        try:
            with tenants_locked(gateway.database):
                pool.submit(approver.approve, action)
                until(lambda: sql(gateway.database, QUEUED), "it to queue")
                server.child.send_signal(signal.SIGSTOP)
            until(lambda: acme.app.send("POST", "/v1/runs", {}).status == 200, "the other gateway to write")
            assert acme.status(action) == "pending"
        finally:
            server.child.send_signal(signal.SIGCONT)


def test_a_gateway_frozen_in_a_send_does_not_send_again_when_it_wakes(gateway, policy, start, shop):
    short_leases(policy)
    acme = start()
    (sleeper, _), (first, second) = gateway.servers, gateway.ports
    action, gate = acme.run().mail(), shop.hold("POST */mail")
    acme.approve(action, via(first, acme.approver))
    gateway.ports = [second]
    with gate:
        sleeper.child.send_signal(signal.SIGSTOP)
    assert acme.needs_person(action)["status"] == "unknown"
    sleeper.child.send_signal(signal.SIGCONT)

    gateway.ports = [first]
    await_readiness(gateway, 200)
    assert verdict(acme.carry_out(acme.run().refund())) == "succeeded"
    gateway.stop()
    assert len(shop.seen("POST */mail")) == 1
    verify_chains(gateway)


def test_a_stopping_gateway_finishes_its_send_while_the_other_serves(acme, gateway, shop):
    (leaver, _), (first, second) = gateway.servers, gateway.ports
    action, gate = acme.run().mail(), shop.hold("POST */mail")
    acme.approve(action, via(first, acme.approver))
    gateway.ports = [second]
    with gate:
        leaver.child.send_signal(signal.SIGTERM)
        leaver.prints("stopping")
        assert verdict(acme.run().read()) == "succeeded"
        assert leaver.child.poll() is None
    assert leaver.exit_code() == 0
    assert (acme.status(action), len(shop.mail)) == ("succeeded", 1)


def test_a_transaction_pooler_carries_concurrent_approvals(gateway, start, shop):
    with Pooler(gateway.database, size=3) as pooler:
        gateway.database = pooler.url
        tenants = [start(), Tenant(gateway, "globex")]
        with Load(tenants[0], shop, threads=6) as load:
            load.await_successes(20)
            action, approver = tenants[1].run().refund(), tenants[1].approver
            answers = at_once(lambda _: approver.approve(action).status, range(8))
            assert sorted(answers) == [200] + [409] * 7
            assert verdict(tenants[1].ended(action)) == "succeeded"
            load.await_successes(20)
        assert (load.refused, len(shop.seen("POST */refunds"))) == (0, 1)
        load.check()
        gateway.stop()

        # The pool's next client inherits nothing.
        leftovers = """SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
                       UNION ALL SELECT name FROM pg_prepared_statements
                       UNION ALL SELECT pg_listening_channels()
                       UNION ALL SELECT locktype FROM pg_locks
                           WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""
        assert sql(pooler.url, *[leftovers] * 3) == []
