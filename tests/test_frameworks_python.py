"""The examples and the glue for the OpenAI Agents SDK and LangGraph: real frameworks, scripted models.

The frameworks take seconds to import, so only the tests that need them do it.
"""

import asyncio
import json
import os
import re
import subprocess
import sys

import pytest
from checkrein import AsyncCheckrein, Checkrein
from harness import PATIENCE, REPOSITORY, at_once, deployment, until
from harness.host import host_policy, orders

pytestmark = pytest.mark.skipif(bool(deployment.POSTGRES), reason="the same on either database")

FOLDER = REPOSITORY / "examples/frameworks"
EXAMPLES = ["openai_agent.py", "langgraph_agent.py"]
MARK = "# checkrein"
EFFECT = "Refunded 4900 cents of order-1."


@pytest.fixture
def policy():
    return host_policy()


@pytest.fixture
def launch(tmp_path):
    started = []

    def launch(program, **environment):
        inherited = {name: value for name, value in os.environ.items() if name != "MODEL"}
        options = {"stdout": subprocess.PIPE, "text": True, "cwd": tmp_path, "env": inherited | environment}
        started.append(subprocess.Popen([sys.executable, program], **options))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.communicate()


def output(process):
    text = process.communicate(timeout=2 * PATIENCE)[0]
    assert process.returncode == 0, text
    return text


def pending(tenant):
    return tenant.admin.items("/v1/actions", status="pending")


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_is_a_plain_agent_and_at_most_ten_marked_lines(example, launch, tmp_path):
    lines = (FOLDER / example).read_text().splitlines()
    marked = [line for line in lines if line.endswith(MARK)]
    assert len(marked) <= 10 and not any(";" in line for line in marked)
    # What is inside a marked `with` belongs to the plain agent, and keeps its indentation.
    plain = "\n".join(re.sub(f"with .*{MARK}$", "if True:", line) for line in lines)
    plain = re.sub(f"(?m)^.*{MARK}$", "", plain)
    assert not re.search("checkrein|guard", plain, re.IGNORECASE)
    (tmp_path / "plain.py").write_text(plain)
    assert output(launch("plain.py")).startswith(EFFECT)


@pytest.mark.parametrize("example", EXAMPLES)
@pytest.mark.parametrize("policy", [(FOLDER / "checkrein.yaml").read_text()], ids=[""])
@pytest.mark.parametrize("verb", ["reject", "approve"])
def test_an_example_pauses_and_goes_on_with_the_verdict(example, verb, launch, gateway, acme):
    process = launch(FOLDER / example, CHECKREIN_URL=gateway.url(), CHECKREIN_KEY=acme.app.credential)
    assert process.stdout.readline() == "Waiting for an approver.\n"
    [action] = pending(acme)
    assert getattr(acme.approver, verb)(action).status == 200
    *effects, reply = output(process).splitlines()
    status = {"approve": "succeeded", "reject": "rejected"}[verb]
    assert effects == ([EFFECT] if verb == "approve" else [])
    assert reply.startswith("[scripted model]") and status in reply and "paid_minor" not in reply
    assert [each["status"] for each in acme.admin.items("/v1/actions")] == [status]


def refund_tool(guard, effects):
    def refund(order_id: str, amount_minor: int = 1, reason: str | None = None) -> str:
        """Refund an order.

        Args:
            order_id: The order's number.
        """
        effects.append(order_id)
        return f"refunded {order_id}"

    guard.fact(lambda order_id: orders().get(order_id), name="get_order")
    return guard.tool(refund)


def graph(guard, effects, checkpointer):
    """One node that runs the tool calls in the last message."""
    import langsmith
    from checkrein.langgraph import pauses
    from langchain_core.tools import tool
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    langsmith.configure(enabled=False)
    node = ToolNode([tool(pauses(refund_tool(guard, effects)))])
    return StateGraph(MessagesState).add_node(node).add_edge(START, "tools").compile(checkpointer)


def asking(*order_ids):
    calls = [{"name": "refund", "args": {"order_id": each}, "id": each} for each in order_ids]
    return {"messages": [{"role": "assistant", "content": "", "tool_calls": calls}]}


def told(result):
    return [json.loads(message.text) for message in result["messages"] if message.type == "tool"]


def chat(name="chat-1"):
    return {"configurable": {"thread_id": name}}


def test_both_frameworks_build_the_same_schema_for_a_guarded_function(gateway):
    from agents import function_tool
    from checkrein import langgraph, openai_agents
    from langchain_core.tools import tool
    from langchain_core.utils.function_calling import convert_to_openai_tool

    guarded = refund_tool(AsyncCheckrein(), [])
    ours, plain = openai_agents.pauses(function_tool(guarded)), function_tool(guarded.__wrapped__)
    assert (ours.description, ours.params_json_schema) == (plain.description, plain.params_json_schema)
    ours, plain = tool(langgraph.pauses(guarded)), tool(guarded.__wrapped__)
    assert convert_to_openai_tool(ours) == convert_to_openai_tool(plain)


