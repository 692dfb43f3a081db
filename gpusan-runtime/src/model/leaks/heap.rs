//! Tells which block of host memory a pointer keeps alive.
//!
//! The heaps of glibc's `malloc` are walked chunk by chunk, so a pointer keeps just its own block,
//! and nothing if that is free. Of any other allocator we know only the mappings, each of which
//! counts as one block. The stacks of threads are never blocks.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::WORD;
use crate::os::allocator::OWN_BLOCK_TAG;
use crate::os::malloc::chunks::{
    self, FLAGS, HEADER, LONGEST_HEAP_PREFIX, PREVIOUS_IN_USE, SMALLEST_CHUNK, THREAD_HEAP,
};
use crate::os::mapping::{self, Mapping, SMALLEST_PAGE};
use crate::os::modules::SharedObject;

/// A mapping of this size is a sanitizer's shadow, which holds no pointer and would take hours to search.
const SHADOW_FROM: usize = 1 << 40;
const LARGEST_GUARD: usize = 64 << 10;
const LARGEST_DESCRIPTOR: usize = 2560;

/// # Safety
///
/// The word must be aligned and readable.
pub unsafe fn read(address: usize) -> usize {
    // SAFETY: the caller says so.
    unsafe { (address as *const usize).read_volatile() }
}

/// Makes free chunks recognisable. Gives the second word of those that threads keep for reuse.
pub fn prepare() -> Option<usize> {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions. It empties the bins whose chunks look used.
    unsafe {
        libc::malloc_trim(0)
    };
    chunks::free_mark()
}

enum Contents {
    /// The addresses of consecutive chunks, the last of which is the unused top.
    Chunks(Vec<usize>),
    Opaque,
    NoBlocks,
}

pub struct Heap {
    /// The writable mappings, in ascending order.
    areas: Vec<(Range<usize>, Contents)>,
    main_stack: Range<usize>,
    /// The most that the thread-locals before a thread's descriptor can take.
    static_tls_bytes: usize,
    free_mark: Option<usize>,
    visited: FxHashSet<usize>,
}

impl Heap {
    pub fn new(mappings: Vec<Mapping>, modules: &[SharedObject], free_mark: Option<usize>) -> Self {
        let statics = || modules.iter().flat_map(|module| &module.data);
        let static_tls_bytes = modules.iter().map(|module| module.thread_local_bytes).sum();
        let mut heap = Self {
            areas: Vec::new(),
            main_stack: 0..0,
            static_tls_bytes,
            free_mark,
            visited: FxHashSet::default(),
        };
        for (index, mapping) in mappings.iter().enumerate().filter(|(_, mapping)| mapping.is_data) {
            let mut range = mapping.range.clone();
            let follows_guard = mappings[..index].last().is_some_and(|before| {
                before.is_guard
                    && before.range.end == range.start
                    && before.range.len() <= LARGEST_GUARD
            });
            if mapping.is_main_stack {
                heap.main_stack = range.clone();
            }
            // The kernel joins a module's zeroed statics with whatever is mapped behind them.
            if let Some(data) = statics().find(|data| range.contains(&(data.end - 1))) {
                let end = data.end.next_multiple_of(SMALLEST_PAGE).min(range.end);
                heap.areas.push((range.start..end, Contents::NoBlocks));
                range.start = end;
            }
            if range.is_empty() {
                continue;
            } else if !mapping.is_anonymous
                || mapping.is_main_stack
                || range.len() >= SHADOW_FROM
                || mapping::is_reserved(range.start as u64)
            {
                heap.areas.push((range, Contents::NoBlocks));
            } else if mapping.is_main_heap {
                heap.add_main_heap(range);
            } else if follows_guard && !is_thread_heap(&range) {
                heap.add_stack(range);
            } else {
                heap.add_anonymous(range);
            }
        }
        heap
    }

    fn add_main_heap(&mut self, range: Range<usize>) {
        match self.areas.pop_if(|(before, contents)| {
            before.end == range.start && !matches!(contents, Contents::NoBlocks)
        }) {
            // A fork can leave the heap in several mappings.
            Some((before, _)) => self.add_chunks(before.start..range.end),
            None => self.add_chunks(range),
        }
    }

    fn add_chunks(&mut self, range: Range<usize>) {
        let firsts = (range.start..range.start + LONGEST_HEAP_PREFIX).step_by(HEADER);
        let chunks = firsts.into_iter().find_map(|first| walk_chunks(first..range.end));
        self.areas.push((range, chunks.map_or(Contents::Opaque, Contents::Chunks)));
    }

    /// A thread's stack ends with its descriptor, which points to itself, but the mapping may go on.
    fn add_stack(&mut self, range: Range<usize>) {
        let last_page = range.end - SMALLEST_PAGE..range.end;
        // SAFETY: the words lie in the mapping.
        if last_page.step_by(64).any(|address| unsafe { read(address) } == address) {
            self.areas.push((range, Contents::NoBlocks));
        } else {
            self.add_anonymous(range);
        }
    }

