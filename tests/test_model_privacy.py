"""Prompts, answers and keys pass through the gateway and stay nowhere in it."""

import subprocess

import pytest
from harness import PATIENCE, PROTOCOLS, PROVIDER_KEY, Client, deployment

pytestmark = pytest.mark.usefixtures("provider")

MARKER = "zq7marker"


def stored(gateway):
    if not deployment.POSTGRES:
        return gateway.database_bytes()
    return subprocess.run(
        ["pg_dump", gateway.database], check=True, capture_output=True, timeout=PATIENCE
    ).stdout


def test_no_text_made_up_name_or_key_reaches_events_database_or_log(acme, gateway, provider):
    agent, words = acme.agent, (MARKER,)
    for protocol in PROTOCOLS:
        for reply in [
            {"words": words, "tier": MARKER, "region": MARKER},
            {"words": words, "cut": "break"},
            {
                "raw": (
                    400,
                    {"error": {"message": MARKER, "code": MARKER}},
                    {"X-Request-Id": f"{MARKER} says"},
                )
            },
            {"raw": (200, MARKER.encode())},
        ]:
            for stream in (False, True):
                provider.next(**reply)
                acme.record(agent.ask(protocol, MARKER, stream=stream, user=MARKER, **{MARKER: MARKER}))
        for fields in [
            {"model": MARKER},
            {"service_tier": MARKER, "speed": MARKER},
            {"tools": [{"type": MARKER}]},
            {"limit": MARKER},
            {"content": MARKER * 40_000},
        ]:
            assert agent.ask(protocol, **fields).status in (400, 402), fields
        agent.send("POST", protocol, f'{{"{MARKER}": 1, "{MARKER}": 2}}'.encode())
        Client(gateway, MARKER).ask(protocol)
    agent.send("GET", f"/v1/models/{MARKER}")
    gateway.stop()

    written = (acme.export() + gateway.log()).encode() + stored(gateway)
    assert b"mock-claude" in stored(gateway) and acme.logged("usage.refused")
    assert [secret for secret in (MARKER, PROVIDER_KEY, agent.credential) if secret.encode() in written] == []


def test_a_providers_key_is_struck_from_its_answers(acme, provider):
    for protocol in PROTOCOLS:
        for reply, stream in [
            ({"raw": (401, {"error": {"message": f"Wrong key {PROVIDER_KEY}, says the mock."}})}, False),
            ({"words": (PROVIDER_KEY, " says the mock.")}, False),
            ({"words": (PROVIDER_KEY, " says the mock."), "chunk_bytes": 5}, True),
        ]:
            provider.next(**reply)
            text = acme.agent.ask(protocol, stream=stream).text
            assert PROVIDER_KEY not in text and "says the mock." in text, (protocol, reply)
