"""`checkrein test`, and the cases that come with `init` and the examples."""

import json
from xml.etree import ElementTree

import pytest
from harness import REPOSITORY
from harness.conversation import guarded
from harness.policy import arguments
from harness.webhooks import FakeReceiver

EXAMPLES = sorted(path.parent for path in REPOSITORY.glob("examples/*/checkrein.yaml"))
PAYMENT = {
    "id": "payment-1",
    "customer_id": "customer-1",
    "invoiced_minor": 10_000,
    "refunded_minor": 0,
    "paid_at": "2027-01-01T12:00:00Z",
}
TICKET = {"id": "ticket-1", "customer_id": "customer-1", "customer_email": "customer-1@example.com"}
DEFAULTS = {"subject": "customer-1", "facts": {"payment": PAYMENT, "ticket": TICKET}}
READ = {"call": "get_ticket", "arguments": {"ticket_id": "ticket-1"}}
MAIL = {"call": "send_mail", "arguments": {"ticket_id": "ticket-1", "text": "Hello"}}
FILE = """\
defaults:
  subject: customer-1
cases:
  - name: a draft
    call: save_draft
    arguments: { text: Hello }
    expect: allow
  - name: too much
    now: 2027-01-04
    call: refund
    arguments: { payment_id: payment-1, amount_minor: 101, currency: USD }
    facts:
      payment: { id: payment-1, customer_id: customer-1, invoiced_minor: 100, refunded_minor: 0 }
    expect: deny
    code: rule
    rule: within-balance
    amount: 1.01 USD
"""


def refund(amount=1000, **more):
    given = {"payment_id": "payment-1", "amount_minor": amount, "currency": "USD"}
    return {"call": "refund", "arguments": given} | more


def add_rule(policy, name, require, **more):
    policy["tools"]["refund"]["rules"].append({"name": name, "require": require} | more)


@pytest.fixture
def hold(gateway, policy):
    """Runs `checkrein test` on cases, by default named by their places, or on a text."""

    def hold(*cases, flags=(), succeeds=True):
        named = (case if "name" in case else {"name": f"case {n}"} | case for n, case in enumerate(cases))
        is_text = isinstance(cases[0], str)
        text = cases[0] if is_text else json.dumps({"defaults": DEFAULTS, "cases": list(named)}, indent=2)
        gateway.write_policy(policy)
        (gateway.folder / "checkrein.cases.yaml").write_bytes(text.encode())
        return gateway.cli("test", *flags, succeeds=succeeds)

    return hold


def test_each_verdict_is_told_from_every_other(hold, policy):
    policy["tools"]["send_mail"]["approval"]["by"] = "subject"
    # Nothing is asked of it: a case only shows that a judge would be.
    policy["judges"] = {"large": {"type": "openai", "url": "${SHOP_URL}", "key": "none", "model": "judge"}}
    judged = {"effect": "reversible", "criteria": "The customer asked for it."}
    policy["tools"]["hold_parcel"] = policy["tools"]["save_draft"] | judged
    calls = {
        "allow": READ,
        "person": refund(),
        "customer": MAIL,
        "deny": refund(10_001),
        "judge": {"call": "hold_parcel", "arguments": {"text": "Please"}},
    }
    pairs = [(real, wanted) for real in calls for wanted in calls]
    done = hold(
        *(calls[real] | {"expect": wanted} for real, wanted in pairs), flags=["--json"], succeeds=False
    )
    found = [(case["outcome"]["verdict"], not case["faults"]) for case in json.loads(done.stdout)["cases"]]
    assert found == [(real, real == wanted) for real, wanted in pairs]


def test_each_kind_of_denial_has_its_code(hold, policy):
    policy["backends"]["bank"]["caps"] = {"max": "50 USD", "per": "call"}
    denials = [
        ("unknown_tool", {"call": "erase"}),
        ("invalid_arguments", refund("much")),
        ("not_found", refund(subject="customer-2")),
        ("not_found", refund(subject=None)),
        ("not_found", refund(facts={"payment": None})),
        ("not_found", READ | {"result": None}),
        ("not_found", READ | {"result": TICKET | {"customer_id": "customer-2"}}),
        ("rule", refund(10_001)),
        ("rule_error", refund(facts={"payment": {"id": "payment-1", "customer_id": "customer-1"}})),
        ("cap", refund(5001)),
    ]
    done = hold(*(call | {"expect": "deny", "code": code} for code, call in denials))
    assert "10 cases passed, 0 failed." in done.stdout


