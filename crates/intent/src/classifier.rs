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
use crate::windows::windows;
use crate::{Encoder, Example, ModelFolder};

/// An honest customer who is blocked is lost, so being the likeliest intent is not enough for this one.
const LEAST_FOR_OVERRIDE: f32 = 0.5;
/// An intent with fewer examples gets higher scores, or the many of `other` would drown it.
const AMPLE_EXAMPLES: f32 = 100.0;
/// The cosine from which a message is about a topic.
const ON_TOPIC: f32 = 0.6;
/// Fewer are embedded in a moment.
const WORTH_A_BAR: usize = 200;

pub struct Classifier {
    encoder: Arc<Encoder>,
    likeness: Likeness,
    intents: Vec<Name>,
    /// For each intent, one for each example.
    coefficients: Vec<f32>,
    /// The embeddings of the topics that are for people.
    topics: Vec<f32>,
}

/// What one window of a message is.
#[derive(Clone, Debug)]
pub struct Reading {
    pub intent: Name,
    /// About 1 for an example of the intent, and about 0 for one of another.
    pub score: f32,
    pub is_for_people: bool,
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
    pub fn train(
        encoder: Arc<Encoder>,
        folder: &ModelFolder,
        sets: &[&[Example<'_>]],
        topics_for_people: &[String],
    ) -> io::Result<Self> {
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
        let inputs =
            ["coefficients"].into_iter().chain(texts.iter().map(String::as_str)).chain(labels.clone());
        let coefficients = folder.cached(inputs, || {
            let examples = texts.par_iter().zip(embeddings.par_chunks(WIDTH));
            let rows = examples.map(|(text, embedding)| likeness.to_examples(text, embedding));
            let rows = rows.collect::<Vec<_>>();
            Ok(intents.par_iter().flat_map(|intent| ridge::fit(&rows, targets(&labels, intent))).collect())
        })?;
        let topics: Vec<_> = topics_for_people.iter().map(|topic| readable(topic)).collect();
        Ok(Self { topics: embed_all(&encoder, folder, &topics)?, encoder, likeness, intents, coefficients })
    }

    pub fn encoder(&self) -> Arc<Encoder> {
        self.encoder.clone()
    }

    /// The parts of a message that are read one by one. There is at least one.
    pub fn windows(message: &str) -> Vec<String> {
        windows(&readable(message)).into_iter().map(String::from).collect()
    }

    pub fn read(&self, window: &str) -> io::Result<Reading> {
        if !window.contains(char::is_alphanumeric) {
            return Ok(Reading { intent: OTHER.into(), score: 1.0, is_for_people: false });
        }
        let embedding = self.encoder.embed(window)?;
        let alike = self.likeness.to_examples(window, &embedding);
        let scores =
            self.intents.iter().zip(self.coefficients.chunks(alike.len()).map(|own| dot(own, &alike)));
        let possible = scores.filter(|(intent, score)| **intent != OVERRIDE || *score >= LEAST_FOR_OVERRIDE);
        let best = possible.max_by(|one, other| one.1.total_cmp(&other.1));
        let (intent, score) = best.map_or((OTHER.into(), 0.0), |(intent, score)| (intent.clone(), score));
        let is_for_people = self.topics.chunks(WIDTH).any(|topic| dot(topic, &embedding) >= ON_TOPIC);
        Ok(Reading { intent, score, is_for_people })
    }
}

fn targets(labels: &[&str], intent: &str) -> Vec<f32> {
    let count = labels.iter().filter(|label| **label == intent).count() as f32;
    let target = (AMPLE_EXAMPLES / count).powf(0.25).max(1.0);
    labels.iter().map(|label| if *label == intent { target } else { 0.0 }).collect()
}

impl Reading {
    /// Of a message's windows, the one with the highest rank speaks for it. Small talk around a question does not.
    pub fn rank(&self) -> (bool, i32) {
        (self.intent != OTHER, (self.score * 1000.0) as i32)
    }
}
