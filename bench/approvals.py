"""Installs and runs ctrlrun, the yardstick for approval cycles: a library on SQLite, with its defaults."""

import json
import subprocess
from pathlib import Path

from measure import Sample
from rig import HERE, install

VERSION = "0.12.2"
POLICY = """
schema: ctrlrun.policy/v2
actions:
  shop.refund:
    rules:
      - when: { amount_gte: 1, amount_lte: 5000 }
        decision: approve
      - decision: deny
"""


class Ctrlrun:
    """A library has no connections, so every sample is of one thread."""

    def __init__(self, folder: Path) -> None:
        self.python, self.policy = install("ctrlrun", VERSION), folder / "ctrlrun.yaml"
        self.policy.write_text(POLICY)

    def __call__(self, _connections: int, seconds: int) -> Sample:
        words = [self.python, str(HERE / "approvals_main.py"), str(self.policy), str(seconds)]
        sample: Sample = json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)
        return sample
