//! Takes each access to the race shadow's cells. `device/races.h` has the method.

use gpusan_ptx::instruction::Operand;
use gpusan_ptx::ir::{LabelId, RegisterId};
use gpusan_ptx::op::Proxy;

use super::access::LocatedPart;
use super::objects::Located;
use super::{Emitter, call};
use crate::abi::memory::{ObjectSpace, WORD};
use crate::abi::race::{self, CellClass};
use crate::builder::{at, compute, unless, when};
use crate::plan::{AccessChecks, CellCheck, RaceCondition, number_of};

impl Emitter<'_> {
    /// `is_copy` says that the access is the store of an asynchronous copy.
    pub(super) fn check_race(
        &mut self,
        checks: &AccessChecks,
        check: &CellCheck,
        part: &LocatedPart,
        site: u32,
        is_copy: bool,
    ) {
        let number = number_of(&mut self.interface.race_sites, site) as u32;
        if number >= race::RACE_SITES {
            return;
        }
        let used = (0..part.size).filter(|byte| checks.access.used.contains(&(part.start + byte)));
        let bytes = used.fold(0, |bytes, byte| bytes | 1 << byte);
        let traits = self.race_traits(checks);
        let shadow = self.race_shadow(part.object);
        // An object that was looked up may have no shadow, and may be in either space.
        let found = matches!(part.object, Located::Descriptor(_)).then(|| {
            (compute!(self.code, "setp.ne.u64", shadow.clone(), 0), self.object_space(part.object))
        });
        for &(space, class) in &check.classes {
            let lies_there = found.clone().map(|(has_shadow, own)| {
                when(compute!(self.code, "setp.eq.and.u32", own, space as u32, has_shadow))
            });
            let elsewhere = self.code.open(lies_there);
            let fixed = number << race::SITE_SHIFT
                | bytes << race::BYTES_SHIFT
                | (class as u32) << race::CLASS_SHIFT;
            let own = compute!(self.code, "or.b32", self.clock.thread, fixed);
            let value = match class {
                CellClass::Store | CellClass::DeviceStore => {
                    self.word_of(checks.op.values, checks.op.element, part).into()
                }
                _ => Operand::from(0),
            };
            let remote = self.if_in_own_block(
                space,
                part,
                &shadow,
                [own.into(), value.clone(), self.clock.time.into()],
            );
            let spared = match check.condition {
                RaceCondition::Always => None,
                RaceCondition::CellHasRoom => self.if_cell_has_room(&shadow, part.offset),
            };
            let (function, time) = match space {
                ObjectSpace::Shared if is_copy => ("gpusan_access_shared", self.time_of_copy()),
                ObjectSpace::Shared => {
                    self.check_in_flight(part, &shadow, own);
                    ("gpusan_access_shared", self.clock.time)
                }
                _ => ("gpusan_access_global", self.global_time()),
            };
            let (log, id) = (self.log(), self.object_id(part.object));
            call!(self, function, log, traits, shadow.clone(), id, part.offset, own, time, value);
            self.code.close(spared);
            self.code.close(remote);
            self.code.close(elsewhere);
        }
    }

    /// What the device code must know of the kernel, and of how this access reaches memory.
    pub(super) fn race_traits(&self, checks: &AccessChecks) -> u32 {
        self.kernel_traits() + u32::from(checks.op.proxy == Proxy::ReadOnly) * race::READ_ONLY
    }

    pub(super) fn kernel_traits(&self) -> u32 {
        let sync = &self.flat.sync;
        u32::from(sync.releases) * race::RELEASES + u32::from(sync.observes) * race::OBSERVES
    }

    /// Tests an access against asynchronous work and the cluster's other blocks, and starts code that
    /// runs only if it is to the block's own memory. `access` is its cell's low half, its value and its time.
    fn if_in_own_block(
        &mut self,
        space: ObjectSpace,
        part: &LocatedPart,
        shadow: &Operand,
        access: [Operand; 3],
    ) -> Option<LabelId> {
        let is_needed =
            self.plan.variant.shared.has_hopper_cells() || self.flat.hopper.reaches_peers;
        let thread =
            (is_needed && space == ObjectSpace::Shared).then(|| self.hopper_thread())??;
        let (id, access) = (self.object_id(part.object), Operand::List(access.into()));
        let is_own = call!(
            self,
            U32 = "gpusan_visit_shared",
            thread,
            shadow.clone(),
            id,
            part.offset,
            access
        );
        let is_own = compute!(self.code, "setp.ne.u32", is_own, 0);
        self.code.open(when(is_own))
    }

    /// Starts code that runs unless the cell has this time and a second reader.
    fn if_cell_has_room(&mut self, shadow: &Operand, offset: RegisterId) -> Option<LabelId> {
        let code = &mut self.code;
        let start = compute!(code, "cvta.to.shared.u64", shadow.clone());
        let [start, offset] = [start, offset].map(|own| code.resized(&own.into(), 32));
        let cell = compute!(code, "mad.lo.u32", offset, race::CELL_BYTES / WORD, start);
        let high_half = compute!(code, "ld.volatile.shared.u32", at(cell, 4));
        let differs = compute!(code, "xor.b32", high_half, self.clock.time);
        let time_differs = compute!(code, "and.b32", differs, race::SHARED_TIME);
        let is_now = compute!(code, "setp.eq.u32", time_differs, 0);
        let is_full = compute!(code, "setp.ne.and.u32", differs, 0, is_now);
        code.open(unless(is_full))
    }
}
