"""The schema, row-level security, and what each PostgreSQL role can do."""

import json
import uuid

import pytest
from harness import Tenant, verdict
from harness.cluster import as_user, needs_postgres, psql, refusal, sql, verify_chains

pytestmark = needs_postgres

READABLE = ["agent_actions", "agent_approvals", "agent_events", "agent_runs", "agent_usage"]
REWRITES = [
    "UPDATE checkrein.agent_events SET body = '{}'",
    "DELETE FROM checkrein.agent_events",
    "TRUNCATE checkrein.agent_events",
]


@pytest.fixture
def superuser(gateway):
    return gateway.database


@pytest.fixture
def role(gateway, superuser):
    """A role that can log in and nothing else. Roles belong to the whole cluster, so its name is unique."""
    name = f"role_{uuid.uuid4().hex}"
    sql(superuser, f"CREATE ROLE {name} LOGIN")
    yield name
    gateway.kill()
    sql(superuser, f"DROP OWNED BY {name} CASCADE", f"DROP ROLE {name}")


def tables(url):
    names = sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'checkrein' ORDER BY 1")
    assert set(names) > {*READABLE, "agent_keys", "agent_contents"}
    return names


def rights(url, role, table):
    every = "ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE', 'TRUNCATE', 'REFERENCES', 'TRIGGER']"
    held = f"has_table_privilege('{role}', 'checkrein.{table}', name)"
    return set(sql(url, f"SELECT name FROM unnest({every}) name WHERE {held}"))


def claiming(claims):
    return f"SET request.jwt.claims = '{json.dumps(claims)}'"


def test_everything_is_in_our_schema_under_row_level_security(superuser, acme):
    acme.carry_out(acme.run().refund())
    schemas = """SELECT DISTINCT nspname FROM pg_namespace JOIN (
                     SELECT relnamespace FROM pg_class UNION SELECT pronamespace FROM pg_proc
                     UNION SELECT typnamespace FROM pg_type
                 ) used (oid) USING (oid) WHERE nspname !~ '^pg_|^information_schema$'"""
    assert sql(superuser, schemas) == ["checkrein"]
    secured = "SELECT tablename FROM pg_tables WHERE schemaname = 'checkrein' AND rowsecurity ORDER BY 1"
    assert sql(superuser, secured) == tables(superuser)
    for statement in REWRITES:
        assert "append-only" in refusal(superuser, statement)


def test_default_privileges_give_nobody_our_tables(superuser, role, start):
    sql(superuser, f"ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {role}, PUBLIC")
    start()
    assert [table for table in tables(superuser) if rights(superuser, role, table)] == []


@pytest.mark.parametrize("is_given_schema", [False, True], ids=["makes the schema", "is given the schema"])
def test_a_plain_owner_serves_and_cannot_rewrite_events(gateway, superuser, role, start, is_given_schema):
    if is_given_schema:
        sql(superuser, f"CREATE SCHEMA checkrein AUTHORIZATION {role}")
    else:
        sql(superuser, f"GRANT CREATE ON DATABASE {superuser.rpartition('/')[2]} TO {role}")
    gateway.database = as_user(superuser, role)
    acme = start()
    assert verdict(acme.carry_out(acme.run().refund())) == "succeeded"
    assert not rights(superuser, role, "agent_events") & {"UPDATE", "DELETE", "TRUNCATE"}
    for statement in REWRITES:
        assert "permission denied" in refusal(gateway.database, statement)
    verify_chains(gateway)


def test_a_granted_gateway_serves_and_cannot_get_at_events(gateway, superuser, role, policy, start):
    gateway.cli("db", "grant-gateway", "--db", superuser, "--role", role)
    gateway.database = url = as_user(superuser, role)
    policy["backends"]["bank"]["caps"] = [{"max": "100 USD", "per": "day", "by": "all"}]
    acme = start()
    assert verdict(acme.carry_out(acme.run().refund())) == "succeeded"

    # PostgreSQL answers this with a warning, not an error.
    psql(url, f"GRANT ALL ON checkrein.agent_events TO {role}")
    assert rights(superuser, role, "agent_events") == {"SELECT", "INSERT"}
    for statement in REWRITES:
        assert "permission denied" in refusal(url, statement)
    for statement in (
        "ALTER TABLE checkrein.agent_events DISABLE TRIGGER USER",
        "ALTER TABLE checkrein.agent_events DISABLE ROW LEVEL SECURITY",
        f"ALTER TABLE checkrein.agent_events OWNER TO {role}",
        "DROP TABLE checkrein.agent_events",
    ):
        assert "must be owner" in refusal(url, statement)
    gateway.stop()
    verify_chains(gateway)


