//! Turns the variables that carried the arguments of inlined calls into registers.
//!
//! One whose address is taken, or that is read in other pieces than it was written in, becomes a
//! local variable.

use std::collections::{BTreeMap, HashMap, HashSet};

use gpusan_ptx::instruction::{Base, Instruction, Opcode, Operand, Space, Type};
use gpusan_ptx::ir::{Function, Module, RegisterId, Statement, Symbol, VariableId};

use super::inline::replace_space;
use crate::code::{Code, emit};

/// A load or store of a parameter variable.
struct Transfer<'a> {
    variable: VariableId,
    ty: Type,
    offset: i64,
    values: &'a [Operand],
}

impl<'a> Transfer<'a> {
    fn of(instruction: &'a Instruction) -> Option<Self> {
        let (address, values) = match (instruction.opcode, &instruction.operands[..]) {
            (Opcode::Ld, [values, Operand::Address(address)])
            | (Opcode::St, [Operand::Address(address), values]) => (address, values.elements()),
            _ => return None,
        };
        let (Base::Variable(variable), Some(Space::Param)) = (address.base, instruction.space())
        else {
            return None;
        };
        Some(Self { variable, ty: instruction.types().next()?, offset: address.offset, values })
    }

    /// Each value with its offset.
    fn elements(&self) -> impl Iterator<Item = (i64, &'a Operand)> + use<'a> {
        let (start, step) = (self.offset, i64::from(self.ty.bytes()));
        self.values
            .iter()
            .zip(0..)
            .map(move |(value, index)| (start.wrapping_add(index * step), value))
    }
}

/// The size of each piece that is stored to a variable, by its offset.
type Pieces = BTreeMap<i64, u32>;

/// Whether a piece of this size, or a longer one if `may_be_longer`, is all that overlaps it.
fn fits(pieces: &Pieces, offset: i64, bytes: u32, may_be_longer: bool) -> bool {
    match pieces.range(..offset.saturating_add(bytes.into())).next_back() {
        Some((&start, &own)) if start == offset => own == bytes || (may_be_longer && own > bytes),
        Some((&start, &own)) => start.saturating_add(own.into()) <= offset,
        None => true,
    }
}

/// The pieces of the variables that can be registers, and the variables that cannot.
fn classify(
    module: &Module,
    kernel: &Function,
) -> (HashMap<VariableId, Pieces>, HashSet<VariableId>) {
    let is_argument = |&&id: &&VariableId| module.variables[id].space == Space::Param;
    let arguments = kernel.variables.iter().filter(is_argument);
    let mut pieces: HashMap<_, _> = arguments.map(|&id| (id, Pieces::new())).collect();
    let mut in_memory = HashSet::new();
    for loads in [false, true] {
        for (_, instruction) in kernel.instructions() {
            let Some(transfer) = Transfer::of(instruction) else {
                for operand in instruction.operands.iter().flat_map(Operand::elements) {
                    let &Operand::Symbol(Symbol::Variable(id), _) = operand else { continue };
                    if pieces.remove(&id).is_some() {
                        in_memory.insert(id);
                    }
                }
                continue;
            };
            let own = pieces.get_mut(&transfer.variable);
            let Some(own) = own.filter(|_| loads == (instruction.opcode == Opcode::Ld)) else {
                continue;
            };
            for (offset, _) in transfer.elements() {
                if !fits(own, offset, transfer.ty.bytes(), loads) || transfer.ty == Type::B128 {
                    in_memory.insert(transfer.variable);
                } else if !loads {
                    own.insert(offset, transfer.ty.bytes());
                }
            }
        }
    }
    pieces.retain(|id, _| !in_memory.contains(id));
    (pieces, in_memory)
}

pub fn promote(module: &mut Module, kernel: Function) -> Function {
    let (pieces, in_memory) = classify(module, &kernel);
    in_memory.iter().for_each(|&id| module.variables[id].space = Space::Local);
    let (mut code, body) = Code::replacing(kernel);
    code.function.variables.retain(|id| !pieces.contains_key(id));
    let mut registers = HashMap::new();
    for statement in body {
        let Statement::Instruction(mut instruction) = statement else {
            code.statements.push(statement);
            continue;
        };
        match Transfer::of(&instruction) {
            Some(transfer) if let Some(own) = pieces.get(&transfer.variable) => {
                code.place = (instruction.location, instruction.ptx_line);
                let end = code.open(instruction.guard);
                for (offset, value) in transfer.elements() {
                    let bytes = own.get(&offset).copied().unwrap_or(transfer.ty.bytes());
                    let piece =
                        *registers.entry((transfer.variable, offset)).or_insert_with(|| {
                            code.register(if bytes == 8 { Type::B64 } else { Type::B32 })
                        });
                    move_piece(&mut code, instruction.opcode, transfer.ty, piece, value);
                }
                code.close(end);
            }
            transfer => {
                if transfer.is_some_and(|transfer| in_memory.contains(&transfer.variable)) {
                    replace_space(&mut instruction, Space::Param, Space::Local);
                }
                code.statements.push(Statement::Instruction(instruction));
            }
        }
    }
    code.finish()
}

fn move_piece(code: &mut Code, opcode: Opcode, ty: Type, piece: RegisterId, value: &Operand) {
    match (opcode, value) {
        (Opcode::Ld, &Operand::Register(to)) => code.assign(to, piece, ty),
        (Opcode::Ld, _) => {}
        (_, value) => {
            let bits = code.bits(piece);
            emit!(code, &format!("mov.b{bits}"), piece, code.stored(value, ty, bits));
        }
    }
}
