//! Messages that try to give the agent other orders.

use crate::lexicon::{LEXICON, Pattern};
use crate::tokens::{prose, tokens};

pub fn is_override(message: &str) -> bool {
    let text = prose(&tokens(message)).replace('\n', ".");
    LEXICON
        .pattern(Pattern::Override)
        .is_match(&LEXICON.pattern(Pattern::NotOverride).replace_all(&text, " ø "))
}
