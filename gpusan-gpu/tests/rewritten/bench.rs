//! The buffers that `kernels/case.h` describes, and launches on them by either back end.

use std::path::Path;
use std::sync::Arc;

use gpusan_core::fault::{Fault, KernelFault};
use gpusan_core::launch::{Checks, End, Outcome};
use gpusan_core::memory::{MemoryKind, Region};
use gpusan_core::site::Dim3;
use gpusan_gpu::{
    CheckedKernel, Checker, Compilation, Device, Dispatch, Findings, LaunchRequest, Placement,
    Prepared, Stream,
};
use gpusan_ptx::ir::Module;

use crate::emulator::{Emulator, addresses};
use crate::toolkit;

pub const BUFFER_BYTES: u64 = 1024;
pub const DYNAMIC_SHARED_BYTES: u32 = 260;

/// A file of kernels.
pub struct Source {
    pub text: String,
    pub module: Arc<Module>,
}

impl Source {
    pub fn compile(name: &str, flag: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rewritten/kernels").join(name);
        let module = Arc::new(gpusan_ptx::parse(&toolkit::compile(&path, flag)).unwrap());
        Self { text: std::fs::read_to_string(path).unwrap(), module }
    }
}

pub struct Bench {
    pub emulator: Arc<Emulator>,
    pub checker: Checker,
    pub counting: Region,
    pub zeros: Region,
    pub fresh: Region,
    pub variables: Vec<u64>,
    module: Arc<Module>,
    pub parameters: Vec<u8>,
}

impl Bench {
    pub fn new(source: &Source) -> Self {
        let emulator = Arc::new(Emulator::default());
        let mut checker = Checker::new(emulator.clone(), Checks::ALL).unwrap();
        let mut buffer = |size, is_written| {
            let region = emulator.add(MemoryKind::Device, None, size, is_written);
            checker.add(region.base, region.object(), is_written);
            region
        };
        let [counting, zeros, fresh, freed] =
            [true, true, false, true].map(|own| buffer(BUFFER_BYTES, own));
        let table = buffer(16, true);
        let numbers: Vec<_> = (0..BUFFER_BYTES as u32 / 4).flat_map(u32::to_le_bytes).collect();
        let pointers = [counting.base, zeros.base].map(u64::to_le_bytes).concat();
        emulator.write(counting.base, &numbers).unwrap();
        emulator.write(table.base, &pointers).unwrap();
        checker.note_upload(&pointers);
        emulator.mark_freed(freed.base);
        checker.mark_freed(freed.base);
        let variables = emulator.add_variables(&source.module);
        // The driver need not know the compiler's own strings by name.
        let is_named = |region: &&Region| !region.name.as_ref().unwrap().starts_with('$');
        for region in variables.iter().flatten().filter(is_named) {
            checker.add(region.base, region.object(), true);
        }
        let named: Vec<_> =
            variables.iter().map(|own| own.as_ref().filter(is_named).cloned()).collect();
        let arguments = [counting.base, zeros.base, fresh.base, freed.base, table.base, 0, 4];
        let parameters = arguments.map(u64::to_le_bytes).concat();
        let (module, variables) = (source.module.clone(), addresses(&named));
        Self { emulator, checker, counting, zeros, fresh, variables, module, parameters }
    }

    pub fn kernel(&self, name: &str) -> CheckedKernel {
        let (id, _) =
            self.module.functions.iter().find(|(_, function)| function.name == name).unwrap();
        let placement = Placement { variables: self.variables.clone(), ..Placement::default() };
        CheckedKernel::new(self.module.clone(), id, Arc::new(placement))
    }

    /// Asks once for a launch with all checks, or as `change` says.
    pub fn try_prepare(
        &mut self,
        kernel: &mut CheckedKernel,
        [blocks, threads]: [u32; 2],
        change: impl Fn(&mut LaunchRequest),
    ) -> Result<Prepared, Compilation> {
        let mut request = LaunchRequest {
            grid: Dim3::new(blocks, 1, 1),
            block: Dim3::new(threads, 1, 1),
            dynamic_shared_bytes: DYNAMIC_SHARED_BYTES,
            parameters: &self.parameters,
            views: &[],
            checks: Checks::ALL,
            stream: Stream::default(),
            record_touched: false,
            cooperative_registers: None,
        };
        change(&mut request);
        self.checker.prepare(kernel, &request)
    }

    pub fn prepare(
        &mut self,
        kernel: &mut CheckedKernel,
        shape: [u32; 2],
        change: impl Fn(&mut LaunchRequest),
    ) -> Prepared {
        loop {
            match self.try_prepare(kernel, shape, &change) {
                Ok(prepared) => return prepared,
                Err(compilation) => compilation.run(),
            }
        }
    }

    pub fn launch(
        &mut self,
        kernel: &mut CheckedKernel,
        shape: [u32; 2],
        change: impl Fn(&mut LaunchRequest),
    ) -> (End, Findings) {
        match self.prepare(kernel, shape, change) {
            Prepared::Checked { dispatch, running } => {
                let end = self.emulator.run(&dispatch, Checks::NONE).end;
                // The engine refuses wild accesses even with its checks off, as a card would.
                let mut own = std::mem::take(&mut *self.emulator.faults.lock().unwrap());
                own.retain(|own| !matches!(own.fault, Fault::DeviceAssert { .. }));
                assert_eq!(own, [], "the rewritten kernel itself is at fault");
                (end, self.checker.collect(&running, &|_| false))
            }
            Prepared::Unchecked(gap) => panic!("{gap:?}"),
        }
    }

    /// Runs the original under the CPU back end's own checks.
    pub fn launch_on_cpu(
        &self,
        name: &str,
        [blocks, threads]: [u32; 2],
    ) -> (Outcome, Vec<KernelFault>) {
        let strings = addresses(&self.emulator.add_variables(&self.module));
        let variables = self
            .variables
            .iter()
            .zip(strings)
            .map(|(&own, string)| if own == 0 { string } else { own });
        let dispatch = Dispatch {
            code: self.emulator.add_kernel(self.module.clone(), name, variables.collect()),
            grid: Dim3::new(blocks, 1, 1),
            block: Dim3::new(threads, 1, 1),
            dynamic_shared_bytes: DYNAMIC_SHARED_BYTES,
            parameters: self.parameters.clone(),
        };
        let outcome = self.emulator.run(&dispatch, Checks::ALL);
        (outcome, std::mem::take(&mut *self.emulator.faults.lock().unwrap()))
    }

    pub fn contents(&self) -> Vec<u8> {
        let mut bytes = vec![0; 3 * BUFFER_BYTES as usize];
        for (region, part) in [&self.counting, &self.zeros, &self.fresh]
            .iter()
            .zip(bytes.chunks_mut(BUFFER_BYTES as usize))
        {
            self.emulator.read(region.base, part).unwrap();
        }
        bytes
    }
}
