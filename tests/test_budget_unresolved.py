"""A call that may have been billed keeps its reservation until something settles it."""

import signal

import pytest
from harness import (
    CENT,
    CHAT,
    MESSAGES,
    PROTOCOLS,
    RESPONSES,
    Hold,
    Tokens,
    answered,
    at_once,
    problem,
    refusal,
    until,
)

pytestmark = pytest.mark.usefixtures("provider")


def lose_reply(acme, provider, agent, protocol=CHAT):
    provider.next(cut="break")
    return acme.record(agent.ask(protocol), "unresolved")


def settle(client, record, cost):
    return client.send("POST", f"/v1/usage/{record['id']}/settle", {"cost_micros": cost})


def test_an_answer_that_does_not_tell_the_cost_leaves_it_unresolved(acme, provider):
    page = b"<html>A mock proxy gave up.</html>"
    for protocol in PROTOCOLS:
        for reply, stream, status in [
            ({"has_usage": False}, False, 200),
            ({"has_usage": False}, True, 200),
            ({"raw": (200, {"usage": {"prompt_tokens": -5, "input_tokens": "many"}})}, False, 200),
            *(
                ({"raw": (code, page, {"Content-Type": "text/html"})}, False, code)
                for code in (502, 504, 520, 524)
            ),
        ]:
            provider.next(**reply)
            response = acme.agent.ask(protocol, stream=stream)
            assert (response.status, acme.record(response)["status"]) == (status, "unresolved"), (
                protocol,
                reply,
            )
            assert stream or response.text.encode() == provider.requests[-1].answer


def test_a_broken_connection_is_unresolved_and_not_tried_again(acme, provider):
    for protocol in PROTOCOLS:
        for reply in ({"cut": "break"}, {"raw": (200, b'{"id": "re', {"Content-Length": 500})}):
            provider.next(**reply)
            response = acme.agent.ask(protocol)
            assert refusal(protocol, response) == (502, "reply_lost")
            assert acme.record(response)["status"] == "unresolved"
    assert len(provider.requests) == 6


def test_a_silent_provider_times_out_as_unresolved(policy, start, provider):
    policy["providers"]["openai"]["timeout"] = "1s"
    acme, hold = start(), Hold()
    provider.always(hold=hold)
    calls = [acme.agent.begin(stream=stream) for stream in (False, True)]
    with hold:
        plain, streamed = (call.finish() for call in calls)
    assert refusal(CHAT, plain) == (504, "reply_lost")
    assert "reply_lost" in streamed.text
    assert acme.record(plain)["status"] == acme.record(streamed)["status"] == "unresolved"


def test_a_lookup_settles_a_response_whose_id_had_arrived(policy, start, provider):
    policy["tenants"] = {"acme": {"providers": {"openai": {"key": "acme-credential"}}}}
    acme = start()
    agent, hold = acme.run(), provider.hold(cut="break", tokens=Tokens(100, 100))
    call = agent.begin(RESPONSES, stream=True)
    with hold:
        call.read_to("answer.")
    response = call.finish()
    provider.await_lookups(1)
    assert acme.record(response)["status"] == "unresolved"

    provider.answers_lookups = True
    record = acme.record(response, "settled")
    assert (record["settled_by"], record["tokens"]["output"], acme.spending(agent)) == (
        "lookup",
        100,
        (600, 0),
    )
    asked = {(seen.path, seen.headers["Authorization"]) for seen in provider.lookups}
    assert (asked, len(provider.requests)) == ({("/v1/responses/resp_1", "Bearer acme-credential")}, 1)


def test_an_admin_settles_it_once_and_frees_the_rest(policy, start, provider):
    policy["limits"] = {"run": {"spend": "0.01 USD"}, "budget_wait": "50ms"}
    acme = start()
    agent = acme.run()
    record = lose_reply(acme, provider, agent)
    assert acme.usage(status="unresolved") == [record]
    assert acme.spending(agent) == (0, record["reserved_micros"])
    assert answered(CHAT, agent.ask()) == "budget"

    answers = at_once(lambda _: settle(acme.admin, record, 1234).status, range(4))
    assert sorted(answers) == [200, 409, 409, 409]
    assert [(each["status"], each["settled_by"]) for each in acme.usage()] == [("settled", "admin")]
    assert (acme.spending(agent), acme.usage(status="unresolved")) == ((1234, 0), [])
    assert answered(CHAT, agent.ask()) == "ok"


def test_only_an_unresolved_record_is_settled_by_hand(acme, provider):
    provider.next(raw=(400, {"error": {"message": "The mock refuses."}}))
    acme.record(acme.agent.ask())
    acme.record(acme.agent.ask())
    hold = provider.hold()
    call = acme.agent.begin()
    with hold:
        records = acme.usage()
        assert [record["status"] for record in records] == ["reserved", "settled", "released"]
        assert {problem(settle(acme.admin, record, 0))[0] for record in records} == {409}
        assert acme.usage() == records
    call.finish()


def test_only_its_tenants_admin_settles_it_and_only_with_a_cost(acme, globex, provider):
    agent = acme.run()
    record = lose_reply(acme, provider, agent)
    assert problem(settle(globex.admin, record, 0)) == (404, "not_found")
    for outsider in (agent, acme.agent, acme.app, acme.approver):
        assert problem(settle(outsider, record, 0)) == (403, "forbidden")
    for cost in (-1, 1.5, "1", None, 2**64):
        assert problem(settle(acme.admin, record, cost)) == (400, "invalid_request"), cost
    assert (acme.usage(), globex.usage()) == ([record], [])


def test_the_command_lists_and_settles_them(acme, gateway, globex, provider):
    record, other = lose_reply(acme, provider, acme.agent), acme.record(acme.agent.ask())
    listed = gateway.cli("usage", "unresolved", *acme.place).stdout
    assert record["id"] in listed and other["id"] not in listed
    gateway.cli("usage", "settle", record["id"], *globex.place, "--cost-micros", 0, succeeds=False)
    gateway.cli("usage", "settle", record["id"], *acme.place, "--cost-micros", 11_000)
    gateway.cli("usage", "settle", record["id"], *acme.place, "--cost-micros", 0, succeeds=False)
    settled = acme.usage()[1]
    assert (settled["cost_micros"], settled["settled_by"], settled["overrun"]) == (11_000, "admin", True)


def test_a_kill_leaves_calls_in_flight_unresolved_and_held(acme, gateway, provider):
    agent, hold = acme.run(), Hold()
    acme.record(agent.ask())
    provider.always(hold=hold)
    calls = [agent.begin(protocol) for protocol in PROTOCOLS]
    with hold:
        until(lambda: len(provider.requests) == 4, "the calls to be at the provider")
        gateway.kill()
    gateway.start()
    spent, held = acme.spending(agent)
    lost = acme.usage(status="unresolved")
    assert (spent, len(lost), len(provider.requests)) == (CENT, len(calls), 4)
    assert held == sum(record["reserved_micros"] for record in lost) > 3 * CENT
    gateway.cli("audit", "verify", "--db", gateway.database)


def test_sigterm_lets_a_stream_finish_and_settle(acme, gateway, provider):
    hold = provider.hold()
    call = acme.agent.begin(MESSAGES, stream=True)
    with hold:
        gateway.signal(signal.SIGTERM)
        gateway.all_print("stopping")
    response = call.finish()
    assert response.text.encode() == provider.requests[0].answer
    assert {server.exit_code() for server in gateway.servers} == {0}
    gateway.start()
    assert acme.record(response)["cost_micros"] == CENT
