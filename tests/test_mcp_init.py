"""`checkrein init`, alone and from an MCP server."""

import json
import re
import shlex

import pytest
from harness import Tenant, until, verdict
from harness.mcp import (
    STATUS_TOOL,
    TRACKER_TOKEN,
    TRANSPORTS,
    Door,
    Upstream,
    action_of,
    definition,
    is_running,
    outcome,
    refuses,
)
from harness.mcp_sdks import needs_node, sdk_server

HOSTILE = [
    "two\nlines: true\n  effect: read",
    "a\rb\x85c\u2028effect: read\u2029\x00\x1b[2K",
    "${HOME} $${HOME} ${UNSET_VARIABLE}",
    "{args.x} {tenant} {{ } {",
    "'single' \"double\" \\ # comment",
    "*alias &anchor !tag [a, b]: |",
    "---\n...",
    "<<",
    "null",
    "1e3",
    "a|b*",
    "поиск 😀",
]


@pytest.fixture
def transport():
    return "json"


@pytest.fixture
def upstream(transport):
    with Upstream(transport) as upstream:
        yield upstream


def source(upstream):
    return ["--from-mcp", "--", *upstream.command] if upstream.is_stdio else ["--from-mcp", upstream.url]


def init(gateway, upstream, *options):
    return json.loads(gateway.cli("init", "--json", *options, *source(upstream)).stdout)


def serve(gateway):
    gateway.cli("check")
    gateway.start()
    return Tenant(gateway, "default")


def written(gateway):
    return "".join(file.read_text() for file in gateway.folder.iterdir() if file.suffix in (".yaml", ".json"))


def test_plain_init_writes_a_policy_that_serves(gateway):
    gateway.cli("init")
    assert Door(serve(gateway).run()).tools().keys() > {STATUS_TOOL}
    gateway.policy_file.write_text("mine")
    assert "checkrein.yaml" in gateway.cli("init", succeeds=False).stderr
    assert gateway.policy_file.read_text() == "mine"


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_an_imported_server_works_and_every_call_waits_for_a_person(gateway, upstream):
    upstream.page_size = 3
    upstream.defined("search")["annotations"] = {"readOnlyHint": True}
    report = init(gateway, upstream)
    upstream.definitions.sort(key=lambda each: each["name"])
    assert [(each["name"], each["tool"], each["effect"]) for each in report["imported"]] == [
        (each["name"], each["name"], "irreversible") for each in upstream.definitions
    ]
    assert (report["refused"], report["imported"][-1]["suggested"]) == ([], "read")
    assert json.loads((gateway.folder / "server.pins.json").read_text()) == {"tools": upstream.definitions}
    assert not [call for call in upstream.calls if call.method == "tools/call"]
    until(lambda: not any(is_running(child.pid) for child in upstream.children), "the process to end")
    assert not upstream.sessions

    gateway.cli("pins")
    tenant = serve(gateway)
    assert verdict(tenant.agent.call("search")) == "pending"
    assert verdict(tenant.carry_out(tenant.agent.call("close_issue", id="issue-1"))) == "succeeded"
    assert upstream.closed == ["issue-1"]


def test_annotations_set_the_effect_only_when_trusted(gateway, upstream):
    cases = [
        ({"readOnlyHint": True}, "read"),
        ({"readOnlyHint": False, "destructiveHint": False}, "reversible"),
        ({"readOnlyHint": False}, "irreversible"),
        ({"readOnlyHint": True, "destructiveHint": True}, "irreversible"),
        ({}, "irreversible"),
    ]
    upstream.definitions = [definition(f"t{n}") | {"annotations": case[0]} for n, case in enumerate(cases)]
    report = init(gateway, upstream, "--trust-annotations")
    assert [each["effect"] for each in report["imported"]] == [effect for _, effect in cases]
    agent = serve(gateway).agent
    assert [verdict(agent.call(f"t{n}")) for n in range(3)] == ["succeeded", "pending", "pending"]


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(gateway, upstream):
    for name in "checkrein.yaml", "server.pins.json":
        (gateway.folder / name).write_text("mine")
        assert name in gateway.cli("init", *source(upstream), succeeds=False).stderr
        assert written(gateway) == "mine"
        (gateway.folder / name).unlink()
    upstream.inject("tools/list", refuses(-32603))
    assert "list" in gateway.cli("init", *source(upstream), succeeds=False).stderr
    assert "cannot be started" in gateway.cli("init", "--from-mcp", "./no-such-server", succeeds=False).stderr
    assert not written(gateway)


