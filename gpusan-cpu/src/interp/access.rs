//! Loads and stores. An access is cut into the parts that fall into each object, by the fast path or by
//! the bounds check, and each part then moves between memory and the staging buffer.

use gpusan_core::fault::Use;

use super::machine::Machine;
use crate::address::{self, Tag};
use crate::checks::{KernelCheck, Movement, bounds};
use crate::matrix::transposed;
use crate::memory::access::{AccessBacking, AccessPurpose, ObjectAccess, WarpAccess};
use crate::memory::objects::LOWEST_POINTER;
use crate::program::{FieldLoad, LoweredAccess, RowLoad, Transfer, Width};
use crate::registers::{
    ALL_LANES, LaneMask, Slot, WARP, bits_in_any, first_lane, lanes_in, lanes_where, per_lane,
};

const FEW_LANES: u32 = 8;

impl Machine<'_> {
    #[inline(always)]
    pub fn load(&mut self, transfer: &Transfer, lanes: LaneMask) {
        let access = &transfer.access;
        self.note_move(Movement::Stage(None), lanes);
        self.note_use(access.base.slot, Use::Address, lanes);
        if self
            .with_quick_part(
                access,
                lanes,
                #[inline(always)]
                |machine, part| {
                    // The idle lanes' offsets are sound too, and a loop over all has no branch to foresee.
                    let are_many = part.lanes.count_ones() > FEW_LANES;
                    machine.read_lanes(part, if are_many { ALL_LANES } else { part.lanes })
                },
            )
            .is_none()
        {
            let request = self.request(access, AccessPurpose::Transfer);
            self.read_slowly(&request, lanes);
            if access.observes {
                self.note_observation(&request, lanes, true);
            }
        }
        self.cx.worker.staging.unpack(
            self.cx.grid.program.vectors,
            transfer,
            &mut self.cx.registers,
            lanes,
        );
        let (element, registers) = (transfer.element, &transfer.parts[..]);
        self.note_move(Movement::Unstage { element, registers }, lanes);
    }

    #[inline(always)]
    pub fn store(&mut self, transfer: &Transfer, lanes: LaneMask) {
        let access = &transfer.access;
        self.activity.last_store = self.cx.here();
        self.cx.worker.staging.pack(self.cx.grid.program.vectors, transfer, &self.cx.registers);
        self.note_move(Movement::Stage(Some(transfer)), lanes);
        self.note_use(access.base.slot, Use::Address, lanes);
        if self
            .with_quick_part(
                access,
                lanes,
                #[inline(always)]
                |machine, part| machine.write_part(part),
            )
            .is_none()
        {
            self.write(&self.request(access, AccessPurpose::Transfer), lanes);
        }
    }

    /// Carries out an `ldmatrix` as one read of each row, by the lane that has its address. Gives up
    /// at any fault or undefined bit, and then the operations that follow read each element.
    #[inline(never)]
    pub fn load_rows(&mut self, load: &RowLoad, lanes: LaneMask) -> Option<()> {
        let (access, vectors) = (&load.access, self.cx.grid.program.vectors);
        let readers = ALL_LANES >> (WARP - 8 * load.results.len());
        if lanes != ALL_LANES || self.checks.follows_registers(&self.cx, &[access.base], lanes) {
            return None;
        }
        vectors.run(
            #[inline(always)]
            || {
                let index = self.only_object(access, readers)?;
                self.note_move(Movement::Stage(None), readers);
                self.with_shared_part(
                    access,
                    readers,
                    (index, 0),
                    #[inline(always)]
                    |machine, part| {
                        (!machine.checks.follows_memory(&machine.cx, part)).then(
                            #[inline(always)]
                            || machine.read_part(part),
                        )
                    },
                )??;
                for (number, &result) in load.results.iter().enumerate() {
                    let bytes = self.cx.worker.staging.data.as_chunks().0;
                    let words = per_lane(|lane| u32::from_le_bytes(bytes[number * WARP + lane]));
                    let words = if load.is_transposed { transposed(&words) } else { words };
                    *self.cx.registers.get_mut(result.slot) = words;
                    self.note_move(Movement::Fresh(result), lanes);
                }
                Some(())
            },
        )
    }

    pub fn load_field(&mut self, load: &FieldLoad, lanes: LaneMask) {
        let (transfer @ Transfer { access, .. }, mut words) = (&load.transfer, [0; WARP]);
        self.note_move(Movement::Stage(None), lanes);
        self.note_use(access.base.slot, Use::Address, lanes);
        let request = self.request(access, AccessPurpose::Transfer);
        let refused = self.for_each_part(&request, lanes, |machine, part| {
            if access.is_blind {
                machine.activity.note_read(part);
            } else {
                machine.read_part(part);
            }
            for lane in lanes_in(part.lanes) {
                let word =
                    machine.cx.scratch.word(part.backing, part.offsets[lane], load.word_size);
                let mut bytes = [0; 8];
                word.read(0, &mut bytes[..load.word_size.into()]);
                words[lane] = u64::from_le_bytes(bytes);
            }
        });
        if refused != 0 {
            self.cx.worker.staging.zero(refused, access.size);
            self.note_move(Movement::Refused(&request), refused);
        }
        if access.observes {
            self.note_observation(&request, lanes, true);
        }
        load.word.set_lanes(&mut self.cx.registers, &words, lanes);
        self.note_move(Movement::Fresh(load.word), lanes);
        self.cx.worker.staging.unpack(
            self.cx.grid.program.vectors,
            transfer,
            &mut self.cx.registers,
            lanes,
        );
        let (element, registers) = (transfer.element, &transfer.parts[..]);
        self.note_move(Movement::Unstage { element, registers }, lanes);
    }

    pub fn check_alignment(&mut self, access: &LoweredAccess, lanes: LaneMask) {
        if access.base.width == Width::Narrow && !access.in_frame {
            let base = self.cx.registers.get::<u32>(access.base.slot);
            if (bits_in_any(|lane| base[lane]) | access.offset as u32) & u32::from(access.size - 1)
                == 0
            {
                return;
            }
        }
        let (request, low) = (self.request(access, AccessPurpose::Transfer), access.size - 1);
        let misaligned = lanes_where(|lane| request.addresses[lane] as u8 & low != 0);
        self.for_each_part(&request, lanes & misaligned, |_, _| {});
    }

    /// Works out each lane's generic address.
    #[inline(always)]
    pub fn request<'a>(
        &self,
        access: &'a LoweredAccess,
        purpose: AccessPurpose<'a>,
    ) -> WarpAccess<'a> {
        let frame = if access.in_frame { self.cx.path.frame } else { 0 };
        let offset = frame.wrapping_add_signed(access.offset);
        let addresses = match (access.space.and_then(address::window), access.base.width) {
            (Some(window), Width::Narrow) => {
                let base = self.cx.registers.get::<u32>(access.base.slot);
                per_lane(|lane| window | u64::from(base[lane].wrapping_add(offset as u32)))
            }
            (window, _) => {
                let base = access.base.widened(&self.cx.registers);
                let (window, kept) = window.map_or((0, u64::MAX), |it| (it, u64::from(u32::MAX)));
                per_lane(|lane| window | (base[lane].wrapping_add(offset) & kept))
            }
        };
        WarpAccess { access, purpose, addresses }
    }

    /// Calls `visit` for each part of an access that may go ahead, and gives the lanes that may not.
    #[inline(always)]
    pub fn for_each_part(
        &mut self,
        request: &WarpAccess,
        lanes: LaneMask,
        mut visit: impl FnMut(&mut Self, &ObjectAccess),
    ) -> LaneMask {
        if self.cx.grid.program.traits.uses_hopper {
            return self.for_each_mapped_part(request, lanes, &mut visit);
        }
        let (mut rest, mut refused, offsets) = (lanes, lanes, &mut [0; WARP]);
        while rest != 0 {
            if let Some(part) = bounds::locate(&mut self.cx, request, &mut rest, offsets) {
                refused &= !part.lanes;
                visit(self, &part);
            }
        }
        refused
    }

    /// Fills the staging buffer from memory.
    #[inline(never)]
    pub fn read_slowly(&mut self, request: &WarpAccess, lanes: LaneMask) {
        let refused = self.cx.grid.program.vectors.run(
            #[inline(always)]
            || {
                self.for_each_part(
                    request,
                    lanes,
                    #[inline(always)]
                    |machine, part| machine.read_part(part),
                )
            },
        );
        if refused != 0 {
            self.cx.worker.staging.zero(refused, request.access.size);
            self.note_move(Movement::Refused(request), refused);
        }
    }

    #[inline(always)]
    fn read_part(&mut self, part: &ObjectAccess) {
        self.read_lanes(part, part.lanes);
    }

    /// The same, and it may fill the staging buffer for all of `lanes`.
    #[inline(always)]
    fn read_lanes(&mut self, part: &ObjectAccess, lanes: LaneMask) {
        let (bytes, staged) =
            (self.cx.scratch.bytes(part.backing), &mut self.cx.worker.staging.data);
        match part.known_runs {
            Some(runs) if runs.are_long() => {
                for run in runs {
                    bytes.read(run.offset, &mut staged[run.staged()]);
                }
            }
            _ => bytes.gather(part.offsets, lanes, part.access.size, staged),
        }
        self.activity.note_read(part);
        self.checks.after_read(&mut self.cx, part);
    }

    /// Stores the staging buffer to memory.
    #[inline(never)]
    pub fn write(&mut self, request: &WarpAccess, lanes: LaneMask) {
        self.cx.grid.program.vectors.run(
            #[inline(always)]
            || {
                self.for_each_part(
                    request,
                    lanes,
                    #[inline(always)]
                    |machine, part| machine.write_part(part),
                )
            },
        );
    }

    #[inline(always)]
    fn write_part(&mut self, part: &ObjectAccess) {
        let backing = part.backing;
        if let AccessBacking::Global { .. } = backing {
            self.note_store(part);
        }
        self.checks.before_write(&mut self.cx, part);
        if !self.checks.interleave_write(
            &mut self.cx,
            part,
            #[inline(always)]
            |cx, run| {
                cx.store(backing, run);
                true
            },
        ) {
            let runs = part.runs();
            if runs.are_few() {
                for run in runs {
                    self.cx.store(backing, run);
                }
            } else {
                let staged = &self.cx.worker.staging.data;
                self.cx.scratch.bytes(backing).scatter(
                    part.offsets,
                    part.lanes,
                    part.access.size,
                    staged,
                );
            }
        }
    }

    /// Gives `tag` the tag of the object that each lane's `pointer` points into.
    #[inline(always)]
    pub fn look_up(&mut self, tag: Slot, pointer: Slot, lanes: LaneMask) {
        let cx = &mut self.cx;
        let pointers = *cx.registers.get::<u64>(pointer);
        let mut rest = lanes & lanes_where(|lane| pointers[lane] as i64 >= LOWEST_POINTER as i64);
        cx.registers.set(tag, [Tag::INTEGER.0; WARP], lanes);
        while rest != 0 {
            let first = pointers[first_lane(rest)];
            let same = rest & lanes_where(|lane| pointers[lane] == first);
            let found = cx.grid.tag_of_lookup(first, cx.path.id, &mut cx.worker.known);
            cx.registers.set(tag, [found.0; WARP], same);
            rest &= !same;
        }
    }
}
