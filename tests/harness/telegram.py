"""A fake Telegram, written from the Bot API's documentation. Clicks go to a webhook, or wait to be polled."""

import html
import re

from .api import exchange
from .slack import Button, FakeChat, Message, Refusal, require

TAG = r"</?(?:b|i|u|s|a|code|pre|blockquote)(?: [^<>]*)?>"


def read(fields):
    """The text, and the part outside `code` and `pre`, where Telegram finds mentions, commands and links."""
    text = fields.get("text", "")
    if mode := fields.get("parse_mode"):
        require(mode == "HTML", "the fake parses only HTML")
        require("<" not in re.sub(TAG, "", text), "can't parse entities")
        live = re.sub(r"(?s)<(pre|code)\b.*?</\1>", " ", text)
        return html.unescape(re.sub(TAG, "", text)), html.unescape(live)
    units = bytearray(text.encode("utf-16-le"))
    for entity in fields.get("entities", []):
        start, end = 2 * entity["offset"], 2 * (entity["offset"] + entity["length"])
        require(start < end <= len(units), "an entity is out of bounds")
        if entity["type"] in ("code", "pre"):
            units[start:end] = b" \0" * entity["length"]
    return text, units.decode("utf-16-le")


class FakeTelegram(FakeChat):
    TOKEN, WEBHOOK_SECRET = "7000001:fake-bot-token-c83e5d", "webhook-secret-51b7"
    CHAT = -1001234567890
    APPROVER, COLLEAGUE, STRANGER = 7_000_000_001, 102, 109
    POST, UPDATE = "sendMessage", "editMessageText"

    def __init__(self, gateway, has_webhook=True):
        super().__init__(gateway)
        self.has_webhook, self.unconfirmed = has_webhook, []
        self._clickers, self._poll = {}, None

    def entry(self, **more):
        self.gateway.environment |= {"TELEGRAM_TOKEN": self.TOKEN, "TELEGRAM_SECRET": self.WEBHOOK_SECRET}
        entry = {
            "type": "telegram",
            "url": self.url,
            "tenant": "acme",
            "token": "${TELEGRAM_TOKEN}",
            "chat": self.CHAT,
            "members": {self.APPROVER: "approver-1", self.COLLEAGUE: "member-1"},
        }
        return entry | ({"webhook_secret": "${TELEGRAM_SECRET}"} if self.has_webhook else {}) | more

    def answer(self, request):
        method = request.path.removeprefix(f"/bot{self.TOKEN}/")
        try:
            if method == "getUpdates":
                return self._get_updates(request.fields)
            return 200, {"ok": True, "result": self._call(method, request.fields)}
        except Refusal as refusal:
            # Delivery is at least once, so the same edit may well come again.
            if "not modified" not in str(refusal):
                self.refused.append(f"{method}: {refusal}")
            return 400, {"ok": False, "error_code": 400, "description": f"Bad Request: {refusal}"}

    def _get_updates(self, fields):
        require(not self.has_webhook, "can't use getUpdates while a webhook is active")
        offset = int(fields.get("offset") or 0)
        self.unconfirmed = [update for update in self.unconfirmed if update["update_id"] >= offset]
        this = self._poll = object()
        self._lock.notify_all()
        self._lock.wait_for(
            lambda: self.unconfirmed or self._poll is not this or self.closing.is_set(),
            int(fields.get("timeout", 0)),
        )
        if self._poll is not this:
            return 409, {"ok": False, "error_code": 409, "description": "Conflict: another getUpdates"}
        return 200, {"ok": True, "result": list(self.unconfirmed)}

    def _call(self, method, fields):
        if method == "answerCallbackQuery":
            require(fields.get("callback_query_id") in self._clickers, "query ID is invalid")
            require(len(fields.get("text", "")) <= 200, "MESSAGE_TOO_LONG")
            self.told.append((self._clickers[fields["callback_query_id"]], fields.get("text")))
            return True
        require(method in (self.POST, self.UPDATE), "no such method, or a wrong token")
        require(str(fields.get("chat_id")) == str(self.CHAT), "chat not found")
        if method == self.POST:
            message = self._render(next(self._numbers), fields)
            self.messages.append(message)
        else:
            message = next((each for each in self.messages if each.id == fields.get("message_id")), None)
            require(message, "message to edit not found")
            edited = self._render(message.id, fields)
            require(edited != message, "message is not modified")
            vars(message).update(vars(edited))
        return {"message_id": message.id, "chat": {"id": self.CHAT}, "date": 1798761600, "text": message.text}

    def _render(self, number, fields):
        message = Message(number, *read(fields))
        # Counted in UTF-16, as entities are, which is the stricter reading of "4,096 characters".
        require(1 <= len(message.text.encode("utf-16-le")) // 2 <= 4096, "message is empty or too long")
        for row in (fields.get("reply_markup") or {}).get("inline_keyboard", []):
            for key in row:
                if "url" in key:
                    message.links.append(key["url"])
                else:
                    require(1 <= len(key["callback_data"].encode()) <= 64, "BUTTON_DATA_INVALID")
                    message.buttons[key["text"]] = Button(key["callback_data"])
        return message

    def update(self, message, button, user=APPROVER, chat=CHAT):
        number = next(self._numbers)
        self._clickers[f"query-{number}"] = user
        query = {
            "id": f"query-{number}",
            "from": {"id": user, "is_bot": False, "first_name": "approver-1", "username": "approver-1"},
            "message": {"message_id": message.id, "chat": {"id": chat}, "date": 1798761600},
            "chat_instance": "1",
            "data": button.data,
        }
        return {"update_id": number, "callback_query": query}

    def deliver(self, update, secret=WEBHOOK_SECRET):
        headers = {} if secret is None else {"X-Telegram-Bot-Api-Secret-Token": secret}
        return exchange(self.gateway.port(), "POST", "/hooks/telegram", update, headers)

    def enqueue(self, update):
        with self._lock:
            self.unconfirmed.append(update)
            self._lock.notify_all()

    def send_click(self, message, button, user=APPROVER):
        update = self.update(message, button, user)
        if self.has_webhook:
            response = self.deliver(update)
            assert response.status == 200, response.text
        else:
            self.enqueue(update)
