//! Sends events to the command: each new one at once, and repeats as counts.

use std::collections::hash_map::Entry;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpusan_core::fault::{Fault, ThreadsAt};
use gpusan_core::launch::LineCoverage;
use gpusan_core::policy::cascade::{Link, ObservationId};
use gpusan_core::policy::{self, RepeatKey, Variant};
use gpusan_core::protocol::{Element, Event, Message, Observation};
use gpusan_core::site::{DeviceSite, SourceFrame, ThreadId};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CallOrigin, CallSite};

/// The most that counts lag behind while they keep growing.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);
/// The first launches are each counted at once, so a short run's count survives a kill.
const LAUNCHES_SENT_SINGLY: u64 = 64;
/// A program that looks for each kernel in all its modules is told of only so many misses.
const MOST_MISSING_KERNELS: u32 = 32;

/// The calls that take part in a fault.
pub struct Calls {
    pub origin: CallOrigin,
    /// The earlier side of a stream race.
    pub other: Option<CallOrigin>,
    pub allocated: Option<CallSite>,
    pub freed: Option<CallSite>,
    pub element: Option<Element>,
}

/// A site as the runtime knows it: the instruction, the call and the kernel that the call launched.
type Site = (Option<DeviceSite>, CallSite, Option<Arc<str>>);

/// Suppressions and baselines must see each occurrence, so repeats are counted only where every stack
/// is the same, the allocation's and the free's too.
type Repeat = (RepeatKey<Site>, Variant, [Option<CallSite>; 2]);

fn repeat(fault: &Fault, threads: Option<&ThreadsAt>, calls: &Calls) -> Repeat {
    let site = |threads: Option<&ThreadsAt>, origin: &CallOrigin| {
        let kernel = origin.kernel.as_ref().map(|kernel| kernel.name.clone());
        (threads.map(|threads| threads.site.clone()), origin.call.clone(), kernel)
    };
    let other = match fault {
        Fault::DataRace { other, .. } => Some(site(Some(other), &calls.origin)),
        _ => calls.other.as_ref().map(|other| site(None, other)),
    };
    let key = RepeatKey::new(fault.kind(), site(threads, &calls.origin), other);
    (key, Variant::of(fault), [calls.allocated.clone(), calls.freed.clone()])
}

struct Sent {
    id: ObservationId,
    rank: Option<Rank>,
}

/// The least of a fault's repeats is sent in full: a race between blocks before one within a block, and
/// then that of the lowest threads. So it makes no difference in which parts a long launch reports.
type Rank = (bool, ThreadId, Option<ThreadId>);

fn rank(fault: &Fault, own: ThreadId) -> Rank {
    let other = if let Fault::DataRace { other, .. } = fault { Some(other.lowest) } else { None };
    (other.is_some_and(|other| other.block == own.block), own, other)
}

struct Unsent {
    next_id: u64,
    sent: FxHashMap<Repeat, Sent>,
    repeats: FxHashMap<ObservationId, u64>,
    /// By symptom and causes.
    links: FxHashMap<(ObservationId, Vec<ObservationId>), u64>,
    /// Sent as possible symptoms.
    unsettled: FxHashSet<ObservationId>,
    launches: u64,
    checked: u64,
    unchecked: u64,
    dormant: u64,
    dormant_sent: u64,
    missing_kernels: u32,
    coverage: FxHashMap<SourceFrame, LineCoverage>,
    flushed: Instant,
}

pub struct Reporter {
    /// `None` sends faults to standard error.
    file: Option<PathBuf>,
    /// Set for a program that is checked only while a viewer is there: whether none is.
    is_dormant: Option<AtomicBool>,
    pending: Mutex<Unsent>,
}

impl Reporter {
    pub fn new(file: Option<PathBuf>) -> Self {
        let pending = Unsent {
            next_id: 0,
            sent: FxHashMap::default(),
            repeats: FxHashMap::default(),
            links: FxHashMap::default(),
            unsettled: FxHashSet::default(),
            launches: 0,
            checked: 0,
            unchecked: 0,
            dormant: 0,
            dormant_sent: 0,
            missing_kernels: 0,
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

    /// Gives the observation that the fault counts towards, unless nobody is there to see it.
    pub fn report(
        &self,
        fault: &Fault,
        threads: Option<&ThreadsAt>,
        calls: &Calls,
        may_be_symptom: bool,
    ) -> Option<ObservationId> {
        self.report_explained(fault, threads, calls, may_be_symptom, |_| {})
    }

    /// The same, and `explain` adds to an observation that is new.
    pub(super) fn report_explained(
        &self,
        fault: &Fault,
        threads: Option<&ThreadsAt>,
        calls: &Calls,
        may_be_symptom: bool,
        explain: impl FnOnce(&mut Observation),
    ) -> Option<ObservationId> {
        if self.is_dormant() && !policy::is_own_failure(fault) {
            return None;
        }
        let pending = &mut *self.pending.lock();
        let rank = threads.map(|it| rank(fault, it.lowest));
        let count = threads.map_or(1, |it| it.count);
        let id = ObservationId(pending.next_id);
        match pending.sent.entry(repeat(fault, threads, calls)) {
            Entry::Occupied(known) if known.get().rank <= rank => {
                let id = known.get().id;
                *pending.repeats.entry(id).or_default() += count;
                self.flush_when_due(pending);
                return Some(id);
            }
            entry => entry.insert_entry(Sent { id, rank }),
        };
        pending.next_id += 1;
        pending.unsettled.extend(may_be_symptom.then_some(id));
        let mut observation = Box::new(Observation {
            id,
            count,
            may_be_symptom,
            fault: fault.clone(),
            threads: threads.cloned(),
            operation: calls.origin.resolve(),
            other_operation: calls.other.as_ref().map(CallOrigin::resolve),
            allocated: calls.allocated.as_ref().map(CallSite::resolve),
            freed: calls.freed.as_ref().map(CallSite::resolve),
            element: calls.element.clone(),
            clues: Vec::new(),
        });
        explain(&mut observation);
        self.send(Event::Observed(observation));
        Some(id)
    }

    /// Says what the faults that one operation `met` follow from.
    pub fn settle(&self, mut met: Vec<ObservationId>, links: Vec<Link>) {
        let pending = &mut *self.pending.lock();
        for Link { symptom, count, causes } in links {
            *pending.links.entry((symptom, causes)).or_default() += count;
        }
        met.retain(|id| pending.unsettled.remove(id));
        if met.is_empty() {
            return self.flush_when_due(pending);
        }
        self.flush_pending(pending);
        self.send(Event::Settled(met));
    }

    pub fn report_missing_kernel(&self, name: String, present: impl FnOnce() -> Vec<String>) {
        let mut pending = self.pending.lock();
        if pending.missing_kernels < MOST_MISSING_KERNELS {
            pending.missing_kernels += 1;
            drop(pending);
            self.send(Event::KernelNotFound { name, present: present() });
        }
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

    /// Makes the next occurrence of each fault a new observation.
    pub fn forget_sent(&self) {
        self.pending.lock().sent.clear();
    }

    fn flush_when_due(&self, pending: &mut Unsent) {
        if pending.flushed.elapsed() > FLUSH_PERIOD {
            self.flush_pending(pending);
        }
    }

    fn flush_pending(&self, pending: &mut Unsent) {
        pending.flushed = Instant::now();
        for (id, count) in pending.repeats.drain() {
            self.send(Event::Repeated { id, count });
        }
        for ((symptom, causes), count) in pending.links.drain() {
            self.send(Event::Linked(Link { symptom, count, causes }));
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
