//! Where the parts of a fragment lie in memory: `wmma.load`, `wmma.store`, `ldmatrix`, `stmatrix`.

use std::array;

use gpusan_ptx::instruction::{Instruction, Modifier, Opcode, Type};

use super::element::Element;
use super::fragment::{Fragment, Major, Role, Shape};
use super::register_count;
use crate::registers::Lanes;

/// A load or store of a fragment, as ordinary accesses that the whole warp makes.
pub struct Transfer {
    pub is_store: bool,
    /// The type of each register of the fragment.
    pub registers: Vec<Type>,
    pub lines: Lines,
    pub pieces: Vec<Piece>,
}

/// Where each row, or each column of a column-major matrix, starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lines {
    /// Line `n` starts at lane `n`'s address, which must be a multiple of 16.
    PerLane,
    /// Line `n` starts `n * stride` elements after the address. An operand may give the stride.
    Strided { element_bits: u32, default_stride: u32 },
}

/// One access in each lane, to one part of one register.
pub struct Piece {
    /// An index into [`Transfer::registers`].
    pub register: usize,
    /// The part's lowest bit in the register.
    pub shift: u32,
    pub bytes: u32,
    pub line: Lanes<u32>,
    /// In bytes from the line's start.
    pub offset: Lanes<u32>,
}

/// The accesses of `instruction`, if it moves a fragment and is implemented.
pub fn transfer(instruction: &Instruction) -> Option<Transfer> {
    let transfer = match instruction.opcode {
        Opcode::Ldmatrix | Opcode::Stmatrix => of_lines(instruction)?,
        Opcode::Wmma => of_strided(instruction)?,
        _ => return None,
    };
    let fragment = instruction.operands.get(usize::from(transfer.is_store))?;
    (register_count(fragment) == transfer.registers.len()).then_some(transfer)
}

/// The words other than those that every such instruction may have.
fn options(instruction: &Instruction) -> Vec<&str> {
    let is_option = |word: &&str| {
        !matches!(*word, "sync" | "aligned" | "b1" | "u4" | "s4") && Shape::named_by(word).is_none()
    };
    let mut options: Vec<&str> = instruction.words().filter(is_option).collect();
    options.sort_unstable();
    options
}

fn of_lines(instruction: &Instruction) -> Option<Transfer> {
    let (is_transposed, count) = match options(instruction)[..] {
        ["m8n8", count] => (false, count),
        ["m8n8", "trans", count] => (true, count),
        _ => return None,
    };
    let count = 1 << ["x1", "x2", "x4"].iter().position(|word| *word == count)?;
    let piece = |register: usize, half: u32| {
        let place = |lane: usize| {
            let (quad, position) = (lane as u32 / 4, lane as u32 % 4 * 2 + half);
            if is_transposed { (position, quad) } else { (quad, position) }
        };
        Piece {
            register,
            shift: 16 * half,
            bytes: if is_transposed { 2 } else { 4 },
            line: array::from_fn(|lane| 8 * register as u32 + place(lane).0),
            offset: array::from_fn(|lane| 2 * place(lane).1),
        }
    };
    let halves = 0..1 + u32::from(is_transposed);
    let pieces =
        (0..count).flat_map(|register| halves.clone().map(move |half| piece(register, half)));
    instruction.types().eq([Type::B16]).then(|| Transfer {
        is_store: instruction.opcode == Opcode::Stmatrix,
        registers: vec![Type::B32; count],
        lines: Lines::PerLane,
        pieces: pieces.collect(),
    })
}

fn of_strided(instruction: &Instruction) -> Option<Transfer> {
    let mut options = options(instruction);
    let major = options.iter().find_map(|word| Major::named_by(word))?;
    options.retain(|word| Major::named_by(word) != Some(major));
    let (role, is_store) = match options[..] {
        ["a", "load"] => (Role::A, false),
        ["b", "load"] => (Role::B, false),
        ["c", "load"] => (Role::Accumulator, false),
        ["d", "store"] => (Role::Accumulator, true),
        _ => return None,
    };
    let shape = instruction.words().find_map(Shape::named_by)?;
    let element = instruction.modifiers.iter().find_map(Element::named_by)?;
    if !has_fragment(shape, role, element)
        || instruction.modifiers.iter().any(|m| matches!(m, Modifier::Vector(_)))
    {
        return None;
    }
    let fragment = Fragment::tiled(role, shape, element, true);
    let (rows, columns) = shape.size_of(role);
    let default_stride = if major == Major::Row { columns } else { rows } as u32;
    Some(Transfer {
        is_store,
        registers: fragment.register_types(),
        lines: Lines::Strided { element_bits: element.bits(), default_stride },
        pieces: pieces(&fragment, major)?,
    })
}

fn has_fragment(shape: Shape, role: Role, element: Element) -> bool {
    let factors = match (role, element) {
        (Role::Accumulator, Element::F32) => &[Element::F16, Element::Float(Type::Tf32)][..],
        (Role::Accumulator, Element::S32) => {
            &[Element::F16, Element::BIT, Element::Integer { bits: 4, is_signed: true }]
        }
        (Role::Accumulator, _) if !element.is_accumulator() => &[],
        _ => &[element],
    };
    factors.iter().any(|&factor| shape.suits(factor, true))
}

/// A register is one piece if its elements are neighbours in memory, else one for each element.
fn pieces(fragment: &Fragment, major: Major) -> Option<Vec<Piece>> {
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
    let piece = |i: usize| {
        let places = fragment.places[i % fragment.places.len()].map(in_memory);
        Piece {
            register: i / per_register,
            shift: (i % per_register) as u32 * bits,
            bytes,
            line: places.map(|(line, _)| line),
            offset: places.map(|(_, position)| position * bits / 8),
        }
    };
    Some((0..fragment.registers * per_register).step_by(step).map(piece).collect())
}
