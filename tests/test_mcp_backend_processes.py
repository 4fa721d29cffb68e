"""`mcp` backends: the server's processes and sessions, from `check` to reloads and stops."""

import os
import shlex
import signal

import pytest
from harness import Tenant, until, verdict
from harness.mcp import (
    STATUS_TOOL,
    TRACKER_TOKEN,
    Door,
    Upstream,
    is_running,
    tracker_policy,
)
from harness.tracker import ending, over

pytestmark = pytest.mark.usefixtures("tracker")


def test_the_child_gets_its_own_environment_and_the_policys_folder(policy, gateway, upstream):
    gateway.environment |= {"OTHER_SECRET": "not for the child", "LANG": "C.UTF-8", "TMPDIR": "/tmp"}
    policy["backends"]["tracker"]["command"] = [*upstream.command, "two words", "$HOME; *"]
    gateway.policy_file = gateway.folder / "policies" / "checkrein.yaml"
    gateway.policy_file.parent.mkdir()
    gateway.write_policy(policy)
    gateway.start()
    assert verdict(Tenant(gateway, "acme").run().call("search")) == "succeeded"
    child = upstream.seen("search")[0].child
    passed = {"PATH", "HOME", "USER", "LOGNAME", "LANG", "TMPDIR"} & gateway.environment.keys()
    assert child.environment == {name: gateway.environment[name] for name in passed} | {
        "API_TOKEN": TRACKER_TOKEN
    }
    assert (child.folder, child.arguments) == (str(gateway.policy_file.parent), ["two words", "$HOME; *"])
    assert "a line on the server's stderr" not in gateway.log()


def test_tenants_that_are_told_apart_have_their_own_processes(policy, start, gateway, upstream):
    del policy["backends"]["tracker"]["tenants"]
    policy["backends"]["tracker"]["env"]["SPACE"] = "space-{tenant}"
    policy["tenants"] = {"initech": {"backends": {"tracker": {"env": {"API_TOKEN": "initech-credential"}}}}}
    tenants = start(), Tenant(gateway, "globex"), Tenant(gateway, "initech")
    for tenant in tenants * 3:
        assert verdict(tenant.run().call("search")) == "succeeded"
        given = upstream.seen("search")[-1].child.environment
        token = "initech-credential" if tenant.name == "initech" else TRACKER_TOKEN
        assert (given["SPACE"], given["API_TOKEN"]) == (f"space-{tenant.name}", token)
    assert len(upstream.children) <= 3 * gateway.size


@over("stdio", "sse")
def test_a_backend_that_cannot_tell_tenants_apart_serves_only_the_default(policy, start, gateway):
    del policy["backends"]["tracker"]["tenants"]
    agent = start().run()
    assert (verdict(agent.call("search")), list(Door(agent).tools())) == (
        "denied: unknown_tool",
        [STATUS_TOOL],
    )
    assert verdict(Tenant(gateway, "default").run().call("search")) == "succeeded"


@over("sse")
def test_tenants_with_their_own_headers_or_address_share_no_session(policy, start, gateway, upstream):
    with Upstream("json") as other:
        policy["backends"]["tracker"]["headers"]["X-Space"] = "{tenant}"
        policy["tenants"] = {"initech": {"backends": {"tracker": {"url": other.url}}}}
        for tenant in start(), Tenant(gateway, "globex"), Tenant(gateway, "initech"):
            assert verdict(tenant.run().call("search")) == "succeeded"
    first, second = (call.headers for call in upstream.seen("search"))
    [third] = (call.headers for call in other.seen("search"))
    assert [each["X-Space"] for each in (first, second, third)] == ["acme", "globex", "initech"]
    assert first["Mcp-Session-Id"] != second["Mcp-Session-Id"]


