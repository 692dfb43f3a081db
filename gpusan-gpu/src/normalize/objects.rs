//! The objects that a kernel's variables and parameters stand for.

use std::collections::BTreeSet;
use std::ops::Range;

use gpusan_core::fault::Object;
use gpusan_core::memory::MemoryKind;
use gpusan_core::omission::Obstacle;
use gpusan_ptx::analysis::provenance::{Root, TagOrigin};
use gpusan_ptx::instruction::Space;
use gpusan_ptx::ir::{Linkage, Module, Parameter, Variable, VariableId};
use gpusan_ptx::op::{BulkOp, Op};

use super::recursion::FrameShape;
use super::{AccessKind, CopySide, FlatKernel};
use crate::abi::memory::ObjectSpace;
use crate::abi::sync::SHARED_ALIGNMENT;

/// An object that lies within the instrumented kernel: shared, local, a parameter or a copied string.
pub struct OwnObject {
    pub variable: VariableId,
    pub space: Space,
    /// The size of dynamic shared memory is the launch's.
    pub description: Object,
    /// Set if it holds the frames of a recursive function.
    pub frames: Option<FrameShape>,
}

/// Where the value of a root that lies outside the instrumented kernel comes from.
#[derive(Clone, Copy)]
pub enum OuterRoot {
    /// This offset in the kernel's parameters.
    Parameter(usize),
    /// A variable of the original module, at this address.
    Variable(u64),
}

/// What a root stands for: an index into [`FlatKernel::objects`] or [`FlatKernel::outer`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ObjectRef {
    Own(usize),
    Outer(usize),
}

impl FlatKernel {
    /// The index of the object that is the dynamic shared memory.
    pub fn dynamic_shared(&self) -> Option<usize> {
        self.objects.iter().position(|own| own.description.kind == MemoryKind::DynamicShared)
    }

    pub fn frames(&self, object: ObjectRef) -> Option<FrameShape> {
        if let ObjectRef::Own(index) = object { self.objects[index].frames } else { None }
    }

    /// The bytes of a frame that an access must keep to, if its pointer came from an array there.
    pub fn array_bounds(&self, access: AccessKind, object: ObjectRef) -> Option<Range<u64>> {
        let (array, ObjectRef::Own(index)) = (access.array?, object) else { return None };
        let own = self.objects.get(index).filter(|own| own.variable == array.depot)?;
        let size = own.description.size;
        Some(u64::from(array.start).min(size)..array.end.map_or(size, u64::from).min(size))
    }

    pub fn space(&self, object: ObjectRef) -> Space {
        if let ObjectRef::Own(index) = object { self.objects[index].space } else { Space::Global }
    }

    pub fn object_space(&self, object: ObjectRef) -> ObjectSpace {
        match self.space(object) {
            Space::Shared => ObjectSpace::Shared,
            Space::Local => ObjectSpace::Local,
            _ => ObjectSpace::Global,
        }
    }

    /// How records name an object. The allocations in a launch's table come after these.
    pub fn object_id(&self, object: ObjectRef) -> u32 {
        match object {
            ObjectRef::Own(index) => index as u32,
            ObjectRef::Outer(index) => (self.objects.len() + index) as u32,
        }
    }

    /// Whether it has memory that starts each launch unwritten.
    pub fn has_scratch_memory(&self) -> bool {
        self.objects.iter().any(|own| matches!(own.space, Space::Shared | Space::Local))
    }

    /// Whether the variable stays in the original module.
    pub fn is_outer(&self, variable: VariableId) -> bool {
        matches!(self.roots.get(&Root::Variable(variable)), Some(ObjectRef::Outer(_)))
    }

    /// Where an object's shadows lie among those of shared memory, in bytes of that memory.
    pub fn shared_offset(&self, object: usize) -> u64 {
        let is_dynamic = Some(object) == self.dynamic_shared();
        self.shared_bytes_of(if is_dynamic { &self.objects } else { &self.objects[..object] })
    }

    pub fn static_shared_bytes(&self) -> u64 {
        self.shared_bytes_of(&self.objects)
    }

