"""The audit chain tells what happened, and shows it if anyone changes the story."""

import hashlib
import json
import sqlite3
from contextlib import closing

import pytest
from harness import faults


@pytest.fixture
def events(acme, gateway):
    """Acme's export after some work. Stopping the gateway signs its end."""
    agent = acme.run()
    agent.read()
    agent.refund(20_000)
    acme.carry_out(agent.refund())
    gateway.stop()
    return [json.loads(line) for line in acme.export().splitlines()]


def public_key(gateway):
    return gateway.cli("audit", "public-key", "--db", gateway.database).stdout.strip()


def verify_file(gateway, events, *more, succeeds=True):
    file = gateway.folder / "export.jsonl"
    file.write_text("".join(json.dumps(event) + "\n" for event in events))
    return gateway.cli("audit", "verify", "--file", file, *more, succeeds=succeeds)


def rehashed(events):
    """The chain as someone without the signing key can compute it."""
    chain, previous = [], bytes(32)
    for event in events:
        body = {name: value for name, value in event.items() if name != "hash"}
        canonical = json.dumps(body, sort_keys=True, separators=(",", ":"))
        previous = hashlib.sha256(previous + canonical.encode()).digest()
        chain.append(body | {"hash": previous.hex()})
    return chain


def test_an_actions_events_say_who_decided_what_under_which_policy(acme, shop):
    shop.inject("POST *", faults.answer(201, {}, {"X-Request-Id": "req-77"}))
    agent = acme.run()
    denied, action = agent.refund(20_000), acme.carry_out(agent.refund(1500))
    events = {event["type"].removeprefix("action."): event for event in acme.events(action)}
    assert list(events) == ["proposed", "pending", "approved", "executing", "succeeded"]
    assert (events["approved"]["actor"], events["approved"]["action_hash"]) == ("approver-1", action["hash"])
    assert (events["pending"]["amount_minor"], events["pending"]["policy"]) == (1500, action["policy"])
    assert (events["succeeded"]["request_id"], events["succeeded"]["http_status"]) == ("req-77", 201)
    assert events["succeeded"]["latency_ms"] >= 0
    denial = acme.events(denied)[-1]
    assert (denial["code"], denial["rule"], denial["decided_by"]) == ("rule", "within-balance", "rules")


def test_administration_is_audited(acme):
    key = acme.admin.post("/v1/keys", {"user": "member-1", "roles": ["viewer"]})
    acme.admin.ok("DELETE", "/v1/members/member-1/roles/viewer")
    acme.admin.ok("DELETE", f"/v1/keys/{key['id']}")
    acme.admin.post("/v1/pause")
    acme.admin.post("/v1/resume")
    done = [event["type"] for event in acme.snapshot()["events"] if event.get("actor") == "admin-1"]
    assert done == [
        "role.granted",
        "key.created",
        "role.revoked",
        "key.revoked",
        "tenant.paused",
        "tenant.resumed",
    ]


def test_an_untouched_chain_verifies_and_is_signed_to_its_end(gateway, events):
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert rehashed(events) == events
    key = ["--public-key", public_key(gateway)]
    [stored] = gateway.cli_json("audit", "verify", "--db", gateway.database, *key)
    assert stored["chain"] == {
        "events": len(events),
        "signed_through": len(events),
        "hash": events[-1]["hash"],
    }
    assert json.loads(verify_file(gateway, events, "--json", *key).stdout) == [stored]


def test_tampering_with_an_export_is_found_and_named(gateway, events):
    before, fifth, sixth, after = events[:4], events[4], events[5], events[6:]
    for tampered, finding in [
        ([*before, fifth | {"actor": "approver-2"}, sixth, *after], "event 5 was edited"),
        ([*before, sixth, *after], "event 5 was removed"),
        ([*before, sixth, fifth, *after], "event 6 is out of order"),
        ([*before, fifth, fifth, sixth, *after], "event 5 is out of order"),
        ([fifth, sixth, *after], "events 1 to 4 were removed"),
        ([], "no events"),
    ]:
        assert finding in verify_file(gateway, tampered, succeeds=False).stderr


def test_an_export_cut_in_mid_line_is_refused(acme, gateway, events):
    file = gateway.folder / "cut.jsonl"
    file.write_text(acme.export()[:-30])
    assert f"line {len(events)}" in gateway.cli("audit", "verify", "--file", file, succeeds=False).stderr


def test_a_recomputed_chain_fails_at_its_signature(gateway, events):
    forged = rehashed([event | {"actor": "member-2"} if "actor" in event else event for event in events])
    verify_file(gateway, forged)
    assert (
        "not signed"
        in verify_file(gateway, forged, "--public-key", public_key(gateway), succeeds=False).stderr
    )


def test_an_export_that_ends_without_a_checkpoint_fails_with_the_public_key(gateway, events):
    kept = [event for event in events if event["type"] != "checkpoint"]
    forged = rehashed([event | {"seq": seq, "actor": "member-2"} for seq, event in enumerate(kept, start=1)])
    key = ["--public-key", public_key(gateway)]
    assert "no checkpoint covers" in verify_file(gateway, forged, *key, succeeds=False).stderr
    assert "no checkpoint covers" in verify_file(gateway, events[:-1], *key, succeeds=False).stderr
    verify_file(gateway, events[:-1], *key, "--allow-unsigned-tail")


def test_another_public_key_does_not_verify(gateway, events):
    other = gateway.cli(
        "audit", "public-key", environment={"CHECKREIN_SIGNING_KEY": "11" * 32}
    ).stdout.strip()
    done = gateway.cli("audit", "verify", "--db", gateway.database, "--public-key", other, succeeds=False)
    assert "not signed" in done.stderr


@pytest.mark.sqlite_only
def test_the_database_refuses_to_change_an_event(gateway, events):
    with closing(sqlite3.connect(gateway.database)) as database:
        for statement in ("UPDATE agent_events SET hash = ''", "DELETE FROM agent_events"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                database.execute(statement)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("script", "finding"),
    [
        (
            'UPDATE agent_events SET body = replace(body, \'"at":"2\', \'"at":"1\') WHERE seq = 5',
            "5 was edited",
        ),
        ("DELETE FROM agent_events WHERE seq = 5", "event 5 was removed"),
        ("DELETE FROM agent_events WHERE seq > 5", "events 6 to"),
        ("DELETE FROM agent_events", "removed"),
        (
            "UPDATE agent_events SET seq = -seq WHERE seq IN (5, 6);"
            "UPDATE agent_events SET seq = 11 + seq WHERE seq < 0",
            "event 6 is out of order",
        ),
    ],
    ids=["edited", "removed", "truncated", "emptied", "reordered"],
)
def test_tampering_with_the_database_is_found_and_named(gateway, events, script, finding):
    with closing(sqlite3.connect(gateway.database)) as database:
        for (trigger,) in database.execute(
            "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        ).fetchall():
            database.execute(f"DROP TRIGGER {trigger}")
        database.executescript(script)
    found = gateway.cli("audit", "verify", "--db", gateway.database, succeeds=False).stderr
    assert finding in found
    assert "acme" in found
