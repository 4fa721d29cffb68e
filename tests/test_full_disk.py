"""A full disk under SQLite fails closed, shows, and heals. A limit on file size stands in for it."""

import resource
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest
from harness import problem, until, verdict
from harness.cluster import Load, await_readiness, readiness, short_leases, verify_chains

pytestmark = [
    pytest.mark.sqlite_only,
    pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit"),
]

DRAFT = {"tool": "save_draft", "arguments": {"text": "Sorry."}}


@pytest.fixture
def acme(start, policy, monkeypatch):
    """The gateway ignores SIGXFSZ as Python does, so a write past the limit fails and does not kill."""
    short_leases(policy)
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", partial(subprocess.Popen, restore_signals=False))
        return start()


@contextmanager
def full_disk(gateway, limit=None):
    """No file can be written past `limit` bytes, by default the present end of the write-ahead log."""
    if limit is None:
        limit = Path(f"{gateway.database}-wal").stat().st_size
    pid = gateway.servers[0].child.pid
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("limit", [None, 0], ids=["the log has room", "the log is on it too"])
def test_calls_are_refused_until_there_is_room(acme, gateway, shop, limit):
    agent, approver = acme.run(), acme.approver
    action = agent.refund()
    with full_disk(gateway, limit):
        assert problem(agent.send("POST", "/v1/actions", DRAFT)) == (503, "unavailable")
        assert problem(approver.approve(action)) == (503, "unavailable")
        assert readiness(gateway) == [503]
        assert acme.status(action) == "pending"
        assert shop.writes == []
    # No call comes to a gateway that is not ready, so it has to find out by itself.
    await_readiness(gateway, 200)
    assert verdict(acme.carry_out(action)) == "succeeded"
    assert [request.key for request in shop.writes] == [action["id"]]
    gateway.stop()
    verify_chains(gateway)


def test_nothing_is_sent_without_its_intent_on_disk(acme, gateway, shop):
    action = acme.run().mail()
    gate = shop.hold("GET */tickets/*")
    acme.approve(action)
    with ExitStack() as disk:
        with gate:
            disk.enter_context(full_disk(gateway))
        await_readiness(gateway, 503)
        assert (acme.status(action), shop.writes) == ("approved", [])
    await_readiness(gateway, 200)
    assert (verdict(acme.ended(action)), len(shop.mail)) == ("succeeded", 1)


def test_an_outcome_that_cannot_be_stored_is_not_sent_again(acme, gateway, shop):
    action, gate = acme.run().mail(), shop.hold("POST */mail")
    acme.approve(action)
    with ExitStack() as disk:
        with gate:
            disk.enter_context(full_disk(gateway))
        await_readiness(gateway, 503)
        until(lambda: shop.mail, "the mail to arrive")
    await_readiness(gateway, 200)
    until(lambda: acme.status(action) != "executing", "an outcome")
    assert acme.status(action) in ("succeeded", "unknown")
    gateway.stop()
    assert len(shop.writes) == 1
    verify_chains(gateway)


def test_filling_up_under_load_loses_nothing_and_repeats_nothing(acme, gateway, shop):
    with Load(acme, shop) as load:
        for _ in range(2):
            load.await_successes(10)
            with full_disk(gateway):
                load.await_refusals(10)
        load.await_successes(10)
    # What counts is what a new process finds in the file.
    gateway.kill()
    gateway.start()
    load.check()
