//! Rewrites a flat kernel with fewer forms of instruction, so that the checks meet only those.
//!
//! - Constant memory is read as global memory, since the variables stay in the original module.
//! - Every address but a parameter's has a register as its base.
//! - An asynchronous copy is a load and a store, which is one of the ways in which it may run.
//! - `ldmatrix` comes with a plain load of each row, for the checks to see and the compiler to drop.
//! - Warp-level calls have a mask.
//! - A branch to a `ret` is a `ret`, so that what the checks add there makes no thread wait to exit.

use std::collections::HashSet;

use gpusan_ptx::instruction::{Base, Instruction, Modifier, Opcode, Operand, Space, Type};
use gpusan_ptx::ir::{Function, LabelId, Module, RegisterId, Statement, Symbol};

use super::inline::replace_space;
use crate::code::{Code, at, compute, emit, when};

pub fn simplify(module: &mut Module, kernel: Function) -> Function {
    for variable in module.variables.values_mut().filter(|own| own.space == Space::Const) {
        variable.space = Space::Global;
    }
    let (mut code, body) = Code::replacing(kernel);
    let exits = labels_of_returns(&body);
    for statement in body {
        let Statement::Instruction(mut instruction) = statement else {
            code.statements.push(statement);
            continue;
        };
        code.place = (instruction.location, instruction.ptx_line);
        if let (Opcode::Bra, [Operand::Label(target)]) =
            (instruction.opcode, &instruction.operands[..])
            && exits.contains(target)
        {
            (instruction.opcode, instruction.modifiers, instruction.operands) =
                (Opcode::Ret, vec![], vec![]);
        }
        replace_space(&mut instruction, Space::Const, Space::Global);
        base_on_registers(&mut code, module, &mut instruction);
        if matches!(instruction.opcode, Opcode::Shfl | Opcode::Vote) && !instruction.has("sync") {
            instruction.modifiers.insert(0, Modifier::Word("sync".into()));
            instruction.operands.push(compute!(code, "activemask.b32").into());
        }
        if instruction.opcode == Opcode::Ldmatrix {
            load_rows(&mut code, &instruction);
        }
        match AsyncCopy::of(&instruction) {
            Some(copy) => copy.emit(&mut code, &instruction),
            None => code.statements.push(Statement::Instruction(instruction)),
        }
    }
    code.finish()
}

fn labels_of_returns(body: &[Statement]) -> HashSet<LabelId> {
    let (mut labels, mut returns) = (HashSet::new(), false);
    for statement in body.iter().rev() {
        match statement {
            Statement::Instruction(next) => {
                returns = next.opcode == Opcode::Ret && next.guard.is_none()
            }
            Statement::Label(label) => labels.extend(returns.then_some(label)),
            Statement::Pragma(_) => {}
        }
    }
    labels
}

fn base_on_registers(code: &mut Code, module: &Module, instruction: &mut Instruction) {
    let is_generic = instruction.space().is_none();
    for operand in &mut instruction.operands {
        let Operand::Address(address) = operand else { continue };
        let base = match address.base {
            Base::Register(_) => continue,
            Base::Absolute => compute!(code, "mov.u64", 0),
            Base::Variable(id) => {
                let symbol = Operand::Symbol(Symbol::Variable(id), 0);
                match module.variables[id].space {
                    Space::Param => continue,
                    space if is_generic => {
                        compute!(code, &format!("cvta.{}.u64", space.word()), symbol)
                    }
                    Space::Shared => compute!(code, "mov.u32", symbol),
                    _ => compute!(code, "mov.u64", symbol),
                }
            }
        };
        address.base = Base::Register(base);
    }
}

/// Each of the first lanes names a row of 16 bytes, which the whole warp reads as one.
fn load_rows(code: &mut Code, load: &Instruction) {
    let Some(row) = load.operands.get(1) else { return };
    let matrices =
        [("x4", 4), ("x2", 2)].iter().find(|(word, _)| load.has(word)).map_or(1, |own| own.1);
    let end = code.open(load.guard);
    let lane = compute!(code, "mov.u32", Operand::Special("laneid".into()));
    let guard = Some(when(compute!(code, "setp.lt.u32", lane, 8 * matrices)));
    let words = Operand::Vector((0..4).map(|_| code.register(Type::B32).into()).collect());
    let mnemonic = if load.space().is_some() { "ld.shared.v4.b32" } else { "ld.v4.b32" };
    emit!(code, "bar.warp.sync", -1);
    code.push(Instruction { guard, ..Instruction::new(mnemonic, vec![words, row.clone()]) });
    emit!(code, "bar.warp.sync", -1);
    code.close(end);
}

/// A `cp.async` of up to 16 bytes.
struct AsyncCopy {
    to: (RegisterId, i64),
    from: (RegisterId, i64),
    bytes: i64,
    /// How many bytes to read, or a predicate that says to read none. The rest become zero.
    limit: Option<Operand>,
}

impl AsyncCopy {
    fn of(instruction: &Instruction) -> Option<Self> {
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

    fn emit(&self, code: &mut Code, original: &Instruction) {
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
        emit!(code, &format!("st.shared.{shape}"), at(self.to.0, self.to.1), value);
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
        emit!(code, "st.shared.u8", to, compute!(code, "ld.global.cg.u8", from));
        code.branch(None, again);
        code.put(done);
    }
}
