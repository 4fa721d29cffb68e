use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use checkrein_core::{Day, Money, TenantId, Timestamp};
use checkrein_policy::cases::Fate;
use checkrein_rehearsal::replay::{self, Change, Report};
use checkrein_store::Purpose;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::json;

use super::counted;
use crate::commands::Database;
use crate::output::{Output, table};
use crate::policy_file::PolicyFile;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFile,
    #[command(flatten)]
    database: Database,
    /// Only this tenant's calls [default: all]
    #[arg(long)]
    tenant: Option<TenantId>,
    /// Only the calls from this day on, in UTC
    #[arg(long, value_name = "DATE")]
    since: Option<Day>,
    /// Fail if any verdict would change
    #[arg(long)]
    strict: bool,
}

/// The calls that would change in one way.
#[derive(Serialize)]
struct Total {
    was: Fate,
    would_be: Fate,
    calls: usize,
    money: Vec<Money>,
}

fn amount(change: &Change) -> Option<Money> {
    change.would_be.amount.or(change.was.amount)
}

fn totals(changes: &[Change]) -> Vec<Total> {
    let mut sums = BTreeMap::<_, (usize, BTreeMap<_, u64>)>::new();
    for change in changes {
        let (calls, money) = sums.entry((change.was.fate, change.would_be.fate)).or_default();
        *calls += 1;
        if let Some(amount) = amount(change) {
            let sum = money.entry(amount.currency).or_default();
            *sum = sum.saturating_add(amount.minor);
        }
    }
    let total = |((was, would_be), (calls, money)): (_, (_, BTreeMap<_, _>))| Total {
        was,
        would_be,
        calls,
        money: money.into_iter().map(|(currency, minor)| Money { minor, currency }).collect(),
    };
    sums.into_iter().map(total).collect()
}

fn in_words(report: &Report, totals: &[Total]) -> String {
    let mut parts = Vec::new();
    if !report.changes.is_empty() {
        let row = |change: &Change| {
            let amount = amount(change).map(|amount| amount.to_string()).unwrap_or_default();
            let Change { action, tenant, tool, status, was, would_be, .. } = change;
            [
                action.to_string(),
                tenant.to_string(),
                tool.to_string(),
                status.to_string(),
                was.to_string(),
                would_be.to_string(),
                amount,
            ]
        };
        parts.push(table(
            ["Action", "Tenant", "Tool", "Status", "Was", "Would be", "Amount"],
            report.changes.iter().map(row),
        ));
        let row = |total: &Total| {
            let money = total.money.iter().map(Money::to_string).collect::<Vec<_>>().join(" and ");
            [total.was.to_string(), total.would_be.to_string(), total.calls.to_string(), money]
        };
        parts.push(table(["Was", "Would be", "Calls", "Money"], totals.iter().map(row)));
    }
    parts.push(format!(
        "Of {} compared, {} would get another verdict.",
        counted(report.compared, "call"),
        report.changes.len()
    ));
    for (heading, counts) in [("Rule on trial", &report.shadowed), ("Not compared", &report.skipped)] {
        let rows = counts.iter().map(|(name, count)| [name.clone(), count.to_string()]);
        parts.extend((!counts.is_empty()).then(|| table([heading, "Calls"], rows)));
    }
    parts.join("\n\n")
}

pub async fn run(args: Args, output: Output) -> anyhow::Result<()> {
    let (policy, store) = (
        Arc::new(args.policy.load_for_rehearsal(checkrein_policy::load)?),
        args.database.open(Purpose::Inspect).await?,
    );
    let mut tenants = store.tenants().await?;
    if let Some(tenant) = args.tenant {
        tenants = vec![
            tenants
                .into_iter()
                .find(|known| *known == tenant)
                .with_context(|| format!("there is no tenant `{tenant}`"))?,
        ];
    }
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{spinner} {human_pos} events read")?);
    let report = replay::run(
        &policy,
        &store,
        &tenants,
        args.since.map_or(Timestamp::default(), Timestamp::at_start_of),
        || bar.inc(1),
    )
    .await?;
    bar.finish_and_clear();
    let (totals, mut whole) = (totals(&report.changes), json!(report));
    whole["totals"] = json!(totals);
    output.print(&whole, || in_words(&report, &totals))?;
    ensure!(
        !args.strict || report.changes.is_empty(),
        "{} would change",
        counted(report.changes.len(), "verdict")
    );
    Ok(())
}
