//! Making up a call that passes a tool's rules, for a drill that has no case to go by.
//!
//! It starts from values that fit the schemas and the fields' names, and changes one at a time for as long as
//! that gets no fewer rules to hold.

use std::collections::BTreeSet;

use checkrein_core::action::Code;
use checkrein_core::{ActionId, Digest, Name, RunId, Subject, ThreadId, Timestamp, json};
use serde_json::{Map, Value, json};

use crate::cases::Step;
use crate::expr::{Expr, Loop};
use crate::rehearsal::put;
use crate::tool::Tool;
use crate::{Answer, Context, Offer};

const TRIES: usize = 6000;
const DEEPEST_SCHEMA: usize = 8;

/// What a tool's expressions read and compare with.
#[derive(Default)]
struct Mentions {
    /// Each begins with its fact's name.
    paths: BTreeSet<Vec<Name>>,
    /// Those that are read of a list's items.
    item_fields: BTreeSet<Name>,
    constants: Vec<Value>,
}

impl Mentions {
    fn path(tool: &Tool, expr: &Expr) -> Option<Vec<Name>> {
        match expr {
            Expr::Slot(slot) => tool
                .stages
                .iter()
                .flatten()
                .find(|fact| fact.slot == *slot)
                .map(|fact| vec![fact.name.clone()]),
            Expr::Field(base, field) | Expr::Has(base, field) => {
                Some([Self::path(tool, base)?, vec![field.clone()]].concat())
            }
            _ => None,
        }
    }

    fn add(&mut self, tool: &Tool, expr: &Expr) {
        if let Some(path) = Self::path(tool, expr) {
            self.paths.insert(path);
            return;
        }
        let inner: Vec<&Expr> = match expr {
            Expr::Literal(value) => return self.constants.extend(serde_json::to_value(value)),
            Expr::Slot(_) | Expr::Local(_) => return,
            Expr::Field(base, field) | Expr::Has(base, field) => {
                self.item_fields.extend(matches!(**base, Expr::Local(_)).then(|| field.clone()));
                vec![base]
            }
            Expr::IsNull(one) | Expr::Not(one) | Expr::Matches(one, _) => vec![one],
            Expr::And(all) | Expr::Or(all) | Expr::List(all) | Expr::Call(_, all) => all.iter().collect(),
            Expr::If(all) => all.iter().collect(),
            Expr::Binary(_, both) => both.iter().collect(),
            Expr::Map(entries) => entries.iter().flat_map(|(key, value)| [key, value]).collect(),
            Expr::Loop(own) => {
                let Loop { over, filter, body, .. } = &**own;
                [over, body].into_iter().chain(filter).collect()
            }
        };
        inner.into_iter().for_each(|expr| self.add(tool, expr));
    }

    fn of(tool: &Tool) -> Self {
        let mut all: Vec<&Expr> = tool.rules.iter().map(|rule| &rule.require).collect();
        all.extend(
            tool.slots
                .iter()
                .filter_map(|(_, expr)| expr.as_ref())
                .chain(&tool.resource)
                .chain(&tool.once_per),
        );
        all.extend(tool.amount.iter().flat_map(|amount| [&amount.value, &amount.currency]));
        all.extend(tool.approval.show.iter().map(|show| &show.value));
        all.extend(tool.requests().flat_map(|request| request.expressions()));
        all.extend(tool.stages.iter().flatten().flat_map(|fact| fact.when.iter().chain(&fact.for_each)));
        let mut mentions = Self::default();
        all.into_iter().for_each(|expr| mentions.add(tool, expr));
        mentions
    }
}

struct Guesser {
    now: Timestamp,
    currency: &'static str,
}

impl Guesser {
    fn by_name(&self, name: &str) -> Value {
        let has = |words: &[&str]| name.to_lowercase().split('_').any(|word| words.contains(&word));
        match () {
            () if has(&["currency"]) => self.currency.into(),
            () if has(&["at", "date", "time", "created"]) => self.now.to_string().into(),
            () if has(&["email", "to"]) => "drill@example.com".into(),
            () if has(&["refunded", "used", "spent", "count"]) => 0.into(),
            () if has(&["amount", "minor", "price", "total", "balance", "paid"]) => 100.into(),
            () => "drill-1".into(),
        }
    }

    fn by_schema(&self, name: &str, schema: &Value, depth: usize) -> Value {
        let given = [&schema["const"], &schema["enum"][0], &schema["examples"][0], &schema["default"]];
        let kind = schema["type"].as_str().or(schema["type"][0].as_str());
        match (given.into_iter().find(|value| !value.is_null()), kind) {
            (Some(value), _) => value.clone(),
            _ if depth > DEEPEST_SCHEMA => Value::Null,
            _ if schema["anyOf"][0].is_object() => self.by_schema(name, &schema["anyOf"][0], depth + 1),
            (_, Some("integer" | "number")) => {
                let usual = self.by_name(name).as_i64().filter(|number| *number > 0).unwrap_or(1);
                usual
                    .min(schema["maximum"].as_i64().unwrap_or(usual))
                    .max(schema["minimum"].as_i64().unwrap_or(i64::MIN))
                    .into()
            }
            (_, Some("boolean")) => false.into(),
            (_, Some("array")) => json!([self.by_schema(name, &schema["items"], depth + 1)]),
            (_, Some("string")) => match schema["format"].as_str() {
                Some("email") => self.by_name("email"),
                Some("date-time") => self.by_name("time"),
                Some("date") => self.now.to_string()[..10].into(),
                Some("uri") => "https://example.com/drill".into(),
                _ => Some(self.by_name(name)).filter(Value::is_string).unwrap_or("1".into()),
            },
            _ if kind.is_none() && schema["properties"].is_null() => self.by_name(name),
            _ => {
                let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
                Value::Object(
                    required
                        .map(|name| {
                            (name.into(), self.by_schema(name, &schema["properties"][name], depth + 1))
                        })
                        .collect(),
                )
            }
        }
    }
}

