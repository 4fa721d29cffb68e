"""The commands. `audit` and `demo` have files of their own."""

import json

import pytest
from harness import Agent, Client, faults, verdict


def command_of(client, name):
    """Runs the command `name` against the gateway with the client's key."""

    def run(*arguments, succeeds=True):
        connection = {"CHECKREIN_URL": client.gateway.url(), "CHECKREIN_KEY": client.credential}
        return client.gateway.cli(name, *arguments, succeeds=succeeds, environment=connection)

    return run


def test_check_prints_who_decides_and_the_most_money_in_a_day(gateway, policy):
    policy["backends"]["bank"]["caps"] = [{"max": "700 USD", "per": "day"}]
    allowance = {"count": 9, "amount": "30 USD"}
    policy["tools"]["refund"]["exception"] = {"name": "any", "when": "true", "per_day": allowance}
    gateway.write_policy(policy)
    done = gateway.cli("check")
    rows = {line.split()[0]: line for line in done.stdout.splitlines() if line}
    for words in ("approver", "700.00 USD", "30.00 USD"):
        assert words in rows["refund"]
    assert "the rules" in rows["get_ticket"]
    assert done.stderr == ""
    assert {tool["tool"] for tool in gateway.cli_json("check")["tools"]} == policy["tools"].keys()


@pytest.mark.parametrize(
    ("right", "wrong", "suggestion"),
    [
        ("args.amount_minor <=", "args.amount_miner <=", "amount_minor"),
        ("payment.invoiced_minor", "paymnet.invoiced_minor", "payment"),
        ('"reconcile"', '"reconsile"', "reconcile"),
        ('"backend": "bank"', '"backend": "bnak"', "bank"),
        ('"effect": "draft"', '"effect": "draff"', "draft"),
    ],
)
def test_check_points_at_a_mistake_and_suggests_the_name(gateway, policy, right, wrong, suggestion):
    text = json.dumps(policy, indent=2).replace(right, wrong)
    gateway.write_policy(text)
    line = text[: text.index(wrong)].count("\n") + 1
    done = gateway.cli("check", "--policy", "checkrein.yaml", succeeds=False)
    assert done.stdout == ""
    for part in (f"checkrein.yaml:{line}:", "^^^", f"`{suggestion}`?"):
        assert part in done.stderr


@pytest.mark.parametrize(
    ("tool", "change", "hint"),
    [
        ("get_ticket", {"execute": {"backend": "shop", "get": "/{tenant}"}}, "scope: tenant"),
        ("sign_in", {"identifies": {"subject": "customer_id"}}, "unverified: true"),
        ("refund", {"exception": {"name": "any", "when": "true"}}, "per_day"),
        ("save_draft", {"arguments": {"$ref": "${SHOP_URL}/schema.json"}}, "$ref"),
    ],
    ids=["no owner", "no proof", "no allowance", "remote schema"],
)
def test_check_refuses_an_unsafe_tool(gateway, policy, shop, tool, change, hint):
    policy["tools"][tool] |= change
    gateway.write_policy(policy)
    assert hint in gateway.cli("check", succeeds=False).stderr
    assert shop.requests == []


def test_a_key_made_before_the_first_start_works(gateway, start):
    place = ["--db", gateway.database, "--tenant", "acme"]
    made = gateway.cli("keys", "create", *place, "--user", "member-1", "--role", "app", "--role", "admin")
    [key] = made.stdout.splitlines()
    start()
    assert {"user": "member-1", "roles": ["admin", "app"]} in Client(gateway, key).items("/v1/members")


def test_keys_are_listed_and_revoked_beside_a_running_gateway(acme, gateway):
    assert acme.app.send("GET", "/v1/runs").status == 200
    [key] = [key for key in gateway.cli_json("keys", "list", *acme.place) if key["user"] == "app-1"]
    table = gateway.cli("keys", "list", *acme.place).stdout
    assert key["id"] in table
    assert acme.app.credential not in table
    gateway.cli("keys", "revoke", "--db", gateway.database, "--tenant", "globex", key["id"], succeeds=False)
    gateway.cli("keys", "revoke", *acme.place, key["id"])
    assert acme.app.send("GET", "/v1/runs").status == 401
    assert "--role" in gateway.cli("keys", "create", *acme.place, "--user", "new-1", succeeds=False).stderr


