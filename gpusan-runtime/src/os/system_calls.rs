//! Tells of the memory that the program hands to the kernel, which fails at a closed page.
//!
//! The program's calls of the C library are redirected. The functions of `stdio` are among them, since
//! they pass long buffers on by calls that stay inside the library.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::OnceLock;

use super::imports::{self, Redirection};
use super::mapping::read_words;
use super::modules::loaded_modules;

/// How much is taken to lie behind a pointer that comes without a length.
const LONGEST_RECORD: u64 = 64 << 10;
const MOST_VECTORS: usize = 1024;

/// Where a function's buffers are, by the positions of its arguments.
#[derive(Clone, Copy)]
enum Buffers {
    /// It reads from a pointer as many bytes as a length says.
    Source(usize, usize),
    /// It writes there, as many bytes as it returns.
    Target(usize, usize),
    /// The same two for a pointer, a size and a count.
    SourceItems(usize, usize, usize),
    TargetItems(usize, usize, usize),
    /// The same two for an array of `iovec` and its length, which are the second and third.
    SourceVectors,
    TargetVectors,
    /// Such an array, of which it may read or write any part.
    Vectors,
    /// The second is a `msghdr`.
    Message,
    /// Any of the first so many may point to a string or a record.
    Records(usize),
    /// `syscall`, whose first argument tells.
    ByNumber,
}

use Buffers::*;

macro_rules! functions {
    ($($buffers:expr => $($name:literal)+,)*) => {
        const FUNCTIONS: &[(&CStr, Buffers)] = &[$($(($name, $buffers),)+)*];

        pub fn redirections() -> Vec<Redirection> {
            vec![$($(Redirection { name: $name, to: hook::<{ index_of($name) }> as *const () as usize },)+)*]
        }
    };
}

functions! {
    Source(1, 2) => c"write" c"pwrite" c"pwrite64" c"send" c"sendto",
    Target(1, 2) => c"read" c"pread" c"pread64" c"recv" c"recvfrom"
        c"__read_chk" c"__pread_chk" c"__pread64_chk" c"__recv_chk" c"__recvfrom_chk",
    Target(0, 1) => c"getrandom",
    SourceItems(0, 1, 2) => c"fwrite" c"fwrite_unlocked",
    TargetItems(0, 1, 2) => c"fread" c"fread_unlocked",
    TargetItems(0, 2, 3) => c"__fread_chk" c"__fread_unlocked_chk",
    SourceVectors => c"writev" c"pwritev" c"pwritev64" c"pwritev2" c"pwritev64v2",
    TargetVectors => c"readv" c"preadv" c"preadv64" c"preadv2" c"preadv64v2",
    Vectors => c"vmsplice",
    Message => c"sendmsg" c"recvmsg",
    Records(1) => c"puts" c"fputs" c"fputs_unlocked" c"open" c"open64" c"fopen" c"fopen64" c"access"
        c"unlink" c"getcwd" c"pipe" c"pipe2" c"poll" c"getentropy" c"uname" c"gethostname",
    Records(2) => c"openat" c"openat64" c"stat" c"stat64" c"fstat" c"fstat64" c"lstat" c"lstat64"
        c"readlink" c"epoll_wait" c"nanosleep" c"getrusage" c"waitpid",
    Records(3) => c"ioctl",
    Records(5) => c"statx" c"socketpair" c"select",
    ByNumber => c"syscall",
}

const fn index_of(name: &CStr) -> usize {
    let (name, mut index, mut at) = (name.to_bytes_with_nul(), 0, 0);
    while at < name.len() {
        if FUNCTIONS[index].0.to_bytes_with_nul()[at] == name[at] {
            at += 1;
        } else {
            (index, at) = (index + 1, 0);
        }
    }
    index
}

/// Bytes that a call is known to read, or to have written.
pub struct Moved {
    pub function: &'static str,
    /// An address in the call's frame.
    pub frame: usize,
    pub bytes: Range<u64>,
    pub is_write: bool,
}

pub struct Borrower {
    /// A quick test that takes no lock.
    pub may_be_closed: fn(&Range<u64>) -> bool,
    /// Keeps the pages open until they are given back, if it returns true.
    pub borrow: fn(&Range<u64>) -> bool,
    pub give_back: fn(&Range<u64>),
    pub moved: fn(Moved),
}

static INSTALLED: OnceLock<(&Borrower, Vec<usize>)> = OnceLock::new();

