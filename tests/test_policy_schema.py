"""The policy's JSON Schema for editors: it takes what the loader takes, and knows the same keys."""

import copy
import json
import re

import pytest
import yaml
from harness import REPOSITORY
from jsonschema import Draft7Validator

SCHEMA_TEXT = (REPOSITORY / "crates/policy/schema.json").read_text()
SCHEMA = json.loads(SCHEMA_TEXT)
VALIDATOR = Draft7Validator(SCHEMA)
# So far from every real word that `check` lists them all instead of suggesting one.
NONSENSE = "zzzzzzzz"

# Has each closed object of the schema, in each form for which the loader has other keys.
FULL = """
version: 1
stage: live
public_url: https://checkrein.example.com
limits: { run: { tool_calls: 5, spend: 1 USD }, tenant_day: { spend: 5 USD } }
backends:
  shop: { type: http, url: "http://127.0.0.1:1", caps: [{ max: 9 USD, per: day, by: tenant }] }
  stripe: { type: stripe, key: sk_test_1 }
  local: { type: mcp, command: [server], errors: { failed: [refused] } }
facts:
  payment: { backend: stripe, payment: "{args.id}", owner: customer }
rules:
  - { name: known, require: "args.id != ''", else: person, shadow: false }
tools:
  look:
    effect: read
    scope: tenant
    arguments: { required: [id], properties: { id: { type: string } } }
    identifies: { subject: id, unverified: true }
    figures: [{ percent: result.rate }]
    execute: { backend: shop, get: "/things/{args.id}" }
  refund:
    arguments: { required: [id], properties: { id: { type: string } } }
    facts: [payment]
    rules: [known]
    amount: { minor: payment.refundable_minor, currency: USD }
    approval: { by: role, count: 2 }
    exception: { name: any, when: "true", per_day: { count: 1, amount: [5 USD] } }
    execute: { backend: stripe, refund: payment, reason: duplicate }
  sell:
    scope: tenant
    arguments: { required: [token], properties: { token: { type: string } } }
    requires_quote: { token: args.token, product: "'seat'", quantity: "1", price: "9" }
    execute: { backend: shop, post: /sales }
    reconcile: { backend: shop, get: "/sales/{action.id}" }
providers:
  own:
    type: openai
    url: http://127.0.0.1:1/v1
    prices: none
    default_tier: standard
    limit_field: max_tokens
    reserves: { audio: 1 USD }
models:
  tiny:
    provider: own
    price:
      input: 1 USD
      output: 2 USD
      long_context: { above: 1000, input: 2 USD, output: 4 USD }
      tiers: { flex: { input: 1 USD, output: 1 USD } }
judges:
  small: { type: openai, provider: own, model: tiny, allow_at: 0.6 }
  large: { type: openai, provider: own, model: tiny }
tenants:
  acme:
    backends: { shop: { url: "http://127.0.0.1:2" }, stripe: { key: sk_test_2 }, local: { env: { A: b } } }
    providers: { own: { key: other } }
pricing:
  floor: 80%
  approval: { role: sales }
  products: { seat: { price: 9 USD } }
conversation:
  fallback: { en: Sorry. }
  handoff: { role: sales }
  intents: { other: { action: pass } }
sign_in:
  staff: { type: oidc, issuer: "https://id.example.com", client_id: gateway }
  app: { type: jwt, issuer: "https://app.example.com", audience: gateway }
  base: { type: supabase, url: "https://base.example.com" }
notify:
  - { type: webhook, url: "http://127.0.0.1:1", secret: [whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA] }
  - { type: slack, token: t, members: { U1: member-1 }, channel: C1, team: T1, signing_secret: s }
  - { type: telegram, token: t, members: { 1: member-1 }, chat: -1 }
"""

