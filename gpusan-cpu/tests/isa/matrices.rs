//! Cases for the matrix instructions.

use gpusan_cpu::matrix::{self, WarpOperation};
use gpusan_ptx::instruction::Type::{self, *};
use gpusan_ptx::instruction::{Address, Base, Instruction, Operand};
use gpusan_ptx::op::{MatrixLayout, MatrixOp, Op};

use crate::case::{BLOCK, Case, Judge, list};
use crate::inputs::Domain;
use crate::pattern::{expand, expand_lines};

const PRODUCTS: &str = "
$MAJORS = {row,col}.{row,col}
$TILES = {m16n16k16,m32n8k16,m8n32k16}
$RND = {,.rn,.rz,.rm,.rp}
mma.sync.aligned.m8n8k4.$MAJORS.{f16.f16.f16.f16,f32.f16.f16.f16,f32.f16.f16.f32}
mma.sync.aligned.m16n8k{8,16}.row.col.{f16.f16.f16.f16,f32.f16.f16.f32,f32.bf16.bf16.f32}
mma.sync.aligned.m16n8k{4,8}.row.col.f32.tf32.tf32.f32
mma.sync.aligned.m16n8k{16,32}.row.col.{f32.{e4m3,e5m2}.{e4m3,e5m2}.f32,f16.{e4m3,e5m2}.{e4m3,e5m2}.f16}
mma.sync.aligned.{m8n8k4,m16n8k{4,8,16}}.row.col$RND.f64.f64.f64.f64
mma.sync.aligned.{m8n8k16,m16n8k{16,32}}.row.col{,.satfinite}.s32.{u8,s8}.{u8,s8}.s32
mma.sync.aligned.{m8n8k32,m16n8k{32,64}}.row.col{,.satfinite}.s32.{u4,s4}.{u4,s4}.s32
mma.sync.aligned.{m8n8k128,m16n8k{128,256}}.row.col.s32.b1.b1.s32.{and,xor}.popc
wmma.mma.sync.aligned.$MAJORS.$TILES.{{f16,f32}.{f16,f32},f32.bf16.bf16.f32,s32.{u8.u8,s8.s8}.s32{,.satfinite}}
wmma.mma.sync.aligned.$MAJORS.{m16n16k8.f32.tf32.tf32.f32,m8n8k4$RND.f64.f64.f64.f64}
wmma.mma.sync.aligned.row.col.m8n8k32.s32.{u4.u4,s4.s4}.s32{,.satfinite}
wmma.mma.{and,xor}.popc.sync.aligned.row.col.m8n8k128.s32.b1.b1.s32
";

const TRANSFERS: &str = "
$TILES = {m16n16k16,m32n8k16,m8n32k16}
wmma.load.{a,b}.sync.aligned.{row,col}.{$TILES.{f16,bf16,u8,s8},m16n16k8.tf32,m8n8k4.f64}
wmma.load.{a.sync.aligned.row,b.sync.aligned.col}.{m8n8k32.{u4,s4},m8n8k128.b1}
wmma.{load.c,store.d}.sync.aligned.{row,col}.{$TILES.{f16,f32,s32},m16n16k8.f32,m8n8k4.f64,m8n8k{32,128}.s32}
";

pub fn cases() -> Vec<Case> {
    let transpose = "movmatrix.sync.aligned.m8n8.trans.b16";
    let mut cases = vec![Case::new(
        transpose,
        &[B32],
        &[(B32, Domain::Noise)],
        &format!("{transpose} %d0, %a0;"),
    )];
    cases.extend(expand_lines(PRODUCTS).iter().flat_map(|form| products(form)));
    for form in expand_lines(TRANSFERS) {
        cases.extend([strided(&form, false), strided(&form, true)]);
    }
    cases.extend(
        expand("{ld,st}matrix.sync.aligned.m8n8.{x1,x2,x4}{,.trans}.shared.b16")
            .iter()
            .map(|form| by_lines(form)),
    );
    cases
}

