//! Turns recursion into loops.
//!
//! A recursive call saves the registers that it would clobber on a stack in local memory, and branches
//! to the start of its callee's inlined copy. The end of that copy branches back. A frame that is
//! in use across such a call becomes a stack of frames.

use std::collections::{BTreeMap, HashMap};

use gpusan_core::omission::Obstacle;
use gpusan_ptx::instruction::{Instruction, Operand, Space, Type};
use gpusan_ptx::ir::{Function, LabelId, Module, RegisterId, Statement, Symbol, VariableId};

use super::liveness::{Liveness, RegisterSet};
use super::marks::PassMark;
use crate::builder::{Builder, SourcePosition, at, bytes_variable, compute, emit, symbol, when};

/// The labels round an inlined copy of a function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct InlinedBody {
    pub entry: LabelId,
    pub end: LabelId,
}

/// The arguments are passed between `save` and `jump`, and the results between that and `restore`.
pub struct RecursiveCall {
    pub body: InlinedBody,
    pub save: LabelId,
    pub jump: LabelId,
    pub restore: LabelId,
    /// The frames and arguments of the callee and of the functions between it and the call. Most
    /// arguments have since become registers.
    pub frames: Vec<VariableId>,
    pub position: SourcePosition,
}

/// The least that lies between the frames of a stack, where an overrun is seen.
const FRAME_GAP: u64 = 32;

/// The shape of a stack of frames.
#[derive(Clone, Copy)]
pub struct FrameShape {
    pub size: u64,
    pub step: u64,
}

impl FrameShape {
    /// An offset in the stack as one from the start of the nearest frame.
    pub fn offset_in_frame(self, offset: i64) -> i64 {
        let half_gap = (self.step - self.size) as i64 / 2;
        offset.wrapping_add(half_gap).rem_euclid(self.step as i64) - half_gap
    }
}

/// A variable that is used as a stack.
#[derive(Clone, Copy)]
struct LocalStack {
    variable: VariableId,
    /// The offset of its top.
    top: RegisterId,
    /// For frames, the room that each takes.
    step: u64,
    capacity: u64,
}

#[derive(Default)]
pub struct Stacks {
    pub registers: Option<VariableId>,
    frames: BTreeMap<VariableId, LocalStack>,
    pub shapes: HashMap<VariableId, FrameShape>,
}

/// The stack holds more than the program's own would, since it packs registers less well.
pub fn stack_capacity(stack_bytes: u64) -> u64 {
    (2 * stack_bytes + 2048).min(128 << 10)
}

struct StackBuilder {
    code: Builder,
    registers: LocalStack,
    frames: BTreeMap<VariableId, LocalStack>,
    shapes: HashMap<VariableId, FrameShape>,
}

/// `stack_bytes` is the limit under which the original would run.
pub fn make_loops(
    module: &mut Module,
    kernel: Function,
    calls: &[RecursiveCall],
    stack_bytes: u64,
) -> Result<(Function, Stacks), Obstacle> {
    if calls.is_empty() {
        return Ok((kernel, Stacks::default()));
    }
    let (mut code, _) = Builder::replacing(kernel.clone());
    // For each body, the number of the call that its end returns to, or 0 for none.
    let mut callers = BTreeMap::new();
    for call in calls {
        callers.entry(call.body).or_insert_with(|| compute!(code, "mov.u32", 0));
    }
    let clobbered = clobbered_registers(&kernel, calls, &callers)?;
    let mut builder = StackBuilder::new(module, code, calls, stack_bytes);
    let returns: Vec<_> = calls.iter().map(|_| builder.code.label()).collect();
    let numbered = || calls.iter().zip(1u32..).zip(returns.iter().zip(&clobbered));
    for statement in kernel.body.into_iter().flatten() {
        let Statement::Label(label) = statement else {
            builder.code.statements.push(statement);
            continue;
        };
        if let Some((_, &caller)) = callers.iter().find(|(body, _)| body.entry == label) {
            emit!(builder.code, "mov.u32", caller, 0);
        }
        builder.code.put(label);
        for ((call, number), (&back, clobbered)) in numbered() {
            let (code, caller) = (&mut builder.code, callers[&call.body]);
            code.position = call.position;
            if label == call.save {
                builder.save(call, clobbered);
            } else if label == call.jump {
                emit!(code, "mov.u32", caller, number);
                code.branch(None, call.body.entry);
                code.put(back);
            } else if label == call.restore {
                builder.restore(call, clobbered);
            } else if label == call.body.end {
                let is_caller = compute!(code, "setp.eq.u32", caller, number);
                code.branch(Some(when(is_caller)), back);
            }
        }
    }
    let StackBuilder { code, registers, frames, shapes } = builder;
    Ok((code.finish(), Stacks { registers: Some(registers.variable), frames, shapes }))
}

