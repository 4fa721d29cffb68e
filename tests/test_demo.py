"""The demo needs nothing, shows each stop, and leaves a refund to approve."""

import shlex
import signal

import pytest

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
    assert "Refunds paid: 1." in story
    assert list(gateway.folder.iterdir()) == []


def test_the_waiting_refund_is_paid_by_the_command_that_is_printed(gateway):
    demo = gateway.spawn(*DEMO)
    _program, *arguments = shlex.split(demo.prints(r"(.* approvals approve .*)\n")[1])
    assert "249.00 USD" in demo.log()
    assert "Refunds paid: 2." not in demo.log()
    gateway.cli(*arguments)
    demo.prints(r"succeeded.*Refunds paid: 2\.")
    demo.child.send_signal(signal.SIGINT)
    assert demo.exit_code() == 0
