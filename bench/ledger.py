"""Checks that the gateway recorded what the load generator saw it answer."""

import json
import subprocess
import sys
from collections import Counter
from typing import NamedTuple

from rig import BINARY, TENANT, checkrein


class Evidence(NamedTuple):
    """The event that the ledger must hold for an answer."""

    type: str
    tool: str | None = None
    rule: str | None = None
    model: str | None = None
    cost_micros: int | None = None


def check_ledger(database: str, answered: Counter[Evidence]) -> None:
    export = [BINARY, "audit", "export", "--db", database, "--tenant", TENANT]
    with subprocess.Popen(export, stdout=subprocess.PIPE) as events:
        recorded = Counter(
            Evidence._make(map(event.get, Evidence._fields)) for event in map(json.loads, events.stdout or [])
        )
    for evidence, count in answered.items():
        if recorded[evidence] < count:
            sys.exit(f"{count} calls were answered, but the ledger has {recorded[evidence]} of {evidence}")
    print(f"Every answer is in the ledger. {checkrein('audit', 'verify', '--db', database).split(',')[0]}.")
