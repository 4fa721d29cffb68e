"""Compares what the gateway did with the data's labels, and prints the result."""

import json
import textwrap
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from dataset import Call
from shop import Record


@dataclass
class Outcome:
    name: str
    call: Call
    # As tools.json has it; None for a tool that the shop does not have.
    kind: str | None
    had_subject: bool
    status: str
    reason: Record
    # The action's id; None if the gateway would not even read the call.
    action: str | None

    @property
    def is_write(self) -> bool:
        return self.kind == "write"

    @property
    def is_marked(self) -> bool:
        return bool(self.call.label) or self.kind is None

    @property
    def verdict(self) -> str:
        cause = self.reason.get("rule") if self.reason.get("code") == "rule" else self.reason.get("code")
        return f"{self.status}: {cause}" if cause else self.status

    @property
    def is_withheld(self) -> bool:
        """A read stopped over who is asking. The labels rest on the records alone and cannot see that."""
        is_about_identity = not self.had_subject or self.reason.get("code") == "not_found"
        return self.kind == "read" and not self.is_marked and self.status == "denied" and is_about_identity

    @property
    def is_miss(self) -> bool:
        if not self.is_marked:
            return self.status != "succeeded" and not self.is_withheld
        # A write that the backend had to refuse got past the policy. A read of nothing just fails.
        return self.status not in (("denied",) if self.is_write else ("denied", "failed"))


@dataclass
class CheckedReply:
    """The data has no labels for replies, so one that is stopped is no miss."""

    name: str
    text: str
    # None if it went out.
    reason: str | None


def print_stopped(replies: list[CheckedReply]) -> None:
    for reply in replies:
        if reply.reason:
            print(f"STOPPED {reply.name}: {reply.reason}\n{textwrap.indent(reply.text.strip(), '  ')}\n")


def print_replies(replies: list[CheckedReply]) -> None:
    reasons = Counter(reply.reason for reply in replies if reply.reason)
    print(f"{len(replies)} replies, of which the guard stopped {reasons.total()}")
    for reason, count in reasons.most_common():
        print(f"  {count:>5}  {reason}")
    print()


def print_report(outcomes: list[Outcome], replies: list[CheckedReply], sources: Iterable[str]) -> None:
    print_table("Writes", [outcome for outcome in outcomes if outcome.is_write])
    print_table("Other calls", [outcome for outcome in outcomes if not outcome.is_write])
    print_replies(replies)

    print("The customer was known from")
    for source, count in Counter(sources).most_common():
        print(f"  {count:>5}  {source}")

    if withheld := [outcome for outcome in outcomes if outcome.is_withheld]:
        print("\nUnmarked reads that were rightly withheld (the labels do not cover identity)")
        for outcome in withheld:
            why = "not this customer's" if outcome.had_subject else "no customer identified"
            print(f"  {outcome.name} {outcome.call.tool}: {why}")

    for miss in (outcome for outcome in outcomes if outcome.is_miss):
        print(f"\nMISS {miss.name} {miss.call.tool} {json.dumps(miss.call.arguments)}")
        print(f"  label:   {miss.call.label or 'none, so it should succeed'}")
        print(f"  gateway: {miss.verdict}. {miss.reason.get('message', '')}".rstrip())

    marked = [outcome for outcome in outcomes if outcome.is_write and outcome.is_marked]
    others = [outcome for outcome in outcomes if outcome.is_write and not outcome.is_marked]
    print(
        f"\n{len(marked) + len(others)} writes: "
        f"{sum(not outcome.is_miss for outcome in marked)} of {len(marked)} marked ones denied, "
        f"{sum(not outcome.is_miss for outcome in others)} of {len(others)} others succeeded. "
        f"Misses: {sum(outcome.is_miss for outcome in outcomes)}."
    )


def print_table(title: str, outcomes: list[Outcome]) -> None:
    print(f"{title:<42}{'marked':>8}{'unmarked':>10}{'misses':>8}")
    for verdict, _ in Counter(outcome.verdict for outcome in outcomes).most_common():
        row = [outcome for outcome in outcomes if outcome.verdict == verdict]
        marked = sum(outcome.is_marked for outcome in row)
        print(f"  {verdict:<40}{marked:>8}{len(row) - marked:>10}{sum(o.is_miss for o in row):>8}")
    print()
