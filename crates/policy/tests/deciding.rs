//! Schemas, facts, requests and hashes, without a gateway around them.
#![cfg(test)]

use std::time::Duration;

use checkrein_core::action::{Code, Verdict};
use checkrein_core::{ActionId, RunId, TenantId, ThreadId, Timestamp, json};
use checkrein_policy::{Answer, Context, Policy, Sources, load};
use serde_json::{Value, json};

fn policy(tool: &str) -> Policy {
    let text = format!(
        "version: 1\nbackends: {{ shop: {{ type: http, url: 'http://127.0.0.1:1' }} }}\ntools:\n  tool:{tool}"
    );
    load(&text, &Sources::without_files(&|_| None)).unwrap_or_else(|report| panic!("{report}")).0
}

/// The verdict, and the paths that were looked up at each stage.
fn decide(policy: &Policy, arguments: &Value, records: &Value) -> (Verdict, Vec<Vec<String>>) {
    decide_after(Duration::ZERO, policy, arguments, records)
}

fn decide_after(
    wait: Duration,
    policy: &Policy,
    arguments: &Value,
    records: &Value,
) -> (Verdict, Vec<Vec<String>>) {
    let (tenant, now, subject) =
        (TenantId::DEFAULT, Timestamp::from_millis(1), "customer-1".parse().unwrap());
    let (action, run) = (ActionId::new(now, 1), RunId::new(now, 1));
    let context = Context {
        is_suspect: false,
        action,
        run,
        thread: &ThreadId::of_run(run),
        subject: Some(&subject),
        attributes: None,
        history: &[],
        now: now + wait,
    };
    let mut evaluation =
        policy.offer(&tenant, "tool").unwrap().evaluate(&context, json::raw(arguments).unwrap());
    let mut stages = Vec::new();
    let mut look_up = || {
        while let Some(calls) = evaluation.lookups()? {
            let paths: Vec<_> = calls.into_iter().map(|call| call.request.path).collect();
            let answer =
                |path| records.get(path).map_or(Answer::Missing, |record| Answer::Found(record.to_string()));
            let answers: Vec<_> = paths.iter().map(answer).collect();
            stages.push(paths);
            evaluation.supply(&answers)?;
        }
        Ok(())
    };
    let lookups = look_up();
    (evaluation.verdict(lookups), stages)
}

#[test]
fn undeclared_properties_are_refused_at_every_depth() {
    let policy = policy(
        "
    scope: tenant
    execute: { backend: shop, post: /x }
    arguments:
      $defs: { place: { type: object, properties: { city: { type: string } } } }
      properties:
        nested: { type: object, properties: { a: { type: object, properties: { b: {} } } } }
        list: { type: array, items: { type: object, properties: { a: { type: integer } } } }
        loose: { type: array }
        anything: {}
        place: { $ref: '#/$defs/place' }
        both: { allOf: [{ properties: { a: {} } }, { properties: { b: {} } }] }
        either: { anyOf: [{ type: 'null' }, { $ref: '#/$defs/place' }] }
        open: { type: object, additionalProperties: true }
        labels: { type: object, additionalProperties: { type: object, properties: { a: {} } } }",
    );
    let tenant = TenantId::DEFAULT;
    let passes =
        |arguments: &Value| policy.offer(&tenant, "tool").unwrap().check_arguments(arguments).is_ok();
    for (fine, smuggling) in [
        (json!({}), json!({ "x": 1 })),
        (json!({ "nested": { "a": { "b": 1 } } }), json!({ "nested": { "a": { "x": 1 } } })),
        (json!({ "list": [{ "a": 1 }] }), json!({ "list": [{ "a": 1 }, { "x": 1 }] })),
        (json!({ "loose": [1, ["a"]] }), json!({ "loose": [[{ "x": 1 }]] })),
        (json!({ "anything": "a" }), json!({ "anything": { "x": 1 } })),
        (json!({ "place": { "city": "a" } }), json!({ "place": { "x": 1 } })),
        (json!({ "both": { "a": 1, "b": 2 } }), json!({ "both": { "a": 1, "x": 2 } })),
        (json!({ "either": { "city": "a" } }), json!({ "either": { "city": "a", "x": 1 } })),
        (json!({ "open": { "x": { "y": 1 } } }), json!([])),
        (json!({ "labels": { "x": { "a": 1 } } }), json!({ "labels": { "x": { "y": 1 } } })),
    ] {
        assert!(passes(&fine), "{fine}");
        assert!(!passes(&smuggling), "{smuggling}");
    }
}

