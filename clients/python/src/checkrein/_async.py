import asyncio
import inspect
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, ParamSpec, TypeVar, overload

import httpx2

from . import _protocol as protocol
from ._action import Action
from ._base import BaseClient, BaseRun, Guarded, ToolFormat, unreachable
from ._guards import Handoff, MessageCheck, ReplyCheck
from ._protocol import Flow, Invoke, Send, Shield, Sleep, Step

P = ParamSpec("P")
T = TypeVar("T")
Answer = Coroutine[Any, Any, dict[str, Any]]


class AsyncCheckrein(BaseClient):
    """`Checkrein` for one asyncio event loop. Functions that are not async run on a thread.

    Once a claim has been sent, the function and its report go on though the caller is cancelled.
    """

    _is_async = True

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 120,
        patience: float = 60,
        http: httpx2.AsyncClient | None = None,
    ) -> None:
        super().__init__(url, key, timeout, patience)
        self._http = http or httpx2.AsyncClient()
        self._shielded: set[asyncio.Task[Any]] = set()

    async def close(self) -> None:
        """First waits for the claimed actions of callers that were cancelled."""
        while self._shielded:
            await asyncio.wait(self._shielded)
        await self._http.aclose()

    async def __aenter__(self) -> "AsyncCheckrein":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start_run(
        self,
        subject: str | None = None,
        thread: str | None = None,
        request: str | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> "AsyncRun":
        started = await self._drive(protocol.start_run(subject, thread, request, attributes))
        return AsyncRun(self, started["id"], started["token"])

    def run(self, id: str | None = None) -> "AsyncRun":
        """A run that this key's member started. Without an id, the run whose token is this client's key."""
        return AsyncRun(self, id, None)

    async def action(self, id: str) -> Action:
        return await self._drive(protocol.read(id))

    async def wait(self, id: str, timeout: float | None = None) -> Action:
        """Returns the action once it is final or ready for `resume`, or as it is after `timeout` seconds."""
        return await self._drive(self._host.wait(id, timeout))

    async def approve(self, id: str, hash: str) -> Action:
        return await self._drive(protocol.decide(id, "approve", hash=hash))

    async def reject(self, id: str, note: str | None = None) -> Action:
        return await self._drive(protocol.decide(id, "reject", note=note))

    async def handoffs(self) -> list[Handoff]:
        """Every thread that is with a person, of the oldest runs first."""
        return await self._drive(protocol.handoffs())

    async def resume(self, action_id: str) -> Action:
        """Carries out an approved action, or waits for whoever does. Any other is returned as it is."""
        return await self._drive(self._host.resume(action_id))

    @overload
    def tool(self, function: Callable[P, Any], /, *, name: str | None = None) -> Callable[P, Answer]: ...
    @overload
    def tool(self, /, *, name: str) -> Callable[[Callable[P, Any]], Callable[P, Answer]]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Puts a function under the guard. A call is proposed in the current run, and gives `for_model()`."""
        if function is None:
            return lambda function: self.tool(function, name=name)
        guarded = Guarded(self, self._register(self._host.functions.tools, function, name))

        async def wrapper(*args: Any, **kwargs: Any) -> dict[str, Any]:
            run = guarded.current_run()
            flow = guarded.call(run, guarded.function.arguments(*args, **kwargs))
            action: Action = await run._client._drive(flow)
            return action.for_model()

        return guarded.attach(wrapper)

    async def _drive(self, flow: Flow[T]) -> T:
        advance: Callable[[Any], Step] = flow.send
        value: Any = None
        while True:
            try:
                step = advance(value)
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                advance, value = flow.send, await self._take(step)
            except BaseException as error:
                advance, value = flow.throw, error

    async def _take(self, step: Step) -> Any:
        match step:
            case Send():
                try:
                    response = await self._http.request(**self._options(step))
                except httpx2.RequestError as error:
                    raise unreachable(error) from None
                return response.status_code, response.content
            case Sleep():
                await asyncio.sleep(step.seconds)
            case Invoke():
                result = step.work() if step.is_async else await asyncio.to_thread(_on_thread, step.work)
                return await result if inspect.isawaitable(result) else result
            case Shield():
                task = asyncio.create_task(self._drive(step.flow))
                self._shielded.add(task)
                task.add_done_callback(self._shielded.discard)
                try:
                    return await asyncio.shield(task)
                except asyncio.CancelledError:
                    task.add_done_callback(_log_failure)
                    raise


def _log_failure(task: asyncio.Task[Any]) -> None:
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, protocol.FactsNeeded):
        protocol.log.error("a guarded call failed after its caller was cancelled", exc_info=error)


def _on_thread(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except StopIteration as error:
        # A future cannot hold this one, and whoever awaits it would hang.
        raise RuntimeError("the function raised StopIteration") from error


class AsyncRun(BaseRun[AsyncCheckrein]):
    """One task, or one turn of a chat."""

    async def tools(self, format: ToolFormat = "openai") -> list[dict[str, Any]]:
        return await self._client._drive(protocol.tools(format))

    async def propose(
        self, tool: str, arguments: Mapping[str, Any] | None = None, dry_run: bool = False
    ) -> Action:
        """Asks for a call. A write by one of the host's functions then needs `resume`."""
        return await self._client._drive(self._client._host.propose(self._id, tool, arguments or {}, dry_run))

    async def check_message(self, text: str) -> MessageCheck:
        """Screens what the customer wrote. Give it to the model only if the answer `passes`."""
        return await self._client._drive(protocol.check_message(self._id, text))

    async def check_reply(self, text: str) -> ReplyCheck:
        """Checks what the model wrote. Show the customer the answer's `text`, whatever the verdict."""
        return await self._client._drive(protocol.check_reply(self._id, text))

    async def hand_off(self) -> None:
        """Gives the run's thread to a person, and mutes its agent until `hand_back`."""
        await self._client._drive(protocol.hand(self._id, "off"))

    async def hand_back(self) -> None:
        await self._client._drive(protocol.hand(self._id, "back"))

    async def finish(self) -> None:
        await self._client._drive(protocol.end_run(self._id, "finish"))

    async def cancel(self) -> None:
        """Also ends the actions that have not been sent or claimed."""
        await self._client._drive(protocol.end_run(self._id, "cancel"))
