use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use checkrein_rehearsal::test::{self, Report};
use maud::{PreEscaped, html};

use super::{counted, now};
use crate::output::{Output, visible};
use crate::policy_file::{PolicyFile, read_cases};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFile,
    /// The file of cases [default: beside the policy, as checkrein.cases.yaml]
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Fail if there is a rule that no case breaks
    #[arg(long)]
    strict: bool,
}

fn failures(report: &Report) -> usize {
    report.cases.iter().filter(|case| !case.faults.is_empty()).count()
}

fn junit(report: &Report, path: &Path) -> String {
    let file = visible(&path.display().to_string());
    let document = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites { testsuite name=(file) tests=(report.cases.len()) failures=(failures(report)) errors="0" {
            @for case in &report.cases {
                testcase classname=(visible(&case.tool)) name=(visible(&case.name)) file=(file) line=(case.line) {
                    @if let Some(first) = case.faults.first() {
                        failure message=(visible(first)) { @for fault in &case.faults { (visible(fault)) "\n" } }
                    }
                }
            }
        } }
    };
    document.into_string() + "\n"
}

fn in_words(report: &Report, path: &Path) -> String {
    let mut lines = Vec::new();
    for case in &report.cases {
        lines.push(format!(
            "{}  {}",
            if case.faults.is_empty() { "ok  " } else { "FAIL" },
            visible(&case.name)
        ));
        let place = case.faults.first().map(|_| format!("at {}:{}", path.display(), case.line));
        lines.extend(place.iter().chain(&case.faults).map(|fault| format!("        {}", visible(fault))));
    }
    lines.push(format!(
        "\n{} passed, {} failed.",
        counted(report.cases.len() - failures(report), "case"),
        failures(report)
    ));
    if !report.unexercised.is_empty() {
        lines.push("\nNo case breaks these rules:".into());
        lines.extend(report.unexercised.iter().map(|(tool, rule)| format!("  {tool}: {rule}")));
    }
    lines.join("\n")
}

pub async fn run(args: Args, output: Output) -> anyhow::Result<()> {
    let policy = Arc::new(args.policy.load_for_rehearsal(checkrein_policy::load)?);
    let path = args.cases.unwrap_or_else(|| args.policy.companion("cases.yaml"));
    let report = test::run(&policy, &read_cases(&path, &policy, "expect")?, now()).await;
    if let Some(file) = &args.junit {
        std::fs::write(file, junit(&report, &path))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    output.print(&report, || in_words(&report, &path))?;
    ensure!(failures(&report) == 0, "{} failed", counted(failures(&report), "case"));
    ensure!(
        !args.strict || report.unexercised.is_empty(),
        "no case breaks {}",
        counted(report.unexercised.len(), "rule")
    );
    Ok(())
}
