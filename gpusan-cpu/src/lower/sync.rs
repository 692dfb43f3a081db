//! Lowers barriers, fences and exchanges within a warp.

use gpusan_core::fault::AccessMode;
use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Type};

use super::body::Body;
use super::memory::{PLAIN_WRITE, scope, update_named};
use crate::mbarrier;
use crate::program::{
    Access, Action, Atomic, Barrier, Class, Collective, Exchange, Rare, Reduction, Scope, Shuffle,
    Strength, Tally, Update, Value, Width,
};
use crate::registers::ALL_LANES;

const IN_BLOCK: Strength = Strength::Scoped(Scope::Block);

impl Body<'_> {
    pub fn barrier(&mut self, instruction: &Instruction) -> Option<()> {
        if instruction.has("warp") {
            return self.sync_warp(instruction.operands.first()?);
        }
        let aligned = instruction.opcode == Opcode::Bar || instruction.has("aligned");
        if instruction.has("cluster") {
            return None;
        }
        let (reduction, operands) = match &instruction.operands[..] {
            [result, middle @ .., predicate] if instruction.has("red") => {
                let kinds = [("popc", Tally::Count), ("and", Tally::All), ("or", Tally::Any)];
                let (_, kind) = kinds.into_iter().find(|(word, _)| instruction.has(word))?;
                let predicate = self.source(predicate, Type::Pred)?;
                (Some(Reduction { kind, predicate, result: self.destination(result)?? }), middle)
            }
            all => (None, all),
        };
        let id = self.source(operands.first()?, Type::U32)?;
        let threads = match operands.get(1) {
            Some(threads) => Some(self.source(threads, Type::U32)?),
            None => None,
        };
        self.builder.program.traits.orders_finely |= threads.is_some();
        let waits = !instruction.has("arrive");
        self.emit(Action::Barrier(Box::new(Barrier { id, threads, aligned, waits, reduction })));
        Some(())
    }

    fn sync_warp(&mut self, mask: &Operand) -> Option<()> {
        let mask = self.source(mask, Type::B32)?;
        self.builder.program.traits.orders_finely |= mask != self.narrow(ALL_LANES);
        self.gather(Exchange::Sync, mask);
        Some(())
    }

    pub fn gather(&mut self, kind: Exchange, mask: Value) {
        let collective = Collective {
            kind,
            mask: Some(mask),
            sources: Vec::new(),
            result: None,
            predicate: None,
        };
        self.emit(Action::Collective(Box::new(collective)));
    }

    pub fn collective(&mut self, instruction: &Instruction) -> Option<()> {
        let (first, mut rest) = instruction.operands.split_first()?;
        let mut mask = None;
        if instruction.has("sync") {
            let (last, others) = rest.split_last()?;
            (mask, rest) = (Some(self.source(last, Type::B32)?), others);
        }
        let word = instruction.words().find(|&word| word != "sync").unwrap_or_default();
        let ty = instruction.types().next().unwrap_or(Type::B32);
        let (kind, source_types): (_, &[Type]) = match (instruction.opcode, word) {
            (Opcode::Shfl, "up") => (Exchange::Shuffle(Shuffle::Up), &[Type::B32; 3]),
            (Opcode::Shfl, "down") => (Exchange::Shuffle(Shuffle::Down), &[Type::B32; 3]),
            (Opcode::Shfl, "bfly") => (Exchange::Shuffle(Shuffle::Butterfly), &[Type::B32; 3]),
            (Opcode::Shfl, "idx") => (Exchange::Shuffle(Shuffle::Index), &[Type::B32; 3]),
            (Opcode::Vote, "all") => (Exchange::All, &[Type::Pred]),
            (Opcode::Vote, "any") => (Exchange::Any, &[Type::Pred]),
            (Opcode::Vote, "uni") => (Exchange::Uniform, &[Type::Pred]),
            (Opcode::Vote, "ballot") => (Exchange::Ballot, &[Type::Pred]),
            (Opcode::Match, "any") => (Exchange::MatchAny, &[ty]),
            (Opcode::Match, "all") => (Exchange::MatchAll, &[ty]),
            (Opcode::Redux, _) if !ty.is_float() => {
                (Exchange::Reduce(update_named(word)?, ty), &[Type::B32])
            }
            (Opcode::Elect, _) => (Exchange::Elect, &[]),
            _ => return None,
        };
        if rest.len() != source_types.len() {
            return None;
        }
        let sources = rest
            .iter()
            .zip(source_types)
            .map(|(operand, &ty)| self.source(operand, ty))
            .collect::<Option<_>>()?;
        let [result, predicate] = self.destinations(first)?;
        self.emit(Action::Collective(Box::new(Collective {
            kind,
            mask,
            sources,
            result,
            predicate,
        })));
        Some(())
    }

    pub fn fence(&mut self, instruction: &Instruction) -> Option<()> {
        // These order a thread's own views of memory, and the engine has only one.
        if instruction.has("proxy") || instruction.has("mbarrier_init") {
            return Some(());
        }
        let scope = scope(instruction);
        let traits = &mut self.builder.program.traits;
        traits.orders_finely = true;
        traits.communicates |= scope == Scope::Device;
        // A strong read already learns what was released, so an acquiring fence adds nothing.
        if !instruction.has("acquire") {
            self.emit_rare(Rare::Fence(scope));
        }
        Some(())
    }

    /// An `mbarrier` is an atomic word in shared memory; see [`mbarrier`].
    pub fn mbarrier(&mut self, instruction: &Instruction) -> Option<()> {
        let space = instruction.space();
        self.builder.program.traits.orders_finely = true;
        match (instruction.words().next()?, &instruction.operands[..]) {
            ("init", [barrier, count]) => {
                let count = self.source(count, Type::U32)?;
                let count = self.resized(count, Width::Wide)?;
                let shifts = [mbarrier::EXPECTED_SHIFT, mbarrier::PENDING_SHIFT]
                    .map(|shift| self.narrow(shift));
                let [expected, pending] =
                    shifts.map(|shift| self.derive(Opcode::Shl, Type::B64, &[count, shift]));
                let state = self.derive(Opcode::Or, Type::B64, &[expected?, pending?])?;
                let access = self.access(barrier, space, 8, PLAIN_WRITE)?;
                self.emit_transfer(access, Type::B64, vec![Some(state)])
            }
            ("inval", [_]) => Some(()),
            (word @ ("arrive" | "arrive_drop"), [state, barrier, rest @ ..]) => {
                let operand = match rest.first() {
                    Some(operand) => self.source(operand, Type::U32)?,
                    None => self.narrow(1),
                };
                let operands = if instruction.has("expect_tx") {
                    [self.narrow(1), operand]
                } else {
                    [operand, self.narrow(0)]
                };
                let state = self.destination(state)?;
                self.arrive(instruction, barrier, word == "arrive_drop", operands, state)
            }
            (word @ ("expect_tx" | "complete_tx"), [barrier, bytes]) => {
                let mut bytes = self.source(bytes, Type::U32)?;
                if word == "complete_tx" {
                    bytes = self.derive(Opcode::Neg, Type::S32, &[bytes])?;
                }
                let operands = [self.narrow(0), bytes];
                self.arrive(instruction, barrier, false, operands, None)
            }
            ("test_wait" | "try_wait", [done, barrier, phase, ..]) => {
                self.test_phase(instruction, done, barrier, phase)
            }
            ("pending_count", [count, state]) => {
                let sources = [
                    self.source(state, Type::B64)?,
                    self.narrow(mbarrier::PENDING_SHIFT),
                    self.narrow(mbarrier::FIELD_BITS),
                ];
                let pending = self.derive(Opcode::Bfe, Type::U64, &sources)?;
                self.assign(count, pending)
            }
            _ => None,
        }
    }

    fn arrive(
        &mut self,
        instruction: &Instruction,
        barrier: &Operand,
        drops: bool,
        operands: [Value; 2],
        result: Option<Value>,
    ) -> Option<()> {
        let class = Class { mode: AccessMode::Atomic, strength: IN_BLOCK };
        let access = Access {
            releases: !instruction.has("relaxed"),
            ..self.access(barrier, instruction.space(), 8, class)?
        };
        let atomic =
            Atomic { access, update: Update::Arrive { drops }, ty: Type::B64, operands, result };
        self.emit(Action::Atomic(Box::new(atomic)));
        Some(())
    }

    /// `cp.async.mbarrier.arrive`. The copies are done by now, so the arrival comes at once.
    pub fn arrive_after_copies(
        &mut self,
        instruction: &Instruction,
        barrier: &Operand,
    ) -> Option<()> {
        self.builder.program.traits.orders_finely = true;
        self.emit_rare(Rare::WaitForCopies(None));
        let operands = [self.narrow(u32::from(instruction.has("noinc"))), self.narrow(0)];
        self.arrive(instruction, barrier, false, operands, None)
    }

    fn test_phase(
        &mut self,
        instruction: &Instruction,
        done: &Operand,
        barrier: &Operand,
        phase: &Operand,
    ) -> Option<()> {
        let state = self.temporary(Width::Wide);
        let class = Class { mode: AccessMode::Read, strength: IN_BLOCK };
        let access =
            Access { observes: true, ..self.access(barrier, instruction.space(), 8, class)? };
        self.emit_transfer(access, Type::B64, vec![Some(state)])?;
        let mut awaited = self.source(phase, Type::B64)?;
        if instruction.has("parity") {
            let shift = self.narrow(mbarrier::PHASE_SHIFT);
            awaited = self.derive(Opcode::Shl, Type::B64, &[awaited, shift])?;
        }
        // The phase is the sign bit, and it has completed once that differs.
        let sources = [self.derive(Opcode::Xor, Type::B64, &[state, awaited])?, self.wide(0)];
        let done = self.destination(done)??;
        self.compare("lt", Type::S64, done, sources)
    }
}
