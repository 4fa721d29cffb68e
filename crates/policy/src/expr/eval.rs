//! Evaluation under a cost limit.

use std::sync::Arc;

use checkrein_core::Zone;

use super::compile::{Fold, Loop};
use super::value::Map;
use super::{Expr, Fault, Val, functions};

/// Steps for everything that one call evaluates. A step is a node, a list item, or 32 bytes of text.
const FUEL: usize = 2_000_000;
const BYTES_PER_STEP: usize = 32;
const MAX_VALUE_DEPTH: usize = 200;

#[derive(Clone, Debug)]
pub(crate) enum Slot<'p> {
    Ready(Val),
    /// A `let`, computed when it is first read. One that is never read cannot fail the call.
    Deferred(&'p str, &'p Expr),
    /// Part of a call, when a tool is only being described.
    Unknown,
}

#[derive(Clone)]
pub(crate) struct Machine<'p> {
    pub slots: Vec<Slot<'p>>,
    now: Option<jiff::Timestamp>,
    /// The zone of a date that is written without one.
    pub zone: Zone,
    locals: Vec<Val>,
    fuel: usize,
}

fn no_call() -> Fault {
    Fault::new("this has a value only during a call")
}

impl<'p> Machine<'p> {
    pub fn new(slots: Vec<Slot<'p>>, now: Option<jiff::Timestamp>, zone: Zone) -> Self {
        Self { slots, now, zone, locals: Vec::new(), fuel: FUEL }
    }

    /// `locals` are the values of the variables that the expression was compiled with.
    pub fn run(&mut self, expr: &Expr, locals: &[Val]) -> Result<Val, Fault> {
        let outer = std::mem::replace(&mut self.locals, locals.to_vec());
        let value = self.eval(expr);
        self.locals = outer;
        value
    }

    pub fn now(&self) -> Result<Val, Fault> {
        self.now.map(Val::Time).ok_or_else(no_call)
    }

    /// True if that is another time than before.
    pub fn set_now(&mut self, now: jiff::Timestamp) -> bool {
        self.now.replace(now) != Some(now)
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), Fault> {
        let left = self.fuel.checked_sub(steps);
        self.fuel = left.unwrap_or(0);
        left.map(drop).ok_or_else(|| Fault::new("the evaluation passed its cost limit"))
    }

    pub fn spend_bytes(&mut self, bytes: usize) -> Result<(), Fault> {
        self.spend(1 + bytes / BYTES_PER_STEP)
    }

    /// Pays for walking all of `value`. Parts that it shares count each time they appear.
    pub fn spend_on(&mut self, value: &Val) -> Result<(), Fault> {
        self.walk(value, 0)
    }

    fn walk(&mut self, value: &Val, depth: usize) -> Result<(), Fault> {
        self.spend(if depth > MAX_VALUE_DEPTH { usize::MAX } else { 1 })?;
        match value {
            Val::Text(text) => self.spend(text.len() / BYTES_PER_STEP),
            Val::List(items) => items.iter().try_for_each(|item| self.walk(item, depth + 1)),
            Val::Map(map) => map.iter().try_for_each(|(key, item)| {
                self.spend(key.len() / BYTES_PER_STEP)?;
                self.walk(item, depth + 1)
            }),
            _ => Ok(()),
        }
    }

    pub fn slot(&mut self, index: usize) -> Result<Val, Fault> {
        match self.slots[index] {
            Slot::Ready(ref value) => Ok(value.clone()),
            Slot::Unknown => Err(no_call()),
            Slot::Deferred(name, expr) => {
                let value = self.run(expr, &[]).map_err(|fault| Fault(format!("in `{name}`: {fault}")))?;
                self.slots[index] = Slot::Ready(value.clone());
                Ok(value)
            }
        }
    }

    fn holds(&mut self, expr: &Expr) -> Result<bool, Fault> {
        self.eval(expr)?.as_bool()
    }

