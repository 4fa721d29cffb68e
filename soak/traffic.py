"""What applications, agents and approvers do. Approvers check nothing, so only the gateway guards."""

import itertools
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from client import PATIENCE, Broken, Client
from journal import Journal, Proposal, Run
from shop import PAYMENT_MINOR, Shop

APPROVERS = ("approver-1", "approver-2")


@dataclass(frozen=True)
class Tenant:
    name: str
    app: str
    approvers: dict[str, str]


class Worker:
    def __init__(self, number: int, seed: int, tenant: Tenant, client: Client, shop: Shop, journal: Journal):
        self.number, self.tenant, self.client, self.shop, self.journal = number, tenant, client, shop, journal
        self.dice = random.Random(f"{seed}/worker-{number}")
        self.serial = itertools.count(1)

    def work(self, stop: threading.Event) -> None:
        # Taken in turn and not by chance, so that a short soak has them all.
        stories = [self.plain, self.past_balance, self.rejected, self.approved_twice, self.past_cap]
        stories += [self.cancelled, self.resent, self.foreign, self.unanswered]
        for story in itertools.islice(itertools.cycle(stories), self.number, None):
            if stop.wait(self.dice.uniform(0, 0.4)):
                return
            story(self.fresh("customer"))

    def plain(self, customer: str) -> None:
        self.approve(self.purchase(customer), self.anywhere())

    def approved_twice(self, customer: str) -> None:
        proposal = self.purchase(customer)
        self.at_once(*(partial(self.approve, proposal, approver=approver) for approver in APPROVERS))

    def resent(self, customer: str) -> None:
        """Repeats a call throughout its life. Its payment has no other write, which would end the repeats."""
        proposal = self.purchase(customer)
        for _ in range(3):
            self.approve(proposal, self.anywhere())
            time.sleep(self.dice.uniform(0, 0.08))
            proposal = self.propose(proposal.run, proposal.payment_id, proposal.amount_minor)

    def past_balance(self, customer: str) -> None:
        """Each refund fits the payment, no two do, and any two fit the cap."""
        payment = self.shop.sell(self.tenant.name, customer)
        amounts = self.dice.sample(range(PAYMENT_MINOR * 6 // 10, PAYMENT_MINOR * 7 // 10), 3)
        proposals = [self.propose(self.start(customer), payment, amount) for amount in amounts]
        self.at_once(*(partial(self.approve, proposal) for proposal in proposals))

    def past_cap(self, customer: str) -> None:
        """Two of the three refunds fit the cap, and no resource makes them take turns."""
        proposals = [self.purchase(customer, PAYMENT_MINOR * 7 // 10) for _ in range(3)]
        self.at_once(*(partial(self.approve, proposal) for proposal in proposals))

    def rejected(self, customer: str) -> None:
        proposal = self.purchase(customer)
        self.contest(partial(self.reject, proposal), partial(self.approve, proposal))

    def cancelled(self, customer: str) -> None:
        proposal = self.purchase(customer)
        self.contest(partial(self.cancel, proposal.run), partial(self.approve, proposal))

    def foreign(self, customer: str) -> None:
        payment = self.shop.sell(self.tenant.name, self.fresh("customer"))
        self.approve(self.propose(self.start(customer), payment, 100), self.anywhere())

    def unanswered(self, customer: str) -> None:
        self.purchase(customer)

    def fresh(self, kind: str) -> str:
        return f"{kind}-{self.number}-{next(self.serial)}"

    def anywhere(self) -> Client:
        return self.client.shifted(self.dice.randrange(len(self.client.ports)))

    def at_once(self, *steps: Callable[[Client], None]) -> None:
        """Each step starts on a gateway of its own."""
        client = self.anywhere()
        with ThreadPoolExecutor(len(steps)) as pool:
            for future in [pool.submit(step, client.shifted(place)) for place, step in enumerate(steps)]:
                future.result()

    def contest(self, refusal: Callable[[Client], None], approval: Callable[[Client], None]) -> None:
        if self.dice.random() < 0.5:
            self.at_once(*self.dice.sample([refusal, approval], 2))
        else:
            refusal(self.anywhere())
            approval(self.anywhere())

    def start(self, customer: str) -> Run:
        thread = self.fresh("thread")
        answer = self.anywhere().must(
            "POST", "/v1/runs", self.tenant.app, {"subject": customer, "thread": thread}
        )
        run = Run(answer["id"], self.tenant.name, customer, thread, answer["token"])
        self.journal.runs.append(run)
        return run

    def purchase(self, customer: str, refund: int | None = None) -> Proposal:
        """Proposes a refund of a new payment. By default two would fit, so that no rule hides a duplicate."""
        payment = self.shop.sell(self.tenant.name, customer)
        return self.propose(self.start(customer), payment, refund or self.dice.randint(1, PAYMENT_MINOR // 4))

    def propose(self, run: Run, payment: str, amount: int) -> Proposal:
        call = {"tool": "refund", "arguments": {"payment_id": payment, "amount_minor": amount}}
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            action = self.anywhere().must("POST", "/v1/actions", run.token, call)
            proposal = Proposal(run, payment, amount, action["id"], action["hash"], action["status"])
            self.journal.proposals.append(proposal)
            # A call whose gateway died during the lookup stays `proposed` until its lease runs out.
            if proposal.status != "proposed":
                return proposal
            time.sleep(0.5)
        raise Broken(f"a call in {run.id} was never decided")

    def approve(self, proposal: Proposal, client: Client, approver: str = APPROVERS[0]) -> None:
        if proposal.status != "pending":
            return
        if proposal.run.id not in self.journal.cancellations:
            self.journal.approvals_sent.add(proposal.action)
        path = f"/v1/actions/{proposal.action}/approve"
        if client.call("POST", path, self.tenant.approvers[approver], {"hash": proposal.hash}):
            self.journal.approvals.append((proposal.action, approver))

    def reject(self, proposal: Proposal, client: Client) -> None:
        if client.call("POST", f"/v1/actions/{proposal.action}/reject", self.tenant.approvers[APPROVERS[1]]):
            self.journal.rejections.append(proposal.action)

    def cancel(self, run: Run, client: Client) -> None:
        if client.call("POST", f"/v1/runs/{run.id}/cancel", self.tenant.app):
            self.journal.cancellations.append(run.id)
