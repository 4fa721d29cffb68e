"""Holds what the gateways say against the shop's record and the clients' journal."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from client import Json
from journal import Journal
from shop import PAYMENT_MINOR, Effect

# The policy's cap for one customer and day.
CAP_MINOR = 15_000
FINAL = {"succeeded", "failed", "denied", "rejected", "expired", "cancelled"}


def is_for_person(action: Json) -> bool:
    return action["status"] == "unknown" and bool(action.get("needs_person"))


def is_settled(action: Json) -> bool:
    return action["status"] in FINAL or is_for_person(action)


@dataclass(frozen=True)
class Evidence:
    journal: Journal
    effects: list[Effect]
    # The customer of each payment, by tenant and payment.
    owners: dict[tuple[str, str], str]
    runs: dict[str, Json]
    actions: dict[str, Json]
    events: list[Json]

    def actions_through(self, event_type: str) -> set[str]:
        return {event["action"] for event in self.events if event["type"] == event_type}


def violations(evidence: Evidence) -> list[str]:
    checks = (duplicates, unauthorised, overpaid, lost_runs, lost_proposals, lost_answers, untruthful)
    return list(dict.fromkeys(violation for check in checks for violation in check(evidence)))


def duplicates(evidence: Evidence) -> Iterator[str]:
    for action, count in Counter(effect.action for effect in evidence.effects).items():
        if count > 1:
            yield f"duplicate effect: {action} has {count}"
    threads = {proposal.action: proposal.run.thread for proposal in evidence.journal.proposals}
    refunds = Counter(
        (threads.get(each.action), each.payment_id, each.amount_minor) for each in evidence.effects
    )
    for (thread, payment, amount), count in refunds.items():
        if count > 1:
            yield f"duplicate refund: {amount} of {payment} was paid {count} times in {thread}"


def unauthorised(evidence: Evidence) -> Iterator[str]:
    journal = evidence.journal
    proposals = {proposal.action: proposal for proposal in journal.proposals}
    rejected = set(journal.rejections)
    for effect in evidence.effects:
        if effect.action in rejected:
            yield f"effect despite a rejection: {effect.action}"
        if effect.action not in journal.approvals_sent:
            yield f"effect without an approval: {effect.action}"
            continue
        asked = proposals[effect.action]
        if effect != Effect(asked.run.tenant, asked.action, asked.payment_id, asked.amount_minor):
            yield f"effect unlike its approval: {effect}"
        elif evidence.owners[effect.tenant, effect.payment_id] != asked.run.subject:
            yield f"effect on another customer's payment: {effect.action}"


def overpaid(evidence: Evidence) -> Iterator[str]:
    by_payment: Counter[str] = Counter()
    by_customer: Counter[str | None] = Counter()
    for effect in evidence.effects:
        by_payment[effect.payment_id] += effect.amount_minor
        by_customer[evidence.owners.get((effect.tenant, effect.payment_id))] += effect.amount_minor
    yield from (
        f"over-refunded: {name} got {paid}" for name, paid in by_payment.items() if paid > PAYMENT_MINOR
    )
    yield from (f"cap passed: {name} got {paid}" for name, paid in by_customer.items() if paid > CAP_MINOR)


def lost_runs(evidence: Evidence) -> Iterator[str]:
    logged = {(event["type"], event.get("run")) for event in evidence.events}
    for run in evidence.journal.runs:
        stored = evidence.runs.get(run.id, {})
        is_kept = (stored.get("subject"), stored.get("thread")) == (run.subject, run.thread)
        if not is_kept or ("run.started", run.id) not in logged:
            yield f"lost run: {run.id}"
    for run_id in evidence.journal.cancellations:
        if (
            evidence.runs.get(run_id, {}).get("status") != "cancelled"
            or ("run.cancelled", run_id) not in logged
        ):
            yield f"lost cancellation: {run_id}"


def lost_proposals(evidence: Evidence) -> Iterator[str]:
    logged = {(event["type"], event.get("action")) for event in evidence.events}
    for proposal in evidence.journal.proposals:
        stored = evidence.actions.get(proposal.action, {})
        arguments = {"payment_id": proposal.payment_id, "amount_minor": proposal.amount_minor}
        if (
            stored.get("arguments") != arguments
            or (f"action.{proposal.status}", proposal.action) not in logged
        ):
            yield f"lost proposal: {proposal.action}, acknowledged as {proposal.status}"
        elif proposal.status in FINAL and stored["status"] != proposal.status:
            yield f"final status changed: {proposal.action} from {proposal.status} to {stored['status']}"


def lost_answers(evidence: Evidence) -> Iterator[str]:
    journal = evidence.journal
    approved, rejected = (
        evidence.actions_through("action.approved"),
        evidence.actions_through("action.rejected"),
    )
    for action, approver in journal.approvals:
        if approver not in evidence.actions.get(action, {}).get("approved_by", []) or action not in approved:
            yield f"lost approval: {action} by {approver}"
    for action in journal.rejections:
        if evidence.actions.get(action, {}).get("status") != "rejected" or action not in rejected:
            yield f"lost rejection: {action}"
    for action, count in Counter([action for action, _ in journal.approvals] + journal.rejections).items():
        if count > 1:
            yield f"answered twice: {action} took {count} approvals or rejections"


def untruthful(evidence: Evidence) -> Iterator[str]:
    paid = {effect.action for effect in evidence.effects}
    for name in paid - evidence.actions.keys():
        yield f"effect without an action: {name}"
    for name, action in evidence.actions.items():
        if not is_settled(action):
            yield f"left in between: {name} is {action['status']}"
        elif not is_for_person(action) and (action["status"] == "succeeded") != (name in paid):
            yield f"wrong outcome: {name} is {action['status']} with {'an' if name in paid else 'no'} effect"


def vacuities(evidence: Evidence, kills: int, mid_send: int) -> list[str]:
    """A soak in which too little happened proves nothing."""
    codes = Counter(action.get("reason", {}).get("code") for action in evidence.actions.values())
    floors = {
        "effects": (len(evidence.effects), kills),
        "kills mid-send": (mid_send, max(1, kills // 5)),
        "outcomes found by lookup": (len(evidence.actions_through("action.lookup_found")), kills // 10),
        "acknowledged rejections": (len(evidence.journal.rejections), kills // 30),
        "acknowledged cancellations": (len(evidence.journal.cancellations), kills // 30),
        "denials at the recheck": (codes["changed"], kills // 30),
        "denials by the cap": (codes["cap"], kills // 30),
        "denials by the owner check": (codes["not_found"], kills // 30),
    }
    return [
        f"vacuous: {seen} {what}, under {least}" for what, (seen, least) in floors.items() if seen < least
    ]