/// For each call, the registers that it may change and that are needed after it, widest first.
fn clobbered_registers(
    kernel: &Function,
    calls: &[RecursiveCall],
    callers: &BTreeMap<InlinedBody, RegisterId>,
) -> Result<Vec<Vec<RegisterId>>, Obstacle> {
    let (body, liveness) = (kernel.body.as_deref().unwrap_or_default(), Liveness::of(kernel));
    let label = |(index, statement): (usize, &Statement)| match *statement {
        Statement::Label(label) => Some((label, index)),
        _ => None,
    };
    let positions: HashMap<_, _> = body.iter().enumerate().filter_map(label).collect();
    let written = |from: LabelId, to: LabelId| -> RegisterSet {
        let written = |statement: &Statement| match statement {
            Statement::Instruction(instruction) => instruction.written(),
            _ => Vec::new(),
        };
        body[positions[&from]..positions[&to]].iter().flat_map(written).collect()
    };
    let clobbered = |call: &RecursiveCall| {
        let here = positions[&call.restore];
        let changed = &written(call.body.entry, call.body.end) - &written(call.jump, call.restore);
        let mut clobbered = Vec::from_iter(&liveness.before(here) & &changed);
        if clobbered.iter().any(|&id| !matches!(kernel.registers[id].ty.bits(), 1 | 16..=64)) {
            return Err(Obstacle::OddRegisterInRecursion);
        }
        clobbered.sort_by_key(|&id| kernel.registers[id].ty.bits() < 64);
        let is_round =
            |body: &InlinedBody| (positions[&body.entry]..positions[&body.end]).contains(&here);
        clobbered.extend(callers.iter().filter(|(body, _)| is_round(body)).map(|(_, &id)| id));
        Ok(clobbered)
    };
    calls.iter().map(clobbered).collect()
}

impl StackBuilder {
    fn new(
        module: &mut Module,
        mut code: Builder,
        calls: &[RecursiveCall],
        stack_bytes: u64,
    ) -> Self {
        let capacity = stack_capacity(stack_bytes);
        let stack = bytes_variable("gpusan_stack", Space::Local, Some(capacity));
        let variable = module.variables.push(stack);
        code.function.variables.push(variable);
        let registers =
            LocalStack { variable, top: compute!(code, "mov.u64", 0), step: 0, capacity };
        let (mut frames, mut shapes) = (BTreeMap::new(), HashMap::new());
        for &variable in calls.iter().flat_map(|call| &call.frames) {
            if module.variables[variable].space != Space::Local {
                continue;
            }
            frames.entry(variable).or_insert_with(|| {
                let own = &mut module.variables[variable];
                let size = own.size.unwrap_or(0);
                let step = (size + FRAME_GAP).next_multiple_of(own.alignment.max(4).into());
                let capacity = (capacity / 2 / size.max(FRAME_GAP) + 2) * step;
                own.size = Some(capacity);
                shapes.insert(variable, FrameShape { size, step });
                LocalStack { variable, top: compute!(code, "mov.u64", 0), step, capacity }
            });
        }
        Self { code, registers, frames, shapes }
    }