impl Offer<'_> {
    /// How far a call gets. `usize::MAX` is all the way, with no rule asking for a person.
    fn progress(&self, step: &Step, subject: &Subject, now: Timestamp) -> usize {
        let (Ok(()), Ok(arguments)) = (self.check_arguments(&step.arguments), json::raw(&step.arguments))
        else {
            return 0;
        };
        let run = RunId::new(now, 0);
        let context = Context {
            action: ActionId::new(now, 0),
            run,
            thread: &ThreadId::of_run(run),
            subject: Some(subject),
            attributes: None,
            history: &[],
            is_suspect: false,
            now,
        };
        let mut evaluation = self.evaluate(&context, arguments);
        let mut lookups = || {
            while let Some(calls) = evaluation.lookups()? {
                let answer = |place| {
                    let (fact, item) = evaluation.purpose_of(place)?;
                    let record = step.facts.get(fact)?;
                    Some(Answer::Found(item.map_or(record, |item| &record[item]).to_string()))
                };
                let answers: Vec<_> =
                    (0..calls.len()).map(|place| answer(place).unwrap_or(Answer::Missing)).collect();
                evaluation.supply(&answers)?;
            }
            Ok(())
        };
        let lookups = lookups();
        let (has_facts, rules) = (lookups.is_ok(), &self.tool.rule_names);
        match evaluation.verdict(lookups).plan {
            Ok(plan) => usize::MAX - plan.needs.escalated_by.len(),
            Err(_) if !has_facts => 1,
            Err(denial) => {
                let held =
                    rules.iter().position(|rule| Some(rule) == denial.rule.as_ref()).unwrap_or(rules.len());
                2 + 2 * held + usize::from(denial.code == Code::Rule)
            }
        }
    }

    /// A call of the subject's that no rule denies, with the facts for it.
    pub fn sample(&self, subject: &Subject, now: Timestamp) -> Option<Step> {
        let (tool, mentions) = (self.tool, Mentions::of(self.tool));
        let currency = self.backend().caps.first().map_or("USD", |cap| cap.max.currency.code());
        let guesser = Guesser { now, currency };
        let arguments = guesser.by_schema("", &tool.arguments.json, 0);
        let has_longer = |path: &Vec<Name>| {
            mentions.paths.iter().any(|other| other.len() > path.len() && other.starts_with(path))
        };
        let leaves = mentions.paths.iter().filter(|path| path.len() > 1 && !has_longer(path));
        // The arguments are the record with the empty name.
        let mut values: Vec<_> =
            leaves.map(|path| (path.clone(), guesser.by_name(&path[path.len() - 1]))).collect();
        values.extend(
            arguments
                .as_object()?
                .iter()
                .map(|(name, value)| (vec![Name::default(), name.into()], value.clone())),
        );

        let item: Map<_, _> =
            mentions.item_fields.iter().map(|field| (field.to_string(), guesser.by_name(field))).collect();
        let mut pool = vec![
            json!(0),
            json!(1),
            json!(100),
            json!(10_000),
            json!(true),
            json!(false),
            json!([]),
            json!([item]),
            json!({}),
        ];
        pool.extend([
            json!("drill-2"),
            json!(["drill-1"]),
            json!(subject),
            guesser.by_name("time"),
            guesser.by_name("currency"),
        ]);
        pool.extend(mentions.constants.iter().cloned().chain(values.iter().map(|(_, value)| value.clone())));

        let step = |values: &[(Vec<Name>, Value)]| self.step_of(values, &guesser, subject);
        let mut best = self.progress(&step(&values), subject, now);
        for round in (0..TRIES).take(if values.is_empty() { 0 } else { TRIES }) {
            if best == usize::MAX {
                break;
            }
            let chance =
                usize::from_str_radix(&Digest::of(&round.to_le_bytes()).to_string()[..8], 16).unwrap_or(0);
            let place = chance % values.len();
            // A change that gains nothing is kept only now and then, or it would spoil what later rules need.
            let (was, is_bold) = (
                std::mem::replace(&mut values[place].1, pool[chance / 1024 % pool.len()].clone()),
                round > TRIES / 2,
            );
            match self.progress(&step(&values), subject, now) {
                reached if reached > best || reached == best && is_bold => best = reached,
                _ => values[place].1 = was,
            }
        }
        (best > usize::MAX / 2).then(|| step(&values))
    }

    fn step_of(&self, values: &[(Vec<Name>, Value)], guesser: &Guesser, subject: &Subject) -> Step {
        let facts = || self.tool.stages.iter().flatten();
        let blank = |fact: &crate::tool::Fact| {
            fact.schema.as_ref().map_or(json!({}), |schema| guesser.by_schema("", &schema.json, 0))
        };
        let mut all: Value =
            facts().map(|fact| (fact.name.as_str(), blank(fact))).chain([("", json!({}))]).collect();
        values.iter().for_each(|(path, value)| put(&mut all, path, value.clone()));
        for fact in facts() {
            let record = &mut all[fact.name.as_str()];
            fact.owner.iter().for_each(|owner| put(record, &owner.0, json!(subject)));
            if fact.for_each.is_some() {
                *record = json!([record]);
            }
        }
        let mut facts = all.as_object().cloned().unwrap_or_default();
        Step {
            tool: self.tool.name.to_string(),
            arguments: facts.remove("").unwrap_or_default(),
            facts,
            result: None,
        }
    }
}
