//! The addresses of objects and of their shadows.

use std::collections::HashMap;

use gpusan_core::memory::MemoryKind;
use gpusan_ptx::instruction::{Instruction, Operand, Space, Type};
use gpusan_ptx::ir::{RegisterId, Symbol, Variable, VariableId};
use gpusan_ptx::provenance::Root;

use super::{Rewriter, bytes_variable, call};
use crate::code::{Code, compute, emit, symbol};
use crate::layout::{Memory, WORD};
use crate::program::Place;
use crate::program::access::Access;
use crate::variant::{Field, Resolved, RootKind, Shadows, SharedLayout, resolve};

pub struct Objects {
    /// Shared addresses within the [`SharedLayout`].
    pub barrier_slots: RegisterId,
    shared_states: RegisterId,
    shared_cells: RegisterId,
    /// By object.
    frame_states: HashMap<usize, VariableId>,
}

impl Objects {
    pub fn new(code: &mut Code) -> Self {
        Self {
            barrier_slots: code.register(Type::U32),
            shared_states: code.register(Type::U32),
            shared_cells: code.register(Type::U32),
            frame_states: HashMap::new(),
        }
    }
}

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
    pub(super) fn prepare_objects(&mut self) {
        let program = self.program;
        self.prepare_shared();
        for (index, own) in program.objects.iter().enumerate() {
            // A variable for arguments is no frame, and is never made unwritten.
            let is_frame =
                own.description.kind == MemoryKind::Local && own.description.name.is_some();
            if is_frame && self.variant.checks.init {
                let bytes = own.description.size.next_multiple_of(WORD).max(WORD);
                let states = self.add_local("gpusan_states", bytes);
                self.objects.frame_states.insert(index, states);
            }
        }
    }

    fn prepare_shared(&mut self) {
        let (program, layout) = (self.program, self.variant.shared);
        let own = program.dynamic_shared().map(|index| program.objects[index].variable);
        if own.is_none() && layout == SharedLayout::default() {
            return;
        }
        let variables = &mut self.module.variables;
        let is_dynamic =
            |variable: &&Variable| variable.space == Space::Shared && variable.size.is_none();
        let alignments = variables.values().filter(is_dynamic).map(|variable| variable.alignment);
        let alignment = alignments.fold(SharedLayout::ALIGNMENT as u32, u32::max);
        let dynamic = own.unwrap_or_else(|| {
            variables.push(bytes_variable("gpusan_shared", Space::Shared, None))
        });
        variables[dynamic].alignment = alignment;
        if layout == SharedLayout::default() {
            return;
        }

        let asked = self.narrow_field(Field::DynamicBytes);
        let Objects { barrier_slots, shared_states, shared_cells, .. } = self.objects;
        let code = &mut self.code;
        let rounding = SharedLayout::ALIGNMENT - 1;
        let asked =
            compute!(code, "and.b32", compute!(code, "add.u32", asked, rounding), !rounding as u32);
        emit!(code, "add.u32", barrier_slots, compute!(code, "mov.u32", symbol(dynamic)), asked);
        emit!(code, "add.u32", shared_states, barrier_slots, SharedLayout::ALIGNMENT);
        let shadowed = compute!(
            code,
            "mad.lo.u32",
            asked,
            u32::from(own.is_some()),
            program.static_shared_bytes()
        );
        let state_bytes = compute!(code, "mul.lo.u32", shadowed, u32::from(layout.states));
        emit!(code, "add.u32", shared_cells, shared_states, state_bytes);
        if layout.factor() > 0 {
            let all_bytes = compute!(code, "mul.lo.u32", shadowed, layout.factor());
            call!(
                self,
                "gpusan_enter_block",
                self.generic(shared_states, Space::Shared),
                state_bytes,
                all_bytes
            );
            emit!(self.code, "bar.sync", 0);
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
            Place::Own(index) => Shadows {
                states: self.objects.frame_states.contains_key(&index),
                ..Shadows::default()
            },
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
            Place::Own(index) => match self.objects.frame_states.get(&index) {
                Some(&states) => compute!(self.code, "mov.u64", symbol(states)),
                None => compute!(
                    self.code,
                    "add.u32",
                    self.objects.shared_states,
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
                let address = compute!(self.code, "add.u32", self.objects.shared_cells, offset);
                self.generic(address, Space::Shared)
            }
        })
    }

    pub(super) fn enter_frame(&mut self, marker: &Instruction) {
        let [Operand::Symbol(Symbol::Variable(frame), _)] = marker.operands[..] else { return };
        let Some(&place @ Place::Own(index)) = self.program.places.get(&Root::Variable(frame))
        else {
            return;
        };
        if let Some(states) = self.states(place) {
            let words = self.program.objects[index].description.size.div_ceil(WORD);
            call!(self, "gpusan_enter_frame", states, words);
        }
    }

    /// Emits one of the program's instructions, with what the rewriting has moved put right.
    pub(super) fn push_original(&mut self, mut instruction: Instruction) {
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
