//! What has been spent: the records, their totals, and settling by hand.

use std::collections::BTreeMap;
use std::time::Duration;

use checkrein_core::json::MAX_SAFE_INTEGER;
use checkrein_core::ledger::Key;
use checkrein_core::metering::{self, Item, Settler, Tokens, Usage, UsageStatus};
use checkrein_core::{ActionId, Day, RunId, TenantId, Timestamp, UsageId};
use checkrein_store::Page;
use serde::Serialize;
use utoipa::ToSchema;

use crate::admin::Admin;
use crate::{Error, List, Paging};

const RECORDS_PER_QUERY: usize = 2000;
/// No time zone's day is further than this from the same day in UTC.
const ZONE_SLACK: Duration = Duration::from_hours(24);

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Usage)]
pub struct UsageView {
    pub id: UsageId,
    pub run: RunId,
    pub status: UsageStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<ActionId>,
    /// The tenant's day that it counts against.
    pub day: String,
    pub reserved_micros: u64,
    pub cost_micros: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Tokens>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled_by: Option<Settler>,
    /// It cost more than was reserved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overrun: bool,
    pub created_at: String,
}

impl From<Usage> for UsageView {
    fn from(usage: Usage) -> Self {
        let overrun = usage.is_overrun();
        let (model, provider, tool, action) = match usage.item {
            Item::Model { model, provider } => (Some(model.into()), Some(provider.into()), None, None),
            Item::Tool { tool, action } => (None, None, Some(tool.into()), Some(action)),
        };
        Self {
            id: usage.id,
            run: usage.run,
            status: usage.status,
            day: usage.day.to_string(),
            reserved_micros: usage.reserved,
            cost_micros: usage.cost,
            tokens: usage.tokens,
            settled_by: usage.settled_by,
            created_at: Timestamp::from(usage.id).to_string(),
            model,
            provider,
            tool,
            action,
            overrun,
        }
    }
}

checkrein_core::keywords! {
    Dimension {
        Tenant = "tenant",
        Model = "model",
        Run = "run",
        Day = "day",
    }
}

impl std::str::FromStr for Dimension {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().copied().find(|known| known.as_str().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| {
            Error::Invalid("`by` takes `tenant`, `model`, `run` and `day`, with commas between".into())
        })
    }
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Total {
    /// The value of each dimension that was asked for.
    #[serde(flatten)]
    pub group: BTreeMap<String, String>,
    pub calls: u64,
    pub cost_micros: u64,
    /// Still held, by calls that are in flight or unresolved.
    pub reserved_micros: u64,
    pub overruns: u64,
    pub tokens: Tokens,
}

/// Sums records by group. It keeps the groups, not the records.
pub struct Totals {
    by: Vec<Dimension>,
    /// The first and the last day, both included.
    days: [Option<Day>; 2],
    most_groups: usize,
    groups: BTreeMap<Vec<String>, Total>,
}

impl Totals {
    pub fn new(by: Vec<Dimension>, days: [Option<Day>; 2], most_groups: usize) -> Result<Self, Error> {
        if let [Some(from), Some(to)] = days
            && from > to
        {
            return Err(Error::Invalid("`from` is later than `to`".into()));
        }
        Ok(Self { by, days, most_groups, groups: BTreeMap::new() })
    }

    fn add(&mut self, tenant: &TenantId, usage: &Usage) -> Result<(), Error> {
        let [from, to] = self.days;
        if from.is_some_and(|from| usage.day < from) || to.is_some_and(|to| usage.day > to) {
            return Ok(());
        }
        let value = |dimension: &Dimension| match (dimension, &usage.item) {
            (Dimension::Tenant, _) => tenant.to_string(),
            (Dimension::Model, Item::Model { model, .. }) => model.to_string(),
            (Dimension::Model, Item::Tool { tool, .. }) => format!("tool:{tool}"),
            (Dimension::Run, _) => usage.run.to_string(),
            (Dimension::Day, _) => usage.day.to_string(),
        };
        let total = self.groups.entry(self.by.iter().map(value).collect()).or_default();
        total.calls += 1;
        total.cost_micros = total.cost_micros.saturating_add(usage.cost);
        total.reserved_micros =
            total.reserved_micros.saturating_add(if usage.is_open() { usage.reserved } else { 0 });
        total.overruns += u64::from(usage.is_overrun());
        total.tokens = total.tokens.plus(usage.tokens.unwrap_or_default());
        match self.most_groups {
            most if self.groups.len() > most => {
                Err(Error::Invalid(format!("there are over {most} groups; narrow `from` and `to`")))
            }
            _ => Ok(()),
        }
    }

    /// In the order of their groups.
    pub fn into_rows(self) -> Vec<Total> {
        let names = || self.by.iter().map(ToString::to_string);
        self.groups
            .into_iter()
            .map(|(values, total)| Total { group: names().zip(values).collect(), ..total })
            .collect()
    }
}

impl Admin<'_> {
    /// Newest first.
    pub async fn usage(&self, only_unresolved: bool, paging: &Paging) -> Result<List<UsageView>, Error> {
        let page = paging.page::<UsageId>()?;
        self.store.catch_up(&self.tenant).await;
        let records = match only_unresolved {
            true => self.store.unresolved_usage(&self.tenant, &page).await?,
            false => self.store.usage(&self.tenant, None, &page).await?,
        };
        Ok(List::of(records, &page, |usage| usage.id).map(UsageView::from))
    }

    pub async fn add_up_usage(&self, totals: &mut Totals) -> Result<(), Error> {
        let [from, to] = totals.days.map(|day| day.map(Timestamp::at_start_of));
        // Ids sort by time, so only the days in question are read.
        let oldest = from.map(|from| UsageId::new(from.before(ZONE_SLACK), 0));
        let after = to.map(|to| UsageId::new(to + 2 * ZONE_SLACK, 0).to_string());
        let mut page = Page { after, limit: RECORDS_PER_QUERY };
        self.store.catch_up(&self.tenant).await;
        loop {
            let records = self.store.usage(&self.tenant, oldest, &page).await?;
            records.iter().try_for_each(|usage| totals.add(&self.tenant, usage))?;
            let Some(last) = records.get(RECORDS_PER_QUERY - 1) else { return Ok(()) };
            page.after = Some(last.id.to_string());
        }
    }

    pub async fn settle(&self, id: UsageId, cost_micros: u64) -> Result<UsageView, Error> {
        if cost_micros > MAX_SAFE_INTEGER {
            return Err(Error::Invalid("the cost is too large".into()));
        }
        let actor = self.actor.clone();
        let settle = move |txn: &mut checkrein_core::Txn<'_>| {
            metering::settle_by_hand(txn, actor.as_ref(), id, cost_micros)
        };
        Ok(self.store.write(&self.tenant, vec![Key::Usage(id)], settle).await?.into())
    }
}
