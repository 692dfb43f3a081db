//! The simple set: textbook kernels of a few lines each.
//!
//! The small sizes are mirrored in opencl/host.c. Changing a size or a kernel voids the tables in
//! docs/speed.md.

use crate::Result;
use crate::bench::{Bench, Workload, launch};
use crate::data::{expect, noise, small_floats};
use crate::kernels::Kernels;

macro_rules! workloads {
    ($($name:ident),*) => {
        &[$(Workload {
            name: stringify!($name),
            kernels: Kernels::Simple(include_str!(concat!("../kernels/", stringify!($name), ".cu"))),
            run: $name,
        }),*]
    };
}

pub const WORKLOADS: &[Workload] = workloads![
    saxpy, matmul, reduce, softmax, stencil, histogram, transpose, scan, spmv, mandelbrot, launches
];

fn saxpy(b: &Bench) -> Result<f64> {
    let (n, passes) = b.pick((1 << 19, 1), (1 << 26, 24));
    let (a, len) = (3.0f32, n as i32);
    let (x, y) = (small_floats(1, n), small_floats(2, n));
    let (d_x, d_y, mut d_out) = (b.upload(&x)?, b.upload(&y)?, b.output::<f32>(n)?);
    let kernel = b.kernel("saxpy")?;
    let timing = b.time(passes, || {
        launch!(b, kernel, (n / 256, 1), (256, 1), &a, &d_x, &d_y, &mut d_out, &len)
    })?;
    expect(&b.download(&d_out)?, |i| a * x[i] + y[i])?;
    Ok(timing.seconds)
}

fn matmul(b: &Bench) -> Result<f64> {
    let (n, passes) = b.pick((128, 1), (1024, 20));
    let side = n as i32;
    let (left, right) = (small_floats(1, n * n), small_floats(2, n * n));
    let (d_left, d_right) = (b.upload(&left)?, b.upload(&right)?);
    let mut d_out = b.output::<f32>(n * n)?;
    let kernel = b.kernel("matmul")?;
    let timing = b.time(passes, || {
        launch!(b, kernel, (n / 16, n / 16), (16, 16), &d_left, &d_right, &mut d_out, &side)
    })?;
    // out * v against left * (right * v): exact in f64, and quadratic instead of cubic.
    let times = |matrix: &[f32], v: &[f64]| -> Vec<f64> {
        let dot = |row: &[f32]| row.iter().zip(v).map(|(&m, v)| f64::from(m) * v).sum();
        matrix.chunks(n).map(dot).collect()
    };
    let v: Vec<f64> = (0..n).map(|i| f64::from(noise(3, i) % 1024 + 1)).collect();
    let want = times(&left, &times(&right, &v));
    expect(&times(&b.download(&d_out)?, &v), |row| want[row])?;
    Ok(timing.seconds)
}

fn reduce(b: &Bench) -> Result<f64> {
    let (n, passes) = b.pick((1 << 20, 1), (1 << 26, 64));
    let len = n as i32;
    let input: Vec<u32> = (0..n).map(|i| noise(1, i)).collect();
    let (d_in, mut d_total) = (b.upload(&input)?, b.zeros::<u32>(1)?);
    let kernel = b.kernel("reduce")?;
    let timing = b.time(passes, || {
        launch!(b, kernel, (n / (256 * 64), 1), (256, 1), &d_in, &mut d_total, &len)
    })?;
    let sum = input.iter().fold(0u32, |sum, &v| sum.wrapping_add(v));
    expect(&b.download(&d_total)?, |_| sum.wrapping_mul(timing.passes_run))?;
    Ok(timing.seconds)
}

