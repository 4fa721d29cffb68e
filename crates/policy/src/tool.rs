//! A tool as it is after loading.

use std::sync::Arc;
use std::time::Duration;

use checkrein_core::action::Effect;
use checkrein_core::caps::Allowance;
use checkrein_core::{Digest, Name, Role, Subject};

use crate::conversation::Figures;
use crate::expr::{Expr, Template, Val};
use crate::request::RequestPlan;
use crate::schema::Schema;

/// The names that every expression sees, in the order of their slots. Facts and `let`s follow them.
pub(crate) const BUILT_IN: [&str; 5] = ["args", "run", "tenant", "now", "settings"];
pub(crate) const ARGS: usize = 0;
pub(crate) const RUN: usize = 1;
pub(crate) const TENANT: usize = 2;
pub(crate) const NOW: usize = 3;
pub(crate) const SETTINGS: usize = 4;

/// How far a tool has been rolled out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// No request of its reaches a real backend.
    Mock,
    /// Its reads are real. Its writes are recorded, and never sent.
    Propose,
    Live,
}

impl Stage {
    pub fn as_str(self) -> &'static str {
        ["mock", "propose", "live"][self as usize]
    }
}

pub struct Tool {
    pub name: Name,
    pub effect: Effect,
    pub stage: Stage,
    /// What its judges go by. `None` unless its calls go to them.
    pub criteria: Option<String>,
    pub is_repeatable: bool,
    /// Whether it calls any MCP tool whose definition is pinned.
    pub has_pins: bool,
    /// The argument that goes through the reply guard.
    pub reply: Option<Name>,
    pub(crate) figures: Vec<Figures>,
    /// One quote serves one call, of whichever tool.
    pub(crate) requires_quote: bool,
    /// What one call costs, in microdollars.
    pub price: Option<u64>,
    /// `scope: tenant`: any customer may use it.
    pub(crate) is_tenant_wide: bool,
    pub(crate) description: String,
    /// A digest of everything that the policy says about the tool.
    pub(crate) definition: Digest,
    pub(crate) arguments: Schema,
    /// The accepted definition of the MCP tool that it calls.
    pub(crate) pinned: Option<serde_json::Value>,
    /// What fills each slot after the built-in ones: a `let`, or `None` for a fact.
    pub(crate) slots: Vec<(Name, Option<Expr>)>,
    /// The facts of one stage depend only on earlier stages.
    pub(crate) stages: Vec<Vec<Fact>>,
    pub(crate) rules: Vec<Rule>,
    /// The rules on trial, which decide nothing.
    pub(crate) shadows: Vec<Rule>,
    pub(crate) rule_names: Arc<[Name]>,
    pub(crate) amount: Option<Amount>,
    pub(crate) resource: Option<Expr>,
    pub(crate) once_per: Option<Expr>,
    pub(crate) approval: Approval,
    pub(crate) exception: Option<Exception>,
    pub(crate) execute: RequestPlan,
    pub(crate) result_owner: Option<FieldPath>,
    pub(crate) identifies: Option<FieldPath>,
    pub(crate) reconcile: Option<Reconcile>,
    pub(crate) facts_time: Duration,
    pub(crate) reads: Reads,
}

/// What the tool's expressions read. The rest is not loaded or built.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reads {
    pub run: bool,
    pub history: bool,
    pub attributes: bool,
    /// Whether `execute` may read `action`.
    pub action: bool,
}

pub(crate) struct Fact {
    pub name: Name,
    pub slot: usize,
    pub request: RequestPlan,
    pub for_each: Option<Expr>,
    pub when: Option<Expr>,
    pub is_optional: bool,
    pub owner: Option<FieldPath>,
    pub schema: Option<Schema>,
}

pub(crate) struct Rule {
    pub name: Name,
    pub require: Expr,
    pub message: Template,
    /// What the model is told beforehand, where the message makes sense only with a call's values in it.
    pub description: Option<String>,
    /// `else: person`.
    pub escalates: bool,
}

