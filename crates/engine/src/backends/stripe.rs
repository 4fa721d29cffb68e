//! The `stripe` backend: payments as facts, refunds, and finding a refund whose reply was lost.

use bytes::Bytes;
use checkrein_core::action::Method;
use checkrein_core::{ActionId, Currency, Timestamp};
use checkrein_policy::Address;
use checkrein_policy::stripe::{ACTION_KEY, FIND_PAYMENT, FIND_REFUND, money};
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::http::{HttpClient, Message, exchange};
use super::{NoReply, Outgoing, Reply, Response, Sense};

const FORM: HeaderValue = HeaderValue::from_static("application/x-www-form-urlencoded");

struct Stripe<'a> {
    client: &'a HttpClient,
    address: &'a Address,
    secrets: &'a [String],
    deadline: Instant,
}

pub(super) async fn send(client: &HttpClient, address: &Address, outgoing: &Outgoing<'_>) -> Reply {
    let (request, secrets) = (outgoing.request(), &outgoing.endpoint().secrets);
    let stripe = Stripe { client, address, secrets, deadline: Instant::now() + outgoing.timeout() };
    let body: Value =
        request.body.as_ref().and_then(|body| serde_json::from_str(body.get()).ok()).unwrap_or_default();
    let text = |key: &str| body[key].as_str().unwrap_or_default();
    let answer = match (request.method, request.path.as_str(), outgoing.idempotency_key()) {
        (Method::Call, FIND_PAYMENT, _) => stripe.payment(text("id")).await,
        (Method::Call, FIND_REFUND, _) => stripe.find_refund(text("charge"), text("action")).await,
        (Method::Get, path, _) => stripe.get(path).await.map(without_client_secrets),
        (Method::Post, path, Some(key)) => stripe.refund(path, &body, key).await,
        _ => Err(NoReply::NeverConnected),
    };
    answer.map_or_else(Reply::from, Reply::Answered)
}

fn json_of(response: &Response) -> Value {
    response.body.as_ref().ok().and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default()
}

fn saying(response: Response, sense: Sense, body: &Value) -> Response {
    Response { sense, body: Ok(body.to_string().into()), ..response }
}

/// With one, a browser can complete or change the payment.
fn without_client_secrets(response: Response) -> Response {
    fn strike(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.remove("client_secret");
                fields.values_mut().for_each(strike);
            }
            // The address to which a customer is sent for 3-D Secure holds it too.
            Value::String(text) if text.contains("_secret_") => *text = "[redacted]".into(),
            Value::Array(items) => items.iter_mut().for_each(strike),
            _ => {}
        }
    }
    let mut answer = json_of(&response);
    strike(&mut answer);
    if response.sense == Sense::Done && !answer.is_null() {
        saying(response, Sense::Done, &answer)
    } else {
        response
    }
}

fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

impl Stripe<'_> {
    async fn get(&self, path: &str) -> Result<Response, NoReply> {
        let message = Message {
            method: Method::Get,
            path,
            headers: self.address.headers.clone(),
            body: None,
            key: None,
        };
        exchange(self.client, &self.address.url, message, self.secrets, self.deadline).await
    }

    async fn payment(&self, id: &str) -> Result<Response, NoReply> {
        let is_id = id.len() <= 255 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let response = match id.split_once('_').filter(|_| is_id) {
            Some(("pi", _)) => {
                self.get(&format!("/v1/payment_intents/{id}?expand%5B%5D=latest_charge")).await?
            }
            Some(("ch" | "py", _)) => {
                self.get(&format!("/v1/charges/{id}?expand%5B%5D=payment_intent")).await?
            }
            _ => return Ok(Response::new(404, "")),
        };
        if response.sense != Sense::Done || response.body.is_err() {
            return Ok(response);
        }
        let body = payment(&json_of(&response)).map(|payment| payment.to_string().into());
        Ok(Response { body, ..response })
    }

    async fn refund(&self, path: &str, parameters: &Value, key: ActionId) -> Result<Response, NoReply> {
        let mut headers = self.address.headers.clone();
        headers.insert(CONTENT_TYPE, FORM);
        let message =
            Message { method: Method::Post, path, headers, body: Some(form(parameters)), key: Some(key) };
        let response = exchange(self.client, &self.address.url, message, self.secrets, self.deadline).await?;
        let answer = json_of(&response);
        let error = &answer["error"];
        Ok(match (response.sense, response.status) {
            (Sense::Done, _) => about_refund(response, &answer),
            // The key was used with other parameters, or something that Stripe depends on failed midway.
            (_, status) if error["type"] == "idempotency_error" || status == Some(424) => {
                Response { sense: Sense::Doubtful, ..response }
            }
            (sense, status) => {
                // These two quote a part of the key.
                let message =
                    if matches!(status, Some(401 | 403)) { &Value::Null } else { &error["message"] };
                saying(
                    response,
                    sense,
                    &json!({ "type": error["type"], "code": error["code"], "message": message }),
                )
            }
        })
    }

    /// Stripe filters neither by metadata nor by idempotency key.
    async fn find_refund(&self, charge: &str, action: &str) -> Result<Response, NoReply> {
        let mut cursor = String::new();
        loop {
            let response =
                self.get(&format!("/v1/refunds?charge={}&limit=100{cursor}", encoded(charge))).await?;
            let page = json_of(&response);
            let (Sense::Done, Some(refunds), Some(has_more)) =
                (response.sense, page["data"].as_array(), page["has_more"].as_bool())
            else {
                // Not even a 404 says that there is no such refund: the key may be another account's by now.
                return Ok(Response { sense: Sense::Doubtful, ..response });
            };
            if let Some(ours) = refunds.iter().find(|refund| refund["metadata"][ACTION_KEY] == action) {
                return Ok(about_refund(response, ours));
            }
            match (has_more, refunds.last().and_then(|last| last["id"].as_str())) {
                (false, _) => return Ok(Response { sense: Sense::Missing, ..response }),
                (true, Some(last)) if !cursor.ends_with(&encoded(last)) => {
                    cursor = format!("&starting_after={}", encoded(last))
                }
                (true, _) => return Ok(Response { sense: Sense::Doubtful, ..response }),
            }
        }
    }
}

