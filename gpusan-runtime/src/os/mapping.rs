//! Pages of this process's address space.

use std::ops::Range;
use std::ptr::NonNull;

pub const SMALLEST_PAGE: usize = 4096;
/// From this size on, huge pages could make a few scattered stores cost hundreds of megabytes.
const SPARSE_FROM: usize = 256 << 20;

pub fn page_size() -> u64 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// Maps zeroed pages that cost memory only once they are touched.
pub fn map(len: usize, protection: i32) -> Option<NonNull<u8>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the kernel picks an unused address.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), len, protection, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return None;
    }
    if len >= SPARSE_FROM {
        for advice in [libc::MADV_NOHUGEPAGE, libc::MADV_DONTDUMP] {
            // SAFETY: the range was just mapped, and the advice changes no contents.
            unsafe { libc::madvise(start, len, advice) };
        }
    }
    NonNull::new(start.cast())
}

/// Zeroed pages that are unmapped when this is dropped.
pub struct Pages(Range<u64>);

impl Pages {
    pub fn private(len: u64) -> Option<Self> {
        let start = map(len as usize, libc::PROT_READ | libc::PROT_WRITE)?.as_ptr() as u64;
        Some(Self(start..start + len))
    }

    /// Pages that [`alias`] can show elsewhere too.
    pub fn shared(len: u64) -> Option<Self> {
        let pages = Self::private(len)?;
        // SAFETY: the pages are new, and ours.
        unsafe { renew(pages.0.clone(), libc::MAP_SHARED) }.then_some(pages)
    }

    pub fn start(&self) -> NonNull<u8> {
        NonNull::new(self.0.start as *mut u8).expect("a mapping is not at null")
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the pages are ours.
        unsafe { libc::munmap(self.0.start as *mut _, (self.0.end - self.0.start) as usize) };
    }
}

/// Puts zeroed pages, private or shared, in place of these. Returns whether it could.
///
/// # Safety
///
/// The pages must be the caller's to overwrite.
pub unsafe fn renew(pages: Range<u64>, sharing: i32) -> bool {
    let flags = sharing | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
    let (len, protection) =
        ((pages.end - pages.start) as usize, libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the caller owns the pages.
    unsafe { libc::mmap(pages.start as *mut _, len, protection, flags, -1, 0) != libc::MAP_FAILED }
}

/// Makes `pages` show the shared ones from `source` on. Returns whether it could.
///
/// # Safety
///
/// The pages must be the caller's to overwrite.
pub unsafe fn alias(pages: Range<u64>, source: u64) -> bool {
    let (len, flags) =
        ((pages.end - pages.start) as usize, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
    // SAFETY: the caller owns the target, and an old size of 0 leaves the source where it is.
    unsafe { libc::mremap(source as *mut _, 0, len, flags, pages.start) != libc::MAP_FAILED }
}

/// Gives whole pages back to the kernel; they then read as zero. Returns whether it could.
///
/// # Safety
///
/// The pages must be private, anonymous and the caller's to overwrite.
pub unsafe fn discard(pages: Range<u64>) -> bool {
    let len = (pages.end - pages.start) as usize;
    // SAFETY: the caller owns the pages.
    unsafe { libc::madvise(pages.start as *mut _, len, libc::MADV_DONTNEED) == 0 }
}

/// Whether every byte of the range lies in some mapping.
pub fn is_mapped(address: u64, len: u64) -> bool {
    let start = address & !(page_size() - 1);
    let Some(len) = len.checked_add(address - start) else { return false };
    // SAFETY: an asynchronous `msync` only looks the range up.
    start != 0 && unsafe { libc::msync(start as *mut _, len as usize, libc::MS_ASYNC) } == 0
}

/// Sets what may be done to whole pages. Returns whether it could.
///
/// # Safety
///
/// Nothing may make an access that this forbids, unless its fault is handled.
pub unsafe fn protect(pages: Range<u64>, protection: i32) -> bool {
    let len = (pages.end - pages.start) as usize;
    // SAFETY: the caller says so.
    unsafe { libc::mprotect(pages.start as *mut _, len, protection) == 0 }
}

/// Reads through the kernel, which checks the addresses.
fn read_into(address: u64, bytes: &mut [u8]) -> bool {
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
    // SAFETY: the kernel writes only to `bytes`.
    unsafe {
        libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) == bytes.len() as isize
    }
}

/// `None` if the memory cannot be read.
pub fn read_bytes(range: Range<u64>) -> Option<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    read_into(range.start, &mut bytes).then_some(bytes)
}

