"""What a gateway without batching could do at best on PostgreSQL: one transaction a call, for one tenant.

pgbench drives it straight at the database, with no HTTP, no policy and no backend in the way.
"""

import re
import subprocess
import uuid
from pathlib import Path

from measure import Sample
from rig import program

TABLES = """
CREATE TABLE tenant_days (tenant int PRIMARY KEY, used bigint NOT NULL);
CREATE TABLE runs (id int PRIMARY KEY, calls bigint NOT NULL);
CREATE TABLE calls (id bigserial PRIMARY KEY, run int NOT NULL, arguments text NOT NULL);
CREATE TABLE events (id bigserial PRIMARY KEY, run int NOT NULL, body text NOT NULL);
INSERT INTO tenant_days VALUES (1, 0);
INSERT INTO runs SELECT id, 0 FROM generate_series(1, {runs}) id;
"""
CALL = """\\set run random(1, {runs})
BEGIN;
UPDATE tenant_days SET used = used + 1 WHERE tenant = 1 AND used < 1000000000;
UPDATE runs SET calls = calls + 1 WHERE id = :run AND calls < 1000000000;
INSERT INTO calls (run, arguments) VALUES (:run, 'payment 1');
INSERT INTO events (run, body) VALUES (:run, 'allowed');
COMMIT;
"""


def psql(url: str, sql: str) -> None:
    subprocess.run([program("psql"), "--no-psqlrc", "--quiet", "--command", sql, url], check=True)


def new_database(server: str) -> str:
    name = f"bench_{uuid.uuid4().hex}"
    psql(f"{server}/postgres", f"CREATE DATABASE {name}")
    return f"{server}/{name}"


class Baseline:
    def __init__(self, server: str, folder: Path, runs: int) -> None:
        self.url, self.script = new_database(server), folder / "call.sql"
        psql(self.url, TABLES.format(runs=runs))
        self.script.write_text(CALL.format(runs=runs))

    def __call__(self, connections: int, seconds: int) -> Sample:
        words = [program("pgbench"), "--no-vacuum", f"--client={connections}", f"--time={seconds}"]
        words += [f"--file={self.script}", self.url]
        report = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
        return {"rate": float(re.findall(r"^tps = ([\d.]+)", report, re.MULTILINE)[0])}
