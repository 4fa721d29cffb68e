"""Requests to the gateways, resent to the next one when a connection dies."""

import http.client
import json
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

Json = dict[str, Any]
# Far more than any step needs, so that a loaded machine makes the soak slow and not wrong.
PATIENCE = 60.0


class Broken(Exception):
    """The soak cannot go on."""


def request(port: int, method: str, path: str, credential: str = "", body: object = None) -> tuple[int, Json]:
    """A dead connection has the status 0."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        payload = None if body is None else json.dumps(body).encode()
        connection.request(method, path, payload, {"Authorization": f"Bearer {credential}"})
        response = connection.getresponse()
        # A head that a kill cut short reads as a whole one with no body.
        text = response.read()
        return (response.status, json.loads(text)) if text else (0, {})
    except (OSError, http.client.HTTPException):
        return 0, {}
    finally:
        connection.close()


@dataclass(frozen=True)
class Client:
    ports: Sequence[int]
    first: int = 0
    hung_up: threading.Event = field(default_factory=threading.Event)

    def shifted(self, places: int) -> "Client":
        return replace(self, first=self.first + places)

    def call(self, method: str, path: str, credential: str, body: object = None) -> Json | None:
        """None if the request came too late for the state that it needs."""
        deadline, turn = time.monotonic() + PATIENCE, self.first
        while time.monotonic() < deadline and not self.hung_up.is_set():
            status, answer = request(self.ports[turn % len(self.ports)], method, path, credential, body)
            if status == 200:
                return answer
            if (status, answer.get("code")) == (409, "wrong_state"):
                return None
            if status not in (0, 503):
                raise Broken(f"{method} {path} answered {status}: {answer}")
            turn += 1
            time.sleep(0.005)
        raise Broken(f"no gateway answered {method} {path}")

    def must(self, method: str, path: str, credential: str, body: object = None) -> Json:
        answer = self.call(method, path, credential, body)
        if answer is None:
            raise Broken(f"{method} {path} answered wrong_state")
        return answer

    def listing(self, path: str, credential: str) -> dict[str, Json]:
        items: dict[str, Json] = {}
        cursor = ""
        while True:
            page = self.must("GET", f"{path}?limit=200{cursor}", credential)
            items |= {item["id"]: item for item in page["items"]}
            if page["next"] is None:
                return items
            cursor = f"&cursor={page['next']}"
