//! Printing results. Whatever a model or a customer wrote is shown, never obeyed by the terminal.

use std::io::{self, Write};

pub use checkrein_core::visible;
use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` as JSON if that was asked for, and `for_people` otherwise.
    pub fn print(self, value: &impl Serialize, for_people: impl FnOnce() -> String) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string_pretty(value)? } else { for_people() };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}

/// Asks at the terminal. Anything but a yes is a no.
pub fn confirm(question: &str) -> io::Result<bool> {
    eprint!("\n{question} [y/N] ");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// A field of an answer as text: a string as it is, nothing for null, and JSON for the rest.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn amount(value: &Value) -> String {
    serde_json::from_value::<checkrein_core::Money>(value.clone())
        .map(|money| money.to_string())
        .unwrap_or_default()
}

pub fn table(
    heads: impl IntoIterator<Item: ToString>,
    rows: impl IntoIterator<Item: IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(heads.into_iter().map(|head| head.to_string()).collect::<Vec<_>>());
    table
        .add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| visible(&cell)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

/// Labelled lines, leaving out those with nothing to say.
pub fn card<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let lines = fields.into_iter().filter(|(_, value)| !value.is_empty());
    lines
        .map(|(label, value)| format!("{:<12} {}", visible(label), visible(&value)))
        .collect::<Vec<_>>()
        .join("\n")
}
