//! The embedding model: from a text to a vector that stands for its meaning.

use std::fs::File;
use std::io;

use tokenizers::{EncodeOptions, Override, Tokenizer};

use crate::layers::{Block, Kernels, Norm, WIDTH};
use crate::weights::Weights;

const BLOCKS: usize = 12;
/// What the model was trained on, less the two marks around a text.
const MOST_TOKENS: usize = 126;
const OPENING: u32 = 0;
const CLOSING: u32 = 2;

pub struct Encoder {
    tokenizer: Tokenizer,
    /// Four fifths of it are the vocabulary, whose rows are read as they are needed.
    file: Weights,
    positions: Vec<f32>,
    norm: Norm,
    blocks: Vec<Block>,
}

impl Encoder {
    pub fn new(tokenizer: File, weights: File) -> io::Result<Self> {
        let (file, kernels) = (Weights::new(weights)?, Kernels::default());
        let mut positions =
            file.part("embeddings.position_embeddings.weight", 0..(MOST_TOKENS + 2) * WIDTH)?;
        let segment = file.part("embeddings.token_type_embeddings.weight", 0..WIDTH)?;
        positions.iter_mut().zip(segment.iter().cycle()).for_each(|(position, segment)| *position += segment);
        let blocks =
            (0..BLOCKS).map(|number| Block::load(&file, number, &kernels)).collect::<Result<_, _>>()?;
        let tokenizer = tokenizers::from_str(&io::read_to_string(tokenizer)?).map_err(io::Error::other)?;
        Ok(Self { tokenizer, positions, norm: Norm::load(&file, "embeddings")?, blocks, file })
    }

    /// The mean of its tokens' rows, of length one.
    pub fn embed(&self, text: &str) -> io::Result<Vec<f32>> {
        let mut options = EncodeOptions::default();
        // A customer's `</s>` is text.
        (options.add_special_tokens, options.encode_special_tokens) = (false, true);
        (options.padding, options.truncation) = (Override::Off, Override::Off);
        let encoded = self.tokenizer.encode(text, &options).wait().map_err(io::Error::other)?;
        let tokens: Vec<u32> = encoded.iter().flat_map(|encoding| encoding.ids()).copied().collect();
        let (mut sum, kernels) = (vec![0.0; WIDTH], Kernels::default());
        for piece in tokens.chunks(MOST_TOKENS) {
            let mut rows = Vec::new();
            for token in [OPENING].iter().chain(piece).chain([&CLOSING]) {
                let start = *token as usize * WIDTH;
                rows.extend(self.file.part("embeddings.word_embeddings.weight", start..start + WIDTH)?);
            }
            rows = self.norm.of_sum(rows, &self.positions);
            for block in &self.blocks {
                rows = block.apply(&rows, &kernels)?;
            }
            for row in rows.chunks(WIDTH) {
                sum.iter_mut().zip(row).for_each(|(sum, number)| *sum += number);
            }
        }
        Ok(of_length_one(sum))
    }
}

pub(crate) fn of_length_one(mut vector: Vec<f32>) -> Vec<f32> {
    let length = vector.iter().map(|number| number * number).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.iter_mut().for_each(|number| *number /= length);
    vector
}
