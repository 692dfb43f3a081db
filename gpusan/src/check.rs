//! [`check`]: a closure's findings as a value.

use std::cell::Cell;
use std::hint::black_box;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io, process, ptr, thread};

use gpusan_core::harness::{CheckReply, TestEvent};

use crate::mode::{Mode, OFF_HINT, Runner, give_up};
use crate::{Report, linux};

/// Far above the time to read a large executable's debug info on a busy machine.
const REPLY_LIMIT: Duration = Duration::from_secs(300);
const REPLY_POLL: Duration = Duration::from_millis(1);

/// Runs `body` and returns its findings, which then no longer fail the test.
///
/// ```no_run
/// # fn launch() {}
/// let report = gpusan::check(|| launch());
/// assert!(report.has(gpusan::Kind::OutOfBounds), "{report}");
/// ```
///
/// The report covers the work that `body` queued, which is waited for, and the memory that it
/// allocated and left unreachable. What `body` returns is dropped, since a fault often makes it an
/// error; unwrap inside it what must succeed. If it panics, its findings stay with the test.
///
/// Findings are those of the whole process while `body` runs, so checks on different threads take
/// turns. They may nest on one thread.
///
/// # Panics
///
/// If the test is neither a [`#[gpusan::test]`](macro@crate::test) nor run by `cargo gpusan test`.
/// With `GPUSAN=off`, it runs `body` and returns a report that says that nothing was checked.
#[track_caller]
#[must_use = "the findings are only in the report, and no longer fail the test"]
pub fn check<T>(body: impl FnOnce() -> T) -> Report {
    match Mode::current() {
        Mode::Watched(runner) => check_watched(&runner, body),
        Mode::Off => {
            body();
            Report::unchecked()
        }
        Mode::Unwatched => panic!(
            "`gpusan::check` was called in a test that gpusan is not running\n\
             help: mark the test `#[gpusan::test]`, or run it with `cargo gpusan test`\n{OFF_HINT}"
        ),
    }
}

/// Not inlined, so that all of the caller's variables lie above this frame.
#[inline(never)]
fn check_watched<T>(runner: &Runner, body: impl FnOnce() -> T) -> Report {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let _turn = CheckTurn::take();
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);

    let mark = linux::begin_check();
    runner.send(TestEvent::CheckBegan { id });
    run_in_own_frame(body);
    linux::end_check(mark, ptr::from_ref(black_box(&id)).cast());

    let reply = runner.events().with_added_extension(format!("{}-{id}.reply", process::id()));
    runner.send(TestEvent::CheckEnded { id, reply: reply.clone() });
    Report::new(receive(&reply).unwrap_or_else(|error| {
        give_up(format!("cargo-gpusan did not answer `gpusan::check`: {error}"))
    }))
}

/// Keeps the body's dead variables out of the part of the stack that the leak check searches.
#[inline(never)]
fn run_in_own_frame<T>(body: impl FnOnce() -> T) {
    body();
}

fn receive(reply: &Path) -> io::Result<CheckReply> {
    let asked = Instant::now();
    while !reply.try_exists()? {
        if asked.elapsed() > REPLY_LIMIT {
            return Err(io::ErrorKind::TimedOut.into());
        }
        thread::sleep(REPLY_POLL);
    }
    let text = fs::read(reply)?;
    fs::remove_file(reply)?;
    Ok(serde_json::from_slice(&text)?)
}

/// The process-wide right to check, which a thread's outermost check holds.
struct CheckTurn {
    _lock: MutexGuard<'static, ()>,
}

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

impl CheckTurn {
    fn take() -> Option<CheckTurn> {
        static LOCK: Mutex<()> = Mutex::new(());
        let lock = || LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        (!HAS_TURN.replace(true)).then(|| CheckTurn { _lock: lock() })
    }
}

impl Drop for CheckTurn {
    fn drop(&mut self) {
        HAS_TURN.set(false);
    }
}
