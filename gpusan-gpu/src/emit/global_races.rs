//! Takes accesses to global memory to their race cells, without a call where that is plainly clean.
//!
//! The inline code settles only what `device/races.h` would settle in the same way, and hands it
//! the rest. A cell stands for as many bytes as the launch's narrowest access to its object. The
//! cells of a wider access lie a sector apart, so that a warp's visit to each fills whole sectors.

use gpusan_ptx::instruction::{Instruction, Operand, Type};
use gpusan_ptx::ir::RegisterId;
use gpusan_ptx::op::Proxy;

use super::access::LocatedPart;
use super::objects::Located;
use super::{Emitter, ExtraField, call};
use crate::abi::memory::{ObjectSpace, WORD};
use crate::abi::race::{self, CELL_BYTES, CellClass};
use crate::builder::{at, compute, emit, pair, special, unless, when};
use crate::plan::{AccessChecks, CellCheck, number_of};

const CELLS_PER_SECTOR: u32 = 4;
const BYTES: u32 = 0xf << race::BYTES_SHIFT;

/// An access's visit to one cell.
struct Visit {
    cell: RegisterId,
    /// Of the first byte that the cell stands for, in the object.
    offset: RegisterId,
    /// The low half of its own cell, as `gpusan_access_global` takes it, and what it stores.
    own: RegisterId,
    value: Operand,
    /// That half as the cell would hold it.
    record: RegisterId,
}

/// How the access in a cell stands to the present one.
struct Relation {
    record: RegisterId,
    when: RegisterId,
    /// The bits in which their high halves differ.
    apart: RegisterId,
    is_of_other_launch: RegisterId,
    is_of_block: RegisterId,
    is_of_thread: RegisterId,
}

