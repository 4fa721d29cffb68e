"""Pauses a run of the OpenAI Agents SDK while one of its guarded tools waits for a person."""

import asyncio
import copy
import json
from typing import Any, TypeVar

from agents import FunctionTool, RunContextWrapper, RunState, ToolApprovalItem
from agents.function_schema import function_schema
from agents.tool_context import ToolContext

from . import _protocol as protocol
from ._action import Action
from ._base import Guarded, call_key
from ._protocol import Proposal

__all__ = ["decided", "pauses"]

State = TypeVar("State", bound=RunState[Any, Any])


def pauses(tool: FunctionTool) -> FunctionTool:
    """Goes above `@function_tool`, with `@guard.tool` of an `AsyncCheckrein` below that."""
    if tool.needs_approval is not False:
        raise TypeError("the policy decides what needs approval, so leave `needs_approval` out")

    # The SDK skips `needs_approval` of its own invoker when defaults or validators change the arguments.
    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        return await tool.on_invoke_tool(context, arguments)

    pausing = copy.copy(tool)
    pausing.needs_approval, pausing.on_invoke_tool = _Gate(tool.__wrapped__), invoke
    return pausing


async def decided(state: State, timeout: float | None = None) -> State:
    """Waits for the verdicts on a paused run's calls, inside `with run:`, and returns the state to run again.

    Each call with a verdict is let through to its guarded function, which tells the model of a rejection as
    of any other outcome. One without a verdict after `timeout` seconds stays an interruption.
    """

    async def let_through(item: ToolApprovalItem) -> None:
        for tool in item.agent.tools:
            gate = tool.needs_approval if isinstance(tool, FunctionTool) else None
            if isinstance(gate, _Gate) and tool.name == item.name:
                if await gate.has_verdict(item.arguments or "{}", timeout):
                    state.approve(item)
                return

    await asyncio.gather(*map(let_through, state.get_interruptions()))
    return state


class _Gate:
    """A `needs_approval` that proposes the call, and leaves the proposal in the run for the function."""

    def __init__(self, function: Any) -> None:
        self._guarded, self._schema = (
            Guarded.behind(function),
            function_schema(function, strict_json_schema=False),
        )
        self._tool = self._guarded.function.name
        if not self._guarded.client._is_async:
            raise TypeError("the Agents SDK is async, so this needs AsyncCheckrein")

    def _arguments(self, parameters: dict[str, Any]) -> dict[str, Any]:
        args, kwargs = self._schema.to_call_args(self._schema.params_pydantic_model(**parameters))
        return self._guarded.function.arguments(*args, **kwargs)

    async def __call__(self, context: RunContextWrapper[Any], parameters: dict[str, Any], call: str) -> bool:
        try:
            arguments = self._arguments(parameters)
        except ValueError:
            # The SDK is about to find the same fault, and tells the model.
            return False
        run, key = self._guarded.current_run(), call_key(self._tool, arguments)
        if key not in run._ahead:
            run._ahead[key] = await run._client._drive(
                run._client._host.submit(run._id, self._tool, arguments)
            )
        return run._ahead[key].action.status == "pending"

    async def has_verdict(self, parameters: str, timeout: float | None) -> bool:
        try:
            arguments = self._arguments(json.loads(parameters))
        except (TypeError, ValueError):
            # The SDK pauses by itself for arguments that it cannot read, and refuses them when resumed.
            return True
        run, key = self._guarded.current_run(), call_key(self._tool, arguments)
        client = run._client
        action: Action | None = run._ahead[key].action if key in run._ahead else None
        # In another process. Proposing again would start a new action if this one has expired meanwhile.
        action = action or await client._drive(protocol.latest(run.id, self._tool, arguments))
        # The call was a repeat of one in an earlier run of the thread.
        action = action or (await client._drive(client._host.submit(run.id, self._tool, arguments))).action
        if action.status == "pending":
            action = await client.wait(action.id, timeout)
        run._ahead[key] = Proposal(action, sent_at=0)
        return action.status != "pending"
