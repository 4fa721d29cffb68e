//! Backends that answer as they are told to, and keep what they are sent.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use checkrein_core::action::{Call, Request};
use checkrein_core::{ActionId, Digest};
use checkrein_engine::backends::{Backends, Live, Outgoing, Reply, Response, record_for};
use checkrein_engine::models::{Chunks, Errand, NoReply, Providers};
use checkrein_policy::pricing::{FIND, PRICE};
use checkrein_policy::{Address, Answer, Endpoint, Policy, Transport};
use parking_lot::Mutex;
use serde_json::{Map, Value};

/// How a tool's own request is answered.
#[derive(Clone, Default)]
pub(crate) enum Conduct {
    /// With the backend's record for it if there is one, and otherwise with this.
    RecordOr(Value),
    Given(Value),
    #[default]
    Missing,
    Refused,
    /// A write takes effect and is never answered, and no lookup finds it.
    Silent,
    /// It really goes to this address, with the backend's headers.
    SentTo(String),
}

#[derive(Clone, Default)]
pub(crate) struct Scene {
    pub facts: Map<String, Value>,
    /// A fact that is not given does not exist, whatever the backend is.
    pub are_facts_complete: bool,
    /// It is of a real call, for which the `records` of a real backend are no answer.
    pub is_real: bool,
    pub conduct: Conduct,
}

pub(crate) struct Sent {
    /// Of the address and the credentials. `None` for a mock.
    pub destination: Option<Digest>,
    pub request: Request,
    /// `Some` for a write.
    pub key: Option<ActionId>,
}

pub(crate) struct Fakes {
    policy: Arc<Policy>,
    pub scene: Mutex<Scene>,
    pub sent: Mutex<Vec<Sent>>,
    /// The first fact that was asked for and not given.
    pub wanted: Mutex<Option<String>>,
}

impl Fakes {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self { policy, scene: Mutex::default(), sent: Mutex::default(), wanted: Mutex::default() }
    }

    pub fn writes(&self) -> usize {
        self.sent.lock().iter().filter(|sent| sent.key.is_some()).count()
    }

    /// The backend's record for the path, and whether its records are all that it has.
    fn record(&self, backend: &str, path: &str) -> (Option<Bytes>, bool) {
        let Some((records, is_whole)) = self.policy.records_of(backend) else { return (None, false) };
        (record_for(records, path).map(|record| record.get().to_owned().into()), is_whole)
    }
}

fn destination(endpoint: &Endpoint) -> Option<Digest> {
    let own = match &endpoint.transport {
        Transport::Http(Address { headers, .. }) | Transport::Stripe(Address { headers, .. }) => {
            headers.values().map(|value| String::from_utf8_lossy(value.as_bytes())).collect()
        }
        Transport::Mcp(server) => server.key.to_string(),
        _ => return None,
    };
    Some(Digest::of_parts(&[&endpoint.identity.to_string(), &own]))
}

async fn send_to(url: String, outgoing: &Outgoing<'_>) -> Reply {
    let Endpoint { name, identity, timeout, transport, secrets } = outgoing.endpoint();
    let (Transport::Http(real) | Transport::Stripe(real), Ok(live)) = (transport, Live::new()) else {
        return Reply::Answered(Response::new(200, "{}"));
    };
    let transport = Transport::Http(Address { url, headers: real.headers.clone() });
    let endpoint = Endpoint {
        name: name.clone(),
        identity: *identity,
        timeout: *timeout,
        transport,
        secrets: secrets.clone(),
    };
    live.exchange(outgoing.redirected(&endpoint)).await
}

#[async_trait]
impl Backends for Fakes {
    fn stand_in(&self, (fact, item): (&str, Option<usize>), call: &Call) -> Option<Answer<Bytes>> {
        let scene = self.scene.lock();
        let given =
            scene.facts.get(fact).and_then(|record| item.map_or(Some(record), |item| record.get(item)));
        let is_pricing = self.policy.pricing.is_some() && call.backend == "pricing";
        Some(match (given, self.record(&call.backend, &call.request.path)) {
            // Prices are the policy's to compute, and a quote that is not given is one of this ledger's.
            _ if is_pricing
                && (call.request.path == PRICE || call.request.path == FIND && given.is_none()) =>
            {
                return None;
            }
            (Some(record), _) => Answer::Found(record.to_string().into()),
            _ if scene.are_facts_complete => Answer::Missing,
            (_, (Some(record), is_whole)) if is_whole || !scene.is_real => Answer::Found(record),
            (_, (None, true)) => Answer::Missing,
            _ => {
                self.wanted.lock().get_or_insert_with(|| fact.into());
                Answer::Unavailable("it is not given".into())
            }
        })
    }

    async fn exchange(&self, outgoing: Outgoing<'_>) -> Reply {
        let (endpoint, key) = (outgoing.endpoint(), outgoing.idempotency_key());
        self.sent.lock().push(Sent {
            destination: destination(endpoint),
            request: outgoing.request().clone(),
            key,
        });
        let conduct = self.scene.lock().conduct.clone();
        Reply::Answered(match (conduct, self.record(&endpoint.name, &outgoing.request().path)) {
            (Conduct::RecordOr(_), (Some(record), _)) => Response::new(200, record),
            (Conduct::RecordOr(_), (None, true)) if key.is_none() => Response::new(404, ""),
            (Conduct::RecordOr(result) | Conduct::Given(result), _) => Response::new(200, result.to_string()),
            (Conduct::Silent, _) if key.is_some() => return Reply::TimedOut,
            (Conduct::Missing | Conduct::Silent, _) => Response::new(404, ""),
            (Conduct::Refused, _) => Response::new(422, ""),
            (Conduct::SentTo(url), _) => return send_to(url, &outgoing).await,
        })
    }
}

/// So that a judge is seen to be asked, and is not.
pub(crate) struct NoProviders;

#[async_trait]
impl Providers for NoProviders {
    async fn send(&self, _: Errand<'_>) -> Result<http::Response<Chunks>, NoReply> {
        Err(NoReply::NeverConnected)
    }
}
