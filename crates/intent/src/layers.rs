//! The layers of a BERT encoder. Each takes and gives one row of numbers for each token.

use std::io;

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix, QuantParams};
use rten_simd::{SimdOp, SimdUnaryOp};
use rten_tensor::Matrix;
use rten_vecmath::{
    ExtendInit, Gelu, MinMax, Normalize, NormalizeOptions, Quantize, Softmax, Sum, SumSquareSub,
};

use crate::weights::Weights;

pub(crate) const WIDTH: usize = 384;
const HEAD: usize = 32;
/// Seven bits, since processors without VNNI add two products in 16.
const LARGEST_WEIGHT: f32 = 63.0;

#[derive(Default)]
pub(crate) struct Kernels {
    bytes: GemmExecutor<u8, i8, i32>,
    floats: GemmExecutor,
}

/// A fully connected layer, in integers: a scale for each output's weights, and one for each token's row.
struct Dense {
    weights: PackedBMatrix<i8>,
    scales: Vec<f32>,
    biases: Vec<f32>,
}

impl Dense {
    /// Several layers that take the same input become one.
    fn load(file: &Weights, names: &[String], kernels: &Kernels) -> io::Result<Self> {
        let joined = |part| {
            let tensors = names.iter().map(|name| file.whole(&format!("{name}.{part}")));
            tensors.collect::<io::Result<Vec<_>>>().map(|tensors| tensors.concat())
        };
        let (exact, biases) = (joined("weight")?, joined("bias")?);
        let (inputs, mut rounded, mut scales) = (exact.len() / biases.len(), Vec::new(), Vec::new());
        for row in exact.chunks(inputs) {
            let (least, most) = MinMax::new(row).dispatch();
            let scale = most.max(-least).max(f32::MIN_POSITIVE) / LARGEST_WEIGHT;
            rounded.extend(row.iter().map(|weight| (weight / scale + 0.5f32.copysign(*weight)) as i8));
            scales.push(scale);
        }
        let weights = kernels.bytes.prepack_b(strided([inputs, biases.len()], &rounded, [1, inputs])?);
        Ok(Self { weights, scales, biases })
    }

    fn apply(&self, rows: &[f32], kernels: &Kernels) -> io::Result<Vec<f32>> {
        let (inputs, outputs) = (self.weights.rows(), self.weights.cols());
        let (mut rounded, mut scales, mut zeros) = (Vec::with_capacity(rows.len()), Vec::new(), Vec::new());
        for row in rows.chunks(inputs) {
            let (least, most) = MinMax::new(row).dispatch();
            let scale = (most.max(0.0) - least.min(0.0)).max(f32::EPSILON) / 255.0;
            let zero = (-least / scale).round() as u8;
            rounded.extend_init(|room| Quantize::new(row, &mut room[..inputs], 1.0 / scale, zero).dispatch());
            scales.push(scale);
            zeros.push(zero);
        }
        let mut sums = vec![0; scales.len() * outputs];
        let rounded = GemmInputA::Unpacked(strided([scales.len(), inputs], &rounded, [inputs, 1])?);
        let options = GemmOptions { a_quant: Some(QuantParams { zero_point: &zeros }), ..Default::default() };
        let weights = GemmInputB::Packed(&self.weights);
        kernels.bytes.gemm(&mut sums, rounded, weights, options).map_err(io::Error::other)?;
        let mut result = Vec::with_capacity(sums.len());
        for (sums, row_scale) in sums.chunks(outputs).zip(scales) {
            let each = sums.iter().zip(&self.scales).zip(&self.biases);
            result.extend(each.map(|((sum, scale), bias)| *sum as f32 * row_scale * scale + bias));
        }
        Ok(result)
    }
}

fn strided<T>(shape: [usize; 2], data: &[T], strides: [usize; 2]) -> io::Result<Matrix<'_, T>> {
    Matrix::from_slice_with_strides(shape, data, strides).map_err(io::Error::other)
}

pub(crate) struct Norm {
    scales: Vec<f32>,
    biases: Vec<f32>,
}

