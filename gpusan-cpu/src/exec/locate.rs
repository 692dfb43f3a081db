//! The memory check: finds the object of each lane's access, and refuses what is not within it.

use gpusan_core::Kind;
use gpusan_core::fault::{self, AccessMode, BadAddress, Fault, Use};
use gpusan_core::memory::{MemoryKind, Storage};
use gpusan_ptx::instruction::Space;

use super::machine::{Machine, Next};
use crate::address::{self, LOCAL_WINDOW, Tag, Target};
use crate::memory::objects::{Found, LOWEST_POINTER, Object};
use crate::memory::scratch::local_offset;
use crate::program::{Access, Width};
use crate::registers::{LaneMask, Lanes, Slot, bits_in_any, lanes_in, lanes_where, per_lane};

/// One access by a warp.
pub struct Request<'a> {
    pub access: &'a Access,
    /// Generic addresses.
    pub addresses: Lanes<u64>,
}

#[derive(Clone, Copy)]
pub enum Memory<'m> {
    Global { index: usize, object: &'m Object, storage: &'m Storage },
    Shared { index: usize },
    Local,
}

/// The lanes of a request that fall into one object, and may go ahead.
pub struct Part<'m> {
    pub memory: Memory<'m>,
    pub tag: Tag,
    /// The object's generic address.
    pub base: u64,
    pub lanes: LaneMask,
}

impl Part<'_> {
    /// Where each lane's bytes lie in the storage, the block's shared or the warp's local memory.
    #[inline(always)]
    pub fn offsets(&self, request: &Request) -> Lanes<u64> {
        let start = match self.memory {
            Memory::Global { .. } => self.base,
            Memory::Shared { .. } => address::SHARED_WINDOW,
            Memory::Local => {
                return per_lane(|lane| {
                    local_offset(lane, request.addresses[lane].wrapping_sub(LOCAL_WINDOW))
                });
            }
        };
        per_lane(|lane| request.addresses[lane].wrapping_sub(start))
    }
}

#[inline(always)]
pub fn allows(kind: MemoryKind, access: &Access) -> bool {
    let (space, is_read_only) = match kind {
        MemoryKind::Shared | MemoryKind::DynamicShared => (Space::Shared, false),
        MemoryKind::Local => (Space::Local, false),
        MemoryKind::Parameter => (Space::Param, true),
        MemoryKind::Constant => (Space::Global, true),
        _ => (Space::Global, false),
    };
    address::window(access.space.unwrap_or(space)) == address::window(space)
        && (access.class.mode == AccessMode::Read || !is_read_only)
}

/// A pointer to where two objects meet may reach either, and no other. Gives the first lane's, and
/// the lanes that go with that lane.
#[inline(never)]
fn side_of_seam(
    request: &Request,
    lanes: LaneMask,
    seam: u64,
    [before, after]: [usize; 2],
) -> (Tag, LaneMask) {
    let upwards = lanes & lanes_where(|lane| request.addresses[lane] >= seam);
    if upwards.trailing_zeros() == lanes.trailing_zeros() {
        (Tag::object(after), upwards)
    } else {
        (Tag::object(before), lanes & !upwards)
    }
}

