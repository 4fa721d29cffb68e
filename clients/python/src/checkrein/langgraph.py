"""Pauses a LangGraph graph while one of its guarded tools waits for a person."""

import functools
import hashlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from langgraph.func import task
from langgraph.types import Command, Interrupt, interrupt

from ._async import AsyncCheckrein
from ._base import Guarded, call_key
from ._sync import Checkrein

__all__ = ["async_decided", "decided", "pauses"]

F = TypeVar("F", bound=Callable[..., Any])

# `approved` is left when the action's resource stays busy.
_WAITING = ("pending", "approved")


def pauses(function: F) -> F:
    """Goes between `@tool` and `@guard.tool`. The graph needs a checkpointer.

    The interrupt's value is `{"checkrein": action.for_model()}`. Resume with any value: only the gateway's
    verdict counts, and without one the graph pauses again.
    """
    guarded = Guarded.behind(function)

    def first_try(work: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A resumed node starts again from its top, but a task's result is in the checkpoint, so the resume
        # finds the same action however it has ended. The name keeps a node's parallel calls apart.
        call = call_key(guarded.function.name, guarded.function.arguments(*args, **kwargs))
        return task(name=f"checkrein_{hashlib.sha256(call.encode()).hexdigest()[:32]}")(work)()

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        client = guarded.current_run()._client
        view = first_try(lambda: function(*args, **kwargs), *args, **kwargs).result()
        while view["status"] in _WAITING:
            interrupt({"checkrein": view})
            view = client.resume(view["action"]).for_model()
        return view

    @functools.wraps(function)
    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        async def work() -> Any:
            return await function(*args, **kwargs)

        client = guarded.current_run()._client
        view = await first_try(work, *args, **kwargs)
        while view["status"] in _WAITING:
            interrupt({"checkrein": view})
            view = (await client.resume(view["action"])).for_model()
        return view

    return cast(F, async_wrapper if guarded.client._is_async else wrapper)


def decided(guard: Checkrein, interrupts: Iterable[Interrupt], timeout: float | None = None) -> Command[Any]:
    """Waits up to `timeout` seconds for each verdict, and returns the command that resumes the graph."""
    actions = _actions(interrupts)
    return Command(resume={name: guard.wait(action, timeout).status for name, action in actions.items()})


async def async_decided(
    guard: AsyncCheckrein, interrupts: Iterable[Interrupt], timeout: float | None = None
) -> Command[Any]:
    """`decided`, for an `AsyncCheckrein`."""
    actions = _actions(interrupts)
    return Command(resume={name: (await guard.wait(each, timeout)).status for name, each in actions.items()})


def _actions(interrupts: Iterable[Interrupt]) -> dict[str, str]:
    """Actions' ids by their interrupts' ids. Other interrupts are for the application to answer."""
    ours = [each for each in interrupts if isinstance(each.value, dict) and "checkrein" in each.value]
    if not ours:
        raise ValueError("none of these interrupts comes from a guarded tool")
    return {each.id: each.value["checkrein"]["action"] for each in ours}
