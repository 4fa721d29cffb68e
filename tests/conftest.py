"""Fixtures of the black-box suite. Each test has its own shop, database and gateway.

CHECKREIN           the binary; by default target/release/checkrein
CHECKREIN_POSTGRES  postgres://user@127.0.0.1:port, to run two gateways on PostgreSQL instead of one on SQLite
"""

import time

import pytest

pytest.register_assert_rewrite("harness")

from harness import PROVIDER_KEY, Gateway, Provider, Shop, Tenant, deployment, shop_policy  # noqa: E402
from harness.fake_stripe import FakeStripe  # noqa: E402
from harness.mcp import TRACKER_TOKEN, Upstream, tracker_policy  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "sqlite_only: about SQLite's files, so skipped on PostgreSQL")


def pytest_runtest_setup(item):
    if deployment.POSTGRES and item.get_closest_marker("sqlite_only"):
        pytest.skip("about SQLite's files")


@pytest.fixture
def shop():
    with Shop() as shop:
        yield shop


@pytest.fixture
def fake():
    with FakeStripe() as fake:
        yield fake


@pytest.fixture
def transport():
    return "stdio"


@pytest.fixture
def upstream(gateway, transport):
    """A scripted MCP server, over stdio unless the test or its module names another `transport`."""
    gateway.environment["TRACKER_TOKEN"] = TRACKER_TOKEN
    with Upstream(transport) as upstream:
        yield upstream


@pytest.fixture
def policy():
    """The policy as plain data. Change it before `start()`, or afterwards with `gateway.reload(policy)`."""
    return shop_policy()


@pytest.fixture
def gateway(tmp_path, shop):
    """Not running until it is started."""
    with deployment.fresh(tmp_path) as place:
        gateway = Gateway(tmp_path, place, shop.environment)
        yield gateway
        gateway.kill()
        print(gateway.log())
        assert "panicked" not in gateway.log()


@pytest.fixture
def provider(gateway, policy):
    """Adds a mock model provider to `policy`, so it must come before `acme`: name it in `pytestmark`."""
    with Provider() as provider:
        gateway.environment["PROVIDER_KEY"] = PROVIDER_KEY
        policy |= provider.policy()
        yield provider


@pytest.fixture
def tracker(policy, upstream):
    """Makes `policy` that of `upstream` alone, so it must come before `acme`: name it in `pytestmark`."""
    policy.clear()
    policy |= tracker_policy(upstream)


@pytest.fixture
def start(gateway, policy):
    """Starts the gateway under `policy` as it is by then, and returns the tenant acme."""

    def start():
        gateway.write_policy(policy)
        gateway.start()
        return Tenant(gateway, "acme")

    return start


@pytest.fixture
def acme(start):
    return start()


@pytest.fixture
def globex(acme, gateway):
    return Tenant(gateway, "globex")


@pytest.fixture
def one_day():
    """Keeps midnight UTC, when daily caps start again, from falling inside the test."""
    if (left := -time.time() % 86_400) < 30:
        time.sleep(left)
