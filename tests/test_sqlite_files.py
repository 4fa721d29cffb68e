"""The database file: who may serve it, who may read it, and which files are refused."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from harness import verdict

pytestmark = pytest.mark.sqlite_only


def test_a_file_has_one_server_under_any_name(acme, gateway):
    link = gateway.folder / "link.db"
    link.symlink_to(gateway.database)
    for name in (gateway.database, link):
        done = gateway.cli("serve", "--db", name, "--listen", "127.0.0.1:0", succeeds=False)
        assert "another server" in done.stderr
    assert verdict(acme.run().read()) == "succeeded"


def test_only_the_owner_can_read_the_files(acme, gateway):
    modes = {file.name: file.stat().st_mode & 0o777 for file in gateway.folder.glob("ledger.db*")}
    assert modes.keys() >= {"ledger.db", "ledger.db-wal", "ledger.db.signing-key"}
    assert set(modes.values()) == {0o600}


def test_a_database_from_a_newer_release_is_refused(acme, gateway):
    gateway.stop()
    with closing(sqlite3.connect(gateway.database)) as database:
        database.execute("PRAGMA user_version = 9999")
    assert "newer release" in gateway.cli(*gateway.serve_arguments(), succeeds=False).stderr


@pytest.mark.parametrize("is_sqlite", [True, False], ids=["another database", "no database"])
def test_someone_elses_file_is_refused_and_left_alone(gateway, policy, is_sqlite):
    file = Path(gateway.database)
    if is_sqlite:
        with closing(sqlite3.connect(file)) as database:
            database.execute("CREATE TABLE orders (id)")
    else:
        file.write_text("Notes, not a database.\n" * 100)
    before = file.read_bytes()
    gateway.write_policy(policy)
    assert file.name in gateway.cli(*gateway.serve_arguments(), succeeds=False).stderr
    assert file.read_bytes() == before


def test_a_mistyped_path_is_an_error_not_an_empty_audit(gateway):
    assert "typo.db" in gateway.cli("audit", "verify", "--db", "typo.db", succeeds=False).stderr
    assert list(gateway.folder.glob("typo.db*")) == []
