//! Reading the policy file, and reloading it when it changes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use checkrein_core::TenantId;
use checkrein_engine::Engine;
use checkrein_policy::cases::Case;
use checkrein_policy::{
    MAX_POLICY_BYTES, PinnedServer, Policy, Report, Sources, load, load_cases, pinned_servers,
};
use tokio::signal::unix::Signal;

const POLL: Duration = Duration::from_millis(250);
const MAX_PINS_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct PolicyFile {
    /// The policy file
    #[arg(
        long = "policy",
        global = true,
        value_name = "FILE",
        env = "CHECKREIN_POLICY",
        default_value = "checkrein.yaml"
    )]
    pub path: PathBuf,
}

/// Differs whenever a file has been written or replaced.
type Stamp = Option<(SystemTime, u64, u64)>;

/// The files that a policy was read from, as they were just before that.
#[derive(Clone, Default, PartialEq)]
pub struct Stamps(BTreeMap<PathBuf, Stamp>);

fn stamp(path: &Path) -> Stamp {
    let metadata = std::fs::metadata(path).ok()?;
    Some((metadata.modified().ok()?, metadata.len(), std::os::unix::fs::MetadataExt::ino(&metadata)))
}

impl Stamps {
    fn renewed(&self) -> Self {
        Self(self.0.keys().map(|path| (path.clone(), stamp(path))).collect())
    }
}

/// One byte past the limit is enough for a reader to refuse it.
fn read_text(path: &Path, most: usize) -> io::Result<String> {
    io::read_to_string(File::open(path)?.take(most as u64 + 1))
}

fn read_policy(path: &Path) -> anyhow::Result<String> {
    read_text(path, MAX_POLICY_BYTES).with_context(|| format!("cannot read {}", path.display()))
}

fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

type Loaded = Result<(Policy, Report), Box<Report>>;

/// A rehearsal reaches no backend, so it can do without their addresses and credentials.
fn environment_or_dummy(name: &str) -> Option<String> {
    let has = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
    environment(name).or_else(|| match () {
        () if has(&["URL"]) => Some("https://rehearsal.invalid".into()),
        // In the form that a webhook's secret must have.
        () if has(&["KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD"]) => {
            Some(format!("whsec_{}", "cmVoZWFyc2Fs".repeat(3)))
        }
        () => None,
    })
}

pub type Loader = fn(&str, &Sources<'_>) -> Loaded;

fn read(
    path: &Path,
    load: Loader,
    environment: fn(&str) -> Option<String>,
) -> (anyhow::Result<Loaded>, Stamps) {
    let stamps = RefCell::new(BTreeMap::from([(path.to_owned(), stamp(path))]));
    let files = |file: &Path| {
        stamps.borrow_mut().insert(file.into(), stamp(file));
        read_text(file, MAX_PINS_BYTES)
    };
    let loaded = read_policy(path)
        .map(|text| load(&text, &Sources { path, environment: &environment, files: &files }));
    (loaded, Stamps(stamps.take()))
}

fn show(report: &Report) {
    let in_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    if !report.is_empty() {
        eprintln!("{}", report.render(in_colour));
    }
}

/// Every case must have the key `needed`.
pub fn read_cases(path: &Path, policy: &Policy, needed: &str) -> anyhow::Result<Vec<Case>> {
    let sources = Sources { path, ..Sources::without_files(&environment) };
    load_cases(&read_policy(path)?, &sources, policy, needed).map_err(|report| {
        show(&report);
        anyhow!("{} is not a valid file of cases", path.display())
    })
}

impl PolicyFile {
    /// Loads the policy, and shows its errors and warnings on standard error.
    pub fn load(&self) -> anyhow::Result<(Policy, Stamps)> {
        let (loaded, stamps) = read(&self.path, load, environment);
        let (policy, warnings) = loaded?.map_err(|report| self.invalid(&report))?;
        show(&warnings);
        Ok((policy, stamps))
    }

    /// The same for a rehearsal, in which variables for addresses and credentials need not be set.
    pub fn load_for_rehearsal(&self, load: Loader) -> anyhow::Result<Policy> {
        let loaded = read(&self.path, load, environment)
            .0?
            .or_else(|report| read(&self.path, load, environment_or_dummy).0.unwrap_or(Err(report)));
        let (policy, warnings) = loaded.map_err(|report| self.invalid(&report))?;
        show(&warnings);
        Ok(policy.for_rehearsal())
    }

    /// The file beside it that has `ending` in the place of its own, as `checkrein.cases.yaml`.
    pub fn companion(&self, ending: &str) -> PathBuf {
        self.path.with_extension(ending)
    }

    /// A file of pins that does not exist yet counts as empty.
    pub fn pinned_servers(&self, tenant: &TenantId) -> anyhow::Result<Vec<PinnedServer>> {
        let files = |file: &Path| {
            if file.exists() { read_text(file, MAX_PINS_BYTES) } else { Ok(r#"{"tools": []}"#.into()) }
        };
        let sources = Sources { path: &self.path, environment: &environment, files: &files };
        pinned_servers(&read_policy(&self.path)?, &sources, tenant).map_err(|report| self.invalid(&report))
    }

    fn invalid(&self, report: &Report) -> anyhow::Error {
        show(report);
        anyhow!("{} is not a valid policy", self.path.display())
    }

    /// Reloads on SIGHUP, and when a file has changed since it was `loaded`.
    pub async fn watch(self, mut loaded: Stamps, mut hangups: Signal, engine: Arc<Engine>) {
        let (mut previous, mut is_owed) = (loaded.clone(), false);
        loop {
            let is_asked = tokio::time::timeout(POLL, hangups.recv()).await.is_ok();
            let stamps = loaded.renewed();
            // Half a file can be a valid policy that lacks its last rules, so one that is still changing is left alone.
            let is_settled = std::mem::replace(&mut previous, stamps.clone()) == stamps;
            if !(is_asked || is_settled && (is_owed || stamps != loaded)) {
                continue;
            }
            let path = self.path.clone();
            let read = tokio::task::spawn_blocking(move || read(&path, load, environment)).await;
            let (policy, stamps) = read.unwrap_or_else(|error| (Err(error.into()), stamps));
            let reloaded = reload(&engine, policy).await;
            // The file is sound, so it is tried again until the database is back.
            (loaded, is_owed) = (stamps, reloaded.as_ref().is_err_and(is_passing));
            match reloaded {
                Err(error) if is_owed => {
                    tracing::error!("the new policy could not be put in force: {error:#}")
                }
                Err(error) => {
                    tracing::error!(in_force = %engine.policy().version, "the policy was not reloaded: {error:#}")
                }
                Ok(()) => tracing::info!(version = %engine.policy().version, "policy reloaded"),
            }
        }
    }
}

/// A model that cannot be loaded is not asked for again four times a second.
fn is_passing(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error| !matches!(error, checkrein_engine::Error::IntentModel(_)))
}

async fn reload(engine: &Engine, loaded: anyhow::Result<Loaded>) -> anyhow::Result<()> {
    let (policy, warnings) = loaded?.map_err(|report| anyhow!("{report}"))?;
    if !warnings.is_empty() {
        tracing::warn!("{warnings}");
    }
    Ok(engine.reload(policy).await?)
}
