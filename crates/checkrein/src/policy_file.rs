//! Reading the policy file, and reloading it when it changes.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use checkrein_engine::Engine;
use checkrein_policy::{MAX_POLICY_BYTES, Policy, Report};
use tokio::signal::unix::Signal;

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct PolicyFile {
    /// The policy file
    #[arg(long = "policy", value_name = "FILE", env = "CHECKREIN_POLICY", default_value = "checkrein.yaml")]
    pub path: PathBuf,
}

type Loaded = Result<(Policy, Report), Box<Report>>;

fn read(path: &Path) -> anyhow::Result<Loaded> {
    let mut text = String::new();
    // One byte past the limit is enough for the loader to refuse it.
    let read =
        File::open(path).and_then(|file| file.take(MAX_POLICY_BYTES as u64 + 1).read_to_string(&mut text));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(checkrein_policy::load(&path.display().to_string(), &text, &|name| std::env::var(name).ok()))
}

impl PolicyFile {
    /// Loads the policy, and shows its errors and warnings on standard error.
    pub fn load(&self) -> anyhow::Result<Policy> {
        let show = |report: &Report| {
            let in_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            if !report.is_empty() {
                eprintln!("{}", report.render(in_colour));
            }
        };
        let (policy, warnings) = read(&self.path)?.map_err(|report| {
            show(&report);
            anyhow!("{} is not a valid policy", self.path.display())
        })?;
        show(&warnings);
        Ok(policy)
    }

    /// Differs whenever the file has been written or replaced.
    pub fn stamp(&self) -> Option<(SystemTime, u64, u64)> {
        let metadata = std::fs::metadata(&self.path).ok()?;
        Some((metadata.modified().ok()?, metadata.len(), std::os::unix::fs::MetadataExt::ino(&metadata)))
    }

    /// Reloads on SIGHUP, and when the file has changed since `loaded` was its stamp.
    pub async fn watch(
        self,
        mut loaded: Option<(SystemTime, u64, u64)>,
        mut hangups: Signal,
        engine: Arc<Engine>,
    ) {
        let mut previous = loaded;
        loop {
            let is_asked = tokio::time::timeout(POLL, hangups.recv()).await.is_ok();
            let stamp = self.stamp();
            // Half a file can be a valid policy that lacks its last rules, so one that is still changing is left alone.
            let is_settled = std::mem::replace(&mut previous, stamp) == stamp;
            if is_asked || is_settled && stamp != loaded {
                match self.reload(&engine).await {
                    // The file is sound, so it is tried again until the database is back.
                    Err(error) if error.is::<checkrein_engine::Error>() => {
                        tracing::error!("the new policy could not be put in force: {error:#}");
                        loaded = None;
                        continue;
                    }
                    Err(error) => {
                        tracing::error!(in_force = %engine.policy().version, "the policy was not reloaded: {error:#}")
                    }
                    Ok(()) => tracing::info!(version = %engine.policy().version, "policy reloaded"),
                }
                loaded = stamp;
            }
        }
    }

    async fn reload(&self, engine: &Engine) -> anyhow::Result<()> {
        let path = self.path.clone();
        let (policy, warnings) =
            tokio::task::spawn_blocking(move || read(&path)).await??.map_err(|report| anyhow!("{report}"))?;
        if !warnings.is_empty() {
            tracing::warn!("{warnings}");
        }
        Ok(engine.reload(policy).await?)
    }
}