def test_two_simultaneous_langgraph_resumes_have_one_effect(policy, start, gateway, tmp_path):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.types import Command

    # So that nothing but the claim stands between the second resume and a second action.
    policy["tools"]["refund"]["repeatable"] = True
    acme, effects, file = start(), [], str(tmp_path / "checkpoints.sqlite")
    with SqliteSaver.from_conn_string(file) as one, SqliteSaver.from_conn_string(file) as other:
        guards = [Checkrein(gateway.url(), acme.app.credential) for _ in range(2)]
        workers = [
            (guard, graph(guard, effects, saver)) for guard, saver in zip(guards, (one, other), strict=True)
        ]
        names = [f"order-{number}" for number in range(1, 31)]
        for name in names:
            with guards[0].start_run("customer-1") as run:
                assert workers[0][1].invoke(asking(name), chat(name))["__interrupt__"]
            acme.approve(*pending(acme))

            def resume(worker, name=name, run=run):
                with worker[0].run(run.id):
                    return told(worker[1].invoke(Command(resume=True), chat(name)))[0]["result"]

            assert at_once(resume, workers) == [f"refunded {name}"] * 2
    assert (effects, len(acme.admin.items("/v1/actions"))) == (names, len(names))


def test_a_langgraph_resume_is_no_approval_and_starts_no_new_action(gateway, acme):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    guard, effects = Checkrein(gateway.url(), acme.app.credential), []
    agent = graph(guard, effects, InMemorySaver())
    with guard.start_run("customer-1") as run:
        agent.invoke(asking("order-1"), chat())
        assert agent.invoke(Command(resume="approved"), chat())["__interrupt__"]
        run.cancel()
        assert told(agent.invoke(Command(resume="approved"), chat()))[0]["status"] == "cancelled"
    assert (effects, len(acme.admin.items("/v1/actions"))) == ([], 1)


def decide_each(tenant):
    """Approves order-1 and rejects order-2."""
    until(lambda: len(pending(tenant)) == 2, "both refunds")
    for action in pending(tenant):
        verb = (
            tenant.approver.approve
            if action["arguments"]["order_id"] == "order-1"
            else tenant.approver.reject
        )
        assert verb(action).status == 200


@pytest.mark.parametrize("is_async", [False, True])
def test_parallel_calls_in_a_langgraph_node_each_get_their_own_verdict(gateway, acme, is_async):
    from checkrein.langgraph import async_decided, decided
    from langgraph.checkpoint.memory import InMemorySaver

    async def settled(value):
        return await value if is_async else value

    async def main():
        guard = (AsyncCheckrein if is_async else Checkrein)(gateway.url(), acme.app.credential)
        agent = graph(guard, effects, InMemorySaver())
        invoke, verdicts = (agent.ainvoke, async_decided) if is_async else (agent.invoke, decided)
        with await settled(guard.start_run("customer-1")):
            result = await settled(invoke(asking("order-1", "order-2", "order-100"), chat()))
            await asyncio.to_thread(decide_each, acme)
            while "__interrupt__" in result:
                result = await settled(
                    invoke(await settled(verdicts(guard, result["__interrupt__"])), chat())
                )
        await settled(guard.close())
        return [each["status"] for each in told(result)]

    effects = []
    assert (asyncio.run(main()), effects) == (["succeeded", "rejected", "denied"], ["order-1"])


def test_an_agents_sdk_run_is_resumed_from_its_saved_state_by_another_client(gateway, acme):
    from agents import Agent, Runner, RunState, function_tool, set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message, function_call
    from checkrein.openai_agents import decided, pauses

    def agent(guard, step):
        return Agent(
            "Support", model=ScriptedModel([step]), tools=[pauses(function_tool(refund_tool(guard, effects)))]
        )

    async def begin():
        asked = [{"order_id": name} for name in ("order-1", "order-2", "order-100")] + [
            "{",
            {"amount_minor": "a"},
        ]
        calls = [function_call("refund", each, call_id=str(number)) for number, each in enumerate(asked)]
        async with AsyncCheckrein(gateway.url(), acme.app.credential) as guard:
            with await guard.start_run("customer-1") as run:
                first = agent(guard, calls)
                result = await Runner.run(first, "Refund them.")
                result = await Runner.run(first, await decided(result.to_state(), timeout=0))
                assert len(result.interruptions) == 2
                return run.id, result.to_state().to_string()

    async def resume(run, saved):
        async with AsyncCheckrein(gateway.url(), acme.app.credential) as guard:
            second = agent(guard, [assistant_message("Done.")])
            with guard.run(run):
                await Runner.run(second, await decided(await RunState.from_string(second, saved)))
        return {each["call_id"]: each["output"] for each in second.model.last_call.input if "output" in each}

    set_tracing_disabled(True)
    effects = []
    run, saved = asyncio.run(begin())
    assert "crk_" not in saved and "crt_" not in saved
    decide_each(acme)
    acme.app.post(f"/v1/runs/{run}/finish")
    outputs = asyncio.run(resume(run, saved))
    for number, word in enumerate(["succeeded", "rejected", "denied", "error", "error"]):
        assert word in outputs[str(number)]
    assert (effects, len(acme.admin.items("/v1/actions"))) == (["order-1"], 3)


@pytest.mark.parametrize("approved", [False, True])
def test_approving_in_the_agents_sdk_follows_the_gateway(gateway, acme, approved):
    from agents import Agent, Runner, function_tool, set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message, function_call
    from checkrein.openai_agents import pauses

    async def main():
        steps = [
            [function_call("refund", {"order_id": "order-1"}, call_id="1")],
            [assistant_message("Done.")],
        ]
        async with AsyncCheckrein(gateway.url(), acme.app.credential) as guard:
            tools = [pauses(function_tool(refund_tool(guard, effects)))]
            agent = Agent("Support", model=ScriptedModel(steps), tools=tools)
            with await guard.start_run("customer-1"):
                state = (await Runner.run(agent, "Refund it.")).to_state()
                if approved:
                    acme.approve(*pending(acme))
                state.approve(*state.get_interruptions())
                await Runner.run(agent, state)

    set_tracing_disabled(True)
    effects = []
    asyncio.run(main())
    assert effects == (["order-1"] if approved else [])
