//! A device of a few buffers, to launch a kernel on.

use std::sync::{Arc, Mutex};

use gpusan_core::Kind;
use gpusan_core::definedness::Definedness;
use gpusan_core::fault::{BadFree, KernelFault};
use gpusan_core::launch::{Checks, Launch, LaunchHost, Outcome, Stall};
use gpusan_core::memory::{AllocationId, Lookup, MemoryKind, Region, Storage};
use gpusan_core::site::{DeviceSite, Dim3};
use gpusan_cpu::Kernel;
use gpusan_ptx::ir::Module;

const FIRST_ADDRESS: u64 = 1 << 40;
const SPACING: u64 = 1 << 30;

/// Wraps statements as a kernel of two buffers, `%a` and `%b`, with the thread in `%t`, the block in
/// `%c`, the thread's index in the grid in `%g`, and `%ra` and `%rb` pointing at that word of each.
pub fn kernel(declarations: &str, body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n{declarations}
        .visible .entry k(.param .u64 pa, .param .u64 pb) {{
        .reg .b64 %a, %b, %ra, %rb, %d<8>; .reg .b32 %t, %c, %g, %r<8>; .reg .pred %p<4>;
        ld.param.u64 %a, [pa]; ld.param.u64 %b, [pb];
        mov.u32 %t, %tid.x; mov.u32 %c, %ctaid.x; mov.u32 %r0, %ntid.x; mad.lo.u32 %g, %c, %r0, %t;
        mad.wide.u32 %ra, %g, 4, %a; mad.wide.u32 %rb, %g, 4, %b;
        {body}
        ret; }}
        .file 1 \"k.cu\""
    )
}

pub struct Bench {
    regions: Vec<Region>,
    faults: Mutex<Vec<KernelFault>>,
    pub blocks: u32,
    pub threads: u32,
    pub workers: usize,
    pub seed: Option<u64>,
    /// Whether to unwind out of a launch that runs for long.
    pub is_impatient: bool,
    /// Whether to interpret each operation and count coverage. If not, arithmetic is compiled at once.
    pub is_plain: bool,
}

/// The payload with which an impatient bench unwinds.
pub struct TookTooLong;

impl Bench {
    /// Two buffers of `words` words: `%a` is zeroed and `%b` is unwritten.
    pub fn new(blocks: u32, threads: u32, words: u64) -> Self {
        let region = |number: u64| {
            let (size, state) = (4 * words, Definedness::unwritten(4 * words));
            state.mark_written(0..if number == 0 { size } else { 0 });
            let storage = Some(Arc::new(Storage::on_heap(size, Some(state))));
            let base = FIRST_ADDRESS + number * SPACING;
            Region {
                id: AllocationId(number),
                kind: MemoryKind::Device,
                name: None,
                base,
                size,
                storage,
            }
        };
        let regions = vec![region(0), region(1)];
        Self {
            regions,
            faults: Mutex::default(),
            blocks,
            threads,
            workers: 1,
            seed: None,
            is_impatient: false,
            is_plain: false,
        }
    }

    pub fn run(&self, ptx: &str) -> Outcome {
        self.run_module(gpusan_ptx::parse(ptx).unwrap_or_else(|error| panic!("{error}\n{ptx}")))
    }

    pub fn run_module(&self, module: Module) -> Outcome {
        let (entry, _) = module.functions.iter().find(|(_, function)| function.is_kernel).unwrap();
        // The buffers in turn, and a small count for each parameter that is too short for a pointer.
        let (mut parameters, mut buffers) = (Vec::new(), self.regions.iter().cycle());
        for (_, bytes) in module.parameter_layout(entry) {
            let is_count = bytes.end - bytes.start < 8;
            let value = if is_count { 100 } else { buffers.next().unwrap().base };
            parameters.resize(bytes.start as usize, 0);
            parameters.extend(value.to_le_bytes().iter().cycle().take(bytes.count()));
        }
        let variables = vec![self.regions[0].base; module.variables.len()];
        let launch = Launch {
            grid: Dim3::new(self.blocks, 1, 1),
            block: Dim3::new(self.threads, 1, 1),
            cluster: None,
            dynamic_shared_bytes: 1024,
            parameters: &parameters,
            views: &[],
            variables: &variables,
            grid_workspace: None,
            stack: None,
            multiprocessors: 4,
            checks: Checks::ALL,
            seed: self.seed,
            coverage: self.is_plain,
            workers: self.workers,
        };
        let kernel = Kernel::lower(Arc::new(module), entry);
        kernel.set_compiled(!self.is_plain);
        kernel.run(&launch, self)
    }

    pub fn words(&self, buffer: usize) -> Vec<u32> {
        let storage = self.regions[buffer].storage.as_ref().unwrap();
        // SAFETY: the storage is this long and aligned, and no launch is running.
        unsafe { std::slice::from_raw_parts(storage.as_ptr().cast(), storage.size() as usize / 4) }
            .to_vec()
    }

    pub fn faults(&self) -> Vec<KernelFault> {
        self.faults.lock().unwrap().clone()
    }

    /// Each fault's kind and source line.
    pub fn findings(&self) -> Vec<(Kind, u32)> {
        let line = |fault: &KernelFault| fault.at.site.frames.first().map_or(0, |frame| frame.line);
        let mut findings: Vec<_> =
            self.faults().iter().map(|fault| (fault.fault.kind(), line(fault))).collect();
        findings.sort();
        findings.dedup();
        findings
    }
}

impl LaunchHost for Bench {
    fn lookup(&self, address: u64) -> Lookup {
        match self.regions.iter().find(|region| region.base.abs_diff(address) < SPACING / 2) {
            Some(region) if (region.base..=region.base + region.size).contains(&address) => {
                Lookup::Within(region.clone())
            }
            Some(region) => Lookup::Near(region.clone()),
            None => Lookup::Nothing,
        }
    }

    fn report(&self, fault: KernelFault) {
        self.faults.lock().unwrap().push(fault);
    }

    fn print(&self, _text: &[u8]) {}

    fn still_running(&self, _site: DeviceSite, _blocks_done: u64) {
        if self.is_impatient {
            std::panic::resume_unwind(Box::new(TookTooLong));
        }
    }

    fn may_be_released(&self, _stall: Stall) -> bool {
        false
    }

    fn allocate(&self, _size: u64) -> Option<u64> {
        None
    }

    fn free(&self, _address: u64) -> Result<(), BadFree> {
        Err(BadFree::NeverAllocated)
    }
}
