//! Spells out an asynchronous copy as a load and a store, which is one of the ways in which it may run.

use gpusan_ptx::instruction::{Base, Instruction, Opcode, Operand, Type};
use gpusan_ptx::ir::RegisterId;

use super::marks::IN_FLIGHT;
use crate::code::{Code, at, compute, emit, when};

/// A `cp.async` of up to 16 bytes.
pub struct AsyncCopy {
    to: (RegisterId, i64),
    from: (RegisterId, i64),
    bytes: i64,
    /// How many bytes to read, or a predicate that says to read none. The rest become zero.
    limit: Option<Operand>,
}

impl AsyncCopy {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        let is_plain =
            instruction.opcode == Opcode::Cp && (instruction.has("ca") || instruction.has("cg"));
        let operands = if is_plain { &instruction.operands[..] } else { &[] };
        let &[
            Operand::Address(to),
            Operand::Address(from),
            Operand::Integer(bytes @ (4 | 8 | 16)),
            ref rest @ ..,
        ] = operands
        else {
            return None;
        };
        let (Base::Register(to_base), Base::Register(from_base)) = (to.base, from.base) else {
            return None;
        };
        let has_limit = rest.len() > usize::from(instruction.has("L2::cache_hint"));
        let limit = has_limit.then(|| rest[0].clone());
        Some(Self { to: (to_base, to.offset), from: (from_base, from.offset), bytes, limit })
    }

    pub fn emit(&self, code: &mut Code, original: &Instruction) {
        let end = code.open(original.guard);
        let words: Vec<_> = (0..self.bytes / 4).map(|_| compute!(code, "mov.b32", 0)).collect();
        let (shape, value) = match words[..] {
            [word] => ("b32".to_owned(), word.into()),
            _ => (
                format!("v{}.b32", words.len()),
                Operand::Vector(words.iter().map(|&w| w.into()).collect()),
            ),
        };
        let length = match &self.limit {
            None => compute!(code, "mov.u32", self.bytes),
            Some(Operand::Register(id)) if code.function.registers[*id].ty == Type::Pred => {
                compute!(code, "selp.u32", 0, self.bytes, *id)
            }
            Some(Operand::Not(id)) => compute!(code, "selp.u32", self.bytes, 0, *id),
            Some(length) => code.resized(length, 32),
        };
        let is_whole = compute!(code, "setp.ge.u32", length, self.bytes);
        let load = vec![value.clone(), at(self.from.0, self.from.1)];
        let guard = self.limit.is_some().then_some(when(is_whole));
        code.push(Instruction {
            guard,
            ..Instruction::new(&format!("ld.global.cg.{shape}"), load)
        });
        emit!(code, &format!("st.{IN_FLIGHT}.shared.{shape}"), at(self.to.0, self.to.1), value);
        if self.limit.is_some() {
            let part = compute!(code, "selp.u32", 0, length, is_whole);
            self.copy_bytes(code, part);
        }
        code.close(end);
    }

    fn copy_bytes(&self, code: &mut Code, left: RegisterId) {
        let (again, done) = (code.label(), code.label());
        code.put(again);
        let is_done = compute!(code, "setp.eq.u32", left, 0);
        code.branch(Some(when(is_done)), done);
        emit!(code, "sub.u32", left, left, 1);
        let [to, from] = [self.to, self.from].map(|(base, offset)| {
            let bits = code.bits(base);
            let index = code.resized(&left.into(), bits);
            at(compute!(code, &format!("add.u{bits}"), base, index), offset)
        });
        emit!(
            code,
            &format!("st.{IN_FLIGHT}.shared.u8"),
            to,
            compute!(code, "ld.global.cg.u8", from)
        );
        code.branch(None, again);
        code.put(done);
    }
}
