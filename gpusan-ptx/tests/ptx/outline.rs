//! A large module gives the same kernels as if it were parsed at once.

use gpusan_ptx::ir::Module;
use gpusan_ptx::{Outline, parse};

use crate::{HEADER, SAMPLE, function};

const CALLS: &str = r#"
    .func leaf() { .loc 1 7 1
        ret; }
    .func inner() { /* } */ { call leaf; } // }
        ret; }
    .func unused() { ret; }
    .func other();
    .alias other, inner;
    .entry direct() { call other; ret; }
    .entry indirect() { .reg .b64 %f; mov.u64 %f, leaf; p: .callprototype _ (); call %f, p; ret; }
    .file 1 "calls.cu""#;

pub fn padded(text: &str) -> String {
    format!("{text}\n//{}", " ".repeat(1 << 18))
}

fn outline(text: &str) -> Outline {
    Outline::read(&padded(&format!("{HEADER}{text}"))).unwrap()
}

fn with_kernel(outline: &mut Outline, name: &str) -> Result<Module, String> {
    let (_, id) = outline.kernels().find(|(own, _)| own == name).unwrap();
    outline.with_kernel(id).map(|module| (*module).clone()).map_err(|error| error.to_string())
}

fn defined(module: &Module) -> Vec<&str> {
    let functions = module.functions.values().filter(|function| function.body.is_some());
    functions.map(|function| &*function.name).collect()
}

#[test]
fn only_what_a_kernel_calls_is_parsed() {
    let mut outline = outline(CALLS);
    assert!(defined(outline.declarations()).is_empty());
    let module = with_kernel(&mut outline, "direct").unwrap();
    assert_eq!(defined(&module), ["leaf", "inner", "direct"]);
    let (_, ret) = function(&module, "leaf").instructions().next().unwrap();
    let location = &module.locations[ret.location.unwrap()];
    assert_eq!((&*module.files[location.file], location.line, ret.ptx_line), ("calls.cu", 7, 4));
    assert_eq!(defined(&with_kernel(&mut outline, "indirect").unwrap()).len(), 5);
}

#[test]
fn the_whole_prints_as_if_parsed_at_once() {
    for text in [SAMPLE, &format!("{HEADER}{CALLS}")] {
        let whole = Outline::read(&padded(text)).unwrap().into_whole().unwrap();
        assert_eq!(whole.to_string(), parse(text).unwrap().to_string());
    }
}

#[test]
fn a_variable_inside_a_body_is_declared_at_once() {
    let outline = outline(".entry k() { .global .u32 count; st.global.u32 [count], 1; }");
    assert_eq!(outline.declarations().variables.len(), 1);
}

#[test]
fn an_error_in_a_body_shows_with_its_kernel_and_line() {
    let mut outline = outline(".entry good() { ret; }\n.entry bad() {\n ret }");
    assert!(with_kernel(&mut outline, "good").is_ok());
    assert!(with_kernel(&mut outline, "bad").unwrap_err().starts_with("line 4:"));
}
