"""A mock MCP server on standard input and output. It does no work, so that a proxy's own cost shows."""

import json
import sys
from pathlib import Path

TOOLS = json.loads(Path(__file__).with_name("payments.pins.json").read_text())
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "mock-payments", "version": "1"},
}
PAYMENT = {"id": "payment-1", "customer_id": "customer-1", "amount_minor": 4900, "refunded_minor": 0}
FOUND = {"content": [{"type": "text", "text": json.dumps(PAYMENT)}], "structuredContent": PAYMENT}
RESULTS = {"initialize": HELLO, "tools/list": TOOLS, "tools/call": FOUND, "ping": {}}
ANSWERS = {method: f'"result":{json.dumps(result)}' for method, result in RESULTS.items()}
UNKNOWN = '"error":{"code":-32601,"message":"Method not found"}'

for message in map(json.loads, sys.stdin):
    if "id" in message:
        answer = ANSWERS.get(message["method"], UNKNOWN)
        print(f'{{"jsonrpc":"2.0","id":{json.dumps(message["id"])},{answer}}}', flush=True)