def test_earlier_calls_are_carried_out_and_cases_share_nothing(hold, policy):
    policy["backends"]["bank"]["caps"] = {"max": "50 USD", "per": "day"}
    policy["tools"]["send_mail"]["once_per"] = "ticket.id"
    add_rule(policy, "read-first", "run.history.exists(call, call.tool == 'get_ticket')")
    sign_in = {"call": "sign_in", "arguments": {"code": "1"}, "result": {"customer_id": "customer-1"}}
    other_mail = MAIL | {"arguments": {"ticket_id": "ticket-1", "text": "Again"}}
    hold(
        refund(expect="deny", rule="read-first"),
        refund(2001, before=[READ, refund(3000)], expect="deny", code="cap"),
        refund(2000, before=[READ, refund(3000)], expect="person"),
        other_mail | {"before": [MAIL], "expect": "deny", "code": "duplicate"},
        other_mail | {"expect": "person"},
        MAIL | {"subject": None, "before": [sign_in], "expect": "person"},
        READ | {"before": [READ] * 12, "expect": "deny", "code": "limit"},
    )


def test_an_exception_lasts_for_its_allowance(hold, policy):
    allowance = {"count": 1, "amount": "30 USD"}
    policy["tools"]["refund"]["exception"] = {"name": "any", "when": "true", "per_day": allowance}
    hold(refund(expect="allow"), refund(3001, expect="person"), refund(before=[refund(1)], expect="person"))


def test_a_quote_serves_one_call(hold, policy, gateway):
    guarded(policy, gateway)["tools"]["order"] = {
        "scope": "tenant",
        "arguments": arguments(token="string", note="string"),
        "requires_quote": {"token": "args.token", "product": "'canoe'", "quantity": "1", "price": "1900"},
        "execute": {"backend": "shop", "post": "/tenants/{tenant}/orders"},
    }
    cheap, dear = ({"call": "quote", "arguments": {"product": "canoe", "discount_pct": n}} for n in (5, 0))
    order, again = ({"call": "order", "arguments": {"token": "{quote.token}", "note": n}} for n in "ab")
    hold(
        order | {"before": [dear, cheap], "expect": "person"},
        order | {"before": [cheap, dear], "expect": "deny", "code": "rule"},
        again | {"before": [cheap, order], "expect": "deny", "code": "duplicate"},
    )


def test_the_rules_that_hold_a_call_to_its_quote_can_be_named(hold, policy, gateway):
    guarded(policy, gateway)["tools"]["order"] = {
        "scope": "tenant",
        "arguments": arguments(token="string"),
        "requires_quote": {"token": "args.token", "product": "'canoe'", "quantity": "1", "price": "1900"},
        "execute": {"backend": "shop", "post": "/tenants/{tenant}/orders"},
    }
    hold({"call": "order", "arguments": {"token": "made-up"}, "expect": "deny", "rule": "valid-quote"})


def test_the_clock_stands_at_the_cases_time(hold, policy):
    add_rule(policy, "in-time", "hours_since(payment.paid_at) <= 24")
    hold(
        refund(now="2027-01-02T12:00:00Z", expect="person"),
        refund(now="2027-01-02T12:00:00Z", before=[READ, refund(1), MAIL], expect="person"),
        refund(now="2027-01-02T15:00:00+03:00", expect="person"),
        refund(now="2027-01-02", expect="person"),
        refund(now="2027-01-02T12:00:01Z", expect="deny", rule="in-time"),
        refund(now="2099-01-01", expect="deny", rule="in-time"),
    )


def test_the_tenant_and_the_runs_attributes_reach_the_rules(hold, policy):
    policy |= {"settings": {"most": 1000}, "tenants": {"globex": {"settings": {"most": 10}}}}
    add_rule(policy, "small", "args.amount_minor <= settings.most")
    add_rule(policy, "on-the-web", "run.attributes.channel == 'web'")
    hold(
        refund(attributes={"channel": "web"}, expect="person"),
        refund(attributes={"channel": "web"}, tenant="globex", expect="deny", rule="small"),
        refund(attributes={"channel": "phone"}, expect="deny", rule="on-the-web"),
    )


def test_a_fact_comes_from_the_case_or_else_from_the_records(hold, policy):
    policy["backends"]["shop"]["records"] = {"/tenants/*/payments/payment-1": PAYMENT}
    richer = {"payment": PAYMENT | {"invoiced_minor": 20_000}}
    cases = [
        refund(10_001, expect="deny", rule="within-balance"),
        refund(10_001, facts=richer, expect="person"),
    ]
    named = [case | {"name": f"case {n}", "subject": "customer-1"} for n, case in enumerate(cases)]
    hold(json.dumps({"cases": named}))
    done = hold(
        json.dumps({"cases": [MAIL | {"name": "mail", "subject": "customer-1", "expect": "deny"}]}),
        succeeds=False,
    )
    assert "needs the fact `ticket`" in done.stdout


