//! Lowers barriers, fences and exchanges within a warp.

use gpusan_core::fault::AccessMode;
use gpusan_ptx::instruction::{Address, Opcode, Operand, Space, Type};
use gpusan_ptx::op::{self, MbarrierAction, MemoryOrder, orderings};

use super::body::Lowering;
use super::memory::PLAIN_WRITE;
use crate::mbarrier;
use crate::program::{
    AccessClass, Atomic, BarrierReduction, Exchange, LoweredAccess, LoweredBarrier,
    LoweredCollective, OpKind, Rare, Scope, Strength, Update, Value, Width,
};
use crate::registers::ALL_LANES;

/// Whatever scope it names. CUTLASS arrives at another block's `mbarrier` with the block's.
const IN_CLUSTER: Strength = Strength::Scoped(Scope::Cluster);
pub const ARRIVAL: AccessClass = AccessClass { mode: AccessMode::Atomic, strength: IN_CLUSTER };

impl Lowering<'_> {
    /// An operand that may be absent. The outer `None` is for one that cannot be read.
    pub fn optional(&mut self, operand: Option<&Operand>) -> Option<Option<Value>> {
        operand.map_or(Some(None), |operand| self.source(operand, Type::U32).map(Some))
    }

    pub fn barrier(&mut self, barrier: op::Barrier) -> Option<()> {
        let mut reduction = None;
        if let Some((kind, result, predicate)) = barrier.reduction {
            let predicate = self.source(predicate, Type::Pred)?;
            reduction =
                Some(BarrierReduction { kind, predicate, result: self.destination(result)?? });
        }
        let (id, threads) = (self.source(barrier.id, Type::U32)?, self.optional(barrier.threads)?);
        self.builder.program.traits.orders_finely |= threads.is_some();
        let (aligned, waits) = (barrier.is_aligned, barrier.waits);
        self.emit(OpKind::Barrier(Box::new(LoweredBarrier {
            id,
            threads,
            aligned,
            waits,
            reduction,
        })));
        Some(())
    }

    pub fn emit_collective(
        &mut self,
        kind: Exchange,
        mask: Option<Value>,
        sources: Vec<Value>,
        [result, predicate]: [Option<Value>; 2],
    ) {
        let collective = LoweredCollective { kind, mask, sources, result, predicate };
        self.emit(OpKind::Collective(Box::new(collective)));
    }

    pub fn collective(&mut self, collective: op::Collective) -> Option<()> {
        let op::Collective { exchange, result, sources, ty, mask } = collective;
        if matches!(exchange, Exchange::Reduce(_, ty) if ty.is_float()) {
            return None;
        }
        let mask = self.optional(mask)?;
        let sources = sources.iter().map(|own| self.source(own, ty)).collect::<Option<_>>()?;
        let results = self.destinations(result.unwrap_or(&Operand::Sink))?;
        self.builder.program.traits.orders_finely |=
            exchange == Exchange::Sync && mask != Some(self.narrow(ALL_LANES));
        self.emit_collective(exchange, mask, sources, results);
        Some(())
    }

    pub fn fence(&mut self, order: MemoryOrder, scope: Scope) {
        let traits = &mut self.builder.program.traits;
        traits.orders_finely = true;
        traits.communicates |= scope == Scope::Device;
        // The race check treats every relaxed or volatile read as acquiring, so this fence adds nothing.
        if order != MemoryOrder::Acquire {
            self.emit_rare(Rare::Fence(scope));
        }
    }

    pub fn grid_dependency(&mut self, operation: Rare) {
        self.builder.program.traits.has_grid_dependency = true;
        self.emit_rare(operation);
    }

    /// An `mbarrier` is an atomic word in shared memory; see [`mbarrier`].
    pub fn mbarrier(&mut self, mbarrier: op::Mbarrier) -> Option<()> {
        let op::Mbarrier { space, order, action, .. } = mbarrier;
        self.builder.program.traits.orders_finely = true;
        let [zero, one] = [0, 1].map(|number| self.narrow(number));
        let (barrier, state, operands, drops) = match action {
            MbarrierAction::Init { barrier, count } => {
                return self.start_phase(barrier, space, count);
            }
            MbarrierAction::Invalidate => return Some(()),
            MbarrierAction::Arrive { barrier, state, count, drops } => {
                (barrier, state, [self.optional(count)?.unwrap_or(one), zero], drops)
            }
            MbarrierAction::ArriveExpecting { barrier, state, bytes, drops } => {
                (barrier, state, [one, self.source(bytes, Type::U32)?], drops)
            }
            MbarrierAction::Transact { barrier, bytes, completes } => {
                let mut bytes = self.source(bytes, Type::U32)?;
                if completes {
                    bytes = self.derive(Opcode::Neg, Type::S32, &[bytes])?;
                }
                (barrier, &Operand::Sink, [zero, bytes], false)
            }
            MbarrierAction::Test { barrier, done, phase, by_parity } => {
                return self.test_phase(barrier, space, done, phase, by_parity);
            }
            MbarrierAction::PendingCount { count, state } => {
                let sources = [
                    self.source(state, Type::B64)?,
                    self.narrow(mbarrier::PENDING_SHIFT),
                    self.narrow(mbarrier::FIELD_BITS),
                ];
                let pending = self.derive(Opcode::Bfe, Type::U64, &sources)?;
                return self.assign(count, pending);
            }
        };
        let (result, access) = (self.destination(state)?, self.access(barrier, space, 8, ARRIVAL)?);
        let access = LoweredAccess { releases: order != MemoryOrder::Relaxed, ..access };
        let atomic = Atomic {
            result,
            ..Atomic::reduction(access, Update::Arrive { drops }, Type::B64, operands)
        };
        self.emit(OpKind::Atomic(Box::new(atomic)));
        Some(())
    }

    fn start_phase(
        &mut self,
        barrier: Address,
        space: Option<Space>,
        count: &Operand,
    ) -> Option<()> {
        let count = self.source(count, Type::U32)?;
        let count = self.resized(count, Width::Wide)?;
        let shifts = [mbarrier::EXPECTED_SHIFT, mbarrier::PENDING_SHIFT].map(|by| self.narrow(by));
        let [expected, pending] =
            shifts.map(|by| self.derive(Opcode::Shl, Type::B64, &[count, by]));
        let state = self.derive(Opcode::Or, Type::B64, &[expected?, pending?])?;
        let access = self.access(barrier, space, 8, PLAIN_WRITE)?;
        self.emit_transfer(access, Type::B64, vec![Some(state)])
    }

    /// `cp.async.mbarrier.arrive`. The bytes have moved by now, so the arrival comes at once.
    pub fn arrive_after_copies(
        &mut self,
        barrier: Address,
        space: Option<Space>,
        counts: bool,
    ) -> Option<()> {
        let tied_to = self.access(barrier, space, 8, ARRIVAL)?;
        self.emit_rare(Rare::TieCopies(tied_to));
        let (state, count) = (&Operand::Sink, &Operand::Integer(counts.into()));
        let action = MbarrierAction::Arrive { barrier, state, count: Some(count), drops: false };
        self.mbarrier(op::Mbarrier {
            space,
            order: MemoryOrder::Release,
            scope: Scope::Block,
            action,
        })
    }

    fn test_phase(
        &mut self,
        barrier: Address,
        space: Option<Space>,
        done: &Operand,
        phase: &Operand,
        by_parity: bool,
    ) -> Option<()> {
        let state = self.temporary(Width::Wide);
        let class = AccessClass { mode: AccessMode::Read, strength: IN_CLUSTER };
        let access = LoweredAccess { observes: true, ..self.access(barrier, space, 8, class)? };
        self.emit_transfer(access, Type::B64, vec![Some(state)])?;
        let mut awaited = self.source(phase, Type::B64)?;
        if by_parity {
            let shift = self.narrow(mbarrier::PHASE_SHIFT);
            awaited = self.derive(Opcode::Shl, Type::B64, &[awaited, shift])?;
        }
        // The sign bit holds the current phase. The awaited phase is over once the two differ.
        let sources = [self.derive(Opcode::Xor, Type::B64, &[state, awaited])?, self.wide(0)];
        if !self.idioms.ignored_reads.contains(&self.statement) {
            self.emit_rare(Rare::TestedMbarrier { barrier: access, outcome: sources[0] });
        }
        let done = self.destination(done)??;
        self.compare(orderings::LESS, Type::S64, done, sources)
    }
}
