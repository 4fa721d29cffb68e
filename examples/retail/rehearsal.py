"""Has `checkrein replay` go over the gateway's stored actions, and checks what it says would change."""

import time
from dataclasses import dataclass
from pathlib import Path

from gateway import POLICY, Gateway, GatewayError
from report import Outcome
from shop import Record, Tables

# The tighter policy no longer lets a return be refunded to a gift card that did not pay for the order.
RULE = "refund-destination"
LOOSE = "require: is_gift_card || method.id == original_payment.payment_method_id"
TIGHT = "require: method.id == original_payment.payment_method_id"


@dataclass
class Rehearsal:
    title: str
    report: Record
    seconds: float
    # The ids of all stored actions, and of those that should change.
    stored: set[str]
    expected: set[str]

    @property
    def misses(self) -> list[str]:
        changes = {change["action"]: change["would_be"] for change in self.report["changes"]}
        misses = [f"{action} should change, and does not" for action in self.expected - changes.keys()]
        for action, verdict in changes.items():
            if action not in self.expected or (verdict["verdict"], verdict.get("rules")) != ("deny", [RULE]):
                misses.append(f"{action} should not change to {verdict}")
        if self.report["compared"] != len(self.stored):
            misses.append(f"{len(self.stored)} actions are stored. Not compared: {self.report['skipped']}")
        return sorted(misses)


def breaks_tighter_rule(outcome: Outcome, tables: Tables) -> bool:
    """From the data alone. No write changes an order's first payment, so the shop's start tells it."""
    if outcome.call.tool != "return_delivered_order_items" or outcome.is_marked:
        return False
    arguments = outcome.call.arguments
    # A miss of the first replay may have any arguments at all.
    order = isinstance(arguments, dict) and tables["orders"].get(str(arguments.get("order_id")))
    payments = order.get("payment_history", []) if order else []
    return any(first["payment_method_id"] != arguments.get("payment_method_id") for first in payments[:1])


def tighter_policy(folder: Path) -> Path:
    text, path = POLICY.read_text(encoding="utf-8"), folder / "tighter.yaml"
    if text.count(LOOSE) != 1:
        raise GatewayError(f"{POLICY} no longer has the line to tighten: {LOOSE}")
    path.write_text(text.replace(LOOSE, TIGHT), encoding="utf-8")
    return path


def rehearse(gateway: Gateway, outcomes: list[Outcome], tables: Tables) -> list[Rehearsal]:
    stored = {outcome.action for outcome in outcomes if outcome.action}
    affected = {each.action for each in outcomes if each.action and breaks_tighter_rule(each, tables)}

    def under(title: str, policy: Path, expected: set[str]) -> Rehearsal:
        started = time.monotonic()
        report = gateway.replay(policy)
        return Rehearsal(title, report, time.monotonic() - started, stored, expected)

    return [
        under("the unchanged policy", POLICY, set()),
        under(f"a tighter `{RULE}`", tighter_policy(gateway.db.parent), affected),
    ]


def print_rehearsals(rehearsals: list[Rehearsal]) -> None:
    print(f"\n{'`checkrein replay` under':<36}{'compared':>10}{'changed':>9}{'expected':>10}{'seconds':>9}")
    for each in rehearsals:
        counts = f"{each.report['compared']:>10}{len(each.report['changes']):>9}{len(each.expected):>10}"
        print(f"  {each.title:<34}{counts}{each.seconds:>9.1f}")
    for each in rehearsals:
        for total in each.report["totals"]:
            dollars = sum(money["minor"] for money in total["money"]) / 100
            print(f"From {total['was']} to {total['would_be']} under {each.title}: {dollars:,.2f} USD.")
        for miss in each.misses:
            print(f"MISS under {each.title}: {miss}")
