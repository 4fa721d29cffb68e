"""Reads, denials and approval cycles against a mock shop, beside nginx or pgbench, OPA and ctrlrun."""

from collections.abc import Sequence

from approvals import Ctrlrun
from baseline import Baseline
from decisions import LAST_RULE, Opa
from ledger import Evidence
from measure import Subject, Suite, Table, Wrk
from rig import TENANT, Rig

SHOP = """
location ~ /payments/(.+)$ {
    return 200 '{"id":"$1","customer_id":"customer-1","amount_minor":4900,"refunded_minor":0}';
}
location / { return 200 '{"status":"accepted"}'; }
"""
WORK = {
    "read": ("Allowed reads", Evidence("action.succeeded", tool="get_payment")),
    "denial": ("Denials", Evidence("action.denied", tool="credit", rule="within-limit")),
    "cycle": ("Approval cycles", Evidence("action.succeeded", tool="refund")),
}
PEERS = ("opa", "ctrlrun")  # Work with a table of its own, measured only when it is asked for.


class Shop:
    """A gateway in front of the mock shop."""

    def __init__(self, rig: Rig) -> None:
        self.rig, self.mock = rig, rig.nginx("shop", SHOP)
        self.gateway = rig.gateway(self.mock)
        self.credentials = rig.credentials(self.gateway)

    def subject(self, label: str, evidence: Evidence, *work: str) -> Subject:
        return Subject(label, Wrk(self.gateway.url(), self.credentials, work), evidence)

    def yardstick(self, postgres: str | None) -> Subject:
        if postgres:
            return Subject("pgbench", Baseline(postgres, self.rig.folder, self.rig.runs))
        payment = self.rig.proxy(self.mock).url(f"/tenants/{TENANT}/payments/1")
        return Subject("nginx", Wrk(payment, self.credentials, ["proxy"]))

    def suite(self, work: Sequence[str], postgres: str | None) -> Suite:
        tables, checks, gateways = [], [], {"Checkrein": self.gateway}
        if subjects := [self.subject(*WORK[kind], kind) for kind in work if kind in WORK]:
            yardstick = self.yardstick(postgres)
            tables.append(Table("Work", [yardstick, *subjects], yardstick))
        if "opa" in work:
            opa = Opa(self.rig, self.credentials)
            denied = Evidence("action.denied", tool="voucher", rule=LAST_RULE)
            ours = self.subject("Checkrein", denied, "decision", LAST_RULE)
            tables.append(Table("Six-rule decisions", [opa.subject, ours], opa.subject))
            checks.append(opa.check_log)
            gateways["OPA"] = opa.server
        if "ctrlrun" in work:
            label, executed = WORK["cycle"]
            ctrlrun = Subject("ctrlrun on one thread", Ctrlrun(self.rig.folder))
            tables.append(Table(label, [ctrlrun, self.subject("Checkrein", executed, "cycle")], ctrlrun))
        return Suite(tables, gateways, checks)
