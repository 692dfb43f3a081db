//! The typed operation, and the classes that both back ends take from it.

use gpusan_core::fault::AccessMode;
use gpusan_ptx::analysis::calls::reachable;
use gpusan_ptx::analysis::flow::Flow;
use gpusan_ptx::analysis::idioms::{Definitions, Idioms, SwapWrappers};
use gpusan_ptx::analysis::shadow::{FlowRule, ShadowRules};
use gpusan_ptx::analysis::strength::AccessClass;
use gpusan_ptx::instruction::Instruction;
use gpusan_ptx::op::Op;

use super::{function, module};

fn instruction(text: &str) -> Instruction {
    let module = module(&format!(".entry k() {{ .reg .b32 a, b; .reg .b64 p; {text}; }}"));
    function(&module, "k").instructions().next().unwrap().1.clone()
}

#[test]
fn only_the_scope_of_a_device_reaches_other_streams() {
    for (text, expected) in [
        ("atom.global.add.u32 a, [p], b", AccessMode::Atomic),
        ("atom.sys.global.add.u32 a, [p], b", AccessMode::Atomic),
        ("atom.cta.global.add.u32 a, [p], b", AccessMode::Write),
        ("red.relaxed.cluster.add.u32 [p], b", AccessMode::Write),
        ("ld.acquire.cta.u32 a, [p]", AccessMode::Read),
    ] {
        let instruction = instruction(text);
        let Op::Access(access) = instruction.op() else { panic!("{text} is no access") };
        let class = AccessClass::of(&access, 0, &Idioms::default());
        assert_eq!(class.between_streams(), expected, "{text}");
    }
}

#[test]
fn slct_passes_on_the_undefined_bits_of_what_it_selects() {
    let rule = ShadowRules::default().rule(&instruction("slct.b32.s32 a, a, b, b"));
    assert_eq!(rule, Some((FlowRule::Rearrange { data: 2 }, None)));
}

#[test]
fn a_swap_is_found_under_any_number_of_wrappers() {
    let wrapper = |n| format!(".func (.reg .b32 old) f{n}(.reg .b64 p, .reg .b32 a, .reg .b32 b)");
    let mut text = format!("{} {{ atom.cas.b32 old, [p], a, b; }}", wrapper(0));
    for n in 1..=20 {
        text += &format!("{} {{ call (old), f{}, (p, a, b); }}", wrapper(n), n - 1);
    }
    // The first load is the expected value. The second is the new one, which seeds nothing.
    let module = module(&format!(
        "{text} .entry k() {{ .reg .b32 a, b; .reg .b64 p; .reg .pred q;
            ld.u32 a, [p]; ld.u32 b, [p + 4]; again: call (a), f20, (p, a, b); @q bra again; }}"
    ));
    let (id, kernel) = module.functions.iter().find(|(_, own)| own.is_kernel).unwrap();
    let wrappers = SwapWrappers::among(&module, &reachable(&module, id));
    let idioms = Idioms::of(kernel, &Flow::of(kernel), &Definitions::of(kernel), &wrappers);
    assert_eq!(Vec::from_iter(idioms.swap_seeds), [0]);
}
