//! `alloca`, `stacksave` and `stackrestore`.
//!
//! A function with an `alloca` has room for it after its frame, which each thread fills for itself.
//! Each block is an object with bounds of its own.

use std::ops::Range;

use gpusan_core::fault::{Fault, Gap, Use};
use gpusan_core::launch::{DeviceStack, End};

use super::machine::{Machine, Next, TurnEnd};
use crate::address::{LOCAL_WINDOW, Tag};
use crate::checks::Movement;
use crate::memory::scratch::{LOCAL_PIECE, local_pieces, local_size};
use crate::program::{StackStep, Value};
use crate::registers::{LaneMask, Lanes, lanes_in};

/// The least room between two blocks, so that a pointer just outside one is not in the other.
const GAP: u64 = 16;

struct StackBlock {
    path: u32,
    addresses: Range<u64>,
    tag: Tag,
    /// What it and the thread's earlier blocks take of a card's stack.
    used: u64,
}

/// The live blocks of each lane, oldest first.
#[derive(Default)]
pub struct Allocas(Option<Box<Lanes<Vec<StackBlock>>>>);

impl Allocas {
    fn of(&self, lane: usize) -> &[StackBlock] {
        self.0.as_ref().map_or(&[], |lanes| &lanes[lane])
    }

    pub fn most_used(&self, lanes: LaneMask) -> u64 {
        let Some(all) = &self.0 else { return 0 };
        lanes_in(lanes).filter_map(|lane| all[lane].last()).map(|it| it.used).max().unwrap_or(0)
    }

    /// Takes a lane's last block, if that is the call path's and lies at or above an address.
    fn pop(&mut self, lane: usize, path: u32, from: u64) -> Option<StackBlock> {
        self.0.as_mut()?[lane].pop_if(|last| last.path == path && last.addresses.start >= from)
    }

    pub fn leave(&mut self, path: u32, lanes: LaneMask) {
        for lane in lanes_in(if self.0.is_some() { lanes } else { 0 }) {
            while self.pop(lane, path, 0).is_some() {}
        }
    }
}

impl Machine<'_> {
    pub fn change_stack(&mut self, step: &StackStep, lanes: LaneMask) -> Next {
        match *step {
            StackStep::Allocate { result, bytes, alignment } => {
                return self.allocate(result, bytes, alignment.into(), lanes);
            }
            StackStep::Save(result) => {
                lanes_in(lanes).for_each(|lane| self.fill(result, 1 << lane, self.stack_top(lane)))
            }
            StackStep::Restore(saved) => {
                self.note_use(saved.slot, Use::Address, lanes);
                for lane in lanes_in(lanes) {
                    let top = saved.get(&self.cx.registers, lane);
                    while let Some(block) = self.warp.allocas.pop(lane, self.cx.path.id, top) {
                        self.forget(block.addresses, lane);
                    }
                }
            }
            StackStep::LookUp { tag, pointer } => {
                for lane in lanes_in(lanes) {
                    let address = pointer.get(&self.cx.registers, lane).wrapping_sub(LOCAL_WINDOW);
                    let blocks = self.warp.allocas.of(lane);
                    let found = blocks.get(blocks.partition_point(|it| it.addresses.end < address));
                    if let Some(block) = found.filter(|it| it.addresses.start <= address) {
                        tag.set(&mut self.cx.registers, lane, block.tag.0.into());
                    }
                }
            }
        }
        Next::Continue
    }

    /// Where a lane's next block can start.
    fn stack_top(&self, lane: usize) -> u64 {
        match self.warp.allocas.of(lane).last().filter(|last| last.path == self.cx.path.id) {
            Some(last) => (last.addresses.end + GAP).next_multiple_of(LOCAL_PIECE),
            None => self.cx.path.alloca_area(self.cx.grid.program).start,
        }
    }

    fn forget(&mut self, Range { start, end }: Range<u64>, lane: usize) {
        let local = &mut *self.cx.scratch.local;
        local.resize(local.len().max(local_size(end)), 0);
        local_pieces(start..end, 1 << lane).for_each(|piece| local[piece].fill(0));
        self.note_move(Movement::Forget { start, end }, 1 << lane);
    }

    fn allocate(&mut self, result: Value, sizes: Value, alignment: u64, lanes: LaneMask) -> Next {
        self.note_use(sizes.slot, Use::Address, lanes);
        let (grid, path) = (self.cx.grid, self.cx.path);
        let area = path.alloca_area(grid.program);
        let sizes = sizes.widened(&self.cx.registers);
        for lane in lanes_in(lanes) {
            let (before, size) = (self.warp.allocas.most_used(1 << lane), sizes[lane].min(1 << 32));
            let used = (before + size).next_multiple_of(alignment);
            if let Some(DeviceStack { limit, .. }) = grid.launch.stack
                && path.stack_bytes + used > limit
            {
                let (used, bytes) = (path.stack_bytes + before, sizes[lane]);
                let fault = Fault::AllocaOverflow { limit, used, bytes };
                self.cx.report(self.cx.here(), fault.kind(), 1 << lane, |_| fault.clone());
                return Next::Stop(TurnEnd::Ended(End::StackOverflowed));
            }
            let start = self.stack_top(lane).next_multiple_of(alignment);
            if start + size > area.end {
                let what = "bytes from `alloca` in one call, with the gaps between them".into();
                return self.refuse(Gap::Limit { what, limit: area.end - area.start }, 1 << lane);
            }
            let addresses = start..start + size;
            self.fill(result, 1 << lane, addresses.start);
            self.forget(addresses.clone(), lane);
            let tag = grid.paths.tag_of_alloca(addresses.clone());
            let block = StackBlock { path: path.id, addresses, tag, used };
            self.warp.allocas.0.get_or_insert_default()[lane].push(block);
        }
        Next::Continue
    }
}
