"""The processes under test: gateways on one fresh database."""

import json
import os
import secrets
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from client import PATIENCE, Broken, Json, request

HERE = Path(__file__).resolve().parent
BINARY = os.environ.get("CHECKREIN", str(HERE.parent / "target/release/checkrein"))
GATEWAYS = 3


def zone_at_noon() -> str:
    """Where it is about noon, so that a daily cap cannot start again during the soak."""
    return f"Etc/GMT{time.gmtime().tm_hour - 12:+d}"


def output_of(words: list[str], environment: dict[str, str] | None = None) -> str:
    done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=5 * PATIENCE)
    if done.returncode:
        raise Broken(f"{Path(words[0]).name} {words[1]} failed: {done.stderr.strip()}")
    return done.stdout.strip()


class Gateway:
    def __init__(self, name: str, environment: dict[str, str], cleanup: ExitStack, folder: Path) -> None:
        # Bound but not listening: the gateway can share the port, and nobody is handed it between two lives.
        keeper = cleanup.enter_context(socket.socket())
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        keeper.bind(("127.0.0.1", 0))
        self.port: int = keeper.getsockname()[1]
        self.name = name
        self.environment = environment | {"SOAK_GATEWAY": name}
        self.log = folder / f"{name}.log"
        self.start()
        cleanup.callback(self.kill)

    def start(self) -> None:
        words = [BINARY, "serve", "--policy", str(HERE / "checkrein.yaml")]
        words += ["--listen", f"127.0.0.1:{self.port}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(words, env=self.environment, stdout=log, stderr=log)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def broken(self, what: str) -> Broken:
        return Broken(f"{self.name} {what}:\n{self.log.read_text()[-2000:]}")

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise self.broken(f"ended by itself with status {self.process.returncode}")

    def await_ready(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while request(self.port, "GET", "/readyz")[0] != 200:
            self.check_alive()
            if time.monotonic() > deadline:
                raise self.broken("did not become ready")
            time.sleep(0.01)

    def stop(self) -> None:
        self.check_alive()
        self.process.terminate()
        if status := self.process.wait(PATIENCE):
            raise self.broken(f"stopped with status {status}")


class Fleet:
    def __init__(self, cluster: str, shop: str, cleanup: ExitStack) -> None:
        database = f"soak_{secrets.token_hex(6)}"
        psql = ["psql", "--no-psqlrc", f"{cluster}/postgres", "--command"]
        output_of([*psql, f"CREATE DATABASE {database}"])
        cleanup.callback(output_of, [*psql, f"DROP DATABASE {database} WITH (FORCE)"])
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="checkrein-soak.")))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("CHECKREIN_")}
        self.environment = inherited | {
            "CHECKREIN_DB": f"{cluster}/{database}",
            "CHECKREIN_SIGNING_KEY": secrets.token_hex(32),
            "SOAK_SHOP": shop,
            "SOAK_TIME_ZONE": zone_at_noon(),
        }
        names = [f"gateway-{number + 1}" for number in range(GATEWAYS)]
        self.gateways = {name: Gateway(name, self.environment, cleanup, folder) for name in names}
        self.ports = [gateway.port for gateway in self.gateways.values()]
        for gateway in self.gateways.values():
            gateway.await_ready()

    def command(self, *words: str) -> str:
        return output_of([BINARY, *words], self.environment)

    def key(self, tenant: str, user: str, role: str) -> str:
        return self.command("keys", "create", "--tenant", tenant, "--user", user, "--role", role)

    def events(self, tenant: str) -> list[Json]:
        return [json.loads(line) for line in self.command("audit", "export", "--tenant", tenant).splitlines()]

    def chain_faults(self) -> list[str]:
        try:
            self.command("audit", "verify", "--public-key", self.command("audit", "public-key"))
        except Broken as fault:
            return [str(fault)]
        return []
