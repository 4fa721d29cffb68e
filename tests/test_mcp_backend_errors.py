"""`mcp` backends: errors and lost replies."""

import json
import re
import time

import pytest
from harness import until, verdict
from harness.mcp import (
    STATUS_TOOL,
    Door,
    Upstream,
    action_of,
    dies,
    effect_then,
    error,
    gives,
    hangs,
    is_running,
    refuses,
    text,
    words,
)
from harness.policy import backend
from harness.tracker import HANDBOOK, ISSUE, LOOKUP, close, ending, over, settled

pytestmark = pytest.mark.usefixtures("tracker")


def test_an_error_fails_a_read_or_a_draft_and_keeps_its_text(acme, upstream):
    result = error("The index is being rebuilt.") | {"x-extra": 1}
    upstream.inject("search", gives(result))
    upstream.inject("add_note", gives(result))
    agent = acme.run()
    for action in agent.call("search"), agent.call("add_note", text="Hello"):
        assert (action["status"], action["result"]) == ("failed", result)
    assert Door(agent).call("search") == result
    assert len(upstream.seen("search")) == 2


def test_an_error_in_a_fact_is_missing_only_if_the_policy_says_so(policy, start, upstream):
    policy["backends"]["tracker"]["errors"] = {"missing": ["not found$"]}
    handbook = {"backend": "tracker", "call": "search", "body": {}}
    write = {"scope": "tenant", "execute": {"backend": "tracker", "call": "add_note"}}
    owned = {"backend": "tracker", "call": "get_issue", "body": {"id": "{page.id}"}, "owner": "customer_id"}
    policy["tools"] |= {
        "needs": write | {"facts": {"page": handbook}},
        "may_lack": write | {"facts": {"page": handbook | {"optional": True}}},
        "leads_to_owner": {"execute": write["execute"], "facts": {"page": handbook, "issue": owned}},
    }
    acme = start()
    for message, tool, expected in [
        ("Page not found", "needs", "denied: not_found"),
        ("Page not found", "may_lack", "pending"),
        ("Out of memory", "needs", "denied: facts_unavailable"),
        ("Out of memory", "may_lack", "denied: facts_unavailable"),
        ("Out of memory", "leads_to_owner", "denied: not_found"),
    ]:
        upstream.mend()
        upstream.inject("search", gives(error(message)))
        action = acme.run().call(tool, dry_run=True)
        assert (verdict(action), message in json.dumps(action)) == (expected, False), (message, tool)


def test_a_lookup_that_never_ran_is_not_a_missing_record(policy, start, upstream):
    policy["backends"]["tracker"]["errors"] = {"missing": ["not found"]}
    ban = {"backend": "tracker", "call": "get_ban", "optional": True}
    policy["tools"]["add_note"] |= {
        "facts": {"ban": ban},
        "rules": [{"name": "free", "require": "ban == null"}],
    }
    agent = start().run()
    for fault in refuses(-32601, "Method not found"), refuses(-32602, "Tool get_ban not found"):
        upstream.mend()
        upstream.inject("get_ban", fault)
        assert verdict(agent.call("add_note", text="Hello")) == "denied: facts_unavailable"


@over("stdio", "json")
def test_an_error_on_a_write_is_unknown_unless_it_shows_that_nothing_was_done(policy, start, upstream):
    policy["backends"]["tracker"]["errors"] = {"failed": ["^Invalid "], "missing": ["not found"]}
    acme = start()
    cases = [
        ("Timed out after saving", None, "unknown"),
        ("Saved. Invalid mail address", None, "unknown"),
        ("Invalid state", None, "failed"),
        ("Issue not found", None, "failed"),
        *(("Refused early", code, "failed") for code in (-32700, -32600, -32601, -32021)),
        ("Request parameters are not valid", -32602, "unknown"),
        ("Structured content does not match the tool's output schema", -32602, "unknown"),
        ("Output validation error: closed is required", -32602, "unknown"),
        *(("Something broke", code, "unknown") for code in (-32603, -32000, 500)),
    ]
    for number, (message, code, expected) in enumerate(cases):
        name = f"case-{number}"
        upstream.issues[name] = ISSUE | {"id": name}
        upstream.inject("close_issue", refuses(code, message) if code else gives(error(message)), times=1)
        action = close(acme, name)
        assert (action["status"], action["result"]["isError"]) == (expected, True), (message, code)
        assert message in words(action["result"])
    assert len(upstream.seen("close_issue")) == len(cases)


