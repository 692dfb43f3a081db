//! Words for faulty calls, failed assertions and gpusan's own gaps.

use gpusan_core::Severity;
use gpusan_core::fault::{AccessMode, BadFree, BytePattern, Gap, Object};
use gpusan_core::protocol::Observation;

use super::{Wording, mode, object, omission, pattern};
use crate::names;
use crate::text::counted;

pub fn uninitialized_copy(
    source: &Object,
    copied: u64,
    unwritten: u64,
    first: u64,
    holes: Option<BytePattern>,
) -> Wording {
    Wording::new(format!(
        "{unwritten} of the {copied} bytes copied to the host from {} were never written",
        object(source)
    ))
    .note(match holes {
        Some(holes) => format!("never written: {}", pattern(holes)),
        None => format!("the first is at offset {first}"),
    })
}

pub fn advise_on_holes(wording: Wording, severity: Severity) -> Wording {
    if severity == Severity::Error {
        return wording
            .help("write all that is copied, zero it first, or copy only what is written");
    }
    wording
        .note("the holes lie where a struct has padding")
        .help("if it is padding, zero the allocation to silence this")
}

pub fn race(
    modes: [AccessMode; 2],
    target: &Object,
    bytes: BytePattern,
    is_found_later: bool,
) -> Wording {
    let ([own, other], target) = (modes.map(mode), object(target));
    let message = format!("the host's {own} of {target} does not wait for the device's {other}");
    let wording = Wording::new(message)
        .note(format!("both touch {}", pattern(bytes)))
        .help("synchronize the stream first, or an event that is recorded after that work");
    if !is_found_later {
        return Wording { action: format!("{own} by "), ..wording };
    }
    Wording { action: "the host writes before it has waited for ".into(), ..wording }
        .note("these bytes share a page with other data, so the line of the write is not known")
}

pub fn overlapping_copy(within: Option<&Object>, copied: u64, shared: u64) -> Wording {
    let within = within.map_or_else(|| "host memory".to_owned(), object);
    Wording::new(format!(
        "a copy of {copied} bytes within {within} overlaps its source by {shared}"
    ))
    .note("a card copies in no set order, so it may overwrite bytes before it has read them")
    .help("copy through a second buffer")
}

pub fn overlapping_operands(within: Option<&Object>, with_input: bool, call: &str) -> Wording {
    let within = within.map_or_else(|| "memory".to_owned(), object);
    if with_input {
        Wording::new(format!("the output of `{call}` overlaps one of its inputs in {within}"))
            .note("a card works in no set order, so it may overwrite numbers before it reads them")
            .help("give the result a buffer of its own")
    } else {
        Wording::new(format!(
            "`{call}` writes several of its results to the same bytes of {within}"
        ))
        .note("a card works in no set order, so any of them may be the one that stays")
        .help("check the output's stride, step or list of addresses")
    }
}

pub fn invalid_free(target: Option<&Object>, why: &BadFree, call: &str) -> Wording {
    let what = target.map_or_else(|| "memory".to_owned(), object);
    match why {
        BadFree::Twice => Wording::new(format!("second free of {what}"))
            .help("give the pointer one owner; a buffer that wraps it frees it when dropped"),
        BadFree::Interior { offset } => {
            Wording::new(format!("free of a pointer to offset {offset} of {what}"))
                .help("free the pointer that the allocation returned")
        }
        BadFree::WrongFunction { expected } => Wording::new(format!("`{call}` cannot free {what}"))
            .help(format!("use `{}`", names::call(expected))),
        BadFree::NeverAllocated => Wording::new("free of a pointer that no allocation returned")
            .help("check where the pointer came from"),
    }
}

pub fn leak(leaked: &Object) -> Wording {
    let message = format!("{} was never freed", object(leaked));
    Wording { action: "allocated by ".into(), ..Wording::new(message) }
        .help("free it, or keep it in a static if it is meant to last as long as the process")
}

pub fn device_assert(message: Option<&str>, observation: &Observation) -> Wording {
    let wording = Wording::new(match message {
        Some(message) => format!("assertion failed in a kernel: {message}"),
        None => "a kernel reached a trap".to_owned(),
    })
    .note("this ends the launch, and later calls in its context fail");
    // Cooperative groups trap where a grid has no workspace to synchronise through.
    let frames = observation.threads.iter().flat_map(|threads| &threads.site.frames);
    let mut functions = frames.filter_map(|frame| frame.function.as_deref().map(names::function));
    let is_plain = observation.operation.launch.as_ref().is_some_and(|it| !it.is_cooperative);
    if is_plain && functions.any(|it| it.starts_with("cooperative_groups::") && it.contains("grid"))
    {
        return wording.note("it synchronises its whole grid, but its launch is not cooperative").help(
            "launch it cooperatively: `launch_cooperative` in cudarc, or `cuLaunchCooperativeKernel`",
        );
    }
    wording
}

pub fn stack_overflow(limit: u64, frame: u64) -> Wording {
    Wording::new(format!("a call overflows the thread's stack of {}", counted(limit, "byte")))
        .note(format!("the called function's frame takes {}", counted(frame, "byte")))
        .note("this ends the launch, and later calls in its context fail")
        .help(
            "raise the limit before the launch, with `cudaDeviceSetLimit(cudaLimitStackSize, ..)` \
             or `cuCtxSetLimit`, or make the recursion less deep",
        )
}