/// The same for a few words, without allocating.
pub fn read_words<const N: usize>(address: usize) -> Option<[usize; N]> {
    let mut words = [[0; size_of::<usize>()]; N];
    read_into(address as u64, words.as_flattened_mut()).then(|| words.map(usize::from_ne_bytes))
}

/// Whether the host can read the byte. A driver maps device addresses too, but without access.
pub fn is_readable(address: u64) -> bool {
    // A sandbox may forbid the call.
    let is_refused = || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT);
    read_into(address, &mut [0]) || is_refused() && is_mapped(address, 1)
}

/// One line of `/proc/self/maps`.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub range: Range<usize>,
    pub is_data: bool,
    pub is_guard: bool,
    /// Whether it is private memory that no file stands behind.
    pub is_anonymous: bool,
    /// Whether another process may write to it.
    pub is_shared: bool,
    pub is_main_heap: bool,
    pub is_main_stack: bool,
}

/// The process's mappings, in ascending order.
pub fn mappings() -> std::io::Result<Vec<Mapping>> {
    let text = std::fs::read("/proc/self/maps")?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(parse_mapping).collect())
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let line = String::from_utf8_lossy(line);
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let permissions = fields.next()?;
    let name = fields.nth(3).unwrap_or("");
    Some(Mapping {
        range: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
        is_data: permissions.starts_with("rw"),
        is_guard: permissions == "---p",
        is_anonymous: permissions.ends_with('p') && !name.starts_with('/'),
        is_shared: permissions.ends_with('s'),
        is_main_heap: name == "[heap]",
        is_main_stack: name == "[stack]",
    })
}

/// Calls `visit` with the parts of `range` that may hold something other than zeros.
pub fn for_each_touched(range: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
    const WORTH_ASKING: usize = 16 << 20;
    if range.len() < WORTH_ASKING {
        return visit(range);
    }
    let page = page_size() as usize;
    let mut resident = [0u8; 4096];
    for start in (range.start / page * page..range.end).step_by(resident.len() * page) {
        let len = (range.end - start).min(resident.len() * page);
        // SAFETY: the buffer has a byte for each page asked about.
        if unsafe { libc::mincore(start as *mut _, len, resident.as_mut_ptr()) } != 0 {
            resident.fill(1);
        }
        for (index, _) in resident[..len.div_ceil(page)].iter().enumerate().filter(|x| x.1 & 1 == 1)
        {
            let first = start + index * page;
            visit(first.max(range.start)..(first + page).min(range.end));
        }
    }
}

/// The ranges that [`reserve`] has handed out.
static RESERVED: parking_lot::RwLock<Vec<Range<u64>>> = parking_lot::RwLock::new(Vec::new());

/// Sets aside `len` bytes of addresses for good, or as many as the system allows.
pub fn reserve(len: u64, protection: i32) -> Option<Range<u64>> {
    let sizes = std::iter::successors(Some(len), |len| Some(len / 2).filter(|&len| len >= 1 << 26));
    let (start, len) =
        sizes.into_iter().find_map(|len| Some((map(len as usize, protection)?, len)))?;
    let range = start.as_ptr() as u64..start.as_ptr() as u64 + len;
    RESERVED.write().push(range.clone());
    Some(range)
}

pub fn is_reserved(address: u64) -> bool {
    RESERVED.read_recursive().iter().any(|range| range.contains(&address))
}
