"""Takes samples of each subject in turn with its yardstick, and prints their medians."""

import json
import statistics
import subprocess
import sys
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ledger import Evidence, check_ledger
from rig import HERE, Credentials, Rig, Server, program

Sample = dict[str, float]


@dataclass(frozen=True)
class Wrk:
    url: str
    credentials: Credentials
    work: Sequence[str]  # The last arguments of load.lua.

    def __call__(self, connections: int, seconds: int) -> Sample:
        words = [program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "15s"]
        words += ["-s", str(HERE / "load.lua"), self.url]
        words += ["--", uuid.uuid4().hex[:8], str(self.credentials.file), *self.work]
        report = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
        sample: Sample = json.loads(report.splitlines()[-1])
        if sample["wrong"] or not sample["completed"]:
            counts = f"{sample['wrong']:.0f} wrong answers, {sample['completed']:.0f} right ones"
            sys.exit(f"{self.url} ({' '.join(self.work)}): {counts}")
        return sample | {"rate": sample["completed"] / sample["seconds"]}


@dataclass(eq=False)
class Subject:
    label: str
    load: Callable[[int, int], Sample]  # From connections and seconds.
    evidence: Evidence | None = None
    only: int | None = None  # The one count of connections to measure, if not all.
    samples: dict[int, list[Sample]] = field(default_factory=lambda: defaultdict(list))  # By connections.

    def median(self, connections: int, key: str) -> float:
        return statistics.median(sample[key] for sample in self.samples[connections])

    def completed(self) -> int:
        return sum(int(sample["completed"]) for samples in self.samples.values() for sample in samples)

    def row(self, connections: int, yardstick: "Subject") -> str:
        rate, other = self.median(connections, "rate"), yardstick.median(connections, "rate")
        latencies = " | ".join(
            f"{self.median(connections, key):.2f}" if key in self.samples[connections][0] else ""
            for key in ("p50_ms", "p99_ms")
        )
        return f"| {self.label} | {connections} | {rate:,.0f} | {rate / other:.2f}x | {latencies} |"


@dataclass(frozen=True)
class Table:
    heading: str  # Of the first column.
    subjects: Sequence[Subject]
    yardstick: Subject

    def __str__(self) -> str:
        head = (
            f"| {self.heading} | Connections | A second | Against {self.yardstick.label} | p50 ms | p99 ms |"
        )
        rows = (
            subject.row(connections, self.yardstick)
            for connections in self.yardstick.samples
            for subject in self.subjects
            if connections in subject.samples
        )
        return "\n".join([head, "|---|--:|--:|--:|--:|--:|", *rows])


@dataclass(frozen=True)
class Suite:
    tables: Sequence[Table]
    gateways: dict[str, Server]
    checks: Sequence[Callable[[], None]] = ()  # Of the peers' records, once they have stopped.

    def run(self, rig: Rig, connections: Sequence[int], rounds: int, seconds: int) -> dict[str, float]:
        """Measures, prints the tables, stops the rig and checks the records. Gives the peaks in MiB."""
        subjects = dict.fromkeys(subject for table in self.tables for subject in table.subjects)
        for count in list(connections) * rounds:
            for subject in subjects:
                if subject.only in (None, count):
                    subject.samples[count].append(subject.load(count, seconds))
        peaks = {name: server.peak_mib() for name, server in self.gateways.items()}
        memory = ", ".join(f"{name} {peak:,.0f} MiB" for name, peak in peaks.items())
        print(*self.tables, f"Peak resident memory: {memory}.", sep="\n\n", flush=True)
        rig.close()

        answered: Counter[Evidence] = Counter()
        for subject in subjects:
            if subject.evidence:
                answered[subject.evidence] += subject.completed()
        check_ledger(rig.database, answered)
        for check in self.checks:
            check()
        print(flush=True)
        return peaks
