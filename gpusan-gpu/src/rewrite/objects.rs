//! The addresses of objects and of their shadows.

use gpusan_core::memory::MemoryKind;
use gpusan_ptx::instruction::{Instruction, Operand, Space};
use gpusan_ptx::ir::{RegisterId, Symbol};
use gpusan_ptx::provenance::Root;

use super::{Rewriter, call};
use crate::code::{compute, symbol};
use crate::layout::{Memory, WORD};
use crate::program::Place;
use crate::program::access::Access;
use crate::program::marks::without_marks;
use crate::variant::{Field, Resolved, RootKind, Shadows, SharedLayout, resolve};

/// How an access finds its object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Known(Place),
    /// At run time, by its tag or its address.
    Sought,
    /// It reads the kernel's parameters in a way that cannot be followed.
    Unchecked,
}

impl Rewriter<'_> {
    pub(super) fn prepare_frames(&mut self) {
        for (index, own) in self.program.objects.iter().enumerate() {
            // A variable for arguments is no frame, and is never made unwritten.
            let is_frame =
                own.description.kind == MemoryKind::Local && own.description.name.is_some();
            if is_frame && self.variant.checks.init {
                let bytes = own.description.size.next_multiple_of(WORD).max(WORD);
                let states = self.add_local("gpusan_states", bytes);
                self.frame_states.insert(index, states);
            }
        }
    }

    pub(super) fn target(&self, access: &Access) -> Target {
        let Resolved::Object(place) = resolve(self.program, &self.variant.roots, &access.origin)
        else {
            return if access.space == Some(Space::Param) {
                Target::Unchecked
            } else {
                Target::Sought
            };
        };
        match (self.space(place), access.space) {
            (own, Some(named)) if own == named => Target::Known(place),
            (Space::Param, _) | (_, Some(Space::Param)) => Target::Unchecked,
            (_, None) => Target::Known(place),
            _ => Target::Sought,
        }
    }

    fn space(&self, place: Place) -> Space {
        match place {
            Place::Own(index) => self.program.objects[index].space,
            Place::Outer(_) => Space::Global,
        }
    }

    pub(super) fn memory(&self, place: Place) -> Memory {
        match self.space(place) {
            Space::Shared => Memory::Shared,
            Space::Local => Memory::Local,
            _ => Memory::Global,
        }
    }

    /// How records name an object. The allocations in the table come after these.
    pub(super) fn object_id(&self, place: Place) -> u32 {
        match place {
            Place::Own(index) => index as u32,
            Place::Outer(index) => (self.program.objects.len() + index) as u32,
        }
    }

    pub(super) fn shadows(&self, place: Place) -> Shadows {
        let SharedLayout { states, cells, .. } = self.variant.shared;
        match place {
            Place::Outer(index) if let RootKind::Pointer(shadows) = self.variant.roots[index] => {
                shadows
            }
            Place::Own(_) if self.space(place) == Space::Shared => {
                Shadows { states, cells, touched: false }
            }
            Place::Own(index) => {
                Shadows { states: self.frame_states.contains_key(&index), ..Shadows::default() }
            }
            Place::Outer(_) => Shadows::default(),
        }
    }

    /// An object's address as an access in this space has it. Only global and generic ones are wide.
    pub(super) fn base(&mut self, place: Place, space: Option<Space>) -> RegisterId {
        let own = match place {
            Place::Outer(index) => return self.field(Field::Base(index)),
            Place::Own(index) => &self.program.objects[index],
        };
        let variable = symbol(own.variable);
        match space {
            None => compute!(self.code, &format!("cvta.{}.u64", own.space.word()), variable),
            Some(Space::Global) => compute!(self.code, "mov.u64", variable),
            Some(Space::Shared) => compute!(self.code, "mov.u32", variable),
            Some(_) => {
                let wide = compute!(self.code, "mov.u64", variable);
                self.code.resized(&wide.into(), 32)
            }
        }
    }

    pub(super) fn size(&mut self, place: Place) -> Operand {
        match place {
            Place::Own(index) if Some(index) != self.program.dynamic_shared() => {
                self.program.objects[index].description.size.into()
            }
            Place::Own(_) => self.narrow_field(Field::DynamicBytes).into(),
            Place::Outer(index) => self.field(Field::Limit(index, 1)).into(),
        }
    }

    pub(super) fn generic(&mut self, address: RegisterId, space: Space) -> RegisterId {
        let wide = self.code.resized(&address.into(), 64);
        compute!(self.code, &format!("cvta.{}.u64", space.word()), wide)
    }

    /// The address of an object's states, within the space that they lie in.
    pub(super) fn near_states(&mut self, place: Place) -> Option<(RegisterId, Space)> {
        let address = match place {
            _ if !self.shadows(place).states => return None,
            Place::Outer(index) => self.field(Field::States(index)),
            Place::Own(index) => match self.frame_states.get(&index) {
                Some(&states) => compute!(self.code, "mov.u64", symbol(states)),
                None => compute!(
                    self.code,
                    "add.u32",
                    self.shared.states,
                    self.program.shared_offset(index)
                ),
            },
        };
        Some((address, self.space(place)))
    }

    pub(super) fn states(&mut self, place: Place) -> Option<RegisterId> {
        self.near_states(place).map(|(address, space)| self.generic(address, space))
    }

    pub(super) fn cells(&mut self, place: Place) -> Option<RegisterId> {
        self.shadows(place).cells.then(|| match place {
            Place::Outer(index) => self.field(Field::Cells(index)),
            Place::Own(index) => {
                let offset = 2 * self.program.shared_offset(index);
                let address = compute!(self.code, "add.u32", self.shared.cells, offset);
                self.generic(address, Space::Shared)
            }
        })
    }

    /// See [`crate::program::marks::Mark::EnterFrame`].
    pub(super) fn enter_frame(&mut self, operands: &[Operand]) {
        let &[Operand::Symbol(Symbol::Variable(frame), _), Operand::Integer(bytes), ref rest @ ..] =
            operands
        else {
            return;
        };
        let place = self.program.places.get(&Root::Variable(frame));
        if let Some(states) = place.and_then(|&place| self.states(place)) {
            let offset = rest.first().cloned().unwrap_or(0.into());
            let start = compute!(self.code, "add.u64", states, offset);
            call!(self, "gpusan_enter_frame", start, (bytes as u64).div_ceil(WORD));
        }
    }

    /// Emits one of the program's instructions, with what the rewriting has moved put right.
    pub(super) fn push_original(&mut self, instruction: Instruction) {
        let Some(mut instruction) = without_marks(instruction) else { return };
        for operand in &mut instruction.operands {
            operand.for_each_leaf(&mut |leaf| match leaf {
                Operand::Special(name) if name == "dynamic_smem_size" => {
                    *leaf = self.narrow_field(Field::DynamicBytes).into();
                }
                Operand::Symbol(Symbol::Variable(id), offset) => {
                    match self.program.places.get(&Root::Variable(*id)) {
                        Some(&Place::Outer(index)) => {
                            *leaf = compute!(
                                self.code,
                                "add.u64",
                                self.field(Field::Value(index)),
                                *offset
                            )
                            .into();
                        }
                        Some(&Place::Own(index)) => *id = self.program.objects[index].variable,
                        None => {}
                    }
                }
                _ => {}
            });
        }
        self.code.push(instruction);
    }
}
