"""What the black-box tests are written with. It knows the gateway only by its command line and HTTP API."""

from . import deployment, faults
from .api import Agent, Client, Tenant, problem, verdict
from .gateway import REPOSITORY, Gateway, Process
from .policy import arguments, shop_policy
from .shop import SHOP_TOKEN, Shop
from .waiting import PATIENCE, at_once, until

__all__ = [
    "PATIENCE",
    "REPOSITORY",
    "SHOP_TOKEN",
    "Agent",
    "Client",
    "Gateway",
    "Process",
    "Shop",
    "Tenant",
    "arguments",
    "at_once",
    "deployment",
    "faults",
    "problem",
    "shop_policy",
    "until",
    "verdict",
]
