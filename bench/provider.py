"""The mock provider: one fixed completion, plain or streamed, and the check that it came through whole."""

import json
import re

from rig import Rig, Server

TEXT = (
    "I am sorry that the parcel arrived damaged. A replacement is in stock and can leave the warehouse "
    "today, so it should reach you within three working days. You need not send the first one back, "
    "and the second delivery charge has been returned to your card."
)
TOKENS = {"prompt_tokens": 250, "completion_tokens": 50, "total_tokens": 300}
COST_MICROS = 500  # Those tokens at the prices in checkrein.yaml.
DONE = "[DONE]"
PAUSE_MS = 10  # Between the events of the paced stream.


def answer(kind: str, choices: list[dict[str, object]], usage: dict[str, int] | None = None) -> str:
    head = {"id": "chatcmpl-bench", "object": kind, "created": 1_800_000_000, "model": "mock"}
    return json.dumps(head | {"choices": choices, "usage": usage}, separators=(",", ":"))


def completion() -> str:
    choice = {"index": 0, "message": {"role": "assistant", "content": TEXT}, "finish_reason": "stop"}
    return answer("chat.completion", [choice], TOKENS)


def events() -> list[str]:
    kind = "chat.completion.chunk"

    def chunk(finish_reason: str | None = None, **delta: str) -> str:
        return answer(kind, [{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    words = [chunk(content=word) for word in re.findall(r" ?\S+", TEXT)]
    data = [chunk(role="assistant", content=""), *words, chunk("stop"), answer(kind, [], TOKENS), DONE]
    return [f"data: {each}\n\n" for each in data]


def base_path(model: str) -> str:
    return f"/{model}/v1"


def location(model: str, content_type: str, parts: list[str], between: str = "") -> str:
    """Unlike `return`, the echo module can read the whole request first. Each part is an HTTP chunk."""
    echoes = between.join(f"echo -n '{part}';" for part in parts)
    path = f"{base_path(model)}/chat/completions"
    return f"location = {path} {{ default_type {content_type}; echo_read_request_body; {echoes} }}\n"


def start(rig: Rig) -> Server:
    plain = location("plain", "application/json", [completion()])
    streamed = location("streamed", "text/event-stream", events())
    paced = location("paced", "text/event-stream", events(), f"echo_flush; echo_sleep {PAUSE_MS / 1000};")
    return rig.nginx("provider", plain + streamed + paced, modules=["echo"])


def is_whole(reply: str, streamed: bool) -> bool:
    """Whether a reply has the text and the usage, however a gateway has rewritten the rest."""
    parts = re.findall(r"^data: ?(.*)$", reply, re.MULTILINE) if streamed else [reply]
    if streamed and (not parts or parts.pop() != DONE):
        return False
    answers = [json.loads(part) for part in parts]
    choices = [choice for each in answers for choice in each.get("choices", [])]
    text = "".join(choice["delta" if streamed else "message"].get("content") or "" for choice in choices)
    return text == TEXT and any(TOKENS.items() <= (each.get("usage") or {}).items() for each in answers)
