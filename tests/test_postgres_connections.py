"""TLS to the database, and its password."""

import subprocess
from urllib.parse import quote

import pytest
from harness import PATIENCE, verdict
from harness.cluster import Cluster, as_user, await_readiness, needs_postgres, sql

pytestmark = needs_postgres

SECRET = "5d1c9e70b2a4"
PASSWORD = f"p@ss/{SECRET}"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Two authorities, and a certificate for `db.test` from the first."""
    folder = tmp_path_factory.mktemp("certificates")

    def make(name, *more):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.crt", *more]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=PATIENCE)

    make("ca")
    make("other-ca")
    extensions = ["-addext", "subjectAltName=DNS:db.test", "-addext", "basicConstraints=CA:FALSE"]
    make("server", "-CA", "ca.crt", "-CAkey", "ca.key", *extensions)
    return folder


@pytest.fixture(scope="module")
def tls_cluster(certificates):
    """It takes connections without TLS too, so a client that falls back is not saved by the server."""
    with Cluster() as cluster:
        for name in ("server.crt", "server.key"):
            cluster.write(name, (certificates / name).read_text())
        cluster.start(ssl="on")
        yield cluster


def url_of(cluster, host, query):
    """`hostaddr` stands in for DNS, so every name leads to the test's own server."""
    return f"postgres://postgres@{host}:{cluster.port}/postgres?hostaddr=127.0.0.1&{query}"


def test_tls_is_used_and_verified(tls_cluster, certificates, gateway, start):
    gateway.size = 1
    accepted = [
        ("127.0.0.1", ""),
        ("wrong.test", "sslmode=require"),
        ("wrong.test", f"sslmode=verify-ca&sslrootcert={certificates}/ca.crt"),
        ("db.test", f"sslmode=verify-full&sslrootcert={certificates}/ca.crt"),
        ("db.test", f"sslrootcert={certificates}/ca.crt"),
    ]
    encrypted = """SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                   WHERE application_name = 'checkrein'"""
    for host, query in accepted:
        gateway.database = url_of(tls_cluster, host, query)
        assert verdict(start().run().read()) == "succeeded"
        assert sql(tls_cluster.url, encrypted) == ["t"], (host, query)
        gateway.stop()


def test_a_wrong_authority_or_name_is_refused(tls_cluster, certificates, gateway, policy):
    gateway.write_policy(policy)
    refused = [
        ("db.test", f"sslmode=verify-full&sslrootcert={certificates}/other-ca.crt"),
        ("db.test", f"sslmode=verify-ca&sslrootcert={certificates}/other-ca.crt"),
        ("db.test", f"sslmode=require&sslrootcert={certificates}/other-ca.crt"),
        ("db.test", f"sslmode=verify-full&sslrootcert={certificates}/missing.crt"),
        ("wrong.test", f"sslmode=verify-full&sslrootcert={certificates}/ca.crt"),
        # Away from loopback, the default is to verify both.
        ("wrong.test", f"sslrootcert={certificates}/ca.crt"),
        ("db.test", ""),
    ]
    for host, query in refused:
        gateway.database = url_of(tls_cluster, host, query)
        assert "certificate" in gateway.cli(*gateway.serve_arguments(), succeeds=False).stderr, (host, query)


def test_a_server_without_tls_is_refused_unless_that_is_allowed(gateway):
    create_key = ["keys", "create", "--user", "admin-1", "--role", "admin", "--db"]
    with Cluster() as cluster:
        cluster.start()
        for url in (f"{cluster.url}?sslmode=require", url_of(cluster, "db.test", "")):
            assert "TLS" in gateway.cli(*create_key, url, succeeds=False).stderr
        assert "sslmode" in gateway.cli(*create_key, f"{cluster.url}?sslmode=requier", succeeds=False).stderr
        gateway.cli(*create_key, url_of(cluster, "db.test", "sslmode=disable"))


@pytest.fixture
def guarded():
    """A running cluster in which the role `owner` needs PASSWORD."""
    with Cluster() as cluster:
        rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        cluster.write("pg_hba.conf", rules)
        cluster.start()
        role = f"CREATE ROLE owner LOGIN PASSWORD '{PASSWORD}'"
        sql(cluster.url, role, "GRANT CREATE ON DATABASE postgres TO owner")
        yield cluster


def test_the_password_is_in_no_log_and_no_answer(guarded, gateway, start):
    gateway.database = as_user(guarded.url, f"owner:{quote(PASSWORD, safe='')}")
    acme = start()
    assert verdict(acme.run().read()) == "succeeded"
    without = as_user(guarded.url, "owner")
    assert "password" in gateway.cli("audit", "verify", "--db", without, succeeds=False).stderr
    gateway.cli("audit", "verify", "--db", without, environment={"PGPASSWORD": PASSWORD})

    sql(guarded.url, "ALTER ROLE owner PASSWORD 'changed'")
    guarded.stop()
    answers = [acme.admin.send("GET", path) for path in ("/readyz", "/v1/runs")]
    guarded.start()
    await_readiness(gateway, 503)
    answers += [acme.admin.send("GET", path) for path in ("/readyz", "/v1/runs")]
    assert [answer.status for answer in answers] == [503] * 4
    assert SECRET not in gateway.log() + "".join(answer.text for answer in answers)


def test_the_password_is_in_no_error(guarded, gateway, policy):
    gateway.write_policy(policy)
    gateway.cli("keys", "create", "--db", "source.db", "--user", "admin-1", "--role", "admin")
    wrong = as_user(guarded.url, f"owner:{SECRET}")
    urls = [
        wrong,
        wrong.replace("postgres://", "postgresql://"),
        wrong.replace(str(guarded.port), "port"),
        f"{wrong}?no_such_option=1",
        f"{wrong}?sslmode=require",
        f"{as_user(guarded.url, 'owner')}?password={SECRET}",
        as_user(guarded.url, f"owner:%ff{SECRET}"),
    ]
    commands = [
        ["serve", "--listen", "127.0.0.1:0", "--db"],
        ["audit", "verify", "--db"],
        ["audit", "public-key", "--db"],
        ["backup", "--to", "copy.db", "--db"],
        ["db", "grant-reader", "--role", "reader", "--db"],
        ["db", "move", "--db", "source.db", "--to"],
    ]
    for url in urls:
        for command in commands:
            done = gateway.cli(*command, url, succeeds=False)
            assert done.stderr
            assert SECRET not in done.stdout + done.stderr, (command, url)
    assert SECRET not in gateway.cli("serve", "--help", environment={"CHECKREIN_DB": wrong}).stdout
