"""A fake Slack, written from its documentation: three methods of the Web API, and signed clicks."""

import html
import itertools
import json
import time
from dataclasses import dataclass, field
from urllib.parse import urlencode

from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier

from .api import exchange
from .waiting import until
from .webhooks import Fake


@dataclass
class Button:
    data: str
    action_id: str = ""
    block_id: str = ""


@dataclass
class Message:
    """`text` is all that a reader sees. `live` is the part in which the service acts on markup."""

    id: object
    text: str = ""
    live: str = ""
    buttons: dict = field(default_factory=dict)
    links: list = field(default_factory=list)

    def button(self, word):
        return next((button for label, button in self.buttons.items() if word in label), None)

    def links_to(self, url):
        return url in self.links or url in self.live

    def says(self, word):
        until(lambda: word in self.text.lower() and not self.buttons, f"the message to say {word}")


class Refusal(Exception):
    pass


def require(condition, error):
    if not condition:
        raise Refusal(error)


class FakeChat(Fake):
    """What Slack and Telegram have in common. `refused` lists the calls that broke the service's rules."""

    def __init__(self, gateway):
        super().__init__()
        self.gateway, self.messages, self.told, self.refused = gateway, [], [], []
        self._read, self._numbers = itertools.count(), itertools.count(1)

    def next_message(self):
        index = next(self._read)
        until(lambda: len(self.messages) > index or self.refused, "a message")
        assert not self.refused
        return self.messages[index]

    def click(self, message, button, user=None):
        """Clicks a button, or the one with this word on it. Returns what the clicker is told."""
        before, user = len(self.told), user or self.APPROVER
        self.send_click(message, message.button(button) if isinstance(button, str) else button, user)
        return until(lambda: [text for to, text in self.told[before:] if to == user], "an answer")[0]


def parts(value):
    """Every object in a tree of blocks."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from parts(item)


def validate(blocks):
    """The SDK's own checks, and the limits that it leaves to the server."""
    require(len(blocks) <= 50, "invalid_blocks: more than 50")
    for block in blocks:
        try:
            parsed = Block.parse(block)
            require(parsed, f"invalid_blocks: {block.get('type')}")
            parsed.to_dict()
        except (SlackObjectFormationError, TypeError) as error:
            raise Refusal(f"invalid_blocks: {error}") from error
        require(all(len(each["text"]) <= 2000 for each in block.get("fields", [])), "invalid_blocks: a field")
        names = [each["action_id"] for each in parts(block) if "action_id" in each]
        require(len(names) == len(set(names)), "invalid_blocks: a repeated action_id")
    for part in parts(blocks):
        if part.get("type") in ("plain_text", "mrkdwn"):
            require(1 <= len(part["text"]) <= 3000, "invalid_blocks: a text's length")


class FakeSlack(FakeChat):
    TOKEN, SIGNING_SECRET = "xoxb-fake-4b7e19c2", "signing-secret-90d2f6a1"
    TEAM, CHANNEL = "T0123", "C0456"
    APPROVER, COLLEAGUE, STRANGER = "U0001", "U0002", "U0009"
    POST, UPDATE = "chat.postMessage", "chat.update"

    def entry(self, **more):
        self.gateway.environment |= {"SLACK_BOT_TOKEN": self.TOKEN, "SLACK_SECRET": self.SIGNING_SECRET}
        return {
            "type": "slack",
            "url": f"{self.url}/api",
            "tenant": "acme",
            "token": "${SLACK_BOT_TOKEN}",
            "signing_secret": "${SLACK_SECRET}",
            "team": self.TEAM,
            "channel": self.CHANNEL,
            "members": {self.APPROVER: "approver-1", self.COLLEAGUE: "member-1"},
        } | more

    def answer(self, request):
        try:
            require(request.headers["Authorization"] == f"Bearer {self.TOKEN}", "invalid_auth")
            return 200, {"ok": True} | self._call(request.path.removeprefix("/api/"), request.fields)
        except Refusal as refusal:
            self.refused.append(f"{request.path}: {refusal}")
            return 200, {"ok": False, "error": str(refusal).split(":")[0]}

    def _call(self, method, fields):
        require(fields.get("channel") == self.CHANNEL, "channel_not_found")
        require(fields.get("text") or fields.get("blocks"), "no_text")
        require(len(fields.get("text", "")) <= 4000, "msg_too_long")
        validate(fields.get("blocks", []))
        match method:
            case "chat.postMessage":
                message = Message(f"1798761600.{next(self._numbers):06}")
                self._show(message, fields)
                self.messages.append(message)
            case "chat.update":
                message = next((each for each in self.messages if each.id == fields.get("ts")), None)
                require(message, "message_not_found")
                # Slack keeps the old blocks unless it is given others, or an empty list.
                if "blocks" in fields:
                    self._show(message, fields)
            case "chat.postEphemeral":
                require(fields.get("user"), "user_not_found")
                self.told.append((fields["user"], fields.get("text")))
                return {"message_ts": "1798761600.999999"}
            case _:
                raise Refusal("unknown_method")
        return {"channel": self.CHANNEL, "ts": message.id}

    def _show(self, message, fields):
        blocks, fallback = fields.get("blocks", []), fields.get("text", "")
        texts, live, buttons, links = [] if blocks else [html.unescape(fallback)], [fallback], {}, []
        for block in blocks:
            for part in parts(block):
                match part:
                    case {"type": "mrkdwn", "text": text}:
                        texts.append(html.unescape(text))
                        live.append(text)
                    case {"type": "plain_text" | "text", "text": text}:
                        texts.append(text)
                    case {"type": "button" | "link", "url": url}:
                        links.append(url)
                    case {"type": "button", "text": {"text": label}}:
                        buttons[label] = Button(part["value"], part["action_id"], block.get("block_id", "b1"))
        message.text, message.live = "\n".join(texts), "\n".join(live)
        message.buttons, message.links = buttons, links

    def payload(self, message, button, user=APPROVER):
        pressed = {"action_id": button.action_id, "block_id": button.block_id, "value": button.data}
        return {
            "type": "block_actions",
            "user": {"id": user, "team_id": self.TEAM},
            "team": {"id": self.TEAM},
            "channel": {"id": self.CHANNEL},
            "container": {"type": "message", "message_ts": message.id, "channel_id": self.CHANNEL},
            "message": {"ts": message.id},
            "actions": [{"type": "button"} | pressed],
            "response_url": f"{self.url}/response",
            "trigger_id": f"trigger-{next(self._numbers)}",
        }

    def signed(self, payload, secret=SIGNING_SECRET, age=0):
        """The body and headers of an interaction."""
        body, at = urlencode({"payload": json.dumps(payload)}).encode(), str(int(time.time()) - age)
        return body, {
            "Content-Type": "application/x-www-form-urlencoded",
            "X-Slack-Request-Timestamp": at,
            "X-Slack-Signature": SignatureVerifier(secret).generate_signature(timestamp=at, body=body),
        }

    def deliver(self, body, headers):
        return exchange(self.gateway.port(), "POST", "/hooks/slack", body, headers)

    def send_click(self, message, button, user=APPROVER):
        response = self.deliver(*self.signed(self.payload(message, button, user)))
        assert response.status == 200, response.text
