//! Sends events to the command: each new one at once, and repeats as counts.

use std::collections::hash_map::Entry;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::mem::{Discriminant, discriminant, take};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpusan_core::Severity;
use gpusan_core::fault::{AccessMode, Fault, ThreadsAt};
use gpusan_core::launch::LineCoverage;
use gpusan_core::protocol::{Event, Message, Observation};
use gpusan_core::site::{DeviceSite, SourceFrame, ThreadId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{CallSite, Origin};

/// The most that counts lag behind while they keep growing.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);
/// The first launches are each counted at once, so a short run's count survives a kill.
const LAUNCHES_SENT_SINGLY: u64 = 64;

/// A fault with its places.
pub struct Sighting {
    pub fault: Fault,
    pub threads: Option<ThreadsAt>,
    pub origin: Origin,
    pub other: Option<Origin>,
    pub allocated: Option<CallSite>,
    pub freed: Option<CallSite>,
}

/// What makes two sightings repeats of one fault.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    variant: Discriminant<Fault>,
    severity: Severity,
    detail: Detail,
    site: Option<DeviceSite>,
    calls: [Option<CallSite>; 3],
    kernel: Option<std::sync::Arc<str>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Detail {
    None,
    Mode(AccessMode),
    OtherSite(DeviceSite),
    Code(String),
    Whole(Box<Fault>),
}

impl Sighting {
    fn identity(&self) -> Identity {
        let detail = match &self.fault {
            Fault::OutOfBounds { access, .. }
            | Fault::UseAfterFree { access, .. }
            | Fault::Misaligned { access, .. }
            | Fault::InvalidAddress { access, .. } => Detail::Mode(access.mode),
            Fault::DataRace { other, .. } => Detail::OtherSite(other.site.clone()),
            Fault::ApiError { error, .. } => Detail::Code(error.clone()),
            Fault::Unchecked(_) => Detail::Whole(Box::new(self.fault.clone())),
            _ => Detail::None,
        };
        let other = self.other.as_ref().map(|other| other.call.clone());
        Identity {
            variant: discriminant(&self.fault),
            severity: self.fault.severity(),
            detail,
            site: self.threads.as_ref().map(|threads| threads.site.clone()),
            calls: [Some(self.origin.call.clone()), other, self.allocated.clone()],
            kernel: self.origin.kernel.as_ref().map(|kernel| kernel.name.clone()),
        }
    }
}

struct Sent {
    id: u64,
    lowest: Option<ThreadId>,
}

struct Pending {
    next_id: u64,
    sent: FxHashMap<Identity, Sent>,
    repeats: FxHashMap<u64, u64>,
    launches: u64,
    checked: u64,
    unchecked: u64,
    dormant: u64,
    dormant_sent: u64,
    coverage: FxHashMap<SourceFrame, LineCoverage>,
    flushed: Instant,
}

pub struct Reporter {
    /// `None` sends faults to standard error.
    file: Option<PathBuf>,
    /// Set for a program that is checked only while a viewer is there: whether none is.
    is_dormant: Option<AtomicBool>,
    pending: Mutex<Pending>,
}

impl Reporter {
    pub fn new(file: Option<PathBuf>) -> Self {
        let pending = Pending {
            next_id: 0,
            sent: FxHashMap::default(),
            repeats: FxHashMap::default(),
            launches: 0,
            checked: 0,
            unchecked: 0,
            dormant: 0,
            dormant_sent: 0,
            coverage: FxHashMap::default(),
            flushed: Instant::now(),
        };
        Self { file, is_dormant: None, pending: Mutex::new(pending) }
    }

    /// The same for a program that starts dormant.
    pub fn dormant(self) -> Self {
        Self { is_dormant: Some(true.into()), ..self }
    }

    /// Whether kernels run without checks at present, and faults are not reported.
    pub fn is_dormant(&self) -> bool {
        self.is_dormant.as_ref().is_some_and(|flag| flag.load(Relaxed))
    }

    pub(super) fn set_dormant(&self, is_dormant: bool) {
        self.is_dormant.iter().for_each(|flag| flag.store(is_dormant, Relaxed));
    }

    /// Ends the process if the event cannot be written, since its test could otherwise pass.
    pub fn send(&self, event: Event) {
        let Some(path) = &self.file else { return describe(&event) };
        if matches!(event, Event::Running(_)) && self.is_dormant() {
            return;
        }
        let append = || -> io::Result<()> {
            let mut line = serde_json::to_vec(&Message { pid: std::process::id(), event })?;
            line.push(b'\n');
            // Opened anew each time: the program may close descriptors that are not its own.
            OpenOptions::new().append(true).create(true).open(path)?.write_all(&line)
        };
        if let Err(error) = append()
            && !self.is_dormant()
        {
            complain(&format!("cannot record findings in {}: {error}", path.display()));
            // A viewer must not be able to end the program that it looks at.
            if self.is_dormant.is_none() {
                end_process();
            }
        }
    }

    pub fn fatal(&self, message: String) -> ! {
        self.send(Event::Fatal { message });
        end_process()
    }

    /// Ends the process, since no caller can be told of the panic.
    pub fn die_on_panic<T>(&self, run: impl FnOnce() -> T) -> T {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).unwrap_or_else(|panic| {
            self.fatal(format!("internal error: {}", crate::error::panic_message(&*panic)))
        })
    }

    /// Starts a thread that the checks cannot do without.
    pub fn spawn(&'static self, role: &str, run: impl FnOnce() + Send + 'static) {
        if let Err(error) = crate::os::threads::spawn(role, || self.die_on_panic(run)) {
            self.fatal(format!("cannot start a thread: {error}"));
        }
    }

    pub fn report(&self, sighting: Sighting) {
        if self.is_dormant() && !sighting.fault.is_own_failure() {
            return;
        }
        let pending = &mut *self.pending.lock();
        let lowest = sighting.threads.as_ref().map(|threads| threads.lowest);
        let id = pending.next_id;
        match pending.sent.entry(sighting.identity()) {
            Entry::Occupied(known) if known.get().lowest <= lowest => {
                let count = sighting.threads.map_or(1, |threads| threads.count);
                *pending.repeats.entry(known.get().id).or_default() += count;
                return self.flush_when_due(pending);
            }
            entry => entry.insert_entry(Sent { id, lowest }),
        };
        pending.next_id += 1;
        self.send(Event::Observed(Box::new(Observation {
            id,
            fault: sighting.fault,
            threads: sighting.threads,
            operation: sighting.origin.resolve(),
            other_operation: sighting.other.as_ref().map(Origin::resolve),
            allocated: sighting.allocated.as_ref().map(CallSite::resolve),
            freed: sighting.freed.as_ref().map(CallSite::resolve),
        })));
    }

    pub fn count_launch(&self, checked: bool) {
        let pending = &mut *self.pending.lock();
        if !checked && self.is_dormant() {
            pending.dormant += 1;
            return;
        }
        *(if checked { &mut pending.checked } else { &mut pending.unchecked }) += 1;
        pending.launches += 1;
        if pending.launches <= LAUNCHES_SENT_SINGLY {
            self.flush_pending(pending);
        } else {
            self.flush_when_due(pending);
        }
    }

    /// Unless `all` is set, it waits until the total has grown by a share, so the file stays small.
    pub fn send_dormant_launches(&self, all: bool) {
        let pending = &mut *self.pending.lock();
        if pending.dormant > if all { 0 } else { pending.dormant_sent / 64 } {
            pending.dormant_sent += pending.dormant;
            self.send(Event::DormantLaunches(take(&mut pending.dormant)));
        }
    }

    pub fn add_coverage(&self, lines: Vec<LineCoverage>) {
        let pending = &mut *self.pending.lock();
        for line in lines {
            let Some(total) = pending.coverage.get_mut(&line.frame) else {
                pending.coverage.insert(line.frame.clone(), line);
                continue;
            };
            total.threads += line.threads;
            total.branches.resize(total.branches.len().max(line.branches.len()), [0, 0]);
            for (total, [taken, not_taken]) in total.branches.iter_mut().zip(line.branches) {
                *total = [total[0] + taken, total[1] + not_taken];
            }
        }
    }

    /// Sends all counts.
    pub fn flush(&self) {
        self.flush_pending(&mut self.pending.lock());
    }

    /// Makes the next sighting of each fault a new observation.
    pub fn forget_sent(&self) {
        self.pending.lock().sent.clear();
    }

    fn flush_when_due(&self, pending: &mut Pending) {
        if pending.flushed.elapsed() > FLUSH_PERIOD {
            self.flush_pending(pending);
        }
    }

    fn flush_pending(&self, pending: &mut Pending) {
        pending.flushed = Instant::now();
        for (id, count) in pending.repeats.drain() {
            self.send(Event::Repeated { id, count });
        }
        let (checked, unchecked) = (take(&mut pending.checked), take(&mut pending.unchecked));
        if checked + unchecked > 0 {
            self.send(Event::Launches { checked, unchecked });
        }
        if !pending.coverage.is_empty() {
            self.send(Event::Coverage(take(&mut pending.coverage).into_values().collect()));
        }
    }
}

fn describe(event: &Event) {
    match event {
        Event::Observed(seen) => {
            let (kind, function) = (seen.fault.kind(), &seen.operation.call.function);
            complain(&format!("{kind} in {function}: {:?}", seen.fault));
        }
        Event::Fatal { message } => complain(message),
        _ => {}
    }
}

fn complain(message: &str) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "gpusan: {message}");
}

fn end_process() -> ! {
    // SAFETY: the call has no preconditions. It skips exit handlers, which would call us again.
    unsafe { libc::_exit(1) }
}