@pytest.mark.parametrize("wrapped", [False, True], ids=["child", "grandchild"])
def test_no_process_is_left_after_the_gateway_stops(policy, start, gateway, upstream, wrapped):
    upstream.ignores_end_of_input = True
    if wrapped:
        policy["backends"]["tracker"]["command"] = ["sh", "-c", f"{shlex.join(upstream.command)}; true"]
    assert verdict(start().run().call("search")) == "succeeded"
    gateway.stop()
    until(lambda: not any(is_running(child.pid) for child in upstream.children), "the processes to end")


@over("sse")
def test_no_session_is_left_after_the_gateway_stops(acme, gateway, upstream):
    assert verdict(acme.run().call("search")) == "succeeded" and upstream.sessions
    gateway.stop()
    assert not upstream.sessions


def test_a_stop_lets_a_write_finish(acme, gateway, upstream):
    gate = upstream.hold("close_issue")
    action = acme.approve(acme.run().call("close_issue", id="issue-1"))
    with gate:
        gateway.signal(signal.SIGTERM)
        gateway.all_print("stopping")
    assert [server.exit_code() for server in gateway.servers] == [0] * gateway.size
    gateway.start()
    assert acme.status(action) == "succeeded"


def test_a_reload_replaces_a_process_only_if_its_backend_changed(acme, gateway, policy, upstream):
    def serving():
        agent = acme.run()
        for _ in range(gateway.size):
            assert verdict(agent.call("search")) == "succeeded"
        return {call.child.pid for call in upstream.seen("search")[-gateway.size :]}

    first = serving()
    policy["tools"]["search"]["description"] = "Search it."
    gateway.reload(policy)
    assert serving() == first
    policy["backends"]["tracker"]["env"]["MODE"] = "new"
    gateway.reload(policy)
    assert not serving() & first
    until(lambda: not any(map(is_running, first)), "the old processes to end")


def test_a_reload_ends_a_process_whose_input_is_full(policy, start, gateway, upstream):
    policy["backends"]["tracker"]["timeout"] = "1s"
    agent = start().run()
    until(
        lambda: (
            agent.call("search") and len({call.child.pid for call in upstream.seen("search")}) == gateway.size
        ),
        "every process to start",
    )
    stuck = [child.pid for child in upstream.children]
    try:
        for pid in stuck:
            os.kill(pid, signal.SIGSTOP)
        for _ in stuck:
            assert ending(agent.call("get_issue", id="x" * 200_000)) == ("failed", "backend_unavailable")
        policy["backends"]["tracker"]["env"]["MODE"] = "new"
        gateway.reload(policy)
        until(lambda: not any(map(is_running, stuck)), "the stuck processes to end")
    finally:
        for pid in filter(is_running, stuck):
            os.kill(pid, signal.SIGCONT)


def test_a_changed_command_denies_what_was_waiting(acme, gateway, policy, upstream):
    action = acme.run().call("close_issue", id="issue-1")
    policy["backends"]["tracker"]["command"] = [*upstream.command, "--production"]
    gateway.reload(policy)
    assert (verdict(acme.carry_out(action)), upstream.closed) == ("denied: changed", [])


def test_check_explains_a_wrong_backend_and_starts_nothing(gateway, upstream):
    for keys, tool, named in [
        ({"idempotent": True}, {}, "idempotent"),
        ({"url": upstream.url}, {}, "url"),
        ({"command": []}, {}, "command"),
        ({"headers": {"X-Space": "a"}}, {}, "headers"),
        ({"errors": {"failed": ["(unclosed"]}}, {}, "unclosed"),
        ({"pins": "absent.json"}, {}, "absent.json"),
        ({}, {"execute": {"backend": "tracker", "post": "/close"}}, "call"),
        ({}, {"reconcile": {"backend": "tracker", "call": "get_issue"}}, "when"),
    ]:
        policy = tracker_policy(upstream)
        policy["backends"]["tracker"] |= keys
        policy["tools"]["close_issue"] |= tool
        gateway.write_policy(policy)
        assert named in gateway.cli("check", succeeds=False).stderr, (keys, tool)
    gateway.write_policy(tracker_policy(upstream))
    assert "close_issue" in gateway.cli("check").stdout
    assert not upstream.children
