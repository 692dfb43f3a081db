//! CUB's device-wide scan and radix sort, from the library that `scripts/workloads.py` builds out of
//! kernels/realistic/cub.cu. Loading it late lets all other workloads build and run without nvcc.

use std::env;
use std::mem::ManuallyDrop;

use cudarc::driver::DevicePtr;
use libloading::Library;

use crate::Result;
use crate::bench::Bench;
use crate::data::{expect, noise};

const LIBRARY: &str = "libworkloads_cub.so";

type Algorithm = unsafe extern "C" fn(u64, &mut usize, u64, u64, i32) -> i32;

pub fn scan(b: &Bench) -> Result<f64> {
    let (n, passes) = b.pick_of_three((10_000, 1), (1_000_000, 1), (32_000_000, 20));
    let input: Vec<u32> = (0..n).map(|i| noise(1, i)).collect();
    let (seconds, output) = time(b, "cub_scan", &input, passes)?;
    let mut sum = 0u32;
    expect(&output, |i| {
        sum = sum.wrapping_add(input[i]);
        sum
    })?;
    Ok(seconds)
}

pub fn sort(b: &Bench) -> Result<f64> {
    // Even the tiny size is more than one block's share, for which CUB has a kernel of its own.
    let (n, passes) = b.pick_of_three((10_000, 1), (100_000, 1), (8_000_000, 10));
    let mut keys: Vec<u32> = (0..n).map(|i| noise(1, i)).collect();
    let (seconds, output) = time(b, "cub_sort", &keys, passes)?;
    keys.sort_unstable();
    expect(&output, |i| keys[i])?;
    Ok(seconds)
}

/// Gives the time and the output. CUB runs on the default stream, as the benchmark does.
fn time(b: &Bench, name: &str, input: &[u32], passes: u32) -> Result<(f64, Vec<u32>)> {
    let algorithm = load(name)?;
    let (d_in, d_out) = (b.upload(input)?, b.output::<u32>(input.len())?);
    let (from, to) = (d_in.device_ptr(&b.stream).0, d_out.device_ptr(&b.stream).0);
    // SAFETY: both buffers hold that many words, and the scratch is null or as large as CUB asked.
    let call = |scratch, bytes: &mut usize| match unsafe {
        algorithm(scratch, bytes, from, to, input.len() as i32)
    } {
        0 => Ok(()),
        error => Err(format!("CUB gave CUDA error {error}").into()),
    };
    let mut bytes = 0;
    call(0, &mut bytes)?;
    let d_scratch = b.output::<u8>(bytes)?;
    let scratch = d_scratch.device_ptr(&b.stream).0;
    // One more warm-up: a checker may compile again once the kernels have written the scratch.
    if b.pick(false, true) {
        call(scratch, &mut bytes)?;
    }
    let timing = b.time(passes, || call(scratch, &mut bytes))?;
    Ok((timing.seconds, b.download(&d_out)?))
}

fn load(name: &str) -> Result<Algorithm> {
    let path = env::current_exe()?.with_file_name(LIBRARY);
    if !path.exists() {
        return Err(format!("{} is missing; scripts/workloads.py builds it", path.display()).into());
    }
    // SAFETY: the library is cub.cu, whose functions have this signature, and it is never unloaded.
    unsafe {
        let library = Library::new(&path).map_err(|error| format!("{error:?}"))?;
        Ok(*ManuallyDrop::new(library).get(name)?)
    }
}
