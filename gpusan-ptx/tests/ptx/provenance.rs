use gpusan_ptx::analysis::provenance::{Provenance, Root, TagOrigin, TagRule};
use gpusan_ptx::ir::Module;

use crate::module;

/// Runs the analysis on `code`, with `a`, `b` and `n` loaded from parameters and `x` accessed at
/// the end. Gives the origin of `x` and then each update, with a `?` for a root that is doubted.
fn analyse(code: &str) -> String {
    let module = module(&format!(
        ".shared .b8 tile[64];
        .entry k(.param .u64 A, .param .u64 B, .param .u64 N, .param .align 16 .b8 S[32]) {{
            .reg .b64 a, b, n, x, y, z; .reg .b32 i, j; .reg .pred p;
            ld.param.u64 a, [A]; ld.param.u64 b, [B]; ld.param.u64 n, [N]; mov.u32 i, %tid.x;
            {code}
            st.u8 [x], 0;
        }}"
    ));
    let (id, kernel) = module.functions.iter().next().unwrap();
    let provenance = Provenance::of(&module, id);
    let show = |origin: &TagOrigin| match origin {
        TagOrigin::Fixed(roots) if roots.is_empty() => "integer".to_owned(),
        TagOrigin::Fixed(roots) => show_roots(&module, roots),
        TagOrigin::Unknown => "unknown".to_owned(),
        TagOrigin::Carried(register) => kernel.registers[*register].name.clone(),
    };
    let (x, _) = kernel.registers.iter().find(|(_, register)| register.name == "x").unwrap();
    let updates = kernel.instructions().flat_map(|(index, _)| provenance.updates(index));
    let updates = updates.map(|(register, rule)| {
        let rule = match rule {
            TagRule::Copy(a) => show(a),
            TagRule::Sum(a, b) => format!("{} + {}", show(a), show(b)),
            TagRule::Difference(a, b) => format!("{} - {}", show(a), show(b)),
            TagRule::Select(_, a, b) => format!("{} or {}", show(a), show(b)),
            TagRule::Lookup => "lookup".to_owned(),
        };
        format!("; {} = {rule}", kernel.registers[*register].name)
    });
    show(&provenance.origin(x)) + &updates.collect::<String>()
}

fn show_roots(module: &Module, roots: &[Root]) -> String {
    let names = roots.chunk_by(Root::eq).map(|same| {
        let name = match same[0] {
            Root::Variable(id) | Root::Parameter { variable: id, offset: 0 } => {
                module.variables[id].name.clone()
            }
            Root::Array(array) => format!("{}..{:?}", array.start, array.end),
            Root::Parameter { variable, offset } => {
                format!("{}@{offset}", module.variables[variable].name)
            }
        };
        name + if same.len() > 1 { "?" } else { "" }
    });
    names.collect::<Vec<_>>().join(" ")
}

fn check(cases: &[(&str, &str)]) {
    for (code, expected) in cases {
        assert_eq!(analyse(code), *expected, "{code}");
    }
}

#[test]
fn ordinary_addresses_are_fixed() {
    check(&[
        ("cvta.to.global.u64 y, a; mul.wide.s32 z, i, 4; add.s64 x, y, z;", "A"),
        ("mad.lo.s64 x, n, 8, b;", "B"),
        ("add.s64 x, a, n;", "A N"),
        ("sub.s64 x, a, n;", "A N?"),
        ("mov.u64 x, a; shl.b64 y, n, 2; L: add.s64 z, x, y; mov.u64 x, z; @p bra L;", "A"),
        ("mov.u64 x, a; L: sub.s64 x, x, n; @p bra L;", "A N?"),
        ("add.s64 y, a, 4; selp.b64 x, a, y, p;", "A"),
        ("ld.param.v2.u64 {y, x}, [S+16];", "S@24"),
        ("mov.u32 j, tile; add.s32 j, j, i; cvt.u64.u32 y, j; cvta.shared.u64 x, y;", "tile"),
        ("ld.u64 z, [b]; shl.b64 y, z, 2; add.s64 x, a, y;", "A"),
        ("ld.u32 x, [b];", "integer"),
    ]);
}

#[test]
fn masks_keep_a_tag_only_where_they_align_or_mark() {
    check(&[
        ("and.b64 x, a, -16;", "A"),
        ("or.b64 y, a, 0x8000000000000001; and.b64 x, y, 0xfffffffffffe;", "A"),
        ("and.b64 y, a, 15; add.s64 x, b, y;", "B"),
        ("cvt.u64.u32 y, i; xor.b64 x, a, y;", "A"),
        ("xor.b64 x, a, -1;", "A?"),
        ("and.b64 x, a, n;", "A? N?"),
        ("ld.u64 y, [b]; xor.b64 x, a, y;", "x; y = lookup; x = A? - y"),
    ]);
}

#[test]
fn a_distance_between_pointers_never_keeps_the_wrong_one() {
    check(&[
        ("sub.s64 y, b, a; add.s64 x, a, y;", "A? B"),
        ("mad.lo.s64 y, a, -1, b; add.s64 x, a, y;", "A? B"),
        ("neg.s64 z, a; add.s64 y, z, b; add.s64 x, a, y;", "A? B"),
        ("sub.s64 y, b, a; shr.s64 y, y, 2; mad.lo.s64 x, y, 4, a;", "A?"),
        ("min.u64 x, a, b;", "A? B?"),
    ]);
}

#[test]
fn a_choice_of_pointers_is_carried() {
    check(&[
        ("selp.b64 y, a, b, p; add.s64 x, y, 4;", "x; y = A or B; x = y"),
        ("mov.u64 x, 0; @p mov.u64 x, a; add.s64 x, x, 4;", "x; x = integer; x = A"),
        ("mov.u64 x, a; @p selp.b64 x, b, z, p;", "x; x = A; x = B or integer"),
        ("selp.b64 y, a, b, p; st.u64 [a], y; mov.u64 x, a;", "A"),
    ]);
}

#[test]
fn a_pointer_from_elsewhere_is_looked_up() {
    check(&[
        ("ld.global.v2.u64 {y, x}, [a];", "x; x = lookup"),
        ("mov.u64 y, S; ld.param.u64 x, [y+8];", "x; x = lookup"),
        ("atom.exch.b64 x, [a], b;", "x; x = lookup"),
        ("mov.b64 {i, j}, a; mov.b64 x, {i, j};", "x; x = lookup"),
        ("{ .param .b64 r; call (r), a, (); ld.param.b64 x, [r]; }", "x; x = lookup"),
    ]);
}
