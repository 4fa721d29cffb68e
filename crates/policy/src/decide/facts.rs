//! The lookups that the gateway itself makes, a stage at a time.

use std::collections::HashMap;

use checkrein_core::action::{Call, Code, Denial, Layer};
use checkrein_core::json::Raw;

use super::{Evaluation, unevaluable};
use crate::expr::{Slot, Val};
use crate::tool::Fact;

/// The longest list that one fact may fan out over.
const MOST_LOOKUPS_PER_FACT: usize = 100;

/// What a backend said to a lookup.
#[derive(Clone, Debug)]
pub enum Answer<B> {
    Found(B),
    /// 404 or 410.
    Missing,
    /// An MCP tool's error, which may or may not mean that the record is missing.
    Error,
    /// The text says why, and holds nothing that the backend sent.
    Unavailable(String),
}

#[derive(Default)]
pub(super) struct Progress {
    /// How many stages have been answered.
    done: usize,
    /// Whether an owner check has passed on something. One that was skipped, or met an empty list, proves nothing.
    pub is_tied: bool,
    /// For each fact of the current stage, which of the lookups it takes. `None` if its `when` is false.
    asked: Vec<Option<Vec<usize>>>,
}

pub(super) fn no_subject() -> Denial {
    let message = "No customer has been identified in this conversation, so no record can be theirs.";
    Denial::new(Code::NotFound, Layer::Facts, message)
}

fn unavailable(fact: &Fact, why: &str) -> Denial {
    Denial::new(
        Code::FactsUnavailable,
        Layer::Facts,
        format!("The gateway could not look up `{}`: {why}.", fact.name),
    )
}

