//! Runs a case on the engine, with every check on.

use std::sync::{Arc, Mutex};

use gpusan_core::fault::{BadFree, KernelFault};
use gpusan_core::launch::{Checks, End, Launch, LaunchHost, Stall};
use gpusan_core::memory::{AllocationId, Lookup, MemoryKind, Region, Storage};
use gpusan_core::site::{DeviceSite, Dim3};
use gpusan_cpu::Kernel;

use crate::case::{BLOCK, Case, HEADER};

const INPUT: u64 = 1 << 32;
const OUTPUT: u64 = 2 << 32;

struct Host {
    regions: [Region; 2],
    faults: Mutex<Vec<KernelFault>>,
}

impl LaunchHost for Host {
    fn lookup(&self, address: u64) -> Lookup {
        let holds = |region: &&Region| (region.base..=region.base + region.size).contains(&address);
        self.regions.iter().find(holds).cloned().map_or(Lookup::Nothing, Lookup::Within)
    }

    fn report(&self, fault: KernelFault) {
        self.faults.lock().unwrap().push(fault);
    }

    fn print(&self, _: &[u8]) {}

    fn still_running(&self, _: DeviceSite, _: u64) {}

    fn may_be_released(&self, _: Stall) -> bool {
        false
    }

    fn allocate(&self, _: u64) -> Option<u64> {
        None
    }

    fn free(&self, _: u64) -> Result<(), BadFree> {
        Err(BadFree::NeverAllocated)
    }
}

fn region(base: u64, storage: &Arc<Storage>) -> Region {
    let (id, kind, size) = (AllocationId(base), MemoryKind::Device, storage.size());
    Region { id, kind, name: None, base, size, storage: Some(storage.clone()) }
}

/// The case's outputs, or why there are none to trust.
pub fn run(case: &Case) -> Result<Vec<u64>, String> {
    let text = HEADER.to_owned() + &case.kernel("case");
    let module = Arc::new(gpusan_ptx::parse(&text).map_err(|error| error.to_string())?);
    let kernel = Kernel::lower(module.clone(), module.functions.keys().next().unwrap());
    // A debug build holds compiled code to the interpreter, so this holds both to the card.
    kernel.set_compiled(true);
    let inputs = case.inputs();
    let storage = |words: usize| Arc::new(Storage::on_heap(words as u64 * 8, None));
    let (input, output) = (storage(inputs.len()), storage(case.output_words()));
    // SAFETY: the storage is aligned, holds this many words, and is not yet shared.
    unsafe { input.as_ptr().cast::<u64>().copy_from(inputs.as_ptr(), inputs.len()) };
    let host = Host {
        regions: [region(INPUT, &input), region(OUTPUT, &output)],
        faults: Mutex::default(),
    };
    let parameters = [INPUT, OUTPUT].map(u64::to_le_bytes);
    let launch = Launch {
        grid: Dim3::new((case.threads / BLOCK) as u32, 1, 1),
        block: Dim3::new(BLOCK as u32, 1, 1),
        cluster: None,
        dynamic_shared_bytes: 0,
        parameters: parameters.as_flattened(),
        views: &[],
        variables: &vec![0; module.variables.len()],
        grid_workspace: None,
        stack: None,
        multiprocessors: 1,
        checks: Checks::ALL,
        seed: None,
        coverage: false,
        workers: 1,
    };
    let end = kernel.run(&launch, &host).end;
    let faults = host.faults.into_inner().unwrap();
    if end != End::Completed || !faults.is_empty() {
        return Err(format!("{end:?} with {:?}", faults.first().map(|found| &found.fault)));
    }
    // SAFETY: the storage is aligned and holds this many words, and the launch is over.
    Ok(unsafe { std::slice::from_raw_parts(output.as_ptr().cast(), case.output_words()) }.to_vec())
}
