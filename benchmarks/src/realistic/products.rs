//! Matrix products and attention.

use crate::Result;
use crate::bench::{Bench, launch};
use crate::data::{
    all_to_bf16, expect_near, from_bf16, sample, small_floats, to_bf16, unit_floats,
};

fn dot(left: &[f32], right: impl IntoIterator<Item = f32>) -> f32 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

pub fn gemm_bf16(b: &Bench) -> Result<f64> {
    let (m, n, k, passes) =
        b.pick_of_three((100, 128, 160, 1), (500, 512, 512, 1), (4000, 4096, 2048, 10));
    let (x, weight, bias) = (small_floats(1, m * k), small_floats(2, n * k), small_floats(3, n));
    let (d_x, d_weight) = (b.upload(&all_to_bf16(&x))?, b.upload(&all_to_bf16(&weight))?);
    let (d_bias, mut d_out) = (b.upload(&bias)?, b.output::<u16>(m * n)?);
    let (kernel, grid) = (b.kernel("gemm_bf16")?, (n / 128, m.div_ceil(128)));
    let [rows, columns, depth] = [m, n, k].map(|side| side as i32);
    let timing = b.time(passes, || {
        let out = &mut d_out;
        launch!(b, kernel, grid, (256, 1), &d_x, &d_weight, &d_bias, out, &rows, &columns, &depth)
    })?;
    let out = b.download(&d_out)?;
    for i in sample(m * n, 8192) {
        let (row, column) = (i / n, i % n);
        let sum = dot(&x[row * k..][..k], weight[column * k..].iter().copied());
        expect_near(i, from_bf16(out[i]), from_bf16(to_bf16(sum + bias[column])), 0.0)?;
    }
    Ok(timing.seconds)
}

pub fn sgemm(b: &Bench) -> Result<f64> {
    let (n, k, passes) = b.pick_of_three((128, 32, 1), (512, 256, 1), (2048, 2048, 10));
    let (left, right) = (small_floats(1, n * k), small_floats(2, k * n));
    let (d_left, d_right, mut d_out) = (b.upload(&left)?, b.upload(&right)?, b.output(n * n)?);
    let (kernel, grid) = (b.kernel("sgemm")?, (n / 128, n / 128));
    let (side, depth) = (n as i32, k as i32);
    let timing = b.time(passes, || {
        launch!(b, kernel, grid, (256, 1), &d_left, &d_right, &mut d_out, &side, &depth)
    })?;
    let out = b.download(&d_out)?;
    for i in sample(n * n, 4096) {
        let column = right[i % n..].iter().copied().step_by(n);
        expect_near(i, out[i], dot(&left[i / n * k..][..k], column), 0.0)?;
    }
    Ok(timing.seconds)
}

pub fn attention(b: &Bench) -> Result<f64> {
    const DIM: usize = 64;
    let (heads, length, passes) = b.pick_of_three((1, 192, 1), (2, 384, 1), (32, 2048, 10));
    // Sharper than the usual 1/8, so that a few keys dominate and a wrong score shows.
    let (len, scale) = (heads * length * DIM, 1.0f32);
    let [q, k, v] = [1, 2, 3].map(|seed| unit_floats(seed, len));
    let upload = |values| b.upload(&all_to_bf16(values));
    let (d_q, d_k, d_v, mut d_out) = (upload(&q)?, upload(&k)?, upload(&v)?, b.output(len)?);
    let (kernel, grid, tokens) = (b.kernel("attention")?, (length / 64, heads), length as i32);
    let timing = b.time(passes, || {
        launch!(b, kernel, grid, (128, 1), &d_q, &d_k, &d_v, &mut d_out, &tokens, &scale)
    })?;
    let out = b.download(&d_out)?;
    for row in sample(heads * length, 64) {
        let seen = (row - row % length) * DIM..(row + 1) * DIM;
        let score = |key| scale * dot(key, q[row * DIM..].iter().copied());
        let weights: Vec<f32> = k[seen.clone()].chunks(DIM).map(score).map(f32::exp).collect();
        let total: f32 = weights.iter().sum();
        for d in 0..DIM {
            let want = dot(&weights, v[seen.start + d..].iter().copied().step_by(DIM)) / total;
            expect_near(row * DIM + d, from_bf16(out[row * DIM + d]), want, 0.01)?;
        }
    }
    Ok(timing.seconds)
}
