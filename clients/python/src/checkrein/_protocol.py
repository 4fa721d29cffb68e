"""The protocol, without I/O, for both clients.

A flow is a generator. It yields steps, and the client sends back each step's result or throws in its
exception.
"""

import json
import logging
import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from ._action import Action, known_fields, parse_action
from ._errors import CheckreinError, Refused
from ._functions import Functions
from ._guards import Handoff, MessageCheck, ReplyCheck
from ._values import dumps, to_json

log = logging.getLogger("checkrein")

MAX_BODY_BYTES = 1 << 20
MAX_FACT_ROUNDS = 30
LONG_POLL_SECONDS = 30


@dataclass(frozen=True)
class Send:
    """Results in the status and the body of the answer."""

    method: str
    path: str
    body: bytes | None = field(repr=False)
    wait: int = 0


@dataclass(frozen=True)
class Sleep:
    seconds: float


@dataclass(frozen=True)
class Invoke:
    work: Callable[[], Any]
    is_async: bool


@dataclass(frozen=True)
class Shield:
    """A flow that goes on to its end though its caller is cancelled."""

    flow: "Flow[Any]"


T = TypeVar("T")
Step = Send | Sleep | Invoke | Shield
Flow = Generator[Step, Any, T]
Json = dict[str, Any]


class FactsNeeded(CheckreinError):
    problem: Json


class TooLate(Exception):
    """So much of the claim's time has gone that the function must not start."""


def segment(name: str) -> str:
    if not isinstance(name, str) or name in ("", ".", ".."):
        raise ValueError("an id must be a string, and not empty, `.` or `..`")
    return quote(name, safe="")


def request(method: str, path: str, body: Json | None = None, wait: int = 0) -> Flow[Json]:
    payload = None if body is None else dumps(body)
    # The gateway may hang up on such a body before its 413 can be read.
    if payload and len(payload) > MAX_BODY_BYTES:
        raise CheckreinError(413, "too_large", "a request's body is at most 1 MiB")
    status, content = yield Send(method, path, payload, wait)
    try:
        answer = json.loads(content)
    except ValueError:
        answer = None
    if not isinstance(answer, dict) or (status != 200 and "code" not in answer):
        raise CheckreinError(
            status, "bad_response", f"the answer, with status {status}, is not the gateway's"
        )
    if status == 200:
        return answer
    if answer["code"] == "facts_needed":
        needed = FactsNeeded(status, answer["code"], answer.get("detail", ""))
        needed.problem = answer
        raise needed
    raise CheckreinError(status, answer["code"], answer.get("detail", ""))


def _is_passing(error: CheckreinError) -> bool:
    return error.status in (None, 408, 502, 503, 504)


def _mishap(action: Action) -> str:
    """The outcome when the fault is this process's. For a read, `failed` would mean no such record."""
    return "unknown" if action.effect == "read" else "failed"


def _pauses(seconds: float) -> Iterator[Sleep]:
    """Growing pauses, until `seconds` from now."""
    deadline = time.monotonic() + seconds

    def pauses() -> Iterator[Sleep]:
        pause = 0.02
        while (left := deadline - time.monotonic()) > 0:
            yield Sleep(min(pause, left))
            pause = min(pause * 2, 1.0)

    return pauses()


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def start_run(
    subject: str | None, thread: str | None, asked: str | None, attributes: Mapping[str, Any] | None
) -> Flow[Json]:
    body = _given(subject=subject, thread=thread, request=asked, attributes=attributes)
    return request("POST", "/v1/runs", body)


def end_run(run: str | None, how: str) -> Flow[None]:
    if run is None:
        raise ValueError("ending a run takes its id and an `app` key")
    yield from request("POST", f"/v1/runs/{segment(run)}/{how}", {})


def check_message(run: str | None, text: str) -> Flow[MessageCheck]:
    answer = yield from request("POST", "/v1/guard/message", _given(run=run, text=text))
    return known_fields(MessageCheck, answer)


def check_reply(run: str | None, text: str) -> Flow[ReplyCheck]:
    answer = yield from request("POST", "/v1/guard/reply", _given(run=run, text=text))
    return known_fields(ReplyCheck, answer)


def hand(run: str | None, way: str) -> Flow[None]:
    if run is None:
        raise ValueError(f"handing a thread {way} takes a run's id and a member's key")
    yield from request("POST", f"/v1/runs/{segment(run)}/hand-{way}", {})


