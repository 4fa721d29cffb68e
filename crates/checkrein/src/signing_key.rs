//! The key that signs audit checkpoints. It lives outside the database, which it vouches for.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use checkrein_core::audit::SigningKey;
use checkrein_engine::Ids;

const VARIABLE: &str = "CHECKREIN_SIGNING_KEY";

#[derive(clap::Args, Default)]
pub struct KeySource {
    /// The audit signing key's file, unless CHECKREIN_SIGNING_KEY holds the key
    /// [default: <DB>.signing-key, or checkrein.signing-key on PostgreSQL]
    #[arg(long, value_name = "FILE", env = "CHECKREIN_SIGNING_KEY_FILE")]
    signing_key_file: Option<PathBuf>,
}

impl KeySource {
    fn path(&self, database: &str) -> PathBuf {
        let stem = if checkrein_store::is_postgres(database) { "checkrein" } else { database };
        self.signing_key_file.clone().unwrap_or_else(|| format!("{stem}.signing-key").into())
    }

    pub fn read(&self, database: &str) -> anyhow::Result<SigningKey> {
        if let Ok(key) = std::env::var(VARIABLE) {
            return key.parse().with_context(|| format!("{VARIABLE} is malformed"));
        }
        let path = self.path(database);
        let key =
            std::fs::read_to_string(&path).map_err(anyhow::Error::from).and_then(|text| Ok(text.parse()?));
        key.with_context(|| format!("cannot read the signing key in {}", path.display()))
    }

    pub fn read_or_create(&self, database: &str, ids: &Ids) -> anyhow::Result<SigningKey> {
        let path = self.path(database);
        if std::env::var_os(VARIABLE).is_none() && !path.exists() {
            create(&path, ids).with_context(|| {
                format!("{VARIABLE} is not set, and no key can be made in {}", path.display())
            })?;
        }
        self.read(database)
    }
}

/// The file appears whole or not at all, readable only by its owner. Of two gateways that race, one wins.
fn create(path: &Path, ids: &Ids) -> std::io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", SigningKey::from_seed(ids.secret()).reveal())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != std::io::ErrorKind::AlreadyExists => Err(lost.error),
        _ => std::fs::File::open(folder)?.sync_all(),
    }
}