impl Evaluation<'_> {
    /// The lookups to make next, which are independent of each other. `None` once all facts are in.
    pub fn lookups(&mut self) -> Result<Option<Vec<Call>>, Denial> {
        let tool = self.offer.tool;
        let Some(stage) = tool.stages.get(self.facts.done) else { return Ok(None) };
        let (mut calls, mut known) = (Vec::new(), HashMap::new());
        let action = self.action_val("");
        self.facts.asked.clear();
        for fact in stage {
            let Some(items) = self.items_of(fact)? else {
                self.facts.asked.push(None);
                continue;
            };
            let mut indexes = Vec::new();
            for item in items {
                let call = self.call(&fact.request, &[action.clone(), item])?;
                let body = call.request.body.as_ref().map(|body| body.get().to_owned());
                let key = (call.backend.clone(), call.request.method, call.request.path.clone(), body);
                indexes.push(*known.entry(key).or_insert_with(|| {
                    calls.push(call);
                    calls.len() - 1
                }));
            }
            self.facts.asked.push(Some(indexes));
        }
        Ok(Some(calls))
    }

    /// The fact that one of the last [`lookups`](Self::lookups) is for, and which item of it if it is a list.
    pub fn purpose_of(&self, lookup: usize) -> Option<(&str, Option<usize>)> {
        self.offer.tool.stages.get(self.facts.done)?.iter().zip(&self.facts.asked).find_map(
            |(fact, indexes)| {
                let item = indexes.as_ref()?.iter().position(|index| *index == lookup)?;
                Some((fact.name.as_str(), fact.for_each.as_ref().map(|_| item)))
            },
        )
    }

    /// One item for each lookup that the fact needs, or `None` if it is not to be looked up.
    fn items_of(&mut self, fact: &Fact) -> Result<Option<Vec<Val>>, Denial> {
        let failed = |fault| unevaluable(&format!("the fact `{}`", fact.name), &fault);
        if fact.owner.is_some() && self.subject.is_none() {
            return Err(no_subject());
        }
        if let Some(when) = &fact.when
            && !self.machine.run(when, &[]).and_then(|holds| holds.as_bool()).map_err(failed)?
        {
            return Ok(None);
        }
        let Some(for_each) = &fact.for_each else { return Ok(Some(vec![Val::Null])) };
        let list = self.machine.run(for_each, &[]).map_err(failed)?;
        match list.as_list().map_err(failed)? {
            items if items.len() > MOST_LOOKUPS_PER_FACT => {
                let message =
                    format!("`{}` can look up at most {MOST_LOOKUPS_PER_FACT} items in one call.", fact.name);
                Err(Denial::new(Code::Limit, Layer::Facts, message))
            }
            items => Ok(Some(items.to_vec())),
        }
    }

    /// Takes the answers to the last [`lookups`](Self::lookups), in their order.
    pub fn supply(&mut self, answers: &[Answer<impl AsRef<[u8]>>]) -> Result<(), Denial> {
        let tool = self.offer.tool;
        let Some(stage) = tool.stages.get(self.facts.done) else { return Ok(()) };
        let mut refusals = Vec::new();
        for (fact, indexes) in stage.iter().zip(std::mem::take(&mut self.facts.asked)) {
            let mut records = Vec::new();
            for index in indexes.iter().flatten() {
                let answer = answers.get(*index).ok_or_else(|| unavailable(fact, "no answer"));
                match answer.and_then(|answer| self.admit(fact, answer)) {
                    Ok((record, is_tied)) => {
                        self.facts.is_tied |= is_tied;
                        records.push(record);
                    }
                    Err(denial) => refusals.push((fact.owner.is_none(), denial)),
                }
            }
            let value = match (&fact.for_each, indexes) {
                (Some(_), Some(_)) => records.into_iter().collect(),
                _ => records.pop().unwrap_or_default(),
            };
            self.machine.slots[fact.slot] = Slot::Ready(value);
        }
        // An owner check speaks first: how other lookups went could tell a stranger's record from a missing one.
        if let Some((_, denial)) = refusals.into_iter().min_by_key(|(is_unowned, _)| *is_unowned) {
            return Err(denial);
        }
        self.facts.done += 1;
        Ok(())
    }

    /// The record, and whether it shows that the call is about nobody but the subject.
    fn admit(&self, fact: &Fact, answer: &Answer<impl AsRef<[u8]>>) -> Result<(Val, bool), Denial> {
        // A record that leads to an owner check must not be told apart from a stranger's either.
        let mut later = self.offer.tool.stages.iter().skip(self.facts.done + 1).flatten();
        let is_private = fact.owner.is_some() || later.any(|fact| fact.owner.is_some());
        let record = match answer {
            Answer::Found(body) => serde_json::from_slice(body.as_ref())
                .map_err(|_| unavailable(fact, "the answer is not valid JSON"))?,
            Answer::Missing => Val::Null,
            Answer::Error if is_private => return Err(Denial::not_found()),
            Answer::Error => return Err(unavailable(fact, "the tool reported an error")),
            Answer::Unavailable(why) => return Err(unavailable(fact, why)),
        };
        // Some MCP servers write a list as a block for each item, and only the schema tells that one block is a list.
        let is_list = fact.request.callee().is_some()
            && fact.schema.as_ref().is_some_and(|schema| schema.json["type"] == "array");
        let record = match record {
            Val::Null if is_list && matches!(answer, Answer::Found(_)) => std::iter::empty().collect(),
            Val::Null | Val::List(_) => record,
            item if is_list => [item].into_iter().collect(),
            record => record,
        };
        if record == Val::Null {
            return match (fact.is_optional, is_private) {
                (true, _) => Ok((Val::Null, fact.owner.is_some())),
                (false, true) => Err(Denial::not_found()),
                (false, false) => {
                    Err(Denial::new(Code::NotFound, Layer::Facts, format!("`{}` was not found.", fact.name)))
                }
            };
        }
        let is_tied = match &fact.owner {
            Some(owner) => {
                owner.count_owned(&record, self.subject.as_ref()).ok_or_else(Denial::not_found)? > 0
            }
            None => false,
        };
        let fault = fact
            .schema
            .as_ref()
            .and_then(|schema| schema.fault(&serde_json::to_value(&record).unwrap_or_default()));
        fault.map_or(Ok((record, is_tied)), |fault| {
            Err(unavailable(fact, &format!("the answer does not fit its schema: {fault}")))
        })
    }

    /// The facts of the stages that were answered in full. Someone else's record is never among them.
    pub(super) fn fetched_facts(&mut self) -> Option<Raw> {
        let stages = self.offer.tool.stages.get(..self.facts.done).filter(|stages| !stages.is_empty())?;
        self.snapshot(stages.iter().flatten().map(|fact| (fact.name.as_str(), fact.slot))).ok()
    }
}