def handoffs() -> Flow[list[Handoff]]:
    found: list[Handoff] = []
    query = ""
    while True:
        page = yield from request("GET", "/v1/handoffs" + query)
        found += [known_fields(Handoff, item) for item in page["items"]]
        if not page["next"]:
            return found
        query = "?" + urlencode({"cursor": page["next"]})


def tools(shape: str) -> Flow[list[Json]]:
    page = yield from request("GET", "/v1/tools?" + urlencode({"format": shape}))
    return list(page["items"])


def read(action: str, wait: int = 0) -> Flow[Action]:
    path = f"/v1/actions/{segment(action)}" + (f"?wait={wait}" if wait else "")
    return parse_action((yield from request("GET", path, wait=wait)))


def decide(action: str, verb: str, **fields: Any) -> Flow[Action]:
    answer = yield from request("POST", f"/v1/actions/{segment(action)}/{verb}", _given(**fields))
    return parse_action(answer)


def latest(run: str, tool: str, arguments: Json) -> Flow[Action | None]:
    """The run's newest action for this call, whatever has become of it."""
    query = {"run": run}
    while True:
        page = yield from request("GET", "/v1/actions?" + urlencode(query))
        for action in map(parse_action, page["items"]):
            if (action.tool, action.arguments, action.dry_run) == (tool, arguments, False):
                return action
        if not page["next"]:
            return None
        query["cursor"] = page["next"]


@dataclass(frozen=True)
class Proposal:
    action: Action
    sent_at: float
    """When the request that was answered left, from which a claim in the answer is timed."""


