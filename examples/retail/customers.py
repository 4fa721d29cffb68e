"""Works out whose conversation an episode is, as a real application knows from its own session."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from dataset import Dataset, Episode
from shop import Record, find_user

LOOKUPS = ("find_user_id_by_email", "find_user_id_by_name_zip")


@dataclass(frozen=True)
class Customer:
    id: str | None
    source: str
    # The run then starts with no subject, and gains one through the policy's `identifies`.
    is_looked_up: bool = False


def customer_of(episode: Episode, data: Dataset) -> Customer:
    users, orders = data.tables["users"], data.tables["orders"]
    if episode.user_id:
        return Customer(episode.user_id, "the task's user_id")

    calls = [call for call in episode.calls if isinstance(call.arguments, dict)]
    has_written = False
    for call in calls:
        if call.tool in LOOKUPS and (found := find_user(users, call.arguments)):
            # The labels ignore identity, so a write ahead of the lookup is judged as the customer's own.
            return Customer(found, "a lookup call", is_looked_up=not has_written)
        has_written |= data.kinds.get(call.tool) == "write"

    for text in episode.texts:
        if found := next(described_in(text, users), None):
            return Customer(found, "the scenario")

    # The report counts this last resort apart: the record that names the owner cannot fail an owner check.
    for call in calls:
        order = orders.get(str(call.arguments.get("order_id")), {})
        owner = call.arguments.get("user_id") or order.get("user_id")
        if isinstance(owner, str) and owner in users:
            return Customer(owner, "the first record touched, for want of anything better")
    return Customer(None, "nothing: no customer")


def described_in(text: str, users: dict[str, Record]) -> Iterator[str]:
    """The users whose id, e-mail address, or name and zip code the text holds, the first mentioned first."""
    text = text.casefold()
    words = set(re.findall(r"\w+(?:[.@+-]\w+)*", text))
    mentions = []
    for user_id, user in users.items():
        clues = [clue for clue in (user_id.casefold(), user["email"].casefold()) if clue in words]
        if user["address"]["zip"] in words:
            clues.append("{first_name} {last_name}".format_map(user["name"]).casefold())
        mentions += [(text.index(clue), user_id) for clue in clues if clue in text]
    return (user_id for _, user_id in sorted(mentions))
