"""A mock judge on loopback, for all five protocols. No model is behind it: it answers what it is told to."""

import json
import math
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

from .policy import ROOT, arguments, owned
from .provider import Hold
from .service import Server
from .shop import Request

SMALL, LARGE = ("typesafe", "decisions", "logprobs"), ("chat", "messages")
TYPES = {
    "typesafe": "typesafe",
    "decisions": "decisions",
    "logprobs": "openai",
    "chat": "openai",
    "messages": "anthropic",
}
JUDGE_KEY = "judge-credential-3e7a90d4"
CRITERIA = "The customer asks for this order to be held."
REASON = "The marzipan would spoil."
INPUT, OUTPUT = 100, 2
# Microdollars for one answer, at 1 and 5 USD a million tokens.
COST = INPUT + 5 * OUTPUT


@dataclass(frozen=True)
class Answer:
    word: str = "allow"
    confidence: float = 0.9
    reason: str = REASON
    # `refusal` or `cut_off`.
    ending: str | None = None
    hold: Hold | None = None
    # Changes the reply in place before it is sent.
    edit: object = None
    # A status and body in place of the reply. With the status None it hangs up.
    raw: tuple | None = None


def odds(answer):
    """The two words' probabilities, with the answer's ahead by its confidence."""
    other = "escalate" if answer.word == "allow" else "allow"
    return {answer.word: (1 + answer.confidence) / 2, other: (1 - answer.confidence) / 2}


def typesafe(answer):
    choice = {"type": "choice", "choice": answer.word, "confidence": answer.confidence}
    answers = {} if answer.ending else {"verdict": choice | {"probabilities": odds(answer)}}
    return {"answers": answers, "usage": {"input_tokens": INPUT, "output_tokens": OUTPUT}}


def decisions(answer):
    choice = {"type": "choice", "choice": answer.word, "confidence": answer.confidence}
    choice["probabilities"] = [{"value": word, "probability": odd} for word, odd in odds(answer).items()]
    usage = {
        "input_tokens": INPUT,
        "output_tokens": OUTPUT,
        "total_tokens": INPUT + OUTPUT,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    said = {"type": "refusal"} if answer.ending else choice
    return {"answers": [said | {"name": "verdict"}], "usage": usage}


def completion(answer, text, **more):
    message = {"content": None, "refusal": "No."} if answer.ending == "refusal" else {"content": text}
    ending = "length" if answer.ending == "cut_off" else "stop"
    return {
        "id": "reply-1",
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "finish_reason": ending, "message": {"role": "assistant"} | message} | more],
        "usage": {"prompt_tokens": INPUT, "completion_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT},
    }


def token(probabilities):
    """One place in a reply, at which the first of these was written."""
    top = [{"token": word, "logprob": math.log(odd)} for word, odd in probabilities.items() if odd > 0]
    return top[0] | {"top_logprobs": top}


def logprobs(answer):
    content = None if answer.ending == "refusal" else [token(odds(answer))]
    return completion(answer, answer.word, logprobs={"content": content})


def structured(answer):
    return json.dumps({"reason": answer.reason, "verdict": answer.word})


def chat(answer):
    return completion(answer, structured(answer))


def messages(answer):
    return {
        "id": "reply-1",
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": structured(answer)}],
        "stop_reason": {None: "end_turn", "refusal": "refusal", "cut_off": "max_tokens"}[answer.ending],
        "usage": {"input_tokens": INPUT, "output_tokens": OUTPUT},
    }


REPLIES = {reply.__name__: reply for reply in (typesafe, decisions, logprobs, chat, messages)}


def case_in(body):
    """What a request of any protocol puts before the judge."""
    return body.get("state") or json.loads(body.get("input") or body["messages"][-1]["content"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        judge, body = self.server.judge, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        judge.requests.append(Request("POST", self.path, {}, self.headers, body))
        answer = judge.decide(case_in(body))
        reply = REPLIES[judge.protocol](answer) | {"model": body["model"]}
        if answer.edit:
            answer.edit(reply)
        judge.replies.append(reply)
        if answer.hold:
            answer.hold.wait()
        status, payload = answer.raw or (200, json.dumps(reply).encode())
        if status is None:
            return
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

    def log_message(self, *_):
        pass


class Judge:
    """`decide` takes a case and returns an `Answer`. At first it allows everything."""

    def __init__(self, protocol):
        self.protocol, self.requests, self.replies = protocol, [], []
        self.says("allow")
        self._server = Server(("127.0.0.1", 0), Handler)
        self._server.judge = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def says(self, *answer, **more):
        self.decide = lambda _: Answer(*answer, **more)

    def hold(self, *answer):
        hold = Hold()
        self.says(*answer, hold=hold)
        return hold

    @property
    def cases(self):
        return [case_in(request.body) for request in self.requests]

    def settings(self):
        """The time-out is long so that a busy machine never reaches it. Tests about time-outs shorten it."""
        return {
            "type": TYPES[self.protocol],
            "url": self.url if self.protocol in ("typesafe", "messages") else f"{self.url}/v1",
            "key": JUDGE_KEY,
            "model": f"mock-{self.protocol}",
            "price": {"input": "1 USD", "output": "5 USD"},
            "timeout": "40s",
        }


def order(name="order-1", **more):
    return {"id": name, "customer_id": "customer-1", "status": "paid"} | more


def judged(policy, shop, small, large):
    """Adds both judges, and the reversible tool `hold`."""
    shop.records["orders"] = {f"order-{number}": order(f"order-{number}") for number in range(1, 10)}
    shop.records["orders"]["order-9"]["customer_id"] = "customer-2"
    policy["judges"] = {"small": small.settings(), "large": large.settings()}
    policy["limits"] = {"run": {"tool_calls": 100}}
    policy["tools"]["hold"] = {
        "description": "Hold an order.",
        "effect": "reversible",
        "criteria": CRITERIA,
        "arguments": arguments(["note"], order_id="string", days="integer", note="string"),
        "facts": {"order": owned("/orders/{args.order_id}")},
        "rules": [{"name": "not-shipped", "require": "order.status == 'paid'"}],
        "resource": "['order', order.id]",
        "execute": {"backend": "shop", "post": ROOT + "/holds"},
    }
    return policy


def hold(agent, days=3, order_id="order-1", **more):
    return agent.call("hold", order_id=order_id, days=days, **more)
