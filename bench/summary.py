"""The table of targets: each figure beside its yardstick's, and whether their ratio is good enough."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    work: str
    ours: float
    yardstick: str
    theirs: float
    ratio: float
    is_ceiling: bool = False
    form: str = "{:,.0f}"

    def __str__(self) -> str:
        ratio = self.ours / self.theirs
        is_met = ratio <= self.ratio if self.is_ceiling else ratio >= self.ratio
        cells = (
            self.work,
            self.form.format(self.ours),
            f"{self.yardstick}: {self.form.format(self.theirs)}",
            f"{ratio:.2f}x",
            f"at {'most' if self.is_ceiling else 'least'} {self.ratio:g}x",
            "yes" if is_met else "no",
        )
        return f"| {' | '.join(cells)} |"


def summary(targets: Sequence[Target]) -> str:
    head = ["| Work | Checkrein | Yardstick | Ratio | Target | Met |", "|---|--:|---|--:|---|---|"]
    return "\n".join([*head, *map(str, targets)])
