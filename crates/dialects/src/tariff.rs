//! What the policy says about a model and its provider.

use std::collections::BTreeMap;

use checkrein_core::Name;
use checkrein_core::metering::Price;

use crate::{Feature, ImageRule};

#[derive(Clone, Debug)]
pub struct Model {
    pub name: Name,
    pub price: Price,
    pub context_window: Option<u64>,
    /// The output limit for a request that has none.
    pub output_tokens: u64,
    pub images: ImageRule,
    /// It searches the web whether or not the request says so.
    pub always_searches: bool,
}

checkrein_core::keywords! {
    /// The Chat Completions field that a server obeys.
    #[derive(Default)]
    LimitField {
        #[default]
        MaxCompletionTokens = "max_completion_tokens",
        MaxTokens = "max_tokens",
    }
}

/// A provider's terms, for all its models.
#[derive(Clone, Debug, Default)]
pub struct Tariff {
    pub provider: Name,
    /// Microdollars, for each feature that is allowed.
    pub reserves: BTreeMap<Feature, u64>,
    /// A request that names no tier and no region is known to cost the standard rates.
    pub is_standard_by_default: bool,
    pub limit_field: LimitField,
}
