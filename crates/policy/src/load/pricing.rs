//! `pricing`, and the ordinary facts and rules that the tool `quote` and the key `requires_quote` stand for.

use std::sync::Arc;
use std::time::Duration;

use rust_decimal::Decimal;
use serde_json::{Value, json};

use super::library::{Definition, Entry};
use super::{TEN_YEARS, name_of};
use crate::backend::{Access, Backend, Tenants, Wire};
use crate::pricing::{FIND, ISSUE, PRICE, Pricing, Product, QUOTE_TOOL};
use crate::source::{Fields, Kind, Mistake, Node, Report};

pub(super) const BACKEND: &str = "pricing";
const APPROVAL_KEYS: [&str; 3] = ["role", "count", "expires"];
const LIMITS: [&str; 3] = ["max_discount", "floor", "authority"];
const USUAL_VALIDITY: Duration = Duration::from_hours(72);
const MOST_UNITS: u64 = 1_000_000;

pub(super) fn load(node: &Node, report: &mut Report) -> Pricing {
    let fields = node.fields(&[&LIMITS[..], &["valid_for", "approval", "products"]].concat(), report);
    let products = report.keep(fields.need("products").and_then(Node::entries)).unwrap_or_default();
    if products.is_empty() {
        report.error(Mistake::new(&fields.span, "`pricing` needs at least one product"));
    }
    Pricing {
        valid_for: fields
            .read("valid_for", report, |node| node.duration(TEN_YEARS))
            .unwrap_or(USUAL_VALIDITY),
        products: products
            .iter()
            .filter_map(|(key, node)| {
                Some((report.keep(name_of(key, "a product"))?, product(key, node, &fields, report)?))
            })
            .collect(),
    }
}

fn product(key: &Node, node: &Node, shared: &Fields, report: &mut Report) -> Option<Product> {
    let own =
        Fields { span: key.span.clone(), ..node.fields(&[&LIMITS[..], &["name", "price"]].concat(), report) };
    let price = own.require("price", report, |node| match node.money()? {
        price if price.minor == 0 => Err(node.mistake("a price is above zero")),
        price => Ok(price),
    })?;
    let limit = |name| own.get(name).or(shared.get(name));
    let max_discount = report.keep(limit("max_discount").map_or(Ok(Decimal::ZERO), Node::percent))?;
    let floor = report.keep(match limit("floor") {
        Some(node) => node.percent().and_then(|floor| match floor {
            _ if floor.is_zero() => {
                Err(node.mistake("a floor of nothing would let the product be given away"))
            }
            _ if floor + max_discount > Decimal::ONE_HUNDRED => Err(node
                .mistake("`max_discount` reaches below this floor")
                .help("the floor is the share of the list price that must be paid")),
            floor => Ok(floor),
        }),
        None => Err(key
            .mistake("this product has no `floor`")
            .help("set the least share of the list price that anyone may offer, as in `floor: 80%`")),
    })?;
    let authority = report.keep(limit("authority").map_or(Ok(price), |node| {
        let sums = node.one_or_many().iter().map(Node::money).collect::<Result<Vec<_>, _>>()?;
        let fitting = sums.into_iter().find(|sum| sum.currency == price.currency);
        fitting.ok_or_else(|| {
            node.mistake(format!(
                "`{}` is priced in {}, and this has no such sum",
                key.name(),
                price.currency
            ))
        })
    }))?;
    let name = own.read("name", report, Node::words).unwrap_or(key.name()).into();
    Some(Product { name, price, max_discount, floor, authority })
}

pub(super) fn backend(pricing: Arc<Pricing>) -> Backend {
    let (name, timeout) = (BACKEND.into(), Duration::from_secs(10));
    let access = Access { wire: Wire::Pricing(pricing), ..Access::default() }.sealed(&name, timeout);
    Backend {
        name,
        timeout,
        key_lifetime: None,
        caps: Arc::default(),
        records: Arc::default(),
        tenants: Tenants::All,
        access,
    }
}

/// A definition that the gateway writes. Mistakes in it are shown `at` what it was made from.
fn written(value: &Value, at: &Node) -> Node {
    let scalar = |text: &str, is_plain| Kind::Scalar { text: text.into(), written: text.into(), is_plain };
    let kind = match value {
        Value::Object(fields) => Kind::Map(
            fields.iter().map(|(key, value)| (written(&json!(key), at), written(value, at))).collect(),
        ),
        Value::Array(items) => Kind::List(items.iter().map(|item| written(item, at)).collect()),
        Value::String(text) => scalar(text, false),
        other => scalar(&other.to_string(), true),
    };
    Node { kind, span: at.span.clone() }
}

fn entry(key: &str, value: &Value, at: &Node) -> Entry {
    (written(&json!(key), at), written(value, at))
}

