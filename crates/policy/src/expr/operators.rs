use std::cmp::Ordering;
use std::mem::discriminant;

use cel::common::ast::operators as op;

use super::{Fault, Machine, Val, dates};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Equal,
    Unequal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    Index,
}

impl Binary {
    pub fn from_cel(name: &str) -> Option<Self> {
        Some(match name {
            op::ADD => Self::Add,
            op::SUBSTRACT => Self::Subtract,
            op::MULTIPLY => Self::Multiply,
            op::DIVIDE => Self::Divide,
            op::MODULO => Self::Remainder,
            op::EQUALS => Self::Equal,
            op::NOT_EQUALS => Self::Unequal,
            op::LESS => Self::Less,
            op::LESS_EQUALS => Self::LessOrEqual,
            op::GREATER => Self::Greater,
            op::GREATER_EQUALS => Self::GreaterOrEqual,
            op::IN => Self::In,
            op::INDEX => Self::Index,
            _ => return None,
        })
    }

    pub fn apply(self, machine: &mut Machine<'_>, left: &Val, right: &Val) -> Result<Val, Fault> {
        Ok(match self {
            Self::Equal => equal(machine, left, right)?.into(),
            Self::Unequal => (!equal(machine, left, right)?).into(),
            Self::Less => compare(machine, left, right)?.is_lt().into(),
            Self::LessOrEqual => compare(machine, left, right)?.is_le().into(),
            Self::Greater => compare(machine, left, right)?.is_gt().into(),
            Self::GreaterOrEqual => compare(machine, left, right)?.is_ge().into(),
            Self::In => contains(machine, right, left)?.into(),
            Self::Index => {
                index(machine, left, right)?.ok_or_else(|| Fault::new("there is no such key or index"))?
            }
            _ => self.compute(machine, left, right)?,
        })
    }

    fn compute(self, machine: &mut Machine<'_>, left: &Val, right: &Val) -> Result<Val, Fault> {
        let value = match (self, left, right) {
            (Self::Divide | Self::Remainder, _, Val::Number(by)) if by.is_zero() => {
                return Err(Fault::new("division by zero"));
            }
            (_, Val::Number(a), Val::Number(b)) => match self {
                Self::Add => a.checked_add(*b),
                Self::Subtract => a.checked_sub(*b),
                Self::Multiply => a.checked_mul(*b),
                Self::Divide => a.checked_div(*b),
                _ => a.checked_rem(*b),
            }
            .map(Val::Number),
            (Self::Add, Val::Text(a), Val::Text(b)) => {
                machine.spend_bytes(a.len() + b.len())?;
                Some(format!("{a}{b}").into())
            }
            (Self::Add, Val::List(a), Val::List(b)) => {
                machine.spend(a.len() + b.len())?;
                Some(a.iter().chain(b.iter()).cloned().collect())
            }
            (Self::Add, Val::Span(a), Val::Span(b)) => a.checked_add(*b).map(Val::Span),
            (Self::Subtract, Val::Span(a), Val::Span(b)) => a.checked_sub(*b).map(Val::Span),
            (Self::Multiply, Val::Span(span), times @ Val::Number(_))
            | (Self::Multiply, times @ Val::Number(_), Val::Span(span)) => {
                span.checked_mul(times.as_integer()?).map(Val::Span)
            }
            (Self::Add, time @ (Val::Time(_) | Val::Text(_)), Val::Span(span))
            | (Self::Add, Val::Span(span), time @ (Val::Time(_) | Val::Text(_))) => {
                dates::time(machine, time)?.checked_add(*span).ok().map(Val::Time)
            }
            (Self::Subtract, Val::Time(_) | Val::Text(_), Val::Span(span)) => {
                dates::time(machine, left)?.checked_sub(*span).ok().map(Val::Time)
            }
            (Self::Subtract, Val::Time(_) | Val::Text(_), Val::Time(_) | Val::Text(_)) => {
                Some(Val::Span(dates::time(machine, left)?.duration_since(dates::time(machine, right)?)))
            }
            _ => return Err(mismatch("compute with", left, right)),
        };
        value.ok_or_else(Fault::overflow)
    }
}

fn mismatch(verb: &str, left: &Val, right: &Val) -> Fault {
    Fault(format!("cannot {verb} {} and {}", left.type_name(), right.type_name()))
}

fn equal(machine: &mut Machine<'_>, left: &Val, right: &Val) -> Result<bool, Fault> {
    match (left, right) {
        // Two fields that are both empty are no evidence that they agree. `x == null` does not come here.
        (Val::Null, Val::Null) => Err(Fault::new("both sides are null; test for that with `== null`")),
        (Val::Null, _) | (_, Val::Null) => Ok(false),
        _ if discriminant(left) == discriminant(right) => machine.spend_on(left).map(|()| left == right),
        _ => compare(machine, left, right).map(Ordering::is_eq),
    }
}

pub(super) fn compare(machine: &mut Machine<'_>, left: &Val, right: &Val) -> Result<Ordering, Fault> {
    match (left, right) {
        (Val::Number(a), Val::Number(b)) => Ok(a.cmp(b)),
        (Val::Span(a), Val::Span(b)) => Ok(a.cmp(b)),
        // As text, "2027-01-02T01:00:00+03:00" would come after "2027-01-01T23:00:00Z", and "tomorrow" after both.
        (Val::Text(a), Val::Text(b)) if !dates::is_date(left) && !dates::is_date(right) => {
            machine.spend_bytes(a.len().min(b.len())).map(|()| a.cmp(b))
        }
        (Val::Time(_) | Val::Text(_), Val::Time(_) | Val::Text(_)) => {
            Ok(dates::time(machine, left)?.cmp(&dates::time(machine, right)?))
        }
        _ => Err(mismatch("compare", left, right)),
    }
}

pub(super) fn position(
    machine: &mut Machine<'_>,
    items: &[Val],
    wanted: &Val,
) -> Result<Option<usize>, Fault> {
    for (index, item) in items.iter().enumerate() {
        machine.spend_on(item)?;
        if item == wanted {
            return Ok(Some(index));
        }
    }
    // The number 123 is not among the blocked postcodes ["123"], but saying so would let it through.
    let mut others = items.iter().filter(|item| !matches!(item, Val::Null));
    match others.clone().next() {
        Some(other)
            if *wanted != Val::Null && !others.any(|item| discriminant(item) == discriminant(wanted)) =>
        {
            Err(mismatch("compare", wanted, other))
        }
        _ => Ok(None),
    }
}

pub(super) fn contains(machine: &mut Machine<'_>, collection: &Val, wanted: &Val) -> Result<bool, Fault> {
    match collection {
        Val::List(items) => Ok(position(machine, items, wanted)?.is_some()),
        Val::Map(_) => Ok(index(machine, collection, wanted)?.is_some()),
        other => Err(other.expected("a list or a map")),
    }
}

pub(super) fn index(machine: &mut Machine<'_>, collection: &Val, key: &Val) -> Result<Option<Val>, Fault> {
    machine.spend_on(key)?;
    match collection {
        Val::List(items) => Ok(items.get(key.as_integer::<usize>()?).cloned()),
        Val::Map(map) => Ok(map.get(&key.scalar_text()?).cloned()),
        other => Err(other.expected("a list or a map")),
    }
}