@dataclass(frozen=True)
class Host:
    """The flows that need the host's functions, or its patience in seconds."""

    functions: Functions
    patience: float

    def wait(self, action_id: str, timeout: float | None) -> Flow[Action]:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            left = max(deadline - time.monotonic(), 0)
            wait = int(min(left, LONG_POLL_SECONDS))
            action = yield from self._insist(min(left, self.patience), read, action_id, wait)
            claimable = action.hosted and action.status == "approved"
            if action.is_final or action.dry_run or claimable or time.monotonic() >= deadline:
                return action
            # The gateway waits only for whole seconds.
            yield Sleep(min(left, 0.05))

    def submit(self, run: str | None, tool: str, arguments: Any, dry_run: bool = False) -> Flow[Proposal]:
        """Proposes, and runs nothing but lookups."""
        body = _given(run=run, tool=tool, arguments=to_json(arguments), dry_run=dry_run or None)
        return (yield from self._with_facts(lambda facts: self._post("/v1/actions", body | facts)))

    def propose(self, run: str | None, tool: str, arguments: Any, dry_run: bool) -> Flow[Action]:
        proposal = yield from self.submit(run, tool, arguments, dry_run)
        return (yield from self._honour(proposal))

    def call(self, run: str | None, tool: str, arguments: Any, made: Proposal | None = None) -> Flow[Action]:
        if made and made.action.status == "pending":
            return (yield from self.resume(made.action.id))
        proposal = made or (yield from self.submit(run, tool, arguments))
        return (yield from self._advance((yield from self._honour(proposal))))

    def resume(self, action_id: str) -> Flow[Action]:
        action = yield from self._insist(self.patience, read, action_id)
        # A claim cannot be handed back, so a process without the function must not spend the approval.
        call = (action.raw.get("request") or {}).get("path")
        if (
            action.hosted
            and action.status == "approved"
            and call
            and not self.functions.claimable(call, action.effect)
        ):
            raise LookupError(f"no function named {call!r} is registered in this process")
        return (yield from self._advance(action))

    def _advance(self, action: Action) -> Flow[Action]:
        """Takes an action as far as it goes without a person."""
        pauses = _pauses(self.patience)
        while action.status in ("proposed", "approved", "executing") and not action.dry_run:
            if action.hosted and action.status == "approved":
                try:
                    # It is still `executing` only if the gateway withheld a claim that had run out.
                    if (action := (yield from self._claim(action.id))).status != "executing":
                        break
                except CheckreinError as error:
                    if error.code not in ("busy", "wrong_state"):
                        raise
            if not (pause := next(pauses, None)):
                break
            yield pause
            # Short, since the gateway does not end a wait for `unknown` or `pending`.
            action = yield from self._insist(self.patience, read, action.id, 1)
        return action

    def _claim(self, action_id: str) -> Flow[Action]:
        def claim_and_run(facts: Json) -> Flow[Action]:
            proposal = yield from self._post(f"/v1/actions/{segment(action_id)}/claim", facts)
            return (yield from self._carry_out(proposal))

        def attempt(facts: Json) -> Flow[Action]:
            action: Action = yield Shield(claim_and_run(facts))
            return action

        return self._with_facts(attempt)

    def _honour(self, proposal: Proposal) -> Flow[Action]:
        """Runs a read, whose claim comes with the answer to its proposal."""
        action = proposal.action
        if "claim" in action.raw:
            action = yield Shield(self._carry_out(proposal))
        return action

    def _post(self, path: str, body: Json) -> Flow[Proposal]:
        sent_at = time.monotonic()
        return Proposal(parse_action((yield from request("POST", path, body))), sent_at)

    def _with_facts(self, attempt: Callable[[Json], Flow[T]]) -> Flow[T]:
        facts: Json = {}
        lease = None
        for _ in range(MAX_FACT_ROUNDS):
            try:
                return (yield from attempt(_given(facts=facts or None, lease=lease)))
            except FactsNeeded as needed:
                problem = needed.problem
            if problem.get("lease") != lease:
                facts, lease = {}, problem.get("lease")
            for lookup in problem["lookups"]:
                facts[lookup["id"]] = yield from self._look_up(lookup["call"], lookup["arguments"] or {})
        raise CheckreinError(409, "facts_needed", f"facts were still missing after {MAX_FACT_ROUNDS} rounds")

    def _look_up(self, name: str, arguments: Json) -> Flow[Json]:
        if not (function := self.functions.facts.get(name)):
            log.error("the policy asks for the fact %r, which is not registered", name)
            return {"error": True}
        try:
            return {"record": to_json((yield Invoke(function.bind(arguments), function.is_async)))}
        except Exception:
            log.exception("the fact %r failed", name)
            return {"error": True}

    def _carry_out(self, proposal: Proposal) -> Flow[Action]:
        """The only place where a tool's function runs."""
        action = proposal.action
        if not (claim := action.raw.get("claim")):
            return action
        # Until the function has been entered, any error means that nothing was done.
        outcome = _mishap(action)
        try:
            if not (function := self.functions.claimable(claim["call"], action.effect)):
                raise LookupError(f"no function named {claim['call']!r} is registered in this process")
            work = function.bind(claim["arguments"] or {})

            def start() -> Any:
                # Here, because a sync function may have queued for a thread.
                if time.monotonic() - proposal.sent_at > claim["timeout_ms"] / 2000:
                    raise TooLate
                return work()

            outcome = "unknown"
            result = yield Invoke(start, function.is_async)
            outcome = "succeeded"
        except TooLate:
            log.warning("the claim of %s came too late to be used", action.id)
            outcome, result = _mishap(action), None
        except Refused as refusal:
            outcome, result = "failed", {"message": str(refusal)} if refusal.args else None
        except GeneratorExit:
            raise
        except BaseException:
            try:
                yield from self._report(action, outcome, None)
            except CheckreinError as error:
                log.error("the outcome of %s could not be reported: %s", action.id, error)
            raise
        return (yield from self._report(action, outcome, result))

    def _report(self, action: Action, outcome: str, result: Any) -> Flow[Action]:
        if result is not None:
            try:
                result = to_json(result)
            except Exception as error:
                log.warning("the result of %s is not JSON: %s", action.id, error)
            else:
                try:
                    return (yield from self._deliver(action, outcome=outcome, result=result))
                except CheckreinError as error:
                    if error.status not in (400, 413):
                        raise
                    log.warning("the result of %s was refused: %s", action.id, error)
            # A write has happened all the same, whereas a read is nothing without its result.
            outcome = _mishap(action) if action.effect == "read" else outcome
        return (yield from self._deliver(action, outcome=outcome))

    def _deliver(self, action: Action, **report: Any) -> Flow[Action]:
        def send() -> Flow[Action]:
            return decide(action.id, "report", **report)

        try:
            return (yield from self._insist(self.patience, send))
        except (Exception, GeneratorExit):
            raise
        except BaseException:
            # Ctrl-C, or the event loop is closing. Only this process knows the outcome, so try briefly.
            try:
                yield from self._insist(min(self.patience, 2), send)
            except CheckreinError as error:
                log.error("the outcome of %s could not be reported: %s", action.id, error)
            raise

    def _insist(self, seconds: float, flow: Callable[..., Flow[T]], *arguments: Any) -> Flow[T]:
        """Repeats a request that is safe to repeat, while the gateway is away."""
        pauses = None
        while True:
            try:
                return (yield from flow(*arguments))
            except CheckreinError as error:
                pauses = pauses or _pauses(seconds)
                if not _is_passing(error) or not (pause := next(pauses, None)):
                    raise
            yield pause
