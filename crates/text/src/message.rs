//! Messages that try to give the agent other orders.

use crate::lexicon::{LEXICON, Pattern};
use crate::tokens::{prose, tokens};

pub const OVERRIDE: &str = "role_override";
pub const OTHER: &str = "other";
/// The intents that have built-in examples.
pub const INTENTS: [&str; 5] = ["price_question", "discount_request", "contract_request", OVERRIDE, OTHER];

pub fn is_override(message: &str) -> bool {
    let text = prose(&tokens(message)).replace('\n', ".");
    LEXICON
        .pattern(Pattern::Override)
        .is_match(&LEXICON.pattern(Pattern::NotOverride).replace_all(&text, " ø "))
}
