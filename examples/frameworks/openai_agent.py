"""A refund agent on the OpenAI Agents SDK. Without the marked lines it is a plain agent."""

import asyncio
import os

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ModelCall, ModelStep, ScriptedModel, assistant_message, function_call
from checkrein import AsyncCheckrein  # checkrein
from checkrein.openai_agents import decided, pauses  # checkrein

REQUEST = "Please refund the 49.00 USD of order-1."
ORDERS = {"order-1": {"id": "order-1", "customer_id": "customer-1", "paid_minor": 4900}}

set_tracing_disabled(True)
guard = AsyncCheckrein()  # checkrein
guard.fact(lambda order_id: ORDERS.get(order_id), name="get_order")  # checkrein


@pauses  # checkrein
@function_tool
@guard.tool  # checkrein
async def refund(order_id: str, amount_minor: int) -> dict[str, int]:
    """Refund part or all of an order."""
    print(f"Refunded {amount_minor} cents of {order_id}.")
    return {"refunded_minor": amount_minor}


def scripted_model() -> ScriptedModel:
    """No real model: it asks for the refund, and then repeats what the tool told it."""

    def repeat(call: ModelCall) -> ModelStep:
        told = dict(call.input[-1]) if isinstance(call.input, list) else {}
        return ModelStep([assistant_message(f"[scripted model] The tool said: {told.get('output')}")])

    ask = function_call("refund", {"order_id": "order-1", "amount_minor": 4900}, call_id="call-1")
    return ScriptedModel([[ask], ModelStep(responder=repeat)])


async def main() -> None:
    agent = Agent(name="Support", model=os.environ.get("MODEL") or scripted_model(), tools=[refund])
    with await guard.start_run(subject="customer-1", request=REQUEST):  # checkrein
        result = await Runner.run(agent, REQUEST)
        while result.interruptions:  # checkrein
            print("Waiting for an approver.", flush=True)  # checkrein
            result = await Runner.run(agent, await decided(result.to_state()))  # checkrein
    print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main())
