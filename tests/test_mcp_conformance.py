"""The official conformance suite, against the gateway in front of a scripted server."""

import json
import re
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from harness import PATIENCE, REPOSITORY, Tenant
from harness.api import exchange
from harness.mcp import Upstream, definition, error, gives, text
from harness.mcp_sdks import needs_node
from harness.service import Server

pytestmark = needs_node

APPLY = {
    "server-initialize",
    "ping",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-error",
    "json-schema-2020-12",
    "dns-rebinding-protection",
}

IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}
RESOURCE = {
    "type": "resource",
    "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note."},
}
RESULTS = {
    "test_simple_text": text("Some words."),
    "test_image_content": {"content": [IMAGE]},
    "test_audio_content": {"content": [AUDIO]},
    "test_embedded_resource": {"content": [RESOURCE]},
    "test_multiple_content_types": {"content": [*text("Three kinds.")["content"], IMAGE, RESOURCE]},
    "test_error_handling": error("This tool always fails."),
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


def suite(*arguments):
    command = [REPOSITORY / "node_modules/.bin/conformance", *arguments]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=2 * PATIENCE
    )


@contextmanager
def signed_in(agent):
    """The suite sends no credential. Gives the address of a proxy that adds one and changes nothing else."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name.title(): value for name, value in self.headers.items()} | agent.headers
            response = exchange(agent.gateway.port(), self.command, self.path, body, headers)
            self.send_response_only(response.status)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.text.encode())

        do_GET = do_POST = do_DELETE = forward

    with Server(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/mcp"
        server.shutdown()


def excused():
    """The scenarios in the manual's table of those that do not apply."""
    section = (REPOSITORY / "docs/mcp.md").read_text().partition("\n## Conformance\n")[2]
    return set(re.findall(r"`([\w-]+)`", " ".join(re.findall(r"(?m)^\|([^|]*)\|", section))))


def test_every_scenario_that_applies_passes_and_the_manual_explains_the_rest(gateway):
    with Upstream("sse") as upstream:
        upstream.definitions = [
            definition(name) | {"annotations": {"readOnlyHint": True}} for name in RESULTS
        ]
        upstream.definitions.append(definition("json_schema_2020_12_tool") | {"inputSchema": SCHEMA})
        for name, result in RESULTS.items():
            upstream.inject(name, gives(result))
        gateway.cli("init", "--trust-annotations", "--from-mcp", upstream.url)
        gateway.start()
        # One process runs them all, which is quicker than one for each that applies.
        with signed_in(Tenant(gateway, "default").agent) as url:
            done = suite("server", "--url", url, "--suite", "all", "--output-dir", gateway.folder / "checks")
    print(done.stdout, done.stderr)

    checks = {
        re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]: json.loads(file.read_text())
        for file in gateway.folder.glob("checks/*/checks.json")
    }
    assert (checks.keys(), APPLY & excused()) == (APPLY | excused(), set())
    for name in APPLY:
        assert {check["status"] for check in checks[name]} == {"SUCCESS"}, checks[name]
    # A denial would also pass for some text, or for an error.
    assert [len(upstream.seen(name)) for name in RESULTS] == [1] * len(RESULTS)
