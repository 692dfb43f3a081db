//! The CPU engine as a device.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpusan_core::definedness::Definedness;
use gpusan_core::fault::{BadFree, KernelFault};
use gpusan_core::launch::{Checks, Launch, LaunchHost, Outcome, Stall};
use gpusan_core::memory::{AllocationId, Lookup, MemoryKind, Region, Storage};
use gpusan_core::site::DeviceSite;
use gpusan_gpu::{Code, Device, DeviceError, Dispatch, Result, StopFlag, Stream};
use gpusan_ptx::instruction::Space;
use gpusan_ptx::ir::Module;

use crate::toolkit;

const FIRST_ADDRESS: u64 = 1 << 40;
const SPACING: u64 = 1 << 28;

struct Loaded {
    kernel: gpusan_cpu::Kernel,
    variables: Vec<u64>,
}

#[derive(Default)]
pub struct Emulator {
    regions: Mutex<BTreeMap<u64, Region>>,
    allocations: AtomicU64,
    loaded: Mutex<Vec<Arc<Loaded>>>,
    /// What the engine itself reported.
    pub faults: Mutex<Vec<KernelFault>>,
    /// The length of all the PTX that has been loaded.
    pub ptx_bytes: AtomicU64,
    pub refuses_next_load: AtomicBool,
    pub skips_assembling: AtomicBool,
    /// Makes its streams seem never to finish.
    pub is_busy: AtomicBool,
    /// Raised when a launch hangs, as the runtime does at the timeout.
    pub stop_flag: Mutex<Option<StopFlag>>,
}

impl Emulator {
    pub fn add(&self, kind: MemoryKind, name: Option<&str>, size: u64, is_written: bool) -> Region {
        let number = self.allocations.fetch_add(1, Relaxed);
        let state = Definedness::unwritten(size);
        state.mark_written(0..if is_written { size } else { 0 });
        let storage = Some(Arc::new(Storage::on_heap(size, Some(state))));
        let (id, base) = (AllocationId(number), FIRST_ADDRESS + number * SPACING);
        let region = Region { id, kind, name: name.map(Into::into), base, size, storage };
        self.regions.lock().unwrap().insert(base, region.clone());
        region
    }

    pub fn mark_freed(&self, base: u64) {
        self.regions.lock().unwrap().get_mut(&base).unwrap().storage = None;
    }

    pub fn live_bytes(&self) -> u64 {
        self.regions.lock().unwrap().values().map(|region| region.size).sum()
    }

    /// The region of each of a module's global and constant variables.
    pub fn add_variables(&self, module: &Module) -> Vec<Option<Region>> {
        let variables = module.variables.values().map(|variable| {
            let kind = match variable.space {
                Space::Global => MemoryKind::GlobalVariable,
                Space::Const => MemoryKind::Constant,
                _ => return None,
            };
            let region = self.add(kind, Some(&variable.name), variable.size?, true);
            let bytes = variable.initializer.as_ref().map_or(&[][..], |own| &own.bytes);
            self.write(region.base, bytes).unwrap();
            Some(region)
        });
        variables.collect()
    }

    pub fn add_kernel(&self, module: Arc<Module>, name: &str, variables: Vec<u64>) -> Code {
        let (id, _) = module.functions.iter().find(|(_, function)| function.name == name).unwrap();
        let mut loaded = self.loaded.lock().unwrap();
        loaded.push(Arc::new(Loaded { kernel: gpusan_cpu::Kernel::lower(module, id), variables }));
        Code(loaded.len() as u64 - 1)
    }

    pub fn kernels_loaded(&self) -> usize {
        self.loaded.lock().unwrap().len()
    }

    pub fn run(&self, dispatch: &Dispatch, checks: Checks) -> Outcome {
        let loaded = self.loaded.lock().unwrap()[dispatch.code.0 as usize].clone();
        let launch = Launch {
            grid: dispatch.grid,
            block: dispatch.block,
            cluster: None,
            dynamic_shared_bytes: dispatch.dynamic_shared_bytes,
            parameters: &dispatch.parameters,
            views: &[],
            variables: &loaded.variables,
            grid_workspace: None,
            stack: None,
            multiprocessors: 4,
            checks,
            seed: None,
            coverage: false,
            workers: 1,
        };
        loaded.kernel.run(&launch, self)
    }