pub fn alloca_overflow(limit: u64, used: u64, bytes: u64) -> Wording {
    Wording::new(format!("an `alloca` overflows the thread's stack of {}", counted(limit, "byte")))
        .note(format!("it asks for {}, and {used} are in use", counted(bytes, "byte")))
        .note("this ends the launch, and later calls in its context fail")
        .help(
            "raise the limit before the launch, with `cudaDeviceSetLimit(cudaLimitStackSize, ..)` \
             or `cuCtxSetLimit`; in a loop, what `alloca` gives adds up until the function returns",
        )
}

pub fn api_error(call: &str, error: &str, reason: &str, work_refused: bool) -> Wording {
    let summary = format!("`{call}` failed with {error}");
    let demangled =
        |part: &str| if part.starts_with("_Z") { names::function(part) } else { part.into() };
    let reason = Vec::from_iter(reason.split('`').map(demangled)).join("`");
    let message = if reason.is_empty() { summary.clone() } else { format!("{summary}: {reason}") };
    let mut wording = Wording::summarised(message, summary);
    let code = error.replace('_', "").to_lowercase();
    if code.ends_with("captureunsupported") || code.ends_with("captureimplicit") {
        wording = wording
            .help("a capture only records work: make this call before it begins or after it ends");
    } else if code.ends_with("captureisolation") {
        wording = wording.help(
            "a capture can wait only for events that it has recorded itself; cudarc waits for each \
             buffer's own, unless `disable_event_tracking` is called before the buffer is allocated",
        );
    }
    if work_refused { wording.note("the work that it asked for was not done") } else { wording }
}

pub fn unchecked(gap: &Gap) -> Wording {
    const NOT_YOURS: &str = "this is a limit of gpusan, and need not be a fault in your code";
    const ON_A_CARD: &str = "on a machine with a GPU, `--backend gpu` may run it";
    const LEAVE_OUT: &str =
        "with `needs-gpu = true` in an `[[override]]`, the CPU leaves the test out";
    let partial = |what: &str| Wording::new(format!("not fully checked: {what}"));
    let past = |what: &str, limit| {
        Wording::new(format!("{what} is past gpusan's limit of {limit}"))
            .note("the work was not done")
    };
    match gap {
        Gap::Instruction { text } => Wording::new(format!("gpusan cannot execute `{text}`"))
            .note(format!("{NOT_YOURS}; the launch ended here"))
            .help(super::hopper::other_way(text).unwrap_or(ON_A_CARD)),
        Gap::UndefinedFunction { name } => Wording::new(format!(
            "call to `{}`, which the module does not define",
            names::function(name)
        ))
        .note("the launch ended here")
        .help("link the code that defines it into the module"),
        Gap::DeviceRuntime { function } => {
            let is_launch = ["cudaLaunchDevice", "cudaGetParameterBuffer"];
            Wording::new(match is_launch.iter().any(|start| function.starts_with(start)) {
                true => "gpusan cannot launch a kernel from a kernel (dynamic parallelism)".into(),
                false => format!("gpusan cannot call `{function}` from a kernel"),
            })
            .note(format!("{NOT_YOURS}; the launch ended here"))
            .help(
"do this from the host, or decide on the device with a conditional node of a graph").help(LEAVE_OUT)
        }
        Gap::Limit { what, limit } => past(what, limit),
        Gap::LogFull { limit } => past("faults that wait to be read from the device", limit),
        Gap::RecursionTooDeep { limit } => past("the size in bytes of a recursion's stack", limit),
        Gap::Call { function, detail } => {
            let detail = detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
            let wording = Wording::new(format!("gpusan does not support `{}`{detail}", names::call(function)))
                .note(format!("{NOT_YOURS}; the call did nothing"))
                .help(ON_A_CARD);
            let optional = ["cudnn", "nccl"].into_iter().filter(|name| function.starts_with(name));
            optional.fold(wording, |wording, name| {
                wording.help(format!("or build without it, which in most crates means without the feature `{name}`")).help(LEAVE_OUT)
            })
        }
        Gap::NoPtx { name, ran } => {
            let outcome = if *ran { "ran without checks" } else { "cannot run on the CPU" };
            Wording::new(format!("`{}` has no PTX, so it {outcome}", names::function(name))).help(
                "if the code is yours, build it with `-lineinfo`, or embed its PTX: `-gencode arch=compute_80,code=compute_80`",
            )
        }
        Gap::NewerPtx { needed, emulated } => Wording::new(format!(
            "the PTX is for sm_{needed}, but the emulated device is sm_{emulated}, so it did not load"
        ))
        .help(format!("pass `--arch sm_{needed}`")),
        Gap::ContextFailed => {
            Wording::new("this launch did not run, since an earlier kernel had failed its context")
                .help("fix that kernel's fault, or give the later work a test of its own")
        }
        Gap::NotAssembled { complaint } => {
            let why = complaint.as_deref().unwrap_or("no `ptxas` was found");
            partial("no `ptxas` has judged the kernels, so a card may refuse to load or launch them")
                .note(why)
                .help(
                    "run `cargo gpusan setup`, or set CUDA_HOME to a toolkit that knows the PTX's \
                     version and the device's architecture",
                )
        }
        Gap::Partial { what } => partial(what),
        Gap::NotInstrumented(obstacle) => partial(&omission::obstacle(obstacle))
            .help("try `--backend cpu`, or accept this with `allow = [\"unchecked\"]`"),
        Gap::Omitted(omitted) => partial(&omission::omission(omitted)),
        Gap::Internal { message } => Wording::new(format!("internal error in gpusan: {message}"))
            .help("please report this to gpusan's maintainers, with the code that shows it"),
    }
}
