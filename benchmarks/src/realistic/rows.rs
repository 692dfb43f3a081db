//! Kernels that take a row or a group at a time: norms, quantisation and a sort.

use crate::Result;
use crate::bench::{Bench, launch};
use crate::data::{
    all_to_bf16, expect, expect_near, from_bf16, noise, sample, to_bf16, unit_floats,
};

const EPSILON: f32 = 1e-5;

pub fn rms_norm(b: &Bench) -> Result<f64> {
    const WIDTH: usize = 3584;
    let (rows, passes) = b.pick_of_three((3, 1), (512, 1), (8192, 20));
    let (n, width) = (rows * WIDTH, WIDTH as i32);
    let (x, residual, weight) = (unit_floats(1, n), unit_floats(2, n), unit_floats(3, WIDTH));
    let upload = |values| b.upload(&all_to_bf16(values));
    let (d_x, d_residual, d_weight) = (upload(&x)?, upload(&residual)?, upload(&weight)?);
    let (mut d_sum, mut d_out) = (b.output::<u16>(n)?, b.output::<u16>(n)?);
    let (kernel, grid) = (b.kernel("rms_norm")?, (rows, 1));
    let timing = b.time(passes, || {
        let (sum, out) = (&mut d_sum, &mut d_out);
        launch!(b, kernel, grid, (256, 1), &d_x, &d_residual, &d_weight, sum, out, &width, &EPSILON)
    })?;
    let (sum, out) = (|i: usize| x[i] + residual[i], b.download(&d_out)?);
    expect(&b.download(&d_sum)?, |i| to_bf16(sum(i)))?;
    for row in sample(rows, 64).map(|row| row * WIDTH..(row + 1) * WIDTH) {
        let squares: f32 = row.clone().map(|i| sum(i).powi(2)).sum();
        let rms = (squares / WIDTH as f32 + EPSILON).sqrt();
        for (i, gain) in row.zip(&weight) {
            let want = sum(i) / rms * gain;
            expect_near(i, from_bf16(out[i]), want, want.abs() / 200.0)?;
        }
    }
    Ok(timing.seconds)
}

pub fn layer_norm(b: &Bench) -> Result<f64> {
    const WIDTH: usize = 768;
    let (rows, passes) = b.pick_of_three((7, 1), (2047, 1), (32767, 20));
    let (n, height, width) = (rows * WIDTH, rows as i32, WIDTH as i32);
    let (x, gamma, beta) = (unit_floats(1, n), unit_floats(2, WIDTH), unit_floats(3, WIDTH));
    let (d_x, d_gamma, d_beta) = (b.upload(&x)?, b.upload(&gamma)?, b.upload(&beta)?);
    let (mut d_out, mut d_means, mut d_inverses) = (b.output(n)?, b.output(rows)?, b.output(rows)?);
    let kernel = b.kernel("layer_norm")?;
    let timing = b.time(passes, || {
        launch!(
            b,
            kernel,
            (rows.div_ceil(4), 1),
            (32, 4),
            &d_x,
            &d_gamma,
            &d_beta,
            &mut d_out,
            &mut d_means,
            &mut d_inverses,
            &height,
            &width,
            &EPSILON
        )
    })?;
    let out = b.download(&d_out)?;
    let (means, inverses) = (b.download(&d_means)?, b.download(&d_inverses)?);
    for row in sample(rows, 256) {
        let values = &x[row * WIDTH..][..WIDTH];
        let mean = values.iter().sum::<f32>() / WIDTH as f32;
        let variance = values.iter().map(|v| (v - mean).powi(2)).sum::<f32>() / WIDTH as f32;
        let inverse = (variance + EPSILON).sqrt().recip();
        expect_near(row, means[row], mean, 1e-4)?;
        expect_near(row, inverses[row], inverse, 1e-4)?;
        for (column, value) in values.iter().enumerate() {
            let i = row * WIDTH + column;
            expect_near(i, out[i], (value - mean) * inverse * gamma[column] + beta[column], 1e-4)?;
        }
    }
    Ok(timing.seconds)
}

pub fn quantize(b: &Bench) -> Result<f64> {
    const GROUP_BYTES: usize = 34;
    let (groups, passes) = b.pick_of_three((35, 1), (32_001, 1), (1_000_001, 20));
    let (n, x) = (groups * 32, unit_floats(1, groups * 32));
    let (d_x, mut d_out) = (b.upload(&x)?, b.output::<u8>(groups * GROUP_BYTES)?);
    let (kernel, grid, len) = (b.kernel("quantize")?, (n.div_ceil(256), 1), n as i32);
    let timing = b.time(passes, || launch!(b, kernel, grid, (256, 1), &d_x, &mut d_out, &len))?;
    let out = b.download(&d_out)?;
    for group in sample(groups, 8192) {
        let values = &x[group * 32..][..32];
        let scale = values.iter().fold(0.0f32, |top, v| top.max(v.abs())) / 127.0;
        let bytes = values.iter().map(|v| (v / scale).round_ties_even() as i8 as u8);
        let want: Vec<u8> = to_bf16(scale).to_le_bytes().into_iter().chain(bytes).collect();
        expect(&out[group * GROUP_BYTES..][..GROUP_BYTES], |i| want[i])
            .map_err(|error| format!("group {group}: {error}"))?;
    }
    Ok(timing.seconds)
}

pub fn bitonic_sort(b: &Bench) -> Result<f64> {
    const WIDTH: usize = 1000;
    let (rows, passes) = b.pick_of_three((2, 1), (64, 1), (4096, 10));
    let (n, width) = (rows * WIDTH, WIDTH as i32);
    let keys: Vec<u32> = (0..n).map(|i| noise(1, i) % 4096).collect();
    let (d_keys, mut d_sorted) = (b.upload(&keys)?, b.output::<u32>(n)?);
    let (kernel, mut d_order) = (b.kernel("bitonic_sort")?, b.output::<u32>(n)?);
    let timing = b.time(passes, || {
        launch!(b, kernel, (rows, 1), (512, 1), &d_keys, &mut d_sorted, &mut d_order, &width)
    })?;
    let got: Vec<_> = b.download(&d_sorted)?.into_iter().zip(b.download(&d_order)?).collect();
    for row in sample(rows, 256) {
        let mut want: Vec<(u32, u32)> =
            keys[row * WIDTH..][..WIDTH].iter().copied().zip(0..).collect();
        want.sort_unstable();
        expect(&got[row * WIDTH..][..WIDTH], |i| want[i])
            .map_err(|error| format!("row {row}: {error}"))?;
    }
    Ok(timing.seconds)
}
