"""The npm package against a real gateway: its own node:test files, the AI SDK example, and its archive."""

import fcntl
import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, REPOSITORY, Tenant, arguments, deployment, until
from harness.webhooks import FakeReceiver, secret

pytestmark = pytest.mark.skipif(bool(deployment.POSTGRES), reason="the client is the same on any database")

PACKAGE = REPOSITORY / "clients/typescript"
EXAMPLE = REPOSITORY / "examples/frameworks/vercel-ai.mts"
TSC = REPOSITORY / "node_modules/.bin/tsc"
MARK = "// checkrein"
EFFECT = "Refunded 4900 of order-1."


def execute(*command, folder=REPOSITORY, text=None, **variables):
    """What a command that must succeed prints. It gets the Node.js of `scripts/test`, if that brought one."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("CHECKREIN")}
    path = f"{REPOSITORY / '.venv/node/bin'}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command,
        cwd=folder,
        env=inherited | {"PATH": path, "NO_COLOR": "1"} | variables,
        input=text or "",
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def access(tenant):
    return {"CHECKREIN_URL": tenant.gateway.url(), "CHECKREIN_KEY": tenant.app.credential}


def node_test(name, tenant, **variables):
    options = ["--test", "--test-reporter=spec", f"--test-timeout={2 * PATIENCE * 1000}", "--test-force-exit"]
    variables |= access(tenant) | {"APPROVER_KEY": tenant.approver.credential}
    output = execute("node", *options, PACKAGE / f"test/{name}.test.ts", **variables)
    print(output)
    assert int(re.search(r" pass (\d+)", output)[1]) > 1


@pytest.fixture(scope="module", autouse=True)
def built():
    """Compiles the package if its source is newer. The lock keeps other workers from reading half of it."""
    with (PACKAGE / "tsconfig.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        newest = max(file.stat().st_mtime for file in (PACKAGE / "src").iterdir())
        if not (entry := PACKAGE / "dist/index.js").exists() or entry.stat().st_mtime < newest:
            execute(TSC, "--project", PACKAGE)


def hosted(call, body=None, **more):
    return {"backend": "app", "call": call} | ({"body": body} if body else {}) | more


@pytest.fixture
def policy():
    text = {"arguments": arguments(text="string")}
    draft = text | {"effect": "draft", "scope": "tenant"}
    refund = {
        "arguments": arguments(order_id="string", amount_minor="integer"),
        "facts": {
            "order": hosted("get_order", {"order_id": "{args.order_id}"}, owner="customer_id"),
            "buyer": hosted("get_customer", {"id": "{order.customer_id}"}),
        },
        "rules": [
            {"name": "not-blocked", "require": "!buyer.blocked"},
            {
                "name": "within-payment",
                "require": "args.amount_minor <= order.paid_minor",
                "message": "At most {money(order.paid_minor, 'USD')} can be refunded.",
            },
        ],
        "resource": "order.id",
        "execute": hosted("refund", {"order": "{order.id}", "cents": "{args.amount_minor}"}),
    }
    mail = {
        "facts": {"mailbox": {"backend": "mailer", "get": "/mailbox", "owner": "customer_id"}},
        "execute": {"backend": "mailer", "post": "/mail"},
    }
    mailbox = {"customer_id": "customer-1", "remark": "only-for-rules"}
    return {
        "version": 1,
        "backends": {
            "app": {"type": "client", "timeout": "60s"},
            "hasty": {"type": "client", "timeout": "300ms"},
            "mailer": {"type": "mock", "records": {"/mailbox": mailbox}},
        },
        "tools": {
            "refund": refund,
            "send_mail": text | mail,
            "find": text | {"effect": "read", "execute": hosted("find", owner="customer_id")},
            "note": draft | {"execute": hosted("note")},
            "jot": draft | {"execute": hosted("note")},
            "hasty_note": draft | {"execute": hosted("hasty_note", backend="hasty")},
            "publish": text | {"scope": "tenant", "execute": hosted("publish")},
        },
    }


@pytest.fixture
def example_tenant(gateway):
    gateway.write_policy(EXAMPLE.with_name("checkrein.yaml").read_text())
    gateway.start()
    return Tenant(gateway, "default")


@pytest.mark.parametrize("name", ["client", "guard", "vercel-ai"])
def test_the_package_passes_its_tests(acme, name):
    node_test(name, acme)


def test_the_package_guards_a_conversation(policy, start, gateway):
    (gateway.folder / "llms.txt").write_text("## Human only\n\n- [Leasing](https://example.com/leasing)\n")
    policy["conversation"] = {
        "manifest": "llms.txt",
        "fallback": "Sorry.",
        "handoff": {"text": "One moment."},
    }
    policy["pricing"] = {"floor": "80%", "products": {"piano": {"price": "4000 USD"}}}
    node_test("conversation", start())


def test_a_real_delivery_is_verified(policy, start):
    secrets = [secret("a"), secret("b", 64)]
    with FakeReceiver() as receiver:
        policy["notify"] = [receiver.entry(secret=secrets)]
        acme = start()
        acme.approve(acme.run().call("publish", text="a"))
        receiver.gets("action.approved")
    request = next(each for each in receiver.accepted if each.fields["type"] == "action.approved")
    headers = {name.lower(): value for name, value in request.headers.items()}
    delivery = {"headers": headers, "body": request.body.decode(), "secrets": secrets}
    node_test("webhooks", acme, DELIVERY=json.dumps(delivery))


@pytest.mark.parametrize(
    ("decision", "status", "effects"), [("approve", "succeeded", 1), ("reject", "rejected", 0)]
)
def test_the_example_pauses_and_goes_on(example_tenant, decision, status, effects):
    tenant = example_tenant
    with ThreadPoolExecutor() as pool:
        agent = pool.submit(execute, "node", EXAMPLE, **access(tenant))

        def waiting():
            assert not agent.done(), agent.result()
            return tenant.admin.items("/v1/actions", status="pending")

        [action] = until(waiting, "the refund")
        assert getattr(tenant.approver, decision)(action).status == 200
        output = agent.result()
    assert action["id"] in output.split("The tool answered")[0]
    assert status in output.splitlines()[-1]
    assert output.count(EFFECT) == effects
    assert [each["status"] for each in tenant.admin.items("/v1/actions")] == [status]
    assert [each["status"] for each in tenant.admin.items("/v1/runs")] == ["finished"]


def test_the_example_is_a_plain_agent_and_at_most_ten_lines_more():
    lines = EXAMPLE.read_text().splitlines()
    added = [line for line in lines if line.endswith(MARK)]
    assert len(added) <= 10
    assert all(len(line) <= 120 and line.count(";") <= 1 for line in added)
    plain = "\n".join(line for line in lines if line not in added)
    assert "checkrein" not in plain.lower()
    assert execute("node", "--input-type=module-typescript", text=plain).count(EFFECT) == 1


CONSUMER = """
import { Checkrein, type ModelView } from "checkrein";