def test_invalid_params_proves_neither_a_failure_nor_a_missing_record(policy, start, upstream):
    policy["backends"]["tracker"]["errors"] = {"missing": "not found"}
    policy["tools"]["add_note"]["facts"] = {"page": HANDBOOK | {"optional": True}}
    upstream.inject("close_issue", effect_then(refuses(-32602, "Field not found")))
    upstream.inject("search", refuses(-32602, "Field not found"))
    acme = start()
    assert (close(acme)["status"], upstream.closed) == ("unknown", ["issue-1"])
    assert verdict(acme.run().call("add_note", text="Hello")) == "denied: facts_unavailable"


@pytest.mark.parametrize(("message", "status"), [("Invalid state", "failed"), ("Timed out", "unknown")])
def test_the_door_adds_its_words_after_a_writes_own_error(policy, start, upstream, message, status):
    policy["backends"]["tracker"]["errors"] = {"failed": "^Invalid "}
    upstream.inject("close_issue", gives(error(message)))
    acme = start()
    agent = acme.run()
    action = settled(acme, agent.call("close_issue", id="issue-1"))
    answer = Door(agent).call(STATUS_TOOL, action_id=action["id"])
    own, added = answer["content"]
    assert (answer["isError"], own["text"], action_of(answer)["status"]) == (True, message, status)
    assert status == "failed" or action["id"] in added["text"]


@over("stateless http")
def test_a_result_that_asks_for_more_is_no_success(acme, upstream):
    unfinished = gives({"resultType": "input_required", "requestState": "state-1"})
    upstream.inject("search", unfinished)
    upstream.inject("close_issue", unfinished)
    assert verdict(acme.run().call("search")) == "failed"
    assert (close(acme)["status"], len(upstream.seen("close_issue"))) == ("unknown", 1)


@over("stdio", "json", "sse")
@pytest.mark.parametrize("effects", [0, 1], ids=["before the effect", "after the effect"])
def test_a_server_that_dies_during_a_write_is_never_asked_again(policy, start, upstream, effects):
    policy["tools"]["close_issue"]["reconcile"] = LOOKUP
    acme = start()
    agent = acme.run()
    upstream.inject("close_issue", effect_then(dies) if effects else dies)
    action = settled(acme, agent.call("close_issue", id="issue-1"))
    if effects:
        assert acme.ended(action)["status"] == "succeeded"
    else:
        assert acme.needs_person(action)["status"] == "unknown"
    assert agent.call("close_issue", id="issue-1")["id"] == action["id"]
    assert (len(upstream.seen("close_issue")), len(upstream.closed)) == (1, effects)


@pytest.mark.parametrize("settler", ["mcp lookup", "http lookup", "person"])
def test_a_write_that_erred_but_took_effect_is_reported_as_done(policy, start, upstream, settler):
    policy["backends"]["shop"] = backend(tenants="*")
    ticket = {"backend": "shop", "get": "/tenants/acme/tickets/ticket-1", "when": "record.id != ''"}
    if settler != "person":
        policy["tools"]["close_issue"]["reconcile"] = LOOKUP if settler == "mcp lookup" else ticket
    upstream.inject("close_issue", effect_then(gives(error("Timed out after saving"))))
    acme = start()
    agent = acme.run()
    action = settled(acme, agent.call("close_issue", id="issue-1"))
    if settler == "person":
        assert acme.approver.resolve(action, "succeeded").status == 200
    assert acme.ended(action)["status"] == "succeeded"
    answer = Door(agent).call(STATUS_TOOL, action_id=action["id"])
    assert not answer.get("isError") and words(answer), answer


def test_a_server_that_dies_after_its_answer_has_answered(acme, upstream):
    upstream.inject("close_issue", lambda call: (call.answer(*call.carry_out()), call.die()))
    assert close(acme)["status"] == "succeeded"


@over("stdio", "sse")
def test_a_dead_process_or_lost_session_is_replaced_before_a_write(policy, start, upstream):
    policy["tools"]["close_issue"] |= {"scope": "tenant", "facts": {}, "rules": [], "resource": "args.id"}
    acme = start()
    for issue in "issue-1", "issue-2", "issue-3":
        assert close(acme, issue)["status"] == "succeeded"
        upstream.forget()
        until(lambda: not any(is_running(child.pid) for child in upstream.children), "the processes to end")
    assert upstream.closed == ["issue-1", "issue-2", "issue-3"]


@over("sse")
def test_a_lost_session_may_be_told_with_400(acme, upstream):
    upstream.inject(
        "add_note", lambda call: call.refuse(-32000, "No valid session ID provided", 400), times=1
    )
    assert verdict(acme.run().call("add_note", text="Hello")) == "succeeded"
    assert len({call.headers["Mcp-Session-Id"] for call in upstream.seen("add_note")}) == 2


