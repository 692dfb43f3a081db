//! Keeps track of written bytes through the host's copies and memsets.
//!
//! An allocation that the host fills whole needs no shadow, and kernels that only read it pay
//! nothing for this check.

use std::ops::Range;
use std::sync::Arc;

use gpusan_core::definedness::insert_bits;
use gpusan_core::ranges::RangeSet;
use gpusan_core::site::Dim3;

use super::Checker;
use super::allocations::{InitState, TrackedAllocation};
use crate::abi::link::{TRANSFER, TRANSFER_PTX};
use crate::abi::memory;
use crate::device::{Buffer, Dispatch, LoadedCode, Result, Stream};

const WORD: u64 = memory::WORD as u64;

/// `height` rows of `width` bytes, each `pitch` bytes after the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    pub address: u64,
    pub width: u64,
    pub pitch: u64,
    pub height: u64,
}

impl Rows {
    pub fn flat(address: u64, bytes: u64) -> Self {
        Self { address, width: bytes, pitch: bytes, height: 1 }
    }

    /// From the first byte to after the last; `None` if there is none.
    fn extent(&self) -> Option<u64> {
        let last_row = self.pitch.checked_mul(self.height.checked_sub(1)?)?;
        last_row.checked_add(self.width).filter(|_| self.width > 0)
    }

    fn cover(&self, allocation: &TrackedAllocation) -> bool {
        let is_dense = self.height == 1 || self.pitch == self.width;
        is_dense && self.extent() == Some(allocation.object.size)
    }
}

/// Some rows within a shadow.
struct ShadowRows {
    init_shadow: u64,
    offset: u64,
    pitch: u64,
}

/// The source of a transfer that only marks bytes as written.
const WRITTEN: ShadowRows = ShadowRows { init_shadow: 0, offset: 0, pitch: 0 };

/// What [`Checker::mark_holes`] has queued reads this, so it must live until the stream is done.
pub struct HolesOnCard {
    _shadow: Arc<Buffer>,
}

/// Which of some rows' bytes were written when a stream reached a point.
pub struct Snapshot {
    /// With the address as an offset in the allocation.
    rows: Rows,
    /// The rows' init shadow, packed without gaps. `None` if nothing was written.
    init_shadow: Option<Arc<Buffer>>,
    /// The most bytes that a thread may have stored to them at once.
    pub widest_store: u64,
}

impl Snapshot {
    /// The unwritten bytes, as offsets in the allocation. The stream must have reached the point.
    pub fn holes(&self) -> Result<RangeSet> {
        let Rows { address, width, pitch, height } = self.rows;
        let starts = (0..height).map(|row| address + row * pitch);
        let Some(init_shadow) = &self.init_shadow else {
            return Ok(starts.map(|start| start..start + width).collect());
        };
        let mut holes = RangeSet::default();
        for (start, row) in starts.zip(init_shadow.read()?.chunks(width.div_ceil(WORD) as usize)) {
            // Sixteen bytes of shadow make one word of bits, and most such words are zero.
            for (first, chunk) in (start..).step_by(64).zip(row.chunks(16)) {
                if chunk != [0; 16] {
                    let bits = chunk.iter().rev().fold(0, |bits, &s| bits << 4 | u64::from(s));
                    insert_bits(&mut holes, first, bits);
                }
            }
        }
        Ok(holes)
    }
}

impl Checker {
    /// Notes a memset, or a copy from the host.
    pub fn mark_written(&mut self, stream: Stream, rows: Rows) -> Result<()> {
        let Some(allocation) = self.tracked(rows) else { return Ok(()) };
        if rows.cover(allocation) {
            return allocation.mark_all_written(stream);
        }
        if allocation.init == InitState::Written {
            return Ok(());
        }
        self.transfer_into(stream, rows, WRITTEN)
    }

