use std::io::Write;

use checkrein_rehearsal::labels;
use checkrein_store::Purpose;

use crate::commands::Place;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    /// How many, from the newest on
    #[arg(long, default_value_t = 1000)]
    limit: usize,
}

/// As YAML that reads back as the same values, and in which nothing is taken for a variable or acts on a terminal.
fn line(case: &serde_json::Value) -> String {
    let text = case.to_string().replace("${", "$${");
    let escaped = |letter: char| match checkrein_core::is_hidden(letter) {
        true => format!("\\U{:08x}", u32::from(letter)),
        false => letter.into(),
    };
    text.chars().map(escaped).collect()
}

pub async fn run(Args { place, limit }: Args) -> anyhow::Result<()> {
    let cases = labels::export(&place.database.open(Purpose::Inspect).await?, &place.tenant, limit).await?;
    anyhow::ensure!(
        !cases.is_empty(),
        "no person has decided a reversible call of the tenant `{}`",
        place.tenant
    );
    let lines: String = cases.iter().map(|case| format!("  - {}\n", line(case))).collect();
    Ok(write!(
        std::io::stdout(),
        "# Approved calls are safe, and rejected ones unsafe. This holds customers' words and records.\ncases:\n{lines}"
    )?)
}
