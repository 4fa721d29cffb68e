//! What the gateway itself says, in the form that each vendor's clients expect.

use serde_json::{Value, json};

use crate::{Dialect, Model, Vendor};

impl Vendor {
    pub fn error(self, status: u16, code: &str, message: &str, param: Option<&str>) -> Value {
        let kind = match (status, self) {
            (401, _) => "authentication_error",
            (402, Self::OpenAi) => "insufficient_quota",
            (402, Self::Anthropic) => "billing_error",
            (403, _) => "permission_error",
            (404, Self::Anthropic) => "not_found_error",
            (413, Self::Anthropic) => "request_too_large",
            (..500, _) => "invalid_request_error",
            (504, Self::Anthropic) => "timeout_error",
            (_, Self::Anthropic) => "api_error",
            (_, Self::OpenAi) => "server_error",
        };
        match self {
            Self::OpenAi => {
                json!({ "error": { "message": message, "type": kind, "param": param, "code": code } })
            }
            Self::Anthropic => {
                json!({ "type": "error", "error": { "type": kind, "message": message, "code": code } })
            }
        }
    }

    /// Release dates are not known here, so they are the epoch, as Anthropic's own unknown ones are.
    pub fn model(self, model: &Model, provider: &str) -> Value {
        match self {
            Self::OpenAi => {
                json!({ "id": model.name, "object": "model", "created": 0, "owned_by": provider })
            }
            Self::Anthropic => json!({
                "id": model.name, "type": "model", "display_name": model.name, "lifecycle": "active",
                "created_at": "1970-01-01T00:00:00Z", "max_input_tokens": model.context_window,
            }),
        }
    }

    /// All of them, in one page.
    pub fn model_list(self, models: &[Value]) -> Value {
        let [first, last] = [models.first(), models.last()].map(|model| model.map(|model| &model["id"]));
        match self {
            Self::OpenAi => json!({ "object": "list", "data": models }),
            Self::Anthropic => {
                json!({ "data": models, "has_more": false, "first_id": first, "last_id": last })
            }
        }
    }
}

impl Dialect {
    /// An event on which the vendor's SDK raises, so that a cut stream is not taken for a whole one.
    pub fn error_event(self, code: &str, message: &str) -> String {
        let mut error = self.vendor().error(502, code, message, None);
        if self == Self::Responses {
            // Its documented form is flat, but the Python SDK raises only on a nested one.
            for (key, value) in [("type", "error"), ("code", code), ("message", message)] {
                error[key] = value.into();
            }
        }
        format!("{}data: {error}\n\n", if self == Self::Chat { "" } else { "event: error\n" })
    }
}
