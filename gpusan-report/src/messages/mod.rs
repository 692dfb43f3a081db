//! The one place where faults are put into words.

mod arguments;
mod clues;
mod hopper;
mod host;
mod image;
mod launch;
mod memory;
mod nan;
mod omission;
mod sync;
mod view;

use gpusan_core::fault::{Access, AccessMode, BytePattern, Fault, Object, ThreadsAt};
use gpusan_core::memory::MemoryKind;
use gpusan_core::policy;
use gpusan_core::protocol::{KernelShape, Observation};
use gpusan_core::site::{DeviceSite, Dim3, HostCall, ThreadId};

pub use self::launch::{THIS_LAUNCH, kernel_not_found, report as launch_report};
use crate::names;
use crate::text::counted;

/// What there is to say about a fault.
#[derive(Default)]
pub struct Wording {
    pub message: String,
    /// The message without what depends on the schedule or on the back end.
    pub summary: String,
    /// Goes before the thread or the call, at the primary location.
    pub action: String,
    pub places: Vec<KernelPlace>,
    /// Labelled places that only help to explain it, in kernels and on the host.
    pub asides: Vec<(DeviceSite, String)>,
    pub call_asides: Vec<(HostCall, String)>,
    pub notes: Vec<String>,
    pub help: Vec<String>,
}

/// Another place in the kernel that a wording speaks of.
pub struct KernelPlace {
    pub site: DeviceSite,
    pub label: &'static str,
    pub detail: String,
}

impl Wording {
    /// For a message that is the same on every run.
    fn new(message: impl Into<String>) -> Self {
        let message = message.into();
        Self::summarised(message.clone(), message)
    }

    fn summarised(message: String, summary: String) -> Self {
        Self { message, summary, ..Self::default() }
    }

    fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    fn help(mut self, help: impl Into<String>) -> Self {
        self.help.push(help.into());
        self
    }

    /// Replaces the help so far.
    fn only_help(self, help: impl Into<String>) -> Self {
        Self { help: vec![help.into()], ..self }
    }

    fn aside(mut self, site: &DeviceSite, label: impl Into<String>) -> Self {
        self.asides.push((site.clone(), label.into()));
        self
    }

    fn call_aside(mut self, call: &HostCall, label: impl Into<String>) -> Self {
        self.call_asides.push((call.clone(), label.into()));
        self
    }

    fn place(mut self, site: &DeviceSite, label: &'static str, detail: String) -> Self {
        self.places.push(KernelPlace { site: site.clone(), label, detail });
        self
    }

    fn groups(self, groups: &[ThreadsAt], label: &'static str) -> Self {
        groups.iter().fold(self, |wording, group| {
            wording.place(&group.site, label, format!(": {}", threads(group.lowest, group.count)))
        })
    }
}

pub fn word(observation: &Observation) -> Wording {
    let mut wording = word_fault(observation);
    if let Some(element) = &observation.element {
        wording = arguments::count_in_elements(wording, &observation.fault, element);
    }
    launch::identify(clues::explain(wording, observation), observation)
}

fn word_fault(observation: &Observation) -> Wording {
    let call = names::call(&observation.operation.call.function);
    let in_kernel = observation.threads.is_some();
    match &observation.fault {
        Fault::OutOfBounds { access, object, offset } => {
            memory::out_of_bounds(*access, object, *offset, in_kernel)
        }
        Fault::OutsideView { access, object, offset, view } => {
            view::outside(*access, object, *offset, *view, in_kernel)
        }
        Fault::OutOfLocalArray { access, frame, array, offset } => {
            memory::out_of_local_array(*access, frame, array, *offset)
        }
        Fault::UseAfterFree { access, object, offset } => {
            memory::use_after_free(*access, object, *offset)
        }
        Fault::FreedInUse { object } => memory::freed_in_use(object, call),
        Fault::Misaligned { access, object, offset, alignment } => {
            memory::misaligned(*access, object.as_ref(), *offset, *alignment)
        }
        Fault::InvalidAddress { access, address, why } => {
            memory::invalid_address(*access, *address, *why)
        }
        Fault::UninitializedUse { object, offset, used, used_at } => {
            memory::uninitialized_use(object.as_ref(), *offset, *used, used_at)
        }
        Fault::UninitializedCopy { object, copied, unwritten, first, pattern, .. } => {
            let wording = host::uninitialized_copy(object, *copied, *unwritten, *first, *pattern);
            host::advise_on_holes(wording, policy::severity(&observation.fault))
        }
        Fault::Nan(arrival) => nan::arrival(arrival, observation),
        Fault::OverlappingOperands { object, with_input } => {
            host::overlapping_operands(object.as_ref(), *with_input, call)
        }
        Fault::Image(fault) => image::word(fault, in_kernel),
        Fault::StackOverflow { limit, frame } => host::stack_overflow(*limit, *frame),
        Fault::AllocaOverflow { limit, used, bytes } => {
            host::alloca_overflow(*limit, *used, *bytes)
        }
        Fault::OverlappingCopy { object, copied, shared } => {
            host::overlapping_copy(object.as_ref(), *copied, *shared)
        }
        Fault::ArgumentMismatch(mismatch) => {
            let kernel = observation.operation.kernel.as_ref();
            arguments::mismatch(
                mismatch,
                &kernel.map(|it| names::function(&it.name)).unwrap_or_default(),
            )
        }
        Fault::InvalidFree { object, why } => host::invalid_free(object.as_ref(), why, call),
        Fault::Leak { object } => host::leak(object),
        Fault::DataRace {
            access, object, offset, other_access, other, missing, leeway, ..
        } => {
            let race = sync::data_race([*access, *other_access], object, *offset, other, *missing);
            sync::advise_on_race(race, *missing, *leeway)
        }
        Fault::StreamRace { mode, other_mode, object, bytes, is_dependent_launch } => {
            sync::stream_race([*mode, *other_mode], object, *bytes, *is_dependent_launch)
        }
        Fault::BatchRace { writer, other, other_mode, object } => {
            sync::batch_race([*writer, *other], *other_mode, object.as_ref())
        }
        Fault::UseBeforeAllocation { mode, object } => sync::use_before_allocation(*mode, object),
        Fault::HostRace { mode, device_mode, object, bytes, is_found_later } => {
            host::race([*mode, *device_mode], object, *bytes, *is_found_later)
        }
        Fault::BarrierDivergence { split_warp, others } => {
            sync::divergence(*split_warp, observation.threads.as_ref(), others)
        }
        Fault::InvalidWarpSync(why) => sync::invalid_warp_sync(why),
        Fault::Hopper(fault) => hopper::word(fault),
        Fault::Deadlock { others, why } => sync::deadlock(others, *why),
        Fault::DeviceAssert { message } => host::device_assert(message.as_deref(), observation),
        Fault::ApiError { error, reason, work_refused } => {
            host::api_error(call, error, reason, *work_refused)
        }
        Fault::Unchecked(gap) => host::unchecked(gap),
    }
}