def test_a_stage_is_no_part_of_a_verdict(hold, policy):
    for stage in ("mock", "propose"):
        policy["stage"] = stage
        hold(refund(expect="person"), refund(10_001, expect="deny", rule="within-balance"))


def test_a_failure_says_where_it_is_what_was_expected_and_what_came(hold):
    done = hold(FILE.replace("expect: deny", "expect: person"), succeeds=False)
    assert [line.strip() for line in done.stdout.splitlines() if line] == [
        "ok    a draft",
        "FAIL  too much",
        "at checkrein.cases.yaml:8",
        "expected person, got deny (within-balance)",
        "the agent is told: Only 100 is left.",
        "1 case passed, 1 failed.",
    ]
    assert (done.returncode, "1 case failed" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (refund(10_001, expect="deny", code="cap"), "expected the code cap, got rule"),
        (refund("much", expect="deny", rule="within-balance"), "got deny (invalid_arguments)"),
        (refund(expect="person") | {"amount": "1000 USD"}, "expected the amount 1000.00 USD, got 10.00 USD"),
        (refund(before=[refund(10_001)], expect="person"), "`refund` before it is denied: Only 10000"),
        (refund(before=[refund()], expect="person"), "it repeats a call before it"),
    ],
    ids=["code", "rule", "amount", "denied before", "repeat"],
)
def test_the_right_verdict_for_the_wrong_reason_fails(hold, case, words):
    assert words in hold(case, succeeds=False).stdout


def test_a_case_names_all_the_rules_on_trial_that_it_breaks(hold, policy):
    add_rule(policy, "small", "args.amount_minor <= 500", shadow=True)
    hold(refund(expect="person", shadow="small"), refund(500, expect="person", shadow=[]))
    assert "it breaks: small" in hold(refund(expect="person", shadow=[]), succeeds=False).stdout


def test_rules_that_no_case_breaks_are_listed_and_fail_only_with_strict(hold, policy):
    add_rule(policy, "large", "args.amount_minor < 9000", **{"else": "person"})
    add_rule(policy, "small", "args.amount_minor <= 500", shadow=True)
    unreadable = refund(facts={"payment": {"id": "payment-1", "customer_id": "customer-1"}}, expect="deny")
    few = [refund(1, expect="person"), unreadable]
    listed = hold(*few).stdout.partition("No case breaks these rules:")[2].split()
    assert listed == ["refund:", "within-balance", "refund:", "large", "refund:", "small"]
    assert "3 rules" in hold(*few, flags=["--strict"], succeeds=False).stderr
    done = hold(refund(10_001, expect="deny"), refund(9000, expect="person"), flags=["--strict"])
    assert "No case breaks" not in done.stdout


def test_junit_parses_and_the_terminal_is_safe_whatever_the_names(hold, gateway):
    names = ["<a href='x'>&amp;\"</testcase>", "]]><!--", "Возврат 退款", "\x1b[2J\x00\x08\u202e\nok  forged"]
    cases = [refund(10_001, name=name, expect=("person", "deny")[n % 2]) for n, name in enumerate(names)]
    done = hold(*cases, flags=["--junit", "report.xml"], succeeds=False)
    assert not set(done.stdout) & set("\x1b\x00\x08\u202e")
    assert sum(line.startswith("ok") for line in done.stdout.splitlines()) == 2
    [suite] = ElementTree.parse(gateway.folder / "report.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("4", "2")
    assert [case.get("name") for case in suite][:3] == names[:3]
    assert [len(case.findall("failure")) for case in suite] == [1, 0, 1, 0]
    assert "Only 10000 is left." in suite[0].find("failure").text


def test_junit_holds_no_character_that_xml_forbids(hold, gateway):
    hold(refund(name="\ufffe\uffff", expect="person"), flags=["--junit", "report.xml"])
    ElementTree.parse(gateway.folder / "report.xml")


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("call: refund", "call: refnud", "`refund`?"),
        ("expect: deny", "expect: denny", "`deny`?"),
        ("expect: deny", "expcet: deny", "`expect`?"),
        ("code: rule", "code: rlue", "`rule`?"),
        ("rule: within-balance", "rule: within-balanse", "`within-balance`?"),
        ("  payment: {", "  paymnet: {", "`payment`?"),
        ("now: 2027-01-04", "now: 2027-01-04T12:00:00", "with its zone"),
        ("now: 2027-01-04", "now: 2027-02-30", "expected a date"),
        ("amount: 1.01 USD", "amount: 1.011 USD", "error"),
        ("name: too much", "name: 'a draft'", "another case has this name"),
        ("arguments: { text: Hello }", "arguments: [Hello]", "error"),
        ("  subject: customer-1", "  subjcet: customer-1", "`subject`?"),
    ],
)
def test_a_mistake_is_shown_at_its_line_and_nothing_is_run(hold, right, wrong, words):
    text = FILE.replace(right, wrong)
    line = text[: text.index(wrong)].count("\n") + 1
    done = hold(text, succeeds=False)
    assert done.stdout == ""
    for part in (f"checkrein.cases.yaml:{line}:", "^", words):
        assert part in done.stderr


