//! The allocator of the runtime's own memory, which keeps that memory out of the leak check.
//!
//! The runtime shares `malloc` with the program, and its tables hold every device address. So each
//! block starts with a tag that stops the scan, and is wiped before `malloc` can hand it to the
//! program. Large zeroed blocks are mapped, and cost memory only where they are touched.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use super::mapping;

/// The first word of a block from `malloc`.
pub const OWN_BLOCK_TAG: usize = 0x6770_7573_616e_6d61;
const MAPPED_TAG: usize = !OWN_BLOCK_TAG;
const MAP_FROM: usize = 256 << 10;
/// Larger blocks hold bulk data, not tables.
const WIPE_UP_TO: usize = 64 << 10;

static IS_FROZEN: AtomicBool = AtomicBool::new(false);
static DEFERRED: AtomicPtr<Postponed> = AtomicPtr::new(std::ptr::null_mut());

/// A block that was freed while the allocator was frozen.
#[repr(C)]
struct Postponed {
    tag: usize,
    size: usize,
    next: *mut Postponed,
}

struct Tagged;

#[global_allocator]
static ALLOCATOR: Tagged = Tagged;

/// What `malloc` is asked to align to. A header is at least this long: the tag, and last its own length.
const MALLOC_ALIGNMENT: usize = 16;

/// With room for the longest header. To ask for more alignment instead is several times slower.
fn total_size(layout: Layout) -> usize {
    (layout.align().max(MALLOC_ALIGNMENT) + layout.size()).max(size_of::<Postponed>())
}

fn allocate(layout: Layout, mapped: bool) -> *mut u8 {
    let (start, tag) = if mapped {
        let start = mapping::map(total_size(layout), libc::PROT_READ | libc::PROT_WRITE);
        (start.map_or(std::ptr::null_mut(), |start| start.as_ptr()), MAPPED_TAG)
    } else {
        // SAFETY: the alignment is a power of two.
        (unsafe { libc::memalign(MALLOC_ALIGNMENT, total_size(layout)) }.cast(), OWN_BLOCK_TAG)
    };
    if start.is_null() {
        return start;
    }
    let header = MALLOC_ALIGNMENT
        + ((start.addr() + MALLOC_ALIGNMENT).wrapping_neg() & (layout.align() - 1));
    // SAFETY: the start is aligned for two words, so the header is no longer than `total_size` allows.
    unsafe {
        start.cast::<usize>().write(tag);
        start.add(header).cast::<usize>().sub(1).write(header);
        start.add(header)
    }
}

fn can_map(layout: Layout) -> bool {
    layout.align() <= mapping::SMALLEST_PAGE
}

// SAFETY: each block is a fresh one of the C library or the kernel, with room for the layout behind
// an aligned header, and goes back to where its tag says that it came from.
unsafe impl GlobalAlloc for Tagged {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        allocate(layout, IS_FROZEN.load(Relaxed) && can_map(layout))
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let mapped = (layout.size() >= MAP_FROM || IS_FROZEN.load(Relaxed)) && can_map(layout);
        let block = allocate(layout, mapped);
        if !mapped && !block.is_null() {
            // SAFETY: the block was just allocated with this size.
            unsafe { block.write_bytes(0, layout.size()) };
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let size = total_size(layout);
        // SAFETY: `allocate` made the block with this layout, so `size` bytes lie at `start`.
        unsafe {
            let start = block.sub(block.cast::<usize>().sub(1).read());
            if IS_FROZEN.load(Relaxed) {
                let deferred = start.cast::<Postponed>();
                (*deferred).size = size;
                (*deferred).next = DEFERRED.load(SeqCst);
                while let Err(head) =
                    DEFERRED.compare_exchange((*deferred).next, deferred, SeqCst, SeqCst)
                {
                    (*deferred).next = head;
                }
            } else {
                release(start, size);
            }
        }
    }
}

/// # Safety
///
/// `start` must be a block of `allocate`, `size` bytes long with its header, that is no longer used.
unsafe fn release(start: *mut u8, size: usize) {
    // SAFETY: the tag says where the block came from.
    unsafe {
        if start.cast::<usize>().read() == MAPPED_TAG {
            libc::munmap(start.cast(), size);
        } else {
            libc::explicit_bzero(start.cast(), size.min(WIPE_UP_TO));
            libc::free(start.cast());
        }
    }
}

/// Until [`thaw`], leaves `malloc` alone, whose locks a stopped thread may hold, and unmaps nothing.
pub fn freeze() {
    IS_FROZEN.store(true, SeqCst);
}

pub fn thaw() {
    IS_FROZEN.store(false, SeqCst);
    let mut block = DEFERRED.swap(std::ptr::null_mut(), SeqCst);
    while !block.is_null() {
        // SAFETY: `dealloc` put the block on the list instead of releasing it.
        unsafe {
            let Postponed { size, next, .. } = *block;
            release(block.cast(), size);
            block = next;
        }
    }
}
