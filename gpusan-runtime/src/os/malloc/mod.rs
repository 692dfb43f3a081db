//! Tells which block of glibc's `malloc` an address lies in, and whether that is freed.
//!
//! Two sources must agree before a block counts. The heap's own headers are always current, but they
//! round sizes up and take a walk to find. Notes that we make in the program's calls of `malloc` and
//! `free` are exact and quick, but a note can be missing or stale. Under any other allocator, no
//! block is known.

pub mod chunks;

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{LazyLock, OnceLock};

use self::chunks::{Chunk, HEADER, SMALLEST_CHUNK};
use super::allocator::OWN_BLOCK_TAG;
use super::imports::{self, Redirection};
use super::mapping::{self, SMALLEST_PAGE, read_words};

/// The least size for which `malloc` maps a block singly.
const LARGE: usize = 128 << 10;
/// The most by which a chunk in a heap is longer than what was asked for.
const MOST_SPARE: usize = SMALLEST_CHUNK + HEADER;
/// How many chunks may be walked for an address that gives no cause for suspicion: at first, and
/// for each question.
const FIRST_STEPS: usize = 1 << 19;
const STEPS_EARNED: usize = 64;

/// By a block's address. A word holds the rest of the address, whether it is freed, and the size.
/// No word looks like a pointer to the search for leaks.
static NOTES: [AtomicU64; 1 << 16] = [const { AtomicU64::new(0) }; _];
const SIZE_BITS: u32 = 35;
const FREED: u64 = 1 << SIZE_BITS;
/// The inverted addresses of the latest large blocks, which no heap holds.
static LARGE_BLOCKS: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; _];
/// By a block's address: whether [`ON_FREE`] may want to hear of it.
static IS_FOLLOWED: [AtomicBool; 1 << 12] = [const { AtomicBool::new(false) }; _];
static ON_FREE: OnceLock<FreeListener> = OnceLock::new();
static IS_GLIBC: AtomicBool = AtomicBool::new(false);

/// Gets a block's addresses, the function that frees it, and an address in that call's frame.
pub type FreeListener = fn(Range<usize>, &'static str, usize);

#[derive(PartialEq, Eq)]
pub struct HeapBlock {
    /// Empty, at the address that was asked about, for a freed block whose bounds are lost.
    pub bytes: Range<usize>,
    pub is_freed: bool,
}

fn slot_and_tag(start: usize) -> (&'static AtomicU64, u64) {
    let number = start / HEADER;
    (&NOTES[number % NOTES.len()], (!(number / NOTES.len()) as u64) << (SIZE_BITS + 1))
}

fn noted(start: usize) -> Option<HeapBlock> {
    let (slot, tag) = slot_and_tag(start);
    let word = slot.load(Relaxed);
    let bytes = start..start.checked_add((word % FREED) as usize)?;
    let is_its = word & !(2 * FREED - 1) == tag && start.is_multiple_of(HEADER);
    is_its.then_some(HeapBlock { bytes, is_freed: word & FREED != 0 })
}

fn note_allocated(block: *mut c_void, size: usize) -> *mut c_void {
    static NEXT_LARGE: AtomicUsize = AtomicUsize::new(0);
    let (slot, tag) = slot_and_tag(block as usize);
    slot.store(if (size as u64) < FREED { tag | size as u64 } else { 0 }, Relaxed);
    if size >= LARGE {
        let index = NEXT_LARGE.fetch_add(1, Relaxed) % LARGE_BLOCKS.len();
        LARGE_BLOCKS[index].store(!(block as usize), Relaxed);
    }
    block
}

fn note_freed(start: usize) {
    let (slot, tag) = slot_and_tag(start);
    let word = slot.load(Relaxed);
    slot.store(if word & !(2 * FREED - 1) == tag { word | FREED } else { tag | FREED }, Relaxed);
}

fn followed(start: usize) -> &'static AtomicBool {
    &IS_FOLLOWED[start / HEADER % IS_FOLLOWED.len()]
}

/// # Safety
///
/// `block` must be null or live.
unsafe fn bytes_if_followed(block: *mut c_void) -> Option<Range<usize>> {
    let start = block as usize;
    followed(start).load(Relaxed).then_some(())?;
    // The heap is about to touch the block with its lock held, when no access may be judged.
    super::traps::stop_following();
    // SAFETY: the caller says so.
    Some(start..start + unsafe { libc::malloc_usable_size(block) })
}

unsafe extern "C" fn malloc(size: usize) -> *mut c_void {
    // SAFETY: the call has no preconditions.
    note_allocated(unsafe { libc::malloc(size) }, size)
}

unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    // SAFETY: the call has no preconditions.
    note_allocated(unsafe { libc::calloc(count, size) }, count.wrapping_mul(size))
}

unsafe extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void {
    // SAFETY: the call has no preconditions.
    note_allocated(unsafe { libc::aligned_alloc(alignment, size) }, size)
}

unsafe extern "C" fn memalign(alignment: usize, size: usize) -> *mut c_void {
    // SAFETY: the call has no preconditions.
    note_allocated(unsafe { libc::memalign(alignment, size) }, size)
}

unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, alignment: usize, size: usize) -> i32 {
    // SAFETY: the program's call has the same preconditions.
    let status = unsafe { libc::posix_memalign(out, alignment, size) };
    if status == 0 {
        // SAFETY: the call has just stored the block there.
        note_allocated(unsafe { *out }, size);
    }
    status
}

