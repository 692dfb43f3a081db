//! Lowers bulk copies, the changes to tensor maps, and proxy fences.

use gpusan_core::fault::AccessMode;
use gpusan_ptx::instruction::{Address, Opcode, Space, Type};
use gpusan_ptx::op::{BulkCopy, BulkOp, BulkRoute, MemoryOrder, ProxyFence};

use super::body::Lowering;
use super::compute::unsigned;
use super::memory::{PLAIN_READ, PLAIN_WRITE};
use super::sync::ARRIVAL;
use crate::program::{
    AccessClass, Conveyor, CopyShape, Exchange, HopperOp, LoweredAccess, LoweredBulkCopy, Rare,
    Scope, Strength, Width, ZERO,
};
use crate::registers::ALL_LANES;

pub const REDUCTION: AccessClass =
    AccessClass { mode: AccessMode::Atomic, strength: Strength::Scoped(Scope::Device) };

impl Lowering<'_> {
    pub fn conveyor(&mut self) -> Conveyor {
        let conveyor = self.builder.conveyor.unwrap_or_else(|| {
            let widths = [Width::Wide, Width::Narrow, Width::Wide, Width::Wide];
            let [address, tag, data @ ..] = widths.map(|width| self.builder.register(width));
            Conveyor { address, tag, data }
        });
        *self.builder.conveyor.insert(conveyor)
    }

    pub fn sync_warp(&mut self) {
        let whole_warp = Some(self.narrow(ALL_LANES));
        self.emit_collective(Exchange::Sync, whole_warp, vec![], [None; 2]);
    }

    pub fn proxy_fence(&mut self, fence: ProxyFence) {
        match fence {
            ProxyFence::Async(space) => self.emit_rare(Rare::Hopper(HopperOp::ProxyFence(space))),
            ProxyFence::TensorMap { order, scope } if order.releases() => self.fence(order, scope),
            ProxyFence::MbarrierInit => self.fence(MemoryOrder::Release, Scope::Cluster),
            // The engine keeps no copy of a tensor map, and gives no bytes a second address.
            ProxyFence::TensorMap { .. } | ProxyFence::Alias => {}
        }
    }

    pub fn bulk(&mut self, op: BulkOp) -> Option<()> {
        match op {
            BulkOp::Copy(copy) => self.bulk_copy(copy)?,
            BulkOp::Commit => self.emit_hopper(HopperOp::CommitCopies),
            BulkOp::Wait { pending, only_reads } => {
                self.emit_hopper(HopperOp::WaitForCopies { pending, only_reads })
            }
            BulkOp::Replace { map, space, field, value } => {
                let ty = unsigned(field.bytes().len() as u32 * 8)?;
                let field =
                    Address { offset: map.offset.wrapping_add(field.bytes().start as i64), ..map };
                let value = self.source(value, ty)?;
                let access = self.access(field, space, ty.bytes(), PLAIN_WRITE)?;
                self.emit_transfer(access, ty, vec![Some(value)])?
            }
            BulkOp::Publish { to, from, scope } => {
                let word = vec![Some(self.temporary(Width::Narrow))];
                self.sync_warp();
                let source = self.word_of_each_lane(from, Space::Shared, PLAIN_READ)?;
                self.emit_transfer(source, Type::B32, word.clone())?;
                let target = self.word_of_each_lane(to, Space::Global, PLAIN_WRITE)?;
                self.emit_transfer(target, Type::B32, word)?;
                self.sync_warp();
                self.fence(MemoryOrder::Release, scope);
            }
        }
        Some(())
    }

    fn word_of_each_lane(
        &mut self,
        start: Address,
        space: Space,
        class: AccessClass,
    ) -> Option<LoweredAccess> {
        let access = self.access(start, Some(space), 4, class)?;
        let width = access.base.width;
        let offsets = self.builder.per_lane(std::array::from_fn(|lane| lane as u64 * 4), width);
        let base =
            self.derive(Opcode::Add, unsigned(width.rows() * 32)?, &[access.base, offsets])?;
        Some(LoweredAccess { base, ..access })
    }

    fn bulk_copy(&mut self, copy: BulkCopy) -> Option<()> {
        let BulkCopy { is_to_shared, update, element, .. } = copy;
        let written = if update.is_some() { REDUCTION } else { PLAIN_WRITE };
        let target = Some(if is_to_shared { Space::SharedCluster } else { Space::Global });
        let (from, to, shape) = match copy.route {
            BulkRoute::Linear { to, from, is_from_shared, bytes } => {
                let source = Some(if is_from_shared { Space::Shared } else { Space::Global });
                let shape = CopyShape::Linear { bytes: self.source(bytes, Type::U32)? };
                (
                    self.access(from, source, 16, PLAIN_READ)?,
                    self.access(to, target, 16, written)?,
                    shape,
                )
            }
            BulkRoute::Registers { to, space, values } => {
                let values = values
                    .iter()
                    .map(|it| self.source(it, element?))
                    .collect::<Option<Vec<_>>>()?;
                let to = self.access(to, space, element?.bytes() * values.len() as u32, written)?;
                (to, to, CopyShape::Registers(values))
            }
            BulkRoute::Tensor { shared, map, coordinates, offsets } => {
                let coordinates = self.words(coordinates)?;
                let offsets = match offsets {
                    Some(offsets) => Some(self.words(offsets)?),
                    None => None,
                };
                let map = self.access(map, None, 16, PLAIN_READ)?;
                // Only the map says which object the tensor is, so it may be any.
                let class = if is_to_shared { PLAIN_READ } else { written };
                self.builder.global_accesses.insert((ZERO.slot, class));
                let tensor = LoweredAccess { space: Some(Space::Global), class, ..map };
                let shape = CopyShape::Tensor { map, coordinates, offsets };
                match is_to_shared {
                    true => (tensor, self.access(shared, target, 16, written)?, shape),
                    false => {
                        (self.access(shared, Some(Space::Shared), 16, PLAIN_READ)?, tensor, shape)
                    }
                }
            }
        };
        let barrier = match copy.barrier {
            Some(barrier) => Some(self.access(barrier, to.space, 8, ARRIVAL)?),
            None => None,
        };
        let (multicast, conveyor) = (self.optional(copy.multicast)?, self.conveyor());
        self.emit_hopper(HopperOp::Copy(Box::new(LoweredBulkCopy {
            from,
            to,
            is_to_shared,
            shape,
            update,
            element,
            barrier,
            multicast,
            conveyor,
        })));
        Some(())
    }
}
