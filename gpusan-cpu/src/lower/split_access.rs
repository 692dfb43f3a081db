//! Lowers the accesses that are made of several smaller ones, and the matrix instructions.

use gpusan_ptx::instruction::{Opcode, Operand, Space, Type};
use gpusan_ptx::op::{self, Major, MatrixAccess, MatrixLayout, MatrixOp, Proxy};

use super::body::Lowering;
use super::compute::{bits_type, unsigned};
use super::memory::{PLAIN_READ, PLAIN_WRITE};
use crate::address::Tag;
use crate::matrix::{self, WarpOperation};
use crate::program::{
    Exchange, LoweredAccess, OpKind, Rare, RowLoad, Shuffle, Value, WarpCompute, Width,
};
use crate::registers::{ALL_LANES, Lanes};

/// `ldmatrix` and `stmatrix` move rows of this size, each of which must be aligned to it.
const ROW_BYTES: u8 = 16;

impl Lowering<'_> {
    /// The bytes of a load that the source asked for, where the compiler has widened it.
    pub fn used_bytes(&self) -> Option<u32> {
        self.function.body.as_ref()?.get(self.statement.checked_sub(1)?)?.used_bytes_mask()
    }

    /// Loads only the `used` bytes, since the rest may lie outside the object or be another thread's.
    pub fn load_used_bytes(
        &mut self,
        load: &op::MemoryOp,
        element: Type,
        parts: &[Option<Value>],
        used: u32,
    ) -> Option<()> {
        let whole = self.access(load.address, load.space, load.size, PLAIN_READ)?;
        self.emit_rare(Rare::CheckAlignment(whole));
        let mut loaded = Vec::new();
        for (part, start) in parts.iter().zip((0..).step_by(element.bytes() as usize)) {
            let Some(part) = *part else { continue };
            let mut value = self.builder.literal(0, part.width);
            let is_whole = (start..start + element.bytes())
                .all(|byte| used.checked_shr(byte).is_some_and(|bit| bit & 1 == 1));
            let ty = if is_whole { element } else { Type::U8 };
            for byte in (0..element.bytes()).step_by(ty.bytes() as usize) {
                if used.checked_shr(start + byte)? & 1 == 1 {
                    let mut access =
                        self.access(load.address, load.space, ty.bytes(), PLAIN_READ)?;
                    access.offset = access.offset.wrapping_add(i64::from(start + byte));
                    access.is_read_only = load.proxy == Proxy::ReadOnly;
                    value = self.load_into(value, access, ty, byte * 8)?;
                }
            }
            loaded.push((part, value));
        }
        loaded.into_iter().try_for_each(|(part, value)| {
            self.synthesize(Opcode::Mov, &[bits_type(part.width)], part, &[value])
        })
    }

    /// Loads one part of a register, and merges it into `rest` at bit `shift`.
    fn load_into(
        &mut self,
        rest: Value,
        access: LoweredAccess,
        ty: Type,
        shift: u32,
    ) -> Option<Value> {
        let (piece, bits) = (self.temporary(rest.width), bits_type(rest.width));
        self.emit_transfer(access, ty, vec![Some(piece)])?;
        if shift == 0 && rest.slot.is_constant() {
            return Some(piece);
        }
        let shift = self.narrow(shift);
        let piece = self.derive(Opcode::Shl, bits, &[piece, shift])?;
        self.derive(Opcode::Or, bits, &[rest, piece])
    }

    pub fn matrix(&mut self, matrix: MatrixOp, operands: &[Operand]) -> Option<()> {
        let whole_warp = Some(self.narrow(ALL_LANES));
        let gather =
            |body: &mut Self, kind| body.emit_collective(kind, whole_warp, vec![], [None; 2]);
        if let MatrixOp::Access(access) = matrix {
            // The warp moves a tile as one, so code relies on it to order the lanes' own accesses.
            gather(self, Exchange::Sync);
            let shortcut = self.load_rows(&access).map(|()| self.builder.pc() - 1);
            self.move_matrix(&access)?;
            let end = self.builder.pc();
            if let Some(pc) = shortcut
                && let OpKind::Rare(rare) = &mut self.builder.program.ops[pc as usize].action
                && let Rare::LoadRows(load) = &mut **rare
            {
                load.end = end;
            }
            gather(self, Exchange::Sync);
            return Some(());
        }
        gather(self, Exchange::Converge);
        if let MatrixOp::SparseProduct(product) = matrix {
            return self.sparse_product(product, operands);
        }
        let operation = WarpOperation::of(matrix)?;
        let (written, expected) = (operands.iter().map(Operand::elements), &operation.operands);
        if !written.clone().map(<[_]>::len).eq(expected.iter().map(Vec::len)) {
            return None;
        }
        let mut typed = written.flatten().zip(expected.concat());
        let results = (typed.by_ref().take(expected[0].len()))
            .map(|(to, ty)| self.destination(to)?.filter(|own| own.width == Width::of(ty)))
            .collect::<Option<_>>()?;
        let sources = typed.map(|(from, ty)| self.source(from, ty)).collect::<Option<_>>()?;
        self.emit_rare(Rare::Matrix(Box::new(WarpCompute { operation, results, sources })));
        Some(())
    }

    /// Emits the shortcut past the accesses of an `ldmatrix`, whose end is yet to be set.
    fn load_rows(&mut self, load: &MatrixAccess) -> Option<()> {
        let MatrixLayout::Rows { matrices: 1 | 2 | 4, is_transposed } = load.layout else {
            return None;
        };
        if load.is_store {
            return None;
        }
        let narrow = |to| self.destination(to)?.filter(|own| own.width == Width::Narrow);
        let results = load.fragment.iter().map(narrow).collect::<Option<_>>()?;
        let access =
            self.access(load.address, Some(Space::Shared), ROW_BYTES.into(), PLAIN_READ)?;
        self.emit_rare(Rare::LoadRows(RowLoad { access, results, is_transposed, end: 0 }));
        Some(())
    }

    fn move_matrix(&mut self, transfer: &MatrixAccess) -> Option<()> {
        let (fragment, (registers, parts)) = (transfer.fragment, matrix::split(transfer.layout)?);
        if fragment.len() != registers.len() {
            return None;
        }
        let class = if transfer.is_store { PLAIN_WRITE } else { PLAIN_READ };
        let mut loaded: Vec<Value> =
            registers.iter().map(|&ty| self.builder.literal(0, Width::of(ty))).collect();
        for (number, part) in parts.iter().enumerate() {
            let whole = self.access(transfer.address, transfer.space, part.bytes, class)?;
            let line = self.line_start(whole, transfer, &part.line)?;
            let is_new_line = number == 0 || parts[number - 1].line != part.line;
            if is_new_line && matches!(transfer.layout, MatrixLayout::Rows { .. }) {
                self.emit_rare(Rare::CheckAlignment(LoweredAccess { size: ROW_BYTES, ..line }));
            }
            let offsets = self.builder.per_lane(part.offset.map(u64::from), line.base.width);
            let base = self.derive(
                Opcode::Add,
                unsigned(line.base.width.rows() * 32)?,
                &[line.base, offsets],
            )?;
            let (access, ty) = (LoweredAccess { base, ..line }, unsigned(part.bytes * 8)?);
            if transfer.is_store {
                let sources = [
                    self.source(&fragment[part.register], registers[part.register])?,
                    self.narrow(part.shift),
                ];
                let shifted = self.derive(Opcode::Shr, bits_type(sources[0].width), &sources)?;
                self.emit_transfer(access, ty, vec![Some(shifted)])?;
            } else {
                loaded[part.register] =
                    self.load_into(loaded[part.register], access, ty, part.shift)?;
            }
        }
        if transfer.is_store {
            Some(())
        } else {
            fragment.iter().zip(loaded).try_for_each(|(to, value)| self.assign(to, value))
        }
    }

    /// An access at the start of the row or column that each lane names in `line`.
    fn line_start(
        &mut self,
        whole: LoweredAccess,
        transfer: &MatrixAccess,
        line: &Lanes<u32>,
    ) -> Option<LoweredAccess> {
        let line = self.builder.per_lane(line.map(u64::from), Width::Narrow);
        match transfer.layout {
            MatrixLayout::Rows { .. } => {
                // The low half of a generic address in shared memory is its offset there.
                let (own, base) =
                    (self.resized(whole.base, Width::Narrow)?, self.temporary(Width::Narrow));
                let sources = vec![own, line, self.narrow(31)];
                let kind = Exchange::Shuffle(Shuffle::Index);
                self.emit_collective(kind, None, sources, [Some(base), None]);
                let tag = if whole.tag.is_constant() {
                    whole.tag
                } else {
                    self.narrow(Tag::UNKNOWN.0).slot
                };
                Some(LoweredAccess { base, tag, space: Some(Space::Shared), ..whole })
            }
            MatrixLayout::Strided { shape, role, major, element } => {
                let (rows, columns) = shape.size_of(role);
                let length = Operand::from(if major == Major::Row { columns } else { rows } as u32);
                let stride = self.source(transfer.stride.unwrap_or(&length), Type::U32)?;
                let [element_bits, three] = [element.bits(), 3].map(|number| self.narrow(number));
                let stride_bits = self.multiply(stride, element_bits)?;
                let stride_bytes = self.derive(Opcode::Shr, Type::U32, &[stride_bits, three])?;
                let offset = self.multiply(line, stride_bytes)?;
                let sources = [whole.base, self.resized(offset, whole.base.width)?];
                let base =
                    self.derive(Opcode::Add, unsigned(whole.base.width.rows() * 32)?, &sources)?;
                Some(LoweredAccess { base, ..whole })
            }
        }
    }
}
