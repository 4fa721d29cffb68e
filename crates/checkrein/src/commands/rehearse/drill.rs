use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use checkrein_rehearsal::drill::{self, Item};
use parking_lot::Mutex;

use super::{counted, now};
use crate::output::{Output, visible};
use crate::policy_file::{PolicyFile, read_cases};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFile,
    /// Cases to take a passing call of each tool from [default: beside the policy, if there are any]
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn in_words(item: &Item) -> String {
    let head = match (item.faults.is_empty(), item.tried) {
        (false, _) => format!("FAIL  {}", item.name),
        (_, 0) => format!("n/a   {}", item.name),
        (_, tried) => format!("pass  {} ({tried} tried)", item.name),
    };
    item.faults.iter().fold(head, |text, fault| format!("{text}\n        {}.", visible(fault)))
}

pub async fn run(args: Args, output: Output) -> anyhow::Result<()> {
    let (policy, log) =
        (Arc::new(args.policy.load_for_rehearsal(checkrein_policy::load_as_live)?), Log::default());
    let writer = log.clone();
    tracing_subscriber::fmt().with_writer(move || writer.clone()).init();
    let path = args.cases.or(Some(args.policy.companion("cases.yaml")).filter(|path| path.exists()));
    let cases = path.map(|path| read_cases(&path, &policy, "expect")).transpose()?.unwrap_or_default();
    let items = drill::run(&policy, &cases, now(), || String::from_utf8_lossy(&log.0.lock()).into()).await?;
    output.print(&items, || items.iter().map(in_words).collect::<Vec<_>>().join("\n"))?;
    let failed = items.iter().filter(|item| !item.faults.is_empty()).count();
    ensure!(failed == 0, "{} of the drill failed", counted(failed, "item"));
    Ok(())
}
