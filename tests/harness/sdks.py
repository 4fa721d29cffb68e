"""The official SDKs of the model providers, pointed at the gateway."""

import anthropic
import openai

from .api import CHAT, MESSAGES, RESPONSES, model_request
from .provider import TOOL

SCHEMA = {"type": "object", "properties": {"ticket_id": {"type": "string"}}}
TOOLS = {
    CHAT: [{"type": "function", "function": {"name": TOOL, "parameters": SCHEMA}}],
    RESPONSES: [{"type": "function", "name": TOOL, "parameters": SCHEMA}],
    MESSAGES: [{"name": TOOL, "input_schema": SCHEMA}],
}


class Sdks:
    """Both clients for one run. `sent` has each request that they made, retries included."""

    def __init__(self, agent):
        self.agent, self.sent = agent, []
        # No proxy setting of the machine may take a request off loopback.
        http = {"trust_env": False, "event_hooks": {"request": [self.sent.append]}}
        url, key = agent.gateway.url(), agent.credential
        self.openai = openai.OpenAI(
            base_url=f"{url}/v1", api_key=key, http_client=openai.DefaultHttpxClient(**http)
        )
        self.anthropic = anthropic.Anthropic(
            base_url=url, api_key=key, http_client=anthropic.DefaultHttpxClient(**http)
        )

    def resource(self, protocol):
        if protocol == MESSAGES:
            return self.anthropic.messages
        return self.openai.chat.completions if protocol == CHAT else self.openai.responses

    def create(self, protocol, **fields):
        return self.resource(protocol).create(**model_request(protocol, **fields))

    def assemble(self, protocol, **fields):
        """Streams, and returns what the SDK's helper has put together."""
        final = {CHAT: "get_final_completion", RESPONSES: "get_final_response", MESSAGES: "get_final_message"}
        with self.resource(protocol).stream(**model_request(protocol, **fields)) as stream:
            return getattr(stream, final[protocol])()


def text_of(protocol, answer):
    if protocol == CHAT:
        return answer.choices[0].message.content
    return answer.output_text if protocol == RESPONSES else answer.content[0].text


def sdk_of(protocol):
    return anthropic if protocol == MESSAGES else openai
