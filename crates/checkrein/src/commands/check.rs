use std::collections::BTreeMap;

use checkrein_core::metering::dollars;
use checkrein_policy::{Ceiling, Exposure, Stage};
use serde_json::json;

use crate::output::{Output, table};
use crate::policy_file::PolicyFile;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFile,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<()> {
    let (policy, _) = args.policy.load()?;
    let (exposure, budgets) = (policy.exposure(), BTreeMap::from_iter(policy.highest_budgets()));
    output.print(&json!({ "version": policy.version, "tools": exposure, "budget_micros": budgets }), || {
        let heads = ["Tool", "Effect", "Who decides", "A day, with a person", "A day, without", "Tenants"];
        let mut text = format!("The policy is valid. Its version is {}.", policy.version);
        if !exposure.is_empty() {
            text += &format!("\n\n{}", table(heads, exposure.iter().map(row)));
        }
        if exposure.iter().filter(|tool| !tool.with_person.is_empty()).count() > 1 {
            text += "\n\nEach figure is for its tool alone. Tools under one cap share it.";
        }
        if !budgets.is_empty() {
            let rows = budgets.iter().map(|(budget, micros)| [budget.to_string(), dollars(*micros)]);
            text += &format!("\n\n{}", table(["Budget", "Highest for any tenant"], rows));
        }
        text
    })
}

fn row(tool: &Exposure) -> [String; 6] {
    let ceilings = |ceilings: &[Ceiling]| match ceilings {
        _ if tool.with_person.is_empty() => "-".into(),
        [] => "0".into(),
        some => some.iter().map(Ceiling::to_string).collect::<Vec<_>>().join(" and "),
    };
    let tenants = match tool.tenants.as_deref() {
        None => "any".into(),
        Some([]) => "none".into(),
        Some(many) if many.len() > 4 => format!("{} listed", many.len()),
        Some(few) => few.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
    };
    [
        match tool.stage {
            Stage::Propose => format!("{} (propose)", tool.tool),
            _ => format!("{}{}", tool.tool, if tool.mock { " (mock)" } else { "" }),
        },
        tool.effect.to_string(),
        tool.decided_by.clone(),
        ceilings(&tool.with_person),
        ceilings(&tool.without_person),
        tenants,
    ]
}