    /// Splits a mapping into thread heaps, blocks that `malloc` mapped singly, and the rest.
    fn add_anonymous(&mut self, mut range: Range<usize>) {
        while !range.is_empty() {
            if is_thread_heap(&range) {
                // SAFETY: the heap's record lies in the mapping, and holds its size third.
                let size = unsafe { read(range.start + 2 * WORD) };
                self.add_chunks(range.start..range.start + size);
            } else {
                let end = mapped_chunk_end(&range).unwrap_or_else(|| {
                    let is_heap = |at: &usize| is_thread_heap(&(*at..range.end));
                    let boundaries = ((range.start + 1).next_multiple_of(THREAD_HEAP)..range.end)
                        .step_by(THREAD_HEAP);
                    boundaries.into_iter().find(is_heap).unwrap_or(range.end)
                });
                self.areas.push((range.start..end, Contents::Opaque));
            }
            range.start = self.areas.last().map_or(range.end, |(added, _)| added.end);
        }
    }

    fn area(&self, address: usize) -> Option<usize> {
        let index = self.areas.partition_point(|(range, _)| range.end <= address);
        self.areas.get(index).is_some_and(|(range, _)| range.contains(&address)).then_some(index)
    }

    /// The parts of a range that can be read.
    pub fn readable(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let first = self.areas.partition_point(|(area, _)| area.end <= range.start);
        let overlapping = self.areas[first..].iter().take_while(|(area, _)| area.start < range.end);
        let parts =
            overlapping.map(|(area, _)| area.start.max(range.start)..area.end.min(range.end));
        parts.collect::<smallvec::SmallVec<[_; 2]>>().into_iter()
    }

    /// A thread's live stack, its thread-locals and its descriptor.
    pub fn thread_memory(&self, stack_pointer: usize, descriptor: usize) -> Vec<Range<usize>> {
        let Some(stack) = self.area(stack_pointer).map(|area| &self.areas[area].0) else {
            return Vec::new();
        };
        let end = descriptor + LARGEST_DESCRIPTOR;
        if stack.contains(&descriptor) && *stack != self.main_stack {
            return std::iter::once(stack_pointer..end.min(stack.end)).collect();
        }
        let locals = (descriptor != 0).then(|| descriptor - self.static_tls_bytes..end);
        std::iter::once(stack_pointer..stack.end).chain(locals).collect()
    }

    /// Keeps a block of `malloc` out of the search. Any other may hold more than what is pointed to.
    pub fn exclude(&mut self, pointer: usize) -> Option<Range<usize>> {
        let is_of_malloc = matches!(self.areas[self.area(pointer)?].1, Contents::Chunks(_));
        if is_of_malloc { self.visit(pointer) } else { None }
    }

    /// The block that `pointer` keeps alive, the first time that one leads to it.
    pub fn visit(&mut self, pointer: usize) -> Option<Range<usize>> {
        let (area, contents) = &self.areas[self.area(pointer)?];
        let block = match contents {
            Contents::NoBlocks => return None,
            Contents::Opaque if mapping::is_reserved(pointer as u64) => return None,
            Contents::Opaque => {
                let page = pointer / SMALLEST_PAGE * SMALLEST_PAGE;
                let chunk = mapped_chunk_end(&(page..area.end)).map(|end| page + HEADER..end);
                chunk.unwrap_or_else(|| area.clone())
            }
            Contents::Chunks(chunks) => {
                let next = chunks.partition_point(|&chunk| chunk <= pointer);
                let (start, end) = (*chunks[..next].last()? + HEADER, *chunks.get(next)?);
                // SAFETY: the walk found both chunks whole within the mapping.
                let (flags, second) = unsafe { (read(end + WORD), read(start + WORD)) };
                // Only `malloc` itself points at a header.
                if pointer < start || flags & PREVIOUS_IN_USE == 0 || Some(second) == self.free_mark
                {
                    return None;
                }
                // A block in use also owns the first word of the next chunk.
                start..end + WORD
            }
        };
        // SAFETY: the block lies in the mapping.
        let is_ours = unsafe { read(block.start) } == OWN_BLOCK_TAG;
        (!is_ours && self.visited.insert(block.start)).then_some(block)
    }
}

fn is_thread_heap(range: &Range<usize>) -> bool {
    // SAFETY: a mapping is at least a page long.
    let record = || [0, 1, 2, 3].map(|word| unsafe { read(range.start + word * WORD) });
    range.start.is_multiple_of(THREAD_HEAP)
        && chunks::thread_heap_size(record()).is_some_and(|size| size <= range.len())
}

/// The end of the singly mapped chunk with which the range starts, if it does.
fn mapped_chunk_end(range: &Range<usize>) -> Option<usize> {
    // SAFETY: callers pass whole mapped pages.
    let size = chunks::mapped_size(unsafe { [read(range.start), read(range.start + WORD)] })?;
    (size <= range.len()).then(|| range.start + size)
}

/// The chunks that fill the range, if it starts with one.
fn walk_chunks(range: Range<usize>) -> Option<Vec<usize>> {
    let mut chunks = Vec::new();
    let mut chunk = range.start;
    // A full heap ends with two headers that belong to no block.
    while range.end.checked_sub(chunk)? >= HEADER {
        // SAFETY: the header lies in the range, which is mapped.
        let size = unsafe { read(chunk + WORD) } & !FLAGS;
        let is_last = range.end - chunk <= 2 * SMALLEST_CHUNK;
        if size < SMALLEST_CHUNK || !size.is_multiple_of(HEADER) {
            return (is_last && !chunks.is_empty()).then(|| [chunks, vec![chunk]].concat());
        }
        chunks.push(chunk);
        chunk = chunk.checked_add(size)?;
    }
    (!chunks.is_empty()).then_some(chunks)
}
