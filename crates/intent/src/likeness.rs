//! How much a text is like each example: in meaning, and in its runs of letters, which catch the words that the
//! model does not know.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use rten_simd::SimdUnaryOp;
use rten_vecmath::Exp;

use crate::encoder::of_length_one;
use crate::layers::WIDTH;
use crate::ridge::dot;

const RUN_LENGTHS: std::ops::RangeInclusive<usize> = 2..=5;
const SHARE_OF_LETTERS: f32 = 0.25;
/// The higher, the faster likeness falls off with distance.
const SHARPNESS: f32 = 1.5;

struct Run {
    rarity: f32,
    /// The examples that have it, each with its weight there.
    holders: Vec<(u32, f32)>,
}

pub(crate) struct Likeness {
    /// What all embeddings have in common, and so says nothing.
    mean: Vec<f32>,
    meanings: Vec<f32>,
    runs: HashMap<u64, Run>,
}

/// Each run of letters within a word, with a weight that grows slowly with its count.
fn runs_in(text: &str) -> Vec<(u64, f32)> {
    let mut runs = Vec::new();
    for word in text.split_whitespace() {
        let letters: Vec<_> = [' '].into_iter().chain(word.chars()).chain([' ']).collect();
        let all = RUN_LENGTHS.flat_map(|length| letters.windows(length));
        runs.extend(all.map(|run| FixedState::default().hash_one(run)));
    }
    runs.sort_unstable();
    runs.chunk_by(u64::eq).map(|same| (same[0], 1.0 + (same.len() as f32).ln())).collect()
}

impl Likeness {
    pub fn new(texts: &[String], embeddings: &[f32]) -> Self {
        let mut mean = vec![0.0; WIDTH];
        for embedding in embeddings.chunks(WIDTH) {
            mean.iter_mut().zip(embedding).for_each(|(mean, number)| *mean += number / texts.len() as f32);
        }
        let (counted, mut holders) =
            (texts.iter().map(|text| runs_in(text)).collect::<Vec<_>>(), HashMap::default());
        counted.iter().flatten().for_each(|(run, _)| *holders.entry(*run).or_insert(0.0) += 1.0);
        let rarity = |holders: f32| 1.0 + ((texts.len() + 1) as f32 / (holders + 1.0)).ln();
        let runs =
            holders.into_iter().map(|(run, count)| (run, Run { rarity: rarity(count), holders: Vec::new() }));
        let mut likeness = Self { mean, meanings: Vec::new(), runs: runs.collect() };
        likeness.meanings =
            embeddings.chunks(WIDTH).flat_map(|embedding| likeness.meaning(embedding)).collect();
        for (example, runs) in (0..).zip(counted) {
            for (run, weight) in likeness.weighed(runs) {
                likeness.runs.entry(run).and_modify(|run| run.holders.push((example, weight)));
            }
        }
        likeness
    }

    fn meaning(&self, embedding: &[f32]) -> Vec<f32> {
        of_length_one(embedding.iter().zip(&self.mean).map(|(number, mean)| number - mean).collect())
    }

    fn weighed(&self, runs: Vec<(u64, f32)>) -> Vec<(u64, f32)> {
        let known =
            runs.into_iter().filter_map(|(run, weight)| Some((run, weight * self.runs.get(&run)?.rarity)));
        let (runs, weights): (Vec<_>, _) = known.unzip();
        runs.into_iter().zip(of_length_one(weights)).collect()
    }

    /// For each example, a number that is 1 for the same text and falls towards 0.
    pub fn to_examples(&self, text: &str, embedding: &[f32]) -> Vec<f32> {
        let meaning = self.meaning(embedding);
        let mut alike: Vec<_> = self
            .meanings
            .chunks(WIDTH)
            .map(|other| (1.0 - SHARE_OF_LETTERS) * dot(&meaning, other))
            .collect();
        for (run, weight) in self.weighed(runs_in(text)) {
            for (example, theirs) in self.runs.get(&run).map_or(&[][..], |run| &run.holders) {
                alike[*example as usize] += SHARE_OF_LETTERS * weight * theirs;
            }
        }
        alike.iter_mut().for_each(|cosine| *cosine = SHARPNESS * (*cosine - 1.0));
        Exp {}.map_mut(&mut alike);
        alike
    }
}
