//! A client's request, and what every dialect reads out of it.

use checkrein_core::metering::Tier;
use serde_json::Value;

use crate::json::{Json, Lenient, repeated_key};
use crate::measure::Measure;
use crate::{Dialect, Feature, Model, Quote, Tariff, chat, messages, responses};

const LONGEST_NAME: usize = 256;

/// Why a request is not sent. The message may quote the request, so it is for the client alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub code: &'static str,
    pub message: String,
    /// The field at fault.
    pub param: Option<&'static str>,
}

impl Rejection {
    fn malformed(message: String) -> Self {
        Self { code: "invalid_request", message, param: None }
    }

    pub(crate) fn invalid(field: &'static str, expected: &str) -> Self {
        Self { param: Some(field), ..Self::malformed(format!("`{field}` must be {expected}.")) }
    }

    pub(crate) fn unpriced_tier(field: &'static str, tier: &str) -> Self {
        let message = format!(
            "`{field}: {tier:.64}` has no price for this model. Tiers are priced under the policy key \
             `models.<name>.price.tiers`."
        );
        Self { code: "unpriced_tier", message, param: Some(field) }
    }
}

/// What a request may use, in the same terms for every dialect.
pub(crate) struct Demand {
    pub measure: Measure,
    pub limit: Option<u64>,
    /// The fields that hold the limit. The first must have it; the rest must not exceed it.
    pub limit_fields: Vec<&'static str>,
    /// The first field lacks the limit, though another has it.
    pub is_limit_misplaced: bool,
    pub choices: u64,
    /// Output that may be billed beyond the limit.
    pub extra_output: u64,
    /// With the field and the word that name it. `None` leaves it to the account's settings.
    pub tier: Option<(Tier, &'static str, String)>,
    /// Whether it runs in a region that costs a tenth more. `None` leaves it to the account's settings.
    pub is_regional: Option<bool>,
    /// A `thinking` whose budget has to stay below the limit.
    pub thinking: Option<Value>,
    /// `stream_options` as they must be for a stream to report its usage, where the client's are not.
    pub stream_options: Option<Value>,
}

impl Demand {
    pub fn new(measure: Measure, limit_field: &'static str, limit: Option<u64>) -> Self {
        Self {
            measure,
            limit,
            limit_fields: vec![limit_field],
            is_limit_misplaced: false,
            choices: 1,
            extra_output: 0,
            tier: None,
            is_regional: Some(false),
            thinking: None,
            stream_options: None,
        }
    }
}

/// How a top-level field bears on the cost.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Content,
    Tools,
    Unbounded(Feature),
    /// The dialect reads it itself.
    Setting,
}

pub struct Request<'a> {
    pub(crate) dialect: Dialect,
    body: Json<'a>,
}

impl<'a> Request<'a> {
    pub fn parse(dialect: Dialect, body: &'a [u8]) -> Result<Self, Rejection> {
        let not_json = |error: &dyn std::fmt::Display| {
            let cause = error.to_string().replace("recursion limit exceeded", "it is nested 128 levels deep");
            Rejection::malformed(format!("The body cannot be read as JSON: {cause}."))
        };
        let text = simdutf8::compat::from_utf8(body).map_err(|error| not_json(&error))?;
        let body: Json<'a> = serde_json::from_str(text).map_err(|error| not_json(&error))?;
        if !body.is_object() {
            return Err(Rejection::malformed("The body must be a JSON object.".into()));
        }
        if let Some(key) = repeated_key(&body) {
            return Err(Rejection::malformed(format!("The body has the duplicate key `{key:.64}`.")));
        }
        let request = Self { dialect, body };
        if !(1..=LONGEST_NAME).contains(&request.model().len()) {
            return Err(Rejection::invalid("model", "the name of a model, in at most 256 bytes"));
        }
        request.flag("stream")?;
        Ok(request)
    }

    pub fn model(&self) -> &str {
        self.body.word("model").unwrap_or_default()
    }

