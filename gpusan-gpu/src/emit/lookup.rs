//! Finds a pointer's object at run time, by the tag that it carries or else by its address.
//!
//! A tag is the address of an object's [`Descriptor`]. Those of allocations are in a table that the
//! host makes. Each thread makes those of its shared variables and frames, in its [`Directory`].

use std::mem::offset_of;

use cranelift_entity::SecondaryMap;
use gpusan_ptx::analysis::provenance::{TagOrigin, TagRule};
use gpusan_ptx::instruction::{Instruction, Operand, Space, Type};
use gpusan_ptx::ir::{RegisterId, VariableId};

use super::interface::origin_at;
use super::objects::Located;
use super::{Emitter, ExtraField, SiteRole, call};
use crate::abi::log::RecordKind;
use crate::abi::memory::{
    BaseSlot, Descriptor, Directory, INTEGER_TAG, PLAIN_TAG, SLOT_FACTOR, UNKNOWN_TAG,
};
use crate::builder::{Builder, at, compute, emit, pair, symbol, when};
use crate::normalize::{FrameShape, MemoryAccess, ObjectRef};
use crate::plan::{StaticTag, StepAction};

pub struct Tags {
    /// Set if the kernel looks any object up.
    directory: Option<VariableId>,
    carried: SecondaryMap<RegisterId, Option<RegisterId>>,
    /// The origin of the thread's latest skipped load, whose zero may be used as a pointer.
    pub skipped_load: RegisterId,
    /// The origin of a failed probe of the next matrix to be moved.
    pub failed_probe: RegisterId,
    /// Whether any probe of that matrix has been given a test that could fail.
    pub may_probe_fail: bool,
    /// The tag of what the statement being emitted has just taken from the stack.
    pub new_block: Option<RegisterId>,
}

impl Tags {
    pub fn new(code: &mut Builder) -> Self {
        let [skipped_load, failed_probe] = [(); 2].map(|()| compute!(code, "mov.u32", 0));
        Self {
            directory: None,
            carried: SecondaryMap::new(),
            skipped_load,
            failed_probe,
            may_probe_fail: false,
            new_block: None,
        }
    }
}

/// Where the descriptor of the kernel's own object with this number lies in a [`Directory`].
fn own_descriptor(number: usize) -> usize {
    offset_of!(Directory, own) + number * size_of::<Descriptor>()
}

