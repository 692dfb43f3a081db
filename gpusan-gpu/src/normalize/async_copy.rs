//! Spells out an asynchronous copy as a load and a store, which is one of the ways in which it may run.

use gpusan_ptx::instruction::{Address, Base, Instruction, Operand, Type};
use gpusan_ptx::ir::RegisterId;

use super::marks::PassMark;
use crate::builder::{Builder, at, compute, emit, vector, when};

/// `limit` is how many bytes to read, or a predicate that says to read none. The rest become zero.
pub fn spell_out(
    code: &mut Builder,
    to: Address,
    from: Address,
    bytes: u32,
    limit: Option<&Operand>,
) {
    let words = (0..bytes / 4).map(|_| compute!(code, "mov.b32", 0).into());
    let (shape, value) = vector(words.collect(), 32);
    let length = match limit {
        None => compute!(code, "mov.u32", bytes),
        Some(&Operand::Register(id)) if code.function.registers[id].ty == Type::Pred => {
            compute!(code, "selp.u32", 0, bytes, id)
        }
        Some(&Operand::Not(id)) => compute!(code, "selp.u32", bytes, 0, id),
        Some(length) => code.resized(length, 32),
    };
    let is_whole = compute!(code, "setp.ge.u32", length, bytes);
    let load = vec![value.clone(), Operand::Address(from)];
    let load = Instruction::new(&format!("ld.global.cg.{shape}"), load);
    code.push(Instruction { guard: limit.map(|_| when(is_whole)), ..load });
    code.push(PassMark::InFlight.on(&format!("st.shared.{shape}"), [Operand::Address(to), value]));
    if limit.is_some() {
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
