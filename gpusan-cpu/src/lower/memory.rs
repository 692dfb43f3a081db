//! Lowers loads, stores, atomics and asynchronous copies.

use std::ops::Range;

use gpusan_core::fault::AccessMode;
use gpusan_ptx::instruction::{Base, Instruction, Modifier, Opcode, Operand, Space, Type};

use super::SiteKey;
use super::body::Body;
use crate::address::Tag;
use crate::program::{
    Access, Action, Atomic, Class, CopyAsync, LaunchConstant, Rare, Scope, Strength, Transfer,
    Update, Value, Width,
};

/// The most bytes that one thread moves at once.
pub const LARGEST_ACCESS: u32 = 32;

pub const PLAIN_READ: Class = Class { mode: AccessMode::Read, strength: Strength::Plain };
pub const PLAIN_WRITE: Class = Class { mode: AccessMode::Write, strength: Strength::Plain };

/// The scope that an instruction names. A cluster is one block here.
pub fn scope(instruction: &Instruction) -> Scope {
    if instruction.has("cta") || instruction.has("cluster") { Scope::Block } else { Scope::Device }
}

pub fn elements(operand: &Operand) -> &[Operand] {
    match operand {
        Operand::Vector(elements) => elements,
        single => std::slice::from_ref(single),
    }
}

pub fn update_named(word: &str) -> Option<Update> {
    Some(match word {
        "add" => Update::Add,
        "min" => Update::Min,
        "max" => Update::Max,
        "and" => Update::And,
        "or" => Update::Or,
        "xor" => Update::Xor,
        "inc" => Update::Increment,
        "dec" => Update::Decrement,
        "exch" => Update::Exchange,
        "cas" => Update::CompareAndSwap,
        _ => return None,
    })
}

