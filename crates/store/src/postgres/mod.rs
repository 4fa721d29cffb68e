//! PostgreSQL, for any number of gateways.
//!
//! Nothing here outlives a transaction: no prepared statement, session setting, session lock or `LISTEN`. That is
//! what lets it work through a transaction pooler.

mod clock;
mod connect;
mod migrate;
mod reader;
pub(crate) mod roles;
mod sql;
mod tls;
mod writer;

use std::sync::Arc;

pub(crate) use reader::Readers;
pub(crate) use writer::Writer;

use self::connect::{Link, Server};
use crate::{Error, Purpose};

/// Tenants are spread over this many writers, so that one waiting for a lock does not hold up all the others.
const WRITERS: usize = 4;

pub(crate) async fn open(url: &str, purpose: Purpose) -> Result<(Readers, Vec<Writer>), Error> {
    let server = Arc::new(Server::at(url)?);
    let opened = async {
        migrate::prepare(&mut Link::new(&server), purpose).await?;
        Readers::open(&server).await
    };
    let readers = opened
        .await
        .map_err(|error| Error::CannotOpen(format!("cannot open {server}: {}", error.cause())))?;
    let writers = (0..WRITERS).map(|_| Writer::new(Link::new(&server), readers.clock())).collect();
    Ok((readers, writers))
}
