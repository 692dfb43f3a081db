//! Translates each instruction into what the abstract execution does for it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::BlockKernel;
use super::number::{IntegerFormat, SharedBase, StridedRange};
use super::operation::{Formula, IntegerOp, format_of};
use super::values::Uniformity;
use super::variables::SharedVariables;
use crate::analysis::idioms::{Definitions, Holder};
use crate::analysis::provenance::{Provenance, Root, TagOrigin};
use crate::op::{
    AsyncCopy, Exchange, MatrixOp, MemoryEffect, MemoryOp, MemoryOrder, Op, Proxy, Shuffle,
};
use crate::syntax::instruction::{Base, Guard, Instruction, Opcode, Operand, Space};
use crate::syntax::ir::{RegisterId, Symbol, VariableId};

/// A value that is settled when a block starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum LaunchValue {
    Constant(StridedRange),
    Unknown(Uniformity),
    /// The bytes at this offset among the kernel's parameters.
    Parameter {
        offset: usize,
        bytes: usize,
    },
    /// These four have an axis.
    ThreadIndex(usize),
    BlockSize(usize),
    BlockIndex(usize),
    GridSize(usize),
    Lane,
    DynamicBytes,
}

#[derive(Clone, Copy)]
pub enum StepInput {
    Register(RegisterId),
    Given(LaunchValue),
}

pub enum StepKind {
    Compute(IntegerOp),
    /// The results are unknown, and as uniform as the inputs.
    Opaque,
    /// The same for a load, whose input is its address. It has an index if it may read shared memory.
    Load(Option<IntegerFormat>, Option<usize>),
    /// The inputs are those of its [`StepKind::WarpCall`], and then the value.
    Shuffle(Shuffle),
    /// Any other exchange, whose input is its mask.
    Vote,
    /// An index into the kernel's accesses. The input is the base of its address.
    Access(usize),
    Barrier,
    CommitCopies,
    /// Copies that this many commits have followed are complete.
    AwaitCopies(u32),
    /// The first input is the mask. A shuffle has its lane and its bounds next.
    WarpCall {
        exchange: Exchange,
        statement: usize,
    },
}

pub struct SliceStep {
    pub kind: StepKind,
    pub guard: Option<Guard>,
    pub inputs: Vec<StepInput>,
    pub results: Vec<RegisterId>,
}

impl SliceStep {
    /// Whether it matters even if nothing uses its results.
    pub fn has_effect(&self) -> bool {
        use StepKind::*;
        matches!(self.kind, Access(_) | Barrier | CommitCopies | AwaitCopies(_) | WarpCall { .. })
    }

    pub fn registers(&self) -> impl Iterator<Item = RegisterId> {
        self.inputs.iter().filter_map(|input| match *input {
            StepInput::Register(id) => Some(id),
            StepInput::Given(_) => None,
        })
    }
}

const VARYING: StepInput = StepInput::Given(LaunchValue::Unknown(Uniformity::Thread));
pub const UNIFORM: StepInput = StepInput::Given(LaunchValue::Unknown(Uniformity::Block));

pub struct Translator<'a> {
    kernel: &'a BlockKernel<'a>,
    variables: &'a SharedVariables,
    definitions: Definitions<'a>,
    parameters: Vec<(VariableId, Range<u64>)>,
    /// By statement, the index of its access.
    accesses: HashMap<usize, usize>,
    /// Whether threads may order their accesses by other means than barriers for the whole block.
    may_signal: bool,
    provenance: Provenance,
    /// The pointers through which the kernel may write to global memory.
    written: Vec<TagOrigin>,
}

fn origin_of(provenance: &Provenance, base: Base) -> TagOrigin {
    match base {
        Base::Register(id) => provenance.origin(id),
        Base::Variable(id) => TagOrigin::Fixed(vec![Root::Variable(id)]),
        Base::Absolute => TagOrigin::Unknown,
    }
}

impl<'a> Translator<'a> {
    pub fn new(kernel: &'a BlockKernel<'a>, variables: &'a SharedVariables) -> Self {
        let may_signal = kernel.function.instructions().any(|(_, own)| match own.op() {
            Op::Access(own) => !matches!(own.order, MemoryOrder::Weak | MemoryOrder::Relaxed),
            Op::Barrier(own) => own.threads.is_some(),
            op => matches!(op, Op::Fence { .. } | Op::Mbarrier(_)),
        });
        let accesses = kernel.accesses.iter().map(|own| own.statement).zip(0..).collect();
        let definitions = Definitions::of(kernel.function);
        let parameters = kernel.module.layout_of(&kernel.function.parameters);
        let provenance = Provenance::of_function(kernel.function);
        let writes = kernel.function.instructions().filter_map(|(_, own)| match own.op() {
            Op::Access(own) if own.effect != MemoryEffect::Load && own.may_be_global() => {
                Some(origin_of(&provenance, own.address.base))
            }
            _ => None,
        });
        let written = Vec::from_iter(HashSet::<_>::from_iter(writes));
        Self {
            kernel,
            variables,
            definitions,
            parameters,
            accesses,
            may_signal,
            provenance,
            written,
        }
    }

