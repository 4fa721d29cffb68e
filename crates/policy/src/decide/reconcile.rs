//! The lookup that tells whether a call took effect. It is frozen at the claim, so it outlives its policy.

use checkrein_core::action::{Denial, Finding, Lookup};
use checkrein_core::json::Raw;
use checkrein_core::{ActionId, Timestamp, Zone};

use super::{Evaluation, unevaluable};
use crate::expr::{Compiler, Machine, Names, Parsed, Shape, Slot, Val};
use crate::source::{Mistake, Span};
use crate::tool::BUILT_IN;

impl Evaluation<'_> {
    pub(super) fn lookup(&mut self) -> Result<Option<Lookup>, Denial> {
        let tool = self.offer.tool;
        let Some(reconcile) = &tool.reconcile else { return Ok(None) };
        let call = self.call(&reconcile.request, &[self.action_val(&self.action.to_string())])?;
        let name_of =
            |slot: usize| BUILT_IN.get(slot).copied().unwrap_or_else(|| &tool.slots[slot - BUILT_IN.len()].0);
        let when = reconcile.when.as_ref().map(|(source, slots)| {
            let values = self.snapshot(slots.iter().map(|slot| (name_of(*slot), *slot)));
            values
                .map(|values| (source.clone(), values))
                .map_err(|fault| unevaluable("`reconcile.when`", &fault))
        });
        let timeout = self.offer.policy.backends[reconcile.request.backend].timeout;
        Ok(Some(Lookup { call, timeout, when: when.transpose()? }))
    }
}

/// What the `body` that a lookup returned with 2xx says about the action. Only positive evidence is `Found`.
pub fn confirms(
    lookup: &Lookup,
    action: (ActionId, &str),
    body: Option<Raw>,
    now: Timestamp,
    zone: &Zone,
) -> Finding {
    let Some(record) = body.as_ref().and_then(|body| serde_json::from_str::<Val>(body.get()).ok()) else {
        return Finding::Unavailable;
    };
    let Some((source, values)) = &lookup.when else {
        return match &record {
            Val::Map(fields) if !fields.is_empty() => Finding::Found(body),
            Val::List(items) if !items.is_empty() => Finding::Found(body),
            Val::Bool(true) => Finding::Found(None),
            Val::Map(_) | Val::List(_) | Val::Null | Val::Bool(false) => Finding::Nothing,
            _ => Finding::Unavailable,
        };
    };
    let action = Val::map([("id", action.0.to_string().into()), ("tool", action.1.into())]);
    // The record may be a list of many customers' things, so it does not become the action's result.
    match evaluate(source, values, &[action, record], now, zone) {
        Some(Val::Bool(true)) => Finding::Found(None),
        Some(Val::Bool(false)) => Finding::Nothing,
        _ => Finding::Unavailable,
    }
}

fn evaluate(source: &str, values: &Raw, locals: &[Val], now: Timestamp, zone: &Zone) -> Option<Val> {
    let values: Val = serde_json::from_str(values.get()).ok()?;
    let values = values.as_map().ok()?;
    let mut names =
        Frozen { names: values.keys().map(|name| name.as_str()).collect(), parsed: Parsed::default() };
    let bound = ["action", "record"].map(|name| (name.to_owned(), Shape::Any)).into();
    let (expr, _) = Compiler { names: &mut names, span: &(0..0), locals: bound }.compile(source).ok()?;
    let slots = values.values().cloned().map(Slot::Ready).collect();
    Machine::new(slots, Some(now.into()), zone.clone()).run(&expr, locals).ok()
}

struct Frozen<'a> {
    names: Vec<&'a str>,
    parsed: Parsed,
}

impl Names for Frozen<'_> {
    fn resolve(&mut self, name: &str, _: Option<&str>, span: &Span) -> Result<(usize, Shape), Mistake> {
        let slot = self.names.iter().position(|known| *known == name);
        slot.map(|slot| (slot, Shape::Any)).ok_or_else(|| Mistake::unknown(span, "name", name, []))
    }

    fn parsed(&mut self) -> &mut Parsed {
        &mut self.parsed
    }
}
