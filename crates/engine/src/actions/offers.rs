//! The tools on offer. An MCP tool that is no longer what was pinned is withheld.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::Digest;
use checkrein_core::action::{Code, Denial, Effect, Layer};
use checkrein_policy::{Definitions, Endpoint, Format, McpServer, Offer, Transport};
use futures_util::future::join_all;
use serde_json::Value;

use crate::backends::mcp::LIST_AGE_FOR_READS;
use crate::{Caller, Engine, Error, List};

/// A server that takes longer withholds nothing here: only pinned words are shown, and each send checks again.
const LIST_PATIENCE: Duration = Duration::from_millis(1500);

type LiveDefinitions = BTreeMap<Digest, Arc<Definitions>>;

pub(super) fn withheld() -> Denial {
    let message = "This tool has changed on its server, and is withheld until someone accepts the change. Nothing was done.";
    Denial::new(Code::Withheld, Layer::Schema, message)
}

fn server_of(endpoint: &Endpoint) -> Option<&McpServer> {
    if let Transport::Mcp(server) = &endpoint.transport { Some(server) } else { None }
}

fn has_changed(offer: &Offer<'_>, live: &LiveDefinitions) -> bool {
    offer.pinned_calls().any(|(endpoint, name)| {
        let known =
            server_of(&endpoint).and_then(|server| server.settings.pins.as_ref().zip(live.get(&server.key)));
        known.is_some_and(|(pins, live)| !pins.holds(name, live))
    })
}

impl Engine {
    /// The tools that the caller's tenant has, as definitions for a model.
    pub async fn tools(&self, caller: &Caller, format: Format) -> Result<List<Value>, Error> {
        self.audience(caller)?;
        let policy = self.policy();
        let offers: Vec<_> = policy.offers(caller.tenant()).collect();
        let live = self.live_definitions(&offers, Duration::ZERO).await;
        let sound = offers.iter().filter(|offer| !has_changed(offer, &live));
        Ok(List { items: sound.map(|offer| offer.definition_for(format)).collect(), next: None })
    }

    /// So that nobody is asked to approve what could not be sent.
    pub(super) async fn is_withheld(&self, offer: Offer<'_>) -> bool {
        let age = if offer.tool.effect == Effect::Read { LIST_AGE_FOR_READS } else { Duration::ZERO };
        offer.tool.has_pins && has_changed(&offer, &Box::pin(self.live_definitions(&[offer], age)).await)
    }

    async fn live_definitions(&self, offers: &[Offer<'_>], age: Duration) -> LiveDefinitions {
        let endpoints: Vec<_> =
            offers.iter().flat_map(Offer::pinned_calls).map(|(endpoint, _)| endpoint).collect();
        let servers: BTreeMap<_, _> = endpoints
            .iter()
            .filter_map(|endpoint| server_of(endpoint))
            .map(|server| (server.key, server))
            .collect();
        let mut lists = Vec::new();
        for (key, server) in servers {
            lists.push(
                async move { Some((key, self.backends.definitions(server, age, LIST_PATIENCE).await?)) },
            );
        }
        join_all(lists).await.into_iter().flatten().collect()
    }
}
