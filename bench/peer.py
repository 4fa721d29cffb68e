"""Installs and starts TensorZero: no database, no authentication, no observability and no usage analytics."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from rig import HERE, Rig, Server, install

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


def start(rig: Rig, models: Mapping[str, str]) -> Server:
    """Serves each model from its base URL."""
    config, address = rig.folder / "tensorzero.toml", rig.folder / "tensorzero.url"
    config.write_text(GATEWAY + "".join(MODEL.format(name=name, url=url) for name, url in models.items()))

    def port() -> int:
        if number := urlsplit(address.read_text()).port:
            return number
        raise ConnectionError("The address is not written yet")

    return rig.start(
        "tensorzero",
        [install("tensorzero", VERSION), str(HERE / "peer_main.py"), str(config), str(address)],
        port,
    )
