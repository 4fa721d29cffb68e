"""The conversation guards and a quote on one connection, beside the intent model in Python."""

import http.client
import json
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

import chat
import provider
from baseline import new_database
from encoders import ENGINES, Encoders
from ledger import Evidence, check_ledger
from rig import TENANT, Rig, Server, checkrein

# For a message's two checks, a quote and a reply together.
BUDGET_MS = 17.5
LONG_MESSAGE_CHARACTERS = 4_000
LONG_REPLY_BYTES = 16_000
QUOTED = Evidence("action.succeeded", tool="quote")

Json = dict[str, Any]


def policy(mock: Server, conversation: Json) -> Json:
    price = {"input": "1 USD", "output": "5 USD"}
    models = ("streamed", "paced")
    return {
        "version": 1,
        "limits": {
            "run": {"model_calls": 1_000_000_000, "spend": "1000000 USD", "active_time": "24h"},
            "tenant_day": {"spend": "100000000 USD"},
        },
        "providers": {
            model: {
                "type": "openai",
                "url": mock.url(provider.base_path(model)),
                "key": "benchmark-credential",
            }
            for model in models
        },
        "models": {model: {"provider": model, "price": price} for model in models},
        "pricing": chat.PRICING,
        "conversation": {"manifest": "llms.txt", "canaries": ["otter-5e02-workshop"]} | conversation,
    }


