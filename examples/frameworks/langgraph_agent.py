"""A refund agent on LangGraph. Without the marked lines it is a plain agent."""

import os
from typing import Any

import langsmith
from checkrein import Checkrein  # checkrein
from checkrein.langgraph import decided, pauses  # checkrein
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

REQUEST = "Please refund the 49.00 USD of order-1."
ORDERS = {"order-1": {"id": "order-1", "customer_id": "customer-1", "paid_minor": 4900}}

langsmith.configure(enabled=False)
guard = Checkrein()  # checkrein
guard.fact(lambda order_id: ORDERS.get(order_id), name="get_order")  # checkrein


@tool
@pauses  # checkrein
@guard.tool  # checkrein
def refund(order_id: str, amount_minor: int) -> dict[str, int]:
    """Refund part or all of an order."""
    print(f"Refunded {amount_minor} cents of {order_id}.")
    return {"refunded_minor": amount_minor}


class ScriptedModel(BaseChatModel):
    """No real model: it asks for the refund, and then repeats what the tool told it."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> "ScriptedModel":
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        if isinstance(messages[-1], ToolMessage):
            reply = AIMessage(f"[scripted model] The tool said: {messages[-1].text}")
        else:
            arguments = {"order_id": "order-1", "amount_minor": 4900}
            reply = AIMessage("", tool_calls=[{"name": "refund", "args": arguments, "id": "call-1"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def main() -> None:
    agent = create_agent(os.environ.get("MODEL") or ScriptedModel(), [refund], checkpointer=InMemorySaver())
    chat: RunnableConfig = {"configurable": {"thread_id": "chat-1"}}
    with guard.start_run(subject="customer-1", request=REQUEST):  # checkrein
        result = agent.invoke({"messages": [{"role": "user", "content": REQUEST}]}, chat)
        while "__interrupt__" in result:  # checkrein
            print("Waiting for an approver.", flush=True)  # checkrein
            result = agent.invoke(decided(guard, result["__interrupt__"]), chat)  # checkrein
    print(result["messages"][-1].text)


if __name__ == "__main__":
    main()
