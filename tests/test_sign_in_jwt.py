"""JWTs from a fake issuer and a fake Supabase project, on the API and in the console."""

import hmac
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from harness import Client, Tenant, faults, problem, until
from harness.api import exchange
from harness.issuer import ALGORITHMS, AUDIENCE, JWKS, FakeIssuer, FakeSupabase, Key, base64url
from harness.session import Visitor, grant, link_token, opens_console, signed_in


@pytest.fixture
def issuer(policy):
    with FakeIssuer() as issuer:
        policy["sign_in"] = {"app": issuer.jwt_entry()}
        yield issuer


@pytest.fixture
def supabase(policy):
    with FakeSupabase() as supabase:
        policy["sign_in"] = {"app": supabase.entry()}
        yield supabase


@pytest.fixture
def start(start):
    """Also makes the usual holders of tokens members."""

    def start_with_members():
        acme = start()
        for user in ("approver-1", FakeSupabase.USER):
            acme.admin.ok("PUT", f"/v1/members/{user}/roles/approver")
        return acme

    return start_with_members


def statuses(gateway, token):
    """What the gateways answer a read with. Each has keys of its own."""
    headers = Client(gateway, token).headers
    return {exchange(port, "GET", "/v1/runs", headers=headers).status for port in gateway.ports}


def by_hand(header, claims, secret=b""):
    """A token that PyJWT would refuse to make."""
    signed = ".".join(base64url(json.dumps(part).encode()) for part in (header, claims))
    return f"{signed}.{base64url(hmac.digest(secret, signed.encode(), 'sha256')) if secret else ''}"


def test_each_asymmetric_algorithm_opens_the_api_and_the_console(issuer, acme, gateway):
    keys = [Key(f"key-{algorithm}", algorithm) for algorithm in ALGORITHMS]
    issuer.published[:] = [key.jwk for key in keys]
    for key in keys:
        token = key.sign(issuer.claims())
        assert (statuses(gateway, token), opens_console(gateway, token)) == ({200}, True), key.algorithm


def test_a_jwt_approves_as_its_member_by_each_way_in(issuer, acme, gateway):
    holder = Client(gateway, issuer.token())
    link = link_token(holder.post("/v1/sign-in-links")["url"])
    for number, way in enumerate([holder, signed_in(gateway, holder.credential), signed_in(gateway, link)]):
        action = acme.run().refund(100 + number)
        way.approve(action)
        done = acme.ended(action)
        assert (done["status"], done["approved_by"]) == ("succeeded", ["approver-1"])
    assert holder.credential.split(".")[2] not in gateway.log() + acme.export()


def test_the_claims_must_hold(issuer, acme, gateway):
    now = int(time.time())
    for changes, status in [
        ({"aud": ["another", AUDIENCE]}, 200),
        ({"nbf": now + 20}, 200),
        ({"exp": now - 1}, 200),
        ({"iss": f"{issuer.url}/other"}, 401),
        ({"iss": None}, 401),
        ({"aud": "another"}, 401),
        ({"aud": [f"{AUDIENCE}-2"]}, 401),
        ({"aud": None}, 401),
        ({"exp": now - 35}, 401),
        ({"exp": None}, 401),
        ({"exp": "never"}, 401),
        ({"nbf": now + 120}, 401),
        ({"sub": None}, 401),
        ({"sub": ""}, 401),
        ({"sub": "approver-1\0"}, 401),
    ]:
        assert statuses(gateway, issuer.token(**changes)) == {status}, changes
    assert not opens_console(gateway, issuer.token(exp=now - 35))


