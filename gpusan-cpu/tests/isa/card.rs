//! Runs cases on a real card.

use std::error::Error;
use std::sync::Arc;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::case::{BLOCK, Case, HEADER};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// The outputs of all cases, one after the other.
pub fn run(cases: &[Case]) -> Outcome<Vec<u64>> {
    let context = CudaContext::new(0)?;
    println!("recording {} cases on {}", cases.len(), context.name()?);
    // Assembling takes most of the time, so each core loads a share of the cases.
    let share = cases.len().div_ceil(std::thread::available_parallelism()?.get());
    std::thread::scope(|scope| {
        let workers: Vec<_> =
            cases.chunks(share).map(|cases| scope.spawn(|| run_module(&context, cases))).collect();
        let outputs = workers.into_iter().map(|worker| worker.join().expect("a worker panicked"));
        Ok(outputs.collect::<Outcome<Vec<_>>>()?.concat())
    })
}

/// A module whose kernels are named `case0`, `case1`..
pub fn module(cases: &[Case]) -> String {
    let kernels =
        cases.iter().enumerate().map(|(index, case)| case.kernel(&format!("case{index}")));
    kernels.fold(HEADER.to_owned(), |module, kernel| module + &kernel)
}

fn run_module(context: &Arc<CudaContext>, cases: &[Case]) -> Outcome<Vec<u64>> {
    let module = context.load_module(Ptx::from_src(module(cases)))?;
    let stream = context.default_stream();
    let mut outputs = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        let kernel = module.load_function(&format!("case{index}"))?;
        let input = stream.clone_htod(&case.inputs())?;
        let mut output = stream.alloc_zeros::<u64>(case.output_words())?;
        let config = LaunchConfig {
            grid_dim: ((case.threads / BLOCK) as u32, 1, 1),
            block_dim: (BLOCK as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: the kernel takes these two pointers, and stays within its threads' records.
        unsafe { stream.launch_builder(&kernel).arg(&input).arg(&mut output).launch(config) }?;
        outputs
            .extend(stream.clone_dtoh(&output).map_err(|error| format!("{}: {error}", case.name))?);
    }
    Ok(outputs)
}
