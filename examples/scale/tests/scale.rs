//! Both kernels give the right numbers, but one of them also writes past the end of its output.

use std::error::Error;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::compile_ptx;

fn doubles_a_vector(source: &str) -> Result<(), Box<dyn Error>> {
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let scale = context.load_module(compile_ptx(source)?)?.load_function("scale")?;

    let x = stream.clone_htod(&[1.5f32; 1000])?;
    let mut y = stream.alloc_zeros::<f32>(1000)?;
    let config = LaunchConfig { grid_dim: (4, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
    let mut launch = stream.launch_builder(&scale);
    launch.arg(&mut y).arg(&x).arg(&2.0f32).arg(&1000);
    // SAFETY: the arguments match the kernel's. That it stays in bounds is what gpusan checks.
    unsafe { launch.launch(config) }?;

    assert_eq!(stream.clone_dtoh(&y)?, [3.0; 1000]);
    Ok(())
}

#[test]
fn buggy() -> Result<(), Box<dyn Error>> {
    doubles_a_vector(include_str!("../kernels/scale.cu"))
}

#[test]
fn fixed() -> Result<(), Box<dyn Error>> {
    doubles_a_vector(include_str!("../kernels/scale_fixed.cu"))
}
