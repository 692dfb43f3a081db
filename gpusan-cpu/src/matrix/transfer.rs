//! Where the parts of a fragment lie in memory: `wmma.load`, `wmma.store`, `ldmatrix`, `stmatrix`.

use std::array;

use gpusan_ptx::instruction::Type;
use gpusan_ptx::op::{Major, MatrixElement, MatrixLayout, MatrixRole, MatrixShape};

use super::fragment::{Fragment, has_shape};
use crate::registers::Lanes;

/// One access in each lane, to one part of one register.
pub struct FragmentPart {
    /// An index among the fragment's registers.
    pub register: usize,
    /// The part's lowest bit in the register.
    pub shift: u32,
    pub bytes: u32,
    /// The row, or the column of a column-major matrix.
    pub line: Lanes<u32>,
    /// In bytes from the line's start.
    pub offset: Lanes<u32>,
}

/// The type of each register of a fragment, and the ordinary accesses by which the warp moves it.
pub fn split(layout: MatrixLayout) -> Option<(Vec<Type>, Vec<FragmentPart>)> {
    match layout {
        MatrixLayout::Rows { matrices, is_transposed } => {
            Some((vec![Type::B32; matrices as usize], of_rows(matrices as usize, is_transposed)))
        }
        MatrixLayout::Strided { shape, role, major, element } => {
            let fragment = has_fragment(shape, role, element)
                .then(|| Fragment::tiled(role, shape, element, true))?;
            Some((fragment.register_types(), parts(&fragment, major)?))
        }
    }
}

fn of_rows(count: usize, is_transposed: bool) -> Vec<FragmentPart> {
    let part = |register: usize, half: u32| {
        let place = |lane: usize| {
            let (quad, position) = (lane as u32 / 4, lane as u32 % 4 * 2 + half);
            if is_transposed { (position, quad) } else { (quad, position) }
        };
        FragmentPart {
            register,
            shift: 16 * half,
            bytes: if is_transposed { 2 } else { 4 },
            line: array::from_fn(|lane| 8 * register as u32 + place(lane).0),
            offset: array::from_fn(|lane| 2 * place(lane).1),
        }
    };
    let halves = 0..1 + u32::from(is_transposed);
    (0..count).flat_map(|register| halves.clone().map(move |half| part(register, half))).collect()
}

fn has_fragment(shape: MatrixShape, role: MatrixRole, element: MatrixElement) -> bool {
    let factors = match (role, element) {
        (MatrixRole::Accumulator, MatrixElement::F32) => {
            &[MatrixElement::F16, MatrixElement::Float(Type::Tf32)][..]
        }
        (MatrixRole::Accumulator, MatrixElement::S32) => &[
            MatrixElement::F16,
            MatrixElement::BIT,
            MatrixElement::Integer { bits: 4, is_signed: true },
        ],
        (MatrixRole::Accumulator, _)
            if !matches!(element, MatrixElement::F16 | MatrixElement::F64) =>
        {
            &[]
        }
        _ => &[element],
    };
    factors.iter().any(|&factor| has_shape(shape, factor, true))
}

/// A register is one part if its elements are neighbours in memory, else one for each element.
fn parts(fragment: &Fragment, major: Major) -> Option<Vec<FragmentPart>> {
    let (bits, per_register) = (fragment.element.bits(), fragment.element.per_register());
    let in_memory = |place: u16| {
        let (row, column) = (
            u32::from(place) / fragment.columns as u32,
            u32::from(place) % fragment.columns as u32,
        );
        if major == Major::Row { (row, column) } else { (column, row) }
    };
    let is_whole = per_register == 1 || in_memory(fragment.places[1][0]) == (0, 1);
    let step = if is_whole { per_register } else { 1 };
    let bytes = Some(step as u32 * bits / 8).filter(|&bytes| bytes > 0)?;
    let part = |i: usize| {
        let places = fragment.places[i % fragment.places.len()].map(in_memory);
        FragmentPart {
            register: i / per_register,
            shift: (i % per_register) as u32 * bits,
            bytes,
            line: places.map(|(line, _)| line),
            offset: places.map(|(_, position)| position * bits / 8),
        }
    };
    Some((0..fragment.registers * per_register).step_by(step).map(part).collect())
}