    /// The stacks that a call uses, each with its step.
    fn stacks(&self, call: &RecursiveCall, clobbered: &[RegisterId]) -> Vec<LocalStack> {
        let bytes: u64 =
            clobbered.iter().map(|&id| u64::from(self.code.bits(id).max(32) / 8)).sum();
        let registers = LocalStack { step: bytes.next_multiple_of(8), ..self.registers };
        let frames = self.frames.iter().filter(|(variable, _)| call.frames.contains(variable));
        frames.map(|(_, &stack)| stack).chain([registers]).collect()
    }

    /// Each register with its place at the top of the stack, and the bits that it has there.
    fn slots(&mut self, clobbered: &[RegisterId]) -> Vec<(RegisterId, Operand, u32)> {
        let start = compute!(self.code, "mov.u64", symbol(self.registers.variable));
        let (top, mut offset) = (compute!(self.code, "add.u64", start, self.registers.top), 0);
        let slot = |&id: &RegisterId| {
            let (place, bits) = (at(top, offset), self.code.bits(id).max(32));
            offset += i64::from(bits / 8);
            (id, place, bits)
        };
        clobbered.iter().map(slot).collect()
    }

    fn save(&mut self, call: &RecursiveCall, clobbered: &[RegisterId]) {
        let stacks = self.stacks(call, clobbered);
        for LocalStack { top, step, capacity, .. } in &stacks {
            let is_full =
                compute!(self.code, "setp.gt.u64", *top, capacity.saturating_sub(2 * step));
            self.code
                .push(Instruction { guard: Some(when(is_full)), ..PassMark::TooDeep.with([]) });
        }
        for (id, place, bits) in self.slots(clobbered) {
            let value = match self.code.bits(id) {
                1 => compute!(self.code, "selp.b32", -1, 0, id),
                _ => self.code.resized(&id.into(), bits),
            };
            emit!(self.code, "st.local.b{bits}", place, value);
        }
        for LocalStack { top, step, .. } in stacks {
            emit!(self.code, "add.u64", top, top, step);
        }
    }

    fn restore(&mut self, call: &RecursiveCall, clobbered: &[RegisterId]) {
        for LocalStack { top, step, .. } in self.stacks(call, clobbered) {
            emit!(self.code, "sub.u64", top, top, step);
        }
        for (id, place, bits) in self.slots(clobbered) {
            let value = compute!(self.code, "ld.local.b{bits}", place);
            match self.code.bits(id) {
                1 => emit!(self.code, "setp.ne.b32", id, value, 0),
                own => {
                    let value = self.code.resized(&value.into(), own);
                    emit!(self.code, "mov.b{own}", id, value);
                }
            }
        }
    }
}

impl Stacks {
    /// Points each use of a frame at the top of its stack. Addresses must be based on registers by now.
    pub fn move_frames(&self, kernel: Function) -> Function {
        Builder::expand(kernel, |code, instruction| match self.top(&instruction) {
            Some(top) => move_frame(code, instruction, top),
            None => code.push(instruction),
        })
    }

    fn top(&self, instruction: &Instruction) -> Option<RegisterId> {
        instruction.operands.iter().find_map(|operand| match operand {
            Operand::Symbol(Symbol::Variable(id), _) => Some(self.frames.get(id)?.top),
            _ => None,
        })
    }
}

fn move_frame(code: &mut Builder, mut instruction: Instruction, top: RegisterId) {
    let Some(&address) = instruction.written().first() else {
        instruction.operands.push(top.into());
        return code.push(instruction);
    };
    let (guard, bits) = (instruction.guard, code.bits(address));
    let base = code.register(if bits == 64 { Type::U64 } else { Type::U32 });
    instruction.operands[0] = base.into();
    code.push(instruction);
    let operands = vec![address.into(), base.into(), code.resized(&top.into(), bits).into()];
    code.push(Instruction { guard, ..Instruction::new(&format!("add.u{bits}"), operands) });
}