def test_a_reader_sees_the_tenant_in_its_claim_and_changes_nothing(gateway, superuser, role, policy, start):
    policy["tools"]["refund"]["price"] = "0.01 USD"
    for tenant, payment in ((start(), "payment-1"), (Tenant(gateway, "globex"), "payment-2")):
        tenant.carry_out(tenant.run().refund(1000, payment, reason="words of a customer"))
    gateway.cli("db", "grant-reader", "--db", superuser, "--role", role)
    url = as_user(superuser, role)
    seen = [f"SELECT DISTINCT tenant_id FROM checkrein.{table}" for table in READABLE]

    for name in ("acme", "globex"):
        assert sql(url, claiming({"tenant_id": name}), *seen) == [name] * len(READABLE)
    assert sql(url, *seen) == []
    assert sql(url, "SET request.jwt.claims = ''", *seen) == []
    for claims in ({}, {"tenant_id": None}, {"tenant_id": "*"}, {"user_metadata": {"tenant_id": "acme"}}):
        assert sql(url, claiming(claims), *seen) == []

    claim = claiming({"tenant_id": "acme"})
    rows = sql(url, claim, *(f"TABLE checkrein.{table}" for table in READABLE))
    assert "words of a customer" not in "".join(rows)
    for table in tables(superuser):
        assert rights(superuser, role, table) == ({"SELECT"} if table in READABLE else set()), table
    for statement in (
        "TABLE checkrein.agent_keys",
        "TABLE checkrein.agent_contents",
        "UPDATE checkrein.agent_actions SET status = 'approved'",
        "INSERT INTO checkrein.agent_approvals VALUES ('acme', 'forged', '{}')",
        "CREATE TABLE checkrein.notes ()",
        *REWRITES,
    ):
        assert "permission denied" in refusal(url, claim, statement)


def test_a_grant_replaces_the_one_before(gateway, superuser, role, acme, globex):
    grantee = ["--db", superuser, "--role", role]
    gateway.cli("db", "grant-gateway", *grantee)
    gateway.cli("db", "grant-reader", *grantee, "--claim", "app_metadata.tenant")
    url, seen = as_user(superuser, role), "SELECT DISTINCT tenant_id FROM checkrein.agent_events"
    assert sql(url, claiming({"tenant_id": "acme", "app_metadata": {"tenant": "globex"}}), seen) == ["globex"]
    assert sql(url, seen) == []
    assert "permission denied" in refusal(url, "TABLE checkrein.agent_keys")


@pytest.mark.parametrize("grant", ["grant-gateway", "grant-reader"])
def test_a_table_from_a_later_migration_gets_the_rights_that_a_role_has(gateway, superuser, role, grant):
    gateway.cli("db", grant, "--db", superuser, "--role", role)
    later = ["agent_usage", "agent_labels", "agent_notices", "agent_sessions", "agent_handoffs"]
    policies = "SELECT tablename, cmd, roles, qual FROM pg_policies ORDER BY 1, 2, 3"
    granted = [rights(superuser, role, table) for table in later], sql(superuser, policies)
    sql(
        superuser,
        *[f"DROP TABLE checkrein.{table}" for table in later],
        "ALTER TABLE checkrein.agent_actions DROP inbox_until",
        "ALTER TABLE checkrein.agent_events DROP topic, DROP person",
        "DROP FUNCTION checkrein.secure_like",
        "DELETE FROM checkrein.migrations WHERE number > 1",
    )
    gateway.cli("keys", "create", "--db", superuser, "--user", "app-1", "--role", "app")
    assert ([rights(superuser, role, table) for table in later], sql(superuser, policies)) == granted


def test_a_grant_that_would_not_bind_is_refused(gateway, superuser, role):
    grant = ["db", "grant-reader", "--db", superuser, "--role", role]
    assert "user_metadata" in gateway.cli(*grant, "--claim", "user_metadata.tenant", succeeds=False).stderr
    assert "claim" in gateway.cli(*grant, "--claim", "a']) OR true --", succeeds=False).stderr
    sql(superuser, f"ALTER ROLE {role} BYPASSRLS")
    assert "row-level security" in gateway.cli(*grant, succeeds=False).stderr
    assert rights(superuser, role, "agent_events") == set()
