//! The `stripe` backend, and the requests that tools make of it.

use checkrein_core::action::Method;
use http::HeaderName;
use http::header::AUTHORIZATION;

use super::backend::set_credential;
use super::scope::Scope;
use super::tool::action;
use crate::backend::{Access, Wire};
use crate::expr::{Expr, Shape};
use crate::request::{Body, Mapping, RequestPlan};
use crate::source::{Fields, Node, Report};
use crate::stripe::{ACCOUNT_HEADER, FIND_PAYMENT, FIND_REFUND, HARMLESS_REASONS, Refund};
use crate::tool::Reconcile;

/// The version whose objects the adapter reads.
const API_VERSION: &str = "2026-12-16.endive";
const FLAGS: [&str; 2] = ["refund_application_fee", "reverse_transfer"];
pub(super) const REFUND_KEYS: [&str; 5] = ["backend", "refund", "reason", FLAGS[0], FLAGS[1]];

pub(super) fn blank_access() -> Access {
    let version = (HeaderName::from_static("stripe-version"), API_VERSION.into());
    Access {
        wire: Wire::Stripe,
        url: "https://api.stripe.com".into(),
        headers: vec![version],
        ..Access::default()
    }
}

pub(super) fn overlay(fields: &Fields, access: &mut Access, report: &mut Report) {
    for (key, header, prefix) in
        [("key", AUTHORIZATION, "Bearer "), ("account", HeaderName::from_static(ACCOUNT_HEADER), "")]
    {
        fields.read(key, report, |node| {
            node.words().and_then(|_| set_credential(node, access, header, prefix))
        });
    }
}

pub(super) fn payment_shape() -> Shape {
    let scalars = [
        "id",
        "charge",
        "customer",
        "currency",
        "status",
        "paid_minor",
        "refunded_minor",
        "refundable_minor",
        "disputed",
        "created",
        "description",
    ];
    let fields = scalars
        .map(|name| (name.to_owned(), Shape::Scalar))
        .into_iter()
        .chain([("metadata".into(), Shape::Any)]);
    Shape::Record("field", std::rc::Rc::new(fields.collect()))
}

/// What `refund` stands for.
pub(super) struct Refunding {
    pub execute: RequestPlan,
    pub reconcile: Reconcile,
    pub resource: Expr,
}

impl Scope<'_> {
    pub fn refund(&mut self, fields: &Fields, name: &Node) -> Option<Refunding> {
        let backend = self.backend(fields)?;
        let is_payment = self.stages.iter().flatten().any(|fact| {
            let is_certain = !fact.is_optional && fact.for_each.is_none() && fact.when.is_none();
            fact.name == name.name()
                && is_certain
                && fact.request.backend == backend
                && fact.request.callee() == Some(FIND_PAYMENT)
        });
        if !is_payment || !matches!(self.library.backends[backend].access.wire, Wire::Stripe) {
            let message =
                "`refund` names a fact that always looks up one `payment` on the same `stripe` backend";
            let help =
                "as in `payment: { backend: stripe, payment: \"{args.payment_id}\", owner: customer }`";
            self.report.error(name.mistake(message).help(help));
            return None;
        }
        let (fact, locals) = (name.name(), [action()]);
        let mut constants: Vec<_> = FLAGS
            .iter()
            .filter_map(|flag| {
                Some((*flag, crate::expr::Val::Bool(fields.read(flag, self.report, Node::flag)?)))
            })
            .collect();
        let reason = match fields.get("reason") {
            Some(node) if node.text().is_ok_and(|text| !text.contains('{')) => {
                let reasons = [&HARMLESS_REASONS[..], &["fraudulent"]].concat();
                constants.push((
                    "reason",
                    self.report.keep(node.keyword("reason", &reasons, |word| word))?.into(),
                ));
                None
            }
            Some(node) => Some(self.mapping(node, &locals)?),
            None => None,
        };
        let mut value = |source: String| {
            self.compile(name, &locals, |compiler| compiler.template(&source)).map(Mapping::Text)
        };
        let wanted = vec![
            ("charge".into(), value(format!("{{{fact}.charge}}"))?),
            ("action".into(), value("{action.id}".into())?),
        ];
        let refund = Refund { payment: self.expression(name)?, reason, constants };
        Some(Refunding {
            execute: RequestPlan::fixed(backend, Method::Post, "/v1/refunds", Body::Refund(refund)),
            reconcile: Reconcile {
                request: RequestPlan::fixed(
                    backend,
                    Method::Call,
                    FIND_REFUND,
                    Body::Mapped(Mapping::Map(wanted)),
                ),
                when: None,
            },
            resource: self.compile(name, &[], |compiler| compiler.compile(&format!("{fact}.id")))?.0,
        })
    }
}
