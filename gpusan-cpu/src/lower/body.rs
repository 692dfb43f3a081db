//! Lowers one function, block by block.

use std::collections::HashMap;
use std::ops::Range;

use gpusan_core::fault::Gap;
use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::analysis::idioms::{Definitions, Idioms, SwapWrappers};
use gpusan_ptx::analysis::narrow::{self, NarrowField};
use gpusan_ptx::analysis::provenance::Provenance;
use gpusan_ptx::analysis::shadow::ShadowRules;
use gpusan_ptx::analysis::unset::unset_registers;
use gpusan_ptx::instruction::{Instruction, Opcode};
use gpusan_ptx::ir::{self, FunctionId, Module, RegisterId, Statement, VariableId};
use gpusan_ptx::op::Op;

use super::composed::is_composed;
use super::loop_state::{InertFunctions, LoopState};
use super::order::StatementOrder;
use super::slots::Slots;
use super::{ProgramBuilder, layout, warpgroup};
use crate::program::{
    self, AccessClass, FrameLayout, LoweredFunction, LoweredGuard, OpKind, OpSource, Pc, Rare,
    SourceLine, Strength, Value, Width,
};
use crate::registers::ALL_LANES;

/// The state of one function's lowering. Methods give `None` for what the engine cannot execute.
pub struct Lowering<'a> {
    pub builder: &'a mut ProgramBuilder,
    pub module: &'a Module,
    pub function: &'a ir::Function,
    pub flow: &'a Flow,
    pub provenance: &'a Provenance,
    pub idioms: Idioms,
    pub fields: HashMap<usize, NarrowField>,
    pub loop_state: LoopState,
    pub slots: Slots,
    pub frame: FrameLayout,
    pub frame_variables: HashMap<VariableId, Range<u32>>,
    pub kernel_parameters: HashMap<VariableId, Range<u64>>,
    pub carried_tags: HashMap<RegisterId, Value>,
    pub carry_flag: Option<Value>,
    pub shadow_rules: ShadowRules,
    pub sum_registers: HashMap<RegisterId, usize>,
    /// The statement being lowered, and what its operations inherit from it.
    pub statement: usize,
    pub guard: Option<LoweredGuard>,
    source: OpSource,
    /// The last line in the file where the function starts.
    own_line: Option<ir::LocationId>,
}

pub fn lower(
    builder: &mut ProgramBuilder,
    module: &Module,
    id: FunctionId,
    wrappers: &SwapWrappers,
    inert: &InertFunctions,
) {
    let function = &module.functions[id];
    let flow = Flow::of(function);
    let definitions = Definitions::of(function);
    let (frame, frame_variables) = layout::frame(module, function);
    let idioms = Idioms::of(function, &flow, &definitions, wrappers);
    let fields = narrow::fields(function, &flow, &definitions, &idioms);
    let provenance = Provenance::of(module, id);
    let is_ordinary = |index, op: &Op| {
        let is_plain = |access| AccessClass::of(access, index, &idioms).strength == Strength::Plain;
        !fields.contains_key(&index) && !matches!(op, Op::Access(access) if !is_plain(access))
    };
    let sets_tags = |index| !provenance.updates(index).is_empty();
    let order = match module.is_debug() {
        true => StatementOrder::as_written(function),
        false => StatementOrder::with_groups(function, &flow, is_ordinary, sets_tags),
    };
    let mut slots = Slots::new(function, &flow, &order);
    fields.values().filter_map(|field| field.position).for_each(|it| slots.keep(it.register));
    let entry = builder.pc();
    let mut body = Lowering {
        sum_registers: warpgroup::sum_registers(function, &mut builder.program.sum_registers),
        builder,
        module,
        function,
        flow: &flow,
        provenance: &provenance,
        idioms,
        fields,
        loop_state: LoopState::of(module, id, &flow, &definitions, inert),
        slots,
        frame,
        frame_variables,
        kernel_parameters: module
            .parameter_layout(id)
            .into_iter()
            .filter(|_| function.is_kernel)
            .collect(),
        carried_tags: HashMap::new(),
        carry_flag: None,
        shadow_rules: ShadowRules::of(function),
        statement: 0,
        guard: None,
        source: OpSource {
            function: id,
            location: None,
            inlined_near: None,
            statement: 0,
            ptx_line: function.ptx_line,
        },
        own_line: None,
    };
    body.lower_blocks(&order);
    let loop_state = body.loop_state.registers.iter().filter_map(|&id| body.slots.lasting(id));
    body.builder.program.loop_state.extend(loop_state);
    let lowered = LoweredFunction {
        id,
        entry,
        frame: body.frame,
        registers: body.slots.all,
        merged: Default::default(),
        bit_fields: Default::default(),
    };
    builder.program.functions.push(lowered);
}

