//! The providers' protocols, as far as they bear on money and on the guards. Nothing here performs I/O or reads a clock.
//!
//! A dialect reads from a request what it may use, and from a reply what it did use. [`Quote`] and [`Bill`] turn
//! either into microdollars, in the same way for all of them. [`Talk`] and [`Censored`] reach the words in each.

mod canned;
mod censor;
mod chat;
mod feature;
mod images;
mod json;
mod judging;
mod measure;
mod messages;
mod meter;
mod openai;
mod quote;
mod request;
mod responses;
mod shapes;
mod sse;
mod talk;
mod tariff;

pub use censor::{Censor, Censored, censor_whole};
pub use feature::Feature;
pub use images::ImageRule;
pub use judging::{Protocol, Question, Reply};
pub use meter::{Bill, Meter};
pub use quote::Quote;
pub use request::{Rejection, Request};
pub use sse::{Events, data as event_data};
pub use talk::{Spoken, Talk};
pub use tariff::{LimitField, Model, Tariff};

/// Whose protocols a provider speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    OpenAi,
    Anthropic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Chat,
    Responses,
    Messages,
}

impl Vendor {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::Anthropic => "anthropic",
        }
    }
}

impl Dialect {
    pub fn vendor(self) -> Vendor {
        if self == Self::Messages { Vendor::Anthropic } else { Vendor::OpenAi }
    }

    /// Below the provider's `/v1`.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Responses => "/responses",
            Self::Messages => "/messages",
        }
    }

    /// Where a request's tokens are counted for free.
    pub fn count_path(self) -> Option<&'static str> {
        match self {
            Self::Chat => None,
            Self::Responses => Some("/responses/input_tokens"),
            Self::Messages => Some("/messages/count_tokens"),
        }
    }
}
