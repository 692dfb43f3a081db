//! Notes what a kernel does that the host must know before it launches it.

use std::collections::{HashMap, HashSet};

use gpusan_core::fault::AccessMode;
use gpusan_core::policy::padding::stored_member;
use gpusan_ptx::analysis::provenance::TagOrigin;
use gpusan_ptx::analysis::strength::Strength;
use gpusan_ptx::instruction::{Base, Instruction, Opcode, Operand, Space};
use gpusan_ptx::op::{BulkOp, Op, Scope};

use super::printf::{self, InitialBytes};
use super::tiles::Tile;
use super::{CopySide, FlatKernel, ObjectUse};

/// Whether an operation that is no plain access reaches memory in a way that is not checked.
fn is_unmodelled(instruction: &Instruction, op: &Op) -> bool {
    let is_harmless = matches!(
        op,
        Op::Hint
            | Op::WaitForPreviousGrid
            | Op::TriggerNextGrid
            | Op::Mbarrier(_)
            | Op::ProxyFence(_)
            | Op::AsyncCopy(_)
            | Op::Bulk(BulkOp::Copy(_))
    );
    let has_pointer = |operand: &Operand| matches!(operand, Operand::Address(own) if matches!(own.base, Base::Register(_)));
    // A product of a later card may read any shared memory.
    (matches!(op, Op::Unknown { .. }) && instruction.opcode == Opcode::Wgmma)
        || (!is_harmless && Tile::of(op).is_none() && instruction.operands.iter().any(has_pointer))
}

impl FlatKernel {
    pub(super) fn survey(&mut self, initial_bytes: InitialBytes) {
        let mut usages: HashMap<TagOrigin, ObjectUse> = HashMap::new();
        let mut stored = HashSet::new();
        for (index, instruction) in self.kernel.instructions() {
            let op = instruction.op();
            let shelters = |mode| {
                self.grid_order.as_ref().map(|it| it.shelters(index, mode)).unwrap_or_default()
            };
            if let (Some(access), Op::Access(decoded)) = (self.accesses.get(&index), &op) {
                let class = access.kind.class;
                let writes = class.mode != AccessMode::Read;
                if decoded.may_be_global() {
                    let is_weak = match class.strength {
                        Strength::Plain | Strength::Scoped(Scope::Block) => true,
                        Strength::Volatile => !self.sync.may_reach_flag(access, Space::Global),
                        Strength::Scoped(_) => false,
                    };
                    usages.entry(access.origin.clone()).or_default().add(ObjectUse {
                        is_used: true,
                        reads: class.mode != AccessMode::Write,
                        writes,
                        is_weak,
                        widest_store: if writes {
                            stored_member(access.kind.size, decoded.element.bytes())
                        } else {
                            0
                        },
                        sizes: if access.is_whole() { access.kind.size } else { 1 },
                        shelters: shelters(class.between_streams()),
                    });
                }
                if writes && decoded.element.bits() == 64 {
                    stored.extend(instruction.read().into_iter().filter(|&id| id != access.base));
                }
            } else if let Op::Bulk(BulkOp::Copy(copy)) = &op {
                for side in CopySide::both_of(copy) {
                    if let Some(usage) = side.usage() {
                        let usage = ObjectUse { shelters: shelters(side.mode), ..usage };
                        usages.entry(side.origin(&self.provenance)).or_default().add(usage);
                    }
                }
            } else if is_unmodelled(instruction, &op) {
                self.unmodelled.insert(instruction.mnemonic());
                let is_load =
                    matches!(instruction.opcode, Opcode::Ld | Opcode::Ldmatrix | Opcode::Wmma)
                        && !instruction.written().is_empty();
                self.writes_unseen |= !is_load;
            }
            let called = |name| printf::arguments_of(&self.module, instruction, name);
            if let Some([message, ..]) = called("__assertfail") {
                let text = printf::literal(message, &self.provenance, initial_bytes);
                self.assertions
                    .insert(index, text.map(|text| String::from_utf8_lossy(text).into()));
            }
            if called("malloc").or(called("free")).is_some() {
                self.uses_heap = true;
                // A bad `free` may be of anything.
                usages.entry(TagOrigin::Unknown).or_default();
            }
            // Cooperative groups keep the state of large tiles in the driver's part of shared memory.
            let is_reserved = |operand: &Operand| matches!(operand, Operand::Special(name) if name.starts_with("reserved_smem"));
            self.is_open |= instruction.operands.iter().any(is_reserved)
                || matches!(op, Op::ConvertAddress { space: Space::Param, .. });
        }
        self.usages = usages.into_iter().collect();
        let indexes_parameters =
            self.accesses.values().any(|own| own.space == Some(Space::Param) && own.kind.size >= 8);
        self.stores_pointers = indexes_parameters
            || self.hopper.has_tensor_copies
            || stored.iter().any(|&id| self.provenance.origin(id) != TagOrigin::INTEGER);
    }
}
