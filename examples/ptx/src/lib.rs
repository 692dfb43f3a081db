//! One kernel reads shared memory without waiting for the threads that write it.

use cudarc::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/reverse.ptx"));

pub fn reversed(kernel: &str, numbers: &[i32; 64]) -> Result<Vec<i32>, DriverError> {
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let kernel = context.load_module(PTX.into())?.load_function(kernel)?;
    let mut data = stream.clone_htod(numbers)?;
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (64, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the kernel takes 64 numbers.
    unsafe { stream.launch_builder(&kernel).arg(&mut data).launch(config) }?;
    stream.clone_dtoh(&data)
}

#[test]
fn buggy() {
    assert_eq!(reversed("reverse", &[7; 64]).unwrap().len(), 64);
}

#[test]
fn fixed() {
    let numbers = std::array::from_fn(|index| index as i32);
    assert_eq!(reversed("reverse_fixed", &numbers).unwrap(), Vec::from_iter((0..64).rev()));
}