/// With floats, one case whose sums are exact and one whose sums are rounded.
fn products(form: &str) -> Vec<Case> {
    let instruction = Instruction::new(form, Vec::new());
    let Op::Matrix(matrix) = instruction.op() else { panic!("`{form}` is unknown") };
    let registers = WarpOperation::of(matrix).expect(form).operands;
    let [d, a, b, c] = [0, 1, 2, 3].map(|operand| registers[operand].len());
    let operands =
        [list("%d", 0..d), list("%a", 0..a), list("%a", a..a + b), list("%a", a + b..a + b + c)];
    let body = format!("{form} {{{}}};", operands.join("}, {"));
    let case = |name: &str, warps: usize, judge, domains: [Domain; 3]| {
        let domains =
            [a, b, c].into_iter().zip(domains).flat_map(|(count, domain)| vec![domain; count]);
        let sources: Vec<_> = registers[1..].concat().into_iter().zip(domains).collect();
        Case { threads: warps * BLOCK, judge, ..Case::new(name, &registers[0], &sources, &body) }
    };
    let types: Vec<Type> = instruction.types().collect();
    let (result, inputs) = match types[..] {
        [S32, ..] => {
            return vec![case(
                form,
                8,
                Judge::Exact,
                [Domain::Noise, Domain::Noise, Domain::Any(S32)],
            )];
        }
        [F64, ..] => {
            return vec![case(
                form,
                8,
                Judge::ExactButForNans,
                [Domain::Fraction(F64), Domain::Fraction(F64), Domain::Any(F64)],
            )];
        }
        [d, c] => (d, [F16, F16, c]),
        [d, a, b, c] => (d, [a, b, c]),
        _ => panic!("`{form}` names too few types"),
    };
    let mut cases = vec![case(form, 4, Judge::Exact, inputs.map(Domain::Whole))];
    if form.contains("row.col") {
        // A few last places of the largest partial sum.
        let (ty, absolute) =
            if result == F16 { (F16x2, 2f64.powi(-7)) } else { (F32, 2f64.powi(-19)) };
        let judge = Judge::Within { ty, relative: 0.0, absolute };
        cases.push(case(&format!("{form} rounded"), 1, judge, inputs.map(Domain::Fraction)));
    }
    cases
}

/// One warp loads from all the inputs, or stores to all the outputs, which are 8 KiB.
fn strided(form: &str, has_stride: bool) -> Case {
    const WORDS: usize = 32;
    let address = Operand::Address(Address { base: Base::Absolute, offset: 0 });
    let instruction = Instruction::new(form, vec![address; 2]);
    let Op::Matrix(MatrixOp::Access(transfer)) = instruction.op() else {
        panic!("`{form}` is unknown")
    };
    let MatrixLayout::Strided { element, .. } = transfer.layout else {
        panic!("`{form}` has no stride")
    };
    let stride = if has_stride { format!(", {}", 160 * 8 / element.bits()) } else { String::new() };
    let (registers, name) =
        (&matrix::split(transfer.layout).expect(form).0, format!("{form}{stride}"));
    let count = registers.len();
    let case = if transfer.is_store {
        let body = format!(
            "ld.param.u64 %rd0, [output]; {form} [%rd0], {{{}}}{stride};",
            list("%a", 0..count)
        );
        Case {
            spare_words: WORDS,
            ..Case::new(&name, &[], &vec![(registers[0], Domain::Noise); count], &body)
        }
    } else {
        let body = format!(
            "ld.param.u64 %rd0, [input]; {form} {{{}}}, [%rd0]{stride};",
            list("%d", 0..count)
        );
        Case::new(&name, registers, &[(B64, Domain::Noise); WORDS], &body)
    };
    Case { threads: BLOCK, ..case }
}

/// Each lane fills a line of the tile and names another lane's.
fn by_lines(form: &str) -> Case {
    let count =
        [1, 2, 4].into_iter().find(|count| form.contains(&format!(".x{count}"))).expect("a count");
    let (results, operation) = if form.starts_with("st") {
        let operands = list("%a", 2..2 + count);
        (
            vec![B64; 2],
            format!(
                "{form} [%r2], {{{operands}}}; bar.sync 0; ld.shared.v2.b64 {{%d0, %d1}}, [%r1];"
            ),
        )
    } else {
        (vec![B32; count], format!("{form} {{{}}}, [%r2];", list("%d", 0..count)))
    };
    let body = format!(
        "mov.u32 %r0, tile; mad.lo.u32 %r1, %lane, 16, %r0; st.shared.v2.b64 [%r1], {{%a0, %a1}}; bar.sync 0;
mad.lo.u32 %r2, %lane, 5, 3; and.b32 %r2, %r2, 31; mad.lo.u32 %r2, %r2, 16, %r0; {operation}"
    );
    let sources = [B64, B64, B32, B32, B32, B32].map(|ty| (ty, Domain::Noise));
    Case { threads: 2 * BLOCK, ..Case::new(form, &results, &sources, &body) }
}