    /// Notes that a piece of a pool starts anew. What it gives must live until the stream is done.
    pub fn mark_unwritten(
        &mut self,
        stream: Stream,
        rows: Rows,
    ) -> Result<Option<impl Sized + use<>>> {
        if self.tracked(rows).is_none_or(|pool| pool.init == InitState::Unwritten) {
            return Ok(None);
        }
        let holes = Buffer::new(&self.device, rows.width / WORD + 2, memory::ALL_BYTES)?;
        let source = ShadowRows { init_shadow: holes.address, offset: 0, pitch: 0 };
        self.transfer_into(stream, rows, source).map(|()| Some(holes))
    }

    /// Notes a copy from the host that has `holes`, which count as if the rows had no gaps between them.
    pub fn mark_holes(
        &mut self,
        stream: Stream,
        rows: Rows,
        holes: impl Iterator<Item = Range<u64>>,
        widest_store: u64,
    ) -> Result<Option<HolesOnCard>> {
        let Some(target) = self.tracked(rows) else { return Ok(None) };
        target.widest_store = target.widest_store.max(widest_store);
        let mut shadow = vec![0u8; (rows.width * rows.height).div_ceil(WORD) as usize];
        for hole in holes {
            let words = hole.start / WORD..hole.end.div_ceil(WORD);
            for (word, first) in words.map(|word| (word as usize, word * WORD)) {
                let (low, high) = (hole.start.saturating_sub(first), (hole.end - first).min(WORD));
                shadow[word] |= (1 << high) - (1 << low);
            }
        }
        let buffer = Buffer::new(&self.device, shadow.len() as u64, 0)?;
        self.device.write(buffer.address, &shadow)?;
        let source = ShadowRows { init_shadow: buffer.address, offset: 0, pitch: rows.width };
        self.transfer_into(stream, rows, source).map(|()| Some(HolesOnCard { _shadow: buffer }))
    }

    /// Notes a copy within the device, which moves the state with the bytes.
    pub fn copy_state(&mut self, stream: Stream, to: Rows, from: Rows) -> Result<()> {
        let widest_store = self.tracked(from).map_or(0, |source| source.widest_store);
        if let Some(target) = self.tracked(to) {
            target.widest_store = target.widest_store.max(widest_store);
        }
        match self.source(from)? {
            Some(source) => self.transfer_into(stream, to, source),
            None => self.mark_written(stream, to),
        }
    }

    /// Queues a look at rows that are copied to the host. `None` if they are all written.
    pub fn snapshot(&mut self, stream: Stream, rows: Rows) -> Result<Option<Snapshot>> {
        let Some(allocation) = self.tracked(rows) else { return Ok(None) };
        let relative = Rows { address: rows.address - allocation.base, ..rows };
        let widest_store = allocation.widest_store;
        if allocation.init == InitState::Unwritten {
            return Ok(Some(Snapshot { rows: relative, init_shadow: None, widest_store }));
        }
        let Some(source) = self.source(rows)? else { return Ok(None) };
        let words = rows.width.div_ceil(WORD);
        let init_shadow = Buffer::new(&self.device, words * rows.height, 0)?;
        let packed =
            ShadowRows { init_shadow: init_shadow.address, offset: 0, pitch: words * WORD };
        self.transfer(stream, packed, source, rows)?;
        Ok(Some(Snapshot { rows: relative, init_shadow: Some(init_shadow), widest_store }))
    }

    /// Notes the host's side of a copy to the device, which may be a table of pointers.
    pub fn note_upload(&mut self, bytes: &[u8]) {
        const LARGEST_TABLE: usize = 1 << 20;
        if (self.checks.init || self.checks.race) && bytes.len() <= LARGEST_TABLE {
            self.allocations.note_escapes(bytes);
        }
    }

    /// Notes a launch that runs unchecked: all that it may reach counts as written.
    pub fn assume_written(&mut self, stream: Stream, parameters: &[u8]) -> Result<()> {
        self.allocations.note_escapes(parameters);
        self.assume_written_where(stream, |allocation| allocation.has_escaped)
    }

