//! Finds allocations that the program can no longer free.
//!
//! As in a conservative garbage collector, any word that looks like a pointer is one. The
//! roots are statics, module variables, and each thread's registers, live stack and thread-locals;
//! pointers are followed through the host's heap and through device memory. So a leak can hide
//! behind a stale word in live memory, but memory that is still reachable is never reported.

mod heap;
mod stop;

use std::ffi::c_void;
use std::io;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpusan_core::fault::{Fault, Gap};
use gpusan_core::memory::{AllocationId, Storage};
use rustc_hash::FxHashMap;

use self::heap::Heap;
use super::allocations::Allocation;
use super::clock::Seq;
use super::{CallOrigin, HostChecks};
use crate::os::mapping::{self, for_each_touched};
use crate::os::modules::loaded_modules;
use crate::os::threads::program_threads;
use crate::os::unwind;

const WORD: usize = size_of::<usize>();
/// Larger stretches hold bulk data, and are read only at aligned offsets.
const LARGEST_PACKED: usize = 1 << 20;

/// The program's thread-locals, as a thread that has ended left them.
static KEPT_WORDS: OnceLock<Vec<usize>> = OnceLock::new();

/// Lets the thread-locals of the first thread to get here count as roots after its end. A test's own
/// thread ends just before its process does, and stands in for the main thread.
pub fn note_caller() {
    static HAS_CALLER: AtomicBool = AtomicBool::new(false);
    if HAS_CALLER.load(Relaxed) || HAS_CALLER.swap(true, Relaxed) {
        return;
    }
    let mut key = 0;
    // SAFETY: the destructor stays loaded, since the library cannot be unloaded. Any value but null
    // makes it run.
    unsafe {
        if libc::pthread_key_create(&mut key, Some(keep_thread_locals)) == 0 {
            libc::pthread_setspecific(key, std::ptr::dangling());
        }
    }
}

extern "C" fn keep_thread_locals(_: *mut c_void) {
    let Some(program) = loaded_modules().into_iter().next() else { return };
    let words =
        program.own_thread_locals.start.div_ceil(WORD)..program.own_thread_locals.end / WORD;
    // SAFETY: a thread's own thread-locals stay mapped until it is gone.
    KEPT_WORDS.get_or_init(|| words.map(|word| unsafe { heap::read(word * WORD) }).collect());
}

/// What a thread can still reach.
#[derive(Clone, Default)]
pub struct ThreadRoots {
    /// Its stack is live from here upwards.
    stack_pointer: usize,
    registers: Vec<usize>,
    /// The C library's record of the thread, which leads to its keyed and late-loaded thread-locals.
    descriptor: usize,
}

impl ThreadRoots {
    /// The calling thread, without its frames below `stack_pointer`.
    pub fn from_address(stack_pointer: usize) -> Self {
        let mut registers = Vec::new();
        unwind::walk(&mut |frame| {
            if frame.stack_pointer() > stack_pointer {
                return ControlFlow::Break(());
            }
            registers = frame.registers();
            ControlFlow::Continue(())
        });
        // SAFETY: the call has no preconditions.
        Self { stack_pointer, registers, descriptor: unsafe { libc::pthread_self() } as usize }
    }

    /// The calling thread as it was when it called `exit`, whose own frames lie over dead ones.
    pub fn at_exit() -> Self {
        let mut stack_pointer = 0;
        let mut in_exit = false;
        unwind::walk(&mut |frame| {
            if in_exit || stack_pointer == 0 {
                stack_pointer = frame.stack_pointer();
            }
            if in_exit {
                return ControlFlow::Break(());
            }
            in_exit = frame.function() == libc::exit as *const () as usize;
            ControlFlow::Continue(())
        });
        Self::from_address(stack_pointer)
    }
}

/// What the search must know of a real driver.
#[derive(Default)]
pub struct DriverMemory {
    /// It and NVIDIA's other libraries. Their statics are no roots, and the records behind the
    /// driver's handles are not searched: they keep the arguments of past calls.
    pub libraries: Vec<PathBuf>,
    pub handles: Vec<u64>,
    /// Copies of device memory, which the host cannot read.
    pub contents: FxHashMap<AllocationId, Storage>,
}