fn form(parameters: &Value) -> Bytes {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let mut form = form_urlencoded::Serializer::new(String::new());
    for (name, value) in parameters.as_object().into_iter().flatten() {
        match value.as_object() {
            Some(nested) => {
                form.extend_pairs(nested.iter().map(|(key, value)| (format!("{name}[{key}]"), text(value))))
            }
            None => form.append_pair(name, &text(value)),
        };
    }
    form.finish().into()
}

fn currency_of(object: &Value) -> Option<Currency> {
    object["currency"].as_str()?.parse().ok()
}

/// A 200 says that a refund exists. Only its status says whether the money has gone back.
fn about_refund(response: Response, refund: &Value) -> Response {
    let sense = match refund["status"].as_str() {
        Some("succeeded") => Sense::Done,
        Some("failed" | "canceled") => Sense::Undone,
        _ if refund["id"].is_string() => Sense::Underway,
        _ => return Response { sense: Sense::Doubtful, ..response },
    };
    let amount = refund["amount"]
        .as_u64()
        .zip(currency_of(refund))
        .and_then(|(units, currency)| money(units, currency));
    let summary = json!({
        "id": refund["id"],
        "status": refund["status"],
        "amount_minor": amount.map(|amount| amount.minor),
        "currency": amount.map(|amount| amount.currency),
        "pending_reason": refund["pending_reason"],
        "failure_reason": refund["failure_reason"],
    });
    saying(response, sense, &summary)
}

/// A charge, or a payment intent with its charge, in ISO 4217 units and without the intent's client secret.
fn payment(object: &Value) -> Result<Value, &'static str> {
    let (intent, charge) = match object["object"].as_str() {
        Some("charge") if !object["payment_intent"].is_string() => (&object["payment_intent"], object),
        Some("payment_intent") if !object["latest_charge"].is_string() => (object, &object["latest_charge"]),
        _ => return Err("the answer is not a Stripe payment"),
    };
    let currency = currency_of(object).ok_or("the payment's currency is unknown")?;
    // What cannot be converted is null and no error, which would tell a stranger's payment from a missing one.
    let minor = |key: &str| {
        let units = if charge.is_null() { Some(0) } else { charge[key].as_u64() };
        units
            .map(|units| money(units, currency).map(|money| money.minor))
            .ok_or("the payment lacks an amount")
    };
    let (paid, refunded) = (minor("amount_captured")?, minor("amount_refunded")?);
    let either = |first: &Value, second: &Value| if first.is_null() { second.clone() } else { first.clone() };
    let metadata: Map<_, _> = [charge, intent]
        .into_iter()
        .filter_map(|part| part["metadata"].as_object().cloned())
        .flatten()
        .collect();
    Ok(json!({
        // One payment has two ids. Both must be one resource, and count once under `once_per`.
        "id": either(&intent["id"], &charge["id"]),
        "charge": charge["id"],
        "customer": either(&intent["customer"], &charge["customer"]),
        "currency": currency,
        "status": either(&charge["status"], &intent["status"]),
        "paid_minor": paid,
        "refunded_minor": refunded,
        "refundable_minor": paid.zip(refunded).map(|(paid, refunded)| paid.saturating_sub(refunded)),
        "disputed": charge["disputed"] == true,
        "created": either(&charge["created"], &intent["created"]).as_i64().map(|seconds| Timestamp::from_millis(seconds.saturating_mul(1000)).to_string()),
        "description": either(&intent["description"], &charge["description"]),
        "metadata": metadata,
    }))
}