impl<'m> Machine<'m, '_> {
    #[inline(always)]
    pub fn request<'a>(&self, access: &'a Access) -> Request<'a> {
        let offset =
            if access.in_frame { self.path.frame } else { 0 }.wrapping_add_signed(access.offset);
        let addresses = match (access.space.and_then(address::window), access.base.width) {
            (Some(window), Width::Narrow) => {
                let base = self.registers.get::<u32>(access.base.slot);
                per_lane(|lane| window | u64::from(base[lane].wrapping_add(offset as u32)))
            }
            (window, _) => {
                let base = access.base.widened(&self.registers);
                let (window, kept) =
                    window.map_or((0, u64::MAX), |window| (window, u64::from(u32::MAX)));
                per_lane(|lane| window | (base[lane].wrapping_add(offset) & kept))
            }
        };
        Request { access, addresses }
    }

    /// The lanes whose address is defined. The others are reported, and make no access.
    #[inline(always)]
    pub fn with_defined_address(&mut self, access: &Access, lanes: LaneMask) -> LaneMask {
        let undefined = self.require_defined(access.base.slot, lanes, Use::Address);
        if undefined != 0 && access.class.mode != AccessMode::Read {
            let tag =
                Tag(self.registers.get::<u32>(access.tag)[undefined.trailing_zeros() as usize]);
            if let Target::Object(index) = tag.target() {
                self.grid.aftermath.note_skipped_store(index);
            }
        }
        lanes & !undefined
    }

    /// Takes the lanes that share the first one's object out of `rest`, and reports the faulty ones.
    #[inline(always)]
    pub fn locate(&mut self, request: &Request, rest: &mut LaneMask) -> Option<Part<'m>> {
        let (access, first) = (request.access, rest.trailing_zeros() as usize % 32);
        let tags = self.registers.get::<u32>(access.tag);
        let mut tag = Tag(tags[first]);
        let mut lanes = if access.tag.is_constant() {
            *rest
        } else {
            *rest & lanes_where(|lane| tags[lane] == tag.0)
        };
        if matches!(tag.target(), Target::None)
            || (tag != Tag::ARGUMENTS && !self.grid.launch.checks.memory)
        {
            (tag, lanes) = self.owner(request, lanes);
        }
        if let Target::Object(index) = tag.target()
            && let &Object { base, sides: Some(sides), .. } = self.grid.objects.get(index)
        {
            (tag, lanes) = side_of_seam(request, lanes, base, sides);
        }
        *rest &= !lanes;
        let (memory, kind, base, size) = match tag.target() {
            Target::Object(index) => {
                let object = self.grid.objects.get(index);
                let memory = match &object.global {
                    Some(global) => {
                        global.storage().map(|storage| Memory::Global { index, object, storage })
                    }
                    None => Some(Memory::Shared { index }),
                };
                (memory, object.description.kind, object.base, object.size())
            }
            Target::None => return None,
            target => {
                let path = if let Target::Frame(id) = target {
                    self.grid.paths.get(id)
                } else {
                    self.path
                };
                let frame = &self.grid.program.functions[path.function].frame;
                let size = if tag == Tag::ARGUMENTS { frame.bytes } else { frame.variable_bytes };
                tag = Tag::frame(path.id);
                (Some(Memory::Local), MemoryKind::Local, LOCAL_WINDOW + path.frame, u64::from(size))
            }
        };
        let width = u64::from(access.size);
        let last = size.wrapping_sub(width);
        // The top bit is set for an offset that is negative or past the last, or that is misaligned.
        let flaws = |lane: usize| {
            let (address, offset) =
                (request.addresses[lane], request.addresses[lane].wrapping_sub(base));
            offset | last.wrapping_sub(offset) | (address & (width - 1)).wrapping_neg()
        };
        let is_any_flawed = bits_in_any(flaws) >> 63 != 0;
        let flawed =
            if is_any_flawed { lanes & lanes_where(|lane| flaws(lane) >> 63 != 0) } else { 0 };
        let Some(memory) = memory.filter(|_| allows(kind, access)) else {
            self.refuse_object(request, tag, base, lanes, memory.is_none());
            return None;
        };
        if flawed != 0 {
            self.refuse_lanes(request, Part { memory, tag, base, lanes: flawed }, size);
        }
        (flawed != lanes).then_some(Part { memory, tag, base, lanes: lanes & !flawed })
    }

    /// The object at or nearest to the first lane's address, and the lanes that go with that lane.
    #[inline(never)]
    fn owner(&mut self, request: &Request, lanes: LaneMask) -> (Tag, LaneMask) {
        let (grid, first) = (self.grid, lanes.trailing_zeros() as usize);
        let address = request.addresses[first];
        let within = |start: u64, size: u64| {
            (1 << first)
                | (lanes & lanes_where(|lane| request.addresses[lane].wrapping_sub(start) < size))
        };
        let found = match address::split(address) {
            Some((Space::Local, offset)) => {
                let path = grid
                    .paths
                    .chain(self.path.id)
                    .find(|path| path.frame <= u64::from(offset))
                    .unwrap_or(grid.paths.get(0));
                let size = grid.program.functions[path.function].frame.variable_bytes;
                return (Tag::frame(path.id), within(LOCAL_WINDOW + path.frame, u64::from(size)));
            }
            Some((Space::Param, _)) => Found::Near(grid.objects.parameters(grid.launch.parameters)),
            Some((_, offset)) => grid
                .objects
                .nearest_shared(offset)
                .map_or(Found::Nothing(BadAddress::Unmapped), Found::Near),
            None => grid.objects.find_global(address, &mut self.worker.known, grid.host),
        };
        match found {
            Found::Within(index) | Found::Near(index) => {
                let object = grid.objects.get(index);
                (Tag::object(index), within(object.base, object.size()))
            }
            Found::Nothing(why) => {
                // Gaps between objects are wider than this, so the neighbours are in nothing too.
                let lanes = within(address, 1024);
                let access = described(request.access);
                self.refuse_with(request, Kind::InvalidAddress, lanes, || Fault::InvalidAddress {
                    access,
                    address,
                    why,
                });
                (Tag::UNKNOWN, lanes)
            }
        }
    }

    fn refuse_with(
        &mut self,
        request: &Request,
        kind: Kind,
        lanes: LaneMask,
        fault: impl FnOnce() -> Fault,
    ) {
        if lanes != 0 {
            self.warp.pace.faults += 1;
            self.report(self.place_of(request.access.site), kind, lanes, fault);
        }
    }

    #[cold]
    fn refuse_object(
        &mut self,
        request: &Request,
        tag: Tag,
        base: u64,
        lanes: LaneMask,
        is_freed: bool,
    ) {
        let (grid, access) = (self.grid, described(request.access));
        let address = request.addresses[lanes.trailing_zeros() as usize];
        let offset = address.wrapping_sub(base) as i64;
        let kind = if is_freed { Kind::UseAfterFree } else { Kind::InvalidAddress };
        self.refuse_with(request, kind, lanes, || match grid.describe(tag).filter(|_| is_freed) {
            Some(object) => Fault::UseAfterFree { access, object, offset },
            None => Fault::InvalidAddress { access, address, why: BadAddress::WrongSpace },
        });
    }

    #[inline(never)]
    fn refuse_lanes(&mut self, request: &Request, part: Part, size: u64) {
        let (grid, access) = (self.grid, described(request.access));
        let offset_of = |lanes: LaneMask| {
            let offset = request.addresses[lanes.trailing_zeros() as usize % 32]
                .wrapping_sub(part.base) as i64;
            // Addresses in a window wrap at 32 bits.
            if request.access.space.and_then(address::window).is_some() {
                i64::from(offset as i32)
            } else {
                offset
            }
        };
        let is_inside = |lane: usize| {
            size.checked_sub(access.bytes)
                .is_some_and(|last| request.addresses[lane].wrapping_sub(part.base) <= last)
        };
        let misaligned = part.lanes & lanes_where(is_inside);
        let outside = part.lanes & !misaligned;
        self.refuse_with(request, Kind::OutOfBounds, outside, || {
            let object = grid.describe(part.tag).expect("a part has an object");
            Fault::OutOfBounds { access, object, offset: offset_of(outside) }
        });
        self.refuse_with(request, Kind::Misaligned, misaligned, || {
            let (object, alignment) = (grid.describe(part.tag), access.bytes as u32);
            Fault::Misaligned { access, object, offset: offset_of(misaligned), alignment }
        });
        if access.mode == AccessMode::Read {
            return;
        }
        // What the skipped store would have written is not reported again as unwritten.
        let starts_inside =
            lanes_where(|lane| request.addresses[lane].wrapping_sub(part.base) < size);
        for lane in lanes_in(part.lanes & starts_inside) {
            let start = request.addresses[lane].wrapping_sub(part.base);
            let bytes = start..(start + access.bytes).min(size);
            match part.memory {
                Memory::Global { storage, .. } => {
                    storage.definedness.iter().for_each(|state| state.mark_written(bytes.clone()))
                }
                Memory::Shared { index } => {
                    let start = grid.objects.shared[index].start;
                    self.block.shared.define(Some(index), start + bytes.start..start + bytes.end);
                }
                Memory::Local => bytes
                    .map(|byte| local_offset(lane, part.base - LOCAL_WINDOW + byte))
                    .for_each(|at| self.warp.local.define(None, at..at + 1)),
            }
        }
    }

    /// Gives `tag` the tags of the roots in `pointer`.
    #[inline(always)]
    pub fn look_up(&mut self, tag: Slot, pointer: Slot, lanes: LaneMask) -> Next {
        let pointers = *self.registers.get::<u64>(pointer);
        let mut rest = lanes & lanes_where(|lane| pointers[lane] as i64 >= LOWEST_POINTER as i64);
        self.registers.set(tag, [Tag::INTEGER.0; 32], lanes);
        while rest != 0 {
            let first = pointers[rest.trailing_zeros() as usize];
            let same = rest & lanes_where(|lane| pointers[lane] == first);
            let found = self.grid.tag_of_pointer(first, self.path.id, &mut self.worker.known);
            self.registers.set(tag, [found.0; 32], same);
            rest &= !same;
        }
        Next::Continue
    }
}

pub fn described(access: &Access) -> fault::Access {
    fault::Access { mode: access.class.mode, bytes: u64::from(access.size) }
}
