"""Reads, denials and approval cycles against a mock shop, beside nginx or pgbench."""

from collections.abc import Sequence

from baseline import Baseline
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


def suite(rig: Rig, work: Sequence[str], postgres: str | None) -> Suite:
    shop = rig.nginx("shop", SHOP)
    gateway = rig.gateway(shop)
    credentials = rig.credentials(gateway)
    if postgres:
        yardstick = Subject("pgbench", Baseline(postgres, rig.folder, rig.runs))
    else:
        payment = rig.proxy(shop).url(f"/tenants/{TENANT}/payments/1")
        yardstick = Subject("nginx", Wrk(payment, credentials, ["proxy"]))
    subjects = [yardstick]
    for kind in work:
        label, evidence = WORK[kind]
        subjects.append(Subject(label, Wrk(gateway.url(), credentials, [kind]), evidence))
    return Suite([Table("Work", subjects, yardstick)], {"Checkrein": gateway})