pub(super) fn quote_tool(node: &Node, pricing: &Pricing, report: &mut Report) -> Entry {
    let products: Vec<_> = pricing
        .products
        .iter()
        .map(|(id, product)| format!("`{id}` is {}, at {}", product.name, product.price))
        .collect();
    let own =
        node.get("approval").map(|approval| approval.fields(&APPROVAL_KEYS, report)).unwrap_or_default();
    let mut approval: Value =
        APPROVAL_KEYS.iter().filter_map(|key| Some((*key, own.get(key)?.to_json()))).collect();
    approval["show"] = json!({
        "Product": "priced.name",
        "Quantity": "priced.terms.quantity",
        "Price": "priced.terms.price + ' ' + priced.terms.currency",
        "Price on the list": "priced.terms.list_price + ' ' + priced.terms.currency",
        "Price reduced by": "priced.terms.discount_pct + '%'",
    });
    let wish = json!({ "product": "{args.product}", "discount_pct": "{args.discount_pct}", "quantity": "{args.quantity}" });
    let tool = json!({
        "description": "Issue a signed quote. State no price that has not come from here.",
        "effect": "draft",
        "scope": "tenant",
        // The last one may have been used, or have expired.
        "repeatable": true,
        "arguments": {
            "required": ["product"],
            "properties": {
                "product": { "type": "string", "enum": Vec::from_iter(pricing.products.keys()), "description": products.join("; ") + "." },
                "discount_pct": { "type": "number", "minimum": 0, "maximum": 100, "default": 0 },
                "quantity": { "type": "integer", "minimum": 1, "maximum": MOST_UNITS, "default": 1 },
            },
        },
        "facts": { "priced": { "backend": BACKEND, "call": PRICE, "body": wish } },
        "rules": [{
            "name": "within-authority",
            "require": "priced.is_automatic",
            "else": "person",
            "description": "The discount and the size of the deal are within what may be granted at once.",
            "message": "{priced.advice}",
        }],
        "approval": approval,
        "execute": { "backend": BACKEND, "call": ISSUE, "body": "{priced.terms}" },
    });
    entry(QUOTE_TOOL, &tool, node.get("approval").unwrap_or(node))
}

/// Gives the tool the fact `quote`, and the rules that hold a call to its terms.
pub(super) fn require_quote(
    tool: &mut Definition,
    node: &Node,
    pricing: Option<&Pricing>,
    report: &mut Report,
) -> Option<()> {
    let fields = node.fields(&["token", "product", "quantity", "price", "currency"], report);
    let pricing =
        report.keep(pricing.ok_or_else(|| node.mistake("there are no quotes without `pricing`")))?;
    if let Some(once) = tool.fields.get("once_per") {
        report.error(
            once.mistake("a tool with `requires_quote` runs once for each quote, so it has no `once_per`"),
        );
    }
    let token = report.keep(fields.need("token"))?;
    let lookup = json!({ "backend": BACKEND, "call": FIND, "body": { "token": format!("{{{}}}", report.keep(token.words())?) }, "optional": true });
    tool.facts.push(entry("quote", &lookup, token));
    tool.fields.entries.push(entry("once_per", &json!("quote.id"), node));

    let rule = |name: &str, require: String, message: &str, at| {
        entry(name, &json!({ "require": require, "message": message }), at)
    };
    let mut rules = vec![rule(
        "valid-quote",
        "quote != null".into(),
        "This needs the token of a quote from this conversation that is still valid.",
        token,
    )];
    let mut currencies = pricing.products.values().map(|product| product.price.currency);
    let has_choice_of_currency =
        currencies.next().is_some_and(|first| currencies.any(|other| other != first))
            || tool
                .fields
                .get("arguments")
                .is_some_and(|schema| schema.to_json().to_string().to_lowercase().contains("currency"));
    let request = tool.fields.get("execute").map(|execute| execute.to_json().to_string()).unwrap_or_default();
    for term in ["product", "quantity", "price", "currency"] {
        let is_sent = request.contains(&format!("{{quote.{term}}}"));
        let (require, at) = match (fields.get(term), term) {
            (Some(own), "price" | "quantity") => {
                (format!("double({}) == double(quote.{term})", report.keep(own.words())?), own)
            }
            (Some(own), _) => (format!("({}) == quote.{term}", report.keep(own.words())?), own),
            (None, _) if !is_sent && (term != "currency" || has_choice_of_currency) => {
                let help = format!(
                    "name the argument, as in `{term}: args.{term}`, or send `{{quote.{term}}}` in `execute`"
                );
                report.error(node.mistake(format!("nothing holds a call to the quote's {term}")).help(help));
                continue;
            }
            (None, _) => continue,
        };
        rules.push(rule(&format!("quoted-{term}"), require, &format!("The {term} must be the quote's."), at));
    }
    // Before the tool's own, which may read the quote.
    tool.rules.splice(..0, rules);
    Some(())
}