    /// Stops at the first term that is `decisive`. An error before that is an error: nothing absorbs one.
    fn any_is(&mut self, decisive: bool, terms: &[Expr]) -> Result<bool, Fault> {
        for term in terms {
            if self.holds(term)? == decisive {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn eval(&mut self, expr: &Expr) -> Result<Val, Fault> {
        self.spend(1)?;
        Ok(match expr {
            Expr::Literal(value) => value.clone(),
            Expr::Slot(index) => self.slot(*index)?,
            Expr::Local(index) => self.locals[*index].clone(),
            Expr::Field(base, name) => match self.eval(base)? {
                Val::Map(map) => map
                    .get(name)
                    .cloned()
                    .ok_or_else(|| Fault(format!("there is no field `{name}` (`has` tests for one)")))?,
                other => return Err(Fault(format!("{} has no field `{name}`", other.type_name()))),
            },
            Expr::Has(base, name) => match self.eval(base)? {
                Val::Null => false.into(),
                other => other.as_map()?.contains_key(name).into(),
            },
            Expr::IsNull(operand) => matches!(self.eval(operand)?, Val::Null).into(),
            Expr::Not(operand) => (!self.holds(operand)?).into(),
            Expr::And(terms) => (!self.any_is(false, terms)?).into(),
            Expr::Or(terms) => self.any_is(true, terms)?.into(),
            Expr::If(parts) => {
                let branch = if self.holds(&parts[0])? { &parts[1] } else { &parts[2] };
                self.eval(branch)?
            }
            Expr::Binary(binary, operands) => {
                let (left, right) = (self.eval(&operands[0])?, self.eval(&operands[1])?);
                binary.apply(self, &left, &right)?
            }
            Expr::List(items) => items.iter().map(|item| self.eval(item)).collect::<Result<_, _>>()?,
            Expr::Map(entries) => {
                let mut map = Map::new();
                for (key, value) in entries {
                    let key = self.eval(key)?.scalar_text()?;
                    self.spend_bytes(key.len())?;
                    map.insert(key, self.eval(value)?);
                }
                Val::Map(Arc::new(map))
            }
            Expr::Call(function, args) => {
                let args = args.iter().map(|arg| self.eval(arg)).collect::<Result<Vec<_>, _>>()?;
                function.call(self, &args)?
            }
            Expr::Matches(text, pattern) => {
                let text = self.eval(text)?;
                self.spend_on(&text)?;
                pattern.is_match(text.as_text()?).into()
            }
            Expr::Loop(each) => self.fold(each)?,
        })
    }

    fn fold(&mut self, each: &Loop) -> Result<Val, Fault> {
        let over = self.eval(&each.over)?;
        // As in CEL, a single variable over a map is its key.
        let pairs: Box<dyn Iterator<Item = (Val, Val)>> = match &over {
            Val::Map(map) if each.is_indexed => {
                Box::new(map.iter().map(|(key, item)| (key.as_str().into(), item.clone())))
            }
            Val::Map(map) => Box::new(map.keys().map(|key| (Val::Null, key.as_str().into()))),
            other => Box::new(
                other.as_list()?.iter().enumerate().map(|(index, item)| (index.into(), item.clone())),
            ),
        };
        let (outer, mut items, mut values) = (self.locals.len(), Vec::new(), Vec::new());
        for (index, item) in pairs {
            self.locals.extend(each.is_indexed.then_some(index));
            self.locals.push(item.clone());
            let is_kept = each.filter.as_ref().map_or(Ok(true), |filter| self.holds(filter))?;
            let value = is_kept.then(|| self.eval(&each.body)).transpose()?;
            self.locals.truncate(outer);
            let Some(value) = value else { continue };
            match each.fold {
                Fold::Map | Fold::Sum => values.push(value),
                Fold::SortBy => {
                    items.push(item);
                    values.push(value);
                }
                Fold::All if !value.as_bool()? => return Ok(false.into()),
                Fold::All => {}
                _ if !value.as_bool()? => {}
                Fold::Exists => return Ok(true.into()),
                Fold::Find => return Ok(item),
                Fold::ExistsOne | Fold::Count | Fold::Filter => items.push(item),
            }
        }
        Ok(match each.fold {
            Fold::All => true.into(),
            Fold::Exists => false.into(),
            Fold::Find => Val::Null,
            Fold::ExistsOne => (items.len() == 1).into(),
            Fold::Count => items.len().into(),
            Fold::Filter => Val::List(items.into()),
            Fold::Map => Val::List(values.into()),
            Fold::Sum => functions::sum(&values)?,
            Fold::SortBy => functions::sort_by(self, &items, &values)?,
        })
    }
}
