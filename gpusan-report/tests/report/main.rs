//! From events to every format, without a process.

mod findings;
mod stream;
mod suppressions;

use std::fs;

use gpusan_core::fault::{Access, AccessMode, Fault, Leeway, Missing, Object, ThreadsAt};
use gpusan_core::memory::MemoryKind;
use gpusan_core::policy::cascade::ObservationId;
use gpusan_core::protocol::{Event, KernelShape, Message, Observation, Operation};
use gpusan_core::site::{DeviceSite, Dim3, HostCall, SourceFrame, ThreadId};
use gpusan_report::{Finding, Resolver, Rules, Transcript, Workspace};

const KERNEL: &str = "__global__ void sum(int *out) {
    out[0] = 1;
    out[1] = out[0];
    out[0] = 1;
}
";

const WRITE: Access = Access { mode: AccessMode::Write, bytes: 4 };

fn buffer() -> Object {
    Object { kind: MemoryKind::Device, size: 8, name: None, allocation: None }
}

fn at(line: u32, thread: u32) -> ThreadsAt {
    let frame = SourceFrame { file: "program".into(), line, column: 5, function: None };
    let lowest = ThreadId { thread: Dim3::new(thread, 0, 0), ..ThreadId::default() };
    ThreadsAt {
        site: DeviceSite { frames: vec![frame], ptx_line: 40 + line, is_merged: false },
        lowest,
        count: 1,
    }
}

fn overrun() -> Fault {
    Fault::OutOfBounds { access: WRITE, object: buffer(), offset: 8 }
}

fn race(other: ThreadsAt, same_value: bool) -> Fault {
    let (access, other_access, missing) = (WRITE, WRITE, Missing::Barrier);
    Fault::DataRace {
        access,
        object: buffer(),
        offset: 0,
        other_access,
        other,
        missing,
        leeway: same_value.then_some(Leeway::SameValue),
        steers_barrier: false,
    }
}

/// The events of a process that compiled `source` and met these faults.
fn events(source: &str, faults: Vec<(Fault, ThreadsAt)>) -> Vec<Message> {
    let observed = faults.into_iter().zip(0..).map(|((fault, threads), id)| {
        let kernel = KernelShape {
            name: "_Z3sumPi".into(),
            grid: Dim3::new(1, 1, 1),
            block: Dim3::new(64, 1, 1),
        };
        let call = HostCall { function: "cuLaunchKernel".into(), frames: Vec::new() };
        Event::Observed(Box::new(Observation {
            id: ObservationId(id),
            count: 1,
            may_be_symptom: false,
            fault,
            threads: Some(threads),
            operation: Operation { call, kernel: Some(kernel), launch: None },
            other_operation: None,
            allocated: None,
            freed: None,
            element: None,
            clues: Vec::new(),
        }))
    });
    let source = Event::Source { file: "program".into(), text: source.into() };
    [source].into_iter().chain(observed).map(|event| Message { pid: 1, event }).collect()
}

/// Resolves events in a workspace whose one file is `on_disk`.
fn resolve(on_disk: &str, events: Vec<Message>) -> Vec<Finding> {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("sum.cu"), on_disk).unwrap();
    let mut transcript = Transcript::default();
    events.into_iter().for_each(|message| drop(transcript.read(message)));
    Resolver::new(Workspace::new(root.path(), false)).findings(
        &transcript,
        &transcript.observations(),
        &Defaults,
    )
}

/// The rules of a user who has set nothing.
struct Defaults;

impl Rules for Defaults {
    fn apply(&self, _: &mut Finding, _: bool) {}

    fn expects(&self, _: &Finding) -> bool {
        false
    }
}

fn findings(source: &str, faults: Vec<(Fault, ThreadsAt)>) -> Vec<Finding> {
    resolve(source, events(source, faults))
}
