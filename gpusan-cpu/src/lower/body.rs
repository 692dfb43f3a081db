//! Lowers one function, block by block.

use std::collections::HashMap;
use std::ops::Range;

use gpusan_core::fault::Gap;
use gpusan_ptx::flow::Flow;
use gpusan_ptx::idioms::{Definitions, Idioms, SwapWrappers};
use gpusan_ptx::instruction::{Instruction, Opcode};
use gpusan_ptx::ir::{self, FunctionId, Module, RegisterId, Statement, VariableId};
use gpusan_ptx::provenance::Provenance;
use gpusan_ptx::taint::stored_bits;
use gpusan_ptx::unset::unset_registers;

use super::slots::Slots;
use super::steering::Steering;
use super::{Builder, layout};
use crate::program::{
    Action, FrameLayout, Function, Guard, Op, Pc, Rare, Source, SourceLine, Value, Width,
};
use crate::registers::ALL_LANES;

/// The state of one function's lowering. Methods give `None` for what the engine cannot execute.
pub struct Body<'a> {
    pub builder: &'a mut Builder,
    pub module: &'a Module,
    pub function: &'a ir::Function,
    pub flow: &'a Flow,
    pub provenance: &'a Provenance,
    pub idioms: Idioms,
    pub steering: Steering,
    pub slots: Slots,
    pub frame: FrameLayout,
    pub frame_variables: HashMap<VariableId, Range<u32>>,
    pub kernel_parameters: HashMap<VariableId, Range<u64>>,
    pub carried_tags: HashMap<RegisterId, Value>,
    pub carry_flag: Option<Value>,
    /// For each register that a scalar store takes, how many of its bits.
    pub stored_bits: HashMap<RegisterId, u32>,
    /// The statement being lowered, and what its operations inherit from it.
    pub statement: usize,
    pub guard: Option<Guard>,
    source: Source,
    /// The last line in the file where the function starts.
    own_line: Option<ir::LocationId>,
}

pub fn lower(builder: &mut Builder, module: &Module, id: FunctionId, wrappers: &SwapWrappers) {
    let function = &module.functions[id];
    let flow = Flow::of(function);
    let definitions = Definitions::of(function);
    let (frame, frame_variables) = layout::frame(module, function);
    let entry = builder.pc();
    let mut body = Body {
        builder,
        module,
        function,
        flow: &flow,
        provenance: &Provenance::of(module, id),
        idioms: Idioms::of(function, &flow, &definitions, wrappers),
        steering: Steering::of(module, function, &flow, &definitions),
        slots: Slots::new(function, &flow),
        frame,
        frame_variables,
        kernel_parameters: module
            .parameter_layout(id)
            .into_iter()
            .filter(|_| function.is_kernel)
            .collect(),
        carried_tags: HashMap::new(),
        carry_flag: None,
        stored_bits: stored_bits(function),
        statement: 0,
        guard: None,
        source: Source {
            function: id,
            location: None,
            inlined_near: None,
            statement: 0,
            ptx_line: function.ptx_line,
        },
        own_line: None,
    };
    body.lower_blocks();
    let steering = body.steering.registers.iter().filter_map(|&id| body.slots.lasting(id));
    body.builder.program.steering.extend(steering);
    let lowered = Function { id, entry, frame: body.frame, registers: body.slots.all };
    builder.program.functions.push(lowered);
}

