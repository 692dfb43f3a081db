//! Spells out what the matrix instructions do to memory, as probes that the lanes share among them.

use gpusan_ptx::instruction::{Address, Base, Instruction, Opcode, Operand};
use gpusan_ptx::ir::RegisterId;

use super::marks::PROBE;
use crate::code::{Code, at, compute, emit, when};
use crate::layout::WARP;

/// A load or store of a matrix by a whole warp.
pub struct Tile<'a> {
    instruction: &'a Instruction,
    base: RegisterId,
    offset: i64,
    /// The registers of a store.
    stored: Option<&'a [Operand]>,
    lines: Lines<'a>,
}

enum Lines<'a> {
    /// Each of this many lanes names a row of 16 bytes.
    PerLane(u32),
    /// Rows or columns of `length` elements, which start `stride` elements apart.
    Strided { count: u32, length: u32, element_bits: u32, stride: Option<&'a Operand> },
}

impl<'a> Tile<'a> {
    pub fn of(instruction: &'a Instruction) -> Option<Self> {
        let (address, stored, rest) = match &instruction.operands[..] {
            [Operand::Address(address), stored, rest @ ..] => {
                (address, Some(stored.elements()), rest)
            }
            [_, Operand::Address(address), rest @ ..] => (address, None, rest),
            _ => return None,
        };
        let &Address { base: Base::Register(base), offset } = address else { return None };
        let lines = match instruction.opcode {
            Opcode::Ldmatrix | Opcode::Stmatrix if instruction.has("m8n8") => {
                let mut counts = [("x1", 8), ("x2", 16), ("x4", 32)].into_iter();
                Lines::PerLane(counts.find(|(word, _)| instruction.has(word))?.1)
            }
            Opcode::Wmma => strided(instruction, rest.first())?,
            _ => return None,
        };
        Some(Self { instruction, base, offset, stored, lines })
    }

    /// The warp moves a tile as one, so code relies on it to order the lanes' own accesses.
    pub fn emit(&self, code: &mut Code) {
        let end = code.open(self.instruction.guard);
        emit!(code, "bar.warp.sync", -1);
        let lane = compute!(code, "mov.u32", Operand::Special("laneid".into()));
        match self.lines {
            Lines::PerLane(rows) => {
                let has_row = compute!(code, "setp.lt.u32", lane, rows);
                let end = code.open(when(has_row));
                self.probe(code, self.base, 0..4, 32);
                code.close(end);
            }
            Lines::Strided { count, length, element_bits, stride } => {
                let stride = code.resized(stride.unwrap_or(&length.into()), 32);
                let stride_bits = compute!(code, "mul.wide.u32", stride, element_bits);
                let stride_bytes = compute!(code, "shr.u64", stride_bits, 3);
                let bits = element_bits.max(32);
                let per_line = length * element_bits / bits;
                for round in 0..count * per_line / WARP {
                    let piece = compute!(code, "add.u32", lane, round * WARP);
                    let address = self.address(code, piece, per_line, bits / 8, stride_bytes);
                    self.probe(code, address, round..round + 1, bits);
                }
            }
        }
        emit!(code, "bar.warp.sync", -1);
        code.push(Instruction { guard: None, ..self.instruction.clone() });
        code.close(end);
    }

    fn address(
        &self,
        code: &mut Code,
        piece: RegisterId,
        per_line: u32,
        piece_bytes: u32,
        stride_bytes: RegisterId,
    ) -> RegisterId {
        let line = compute!(code, "div.u32", piece, per_line);
        let within = compute!(code, "rem.u32", piece, per_line);
        let (line, within) =
            (code.resized(&line.into(), 64), compute!(code, "mul.wide.u32", within, piece_bytes));
        let offset = compute!(code, "mad.lo.u64", line, stride_bytes, within);
        let bits = code.bits(self.base);
        compute!(code, &format!("add.u{bits}"), self.base, code.resized(&offset.into(), bits))
    }

    /// A store takes these of the fragment's registers, so that equal tiles are equal stores.
    fn probe(&self, code: &mut Code, base: RegisterId, parts: std::ops::Range<u32>, bits: u32) {
        let value = |part: u32| match self.stored {
            Some(stored) if let Some(own) = stored.get(part as usize % stored.len().max(1)) => {
                compute!(code, &format!("mov.{PROBE}.b{bits}"), own.clone()).into()
            }
            _ => compute!(code, &format!("mov.b{bits}"), 0).into(),
        };
        let mut values: Vec<Operand> = parts.map(value).collect();
        let (shape, values) = match values.len() {
            1 => (format!("b{bits}"), values.remove(0)),
            count => (format!("v{count}.b{bits}"), Operand::Vector(values)),
        };
        let space =
            self.instruction.space().map_or(String::new(), |own| format!(".{}", own.word()));
        let place = at(base, self.offset);
        match self.stored {
            Some(_) => emit!(code, &format!("st.{PROBE}{space}.{shape}"), place, values),
            None => emit!(code, &format!("ld.{PROBE}{space}.{shape}"), values, place),
        }
    }
}

fn strided<'a>(instruction: &Instruction, stride: Option<&'a Operand>) -> Option<Lines<'a>> {
    let [m, n, k] = instruction.words().find_map(|word| {
        let sizes = word.strip_prefix('m')?.split(['n', 'k']).map(|size| size.parse().ok());
        <[u32; 3]>::try_from(sizes.collect::<Option<Vec<_>>>()?).ok()
    })?;
    let (rows, columns) = match instruction.words().find(|word| word.len() == 1)? {
        "a" => (m, k),
        "b" => (k, n),
        _ => (m, n),
    };
    let (count, length) = if instruction.has("col") { (columns, rows) } else { (rows, columns) };
    let small =
        [("b1", 1), ("s4", 4), ("u4", 4)].into_iter().find(|(word, _)| instruction.has(word));
    let element_bits =
        small.map(|(_, bits)| bits).or(instruction.types().next().map(|ty| ty.bits()))?;
    let is_known = count.max(length) <= 128 && length * element_bits >= element_bits.max(32);
    is_known.then_some(Lines::Strided { count, length, element_bits, stride })
}
