//! The machine code that `compile` makes for a program's arithmetic.

use std::ops::Range;
use std::ptr;

use super::{Pc, Program, Value};
use crate::registers::{ALL_LANES, LaneMask, Registers, Row, WARP, in_lanes};

/// Neighbouring operations of lanewise arithmetic that are one function.
pub struct CompiledRun {
    pub ops: Range<Pc>,
    /// The warp's own registers that it reads before it writes them, and all that it writes.
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub segments: Vec<Range<Pc>>,
    /// Its offset in the code.
    pub entry: usize,
}

/// What is left of the segment in which a run gave up. The later ones are left for all lanes.
pub struct Remainder {
    pub ops: Range<Pc>,
    pub lanes: LaneMask,
}

/// Takes the warp's rows, the constants, the lanes, nothing, a row that is all ones in any other lanes,
/// and the pool. Gives all ones, or 32 times the segment in which it gave up plus the first lane left.
type RunFunction =
    unsafe extern "C" fn(*mut Row, *const Row, LaneMask, u32, *const u32, *const Row) -> u32;

struct CodePages {
    start: *mut libc::c_void,
    len: usize,
}

// SAFETY: the pages are never written once they are shared.
unsafe impl Send for CodePages {}
// SAFETY: as above.
unsafe impl Sync for CodePages {}

impl CodePages {
    /// `None` where the system does not let a process make code.
    fn executable(code: &[u8]) -> Option<Self> {
        let (len, flags) = (code.len(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the pages are new, `len` bytes long, and written only while they are writable.
        unsafe {
            let start =
                libc::mmap(ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            let mapping = (start != libc::MAP_FAILED).then(|| Self { start, len })?;
            ptr::copy_nonoverlapping(code.as_ptr(), start.cast(), len);
            (libc::mprotect(start, len, libc::PROT_READ | libc::PROT_EXEC) == 0).then_some(mapping)
        }
    }
}

impl Drop for CodePages {
    fn drop(&mut self) {
        // SAFETY: the pages are this value's own, and running their code borrows it.
        unsafe { libc::munmap(self.start, self.len) };
    }
}

pub struct CompiledRuns {
    code: CodePages,
    pool: Vec<Row>,
    /// By their first operation.
    runs: Vec<Option<Box<CompiledRun>>>,
    /// How many of the warp's rows and of the constants the code may reach.
    rows: (usize, usize),
}

impl CompiledRuns {
    /// Whether this processor has the instructions of compiled code.
    pub fn can_run() -> bool {
        #[cfg(all(target_arch = "x86_64", unix))]
        return is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        #[cfg(not(all(target_arch = "x86_64", unix)))]
        false
    }

    /// # Safety
    ///
    /// At each run's entry the code must hold a [`RunFunction`] for this processor. That may read only
    /// its arguments, as far as the program and the pool have rows, and write only the warp's rows.
    pub unsafe fn new(
        program: &Program,
        code: &[u8],
        pool: Vec<Row>,
        all: Vec<CompiledRun>,
    ) -> Option<Self> {
        let mut runs = Vec::from_iter(program.ops.iter().map(|_| None));
        for run in all {
            let first = run.ops.start as usize;
            runs[first] = Some(Box::new(run));
        }
        let rows = (program.rows as usize, program.constants.len());
        Some(Self { code: CodePages::executable(code)?, pool, runs, rows })
    }

    #[inline(always)]
    pub fn starting_at(&self, pc: Pc) -> Option<&CompiledRun> {
        self.runs[pc as usize].as_deref()
    }

    /// Carries out the run that starts at `pc`. Registers that nothing reads later may keep their old values.
    #[inline(always)]
    pub fn execute(
        &self,
        pc: Pc,
        registers: &mut Registers,
        lanes: LaneMask,
    ) -> Result<(), Remainder> {
        let run = self.starting_at(pc).expect("a run starts here");
        let (own, constants) = registers.rows();
        assert!(own.len() >= self.rows.0 && constants.len() >= self.rows.1);
        let idle_lanes;
        let idle = if lanes == ALL_LANES {
            ptr::null()
        } else {
            idle_lanes = in_lanes(lanes, |_| 0, u32::MAX);
            idle_lanes.as_ptr()
        };
        // SAFETY: `new`'s caller vouches for the function, given as many rows as these are. It reads the
        // idle lanes only if there are any.
        let end = unsafe {
            let function: RunFunction = std::mem::transmute(self.code.start.byte_add(run.entry));
            function(own.as_mut_ptr(), constants.as_ptr(), lanes, 0, idle, self.pool.as_ptr())
        };
        match run.segments.get(end as usize / WARP) {
            None => Ok(()),
            Some(ops) => Err(Remainder {
                ops: ops.clone(),
                lanes: lanes & ALL_LANES << (end as usize % WARP),
            }),
        }
    }
}
