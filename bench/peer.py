"""Installs and starts TensorZero: no database, no authentication, no observability and no usage analytics."""

import subprocess
import sys
from collections.abc import Mapping
from urllib.parse import urlsplit

from rig import HERE, TARGET, Rig, Server

VERSION = "2026.6.0"
BASE_PATH = "/openai/v1"
MODEL_PREFIX = "tensorzero::model_name::"

GATEWAY = """
[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false
"""
MODEL = """
[models.{name}]
routing = ["mock"]
providers.mock = {{ type = "openai", model_name = "{name}", api_base = "{url}", api_key_location = "none" }}
"""


def install() -> str:
    """The Python of an environment that has TensorZero."""
    folder = TARGET / f"tensorzero-{VERSION}"
    python, finished = str(folder / "bin/python"), folder / "installed"
    if not finished.exists():
        print(f"Installing TensorZero {VERSION} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        pip = [python, "-m", "pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--only-binary=:all:", f"tensorzero=={VERSION}"], check=True)
        finished.touch()
    return python


def start(rig: Rig, models: Mapping[str, str]) -> Server:
    """Serves each model from its base URL."""
    config, address = rig.folder / "tensorzero.toml", rig.folder / "tensorzero.url"
    config.write_text(GATEWAY + "".join(MODEL.format(name=name, url=url) for name, url in models.items()))

    def port() -> int:
        if number := urlsplit(address.read_text()).port:
            return number
        raise ConnectionError("The address is not written yet")

    return rig.start("tensorzero", [install(), str(HERE / "peer_main.py"), str(config), str(address)], port)