    /// Whether the kernel writes through the pointer that this address comes from.
    fn is_also_written(&self, base: Base) -> bool {
        let own = origin_of(&self.provenance, base);
        self.written.iter().any(|other| match (&own, other) {
            (TagOrigin::Fixed(ours), TagOrigin::Fixed(theirs)) => {
                ours.iter().any(|root| theirs.contains(root))
            }
            _ => own == *other,
        })
    }

    /// `None` for an instruction that may do to shared memory what the proof knows nothing of.
    pub fn steps(&self, statement: usize, instruction: &Instruction) -> Option<Vec<SliceStep>> {
        let access = self.accesses.get(&statement).map(|&own| SliceStep {
            kind: StepKind::Access(own),
            guard: instruction.guard,
            inputs: vec![StepInput::Register(self.kernel.accesses[own].base)],
            results: Vec::new(),
        });
        Some(access.into_iter().chain(self.other_steps(statement, instruction)?).collect())
    }

    fn other_steps(&self, statement: usize, instruction: &Instruction) -> Option<Vec<SliceStep>> {
        let (guard, results) = (instruction.guard, instruction.written());
        let step = |kind, inputs| SliceStep { kind, guard, inputs, results: results.clone() };
        let effect = |kind, inputs| SliceStep { kind, guard, inputs, results: Vec::new() };
        let unknown = || step(StepKind::Opaque, vec![VARYING]);
        let sources = instruction.operands.get(1..).unwrap_or_default();
        let inputs =
            || sources.iter().flat_map(Operand::elements).map(|own| self.input(own)).collect();
        let width = match instruction.operands.first() {
            Some(&Operand::Register(id)) => Some(self.kernel.function.registers[id].ty.bits()),
            _ => None,
        };
        let is_scalar =
            sources.iter().all(|own| !matches!(own, Operand::Vector(_) | Operand::Not(_)));
        Some(vec![match instruction.op() {
            // These have the carry flag as a hidden source.
            Op::Alu(alu) if matches!(alu.opcode, Opcode::Addc | Opcode::Subc | Opcode::Madc) => {
                unknown()
            }
            Op::Alu(alu) => {
                let known = width.filter(|_| is_scalar);
                let operation = known.and_then(|width| IntegerOp::of(&alu, sources.len(), width));
                step(operation.map_or(StepKind::Opaque, StepKind::Compute), inputs())
            }
            Op::ConvertAddress { space: Space::Shared, to_generic }
                if width == Some(64) && sources.len() == 1 =>
            {
                let operation = IntegerOp::plain(Formula::ConvertAddress { to_generic }, 64);
                step(StepKind::Compute(operation), inputs())
            }
            Op::ConvertAddress { space: Space::SharedCluster, .. } => return None,
            Op::ConvertAddress { .. } | Op::TestSpace(_) => step(StepKind::Opaque, inputs()),
            Op::Access(access) if access.space == Some(Space::SharedCluster) => return None,
            Op::Access(access) if let Some(offset) = self.parameter_offset(&access) => {
                return Some(self.parameter_steps(&access, offset, guard));
            }
            Op::Access(access) => {
                let number = self.accesses.get(&statement).copied();
                // Threads that load from one place get one value, unless it is written meanwhile.
                // In shared memory the proof sees to that. In global memory it would take an alias, and be a race.
                let is_steady = match access.space {
                    Some(Space::Shared) => number.is_some(),
                    Some(Space::Global) => {
                        access.proxy == Proxy::ReadOnly
                            || !self.may_signal && !self.is_also_written(access.address.base)
                    }
                    _ => false,
                };
                let is_plain =
                    (access.effect, access.order) == (MemoryEffect::Load, MemoryOrder::Weak);
                let address = match access.address.base {
                    Base::Register(id) if is_steady && is_plain => StepInput::Register(id),
                    _ => VARYING,
                };
                step(StepKind::Load(format_of(access.element), number), vec![address])
            }
            Op::Barrier(own) if own.threads.is_none() => {
                let tally = step(StepKind::Opaque, vec![UNIFORM]);
                return own.waits.then(|| vec![effect(StepKind::Barrier, Vec::new()), tally]);
            }
            Op::Collective(call) => {
                let mut inputs = vec![self.input(call.mask?)];
                let result = match (call.exchange, call.sources) {
                    (Exchange::Shuffle(mode), [value, lane, bounds]) => {
                        inputs.extend([lane, bounds].map(|own| self.input(own)));
                        step(StepKind::Shuffle(mode), [&inputs[..], &[self.input(value)]].concat())
                    }
                    (Exchange::MatchAny | Exchange::Elect, _) => unknown(),
                    _ => step(StepKind::Vote, inputs.clone()),
                };
                return Some(vec![
                    effect(StepKind::WarpCall { exchange: call.exchange, statement }, inputs),
                    result,
                ]);
            }
            Op::AsyncCopy(AsyncCopy::Commit) => effect(StepKind::CommitCopies, Vec::new()),
            Op::AsyncCopy(AsyncCopy::Wait(left)) => {
                let commits = left.map_or(0, |left| left.saturating_add(1));
                effect(StepKind::AwaitCopies(commits), Vec::new())
            }
            Op::Call { .. } => {
                let callee = &self.kernel.module.functions[instruction.callee()?];
                callee.body.is_none().then(unknown)?
            }
            // Some of these order accesses, but to leave that out can only make a proof fail.
            // The kernel's list of accesses stands for what copies and matrices touch.
            Op::Barrier(_)
            | Op::Mbarrier(_)
            | Op::AsyncCopy(AsyncCopy::Start { .. } | AsyncCopy::Arrive { .. })
            | Op::Fence { .. }
            | Op::Image(_)
            | Op::ProxyFence(_)
            | Op::Matrix(MatrixOp::Access(_) | MatrixOp::Product(_) | MatrixOp::Transpose)
            | Op::Branch { .. }
            | Op::Return
            | Op::Exit
            | Op::Trap
            | Op::Sleep
            | Op::ActiveMask
            | Op::WaitForPreviousGrid
            | Op::TriggerNextGrid
            | Op::Hint => unknown(),
            _ => return None,
        }])
    }

