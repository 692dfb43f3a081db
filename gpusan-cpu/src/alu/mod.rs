//! What the instructions that only compute, lane by lane, mean.
//!
//! Every form has an exact scalar definition, which one shared loop applies to each lane. The forms
//! that are hot in real kernels also have a SIMD version in `fast`, which gives the same bits.
//! Each instruction rounds its own result: a `mul` and an `add` never fuse.

mod approximate;
mod bits;
mod compare;
mod convert;
mod fast;
mod float;
mod form;
mod integer;
pub(crate) mod numerics;
pub(crate) mod real;
mod scalar;
pub(crate) mod update;
mod video;

use gpusan_ptx::instruction::{Opcode, Type};
use gpusan_ptx::op::{Alu, Qualifier};

pub use self::fast::{Vectors, select_simd};
use self::form::AluForm;
use crate::registers::{LaneMask, Registers, Slot};

/// The registers of one operation. Slots that it does not use are arbitrary.
#[derive(Clone, Copy, Debug, Default)]
pub struct Operands {
    pub results: [Slot; 2],
    pub sources: [Slot; 4],
    /// [`Semantics::mode`]
    pub mode: u32,
}

/// Computes the lanes in the mask and leaves the others. A result may share a source's slot.
pub type Compute = fn(&mut Registers, &Operands, LaneMask);

/// How to execute one instruction.
#[derive(Clone, Debug)]
pub struct Semantics {
    pub compute: Compute,
    /// Modifiers that `compute` reads at run time.
    pub mode: u32,
    /// The type of each destination, in the order written; `p|q` is two. An integer narrower than
    /// its row is extended to fill it, by its own signedness.
    pub results: Vec<Type>,
    /// The type of each source, in the order written. The caller resolves `!p`.
    pub sources: Vec<Type>,
    /// Whether one more source follows: the carry flag, as a predicate.
    pub reads_carry: bool,
    /// Whether one more result follows: the carry flag.
    pub writes_carry: bool,
}

/// The quickest way to execute an operation, or `None` for a form that is not implemented.
///
/// The caller checks the number of sources, and handles `mov` with a vector operand.
pub fn select(alu: &Alu, vectors: Vectors) -> Option<Semantics> {
    let scalar = select_scalar(alu)?;
    let (compute, mode) = select_simd(alu, vectors).unwrap_or((scalar.compute, scalar.mode));
    Some(Semantics { compute, mode, ..scalar })
}

/// Like [`select`], but always the definition that computes one lane at a time.
pub fn select_scalar(alu: &Alu) -> Option<Semantics> {
    use Opcode::*;
    let mut form = AluForm::of(alu)?;
    let form = &mut form;
    let is_float = form.types.first()?.is_float();
    let is_approximate = alu.has(Qualifier::Approx) || alu.has(Qualifier::Full);
    let semantics = match form.opcode {
        Rcp | Sqrt | Rsqrt | Div | Sin | Cos | Lg2 | Ex2 | Tanh if is_approximate => {
            approximate::select(form)
        }
        Add | Sub | Mul | Mad | Fma | Div | Rcp | Sqrt | Abs | Neg | Min | Max | Copysign
        | Testp
            if is_float =>
        {
            float::select(form)
        }
        Add | Addc | Sub | Subc | Mul | Mad | Madc | Mul24 | Mad24 | Div | Rem | Abs | Neg
        | Min | Max | Sad | Dp2a | Dp4a => integer::select(form),
        Mov | And | Or | Xor | Not | Cnot | Lop3 | Shl | Shr | Shf | Prmt | Popc | Clz | Bfind
        | Fns | Brev | Bfe | Bfi | Bmsk | Szext => bits::select(form),
        Set | Setp | Selp | Slct => compare::select(form),
        Cvt => convert::select(form),
        _ => video::select(form),
    }?;
    form.is_explained_by(&semantics).then_some(semantics)
}