def test_a_misspelt_fact_among_the_defaults_is_a_mistake(hold, policy):
    """Or the case would quietly be tried on the backend's record."""
    policy["backends"]["shop"]["records"] = {"/tenants/*/payments/payment-1": PAYMENT}
    defaults = {"subject": "customer-1", "facts": {"paymnet": PAYMENT | {"refunded_minor": 10_000}}}
    text = json.dumps({"defaults": defaults, "cases": [refund(name="a refund", expect="person")]})
    assert "paymnet" in hold(text, succeeds=False).stderr


@pytest.mark.parametrize("text", ["", "cases: []", "cases:", "- a", "cases: [", "cases: [{name: a}]"])
def test_a_file_without_a_whole_case_does_not_pass(hold, text):
    done = hold(text, succeeds=False)
    assert (done.stdout, "checkrein.cases.yaml" in done.stderr) == ("", True)


def test_a_byte_order_mark_and_crlf_change_nothing(hold):
    for text in (
        FILE.replace("expect: deny", "expect: person"),
        FILE.replace("call: refund", "call: refnud"),
    ):
        plain, windows = (
            hold(each, succeeds=False) for each in (text, "\ufeff" + text.replace("\n", "\r\n"))
        )
        assert (windows.stdout, windows.stderr) == (plain.stdout, plain.stderr)


def test_the_cases_lie_beside_the_policy_unless_they_are_named(hold, gateway):
    hold(READ | {"expect": "allow"})
    (gateway.folder / "live").mkdir()
    gateway.policy_file.rename(gateway.folder / "live/shop.yaml")
    assert "live/shop.cases.yaml" in gateway.cli("test", "--policy", "live/shop.yaml", succeeds=False).stderr
    gateway.cli("test", "--policy", "live/shop.yaml", "--cases", "checkrein.cases.yaml")


def test_no_backend_or_webhook_is_reached_and_no_file_is_left(hold, policy, gateway, shop):
    with FakeReceiver() as receiver:
        policy["notify"] = [receiver.entry()]
        hold(refund(before=[READ, MAIL, refund(1)], expect="person"))
    assert (shop.requests, receiver.requests) == ([], [])
    assert {file.name for file in gateway.folder.iterdir()} == {"checkrein.yaml", "checkrein.cases.yaml"}


def test_addresses_and_credentials_need_not_be_set(hold, gateway):
    del gateway.environment["SHOP_URL"], gateway.environment["SHOP_TOKEN"]
    hold(refund(expect="person"))
    assert "SHOP_URL" in gateway.cli("check", succeeds=False).stderr


def test_what_init_writes_passes_with_no_flags(gateway):
    written = gateway.cli_json("init")
    assert sorted(written.values()) == sorted(file.name for file in gateway.folder.iterdir())
    for command in (["check"], ["test"], ["test", "--strict"], ["drill"]):
        assert gateway.cli(*command).stderr == ""


def test_init_overwrites_no_cases(gateway):
    cases = gateway.folder / "checkrein.cases.yaml"
    cases.write_text("mine")
    assert cases.name in gateway.cli("init", succeeds=False).stderr
    assert (cases.read_text(), gateway.policy_file.exists()) == ("mine", False)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda folder: folder.name)
def test_every_example_passes_its_cases_and_the_drill(gateway, example):
    gateway.folder = example
    del gateway.environment["SHOP_URL"], gateway.environment["SHOP_TOKEN"]
    assert "No case breaks" not in gateway.cli("test").stdout
    gateway.cli("drill")