impl HostChecks {
    /// Reports each allocation made after `since` that is still owed and that nothing reaches.
    pub fn check_leaks(&mut self, since: Seq, caller: ThreadRoots, driver: &DriverMemory) {
        let is_suspect = |found: &Allocation| found.owed && found.region.id.0 > since.0;
        let Some(suspect) = self.allocations.iter().find(|found| is_suspect(found)) else { return };
        super::host_races::drop_claims();
        let holds_pointers = |found: &&Allocation| found.owed || found.freed.is_none();
        let mut targets: Vec<_> = self
            .allocations
            .iter()
            .filter(holds_pointers)
            .map(|found| Candidate::new(found, driver))
            .collect();
        targets.sort_by_key(|target| target.addresses.start);

        if let Err(error) = mark_reachable(&mut targets, caller, driver) {
            let what = format!("leaks were not checked, because /proc cannot be read: {error}");
            let origin = CallOrigin::call(suspect.allocated.clone());
            return self.report(Fault::Unchecked(Gap::Partial { what }), origin);
        }
        targets.retain(|target| !target.reached || target.is_doubtful);
        targets.sort_by_key(|target| target.id);
        for Candidate { id, is_doubtful, .. } in targets {
            if let Some(found) = self.allocations.get(id).filter(|found| is_suspect(found)) {
                let (origin, object) =
                    (CallOrigin::call(found.allocated.clone()), found.region.object());
                let fault = match is_doubtful {
                    true => Fault::Unchecked(Gap::Partial {
                        what: format!(
                            "a {}-byte allocation has probably leaked, but memory that seems to be \
                             NVIDIA's still points to it",
                            object.size
                        ),
                    }),
                    false => Fault::Leak { object },
                };
                self.report(fault, origin);
                self.allocations.excuse(id);
            }
        }
    }
}

struct Candidate {
    id: AllocationId,
    addresses: Range<usize>,
    contents: Range<usize>,
    reached: bool,
    /// Whether only what is nearer to the driver than to the program leads to it.
    is_doubtful: bool,
}

impl Candidate {
    fn new(allocation: &Allocation, driver: &DriverMemory) -> Self {
        let region = &allocation.region;
        let range = |start: usize, size: u64| start..start + size as usize;
        let contents = driver.contents.get(&region.id).or(region.storage.as_deref());
        Self {
            id: region.id,
            addresses: range(region.base as usize, region.size),
            contents: contents.map_or(0..0, |bytes| range(bytes.as_ptr() as usize, bytes.size())),
            reached: !allocation.owed,
            is_doubtful: false,
        }
    }
}

fn mark_reachable(
    targets: &mut [Candidate],
    caller: ThreadRoots,
    driver: &DriverMemory,
) -> io::Result<()> {
    // All that takes a lock of the C library comes before the threads stop.
    let modules = loaded_modules();
    let others = program_threads()?;
    let free_mark = heap::prepare();
    let (_stopped, mut threads) = stop::stop(&others);
    threads.push(caller);

    let (foreign, own): (Vec<_>, Vec<_>) =
        modules.iter().partition(|module| driver.libraries.contains(&module.path));
    let search = |targets: &mut [Candidate], has_rival: bool| {
        let mut heap = Heap::new(mapping::mappings()?, &modules, free_mark);
        let handles = driver.handles.iter().filter_map(|&handle| heap.exclude(handle as usize));
        let rival = handles.chain(foreign.iter().flat_map(|module| module.data.clone())).collect();
        let mut pending: Vec<_> = own.iter().flat_map(|module| module.data.clone()).collect();
        for thread in &threads {
            pending.extend(heap.thread_memory(thread.stack_pointer, thread.descriptor));
        }
        pending.extend(targets.iter().filter(|target| target.reached).map(|t| t.contents.clone()));

        let unreached = targets.iter().filter(|target| !target.reached).count();
        let mut scan = Scan { targets, unreached, heap, pending, read_aligned: Vec::new() };
        let words = threads.iter().map(|thread| &thread.registers).chain(KEPT_WORDS.get());
        words.flatten().for_each(|&word| scan.follow(word));
        if has_rival {
            scan.race(rival);
        }
        scan.run();
        io::Result::Ok(scan.unreached)
    };
    if search(targets, !foreign.is_empty())? > 0 && !foreign.is_empty() {
        let missed: Vec<_> = targets.iter().map(|target| !target.reached).collect();
        search(targets, false)?;
        targets
            .iter_mut()
            .zip(missed)
            .for_each(|(own, missed)| own.is_doubtful = missed && own.reached);
    }
    Ok(())
}

