//! What the loader accepts, and how it points at what it does not.
#![cfg(test)]

use std::time::Duration;

use checkrein_core::TenantId;
use checkrein_core::metering::Budgets;
use checkrein_policy::{Policy, Report, Sources, load};

const POLICY: &str = r#"version: 1
limits: { approval_expires: 15m, run: { spend: 0.25 USD } }
settings: { most: 5000 }
backends:
  shop:
    type: http
    url: ${SHOP_URL}
    headers: { Authorization: "Bearer ${TOKEN}" }
    caps:
      - { max: 1000 USD, per: call }
      - { max: 5000 USD, per: day }
tools:
  refund:
    description: Возврат платежа.
    arguments:
      required: [payment_id, amount]
      properties:
        payment_id: { type: string, maxLength: 64 }
        amount: { type: integer }
        kind: { enum: [full, partial] }
    facts:
      payment: { backend: shop, get: "/{tenant}/payments/{args.payment_id}", owner: customer_id }
    let:
      left: payment.paid - payment.refunded
    rules:
      - name: within-balance
        require: args.amount <= left
    amount: { minor: args.amount, currency: USD }
    approval: { role: finance }
    execute: { backend: shop, post: "/{tenant}/refunds" }
    reconcile: { backend: shop, get: "/{tenant}/refunds/{action.id}" }
"#;

fn try_load(text: &str) -> Result<(Policy, Report), Box<Report>> {
    let environment = |name: &str| match name {
        "SHOP_URL" => Some("http://127.0.0.1:1".to_owned()),
        "TOKEN" => Some("secret-token".to_owned()),
        _ => None,
    };
    load(text, &Sources::without_files(&environment))
}

fn edited(old: &str, new: &str) -> String {
    assert!(POLICY.contains(old), "{old}");
    POLICY.replacen(old, new, 1)
}

fn valid(text: &str) -> Policy {
    try_load(text).unwrap_or_else(|report| panic!("{report}")).0
}

fn errors(text: &str) -> Box<Report> {
    try_load(text).err().unwrap_or_else(|| panic!("this should not load:\n{text}"))
}

#[test]
fn a_mistake_is_shown_with_its_line_an_underline_and_a_suggestion() {
    let expected = "\
error: unknown argument `amont`
  --> checkrein.yaml:27:23
   |
27 |         require: args.amont <= left
   |                       ^^^^^
   |
   = help: did you mean `amount`?
";
    assert_eq!(errors(&edited("args.amount <=", "args.amont <=")).render(false), expected);
}

#[test]
fn each_kind_of_mistake_is_named() {
    for (old, new, expected) in [
        ("approval:", "aproval:", "29:5: unknown key `aproval` (did you mean `approval`?)"),
        ("<= left", "<= paymnt.paid", "27:33: unknown name `paymnt` (did you mean `payment`?)"),
        ("args.amount <=", "amount <=", "(did you mean `args.amount`?)"),
        ("<= left", "<= settings.mots", "unknown setting `mots`"),
        ("<= left", "<= left && !has(args.knd)", "unknown argument `knd`"),
        ("<= left", "<= left && args.kind != 'ful'", "unknown value `ful` (did you mean `full`?)"),
        ("<= left", "<= left && run.history.all(c, c.tool != 'refnd')", "unknown value `refnd`"),
        ("<= left", "<= left && run.history.all(c, c.staus != 'x')", "unknown field `staus`"),
        (
            "owner: customer_id",
            "owner: customer_id, schema: { properties: { customer_id: {}, paid: {} } }",
            "unknown field `refunded`",
        ),
        ("payment.paid -", "left -", "`left` depends on itself"),
        ("require: args", "require: !args", "YAML reads a leading `!` as a tag"),
        ("maxLength", "maxlength", "unknown schema keyword `maxlength` (did you mean `maxLength`?)"),
        ("{ type: integer }", "{ $ref: 'http://127.0.0.1:1/schema' }", "can only point into this schema"),
        (", owner: customer_id", "", "nothing ties `refund` to the run's customer"),
        ("backend: shop, post", "backend: shp, post", "unknown backend `shp`"),
        ("refunds\" }", "refunds\", body: { sum: args.amount } }", "this would be sent as it is written"),
        ("[payment_id, amount]", "[payment_id, amout]", "unknown property `amout`"),
        ("get: \"/{tenant}/payments", "delete: \"/{tenant}/payments", "its method is `get` or `post`"),
        ("{args.payment_id}", "${args.payment_id}", "would put a `$` into the path"),
        ("get: \"/{tenant}/refunds", "put: \"/{tenant}/refunds", "a lookup must change nothing"),
        ("refunds\" }", "refunds\", query: { key: \"${TOKEN}\" } }", "`TOKEN` would be stored and shown"),
        ("role: finance", "by: subject, count: 2", "the customer is one person"),
        ("<= left", "<= len(left)", "did you mean `size`?"),
        (
            "    let:\n",
            "    let:\n      rows: { a: { x: 1 } }\n      cell: rows[args.payment_id].y\n",
            "unknown key `y`",
        ),
        ("    let:", "\u{a0}   let:", "23:1: this is a no-break space"),
        ("refunds/{action.id}", "refunds?key={action.id}", "would not prove that the call took effect"),
        ("role: finance", "role: app", "the role `app` cannot approve"),
        (
            "    approval:",
            "    exception: { name: small, when: 'true' }\n    approval:",
            "an exception needs an allowance",
        ),
        ("1000 USD", "'1,000 USD'", "a comma in an amount"),
        ("1000 USD", "1.000 EUR", "EUR has 2 decimals"),
        ("1000 USD", "1000", "expected an amount and one currency"),
        ("1000 USD", "-5 USD", "cannot be negative"),
        ("15m", "15", "expected a duration"),
        ("${TOKEN}", "${ABSENT}", "`ABSENT` is not set"),
        ("settings:", "version: 1\nsettings:", "`version` is set twice"),
        ("settings:", "rules: { idle: { require: 'false' } }\nsettings:", "no tool uses the rule `idle`"),
        ("settings:", "defaults: { 'get_*': { effect: read } }\nsettings:", "unknown tool `get_*`"),
        ("settings:", "tenants: { acme: { settings: { most: lots } } }\nsettings:", "expected a number"),
        (
            "settings:",
            "tenants: { acme: { backends: { shop: {} } } }\nsettings:",
            "no address or credential of its own",
        ),
    ] {
        let report = errors(&edited(old, new)).to_string();
        assert!(report.contains(expected), "{new}: {report}");
    }
}