def test_only_the_issuers_signature_counts(issuer, acme, gateway):
    key, outsider, claims = Key("key-RS256", "RS256"), Key("key-9", "RS256"), issuer.claims()
    shared = {"kty": "oct", "kid": "shared", "alg": "HS256", "k": base64url(b"s" * 32)}
    issuer.published += [key.jwk, shared]
    pem = key.private.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    head, _, signature = key.sign(claims).split(".")
    for name, token in {
        "no algorithm": by_hand({"alg": "none", "kid": key.name}, claims),
        "no signature": by_hand({"alg": "RS256", "kid": key.name}, claims),
        "the public key as a secret": by_hand({"alg": "HS256", "kid": key.name}, claims, pem),
        "a published secret": by_hand({"alg": "HS256", "kid": "shared"}, claims, b"s" * 32),
        "an unknown key": outsider.sign(claims),
        "another key under a known name": outsider.sign(claims, kid=key.name),
        "a key that it brings along": outsider.sign(claims, jwk=outsider.jwk, jku=f"{issuer.url}/own"),
        "other claims": f"{head}.{issuer.token(sub='admin-1').split('.')[1]}.{signature}",
    }.items():
        assert (statuses(gateway, token), opens_console(gateway, token)) == ({401}, False), name
    assert (statuses(gateway, key.sign(claims)), issuer.seen("/own")) == ({200}, [])


def test_a_new_key_is_fetched_and_the_withdrawn_one_is_dropped(issuer, acme, gateway):
    old = issuer.token()
    assert statuses(gateway, old) == {200}
    issuer.key = Key("key-2")
    issuer.published = [issuer.key.jwk]
    until(lambda: statuses(gateway, issuer.token()) == {200}, "the new key to be fetched")
    assert statuses(gateway, old) <= {401, 429}


