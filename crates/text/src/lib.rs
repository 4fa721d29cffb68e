//! The guards on free text. They are detectors, with error rates: no promise of the gateway rests on them.
//!
//! Nothing here performs I/O or reads a clock. What belongs to one language is data, in `languages/`.

mod arithmetic;
mod canary;
mod figures;
mod lexicon;
mod manifest;
mod message;
mod numbers;
mod plain;
mod release;
mod reply;
mod sentence;
mod sources;
mod tokens;

pub use canary::Canaries;
pub use figures::{Figure, Unit, figures_in};
pub use lexicon::{Language, language_codes, language_of};
pub use manifest::{HumanTopics, read_manifest};
pub use message::{INTENTS, OTHER, OVERRIDE, is_override};
pub use plain::readable;
pub use release::Release;
pub use reply::{Check, Guard, Judgement, Offer};
pub use sources::{Role, Source, Topics};
