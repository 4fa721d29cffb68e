"""Measures only what the performance targets need. Each of the three parts has a new gateway and ledger."""

from dataclasses import dataclass, replace
from pathlib import Path

import mcp_calls
import model_calls
import tool_calls
from baseline import Baseline, new_database
from commit import Commit
from measure import Subject, Suite, Table
from rig import Rig
from summary import Target, summary

MANY = 64


def rates(work: str, ours: Subject, yardstick: Subject, ratio: float) -> Target:
    """Against the yardstick's better rate, where it was measured at two counts of connections."""
    theirs = max(yardstick.median(connections, "rate") for connections in yardstick.samples)
    return Target(f"{work} a second", ours.median(MANY, "rate"), yardstick.label, theirs, ratio)


@dataclass(frozen=True)
class Targets:
    folder: Path
    runs: int
    rounds: int
    seconds: int

    def rig(self, name: str, database: str | None = None) -> Rig:
        (own := self.folder / name).mkdir()
        return Rig(own, database or f"{own}/bench.db", self.runs)

    def models(self) -> tuple[Target, Target, Target]:
        with self.rig("models") as rig:
            whole = model_calls.suite(rig, ["small"])
            nginx, tensorzero, ours = whole.tables[0].subjects
            nginx.only, tensorzero.only = 1, MANY
            commit = Subject("SQLite commit", Commit(rig.folder), only=1)
            tables = [
                Table("1 kB", [tensorzero, ours], tensorzero),
                Table("1 kB", [nginx, commit, ours], nginx),
            ]
            peaks = replace(whole, tables=tables).run(rig, [1, MANY], self.rounds, self.seconds)
        latency, floor = ours.median(1, "p50_ms"), nginx.median(1, "p50_ms") + commit.median(1, "p50_ms")
        lone, memory = "Median of a model call, one connection", "Peak memory under model calls"
        return (
            rates("Model calls", ours, tensorzero, 2),
            Target(
                lone, latency, "nginx and one SQLite commit", floor, 1.5, is_ceiling=True, form="{:.2f} ms"
            ),
            Target(
                memory,
                peaks[ours.label],
                tensorzero.label,
                peaks[tensorzero.label],
                0.5,
                is_ceiling=True,
                form="{:,.0f} MiB",
            ),
        )

    def tools(self) -> list[Target]:
        with self.rig("tools") as rig:
            shop = tool_calls.Shop(rig)
            whole = shop.suite(["read", "opa", "ctrlrun"], postgres=None)
            (nginx, reads), (opa, decisions), (ctrlrun, cycles) = (table.subjects for table in whole.tables)
            doors = mcp_calls.doors(shop)
            tables = [*whole.tables, Table("Door", [reads, *doors], reads)]
            replace(whole, tables=tables).run(rig, [MANY], self.rounds, self.seconds)
        slower = min(doors, key=lambda door: door.median(MANY, "rate"))
        return [
            rates("Six-rule decisions", decisions, opa, 2),
            rates("Allowed reads", reads, nginx, 0.4),
            rates("Approval cycles", cycles, ctrlrun, 10),
            replace(rates(f"{slower.label} tool calls", slower, reads, 0.6), yardstick="the HTTP API"),
        ]

    def on_postgres(self, server: str) -> Target:
        with self.rig("postgres", new_database(server)) as rig:
            ours, gateway = model_calls.alone(rig, model_calls.WORK["small"])
            ours.only = MANY
            pgbench = Subject("pgbench", Baseline(server, rig.folder, rig.runs))
            suite = Suite([Table("1 kB, PostgreSQL", [pgbench, ours], pgbench)], {"Checkrein": gateway})
            suite.run(rig, [1, MANY], self.rounds, self.seconds)
        return rates("Model calls on PostgreSQL", ours, pgbench, 5)

    def report(self, postgres: str) -> str:
        rate, latency, memory = self.models()
        # PostgreSQL comes last, so that its vacuum shares the cores with no other part.
        return summary([rate, *self.tools(), self.on_postgres(postgres), latency, memory])