unsafe extern "C" fn realloc(old: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the program's call has the same preconditions.
    let bytes = unsafe { bytes_if_followed(old) };
    note_freed(old as usize);
    // SAFETY: as above.
    let new = unsafe { libc::realloc(old, size) };
    if let Some((bytes, listener)) = bytes.zip(ON_FREE.get())
        && new != old
        && (size == 0 || !new.is_null())
    {
        listener(bytes, "realloc", &raw const new as usize);
    }
    note_allocated(new, size)
}

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the program's call has the same preconditions.
    if let Some((bytes, listener)) = unsafe { bytes_if_followed(block) }.zip(ON_FREE.get()) {
        listener(bytes, "free", &raw const block as usize);
    }
    note_freed(block as usize);
    // SAFETY: as above.
    unsafe { libc::free(block) }
}

/// Starts to take notes. It is the library's initialiser, since buffers are often made before any call.
pub extern "C" fn start_noting_blocks() {
    if imports::original(c"malloc") == imports::in_c_library(c"malloc") {
        IS_GLIBC.store(true, Relaxed);
        imports::redirect_while_loading(&[
            Redirection { name: c"malloc", to: malloc as *const () as usize },
            Redirection { name: c"calloc", to: calloc as *const () as usize },
            Redirection { name: c"aligned_alloc", to: aligned_alloc as *const () as usize },
            Redirection { name: c"memalign", to: memalign as *const () as usize },
            Redirection { name: c"posix_memalign", to: posix_memalign as *const () as usize },
            Redirection { name: c"realloc", to: realloc as *const () as usize },
            Redirection { name: c"free", to: free as *const () as usize },
        ]);
    }
}

/// Has the listener, of which there is only one, told when the block is freed. It hears of others too.
pub fn follow(block: &HeapBlock, listener: FreeListener) {
    ON_FREE.get_or_init(|| listener);
    followed(block.bytes.start).store(true, Relaxed);
}

/// The block that holds `address`, if it is freed or ends before `len` bytes from there do.
pub fn misused_block(address: usize, len: usize) -> Option<HeapBlock> {
    let is_misused =
        |block: &HeapBlock| block.is_freed || address.saturating_add(len) > block.bytes.end;
    let note = noted(address);
    if note.as_ref().is_some_and(|note| !is_misused(note)) {
        return None;
    }
    let block = find(address, note.is_some()).filter(is_misused)?;
    // A walk that another thread has led astray does not go the same way again.
    (0..2).all(|_| find(address, true).as_ref() == Some(&block)).then_some(block)
}

/// The block that holds `address`, as far as the notes or a walk tell.
pub fn block_holding(address: usize) -> Option<HeapBlock> {
    noted(address).filter(|note| !note.is_freed).or_else(|| find(address, false))
}

/// The pages that hold nothing but these bytes and their header, if they are a singly mapped block.
pub fn own_mapping(bytes: Range<usize>) -> Option<Range<usize>> {
    let mapping = mapped_chunk(bytes.start).filter(|_| IS_GLIBC.load(Relaxed))?;
    noted(bytes.start).is_some_and(|note| note.bytes == bytes).then_some(mapping)
}

fn mapped_chunk(start: usize) -> Option<Range<usize>> {
    let chunk = start.checked_sub(HEADER).filter(|chunk| chunk.is_multiple_of(SMALLEST_PAGE))?;
    Some(chunk..chunk.checked_add(chunks::mapped_size(read_words(chunk)?)?)?)
}

fn find(address: usize, is_suspect: bool) -> Option<HeapBlock> {
    static STEPS: AtomicUsize = AtomicUsize::new(FIRST_STEPS);
    if !IS_GLIBC.load(Relaxed) {
        return None;
    }
    let Some(heap) = chunks::heap_around(address) else { return find_outside_heaps(address) };
    let mut steps = if is_suspect { usize::MAX } else { STEPS.load(Relaxed) + STEPS_EARNED };
    let chunk = chunks::chunk_holding(address, &heap, &mut steps);
    if !is_suspect {
        STEPS.store(steps, Relaxed);
    }
    judge(chunk?, address)
}

fn judge(Chunk { block, is_free }: Chunk, address: usize) -> Option<HeapBlock> {
    static FREE_MARK: LazyLock<Option<usize>> = LazyLock::new(chunks::free_mark);
    let (note, [first, second]) = (noted(block.start), read_words(block.start)?);
    let freed = |note: Option<HeapBlock>| note.filter(|note| note.is_freed);
    let holds_it = |note: &HeapBlock| note.bytes.contains(&address);
    let is_live =
        |note: &HeapBlock| !note.is_freed && block.end.wrapping_sub(note.bytes.end) <= MOST_SPARE;
    // We share the heap, so the bytes may have gone to one of our own blocks since. But a block that
    // the program has not written yet may only have kept the tag of one.
    if is_free || first == OWN_BLOCK_TAG && !note.as_ref().is_some_and(is_live) {
        let known = freed(noted(address)).or(freed(note).filter(holds_it));
        return known.or(is_free.then_some(HeapBlock { bytes: address..address, is_freed: true }));
    }
    match note {
        Some(note) if note.is_freed && Some(second) == *FREE_MARK => Some(note),
        Some(note) if is_live(&note) => Some(note),
        _ => Some(HeapBlock { bytes: block, is_freed: false }),
    }
}

fn find_outside_heaps(address: usize) -> Option<HeapBlock> {
    let starts = LARGE_BLOCKS.iter().map(|start| !start.load(Relaxed));
    let notes = [address].into_iter().chain(starts).filter_map(noted);
    notes.filter(|note| note.bytes.start == address || note.bytes.contains(&address)).find(|note| {
        if note.is_freed {
            return !mapping::is_readable(address as u64) && !mapping::is_reserved(address as u64);
        }
        let spare = |chunk: Range<usize>| chunk.end.checked_sub(note.bytes.end);
        mapped_chunk(note.bytes.start)
            .and_then(spare)
            .is_some_and(|spare| spare < 2 * SMALLEST_PAGE)
    })
}