impl Body<'_> {
    /// Whether a loop may depend on the result of the statement being lowered.
    pub fn steers(&self) -> bool {
        let statement = self.function.body.iter().flatten().nth(self.statement);
        !matches!(statement, Some(Statement::Instruction(own)) if !self.steering.depends_on(own))
    }

    pub fn emit(&mut self, action: Action) {
        self.builder.program.ops.push(Op { guard: self.guard, action });
        self.builder.program.sources.push(self.source);
    }

    pub fn emit_rare(&mut self, rare: Rare) {
        self.emit(Action::Rare(Box::new(rare)));
    }

    pub fn temporary(&mut self, width: Width) -> Value {
        self.slots.temporary(self.builder, width)
    }

    pub fn source_line(&self) -> Option<SourceLine> {
        self.source.line()
    }

    /// Branches are emitted with the index of their block, and mended once all are placed.
    fn lower_blocks(&mut self) {
        let (flow, entry) = (self.flow, self.builder.pc());
        let statements = self.function.body.as_deref().unwrap_or_default();
        let mut starts: Vec<Pc> = vec![0; flow.blocks.len()];
        self.receive_register_parameters();
        self.mark_unset_registers();
        for (position, &number) in flow.order.iter().enumerate() {
            starts[number] = self.builder.pc();
            let block = &flow.blocks[number];
            for index in block.statements.clone() {
                if let Statement::Instruction(instruction) = &statements[index] {
                    self.lower_statement(index, instruction);
                    let lines = &mut self.builder.program.lines;
                    if lines.last().is_none_or(|(pc, last)| {
                        (*pc, last.location) != (starts[number], self.source.location)
                    }) {
                        lines.push((starts[number], self.source));
                    }
                }
            }
            self.guard = None;
            if block.falls_through && number + 1 == flow.blocks.len() {
                self.leave();
            } else if block.falls_through && flow.order.get(position + 1) != Some(&(number + 1)) {
                self.emit(Action::Branch(number as Pc + 1));
            }
        }
        for op in &mut self.builder.program.ops[entry as usize..] {
            let targets = match &mut op.action {
                Action::Branch(target) => std::slice::from_mut(target),
                Action::Rare(rare) => match &mut **rare {
                    Rare::Switch { targets, .. } => targets,
                    _ => continue,
                },
                _ => continue,
            };
            targets.iter_mut().for_each(|target| *target = starts[*target as usize]);
        }
    }

    /// An unset variable has no load to blame, so each is marked under the line that first reads it.
    fn mark_unset_registers(&mut self) {
        let statements = self.function.body.as_deref().unwrap_or_default();
        let own = self.source;
        self.function.instructions().find(|(_, first)| self.take_source(first));
        let first_line = self.own_line;
        // An optimiser may hoist a branch on one above the test that makes it harmless.
        let may_steer = !self.module.target.iter().any(|word| word == "debug");
        for (id, reader) in unset_registers(self.function, self.flow) {
            statements[..=reader].iter().rev().any(|statement| {
                matches!(statement, Statement::Instruction(instruction) if self.take_source(instruction))
            });
            let register = self.register(id);
            self.emit_rare(Rare::Unset { register, may_steer });
        }
        (self.source, self.own_line) = (own, first_line);
    }

    /// Moves to an instruction's place, and says whether that is as exact as it can be.
    fn take_source(&mut self, instruction: &Instruction) -> bool {
        self.source.ptx_line = instruction.ptx_line;
        // Line 0 marks code that the compiler made up or merged; the line before is the best guess.
        let has_line = instruction.location.is_some_and(|id| self.module.locations[id].line != 0);
        if let Some(id) = instruction.location.filter(|_| has_line) {
            let (location, locations) = (&self.module.locations[id], &self.module.locations);
            let is_own = self.own_line.is_none_or(|own| locations[own].file == location.file);
            if is_own && location.inlined_at.is_none() {
                self.own_line = Some(id);
            }
            self.source.location = Some(id);
            self.source.inlined_near =
                self.own_line.filter(|_| !is_own && location.inlined_at.is_none());
        }
        has_line || instruction.location.is_none()
    }

    fn lower_statement(&mut self, index: usize, instruction: &Instruction) {
        (self.statement, self.source.statement) = (index, index as u32);
        self.take_source(instruction);
        self.guard = instruction.guard.map(|guard| Guard {
            predicate: self.register(guard.predicate).slot,
            inverted: if guard.negated { ALL_LANES } else { 0 },
        });
        let start = self.builder.pc();
        if self.with_tag_updates(|body| body.lower_instruction(instruction)).is_none() {
            self.builder.program.ops.truncate(start as usize);
            self.builder.program.sources.truncate(start as usize);
            self.builder.sites.retain(|_, site| *site < start);
            self.emit_rare(Rare::Refuse(Gap::Instruction { text: instruction.mnemonic() }));
        }
        self.slots.finish(index, instruction);
    }

    fn lower_instruction(&mut self, instruction: &Instruction) -> Option<()> {
        use Opcode::*;
        match instruction.opcode {
            Mov => self.mov(instruction),
            Cvta => self.convert_address(instruction),
            Isspacep => self.test_space(instruction),
            Ld | Ldu => self.load(instruction),
            St => self.store(instruction),
            Atom | Red => self.atomic(instruction),
            Cp => self.copy_async(instruction),
            Mbarrier => self.mbarrier(instruction),
            Bar | Barrier => self.barrier(instruction),
            Shfl | Vote | Match | Redux | Elect => self.collective(instruction),
            Mma | Wmma | Ldmatrix | Stmatrix | Movmatrix => self.matrix(instruction),
            Fence | Membar => self.fence(instruction),
            Bra | Brx | Call | Ret | Exit | Trap | Brkpt | Nanosleep | Activemask => {
                self.control(instruction)
            }
            // Hints to caches and profilers. Launches never overlap, which is all that the last asks.
            Prefetch | Prefetchu | Applypriority | Createpolicy | Discard | Pmevent
            | Griddepcontrol => Some(()),
            _ => self.compute(instruction),
        }
    }
}