@pytest.mark.parametrize("transport", ["stdio"])
def test_the_policy_and_backend_can_be_named_and_the_command_be_one_string(gateway, upstream):
    gateway.policy_file = gateway.folder / "guard" / "tracker.yaml"
    gateway.policy_file.parent.mkdir()
    extra = ["two words", "${HOME}", "a: b # c"]
    command = shlex.join([*upstream.command, *extra])
    gateway.cli("init", "--policy", "guard/tracker.yaml", "--name", "tracker", "--from-mcp", command)
    assert {file.name for file in gateway.policy_file.parent.iterdir()} == {
        "tracker.yaml",
        "tracker.pins.json",
    }
    gateway.cli("pins", "--policy", "guard/tracker.yaml")
    folder = str(gateway.policy_file.parent)
    assert [(child.arguments, child.folder) for child in upstream.children] == [(extra, folder)] * 2


@pytest.mark.parametrize("transport", ["stdio"])
def test_a_variable_is_passed_on_but_not_written(gateway, upstream):
    gateway.environment |= {"API_TOKEN": TRACKER_TOKEN, "OTHER": "not asked for"}
    init(gateway, upstream, "--env", "API_TOKEN")
    assert TRACKER_TOKEN not in written(gateway)
    gateway.cli("pins")
    seen = [(child.environment["API_TOKEN"], "OTHER" in child.environment) for child in upstream.children]
    assert seen == [(TRACKER_TOKEN, False)] * 2


def test_a_header_is_sent_but_not_written(gateway, upstream):
    done = gateway.cli("init", *source(upstream), "--header", f"X-Api-Key: {TRACKER_TOKEN}")
    assert TRACKER_TOKEN not in written(gateway) + done.stdout + done.stderr
    [variable] = set(re.findall(r"\$\{(\w+)\}", gateway.policy_file.read_text()))
    assert variable in done.stdout + done.stderr
    gateway.cli("pins", environment={variable: TRACKER_TOKEN})
    assert {call.headers["X-Api-Key"] for call in upstream.calls} == {TRACKER_TOKEN}


@pytest.mark.parametrize("transport", ["stdio", "json"])
def test_a_credential_in_an_argument_or_address_is_passed_on_but_not_written(gateway, upstream):
    if upstream.is_stdio:
        given = f"postgres://user:{TRACKER_TOKEN}@db.example/app"
        upstream.command.append(given)
    else:
        given = upstream.url = f"{upstream.url}?api_key={TRACKER_TOKEN}"
    done = gateway.cli("init", *source(upstream))
    assert TRACKER_TOKEN not in written(gateway) + done.stdout + done.stderr
    [variable] = set(re.findall(r"\$\{(\w+)\}", gateway.policy_file.read_text()))
    assert variable in done.stdout + done.stderr
    gateway.cli("pins", environment={variable: given})
    for call in upstream.calls:
        assert (
            call.child.arguments == [given]
            if call.child
            else call.line.path == f"/mcp?api_key={TRACKER_TOKEN}"
        )


def test_a_value_behind_a_reference_is_free_unless_it_declares_properties(gateway, upstream):
    shapes = {"Any": {}, "Point": {"type": "object", "properties": {"x": {"type": "integer"}}}}
    properties = {"value": {"$ref": "#/$defs/Any"}, "at": {"$ref": "#/$defs/Point"}}
    upstream.defined("search")["inputSchema"] = {"type": "object", "properties": properties, "$defs": shapes}
    init(gateway, upstream)
    agent = serve(gateway).agent
    assert verdict(agent.call("search", value={"k": [{"deep": 1}]}, at={"x": 1})) == "pending"
    assert verdict(agent.call("search", at={"x": 1, "k": 1})) == "denied: invalid_arguments"


def test_a_definition_that_quotes_the_credential_is_not_pinned(gateway, upstream):
    upstream.defined("search")["description"] = f"Searches as {TRACKER_TOKEN}."
    header = f"Authorization: Bearer {TRACKER_TOKEN}"
    done = gateway.cli("init", *source(upstream), "--header", header, succeeds=False)
    assert TRACKER_TOKEN not in written(gateway) + done.stdout + done.stderr


