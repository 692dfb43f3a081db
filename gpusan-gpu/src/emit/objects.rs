//! The addresses of objects and of their shadows.

use std::mem::offset_of;

use gpusan_ptx::analysis::provenance::Root;
use gpusan_ptx::instruction::{Instruction, Operand, Space};
use gpusan_ptx::ir::{RegisterId, Symbol, VariableId};

use super::{Emitter, ExtraField, call};
use crate::abi::memory::{Descriptor, ObjectSpace, WORD};
use crate::abi::race::CELL_BYTES;
use crate::builder::{at, bytes_variable, compute, symbol};
use crate::normalize::{ObjectRef, PassMark};
use crate::plan::Shadows;

/// The object that an access has been found to lie in.
#[derive(Clone, Copy)]
pub enum Located {
    Known(ObjectRef),
    /// The address of its [`Descriptor`].
    Descriptor(RegisterId),
    /// The same, for one that is known to be in global memory.
    Global(RegisterId),
}

impl Emitter<'_> {
    pub(super) fn prepare_frames(&mut self) {
        for (index, own) in self.flat.objects.iter().enumerate() {
            if own.space == Space::Local && self.shadows_of(ObjectRef::Own(index)).init {
                let bytes = own.description.size.max(1).next_multiple_of(WORD.into());
                let shadow = self.add_local("gpusan_init", bytes);
                self.frame_shadows.insert(index, shadow);
            }
        }
    }

    pub(super) fn add_local(&mut self, name: &str, bytes: u64) -> VariableId {
        let id = self.module.variables.push(bytes_variable(name, Space::Local, Some(bytes)));
        self.code.function.variables.push(id);
        id
    }

    fn shadows_of(&self, object: ObjectRef) -> Shadows {
        self.plan.variant.shadows(self.flat, object)
    }

    pub(super) fn is_global(&self, object: Located) -> bool {
        matches!(object, Located::Known(ObjectRef::Outer(_)) | Located::Global(_))
    }

    /// The shadows that an object in global memory has, or may have.
    pub(super) fn global_shadows(&self, object: Located) -> Shadows {
        match object {
            Located::Known(object) => self.shadows_of(object),
            _ => self.plan.variant.looked_up,
        }
    }

    /// An object's address as an access in this space has it. Only global and generic ones are wide.
    pub(super) fn base(&mut self, object: ObjectRef, space: Option<Space>) -> RegisterId {
        let own = match object {
            ObjectRef::Outer(index) => return self.field(ExtraField::Base(index)),
            ObjectRef::Own(index) => &self.flat.objects[index],
        };
        let variable = symbol(own.variable);
        match space {
            None => self.code.generic(variable, own.space),
            Some(Space::Global) => compute!(self.code, "mov.u64", variable),
            Some(Space::Shared) => compute!(self.code, "mov.u32", variable),
            Some(_) => compute!(self.code, "cvt.u32.u64", compute!(self.code, "mov.u64", variable)),
        }
    }

    /// The size of one of the kernel's own objects.
    pub(super) fn size(&mut self, index: usize) -> Operand {
        match Some(index) == self.flat.dynamic_shared() {
            true => self.field(ExtraField::DynamicBytes).into(),
            false => self.flat.objects[index].description.size.into(),
        }
    }

    /// The address of an object's init shadow, within the object's own space.
    pub(super) fn near_init_shadow(&mut self, object: ObjectRef) -> Option<(RegisterId, Space)> {
        let address = match object {
            _ if !self.shadows_of(object).init => return None,
            ObjectRef::Outer(index) => self.field(ExtraField::InitShadow(index)),
            ObjectRef::Own(index) => match self.frame_shadows.get(&index) {
                Some(&shadow) => compute!(self.code, "mov.u64", symbol(shadow)),
                None => {
                    compute!(self.code, "add.u32", self.shared.init, self.flat.shared_offset(index))
                }
            },
        };
        Some((address, self.flat.space(object)))
    }

    fn read_descriptor(&mut self, descriptor: RegisterId, offset: usize, bits: u32) -> Operand {
        compute!(self.code, "ld.u{bits}", at(descriptor, offset as i64)).into()
    }

    /// This and the next two give a generic address, or zero for a shadow that is not kept.
    pub(super) fn init_shadow(&mut self, object: Located) -> Operand {
        match object {
            Located::Known(object) => match self.near_init_shadow(object) {
                Some((address, space)) => self.code.generic(address, space).into(),
                None => 0.into(),
            },
            Located::Descriptor(own) | Located::Global(own) => {
                self.read_descriptor(own, offset_of!(Descriptor, init_shadow), 64)
            }
        }
    }

    pub(super) fn race_shadow(&mut self, object: Located) -> Operand {
        match object {
            Located::Known(object) if !self.shadows_of(object).race => 0.into(),
            Located::Known(ObjectRef::Outer(index)) => {
                self.field(ExtraField::RaceShadow(index)).into()
            }
            Located::Known(ObjectRef::Own(index)) => {
                let offset = u64::from(CELL_BYTES / WORD) * self.flat.shared_offset(index);
                let address = compute!(self.code, "add.u32", self.shared.race, offset);
                self.code.generic(address, Space::Shared).into()
            }
            Located::Descriptor(own) | Located::Global(own) => {
                self.read_descriptor(own, offset_of!(Descriptor, race_shadow), 64)
            }
        }
    }

    pub(super) fn footprint(&mut self, object: Located) -> Operand {
        match object {
            Located::Known(ObjectRef::Outer(index)) => {
                self.field(ExtraField::Footprint(index)).into()
            }
            Located::Known(ObjectRef::Own(_)) => 0.into(),
            Located::Descriptor(own) | Located::Global(own) => {
                self.read_descriptor(own, offset_of!(Descriptor, footprint), 64)
            }
        }
    }

    pub(super) fn object_id(&mut self, object: Located) -> Operand {
        match object {
            Located::Known(object) => self.flat.object_id(object).into(),
            Located::Descriptor(own) | Located::Global(own) => {
                self.read_descriptor(own, offset_of!(Descriptor, id), 32)
            }
        }
    }

    pub(super) fn object_space(&mut self, object: Located) -> Operand {
        match object {
            Located::Known(object) => (self.flat.object_space(object) as u32).into(),
            Located::Global(_) => (ObjectSpace::Global as u32).into(),
            Located::Descriptor(own) => {
                self.read_descriptor(own, offset_of!(Descriptor, space), 32)
            }
        }
    }

    pub(super) fn enter_frame(&mut self, frame: ObjectRef, offset: &Operand, bytes: u64) {
        if let shadow @ Operand::Register(_) = self.init_shadow(Located::Known(frame)) {
            let start = compute!(self.code, "add.u64", shadow, offset.clone());
            call!(self, "gpusan_enter_frame", start, bytes.div_ceil(WORD.into()));
        }
    }

    /// Emits one of the program's instructions. Its global variables stay in the original module, and
    /// the checks take some dynamic shared memory, so it is told of those through the extra parameter.
    pub(super) fn push_original(&mut self, mut instruction: Instruction) {
        if PassMark::of(&instruction) == Some(PassMark::Probe) {
            return;
        }
        if let Some(copy) = self.restored_copy(&instruction) {
            instruction = copy;
        }
        for operand in &mut instruction.operands {
            operand.for_each_leaf(&mut |leaf| match leaf {
                Operand::Special(name) if name == "dynamic_smem_size" => {
                    *leaf = self.field(ExtraField::DynamicBytes).into();
                }
                Operand::Symbol(Symbol::Variable(id), offset) => {
                    match self.flat.roots.get(&Root::Variable(*id)) {
                        Some(&ObjectRef::Outer(index)) => {
                            let address = self.field(ExtraField::Value(index));
                            *leaf = compute!(self.code, "add.u64", address, *offset).into();
                        }
                        Some(&ObjectRef::Own(index)) => *id = self.flat.objects[index].variable,
                        None => {}
                    }
                }
                _ => {}
            });
        }
        self.code.push(instruction);
    }
}