SPARSE = """
version: "1"
limits: { run: null, key_day: null, pending: 1_000, retries: "2" }
tenants: { acme: null }
conversation:
judges:
notify:
sign_in:
proxies:
backends: { shop: { type: mock, caps: null, headers: null, records: null, idempotent: "Yes" } }
providers: { own: { type: openai, key: null, reserves: { AUDIO: $1 } } }
rules: { open: { require: true } }
defaults:
  "*": { scope: tenant, rules: open, approval: null, execute: { backend: shop } }
  bare: { execute: { post: /bare } }
tools:
  bare:
  own: { description: null, arguments: null, facts: null, let: null, execute: { post: /own, body: null } }
"""


def parsed(text):
    """As an editor sees it: keys and dates are strings."""
    return json.loads(json.dumps(yaml.safe_load(text), default=str))


def faults(policy):
    return [f"{error.json_path}: {error.message}" for error in VALIDATOR.iter_errors(policy)]


def at(data, path):
    for step in path:
        data = data[step]
    return data


def changed(path, value):
    policy = copy.deepcopy(SAMPLE)
    at(policy, path[:-1])[path[-1]] = value
    return policy


def resolved(schema):
    return resolved(at(SCHEMA, schema["$ref"].split("/")[1:])) if "$ref" in schema else schema


def parts(data):
    """Every mapping in `data`, at any depth."""
    if isinstance(data, dict):
        yield data
    if isinstance(data, dict | list):
        for child in data.values() if isinstance(data, dict) else data:
            yield from parts(child)


def places(value, schema=SCHEMA, path=()):
    """The path of each value of a policy, with each part of the schema that describes it."""
    schema = resolved(schema)
    yield path, schema
    for branch in schema.get("anyOf", []) + schema.get("allOf", []):
        if VALIDATOR.evolve(schema=branch.get("if", branch)).is_valid(value):
            yield from places(value, branch.get("then", branch), path)
    if isinstance(value, dict):
        for key, child in value.items():
            if below := schema.get("properties", {}).get(key, schema.get("additionalProperties")):
                yield from places(child, below, (*path, key))
    elif isinstance(value, list) and "items" in schema:
        for index, child in enumerate(value):
            yield from places(child, schema["items"], (*path, index))


def is_closed(schema):
    return schema.get("additionalProperties") is False


def keywords(schema):
    return [word for word in schema.get("anyOf", [{}])[0].get("enum", []) if isinstance(word, str)]


def expected_by_loader(gateway, policy):
    """The words that `check` would have taken in place of NONSENSE."""
    gateway.write_policy(policy)
    said = gateway.cli("check", succeeds=False).stderr
    found = re.findall(rf"unknown [a-z ]+ `{NONSENSE}`.*?help: expected one of ([^\n]*)", said, re.DOTALL)
    assert found, said
    assert "…" not in "".join(found), "the list is cut short"
    # `pricing.approval` is read twice: as itself, and as the approval of the tool `quote`.
    return set.intersection(*(set(re.findall(r"`(.*?)`", words)) for words in found))


def policy_files():
    patterns = ["examples/*/checkrein.yaml", "bench/checkrein.yaml", "soak/checkrein.yaml"]
    patterns += ["crates/**/starter.yaml", "crates/**/policy.yaml"]
    for pattern in patterns:
        files = sorted(REPOSITORY.glob(pattern))
        assert files, pattern
        yield from (pytest.param(file.read_text(), id=str(file.relative_to(REPOSITORY))) for file in files)


def documented_policies():
    for page in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]:
        for index, block in enumerate(re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.M | re.S)):
            if re.search(r"^version:", block, re.M):
                yield pytest.param(block, id=f"{page.name}-{index}")


SAMPLE = parsed(FULL)
CLOSED = [(path, schema) for path, schema in places(SAMPLE) if is_closed(schema)]
KEYWORDS = {path: keywords(schema) for path, schema in places(SAMPLE) if keywords(schema)}


def test_the_schema_is_valid():
    Draft7Validator.check_schema(SCHEMA)
    used = {part["$ref"] for part in parts(SCHEMA) if "$ref" in part}
    assert used == {f"#/definitions/{name}" for name in SCHEMA["definitions"]}