/// Must come before the redirections are made. Fails with the reason why no page may be closed.
pub fn install(borrower: &'static Borrower) -> Result<(), &'static str> {
    let originals = FUNCTIONS.iter().map(|(name, _)| imports::original(name)).collect();
    INSTALLED.get_or_init(|| (borrower, originals));
    // The calls of a sanitizer's own `read`, when that is linked in, go through no slot.
    match loaded_modules().first().is_some_and(|it| it.has_code(imports::original(c"read"))) {
        true => Err("the program has its own `read`, as one with a sanitizer linked in does"),
        false => Ok(()),
    }
}

/// Gives its pages back, also if the thread is cancelled in the call.
struct PageLoan(&'static Borrower, Range<u64>);

impl Drop for PageLoan {
    fn drop(&mut self) {
        keeping_errno(|| (self.0.give_back)(&self.1));
    }
}

fn keeping_errno<T>(run: impl FnOnce() -> T) -> T {
    // SAFETY: `errno` is this thread's.
    unsafe {
        let (errno, result) = (*libc::__errno_location(), run());
        *libc::__errno_location() = errno;
        result
    }
}

fn span(start: u64, len: u64) -> Range<u64> {
    start..start.saturating_add(len)
}

/// The buffers in an array of `iovec`.
fn vectors_at(array: u64, count: usize) -> impl Iterator<Item = Range<u64>> {
    let entry =
        move |at: usize| read_words((array as usize).checked_add(at * size_of::<libc::iovec>())?);
    (0..count.min(MOST_VECTORS)).map_while(entry).map(|[start, len]| span(start as u64, len as u64))
}

/// Visits all that the kernel may touch. A record comes before what it points to.
fn visit(buffers: Buffers, arguments: &[u64], lend: &mut dyn FnMut(Range<u64>)) {
    let vectors = |array: u64, count: usize, lend: &mut dyn FnMut(Range<u64>)| {
        lend(span(array, (count.min(MOST_VECTORS) * size_of::<libc::iovec>()) as u64));
        vectors_at(array, count).for_each(lend);
    };
    match buffers {
        Source(at, len) | Target(at, len) => lend(span(arguments[at], arguments[len])),
        SourceItems(at, size, count) | TargetItems(at, size, count) => {
            lend(span(arguments[at], arguments[size].saturating_mul(arguments[count])))
        }
        SourceVectors | TargetVectors | Vectors => {
            vectors(arguments[1], arguments[2] as u32 as usize, lend)
        }
        Message => {
            lend(span(arguments[1], size_of::<libc::msghdr>() as u64));
            if let Some([_, _, array, count]) = read_words(arguments[1] as usize) {
                vectors(array as u64, count, lend);
            }
        }
        Records(count) => {
            arguments[..count].iter().for_each(|&word| lend(span(word, LONGEST_RECORD)))
        }
        ByNumber => {
            let buffers = match arguments[0] as i64 {
                libc::SYS_futex => return lend(span(arguments[1], 4)),
                libc::SYS_read | libc::SYS_pread64 | libc::SYS_recvfrom => Target(1, 2),
                libc::SYS_write | libc::SYS_pwrite64 | libc::SYS_sendto => Source(1, 2),
                libc::SYS_getrandom => Target(0, 1),
                libc::SYS_readv | libc::SYS_writev | libc::SYS_preadv | libc::SYS_pwritev => {
                    Vectors
                }
                libc::SYS_sendmsg | libc::SYS_recvmsg => Message,
                _ => Records(6),
            };
            visit(buffers, &arguments[1..], lend)
        }
    }
}

/// Stands for any function of up to seven words. It passes on what lies where absent ones would.
unsafe extern "C-unwind" fn hook<const INDEX: usize>(
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
    g: u64,
) -> i64 {
    let arguments = [a, b, c, d, e, f, g];
    // SAFETY: the program has called this function with these arguments.
    unsafe { call(INDEX, &arguments) }
}

/// # Safety
///
/// The arguments must be valid for the function, and lie in the frame of its hook.
unsafe fn call(index: usize, arguments: &[u64; 7]) -> i64 {
    type Function = unsafe extern "C-unwind" fn(u64, ...) -> i64;
    let (borrower, originals) = INSTALLED.get().expect("it is installed before it is called");
    let (name, buffers) = FUNCTIONS[index];
    let mut loans = Vec::new();
    keeping_errno(|| {
        visit(buffers, arguments, &mut |bytes| {
            if (borrower.may_be_closed)(&bytes) && (borrower.borrow)(&bytes) {
                loans.push(PageLoan(borrower, bytes));
            }
        })
    });
    let tell_of = |bytes, is_write| {
        let (function, frame) = (name.to_str().unwrap_or_default(), arguments.as_ptr() as usize);
        (borrower.moved)(Moved { function, frame, bytes, is_write });
    };
    let tell = |at: usize, len: u64, is_write| {
        if !loans.is_empty() {
            keeping_errno(|| tell_of(span(arguments[at], len), is_write));
        }
    };
    let tell_vectors = |mut left: u64, is_write| {
        let count = if loans.is_empty() { 0 } else { arguments[2] as u32 as usize };
        keeping_errno(|| {
            for Range { start, end } in vectors_at(arguments[1], count) {
                let len = left.min(end - start);
                tell_of(span(start, len), is_write);
                left -= len;
            }
        })
    };
    match buffers {
        Source(at, len) => tell(at, arguments[len], false),
        SourceVectors => tell_vectors(u64::MAX, false),
        SourceItems(at, size, count) => {
            tell(at, arguments[size].saturating_mul(arguments[count]), false)
        }
        _ => {}
    }
    let [a, b, c, d, e, f, g] = *arguments;
    // SAFETY: words are passed alike whatever a function declares, and surplus ones are ignored.
    let result =
        unsafe { std::mem::transmute::<usize, Function>(originals[index])(a, b, c, d, e, f, g) };
    match (buffers, u64::try_from(result)) {
        (Target(at, _), Ok(bytes)) => tell(at, bytes, true),
        (TargetVectors, Ok(bytes)) => tell_vectors(bytes, true),
        (TargetItems(at, size, _), Ok(count)) => {
            tell(at, arguments[size].saturating_mul(count), true)
        }
        _ => {}
    }
    result
}
