"""Starts a real `checkrein serve` and talks to it over HTTP."""

import http.client
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shop import Record

HERE = Path(__file__).resolve().parent
POLICY = HERE / "checkrein.yaml"
PATIENCE_SECONDS = 30


class GatewayError(Exception):
    pass


def find_binary() -> str:
    if named := os.environ.get("CHECKREIN"):
        if found := shutil.which(named):
            return found
        raise GatewayError(f"CHECKREIN is set to {named}, which is not an executable file")
    if found := shutil.which(HERE.parent.parent / "target/release/checkrein") or shutil.which("checkrein"):
        return str(found)
    raise GatewayError("no checkrein binary: run `cargo build --release`, or set CHECKREIN to its path")


def own_environment() -> dict[str, str]:
    """Settings meant for a real gateway, such as its signing key, stay out of this throwaway one."""
    return {name: value for name, value in os.environ.items() if not name.startswith("CHECKREIN_")}


@dataclass
class Gateway:
    binary: str
    db: Path
    port: int

    def create_key(self, tenant: str, user: str, role: str) -> str:
        command = [self.binary, "keys", "create", "--db", str(self.db)]
        command += ["--tenant", tenant, "--user", user, "--role", role]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise GatewayError(f"`checkrein keys create` failed: {done.stderr.strip()}")
        return done.stdout.strip()

    def replay(self, policy: Path) -> Record:
        command = [self.binary, "replay", "--json", "--policy", str(policy), "--db", str(self.db)]
        done = subprocess.run(command, env=own_environment(), capture_output=True, text=True, check=False)
        if done.returncode:
            raise GatewayError(f"`checkrein replay` failed: {done.stderr.strip()}")
        report: Record = json.loads(done.stdout)
        return report


@contextmanager
def serve(binary: str, shop_url: str) -> Iterator[Gateway]:
    with tempfile.TemporaryDirectory(prefix="checkrein-retail-") as folder:
        db, log = Path(folder, "gateway.db"), Path(folder, "gateway.log")
        command = [binary, "serve", "--policy", str(POLICY), "--db", str(db)]
        command += ["--listen", "127.0.0.1:0"]
        env = own_environment()
        with log.open("wb") as sink:
            process = subprocess.Popen(command, env={**env, "SHOP_URL": shop_url}, stdout=sink, stderr=sink)
        try:
            yield Gateway(binary, db, port_of(process, log))
        finally:
            # The database is about to be deleted, so there is nothing to drain.
            process.kill()
            process.wait()


def port_of(process: subprocess.Popen[bytes], log: Path) -> int:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if found := re.search(rb"listening on http://127\.0\.0\.1:(\d+)\D", log.read_bytes()):
            return int(found[1])
        time.sleep(0.02)
    raise GatewayError(f"the gateway did not start:\n{log.read_text(errors='replace')}")


class Refused(GatewayError):
    """The gateway answered with an error instead of a decision."""

    def __init__(self, request: str, status: int, problem: Record) -> None:
        super().__init__(f"{request} answered {status}: {problem.get('detail', problem)}")
        self.status = status
        self.code = problem.get("code")


class Desk:
    """One tenant's application and its approver, on one connection."""

    def __init__(self, gateway: Gateway, tenant: str) -> None:
        self.app_key = gateway.create_key(tenant, "storefront", "app")
        self.approver_key = gateway.create_key(tenant, "supervisor", "support")
        self.connection = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=2 * PATIENCE_SECONDS)

    def close(self) -> None:
        self.connection.close()

    def start_run(self, subject: str | None) -> str:
        return str(self.request(self.app_key, "/v1/runs", {"subject": subject} if subject else {})["token"])

    def call(self, token: str, tool: str, arguments: object) -> Record:
        """Makes the call, approves it if it waits, and returns the action as it ends."""
        try:
            action = self.request(token, "/v1/actions", {"tool": tool, "arguments": arguments})
        except Refused as refusal:
            # A body that the gateway will not even read is this one call's outcome.
            if refusal.status not in (400, 413):
                raise
            return {"status": "denied", "reason": {"code": refusal.code, "message": str(refusal)}}
        path = f"/v1/actions/{action['id']}"
        if action["status"] == "pending":
            card = self.request(self.approver_key, path)
            action = self.request(self.approver_key, f"{path}/approve", {"hash": card["hash"]})
        if action["status"] in ("proposed", "approved", "executing", "unknown"):
            action = self.request(token, f"{path}?wait={PATIENCE_SECONDS}")
        return action

    def check_reply(self, token: str, text: str) -> Record:
        return self.request(token, "/v1/guard/reply", {"text": text})

    def request(self, key: str, path: str, body: Record | None = None) -> Record:
        method, payload = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        try:
            self.connection.request(method, path, payload, headers)
            response = self.connection.getresponse()
            answer: Record = json.load(response)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise GatewayError(f"{method} {path} got no answer: {error!r}") from error
        if response.status >= 300:
            raise Refused(f"{method} {path}", response.status, answer)
        return answer
