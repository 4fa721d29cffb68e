use checkrein_core::action::{Code, Layer};
use checkrein_core::{Money, Name};
use checkrein_engine::views::ActionView;
use checkrein_policy::cases::Fate;
use serde::Serialize;

/// What a policy made of a call.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    #[serde(rename = "verdict")]
    pub fate: Fate,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    /// The one that denied it, or those that sent it to a person.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<Money>,
}

/// `layer` is the one that decided a call which was not denied. A tool's stage is no part of its verdict.
pub(crate) fn fate_of(layer: Option<Layer>, was_judged: bool) -> Fate {
    match layer {
        _ if was_judged => Fate::Judge,
        Some(Layer::Person) => Fate::Person,
        Some(Layer::Subject) => Fate::Customer,
        Some(_) => Fate::Allow,
        None => Fate::Deny,
    }
}

impl Outcome {
    pub(crate) fn of(action: &ActionView) -> Self {
        let denial =
            action.reason.as_ref().filter(|_| action.status == checkrein_core::action::Status::Denied);
        let layer = if denial.is_some() { action.if_live } else { action.decided_by };
        let denial = denial.filter(|_| layer.is_none());
        let flags = action.approval.iter().flat_map(|approval| approval.escalated_by.clone());
        Self {
            fate: fate_of(layer, !action.judges.is_empty()),
            code: denial.map(|reason| reason.code),
            rules: denial.and_then(|reason| reason.rule.clone()).into_iter().chain(flags).collect(),
            amount: action.amount,
        }
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.rules.as_slice(), self.code) {
            ([], None) => write!(f, "{}", self.fate),
            ([], Some(code)) => write!(f, "{} ({code})", self.fate),
            (rules, _) => write!(f, "{} ({})", self.fate, rules.join(", ")),
        }
    }
}
