//! The crate's behaviour through its public interface.

mod fatbin;
mod fuzz;
mod link;
mod op;
mod outline;
mod parse;
mod provenance;

use gpusan_ptx::ir::{Function, Module, Variable};

const SAMPLE: &str = include_str!("sample.ptx");
const HEADER: &str = ".version 8.0 .target sm_80 .address_size 64\n";

fn module(text: &str) -> Module {
    gpusan_ptx::parse(&format!("{HEADER}{text}")).unwrap()
}

fn function<'a>(module: &'a Module, name: &str) -> &'a Function {
    module.functions.values().find(|function| function.name == name).unwrap()
}

fn variable<'a>(module: &'a Module, name: &str) -> &'a Variable {
    module.variables.values().find(|variable| variable.name == name).unwrap()
}