def test_keys_are_kept_and_unknown_names_do_not_flood_the_issuer(issuer, acme, gateway):
    began = time.monotonic()
    assert statuses(gateway, issuer.token()) == {200}
    issuer.inject(faults.answer(503))
    for number in range(20):
        assert statuses(gateway, issuer.key.sign(issuer.claims(), kid=f"unknown-{number}")) <= {401, 503}
        assert statuses(gateway, issuer.token()) == {200}
    assert len(issuer.seen(JWKS)) <= gateway.size * (1 + (time.monotonic() - began) // 5)


def test_while_the_keys_cannot_be_fetched_only_jwts_are_refused(issuer, start, gateway):
    issuer.inject(faults.answer(503))
    acme = start()
    assert statuses(gateway, issuer.token()) in ({401}, {503})
    assert statuses(gateway, acme.admin.credential) == {200}
    issuer.mend()
    until(lambda: statuses(gateway, issuer.token()) == {200}, "the keys to be fetched")


def test_unusable_keys_do_not_spoil_a_good_one(issuer, start, gateway):
    for_encryption = Key("key-9", "RS256")
    issuer.published[:0] = [
        {"kty": "future", "kid": "a"},
        {"kty": "RSA", "kid": "b", "n": "!", "e": 3},
        {"kty": "EC", "kid": "c", "crv": "secp256k1", "x": "AA", "y": "AA"},
        for_encryption.jwk | {"use": "enc", "alg": "RSA-OAEP"},
    ]
    start()
    assert statuses(gateway, issuer.token()) == {200}
    assert statuses(gateway, for_encryption.sign(issuer.claims())) == {401}


def test_each_issuer_has_its_own_keys_and_tenant(issuer, policy, start, gateway):
    with FakeIssuer() as other:
        other.key = Key("key-2")
        other.published = [other.key.jwk]
        policy["sign_in"]["other"] = other.jwt_entry(tenant=None, jwks_url=f"{other.url}/keys")
        start()
        run = Tenant(gateway, "default").run().run
        assert [each["id"] for each in Client(gateway, other.token(sub="admin-1")).items("/v1/runs")] == [run]
        assert statuses(gateway, other.key.sign(issuer.claims())) == {401}
        assert other.seen(JWKS) == []


def test_roles_come_from_the_database_and_never_from_claims(issuer, acme, gateway):
    boasts = {"role": "admin", "roles": ["admin"], "groups": ["admin"], "app_metadata": {"roles": ["admin"]}}
    member, stranger = issuer.token(**boasts), issuer.token(sub="nobody", **boasts)
    assert problem(Client(gateway, member).send("GET", "/v1/members")) == (403, "forbidden")
    acme.admin.ok("DELETE", "/v1/members/approver-1/roles/approver")
    for token in (member, stranger):
        assert statuses(gateway, token) in ({401}, {403})
        assert not opens_console(gateway, token)


def test_someone_who_is_no_member_is_told_so(issuer, acme, gateway):
    acme.admin.ok("DELETE", "/v1/members/approver-1/roles/approver")
    for user in ("nobody", "approver-1"):
        assert "must be a member" in Visitor(gateway).sign_in(issuer.token(sub=user)).text, user


def test_a_jwt_starts_runs_and_cannot_act_as_an_agent(issuer, acme, gateway):
    acme.member("approver-1", "app", "agent")
    holder = Client(gateway, issuer.token())
    assert problem(holder.send("POST", "/v1/actions", {"tool": "list_mail"})) == (403, "forbidden")
    action = acme.run(started_by=holder).refund()
    assert problem(holder.approve(action)) == problem(acme.approver.approve(action)) == (403, "forbidden")


def test_a_claim_can_name_the_tenant(issuer, policy, start, gateway):
    policy["sign_in"]["app"] = issuer.jwt_entry(tenant=None, tenant_claim="org.id")
    for tenant in (start(), Tenant(gateway, "globex"), Tenant(gateway, "default")):
        run, holder = tenant.run().run, Client(gateway, issuer.token(sub="admin-1", org={"id": tenant.name}))
        assert [each["id"] for each in holder.items("/v1/runs")] == [run]
    for org in (None, "acme", {}, {"id": ["acme"]}, {"id": ""}, {"id": "a/b"}, {"id": "initech"}):
        assert statuses(gateway, issuer.token(sub="admin-1", org=org)) in ({401}, {403}), org


def test_an_email_names_the_member_only_when_it_is_verified(issuer, policy, start, gateway):
    policy["sign_in"]["app"]["user_claim"] = "email"
    grant(start(), "finance@example.com")
    for verified, status in [(True, 200), (False, 401), ("false", 401), (None, 401)]:
        token = issuer.token(email="Finance@Example.com", email_verified=verified)
        assert statuses(gateway, token) == {status}, verified
    assert statuses(gateway, issuer.token(email="finance@example.com", email_verified=True, sub=None)) == {
        401
    }


@pytest.mark.parametrize("signing", ["ES256", "HS256"])
def test_supabase_lets_in_its_users_and_no_other_token(supabase, policy, start, gateway, signing):
    if signing == "HS256":
        supabase.use_hs256()
        policy["sign_in"]["app"]["api_key"] = supabase.API_KEY
    acme = start()
    action = acme.run().refund()
    assert acme.carry_out(action, Client(gateway, supabase.token()))["approved_by"] == [supabase.USER]
    assert opens_console(gateway, supabase.token(aud=["authenticated"]))
    for name, token in {
        "anonymous": supabase.token(is_anonymous=True),
        "anon": supabase.project_key("anon"),
        "service_role": supabase.project_key("service_role"),
        "another audience": supabase.token(aud="other"),
        "another project": supabase.token(iss=f"{supabase.url}/other/auth/v1"),
        "expired": supabase.token(exp=int(time.time()) - 35),
        "another secret": jwt.encode(supabase.claims(), "x" * 32, "HS256"),
        "no algorithm": by_hand({"alg": "none"}, supabase.claims()),
    }.items():
        assert (statuses(gateway, token), opens_console(gateway, token)) == ({401}, False), name


def test_supabase_takes_the_tenant_from_app_metadata(supabase, policy, start, gateway):
    policy["sign_in"]["app"] = supabase.entry(tenant=None, tenant_claim="app_metadata.tenant_id")
    start()
    assert statuses(gateway, supabase.token(app_metadata={"tenant_id": "acme"})) == {200}
    assert statuses(gateway, supabase.token(user_metadata={"tenant_id": "acme"})) == {401}


def test_an_hs256_project_needs_the_api_key_and_is_asked_each_time(supabase, policy, start, gateway):
    supabase.use_hs256()
    start()
    token = supabase.token()
    assert statuses(gateway, token) == {401}
    policy["sign_in"]["app"]["api_key"] = supabase.API_KEY
    gateway.reload(policy)
    assert statuses(gateway, token) == {200}

    supabase.inject(faults.answer(500), "/user")
    assert statuses(gateway, token) in ({401}, {503})
    supabase.mend()
    supabase.signed_out.add("session-1")
    assert statuses(gateway, token) == {401}
    assert token not in gateway.log() and supabase.API_KEY not in gateway.log()
