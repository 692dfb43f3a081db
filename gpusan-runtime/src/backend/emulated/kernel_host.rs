//! Runs a launch on the CPU engine, and serves it while it runs.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use gpusan_core::fault::{BadFree, KernelFault};
use gpusan_core::image::{Image, ImageFault, ImageKind};
use gpusan_core::launch::{
    Checks, DeviceStack, End, GRID_WORKSPACE_BYTES, Launch, LaunchHost, Stall,
};
use gpusan_core::memory::{Lookup, MemoryKind, Region, Storage};
use gpusan_core::nan::Actor;
use gpusan_core::protocol::{Event, Progress};
use gpusan_core::site::DeviceSite;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::Device;
use super::context::{HEAP_LIMIT, STACK_LIMIT};
use super::function::LoadedKernel;
use super::queue::Job;
use super::scheduler::Ran;
use super::stall::StallWatch;
use crate::error::Code;
use crate::model::allocations::{Family, NewAllocation, Release};
use crate::model::clock::Seq;
use crate::model::images::ImageHandle;
use crate::model::launch::KernelLaunch;
use crate::model::nans;
use crate::os::mapping;

struct Host<'a> {
    device: &'static Device,
    job: &'a Job,
    launch: &'a KernelLaunch,
    actor: Option<Actor>,
    watch: Mutex<Option<StallWatch>>,
    has_shown_progress: AtomicBool,
    /// Those that the launch has used, so that a fetch need not lock the driver.
    images: RwLock<FxHashMap<ImageHandle, Arc<Image>>>,
}

/// What stands for the job in the lineages of NaNs, if those are followed.
pub fn nan_actor(device: &Device, job: &Job) -> Option<Actor> {
    let is_on = device.settings.follows_nans && !device.reporter.is_dormant();
    is_on.then(|| nans::actor(&job.work.origin, job.stamp.seq))
}

pub fn run(device: &'static Device, job: &Job, launch: &KernelLaunch) -> Ran {
    static WORKERS: OnceLock<usize> = OnceLock::new();
    let host = Host {
        device,
        job,
        launch,
        actor: nan_actor(device, job).filter(|_| LoadedKernel::of(launch).source.is_checked),
        watch: Mutex::new(None),
        has_shown_progress: AtomicBool::new(false),
        images: RwLock::default(),
    };
    let workspace = launch.configuration.is_cooperative().then(|| {
        let (kind, call) = (MemoryKind::GlobalVariable, job.work.origin.call.clone());
        device.lock().allocate(NewAllocation::new(
            GRID_WORKSPACE_BYTES,
            kind,
            Family::Variable,
            job.context,
            call,
        ))
    });
    let workspace = match workspace.transpose() {
        Ok(workspace) => workspace,
        Err(refusal) => return Ran { failure: Some(refusal.code), ..Ran::default() },
    };
    let (settings, kernel) = (device.settings, LoadedKernel::of(launch));
    let is_checked = kernel.source.is_checked && !device.reporter.is_dormant();
    device.reporter.count_launch(is_checked);
    let frames = kernel.resources().ok().and_then(|needs| needs.frames.as_deref());
    let stack = frames.filter(|_| is_checked && settings.checks.memory).and_then(|frames| {
        let limit = device.lock().contexts.find(job.context)?.limits[STACK_LIMIT] as u64;
        Some(DeviceStack { limit, frames })
    });
    let request = Launch {
        grid: launch.configuration.grid,
        block: launch.configuration.block,
        cluster: launch.cluster,
        dynamic_shared_bytes: launch.configuration.dynamic_shared_bytes,
        parameters: launch.arguments.buffer(),
        views: &launch.views(),
        variables: &kernel.variables,
        grid_workspace: workspace.as_ref().map(|region| region.base),
        stack,
        multiprocessors: device.profile.multiprocessors,
        checks: if is_checked { settings.checks } else { Checks::NONE },
        seed: settings.seed,
        coverage: settings.coverage,
        workers: *WORKERS
            .get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from)),
    };
    let outcome = kernel.lowered().run(&request, &host);

    if let Some(region) = workspace {
        device.lock().host.allocations.free(region.id, job.stamp.seq, job.work.origin.call.clone());
    }
    if host.has_shown_progress.into_inner() {
        device.reporter.send(Event::Running(None));
    }
    if !outcome.coverage.is_empty() {
        device.reporter.add_coverage(outcome.coverage);
    }
    let failure = match outcome.end {
        End::Completed => None,
        End::Asserted => Some(Code::CUDA_ERROR_ASSERT),
        End::Trapped => Some(Code::CUDA_ERROR_LAUNCH_FAILED),
        End::StackOverflowed => Some(Code::CUDA_ERROR_ILLEGAL_ADDRESS),
        End::Deadlocked => Some(Code::CUDA_ERROR_LAUNCH_TIMEOUT),
        End::Unsupported => Some(Code::CUDA_ERROR_NOT_SUPPORTED),
    };
    let (touched, effects) = (outcome.touched, outcome.effects);
    Ran { touched, effects, has_observed: outcome.has_observed, failure, ..Ran::default() }
}