impl Emitter<'_> {
    pub(super) fn prepare_tags(&mut self) {
        let mut actions = self.plan.steps.iter().map(|step| &step.action);
        let looks_up =
            actions.any(|own| matches!(own, StepAction::Access(own) if own.object.is_none()));
        let has_blocks = self.flat.replaces_heap() || self.flat.blocks.is_some();
        if !looks_up && !has_blocks && !self.flat.hopper.is_any() {
            return;
        }
        self.fill_directory();
        let provenance = &self.flat.provenance;
        for &(register, _) in (0..self.plan.steps.len()).flat_map(|index| provenance.updates(index))
        {
            self.tags.carried[register]
                .get_or_insert_with(|| compute!(self.code, "mov.u64", UNKNOWN_TAG));
        }
    }

    /// The objects that a thread describes for itself as it starts.
    pub(super) fn listed_objects(&self) -> Vec<usize> {
        let (objects, room) = (&self.flat.objects, self.flat.blocks.map(|room| room.object));
        let is_listed =
            |&index: &usize| objects[index].space != Space::Param && Some(index) != room;
        (0..objects.len()).filter(is_listed).collect()
    }

    fn fill_directory(&mut self) {
        let own = self.listed_objects();
        let mut fields: Vec<(usize, Operand)> = vec![
            (offset_of!(Directory, table), self.field(ExtraField::Table).into()),
            (offset_of!(Directory, launch), self.field(ExtraField::Launch).into()),
            (
                offset_of!(Directory, own_length),
                compute!(self.code, "mov.u32", own.len() as u32).into(),
            ),
        ];
        for (number, &index) in own.iter().enumerate() {
            let described = self.describe(index).into_iter();
            fields
                .extend(described.map(|(offset, value)| (own_descriptor(number) + offset, value)));
        }
        // Every thread does this, so neighbouring fields are stored as one word.
        let mut words = vec![Operand::Integer(0); own_descriptor(own.len()) / 8];
        for (offset, value) in fields {
            words[offset / 8] = match (&words[offset / 8], value) {
                (&Operand::Integer(low), Operand::Integer(own)) => {
                    (low | own << (offset % 8 * 8)).into()
                }
                (&Operand::Register(low), Operand::Register(high)) => {
                    compute!(self.code, "mov.b64", pair(low, high)).into()
                }
                (_, value) => value,
            };
        }
        let blocks = self.flat.blocks.map_or(0, |room| room.most as usize);
        let directory =
            self.add_local("gpusan_directory", own_descriptor(own.len() + blocks) as u64);
        self.tags.directory = Some(directory);
        let start = compute!(self.code, "mov.u64", symbol(directory));
        for (word, index) in words.into_iter().zip(0..) {
            emit!(self.code, "st.local.u64", at(start, 8 * index), word);
        }
    }

    /// The fields of an own object's descriptor that are not zero, with their offsets.
    fn describe(&mut self, index: usize) -> [(usize, Operand); 8] {
        let (object, size) = (ObjectRef::Own(index), self.size(index));
        // A stack of frames that are too large for these two fields counts as one object.
        let narrow = |FrameShape { size, step }| {
            u8::try_from(step - size).ok().zip(u16::try_from(step).ok())
        };
        let (gap, step) = self.flat.frames(object).and_then(narrow).unwrap_or_default();
        let located = Located::Known(object);
        [
            (offset_of!(Descriptor, base), self.base(object, None).into()),
            (offset_of!(Descriptor, size), self.code.resized(&size, 64).into()),
            (offset_of!(Descriptor, init_shadow), self.init_shadow(located)),
            (offset_of!(Descriptor, race_shadow), self.race_shadow(located)),
            (offset_of!(Descriptor, id), self.object_id(located)),
            (offset_of!(Descriptor, space), self.object_space(located)),
            (offset_of!(Descriptor, frame_gap), u32::from(gap).into()),
            (offset_of!(Descriptor, frame_step), u32::from(step).into()),
        ]
    }

    /// The generic address of the directory, plus an offset.
    pub(super) fn directory(&mut self, offset: usize) -> RegisterId {
        let directory =
            self.tags.directory.expect("a kernel that looks objects up has a directory");
        let start = self.code.generic(symbol(directory), Space::Local);
        compute!(self.code, "add.u64", start, offset as u64)
    }

    /// The tag of a value that was loaded.
    fn tag_of_value(&mut self, value: RegisterId) -> RegisterId {
        let search = |this: &mut Self| call!(this, U64 = "gpusan_tag", this.directory(0), value);
        if !self.plan.inlines_global_checks {
            return search(self);
        }
        let [table, slots, shift] = [ExtraField::Table, ExtraField::Slots, ExtraField::SlotShift]
            .map(|own| self.field(own));
        let code = &mut self.code;
        let key = compute!(code, "cvt.u32.u64", compute!(code, "shr.u64", value, 8));
        let hash = compute!(code, "shr.u32", compute!(code, "mul.lo.u32", key, SLOT_FACTOR), shift);
        let slot = compute!(code, "mad.wide.u32", hash, size_of::<BaseSlot>() as u32, slots);
        let [pointer, place] = [(); 2].map(|()| code.register(Type::U64));
        emit!(code, "ld.global.nc.v2.u64", pair(pointer, place), at(slot, 0));
        let tag = compute!(code, "add.u64", table, place);
        let is_other = compute!(code, "setp.ne.u64", pointer, value);
        self.rarely(when(is_other), |this| emit!(this.code, "mov.u64", tag, search(this)));
        tag
    }

    /// Gives an access's descriptor and its offset there, and then whether those hold: that is, whether
    /// its tag is plain and it fits that allocation.
    pub(super) fn try_plain_tag(
        &mut self,
        access: &MemoryAccess,
        address: RegisterId,
    ) -> [RegisterId; 3] {
        let (tag, table, code) =
            (self.tag(&access.origin), self.field(ExtraField::Table), &mut self.code);
        let is_plain = compute!(code, "setp.ne.u64", compute!(code, "and.b64", tag, PLAIN_TAG), 0);
        // Loads that always run can be moved out of a loop, and the table is sure to be readable.
        let descriptor =
            compute!(code, "selp.u64", compute!(code, "sub.u64", tag, PLAIN_TAG), table, is_plain);
        let [base, size] = [offset_of!(Descriptor, base), offset_of!(Descriptor, size)]
            .map(|field| compute!(code, "ld.global.nc.u64", at(descriptor, field as i64)));
        let offset = compute!(code, "sub.s64", address, base);
        let [first, last] = [access.used.start, access.used.end - 1]
            .map(|byte| compute!(code, "add.s64", offset, byte));
        let fits = compute!(code, "setp.lt.and.u64", first, size, is_plain);
        let fits = compute!(code, "setp.lt.and.u64", last, size, fits);
        let residue =
            compute!(code, "and.b32", code.resized(&address.into(), 32), access.kind.size - 1);
        [descriptor, offset, compute!(code, "setp.eq.and.u32", residue, 0, fits)]
    }

    /// The descriptor of the object that an access may touch, or zero if it is a fault.
    pub(super) fn resolve(
        &mut self,
        access: &MemoryAccess,
        site: u32,
        address: RegisterId,
    ) -> RegisterId {
        let tag = self.tag(&access.origin);
        let is_integer = compute!(self.code, "setp.eq.u64", tag, INTEGER_TAG);
        let cause = self.cause_of_address(access.base, is_integer);
        let (function, directory) =
            match access.may_be_remote.then(|| self.hopper_thread()).flatten() {
                Some(thread) => ("gpusan_resolve_peer", thread),
                None => ("gpusan_resolve", self.directory(0)),
            };
        let (size, first, length) = (access.kind.size, access.used.start, access.used.len() as u32);
        call!(self, U64 = function, directory, site, tag, address, size, first, length, cause)
    }

    /// The origin of a pointer's undefined bits. If it has none and `may_be_skipped`, that of the
    /// thread's skipped load, if there was one.
    fn cause_of_address(&mut self, pointer: RegisterId, may_be_skipped: RegisterId) -> RegisterId {
        let skipped = compute!(self.code, "selp.u32", self.tags.skipped_load, 0, may_be_skipped);
        let Some(shadow) = self.shadows.of[pointer] else { return skipped };
        compute!(self.code, "selp.u32", shadow.origin, skipped, self.has_origin(shadow.origin))
    }

    /// The call is skipped, and its results are zero.
    pub(super) fn bad_call(&mut self, pointer: RegisterId) {
        let (site, is_null) =
            (self.site(SiteRole::Call), compute!(self.code, "setp.eq.u64", pointer, 0));
        let cause = compute!(self.code, "cvt.u64.u32", self.cause_of_address(pointer, is_null));
        self.report(RecordKind::BadAccess, site, [0.into(), pointer.into(), cause.into()]);
        emit!(self.code, "mov.u32", self.tags.skipped_load, origin_at(site));
    }

    pub(super) fn call_heap(
        &mut self,
        call: &Instruction,
        name: &'static str,
        arguments: &[Operand],
    ) {
        self.make_defined(call);
        let first = [self.directory(0).into(), self.site(SiteRole::Call).into()];
        self.call(call.written().first().copied(), name, &[&first, arguments].concat());
    }

    pub(super) fn tag(&mut self, origin: &TagOrigin) -> RegisterId {
        let constant = match StaticTag::of(origin, self.flat, &self.plan.variant.roots) {
            StaticTag::Integer => INTEGER_TAG,
            StaticTag::Carried(register) if let Some(tag) = self.tags.carried[register] => {
                return tag;
            }
            StaticTag::Object(ObjectRef::Outer(index)) => {
                return self.field(ExtraField::Tag(index));
            }
            StaticTag::Object(ObjectRef::Own(index))
                if let Ok(number) = self.listed_objects().binary_search(&index) =>
            {
                return self.directory(own_descriptor(number));
            }
            _ => UNKNOWN_TAG,
        };
        compute!(self.code, "mov.u64", constant)
    }

    /// Emits a statement with the updates of the tags that its results carry.
    pub(super) fn update_tags(&mut self, index: usize, statement: impl FnOnce(&mut Self)) {
        // Without a directory, no checked access reads a tag.
        let updates = self.tags.directory.map_or(&[][..], |_| self.flat.provenance.updates(index));
        let early: Vec<_> = updates.iter().map(|(_, rule)| self.apply(rule)).collect();
        statement(self);
        let block = self.tags.new_block.take();
        for (&(register, _), early) in updates.iter().zip(early) {
            let tag = block.or(early).unwrap_or_else(|| {
                let value = self.code.resized(&register.into(), 64);
                self.tag_of_value(value)
            });
            if let Some(carried) = self.tags.carried[register] {
                emit!(self.code, "mov.u64", carried, tag);
            }
        }
    }

    /// `None` for the rule that needs the statement's result.
    fn apply(&mut self, rule: &TagRule) -> Option<RegisterId> {
        let tags: Vec<_> = rule.inputs().map(|origin| self.tag(origin)).collect();
        let code = &mut self.code;
        let mut if_integer = |tested: RegisterId, then: RegisterId, otherwise: Operand| {
            let is_integer = compute!(code, "setp.eq.u64", tested, INTEGER_TAG);
            compute!(code, "selp.u64", then, otherwise, is_integer)
        };
        Some(match (rule, &tags[..]) {
            (TagRule::Difference(..), &[a, b]) => if_integer(b, a, UNKNOWN_TAG.into()),
            (TagRule::Sum(..), &[a, b]) => {
                let difference = if_integer(b, a, UNKNOWN_TAG.into());
                if_integer(a, b, difference.into())
            }
            (TagRule::Select(predicate, ..), &[a, b]) => {
                compute!(code, "selp.u64", a, b, *predicate)
            }
            (_, &[a]) => compute!(code, "mov.u64", a),
            _ => return None,
        })
    }
}
