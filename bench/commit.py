"""The least that a durable record costs: one SQLite commit of five small rows, flushed."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from measure import Sample
from stopwatch import repeat

SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
"""
ROWS = [(f"Row {number} of a reservation for one model call",) for number in range(5)]


@dataclass(frozen=True)
class Commit:
    folder: Path

    def __call__(self, _connections: int, seconds: int) -> Sample:
        with closing(sqlite3.connect(self.folder / "commit.db")) as database:
            database.executescript(SETUP)

            def commit() -> None:
                with database:
                    database.executemany("INSERT INTO events (body) VALUES (?)", ROWS)

            return repeat(commit, seconds)
