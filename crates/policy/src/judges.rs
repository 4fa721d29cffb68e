//! The models that decide reversible calls.

use std::time::Duration;

use checkrein_core::action::{Layer, Thresholds};
use checkrein_dialects::{Model, Protocol};

use crate::{Policy, Route};

#[derive(Default)]
pub struct Judges {
    /// The small one first.
    pub bench: Vec<Judge>,
    pub thresholds: Thresholds,
}

pub struct Judge {
    pub layer: Layer,
    pub protocol: Protocol,
    /// As the policy spells it, which may pin a version that the price table takes for its family.
    pub model_name: String,
    /// How long its answer is waited for.
    pub timeout: Duration,
    pub output_tokens: u64,
    pub(crate) model: Model,
    pub(crate) provider: usize,
}

impl Judges {
    /// The longest that they can take together.
    pub(crate) fn time(&self) -> Duration {
        self.bench.iter().map(|judge| judge.timeout).sum()
    }
}

impl Policy {
    pub fn route_of<'p>(&'p self, judge: &'p Judge) -> Route<'p> {
        self.via(judge.provider, &judge.model)
    }
}
