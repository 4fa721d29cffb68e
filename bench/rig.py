"""The processes of a benchmark, all on loopback: a mock shop, nginx as a plain proxy, and a gateway."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BINARY = os.environ.get("CHECKREIN", str(HERE.parent / "target/release/checkrein"))
TENANT = "bench"

NGINX = """
daemon off; master_process off; pid {name}.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 100000000; default_type application/json;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    {body}
}}
"""
SHOP = """server {{
    listen 127.0.0.1:{port};
    location ~ /payments/(.+)$ {{
        return 200 '{{"id":"$1","customer_id":"customer-1","amount_minor":4900,"refunded_minor":0}}';
    }}
    location / {{ return 200 '{{"status":"accepted"}}'; }}
}}"""
PROXY = """upstream shop {{ server 127.0.0.1:{shop}; keepalive 128; keepalive_requests 100000000; }}
server {{
    listen 127.0.0.1:{port};
    location / {{ proxy_pass http://shop; proxy_http_version 1.1; proxy_set_header Connection ""; }}
}}"""


def program(name: str) -> str:
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return path or sys.exit(f"{name} is missing; on Debian: apt-get install nginx-light wrk")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def call(port: int, method: str, path: str, credential: str = "", body: object = None) -> Any:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        payload = None if body is None else json.dumps(body)
        connection.request(method, path, payload, {"Authorization": f"Bearer {credential}"})
        response = connection.getresponse()
        if response.status != 200:
            raise ConnectionError(f"{method} {path} answered {response.status}")
        return json.load(response)
    finally:
        connection.close()


def checkrein(*words: str) -> str:
    return subprocess.run([BINARY, *words], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


class Rig(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    def start(self, words: Sequence[str], port: int, ready: str, **environment: str) -> None:
        """Starts a server and waits until it answers."""
        log = self.folder / f"{port}.log"
        with log.open("w") as stream:
            process = subprocess.Popen(words, cwd=self.folder, env=os.environ | environment, stderr=stream)
        self.callback(process.wait)
        self.callback(process.terminate)
        for _ in range(300):
            try:
                call(port, "GET", ready)
                return
            except OSError:
                time.sleep(0.05)
        sys.exit(f"{words[0]} did not start:\n{log.read_text()}")

    def nginx(self, name: str, template: str, **values: int) -> int:
        port, config = free_port(), self.folder / f"{name}.conf"
        config.write_text(NGINX.format(name=name, body=template.format(port=port, **values)))
        self.start([program("nginx"), "-e", "stderr", "-p", str(self.folder), "-c", str(config)], port, "/")
        return port

    def gateway(self, database: str, shop: int) -> int:
        port, policy = free_port(), str(HERE / "checkrein.yaml")
        words = [BINARY, "serve", "--policy", policy, "--db", database, "--listen", f"127.0.0.1:{port}"]
        self.start(words, port, "/readyz", SHOP_URL=f"http://127.0.0.1:{shop}")
        return port

    def credentials(self, database: str, port: int, runs: int) -> Path:
        """A file with an approver's key and then a token for each run."""
        create = ["keys", "create", "--db", database, "--tenant", TENANT]
        app, approver = (checkrein(*create, "--user", role, "--role", role) for role in ("app", "finance"))
        tokens = [
            call(port, "POST", "/v1/runs", app, {"subject": "customer-1"})["token"] for _ in range(runs)
        ]
        path = self.folder / "credentials"
        path.write_text("\n".join([approver, *tokens]) + "\n")
        return path