    /// The most that it can cost, and how to send it.
    pub fn quote(&self, model: &Model, tariff: &Tariff) -> Result<Quote, Rejection> {
        let mut measure = Measure::new(model.images);
        if model.always_searches {
            measure.note(Feature::WebSearch, &model.name);
        }
        let demand = match self.dialect {
            Dialect::Chat => chat::demand(self, measure, tariff.limit_field),
            Dialect::Responses => responses::demand(self, measure),
            Dialect::Messages => messages::demand(self, measure),
        };
        Quote::new(self.dialect, demand?, model, tariff)
    }

    pub(crate) fn at(&self, field: &str) -> &Json<'a> {
        self.body.at(field)
    }

    /// Measures every field. One that `parts` does not list may reach the model as JSON, for all we know.
    pub(crate) fn measure(
        &self,
        parts: &[(&'static str, Part)],
        measure: &mut Measure,
    ) -> Result<(), Rejection> {
        let part_of = |key: &str| parts.iter().find(|(field, _)| *field == key);
        for (key, value) in self.body.iter_object().into_iter().flatten() {
            match part_of(key) {
                Some((_, Part::Content)) => measure.content(value),
                Some((field, Part::Tools)) => measure.tools(self.objects(field)?),
                Some((field, Part::Unbounded(feature))) if value.is_set() => {
                    measure.note(*feature, field);
                    measure.data(value);
                }
                Some(_) => measure.data(value),
                // Servers written in Go match keys in any letter case, and would obey a field that we did not read.
                None => match part_of(&key.to_uppercase().to_lowercase()) {
                    Some((field, _)) => return Err(Rejection::invalid(field, "spelt in lower case")),
                    None => measure.data(value),
                },
            }
        }
        Ok(())
    }

    /// An optional field, which `read` must accept unless it is null.
    fn optional<'s, T>(
        &'s self,
        field: &'static str,
        expected: &str,
        read: impl FnOnce(&'s Json<'a>) -> Option<T>,
    ) -> Result<Option<T>, Rejection> {
        match self.at(field) {
            Json::Null => Ok(None),
            value => read(value).map(Some).ok_or_else(|| Rejection::invalid(field, expected)),
        }
    }

    pub(crate) fn flag(&self, field: &'static str) -> Result<bool, Rejection> {
        Ok(self.optional(field, "true or false", Json::as_bool)?.unwrap_or(false))
    }

    pub(crate) fn word(&self, field: &'static str) -> Result<Option<&str>, Rejection> {
        self.optional(field, "a string", Json::as_str)
    }

    pub(crate) fn positive(&self, field: &'static str) -> Result<Option<u64>, Rejection> {
        self.optional(field, "a whole number from 1", |value| value.whole().filter(|number| *number > 0))
    }

    pub(crate) fn whole(&self, field: &'static str) -> Result<Option<u64>, Rejection> {
        self.optional(field, "a whole number from 0", Json::whole)
    }

    pub(crate) fn object(&self, field: &'static str) -> Result<&Json<'a>, Rejection> {
        self.optional(field, "an object", Json::as_object).map(|_| self.at(field))
    }

    pub(crate) fn objects(&self, field: &'static str) -> Result<&Json<'a>, Rejection> {
        let are_objects = |value: &Json<'_>| value.as_array()?.iter().all(Json::is_object).then_some(());
        self.optional(field, "a list of objects", are_objects).map(|_| self.at(field))
    }

    /// Checks `messages`, as Chat Completions and Messages have them.
    pub(crate) fn check_messages(&self) -> Result<(), Rejection> {
        let is_message = |message: &Json<'_>| {
            let content = message.at("content");
            message.word("role").is_some()
                && (content.is_null()
                    || content.is_string()
                    || content.as_array().is_some_and(|parts| parts.iter().all(Json::is_object)))
        };
        match self.at("messages").items() {
            all @ [_, ..] if all.iter().all(is_message) => Ok(()),
            _ => Err(Rejection::invalid(
                "messages",
                "a list of one or more objects, each with a `role`, and with text or a list of objects as `content`",
            )),
        }
    }
}
