import base64
import hmac
import json
import re
import time
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from ._errors import WebhookError


class Headers(Protocol):
    def items(self) -> Iterable[tuple[str, str]]: ...


def verify_webhook(
    secret: str | Sequence[str], headers: Headers, body: bytes | str, *, tolerance: float = 300
) -> dict[str, Any]:
    """Returns the notice in a Standard Webhooks request, or raises `WebhookError`.

    `body` must be as it arrived. Several secrets serve during a rotation. `tolerance` is in seconds.
    """
    keys = [_key(each) for each in ([secret] if isinstance(secret, str) else secret)]
    named = {name.lower(): value for name, value in headers.items()}
    name, stamp, signatures = (named.get(f"webhook-{part}", "") for part in ("id", "timestamp", "signature"))
    if not (name and name.isascii() and signatures.isascii() and re.fullmatch("[0-9]{1,12}", stamp)):
        raise WebhookError("a webhook header is missing or malformed")
    if abs(time.time() - int(stamp)) > tolerance:
        raise WebhookError("the timestamp is too far from the present")
    payload = body.encode(errors="surrogatepass") if isinstance(body, str) else body
    signed = f"{name}.{stamp}.".encode() + payload
    expected = ["v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys]
    if not any(hmac.compare_digest(ours, theirs) for ours in expected for theirs in signatures.split()):
        raise WebhookError("no signature matches")
    try:
        notice = json.loads(payload)
    except ValueError:
        notice = None
    if not isinstance(notice, dict):
        raise WebhookError("the body is not a JSON object")
    return notice


def _key(secret: str) -> bytes:
    encoded = secret.strip().removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    # Anyone could sign with the empty key that an unset variable gives.
    if len(key) < 24:
        raise ValueError("a webhook secret is `whsec_` and at least 24 bytes in base64")
    return key