    fn shared_bytes_of(&self, objects: &[OwnObject]) -> u64 {
        let shared = objects.iter().filter(|own| own.space == Space::Shared);
        shared.map(|own| own.description.size.next_multiple_of(SHARED_ALIGNMENT.into())).sum()
    }

    pub(super) fn add_variable(
        &mut self,
        id: VariableId,
        source: &Module,
        original: VariableId,
        address: Option<u64>,
    ) -> Result<(), Obstacle> {
        let (original, dynamic) = (&source.variables[original], self.dynamic_shared());
        let variable = &mut self.module.variables[id];
        let mut name = Some(original.name.clone());
        let kind = match variable.space {
            Space::Global if let Some(address) = address => {
                self.roots.insert(Root::Variable(id), ObjectRef::Outer(self.outer.len()));
                self.outer.push(OuterRoot::Variable(address));
                return Ok(());
            }
            // The driver names every variable that the program could share between kernels.
            Space::Global if original.initializer.iter().all(|i| i.relocations.is_empty()) => {
                (variable.initializer, variable.linkage) =
                    (original.initializer.clone(), Linkage::Internal);
                if original.space == Space::Const {
                    MemoryKind::Constant
                } else {
                    MemoryKind::GlobalVariable
                }
            }
            Space::Shared if variable.size.is_some() => MemoryKind::Shared,
            Space::Shared => MemoryKind::DynamicShared,
            Space::Local => {
                let owner = original.owner.filter(|_| original.space == Space::Local);
                name = owner.map(|owner| source.functions[owner].name.clone());
                MemoryKind::Local
            }
            Space::Param if self.kernel.parameters.contains(&Parameter::Variable(id)) => {
                name = None;
                MemoryKind::Parameter
            }
            Space::Param => return Ok(()),
            _ => return Err(Obstacle::HiddenVariable),
        };
        if matches!(variable.space, Space::Shared | Space::Local) {
            variable.alignment = variable.alignment.max(4);
        }
        match dynamic.filter(|_| kind == MemoryKind::DynamicShared) {
            Some(index) => _ = self.roots.insert(Root::Variable(id), ObjectRef::Own(index)),
            None => self.add_object(id, kind, name),
        }
        Ok(())
    }

    pub(super) fn add_object(&mut self, id: VariableId, kind: MemoryKind, name: Option<String>) {
        let Variable { space, size, .. } = self.module.variables[id];
        let description = Object { kind, size: size.unwrap_or(0), name, allocation: None };
        self.roots.insert(Root::Variable(id), ObjectRef::Own(self.objects.len()));
        self.objects.push(OwnObject { variable: id, space, description, frames: None });
    }

    /// Adds a root for each word of the parameters that some address may come from.
    pub(super) fn add_parameters(&mut self, offsets: &[usize]) {
        let updates = (0..self.body().len()).flat_map(|index| self.provenance.updates(index));
        let origins = updates.flat_map(|(_, rule)| rule.inputs());
        let origins = origins.chain(self.accesses.values().map(|access| &access.origin));
        let copies = self.kernel.instructions().filter_map(|(_, own)| match own.op() {
            Op::Bulk(BulkOp::Copy(copy)) => Some(CopySide::both_of(&copy)),
            _ => None,
        });
        let copied = Vec::from_iter(copies.flatten().map(|side| side.origin(&self.provenance)));
        let roots = origins.chain(&copied).flat_map(|origin| match origin {
            TagOrigin::Fixed(roots) => &roots[..],
            _ => &[],
        });
        for root in roots.copied().collect::<BTreeSet<_>>() {
            let Root::Parameter { variable, offset } = root else { continue };
            let mut parameters = self.kernel.parameters.iter().zip(offsets);
            if let Some((_, start)) =
                parameters.find(|(own, _)| **own == Parameter::Variable(variable))
            {
                self.roots.insert(root, ObjectRef::Outer(self.outer.len()));
                self.outer.push(OuterRoot::Parameter(start + offset as usize));
            }
        }
    }
}
