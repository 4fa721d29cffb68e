//! Reading the file so that every value remembers where it stands, and every mistake can point there.

mod fields;
mod quantity;
mod report;
mod yaml;

pub(crate) use fields::Fields;
pub(crate) use quantity::parse_duration;
pub use report::Report;
pub(crate) use report::{Mistake, Span, suggest};
pub(crate) use yaml::{Environment, Kind, Node, parse};
