//! Lowers the accesses that are made of several smaller ones, and the matrix instructions.

use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Space, Type};

use super::body::Body;
use super::compute::{bits_type, unsigned};
use super::memory::{PLAIN_READ, PLAIN_WRITE, elements};
use crate::address::Tag;
use crate::matrix::{self, Lines};
use crate::program::{
    Access, Action, Collective, Exchange, Rare, Shuffle, Value, WarpCompute, Width,
};
use crate::registers::{ALL_LANES, Lanes};

impl Body<'_> {
    /// The bytes of a load that the source asked for, where the compiler has widened it.
    pub fn used_bytes(&self) -> Option<u32> {
        self.function.body.as_ref()?.get(self.statement.checked_sub(1)?)?.used_bytes_mask()
    }

    /// Loads only the `used` bytes, since the rest may lie outside the object or be another thread's.
    pub fn load_used_bytes(
        &mut self,
        load: &Instruction,
        element: Type,
        parts: &[Option<Value>],
        used: u32,
    ) -> Option<()> {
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
                        self.access(load.operands.get(1)?, load.space(), ty.bytes(), PLAIN_READ)?;
                    access.offset = access.offset.wrapping_add(i64::from(start + byte));
                    value = self.load_into(value, access, ty, byte * 8)?;
                }
            }
            loaded.push((part, value));
        }
        loaded.into_iter().try_for_each(|(part, value)| {
            self.synthesize(Opcode::Mov, &[bits_type(part.width)], part, &[value])
        })
    }

    /// `rest` with what an access loads, from bit `shift` on.
    fn load_into(&mut self, rest: Value, access: Access, ty: Type, shift: u32) -> Option<Value> {
        let (piece, bits) = (self.temporary(rest.width), bits_type(rest.width));
        self.emit_transfer(access, ty, vec![Some(piece)])?;
        if shift == 0 && rest.slot.is_constant() {
            return Some(piece);
        }
        let shift = self.narrow(shift);
        let piece = self.derive(Opcode::Shl, bits, &[piece, shift])?;
        self.derive(Opcode::Or, bits, &[rest, piece])
    }

    pub fn matrix(&mut self, instruction: &Instruction) -> Option<()> {
        let whole_warp = self.narrow(ALL_LANES);
        if let Some(transfer) = matrix::transfer(instruction) {
            // The warp moves a tile as one, so code relies on it to order the lanes' own accesses.
            self.gather(Exchange::Sync, whole_warp);
            self.move_matrix(instruction, &transfer)?;
            self.gather(Exchange::Sync, whole_warp);
            return Some(());
        }
        self.gather(Exchange::Converge, whole_warp);
        let operation = matrix::select(instruction)?;
        let (to, from) = instruction.operands.split_first()?;
        let from: Vec<&Operand> = from.iter().flat_map(elements).collect();
        if from.len() != operation.sources.len() {
            return None;
        }
        let sources = from
            .iter()
            .zip(&operation.sources)
            .map(|(from, &ty)| self.source(from, ty))
            .collect::<Option<_>>()?;
        let results: Vec<Value> =
            elements(to).iter().map(|to| self.destination(to)?).collect::<Option<_>>()?;
        let fits = results
            .iter()
            .map(|result| result.width)
            .eq(operation.results.iter().map(|&ty| Width::of(ty)));
        fits.then(|| {
            self.emit_rare(Rare::Matrix(Box::new(WarpCompute { operation, results, sources })))
        })
    }

    fn move_matrix(
        &mut self,
        instruction: &Instruction,
        transfer: &matrix::Transfer,
    ) -> Option<()> {
        let [first, second, rest @ ..] = &instruction.operands[..] else { return None };
        let (address, fragment) =
            if transfer.is_store { (first, elements(second)) } else { (second, elements(first)) };
        if fragment.len() != transfer.registers.len() {
            return None;
        }
        let class = if transfer.is_store { PLAIN_WRITE } else { PLAIN_READ };
        let mut loaded: Vec<Value> =
            transfer.registers.iter().map(|&ty| self.builder.literal(0, Width::of(ty))).collect();
        for piece in &transfer.pieces {
            let whole = self.access(address, instruction.space(), piece.bytes, class)?;
            let line = self.line_start(whole, &transfer.lines, &piece.line, rest.first())?;
            let offsets = self.builder.per_lane(piece.offset.map(u64::from), line.base.width);
            let base = self.derive(
                Opcode::Add,
                unsigned(line.base.width.rows() * 32)?,
                &[line.base, offsets],
            )?;
            let (access, ty) = (Access { base, ..line }, unsigned(piece.bytes * 8)?);
            if transfer.is_store {
                let sources = [
                    self.source(&fragment[piece.register], transfer.registers[piece.register])?,
                    self.narrow(piece.shift),
                ];
                let shifted = self.derive(Opcode::Shr, bits_type(sources[0].width), &sources)?;
                self.emit_transfer(access, ty, vec![Some(shifted)])?;
            } else {
                loaded[piece.register] =
                    self.load_into(loaded[piece.register], access, ty, piece.shift)?;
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
        whole: Access,
        lines: &Lines,
        line: &Lanes<u32>,
        stride: Option<&Operand>,
    ) -> Option<Access> {
        let line = self.builder.per_lane(line.map(u64::from), Width::Narrow);
        match *lines {
            Lines::PerLane => {
                // The low half of a generic address in shared memory is its offset there.
                let (own, base) =
                    (self.resized(whole.base, Width::Narrow)?, self.temporary(Width::Narrow));
                let sources = vec![own, line, self.narrow(31)];
                let kind = Exchange::Shuffle(Shuffle::Index);
                self.emit(Action::Collective(Box::new(Collective {
                    kind,
                    mask: None,
                    sources,
                    result: Some(base),
                    predicate: None,
                })));
                let tag = if whole.tag.is_constant() {
                    whole.tag
                } else {
                    self.narrow(Tag::UNKNOWN.0).slot
                };
                Some(Access { base, tag, space: Some(Space::Shared), ..whole })
            }
            Lines::Strided { element_bits, default_stride } => {
                let stride = match stride {
                    Some(stride) => self.source(stride, Type::U32)?,
                    None => self.narrow(default_stride),
                };
                let [element_bits, three] = [element_bits, 3].map(|number| self.narrow(number));
                let stride_bits = self.multiply(stride, element_bits)?;
                let stride_bytes = self.derive(Opcode::Shr, Type::U32, &[stride_bits, three])?;
                let offset = self.multiply(line, stride_bytes)?;
                let sources = [whole.base, self.resized(offset, whole.base.width)?];
                let base =
                    self.derive(Opcode::Add, unsigned(whole.base.width.rows() * 32)?, &sources)?;
                Some(Access { base, ..whole })
            }
        }
    }
}