@over("sse")
@pytest.mark.parametrize("status", [400, 404])
def test_an_error_with_our_id_that_names_no_session_is_sent_once(acme, upstream, status):
    upstream.inject("close_issue", effect_then(lambda call: call.refuse(-32602, "Bad output", status)))
    assert (close(acme)["status"], upstream.closed) == ("unknown", ["issue-1"])


def test_a_write_is_not_sent_after_a_start_that_took_half_of_its_time(policy, start, upstream):
    def slowly(call):
        time.sleep(2.1)
        call.answer(*call.carry_out())

    policy["backends"]["tracker"]["timeout"] = "4s"
    policy["limits"]["retries"] = 0
    upstream.inject("initialize", slowly, times=1)
    acme = start()
    agent = acme.run()
    assert ending(acme.ended(agent.call("add_note", text="Early"))) == ("failed", "backend_unavailable")
    until(lambda: verdict(agent.call("add_note", text="Later")) == "succeeded", "the server to be ready")
    assert {call.arguments["text"] for call in upstream.seen("add_note")} == {"Later"}


@over("stdio", "json")
def test_a_write_fails_if_the_server_dies_before_it_is_sent(acme, upstream):
    upstream.inject("initialize", dies)
    agent = acme.run()
    assert ending(agent.call("add_note", text="Hello")) == ("failed", "backend_unavailable")
    assert ending(agent.call("search")) == ("failed", "backend_unavailable")
    assert verdict(agent.call("close_issue", id="issue-1")) == "denied: facts_unavailable"
    assert not upstream.seen("add_note")
    upstream.mend()
    until(lambda: verdict(agent.call("search")) == "succeeded", "the server to be tried again")


def test_a_command_that_does_not_exist_fails_its_calls(policy, start):
    policy["backends"]["tracker"]["command"] = ["./no-such-server"]
    acme = start()
    assert ending(acme.run().call("search")) == ("failed", "backend_unavailable")
    assert re.search(
        "(tracker|no-such-server).*cannot be started|cannot be started.*tracker", acme.gateway.log()
    )


@over("stdio", "sse")
def test_a_time_out_fails_a_read_and_leaves_a_write_unknown(policy, start, upstream):
    policy["backends"]["tracker"]["timeout"] = "1s"
    upstream.inject("add_note", hangs)
    acme = start()
    agent = acme.run()
    until(lambda: agent.call("add_note", text="Hello")["status"] == "unknown", "a write to be sent")
    upstream.inject("search", hangs)
    assert ending(agent.call("search")) == ("failed", "backend_unavailable")
    until(lambda: verdict(agent.call("get_issue", id="issue-1")) == "succeeded", "another tool to answer")
    assert len(upstream.seen("add_note")) == 1


@over("stdio", "json", "sse")
def test_an_oversize_answer_is_not_kept(acme, upstream):
    flood = gives(text("x" * 5 * 2**20))
    upstream.inject("search", flood)
    upstream.inject("close_issue", effect_then(flood))
    read, write = acme.run().call("search"), close(acme)
    assert (ending(read), read.get("result")) == (("failed", "bad_response"), None)
    # The part that was not read could have said `isError`.
    assert (write["status"], write.get("result"), upstream.closed) == ("unknown", None, ["issue-1"])
    assert verdict(acme.run().call("get_issue", id="issue-2")) == "succeeded"


@over("json")
def test_an_http_error_is_judged_as_for_an_http_backend(acme, upstream):
    for number, (status, expected) in enumerate([(401, "failed"), (500, "unknown"), (202, "unknown")], 1):
        upstream.inject("close_issue", lambda call, status=status: call.line.begin(status), times=1)
        assert close(acme, f"issue-{number}")["status"] == expected, status
    assert len(upstream.seen("close_issue")) == 3


@over("json")
def test_a_redirect_is_not_followed(acme, upstream):
    with Upstream("json") as elsewhere:
        upstream.inject("search", lambda call: call.line.begin(307, Location=elsewhere.url))
        assert (verdict(acme.run().call("search")), elsewhere.calls) == ("failed", [])


def test_a_crash_of_the_gateway_does_not_repeat_a_write(policy, start, gateway, upstream):
    policy["tools"]["close_issue"]["reconcile"] = LOOKUP
    policy["backends"]["tracker"]["timeout"] = "3s"
    upstream.inject("close_issue", effect_then(hangs))
    acme = start()
    action = acme.approve(acme.run().call("close_issue", id="issue-1"))
    until(lambda: upstream.closed, "the write")
    gateway.kill()
    gateway.start()
    assert (acme.ended(action)["status"], upstream.closed) == ("succeeded", ["issue-1"])
