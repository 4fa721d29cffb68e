"""`checkrein backup` copies a SQLite database that is in use."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from harness import verdict
from harness.cluster import Load, facts_in, verify_chains

pytestmark = pytest.mark.sqlite_only


def back_up(gateway, file, succeeds=True):
    return gateway.cli("backup", "--db", gateway.database, "--to", file, succeeds=succeeds)


def test_a_copy_of_a_busy_database_holds_all_that_was_acknowledged(acme, gateway, shop):
    copies = {}
    with Load(acme, shop) as load:
        for number in range(3):
            load.await_successes(10)
            file = gateway.folder / f"copy-{number}.db"
            copies[file] = set(load.acknowledged)
            back_up(gateway, file)
        load.await_successes(10)
    assert load.refused == 0
    load.check()

    key = gateway.cli("audit", "public-key", "--db", gateway.database).stdout.strip()
    for file, acknowledged in copies.items():
        # The one file is the whole backup.
        alone = shutil.copy(file, file.with_name(f"alone-{file.name}"))
        gateway.cli("audit", "verify", "--db", alone, "--public-key", key)
        export = gateway.cli("audit", "export", "--db", alone, "--tenant", "acme").stdout
        assert acknowledged <= facts_in(export)
        assert acme.export().startswith(export)
        with closing(sqlite3.connect(alone)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_copy_can_be_served(acme, gateway, shop):
    agent = acme.run()
    paid, waiting = acme.carry_out(agent.refund()), agent.refund(500, "payment-2")
    file = gateway.folder / "copy.db"
    back_up(gateway, file)
    later = agent.refund(1, "payment-3")
    gateway.stop()

    gateway.environment["CHECKREIN_SIGNING_KEY_FILE"] = f"{gateway.database}.signing-key"
    gateway.database = str(file)
    gateway.start()
    assert agent.get(f"/v1/actions/{paid['id']}")["status"] == "succeeded"
    assert agent.send("GET", f"/v1/actions/{later['id']}").status == 404
    assert verdict(acme.carry_out(waiting)) == "succeeded"
    assert [request.key for request in shop.writes] == [paid["id"], waiting["id"]]
    gateway.stop()
    verify_chains(gateway)


def test_a_copy_is_private_and_lacks_the_signing_key(acme, gateway):
    folder = gateway.folder / "backups"
    folder.mkdir()
    back_up(gateway, folder / "copy.db")
    assert {file.stat().st_mode & 0o777 for file in folder.iterdir()} == {0o600}
    key = Path(f"{gateway.database}.signing-key").read_text().strip()
    held = b"".join(file.read_bytes() for file in folder.iterdir())
    assert key.encode() not in held
    assert bytes.fromhex(key) not in held


def test_nothing_is_overwritten(acme, gateway):
    file = gateway.folder / "copy.db"
    for content in ("An earlier backup.", ""):
        file.write_text(content)
        assert "exists" in back_up(gateway, file, succeeds=False).stderr
        assert file.read_text() == content
    assert "exists" in back_up(gateway, gateway.database, succeeds=False).stderr
    assert verdict(acme.run().read()) == "succeeded"


def test_a_missing_database_gives_an_error_not_an_empty_copy(gateway):
    assert "ledger.db" in back_up(gateway, "copy.db", succeeds=False).stderr
    assert list(gateway.folder.iterdir()) == []
