"""`db move` carries a SQLite database into PostgreSQL whole, or not at all."""

import sqlite3
from contextlib import closing

import pytest
from harness import Client, Tenant, problem, verdict
from harness.cluster import needs_postgres, sql, verify_chains

pytestmark = needs_postgres


@pytest.fixture
def target(gateway):
    """The empty PostgreSQL database. The gateway starts out on SQLite."""
    url, gateway.database, gateway.size = gateway.database, str(gateway.folder / "ledger.db"), 1
    return url


def move(gateway, target, succeeds=True):
    return gateway.cli("db", "move", "--db", gateway.database, "--to", target, succeeds=succeeds)


def is_empty(url):
    has_tables = sql(url, "SELECT to_regclass('checkrein.agent_events') IS NOT NULL") == ["t"]
    rows = "SELECT 1 FROM checkrein.agent_events UNION SELECT 1 FROM checkrein.agent_tenants"
    return not has_tables or not sql(url, rows)


def test_keys_waiting_actions_caps_and_chains_carry_over(target, gateway, policy, start, shop, one_day):
    policy["backends"]["bank"]["caps"] = [{"max": "30 USD", "per": "day", "by": "all"}]
    acme, globex = start(), Tenant(gateway, "globex")
    agent = acme.run()
    paid = acme.carry_out(agent.refund(2000))
    waiting = agent.refund(1000, "payment-2", reason="Gr\u00f6\u00dfe \U0001f4e6 \x00 \\ '")
    globex.run().read()
    revoked = acme.admin.post("/v1/keys", {"user": "member-1", "roles": ["viewer"]})
    acme.admin.ok("DELETE", f"/v1/keys/{revoked['id']}")
    before = [acme.snapshot(), globex.snapshot(), acme.action(waiting)]
    gateway.stop()
    exports = [acme.export(), globex.export()]

    move(gateway, target)
    gateway.database = acme.place[1] = globex.place[1] = target
    assert [acme.export(), globex.export()] == exports
    gateway.size = 2
    gateway.start()
    assert [acme.snapshot(), globex.snapshot(), acme.action(waiting)] == before
    assert problem(Client(gateway, revoked["key"]).send("GET", "/v1/runs")) == (401, "unauthenticated")
    assert agent.refund(2000)["id"] == paid["id"]
    assert verdict(acme.carry_out(waiting)) == "succeeded"
    assert verdict(globex.run().refund(1, "payment-3")) == "denied: cap"
    assert [request.key for request in shop.writes] == [paid["id"], waiting["id"]]
    gateway.stop()
    verify_chains(gateway)


def test_the_source_is_not_served_or_moved_again(target, gateway, acme):
    gateway.stop()
    move(gateway, target)
    link = gateway.folder / "link.db"
    link.symlink_to(gateway.database)
    for name in (gateway.database, link):
        assert "moved" in gateway.cli("serve", "--db", name, "--listen", "127.0.0.1:0", succeeds=False).stderr
    move(gateway, target, succeeds=False)
    verify_chains(gateway)


def test_a_source_that_is_being_served_is_refused(target, gateway, acme):
    assert "server" in move(gateway, target, succeeds=False).stderr
    assert is_empty(target)
    assert verdict(acme.run().read()) == "succeeded"
    gateway.stop()
    move(gateway, target)
    assert not is_empty(target)


def test_a_target_that_has_tenants_is_refused(target, gateway, acme):
    gateway.stop()
    gateway.cli("keys", "create", "--db", target, "--tenant", "other", "--user", "admin-1", "--role", "admin")
    assert "nothing was moved" in move(gateway, target, succeeds=False).stderr
    assert sql(target, "SELECT DISTINCT tenant_id FROM checkrein.agent_events") == ["other"]
    gateway.start()
    assert verdict(acme.run().read()) == "succeeded"


def test_a_broken_chain_is_refused(target, gateway, acme):
    acme.run().read()
    gateway.stop()
    with closing(sqlite3.connect(gateway.database)) as database, database:
        for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            database.execute(f"DROP TRIGGER {name}")
        database.execute("UPDATE agent_events SET body = replace(body, 'admin-1', 'admin-2')")
    assert "nothing was moved" in move(gateway, target, succeeds=False).stderr
    assert is_empty(target)
