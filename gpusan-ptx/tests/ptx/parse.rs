use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Space};
use gpusan_ptx::ir::{Label, Module, Statement, Symbol};
use gpusan_ptx::parse;

use crate::{HEADER, SAMPLE, function, module, variable};

/// The sample as parsed, and as parsed again after printing. All that is tested holds of both.
fn samples() -> [Module; 2] {
    let parsed = parse(SAMPLE).unwrap();
    let again = parse(&parsed.to_string()).unwrap();
    [parsed, again]
}

fn instruction<'a>(module: &'a Module, prefix: &str) -> &'a Instruction {
    let mut instructions = function(module, "sample").instructions().map(|(_, i)| i);
    instructions.find(|instruction| instruction.mnemonic().starts_with(prefix)).unwrap()
}

#[test]
fn printing_reaches_a_fixed_point() {
    let [_, again] = samples();
    let text = again.to_string();
    assert_eq!(parse(&text).unwrap().to_string(), text);
}

#[test]
fn initialisers_become_bytes_and_relocations() {
    for module in samples() {
        let initializer = |name| variable(&module, name).initializer.clone().unwrap();
        assert_eq!(initializer("grid").bytes, [1u32, 0, 2, 3].map(u32::to_le_bytes).concat());
        assert_eq!(variable(&module, "grid").size, Some(24));
        assert_eq!(initializer("halves").bytes, [0.5, -0.5, -1.].map(f32::to_le_bytes).concat());
        assert_eq!(variable(&module, "halves").size, Some(12));
        assert_eq!(initializer("counter").bytes, (-20i16).to_le_bytes());
        assert!(variable(&module, "counter").managed);
        assert_eq!(variable(&module, "dynamic").size, None);
        let places = |name| -> Vec<_> {
            let relocations = initializer(name).relocations;
            relocations.iter().map(|r| (r.offset, r.addend, r.generic, r.byte)).collect()
        };
        assert_eq!(places("pointers"), [(0, 8, true, None), (8, 0, false, None)]);
        assert_eq!(places("packed"), [(1, 4, true, Some(0)), (2, 4, true, Some(1))]);
    }
}

#[test]
fn a_location_has_its_inlining_chain() {
    for module in samples() {
        let innermost = instruction(&module, "ld.global.nc").location;
        let chain = std::iter::successors(innermost, |&id| module.locations[id].inlined_at);
        let frames: Vec<_> = chain
            .map(|id| &module.locations[id])
            .map(|at| (&*module.files[at.file], at.line, at.function.as_deref()))
            .collect();
        let expected = [
            ("/include/header.h", 30, Some("inner")),
            ("/include/header.h", 20, Some("outer")),
            ("/src/café.cu", 11, None),
        ];
        assert_eq!(frames, expected);
        assert!(function(&module, "twice").instructions().all(|(_, i)| i.location.is_none()));
    }
}

#[test]
fn labels_and_registers_belong_to_their_scope() {
    for module in samples() {
        let kernel = function(&module, "sample");
        let body = kernel.body.as_ref().unwrap();
        let branches: Vec<_> = kernel.instructions().filter(|(_, i)| i.guard.is_some()).collect();
        let distances = branches.iter().map(|(index, branch)| {
            let Operand::Label(label) = branch.operands[0] else { panic!("{branch:?}") };
            body.iter().position(|s| *s == Statement::Label(label)).unwrap() as isize
                - *index as isize
        });
        assert_eq!(distances.collect::<Vec<_>>(), [-2, 1]);
        assert_ne!(branches[0].1.guard.unwrap().predicate, branches[1].1.guard.unwrap().predicate);
        let is_table = |label: &Label| matches!(label, Label::BranchTargets(t) if t.len() == 2);
        assert!(kernel.labels.values().any(is_table));
    }
}

