//! `mma` and `wmma.mma`.
//!
//! For floats narrower than `f64`, the ISA leaves the order and the rounding of the sums open. They
//! are made in `f64` and rounded once, which is at least as accurate as any card.

use std::cell::RefCell;

use gpusan_ptx::instruction::{Instruction, Modifier, Opcode};

use super::element::Element;
use super::fragment::{Fragment, Major, Role, Shape};
use crate::alu::real::{Format, Rounding};
use crate::registers::{Registers, Slot};

/// How two factors join a sum.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// Their product is exact in an `f64`.
    Multiply,
    Fused(Rounding),
    /// `.xor.popc`
    CountDifferent,
}

pub struct Product {
    shape: Shape,
    d: Fragment,
    a: Fragment,
    b: Fragment,
    c: Fragment,
    step: Step,
    saturates: bool,
}

thread_local! {
    /// Room for the three matrices, kept so that an instruction allocates nothing.
    static MATRICES: RefCell<Vec<f64>> = const { RefCell::new(Vec::new()) };
}

impl Product {
    pub fn read(instruction: &Instruction) -> Option<Self> {
        let is_wmma = instruction.opcode == Opcode::Wmma && instruction.has("mma");
        if !is_wmma && instruction.opcode != Opcode::Mma {
            return None;
        }
        let (mut elements, mut majors, mut options) = (Vec::new(), Vec::new(), Vec::new());
        for modifier in &instruction.modifiers {
            match (Element::named_by(modifier), modifier) {
                (Some(element), _) => elements.push(element),
                (None, Modifier::Word(word)) => match Major::named_by(word) {
                    Some(major) => majors.push(major),
                    None if ["mma", "sync", "aligned"].contains(&&**word) => {}
                    None => options.extend(Shape::named_by(word).is_none().then_some(&**word)),
                },
                _ => return None,
            }
        }
        let shape = instruction.words().find_map(Shape::named_by)?;
        let [d, a, b, c] = match elements[..] {
            [d, c] if is_wmma => [d, Element::F16, Element::F16, c],
            _ => elements.try_into().ok()?,
        };
        let step = step(a, &options)?;
        let is_quad_pair = shape == Shape::QUAD_PAIR && a == Element::F16;
        let [a_major, b_major] = majors[..] else { return None };
        let is_valid = [a, b].iter().all(|&factor| shape.suits(factor, is_wmma))
            && a.bits() == b.bits()
            && [d, c].iter().all(|&sum| accumulates(sum, a) && accumulates(sum, b))
            && (is_wmma || is_quad_pair || majors == [Major::Row, Major::Column]);
        let fragment = |role, element, major| match is_quad_pair {
            true => Fragment::of_quad_pairs(role, element, major),
            false => Fragment::tiled(role, shape, element, is_wmma),
        };
        is_valid.then(|| Self {
            shape,
            d: fragment(Role::Accumulator, d, Major::Row),
            a: fragment(Role::A, a, a_major),
            b: fragment(Role::B, b, b_major),
            c: fragment(Role::Accumulator, c, Major::Row),
            step,
            saturates: options == ["satfinite"],
        })
    }

    /// In the order of the operands.
    pub fn fragments(&self) -> [&Fragment; 4] {
        [&self.d, &self.a, &self.b, &self.c]
    }

    pub fn run(&self, registers: &mut Registers, results: &[Slot], sources: &[Slot]) {
        MATRICES.with_borrow_mut(|matrices| {
            matrices.resize(self.a.size() + self.b.size() + self.c.size(), 0.0);
            let (a, rest) = matrices.split_at_mut(self.a.size());
            let (b, sums) = rest.split_at_mut(self.b.size());
            self.a.gather(registers, sources, a);
            self.b.gather(registers, &sources[self.a.registers..], b);
            self.c.gather(registers, &sources[self.a.registers + self.b.registers..], sums);
            match self.step {
                Step::Multiply => self.accumulate(a, b, sums, |a, b, sum| a * b + sum),
                Step::CountDifferent => {
                    self.accumulate(a, b, sums, |a, b, sum| (a - b).abs() + sum)
                }
                Step::Fused(Rounding::Nearest) => self.accumulate(a, b, sums, f64::mul_add),
                Step::Fused(rounding) => self.accumulate(a, b, sums, |a, b, sum| {
                    let [a, b, sum] = [a, b, sum].map(|x| Format::F64.decode(x.to_bits()));
                    f64::from_bits(Format::F64.encode((a * b).plus(sum, rounding), rounding))
                }),
            }
            self.d.scatter(sums, self.saturates, registers, results);
        });
    }

    fn accumulate(
        &self,
        a: &[f64],
        b: &[f64],
        sums: &mut [f64],
        step: impl Fn(f64, f64, f64) -> f64,
    ) {
        /// Every shape's width is a multiple of this, and so many sums stay in vector registers.
        const STRIP: usize = 8;
        let Shape { m, n, k } = self.shape;
        for (row, (a, sums)) in a.chunks_exact(k).zip(sums.chunks_exact_mut(n)).enumerate() {
            let b = b[row / m * k * n..].as_chunks::<STRIP>().0;
            for (strip, sums) in sums.as_chunks_mut::<STRIP>().0.iter_mut().enumerate() {
                *sums = a
                    .iter()
                    .zip(b[strip..].iter().step_by(n / STRIP))
                    .fold(*sums, |sums, (&a, b)| {
                        std::array::from_fn(|column| step(a, b[column], sums[column]))
                    });
            }
        }
    }
}

fn step(factor: Element, options: &[&str]) -> Option<Step> {
    Some(match (factor, options) {
        (Element::BIT, ["and", "popc"]) => Step::Multiply,
        (Element::BIT, ["xor", "popc"]) => Step::CountDifferent,
        (Element::BIT, _) => return None,
        (Element::F64, [] | ["rn"]) => Step::Fused(Rounding::Nearest),
        (Element::F64, ["rz"]) => Step::Fused(Rounding::Zero),
        (Element::F64, ["rm"]) => Step::Fused(Rounding::Down),
        (Element::F64, ["rp"]) => Step::Fused(Rounding::Up),
        (Element::Integer { .. }, ["satfinite"]) | (_, []) => Step::Multiply,
        _ => return None,
    })
}

/// Whether products of `factor` may be summed in `sum`.
fn accumulates(sum: Element, factor: Element) -> bool {
    match factor {
        Element::Integer { .. } => sum == Element::S32,
        Element::F64 => sum == Element::F64,
        Element::Float(_) => matches!(sum, Element::F16 | Element::F32),
    }
}
