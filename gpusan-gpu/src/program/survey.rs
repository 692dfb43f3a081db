//! Notes what a program does that the host must know before it launches it.

use std::collections::{HashMap, HashSet};

use gpusan_core::fault::AccessMode;
use gpusan_ptx::instruction::{Opcode, Operand, Space};
use gpusan_ptx::provenance::Origin;

use super::access::{self, Strength, Unmodelled};
use super::printf::{self, InitialBytes};
use super::{Program, Usage};

impl Program {
    pub(super) fn survey(&mut self, initial_bytes: InitialBytes) {
        let mut usages: HashMap<&Origin, Usage> = HashMap::new();
        let mut stored = HashSet::new();
        for (index, instruction) in self.kernel.instructions() {
            if let Some(access) = self.accesses.get(&index) {
                if matches!(access.space, None | Some(Space::Global)) {
                    usages.entry(&access.origin).or_default().add(Usage {
                        is_used: true,
                        writes: access.manner.mode != AccessMode::Read,
                        is_weak: matches!(
                            access.manner.strength,
                            Strength::Plain | Strength::Block
                        ),
                    });
                }
                if access.manner.mode != AccessMode::Read && access.element.bits() == 64 {
                    stored.extend(instruction.read().into_iter().filter(|&id| id != access.base));
                }
            } else if let Some(reach) = access::unmodelled(instruction) {
                self.unmodelled.insert(instruction.mnemonic());
                self.writes_unseen |= reach == Unmodelled::MayWrite;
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
                usages.entry(&Origin::Unknown).or_default();
            }
            // Cooperative groups keep the state of large tiles in the driver's part of shared memory.
            let is_reserved = |operand: &Operand| matches!(operand, Operand::Special(name) if name.starts_with("reserved_smem"));
            self.is_open |= instruction.opcode == Opcode::Alloca
                || instruction.operands.iter().any(is_reserved)
                || (instruction.opcode == Opcode::Cvta
                    && instruction.space() == Some(Space::Param));
            // Other blocks of a cluster may write to this one's shared memory.
            if instruction.opcode == Opcode::Mapa {
                self.unmodelled.insert(instruction.mnemonic());
                (self.is_open, self.writes_unseen) = (true, true);
            }
        }
        self.usages = usages.into_iter().map(|(origin, usage)| (origin.clone(), usage)).collect();
        self.stores_pointers =
            stored.iter().any(|&id| self.provenance.origin(id) != Origin::INTEGER);
    }
}
