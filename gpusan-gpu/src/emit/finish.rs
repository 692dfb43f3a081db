//! Makes a module of the instrumented kernel and the functions that it calls.

use gpusan_core::omission::Obstacle;
use gpusan_ptx::ir::{Function, Statement};

use super::{Emitter, ExtraField, Interface};
use crate::abi::link::link;

impl Emitter<'_> {
    pub(super) fn finish(mut self) -> Result<(String, Interface), Obstacle> {
        // An extra parameter cannot be empty.
        self.field(ExtraField::Log);
        self.emit_endings();
        self.code.statements.append(&mut self.rare);
        let mut kernel = self.code.finish();
        // The sites keep the lines, and the text is shorter without them.
        for statement in kernel.body.iter_mut().flatten() {
            if let Statement::Instruction(instruction) = statement {
                instruction.location = None;
            }
        }
        (self.module.files, self.module.locations) = Default::default();
        limit_registers(&mut kernel, self.plan.variant.max_registers);
        let variables = &mut self.module.variables;
        variables[self.extra_parameter].size = Some(8 * self.interface.fields.len() as u64);
        let owner = Some(self.module.functions.next_key());
        variables[self.extra_parameter].owner = owner;
        kernel.variables.iter().for_each(|&id| variables[id].owner = owner);
        // A variable with an owner is declared only if that lists it, so this drops the unused.
        for (id, variable) in variables.iter_mut() {
            if variable.owner.is_some() || self.flat.is_outer(id) {
                variable.owner = owner;
            }
        }
        kernel.variables.retain(|&id| !self.flat.is_outer(id));
        self.module.functions.push(kernel);
        let linked = link(self.module).map_err(|_| Obstacle::ReservedName)?;
        Ok((linked.to_string(), self.interface))
    }
}

/// Keeps the kernel launchable with its block, however many registers the checks would like.
fn limit_registers(kernel: &mut Function, limit: u32) {
    let directives = &mut kernel.directives;
    directives.retain(|(name, _)| !matches!(&**name, "maxntid" | "minnctapersm" | "maxnctapersm"));
    if !directives.iter().any(|(name, _)| name == "maxnreg") {
        directives.push(("maxnreg".to_owned(), vec![limit]));
    }
}
