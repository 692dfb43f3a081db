//! Works out why a fault happened. Nothing here runs until a check has found one.

mod address;

use std::ops::Range;

use gpusan_core::Kind;
use gpusan_core::clue::Clue;
use gpusan_ptx::instruction::Space;

use super::CheckContext;
use super::context::Evidence;
use crate::address::{Pointee, Tag, window};
use crate::launch::grid::Grid;
use crate::memory::access::WarpAccess;
use crate::program::{OpKind, Pc, Program};

/// An access that the bounds check refuses.
pub struct BadAccess<'a> {
    request: &'a WarpAccess<'a>,
    kind: Kind,
    /// The address of its object.
    base: Option<u64>,
}

impl<'a> BadAccess<'a> {
    pub fn new(grid: &Grid, request: &'a WarpAccess<'a>, tag: Tag, kind: Kind) -> Self {
        let base = match tag.target() {
            Pointee::Object(index) => {
                Some(grid.objects.get(grid.objects.get(index).buffer.unwrap_or(index)).base)
            }
            _ => None,
        };
        Self { request, kind, base }
    }

    /// The shared object in which the address would lie, were it an offset into shared memory.
    fn as_shared_offset(&self, grid: &Grid, lane: usize) -> Option<Clue> {
        let address = self.request.addresses[lane];
        let index = grid.objects.shared.iter().position(|bytes| bytes.contains(&address))?;
        Some(Clue::SharedOffset(grid.objects.get(index).description.clone()))
    }
}

impl Evidence for BadAccess<'_> {
    fn bytes(&self, lane: usize) -> Option<Range<i64>> {
        let (access, address) = (self.request.access, self.request.addresses[lane]);
        let offset = address.wrapping_sub(self.base?) as i64;
        // Addresses in a window wrap at 32 bits.
        let start = access.space.and_then(window).map_or(offset, |_| (offset as i32).into());
        Some(start..start.saturating_add(access.size.into()))
    }

    fn cause(&self, cx: &CheckContext, lane: usize) -> Option<Clue> {
        if !matches!(self.kind, Kind::OutOfBounds | Kind::InvalidAddress) {
            return None;
        }
        if cx.worker.acting_lane.is_some() {
            return Some(Clue::BulkCopy);
        }
        let access = self.request.access;
        let traced = address::trace(cx, access.base, lane);
        let may_be_shared = matches!(access.space, None | Some(Space::Global)) && !traced.has_null;
        traced.cause.or_else(|| self.as_shared_offset(cx.grid, lane).filter(|_| may_be_shared))
    }
}

/// A load of unwritten bytes, whose value has come to matter.
pub struct UnwrittenLoad<'a> {
    pub object: Tag,
    pub load: Pc,
    /// Each lane's, in the object.
    pub offset: &'a dyn Fn(usize) -> i64,
}

impl Evidence for UnwrittenLoad<'_> {
    fn bytes(&self, lane: usize) -> Option<Range<i64>> {
        let start = (self.offset)(lane);
        matches!(self.object.target(), Pointee::Object(_)).then(|| start..start + 1)
    }

    fn cause(&self, cx: &CheckContext, _lane: usize) -> Option<Clue> {
        let Pointee::Object(index) = self.object.target() else { return None };
        let (block, count) = cx.worker.exited_before_barrier;
        (index < cx.grid.objects.shared.len() && block == cx.block && count > 0).then(|| {
            let branch = early_exit(cx.grid.program, self.load);
            let site = |pc| cx.grid.site(cx.grid.paths.get(0).group_at(pc, 0).point);
            Clue::Exited { count, branch: branch.map(site) }
        })
    }
}

/// The branch by which threads leave the kernel before a barrier that precedes `load`, if all such
/// branches are on one line.
fn early_exit(program: &Program, load: Pc) -> Option<Pc> {
    let action = |pc: Pc| &program.ops[pc as usize].action;
    let barrier = (0..load).rev().find(|&pc| matches!(action(pc), OpKind::Barrier(_)))?;
    let leaves = |&pc: &Pc| {
        let target = if let OpKind::Branch(target) = *action(pc) { target } else { pc };
        program.ops[pc as usize].guard.is_some() && matches!(action(target), OpKind::Exit)
    };
    let line = |pc: Pc| Some(program.module.locations[program.sources[pc as usize].location?].line);
    let mut branches = (0..barrier).filter(leaves);
    branches.next().filter(|&first| branches.all(|other| line(other) == line(first)))
}
