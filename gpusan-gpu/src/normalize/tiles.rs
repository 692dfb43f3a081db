//! Spells out what a matrix load or store does to memory, as probes that the lanes share among them.

use std::ops::Range;

use gpusan_ptx::instruction::{Base, Guard, Instruction, Operand, Type};
use gpusan_ptx::ir::RegisterId;
use gpusan_ptx::op::{Major, MatrixAccess, MatrixLayout, MatrixOp, Op};

use super::marks::PassMark;
use crate::abi::sync::WARP;
use crate::builder::{Builder, at, compute, special, vector, when};

/// The most rows or columns that any matrix instruction has.
const LONGEST_SIDE: usize = 128;

/// A load or store of a matrix by a whole warp.
pub struct Tile<'a> {
    access: MatrixAccess<'a>,
    base: RegisterId,
}

impl<'a> Tile<'a> {
    pub fn of(op: &Op<'a>) -> Option<Self> {
        let &Op::Matrix(MatrixOp::Access(access)) = op else { return None };
        let Base::Register(base) = access.address.base else { return None };
        let is_real = match access.layout {
            MatrixLayout::Strided { shape, .. } => {
                shape.m.max(shape.n).max(shape.k) <= LONGEST_SIDE
            }
            MatrixLayout::Rows { .. } => true,
        };
        is_real.then_some(Self { access, base })
    }

    /// Code relies on the warp moving a tile as one, so the probes stand between two `__syncwarp`s.
    pub fn spell_out(&self, code: &mut Builder, instruction: &Instruction) {
        code.push(PassMark::TileSync.on("bar.warp.sync", [(-1).into()]));
        let lane = compute!(code, "mov.u32", special("laneid"));
        match self.access.layout {
            MatrixLayout::Rows { matrices, .. } => {
                let has_row = (8 * matrices < WARP)
                    .then(|| when(compute!(code, "setp.lt.u32", lane, 8 * matrices)));
                self.probe(code, has_row, self.base, 0..4, 32);
            }
            MatrixLayout::Strided { shape, role, major, element } => {
                let (rows, columns) = shape.size_of(role);
                let lines = if major == Major::Row { [rows, columns] } else { [columns, rows] };
                self.probe_lines(code, lane, lines.map(|own| own as u32), element.bits());
            }
        }
        code.push(PassMark::TileSync.on("bar.warp.sync", [(-1).into()]));
        code.push(Instruction { guard: None, ..instruction.clone() });
    }

    /// Deals out `count` lines of `length` elements to the lanes, a register's worth at a time.
    fn probe_lines(
        &self,
        code: &mut Builder,
        lane: RegisterId,
        [count, length]: [u32; 2],
        element_bits: u32,
    ) {
        let stride = code.resized(self.access.stride.unwrap_or(&length.into()), 32);
        let stride_bits = compute!(code, "mul.wide.u32", stride, element_bits);
        let stride_bytes = compute!(code, "shr.u64", stride_bits, 3);
        let (bits, width) = (element_bits.max(32), code.bits(self.base));
        let per_line = length * element_bits / bits;
        for round in 0..count * per_line / WARP {
            let piece = compute!(code, "add.u32", lane, round * WARP);
            let line = compute!(code, "cvt.u64.u32", compute!(code, "div.u32", piece, per_line));
            let within = compute!(code, "rem.u32", piece, per_line);
            let within = compute!(code, "mul.wide.u32", within, bits / 8);
            let offset = compute!(code, "mad.lo.u64", line, stride_bytes, within);
            let offset = code.resized(&offset.into(), width);
            let address = compute!(code, "add.u{width}", self.base, offset);
            self.probe(code, None, address, round..round + 1, bits);
        }
    }

    /// A store takes these of the fragment's registers, so that equal tiles are equal stores.
    fn probe(
        &self,
        code: &mut Builder,
        guard: Option<Guard>,
        base: RegisterId,
        parts: Range<u32>,
        bits: u32,
    ) {
        let MatrixAccess { is_store, space, address, fragment, .. } = self.access;
        let value = |part: u32| {
            let stored = fragment.get(part as usize % fragment.len().max(1)).filter(|_| is_store);
            let value =
                Operand::from(code.register(if bits == 64 { Type::B64 } else { Type::B32 }));
            let operands = [value.clone(), stored.cloned().unwrap_or(0.into())];
            code.push(PassMark::Defined.on(&format!("mov.b{bits}"), operands));
            value
        };
        let (shape, values) = vector(parts.map(value).collect(), bits);
        let space = space.map_or(String::new(), |own| format!(".{}", own.word()));
        let address = at(base, address.offset);
        let probe = match is_store {
            true => PassMark::Probe.on(&format!("st{space}.{shape}"), [address, values]),
            false => PassMark::Probe.on(&format!("ld{space}.{shape}"), [values, address]),
        };
        code.push(Instruction { guard, ..probe });
    }
}