def test_members_gain_and_lose_roles_beside_a_running_gateway(acme, gateway):
    member, change = acme.member("member-1", "viewer"), [*acme.place, "--user", "member-1", "--role", "app"]
    gateway.cli("members", "grant", *change)
    assert member.send("POST", "/v1/runs").status == 200
    assert {"user": "member-1", "roles": ["app", "viewer"]} in gateway.cli_json(
        "members", "list", *acme.place
    )
    gateway.cli("members", "revoke", *change)
    assert member.send("POST", "/v1/runs").status == 403


def test_approvals_lists_shows_and_approves_only_with_the_hash(acme, shop):
    approvals, action = command_of(acme.approver, "approvals"), acme.run().refund(1234)
    assert action["id"] in approvals().stdout
    card = approvals("show", action["id"]).stdout
    for part in ("12.34 USD", "customer-1", "/tenants/acme/refunds", action["hash"]):
        assert part in card

    assert "--hash" in approvals("approve", action["id"], succeeds=False).stderr
    assert "409" in approvals("approve", action["id"], "--hash", "0" * 64, succeeds=False).stderr
    assert acme.status(action) == "pending"
    approvals("approve", action["id"], "--hash", action["hash"])
    assert (verdict(acme.ended(action)), shop.paid_out) == ("succeeded", 1234)
    assert json.loads(approvals("list", "--json").stdout) == []


def test_approvals_rejects_and_resolves(acme, shop):
    approvals, agent = command_of(acme.approver, "approvals"), acme.run()
    unwanted, lost = agent.refund(), agent.mail()
    approvals("reject", unwanted["id"], "--note", "Too much.")
    assert (acme.status(unwanted), acme.action(unwanted)["note"]) == ("rejected", "Too much.")
    shop.inject("POST *", faults.drop_reply)
    acme.reaches(acme.approve(lost), "unknown")
    assert lost["id"] in approvals("list").stdout
    approvals("resolve", lost["id"], "--outcome", "succeeded")
    assert acme.status(lost) == "succeeded"


def test_a_models_text_cannot_redraw_the_approvers_terminal(acme):
    action = acme.run().refund(reason="\x1b[2J\x9b2J\u202e\rfine\nAmount  0.01 USD")
    card = command_of(acme.approver, "approvals")("show", action["id"]).stdout
    assert not set(card) & set("\x1b\x9b\u202e")
    assert sum(line.lstrip().startswith("Amount") for line in card.splitlines()) == 1


@pytest.mark.parametrize(("verb", "status"), [("finish", "pending"), ("cancel", "cancelled")])
def test_runs_are_started_shown_and_ended(acme, gateway, verb, status):
    runs = command_of(acme.app, "runs")
    action = Agent(gateway, runs("start", "--subject", "customer-1").stdout.strip()).refund()
    assert [run["id"] for run in json.loads(runs("list", "--json").stdout)] == [action["run"]]
    assert "action.pending" in runs("show", action["run"]).stdout
    assert verb in json.loads(runs(verb, action["run"], "--json").stdout)["status"]
    assert acme.status(action) == status


def test_errors_go_to_standard_error_and_say_what_is_wrong(acme, gateway):
    for arguments, words in [
        (["runs", "--url", gateway.url()], "CHECKREIN_KEY"),
        (["approvals", "--url", gateway.url(), "--key", "wrong"], "401"),
        (["check", "--policy", "absent.yaml"], "absent.yaml"),
        (["audit", "export", "--db", gateway.database, "--tenant", "nobody"], "tenant"),
        (["serve", "--db", gateway.database, "--listen", f"127.0.0.1:{gateway.port()}"], "cannot listen"),
    ]:
        done = gateway.cli(*arguments, succeeds=False)
        assert (done.stdout, words in done.stderr) == ("", True), done.stderr
