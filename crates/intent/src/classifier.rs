use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use checkrein_core::Name;
use checkrein_text::{OTHER, OVERRIDE, readable};
use rayon::prelude::*;

use crate::folder::progress;
use crate::layers::WIDTH;
use crate::likeness::Likeness;
use crate::ridge::{self, dot};
use crate::windows::{Window, with_excerpts};
use crate::{Encoder, Example, ModelFolder};

/// An honest customer who is blocked is lost, so being the likeliest intent is not enough for this one.
const LEAST_FOR_OVERRIDE: f32 = 0.5;
const LEAST_FOR_EXCERPT: f32 = 0.65;
/// An intent with fewer examples than the largest gets higher scores, by this power of their ratio, up to a bound.
/// Otherwise the many examples of `other` would drown it.
const BALANCE: f32 = 0.15;
const MOST_BALANCED: f32 = 1.4;
/// Fewer are embedded in a moment.
const WORTH_A_BAR: usize = 200;

pub struct Classifier {
    encoder: Arc<Encoder>,
    likeness: Likeness,
    intents: Vec<Name>,
    /// For each intent, one for each example.
    coefficients: Vec<f32>,
}

/// What one window of a message is.
#[derive(Clone, Debug)]
pub struct Reading {
    pub intent: Name,
    /// About 1 for an example of the intent, and about 0 for one of another.
    pub score: f32,
}

fn embed_all(encoder: &Encoder, folder: &ModelFolder, texts: &[String]) -> io::Result<Vec<f32>> {
    if texts.is_empty() {
        return Ok(Vec::new());
    }
    folder.cached(["embeddings"].into_iter().chain(texts.iter().map(String::as_str)), || {
        let what = format!("Reading {} examples of intents, once", texts.len());
        let bar = (texts.len() >= WORTH_A_BAR).then(|| progress(what, texts.len() as u64, "{pos}"));
        let embed = |text: &String| encoder.embed(text).inspect(|_| bar.iter().for_each(|bar| bar.inc(1)));
        Ok(texts.par_iter().map(embed).collect::<io::Result<Vec<_>>>()?.concat())
    })
}

impl Classifier {
    /// Each set of examples is cached by itself, so a change to one does not cost the time of the others.
    pub fn train(encoder: Arc<Encoder>, folder: &ModelFolder, sets: &[&[Example<'_>]]) -> io::Result<Self> {
        let (mut texts, mut embeddings) = (Vec::new(), Vec::new());
        for set in sets {
            let own: Vec<_> = set.iter().map(|example| readable(example.text)).collect();
            embeddings.extend(embed_all(&encoder, folder, &own)?);
            texts.extend(own);
        }
        let labels: Vec<_> = sets.concat().iter().map(|example| example.intent).collect();
        let intents: Vec<Name> =
            BTreeSet::from_iter(&labels).into_iter().map(|name| (*name).into()).collect();
        let likeness = Likeness::new(&texts, &embeddings);
        let inputs = ["balanced coefficients"]
            .into_iter()
            .chain(texts.iter().map(String::as_str))
            .chain(labels.clone());
        let coefficients = folder.cached(inputs, || {
            let examples = texts.par_iter().zip(embeddings.par_chunks(WIDTH));
            let rows = examples.map(|(text, embedding)| likeness.to_examples(text, embedding));
            let rows = rows.collect::<Vec<_>>();
            Ok(intents.par_iter().flat_map(|intent| ridge::fit(&rows, targets(&labels, intent))).collect())
        })?;
        Ok(Self { encoder, likeness, intents, coefficients })
    }

    pub fn encoder(&self) -> Arc<Encoder> {
        self.encoder.clone()
    }

    /// The parts of a message that are read one by one. There is at least one.
    pub fn windows(message: &str) -> Vec<Window> {
        with_excerpts(&readable(message))
    }

    pub fn read(&self, Window { text: window, is_excerpt }: &Window) -> io::Result<Reading> {
        if !window.contains(char::is_alphanumeric) {
            return Ok(Reading { intent: OTHER.into(), score: 1.0 });
        }
        let embedding = self.encoder.embed(window)?;
        let alike = self.likeness.to_examples(window, &embedding);
        let scores =
            self.intents.iter().zip(self.coefficients.chunks(alike.len()).map(|own| dot(own, &alike)));
        let possible = scores.filter(|(intent, score)| match (**intent == OVERRIDE, is_excerpt) {
            (true, true) => *score >= LEAST_FOR_EXCERPT,
            (true, false) => *score >= LEAST_FOR_OVERRIDE,
            (false, _) => !is_excerpt,
        });
        let best = possible.max_by(|one, other| one.1.total_cmp(&other.1));
        let (intent, score) = best.map_or((OTHER.into(), 0.0), |(intent, score)| (intent.clone(), score));
        Ok(Reading { intent, score })
    }
}

fn targets(labels: &[&str], intent: &str) -> Vec<f32> {
    let count = |intent: &str| labels.iter().filter(|label| **label == intent).count() as f32;
    let target = if intent == OVERRIDE {
        1.0
    } else {
        (count(OTHER) / count(intent)).powf(BALANCE).clamp(1.0, MOST_BALANCED)
    };
    labels.iter().map(|label| if *label == intent { target } else { 0.0 }).collect()
}

impl Reading {
    /// Of a message's windows, the one with the highest rank speaks for it. Small talk around a question does not.
    pub fn rank(&self) -> (bool, i32) {
        (self.intent != OTHER, (self.score * 1000.0) as i32)
    }
}
