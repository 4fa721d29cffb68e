"""The Python package, installed from its archives into an empty environment."""

import os
import subprocess
import sys
import venv

import pytest
from harness import REPOSITORY, deployment

pytestmark = pytest.mark.skipif(bool(deployment.POSTGRES), reason="the same on either database")

PROGRAM = """
import importlib.resources, os, sys
import checkrein

assert checkrein.__file__.startswith(sys.prefix)
assert importlib.resources.files(checkrein).joinpath("py.typed").is_file()
guard = checkrein.Checkrein()
guard.fact(lambda order_id: {"id": order_id, "customer_id": "customer-1", "paid_minor": 1}, name="get_order")
refund = guard.tool(lambda order_id, amount_minor: "refunded", name="refund")
with guard.start_run("customer-1"):
    action = guard.action(refund("order-1", 1)["action"])
guard.with_key(os.environ["APPROVER"]).approve(action.id, action.hash)
print(guard.resume(action.id).result)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def policy():
    return (REPOSITORY / "examples/frameworks/checkrein.yaml").read_text()


@pytest.mark.parametrize("kind", ["wheel", "sdist"])
def test_an_archive_installs_and_works(tmp_path, gateway, acme, kind):
    source, archives = REPOSITORY / "clients/python", tmp_path / "dist"
    run(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", "--outdir", archives, source)
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *archives.iterdir())
    keys = {"CHECKREIN_KEY": acme.app.credential, "APPROVER": acme.approver.credential}
    environment = os.environ | keys | {"CHECKREIN_URL": gateway.url()}
    assert run(python, "-I", "-c", PROGRAM, cwd=tmp_path, env=environment) == "refunded\n"