    fn input(&self, operand: &Operand) -> StepInput {
        StepInput::Given(match *operand {
            Operand::Register(id) | Operand::Not(id) => return StepInput::Register(id),
            Operand::Integer(value) => LaunchValue::Constant(StridedRange::exact(value as u64)),
            Operand::Symbol(Symbol::Variable(id), offset)
                if let Some(number) = self.variables.number(id) =>
            {
                let zero_bits = self.variables.list[number].alignment.trailing_zeros() as u8;
                let pointee = SharedBase { variable: number as u16, zero_bits, is_generic: false };
                LaunchValue::Constant(StridedRange::exact(offset as u64).within(Some(pointee)))
            }
            Operand::Symbol(..) | Operand::F32(_) | Operand::F64(_) => return UNIFORM,
            Operand::Special(ref name) => return special(name).map_or(VARYING, StepInput::Given),
            _ => return VARYING,
        })
    }

    /// Where a load reads the kernel's parameters, if that is always the same place.
    fn parameter_offset(&self, access: &MemoryOp) -> Option<usize> {
        let is_load = access.effect == MemoryEffect::Load && access.space == Some(Space::Param);
        let (variable, offset) = match access.address.base {
            Base::Variable(id) if is_load => (id, 0),
            Base::Register(id) if is_load => match self.definitions.writers(Holder::Register(id)) {
                [(_, Instruction { opcode: Opcode::Mov, guard: None, operands, .. })]
                    if let [_, Operand::Symbol(Symbol::Variable(id), offset)] = operands[..] =>
                {
                    (id, offset)
                }
                _ => return None,
            },
            _ => return None,
        };
        let within = u64::try_from(offset.checked_add(access.address.offset)?).ok()?;
        let (_, bytes) = self.parameters.iter().find(|(id, _)| *id == variable)?;
        (within + u64::from(access.size) <= bytes.end - bytes.start)
            .then(|| (bytes.start + within) as usize)
    }

    fn parameter_steps(
        &self,
        load: &MemoryOp,
        start: usize,
        guard: Option<Guard>,
    ) -> Vec<SliceStep> {
        let bytes = load.element.bytes() as usize;
        let step = |(index, result): (usize, &Operand)| {
            let Operand::Register(result) = *result else { return None };
            let width = self.kernel.function.registers[result].ty.bits();
            let (kind, input) = match format_of(load.element).filter(|_| width <= 64) {
                Some(format) => (
                    StepKind::Compute(IntegerOp {
                        formula: Formula::Convert(format),
                        format,
                        width,
                    }),
                    StepInput::Given(LaunchValue::Parameter {
                        offset: start + index * bytes,
                        bytes,
                    }),
                ),
                None => (StepKind::Opaque, UNIFORM),
            };
            Some(SliceStep { kind, guard, inputs: vec![input], results: vec![result] })
        };
        load.results.iter().enumerate().filter_map(step).collect()
    }
}

fn special(name: &str) -> Option<LaunchValue> {
    let (name, axis) = name.split_once('.').unwrap_or((name, ""));
    let axis = ["x", "y", "z"].iter().position(|&own| own == axis);
    Some(match name {
        "tid" => LaunchValue::ThreadIndex(axis?),
        "ntid" => LaunchValue::BlockSize(axis?),
        "ctaid" => LaunchValue::BlockIndex(axis?),
        "nctaid" => LaunchValue::GridSize(axis?),
        "laneid" => LaunchValue::Lane,
        "dynamic_smem_size" => LaunchValue::DynamicBytes,
        _ => return None,
    })
}
