use std::sync::Arc;
use std::time::Duration;

use crate::caps::Cap;
use crate::metering::Budgets;
use crate::{Digest, Name, PolicyVersion, Zone};

/// A tenant's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub model_calls: u64,
    pub tool_calls: u64,
    pub active_time: Duration,
    pub run_lifetime: Duration,
    pub budgets: Budgets,
    /// How long a call waits for others to settle.
    pub budget_wait: Duration,
    pub retries: u32,
    pub approval_expires: Duration,
    pub pending: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            model_calls: 8,
            tool_calls: 12,
            active_time: Duration::from_secs(120),
            run_lifetime: Duration::from_hours(24),
            budgets: Budgets::default(),
            budget_wait: Duration::from_secs(10),
            retries: 2,
            approval_expires: Duration::from_mins(15),
            pending: 1000,
        }
    }
}

/// What the policy in force says about one tenant's use of one tool, apart from the tool's rules.
#[derive(Clone, Debug)]
pub struct Terms {
    pub policy: PolicyVersion,
    pub limits: Limits,
    /// Where the tenant's day begins.
    pub zone: Zone,
    /// Changes whenever anything that the policy says about the tool does.
    pub definition: Digest,
    pub backend: Name,
    pub caps: Arc<[Cap]>,
    /// What one call costs, in microdollars.
    pub price: Option<u64>,
    /// How long one attempt may take.
    pub timeout: Duration,
    /// How long all the tool's lookups may take together.
    pub facts_time: Duration,
    /// How long its judges may take together.
    pub judges_time: Duration,
    /// Its calls are recorded, and never sent.
    pub only_proposes: bool,
    pub reads_history: bool,
    /// The policy has `conversation`, so a thread may be with a person.
    pub has_handoffs: bool,
    /// The application carries the call out, through a `client` backend.
    pub is_hosted: bool,
    /// How long the backend remembers an idempotency key, if it does.
    pub key_lifetime: Option<Duration>,
}