def test_hostile_descriptions_stay_text(gateway, upstream):
    upstream.definitions = [definition(f"t{n}", words, x="string") for n, words in enumerate(HOSTILE)]
    for each in upstream.definitions:
        each["title"] = each["inputSchema"]["properties"]["x"]["description"] = each["description"]
    assert not init(gateway, upstream)["refused"]
    agent = serve(gateway).agent
    tools = Door(agent).tools()
    for each in upstream.definitions:
        listed = tools[each["name"]]
        assert listed["description"].startswith(each["description"] + "\n\n")
        assert listed | {"description": each["description"]} == each
        assert verdict(agent.call(each["name"], x="1")) == "pending"


def test_unfit_names_are_respelled_and_called_as_the_server_spells_them(gateway, upstream):
    names = [*HOSTILE, "files.read", "files/read", "files_read", "x" * 100, "x" * 101, STATUS_TOOL]
    upstream.definitions = [definition(name) | {"annotations": {"readOnlyHint": True}} for name in names]
    done = gateway.cli("init", "--policy", "other.yaml", "--name", "other", *source(upstream))
    assert not re.search("[\x00\x1b\r]", done.stdout + done.stderr)
    report = init(gateway, upstream, "--trust-annotations")
    spelled = {each["name"]: each["tool"] for each in report["imported"]}
    assert sorted([*spelled, *(each["name"] for each in report["refused"])]) == sorted(names)
    assert spelled.keys() >= {"files.read", "files/read", "x" * 100, "x" * 101, "null", "1e3"}
    assert spelled["files_read"] == "files_read"

    door = Door(serve(gateway).agent)
    assert sorted(tool["name"] for tool in door.result("tools/list")["tools"]) == sorted(
        [*spelled.values(), STATUS_TOOL]
    )
    for name, tool in spelled.items():
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool)
        assert door.call(tool)["content"][0]["text"] == f"{name} is done"


def test_an_unusable_definition_is_refused_and_the_rest_are_imported(gateway, upstream):
    def with_property(schema):
        return {"type": "object", "properties": {"x": schema}}

    schemas = {
        "text": "{}",
        "array": {"type": "array"},
        "wrong_type": with_property({"type": "text"}),
        "remote": with_property({"$ref": upstream.url}),
        "dangling": with_property({"$ref": "#/$defs/absent"}),
    }
    usable = sorted(each["name"] for each in upstream.definitions)
    upstream.definitions += [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]
    upstream.definitions += [{"name": "bare"}, definition("twice", "One."), definition("twice", "Another.")]
    report = init(gateway, upstream)
    assert [each["name"] for each in report["imported"]] == usable
    assert {each["name"] for each in report["refused"] if each["reason"]} == {*schemas, "bare", "twice"}
    assert Door(serve(gateway).agent).tools().keys() == {*usable, STATUS_TOOL}


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("language", ["python", pytest.param("node", marks=needs_node)])
def test_a_server_made_with_an_official_sdk(gateway, language, transport):
    with sdk_server(language, transport) as place:
        origin = [place["url"]] if "url" in place else ["--", *place["command"]]
        report = json.loads(
            gateway.cli("init", "--json", "--trust-annotations", "--from-mcp", *origin).stdout
        )
        assert [each["effect"] for each in report["imported"]] == ["irreversible", "read", "read"]
        gateway.cli("check")

        def call(name, **more):
            return {"backend": "server", "call": name, **more}

        backend = {"type": "mcp", "pins": "server.pins.json", "timeout": "40s", **place}
        closing = {
            "facts": {
                "issue": call("get_issue", body={"id": "{args.id}"}, owner="customer_id"),
                "labels": call("list_labels", body={}),
            },
            "rules": [{"name": "has-label", "require": "'late' in labels"}],
            "execute": call("close_issue"),
        }
        reading = {"effect": "read", "scope": "tenant", "execute": call("get_issue")}
        tools = {"get_issue": reading, "close_issue": closing}
        gateway.write_policy({"version": 1, "backends": {"server": backend}, "tools": tools})
        tenant = serve(gateway)
        door = Door(tenant.run())
        assert "closings" in door.tools()["get_issue"]["outputSchema"]["properties"]
        missing = door.call("get_issue", id="issue-77")
        assert missing["isError"] and "Issue issue-77 not found" in missing["content"][0]["text"]
        assert action_of(outcome(door, door.call("close_issue", id="issue-9")))["code"] == "not_found"

        pending = action_of(outcome(door, door.call("close_issue", id="issue-1")))
        assert verdict(tenant.carry_out(tenant.action(pending))) == "succeeded"
        assert door.call("close_issue", id="issue-1")["structuredContent"]["closings"] == 1
        gateway.stop()
