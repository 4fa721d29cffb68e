"""Mistakes under `sign_in`, `public_url` and `proxies`, as `checkrein check` reports them."""

import json

import pytest
from harness.issuer import CLIENT_SECRET, FakeIssuer, FakeSupabase, present
from harness.session import PUBLIC_URL


@pytest.fixture
def issuer(policy, gateway):
    with FakeIssuer() as issuer:
        gateway.environment |= {"OIDC_CLIENT_SECRET": CLIENT_SECRET, "SUPABASE_KEY": FakeSupabase.API_KEY}
        policy |= {"public_url": PUBLIC_URL, "proxies": ["127.0.0.1", "::1"]}
        policy["sign_in"] = {
            "company": issuer.oidc_entry(client_secret="${OIDC_CLIENT_SECRET}"),
            "app": issuer.jwt_entry(issuer=f"{issuer.url}/app"),
            "project": {"type": "supabase", "url": issuer.url, "api_key": "${SUPABASE_KEY}"},
        }
        yield issuer


def changed(policy, entry, changes):
    """With changes to one entry, or to the top level. None removes a key."""
    if not entry:
        return present(policy | changes)
    return policy | {"sign_in": policy["sign_in"] | {entry: present(policy["sign_in"][entry] | changes)}}


def test_check_accepts_each_type_and_asks_no_issuer(issuer, gateway, policy):
    gateway.write_policy(policy)
    done = gateway.cli("check")
    assert (done.stderr, CLIENT_SECRET in done.stdout, issuer.requests) == ("", False, [])


def test_check_points_at_a_misspelt_name_and_suggests_the_right_one(issuer, gateway, policy):
    for entry, changes, wrong, right in [
        ("project", {"type": "supabse"}, "supabse", "supabase"),
        ("app", {"user_cliam": "email"}, "user_cliam", "user_claim"),
        (None, {"proxeis": []}, "proxeis", "proxies"),
    ]:
        text = json.dumps(changed(policy, entry, changes), indent=2)
        gateway.write_policy(text)
        line = text[: text.index(wrong)].count("\n") + 1
        errors = gateway.cli("check", succeeds=False).stderr
        for part in (f"checkrein.yaml:{line}:", "^^^", f"`{right}`?"):
            assert part in errors, errors


def test_check_refuses_what_is_missing_or_unsafe(issuer, gateway, policy):
    for entry, changes, words in [
        ("company", {"type": None}, "type"),
        ("company", {"issuer": None}, "issuer"),
        ("company", {"client_id": None}, "client_id"),
        ("company", {"client_secret": "${ABSENT_SECRET}"}, "ABSENT_SECRET"),
        ("company", {"issuer": "http://login.invalid"}, "https"),
        ("company", {"issuer": "http://127.0.0.1.invalid"}, "https"),
        ("app", {"audience": None}, "audience"),
        ("app", {"jwks_url": "http://login.invalid/keys"}, "https"),
        ("app", {"client_id": "checkrein"}, "client_id"),
        ("app", {"tenant": "a/b"}, "tenant"),
        ("app", {"tenant_claim": "org"}, "tenant_claim"),
        ("project", {"url": None}, "url"),
        ("project", {"url": "http://project.invalid"}, "https"),
        ("project", {"tenant_claim": "user_metadata.tenant_id"}, "user_metadata"),
        ("project", {"user_claim": "user_metadata.name"}, "user_metadata"),
        (None, {"public_url": None}, "public_url"),
        (None, {"public_url": "checkrein.invalid"}, "http"),
        (None, {"proxies": ["proxy-1"]}, "address"),
    ]:
        gateway.write_policy(changed(policy, entry, changes))
        errors = gateway.cli("check", succeeds=False).stderr
        assert words in errors and "checkrein.yaml:" in errors, (changes, errors)
        assert CLIENT_SECRET not in errors
