//! The instructions that treat a warp's registers as matrices.
//!
//! A matrix is spread over the lanes as a *fragment*. The ISA gives the layouts for `mma` and
//! leaves those for `wmma` to the card; here they are the H100's, since kernels do index them.

mod element;
mod fragment;
mod product;
mod transfer;

use std::array;

use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Type};

use self::product::Product;
pub use self::transfer::{Lines, Piece, Transfer, transfer};
use crate::registers::{ALL_LANES, Registers, Slot};

/// A computation on the registers of a whole warp.
pub struct WarpOperation {
    /// The type of each destination register, in the order written.
    pub results: Vec<Type>,
    /// The type of each source register, in the order written.
    pub sources: Vec<Type>,
    kind: Kind,
}

enum Kind {
    Product(Box<Product>),
    Transpose,
}

/// The meaning of an `mma`, `wmma.mma` or `movmatrix`, if it is implemented.
pub fn select(instruction: &Instruction) -> Option<WarpOperation> {
    if instruction.opcode == Opcode::Movmatrix {
        let is_known = instruction.mnemonic() == "movmatrix.sync.aligned.m8n8.trans.b16";
        return (is_known && instruction.operands.len() == 2).then(|| WarpOperation {
            results: vec![Type::B32],
            sources: vec![Type::B32],
            kind: Kind::Transpose,
        });
    }
    let product = Product::read(instruction)?;
    let [d, a, b, c] = product.fragments().map(fragment::Fragment::register_types);
    let counts = [&d, &a, &b, &c].map(Vec::len);
    instruction.operands.iter().map(register_count).eq(counts).then(|| WarpOperation {
        results: d,
        sources: [a, b, c].concat(),
        kind: Kind::Product(Box::new(product)),
    })
}

impl WarpOperation {
    /// Computes all lanes. There is a slot for each of [`Self::results`] and [`Self::sources`], and a
    /// result may share a source's.
    pub fn run(&self, registers: &mut Registers, results: &[Slot], sources: &[Slot]) {
        match &self.kind {
            Kind::Product(product) => product.run(registers, results, sources),
            Kind::Transpose => {
                let words = registers.get::<u32>(sources[0]);
                let at = |row: usize, column: usize| {
                    words[row * 4 + column / 2] >> (column % 2 * 16) & 0xffff
                };
                let transposed = array::from_fn(|lane| {
                    at(lane % 4 * 2, lane / 4) | at(lane % 4 * 2 + 1, lane / 4) << 16
                });
                registers.set(results[0], transposed, ALL_LANES);
            }
        }
    }
}

fn register_count(operand: &Operand) -> usize {
    match operand {
        Operand::Vector(registers) => registers.len(),
        _ => 1,
    }
}
