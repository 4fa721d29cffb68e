"""Running the binary: as a command, and as the servers of one deployment."""

import itertools
import json
import os
import re
import signal
import subprocess
from pathlib import Path

from .api import exchange
from .waiting import PATIENCE, until

REPOSITORY = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("CHECKREIN") or REPOSITORY / "target/release/checkrein").resolve()


class Process:
    """The binary in the background, with all that it prints in one file."""

    def __init__(self, arguments, log_file, environment):
        self.log_file = log_file
        with log_file.open("wb") as log:
            self.child = subprocess.Popen(
                [BINARY, *arguments],
                cwd=log_file.parent,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def log(self):
        return self.log_file.read_text(errors="replace")

    def prints(self, pattern):
        """Waits for `pattern` and returns its match."""

        def search():
            has_exited = self.child.poll() is not None
            match = re.search(pattern, self.log())
            assert match or not has_exited, f"it exited without printing {pattern!r}:\n{self.log()}"
            return match

        return until(search, f"{pattern!r} in {self.log_file}")

    def exit_code(self):
        return self.child.wait(PATIENCE)

    def kill(self):
        self.child.kill()
        self.child.wait()


class Gateway:
    """Every server of a deployment. They take requests in turn."""

    def __init__(self, folder, deployment, environment):
        self.folder, self.database, self.size = folder, deployment.database, deployment.gateways
        self.policy_file = folder / "checkrein.yaml"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("CHECKREIN")}
        self.environment = inherited | {"NO_COLOR": "1"} | deployment.environment | environment
        self.servers, self.ports, self._spawned, self._turns = [], [], [], itertools.count()

    def cli(self, *arguments, succeeds=True, environment=None):
        done = subprocess.run(
            [BINARY, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment | (environment or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        # 1 is an error and 2 is a misuse. A panic or a signal is neither.
        assert done.returncode in ((0,) if succeeds else (1, 2)), done.stdout + done.stderr
        return done

    def cli_json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def spawn(self, *arguments):
        log_file = self.folder / f"process-{len(self._spawned)}.log"
        self._spawned.append(Process(arguments, log_file, self.environment))
        return self._spawned[-1]

    def serve_arguments(self):
        return ["serve", "--policy", self.policy_file, "--db", self.database, "--listen", "127.0.0.1:0"]

    def start(self):
        self.servers = [self.spawn(*self.serve_arguments()) for _ in range(self.size)]
        self.ports = [int(each.prints(r"listening on \S*:(\d+)\s")[1]) for each in self.servers]

    def signal(self, number):
        for server in self.servers:
            server.child.send_signal(number)

    def stop(self):
        self.signal(signal.SIGTERM)
        assert [server.exit_code() for server in self.servers] == [0] * self.size

    def kill(self):
        for process in self._spawned:
            process.kill()

    def log(self):
        return "".join(process.log() for process in self._spawned)

    def all_print(self, pattern):
        for server in self.servers:
            server.prints(pattern)

    def port(self):
        return self.ports[next(self._turns) % len(self.ports)]

    def url(self):
        return f"http://127.0.0.1:{self.port()}"

    def write_policy(self, policy):
        """Takes text, or data, which is written as JSON: that is YAML too."""
        draft = self.folder / "draft.yaml"
        draft.write_text(policy if isinstance(policy, str) else json.dumps(policy, indent=2))
        draft.replace(self.policy_file)

    def policy_version(self):
        """The version in force, or None until every server is ready under the same one."""
        versions = {exchange(port, "GET", "/readyz").json.get("policy") for port in self.ports}
        return versions.pop() if len(versions) == 1 else None

    def reload(self, policy):
        before = self.policy_version()
        self.write_policy(policy)
        until(lambda: self.policy_version() not in (None, before), "the new policy")

    def database_bytes(self):
        """All that SQLite's files hold, free pages and the write-ahead log included."""
        return b"".join(file.read_bytes() for file in self.folder.glob(f"{Path(self.database).name}*"))
