//! One load, store or atomic, with its checks and the updates of its shadows.

use std::collections::BTreeSet;
use std::mem::offset_of;

use gpusan_core::fault::AccessMode;
use gpusan_ptx::instruction::{Instruction, Operand, Space, Type};
use gpusan_ptx::ir::RegisterId;

use super::interface::origin_at;
use super::objects::Located;
use super::{Bounds, Emitter, ExtraField, SiteRole, call};
use crate::abi::log::AccessFault;
use crate::abi::memory::{Descriptor, ObjectSpace};
use crate::builder::{at, compute, emit, pair, unless, when};
use crate::normalize::{MemoryAccess, ObjectRef, PassMark};
use crate::plan::{AccessChecks, WordPart};

/// A [`WordPart`] as it runs.
#[derive(Clone, Copy)]
pub struct LocatedPart {
    pub object: Located,
    /// From the object's start, in 64 bits.
    pub offset: RegisterId,
    pub start: u32,
    pub size: u32,
}

impl Emitter<'_> {
    pub(super) fn access(
        &mut self,
        checks: &AccessChecks,
        instruction: &Instruction,
        bounds: Bounds,
    ) {
        let Some(object) = checks.object else {
            return self.look_up_and_access(checks, instruction);
        };
        let access = checks.access;
        let proceed = |this: &mut Self| {
            if checks.footprint.is_none() && checks.races.is_empty() && checks.init.is_empty() {
                return this.run(instruction);
            }
            let offset = this.wide_offset(access, object);
            this.shadowed(checks, instruction, Located::Known(object), offset);
        };
        if bounds == Bounds::Passed {
            return proceed(self);
        }
        let inside = self.is_inside(access, access.tested(), object, access.used.len() as u64);
        let tests = self.is_aligned(access, access.tested()).into_iter().chain([inside]).collect();
        let fits = self.all(tests);
        let refuse = |this: &mut Self| {
            let site = this.site(SiteRole::Access(access.kind));
            let [misaligned, outside] =
                [AccessFault::Misaligned as u32, AccessFault::Outside as u32];
            let (id, offset) = (this.flat.object_id(object), this.wide_offset(access, object));
            let mut outside = Operand::from(outside);
            // Each `why` has its own record, so threads that also leave the allocation are seen.
            if let Some(root) = this.windowed(object) {
                let is_near =
                    compute!(this.code, "setp.lt.u64", offset, this.field(ExtraField::Size(root)));
                let near = AccessFault::OutsideWindow as u32;
                outside = compute!(this.code, "selp.u32", near, outside, is_near).into();
            }
            let why = compute!(this.code, "selp.u32", misaligned, outside, inside);
            let cause = this.merged_origin([&access.base.into()]);
            this.report_or_defer(site, why, id, offset, cause);
            this.skip(instruction, origin_at(site).into());
        };
        self.either(unless(fits), refuse, proceed);
    }

    fn wide_offset(&mut self, access: &MemoryAccess, object: ObjectRef) -> RegisterId {
        let offset = self.offset_in(object, access, access.tested(), access.offset);
        if self.code.bits(offset) == 64 {
            offset
        } else {
            compute!(self.code, "cvt.s64.s32", offset)
        }
    }

    /// Stands in for a bad access. Its results are zero, and `origin` names it as what made them.
    fn skip(&mut self, instruction: &Instruction, origin: Operand) {
        for result in instruction.written() {
            let zero = compute!(self.code, "mov.b64", 0);
            match self.code.bits(result) {
                128 => emit!(self.code, "mov.b128", result, pair(zero, zero)),
                _ => self.code.assign(result, zero, Type::U64),
            }
            emit!(self.code, "mov.u32", self.tags.skipped_load, origin.clone());
        }
        if PassMark::of(instruction) == Some(PassMark::Probe) {
            emit!(self.code, "mov.u32", self.tags.failed_probe, origin);
            self.tags.may_probe_fail = true;
        }
        self.make_defined(instruction);
    }

    /// A matrix is moved whole or not at all.
    pub(super) fn move_tile(&mut self, instruction: &Instruction) {
        if !std::mem::take(&mut self.tags.may_probe_fail) {
            return self.run(instruction);
        }
        let failed = self.tags.failed_probe;
        let own = compute!(self.code, "setp.ne.u32", failed, 0);
        let is_bad = compute!(self.code, "vote.sync.any.pred", own, -1);
        let refuse = |this: &mut Self| {
            this.skip(instruction, failed.into());
            emit!(this.code, "mov.u32", failed, 0);
        };
        self.either(when(is_bad), refuse, |this| this.run(instruction));
    }

    /// The generic address of `[base + offset]` in a space.
    pub(super) fn generic_sum(
        &mut self,
        base: RegisterId,
        offset: i64,
        space: Option<Space>,
    ) -> RegisterId {
        match space {
            // A narrow address wraps round before it is widened.
            Some(space) if self.code.bits(base) == 32 => {
                let narrow = compute!(self.code, "add.s32", base, offset);
                self.code.generic(narrow, space)
            }
            Some(space) => compute!(self.code, "add.s64", self.code.generic(base, space), offset),
            None => compute!(self.code, "add.s64", self.code.resized(&base.into(), 64), offset),
        }
    }

    fn look_up_and_access(&mut self, checks: &AccessChecks, instruction: &Instruction) {
        let access @ &MemoryAccess { base, offset, kind, .. } = checks.access;
        let address = self.generic_sum(base, offset, checks.op.space);
        let site = self.site(SiteRole::Access(kind));
        let may_be_global = access.space.is_none_or(|space| space == Space::Global);
        let offset_in = |this: &mut Self, descriptor| {
            let start = at(descriptor, offset_of!(Descriptor, base) as i64);
            compute!(this.code, "sub.s64", address, compute!(this.code, "ld.u64", start))
        };
        if !self.plan.inlines_global_checks || !may_be_global {
            let descriptor = self.resolve(access, site, address);
            let is_bad = compute!(self.code, "setp.eq.u64", descriptor, 0);
            let proceed = |this: &mut Self| {
                let offset = offset_in(this, descriptor);
                this.shadowed(checks, instruction, Located::Descriptor(descriptor), offset);
            };
            let refuse = |this: &mut Self| this.skip(instruction, origin_at(site).into());
            return self.either(when(is_bad), refuse, proceed);
        }
        let ([descriptor, offset, fits], done) =
            (self.try_plain_tag(access, address), self.code.label());
        self.rarely(unless(fits), |this| {
            emit!(this.code, "mov.u64", descriptor, this.resolve(access, site, address));
            let is_bad = compute!(this.code, "setp.eq.u64", descriptor, 0);
            let end = this.code.open(when(is_bad));
            this.skip(instruction, origin_at(site).into());
            this.code.branch(None, done);
            this.code.close(end);
            emit!(this.code, "mov.u64", offset, offset_in(this, descriptor));
            if this.flat.has_scratch_memory()
                && !(checks.races.is_empty() && checks.init.is_empty())
            {
                let object = Located::Descriptor(descriptor);
                let space = this.object_space(object);
                let is_own = compute!(this.code, "setp.ne.u32", space, ObjectSpace::Global as u32);
                let end = this.code.open(when(is_own));
                this.shadowed(checks, instruction, object, offset);
                this.code.branch(None, done);
                this.code.close(end);
            }
        });
        self.shadowed(checks, instruction, Located::Global(descriptor), offset);
        self.code.put(done);
    }

    /// A thread that sees a store's data must see its shadows too. So they change before a store,
    /// and are read after a load.
    fn shadowed(
        &mut self,
        checks: &AccessChecks,
        instruction: &Instruction,
        object: Located,
        offset: RegisterId,
    ) {
        let (access, site) = (checks.access, self.site(SiteRole::Access(checks.access.kind)));
        let parts = checks.races.iter().map(|race| &race.part).chain(&checks.init);
        let locate = |&WordPart { start, size }| LocatedPart {
            object,
            offset: compute!(self.code, "add.s64", offset, start),
            start,
            size,
        };
        let parts: Vec<_> = BTreeSet::from_iter(parts).into_iter().map(locate).collect();
        let located = |part: &WordPart| parts[parts.partition_point(|own| own.start < part.start)];
        let is_load = access.kind.class.mode == AccessMode::Read;
        if is_load {
            self.push_original(instruction.clone());
        }
        if let Some(mode) = checks.footprint {
            let (footprint, used) = (self.footprint(object), &access.used);
            let first = compute!(self.code, "add.s64", offset, used.start);
            call!(self, "gpusan_touch", footprint, mode as u32, first, used.len() as u32);
        }
        let is_copy = PassMark::of(instruction) == Some(PassMark::InFlight);
        // Cells for single words that lie in order are found by the device code itself.
        let is_in_order =
            !self.plan.inlines_global_checks && self.global_shadows(object).coarseness == 0;
        if !self.is_global(object) || is_in_order {
            for race in &checks.races {
                self.check_race(checks, race, &located(&race.part), site, is_copy);
            }
        } else if self.global_shadows(object).race {
            self.check_global_races(checks, object, offset, site);
        }
        self.follow_init(
            site,
            &checks.op,
            instruction,
            &Vec::from_iter(checks.init.iter().map(located)),
        );
        if !is_load {
            self.push_original(instruction.clone());
        }
    }

    /// The bits of a part, out of the elements that an access stores.
    pub(super) fn word_of(
        &mut self,
        elements: &[Operand],
        element: Type,
        part: &LocatedPart,
    ) -> RegisterId {
        let (size, bits) = (element.bytes(), element.bits());
        let mut word = compute!(self.code, "mov.b32", 0);
        for (own, position) in part.elements(elements, element).zip(0..).filter(|_| bits <= 64) {
            let mut value = self.code.stored(own, element, bits.max(32));
            if bits == 64 {
                let half = compute!(self.code, "shr.b64", value, part.start % size * 8);
                value = self.code.resized(&half.into(), 32);
            }
            word = match bits {
                ..32 => compute!(self.code, "bfi.b32", value, word, position * bits, bits),
                _ => value,
            };
        }
        word
    }
}

impl LocatedPart {
    /// Those of an access's elements that lie in it.
    pub fn elements<'o>(
        &self,
        all: &'o [Operand],
        element: Type,
    ) -> impl Iterator<Item = &'o Operand> + Clone + use<'o> {
        let size = element.bytes();
        all.iter().skip((self.start / size) as usize).take(self.size.div_ceil(size) as usize)
    }
}
