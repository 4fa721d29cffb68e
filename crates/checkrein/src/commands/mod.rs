pub mod approvals;
pub mod audit;
pub mod backup;
pub mod check;
pub mod db;
pub mod init;
pub mod intents;
pub mod keys;
pub mod login;
pub mod mcp;
pub mod members;
pub mod pins;
pub mod rehearse;
pub mod runs;
pub mod serve;
pub mod usage;

use checkrein_core::TenantId;
use checkrein_engine::{Error, List, Paging};
use checkrein_store::{Purpose, Store};

#[derive(clap::Args)]
pub struct Database {
    /// A SQLite file, or a postgres:// URL
    #[arg(
        long = "db",
        value_name = "DB",
        env = "CHECKREIN_DB",
        default_value = "checkrein.db",
        hide_env_values = true
    )]
    pub location: String,
}

impl Database {
    pub async fn open(&self, purpose: Purpose) -> anyhow::Result<Store> {
        Ok(Store::open(&self.location, purpose).await?)
    }
}

/// One tenant in a database.
#[derive(clap::Args)]
pub struct Place {
    #[command(flatten)]
    database: Database,
    /// The tenant
    #[arg(long, env = "CHECKREIN_TENANT", default_value = "default")]
    tenant: TenantId,
}

async fn all_pages<T>(page: impl AsyncFn(&Paging) -> Result<List<T>, Error>) -> anyhow::Result<Vec<T>> {
    let (mut items, mut paging) = (Vec::new(), Paging { cursor: None, limit: Some(200) });
    loop {
        let list = page(&paging).await?;
        items.extend(list.items);
        paging.cursor = list.next;
        if paging.cursor.is_none() {
            return Ok(items);
        }
    }
}