fn softmax(b: &Bench) -> Result<f64> {
    const COLS: usize = 2048;
    let (rows, passes) = b.pick((64, 1), (16384, 40));
    let cols = COLS as i32;
    let input: Vec<f32> = (0..rows * COLS).map(|i| (noise(1, i) % 4096) as f32 / 512.0).collect();
    let (d_in, mut d_out) = (b.upload(&input)?, b.output::<f32>(rows * COLS)?);
    let kernel = b.kernel("softmax")?;
    let timing =
        b.time(passes, || launch!(b, kernel, (rows, 1), (128, 1), &d_in, &mut d_out, &cols))?;
    let out = b.download(&d_out)?;
    for (row, (input, out)) in input.chunks(COLS).zip(out.chunks(COLS)).enumerate() {
        let powers: Vec<f64> = input.iter().map(|v| f64::from(v.exp())).collect();
        let sum: f64 = powers.iter().sum();
        for (col, (power, &got)) in powers.iter().zip(out).enumerate() {
            let want = power / sum;
            if got.is_nan() || (f64::from(got) - want).abs() > 1e-4 * want {
                return Err(format!("row {row}, column {col} is {got}, expected {want}").into());
            }
        }
    }
    Ok(timing.seconds)
}

fn stencil(b: &Bench) -> Result<f64> {
    let (n, passes) = b.pick((320, 1), (6144, 20));
    let (side, grid) = (n as i32, (n / 32, n / 8));
    let input = small_floats(1, n * n);
    let d_in = b.upload(&input)?;
    let (mut d_mid, mut d_out) = (b.output::<f32>(n * n)?, b.output::<f32>(n * n)?);
    let kernel = b.kernel("stencil")?;
    let timing = b.time(passes, || {
        launch!(b, kernel, grid, (32, 8), &d_in, &mut d_mid, &side)?;
        launch!(b, kernel, grid, (32, 8), &d_mid, &mut d_out, &side)
    })?;
    let step = |g: &[f32]| {
        let mut next = g.to_vec();
        for y in 1..n - 1 {
            for i in y * n + 1..y * n + n - 1 {
                next[i] = 0.5 * g[i] + 0.125 * (g[i - 1] + g[i + 1] + g[i - n] + g[i + n]);
            }
        }
        next
    };
    let want = step(&step(&input));
    expect(&b.download(&d_out)?, |i| want[i])?;
    Ok(timing.seconds)
}

fn histogram(b: &Bench) -> Result<f64> {
    let (n, passes) = b.pick((1 << 19, 1), (1 << 27, 48));
    let len = n as i32;
    let input: Vec<u8> = (0..n).map(|i| noise(1, i) as u8).collect();
    let (d_in, mut d_bins) = (b.upload(&input)?, b.zeros::<u32>(256)?);
    let kernel = b.kernel("histogram")?;
    let timing = b.time(passes, || {
        launch!(b, kernel, (n / (256 * 64), 1), (256, 1), &d_in, &mut d_bins, &len)
    })?;
    let mut bins = [0u32; 256];
    input.iter().for_each(|&byte| bins[usize::from(byte)] += 1);
    expect(&b.download(&d_bins)?, |i| bins[i].wrapping_mul(timing.passes_run))?;
    Ok(timing.seconds)
}

fn transpose(b: &Bench) -> Result<f64> {
    let (n, passes) = b.pick((512, 1), (6144, 48));
    let side = n as i32;
    let element = |i| (noise(1, i) >> 8) as f32;
    let input: Vec<f32> = (0..n * n).map(element).collect();
    let (d_in, mut d_out) = (b.upload(&input)?, b.output::<f32>(n * n)?);
    let kernel = b.kernel("transpose")?;
    let timing =
        b.time(passes, || launch!(b, kernel, (n / 32, n / 32), (32, 8), &d_in, &mut d_out, &side))?;
    expect(&b.download(&d_out)?, |i| element(i % n * n + i / n))?;
    Ok(timing.seconds)
}

