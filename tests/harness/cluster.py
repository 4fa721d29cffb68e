"""For tests of the database itself: SQL, private PostgreSQL servers, a pooler, and load to disturb."""

import copy
import json
import os
import pwd
import random
import shutil
import socket
import subprocess
import tempfile
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from .api import Client, exchange
from .deployment import POSTGRES
from .waiting import PATIENCE, until

needs_postgres = pytest.mark.skipif(not POSTGRES, reason="run it through scripts/with-postgres")

PSQL = ["psql", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--no-password"]


def psql(url, *statements):
    """Runs the statements in one session, up to the first that fails."""
    command = [*PSQL, "--set=ON_ERROR_STOP=1", *(f"--command={each}" for each in statements), url]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE)


def sql(url, *statements):
    """The rows, each as one string with `|` between its columns."""
    done = psql(url, *statements)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def refusal(url, *statements):
    done = psql(url, *statements)
    assert done.returncode != 0, f"PostgreSQL allowed {statements}"
    return done.stderr


def as_user(url, user):
    parts = urlsplit(url)
    return parts._replace(netloc=f"{user}@{parts.hostname}:{parts.port}").geturl()


def free_port():
    """Below the range that the system hands out, so that nothing is given it while its server is down."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", random.randrange(15_000, 32_000)))
            return probe.getsockname()[1]


class Daemon:
    """A folder and a port for a server that refuses to run as root."""

    def __init__(self):
        self.port, self.account = free_port(), {}
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        # pytest's own folders are closed to other users.
        self.folder = self._own(Path(tempfile.mkdtemp(prefix="checkrein-test.", dir="/var/tmp")))

    def _own(self, path):
        if self.account:
            os.chown(path, self.account["user"], self.account["group"])
        return path

    def write(self, name, text):
        file = self.folder / name
        file.write_text(text)
        file.chmod(0o600)
        return self._own(file)


class Cluster(Daemon):
    """A PostgreSQL server of the test's own. It trusts everyone until its pg_hba.conf is rewritten."""

    def __enter__(self):
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
        self._run("initdb", "--no-sync", "--auth=trust", "--username=postgres", "-E", "UTF8", "--locale=C")
        return self

    def __exit__(self, *_):
        if (self.folder / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def _run(self, *command):
        options = {"cwd": "/", "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run([*command, "-D", self.folder], timeout=2 * PATIENCE, **options, **self.account)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self, **settings):
        # Without fsync, what PostgreSQL has written still outlives its processes.
        fixed = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        lines = [f"{name} = '{value}'\n" for name, value in (fixed | {"fsync": "off"} | settings).items()]
        self.write("postgresql.auto.conf", "".join(lines))
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)


class Pooler(Daemon):
    """PgBouncer in transaction mode, with `size` connections to the database at `url`."""

    def __init__(self, url, size):
        super().__init__()
        self.server, self.size = urlsplit(url), size
        self.url = f"postgres://{self.server.username}@127.0.0.1:{self.port}{self.server.path}"

    def __enter__(self):
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "run scripts/install-package pgbouncer"
        users = self.write("users", f'"{self.server.username}" ""\n')
        lines = [
            "[databases]",
            f"* = host={self.server.hostname} port={self.server.port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = trust",
            f"auth_file = {users}",
            "pool_mode = transaction",
            f"default_pool_size = {self.size}",
            # Each transaction gets another connection than the one before.
            "server_round_robin = 1",
        ]
        settings = self.write("pgbouncer.ini", "\n".join(lines) + "\n")
        self.child = subprocess.Popen([program, settings], cwd="/", stdin=subprocess.DEVNULL, **self.account)
        until(lambda: self.child.poll() is not None or not psql(self.url, "SELECT").returncode, "PgBouncer")
        assert self.child.poll() is None, "PgBouncer exited"
        return self

    def __exit__(self, *_):
        self.child.kill()
        self.child.wait()
        shutil.rmtree(self.folder)


@contextmanager
def tenants_locked(url):
    """Holds every tenant's row, so that gateways which want to write queue up behind it."""
    with subprocess.Popen([*PSQL, url], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:
        session.stdin.write("BEGIN; SELECT 'locked' FROM checkrein.agent_tenants FOR UPDATE;\n")
        session.stdin.flush()
        assert session.stdout.readline() == "locked\n"
        yield


def via(port, client):
    """The same client, talking to one gateway only."""
    pinned = copy.copy(client)
    pinned.gateway = copy.copy(client.gateway)
    pinned.gateway.ports = [port]
    return pinned


def readiness(gateway):
    return [exchange(port, "GET", "/readyz").status for port in gateway.ports]


def await_readiness(gateway, status):
    until(lambda: set(readiness(gateway)) == {status}, f"/readyz to answer {status}")


def verify_chains(gateway):
    key = gateway.cli("audit", "public-key", "--db", gateway.database).stdout.strip()
    gateway.cli("audit", "verify", "--db", gateway.database, "--public-key", key)


def short_leases(policy):
    """An attempt that was cut off is taken over soon after its backend's time-out."""
    for backend in policy["backends"].values():
        backend["timeout"] = "4s"


class Unavailable(Exception):
    pass


class Load:
    """Threads that each start a run, ask to send a mail and approve it, over and over.

    The mailer does not deduplicate and every mail has its own text, so a second send shows.
    """

    def __init__(self, tenant, shop, ports=None, threads=4):
        self.tenant, self.shop, self.threads = tenant, shop, threads
        self.ports = ports or tenant.gateway.ports
        self.members = tenant.app, tenant.approver
        # Pairs of an id and the type of an event that an answer has vouched for.
        self.acknowledged, self.succeeded, self.refused = [], 0, 0
        self._stopping, self._counting = threading.Event(), threading.Lock()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(self.threads)
        ports = [self.ports[number % len(self.ports)] for number in range(self.threads)]
        self._workers = [self._pool.submit(self._work, port) for port in ports]
        return self

    def __exit__(self, failure, *_):
        self._stopping.set()
        self._pool.shutdown()
        if not failure:
            for worker in self._workers:
                worker.result()

    def _work(self, port):
        app, approver = (via(port, member) for member in self.members)
        while not self._stopping.is_set():
            try:
                self._cycle(app, approver)
            except Unavailable:
                with self._counting:
                    self.refused += 1
                self._stopping.wait(0.05)

    def _cycle(self, app, approver):
        def answer(response):
            if response.status == 503:
                raise Unavailable
            assert response.status == 200, response.text
            return response.json

        run = answer(app.send("POST", "/v1/runs", {"subject": "customer-1"}))
        self.acknowledged.append((run["id"], "run.started"))
        # A ticket of its own, so that an unknown outcome holds up no other mail.
        name = uuid.uuid4().hex
        self.shop.add_ticket(name)
        call = {"tool": "send_mail", "arguments": {"ticket_id": name, "text": name}}
        action = answer(Client(app.gateway, run["token"]).send("POST", "/v1/actions", call))
        if action["status"] != "pending":
            return
        self.acknowledged.append((action["id"], "action.pending"))
        answer(approver.approve(action))
        self.acknowledged.append((action["id"], "action.approved"))
        if answer(app.send("GET", f"/v1/actions/{action['id']}?wait=1"))["status"] == "succeeded":
            self.acknowledged.append((action["id"], "action.succeeded"))
            with self._counting:
                self.succeeded += 1

    def _await(self, counter, count):
        def probe():
            for worker in self._workers:
                if worker.done():
                    worker.result()
            return getattr(self, counter) >= wanted

        wanted = getattr(self, counter) + count
        until(probe, f"{count} more cycles to have {counter}")

    def await_successes(self, count):
        self._await("succeeded", count)

    def await_refusals(self, count):
        self._await("refused", count)

    def check(self):
        """Waits until nothing is under way, then compares the answers, the ledger and the shop."""

        def at_rest():
            actions = self.tenant.admin.items("/v1/actions", limit=200)
            moving = ("proposed", "approved", "executing", "unknown")
            return all(each["status"] not in moving or each.get("needs_person") for each in actions)

        until(at_rest, "every action to be final or before a person")
        recorded = facts_in(self.tenant.export())
        sent = Counter(request.key for request in self.shop.seen("POST */mail"))
        assert set(sent.values()) == {1}, "a mail was sent twice, or none at all"
        assert len({mail["text"] for mail in self.shop.mail}) == len(self.shop.mail)
        assert set(self.acknowledged) - recorded == set(), "an acknowledged write was lost"
        for kind in ("action.approved", "action.executing"):
            assert {(key, kind) for key in sent} - recorded == set(), f"a mail was sent without {kind}"
        statuses = {each["id"]: each["status"] for each in self.tenant.admin.items("/v1/actions", limit=200)}
        assert {statuses[key] for key in sent} <= {"succeeded", "unknown"}
        assert {key for key, status in statuses.items() if status == "succeeded"} <= sent.keys()
        verify_chains(self.tenant.gateway)


def facts_in(export):
    """An export in the form of `Load.acknowledged`."""
    events = map(json.loads, export.splitlines())
    return {(event.get("action") or event.get("run"), event["type"]) for event in events}