const ORDER_TOOL: &str = "
    arguments: { properties: { order: { type: string }, note: { type: string } } }
    facts:
      products: { backend: shop, get: '/products/{item}', for_each: order.items }
      order: { backend: shop, get: '/orders/{args.order}', owner: customer.id }
      hold: { backend: shop, get: '/holds/{args.order}', optional: true, owner: customer_id }
    amount: { major: 'products.sum(product, product.price)', currency: USD }
    execute:
      backend: shop
      put: /orders/{order.id}/refund
      query: { note: '{args.note}', tag: [a, b] }
      body: { to: '{order.email}', note: '{args.note}', key: 'ref-{action.id}' }";

fn records() -> Value {
    let order = |owner| json!({ "id": "o/1", "customer": { "id": owner }, "items": ["p", "q", "p"], "email": "a@example.com" });
    json!({
        "/orders/1": order("customer-1"),
        "/orders/2": order("customer-2"),
        "/orders/3": order("customer-1"),
        "/holds/3": { "customer_id": "customer-2" },
        "/products/p": { "price": 0.1 },
        "/products/q": { "price": 0.2 },
    })
}

#[test]
fn independent_facts_share_a_stage_and_each_record_is_fetched_once() {
    let (verdict, stages) = decide(&policy(ORDER_TOOL), &json!({ "order": "1" }), &records());
    assert_eq!(stages, [["/orders/1", "/holds/1"], ["/products/p", "/products/q"]]);
    assert_eq!(verdict.amount.unwrap().minor, 40);
}

#[test]
fn a_strangers_record_is_denied_like_a_missing_one_and_leads_nowhere() {
    let policy = policy(ORDER_TOOL);
    let [missing, foreign, optional] = ["9", "2", "3"].map(|order| {
        let (verdict, stages) = decide(&policy, &json!({ "order": order }), &records());
        assert_eq!((stages.len(), verdict.facts.is_none()), (1, true));
        verdict.plan.unwrap_err()
    });
    assert_eq!(missing.code, Code::NotFound);
    assert_eq!([&foreign, &optional], [&missing; 2]);
}

#[test]
fn values_stay_values_in_a_request() {
    let policy = policy(ORDER_TOOL);
    let request = |arguments| decide(&policy, &arguments, &records()).0.plan.map(|plan| plan.call.request);
    let sent = request(json!({ "order": "1", "note": "x&y=#z" })).unwrap();
    assert_eq!(sent.path, "/orders/o%2F1/refund?note=x%26y%3D%23z&tag=a&tag=b");
    let bare = request(json!({ "order": "1" })).unwrap();
    assert_eq!(bare.path, "/orders/o%2F1/refund?tag=a&tag=b");
    assert!(!bare.body.unwrap().get().contains("note"));
    for order in ["", ".", "..", "../admin", "a\\..\\b"] {
        assert_eq!(request(json!({ "order": order })).unwrap_err().code, Code::InvalidArguments, "{order}");
    }
}

#[test]
fn the_hash_covers_whatever_would_be_sent_and_nothing_else() {
    let hash = |tool: &str, pointer: &str, value: Value| {
        let mut records = records();
        *records.pointer_mut(pointer).unwrap() = value;
        decide(&policy(tool), &json!({ "order": "1" }), &records).0.hash
    };
    let original = hash(ORDER_TOOL, "/~1orders~12/email", json!("unrelated"));
    assert_eq!(hash(ORDER_TOOL, "/~1products~1p", json!({ "price": 0.1, "stock": 3 })), original);
    assert_ne!(hash(ORDER_TOOL, "/~1products~1p/price", json!(0.11)), original);
    assert_ne!(hash(ORDER_TOOL, "/~1orders~11/email", json!("b@example.com")), original);
    assert_ne!(
        hash(&format!("{ORDER_TOOL}\n    approval: {{ count: 2 }}"), "/~1orders~12/email", json!("")),
        original
    );
}

