//! What every workload needs: its kernels, a stream, its size and the clock.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, DeviceRepr, ValidAsZeroBits,
};

use crate::Result;
use crate::kernels::Kernels;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Size {
    Tiny,
    #[default]
    Small,
    Large,
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text {
            "tiny" => Ok(Self::Tiny),
            "small" => Ok(Self::Small),
            "large" => Ok(Self::Large),
            _ => Err(format!("the size is tiny, small or large, not {text}")),
        }
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Tiny => "tiny",
            Self::Small => "small",
            Self::Large => "large",
        })
    }
}

pub struct Workload {
    pub name: &'static str,
    pub kernels: Kernels,
    /// Gives the time in seconds, or an error if the result is wrong.
    pub run: fn(&Bench) -> Result<f64>,
}

pub struct Bench {
    pub stream: Arc<CudaStream>,
    module: Option<Arc<CudaModule>>,
    size: Size,
    passes: Option<u32>,
}

/// The outcome of [`Bench::time`].
pub struct Timing {
    pub seconds: f64,
    /// How many passes ran, the warm-up included.
    pub passes_run: u32,
}

impl Bench {
    pub fn new(
        context: &Arc<CudaContext>,
        module: Option<Arc<CudaModule>>,
        size: Size,
        passes: Option<u32>,
    ) -> Self {
        Self { stream: context.default_stream(), module, size, passes }
    }

    /// For a workload whose small size is tiny already.
    pub fn pick<T: Copy>(&self, small: T, large: T) -> T {
        self.pick_of_three(small, small, large)
    }

    pub fn pick_of_three<T>(&self, tiny: T, small: T, large: T) -> T {
        match self.size {
            Size::Tiny => tiny,
            Size::Small => small,
            Size::Large => large,
        }
    }

    pub fn kernel(&self, name: &str) -> Result<CudaFunction> {
        Ok(self.module.as_ref().ok_or("the workload has no module")?.load_function(name)?)
    }

    pub fn upload<T: DeviceRepr>(&self, data: &[T]) -> Result<CudaSlice<T>> {
        Ok(self.stream.clone_htod(data)?)
    }

    pub fn download<T: DeviceRepr>(&self, buffer: &CudaSlice<T>) -> Result<Vec<T>> {
        let data = self.stream.clone_dtoh(buffer)?;
        self.stream.synchronize()?;
        Ok(data)
    }

    pub fn zeros<T: DeviceRepr + ValidAsZeroBits>(&self, len: usize) -> Result<CudaSlice<T>> {
        Ok(self.stream.alloc_zeros(len)?)
    }

    /// A buffer left uninitialised on purpose, so that a checker has to track the kernel's stores.
    pub fn output<T: DeviceRepr + ValidAsZeroBits>(&self, len: usize) -> Result<CudaSlice<T>> {
        // SAFETY: every workload's kernels fill the buffer before anything reads it.
        Ok(unsafe { self.stream.alloc(len) }?)
    }

    /// Times `passes` calls of `pass` and one synchronize. The large size warms up with one more.
    pub fn time(&self, passes: u32, mut pass: impl FnMut() -> Result<()>) -> Result<Timing> {
        let passes = self.passes.unwrap_or(passes);
        let warm_ups = self.pick(0, 1);
        for _ in 0..warm_ups {
            pass()?;
        }
        self.stream.synchronize()?;
        let start = Instant::now();
        for _ in 0..passes {
            pass()?;
        }
        self.stream.synchronize()?;
        Ok(Timing { seconds: start.elapsed().as_secs_f64(), passes_run: warm_ups + passes })
    }
}

/// `launch!(bench, kernel, (grid x, y), (block x, y), arguments...)`
macro_rules! launch {
    ($bench:expr, $kernel:expr, $grid:expr, $block:expr, $($arg:expr),*) => {{
        let (grid, block): ((usize, usize), (u32, u32)) = ($grid, $block);
        let config = cudarc::driver::LaunchConfig {
            grid_dim: (grid.0 as u32, grid.1 as u32, 1),
            block_dim: (block.0, block.1, 1),
            shared_mem_bytes: 0,
        };
        let mut builder = $bench.stream.launch_builder(&$kernel);
        $(cudarc::driver::PushKernelArg::arg(&mut builder, $arg);)*
        // SAFETY: the arguments and the shape match the kernel in kernels/.
        unsafe { builder.launch(config) }.map(drop).map_err(Box::<dyn std::error::Error>::from)
    }};
}
pub(crate) use launch;
