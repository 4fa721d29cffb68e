"""Times each page of the console on a nearly empty database and on a full one."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from baseline import new_database
from measure import Subject, Wrk
from rig import TENANT, Rig, Server, checkrein
from tool_calls import SHOP

SIZES = (100, 100_000)
ACTIONS_A_RUN = 4
FILLERS = 16
PAGES = {
    "Inbox": "/console",
    "Action": "/console/actions/{action}",
    "Runs": "/console/runs",
    "Runs, searched": "/console/runs?q=chat-",
    "Run": "/console/runs/{run}",
    "Overview, 30 days": "/console/overview?days=30",
    "Audit": "/console/audit",
    "Audit, denials": "/console/audit?topic=denials",
    "Audit, one member": "/console/audit?member=operator-1",
    "Members": "/console/members",
    "Policy": "/console/policy",
}


@dataclass
class Connection:
    link: http.client.HTTPConnection

    def send(self, method: str, path: str, body: str | None, headers: dict[str, str], status: int) -> Any:
        self.link.request(method, path, body, headers)
        response = self.link.getresponse()
        text = response.read()
        if response.status != status:
            raise ConnectionError(f"{method} {path} answered {response.status}: {text[:500]!r}")
        return text if status == 200 else response.headers

    def post(self, path: str, credential: str, **body: Any) -> Any:
        return json.loads(
            self.send("POST", path, json.dumps(body), {"Authorization": f"Bearer {credential}"}, 200)
        )

    def close(self) -> None:
        self.link.close()


def connect(gateway: Server) -> closing[Connection]:
    return closing(Connection(http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=30)))


def one_run(gateway: Connection, app: str, operator: str, number: int) -> dict[str, str]:
    """A read, a denial, an approved refund, and a refund that is left waiting."""
    run = gateway.post("/v1/runs", app, subject="customer-1", thread=f"chat-{number}")

    def call(tool: str, expected: str, **arguments: Any) -> Any:
        action = gateway.post("/v1/actions", run["token"], tool=tool, arguments=arguments)
        if action["status"] != expected:
            raise ValueError(f"{tool} is not {expected}: {action}")
        return action

    call("get_payment", "succeeded", payment_id=f"paid-{number}")
    call("credit", "denied", payment_id=f"paid-{number}", amount_minor=9000)
    approved = call("refund", "pending", payment_id=f"paid-{number}", amount_minor=1000)
    gateway.post(f"/v1/actions/{approved['id']}/approve", operator, hash=approved["hash"])
    waiting = call("refund", "pending", payment_id=f"waiting-{number}", amount_minor=1000)
    return {"run": run["id"], "action": waiting["id"]}


def filled(rig: Rig, actions: int) -> dict[str, Subject]:
    gateway = rig.gateway(rig.nginx("shop", SHOP))
    credentials, runs = rig.credentials(gateway), actions // ACTIONS_A_RUN
    create = ["keys", "create", "--db", rig.database, "--tenant", TENANT, "--user"]
    app = checkrein(*create, "app", "--role", "app")
    operator = checkrein(*create, "operator-1", "--role", "finance", "--role", "admin")

    def fill(first: int) -> list[dict[str, str]]:
        with connect(gateway) as connection:
            return [one_run(connection, app, operator, number) for number in range(first, runs, FILLERS)]

    with ThreadPoolExecutor(FILLERS) as pool:
        ids, *_ = [made for some in pool.map(fill, range(FILLERS)) for made in some]
    paths = {name: path.format(**ids) for name, path in PAGES.items()}
    with connect(gateway) as browser:
        headers = browser.send("POST", "/console/sign-in", urlencode({"token": operator}), {}, 303)
        cookie = headers["Set-Cookie"].partition(";")[0]
        # wrk would take a redirect to the sign-in page for an answer.
        for path in paths.values():
            browser.send("GET", path, None, {"Cookie": cookie}, 200)
    return {
        name: Subject(name, Wrk(gateway.url(path), credentials, ["page", cookie]))
        for name, path in paths.items()
    }


def report(folder: Path, postgres: str | None, rounds: int, seconds: int) -> str:
    with ExitStack() as stack:
        consoles = []
        for size in SIZES:
            (own := folder / str(size)).mkdir()
            database = new_database(postgres) if postgres else f"{own}/bench.db"
            consoles.append(filled(stack.enter_context(Rig(own, database, runs=0)), size))
        for name in list(PAGES) * rounds:
            for console in consoles:
                console[name].samples[1].append(console[name].load(1, seconds))
    lines = [f"| Page | {SIZES[0]:,} actions, ms | {SIZES[1]:,} actions, ms | Ratio |", "|---|--:|--:|--:|"]
    for name in PAGES:
        small, large = (console[name].median(1, "p50_ms") for console in consoles)
        lines.append(f"| {name} | {small:.2f} | {large:.2f} | {large / small:.2f} |")
    return "\n".join(lines)