const checkrein = new Checkrein();
const note = checkrein.tool("note", ({ text }: { text: string }) => text.toUpperCase());
const run = await checkrein.startRun();
const view: ModelView = await run.within(() => note({ text: "kept" }));
console.log(view.status, view.result);

// @ts-expect-error The guarded function has the parameter of the plain one.
export const misuse = () => note({ text: 1 });
"""


def test_the_archive_installs_in_an_empty_folder_where_it_type_checks_and_runs(acme, tmp_path):
    source, empty = tmp_path / "source", tmp_path / "empty"
    shutil.copytree(PACKAGE, source, ignore=shutil.ignore_patterns("dist", "node_modules"))
    (source / "node_modules").symlink_to(REPOSITORY / "node_modules")
    archive = source / execute("npm", "pack", "--silent", folder=source).strip()
    empty.mkdir()
    execute("npm", "install", "--prefix", empty, "--offline", "--no-audit", archive, folder=empty)
    assert [each.name for each in empty.glob("node_modules/[!.]*")] == ["checkrein"]
    files = {each.name for each in empty.glob("node_modules/checkrein/*")}
    assert files == {"LICENSE", "README.md", "dist", "package.json"}

    (empty / "main.mts").write_text(CONSUMER)
    execute(TSC, "--strict", "--module", "nodenext", "--target", "es2022", "main.mts", folder=empty)
    assert execute("node", "main.mjs", folder=empty, **access(acme)) == "succeeded KEPT\n"
    execute("node", "--input-type=module", folder=empty, text='import "checkrein/vercel-ai";')
