//! One kernel reads one element past its input.

use cudarc::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

pub fn shifted(kernel: &str, numbers: &[i32]) -> Result<Vec<i32>, DriverError> {
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let kernel = context.load_module(PTX.into())?.load_function(kernel)?;
    let (from, length) = (stream.clone_htod(numbers)?, numbers.len());
    let mut to = stream.alloc_zeros::<i32>(length)?;
    let mut launch = stream.launch_builder(&kernel);
    launch.arg(&mut to).arg(&from).arg(&length);
    // SAFETY: the arguments match the kernel's. That it stays in bounds is what gpusan checks.
    unsafe { launch.launch(LaunchConfig::for_num_elems(length as u32)) }?;
    stream.clone_dtoh(&to)
}

#[test]
fn buggy() {
    assert_eq!(shifted("shift", &[1, 2, 3]).unwrap()[..2], [2, 3]);
}

#[test]
fn fixed() {
    assert_eq!(shifted("shift_fixed", &[1, 2, 3]).unwrap(), [2, 3, 0]);
}
