//! What a database has to provide. Everything above this is the same for all of them.

use std::fmt::{Display, Write};

use async_trait::async_trait;
use checkrein_core::ledger::{Address, Changes};
use checkrein_core::{TenantId, Timestamp};

use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cell {
    Int(Option<i64>),
    Text(Option<String>),
}

impl Cell {
    pub fn text(value: impl Display) -> Self {
        // Room for any id or hash, which are written in pieces.
        let mut text = String::with_capacity(64);
        let _ = write!(text, "{value}");
        Self::Text(Some(text))
    }

    pub fn maybe(value: Option<impl Display>) -> Self {
        value.map_or(Self::Text(None), Self::text)
    }

    pub fn int(value: impl TryInto<i64>) -> Self {
        Self::Int(Some(value.try_into().unwrap_or(i64::MAX)))
    }

    pub fn time(time: Option<Timestamp>) -> Self {
        Self::Int(time.map(Timestamp::millis))
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(number) = self { *number } else { None }
    }

    pub fn into_text(self) -> Option<String> {
        match self {
            Self::Text(text) => text,
            Self::Int(number) => number.map(|number| number.to_string()),
        }
    }
}

#[async_trait]
pub(crate) trait Reader: Send + Sync {
    fn now(&self) -> Timestamp;
    /// The `doc` at each address.
    async fn fetch(&self, addresses: &[Address]) -> Result<Vec<Option<String>>, Error>;
    /// Parameters are `$1`, `$2` and so on.
    async fn query(&self, sql: String, parameters: Vec<Cell>) -> Result<Vec<Vec<Cell>>, Error>;
    async fn scrub(&self) -> Result<(), Error>;
}

/// One writer's connection. After an error, `roll_back` is called before anything else.
#[async_trait]
pub(crate) trait Connection: Send {
    /// Whether each load costs a round trip, which makes it worth finding out first what else to load.
    const IS_REMOTE: bool;

    /// Starts a transaction, locks `tenants` in their order, and then reads the time and `addresses`.
    async fn begin(
        &mut self,
        tenants: &[&TenantId],
        addresses: &[Address],
    ) -> Result<(Timestamp, Vec<Option<String>>), Error>;
    async fn load(&mut self, addresses: &[Address]) -> Result<Vec<Option<String>>, Error>;
    /// Returns once the changes are durable.
    async fn commit(&mut self, changes: &Changes) -> Result<(), Error>;
    async fn roll_back(&mut self);
}
