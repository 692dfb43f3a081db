//! The allocator of the runtime's own memory, which keeps that memory out of the leak check.
//!
//! The runtime shares `malloc` with the program, and its tables hold every device address. So each
//! block starts with a tag that stops the scan, and is wiped before `malloc` can hand it to the
//! program. Large zeroed blocks are mapped, and cost memory only where they are touched.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::mapping;

/// The first word of a block from `malloc`.
pub const OWN_BLOCK_TAG: usize = 0x6770_7573_616e_6d61;
const MAPPED_TAG: usize = !OWN_BLOCK_TAG;
const MAP_FROM: usize = 256 << 10;
/// Larger blocks hold bulk data, not tables.
const WIPE_UP_TO: usize = 64 << 10;

/// Set while other threads are stopped, since one of them may hold a lock of `malloc`.
pub static AVOID_MALLOC: AtomicBool = AtomicBool::new(false);

struct Tagged;

#[global_allocator]
static ALLOCATOR: Tagged = Tagged;

fn header_size(layout: Layout) -> usize {
    layout.align().max(16)
}

fn allocate(layout: Layout, mapped: bool) -> *mut u8 {
    let header = header_size(layout);
    let (start, tag) = if mapped {
        let start = mapping::map(header + layout.size(), libc::PROT_READ | libc::PROT_WRITE);
        (start.map_or(std::ptr::null_mut(), |start| start.as_ptr()), MAPPED_TAG)
    } else {
        // SAFETY: the alignment is a power of two.
        (unsafe { libc::memalign(header, header + layout.size()) }.cast(), OWN_BLOCK_TAG)
    };
    if start.is_null() {
        return start;
    }
    // SAFETY: the block is aligned, and longer than its header.
    unsafe {
        start.cast::<usize>().write(tag);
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
        allocate(layout, AVOID_MALLOC.load(Relaxed) && can_map(layout))
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let mapped = (layout.size() >= MAP_FROM || AVOID_MALLOC.load(Relaxed)) && can_map(layout);
        let block = allocate(layout, mapped);
        if !mapped && !block.is_null() {
            // SAFETY: the block was just allocated with this size.
            unsafe { block.write_bytes(0, layout.size()) };
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // The leak check is then reading every mapping that it listed, this one perhaps among them.
        if AVOID_MALLOC.load(Relaxed) {
            return;
        }
        let size = header_size(layout) + layout.size();
        // SAFETY: `allocate` made the block with this layout, so `size` bytes lie at `start`.
        unsafe {
            let start = block.sub(header_size(layout));
            if start.cast::<usize>().read() == MAPPED_TAG {
                libc::munmap(start.cast(), size);
            } else {
                libc::explicit_bzero(start.cast(), size.min(WIPE_UP_TO));
                libc::free(start.cast());
            }
        }
    }
}
