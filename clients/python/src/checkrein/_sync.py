import inspect
import time
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar, overload

import httpx2

from . import _protocol as protocol
from ._action import Action
from ._base import BaseClient, BaseRun, Guarded, ToolFormat, unreachable
from ._guards import Handoff, MessageCheck, ReplyCheck
from ._protocol import Flow, Invoke, Send, Shield, Sleep, Step

P = ParamSpec("P")
T = TypeVar("T")


class Checkrein(BaseClient):
    """A connection to the gateway, which threads can share.

    `url` and `key` default to CHECKREIN_URL and CHECKREIN_KEY. `timeout` is for one request. `patience` is
    how long to keep trying a report or a busy resource, or to wait for another process. Both are seconds.
    """

    _is_async = False

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 120,
        patience: float = 60,
        http: httpx2.Client | None = None,
    ) -> None:
        super().__init__(url, key, timeout, patience)
        self._http = http or httpx2.Client()

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> "Checkrein":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start_run(
        self,
        subject: str | None = None,
        thread: str | None = None,
        request: str | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> "Run":
        started = self._drive(protocol.start_run(subject, thread, request, attributes))
        return Run(self, started["id"], started["token"])

    def run(self, id: str | None = None) -> "Run":
        """A run that this key's member started. Without an id, the run whose token is this client's key."""
        return Run(self, id, None)

    def action(self, id: str) -> Action:
        return self._drive(protocol.read(id))

    def wait(self, id: str, timeout: float | None = None) -> Action:
        """Returns the action once it is final or ready for `resume`, or as it is after `timeout` seconds."""
        return self._drive(self._host.wait(id, timeout))

    def approve(self, id: str, hash: str) -> Action:
        return self._drive(protocol.decide(id, "approve", hash=hash))

    def reject(self, id: str, note: str | None = None) -> Action:
        return self._drive(protocol.decide(id, "reject", note=note))

    def handoffs(self) -> list[Handoff]:
        """Every thread that is with a person, of the oldest runs first."""
        return self._drive(protocol.handoffs())

    def resume(self, action_id: str) -> Action:
        """Carries out an approved action, or waits for whoever does. Any other is returned as it is."""
        return self._drive(self._host.resume(action_id))

    @overload
    def tool(
        self, function: Callable[P, Any], /, *, name: str | None = None
    ) -> Callable[P, dict[str, Any]]: ...
    @overload
    def tool(self, /, *, name: str) -> Callable[[Callable[P, Any]], Callable[P, dict[str, Any]]]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Puts a function under the guard. A call is proposed in the current run, and gives `for_model()`."""
        if function is None:
            return lambda function: self.tool(function, name=name)
        guarded = Guarded(self, self._register(self._host.functions.tools, function, name))

        def wrapper(*args: Any, **kwargs: Any) -> dict[str, Any]:
            run = guarded.current_run()
            action: Action = run._client._drive(
                guarded.call(run, guarded.function.arguments(*args, **kwargs))
            )
            return action.for_model()

        return guarded.attach(wrapper)

    def _drive(self, flow: Flow[T]) -> T:
        advance: Callable[[Any], Step] = flow.send
        value: Any = None
        while True:
            try:
                step = advance(value)
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                advance, value = flow.send, self._take(step)
            except BaseException as error:
                advance, value = flow.throw, error

    def _take(self, step: Step) -> Any:
        match step:
            case Send():
                try:
                    response = self._http.request(**self._options(step))
                except httpx2.RequestError as error:
                    raise unreachable(error) from None
                return response.status_code, response.content
            case Sleep():
                time.sleep(step.seconds)
            case Invoke():
                if inspect.isawaitable(result := step.work()):
                    raise TypeError("the function returned an awaitable, so it needs AsyncCheckrein")
                return result
            case Shield():
                return self._drive(step.flow)


class Run(BaseRun[Checkrein]):
    """One task, or one turn of a chat."""

    def tools(self, format: ToolFormat = "openai") -> list[dict[str, Any]]:
        return self._client._drive(protocol.tools(format))

    def propose(self, tool: str, arguments: Mapping[str, Any] | None = None, dry_run: bool = False) -> Action:
        """Asks for a call. A write by one of the host's functions then needs `resume`."""
        return self._client._drive(self._client._host.propose(self._id, tool, arguments or {}, dry_run))

    def check_message(self, text: str) -> MessageCheck:
        """Screens what the customer wrote. Give it to the model only if the answer `passes`."""
        return self._client._drive(protocol.check_message(self._id, text))

    def check_reply(self, text: str) -> ReplyCheck:
        """Checks what the model wrote. Show the customer the answer's `text`, whatever the verdict."""
        return self._client._drive(protocol.check_reply(self._id, text))

    def hand_off(self) -> None:
        """Gives the run's thread to a person, and mutes its agent until `hand_back`."""
        self._client._drive(protocol.hand(self._id, "off"))

    def hand_back(self) -> None:
        self._client._drive(protocol.hand(self._id, "back"))

    def finish(self) -> None:
        self._client._drive(protocol.end_run(self._id, "finish"))

    def cancel(self) -> None:
        """Also ends the actions that have not been sent or claimed."""
        self._client._drive(protocol.end_run(self._id, "cancel"))
