"""How the console shows things: other people's text, amounts, languages, themes and narrow screens."""

import re
from datetime import datetime
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import pytest
from harness import arguments, faults
from harness.browser import LISTS, PHONE, unknown_mail, unresolved_usage

pytest_plugins = ["harness.browser"]

MARKUP = "\"'></title></textarea><img data-planted src=x onerror=alert(1)>&amp;"
HIDDEN = "\u202e\u200b\u2066\ufeff"
CODE_POINTS = "U+202EU+200BU+2066U+FEFF"

# All that a reader may come across: the text, the title, tooltips, labels, questions and what is in a box.
# The search box must hold what the reader typed, since it is sent again.
READABLE = """() => [
    document.documentElement.textContent,
    ...[...document.querySelectorAll("input:not([type=hidden], #search)")].map((box) => box.value),
    ...[...document.querySelectorAll("*")].flatMap((it) => [it.title, it.ariaLabel, it.dataset.confirm]),
].filter(Boolean).join("\\n")"""

OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


@pytest.fixture
def screens(policy, start, shop, provider):
    """Puts `write(field)` into every text field. Returns an admin, and the fields that each page shows."""

    def screens(write):
        mail = policy["tools"]["send_mail"]
        mail["description"] = write("description")
        mail["arguments"] = arguments(["extra"], ticket_id="string", text="string", extra="object")
        mail["arguments"]["properties"]["extra"]["additionalProperties"] = True
        mail["approval"]["show"] = {write("label"): "ticket.text", "Text": "args.text"}
        flag = {"name": "flag", "require": "args.text == ''", "message": "{ticket.text}", "else": "person"}
        mail["rules"] = [flag | {"description": write("rule")}]
        shop.add_ticket("ticket-1", write("subject"), write("fact"))
        shop.records["tickets"]["ticket-1"][write("fact_key")] = [1]
        acme = start()
        starter, member = (
            acme.member(write("starter"), "app"),
            acme.member(write("member"), "approver", "admin"),
        )
        attributes = {write("attribute_key"): write("attribute")}
        run = {"thread": write("thread"), "request": write("request"), "attributes": attributes}
        agent = acme.run(write("subject"), starter, **run)

        def answered(text, fault):
            shop.inject("POST */mail", fault, times=1)
            acme.approve(action := agent.mail(text), member)
            return action

        done = acme.ended(answered("1", faults.answer(200, {write("result_key"): write("result")})))
        failed = acme.ended(answered("2", faults.answer(422, {"error": write("error")})))
        resolved = acme.needs_person(answered("3", faults.drop_reply))
        member.resolve(resolved, "succeeded", write("resolution"))
        member.reject(rejected := agent.mail("4"), write("rejection"))
        unknown = acme.needs_person(answered("5", faults.drop_reply))
        unresolved_usage(acme, provider, agent)
        cards = [
            (agent.mail(write("argument"), extra={write("key"): [write("item")]}), "argument key item label"),
            (agent.mail("6"), "subject thread request attribute attribute_key fact fact_key rule"),
            (done, "result result_key"),
            (failed, "error"),
            (resolved, "resolution"),
            (rejected, "rejection"),
            (unknown, "subject"),
            (agent.call(write("tool")), "tool"),
            (agent.mail(**{write("undeclared"): 1}), "undeclared"),
        ]
        pages = {f"/actions/{action['id']}": fields for action, fields in cards} | {
            "": "subject",
            "/runs": "subject thread",
            f"/runs?{urlencode({'q': write('subject')})}": "subject thread",
            f"/runs/{agent.run}": "subject thread starter",
            "/overview": "",
            "/overview?days=30": "",
            "/audit": "member",
            f"/audit?{urlencode({'member': write('member')})}": "member",
            f"/audit?{urlencode({name: write(name) for name in ('topic', 'run', 'until')})}": "",
            "/members": "starter member",
            "/policy": "description rule",
            f"/sign-in?{urlencode({'next': write('next')})}": "",
            f"/sign-in?{urlencode({'token': write('token')})}": "",
        }
        return member, {path: fields.split() for path, fields in pages.items()}

    return screens


def test_markup_is_shown_as_text(screens, browse):
    member, pages = screens(lambda field: f"{field}:{MARKUP}")
    tab = browse(member)
    for path, fields in pages.items():
        text = tab.visit(path).text("main")
        assert [field for field in fields if f"{field}:{MARKUP}" not in text] == [], path
        assert tab("[data-planted]").count() == 0, path
    assert (tab.visit("/runs").search(MARKUP), tab("#search").input_value()) == ([], MARKUP)
    tab.visit("/members").follow(tab("#members li", has_text="member:").get_by_text("New key"))
    assert f"member:{MARKUP}" in tab.text("main [role=status]")


def test_hidden_characters_are_shown_by_their_code_points(screens, browse):
    member, pages = screens(lambda field: f"{field}:{HIDDEN}.")
    tab, raw, missing = browse(member), set(), set()
    for path, fields in pages.items():
        text, page = tab.visit(path).text("main"), path.partition("?")[0].partition("_")[0]
        missing |= {(page, field) for field in fields if f"{field}:{CODE_POINTS}." not in text}
        raw |= {(page, word) for word in re.findall(f"(\\S*?)[{HIDDEN}]+", tab.page.evaluate(READABLE))}
    assert (sorted(raw), sorted(missing)) == ([], [])


def test_markup_that_arrives_with_a_live_update_is_text_too(acme, shop, browse):
    shop.add_ticket("ticket-1", MARKUP + HIDDEN)
    tab = browse(acme.approver).visit()
    acme.run(MARKUP + HIDDEN).mail()
    assert (tab.text("a.row .about"), tab("[data-planted]").count()) == (MARKUP + CODE_POINTS, 0)


