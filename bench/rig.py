"""The processes of a benchmark, all on loopback: a mock, nginx as a plain proxy, and a gateway."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGET = HERE.parent / "target"
BINARY = os.environ.get("CHECKREIN", str(TARGET / "release/checkrein"))
TENANT = "bench"

# A body is either held in memory or refused: none goes to a file.
NGINX = """
{modules}
daemon off; master_process off; pid {name}.pid; error_log stderr warn;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 100000000; default_type application/json;
    client_max_body_size 1m; client_body_buffer_size 2m; proxy_max_temp_file_size 0;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    {upstream}
    server {{
        listen 127.0.0.1:{port};
        location = /readyz {{ return 200; }}
        {locations}
    }}
}}
"""
UPSTREAM = "upstream mock {{ server 127.0.0.1:{port}; keepalive 128; keepalive_requests 100000000; }}"
PROXY = 'location / { proxy_pass http://mock; proxy_http_version 1.1; proxy_set_header Connection ""; }'


def program(name: str, advice: str = "on Debian: apt-get install nginx-light wrk") -> str:
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return path or sys.exit(f"{name} is missing; {advice}")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def call(port: int, method: str, path: str, credential: str = "", body: bytes | None = None) -> str:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        headers = {"Authorization": f"Bearer {credential}", "Content-Type": "application/json"}
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        text = response.read().decode()
        if response.status != 200:
            raise ConnectionError(f"{method} {path} answered {response.status}: {text[:500]}")
        return text
    finally:
        connection.close()


def ready(port: int, path: str = "/readyz") -> int:
    call(port, "GET", path)
    return port


def checkrein(*words: str) -> str:
    return subprocess.run([BINARY, *words], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def installed(package: str, version: str, fill: Callable[[Path], None]) -> Path:
    """The package's own folder, which `fill` makes on first use."""
    folder = TARGET / f"{package}-{version}"
    if not (finished := folder / "installed").exists():
        print(f"Installing {package} {version} in {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        fill(folder)
        finished.touch()
    return folder


def install(package: str, version: str, *pins: str) -> str:
    """The Python of an environment that has the package, and any others as in `name==version`."""

    def fill(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [str(folder / "bin/python"), "-m", "pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--only-binary=:all:", f"{package}=={version}", *pins], check=True)

    return str(installed(package, version, fill) / "bin/python")


def install_program(package: str, version: str) -> str:
    """The program of a package on conda-forge."""

    def fill(folder: Path) -> None:
        words = [
            program("micromamba", f"it installs {package} from conda-forge"),
            "create",
            "--yes",
            "--quiet",
        ]
        words += ["--prefix", str(folder), "--override-channels", "--channel", "conda-forge"]
        subprocess.run([*words, f"{package}=={version}"], check=True, stdout=sys.stderr)

    return str(installed(package, version, fill) / "bin" / package)


def nginx_module(name: str) -> str:
    build = subprocess.run([program("nginx"), "-V"], check=True, capture_output=True, text=True).stderr
    folder = re.search(r"--modules-path=(\S+)", build)
    return f"{folder[1] if folder else 'modules'}/ngx_http_{name}_module.so"


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def url(self, path: str = "") -> str:
        return f"http://127.0.0.1:{self.port}{path}"

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"^VmHWM:\s+(\d+) kB", status, re.MULTILINE)[0]) / 1024


@dataclass(frozen=True)
class Credentials:
    tokens: list[str]
    file: Path  # An approver's key and then the tokens, one a line.


class Rig(ExitStack):
    def __init__(self, folder: Path, database: str, runs: int) -> None:
        super().__init__()
        self.folder, self.database, self.runs = folder, database, runs

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def start(self, name: str, words: Sequence[str], probe: Callable[[], int], **environment: str) -> Server:
        """Starts a server and waits until `probe` gives its port in place of an OSError."""
        log = self.log(name)
        with log.open("w") as stream:
            process = subprocess.Popen(
                words, cwd=self.folder, env=os.environ | environment, stdout=stream, stderr=stream
            )
        self.callback(process.wait)
        self.callback(process.terminate)
        deadline = time.monotonic() + 30
        while process.poll() is None and time.monotonic() < deadline:
            try:
                return Server(process.pid, probe())
            except OSError:
                time.sleep(0.05)
        sys.exit(f"{name} did not start:\n{log.read_text()}")

    def nginx(self, name: str, locations: str, upstream: str = "", modules: Sequence[str] = ()) -> Server:
        port, config = free_port(), self.folder / f"{name}.conf"
        loads = "".join(f"load_module {nginx_module(module)};" for module in modules)
        config.write_text(
            NGINX.format(name=name, port=port, locations=locations, upstream=upstream, modules=loads)
        )
        words = [program("nginx"), "-e", "stderr", "-p", str(self.folder), "-c", str(config)]
        return self.start(name, words, lambda: ready(port))

    def proxy(self, mock: Server) -> Server:
        return self.nginx("proxy", PROXY, UPSTREAM.format(port=mock.port))

    def gateway(self, mock: Server, policy: Path = HERE / "checkrein.yaml") -> Server:
        port = free_port()
        words = [BINARY, "serve", "--policy", str(policy), "--db", self.database]
        words += ["--listen", f"127.0.0.1:{port}"]
        return self.start("checkrein", words, lambda: ready(port), MOCK_URL=mock.url())

    def credentials(self, gateway: Server) -> Credentials:
        create = ["keys", "create", "--db", self.database, "--tenant", TENANT]
        app, approver = (checkrein(*create, "--user", role, "--role", role) for role in ("app", "finance"))
        run = b'{"subject":"customer-1"}'
        tokens = [
            json.loads(call(gateway.port, "POST", "/v1/runs", app, run))["token"] for _ in range(self.runs)
        ]
        path = self.folder / "credentials"
        path.write_text("\n".join([approver, *tokens]) + "\n")
        return Credentials(tokens, path)
