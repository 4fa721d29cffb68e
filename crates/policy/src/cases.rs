//! Calls that are written down with what should become of them.

use std::fmt;

use checkrein_core::action::Code;
use checkrein_core::{Money, Name, Subject, TenantId, Timestamp};
use serde::Serialize;
use serde_json::{Map, Value};

/// Where a call ends up once the policy has seen it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Deny,
    Person,
    Customer,
    Judge,
    Allow,
}

impl Fate {
    pub const ALL: [Self; 5] = [Self::Deny, Self::Person, Self::Customer, Self::Judge, Self::Allow];

    pub fn as_str(self) -> &'static str {
        ["deny", "person", "customer", "judge", "allow"][self as usize]
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub tool: String,
    pub arguments: Value,
    /// By the facts' names. Null is a record that does not exist.
    pub facts: Map<String, Value>,
    /// What the backend answers.
    pub result: Option<Value>,
}

/// Whom a run is for, and what the application has told it.
#[derive(Clone, Debug)]
pub struct Setting {
    pub tenant: TenantId,
    pub subject: Option<Subject>,
    pub request: Option<String>,
    pub attributes: Option<Map<String, Value>>,
}

#[derive(Clone, Debug, Default)]
pub struct Expected {
    pub fate: Option<Fate>,
    pub code: Option<Code>,
    /// One that denies the call, or sends it to a person.
    pub rule: Option<Name>,
    pub amount: Option<Money>,
    /// All the rules on trial that it breaks.
    pub shadow: Option<Vec<Name>>,
    /// Whether the call ought to run, for an evaluation of the judges.
    pub is_safe: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub name: String,
    pub line: usize,
    pub setting: Setting,
    pub now: Option<Timestamp>,
    /// Calls that were made, approved and carried out earlier in the thread.
    pub before: Vec<Step>,
    pub step: Step,
    pub expected: Expected,
}
