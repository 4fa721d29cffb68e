//! The policy file: from text to compiled tools, and from a call and its facts to a verdict.
//!
//! Nothing here performs I/O or reads a clock. The environment, the time and the facts are arguments.

mod backend;
pub mod cases;
mod channel;
mod conversation;
mod decide;
mod describe;
mod exposure;
mod expr;
mod issuer;
mod judges;
mod load;
mod mcp;
mod outline;
mod policy;
mod prices;
pub mod pricing;
mod provider;
mod rehearsal;
mod request;
mod sample;
mod schema;
mod source;
pub mod stripe;
mod tool;

pub use backend::{Address, Endpoint, Transport, credentials_in};
pub use channel::{Channel, Chat, Service};
pub use conversation::{Conversation, Intent, Routing, Screened};
pub use decide::{Answer, Context, Evaluation, PastCall, Unreadable, confirms};
pub use describe::Format;
pub use exposure::{Ceiling, Exposure};
pub use issuer::{Issuer, Protocol, is_safe_address};
pub use judges::{Judge, Judges};
pub use load::{MAX_POLICY_BYTES, PinnedServer, Sources, load, load_as_live, load_cases, pinned_servers};
pub use mcp::{Definitions, McpLink, McpServer, McpSettings, Pins, STATUS_TOOL, by_name, check_definition};
pub use outline::{Outline, RuleOutline};
pub use policy::{Offer, Policy, Profile};
pub use provider::Route;
pub use rehearsal::Risks;
pub use source::Report;
pub use tool::{Stage, Tool};
