//! Gives a function's registers their slots.
//!
//! Most PTX registers live for a few instructions of one basic block. Those share slots, which
//! keeps a warp's rows in the cache.

use std::collections::HashMap;

use cranelift_entity::SecondaryMap;
use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::instruction::{Instruction, Type};
use gpusan_ptx::ir::{Function, Parameter, RegisterId, Statement};

use super::ProgramBuilder;
use super::order::StatementOrder;
use crate::program::{Value, Width};

#[derive(Clone, Copy, Default, PartialEq)]
enum Life {
    #[default]
    Unused,
    /// Written before it is read, and last named by this statement of the same block.
    Brief {
        block: usize,
        last: usize,
    },
    Lasting,
}

#[derive(Clone, Copy, Default)]
struct RegisterUse {
    life: Life,
    writes: u32,
    is_read: bool,
    value: Option<Value>,
    is_alias: bool,
}

pub struct Slots {
    usage: SecondaryMap<RegisterId, RegisterUse>,
    free: HashMap<Width, Vec<Value>>,
    /// Slots that the current statement holds for itself.
    temporaries: Vec<Value>,
    /// Every slot that the function writes.
    pub all: Vec<Value>,
}

fn sources(instruction: &Instruction) -> impl Iterator<Item = RegisterId> {
    instruction.read().into_iter().chain(instruction.guard.map(|guard| guard.predicate))
}

impl Slots {
    pub fn new(function: &Function, flow: &Flow, order: &StatementOrder) -> Self {
        let mut usage = SecondaryMap::<RegisterId, RegisterUse>::new();
        for parameter in function.parameters.iter().chain(&function.results) {
            if let Parameter::Register(id) = *parameter {
                usage[id] = RegisterUse {
                    life: Life::Lasting,
                    writes: 2,
                    is_read: true,
                    ..RegisterUse::default()
                };
            }
        }
        let body = function.body.as_deref().unwrap_or_default();
        for (block, position) in
            flow.blocks.iter().zip(0..).flat_map(|(b, n)| b.statements.clone().map(move |s| (n, s)))
        {
            let index = order.statements[position];
            let Statement::Instruction(instruction) = &body[index] else { continue };
            let mention = |usage: &mut RegisterUse, defines: bool| {
                usage.life = match usage.life {
                    Life::Unused if defines => Life::Brief { block, last: index },
                    Life::Brief { block: own, .. } if own == block => {
                        Life::Brief { block, last: index }
                    }
                    _ => Life::Lasting,
                }
            };
            for id in sources(instruction) {
                usage[id].is_read = true;
                mention(&mut usage[id], false);
            }
            for id in instruction.written() {
                usage[id].writes += 1;
                mention(&mut usage[id], instruction.guard.is_none());
            }
        }
        Self { usage, free: HashMap::new(), temporaries: Vec::new(), all: Vec::new() }
    }

    /// Keeps a register's value after the last statement that names it.
    pub fn keep(&mut self, id: RegisterId) {
        self.usage[id].life = Life::Lasting;
    }

    pub fn fresh(&mut self, builder: &mut ProgramBuilder, width: Width) -> Value {
        let value = builder.register(width);
        self.all.push(value);
        value
    }

    fn reused(&mut self, builder: &mut ProgramBuilder, width: Width) -> Value {
        self.free.entry(width).or_default().pop().unwrap_or_else(|| self.fresh(builder, width))
    }

    /// A slot that is free again after the current statement.
    pub fn temporary(&mut self, builder: &mut ProgramBuilder, width: Width) -> Value {
        let value = self.reused(builder, width);
        self.temporaries.push(value);
        value
    }

    /// A register's slot. The high half of a 128-bit one follows its low half.
    pub fn of(&mut self, builder: &mut ProgramBuilder, id: RegisterId, ty: Type) -> Value {
        if let Some(value) = self.usage[id].value {
            return value;
        }
        if ty == Type::B128 {
            self.usage[id].life = Life::Lasting;
        }
        let value = match self.usage[id].life {
            Life::Brief { .. } => self.reused(builder, Width::of(ty)),
            _ => self.fresh(builder, Width::of(ty)),
        };
        if ty == Type::B128 {
            self.fresh(builder, Width::Wide);
        }
        *self.usage[id].value.insert(value)
    }

    /// Makes a register that is written only once an alias of a constant, so it needs no slot.
    pub fn try_alias(&mut self, id: RegisterId, value: Value) -> bool {
        let usage = &mut self.usage[id];
        let possible = usage.writes == 1 && usage.value.is_none();
        if possible {
            *usage =
                RegisterUse { life: Life::Lasting, value: Some(value), is_alias: true, ..*usage };
        }
        possible
    }

    pub fn is_read(&self, id: RegisterId) -> bool {
        self.usage[id].is_read
    }

    /// The slot of a register that carries a changing value between blocks.
    pub fn lasting(&self, id: RegisterId) -> Option<Value> {
        let usage = self.usage[id];
        usage.value.filter(|_| usage.life == Life::Lasting && !usage.is_alias)
    }

    /// Frees what is dead after a statement.
    pub fn finish(
        &mut self,
        builder: &mut ProgramBuilder,
        index: usize,
        instruction: &Instruction,
    ) {
        for id in sources(instruction).chain(instruction.written()) {
            if matches!(self.usage[id].life, Life::Brief { last, .. } if last == index) {
                self.temporaries.extend(self.usage[id].value.take());
            }
        }
        for value in self.temporaries.drain(..) {
            builder.program.deaths.push((builder.pc(), value.slot));
            self.free.entry(value.width).or_default().push(value);
        }
    }
}