impl Lowering<'_> {
    /// Whether a loop may depend on the result of the statement being lowered.
    pub fn is_loop_state(&self) -> bool {
        let statement = self.function.body.iter().flatten().nth(self.statement);
        !matches!(statement, Some(Statement::Instruction(own)) if !self.loop_state.depends_on(own))
    }

    pub fn emit(&mut self, action: OpKind) {
        self.builder.program.ops.push(program::LoweredOp { guard: self.guard, action });
        self.builder.program.sources.push(self.source);
    }

    pub fn emit_rare(&mut self, rare: Rare) {
        self.emit(OpKind::Rare(Box::new(rare)));
    }

    pub fn temporary(&mut self, width: Width) -> Value {
        self.slots.temporary(self.builder, width)
    }

    pub fn source_line(&self) -> Option<SourceLine> {
        self.source.line()
    }

    /// Branches are emitted with the index of their block, which becomes a `Pc` once all are placed.
    fn lower_blocks(&mut self, order: &StatementOrder) {
        let (flow, entry) = (self.flow, self.builder.pc());
        let mut starts: Vec<Pc> = vec![0; flow.blocks.len()];
        self.receive_register_parameters();
        self.forget_rounding();
        self.mark_unset_registers();
        for (position, &number) in flow.order.iter().enumerate() {
            starts[number] = self.builder.pc();
            let block = &flow.blocks[number];
            self.lower_block(block.statements.clone(), order);
            self.guard = None;
            if block.falls_through && number + 1 == flow.blocks.len() {
                self.leave();
            } else if block.falls_through && flow.order.get(position + 1) != Some(&(number + 1)) {
                self.emit(OpKind::Branch(number as Pc + 1));
            }
        }
        for op in &mut self.builder.program.ops[entry as usize..] {
            let targets = match &mut op.action {
                OpKind::Branch(target) => std::slice::from_mut(target),
                OpKind::Rare(rare) => match &mut **rare {
                    Rare::Switch { targets, .. } => targets,
                    _ => continue,
                },
                _ => continue,
            };
            targets.iter_mut().for_each(|target| *target = starts[*target as usize]);
        }
    }

    fn lower_block(&mut self, positions: Range<usize>, order: &StatementOrder) {
        let (statements, start) =
            (self.function.body.as_deref().unwrap_or_default(), self.builder.pc());
        // A statement with no line takes that of the one written before it.
        let mut sources = Vec::with_capacity(positions.len());
        for index in positions.clone() {
            if let Statement::Instruction(instruction) = &statements[index] {
                self.source.statement = index as u32;
                self.take_source(instruction);
                let (lines, own) = (&mut self.builder.program.lines, (start, self.source.location));
                if lines.last().is_none_or(|(pc, last)| (*pc, last.location) != own) {
                    lines.push((start, self.source));
                }
            }
            sources.push(self.source);
        }
        let (last, mut group) = (self.source, None);
        for position in positions.clone() {
            let index = order.statements[position];
            let Statement::Instruction(instruction) = &statements[index] else { continue };
            self.source = sources[index - positions.start];
            if let Some(&end) = order.groups.get(&position) {
                group = Some((self.start_group(), end));
            }
            self.lower_statement(index, instruction);
            if let Some((pc, _)) = group.take_if(|(_, end)| *end == position + 1) {
                self.end_group(pc);
            }
        }
        self.source = last;
    }

    /// Marks as undefined each register that may be read before it is written. No load brought the
    /// undefined value in, so a report names the line that first reads the register.
    fn mark_unset_registers(&mut self) {
        let statements = self.function.body.as_deref().unwrap_or_default();
        let own = self.source;
        self.function.instructions().find(|(_, first)| self.take_source(first));
        let first_line = self.own_line;
        // An optimiser may move a branch on an unset variable above the test that makes it harmless.
        let allows_branch = !self.module.is_debug();
        for (id, reader) in unset_registers(self.function, self.flow) {
            statements[..=reader].iter().rev().any(|statement| {
                matches!(statement, Statement::Instruction(instruction) if self.take_source(instruction))
            });
            let register = self.register(id);
            self.emit_rare(Rare::Unset { register, allows_branch });
        }
        (self.source, self.own_line) = (own, first_line);
    }

    /// Attributes what is emitted next to this instruction. False if its line had to be guessed.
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
        self.statement = index;
        self.guard = instruction.guard.map(|guard| LoweredGuard {
            predicate: self.register(guard.predicate).slot,
            inverted: if guard.negated { ALL_LANES } else { 0 },
        });
        let start = self.builder.pc();
        if self.with_tag_updates(instruction, |body| body.lower_instruction(instruction)).is_none()
        {
            self.builder.program.ops.truncate(start as usize);
            self.builder.program.sources.truncate(start as usize);
            self.builder.sites.retain(|_, site| *site < start);
            self.emit_rare(Rare::Refuse(Gap::Instruction { text: instruction.mnemonic() }));
        }
        self.slots.finish(self.builder, index, instruction);
    }

    fn lower_instruction(&mut self, instruction: &Instruction) -> Option<()> {
        let operands = &instruction.operands[..];
        self.remember_rounding(instruction);
        self.follow_sums(instruction);
        match instruction.op() {
            Op::Alu(alu) if alu.opcode == Opcode::Mov => self.mov(operands, *alu.types.first()?)?,
            Op::Alu(alu) if is_composed(instruction, &alu) => self.composed(operands, alu)?,
            Op::Alu(alu) => self.compute(instruction, alu)?,
            Op::ConvertAddress { space, to_generic } => {
                self.convert_address(operands, instruction.types().next()?, space, to_generic)?
            }
            Op::TestSpace(space) => self.test_space(operands, space)?,
            Op::Access(access) => self.memory_access(&access)?,
            Op::AsyncCopy(copy) => self.copy_async(copy)?,
            Op::Image(image) => self.image(image)?,
            Op::ImageQuery(query) => self.image_query(query)?,
            Op::Stack(op) => self.stack(op)?,
            Op::Matrix(matrix) => self.matrix(matrix, operands)?,
            Op::Barrier(barrier) => self.barrier(barrier)?,
            Op::Collective(collective) => self.collective(collective)?,
            Op::Mbarrier(mbarrier) => self.mbarrier(mbarrier)?,
            Op::Fence { order, scope } => self.fence(order, scope),
            Op::Branch { index, .. } => self.branch(instruction, index)?,
            Op::Call { results, target, arguments } => self.call(results, target, arguments)?,
            Op::Return => self.leave(),
            Op::Exit => self.emit(OpKind::Exit),
            Op::Trap => self.emit_rare(Rare::Trap),
            Op::WaitForPreviousGrid => self.grid_dependency(Rare::WaitForPreviousGrid),
            Op::TriggerNextGrid => self.grid_dependency(Rare::TriggerNextGrid),
            Op::Sleep => self.emit_rare(Rare::Sleep),
            Op::ActiveMask => {
                let result = self.destination(operands.first()?)??;
                self.emit_rare(Rare::ActiveMask(result));
            }
            Op::Bulk(bulk) => self.bulk(bulk)?,
            Op::Warpgroup(op) => self.warpgroup(op)?,
            Op::ClusterBarrier(barrier) => self.cluster_barrier(barrier),
            Op::PeerAddress(peer) => self.peer_address(peer)?,
            Op::ProxyFence(fence) => self.proxy_fence(fence),
            // The engine has no caches, and its launches never overlap.
            Op::Hint => {}
            Op::Unknown { .. } => return None,
        }
        Some(())
    }
}
