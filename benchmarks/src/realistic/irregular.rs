//! Kernels whose addresses come from memory: a table of pointers, and a hash table.

use cudarc::driver::DevicePtr;

use crate::Result;
use crate::bench::{Bench, launch};
use crate::data::{expect, expect_near, noise, sample, unit_floats};

pub fn adam(b: &Bench) -> Result<f64> {
    const CHUNK: usize = 4096;
    let (count, longest, passes) =
        b.pick_of_three((3, 9000, 1), (24, 60_000, 1), (96, 250_000, 10));
    let (rate, beta1, beta2, epsilon) = (0.01f32, 0.9f32, 0.99f32, 1e-6f32);
    // Every tensor starts as a prefix of these.
    let (weights, gradients) = (unit_floats(1, longest), unit_floats(2, longest));
    let (mut tensors, mut table, mut work) = (Vec::new(), Vec::new(), Vec::new());
    for tensor in 0..count {
        let len = 1 + noise(3, tensor) as usize % longest;
        let buffers = [
            b.upload(&weights[..len])?,
            b.upload(&gradients[..len])?,
            b.zeros(len)?,
            b.zeros(len)?,
        ];
        table.extend(buffers.iter().map(|buffer| buffer.device_ptr(&b.stream).0));
        table.push(len as u64);
        work.extend((0..len.div_ceil(CHUNK)).flat_map(|chunk| [tensor as i32, chunk as i32]));
        tensors.push(buffers);
    }
    let (d_table, d_work) = (b.upload(&table)?, b.upload(&work)?);
    let (kernel, grid) = (b.kernel("adam")?, (work.len() / 2, 1));
    let timing = b.time(passes, || {
        launch!(b, kernel, grid, (256, 1), &d_table, &d_work, &rate, &beta1, &beta2, &epsilon)
    })?;
    let trained = |i: usize| {
        let (mut weight, gradient, mut mean, mut variance) = (weights[i], gradients[i], 0.0, 0.0);
        for _ in 0..timing.passes_run {
            mean = beta1 * mean + (1.0 - beta1) * gradient;
            variance = beta2 * variance + (1.0 - beta2) * gradient * gradient;
            weight -= rate * mean / (f32::sqrt(variance) + epsilon);
        }
        weight
    };
    for [d_weights, ..] in &tensors {
        let got = b.download(d_weights)?;
        for i in sample(got.len(), 256).chain([got.len() - 1]) {
            expect_near(i, got[i], trained(i), 1e-5 * timing.passes_run as f32)?;
        }
    }
    Ok(timing.seconds)
}

pub fn hash_table(b: &Bench) -> Result<f64> {
    let (n, passes) = b.pick_of_three((1 << 11, 1), (1 << 17, 1), (1 << 22, 10));
    // Each key comes twice on average. They fill under half of the table, and most lookups miss.
    let (capacity, len) = (n as u32, n as i32);
    let keys: Vec<u32> = (0..n).map(|i| 1 + noise(1, i) % (capacity / 2)).collect();
    let values: Vec<u32> = (0..n).map(|i| noise(2, i)).collect();
    let sought: Vec<u32> = (0..n).map(|i| 1 + noise(3, i) % capacity).collect();
    let (d_keys, d_values, d_sought) = (b.upload(&keys)?, b.upload(&values)?, b.upload(&sought)?);
    let (mut d_slots, mut d_sums) = (b.output::<u64>(n)?, b.output::<u32>(n)?);
    let (accumulate, look_up) = (b.kernel("accumulate")?, b.kernel("look_up")?);
    let grid = (n / 1024, 1);
    let timing = b.time(passes, || {
        b.stream.memset_zeros(&mut d_slots)?;
        launch!(b, accumulate, grid, (256, 1), &mut d_slots, &capacity, &d_keys, &d_values, &len)?;
        launch!(b, look_up, grid, (256, 1), &d_slots, &capacity, &d_sought, &mut d_sums, &len)
    })?;
    let mut sums = vec![0u32; n + 1];
    for (&key, &value) in keys.iter().zip(&values) {
        sums[key as usize] = sums[key as usize].wrapping_add(value);
    }
    expect(&b.download(&d_sums)?, |i| sums[sought[i] as usize])?;
    Ok(timing.seconds)
}