struct Scan<'a> {
    targets: &'a mut [Candidate],
    unreached: usize,
    heap: Heap,
    pending: Vec<Range<usize>>,
    /// What is still to be read at the odd offsets, where a packed struct may keep a pointer.
    read_aligned: Vec<Range<usize>>,
}

impl Scan<'_> {
    fn run(&mut self) {
        while self.unreached > 0 {
            if let Some(range) = self.pending.pop() {
                self.read(range);
            } else if let Some(range) = self.read_aligned.pop() {
                self.each_word(range, Self::follow_between);
            } else {
                break;
            }
        }
    }

    fn read(&mut self, range: Range<usize>) {
        self.each_word(range.clone(), |scan, _, word| scan.follow(word));
        self.read_aligned.extend((range.len() <= LARGEST_PACKED).then_some(range));
    }

    /// Searches breadth first, against a search from the driver's memory. A block belongs to
    /// whichever comes to it first, and the driver's blocks keep nothing alive.
    fn race(&mut self, mut rival: Vec<Range<usize>>) {
        const HEAD_START: usize = 2;
        for step in 0.. {
            if self.unreached == 0 || self.pending.is_empty() {
                break;
            }
            std::mem::take(&mut self.pending).into_iter().for_each(|range| self.read(range));
            if step >= HEAD_START {
                let own = std::mem::take(&mut self.pending);
                for range in rival {
                    self.each_word(range, |scan, _, word| {
                        scan.pending.extend(scan.heap.visit(word))
                    });
                }
                rival = std::mem::replace(&mut self.pending, own);
            }
        }
    }

    /// `visit` gets the word before each one too.
    fn each_word(&mut self, range: Range<usize>, visit: impl Fn(&mut Self, usize, usize)) {
        for part in self.heap.readable(range) {
            for_each_touched(part, |part| {
                let mut before = 0;
                for index in part.start.div_ceil(WORD)..part.end / WORD {
                    // SAFETY: the word was mapped when the threads were stopped. Only one that blocks the
                    // signal still runs, and it would have to unmap memory that others point to.
                    let word = unsafe { heap::read(index * WORD) };
                    visit(self, std::mem::replace(&mut before, word), word);
                }
            });
        }
    }

    /// Only to device memory: the halves of two words too often look like a pointer into the heap.
    fn follow_between(&mut self, low: usize, high: usize) {
        if low | high != 0 {
            for bits in (8..usize::BITS).step_by(8) {
                self.reach(low >> bits | high << (usize::BITS - bits));
            }
        }
    }

    fn follow(&mut self, word: usize) {
        if word >= mapping::SMALLEST_PAGE && !self.reach(word) {
            self.pending.extend(self.heap.visit(word));
        }
    }

    /// Says whether the word points to an allocation.
    fn reach(&mut self, word: usize) -> bool {
        let after = self.targets.partition_point(|target| target.addresses.start <= word);
        let found = self.targets[..after].last_mut().filter(|target| word <= target.addresses.end);
        let Some(target) = found else { return false };
        if !std::mem::replace(&mut target.reached, true) {
            self.unreached -= 1;
            self.pending.push(target.contents.clone());
        }
        true
    }
}
