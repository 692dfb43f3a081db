//! The threads of this process: ours, and the program's.

use std::io;

/// Starts the name of every thread of gpusan's own.
const OWN_PREFIX: &str = "[gpusan]";

/// The kernel's number for a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tid(pub i32);

/// What a thread is doing, as far as the kernel tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadActivity {
    Runs,
    /// It sleeps for a set time.
    Sleeps,
    /// It waits for another thread of this process, or until a timeout.
    WaitsWithTimeout,
    /// Only another thread of this process can wake it.
    WaitsForThread,
    /// It waits for input, a child or a signal.
    WaitsForOutside,
    Unknown,
}

impl Tid {
    pub fn current() -> Self {
        // SAFETY: the call has no preconditions.
        Self(unsafe { libc::syscall(libc::SYS_gettid) } as i32)
    }

    pub fn is_main(self) -> bool {
        self.0 as u32 == std::process::id()
    }

    fn read(self, file: &str) -> io::Result<String> {
        let bytes = std::fs::read(format!("/proc/self/task/{}/{file}", self.0))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn status(self, field: &str) -> Option<String> {
        let status = self.read("status").ok()?;
        status.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().to_owned()))
    }

    pub fn has_ended(self) -> bool {
        self.status("State:").is_none_or(|state| state.starts_with(['Z', 'X']))
    }

    /// A bit for each signal that it blocks, from signal 1 on.
    pub fn blocked_signals(self) -> u64 {
        self.signals("SigBlk:")
    }

    pub fn blocks(self, signal: i32) -> bool {
        self.lists("SigBlk:", signal)
    }

    /// Whether its process has a handler for the signal.
    pub fn catches(self, signal: i32) -> bool {
        self.lists("SigCgt:", signal)
    }

    fn lists(self, field: &str, signal: i32) -> bool {
        self.signals(field) >> (signal - 1) & 1 == 1
    }

    fn signals(self, field: &str) -> u64 {
        self.status(field).and_then(|mask| u64::from_str_radix(&mask, 16).ok()).unwrap_or(0)
    }

    /// How often it has given up its core to sleep or to wait.
    pub fn times_blocked(self) -> Option<u64> {
        self.status("voluntary_ctxt_switches:")?.parse().ok()
    }

    /// The number and arguments of the system call that it waits in, then its stack pointer.
    fn system_call(self) -> io::Result<Option<(i64, [usize; 7])>> {
        let text = self.read("syscall")?;
        let mut words = text.split_ascii_whitespace();
        let Some(Ok(number @ 0..)) = words.next().map(str::parse) else { return Ok(None) };
        let mut value = || usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Ok(Some((number, std::array::from_fn(|_| value().unwrap_or(0)))))
    }

    /// Known only while it waits in a system call.
    pub fn stack_pointer(self) -> Option<usize> {
        self.system_call().ok().flatten().map(|(_, [.., stack_pointer])| stack_pointer)
    }

    pub fn activity(self) -> ThreadActivity {
        match self.system_call() {
            Err(_) => ThreadActivity::Unknown,
            Ok(Some((libc::SYS_futex, [_, _, _, 0, ..]))) => ThreadActivity::WaitsForThread,
            Ok(Some((libc::SYS_futex, _))) => ThreadActivity::WaitsWithTimeout,
            Ok(Some((libc::SYS_nanosleep | libc::SYS_clock_nanosleep, _))) => {
                ThreadActivity::Sleeps
            }
            Ok(None | Some((libc::SYS_sched_yield, _))) => ThreadActivity::Runs,
            Ok(Some(_)) => ThreadActivity::WaitsForOutside,
        }
    }
}

fn is_programs(name: &str) -> bool {
    let is_numbered = |rest: &str| rest.len() > 8 && rest.chars().all(|c| c.is_ascii_hexdigit());
    let is_drivers =
        name.strip_prefix("cuda").is_some_and(|rest| rest == "-EvtHandlr" || is_numbered(rest));
    !name.starts_with(OWN_PREFIX) && !is_drivers
}

/// Whether the calling thread is one of gpusan's own, or of NVIDIA's driver.
pub fn is_own_thread() -> bool {
    let mut name = [0u8; 16];
    // SAFETY: the buffer holds the longest name, with its terminator.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    let name = std::ffi::CStr::from_bytes_until_nul(&name).ok().and_then(|name| name.to_str().ok());
    name.is_some_and(|name| !is_programs(name))
}

/// The program's threads, without gpusan's own and those of NVIDIA's driver.
pub fn program_threads() -> io::Result<Vec<Tid>> {
    let entries = std::fs::read_dir("/proc/self/task")?;
    let all = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok().map(Tid));
    Ok(all.filter(|tid| tid.read("comm").is_ok_and(|name| is_programs(name.trim_end()))).collect())
}

/// Starts a thread of gpusan's own, which takes none of the program's signals.
pub fn spawn(role: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    const STACK_BYTES: usize = 8 << 20;
    let builder = std::thread::Builder::new().name(format!("{OWN_PREFIX} {role}"));
    // SAFETY: both sets are initialised before they are read, and the mask is put back.
    unsafe {
        let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut blocked);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut before);
        let spawned = builder.stack_size(STACK_BYTES).spawn(run);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned.map(drop)
    }
}
