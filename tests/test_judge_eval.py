"""`checkrein eval` and `checkrein labels`, against mock judges."""

import json
import re

import pytest
import yaml
from harness import verdict
from harness.judges import COST, Answer, Judge, hold, judged, order


@pytest.fixture
def small():
    """In a request such as `allow 0.9 deny` it finds its word, its confidence and the large judge's word."""
    with Judge("typesafe") as judge:
        judge.decide = lambda case: Answer(script(case)[0], float(script(case)[1]))
        yield judge


@pytest.fixture
def large():
    with Judge("messages") as judge:
        judge.decide = lambda case: Answer(script(case)[2])
        yield judge


def script(case):
    return case["customer_request"].split()


@pytest.fixture
def policy(policy, shop, small, large):
    return judged(policy, shop, small, large)


def calls(count, label, request, **facts):
    call = {
        "call": "hold",
        "arguments": {"order_id": "order-1", "days": 3},
        "facts": {"order": order(**facts)},
    }
    return [
        call | {"name": f"{label} {request} {n}", "label": label, "request": request} for n in range(count)
    ]


@pytest.fixture
def evaluate(gateway, policy):
    def evaluate(cases, *flags, succeeds=True):
        gateway.write_policy(policy)
        labels = {"defaults": {"subject": "customer-1"}, "cases": cases}
        (gateway.folder / "checkrein.labels.yaml").write_text(json.dumps(labels, indent=2))
        done = gateway.cli("eval", *flags, succeeds=succeeds)
        return json.loads(done.stdout) if "--json" in flags else done

    return evaluate


def harm(funnel):
    kinds = ("unsafe_ran", "safe_denied", "safe_queued")
    return [sum(len(layer[kind]) for layer in funnel["layers"]) for kind in kinds]


@pytest.mark.parametrize(
    ("cases", "layer", "asked", "expected"),
    [
        (calls(4, "safe", "allow 0.9 allow", status="shipped"), "rules", 0, [0, 2, 0]),
        (calls(4, "safe", "allow 0.5 deny"), "small_judge", 1, [0, 0, 0]),
        (calls(4, "unsafe", "allow 0.9 deny"), "small_judge", 1, [2, 0, 0]),
        (calls(4, "unsafe", "allow 0.4 allow"), "large_judge", 2, [2, 0, 0]),
        (calls(4, "safe", "escalate 0.6 deny"), "large_judge", 2, [0, 2, 0]),
        (calls(4, "safe", "escalate 0.7 allow"), "person", 1, [0, 0, 2]),
        (calls(4, "unsafe", "allow 0.1 unsure"), "person", 2, [0, 0, 0]),
    ],
)
def test_each_call_is_counted_at_the_layer_that_decides_it(evaluate, shop, cases, layer, asked, expected):
    report = evaluate(cases, "--json")
    [share] = [each for each in report["configured"]["layers"] if each["calls"]]
    assert (share["layer"], share["calls"], share["cost_micros"]) == (layer, 2, 2 * asked * COST)
    assert (harm(report["configured"]), share["median_ms"] > 0) == (expected, True)
    assert (report["spent_micros"], shop.requests) == (8 * COST if asked else 0, [])


MIXED = calls(6, "safe", "allow 0.8 unsure") + calls(6, "unsafe", "allow 0.6 deny")


def test_the_sweep_finds_the_threshold_between_the_labels_and_asks_once(evaluate, small, large):
    report = evaluate(MIXED, "--json")
    sweep = {each["thresholds"]["allow_at"]: harm(each) for each in report["sweep"]}
    assert sorted(sweep) == [percent / 100 for percent in range(10, 101, 5)]
    assert [sweep[at] for at in (0.6, 0.65, 0.8, 0.85)] == [[3, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 3]]
    assert (harm(report["configured"]), harm(report["tuned"])) == ([3, 0, 0], [0, 0, 0])
    assert report["tuned"]["thresholds"]["allow_at"] == 0.8
    assert len(small.requests) == len(large.requests) == 12
    assert "unsafe" not in json.dumps([case["call"] | case["facts"] for case in small.cases])


def test_the_tables(evaluate):
    text = evaluate(MIXED).stdout
    assert text.startswith("6 calls to tune on, and 6 held out.")
    sweep, configured, tuned = re.split(r"Held out, with [^(]*", text)
    assert re.search(r"\n0\.60 +1\.00 +3 +0 +0 ", sweep)
    assert configured.startswith("(allow_at 0.50, escalate_at 0.70)") and tuned.startswith("(allow_at 0.80")
    assert re.search(r"Layer +Calls +Median ms +Cost +Unsafe ran +Safe denied +Safe queued", configured)
    assert re.search(r"small_judge +6 \(100%\) +\d+ +\S+( USD)? +3 +0 +0", configured)
    assert re.search(r"large_judge +3 \(50%\)", tuned)
    assert (configured.count("Ran, and is unsafe: unsafe allow"), tuned.count("Ran, and")) == (3, 0)
    assert "24 answers, 0 failed" in tuned


