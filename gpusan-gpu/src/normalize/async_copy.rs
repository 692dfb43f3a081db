//! Spells out an asynchronous copy as a load and a store, which is one of the ways in which it may run.

use std::collections::HashMap;

use gpusan_ptx::instruction::{Address, Base, Guard, Instruction, Opcode, Operand, Type};
use gpusan_ptx::ir::{Function, RegisterId};

use super::marks::PassMark;
use crate::builder::{Builder, at, compute, emit, vector, when};

/// For the registers that only ever hold constants, the bits that those have between them.
pub struct ConstantBits(HashMap<RegisterId, Option<i64>>);

impl ConstantBits {
    pub fn of(kernel: &Function) -> Self {
        let mut known = Self(HashMap::new());
        for (_, instruction) in kernel.instructions() {
            let bits = match (instruction.opcode, &instruction.operands[..]) {
                (Opcode::Mov, &[Operand::Register(_), Operand::Integer(a)]) => Some(a),
                (Opcode::Selp, &[_, Operand::Integer(a), Operand::Integer(b), _]) => Some(a | b),
                _ => None,
            };
            for register in instruction.written() {
                let all = known.0.entry(register).or_insert(Some(0));
                *all = all.zip(bits).map(|(old, new)| old | new);
            }
        }
        known
    }

    /// Whether a copy with this limit reads all of its bytes or none.
    fn is_all_or_none(&self, limit: &Operand, bytes: u32) -> bool {
        let bits = match *limit {
            Operand::Integer(length) => Some(length),
            Operand::Register(id) => self.0.get(&id).copied().flatten(),
            _ => None,
        };
        bits.is_some_and(|bits| bits & (i64::from(bytes) - 1) == 0)
    }
}

/// `limit` is how many bytes to read, or a predicate that says to read none. The rest become zero.
pub fn spell_out(
    code: &mut Builder,
    guard: Option<Guard>,
    [to, from]: [Address; 2],
    bytes: u32,
    limit: Option<&Operand>,
    constants: &ConstantBits,
) {
    let words = (0..bytes / 4).map(|_| compute!(code, "mov.b32", 0).into());
    let (shape, value) = vector(words.collect(), 32);
    let (mut length, is_all_or_none) = match limit {
        None => (compute!(code, "mov.u32", bytes), true),
        Some(&Operand::Register(id)) if code.function.registers[id].ty == Type::Pred => {
            (compute!(code, "selp.u32", 0, bytes, id), true)
        }
        Some(&Operand::Not(id)) => (compute!(code, "selp.u32", bytes, 0, id), true),
        Some(length) => (code.resized(length, 32), constants.is_all_or_none(length, bytes)),
    };
    length = match guard {
        Some(Guard { predicate, negated: false }) => {
            compute!(code, "selp.u32", length, 0, predicate)
        }
        Some(Guard { predicate, negated: true }) => {
            compute!(code, "selp.u32", 0, length, predicate)
        }
        None => length,
    };
    let is_whole = compute!(code, "setp.ge.u32", length, bytes);
    let mnemonic = format!("ld.global.cg.{shape}");
    let load = PassMark::CopySource.on(&mnemonic, [value.clone(), Operand::Address(from)]);
    let mark = if is_all_or_none { load.mark } else { 0 };
    code.push(Instruction { guard: limit.map(|_| when(is_whole)).or(guard), mark, ..load });
    let store = PassMark::InFlight.on(&format!("st.shared.{shape}"), [Operand::Address(to), value]);
    code.push(Instruction { guard, ..store });
    if !is_all_or_none {
        let part = compute!(code, "selp.u32", 0, length, is_whole);
        copy_bytes(code, [to, from], part);
    }
}

fn copy_bytes(code: &mut Builder, addresses: [Address; 2], left: RegisterId) {
    let (again, done) = (code.label(), code.label());
    code.put(again);
    let is_done = compute!(code, "setp.eq.u32", left, 0);
    code.branch(Some(when(is_done)), done);
    emit!(code, "sub.u32", left, left, 1);
    let [to, from] = addresses.map(|address| {
        let Base::Register(base) = address.base else { return Operand::Address(address) };
        let bits = code.bits(base);
        at(compute!(code, "add.u{bits}", base, code.resized(&left.into(), bits)), address.offset)
    });
    let byte = compute!(code, "ld.global.cg.u8", from);
    code.push(PassMark::InFlight.on("st.shared.u8", [to, byte.into()]));
    code.branch(None, again);
    code.put(done);
}
