"""A fake OpenID Connect provider, which also issues plain JWTs, and a fake Supabase project."""

import base64
import hashlib
import secrets
import time
from functools import cache
from urllib.parse import unquote_plus, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from .webhooks import Fake

AUDIENCE, CLIENT_ID, CLIENT_SECRET = "checkrein-api", "checkrein-console", "client-secret-7c41d09e"
JWKS = "/.well-known/jwks.json"
ALGORITHMS = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def present(fields):
    return {name: value for name, value in fields.items() if value is not None}


@cache
class Key:
    """The same arguments give the same key, since RSA keys are slow to make."""

    def __init__(self, name, algorithm="ES256"):
        self.name, self.algorithm, self.private = name, algorithm, ALGORITHMS[algorithm]()
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(self.private.public_key(), as_dict=True)
        self.jwk = public | {"kid": name, "alg": algorithm, "use": "sig"}
        self.jwk.pop("key_ops", None)

    def sign(self, claims, **header):
        return jwt.encode(claims, self.private, self.algorithm, {"kid": self.name} | header)


class FakeIssuer(Fake):
    """Signs in whoever `person` describes, without a page. `refused` says why it turned requests down.

    Set `redirect_uri` to the one that the client would have registered. In claims, None leaves one out.
    """

    def __init__(self):
        super().__init__()
        self.issuer, self.key = self.url, Key("key-1")
        self.published = [self.key.jwk]
        self.client_secret, self.redirect_uri = CLIENT_SECRET, None
        self.person = {"sub": "person-1", "email": "approver-1@example.com", "email_verified": True}
        self.error, self.refused, self.id_tokens, self._grants = None, [], [], {}

    def jwt_entry(self, **more):
        return present({"type": "jwt", "issuer": self.issuer, "audience": AUDIENCE, "tenant": "acme"} | more)

    def oidc_entry(self, **more):
        client = {"client_id": CLIENT_ID, "client_secret": self.client_secret}
        return present({"type": "oidc", "issuer": self.issuer, "tenant": "acme"} | client | more)

    def claims(self, **changes):
        now = int(time.time())
        usual = {"iss": self.issuer, "aud": AUDIENCE, "sub": "approver-1", "iat": now, "exp": now + 600}
        return present(usual | changes)

    def token(self, **changes):
        return self.key.sign(self.claims(**changes))

    def answer(self, request):
        match request.method, request.path:
            case "GET", "/.well-known/openid-configuration":
                return 200, self._discovery()
            case "GET", "/.well-known/jwks.json" | "/keys":
                return 200, {"keys": self.published}
            case "GET", "/authorize":
                return self._authorize(request.query)
            case "POST", "/token":
                return self._redeem(request)
        return 404, {}

    def _discovery(self):
        return {
            "issuer": self.issuer,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "jwks_uri": f"{self.url}/keys",
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": list(ALGORITHMS),
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post", "none"],
        }

    def _refuse(self, checks, error):
        failed = [name for name, holds in checks.items() if not holds]
        self.refused += failed
        return failed and (400, {"error": error, "error_description": f"The fake issuer refuses {failed}."})

    def _authorize(self, query):
        scopes = query.get("scope", "").split()
        checks = {
            "client_id": query.get("client_id") == CLIENT_ID,
            "redirect_uri": query.get("redirect_uri") == self.redirect_uri,
            "response_type": query.get("response_type") == "code",
            "scope": "openid" in scopes,
            "code_challenge": query.get("code_challenge") and query.get("code_challenge_method") == "S256",
            "state": query.get("state"),
            "nonce": query.get("nonce"),
        }
        if refusal := self._refuse(checks, "invalid_request"):
            return refusal
        code = secrets.token_urlsafe()
        person = self.person | ({} if "email" in scopes else {"email": None, "email_verified": None})
        self._grants[code] = query["code_challenge"], {"aud": CLIENT_ID, "nonce": query["nonce"]} | person
        result = (self.error or {"code": code}) | {"state": query["state"]}
        return 303, b"", {"Location": f"{self.redirect_uri}?{urlencode(result)}"}

    def _redeem(self, request):
        form = request.fields
        client = form.get("client_id"), form.get("client_secret")
        if basic := request.headers["Authorization"]:
            client = tuple(map(unquote_plus, base64.b64decode(basic.split()[1]).decode().split(":", 1)))
        if refusal := self._refuse({"client": client == (CLIENT_ID, self.client_secret)}, "invalid_client"):
            return refusal
        challenge, claims = self._grants.pop(form.get("code"), (None, None))
        verifier = form.get("code_verifier", "")
        proof = base64url(hashlib.sha256(verifier.encode()).digest())
        checks = {
            "form": request.headers.get_content_type() == "application/x-www-form-urlencoded",
            "grant_type": form.get("grant_type") == "authorization_code",
            "code": claims,
            "redirect_uri": form.get("redirect_uri") == self.redirect_uri,
            "code_verifier": 43 <= len(verifier) <= 128 and proof == challenge,
        }
        if refusal := self._refuse(checks, "invalid_grant"):
            return refusal
        self.id_tokens.append(self.token(**claims))
        return 200, {"id_token": self.id_tokens[-1], "access_token": "fake-access", "token_type": "Bearer"}


class FakeSupabase(FakeIssuer):
    """A project's Auth service. After `use_hs256` it signs with a shared secret and publishes no key."""

    USER, API_KEY = "6f1d3c52-8a47-4b0e-9d15-2c7e5a90b3f4", "sb_publishable_fake_3e9a"

    def __init__(self):
        super().__init__()
        self.issuer, self.jwt_secret, self.signed_out = f"{self.url}/auth/v1", None, set()

    def use_hs256(self):
        self.jwt_secret, self.published = secrets.token_hex(), []

    def entry(self, **more):
        return present({"type": "supabase", "url": self.url, "tenant": "acme"} | more)

    def claims(self, **changes):
        user = {"aud": "authenticated", "sub": self.USER, "role": "authenticated", "is_anonymous": False}
        session = {"aal": "aal1", "session_id": "session-1", "email": "approver-1@example.com", "phone": ""}
        return super().claims(**user | session | changes)

    def token(self, **changes):
        return self._sign(self.claims(**changes))

    def project_key(self, role):
        """The legacy `anon` or `service_role` key."""
        return self._sign({"iss": "supabase", "ref": "fake", "role": role, "exp": int(time.time()) + 600})

    def _sign(self, claims):
        return jwt.encode(claims, self.jwt_secret, "HS256") if self.jwt_secret else self.key.sign(claims)

    def answer(self, request):
        if request.path == f"/auth/v1{JWKS}":
            return 200, {"keys": self.published}
        if request.path != "/auth/v1/user":
            return 404, {}
        if request.headers["apikey"] != self.API_KEY:
            return 401, {"message": "Invalid API key"}
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        with_secret = {"key": self.jwt_secret or "none", "algorithms": ["HS256"]}
        try:
            claims = jwt.decode(token, **with_secret, options={"verify_aud": False, "require": ["sub"]})
        except jwt.InvalidTokenError:
            return 403, {"error_code": "bad_jwt"}
        if claims.get("session_id") in self.signed_out:
            return 403, {"error_code": "session_not_found"}
        shown = ("aud", "role", "email", "is_anonymous", "app_metadata", "user_metadata")
        return 200, {"id": claims["sub"]} | present({name: claims.get(name) for name in shown})