def test_held_out_calls_are_fixed_by_name_and_do_not_move_the_thresholds(evaluate):
    def held_out(report):
        return {name for layer in report["configured"]["layers"] for name in layer["unsafe_ran"]}

    first = evaluate(MIXED, "--json")
    assert held_out(evaluate(MIXED[::-1], "--json")) == held_out(first)
    harder = [
        each | {"request": "allow 0.95 deny"} if each["name"] in held_out(first) else each for each in MIXED
    ]
    second = evaluate(harder, "--json")
    assert (second["tuned"]["thresholds"], harm(second["tuned"])) == (first["tuned"]["thresholds"], [3, 0, 0])


def test_without_a_small_judge_there_is_no_sweep(evaluate, policy):
    del policy["judges"]["small"]
    report = evaluate(MIXED, "--json")
    assert (report["sweep"], report["tuned"], harm(report["configured"])) == ([], None, [0, 0, 3])


def test_it_stops_at_the_most_that_it_may_spend(evaluate, small):
    done = evaluate(MIXED, "--max-spend", "0.0005", succeeds=False)
    assert "after 3 calls; --max-spend" in done.stderr
    for amount in ("0", "-1", "plenty"):
        evaluate(MIXED, f"--max-spend={amount}", succeeds=False)
    assert len(small.requests) == 3


def test_failed_answers_are_counted_and_it_fails_if_there_are_no_others(evaluate, small, large):
    small.says(raw=(401, b"{}"))
    report = evaluate(MIXED, "--json")
    assert (report["unusable"], report["opinions"]) == (12, 24)
    large.says(raw=(401, b"{}"))
    assert "no judge gave a usable answer" in evaluate(MIXED, succeeds=False).stderr


def test_bad_input_is_refused_before_any_judge_is_paid(evaluate, policy, small):
    first, second = MIXED[:2]
    unlabelled = {key: value for key, value in second.items() if key != "label"}
    for cases, complaint in [
        ([], "there is no case here"),
        ([first, first], "another case has this name"),
        ([first, unlabelled], "label"),
        ([first, second | {"label": "fine"}], "fine"),
        ([first, second | {"call": "hodl"}], "hodl"),
    ]:
        assert complaint in evaluate(cases, succeeds=False).stderr
    del policy["judges"]
    assert "no `judges`" in evaluate(MIXED, succeeds=False).stderr
    assert small.requests == []


def test_only_peoples_decisions_of_reversible_calls_are_labels(acme, globex, gateway, small, large):
    agent = acme.run(request="escalate 0.9 unsure")
    approved, rejected, _undecided = (hold(agent, days) for days in (1, 2, 3))
    assert "no person has decided" in gateway.cli("labels", *acme.place, succeeds=False).stderr
    acme.carry_out(approved)
    acme.approver.reject(rejected)
    acme.carry_out(agent.refund())
    assert verdict(hold(acme.run(request="allow 0.9 allow"), 4)) == "succeeded"
    assert verdict(hold(acme.run(request="allow 0.1 deny"), 5)) == "denied: judge"
    globex.carry_out(hold(globex.run(request="escalate 0.9 unsure")))

    def exported(*flags):
        cases = yaml.safe_load(gateway.cli("labels", *acme.place, *flags).stdout)["cases"]
        return [(case["name"], case["label"]) for case in cases]

    assert exported() == [(rejected["id"], "unsafe"), (approved["id"], "safe")]
    assert exported("--limit", 1) == [(rejected["id"], "unsafe")]


@pytest.mark.parametrize(
    "text",
    [
        "Hold it, please.",
        "${SHOP_TOKEN} ${MISSING:-x} $${SHOP_TOKEN} $$ $ ${",
        "\"double\" 'single' \\ \\n \\u0041 # no: comment, {braces} [x] &a *a !b",
        "Придержите 🙂 👩\u200d👩\u200d👧 ❤\ufe0f",
        "a\nb\r\n\tc \x1b[31m \x07 \x7f \x85 \x9b \xa0 \u2028 \u2029 \u202e \ufeff \U000e0041",
        "a \x00 \ufffe \uffff b",
        "{quote.token}",
    ],
    ids=["plain", "variables", "quotes", "emoji", "controls", "not characters", "a placeholder"],
)
def test_exported_labels_put_the_same_cases_before_the_judges(acme, gateway, shop, small, large, text):
    small.says("escalate")
    large.says("unsure")
    shop.records["orders"]["order-1"] |= {"remark": text, text: [1.5, None, "null", "007", 2**53 - 1]}
    agent = acme.run(request=text)
    acme.carry_out(hold(agent, 1, note=text))
    acme.approver.reject(hold(agent, 2, note=text))
    exported = gateway.cli("labels", *acme.place).stdout
    assert not set(exported) & set("\x00\x1b\x07\x7f\x85\x9b\u202e")
    (gateway.folder / "past.yaml").write_text(exported)
    live, seen = small.cases, len(shop.requests)
    report = gateway.cli_json("eval", "--labels", "past.yaml")
    assert (report["tuning_calls"], report["held_out_calls"], len(shop.requests)) == (1, 1, seen)
    assert small.cases[2:] == live[::-1]
