//! Lowers `wgmma` and `mma.sp`, and follows the registers that `wgmma` writes.

use std::collections::HashMap;

use gpusan_ptx::instruction::{Address, Base, Instruction, Opcode, Operand, Space, Type};
use gpusan_ptx::ir::{Function, RegisterId};
use gpusan_ptx::op::{MatrixProduct, MemoryEffect, Op, WarpgroupOp, WarpgroupProduct};

use super::body::Lowering;
use super::memory::PLAIN_READ;
use crate::matrix::{BandProduct, SharedOperand, WarpOperation};
use crate::program::{
    HopperOp, LoweredAccess, LoweredFactor, Rare, SumFlow, SumStep, Transfer, Value, WarpCompute,
    Width, ZERO,
};
use crate::registers::WARP;

/// Numbers the registers that `wgmma` writes and those that they are copied to, from `count` on.
pub fn sum_registers(function: &Function, count: &mut usize) -> HashMap<RegisterId, usize> {
    let with = |opcode| function.instructions().filter(move |(_, own)| own.opcode == opcode);
    let mut pending = Vec::from_iter(with(Opcode::Wgmma).flat_map(|(_, own)| own.written()));
    let (mut numbers, mut copies) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for (_, copy) in with(Opcode::Mov).take_while(|_| !pending.is_empty()) {
        copy.read().into_iter().for_each(|id| copies.entry(id).or_default().extend(copy.written()));
    }
    while let Some(id) = pending.pop() {
        numbers.entry(id).or_insert_with(|| std::mem::replace(count, *count + 1));
        pending.extend(copies.remove(&id).into_iter().flatten());
    }
    numbers
}

impl Lowering<'_> {
    /// Tells the checks what the instruction is about to do with such registers.
    pub fn follow_sums(&mut self, instruction: &Instruction) {
        // A debug build saves each sum as soon as its product starts, and the assembler waits for it.
        if self.sum_registers.is_empty() || self.module.is_debug() {
            return;
        }
        let (step, read) = match instruction.op() {
            Op::Warpgroup(WarpgroupOp::Product(product)) => {
                let register =
                    |it: &Operand| if let Operand::Register(id) = it { Some(*id) } else { None };
                (SumStep::Product, product.a.elements().iter().filter_map(register).collect())
            }
            Op::Alu(alu) if alu.opcode == Opcode::Mov => (SumStep::Move, instruction.read()),
            // These are the compiler's own ways to carry a variable along.
            Op::Alu(alu) if alu.opcode == Opcode::Selp => (SumStep::Use, Vec::new()),
            Op::Access(spill)
                if spill.effect == MemoryEffect::Store
                    && matches!(spill.space, Some(Space::Local | Space::Param)) =>
            {
                return;
            }
            _ => (SumStep::Use, instruction.read()),
        };
        let [read, written] = [read, instruction.written()].map(|ids| {
            Vec::from_iter(ids.iter().filter_map(|id| self.sum_registers.get(id).copied()))
        });
        if !read.is_empty() || !written.is_empty() {
            self.emit_hopper(HopperOp::Sums(SumFlow { read, written, step }));
        }
    }

    pub fn warpgroup(&mut self, op: WarpgroupOp) -> Option<()> {
        // The warp acts as one, so each lane is ordered after what any of them waited for.
        self.sync_warp();
        match op {
            WarpgroupOp::Product(product) => self.warpgroup_product(&product)?,
            WarpgroupOp::Commit => self.emit_hopper(HopperOp::CommitProducts),
            WarpgroupOp::Wait(pending) => self.emit_hopper(HopperOp::WaitForProducts(pending)),
            // The engine's registers are always up to date, and never run out.
            WarpgroupOp::Fence | WarpgroupOp::SetRegisters { .. } => {}
        }
        Some(())
    }

    /// The loads that bring a factor into temporaries, which are added to `sources`.
    fn factor(
        &mut self,
        descriptor: &Operand,
        layout: SharedOperand,
        sources: &mut Vec<Value>,
    ) -> Option<LoweredFactor> {
        let anywhere = Address { base: Base::Absolute, offset: 0 };
        let access = self.access(anywhere, Some(Space::Shared), 16, PLAIN_READ)?;
        let conveyor = self.conveyor();
        let access = LoweredAccess { base: conveyor.address, tag: conveyor.tag.slot, ..access };
        let descriptor = self.source(descriptor, Type::B64)?;
        let load = |_| {
            let words = [(); 4].map(|()| self.temporary(Width::Narrow));
            sources.extend(words);
            Transfer { access, element: Type::B32, parts: words.map(Some).into() }
        };
        let loads = (0..layout.pieces().div_ceil(WARP)).map(load).collect();
        Some(LoweredFactor { descriptor, layout, loads })
    }

    fn warpgroup_product(&mut self, product: &WarpgroupProduct) -> Option<()> {
        let (band, shared_a, shared_b) = BandProduct::of_warpgroup(product)?;
        let (mut sources, mut factors) = (Vec::new(), Vec::new());
        match shared_a {
            Some(layout) => factors.push(self.factor(product.a, layout, &mut sources)?),
            None => sources = self.words(product.a.elements())?,
        }
        factors.push(self.factor(product.b, shared_b, &mut sources)?);
        let conveyor = self.conveyor();
        self.emit_hopper(HopperOp::LoadFactors(factors, conveyor));
        sources.extend(self.words(product.sums)?);
        sources.push(self.optional(product.sparsity.map(|(places, _)| places))?.unwrap_or(ZERO));
        let choices = [self.narrow(1), ZERO, self.source(product.accumulates, Type::Pred)?];
        sources.push(self.derive(Opcode::Selp, Type::B32, &choices)?);
        self.emit_band(band, product.sums, sources)
    }

    pub fn sparse_product(&mut self, product: MatrixProduct, operands: &[Operand]) -> Option<()> {
        let [sums, given @ .., Operand::Integer(selector @ 0..4)] = operands else { return None };
        let band = BandProduct::of_sparse(product, *selector as u32)?;
        let mut sources = Vec::new();
        for operand in given {
            sources.extend(self.words(operand.elements())?);
        }
        sources.push(self.narrow(1));
        self.emit_band(band, sums.elements(), sources)
    }

    fn emit_band(
        &mut self,
        band: BandProduct,
        sums: &[Operand],
        sources: Vec<Value>,
    ) -> Option<()> {
        let operation = WarpOperation::of_band(band);
        let (written, read) = operation.operands.split_first()?;
        if (sums.len(), sources.len()) != (written.len(), read.concat().len() + 2) {
            return None;
        }
        let results = (sums.iter())
            .map(|to| self.destination(to)?.filter(|own| own.width == Width::Narrow))
            .collect::<Option<_>>()?;
        self.emit_rare(Rare::Matrix(Box::new(WarpCompute { operation, results, sources })));
        Some(())
    }
}
