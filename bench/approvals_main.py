"""Runs in ctrlrun's environment and prints one sample. Arguments: its policy, and the seconds to take."""

import json
import sys
import uuid

import ctrlrun  # type: ignore[import-not-found]
from stopwatch import repeat


def main(policy: str, seconds: int) -> None:
    control = ctrlrun.Control.from_file(policy)
    effects: list[str] = []

    def effect(payment_id: str, amount: int) -> None:
        effects.append(payment_id)

    refund = ctrlrun.protect("shop.refund", effect="refund:{payment_id}", control=control)(effect)

    def propose(payment_id: str) -> str:
        try:
            refund(payment_id=payment_id, amount=1000)
        except ctrlrun.ApprovalRequired as pending:
            if not effects:
                return str(pending.request_id)
        sys.exit("ctrlrun did not wait for an approval")

    def cycle() -> None:
        payment_id = uuid.uuid4().hex
        request = propose(payment_id)
        control.store.grant_approval(request, "finance")
        with ctrlrun.with_approval(request):
            refund(payment_id=payment_id, amount=1000)
        if effects != [payment_id]:
            sys.exit(f"ctrlrun ran these effects for {payment_id}: {effects}")
        effects.clear()

    with ctrlrun.context(agent="bench"):
        print(json.dumps(repeat(cycle, seconds)))


main(sys.argv[1], int(sys.argv[2]))
