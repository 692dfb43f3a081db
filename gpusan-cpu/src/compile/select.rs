//! The vector instructions for each form of arithmetic that is compiled. `None` is for the others.
//!
//! Each gives the bits of its definition in `alu`, but that a floating-point result may be anything that
//! is not finite where the true one is not.

use gpusan_ptx::instruction::Opcode::{self, *};
use gpusan_ptx::instruction::Type::{self, *};
use gpusan_ptx::op::Qualifier::{self, *};
use gpusan_ptx::op::Rounding::{Nearest, Zero};
use gpusan_ptx::op::orderings::{AT_MOST, EQUAL, GREATER, LESS, UNORDERED};

use super::encode::{self, x86::*};
use super::graph::Eight::{self, Narrow, Wide as Double};
use super::graph::{Dataflow, Extra, NodeValue};
use crate::program::DataFlow;

const SIGN: u32 = 1 << 31;

/// The predicate of `vcmpps` for each set of orderings.
const COMPARISONS: [u8; 16] = [11, 17, 0, 18, 30, 12, 29, 7, 3, 25, 8, 26, 22, 4, 21, 15];

type Pair = [NodeValue; 2];

impl Dataflow<'_> {
    pub fn translate(&mut self, flow: &DataFlow) -> Option<()> {
        let (alu, &[(result, result_type)]) = (flow.alu.as_ref()?, &flow.results[..]) else {
            return None;
        };
        let (mut qualifiers, opcode) = (alu.qualifiers.clone(), alu.opcode);
        qualifiers.retain(|own| *own != Round(Nearest));
        let mut sources = Vec::new();
        for &(value, ty) in &flow.sources {
            let source = self.read(value)?;
            sources.push(self.extended(source, ty));
        }
        let narrow = Vec::from_iter(sources.iter().map_while(|source| match *source {
            Narrow(vector) => Some(vector),
            Double(_) => None,
        }));
        let eight = match (opcode, &alu.types[..], &qualifiers[..], &sources[..]) {
            (Mov, [_], [], &[source]) => source,
            (Selp, [_], [], &[a, b, Narrow(mask)]) => self.select(mask, a, b)?,
            (Setp, &[ty], qualifiers, &[a, b]) => Narrow(self.compare(qualifiers, ty, a, b)?),
            (Cvt, &[to, from], [], &[source]) if !to.is_float() && !from.is_float() => {
                self.resize(source, from.is_signed(), to.bits())?
            }
            (Cvt, &[to, from], qualifiers, _) => {
                Narrow(self.convert(qualifiers, to, from, &narrow)?)
            }
            (_, [F32], [rest @ .., Ftz], _) => Narrow(self.single_flushing(opcode, rest, &narrow)?),
            (_, [F32], qualifiers, _) => Narrow(self.single(opcode, qualifiers, &narrow)?),
            (_, [F64], [], sources) => Double(self.double(opcode, sources)?),
            (_, &[ty @ (B64 | U64 | S64)], qualifiers, sources) => {
                Double(self.long(opcode, qualifiers, ty.is_signed(), sources)?)
            }
            (Mul | Mad, &[ty @ (U32 | S32)], [Wide], &[Narrow(a), Narrow(b), ref addend @ ..]) => {
                let [a, b] = [a, b].map(|factor| self.widen(VPMOVZXDQ, factor));
                let product = self.pairwise(if ty == S32 { VPMULDQ } else { VPMULUDQ }, a, b);
                Double(match *addend {
                    [Double(c)] => self.pairwise(VPADDQ, product, c),
                    _ => product,
                })
            }
            (_, &[ty @ (Pred | B16 | U16 | S16 | B32 | U32 | S32)], qualifiers, _) => {
                Narrow(self.integer(opcode, qualifiers, ty, &narrow)?)
            }
            _ => return None,
        };
        // A maths function may choose a constant that is not finite, and the interpreter must see that.
        match (opcode, eight) {
            (Mov | Selp, Narrow(word)) if flow.float_risk.is_some() => _ = self.finite(word, &[]),
            (Mov | Selp, Double(pair)) if flow.float_risk.is_some() => self.finite_doubles(pair),
            _ => {}
        }
        let eight = self.extended(eight, result_type);
        self.write(result, eight)
    }

    /// A value of 8 or 16 bits, extended to fill its row.
    fn extended(&mut self, eight: Eight, ty: Type) -> Eight {
        let (Narrow(word), bits @ (8 | 16)) = (eight, ty.bits()) else { return eight };
        Narrow(if ty.is_signed() {
            let raised = self.with_constant(VPSLLVD, word, 32 - bits);
            self.with_constant(VPSRAVD, raised, 32 - bits)
        } else {
            self.with_constant(VPAND, word, (1 << bits) - 1)
        })
    }

    fn pairwise(&mut self, opcode: encode::Opcode, a: Pair, b: Pair) -> Pair {
        [0, 1].map(|half| self.binary(opcode, a[half], b[half]))
    }

    fn not(&mut self, a: NodeValue) -> NodeValue {
        self.with_constant(VPXOR, a, !0)
    }

    fn select(&mut self, mask: NodeValue, a: Eight, b: Eight) -> Option<Eight> {
        Some(match (a, b) {
            (Narrow(a), Narrow(b)) => Narrow(self.choose(mask, a, b)),
            (Double(a), Double(b)) => {
                let masks = self.widen(VPMOVSXDQ, mask);
                Double([0, 1].map(|half| self.choose(masks[half], a[half], b[half])))
            }
            _ => return None,
        })
    }

    fn resize(&mut self, source: Eight, is_signed: bool, bits: u32) -> Option<Eight> {
        Some(match (source, bits) {
            (Narrow(word), 64) => {
                Double(self.widen(if is_signed { VPMOVSXDQ } else { VPMOVZXDQ }, word))
            }
            (Double(pair), 8 | 16 | 32) => Narrow(self.narrow(pair, false)),
            (_, 8 | 16 | 32 | 64) => source,
            _ => return None,
        })
    }

    fn compare_singles(&mut self, orderings: u8, a: NodeValue, b: NodeValue) -> NodeValue {
        self.instruction(VCMPPS, Some(a), b, Extra::Byte(COMPARISONS[usize::from(orderings)]))
    }

    fn compare(
        &mut self,
        qualifiers: &[Qualifier],
        ty: Type,
        a: Eight,
        b: Eight,
    ) -> Option<NodeValue> {
        let orderings = match (qualifiers, ty, a, b) {
            (&[Compare(orderings)], F32, Narrow(a), Narrow(b)) => {
                return Some(self.compare_singles(orderings, a, b));
            }
            (&[Compare(orderings), Ftz], F32, Narrow(a), Narrow(b)) => {
                let [a, b] = [a, b].map(|source| self.flush(source));
                return Some(self.compare_singles(orderings, a, b));
            }
            (&[Compare(orderings)], ..) if !ty.is_float() => orderings & !UNORDERED,
            _ => return None,
        };
        // A test of two orderings is the opposite of the third.
        let negates = orderings.count_ones() == 2;
        let (is_equality, a, b) =
            match if negates { orderings ^ (AT_MOST | GREATER) } else { orderings } {
                EQUAL => (true, a, b),
                GREATER => (false, a, b),
                LESS => (false, b, a),
                _ => return None,
            };
        // The processor orders only signed numbers, so unsigned ones have their top bit flipped.
        let flips = !is_equality && !ty.is_signed();
        let holds = match (a, b) {
            (Narrow(a), Narrow(b)) => {
                let [a, b] = [a, b]
                    .map(|word| if flips { self.with_constant(VPXOR, word, SIGN) } else { word });
                self.binary(if is_equality { VPCMPEQD } else { VPCMPGTD }, a, b)
            }
            (Double(a), Double(b)) => {
                let mut holds = self.pairwise(if is_equality { VPCMPEQQ } else { VPCMPGTQ }, a, b);
                if flips {
                    let differ = self.pairwise(VPXOR, a, b);
                    holds = self.pairwise(VPXOR, holds, differ);
                }
                let signs = self.narrow(holds, true);
                self.with_constant(VPSRAVD, signs, 31)
            }
            _ => return None,
        };
        Some(if negates { self.not(holds) } else { holds })
    }

    /// The lowest `count` bits, where only the low byte of `count` is read.
    fn low_ones(&mut self, count: NodeValue) -> NodeValue {
        let (ones, count) = (self.constant(!0), self.with_constant(VPAND, count, 0xff));
        let high = self.binary(VPSLLVD, ones, count);
        self.not(high)
    }

    fn integer(
        &mut self,
        opcode: Opcode,
        qualifiers: &[Qualifier],
        ty: Type,
        sources: &[NodeValue],
    ) -> Option<NodeValue> {
        let by_sign = |signed, unsigned| if ty.is_signed() { signed } else { unsigned };
        Some(match (opcode, qualifiers, sources) {
            (Not, [], &[a]) => self.not(a),
            (And, [], &[a, b]) => self.binary(VPAND, a, b),
            (Or, [], &[a, b]) => self.binary(VPOR, a, b),
            (Xor, [], &[a, b]) => self.binary(VPXOR, a, b),
            (Add, [], &[a, b]) => self.binary(VPADDD, a, b),
            (Sub, [], &[a, b]) => self.binary(VPSUBD, a, b),
            (Shl, [], &[a, b]) => self.binary(VPSLLVD, a, b),
            (Shr, [], &[a, b]) => self.binary(by_sign(VPSRAVD, VPSRLVD), a, b),
            (Min, [], &[a, b]) => self.binary(by_sign(VPMINSD, VPMINUD), a, b),
            (Max, [], &[a, b]) => self.binary(by_sign(VPMAXSD, VPMAXUD), a, b),
            (Abs, [], &[a]) => self.unary(VPABSD, a),
            (Neg, [], &[a]) => {
                let zero = self.constant(0);
                self.binary(VPSUBD, zero, a)
            }
            (Mul, [Low | Wide], &[a, b]) => self.binary(VPMULLD, a, b),
            (Mad, [Low | Wide], &[a, b, c]) => {
                let product = self.binary(VPMULLD, a, b);
                self.binary(VPADDD, product, c)
            }
            (Mul, [High], &[a, b]) if ty.bits() == 32 => {
                let odd = [a, b].map(|factor| self.shuffle(VPSHUFD, factor, 0xf5));
                let [even, odd] =
                    self.pairwise(by_sign(VPMULDQ, VPMULUDQ), [a, odd[0]], [b, odd[1]]);
                let even = self.shuffle(VPSHUFD, even, 0xf5);
                self.instruction(VPBLENDD, Some(even), odd, Extra::Byte(0xaa))
            }
            (Bfe, [], &[a, at, count]) if ty == U32 => {
                let at = self.with_constant(VPAND, at, 0xff);
                let (shifted, kept) = (self.binary(VPSRLVD, a, at), self.low_ones(count));
                self.binary(VPAND, shifted, kept)
            }
            (Bfi, [], &[field, base, at, count]) => {
                let (at, ones) = (self.with_constant(VPAND, at, 0xff), self.low_ones(count));
                let [field, mask] = self.pairwise(VPSLLVD, [field, ones], [at, at]);
                let (new, old) = (self.binary(VPAND, mask, field), self.binary(VPANDN, mask, base));
                self.binary(VPOR, new, old)
            }
            _ => return None,
        })
    }

    /// The low 64 bits of a product, from those of the factors' words.
    fn long_product(&mut self, a: NodeValue, b: NodeValue) -> NodeValue {
        let swapped = self.shuffle(VPSHUFD, b, 0xb1);
        let crossed = self.binary(VPMULLD, a, swapped);
        let mirrored = self.shuffle(VPSHUFD, crossed, 0xb1);
        let (high, zero) = (self.binary(VPADDD, crossed, mirrored), self.constant(0));
        let high = self.instruction(VPBLENDD, Some(high), zero, Extra::Byte(0x55));
        let low = self.binary(VPMULUDQ, a, b);
        self.binary(VPADDQ, low, high)
    }

    fn long(
        &mut self,
        opcode: Opcode,
        qualifiers: &[Qualifier],
        is_signed: bool,
        sources: &[Eight],
    ) -> Option<Pair> {
        Some(match (opcode, qualifiers, sources) {
            (Not, [], &[Double(a)]) => a.map(|half| self.not(half)),
            (And, [], &[Double(a), Double(b)]) => self.pairwise(VPAND, a, b),
            (Or, [], &[Double(a), Double(b)]) => self.pairwise(VPOR, a, b),
            (Xor, [], &[Double(a), Double(b)]) => self.pairwise(VPXOR, a, b),
            (Add, [], &[Double(a), Double(b)]) => self.pairwise(VPADDQ, a, b),
            (Sub, [], &[Double(a), Double(b)]) => self.pairwise(VPSUBQ, a, b),
            (Neg, [], &[Double(a)]) => {
                let zero = self.constant(0);
                self.pairwise(VPSUBQ, [zero; 2], a)
            }
            (Shl | Shr, [], &[Double(a), Narrow(count)]) => {
                let counts = self.widen(VPMOVZXDQ, count);
                if opcode == Shl || !is_signed {
                    return Some(self.pairwise(
                        if opcode == Shl { VPSLLVQ } else { VPSRLVQ },
                        a,
                        counts,
                    ));
                }
                // A negative number is shifted as its complement.
                let zero = self.constant(0);
                let signs = self.pairwise(VPCMPGTQ, [zero; 2], a);
                let positive = self.pairwise(VPXOR, a, signs);
                let shifted = self.pairwise(VPSRLVQ, positive, counts);
                self.pairwise(VPXOR, shifted, signs)
            }
            (Mul | Mad, [Low], &[Double(a), Double(b), ref addend @ ..]) => {
                let product = [0, 1].map(|half| self.long_product(a[half], b[half]));
                match *addend {
                    [Double(c)] => self.pairwise(VPADDQ, product, c),
                    _ => product,
                }
            }
            _ => return None,
        })
    }

    fn multiply_add(&mut self, a: NodeValue, b: NodeValue, c: NodeValue) -> NodeValue {
        self.instruction(VFMADD231PS, Some(a), b, Extra::Addend(c))
    }

    fn single(
        &mut self,
        opcode: Opcode,
        qualifiers: &[Qualifier],
        sources: &[NodeValue],
    ) -> Option<NodeValue> {
        let result = match (opcode, qualifiers, sources) {
            (Add, [], &[a, b]) => self.binary(VADDPS, a, b),
            (Sub, [], &[a, b]) => self.binary(VSUBPS, a, b),
            (Mul, [], &[a, b]) => self.binary(VMULPS, a, b),
            (Fma | Mad, [], &[a, b, c]) => self.multiply_add(a, b, c),
            (Div, [] | [Full], &[a, b]) => self.binary(VDIVPS, a, b),
            (Rcp, [] | [Approx], &[a]) => {
                let one = self.constant(1f32.to_bits());
                self.binary(VDIVPS, one, a)
            }
            (Sqrt, [] | [Approx], &[a]) => self.unary(VSQRTPS, a),
            (Neg, [], &[a]) => self.with_constant(VPXOR, a, SIGN),
            (Abs, [], &[a]) => self.with_constant(VPAND, a, !SIGN),
            (Min | Max, [], &[a, b]) => {
                // These give `b` if either is a NaN. Of two zeros, their bits choose the sign.
                let (winner, join) = if opcode == Min { (VMINPS, VPOR) } else { (VMAXPS, VPAND) };
                let (winner, both) = (self.binary(winner, a, b), self.binary(join, a, b));
                let are_equal = self.compare_singles(EQUAL, a, b);
                self.choose(are_equal, both, winner)
            }
            _ => return None,
        };
        let can_turn_finite = matches!(opcode, Div | Rcp | Min | Max);
        Some(self.finite(result, if can_turn_finite { &[] } else { sources }))
    }

    /// Leaves only the sign in the lanes of `mask`.
    fn zero_where(&mut self, mask: NodeValue, value: NodeValue) -> NodeValue {
        let magnitude = self.with_constant(VPAND, mask, !SIGN);
        self.binary(VPANDN, magnitude, value)
    }

    fn is_below(&mut self, value: NodeValue, bound: f32) -> NodeValue {
        let (bound, magnitude) =
            (self.constant(bound.to_bits()), self.with_constant(VPAND, value, !SIGN));
        self.binary(VPCMPGTD, bound, magnitude)
    }

    fn flush(&mut self, value: NodeValue) -> NodeValue {
        let is_subnormal = self.is_below(value, f32::MIN_POSITIVE);
        self.zero_where(is_subnormal, value)
    }

    fn single_flushing(
        &mut self,
        opcode: Opcode,
        qualifiers: &[Qualifier],
        sources: &[NodeValue],
    ) -> Option<NodeValue> {
        let mut sources = Vec::from_iter(sources.iter().map(|&source| self.flush(source)));
        match (opcode, qualifiers) {
            (Add | Sub | Min | Max | Neg | Abs, []) | (Rcp | Sqrt, [Approx]) => {
                let result = self.single(opcode, qualifiers, &sources)?;
                return Some(self.flush(result));
            }
            (Mul, []) => sources.push(self.constant(SIGN)),
            (Fma | Mad, []) => {}
            _ => return None,
        }
        // Twice the result shows whether it is below the normal numbers when rounded to all its digits.
        let [a, b, c] = sources[..] else { return None };
        let [twice_a, twice_c] = self.pairwise(VADDPS, [a, c], [a, c]);
        let twice = self.multiply_add(twice_a, b, twice_c);
        let (is_tiny, result) =
            (self.is_below(twice, 2.0 * f32::MIN_POSITIVE), self.single(Fma, &[], &sources)?);
        Some(self.zero_where(is_tiny, result))
    }

    fn double(&mut self, opcode: Opcode, sources: &[Eight]) -> Option<Pair> {
        let result = match (opcode, sources) {
            (Add, &[Double(a), Double(b)]) => self.pairwise(VADDPD, a, b),
            (Sub, &[Double(a), Double(b)]) => self.pairwise(VSUBPD, a, b),
            (Mul, &[Double(a), Double(b)]) => self.pairwise(VMULPD, a, b),
            (Fma | Mad, &[Double(a), Double(b), Double(c)]) => [0, 1].map(|half| {
                self.instruction(VFMADD231PD, Some(a[half]), b[half], Extra::Addend(c[half]))
            }),
            _ => return None,
        };
        self.finite_doubles(result);
        Some(result)
    }

    fn finite_doubles(&mut self, values: Pair) {
        // A number less itself is zero or a NaN, and so is the high word of that as an `f32`.
        let differences = self.pairwise(VSUBPD, values, values);
        let words = self.narrow(differences, true);
        self.finite(words, &[]);
    }

    /// The nearest `f16` or `bf16`, in the low half of each word.
    fn rounded(&mut self, value: NodeValue, is_half: bool) -> NodeValue {
        if is_half {
            let packed = self.shuffle(VCVTPS2PH, value, 0);
            let back = self.unary(VCVTPH2PS, packed);
            self.finite(back, &[value]);
            return self.unary(VPMOVZXWD, packed);
        }
        self.finite(value, &[value]);
        let high = self.with_constant(VPSRLVD, value, 16);
        let (is_odd, raised) =
            (self.with_constant(VPAND, high, 1), self.with_constant(VPADDD, value, 0x7fff));
        let sum = self.binary(VPADDD, raised, is_odd);
        self.finite(sum, &[]);
        self.with_constant(VPSRLVD, sum, 16)
    }

    fn convert(
        &mut self,
        qualifiers: &[Qualifier],
        to: Type,
        from: Type,
        sources: &[NodeValue],
    ) -> Option<NodeValue> {
        Some(match (qualifiers, to, from, sources) {
            ([], F32, S32 | S16 | U16 | S8 | U8, &[a]) => self.unary(VCVTDQ2PS, a),
            ([], F32, Bf16, &[a]) => self.with_constant(VPSLLVD, a, 16),
            ([], F32, F16, &[a]) => {
                let twice = self.binary(VPACKUSDW, a, a);
                let packed = self.shuffle(VPERMQ, twice, 0x08);
                let result = self.unary(VCVTPH2PS, packed);
                self.finite(result, &[])
            }
            ([], F16 | Bf16, F32, &[a]) => self.rounded(a, to == F16),
            ([], F16x2 | Bf16x2, F32, &[high, low]) => {
                let [high, low] = [high, low].map(|value| self.rounded(value, to == F16x2));
                let high = self.with_constant(VPSLLVD, high, 16);
                self.binary(VPOR, high, low)
            }
            (&[RoundToInteger(rounding @ (Nearest | Zero))], S32, F32, &[a]) => {
                // The processor gives the least integer for whatever is out of range.
                self.finite(a, &[a]);
                let integer = self.unary(if rounding == Zero { VCVTTPS2DQ } else { VCVTPS2DQ }, a);
                let limit = self.constant((SIGN as f32).to_bits());
                let is_too_great = self.compare_singles(GREATER | EQUAL, a, limit);
                self.binary(VPXOR, integer, is_too_great)
            }
            _ => return None,
        })
    }
}
