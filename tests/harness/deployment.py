"""The one place that says where the database is and how many gateways share it."""

import os
import subprocess
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field

from .waiting import PATIENCE

POSTGRES = os.environ.get("CHECKREIN_POSTGRES", "").rstrip("/")


@dataclass(frozen=True)
class Deployment:
    database: str
    gateways: int
    environment: dict = field(default_factory=dict)


def psql(statement):
    command = ["psql", "--no-psqlrc", "--quiet", "--command", statement, f"{POSTGRES}/postgres"]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, timeout=PATIENCE)


@contextmanager
def fresh(folder):
    """An empty database for one test."""
    if not POSTGRES:
        yield Deployment(str(folder / "ledger.db"), gateways=1)
        return
    name = f"checkrein_test_{uuid.uuid4().hex}"
    psql(f"CREATE DATABASE {name}")
    try:
        # A URL has no folder beside it, so the gateways are told where their shared signing key is.
        key = {"CHECKREIN_SIGNING_KEY_FILE": str(folder / "ledger.signing-key")}
        yield Deployment(f"{POSTGRES}/{name}", gateways=2, environment=key)
    finally:
        psql(f"DROP DATABASE {name} WITH (FORCE)")