#[test]
fn one_run_reports_every_mistake_and_no_value_from_the_environment() {
    let text =
        edited("${SHOP_URL}", "${TOKEN}").replace("per: day", "per: week").replace("<= left", "<= lft");
    let report = errors(&text);
    assert_eq!(report.to_string().lines().count(), 3, "{report}");
    assert!(!report.render(false).contains("secret-token"));
}

#[test]
fn a_file_as_people_save_it_is_the_same_policy() {
    let version = valid(POLICY).version;
    for text in [
        format!("\u{feff}{POLICY}"),
        POLICY.replace('\n', "\r\n"),
        format!("# note\n---\n{}\n---\n", POLICY.replace('\n', " \n\n")),
    ] {
        assert_eq!(valid(&text).version, version);
    }
    assert_ne!(valid(&edited("most: 5000", "most: 5001")).version, version);
}

#[test]
fn quantities_are_read_as_people_type_them() {
    let limits = |old, new| valid(&edited(old, new)).profile(&TenantId::DEFAULT).limits;
    for spelling in ["$0.25", "0.25 usd", "USD 0.25", "0.25USD", "$0.25 USD", ".25 USD"] {
        assert_eq!(limits("0.25 USD", spelling).budgets, Budgets::default(), "{spelling}");
    }
    for spelling in ["15 min", "15 Minutes", "900s", "0.25h", "PT15M"] {
        assert_eq!(limits("15m", spelling).approval_expires, Duration::from_mins(15), "{spelling}");
    }
}

#[test]
fn a_small_file_cannot_stand_for_a_huge_or_a_deep_one() {
    let levels: String =
        (1..40).map(|level| format!("  l{level}: &l{level} [*l{0}, *l{0}]\n", level - 1)).collect();
    assert!(
        errors(&format!("version: 1\nsettings:\n  l0: &l0 [x]\n{levels}")).to_string().contains("too large")
    );
    let deep = format!("version: 1\nsettings: {{ a: {}{} }}", "[".repeat(100), "]".repeat(100));
    assert!(errors(&deep).to_string().contains("nested"));
}

#[test]
fn the_exposure_is_the_lowest_of_the_bounds_that_apply() {
    let exposure = |text: &str| {
        let tool = valid(text).exposure().remove(0);
        [tool.with_person, tool.without_person]
            .map(|all| all.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
    };
    let waived = |count: u32, amount: &str| {
        let exception = format!(
            "    exception: {{ name: small, when: 'true', per_day: {{ count: {count}, amount: {amount} }} }}"
        );
        edited("    approval:", &format!("{exception}\n    approval:"))
    };
    assert_eq!(exposure(POLICY), ["5000.00 USD", ""]);
    assert_eq!(
        exposure(&edited("      - { max: 5000 USD, per: day }\n", "")),
        ["unlimited (1000.00 USD a call)", ""]
    );
    assert_eq!(exposure(&edited("per: day", "per: day, by: subject"))[0], "5000.00 USD a subject");
    assert_eq!(exposure(&waived(9, "200 USD"))[1], "5000.00 USD; 200.00 USD a tenant");
    assert_eq!(exposure(&waived(2, "9000 USD"))[1], "5000.00 USD; 2000.00 USD a tenant");
}

#[test]
fn a_request_that_cannot_tell_tenants_apart_serves_only_those_listed() {
    let serves = |text: &str, tenant: &str| valid(text).offer(&tenant.parse().unwrap(), "refund").is_ok();
    let blind = edited("/{tenant}/refunds\"", "/refunds\"");
    let listed = blind.replace("    caps:", "    tenants: [acme]\n    caps:");
    let own_key = format!(
        "{blind}tenants: {{ acme: {{ backends: {{ shop: {{ headers: {{ Authorization: other }} }} }} }} }}"
    );
    assert!(
        serves(POLICY, "acme")
            && serves(&blind, "default")
            && serves(&listed, "acme")
            && serves(&own_key, "acme")
    );
    assert!(!serves(&blind, "acme") && !serves(&listed, "default") && !serves(&own_key, "globex"));
}
