"""What the black-box tests are written with. It knows the gateway only by its command line and HTTP API."""

from . import deployment, faults
from .api import (
    CHAT,
    LIMIT_FIELDS,
    MESSAGES,
    MODELS,
    PROTOCOLS,
    RESPONSES,
    Agent,
    Client,
    Tenant,
    answered,
    model_request,
    problem,
    refusal,
    verdict,
)
from .gateway import REPOSITORY, Gateway, Process
from .policy import arguments, shop_policy
from .provider import CENT, PROVIDER_KEY, Hold, Provider, Tokens
from .shop import SHOP_TOKEN, Shop
from .waiting import PATIENCE, at_once, until

__all__ = [
    "CENT",
    "CHAT",
    "LIMIT_FIELDS",
    "MESSAGES",
    "MODELS",
    "PATIENCE",
    "PROTOCOLS",
    "PROVIDER_KEY",
    "REPOSITORY",
    "RESPONSES",
    "SHOP_TOKEN",
    "Agent",
    "Client",
    "Gateway",
    "Hold",
    "Process",
    "Provider",
    "Shop",
    "Tenant",
    "Tokens",
    "answered",
    "arguments",
    "at_once",
    "deployment",
    "faults",
    "model_request",
    "problem",
    "refusal",
    "shop_policy",
    "until",
    "verdict",
]
