use gpusan_ptx::ir::{Module, Symbol};
use gpusan_ptx::{LinkError, link, parse};

use crate::{SAMPLE, function, module, variable};

fn linked(texts: &[&str]) -> Result<Module, LinkError> {
    link(texts.iter().map(|text| module(text)).collect())
}

#[test]
fn declarations_meet_their_definitions() {
    let user = ".extern .func helper(); .extern .global .u64 table; .global .u32 own = 1;
        .visible .entry k() { .reg .b64 a; call helper; ld.global.u64 a, [table]; mov.b64 a, own; }";
    let library = ".global .u32 own = 2; .visible .global .u64 table = generic(own);
        .visible .func helper() { .local .u32 slot; .loc 1 7 0\n st.local.u32 [slot], 0; }
        .file 1 \"library.cu\"";
    // Printing and parsing shows that names are unique and declared before their use.
    let module = parse(&linked(&[user, library]).unwrap().to_string()).unwrap();
    let first_byte = |symbol| match symbol {
        Symbol::Variable(id) => module.variables[id].initializer.as_ref().unwrap().bytes[0],
        Symbol::Function(_) => panic!("not a variable"),
    };
    let used: Vec<_> = function(&module, "k").symbols().collect();
    let Symbol::Function(helper) = used[0] else { panic!("not a function") };
    let (_, store) = module.functions[helper].instructions().next().unwrap();
    assert_eq!(module.files[module.locations[store.location.unwrap()].file], "library.cu");
    assert_eq!(variable(&module, "slot").owner, Some(helper));
    assert_eq!(first_byte(used[2]), 1);
    let table = variable(&module, "table").initializer.as_ref().unwrap();
    assert_eq!(first_byte(table.relocations[0].symbol), 2);
}

#[test]
fn a_strong_definition_beats_weak_ones_and_clashes_with_another() {
    let (weak, strong) = (".weak .func f() { .local .u8 x; }", ".visible .func f() { ret; }");
    let module = linked(&[weak, strong, weak]).unwrap();
    assert_eq!((module.functions.len(), module.variables.len()), (1, 0));
    assert_eq!(function(&module, "f").instructions().count(), 1);
    assert_eq!(linked(&[strong, strong]), Err(LinkError::DefinedTwice("f".into())));
    assert_eq!(
        linked(&[strong, ".extern .global .u8 f;"]),
        Err(LinkError::KindsDiffer("f".into()))
    );
}

#[test]
fn one_module_links_to_itself() {
    let module = parse(SAMPLE).unwrap();
    assert_eq!(link(vec![module.clone()]), Ok(module));
}