impl LaunchHost for Host<'_> {
    fn lookup(&self, address: u64) -> Lookup {
        let (mut driver, seq) = (self.device.lock(), self.job.stamp.seq);
        driver.host.notice_stores_for_launch(address, seq);
        driver.look_up(address, seq, self.job.context)
    }

    fn look_again(&self, storage: &Storage, bytes: Range<u64>) {
        // Memory that the host can write lies at its own address, in our reservation.
        let start = storage.as_ptr() as u64;
        if self.job.may_wait_for_host() && mapping::is_reserved(start) {
            let addresses = start + bytes.start..start + bytes.end;
            self.device.lock().host.notice_stores_since(addresses, self.job.stamp.seq);
        }
    }

    fn image(&self, kind: ImageKind, number: u64) -> Result<Arc<Image>, ImageFault> {
        let handle = ImageHandle { context: self.job.context, kind, number };
        if let Some(known) = self.images.read().get(&handle) {
            return Ok(known.clone());
        }
        let image =
            self.device.lock().host.use_image(handle, &self.job.stamp, &self.job.work.origin)?;
        self.images.write().insert(handle, image.clone());
        Ok(image)
    }

    fn report(&self, fault: KernelFault) {
        self.device.lock().host.report_in_kernel(
            fault,
            self.job.work.origin.clone(),
            &self.job.stamp,
        );
    }

    fn actor(&self) -> Option<&Actor> {
        self.actor.as_ref()
    }

    /// Through C's `stdout`, as the driver prints, so that it keeps its place among a C program's.
    fn print(&self, text: &[u8]) {
        unsafe extern "C" {
            static stdout: *mut libc::FILE;
        }
        // SAFETY: the text is valid for its length, and the C library locks the stream.
        unsafe {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
            libc::fflush(stdout);
        }
    }

    fn still_running(&self, site: DeviceSite, blocks_done: u64) {
        self.has_shown_progress.store(true, Relaxed);
        let progress = Progress { kernel: self.launch.shape().resolve(), site, blocks_done };
        self.device.reporter.flush();
        self.device.reporter.send(Event::Running(Some(progress)));
    }

    fn may_be_released(&self, stall: Stall) -> bool {
        self.watch.lock().get_or_insert_default().may_be_released(
            self.device,
            self.job.stamp.seq,
            stall,
        )
    }

    fn allocate(&self, size: u64) -> Option<u64> {
        let (mut driver, id) = (self.device.lock(), self.job.context);
        let context = driver.contexts.get_mut(id).ok()?;
        let limit = context.limits[HEAP_LIMIT] as u64;
        context.heap_bytes = context.heap_bytes.checked_add(size).filter(|&used| used <= limit)?;
        let call = self.job.work.origin.call.clone();
        let region = driver.allocate(NewAllocation::new(
            size,
            MemoryKind::DeviceHeap,
            Family::DeviceHeap,
            id,
            call,
        ));
        region.ok().map(|region| region.base)
    }

    fn free(&self, address: u64) -> Result<(), BadFree> {
        let mut driver = self.device.lock();
        let found = driver.host.allocations.check_free(address, Release::DeviceFree);
        let Region { id, size, .. } = found.map_err(|(_, why)| why)?.region;
        // It is gone for the rest of this launch too.
        let just_before = Seq(self.job.stamp.seq.0 - 1);
        driver.host.allocations.free(id, just_before, self.job.work.origin.call.clone());
        if let Ok(context) = driver.contexts.get_mut(self.job.context) {
            context.heap_bytes = context.heap_bytes.saturating_sub(size);
        }
        driver.retire();
        Ok(())
    }
}
