"""Customers' text and secrets stay out of logs and events, and retention erases the rest."""

import pytest
from harness import SHOP_TOKEN, Agent, Client, faults, until, verdict

MARKER = "zq7marker"


def spread_marker(acme, shop):
    """Puts the marker wherever text can enter one run, and ends the run. Returns its actions."""
    shop.add_ticket("ticket-1", text=MARKER)
    agent = acme.run(request=MARKER, attributes={MARKER: MARKER})
    actions = [agent.read(), agent.call(MARKER), agent.read(MARKER), agent.refund(**{MARKER: 1})]
    actions.append(acme.carry_out(agent.refund(reason=f"{MARKER} " * 2000)))
    actions.append(acme.approver.reject(agent.mail(MARKER), MARKER).json)
    shop.inject("POST *", faults.answer(400, {"error": MARKER}, {"X-Request-Id": f"{MARKER} says"}), times=1)
    actions.append(acme.carry_out(agent.mail("refused")))
    shop.inject("POST *", faults.answer(500, MARKER.encode()), times=1)
    lost = acme.approve(agent.mail("lost"))
    acme.reaches(lost, "unknown")
    actions.append(acme.approver.resolve(lost, "succeeded", MARKER).json)
    acme.app.post(f"/v1/runs/{agent.run}/finish")
    return actions


def test_no_text_and_no_secret_reaches_logs_or_events(acme, gateway, shop):
    spread_marker(acme, shop)
    agent, key = acme.run(MARKER, thread=MARKER), acme.member("agent-1", "agent")
    agent.send("POST", "/v1/actions", MARKER.encode())
    agent.send("GET", f"/{MARKER}?{MARKER}")
    Client(gateway, MARKER).send("GET", "/v1/runs")
    Agent(gateway, key.credential, {"X-Checkrein-Run": MARKER}).call("list_mail")
    gateway.stop()
    written = acme.export() + gateway.log()
    assert "action.rejected" in written
    for secret in (
        MARKER,
        SHOP_TOKEN,
        *(c.credential for c in (acme.admin, acme.app, acme.approver, agent, key)),
    ):
        assert secret not in written


def test_a_reads_result_cannot_be_read_again(acme, shop):
    shop.add_ticket("ticket-1", text=MARKER)
    action = acme.run().read()
    assert action["result"]["text"] == MARKER
    assert MARKER not in repr(acme.ended(action))


@pytest.mark.sqlite_only
def test_the_files_hold_no_reads_result_no_backend_credential_and_no_signing_key(acme, gateway, shop):
    shop.add_ticket("ticket-1", text=MARKER)
    agent = acme.run()
    agent.read()
    acme.carry_out(agent.refund())
    gateway.stop()
    key_file = gateway.folder / "ledger.db.signing-key"
    signing_key = key_file.read_text().strip()
    key_file.unlink()
    for secret in (MARKER, SHOP_TOKEN, signing_key):
        assert secret.encode() not in gateway.database_bytes()


def test_retention_erases_what_has_ended_and_keeps_the_chain(acme, gateway, policy, shop):
    waiting = acme.run().refund(5, "payment-2", reason="still needed")
    actions = spread_marker(acme, shop)

    def readable():
        return repr([*map(acme.action, actions), acme.app.get(f"/v1/runs/{actions[0]['run']}")])

    assert MARKER in readable()
    export = acme.export()
    gateway.reload(policy | {"retention": "200ms"})
    until(lambda: MARKER not in readable(), "the text to be erased")

    for action in actions:
        kept = acme.action(action)
        assert (kept["status"], kept["hash"]) == (action["status"], action["hash"])
    assert acme.export().startswith(export)
    gateway.cli("audit", "verify", "--db", gateway.database)
    assert verdict(acme.carry_out(waiting)) == "succeeded"
    assert shop.writes[-1].body["reason"] == "still needed"


@pytest.mark.sqlite_only
def test_retention_erases_the_text_from_the_files_of_a_running_gateway(acme, gateway, policy, shop):
    spread_marker(acme, shop)
    assert MARKER.encode() in gateway.database_bytes()
    gateway.reload(policy | {"retention": "200ms"})
    until(lambda: MARKER.encode() not in gateway.database_bytes(), "the text to leave the files")
