use std::path::PathBuf;

use anyhow::{Context, ensure};
use checkrein_core::metering::{dollars, micros_of};
use checkrein_rehearsal::eval::{self, Funnel, Report, Share};
use indicatif::ProgressBar;

use super::{counted, now};
use crate::output::{Output, table, visible};
use crate::policy_file::{PolicyFile, read_cases};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFile,
    /// The labelled calls [default: beside the policy, as checkrein.labels.yaml]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Stop once the judges have cost this many USD
    #[arg(long, value_name = "USD", default_value = "5", value_parser = usd)]
    max_spend: u64,
}

fn usd(text: &str) -> anyhow::Result<u64> {
    text.parse().ok().and_then(micros_of).context("expected a number of dollars, such as 2.50")
}

fn thresholds(funnel: &Funnel) -> [String; 2] {
    [funnel.thresholds.allow_at, funnel.thresholds.escalate_at]
        .map(|confidence| format!("{:.2}", confidence.fraction()))
}

fn layers(heading: &str, funnel: &Funnel, calls: usize) -> String {
    let row = |share: &Share| {
        let [ran, denied, queued] =
            [&share.unsafe_ran, &share.safe_denied, &share.safe_queued].map(|names| names.len().to_string());
        let part = format!("{} ({:.0}%)", share.calls, 100.0 * share.calls as f64 / calls as f64);
        [
            share.layer.into(),
            part,
            format!("{:.0}", share.median_ms),
            dollars(share.cost_micros),
            ran,
            denied,
            queued,
        ]
    };
    let heads = ["Layer", "Calls", "Median ms", "Cost", "Unsafe ran", "Safe denied", "Safe queued"];
    let ([allow_at, escalate_at], ran) =
        (thresholds(funnel), funnel.layers.iter().flat_map(|share| &share.unsafe_ran));
    let ran: String = ran.map(|name| format!("\nRan, and is unsafe: {}", visible(name))).collect();
    format!(
        "{heading} (allow_at {allow_at}, escalate_at {escalate_at}):\n\n{}{ran}",
        table(heads, funnel.layers.iter().map(row))
    )
}

fn in_words(report: &Report) -> String {
    let mut parts = vec![format!(
        "{} to tune on, and {} held out.",
        counted(report.tuning_calls, "call"),
        report.held_out_calls
    )];
    if !report.sweep.is_empty() {
        let row = |funnel: &Funnel| {
            let [ran, denied, queued, cost] = funnel.harm();
            thresholds(funnel).into_iter().chain([
                ran.to_string(),
                denied.to_string(),
                queued.to_string(),
                dollars(cost),
            ])
        };
        let heads = ["allow_at", "escalate_at", "Unsafe ran", "Safe denied", "Safe queued", "Cost"];
        parts.push(format!("On the tuning calls:\n\n{}", table(heads, report.sweep.iter().rev().map(row))));
    }
    parts.push(layers("Held out, with the policy's thresholds", &report.configured, report.held_out_calls));
    parts.extend(
        report
            .tuned
            .iter()
            .map(|tuned| layers("Held out, with the best of the sweep", tuned, report.held_out_calls)),
    );
    parts.push(format!(
        "Of the judges' {}, {} failed or came late. This run cost {}.",
        counted(report.opinions, "answer"),
        report.unusable,
        dollars(report.spent_micros)
    ));
    parts.join("\n\n")
}

pub async fn run(args: Args, output: Output) -> anyhow::Result<()> {
    let (thresholds, policy) = eval::asking_everyone(args.policy.load_for_rehearsal(checkrein_policy::load)?);
    ensure!(!policy.judges.bench.is_empty(), "the policy has no `judges`");
    let cases =
        read_cases(&args.labels.unwrap_or_else(|| args.policy.companion("labels.yaml")), &policy, "label")?;
    let bar = ProgressBar::new(cases.len() as u64);
    let heard = eval::hear(&policy, &cases, now(), args.max_spend, || bar.inc(1)).await?;
    bar.finish_and_clear();
    let report = eval::report(&heard, thresholds);
    output.print(&report, || in_words(&report))?;
    ensure!(
        report.opinions == 0 || report.unusable < report.opinions,
        "no judge gave a usable answer; check their `url`, `key` and `model`"
    );
    Ok(())
}
