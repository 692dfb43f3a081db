//! A case for each form in `forms.txt`.

use gpusan_cpu::alu::{self, Semantics};
use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Type};
use gpusan_ptx::op::{Alu, Op, Qualifier};

use crate::case::{Case, Judge, any, list};
use crate::inputs::Domain;
use crate::pattern::expand_lines;

pub fn forms() -> Vec<String> {
    expand_lines(include_str!("forms.txt"))
}

/// The operation that a line of `forms.txt` stands for, and its scalar meaning.
pub fn meaning(form: &str) -> Option<(Alu, Semantics)> {
    let (mnemonic, note) = form.split_once(' ').unwrap_or((form, ""));
    let pair = (note == "p|q").then(|| Operand::Pair(Box::new([Operand::Sink, Operand::Sink])));
    let Op::Alu(alu) = Instruction::new(mnemonic, Vec::from_iter(pair)).op() else { return None };
    alu::select_scalar(&alu).map(|semantics| (alu, semantics))
}

pub fn cases() -> impl Iterator<Item = Case> {
    let literal =
        |&(ty, text): &(Type, &str)| Case::new(text, &[ty], &[any(ty)], &format!("{text};"));
    forms().into_iter().map(|form| case(&form)).chain(LITERALS.iter().map(literal))
}

/// Each way to write a constant, and guards, with the type of `%d0` and `%a0`.
const LITERALS: [(Type, &str); 14] = [
    (Type::F32, "add.rn.f32 %d0, %a0, 0f3FC00001"),
    (Type::F32, "add.rn.f32 %d0, %a0, -1.1e-2"),
    (Type::F32, "mul.rn.f32 %d0, %a0, 0d3FF199999999999A"),
    (Type::F64, "max.f64 %d0, %a0, 0.1"),
    (Type::B32, "xor.b32 %d0, %a0, 0f3F800000"),
    (Type::B64, "xor.b64 %d0, %a0, 0d3FF0000000000001"),
    (Type::B64, "and.b64 %d0, %a0, -256"),
    (Type::U64, "add.u64 %d0, %a0, 0xfedcba9876543210U"),
    (Type::S16, "max.s16 %d0, %a0, -3"),
    (Type::U16, "min.u16 %d0, %a0, -3"),
    (Type::S32, "mad.lo.s32 %d0, %a0, 017, 0b101"),
    (Type::U32, "mul.lo.u32 %d0, %a0, WARP_SZ"),
    (Type::Pred, "xor.pred %d0, %a0, -1"),
    (Type::S32, "setp.lt.s32 %p0, %a0, 9; @%p0 neg.s32 %d0, %a0; @!%p0 not.b32 %d0, %a0"),
];

fn case(form: &str) -> Case {
    let (alu, semantics) = meaning(form).unwrap_or_else(|| panic!("`{form}` is refused"));
    let mut results = semantics.results.clone();
    let mut sources: Vec<_> = semantics.sources.iter().copied().map(any).collect();
    let constant = form.split_once(" 0x").map(|(_, digits)| format!(", 0x{digits}"));
    sources.truncate(sources.len() - usize::from(constant.is_some()));
    match alu.opcode {
        Opcode::Sin | Opcode::Cos => sources[0].1 = Domain::Angle,
        Opcode::Fns => sources[1].1 = Domain::Below(32),
        _ => {}
    }
    let mut body = format!(
        "{} {}, {}{};",
        form.split(' ').next().unwrap(),
        if results.len() == 2 { "%d0|%d1" } else { "%d0" },
        list("%a", 0..sources.len()),
        constant.unwrap_or_default(),
    );
    if semantics.reads_carry {
        body = format!("add.cc.u32 %r0, %a{}, 0xffffffff; {body}", sources.len());
        sources.push((Type::U32, Domain::Below(2)));
    }
    if semantics.writes_carry {
        body += " addc.u32 %d1, 0, 0;";
        results.push(Type::U32);
    }
    Case { judge: judge(&alu, results[0]), ..Case::new(form, &results, &sources, &body) }
}

pub fn judge(alu: &Alu, ty: Type) -> Judge {
    use Opcode::*;
    use Type::*;
    if !alu.has(Qualifier::Approx) && !alu.has(Qualifier::Full) {
        let only_moves = matches!(alu.opcode, Mov | Selp | Slct | Copysign | Cvt);
        return if ty == F64 && !only_moves { Judge::ExactButForNans } else { Judge::Exact };
    }
    // The ISA's bounds, as powers of two. For `f64` it gives none: the flushing forms keep 20 digits.
    const NONE: f64 = f64::NEG_INFINITY;
    let (relative, absolute) = match (alu.opcode, ty) {
        (_, F64) if alu.has(Qualifier::Ftz) => (-19.0, NONE),
        (_, F64) => (-52.0, NONE),
        (Rcp | Sqrt, _) => (-23.0, NONE),
        (Rsqrt, _) => (-22.9, NONE),
        (Sin | Cos, _) => (NONE, -20.5),
        (Lg2, _) => (-22.0, -22.0),
        (Ex2, F16 | F16x2) => (-9.9, NONE),
        (Ex2, Bf16 | Bf16x2) => (-7.0, NONE),
        (Tanh, F32) => (-11.0, NONE),
        (Tanh, F16 | F16x2) => (NONE, -10.987),
        (Tanh, _) => (NONE, -8.0),
        _ => (-22.0, NONE),
    };
    Judge::Within { ty, relative: f64::exp2(relative), absolute: f64::exp2(absolute) }
}
