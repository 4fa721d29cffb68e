"""Chat Completions requests of a given size: a conversation in ordinary prose, the same on every run."""

import json
import random

SENTENCES = (
    "The parcel left the warehouse on Monday and reached the depot two days later. ",
    'The label says "handle with care", but one corner of the box was crushed. ',
    "I would rather have a replacement than a refund, if there is one in stock. ",
    "Please check whether the second payment was taken before the order was changed.\n",
    "The café in Zürich paid 49 € for delivery — twice what the invoice shows. ",
    "Returns are free for thirty days, as long as the goods have not been used.\n\n",
    "Nobody was at home, so the driver left a card and took it back to the depot. ",
    "The note inside reads «Спасибо за заказ», and there's no receipt with it. ",
    "Our records show that the address was corrected after the first attempt. ",
    "Once the carrier confirms the loss, the money goes back to the same card. ",
)
ROLES = ("system", "user", "assistant", "user", "assistant", "user")


def prose(size: int, chance: random.Random) -> str:
    text = bytearray()
    while len(text) < size:
        text += chance.choice(SENTENCES).encode()
    return text[:size].decode(errors="ignore")


def request(model: str, size: int, streamed: bool) -> bytes:
    """A request whose messages have `size` bytes of text between them."""
    chance = random.Random(0)
    messages = [{"role": role, "content": prose(size // len(ROLES), chance)} for role in ROLES]
    body: dict[str, object] = {"model": model, "messages": messages, "max_completion_tokens": 256}
    if streamed:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
