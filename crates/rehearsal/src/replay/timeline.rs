//! The events of several tenants, in the order of their times.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use anyhow::{Context, Result};
use checkrein_core::action::Layer;
use checkrein_core::audit::Kind;
use checkrein_core::{ActionId, RunId, TenantId, Timestamp};
use checkrein_store::Store;
use serde::Deserialize;

/// For all tenants together.
const EVENTS_AT_ONCE: usize = 4096;

#[derive(Deserialize)]
pub(super) struct Event {
    #[serde(rename = "type")]
    pub kind: Kind,
    at: String,
    seq: u64,
    pub run: Option<RunId>,
    pub action: Option<ActionId>,
    pub decided_by: Option<Layer>,
}

struct Chain {
    tenant: TenantId,
    waiting: VecDeque<Event>,
    read_to: u64,
}

pub(super) struct Timeline<'s> {
    store: &'s Store,
    chains: Vec<Chain>,
    /// The time of each chain's next event.
    heads: BinaryHeap<Reverse<(Timestamp, usize)>>,
}

impl<'s> Timeline<'s> {
    pub async fn new(store: &'s Store, tenants: &[TenantId]) -> Result<Self> {
        let chains = tenants.iter().map(|tenant| Chain {
            tenant: tenant.clone(),
            waiting: VecDeque::new(),
            read_to: 0,
        });
        let mut timeline = Self { store, chains: chains.collect(), heads: BinaryHeap::new() };
        for place in 0..tenants.len() {
            timeline.line_up(place).await?;
        }
        Ok(timeline)
    }

    async fn line_up(&mut self, place: usize) -> Result<()> {
        let share = (EVENTS_AT_ONCE / self.chains.len()).max(16);
        let chain = &mut self.chains[place];
        if chain.waiting.is_empty() {
            let stored = self.store.events(&chain.tenant, chain.read_to, share).await?;
            chain.waiting =
                stored.iter().map(|event| serde_json::from_str(&event.body)).collect::<Result<_, _>>()?;
            chain.read_to = chain.waiting.back().map_or(chain.read_to, |last| last.seq);
        }
        if let Some(next) = chain.waiting.front() {
            self.heads.push(Reverse((Timestamp::parse(&next.at).context("an event has no time")?, place)));
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Option<(Timestamp, TenantId, Event)>> {
        let Some(Reverse((at, place))) = self.heads.pop() else { return Ok(None) };
        let event = self.chains[place].waiting.pop_front();
        self.line_up(place).await?;
        Ok(event.map(|event| (at, self.chains[place].tenant.clone(), event)))
    }
}