@pytest.mark.parametrize(
    ("write", "locale"),
    [(str, "en-US"), (str, "ru-RU"), (lambda field: field.ljust(250, "W"), "en-US")],
    ids=["English", "Russian", "long unbroken text"],
)
def test_no_screen_scrolls_sideways_on_a_phone(screens, browse, write, locale):
    member, pages = screens(write)
    tab, overflows = browse(member, viewport=PHONE, locale=locale), {}

    def measure(screen):
        if pixels := tab.page.evaluate(OVERFLOW):
            overflows[screen] = pixels

    for path in pages:
        tab.visit(path)
        measure(path)
        tab("details").evaluate_all("all => all.forEach(each => each.open = true)")
        measure(f"{path}, unfolded")
    tab.visit("/members").follow(tab("[value=link]").last)
    measure("a new link")
    with tab.visit("/policy").asked():
        tab.follow("#pause")
    measure("paused")
    tab.visit("/nothing", 404)
    measure("not found")
    assert overflows == {}


def test_long_names_from_the_policy_fit_a_phone(policy, start, browse):
    name, role = "W" * 64, "w" * 64
    tool = policy["tools"][name] = policy["tools"].pop("refund") | {"approval": {"role": role}}
    tool["rules"][0]["name"] = name
    policy["backends"][name] = policy["backends"].pop("bank") | {
        "caps": {"max": "9000000000 USD", "per": "day"}
    }
    tool["execute"]["backend"] = name
    acme = start()
    agent = acme.run()
    calls = [agent.call(name, payment_id="payment-1", amount_minor=n, currency="USD") for n in (1, 2, 10**11)]
    tab = browse(acme.member("operator-1", "admin", role), viewport=PHONE)
    paths = [*LISTS, f"/runs/{agent.run}", *(f"/actions/{action['id']}" for action in calls)]
    assert {path: pixels for path in paths if (pixels := tab.visit(path).page.evaluate(OVERFLOW))} == {}


def test_an_amount_has_its_currencys_own_decimals(acme, shop, browse):
    shop.add_payment("payment-1", minor=10**7)
    agent, tab = acme.run(), browse(acme.approver)
    for currency, shown in {"JPY": "1,234,500 JPY", "KWD": "1,234.500 KWD", "USD": "12,345.00 USD"}.items():
        action = agent.refund(1_234_500, currency=currency)
        assert tab.visit().text(f"#{action['id']} .amount") == shown
        assert (tab.card(action).text(".big-amount"), tab.text("#approve")) == (shown, f"Approve {shown}")
        assert shown in tab.visit(f"/runs/{agent.run}").text("#timeline")


def test_only_what_goes_to_a_mock_is_labelled_so(policy, start, browse):
    policy["backends"]["mailer"] = {"type": "mock"}
    acme = start()
    agent, tab = acme.run(), browse(acme.approver)
    mock, real = agent.mail(), agent.refund()
    assert tab.visit().ids("a.row:has(.badge.mock)") == [mock["id"]]
    assert tab.card(mock).texts("#summary .mock") == [
        "Mock",
        "This tool's backend is a mock. Nothing real happens.",
    ]
    assert tab.card(real).texts(".mock") == []
    assert tab.visit("/policy").texts(".tool:has(.badge.mock) strong") == ["send_mail"]


def test_times_are_in_the_tenants_zone(policy, start, browse):
    policy["time_zone"] = "Asia/Kolkata"
    acme = start()
    action = acme.run().refund()
    there = datetime.fromisoformat(action["created_at"]).astimezone(ZoneInfo("Asia/Kolkata"))
    tab = browse(acme.approver, timezone_id="America/New_York").card(action)
    assert tab.text(".fine time") == f"{there:%Y-%m-%d %H:%M:%S}"


def test_russian_follows_the_browser_until_the_menu_says_otherwise(acme, shop, browse):
    shop.add_payment("payment-1", minor=10**6)
    action, unknown = acme.run().refund(123_450), unknown_mail(acme, shop)
    tab = browse(acme.member("operator-1", "admin", "approver"), locale="ru-RU")
    for path in [*LISTS, f"/runs/{action['run']}", f"/actions/{unknown['id']}", f"/actions/{action['id']}"]:
        labels = tab.visit(path).texts("header nav a, main h2, main .button, main label")
        assert (
            labels and [label for label in labels if label and not re.search("[\u0410-\u044f]", label)] == []
        )
    assert (tab("html").get_attribute("lang"), tab.text("#approve")) == ("ru", "Одобрить 1 234,50 USD")

    tab.choose("English")
    assert (tab("html").get_attribute("lang"), tab.text("#approve")) == ("en", "Approve 1,234.50 USD")
    assert tab.visit().text("h1") == "Inbox"


def test_the_theme_follows_the_system_until_the_menu_says_otherwise(acme, browse):
    def is_dark():
        colours = tab("body").evaluate(
            "body => ['backgroundColor', 'color'].map(n => getComputedStyle(body)[n])"
        )
        page, ink = (sum(map(int, re.findall(r"\d+", colour))) / 3 for colour in colours)
        assert abs(page - ink) > 150
        return page < ink

    tab = browse(acme.approver, color_scheme="dark").visit("/runs")
    assert is_dark()
    tab.choose("Light")
    assert (is_dark(), tab.text("h1")) == (False, "Runs")
    tab.page.emulate_media(color_scheme="light")
    tab.choose("Dark")
    assert is_dark()
    tab.choose("Auto")
    assert not is_dark()