fn scan(b: &Bench) -> Result<f64> {
    let (n, passes) = b.pick((1 << 16, 1), (1 << 24, 16));
    let blocks = n / 256;
    let count = blocks as i32;
    let input: Vec<u32> = (0..n).map(|i| noise(1, i)).collect();
    let d_in = b.upload(&input)?;
    let (mut d_out, mut d_totals) = (b.output::<u32>(n)?, b.output::<u32>(blocks)?);
    let scan_blocks = b.kernel("scan_blocks")?;
    let scan_totals = b.kernel("scan_totals")?;
    let scan_add = b.kernel("scan_add")?;
    let timing = b.time(passes, || {
        launch!(b, scan_blocks, (blocks, 1), (256, 1), &d_in, &mut d_out, &mut d_totals)?;
        launch!(b, scan_totals, (1, 1), (256, 1), &mut d_totals, &count)?;
        launch!(b, scan_add, (blocks, 1), (256, 1), &mut d_out, &d_totals)
    })?;
    let mut sum = 0u32;
    expect(&b.download(&d_out)?, |i| {
        sum = sum.wrapping_add(input[i]);
        sum
    })?;
    Ok(timing.seconds)
}

fn spmv(b: &Bench) -> Result<f64> {
    let (rows, passes) = b.pick((1 << 15, 1), (1 << 21, 16));
    let len = rows as i32;
    let mut row_start = vec![0i32];
    for row in 0..rows {
        row_start.push(row_start[row] + 1 + (noise(1, row) % 31) as i32);
    }
    let entries = row_start[rows] as usize;
    let col: Vec<i32> = (0..entries).map(|k| (noise(2, k) % rows as u32) as i32).collect();
    let (value, x) = (small_floats(3, entries), small_floats(4, rows));
    let (d_start, d_col) = (b.upload(&row_start)?, b.upload(&col)?);
    let (d_value, d_x, mut d_y) = (b.upload(&value)?, b.upload(&x)?, b.output::<f32>(rows)?);
    let (kernel, grid) = (b.kernel("spmv")?, (rows / 256, 1));
    let timing = b.time(passes, || {
        launch!(b, kernel, grid, (256, 1), &d_start, &d_col, &d_value, &d_x, &mut d_y, &len)
    })?;
    expect(&b.download(&d_y)?, |row| {
        let entries = row_start[row] as usize..row_start[row + 1] as usize;
        entries.map(|k| value[k] * x[col[k] as usize]).sum()
    })?;
    Ok(timing.seconds)
}

fn mandelbrot(b: &Bench) -> Result<f64> {
    let (n, limit, passes) = b.pick((128, 256, 1), (4096, 1024, 4));
    let (side, pixel) = (n as i32, 2.5 / n as f32);
    let mut d_counts = b.output::<i32>(n * n)?;
    let kernel = b.kernel("mandelbrot")?;
    let timing = b.time(passes, || {
        launch!(b, kernel, (n / 16, n / 16), (16, 16), &mut d_counts, &side, &pixel, &limit)
    })?;
    let escape = |i: usize| {
        let c_re = ((i % n) as f32).mul_add(pixel, -2.0);
        let c_im = ((i / n) as f32).mul_add(pixel, -1.25);
        let (mut re, mut im, mut count) = (0.0f32, 0.0f32, 0i32);
        while count < limit && re.mul_add(re, im * im) <= 4.0 {
            (re, im) = (re.mul_add(re, (-im).mul_add(im, c_re)), (re + re).mul_add(im, c_im));
            count += 1;
        }
        count
    };
    // Recomputing the whole large image would take the host half a minute.
    let stride = b.pick(1, 251);
    let sample: Vec<i32> = b.download(&d_counts)?.into_iter().step_by(stride).collect();
    expect(&sample, |i| escape(i * stride))?;
    Ok(timing.seconds)
}

fn launches(b: &Bench) -> Result<f64> {
    let passes = b.pick(10_000, 5_000);
    let mut d_counters = b.zeros::<u32>(32)?;
    let kernel = b.kernel("bump")?;
    let timing = b.time(passes, || launch!(b, kernel, (1, 1), (32, 1), &mut d_counters))?;
    expect(&b.download(&d_counters)?, |i| (i as u32 + 1).wrapping_mul(timing.passes_run))?;
    Ok(timing.seconds)
}
