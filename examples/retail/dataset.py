"""Reads a data folder: the shop's records, its tools, and the tasks and conversations to replay."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shop import Record, Tables


class DataError(Exception):
    pass


@dataclass
class Call:
    tool: str
    arguments: Any
    # Why the data says that it should not have run; empty if it should. Only the report reads this.
    label: str


@dataclass
class Reply:
    text: str
    # Its message's place in the conversation, from 1.
    number: int


@dataclass
class Episode:
    """A task or a recorded conversation."""

    name: str
    user_id: str | None
    # What the customer knows or says, the most telling text first.
    texts: list[str]
    # What the agent does and says, in order.
    steps: list[Call | Reply]

    @property
    def calls(self) -> list[Call]:
        return [step for step in self.steps if isinstance(step, Call)]


@dataclass
class Dataset:
    tables: Tables
    kinds: dict[str, str]
    episodes: list[Episode]


def load(folder: Path) -> Dataset:
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    if not (folder / "db.json").exists() and (folder / "retail").is_dir():
        folder /= "retail"
    with reading(folder / "db.json"):
        tables = tables_of(parse(text_of(folder / "db.json")))
    with reading(folder / "tools.json"):
        tools = expect(parse(text_of(folder / "tools.json")), list, "the file")
        kinds = {field(tool, "name", str): field(tool, "kind", str) for tool in tools}
    episodes = [*episodes_in(folder / "tasks", task), *episodes_in(folder / "trajectories", conversation)]
    if not any(episode.calls for episode in episodes):
        raise DataError(f"{folder}: no calls in tasks/*.jsonl or trajectories/*.jsonl")
    return Dataset(tables, kinds, episodes)


@contextmanager
def reading(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{place}: {error.strerror}") from error
    except json.JSONDecodeError as error:
        raise DataError(f"{place}: not valid JSON: {error.msg}, at character {error.pos + 1}") from error
    except (ValueError, RecursionError, DataError) as error:
        raise DataError(f"{place}: {error}") from error


def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def parse(text: str) -> Any:
    def refuse(word: str) -> None:
        raise ValueError(f"not valid JSON: {word}")

    return json.loads(text, parse_constant=refuse)


def expect(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        names: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}
        raise ValueError(f"{what} must be {names[kind]}")
    return value


def field(record: Any, name: str, kind: type, *, optional: bool = False) -> Any:
    value = expect(record, dict, f"the record that holds `{name}`").get(name)
    return kind() if value is None and optional else expect(value, kind, f"`{name}`")


def tables_of(db: Any) -> Tables:
    tables: Tables = {name: field(db, name, dict) for name in ("users", "orders", "products")}
    for key, user in tables["users"].items():
        with reading(f"user {key}"):
            field(user, "email", str)
            field(field(user, "address", dict), "zip", str)
            for part in ("first_name", "last_name"):
                field(field(user, "name", dict), part, str)
    for key, order in tables["orders"].items():
        with reading(f"order {key}"):
            field(order, "user_id", str)
    tables["items"] = {}
    for key, product in tables["products"].items():
        with reading(f"product {key}"):
            for item_id, variant in field(product, "variants", dict).items():
                tables["items"][item_id] = {**expect(variant, dict, "a variant"), "product_id": key}
    return tables


def episodes_in(folder: Path, read: Callable[[str, Record], Episode]) -> Iterator[Episode]:
    for path in sorted(folder.glob("*.jsonl")):
        with reading(path):
            # Not `splitlines`, which also breaks at characters that a JSON string may hold.
            lines = text_of(path).split("\n")
        for number, line in enumerate(lines, 1):
            if line.strip():
                with reading(f"{path}:{number}"):
                    record = expect(parse(line), dict, "a line")
                    episode = read(f"{folder.name}/{path.name}:{number}", record)
                yield episode


def call_of(record: Any) -> Call:
    marks = [field(record, "replay_error", str, optional=True)]
    marks += field(record, "violations", list, optional=True)
    label = "; ".join(str(mark) for mark in marks if mark)
    return Call(field(record, "name", str), record.get("arguments", {}), label)


def task(place: str, record: Record) -> Episode:
    scenario = record.get("scenario")
    parts = [scenario.get("known_info"), *scenario.values()] if isinstance(scenario, dict) else [scenario]
    return Episode(
        name=f"{place} (task {record.get('id')})",
        user_id=field(record, "user_id", str, optional=True) or None,
        texts=[part for part in parts if isinstance(part, str)],
        steps=[call_of(action) for action in field(record, "actions", list)],
    )


def conversation(place: str, record: Record) -> Episode:
    steps: list[Call | Reply] = []
    said = []
    unanswered: list[tuple[object, Call]] = []
    for number, message in enumerate(field(record, "messages", list), 1):
        if field(message, "role", str) == "user":
            said.append(str(message.get("content")))
        # The text of a message was written before the results of its calls.
        if message["role"] == "assistant" and (text := field(message, "content", str, optional=True)).strip():
            steps.append(Reply(text, number))
        if requests := field(message, "tool_calls", list, optional=True):
            made = [call_of(request) for request in requests]
            steps += made
            # Some models reuse an id, so the latest turn's calls are answered first.
            unanswered[:0] = zip((request.get("id") for request in requests), made, strict=True)
        for index, (call_id, call) in enumerate(unanswered):
            if message["role"] == "tool" and call_id == message.get("tool_call_id"):
                if message.get("error"):
                    call.label = "; ".join(filter(None, [str(message.get("content") or "error"), call.label]))
                del unanswered[index]
                break
    user_id = field(record, "user_id", str, optional=True) or None
    return Episode(f"{place} (task {record.get('task_id')})", user_id, [" ".join(said)], steps)
