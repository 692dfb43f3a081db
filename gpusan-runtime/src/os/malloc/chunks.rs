//! The layout of glibc's heaps, and the search for the chunk that holds an address.

use std::ops::Range;
use std::sync::LazyLock;

use crate::os::mapping::{self, SMALLEST_PAGE, read_words};

const WORD: usize = size_of::<usize>();
/// A chunk starts with the size of the one before, and its own size with these flags.
pub const HEADER: usize = 2 * WORD;
pub const PREVIOUS_IN_USE: usize = 1;
const IS_MAPPED: usize = 2;
pub const FLAGS: usize = 7;
pub const SMALLEST_CHUNK: usize = 4 * WORD;
/// The alignment of the heaps that serve other threads than the first.
pub const THREAD_HEAP: usize = 64 << 20;
/// More than the records of the heap and its arena that come before its first chunk.
pub const LONGEST_HEAP_PREFIX: usize = 4096;

/// The size of the thread heap whose record starts with these words: its arena, which lies at the
/// start of a heap too, the heap before it, and its sizes.
pub fn thread_heap_size([arena, _, size, usable]: [usize; 4]) -> Option<usize> {
    let is_heap = (1..LONGEST_HEAP_PREFIX).contains(&(arena % THREAD_HEAP))
        && (SMALLEST_PAGE..=usable.min(THREAD_HEAP)).contains(&size)
        && size.is_multiple_of(SMALLEST_PAGE);
    is_heap.then_some(size)
}

/// The size of the singly mapped chunk that has this header.
pub fn mapped_size([before, header]: [usize; 2]) -> Option<usize> {
    let size = header & !FLAGS;
    let is_chunk = before == 0 && header & FLAGS == IS_MAPPED && size.is_multiple_of(SMALLEST_PAGE);
    (is_chunk && size > 0).then_some(size)
}

/// The second word of the free chunks that threads keep for reuse, which otherwise look used.
pub fn free_mark() -> Option<usize> {
    let mark_after_free = |size| {
        // SAFETY: the block is freed once, and then read only through the kernel.
        let block = unsafe {
            let block = std::hint::black_box(libc::calloc(1, size));
            libc::free(block);
            block as usize
        };
        read_words(block).map_or(0, |[_, mark]| mark)
    };
    let marks = [904, 952, 1000].map(mark_after_free);
    marks.into_iter().find(|&mark| mark != 0 && marks.iter().filter(|&&m| m == mark).count() > 1)
}

pub struct Chunk {
    /// What `malloc` may hand out of it.
    pub block: Range<usize>,
    /// A free chunk that is kept for quick reuse does not count.
    pub is_free: bool,
}

/// The heap whose addresses hold this one.
pub fn heap_around(address: usize) -> Option<Range<usize>> {
    static MAIN_START: LazyLock<Option<usize>> = LazyLock::new(|| {
        const START_BRK_AFTER_NAME: usize = 44;
        let status = std::fs::read("/proc/self/stat").ok()?;
        let fields = std::str::from_utf8(status.rsplit(|&byte| byte == b')').next()?).ok()?;
        fields.split_ascii_whitespace().nth(START_BRK_AFTER_NAME)?.parse().ok()
    });
    // SAFETY: with 0 the call only tells where the heap ends.
    let main = (*MAIN_START)?.next_multiple_of(HEADER)..unsafe { libc::sbrk(0) } as usize;
    if main.start != 0 && main.contains(&address) {
        return Some(main);
    }
    let start = address / THREAD_HEAP * THREAD_HEAP;
    let heap = start..start + thread_heap_size(read_words(start)?)?;
    (heap.contains(&address) && mapping::is_mapped(start as u64, heap.len() as u64)).then_some(heap)
}

/// Walks the heap up to `address`, which must be mapped, and takes one from `steps` for each chunk.
///
/// Another thread's `malloc` can lead it astray, but not out of the heap.
pub fn chunk_holding(address: usize, heap: &Range<usize>, steps: &mut usize) -> Option<Chunk> {
    let size_of = |header: usize, chunk: usize| {
        let size = header & !FLAGS;
        let is_valid = size >= SMALLEST_CHUNK && size.is_multiple_of(HEADER);
        (is_valid && header & IS_MAPPED == 0 && size <= heap.end - chunk).then_some(size)
    };
    // SAFETY: each chunk lies in the heap below `address`, and a heap shrinks only from its end.
    let word = |at: usize| unsafe { (at as *const usize).read_volatile() };
    let header = |chunk: usize| word(chunk + WORD);
    let is_first = |&at: &usize| {
        word(at) == 0 && header(at) & PREVIOUS_IN_USE != 0 && size_of(header(at), at).is_some()
    };
    let last_first = (heap.start + LONGEST_HEAP_PREFIX).min(address - WORD);
    let mut chunk = (heap.start..last_first).step_by(HEADER).find(is_first)?;
    loop {
        *steps = steps.checked_sub(1)?;
        let next = chunk + size_of(header(chunk), chunk)?;
        // A block in use also owns the first word of the next chunk.
        let block = chunk + HEADER..next + WORD;
        if address >= block.end {
            chunk = next;
        } else if address < block.start {
            return None;
        } else if next == heap.end {
            return Some(Chunk { block, is_free: true });
        } else {
            let [_, following] = read_words(next)?;
            size_of(following, next)?;
            return Some(Chunk { block, is_free: following & PREVIOUS_IN_USE == 0 });
        }
    }
}
