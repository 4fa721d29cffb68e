"""Installs and starts OPA, the yardstick for six-rule decisions, and checks its decision log."""

import json
import sys

from measure import Subject, Wrk
from rig import HERE, Credentials, Rig, free_port, install_program, ready

VERSION = "1.17.0"
LAST_RULE = "voucher-limit"


class Opa:
    def __init__(self, rig: Rig, credentials: Credentials) -> None:
        port = free_port()
        words = [install_program("opa", VERSION), "run", "--server", "--skip-version-check"]
        # The level silences the two lines for each request, but not the decisions.
        words += [f"--addr=127.0.0.1:{port}", "--log-level=error", "--set=decision_logs.console=true"]
        self.server = rig.start("opa", [*words, str(HERE / "decisions.rego")], lambda: ready(port, "/health"))
        self.log = rig.log("opa")
        url = self.server.url("/v1/data/voucher/decision")
        self.subject = Subject("OPA", Wrk(url, credentials, ["decision", LAST_RULE, "peer"]))

    def check_log(self) -> None:
        denial = {"status": "denied", "rule": LAST_RULE}
        with self.log.open() as lines:
            logged = sum(json.loads(line).get("result") == denial for line in lines)
        if logged < (answered := self.subject.completed()):
            sys.exit(f"OPA gave {answered} answers, but its log has {logged} of them")
        print("Every answer of OPA is in its log.")
