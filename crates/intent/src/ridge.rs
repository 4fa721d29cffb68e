//! Kernel ridge regression: how much likeness to each example counts for an intent.

/// How far a score may stray from an example's label for the sake of being smooth.
const SLACK: f32 = 0.05;
const MOST_STEPS: usize = 300;

/// In lanes, which the compiler can keep in vector registers.
pub(crate) fn dot(one: &[f32], other: &[f32]) -> f32 {
    let ((ones, one_rest), (others, other_rest)) = (one.as_chunks::<16>(), other.as_chunks::<16>());
    let mut lanes = [0.0; 16];
    for (one, other) in ones.iter().zip(others) {
        (0..16).for_each(|lane| lanes[lane] += one[lane] * other[lane]);
    }
    lanes.into_iter().chain(one_rest.iter().zip(other_rest).map(|(one, other)| one * other)).sum()
}

/// Solves `(likeness + SLACK) × coefficients = targets` by conjugate gradients.
pub(crate) fn fit(likeness: &[Vec<f32>], targets: Vec<f32>) -> Vec<f32> {
    let add = |sum: &mut [f32], factor: f32, other: &[f32]| {
        sum.iter_mut().zip(other).for_each(|(sum, other)| *sum += factor * other);
    };
    let (mut coefficients, mut direction, mut error) = (vec![0.0; targets.len()], targets.clone(), targets);
    let mut size = dot(&error, &error);
    let small_enough = size * 1e-6;
    for _ in 0..MOST_STEPS {
        if size <= small_enough {
            break;
        }
        let mut effect: Vec<_> = likeness.iter().map(|row| dot(row, &direction)).collect();
        add(&mut effect, SLACK, &direction);
        let step = size / dot(&direction, &effect);
        add(&mut coefficients, step, &direction);
        add(&mut error, -step, &effect);
        let kept = dot(&error, &error) / size;
        size *= kept;
        direction
            .iter_mut()
            .zip(&error)
            .for_each(|(direction, error)| *direction = error + kept * *direction);
    }
    coefficients
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_coefficients_solve_the_system() {
        let row = |at: i32| (0..40).map(|other| (-((at - other).pow(2) as f32) / 9.0).exp()).collect();
        let likeness: Vec<Vec<f32>> = (0..40).map(row).collect();
        let targets: Vec<f32> = (0..40).map(|at| f32::from(at % 7 == 0)).collect();
        let coefficients = fit(&likeness, targets.clone());
        for ((row, own), target) in likeness.iter().zip(&coefficients).zip(targets) {
            assert!((dot(row, &coefficients) + SLACK * own - target).abs() < 0.01);
        }
    }
}