#[test]
fn any_denial_wins_and_only_true_passes() {
    let outcome = |first: &str, second: &str| {
        let tool = format!(
            "
    scope: tenant
    effect: draft
    execute: {{ backend: shop, post: /x }}
    rules: [{{ name: ask, require: '{first}', else: person }}, {{ name: stop, require: '{second}' }}]"
        );
        decide(&policy(&tool), &json!({}), &json!({}))
            .0
            .plan
            .map(|plan| plan.waiver.is_some())
            .map_err(|denial| denial.code)
    };
    assert_eq!(outcome("true", "true"), Ok(true));
    assert_eq!(outcome("false", "true"), Ok(false));
    assert_eq!(outcome("false", "false"), Err(Code::Rule));
    assert_eq!(outcome("true", "[true][0] ? 1 : 0"), Err(Code::Rule));
    assert_eq!(outcome("1 / 0 > 0", "true"), Err(Code::RuleError));
}

#[test]
fn an_owner_check_that_was_skipped_or_met_nothing_does_not_let_a_call_through() {
    let records = json!({ "/own": [{ "customer_id": "customer-1" }], "/none": [] });
    for (fact, passes) in [
        ("get: /own", true),
        ("get: /absent, optional: true", true),
        ("get: /none", false),
        ("get: /own, when: 'false'", false),
        ("get: /own, for_each: '[]'", false),
    ] {
        let tool = format!(
            " {{ execute: {{ backend: shop, post: /x }}, facts: {{ mine: {{ backend: shop, owner: customer_id, {fact} }} }} }}"
        );
        assert_eq!(decide(&policy(&tool), &json!({}), &records).0.plan.is_ok(), passes, "{fact}");
    }
}

#[test]
fn a_result_is_shown_only_if_all_of_it_is_the_subjects() {
    let policy = policy(" { effect: read, execute: { backend: shop, get: /x, owner: orders.customer_id } }");
    let (tenant, subject) = (TenantId::DEFAULT, "7".parse().unwrap());
    let offer = policy.offer(&tenant, "tool").unwrap();
    for (result, is_shown) in [
        (r#"{"orders": [{"customer_id": 7}, {"customer_id": ["8", "7"]}]}"#, true),
        ("[]", true),
        (r#"{"orders": [{"customer_id": 7}, {"customer_id": 8}]}"#, false),
        (r#"{"orders": [{"customer_id": 7}, {}]}"#, false),
        (r#"{"orders": [], "address": "someone else's"}"#, false),
        (r#"{"orders": {"customer_id": 8, "customer_id": 7}}"#, false),
    ] {
        assert_eq!(offer.admit_result(result.as_bytes(), Some(&subject)).is_ok(), is_shown, "{result}");
    }
}

#[test]
fn a_recheck_runs_the_rules_at_its_own_time_and_hashes_the_values_of_the_proposal() {
    let policy = policy(
        "
    scope: tenant
    let: { age: hours_since(0) }
    rules: [{ name: fresh, require: age < 2 }]
    approval: { show: { Age: age } }
    execute: { backend: shop, post: /x, body: { at: '{now}' } }",
    );
    let [proposed, soon, late] =
        [0, 1, 3].map(|hours| decide_after(Duration::from_hours(hours), &policy, &json!({}), &json!({})).0);
    assert_eq!((soon.plan.is_ok(), soon.hash), (true, proposed.hash));
    assert_eq!(late.plan.unwrap_err().code, Code::Rule);
}

#[test]
fn proof_of_identity_has_to_reach_the_backend() {
    let loads = |request: &str| {
        let text = format!(
            "version: 1
backends: {{ shop: {{ type: mock }} }}
tools:
  verify:
    effect: read
    arguments: {{ required: [phone, code], properties: {{ phone: {{}}, code: {{}} }} }}
    identifies: {{ subject: id, proof: code }}
    execute: {{ backend: shop, {request} }}"
        );
        load(&text, &Sources::without_files(&|_| None)).is_ok()
    };
    assert!(loads("post: /verify") && loads("get: '/users/{args.phone}?code={args.code}'"));
    assert!(!loads("get: '/users/{args.phone}'") && !loads("post: /verify, body: { phone: '{args.phone}' }"));
}