/// "thread (232,0,0) of block (3,0,0), and 23 more".
pub fn threads(lowest: ThreadId, count: u64) -> String {
    let thread = format!("thread {} of block {}", lowest.thread, lowest.block);
    if count > 1 { format!("{thread}, and {} more", count - 1) } else { thread }
}

/// "4 x 256 threads".
pub fn shape(kernel: &KernelShape) -> String {
    let size = |size: Dim3| match size {
        Dim3 { x, y: 1, z: 1 } => x.to_string(),
        _ => size.to_string(),
    };
    format!("{} x {} threads", size(kernel.grid), size(kernel.block))
}

pub fn mode(mode: AccessMode) -> &'static str {
    match mode {
        AccessMode::Read => "read",
        AccessMode::Write => "write",
        AccessMode::Atomic => "atomic access",
    }
}

/// "write of 4 bytes".
fn access(access: Access) -> String {
    format!("{} of {}", mode(access.mode), counted(access.bytes, "byte"))
}

/// "a" or "an", before a number.
fn article(number: u64) -> &'static str {
    let digits = number.to_string();
    let teens = digits.len() % 3 == 2 && (digits.starts_with("11") || digits.starts_with("18"));
    if digits.starts_with('8') || teens { "an" } else { "a" }
}

/// "a 4000-byte allocation", "the 128-byte shared variable `tile`".
fn object(object: &Object) -> String {
    let size = object.size;
    let article = article(size);
    let anonymous = |what: &str| format!("{article} {size}-byte {what}");
    let variable = |space: &str| match &object.name {
        Some(name) => format!("the {size}-byte {space} variable `{}`", names::variable(name)),
        None => anonymous(&format!("{space} variable")),
    };
    match object.kind {
        MemoryKind::Device => anonymous("allocation"),
        MemoryKind::Pinned => anonymous("pinned allocation"),
        MemoryKind::Managed => anonymous("managed allocation"),
        MemoryKind::HostHeap if size == 0 => "a host buffer".to_owned(),
        MemoryKind::HostHeap => anonymous("host buffer"),
        MemoryKind::DeviceHeap => anonymous("allocation on the device's heap"),
        MemoryKind::Reserved => anonymous("range of virtual memory"),
        MemoryKind::ReadOnlyMapping => anonymous("read-only mapping"),
        MemoryKind::Array => anonymous("CUDA array"),
        MemoryKind::Image(kind) => format!("a {} object", image::noun(kind)),
        MemoryKind::Condition => "the value of a graph's conditional handle".to_owned(),
        MemoryKind::GlobalVariable => variable("device"),
        MemoryKind::Constant => variable("constant"),
        MemoryKind::Shared => variable("shared"),
        MemoryKind::DynamicShared => format!("the {size} bytes of dynamic shared memory"),
        MemoryKind::Parameter => format!("the {size} bytes of kernel parameters"),
        MemoryKind::Alloca => anonymous("block from `alloca`"),
        MemoryKind::Local => match &object.name {
            Some(name) => format!("the {size}-byte local frame of `{}`", names::function(name)),
            None => anonymous("local frame"),
        },
    }
}

/// "128 of every 2048 bytes, 1080 times, from offset 1920".
fn pattern(pattern: BytePattern) -> String {
    let BytePattern { offset, length, stride, count } = pattern;
    if count > 1 {
        format!("{length} of every {stride} bytes, {count} times, from offset {offset}")
    } else {
        format!("{} at offset {offset}", counted(length, "byte"))
    }
}