    /// Notes unchecked work that may reach anything.
    pub fn assume_all_written(&mut self, stream: Stream) -> Result<()> {
        self.assume_written_where(stream, |_| true)
    }

    fn assume_written_where(
        &mut self,
        stream: Stream,
        test: fn(&TrackedAllocation) -> bool,
    ) -> Result<()> {
        let all = self.allocations.0.values_mut().filter(|allocation| test(allocation));
        let all = all.chain(self.heap.as_mut().map(|heap| &mut heap.arena));
        for allocation in all.filter(|allocation| allocation.can_be_unwritten()) {
            allocation.mark_all_written(stream)?;
        }
        Ok(())
    }

    /// The allocation that holds all the rows, if its bytes can be unwritten.
    fn tracked(&mut self, rows: Rows) -> Option<&mut TrackedAllocation> {
        let end = rows.address.checked_add(rows.extent()?)?;
        let allocation = self.allocations.containing(rows.address)?;
        (end <= allocation.end() && allocation.can_be_unwritten()).then_some(allocation)
    }

    /// `None` for rows that are known to be written.
    fn source(&mut self, rows: Rows) -> Result<Option<ShadowRows>> {
        let is_known = |allocation: &mut TrackedAllocation| allocation.init == InitState::Written;
        if self.tracked(rows).is_some_and(is_known) {
            return Ok(None);
        }
        self.shadow_rows(rows)
    }

    fn shadow_rows(&mut self, rows: Rows) -> Result<Option<ShadowRows>> {
        let (device, is_checked) = (self.device.clone(), self.checks.init);
        let Some(allocation) = self.tracked(rows).filter(|_| is_checked) else { return Ok(None) };
        let init_shadow = allocation.init_shadow(&device)?.address;
        Ok(Some(ShadowRows {
            init_shadow,
            offset: rows.address - allocation.base,
            pitch: rows.pitch,
        }))
    }

    fn transfer_into(&mut self, stream: Stream, rows: Rows, from: ShadowRows) -> Result<()> {
        self.tracked(rows).into_iter().for_each(|target| target.note_changer(stream));
        match self.shadow_rows(rows)? {
            Some(to) => self.transfer(stream, to, from, rows),
            None => Ok(()),
        }
    }

    fn transfer(
        &mut self,
        stream: Stream,
        to: ShadowRows,
        from: ShadowRows,
        rows: Rows,
    ) -> Result<()> {
        const BLOCK: u32 = 256;
        const MOST_BLOCKS: u64 = 4096;
        let kernel = match &mut self.transfer_kernel {
            Some(kernel) => kernel,
            none => none.insert(LoadedCode::new(&self.device, TRANSFER_PTX, TRANSFER)?),
        };
        // A row may start and end within a word.
        let words = (rows.width / WORD + 2) * rows.height;
        let sides = [to, from].map(|side| [side.init_shadow, side.offset, side.pitch]);
        let values = sides.as_flattened().iter().chain([&rows.width, &rows.height]);
        let dispatch = Dispatch {
            code: kernel.code,
            grid: Dim3::new(words.div_ceil(BLOCK.into()).min(MOST_BLOCKS) as u32, 1, 1),
            block: Dim3::new(BLOCK, 1, 1),
            dynamic_shared_bytes: 0,
            parameters: values.flat_map(|value| value.to_le_bytes()).collect(),
        };
        self.device.launch(stream, &dispatch)
    }
}

impl TrackedAllocation {
    pub fn mark_all_written(&mut self, stream: Stream) -> Result<()> {
        if let Some(init_shadow) =
            self.init_shadow.as_ref().filter(|_| self.init != InitState::Written)
        {
            init_shadow.clear(stream)?;
        }
        self.note_all_written();
        Ok(())
    }
}
