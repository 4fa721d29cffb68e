"""The demo needs nothing, shows each stop, and leaves a refund to approve."""

import os
import re
import shlex
import signal

import pytest
from harness import PROVIDER_KEY

DEMO = ["demo", "--listen", "127.0.0.1:0"]


@pytest.fixture
def gateway(gateway):
    gateway.environment = {}
    return gateway


def test_once_plays_the_script_and_leaves_nothing_behind(gateway):
    story = gateway.cli(*DEMO, "--once", environment={"TMPDIR": str(gateway.folder)}).stdout
    for part in ("not_found", "unknown_tool", "within-balance", "within-window", "repeat", "lookup_found"):
        assert part in story
    assert "mock" in story
    assert "The model is a script" in story
    # The agent has gone on after the approval, and the one that loops has been stopped.
    assert story.index("stops until there is an outcome") < story.index("Your refund has been paid.")
    assert re.search(r"STOPPED \(budget\).*\n.*Spent: 0\.2[0-4]", story)
    assert "Refunds paid: 1." in story
    assert list(gateway.folder.iterdir()) == []


def test_the_waiting_refund_is_paid_by_the_command_that_is_printed(gateway):
    demo = gateway.spawn(*DEMO)
    _program, *arguments = shlex.split(demo.prints(r"(.* approvals approve .*)\n")[1])
    assert "249.00 USD" in demo.log()
    assert "Refunds paid: 2." not in demo.log()
    gateway.cli(*arguments)
    demo.prints(r"succeeded.*Refunds paid: 2\.")
    demo.prints(r"(?s)Refunds paid: 2\..*Your refund has been paid")
    demo.child.send_signal(signal.SIGINT)
    assert demo.exit_code() == 0


def test_a_rejection_reaches_the_model(gateway):
    demo = gateway.spawn(*DEMO)
    _program, *arguments = shlex.split(demo.prints(r"(.* approvals approve .*) --hash")[1])
    gateway.cli(*("reject" if word == "approve" else word for word in arguments))
    demo.prints("your refund has not been made")


def test_a_flag_points_the_agent_at_another_model(gateway, provider):
    provider.next(calls_tool=True)
    flags = ["--model", "other/model", "--model-url", f"{provider.url}/v1", "--model-price", "1", "5"]
    story = gateway.cli(*DEMO, "--once", *flags, environment={"CHECKREIN_MODEL_KEY": PROVIDER_KEY}).stdout
    assert "The model is other/model" in story
    assert 'To the customer: "A mock answer."' in story
    first, second, *_ = provider.requests
    assert first.headers["Authorization"] == f"Bearer {PROVIDER_KEY}"
    assert "refund" in [tool["function"]["name"] for tool in first.body["tools"]]
    assert "No such record" in second.body["messages"][-1]["content"]


def test_the_sales_demo_shows_each_guard_and_leaves_a_discount_and_a_conversation(gateway):
    # For the cache that has the intent model.
    gateway.environment = {
        name: os.environ[name] for name in ("HOME", "XDG_CACHE_HOME") if name in os.environ
    }
    demo = gateway.spawn(*DEMO, "sales")
    _program, *arguments = shlex.split(demo.prints(r"(.* approvals approve .*)\n")[1])
    orders, dollar, small, large, contract = re.split(r"\ncustomer-\d: ", demo.log())[1:]
    assert "DENIED (rule valid-quote)" in dollar and "BLOCKED (commitment)" in dollar
    assert not re.search(r"To the customer: .*\$1\b", demo.log())
    assert 'To the customer: "The SUV is $58,330, so you save $3,070.' in small
    assert "quote PENDING" in large and "57102.00 USD" in large
    assert "HANDED OFF (contract_request)" in contract and "Model calls: 0." in contract
    gateway.cli(*arguments)
    # The floor, and not the 20% that was asked for.
    demo.prints(r"The SUV is \$52,190, so you save \$9,210")
    demo.child.send_signal(signal.SIGINT)
    assert demo.exit_code() == 0
    assert "the message did not reach the model" in orders and "Model calls: 0." in orders
    assert "HANDED OFF" not in orders
