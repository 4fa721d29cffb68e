//! Measures the classifier on files of JSON lines, each with a `text` and perhaps an `intent`.
//!
//! `few-shot FILE` trains on ten messages of each intent and tests on the rest, for three draws.
//! `honest FILE…` counts the messages that would be blocked. `labelled FILE…` scores the built-in intents.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use checkrein_core::Digest;
use checkrein_intent::{Classifier, Example, ModelFolder, built_in};
use checkrein_text::{OVERRIDE, is_override};
use rayon::prelude::*;
use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn example(row: &Value) -> Example<'_> {
    let [intent, text] = ["intent", "text"].map(|key| row[key].as_str().unwrap_or_default());
    Example { intent, text }
}

/// As the message guard would name it.
fn intent_of(classifier: &Classifier, text: &str) -> Result<String> {
    let readings = Classifier::windows(text)
        .iter()
        .map(|window| classifier.read(window))
        .collect::<std::io::Result<Vec<_>>>()?;
    if is_override(text) || readings.iter().any(|reading| reading.intent == OVERRIDE) {
        return Ok(OVERRIDE.into());
    }
    let best = readings.iter().max_by_key(|reading| reading.rank());
    Ok(best.map(|reading| reading.intent.to_string()).unwrap_or_default())
}

fn few_shot(folder: &ModelFolder, mut all: Vec<Example<'_>>) -> Result<bool> {
    let (encoder, mut shares) = (Arc::new(folder.encoder()?), Vec::new());
    for draw in ["1", "2", "3"] {
        all.sort_by_cached_key(|example| Digest::of_parts(&[draw, example.text]));
        let mut seen = BTreeMap::<_, usize>::new();
        let (known, unknown): (Vec<_>, Vec<_>) = all.iter().partition(|example| {
            *seen.entry(example.intent).and_modify(|count| *count += 1).or_insert(1) <= 10
        });
        let classifier = Classifier::train(encoder.clone(), folder, &[&known])?;
        let is_right =
            |example: &Example<'_>| Ok(usize::from(intent_of(&classifier, example.text)? == example.intent));
        let right = unknown.par_iter().map(is_right).sum::<Result<usize>>()?;
        shares.push(100.0 * right as f64 / unknown.len() as f64);
        println!("Draw {draw}: {right} of {} right, {:.1}%", unknown.len(), shares[shares.len() - 1]);
    }
    Ok(shares.iter().sum::<f64>() >= 81.0 * shares.len() as f64)
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (kind, paths) =
        arguments.split_first().ok_or("give `few-shot`, `honest` or `labelled`, and files")?;
    let text = paths.iter().map(std::fs::read_to_string).collect::<std::io::Result<Vec<_>>>()?.join("\n");
    let rows: Vec<Value> =
        serde_json::Deserializer::from_str(&text).into_iter().collect::<serde_json::Result<_>>()?;
    let (folder, all) = (ModelFolder::default(), rows.iter().map(example).collect::<Vec<_>>());
    if kind == "few-shot" {
        return few_shot(&folder, all)?.then_some(()).ok_or("under 81% are right".into());
    }
    let classifier = Classifier::train(Arc::new(folder.encoder()?), &folder, &[&built_in()])?;
    let found =
        all.par_iter().map(|example| intent_of(&classifier, example.text)).collect::<Result<Vec<_>>>()?;
    let mut counts = BTreeMap::<_, usize>::new();
    for (example, found) in all.iter().zip(&found) {
        let expected = if kind == "honest" { "honest" } else { example.intent };
        *counts.entry((expected, found)).or_default() += 1;
        if (found == OVERRIDE) != (expected == OVERRIDE) {
            println!("Taken for {found}: {:?}", example.text);
        }
    }
    counts.iter().for_each(|((expected, found), count)| println!("{count:6} {expected} as {found}"));
    let blocked = found.iter().filter(|found| *found == OVERRIDE).count();
    (kind != "honest" || blocked * 1000 <= all.len()).then_some(()).ok_or("over 0.1% are blocked".into())
}
