"""Takes samples of each subject in turn with its yardstick, and prints their medians."""

import json
import statistics
import subprocess
import sys
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ledger import Evidence
from rig import HERE, Credentials, Server, program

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


@dataclass
class Subject:
    label: str
    load: Callable[[int, int], Sample]  # From connections and seconds.
    evidence: Evidence | None = None
    samples: dict[int, list[Sample]] = field(default_factory=lambda: defaultdict(list))  # By connections.

    def median(self, connections: int, key: str) -> float:
        return statistics.median(sample[key] for sample in self.samples[connections])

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
        )
        return "\n".join([head, "|---|--:|--:|--:|--:|--:|", *rows])


@dataclass(frozen=True)
class Suite:
    tables: Sequence[Table]
    gateways: dict[str, Server]

    def measure(self, connections: int, seconds: int) -> Counter[Evidence]:
        """Takes one sample of every subject, and gives the events that their answers must have left."""
        answered: Counter[Evidence] = Counter()
        for table in self.tables:
            for subject in table.subjects:
                sample = subject.load(connections, seconds)
                subject.samples[connections].append(sample)
                if subject.evidence:
                    answered[subject.evidence] += int(sample["completed"])
        return answered

    def report(self) -> str:
        peaks = ", ".join(f"{name} {server.peak_mib():,.0f} MiB" for name, server in self.gateways.items())
        return "\n\n".join([*map(str, self.tables), f"Peak resident memory: {peaks}."])