impl Emitter<'_> {
    /// `offset` is that of the access in its object.
    pub(super) fn check_global_races(
        &mut self,
        checks: &AccessChecks,
        object: Located,
        offset: RegisterId,
        site: u32,
    ) {
        let mut classes = checks.races.iter().flat_map(|check| &check.classes);
        let Some(&(_, class)) = classes.find(|(space, _)| *space == ObjectSpace::Global) else {
            return;
        };
        let number = number_of(&mut self.interface.race_sites, site) as u32;
        if number >= race::RACE_SITES {
            return;
        }
        let shadow = self.race_shadow(object);
        let has_shadow = matches!(object, Located::Global(_))
            .then(|| when(compute!(self.code, "setp.ne.u64", shadow.clone(), 0)));
        let end = self.code.open(has_shadow);
        let visits = self.visits(checks, object, &shadow, offset, number, class);
        let (now, is_cached) = (self.global_time(), checks.op.proxy == Proxy::ReadOnly);
        let traits = self.race_traits(checks);
        let visit_all = |this: &mut Self| {
            let (log, id) = (this.log(), this.object_id(object));
            for own in &visits {
                let rest = [own.offset.into(), own.own.into(), now.into(), own.value.clone()];
                let rest = Operand::List(rest.into());
                call!(this, "gpusan_access_cell", log.clone(), traits, own.cell, id.clone(), rest);
            }
        };
        match class {
            _ if !self.plan.inlines_global_checks => visit_all(self),
            CellClass::Read => {
                let is_settled = self.note_read(&visits, now, is_cached, checks.access.kind.size);
                self.rarely(unless(is_settled), visit_all);
            }
            CellClass::Store | CellClass::Update | CellClass::DeviceStore => {
                let (displaced, is_settled) = self.note_write(&visits, now);
                self.rarely(unless(is_settled), |this| {
                    let (log, id) = (this.log(), this.object_id(object));
                    for (own, old) in visits.iter().zip(displaced) {
                        let rest = Operand::List(
                            [own.offset, own.record, now, old].map(Into::into).into(),
                        );
                        call!(this, "gpusan_compare_cells", log.clone(), traits, id.clone(), rest);
                    }
                });
            }
            _ => visit_all(self),
        }
        self.code.close(end);
    }

    fn visits(
        &mut self,
        checks: &AccessChecks,
        object: Located,
        shadow: &Operand,
        offset: RegisterId,
        number: u32,
        class: CellClass,
    ) -> Vec<Visit> {
        let span = self.global_shadows(object).cell_span();
        let widest = self.plan.widest_visit.max(span);
        let is_hashed = matches!(class, CellClass::Store | CellClass::DeviceStore);
        let cells = checks.races.chunk_by(|a, b| a.part.start / span == b.part.start / span);
        let visit = |words: &[CellCheck]| {
            let part = words[0].part;
            let (chunk, within) = (part.start / widest * widest, part.start % widest);
            let first = compute!(self.code, "add.s64", offset, chunk);
            let first = self.cell_of(shadow, first, span, widest / span);
            let sectors = within / span * CELLS_PER_SECTOR * CELL_BYTES;
            let offset = compute!(self.code, "add.s64", offset, part.start);

            let used = (0..part.size).filter(|at| checks.access.used.contains(&(part.start + at)));
            let bytes = used.fold(0u32, |bytes, at| bytes | 1 << (at + race::BYTES_SHIFT));
            let fixed = number << race::SITE_SHIFT | (class as u32) << race::CLASS_SHIFT;
            let unplaced = compute!(self.code, "or.b32", self.clock.thread, fixed);
            let own = compute!(self.code, "or.b32", unplaced, bytes);
            let mut record = own;
            if part.size < WORD {
                let low = self.code.resized(&offset.into(), 32);
                let shift = compute!(self.code, "and.b32", low, WORD - 1);
                let placed = compute!(self.code, "shl.b32", bytes, shift);
                record = compute!(self.code, "or.b32", unplaced, placed);
            }
            let mut value = Operand::from(0);
            for word in words.iter().filter(|_| is_hashed) {
                let (start, size) = (word.part.start, word.part.size);
                let part = LocatedPart { object, offset, start, size };
                let bits = self.word_of(checks.op.values, checks.op.element, &part);
                value = compute!(self.code, "mad.lo.u32", value, 0x0100_0193, bits).into();
            }
            if is_hashed {
                let hash = self.hash_of(&value);
                record = compute!(self.code, "mad.lo.u32", hash, 1 << race::CLASS_SHIFT, record);
            }
            let cell = compute!(self.code, "add.u64", first, sectors);
            Visit { cell, offset, own, value, record }
        };
        cells.map(visit).collect()
    }

    /// The value modulo 53. The compiler would divide for that, so this multiplies.
    fn hash_of(&mut self, value: &Operand) -> RegisterId {
        const HASHES: u32 = CellClass::Update as u32;
        /// The low word of 2^38 / 53, rounded up.
        const RECIPROCAL: u32 = (1u64 << 38).div_ceil(HASHES as u64) as u32;
        let code = &mut self.code;
        let high = compute!(code, "mul.hi.u32", value.clone(), RECIPROCAL);
        let half = compute!(code, "shr.u32", compute!(code, "sub.u32", value.clone(), high), 1);
        let quotient = compute!(code, "shr.u32", compute!(code, "add.u32", half, high), 5);
        compute!(code, "mad.lo.s32", quotient, -(HASHES as i32), value.clone())
    }

    /// Consecutive cells are dealt out in turn to `ways` neighbouring sectors.
    fn cell_of(
        &mut self,
        shadow: &Operand,
        offset: RegisterId,
        span: u32,
        ways: u32,
    ) -> RegisterId {
        let code = &mut self.code;
        let mut index = compute!(code, "shr.u64", offset, span.ilog2());
        if ways > 1 {
            let low = code.resized(&index.into(), 32);
            let sector = compute!(code, "and.b32", low, ways - 1);
            let place = compute!(code, "bfe.u32", low, ways.ilog2(), CELLS_PER_SECTOR.ilog2());
            let within = compute!(code, "mad.lo.u32", sector, CELLS_PER_SECTOR, place);
            let group = compute!(code, "and.b64", index, -i64::from(ways * CELLS_PER_SECTOR));
            index = compute!(code, "or.b64", group, code.resized(&within.into(), 64));
        }
        compute!(code, "mad.lo.u64", index, CELL_BYTES, shadow.clone())
    }

    fn relation(&mut self, old: RegisterId, now: RegisterId) -> Relation {
        let code = &mut self.code;
        let [record, when] = [(); 2].map(|()| code.register(Type::U32));
        emit!(code, "mov.b64", pair(record, when), old);
        let apart = compute!(code, "xor.b32", when, now);
        let threads = compute!(code, "xor.b32", record, self.clock.thread);
        let threads = compute!(code, "and.b32", threads, race::THREAD);
        Relation {
            record,
            when,
            apart,
            is_of_other_launch: compute!(code, "setp.ge.u32", apart, 1 << race::LAUNCH_SHIFT),
            is_of_block: compute!(code, "setp.le.u32", apart, race::GLOBAL_TIME),
            is_of_thread: compute!(code, "setp.eq.u32", threads, 0),
        }
    }

    /// Takes the cells. Gives what they held, and whether none of that can race with the write.
    fn note_write(&mut self, visits: &[Visit], now: RegisterId) -> (Vec<RegisterId>, RegisterId) {
        let take = |own: &Visit| {
            let new = compute!(self.code, "mov.b64", pair(own.record, now));
            compute!(self.code, "atom.global.exch.b64", at(own.cell, 0), new)
        };
        let displaced: Vec<_> = visits.iter().map(take).collect();
        let is_harmless = |(own, &old): (&Visit, &RegisterId)| {
            let (old, code) = (self.relation(old, now), &mut self.code);
            let is_earlier =
                compute!(code, "setp.gt.or.u32", old.apart, race::TICKS, old.is_of_thread);
            let is_ordered = compute!(code, "and.pred", is_earlier, old.is_of_block);
            let is_past = compute!(code, "or.pred", is_ordered, old.is_of_other_launch);
            let common = compute!(code, "and.b32", old.record, own.record);
            compute!(code, "setp.eq.or.u32", compute!(code, "and.b32", common, BYTES), 0, is_past)
        };
        let tests = visits.iter().zip(&displaced).map(is_harmless).collect();
        (displaced, self.all(tests))
    }

    /// Takes the cells that hold only the past. Gives whether that was all there was to do.
    fn note_read(
        &mut self,
        visits: &[Visit],
        now: RegisterId,
        is_cached: bool,
        size: u32,
    ) -> RegisterId {
        let look = |own: &Visit| compute!(self.code, "ld.volatile.global.u64", at(own.cell, 0));
        let held: Vec<_> = visits.iter().map(look).collect();
        let speaks = self.speaks_for_warp(&visits[0], size);
        let mut outcomes = Vec::new();
        for (own, &bits) in visits.iter().zip(&held) {
            let old = self.relation(bits, now);
            let class = compute!(self.code, "shr.u32", old.record, race::CLASS_SHIFT);
            let is_read = compute!(self.code, "setp.eq.u32", class, CellClass::Read as u32);
            // A load through the read-only cache races even with a store that is ordered before it.
            let may_precede = match is_cached {
                true => is_read,
                false => compute!(self.code, "setp.le.u32", class, CellClass::Read as u32),
            };
            let stays = self.outlasts_read(&old, own, is_read, may_precede);
            let code = &mut self.code;
            let is_earlier =
                compute!(code, "setp.gt.and.u32", old.apart, race::TICKS, old.is_of_block);
            let is_ordered = compute!(code, "and.pred", is_earlier, may_precede);
            let is_past = compute!(code, "or.pred", is_ordered, old.is_of_other_launch);
            let guard = Some(when(compute!(code, "and.pred", is_past, speaks)));
            let seen = compute!(code, "mov.b64", bits);
            let new = compute!(code, "mov.b64", pair(own.record, now));
            let operands = vec![seen.into(), at(own.cell, 0), bits.into(), new.into()];
            code.push(Instruction { guard, ..Instruction::new("atom.global.cas.b64", operands) });
            outcomes.push((compute!(code, "or.pred", stays, is_past), seen, bits));
        }
        let is_settled =
            |(is_plain, seen, bits)| compute!(self.code, "setp.eq.and.b64", seen, bits, is_plain);
        let tests = outcomes.into_iter().map(is_settled).collect();
        self.all(tests)
    }

    /// Whether a cell's access cannot race with this read, and tells as much as the read would.
    fn outlasts_read(
        &mut self,
        old: &Relation,
        own: &Visit,
        is_read: RegisterId,
        may_precede: RegisterId,
    ) -> RegisterId {
        let (last_block, code) = (self.field(ExtraField::LastBlock), &mut self.code);
        let thread = compute!(code, "and.b32", old.record, race::THREAD);
        let is_fellow = compute!(code, "setp.ne.and.u32", thread, 0, is_read);
        let is_own = compute!(code, "and.pred", old.is_of_thread, may_precede);
        let is_either = compute!(code, "or.pred", is_fellow, is_own);
        let mut stays = compute!(code, "setp.eq.and.u32", old.apart, 0, is_either);
        if !self.flat.sync.releases {
            let block =
                compute!(code, "bfe.u32", old.when, race::BLOCK_SHIFT, race::BLOCKS.ilog2());
            let is_inner = compute!(code, "setp.ne.and.u32", block, 0, is_read);
            let is_inner = compute!(code, "setp.ne.and.u32", block, last_block, is_inner);
            let is_other =
                compute!(code, "setp.gt.and.u32", old.apart, race::GLOBAL_TIME, is_inner);
            stays = compute!(code, "or.pred", stays, is_other);
        }
        let new_bytes =
            compute!(code, "and.b32", own.record, compute!(code, "not.b32", old.record));
        compute!(code, "setp.eq.and.u32", compute!(code, "and.b32", new_bytes, BYTES), 0, stays)
    }

    /// A cell holds one reader. So where all lanes read the same bytes, only the second tries for it.
    fn speaks_for_warp(&mut self, first: &Visit, size: u32) -> RegisterId {
        let code = &mut self.code;
        let byte = compute!(code, "and.b64", first.offset, if size < WORD { WORD - 1 } else { 0 });
        let (place, active) =
            (compute!(code, "or.b64", first.cell, byte), compute!(code, "activemask.b32"));
        let agreeing = code.register(Type::B32);
        emit!(code, "match.all.sync.b64", agreeing, place, active);
        let lower =
            compute!(code, "and.b32", active, compute!(code, "mov.u32", special("lanemask_lt")));
        let is_second = compute!(code, "setp.eq.u32", compute!(code, "popc.b32", lower), 1);
        compute!(code, "setp.le.or.u32", compute!(code, "popc.b32", agreeing), 1, is_second)
    }
}