impl Body<'_> {
    /// An access through an address operand, by the next operation that is emitted.
    pub fn access(
        &mut self,
        operand: &Operand,
        mut space: Option<Space>,
        size: u32,
        class: Class,
    ) -> Option<Access> {
        let Operand::Address(address) = operand else { return None };
        if !size.is_power_of_two() || size > LARGEST_ACCESS {
            return None;
        }
        let (mut offset, mut in_frame) = (address.offset, false);
        let (base, tag) = match address.base {
            Base::Absolute => (self.wide(0), self.narrow(Tag::UNKNOWN.0)),
            Base::Register(id) => {
                if space == Some(Space::Param) && !self.function.is_kernel {
                    space = Some(Space::Local);
                }
                (self.register(id), self.tag_of(&self.provenance.origin(id)))
            }
            Base::Variable(id) => {
                let own_space = self.module.variables[id].space;
                match self.frame_variables.get(&id).cloned() {
                    Some(bytes) if own_space == Space::Param => {
                        let start = bytes.start.checked_add(u32::try_from(offset).ok()?)?;
                        let part = start..start.checked_add(size)?;
                        return (part.end <= bytes.end).then(|| self.argument_access(part, class));
                    }
                    Some(bytes) => {
                        (offset, in_frame, space) =
                            (offset.wrapping_add(i64::from(bytes.start)), true, Some(own_space));
                        (self.narrow(0), self.narrow(Tag::OWN_FRAME.0))
                    }
                    None => {
                        space = Some(own_space);
                        (self.address_of(id, 0, Width::Wide)?, self.tag_of_variable(id))
                    }
                }
            }
        };
        if base.width == Width::Predicate {
            return None;
        }
        if matches!(space, None | Some(Space::Global)) {
            self.builder.global_accesses.insert((tag.slot, class.in_global_memory()));
        }
        let (size, in_place, here) =
            (size as u8, self.idioms.in_place.contains(&self.statement), self.builder.pc());
        let key = self.source_line().map(|line| SiteKey { line, class, size, in_place });
        let site = key.map_or(here, |key| *self.builder.sites.entry(key).or_insert(here));
        Some(Access {
            offset,
            in_frame,
            space,
            in_place,
            ..Access::plain(base, tag.slot, size, class, site)
        })
    }

    /// An access to bytes of the frame that carry an argument or a result.
    pub fn argument_access(&mut self, bytes: Range<u32>, class: Class) -> Access {
        let (base, tag) = (self.narrow(0), self.narrow(Tag::ARGUMENTS.0));
        let plain = Access::plain(base, tag.slot, bytes.len() as u8, class, self.builder.pc());
        Access {
            offset: i64::from(bytes.start),
            in_frame: true,
            space: Some(Space::Local),
            ..plain
        }
    }

    fn strength(&mut self, instruction: &Instruction) -> Strength {
        let strength = if ["relaxed", "acquire", "release"].iter().any(|word| instruction.has(word))
        {
            Strength::Scoped(scope(instruction))
        } else if self.idioms.polls.contains(&self.statement) {
            Strength::Scoped(Scope::Device)
        } else if instruction.has("volatile") {
            Strength::Volatile
        } else {
            return Strength::Plain;
        };
        self.note_signalling(instruction);
        strength
    }

    /// Notes an access through which threads may pass a signal.
    fn note_signalling(&mut self, instruction: &Instruction) {
        let traits = &mut self.builder.program.traits;
        traits.communicates |= matches!(instruction.space(), None | Some(Space::Global));
        traits.orders_finely |= instruction.has("release") || instruction.has("acq_rel");
    }

    pub fn load(&mut self, instruction: &Instruction) -> Option<()> {
        let [to, address, ..] = &instruction.operands[..] else { return None };
        let ty = instruction.types().next()?;
        if let Operand::Address(address) = address
            && let Base::Variable(id) = address.base
            && let Some(bytes) = self.kernel_parameters.get(&id).cloned()
            && ty != Type::B128
        {
            let start = bytes.start.checked_add_signed(address.offset)?;
            if address.offset >= 0
                && start + u64::from(ty.bytes() * instruction.vector_length()) <= bytes.end
            {
                return self.load_kernel_parameter(elements(to), start, ty);
            }
        }
        let (element, parts) = match ty {
            Type::B128 => (Type::B64, self.halves(to)?.map(Some).to_vec()),
            _ => (
                ty,
                elements(to).iter().map(|part| self.destination(part)).collect::<Option<_>>()?,
            ),
        };
        let strength = self.strength(instruction);
        if let Some(used) = self.used_bytes().filter(|_| strength == Strength::Plain) {
            return self.load_used_bytes(instruction, element, &parts, used);
        }
        let is_seed =
            strength == Strength::Plain && self.idioms.swap_seeds.contains(&self.statement);
        let class = Class {
            strength: if is_seed { Strength::Scoped(Scope::Device) } else { strength },
            ..PLAIN_READ
        };
        let access =
            self.access(address, instruction.space(), element.bytes() * parts.len() as u32, class)?;
        self.emit_transfer(
            Access { observes: strength != Strength::Plain, ..access },
            element,
            parts,
        )
    }

    fn load_kernel_parameter(&mut self, parts: &[Operand], start: u64, ty: Type) -> Option<()> {
        for (part, number) in parts.iter().zip(0..) {
            let &Operand::Register(id) = part else { continue };
            let parameter =
                LaunchConstant::Parameter { offset: start + number * u64::from(ty.bytes()), ty };
            let value =
                self.builder.launch_constant(parameter, Width::of(self.function.registers[id].ty));
            self.assign(part, value)?;
        }
        Some(())
    }

    pub fn store(&mut self, instruction: &Instruction) -> Option<()> {
        let [address, from, ..] = &instruction.operands[..] else { return None };
        if instruction.has("async") || instruction.has("bulk") {
            return None;
        }
        let (element, parts) = match instruction.types().next()? {
            Type::B128 => (Type::B64, self.halves(from)?.map(Some).to_vec()),
            ty => (
                ty,
                elements(from)
                    .iter()
                    .map(|part| self.source(part, ty).map(Some))
                    .collect::<Option<_>>()?,
            ),
        };
        let class = Class { strength: self.strength(instruction), ..PLAIN_WRITE };
        let access =
            self.access(address, instruction.space(), element.bytes() * parts.len() as u32, class)?;
        self.emit_transfer(
            Access { releases: instruction.has("release"), ..access },
            element,
            parts,
        )
    }

    pub fn emit_transfer(
        &mut self,
        access: Access,
        element: Type,
        parts: Vec<Option<Value>>,
    ) -> Option<()> {
        let fits = |part: &Value| {
            part.width != Width::Predicate && part.width.rows() * 4 >= element.bytes()
        };
        if !parts.iter().flatten().all(fits) {
            return None;
        }
        let transfer = Box::new(Transfer { access, element, parts });
        self.emit(if access.class.mode == AccessMode::Read {
            Action::Load(transfer)
        } else {
            Action::Store(transfer)
        });
        Some(())
    }

    pub fn atomic(&mut self, instruction: &Instruction) -> Option<()> {
        let update =
            instruction.words().find_map(update_named).filter(|_| !instruction.has("async"))?;
        let ty = instruction.types().next().filter(|ty| (16..=64).contains(&ty.bits()))?;
        let (results, rest) = match instruction.opcode {
            Opcode::Atom => {
                instruction.operands.split_first().map(|(first, rest)| (elements(first), rest))?
            }
            _ => (&[][..], &instruction.operands[..]),
        };
        let [address, values, more @ ..] = rest else { return None };
        let releases = instruction.has("release") || instruction.has("acq_rel");
        let may_poll = instruction.written().iter().any(|id| self.steering.tested.contains(id));
        if releases || may_poll || matches!(update, Update::Exchange | Update::CompareAndSwap) {
            self.note_signalling(instruction);
        }
        let class =
            Class { mode: AccessMode::Atomic, strength: Strength::Scoped(scope(instruction)) };
        // The elements of a vector are atomic one by one.
        for (value, number) in elements(values).iter().zip(0..) {
            let first = self.source(value, ty)?;
            let second = if update == Update::CompareAndSwap {
                self.source(more.first()?, ty)?
            } else {
                first
            };
            let result = match results.get(number) {
                Some(&Operand::Register(id)) if self.slots.is_read(id) => Some(self.register(id)),
                _ => None,
            };
            let mut access = self.access(address, instruction.space(), ty.bytes(), class)?;
            access.offset = access.offset.wrapping_add(number as i64 * i64::from(ty.bytes()));
            access.observes =
                result.is_some() || instruction.has("acquire") || instruction.has("acq_rel");
            access.releases = releases;
            self.emit(Action::Atomic(Box::new(Atomic {
                access,
                update,
                ty,
                operands: [first, second],
                result,
            })));
        }
        Some(())
    }

    pub fn copy_async(&mut self, instruction: &Instruction) -> Option<()> {
        let words: Vec<&str> = instruction.words().collect();
        let rare = match (&words[..], &instruction.operands[..]) {
            (["async", "commit_group"], []) => Rare::CommitCopies,
            (["async", "wait_all"], []) => Rare::WaitForCopies(None),
            (["async", "wait_group"], [Operand::Integer(groups)]) => {
                Rare::WaitForCopies(u32::try_from(*groups).ok())
            }
            (["async", "mbarrier", "arrive", ..], [barrier]) => {
                return self.arrive_after_copies(instruction, barrier);
            }
            (
                ["async", "ca" | "cg", ..],
                [to, from, Operand::Integer(size @ (4 | 8 | 16)), rest @ ..],
            ) => {
                let size = *size as u32;
                let has_policy =
                    instruction.modifiers.contains(&Modifier::Word("L2::cache_hint".into()));
                let read_bytes = match rest
                    .get(..rest.len().checked_sub(usize::from(has_policy))?)?
                {
                    [] => self.narrow(size),
                    [ignore @ (Operand::Register(id) | Operand::Not(id))]
                        if self.function.registers[*id].ty == Type::Pred =>
                    {
                        let sources =
                            [self.narrow(0), self.narrow(size), self.source(ignore, Type::Pred)?];
                        self.derive(Opcode::Selp, Type::B32, &sources)?
                    }
                    [bytes] => self.source(bytes, Type::U32)?,
                    _ => return None,
                };
                let to = self.access(to, Some(Space::Shared), size, PLAIN_WRITE)?;
                let from = self.access(from, Some(Space::Global), size, PLAIN_READ)?;
                Rare::CopyAsync(Box::new(CopyAsync { to, from, read_bytes }))
            }
            _ => return None,
        };
        self.emit_rare(rare);
        Some(())
    }
}
