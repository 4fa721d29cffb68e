//! Measures the reader of figures on a corpus of amounts: JSON Lines with `text`, and the values in `value`, `from`,
//! `to` or `results`. It prints each amount that it missed.

use std::error::Error;

use checkrein_text::figures_in;
use rust_decimal::Decimal;
use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    let (mut found, mut all) = (0, 0);
    for path in std::env::args().skip(1) {
        for line in std::fs::read_to_string(&path)?.lines() {
            let case: Value = serde_json::from_str(line)?;
            let text = case["text"].as_str().unwrap_or_default();
            let figures = figures_in(text);
            // A corpus counts cents as such, where the reader gives major units.
            let is_in_cents =
                ["Cent", "Pence", "Penny", "Sen"].iter().any(|unit| line.contains(&format!("\"{unit}\"")));
            let listed = case["results"].as_array().into_iter().flatten().map(|result| &result["value"]);
            for value in listed.chain([&case["value"], &case["from"], &case["to"]]).filter_map(Value::as_str)
            {
                let value = value.trim_end_matches('%').parse::<Decimal>()?.abs();
                let is_found = figures.iter().any(|figure| {
                    figure.value == value || is_in_cents && figure.value == value / Decimal::ONE_HUNDRED
                });
                if !is_found {
                    println!("missed {value} in {text:?}");
                }
                (found, all) = (found + u32::from(is_found), all + 1);
            }
        }
    }
    println!("Found {found} of {all} amounts.");
    if found * 100 >= all * 95 { Ok(()) } else { Err("that is under 95%".into()) }
}
