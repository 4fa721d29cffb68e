//! Tool calls: dispatching, executing and reconciling them, and what people see and do about them.

mod dispatch;
mod evaluate;
mod execute;
mod finishing;
mod host;
mod offers;
mod review;
mod send;
mod watch;

use checkrein_core::ActionId;
use checkrein_core::action::Action;
use checkrein_core::activation::Activation;
use checkrein_core::ledger::Key;
pub use dispatch::ToolCall;
pub use host::{Claim, ClaimRequest, FactsNeeded, HostFacts, HostReport};
pub use review::ActionQuery;
pub(crate) use watch::Watchers;

/// The rows that make up an action's dossier.
fn dossier_keys(id: ActionId) -> Vec<Key> {
    vec![Key::Action(id), Key::Content(id), Key::Approvals(id)]
}

/// The rows that a change to a write is likely to read.
fn keys_around(action: &Action) -> Vec<Key> {
    let mut keys = dossier_keys(action.id);
    keys.extend([Key::Run(action.run), Key::Activation(Activation::ID)]);
    keys.extend(action.marks.resource.map(Key::Resource));
    keys.extend(action.marks.duplicate.map(Key::Mark));
    keys
}
