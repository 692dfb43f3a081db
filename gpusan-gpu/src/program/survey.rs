//! Notes what a program does that the host must know before it launches it.

use std::collections::{HashMap, HashSet};

use gpusan_core::fault::AccessMode;
use gpusan_ptx::idioms::callee;
use gpusan_ptx::instruction::{Base, Opcode, Operand, Space};
use gpusan_ptx::ir::{Statement, Symbol, VariableId};
use gpusan_ptx::provenance::{Origin, Provenance, Root};

use super::access::{self, Strength, Unmodelled};
use super::{Program, Usage};

impl Program {
    pub(super) fn survey<'a>(&mut self, initial_bytes: impl Fn(VariableId) -> Option<&'a [u8]>) {
        let mut usages: HashMap<&Origin, Usage> = HashMap::new();
        let mut stored = HashSet::new();
        let body = self.kernel.body.as_deref().unwrap_or_default();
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
            let called = callee(instruction).map(|id| &*self.module.functions[id].name);
            if called == Some("__assertfail") {
                let message =
                    first_argument(body, index, &self.provenance).and_then(&initial_bytes);
                let text = message.and_then(|bytes| bytes.split(|&byte| byte == 0).next());
                self.assertions
                    .insert(index, text.map(|text| String::from_utf8_lossy(text).into()));
            }
            self.allocates |= called == Some("malloc");
            self.is_open |= instruction.opcode == Opcode::Alloca
                || (instruction.opcode == Opcode::Cvta
                    && instruction.space() == Some(Space::Param));
            // Other blocks of a cluster may write to this one's shared memory.
            if instruction.has("mapa") {
                self.unmodelled.insert(instruction.mnemonic());
                (self.is_open, self.writes_unseen) = (true, true);
            }
        }
        self.usages = usages.into_iter().map(|(origin, usage)| (origin.clone(), usage)).collect();
        self.stores_pointers =
            stored.iter().any(|&id| self.provenance.origin(id) != Origin::INTEGER);
    }
}

/// The variable that the first argument of a call points to.
fn first_argument(body: &[Statement], call: usize, provenance: &Provenance) -> Option<VariableId> {
    let mut backwards = body[..=call].iter().rev().filter_map(|statement| match statement {
        Statement::Instruction(instruction) => Some(&instruction.operands[..]),
        _ => None,
    });
    let value = match *backwards.next()?.last()?.elements().first()? {
        Operand::Symbol(Symbol::Variable(argument), _) => {
            backwards.find_map(|operands| match *operands {
                [Operand::Address(to), Operand::Register(value)]
                    if to.base == Base::Variable(argument) =>
                {
                    Some(value)
                }
                _ => None,
            })?
        }
        Operand::Register(value) => value,
        _ => return None,
    };
    match provenance.origin(value) {
        Origin::Fixed(roots) if let [Root::Variable(variable)] = roots[..] => Some(variable),
        _ => None,
    }
}