#[test]
fn operands_keep_their_meaning() {
    for module in samples() {
        let (load, store) = (instruction(&module, "ld.global.nc"), instruction(&module, "st.sh"));
        assert!(load.mnemonic().contains(".L1::evict_last"));
        assert!(matches!(load.operands[1], Operand::Address(address) if address.offset == -8));
        assert_eq!(store.space(), Some(Space::Shared));
        assert_eq!(store.read(), load.written()[1..]);
        let shuffle = instruction(&module, "shfl");
        assert_eq!(shuffle.written().len(), 2);
        assert_eq!(shuffle.operands[3..], [31, 0xffff_ffff].map(Operand::Integer));
        let texture = instruction(&module, "tex");
        assert_eq!((texture.opcode, texture.read().len()), (Opcode::Tex, 3));
        let Operand::Symbol(Symbol::Function(callee), 0) = instruction(&module, "call").operands[1]
        else {
            panic!("the call names no function")
        };
        assert_eq!(module.functions[callee].name, "twice", "an alias stands for its target");
    }
}

#[test]
fn parameters_are_laid_out_by_their_own_alignment() {
    for module in samples() {
        let (kernel, _) = module.functions.iter().find(|(_, f)| f.is_kernel).unwrap();
        let layout: Vec<_> = module.parameter_layout(kernel).into_iter().map(|p| p.1).collect();
        assert_eq!(layout, [0..1, 8..16, 16..40]);
    }
}

#[test]
fn constant_expressions_follow_c() {
    let cases = [
        ("1 + 2 * 3 - 4", 3),
        ("1 << 4 >> 2", 4),
        ("-8 >> 1", -4),
        ("(.u64) -8 >> 60", 15),
        ("-1 < 0U ? 5 : 6", 6),
        ("010 + 0b11 + 0x10", 27),
        ("!0 + (~0 & 6 ^ 3)", 6),
        ("1.5 < 2.0", 1),
    ];
    for (text, value) in cases {
        let module = module(&format!(".entry k() {{ .reg .b64 x; mov.b64 x, {text}; }}"));
        let (_, mov) = function(&module, "k").instructions().next().unwrap();
        assert_eq!(mov.operands[1], Operand::Integer(value), "{text}");
    }
}

#[test]
fn declared_registers_cost_nothing_until_used() {
    let module = module(".entry k() { .reg .b32 %r1<4000000000>; mov.b32 %r13999999999, %r10; }");
    assert_eq!(function(&module, "k").registers.len(), 2);
}

#[test]
fn malformed_text_is_refused_with_its_line() {
    let cases = [
        (".entry k() {\n.reg .b32 %r<2>;\nmov.b32 %r2, 0;\n}", 4, "`%r2` is not declared"),
        (".entry k() {\nbra nowhere;\n}", 3, "`nowhere` is not declared"),
        (".entry k() {\n.reg .b32 a;\nmov.b32 a, 0\nret;\n}", 4, "expected `;`, found `ret`"),
        (".entry k() {\nret;", 3, "found the end of the text"),
        (".entry k() {}\n.entry k() {}", 3, "`k` is declared twice"),
        (".global .u31 x;", 2, "`.u31` is no type"),
        (".global .u8 x[1] = {1, 2};", 2, "more values than it holds"),
        (".global .u8 x = 1 / 0;", 2, "has no value"),
        (".global .u64 x[1 << 40][1 << 40];", 2, "too large"),
        (".global .u8 x[2][1 << 30] = {{1}, {2}};", 2, "more than 256 MiB"),
        ("\n/* never closed", 3, "found `/*`"),
        ("\u{1b}[0m", 2, "found `\\u{1b}`"),
        (".address_size 32", 2, "32-bit addresses are not supported"),
    ];
    for (text, line, message) in cases {
        let error = parse(&format!("{HEADER}{text}")).unwrap_err();
        assert!(error.line == line && error.message.contains(message), "{text}: {error}");
    }
    assert!(parse("").unwrap_err().message.contains("`.version`"));
}

#[test]
fn deep_nesting_is_refused() {
    let contexts = [".entry k() {", ".entry k() { op ", ".global .u8 x = "];
    for (context, opener) in
        contexts.iter().flat_map(|c| ["{", "[", "(", "-", "1?"].map(|o| (c, o)))
    {
        assert!(parse(&format!("{HEADER}{context}{}", opener.repeat(100_000))).is_err());
    }
}