    fn pointer(&self, address: u64, length: usize) -> *mut u8 {
        let Lookup::Within(region) = self.lookup(address) else { panic!("{address:#x} is wild") };
        assert!(address + length as u64 <= region.base + region.size);
        region.storage.unwrap().as_ptr().wrapping_add((address - region.base) as usize)
    }

    fn raise_stop_flag(&self) -> bool {
        self.stop_flag.lock().unwrap().as_ref().map(StopFlag::raise).is_some()
    }
}

pub fn addresses(variables: &[Option<Region>]) -> Vec<u64> {
    variables.iter().map(|region| region.as_ref().map_or(0, |region| region.base)).collect()
}

// SAFETY: mapped memory is a zeroed and aligned region, which nothing frees.
unsafe impl Device for Emulator {
    fn allocate(&self, bytes: u64, fill: u8) -> Result<u64> {
        let base = self.add(MemoryKind::Device, None, bytes, true).base;
        self.write(base, &vec![fill; bytes as usize]).map(|()| base)
    }

    fn free(&self, address: u64) {
        self.regions.lock().unwrap().remove(&address).unwrap();
    }

    fn allocate_mapped(&self, bytes: usize) -> Result<(NonNull<u8>, u64)> {
        let base = self.add(MemoryKind::Pinned, None, bytes as u64, true).base;
        Ok((NonNull::new(self.pointer(base, bytes)).unwrap(), base))
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `pointer` has checked the range, and no launch is running.
        unsafe { self.pointer(address, bytes.len()).copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: as for `read`.
        unsafe { self.pointer(address, bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn clear(&self, _: Stream, address: u64, bytes: u64) -> Result<()> {
        self.write(address, &vec![0; bytes as usize])
    }

    fn load(&self, ptx: &str, kernel: &str) -> Result<Code> {
        if self.refuses_next_load.swap(false, Relaxed) {
            return Err(DeviceError("refused".to_owned()));
        }
        // An error would only make the checker fall back on the unoptimised plan.
        if !self.skips_assembling.load(Relaxed) {
            toolkit::assemble(ptx).unwrap_or_else(|text| panic!("{text}"));
        }
        self.ptx_bytes.fetch_add(ptx.len() as u64, Relaxed);
        let module = Arc::new(gpusan_ptx::parse(ptx).unwrap());
        let variables = addresses(&self.add_variables(&module));
        Ok(self.add_kernel(module, kernel, variables))
    }

    fn unload(&self, _: Code) {}

    fn launch(&self, _: Stream, dispatch: &Dispatch) -> Result<()> {
        self.run(dispatch, Checks::NONE);
        Ok(())
    }

    fn finishes(&self, _: Stream, _: Duration) -> bool {
        !self.is_busy.load(Relaxed)
    }

    fn shared_bytes_per_block(&self) -> u32 {
        99 << 10
    }
}

impl LaunchHost for Emulator {
    fn lookup(&self, address: u64) -> Lookup {
        let regions = self.regions.lock().unwrap();
        match regions.get(&(address.wrapping_add(SPACING / 2) / SPACING * SPACING)) {
            Some(region) if address.wrapping_sub(region.base) <= region.size => {
                Lookup::Within(region.clone())
            }
            Some(region) => Lookup::Near(region.clone()),
            None => Lookup::Nothing,
        }
    }

    fn report(&self, fault: KernelFault) {
        self.faults.lock().unwrap().push(fault);
    }

    fn print(&self, _: &[u8]) {}

    fn still_running(&self, _: DeviceSite, _: u64) {
        self.raise_stop_flag();
    }

    fn may_be_released(&self, stall: Stall) -> bool {
        self.raise_stop_flag() && stall.elapsed.as_secs() < 60
    }

    fn allocate(&self, size: u64) -> Option<u64> {
        Some(self.add(MemoryKind::DeviceHeap, None, size, false).base)
    }

    fn free(&self, address: u64) -> std::result::Result<(), BadFree> {
        let Lookup::Within(region) = self.lookup(address) else {
            return Err(BadFree::NeverAllocated);
        };
        match (address - region.base, region.kind, region.storage) {
            (0, _, None) => Err(BadFree::Twice),
            (0, MemoryKind::DeviceHeap, _) => {
                self.mark_freed(address);
                Ok(())
            }
            (0, ..) => Err(BadFree::WrongFunction { expected: "cuMemFree".to_owned() }),
            (offset, ..) => Err(BadFree::Interior { offset }),
        }
    }
}
