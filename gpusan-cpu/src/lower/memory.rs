//! Lowers loads, stores, atomics and asynchronous copies.

use std::ops::Range;

use gpusan_core::fault::AccessMode;
use gpusan_ptx::instruction::{Address, Base, Opcode, Operand, Space, Type};
use gpusan_ptx::op::{self, AsyncCopy, MemoryEffect, MemoryOrder, Proxy};

use super::SiteKey;
use super::body::Lowering;
use super::narrow::LoweredField;
use crate::address::Tag;
use crate::program::{
    AccessClass, Atomic, CopyAsync, LaunchConstant, LoadGroup, LoweredAccess, OpKind, Pc, Rare,
    Scope, Strength, Transfer, Update, Value, WideSwap, Width,
};

/// The most bytes that one thread moves at once.
pub const LARGEST_ACCESS: u32 = 32;

pub const PLAIN_READ: AccessClass =
    AccessClass { mode: AccessMode::Read, strength: Strength::Plain };
pub const PLAIN_WRITE: AccessClass =
    AccessClass { mode: AccessMode::Write, strength: Strength::Plain };

impl Lowering<'_> {
    /// Describes an access through an address operand. The next operation emitted must make it.
    pub fn access(
        &mut self,
        address: Address,
        mut space: Option<Space>,
        size: u32,
        mut class: AccessClass,
    ) -> Option<LoweredAccess> {
        let is_cluster_wide = class.strength == Strength::Scoped(Scope::Cluster);
        if is_cluster_wide {
            class.strength = Strength::Scoped(Scope::Block);
        }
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
            self.builder.global_accesses.insert((tag.slot, class));
        }
        let (size, in_place, here) =
            (size as u8, self.idioms.in_place.contains(&self.statement), self.builder.pc());
        let key = self.source_line().map(|line| SiteKey { line, class, size, in_place });
        let site = key.map_or(here, |key| *self.builder.sites.entry(key).or_insert(here));
        self.builder.program.cluster_wide.extend(is_cluster_wide.then_some(site));
        Some(LoweredAccess {
            offset,
            in_frame,
            space,
            in_place,
            ..LoweredAccess::plain(base, tag.slot, size, class, site)
        })
    }

    /// An access to bytes of the frame that carry an argument or a result.
    pub fn argument_access(&mut self, bytes: Range<u32>, class: AccessClass) -> LoweredAccess {
        let (base, tag) = (self.narrow(0), self.narrow(Tag::ARGUMENTS.0));
        let plain =
            LoweredAccess::plain(base, tag.slot, bytes.len() as u8, class, self.builder.pc());
        LoweredAccess {
            offset: i64::from(bytes.start),
            in_frame: true,
            space: Some(Space::Local),
            ..plain
        }
    }

    pub fn memory_access(&mut self, access: &op::MemoryOp) -> Option<()> {
        let class = AccessClass::of(access, self.statement, &self.idioms);
        // Whether threads may signal to each other through it. A load that seeds a compare-and-swap
        // loop counts as relaxed for the race check, but carries no signal.
        let signals = match access.effect {
            MemoryEffect::Atomic(Update::Exchange | Update::CompareAndSwap) => true,
            MemoryEffect::Atomic(_) => {
                let is_tested = |own: &Operand| matches!(own, Operand::Register(id) if self.loop_state.tested.contains(id));
                access.order.releases() || access.results.iter().any(is_tested)
            }
            _ => access.order != MemoryOrder::Weak || self.idioms.polls.contains(&self.statement),
        };
        let traits = &mut self.builder.program.traits;
        traits.communicates |= signals && access.may_be_global();
        traits.orders_finely |= access.order.releases();
        traits.may_skip_fences |= class.strength == Strength::Volatile
            || (class.mode == AccessMode::Write && access.order == MemoryOrder::Relaxed);
        traits.listens |=
            signals && matches!(class.strength, Strength::Scoped(_)) && !access.results.is_empty();
        if class.strength != Strength::Plain && access.may_be_global() {
            let is_read =
                |own: &Operand| matches!(*own, Operand::Register(id) if self.slots.is_read(id));
            self.builder.program.traits.draws_tickets |=
                class.mode == AccessMode::Atomic && access.results.iter().any(is_read);
            self.emit_rare(Rare::AwaitTurn);
        }
        self.with_field(access, |body, field| match access.effect {
            MemoryEffect::Load => body.load(access, class, signals, field),
            MemoryEffect::Store => body.store(access, class),
            MemoryEffect::Atomic(_) if access.element == Type::B128 => {
                body.wide_swap(access, class)
            }
            MemoryEffect::Atomic(update) => body.atomic(access, class, update, field),
        })
    }

    fn load(
        &mut self,
        load: &op::MemoryOp,
        class: AccessClass,
        observes: bool,
        field: Option<LoweredField>,
    ) -> Option<()> {
        let (ty, address) = (load.element, load.address);
        if let Base::Variable(id) = address.base
            && let Some(bytes) = self.kernel_parameters.get(&id).cloned()
            && ty != Type::B128
        {
            let start = bytes.start.checked_add_signed(address.offset)?;
            if address.offset >= 0 && start + u64::from(load.size) <= bytes.end {
                return self.load_kernel_parameter(load.results, start, ty);
            }
        }
        let (element, parts) = match (ty, load.results) {
            (Type::B128, [to]) => (Type::B64, self.halves(to)?.map(Some).to_vec()),
            (_, all) => (ty, all.iter().map(|to| self.destination(to)).collect::<Option<_>>()?),
        };
        if let Some(used) = self.used_bytes().filter(|_| !observes) {
            return self.load_used_bytes(load, element, &parts, used);
        }
        let size = element.bytes() * parts.len() as u32;
        let access = self.access(address, load.space, size, class)?;
        let is_read_only = load.proxy == Proxy::ReadOnly;
        let is_ignored = self.idioms.ignored_reads.contains(&self.statement);
        let access = LoweredAccess { observes, is_ignored, is_read_only, ..access };
        match (field, &parts[..]) {
            (Some(field), &[Some(result)]) if result.width == Width::Narrow && !ty.is_signed() => {
                self.load_field(access, field, result)
            }
            _ => self.emit_transfer(access, element, parts),
        }
    }

    /// Leaves room for an operation that does the loads which follow in one step, and gives its place.
    pub fn start_group(&mut self) -> Pc {
        self.guard = None;
        self.emit_rare(Rare::LoadGroup(None));
        self.builder.pc() - 1
    }

    pub fn end_group(&mut self, start: Pc) {
        let ops = &mut self.builder.program.ops[start as usize..];
        let loads = ops[1..].iter().map(|op| match &op.action {
            OpKind::Load(transfer) => Some(&**transfer),
            _ => None,
        });
        let group = loads.collect::<Option<Vec<_>>>().and_then(|loads| LoadGroup::of(&loads));
        ops[0].action = OpKind::Rare(Box::new(Rare::LoadGroup(group)));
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

    fn store(&mut self, store: &op::MemoryOp, class: AccessClass) -> Option<()> {
        let (element, parts) = match (store.element, store.values) {
            (Type::B128, [from]) => (Type::B64, self.halves(from)?.to_vec()),
            (ty, all) => (ty, all.iter().map(|from| self.source(from, ty)).collect::<Option<_>>()?),
        };
        let size = element.bytes() * parts.len() as u32;
        let access = self.access(store.address, store.space, size, class)?;
        let parts = parts.into_iter().map(Some).collect();
        self.emit_transfer(
            LoweredAccess {
                releases: store.order.releases(),
                part_size: element.bytes() as u8,
                ..access
            },
            element,
            parts,
        )
    }

    pub fn emit_transfer(
        &mut self,
        access: LoweredAccess,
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
            OpKind::Load(transfer)
        } else {
            OpKind::Store(transfer)
        });
        Some(())
    }

    fn atomic(
        &mut self,
        atomic: &op::MemoryOp,
        class: AccessClass,
        update: Update,
        field: Option<LoweredField>,
    ) -> Option<()> {
        let ty = Some(atomic.element).filter(|ty| (16..=64).contains(&ty.bits()))?;
        // The elements of a vector are atomic one by one, but aligned as a whole.
        if atomic.values.len() > 1 {
            let whole = self.access(atomic.address, atomic.space, atomic.size, class)?;
            self.emit_rare(Rare::CheckAlignment(whole));
        }
        for (value, number) in atomic.values.iter().zip(0..) {
            let first = self.source(value, ty)?;
            let second = atomic.replacement.map_or(Some(first), |own| self.source(own, ty))?;
            let result = match atomic.results.get(number) {
                Some(&Operand::Register(id)) if self.slots.is_read(id) => Some(self.register(id)),
                _ => None,
            };
            let mut access = self.access(atomic.address, atomic.space, ty.bytes(), class)?;
            access.offset = access.offset.wrapping_add(number as i64 * i64::from(ty.bytes()));
            access.observes = result.is_some() || atomic.order.acquires();
            access.releases = atomic.order.releases();
            if let Some(field) = field {
                access = self.field_of(access, field)?;
            }
            let reduction = Atomic::reduction(access, update, ty, [first, second]);
            self.emit(OpKind::Atomic(Box::new(Atomic { result, ..reduction })));
        }
        Some(())
    }

    fn wide_swap(&mut self, swap: &op::MemoryOp, class: AccessClass) -> Option<()> {
        let (first, old) = (swap.values.first()?, [(); 2].map(|()| self.temporary(Width::Wide)));
        let new = self.halves(swap.replacement.unwrap_or(first))?;
        let expected = swap.replacement.and(self.halves(first));
        let access = self.access(swap.address, swap.space, 16, class)?;
        let transfer = |access, halves: [Value; 2]| Transfer {
            access,
            element: Type::B64,
            parts: halves.map(Some).into(),
        };
        let read = AccessClass { mode: AccessMode::Read, ..class };
        let load = transfer(LoweredAccess { class: read, observes: true, ..access }, old);
        let store = transfer(LoweredAccess { releases: swap.order.releases(), ..access }, new);
        self.emit_rare(Rare::WideSwap(Box::new(WideSwap { load, store, expected })));
        let results = swap.results.first().and_then(|result| self.halves(result));
        (results.into_iter().flatten().zip(old))
            .try_for_each(|(to, half)| self.synthesize(Opcode::Mov, &[Type::B64], to, &[half]))
    }

    pub fn copy_async(&mut self, copy: AsyncCopy) -> Option<()> {
        let rare = match copy {
            AsyncCopy::Commit => Rare::CommitCopies,
            AsyncCopy::Wait(groups) => Rare::WaitForCopies(groups),
            AsyncCopy::Arrive { barrier, space, counts } => {
                return self.arrive_after_copies(barrier, space, counts);
            }
            AsyncCopy::Start { to, from, bytes, limit } => {
                let read_bytes = match limit {
                    None => self.narrow(bytes),
                    Some(ignore @ (Operand::Register(id) | Operand::Not(id)))
                        if self.function.registers[*id].ty == Type::Pred =>
                    {
                        let sources =
                            [self.narrow(0), self.narrow(bytes), self.source(ignore, Type::Pred)?];
                        self.derive(Opcode::Selp, Type::B32, &sources)?
                    }
                    Some(limit) => self.source(limit, Type::U32)?,
                };
                let to = self.access(to, Some(Space::Shared), bytes, PLAIN_WRITE)?;
                let from = self.access(from, Some(Space::Global), bytes, PLAIN_READ)?;
                Rare::CopyAsync(Box::new(CopyAsync { to, from, read_bytes }))
            }
        };
        self.emit_rare(rare);
        Some(())
    }
}
