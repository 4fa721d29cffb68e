//! Connections that are made when they are needed, and made again when they have broken.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::config::Host;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls;
use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(reported) = error.as_db_error() else {
            let cause =
                std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
            return Self::Unavailable(format!("{error}{cause}"));
        };
        // The detail is left out: it quotes rows.
        let message = reported.message().to_owned();
        match reported.code().code().get(..2) {
            // Bad data, a constraint, a deadlock, a limit: the transaction is known to have been rolled back.
            Some("22" | "23" | "40" | "54") => Self::Rejected(message),
            _ => Self::Unavailable(message),
        }
    }
}

/// Where the database is. It displays without its password.
pub(super) struct Server {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Server {
    pub fn at(url: &str) -> Result<Self, Error> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut roots, mut others) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair
                .split_once('=')
                .map(|(key, value)| (key, percent_decode_str(value).decode_utf8_lossy()))
            {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", value)) => roots = Some(value),
                // Supabase adds these to its URLs for other clients.
                Some(("pgbouncer" | "supa", _)) => {}
                _ => others.push(pair),
            }
        }
        let malformed = |error| {
            Error::CannotOpen(format!("the database URL is malformed: {}", Error::from(error).cause()))
        };
        let mut config: Config = format!("{address}?{}", others.join("&")).parse().map_err(malformed)?;
        if config.get_application_name().is_none() {
            config.application_name("checkrein");
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let is_local =
            config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let default_mode = if is_local && roots.is_none() { "prefer" } else { "verify-full" };
        let (ssl_mode, tls) = tls::configure(mode.as_deref().unwrap_or(default_mode), roots.as_deref())?;
        config.ssl_mode(ssl_mode);
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    async fn connect(&self) -> Result<Live, Error> {
        let connected =
            timeout(CONNECT_TIMEOUT, self.config.connect(self.tls.clone())).await.map_err(|_| too_slow())?;
        let (client, connection) = connected.map_err(|error| match Error::from(error) {
            Error::Unavailable(cause) if cause.contains("TLS") => Error::Unavailable(format!(
                "{cause} (name the server's CA with `sslrootcert=FILE`; `sslmode=disable` turns TLS off)"
            )),
            other => other,
        })?;
        Ok(Live { client, driver: tokio::spawn(connection).abort_handle() })
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the PostgreSQL database `{}`", self.config.get_dbname().unwrap_or_default())?;
        match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => {
                write!(f, " at {host}:{}", self.config.get_ports().first().unwrap_or(&5432))
            }
            _ => Ok(()),
        }
    }
}

fn too_slow() -> Error {
    Error::Unavailable("it did not answer in time".into())
}

struct Live {
    client: Client,
    driver: AbortHandle,
}

impl Drop for Live {
    /// Closes the socket even if the server is not answering, which rolls back whatever was open.
    fn drop(&mut self) {
        self.driver.abort();
    }
}

pub(super) struct Link {
    server: Arc<Server>,
    live: Option<Live>,
}

impl Link {
    pub fn new(server: &Arc<Server>) -> Self {
        Self { server: server.clone(), live: None }
    }

    /// Runs `work` on a working connection, connecting first if need be. For the start of a transaction only.
    pub async fn start<T>(
        &mut self,
        patience: Duration,
        work: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Error> {
        if self.live.as_ref().is_none_or(|live| live.client.is_closed()) {
            self.live = Some(self.server.connect().await?);
        }
        self.resume(patience, work).await
    }

    /// Runs `work` on the connection that is open. Any error closes it, and so ends its transaction: the rest of
    /// one can never run on a new connection, without its locks.
    pub async fn resume<T>(
        &mut self,
        patience: Duration,
        work: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Error> {
        let live = self.live.take().ok_or_else(|| Error::Unavailable("the connection was lost".into()))?;
        let value = timeout(patience, work(&live.client)).await.map_err(|_| too_slow())??;
        self.live = Some(live);
        Ok(value)
    }

    pub fn close(&mut self) {
        self.live = None;
    }
}