def test_schema_and_init_give_the_file_of_the_repository(gateway):
    printed = json.loads(gateway.cli("schema").stdout)
    Draft7Validator.check_schema(printed)
    written = gateway.folder / gateway.cli_json("init", "--policy", "new.yaml")["schema"]
    assert printed == json.loads(written.read_text())
    assert written.read_text() == SCHEMA_TEXT, "the binary was built with another schema.json"


def test_every_key_is_described():
    for part in filter(is_closed, parts(SCHEMA)):
        for key, schema in part["properties"].items():
            if "description" not in schema:
                assert "description" in at(SCHEMA, schema["$ref"].split("/")[1:]), key


@pytest.mark.parametrize("text", [*policy_files(), *documented_policies()])
def test_a_policy_of_the_repository_fits(text):
    assert faults(parsed(text)) == []


def respelt(spell):
    policy = copy.deepcopy(SAMPLE)
    for path in KEYWORDS:
        at(policy, path[:-1])[path[-1]] = spell(at(policy, path))
    return policy


def from_variables(data):
    if isinstance(data, dict):
        return {key: value if key == "arguments" else from_variables(value) for key, value in data.items()}
    if isinstance(data, list):
        return [from_variables(item) for item in data]
    # A default cannot hold a closing brace.
    return data if "}" in str(data) else f"${{UNSET:-{data}}}"


def without_lists(data):
    if isinstance(data, dict):
        return {key: value if key == "arguments" else without_lists(value) for key, value in data.items()}
    return without_lists(data[0]) if isinstance(data, list) else data


@pytest.mark.parametrize(
    "policy",
    [
        pytest.param(SAMPLE, id="full"),
        pytest.param(parsed(SPARSE), id="nulls and defaults"),
        pytest.param(respelt(str.upper), id="upper case"),
        pytest.param(from_variables(SAMPLE), id="variables"),
        pytest.param(SAMPLE | {"${UNSET:-retention}": "1d"}, id="a variable as a key"),
        # The shared rules are the one list that cannot be left out.
        pytest.param(without_lists(SAMPLE) | {"rules": SAMPLE["rules"]}, id="no lists"),
    ],
)
def test_what_the_loader_takes_fits(gateway, policy):
    gateway.write_policy(policy)
    gateway.cli("check")
    assert faults(policy) == []


def test_a_null_is_rejected_only_where_the_loader_refuses_it(gateway):
    for path in dict.fromkeys(path for path, _ in places(SAMPLE) if path):
        if faults(policy := changed(path, None)):
            gateway.write_policy(policy)
            gateway.cli("check", succeeds=False)


def test_misspelt_keys_and_keywords_are_rejected():
    for path, schema in CLOSED:
        for key in schema["properties"]:
            assert faults(changed((*path, key + "x"), at(SAMPLE, path).get(key))), (path, key)
    for path in KEYWORDS:
        assert faults(changed(path, at(SAMPLE, path) + "x")), path


def test_a_key_of_another_type_is_rejected():
    assert faults(changed(("backends", "shop", "command"), ["server"]))
    assert faults(changed(("notify", 0, "channel"), "C1"))
    assert faults(changed(("sign_in", "staff", "audience"), "gateway"))


def test_the_sample_reaches_every_closed_object_and_keyword():
    reached = {id(schema) for _, schema in places(SAMPLE)}
    closed = [part for part in parts(SCHEMA) if is_closed(part) or keywords(part)]
    assert [part for part in closed if id(part) not in reached] == []


def test_the_schema_and_the_loader_know_the_same_keys(gateway):
    known = {}
    for path, schema in CLOSED:
        keys = expected_by_loader(gateway, changed((*path, NONSENSE), "1 USD"))
        known.setdefault(id(schema), set()).update(keys)
    for path, schema in CLOSED:
        assert set(schema["properties"]) == known[id(schema)], path


def test_the_schema_and_the_loader_know_the_same_keywords(gateway):
    for path, words in KEYWORDS.items():
        assert set(words) == expected_by_loader(gateway, changed(path, NONSENSE)), path
    intents = SCHEMA["definitions"]["conversation"]["properties"]["intents"]["properties"]
    assert set(intents) == expected_by_loader(gateway, changed(("conversation", "intents", NONSENSE), "pass"))