impl Norm {
    pub fn load(file: &Weights, name: &str) -> io::Result<Self> {
        let part = |part| file.whole(&format!("{name}.LayerNorm.{part}"));
        Ok(Self { scales: part("weight")?, biases: part("bias")? })
    }

    pub fn of_sum(&self, mut rows: Vec<f32>, others: &[f32]) -> Vec<f32> {
        rows.iter_mut().zip(others).for_each(|(one, other)| *one += other);
        for row in rows.chunks_mut(WIDTH) {
            let mean = Sum::new(row).dispatch() / WIDTH as f32;
            let variance = SumSquareSub::new(row, mean).dispatch() / WIDTH as f32;
            let options = NormalizeOptions {
                pre_scale_bias: mean,
                scale: 1.0 / (variance + 1e-12).sqrt(),
                element_scale: Some(&self.scales),
                element_bias: Some(&self.biases),
                bias: 0.0,
            };
            Normalize::new_mut(row, options).dispatch();
        }
        rows
    }
}

/// Each row holds a token's query, key and value.
fn attend(rows: &[f32], kernels: &Kernels) -> io::Result<Vec<f32>> {
    let (step, tokens) = (3 * WIDTH, rows.len() / (3 * WIDTH));
    let multiply = |result: &mut [f32], left, right, alpha| {
        let (left, right) = (GemmInputA::Unpacked(left), GemmInputB::Unpacked(right));
        kernels.floats.gemm(result, left, right, GemmOptions { alpha, ..Default::default() })
    };
    let mut attended = vec![0.0; tokens * WIDTH];
    for head in (0..WIDTH).step_by(HEAD) {
        let (mut shares, mut mixed) = (vec![0.0; tokens * tokens], vec![0.0; tokens * HEAD]);
        let queries = strided([tokens, HEAD], &rows[head..], [step, 1])?;
        let keys = strided([HEAD, tokens], &rows[WIDTH + head..], [1, step])?;
        let values = strided([tokens, HEAD], &rows[2 * WIDTH + head..], [step, 1])?;
        multiply(&mut shares, queries, keys, 1.0 / (HEAD as f32).sqrt()).map_err(io::Error::other)?;
        shares.chunks_mut(tokens).for_each(|row| _ = Softmax::new_mut(row).dispatch());
        let shares = GemmInputA::Unpacked(strided([tokens, tokens], &shares, [tokens, 1])?);
        let mix = kernels.floats.gemm(&mut mixed, shares, GemmInputB::Unpacked(values), Default::default());
        mix.map_err(io::Error::other)?;
        for (row, mixed) in attended.chunks_mut(WIDTH).zip(mixed.chunks(HEAD)) {
            row[head..head + HEAD].copy_from_slice(mixed);
        }
    }
    Ok(attended)
}

pub(crate) struct Block {
    project: Dense,
    merge: (Dense, Norm),
    widen: Dense,
    narrow: (Dense, Norm),
}

impl Block {
    pub fn load(file: &Weights, number: usize, kernels: &Kernels) -> io::Result<Self> {
        let name = |part: &str| format!("encoder.layer.{number}.{part}");
        let dense = |part: &str| Dense::load(file, &[name(&format!("{part}.dense"))], kernels);
        let with_norm = |part| Ok::<_, io::Error>((dense(part)?, Norm::load(file, &name(part))?));
        let projections = ["query", "key", "value"].map(|part| name(&format!("attention.self.{part}")));
        Ok(Self {
            project: Dense::load(file, &projections, kernels)?,
            merge: with_norm("attention.output")?,
            widen: dense("intermediate")?,
            narrow: with_norm("output")?,
        })
    }

    pub fn apply(&self, rows: &[f32], kernels: &Kernels) -> io::Result<Vec<f32>> {
        let attended = attend(&self.project.apply(rows, kernels)?, kernels)?;
        let rows = self.merge.1.of_sum(self.merge.0.apply(&attended, kernels)?, rows);
        let mut wide = self.widen.apply(&rows, kernels)?;
        Gelu {}.map_mut(&mut wide);
        Ok(self.narrow.1.of_sum(self.narrow.0.apply(&wide, kernels)?, &rows))
    }
}