pub(crate) struct Amount {
    pub value: Expr,
    pub is_major: bool,
    pub currency: Expr,
}

pub(crate) struct Approval {
    pub role: Role,
    pub count: u32,
    pub by_subject: bool,
    pub expires: Option<Duration>,
    pub show: Vec<Show>,
}

pub(crate) struct Show {
    pub label: String,
    pub value: Expr,
    pub from_model: bool,
}

pub(crate) struct Exception {
    pub when: Expr,
    pub allowance: Allowance,
}

pub(crate) struct Reconcile {
    pub request: RequestPlan,
    /// The condition's source, and the slots that it reads.
    pub when: Option<(String, Vec<usize>)>,
}

/// Field names from the top of a record down. A list on the way stands for each of its items.
pub(crate) struct FieldPath(pub Vec<Name>);

impl FieldPath {
    /// How many records `value` holds, if every one of them names `subject` at this path.
    pub fn count_owned(&self, value: &Val, subject: Option<&Subject>) -> Option<usize> {
        fn walk(path: &[Name], value: &Val, subject: &Subject) -> Option<usize> {
            match (path, value) {
                // At the end of the path, a list is the record's several owners.
                ([], Val::List(owners)) => owners.iter().find_map(|owner| walk(path, owner, subject)),
                ([], Val::Text(_) | Val::Number(_)) => {
                    (value.scalar_text().ok()? == subject.as_str()).then_some(1)
                }
                ([_, ..], Val::List(records)) => {
                    records.iter().map(|record| walk(path, record, subject)).sum()
                }
                ([field, rest @ ..], Val::Map(map)) => walk(rest, map.get(field)?, subject),
                _ => None,
            }
        }
        walk(&self.0, value, subject?)
    }

    pub fn subject_in(&self, record: &Val) -> Option<Subject> {
        let value = self.0.iter().try_fold(record, |value, field| value.as_map().ok()?.get(field))?;
        matches!(value, Val::Text(_) | Val::Number(_)).then(|| value.scalar_text().ok()?.parse().ok())?
    }
}

impl Tool {
    pub fn reads_history(&self) -> bool {
        self.reads.history
    }

    pub fn reads_attributes(&self) -> bool {
        self.reads.attributes
    }

    pub fn identifies(&self) -> bool {
        self.identifies.is_some()
    }

    pub fn checks_result_owner(&self) -> bool {
        self.result_owner.is_some()
    }

    /// Whether MCP clients expect structured content of each result that is not an error.
    pub fn has_output_schema(&self) -> bool {
        self.pinned.as_ref().is_some_and(|pinned| !pinned["outputSchema"].is_null())
    }

    pub fn has_figures(&self) -> bool {
        !self.figures.is_empty()
    }

    pub fn has_facts(&self) -> bool {
        !self.stages.is_empty()
    }

    /// Whether a rule can send a call to a person.
    pub fn escalates(&self) -> bool {
        self.rules.iter().any(|rule| rule.escalates)
    }

    pub(crate) fn is_harmless(&self) -> bool {
        self.effect <= Effect::Draft
    }

    pub(crate) fn only_proposes(&self) -> bool {
        self.stage == Stage::Propose && self.effect != Effect::Read
    }

    pub(crate) fn requests_mut(&mut self) -> impl Iterator<Item = &mut RequestPlan> {
        let facts = self.stages.iter_mut().flatten().map(|fact| &mut fact.request);
        facts
            .chain([&mut self.execute])
            .chain(self.reconcile.iter_mut().map(|reconcile| &mut reconcile.request))
    }

    pub(crate) fn requests(&self) -> impl Iterator<Item = &RequestPlan> {
        let facts = self.stages.iter().flatten().map(|fact| &fact.request);
        facts.chain([&self.execute]).chain(self.reconcile.iter().map(|reconcile| &reconcile.request))
    }
}
