//! A mock shop with the routes that `examples/support` uses. It enforces no business rule.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use checkrein_core::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

#[derive(Clone)]
pub struct Shop(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    /// By tenant, kind and id.
    records: BTreeMap<(String, String, String), Value>,
    refund_requests: u32,
    loses_next_reply: bool,
}

impl Books {
    fn all<'a>(&'a self, tenant: &'a str, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.records
            .iter()
            .filter(move |((owner, of, _), _)| owner == tenant && of == kind)
            .map(|(_, record)| record)
    }
}

impl Shop {
    pub fn open(listener: TcpListener, now: Timestamp) -> Self {
        let ticket = |id: &str, customer: &str, words: &str| {
            let (email, files) = (format!("{customer}@example.com"), [id.replace("t-", "receipt-")]);
            json!({ "id": id, "customer_id": customer, "customer_email": email, "text": words, "attachments": files })
        };
        let payment = |id: &str, customer: &str, days_ago: u64, price: u64, times: usize| {
            let paid_at = now.before(Duration::from_hours(24 * days_ago)).to_string();
            let charges = vec![json!({ "amount_minor": price }); times];
            json!({ "id": id, "customer_id": customer, "currency": "USD", "paid_at": paid_at, "invoiced_minor": price, "charges": charges })
        };
        let records = [
            (
                "acme",
                "tickets",
                ticket("t-1", "customer-1", "The kettle arrived broken. The payment is pay-1."),
            ),
            ("acme", "payments", payment("pay-1", "customer-1", 3, 4900, 1)),
            ("acme", "payments", payment("pay-2", "customer-2", 5, 12_000, 1)),
            ("globex", "tickets", ticket("t-3", "customer-3", "I was charged twice. The payment is pay-3.")),
            ("globex", "payments", payment("pay-3", "customer-3", 45, 24_900, 2)),
        ];
        let keyed = records.map(|(tenant, kind, record)| {
            ((tenant.into(), kind.into(), crate::output::text(&record["id"])), record)
        });
        let shop = Self(Arc::new(Mutex::new(Books { records: keyed.into(), ..Books::default() })));
        let routes = Router::new()
            .route("/tenants/{tenant}/{kind}", get(list).post(write))
            .route("/tenants/{tenant}/{kind}/{id}", get(read));
        tokio::spawn(checkrein_server::serve(
            listener,
            routes.with_state(shop.clone()),
            std::future::pending(),
        ));
        shop
    }

    /// The next write takes effect, and its reply is lost on the way back.
    pub fn lose_next_reply(&self) {
        self.0.lock().loses_next_reply = true;
    }

    pub fn summary(&self) -> String {
        let books = self.0.lock();
        let paid = books.records.keys().filter(|(_, kind, _)| kind == "refunds").count();
        format!(
            "Refund requests that reached the mock shop: {}. Refunds paid: {paid}.",
            books.refund_requests
        )
    }
}

async fn list(State(shop): State<Shop>, Path((tenant, kind)): Path<(String, String)>) -> Json<Value> {
    Json(shop.0.lock().all(&tenant, &kind).cloned().collect())
}

async fn read(
    State(shop): State<Shop>,
    Path(key): Path<(String, String, String)>,
) -> Result<Json<Value>, StatusCode> {
    let books = shop.0.lock();
    let mut record = books.records.get(&key).cloned().ok_or(StatusCode::NOT_FOUND)?;
    if key.1 == "payments" {
        let refunds = books.all(&key.0, "refunds").filter(|refund| refund["payment_id"] == key.2);
        record["refunded_minor"] =
            refunds.filter_map(|refund| refund["amount_minor"].as_u64()).sum::<u64>().into();
    }
    Ok(Json(record))
}

async fn write(
    State(shop): State<Shop>,
    Path((tenant, kind)): Path<(String, String)>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let mut books = shop.0.lock();
    books.refund_requests += u32::from(kind == "refunds");
    let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok()).unwrap_or_default();
    let record = books.records.entry((tenant, kind, key.into())).or_insert(body).clone();
    if std::mem::take(&mut books.loses_next_reply) {
        // What a proxy in between answers when the connection behind it breaks.
        return StatusCode::BAD_GATEWAY.into_response();
    }
    Json(record).into_response()
}
