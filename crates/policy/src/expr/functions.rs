//! The functions that expressions can call. `f(a, b)` and `a.f(b)` are the same call.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use checkrein_core::{Currency, Money, Zone};
use rust_decimal::{Decimal, RoundingStrategy};

use super::operators::{compare, contains, index, position};
use super::{Fault, Machine, Val, dates};

type Body = fn(&mut Machine<'_>, &[Val]) -> Result<Val, Fault>;

#[derive(Debug)]
pub(crate) struct Function {
    pub name: &'static str,
    /// For messages, and the source of the arity: a name that ends in `?` may be left out.
    pub parameters: &'static str,
    body: Body,
}

pub(super) const fn function(name: &'static str, parameters: &'static str, body: Body) -> Function {
    Function { name, parameters, body }
}

impl Function {
    pub fn arity(&self) -> RangeInclusive<usize> {
        let most = self.parameters.split(',').count();
        most - self.parameters.matches('?').count()..=most
    }

    pub fn call(&self, machine: &mut Machine<'_>, args: &[Val]) -> Result<Val, Fault> {
        // A function is paid for the top level of what it is given, unless it only picks from that.
        // One that goes deeper, or builds more than it was given, pays for that itself.
        let picks = matches!(self.name, "size" | "get" | "first" | "last");
        for arg in args {
            match arg {
                Val::Text(text) => machine.spend_bytes(text.len())?,
                Val::List(items) if !picks => machine.spend(items.len())?,
                Val::Map(map) if !picks => machine.spend(map.len())?,
                _ => {}
            }
        }
        (self.body)(machine, args).map_err(|fault| Fault(format!("{}: {fault}", self.name)))
    }

    /// Calls it while the policy loads, to find a mistake in constant arguments early.
    pub fn try_on(&self, args: &[Val]) -> Result<Val, Fault> {
        self.call(&mut Machine::new(Vec::new(), None, Zone::UTC), args)
    }
}

pub(crate) const FUNCTIONS: &[&[Function]] = &[NUMBERS, COLLECTIONS, TEXT, dates::FUNCTIONS];

const NUMBERS: &[Function] = &[
    function("int", "value", |_, args| match &args[0] {
        Val::Time(time) => Ok(Val::Number(time.as_second().into())),
        other => Ok(other.to_number()?.trunc().into()),
    }),
    function("double", "value", |_, args| Ok(args[0].to_number()?.into())),
    function("abs", "number", |_, args| Ok(args[0].as_number()?.abs().into())),
    function("floor", "number", |_, args| Ok(args[0].as_number()?.floor().into())),
    function("ceil", "number", |_, args| Ok(args[0].as_number()?.ceil().into())),
    function("round", "number, decimals?", |_, args| {
        let decimals = args.get(1).map_or(Ok(0), Val::as_integer)?;
        Ok(args[0]
            .as_number()?
            .round_dp_with_strategy(decimals, RoundingStrategy::MidpointAwayFromZero)
            .into())
    }),
    function("percent", "number, percentage", |_, args| {
        let product = args[0].as_number()?.checked_mul(args[1].as_number()?).ok_or_else(Fault::overflow)?;
        Ok((product / Decimal::ONE_HUNDRED).into())
    }),
    function("to_minor", "major, currency", |_, args| Ok(to_minor(args)?.into())),
    function("to_major", "minor, currency", |_, args| {
        Ok((args[0].to_number()? / currency(&args[1])?.scale()).into())
    }),
    function("money", "minor, currency", |_, args| money(args[0].to_number()?, &args[1])),
    function("money_major", "major, currency", |_, args| money(to_minor(args)?, &args[1])),
    function("sum", "list", |_, args| sum(args[0].as_list()?)),
    function("min", "list_or_value, value?, value?", |machine, args| extreme(machine, args, false)),
    function("max", "list_or_value, value?, value?", |machine, args| extreme(machine, args, true)),
];

const COLLECTIONS: &[Function] = &[
    function("size", "list_map_or_string", |_, args| match &args[0] {
        Val::Text(text) => Ok(text.chars().count().into()),
        Val::Map(map) => Ok(map.len().into()),
        other => Ok(other.as_list()?.len().into()),
    }),
    function("get", "map_or_list, key, default?", |machine, args| {
        let found = if args[0] == Val::Null { None } else { index(machine, &args[0], &args[1])? };
        Ok(found.filter(|found| *found != Val::Null).or_else(|| args.get(2).cloned()).unwrap_or_default())
    }),
    function("first", "list", |_, args| args[0].as_list()?.first().cloned().ok_or_else(empty)),
    function("last", "list", |_, args| args[0].as_list()?.last().cloned().ok_or_else(empty)),
    function("keys", "map", |_, args| Ok(args[0].as_map()?.keys().map(|key| key.as_str().into()).collect())),
    function("values", "map", |_, args| Ok(args[0].as_map()?.values().cloned().collect())),
    function("indexes", "list", |_, args| Ok((0..args[0].as_list()?.len()).map(Val::from).collect())),
    function("reverse", "list", |_, args| Ok(args[0].as_list()?.iter().rev().cloned().collect())),
    function("sort", "list", |machine, args| sort_by(machine, args[0].as_list()?, args[0].as_list()?)),
    function("slice", "list, start, end", |_, args| {
        let part = args[0].as_list()?.get(args[1].as_integer()?..args[2].as_integer()?);
        Ok(part.ok_or_else(out_of_range)?.iter().cloned().collect())
    }),
    function("flatten", "list_of_lists", |machine, args| {
        let lists = args[0].as_list()?.iter().map(Val::as_list).collect::<Result<Vec<_>, _>>()?;
        machine.spend(lists.iter().map(|list| list.len()).sum())?;
        Ok(lists.into_iter().flatten().cloned().collect())
    }),
    function("zip", "list, list", |_, args| match (args[0].as_list()?, args[1].as_list()?) {
        (left, right) if left.len() != right.len() => Err(Fault::new("the lists differ in length")),
        (left, right) => {
            Ok(left.iter().zip(right).map(|(a, b)| [a.clone(), b.clone()].into_iter().collect()).collect())
        }
    }),
    function("distinct", "list", |machine, args| {
        let (items, mut seen) = (args[0].as_list()?, HashSet::new());
        let keyed = items.iter().zip(identities(machine, items)?);
        Ok(keyed.filter_map(|(item, key)| seen.insert(key).then(|| item.clone())).collect())
    }),
    // These two count repeats: an order with one lamp does not contain two.
    function("contains_all", "list, list", |machine, args| {
        Ok(without(machine, &args[1], &args[0])?.is_empty().into())
    }),
    function("without", "list, list", |machine, args| {
        Ok(Val::List(without(machine, &args[0], &args[1])?.into()))
    }),
    function("contains", "string_list_or_map, value", |machine, args| match &args[0] {
        Val::Text(text) => Ok(text.contains(args[1].as_text()?).into()),
        other => Ok(contains(machine, other, &args[1])?.into()),
    }),
    function("indexOf", "string_or_list, value", |machine, args| {
        let found = match &args[0] {
            Val::Text(text) => text.find(args[1].as_text()?).map(|at| text[..at].chars().count()),
            other => position(machine, other.as_list()?, &args[1])?,
        };
        Ok(found.map_or(Decimal::NEGATIVE_ONE.into(), Val::from))
    }),
];

const TEXT: &[Function] = &[
    function("string", "value", |_, args| Ok(args[0].scalar_text()?.as_str().into())),
    function("startsWith", "string, prefix", |_, args| {
        Ok(args[0].as_text()?.starts_with(args[1].as_text()?).into())
    }),
    function("endsWith", "string, suffix", |_, args| {
        Ok(args[0].as_text()?.ends_with(args[1].as_text()?).into())
    }),
    function("lowerAscii", "string", |_, args| Ok(args[0].as_text()?.to_ascii_lowercase().into())),
    function("upperAscii", "string", |_, args| Ok(args[0].as_text()?.to_ascii_uppercase().into())),
    function("lower", "string", |_, args| Ok(args[0].as_text()?.to_lowercase().into())),
    function("upper", "string", |_, args| Ok(args[0].as_text()?.to_uppercase().into())),
    function("trim", "string", |_, args| Ok(args[0].as_text()?.trim().into())),
    function("split", "string, separator", |machine, args| {
        let parts = args[0].as_text()?.split(args[1].as_text()?);
        parts.map(|part| machine.spend(1).map(|()| part.into())).collect()
    }),
    function("join", "list, separator?", |machine, args| {
        let (items, separator) = (args[0].as_list()?, args.get(1).map_or(Ok(""), Val::as_text)?);
        machine.spend_on(&args[0])?;
        machine.spend_bytes(separator.len().saturating_mul(items.len()))?;
        Ok(items.iter().map(Val::scalar_text).collect::<Result<Vec<_>, _>>()?.join(separator).into())
    }),
    function("replace", "string, old, new", |machine, args| {
        let (text, old, new) = (args[0].as_text()?, args[1].as_text()?, args[2].as_text()?);
        machine.spend_bytes(text.matches(old).count().saturating_mul(new.len()))?;
        Ok(text.replace(old, new).into())
    }),
    function("substring", "string, start, end?", |_, args| {
        let letters: Vec<_> = args[0].as_text()?.chars().collect();
        let range = args[1].as_integer()?..args.get(2).map_or(Ok(letters.len()), Val::as_integer)?;
        Ok(letters.get(range).ok_or_else(out_of_range)?.iter().collect::<String>().into())
    }),
];

fn empty() -> Fault {
    Fault::new("the list is empty")
}

fn out_of_range() -> Fault {
    Fault::new("the range is outside the value")
}

fn currency(code: &Val) -> Result<Currency, Fault> {
    code.as_text()?.parse().map_err(|error| Fault(format!("{error}")))
}

fn to_minor(major_and_code: &[Val]) -> Result<Decimal, Fault> {
    let minor = major_and_code[0].to_number()?.checked_mul(currency(&major_and_code[1])?.scale());
    Ok(minor.ok_or_else(Fault::overflow)?.round_dp_with_strategy(0, RoundingStrategy::MidpointAwayFromZero))
}

fn money(minor: Decimal, code: &Val) -> Result<Val, Fault> {
    let money = Money::from_minor(minor.abs(), currency(code)?).map_err(|error| Fault(error.to_string()))?;
    Ok(format!("{}{money}", if minor < Decimal::ZERO { "-" } else { "" }).into())
}

/// `items`, less one for each of `removed`.
fn without(machine: &mut Machine<'_>, items: &Val, removed: &Val) -> Result<Vec<Val>, Fault> {
    let (items, mut counts) = (items.as_list()?, HashMap::<_, usize>::new());
    for key in identities(machine, removed.as_list()?)? {
        *counts.entry(key).or_default() += 1;
    }
    let mut stays =
        |key: &String| counts.get_mut(key).filter(|left| **left > 0).map(|left| *left -= 1).is_none();
    Ok(items
        .iter()
        .zip(identities(machine, items)?)
        .filter(|(_, key)| stays(key))
        .map(|(item, _)| item.clone())
        .collect())
}

pub(super) fn sum(values: &[Val]) -> Result<Val, Fault> {
    let add = |total: Decimal, value: &Val| total.checked_add(value.as_number()?).ok_or_else(Fault::overflow);
    values.iter().try_fold(Decimal::ZERO, add).map(Val::Number)
}

fn extreme(machine: &mut Machine<'_>, args: &[Val], is_max: bool) -> Result<Val, Fault> {
    let values = if let [list] = args { list.as_list()? } else { args };
    let mut best = values.first().ok_or_else(empty)?;
    for value in values {
        if compare(machine, value, best)?.is_gt() == is_max {
            best = value;
        }
    }
    Ok(best.clone())
}

/// Text that is equal exactly when the values are.
fn identities(machine: &mut Machine<'_>, items: &[Val]) -> Result<Vec<String>, Fault> {
    let identity = |item| {
        machine.spend_on(item)?;
        serde_json::to_string(item).map_err(|_| Fault::overflow())
    };
    items.iter().map(identity).collect()
}

pub(super) fn sort_by(machine: &mut Machine<'_>, items: &[Val], keys: &[Val]) -> Result<Val, Fault> {
    if keys.iter().any(dates::is_date) {
        let times =
            keys.iter().map(|key| dates::time(machine, key).map(Val::Time)).collect::<Result<Vec<_>, _>>()?;
        return sort_by(machine, items, &times);
    }
    // Keys of one type have a total order, which the sort relies on.
    if let Some(first) = keys.first()
        && let Some(other) = keys.iter().find(|key| key.type_name() != first.type_name())
    {
        return Err(other.expected(first.type_name()));
    }
    for key in keys {
        compare(machine, key, key)?;
    }
    machine.spend(keys.len() * keys.len().max(1).ilog2() as usize)?;
    let mut keyed: Vec<_> = keys.iter().zip(items).collect();
    keyed.sort_by(|(a, _), (b, _)| match (a, b) {
        (Val::Number(a), Val::Number(b)) => a.cmp(b),
        (Val::Time(a), Val::Time(b)) => a.cmp(b),
        (Val::Span(a), Val::Span(b)) => a.cmp(b),
        _ => a.as_text().ok().cmp(&b.as_text().ok()),
    });
    Ok(keyed.into_iter().map(|(_, item)| item.clone()).collect())
}