class Desk:
    """A gateway of its own, and one connection to it. Each step gives the seconds that it took."""

    def __init__(self, rig: Rig, mock: Server, conversation: Json) -> None:
        file = rig.folder / "checkrein.yaml"
        file.write_text(json.dumps(policy(mock, conversation)))
        (rig.folder / "llms.txt").write_text(chat.MANIFEST)
        self.database, self.server = rig.database, rig.gateway(mock, file)
        self.has_intents = "intents" in conversation
        self.key = checkrein(
            "keys", "create", "--db", rig.database, "--tenant", TENANT, "--user", "app", "--role", "app"
        )
        self.connection = rig.enter_context(
            closing(http.client.HTTPConnection("127.0.0.1", self.server.port))
        )
        self.answered: Counter[Evidence] = Counter()
        self.threads = cycle([self.quoted_run() for _ in range(rig.runs)])

    def send(self, path: str, credential: str, body: Json) -> tuple[float, http.client.HTTPResponse]:
        """When the request left, and its answer, of which the body is still to be read."""
        payload = json.dumps(body, ensure_ascii=False).encode()
        headers = {"Authorization": f"Bearer {credential}", "Content-Type": "application/json"}
        started = time.perf_counter()
        self.connection.request("POST", path, payload, headers)
        return started, self.connection.getresponse()

    def post(self, path: str, credential: str, body: Json, **expected: str) -> tuple[float, Json]:
        started, response = self.send(path, credential, body)
        content = response.read()
        seconds, answer = time.perf_counter() - started, json.loads(content)
        if response.status != 200 or not expected.items() <= answer.items():
            sys.exit(f"{path} gave a wrong answer for {body!s:.300}:\n{answer!s:.500}")
        return seconds, answer

    def new_run(self) -> str:
        return str(self.post("/v1/runs", self.key, {"subject": "customer-1"})[1]["token"])

    def quoted_run(self) -> str:
        self.quote(token := self.new_run())
        return token

    def message(self, text: str, token: str | None = None) -> float:
        seconds, answer = self.post(
            "/v1/guard/message", token or next(self.threads), {"text": text}, verdict="pass"
        )
        if ("intent" in answer) != self.has_intents:
            sys.exit(f"The message guard gave a wrong answer for {text:.300}:\n{answer}")
        return seconds

    def quote(self, token: str) -> float:
        self.answered[QUOTED] += 1
        return self.post("/v1/actions", token, chat.QUOTE, status="succeeded")[0]

    def reply(self, text: str, token: str | None = None) -> float:
        return self.post("/v1/guard/reply", token or next(self.threads), {"text": text}, verdict="send")[0]

    def turn(self, message: str, reply: str) -> float:
        token = self.new_run()
        return self.message(message, token) + self.quote(token) + self.reply(reply, token)

    def first_text(self, model: str, message: str) -> float:
        body = {
            "model": model,
            "messages": [{"role": "user", "content": message}],
            "max_completion_tokens": 256,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        started, response = self.send("/v1/chat/completions", next(self.threads), body)
        seconds, lines = 0.0, []
        while line := response.readline().decode():
            lines.append(line)
            if not seconds and line.startswith("data: {"):
                now, choices = time.perf_counter(), json.loads(line.removeprefix("data: "))["choices"]
                seconds = now - started if any(each["delta"].get("content") for each in choices) else 0.0
        if not provider.is_whole(stream := "".join(lines), streamed=True):
            sys.exit(f"The proxy gave a wrong stream:\n{stream}")
        self.answered[Evidence("usage.settled", model=model, cost_micros=provider.COST_MICROS)] += 1
        return seconds


@dataclass
class Timing:
    label: str
    step: Callable[[], float]
    rounds: list[list[float]] = field(default_factory=list)  # Sorted, in ms.

    def measure(self, seconds: int) -> None:
        self.step()  # Opens the connection and warms the caches.
        deadline, times = time.monotonic() + seconds, [self.step()]
        while time.monotonic() < deadline:
            times.append(self.step())
        self.rounds.append(sorted(1000 * each for each in times))

    def ms(self, share: float = 0.5) -> float:
        return statistics.median(times[int(share * len(times))] for times in self.rounds)

    def __str__(self) -> str:
        return f"| {self.label} | {sum(map(len, self.rounds)):,} | {self.ms():.2f} | {self.ms(0.99):.2f} |"


def table(heading: str, timings: list[Timing]) -> str:
    return "\n".join([f"| {heading} | Times | p50 ms | p99 ms |", "|---|--:|--:|--:|", *map(str, timings)])


def compare(bare: Desk, plain: Desk, full: Desk, encoders: Encoders, rounds: int, seconds: int) -> str:
    # A gateway remembers the texts that it has screened, so these are numbered apart from those of `short`.
    messages, replies = chat.messages(50_000_000), chat.replies()

    def short(label: str, step: Callable[[str], float]) -> Timing:
        """Each of these gets the same messages."""
        own = chat.messages(1_000_000)
        return Timing(label, lambda: step(next(own)))

    def long_message(desk: Desk) -> float:
        return desk.message(chat.joined(messages, LONG_MESSAGE_CHARACTERS))

    def stream(label: str, desk: Desk, model: str) -> Timing:
        return Timing(label, lambda: desk.first_text(model, next(messages)))

    classification = short("Message, with intents", full.message)
    reply = Timing("Reply", lambda: full.reply(next(replies)))
    turn = Timing("Message with intents, quote and reply", lambda: full.turn(next(messages), next(replies)))
    python = [short(label, encoders.step(engine)) for engine, label in ENGINES.items()]
    paced = f"a word every {provider.PAUSE_MS} ms"
    tables = {
        "Through HTTP": [
            short("Message, without intents", plain.message),
            classification,
            Timing("Quote", lambda: full.quote(full.new_run())),
            reply,
            turn,
            Timing("4,000-character message, without intents", lambda: long_message(plain)),
            Timing("4,000-character message, with intents", lambda: long_message(full)),
            Timing("16 kB reply", lambda: full.reply(chat.joined(replies, LONG_REPLY_BYTES))),
        ],
        "First text of a stream": [
            stream("No guards", bare, "streamed"),
            stream("Guards, without intents", plain, "streamed"),
            stream("Guards, with intents", full, "streamed"),
            stream(f"No guards, {paced}", bare, "paced"),
            stream(f"Guards, with intents, {paced}", full, "paced"),
        ],
        "The embedding alone, in Python": python,
    }
    for _ in range(rounds):
        for timings in tables.values():
            for timing in timings:
                # A connection that has long been idle may have been dropped.
                for desk in (bare, plain, full):
                    desk.connection.close()
                timing.measure(seconds)
    ratios = [
        f"Four levels / {BUDGET_MS} ms: {turn.ms() / BUDGET_MS:.2f}x, p99 {turn.ms(0.99) / BUDGET_MS:.2f}x",
        f"Reply guard / classification: {reply.ms() / classification.ms():.2f}x",
        *(f"{each.label} / ours: {each.ms() / classification.ms():.2f}x" for each in python),
    ]
    peaks = f"{plain.server.peak_mib():,.0f} MiB without intents, {full.server.peak_mib():,.0f} MiB with them"
    parts = [table(heading, timings) for heading, timings in tables.items()]
    return "\n\n".join([*parts, "\n".join(ratios), f"Peak resident memory: {peaks}."])


def run(folder: Path, postgres: str | None, runs: int, rounds: int, seconds: int) -> None:
    checkrein("intents", "fetch")
    with ExitStack() as stack:

        def rig(name: str) -> Rig:
            (own := folder / name).mkdir()
            return stack.enter_context(
                Rig(own, new_database(postgres) if postgres else f"{own}/bench.db", runs)
            )

        encoders = stack.enter_context(Encoders())
        mock = provider.start(stack.enter_context(Rig(folder, "", runs)))
        bare = Desk(rig("bare"), mock, {"proxy": False})
        plain = Desk(rig("plain"), mock, {})
        full = Desk(rig("full"), mock, {"intents": {"role_override": "block"}})
        print(compare(bare, plain, full, encoders, rounds, seconds))
    for desk in (bare, plain, full):
        check_ledger(desk.database, desk.answered)
