"""The Python library against a real gateway. Tests that take `guard` run with both clients."""

import asyncio
import dataclasses
import enum
import inspect
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, NamedTuple
from uuid import UUID

import httpx2
import pydantic
import pytest
from checkrein import (
    Amount,
    AsyncCheckrein,
    AsyncRun,
    Checkrein,
    CheckreinError,
    Refused,
    verify_webhook,
)
from harness import PATIENCE, at_once, until
from harness.host import Host, host_policy, on_app, orders
from harness.webhooks import WEBHOOK_SECRET, FakeReceiver

MARKER = "zq7marker"


class Wire(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Passes requests on to the gateway. `faults` says, by the end of a path, what befalls the next ones."""

    def __init__(self):
        self.faults, self.paths, self._real = {}, [], httpx2.HTTPTransport()

    def handle_request(self, request):
        def deliver():
            response = self._real.handle_request(request)
            return httpx2.Response(response.status_code, content=response.read())

        self.paths.append(request.url.raw_path.decode())
        queued = self.faults.get(request.url.path.rpartition("/")[2])
        return queued.pop(0)(deliver) if queued else deliver()

    async def handle_async_request(self, request):
        return await asyncio.to_thread(self.handle_request, request)


def passes(deliver):
    return deliver()


def no_connection(deliver):
    raise httpx2.ConnectError("refused")


def lost_answer(deliver):
    deliver()
    raise httpx2.ReadError("reset")


def overloaded(deliver):
    return httpx2.Response(503, json={"code": "unavailable", "detail": "busy"})


class Blocking:
    """Makes the async client, or one of its runs, look like the sync one."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        value = getattr(self.inner, name)
        return self.wrap(value) if callable(value) else value

    @classmethod
    def wrap(cls, function):
        def blocking(*args, **kwargs):
            result = function(*args, **kwargs)
            result = asyncio.run(result) if inspect.iscoroutine(result) else result
            if inspect.iscoroutinefunction(result):
                return cls.wrap(result)
            return cls(result) if isinstance(result, AsyncRun | AsyncCheckrein) else result

        return blocking

    def __enter__(self):
        self.inner.__enter__()
        return self

    def __exit__(self, *details):
        self.inner.__exit__(*details)


class Store:
    """The host's functions under a guard. `effects` has each call that ran, and `then` finishes it."""

    def __init__(self, guard):
        self.orders, self.effects, self.then = orders(), [], lambda: {"refund": 7}

        @guard.fact
        def get_order(order_id: str):
            return self.orders.get(order_id)

        def refund(order_id: str, amount_minor: int, reason: str | None = None):
            self.effects.append((order_id, amount_minor, reason))
            return self.then()

        def note(text: str = ""):
            self.effects.append(text)
            return self.then()

        self.refund, self.note = guard.tool(refund), guard.tool(note)
        self.read_order = guard.tool(get_order, name="read_order")


@pytest.fixture
def policy():
    return host_policy()


@pytest.fixture
def wire():
    return Wire()


@pytest.fixture(params=["sync", "async"])
def connect(request, gateway, wire):
    def connect(member, **options):
        if request.param == "sync":
            return Checkrein(gateway.url(), member.credential, http=httpx2.Client(transport=wire), **options)
        http = httpx2.AsyncClient(transport=wire)
        return Blocking(AsyncCheckrein(gateway.url(), member.credential, http=http, **options))

    return connect


@pytest.fixture
def guard(connect, acme):
    return connect(acme.app)


@pytest.fixture
def store(guard):
    return Store(guard)


@pytest.fixture
def run(guard):
    with guard.start_run("customer-1") as run:
        yield run


def approve(tenant, answer):
    return tenant.approve(tenant.action({"id": answer["action"]}))["id"]


def last_action(tenant):
    return tenant.action(tenant.admin.items("/v1/actions")[0])


def test_a_refund_waits_for_a_person_and_another_client_finishes_it(guard, store, run, connect, acme):
    answer = store.refund("order-1", 1000)
    assert (answer["status"], answer.keys()) == ("pending", {"action", "status", "message"})
    action = guard.wait(answer["action"], timeout=0.1)
    assert (action.status, action.amount, action.approval.role) == (
        "pending",
        Amount(1000, "USD"),
        "approver",
    )
    assert guard.resume(action.id).status == "pending"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(guard.wait, action.id, PATIENCE)
        connect(acme.approver).approve(action.id, action.hash)
        assert waiting.result().status == "approved"

    worker = connect(acme.member("worker-1", "app"))
    elsewhere = Store(worker)
    assert worker.resume(action.id).result == guard.resume(action.id).result == {"refund": 7}
    assert store.refund(amount_minor=1000, order_id="order-1")["result"] == {"refund": 7}
    assert (store.effects, elsewhere.effects) == ([], [("order-1", 1000, None)])


def test_what_is_denied_rejected_or_changed_never_runs(guard, store, run, connect, acme):
    assert store.refund("order-1", 4901)["code"] == "rule"
    assert store.refund("order-100", 1)["code"] == store.refund("missing", 1)["code"] == "not_found"
    rejected = connect(acme.approver).reject(store.refund("order-1", 1)["action"], "Ask for a photo.")
    assert guard.resume(rejected.id).for_model()["note"] == "Ask for a photo."
    changed = approve(acme, store.refund("order-1", 1000))
    store.orders["order-1"]["paid_minor"] = 999
    assert guard.resume(changed).reason.code == "changed"
    assert run.propose("note", dry_run=True).status == "approved"
    assert store.effects == []


def test_neither_the_model_nor_a_log_gets_facts_or_credentials(guard, store, run, acme):
    store.orders["order-1"]["address"] = MARKER
    action = guard.action(store.refund("order-1", 1)["action"])
    assert MARKER in json.dumps(action.raw)
    with pytest.raises(CheckreinError) as refusal:
        guard.approve(action.id, action.hash)
    assert (refusal.value.status, refusal.value.code) == (403, "forbidden")
    things = [getattr(each, "inner", each) for each in (guard, run)]
    shown = repr([action.for_model(), action, refusal.value, *things])
    assert not any(secret in shown for secret in (MARKER, run.token, acme.app.credential))


def test_a_run_is_reached_by_its_id_or_its_token(guard, store, acme):
    run = guard.start_run("customer-1", "chat-1", "A refund, please.", {"since": date(2027, 1, 2)})
    assert acme.app.get(f"/v1/runs/{run.id}")["thread"] == "chat-1"
    assert {tool["name"] for tool in run.tools("mcp")} == {"refund", "read_order", "note"}
    agent = guard.with_key(run.token).run()
    assert agent.tools() == run.tools()
    action = agent.propose("note", {"text": "a"})
    assert (action.run, action.status, store.effects) == (run.id, "approved", [])
    assert guard.resume(action.id).status == "succeeded"
    waiting = guard.run(run.id).propose("refund", {"order_id": "order-1", "amount_minor": 1})
    run.cancel()
    assert guard.wait(waiting.id).status == "cancelled"
    finished = guard.start_run()
    finished.finish()
    assert finished.propose("note").reason.code == "run_closed"


def test_a_function_acts_in_the_innermost_run_and_its_tenant(guard, store, acme, globex):
    with pytest.raises(RuntimeError, match="with run"):
        store.note()
    with guard.start_run() as outer:
        with guard.with_key(globex.app.credential).start_run() as inner:
            assert globex.action({"id": store.note("a")["action"]})["run"] == inner.id
        assert acme.action({"id": store.note("b")["action"]})["run"] == outer.id
    assert store.effects == ["a", "b"]


def test_a_read_gives_only_what_the_gateway_lets_through(store, run):
    assert store.read_order("order-1")["result"] == store.orders["order-1"]
    assert run.propose("read_order", {"order_id": "order-2"}).result == store.orders["order-2"]
    foreign = store.read_order("order-100")
    assert (foreign["code"], "customer-2" in str(foreign)) == ("not_found", False)
    store.orders["order-1"]["size"] = 2**60
    assert store.read_order("order-1")["status"] == "failed"


def test_refused_means_failed_and_any_other_exception_unknown(store, run, acme):
    def raising(error):
        def then():
            raise error

        return then

    store.then = raising(Refused("The order is locked."))
    answer = store.note("a")
    assert (answer["status"], answer["result"]) == ("failed", {"message": "The order is locked."})
    store.then = raising(OSError(MARKER))
    with pytest.raises(OSError, match=MARKER):
        store.note("b")
    assert store.note("b")["status"] == "unknown"
    assert store.effects == ["a", "b"]
    assert MARKER not in json.dumps(last_action(acme)) + acme.export()


def test_a_write_is_reported_though_its_result_cannot_be_sent(store, run):
    loop = []
    loop.append(loop)
    results = [object(), float("nan"), 2**60, "a" * 2**21, json.loads("[" * 40 + "]" * 40), "\ud800", loop]
    for number, result in enumerate(results):
        store.then = lambda result=result: result
        answer = store.note(str(number))
        assert (answer["status"], answer.get("result")) == ("succeeded", None)
    assert len(store.effects) == len(results)


def test_a_report_is_sent_until_it_arrives(store, run, wire):
    wire.faults["report"] = [no_connection, overloaded, lost_answer]
    assert store.note("a")["status"] == "succeeded"
    assert (store.effects, wire.faults["report"]) == (["a"], [])


def test_a_report_that_never_arrives_is_an_error_and_no_second_call(connect, acme, wire):
    guard = connect(acme.app, patience=0.05)
    store = Store(guard)
    wire.faults["report"] = [no_connection] * 100
    with guard.start_run():
        with pytest.raises(CheckreinError) as error:
            store.note("a")
        assert (error.value.status, error.value.code) == (None, "unreachable")
        assert guard.resume(last_action(acme)["id"]).status == "executing"
    assert store.effects == ["a"]


def test_a_claim_that_is_lost_or_late_is_not_used(policy, start, connect, wire):
    def held_up(deliver):
        response = deliver()
        acme.reaches(response.json(), "unknown")
        return response

    policy["backends"]["app"]["timeout"] = "200ms"
    acme = start()
    guard = connect(acme.app)
    store = Store(guard)
    wire.faults["claim"] = [lost_answer, held_up]
    with guard.start_run():
        with pytest.raises(CheckreinError):
            store.note("a")
        assert store.note("a")["status"] == "unknown"
        assert store.note("b")["status"] == "failed"
    assert store.effects == []


def test_racing_resumes_have_one_effect_and_all_learn_of_it(guard, store, run, acme):
    for number in range(1, 6):
        action = approve(acme, store.refund(f"order-{number}", 1))
        assert [each.result for each in at_once(guard.resume, [action] * 4)] == [{"refund": 7}] * 4
        assert len(store.effects) == number


def test_a_busy_resource_is_waited_for(guard, store, run, connect, acme, wire):
    host = Host(acme)
    holder, action = host.claimed(), approve(acme, store.refund("order-1", 1))
    hasty = connect(acme.app, patience=0)
    Store(hasty)
    assert hasty.resume(action).status == "approved"
    wire.faults["claim"] = [passes, lambda deliver: host.report(holder, "succeeded") and deliver()]
    assert guard.resume(action).status == "succeeded"


def test_a_process_without_the_function_leaves_the_approval_alone(guard, store, run, connect, acme):
    action = approve(acme, store.refund("order-1", 1))
    with pytest.raises(LookupError, match="refund"):
        connect(acme.app).resume(action)
    assert guard.resume(action).status == "succeeded"


def test_a_fact_does_not_stand_in_for_a_write_of_its_name(guard, run, acme):
    ran = []

    @guard.fact
    def note():
        ran.append("note")

    action = run.propose("note")
    with pytest.raises(LookupError, match="note"):
        guard.resume(action.id)
    assert (ran, last_action(acme)["status"]) == ([], "approved")


def test_a_fact_that_fails_or_names_a_tool_denies_the_call(policy, start, connect):
    policy["tools"]["read_order"]["facts"] = {"sly": on_app("note", body={})}
    guard = connect(start().app)
    store = Store(guard)
    with guard.start_run("customer-1"):
        assert store.read_order("order-1")["code"] == "facts_unavailable"
        store.orders = None
        assert store.refund("order-1", 1)["code"] == "facts_unavailable"
    assert store.effects == []


def test_the_function_gets_the_claims_arguments_or_does_not_run(policy, start, connect):
    policy["tools"]["note"]["execute"]["body"] = {"text": "from the policy"}
    policy["tools"]["misfit"] = policy["tools"]["note"] | {"execute": on_app("note", body={"colour": 1})}
    acme = start()
    guard = connect(acme.app)
    store = Store(guard)
    with guard.start_run() as run:
        store.note("from the model")
        with pytest.raises(TypeError, match="colour"):
            guard.resume(run.propose("misfit").id)
    assert (store.effects, last_action(acme)["status"]) == (["from the policy"], "failed")


class Speed(enum.Enum):
    FAST = "fast"


@dataclasses.dataclass
class Line:
    price: Decimal
    due: date | None = None


class Parcel(NamedTuple):
    kilos: float
    speed: Speed


class Address(pydantic.BaseModel):
    post_code: str = pydantic.Field(alias="postCode")
    since: datetime


def test_values_and_defaults_reach_the_gateway_as_json_and_the_function_as_they_were(guard, run, acme):
    def note(
        lines: list[Line],
        to: Address | None,
        at: "datetime",
        key: Annotated[UUID, "a key"],
        rates: dict[int, Decimal],
        pair: Parcel,
        tags: frozenset[str] = frozenset("ba"),
        absent: str | None = None,
        cleared: str | None = "a",
    ):
        received.update(locals())
        return lines[0]

    received, at = {}, datetime(2027, 1, 2, 3, tzinfo=UTC)
    given = {
        "lines": [Line(Decimal("0.10"), at.date())],
        "to": Address(postCode="N1", since=at),
        "at": at,
        "key": UUID(int=1),
        "rates": {7: Decimal("1E+2")},
        "pair": Parcel(2.0, Speed.FAST),
        "cleared": None,
    }
    line = {"price": "0.10", "due": "2027-01-02"}
    assert guard.tool(note)(**given)["result"] == line
    assert {name: repr(received[name]) for name in ("lines", "at", "key", "pair")} == {
        name: repr(given[name]) for name in ("lines", "at", "key", "pair")
    }
    assert (given | {"tags": {"a", "b"}, "absent": None}).items() <= received.items()
    assert last_action(acme)["arguments"] == {
        "lines": [line],
        "to": {"postCode": "N1", "since": "2027-01-02T03:00:00Z"},
        "at": "2027-01-02T03:00:00+00:00",
        "key": str(UUID(int=1)),
        "rates": {"7": "100"},
        "pair": [2, "fast"],
        "tags": ["a", "b"],
        "cleared": None,
    }


def test_an_id_stays_one_path_segment(guard, wire):
    with pytest.raises(CheckreinError):
        guard.action("../keys?x#y")
    assert wire.paths == ["/v1/actions/..%2Fkeys%3Fx%23y"]
    for name in ("", ".", ".."):
        with pytest.raises(ValueError):
            guard.run(name).cancel()


def test_a_wait_outlasts_an_outage(guard, store, run, acme, wire):
    action = approve(acme, store.refund("order-1", 1))
    wire.faults[action] = [no_connection, lambda _: httpx2.Response(502, text="<html>")]
    assert guard.wait(action).status == "approved"


def test_ctrl_c_in_the_function_or_in_its_report_still_reports(gateway, acme, wire):
    def interrupt(*_):
        raise KeyboardInterrupt

    guard = Checkrein(gateway.url(), acme.app.credential, http=httpx2.Client(transport=wire))
    store = Store(guard)
    with guard.start_run():
        wire.faults["report"] = [interrupt]
        with pytest.raises(KeyboardInterrupt):
            store.note("a")
        assert last_action(acme)["status"] == "succeeded"
        store.then = interrupt
        with pytest.raises(KeyboardInterrupt):
            store.note("b")
        assert last_action(acme)["status"] == "unknown"


@pytest.mark.parametrize(("closes", "status"), [(True, "succeeded"), (False, "unknown")])
def test_a_cancelled_task_still_reports(gateway, acme, closes, status):
    """A client that is closed lets the function finish. Otherwise the end of the loop cancels that too."""

    async def main():
        guard = AsyncCheckrein(gateway.url(), acme.app.credential)
        entered, released = asyncio.Event(), asyncio.Event()

        @guard.tool
        async def note():
            entered.set()
            await released.wait()

        with await guard.start_run():
            caller = asyncio.create_task(note())
        await asyncio.wait_for(entered.wait(), PATIENCE)
        caller.cancel()
        with pytest.raises(asyncio.CancelledError):
            await caller
        if closes:
            released.set()
            await guard.close()

    asyncio.run(main())
    assert last_action(acme)["status"] == status


@pytest.mark.parametrize("during", ["claim", "report"])
def test_cancelling_during_a_request_loses_nothing(gateway, acme, wire, during):
    arrived, released = threading.Event(), threading.Event()
    wire.faults[during] = [lambda deliver: arrived.set() or (released.wait(PATIENCE) and deliver())]

    async def main():
        http = httpx2.AsyncClient(transport=wire)
        async with AsyncCheckrein(gateway.url(), acme.app.credential, http=http) as guard:
            store = Store(guard)
            with await guard.start_run():
                caller = asyncio.create_task(store.note("a"))
            await asyncio.to_thread(arrived.wait, PATIENCE)
            caller.cancel()
            await asyncio.wait([caller])
            released.set()
        return store.effects

    assert (asyncio.run(main()), last_action(acme)["status"]) == (["a"], "succeeded")


def test_tasks_keep_their_own_runs(gateway, acme):
    async def main():
        async with AsyncCheckrein(gateway.url(), acme.app.credential) as guard:
            store = Store(guard)

            async def serve(subject):
                with await guard.start_run(subject):
                    await asyncio.sleep(0)
                    return (await store.read_order("order-1"))["status"]

            return await asyncio.gather(*map(serve, ["customer-1", "customer-2"] * 5))

    assert asyncio.run(main()) == ["succeeded", "denied"] * 5


def test_a_worker_resumes_what_a_verified_webhook_names(policy, start, gateway, monkeypatch):
    with FakeReceiver() as receiver:
        policy["notify"] = [receiver.entry()]
        acme = start()
        Host(acme).approved()
        request = until(lambda: [r for r in receiver.accepted if b"action.approved" in r.body], "the notice")[
            0
        ]
    monkeypatch.setenv("CHECKREIN_URL", gateway.url() + "/")
    monkeypatch.setenv("CHECKREIN_KEY", acme.app.credential)
    with Checkrein() as guard:
        Store(guard)
        notice = verify_webhook(WEBHOOK_SECRET, request.headers, request.body)
        assert guard.resume(notice["data"]["action"]).status == "succeeded"
