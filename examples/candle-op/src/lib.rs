//! One kernel reads past its input, and hides that by multiplying with zero.

use candle_core::cuda::cudarc::driver::{LaunchConfig, PushKernelArg};
use candle_core::cuda::{CudaStorage, WrapErr};
use candle_core::{CpuStorage, CustomOp1, Layout, Result, Shape, bail};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/differences.ptx"));

pub struct Differences {
    pub kernel: &'static str,
}

impl CustomOp1 for Differences {
    fn name(&self) -> &'static str {
        self.kernel
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        bail!("this operation is only for CUDA")
    }

    fn cuda_fwd(&self, input: &CudaStorage, layout: &Layout) -> Result<(CudaStorage, Shape)> {
        let Some((start, end)) = layout.contiguous_offsets() else { bail!("not contiguous") };
        let (device, x) = (&input.device, input.as_cuda_slice::<f32>()?.slice(start..end));
        let (mut steps, n) = (device.alloc_zeros::<f32>(x.len())?, x.len() as u32);
        let kernel = device.get_or_load_custom_func(self.kernel, "differences", PTX)?;
        let mut launch = kernel.builder();
        launch.arg(&mut steps).arg(&x).arg(&n);
        // SAFETY: the arguments match the kernel's. That it stays in bounds is what gpusan checks.
        unsafe { launch.launch(LaunchConfig::for_num_elems(n)) }.w()?;
        Ok((CudaStorage::wrap_cuda_slice(steps, device.clone()), layout.shape().clone()))
    }
}

#[cfg(test)]
fn steps_between_squares(kernel: &'static str) -> Result<()> {
    let device = candle_core::Device::new_cuda(0)?;
    let squares = candle_core::Tensor::arange(0f32, 4.0, &device)?.sqr()?;
    assert_eq!(squares.apply_op1(Differences { kernel })?.to_vec1::<f32>()?, [1.0, 3.0, 5.0, 0.0]);
    Ok(())
}

#[test]
fn buggy() -> Result<()> {
    steps_between_squares("differences")
}

#[test]
fn fixed() -> Result<()> {
    steps_between_squares("differences_fixed")
}
