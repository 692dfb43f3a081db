//! The bounds check, which finds the object of each lane's access and refuses what is not within it.
//!
//! An access is a fault unless it is aligned to its size and lies wholly within a live object that
//! its instruction may touch. That object is the one that the pointer was derived from, wherever the
//! address lands: each address register has a [`Tag`] that names it (see `gpusan_ptx::analysis::provenance`).
//! A refused store is not made, and a refused load gives zero.
//!
//! What it can miss:
//! - An overrun into another object through a pointer whose tag is unknown. Its bounds are those of
//!   the object at, or nearest to, the address.
//! - An overrun within dynamic shared memory, which is one object, or into the padding after a local
//!   array (see `gpusan_ptx::analysis::frame`).
//!
//! `interp/fast_path.rs` proves the commonest accesses sound without coming here. It gives up at any
//! doubt, so it never reports, and debug builds compare each of its answers with [`locate`]'s.

use std::ops::Range;

use gpusan_core::Kind;
use gpusan_core::fault::{self, AccessMode, BadAddress, Fault};
use gpusan_core::memory::MemoryKind;
use gpusan_ptx::instruction::Space;

use super::CheckContext;
use super::causes::BadAccess;
use crate::address::{self, LOCAL_WINDOW, Pointee, SHARED_WINDOW, Tag};
use crate::memory::access::{AccessBacking, ObjectAccess, WarpAccess};
use crate::memory::objects::{MemoryObject, Proximity};
use crate::memory::runs::runs;
use crate::memory::scratch::{local_address, local_offset};
use crate::program::LoweredAccess;
use crate::registers::{LaneMask, Lanes, bits_in_any, first_lane, lanes_where, per_lane, reloaded};

/// Whether the instruction's state space holds this kind of memory, and may write it if it writes.
#[inline(always)]
pub fn allows(kind: MemoryKind, access: &LoweredAccess) -> bool {
    let (space, is_read_only) = match kind {
        MemoryKind::Shared | MemoryKind::DynamicShared => (Space::Shared, false),
        MemoryKind::Local => (Space::Local, false),
        MemoryKind::Parameter => (Space::Param, true),
        MemoryKind::Constant | MemoryKind::ReadOnlyMapping => (Space::Global, true),
        MemoryKind::Array if !access.is_image => return false,
        _ => (Space::Global, false),
    };
    address::window(access.space.unwrap_or(space)) == address::window(space)
        && (access.class.mode == AccessMode::Read || !is_read_only)
}

/// Takes the lanes that share the first one's object out of `rest`. Reports the faulty ones, and
/// gives the others, if there are any, with their offsets in `offsets`.
#[inline(always)]
pub fn locate<'a, 'm: 'a>(
    cx: &mut CheckContext<'m>,
    request: &WarpAccess<'a>,
    rest: &mut LaneMask,
    offsets: &'a mut Lanes<u64>,
) -> Option<ObjectAccess<'a>> {
    let (&WarpAccess { access, purpose, ref addresses }, grid) = (request, cx.grid);
    let (mut tag, lanes) = first_object(cx, request, *rest);
    *rest &= !lanes;
    let mut array = None;
    let (backing, kind, base, size) = match tag.target() {
        Pointee::Object(index) => {
            let object = grid.objects.get(index);
            let backing = match &object.global {
                Some(global) => {
                    global.storage().map(|storage| AccessBacking::Global { index, object, storage })
                }
                None => Some(AccessBacking::Shared { index }),
            };
            (backing, object.description.kind, object.base, object.size())
        }
        Pointee::None => return None,
        Pointee::Alloca(number) => {
            let Range { start, end } = grid.paths.alloca(number);
            (Some(AccessBacking::Local), MemoryKind::Local, LOCAL_WINDOW + start, end - start)
        }
        target => {
            let path = match target {
                Pointee::Frame(id) => grid.paths.get(id),
                Pointee::Local(address) => grid.paths.frame_at(cx.path.id, address),
                _ => cx.path,
            };
            let frame = &grid.program.functions[path.function].frame;
            array = match target {
                Pointee::OwnArray(index) => frame.arrays.get(index).cloned(),
                Pointee::Local(address) => frame.arrays_at(address.wrapping_sub(path.frame as u32)),
                _ => None,
            };
            let size = if tag == Tag::ARGUMENTS { frame.bytes } else { frame.variable_bytes };
            tag = Tag::frame(path.id);
            (
                Some(AccessBacking::Local),
                MemoryKind::Local,
                LOCAL_WINDOW + path.frame,
                u64::from(size),
            )
        }
    };
    let Some(backing) = backing.filter(|_| allows(kind, access)) else {
        refuse_object(cx, request, tag, base, lanes, backing.is_none());
        return None;
    };

    let width = u64::from(access.size);
    let (start, size) =
        array.as_ref().map_or((base, size), |it| (base + u64::from(it.start), it.len() as u64));
    let last = size.wrapping_sub(width);
    // The top bit is set for an offset that is negative or past the last, or that is misaligned.
    let flaws = |address: u64| {
        let offset = address.wrapping_sub(start);
        offset | last | last.wrapping_sub(offset) | (address & (width - 1)).wrapping_neg()
    };
    let (addresses, mut flawed) = (reloaded(addresses), 0);
    if bits_in_any(|lane| flaws(addresses[lane])) >> 63 != 0 {
        let addresses = reloaded(addresses);
        flawed = lanes & lanes_where(|lane| flaws(addresses[lane]) >> 63 != 0);
    }
    if flawed != 0 {
        refuse_lanes(cx, request, tag, (base, size), array, flawed);
        if flawed == lanes {
            return None;
        }
    }

    let (addresses, lanes) = (reloaded(addresses), lanes & !flawed);
    let is_global = matches!(backing, AccessBacking::Global { .. });
    *offsets = if let AccessBacking::Local = backing {
        per_lane(|lane| local_offset(lane, addresses[lane].wrapping_sub(LOCAL_WINDOW)))
    } else {
        let start = if is_global { base } else { SHARED_WINDOW };
        per_lane(|lane| addresses[lane].wrapping_sub(start))
    };
    let offsets = reloaded(offsets);
    let wants_runs = is_global || access.class.mode == AccessMode::Write;
    let known_runs = if wants_runs { Some(runs(offsets, lanes, access.size)) } else { None };
    Some(ObjectAccess { access, purpose, backing, tag, base, lanes, offsets, known_runs })
}

/// The object that gives the first lane its bounds, and the lanes that go with that lane. The tag is
/// unknown if they point into nothing or have left a view, which has then been reported.
#[inline(always)]
fn first_object(cx: &mut CheckContext, request: &WarpAccess, lanes: LaneMask) -> (Tag, LaneMask) {
    let tags = cx.registers.get::<u32>(request.access.tag);
    let (mut tag, (_, mut lanes)) = (Tag(tags[first_lane(lanes)]), cx.poison.of_first(lanes));
    if !request.access.tag.is_constant() {
        lanes &= lanes_where(|lane| tags[lane] == tag.0);
    }
    if matches!(tag.target(), Pointee::None)
        || (tag != Tag::ARGUMENTS && !cx.grid.launch.checks.memory)
    {
        (tag, lanes) = object_by_address(cx, request, lanes);
    }
    if let Pointee::Object(index) = tag.target() {
        let object = cx.grid.objects.get(index);
        if let Some(sides) = object.sides {
            return side_of_seam(request, lanes, object.base, sides);
        }
        if let Some(buffer) = object.buffer {
            return through_view(cx, request, lanes, index, buffer);
        }
    }
    (tag, lanes)
}

/// Refuses the lanes that leave a view for the rest of its buffer. The others are the buffer's to
/// judge, so an access beyond both is told as one beyond the buffer.
#[inline(never)]
fn through_view(
    cx: &mut CheckContext,
    request: &WarpAccess,
    lanes: LaneMask,
    index: usize,
    buffer: usize,
) -> (Tag, LaneMask) {
    let (view, whole) = (cx.grid.objects.get(index), cx.grid.objects.get(buffer));
    let width = u64::from(request.access.size);
    let inside = |object: &MemoryObject| match object.size().checked_sub(width) {
        Some(last) => lanes_where(|lane| request.addresses[lane].wrapping_sub(object.base) <= last),
        None => 0,
    };
    let aligned = lanes_where(|lane| request.addresses[lane] & (width - 1) == 0);
    let strays = lanes & aligned & inside(whole) & !inside(view);
    if strays == 0 {
        return (Tag::object(buffer), lanes);
    }
    let view = fault::View { offset: view.base - whole.base, size: view.size() };
    refuse(cx, request, Tag::object(index), Kind::OutOfBounds, strays, |access, address| {
        let (object, offset) = (whole.description.clone(), (address - whole.base) as i64);
        Fault::OutsideView { access, object, offset, view }
    });
    (Tag::UNKNOWN, strays)
}

/// A pointer to where two objects meet may reach either, and no other.
#[inline(never)]
fn side_of_seam(
    request: &WarpAccess,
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

/// As [`first_object`], by the object at or nearest to the first lane's address.
#[inline(never)]
fn object_by_address(
    cx: &mut CheckContext,
    request: &WarpAccess,
    lanes: LaneMask,
) -> (Tag, LaneMask) {
    let (grid, first) = (cx.grid, first_lane(lanes));
    let address = request.addresses[first];
    let within = |start: u64, size: u64| {
        1 << first | lanes & lanes_where(|lane| request.addresses[lane].wrapping_sub(start) < size)
    };
    let found = match address::split(address) {
        Some((Space::Local, offset)) => {
            let path = grid.paths.frame_at(cx.path.id, offset);
            // Only what `alloca` has given so far has memory behind it.
            let (area, held) =
                (path.alloca_area(grid.program), local_address(cx.scratch.local.len() as u64));
            let area = area.start..area.end.min(held);
            if area.contains(&offset.into()) {
                let lanes = within(LOCAL_WINDOW + area.start, area.end - area.start);
                return (grid.paths.tag_of_alloca(area), lanes);
            }
            let size = path.variables(grid.program).end - path.frame;
            return (Tag::frame(path.id), within(LOCAL_WINDOW + path.frame, size));
        }
        Some((Space::Param, _)) => Proximity::Near(grid.objects.parameters(grid.launch.parameters)),
        Some((_, offset)) => {
            let nearest = grid.objects.nearest_shared(offset);
            nearest.map_or(Proximity::Nothing(BadAddress::Unmapped), Proximity::Near)
        }
        None => grid.objects.find_global(address, &mut cx.worker.known, grid.host),
    };
    match found {
        Proximity::Within(index) | Proximity::Near(index) => {
            let object = grid.objects.get(index);
            (Tag::object(index), within(object.base, object.size()))
        }
        Proximity::Nothing(why) => {
            // Gaps between objects are wider than this, so the neighbours are in nothing too.
            let lanes = within(address, 1024);
            refuse(cx, request, Tag::UNKNOWN, Kind::InvalidAddress, lanes, |access, address| {
                Fault::InvalidAddress { access, address, why }
            });
            (Tag::UNKNOWN, lanes)
        }
    }
}

/// Reports lanes whose access to the object `tag` is not made. `fault` is given the address.
fn refuse(
    cx: &mut CheckContext,
    request: &WarpAccess,
    tag: Tag,
    kind: Kind,
    lanes: LaneMask,
    fault: impl Fn(fault::Access, u64) -> Fault,
) {
    if lanes == 0 {
        return;
    }
    let (point, mode) = (cx.point_of(request.access.site), request.access.class.mode);
    let access = fault::Access { mode, bytes: u64::from(request.access.size) };
    let evidence = BadAccess::new(cx.grid, request, tag, kind);
    cx.report_in(tag, point, kind, lanes, &evidence, |lane| fault(access, request.addresses[lane]));
    cx.poison.count_bad_step(point);
    if let (Pointee::Object(index), AccessMode::Write | AccessMode::Atomic) = (tag.target(), mode) {
        cx.worker.stored.insert(index);
    }
}

/// The object is freed, or is not in the instruction's state space.
#[cold]
fn refuse_object(
    cx: &mut CheckContext,
    request: &WarpAccess,
    tag: Tag,
    base: u64,
    lanes: LaneMask,
    is_freed: bool,
) {
    let (grid, kind) = (cx.grid, if is_freed { Kind::UseAfterFree } else { Kind::InvalidAddress });
    refuse(cx, request, tag, kind, lanes, |access, address| {
        let offset = address.wrapping_sub(base) as i64;
        let why = match grid.describe(tag) {
            Some(object) if is_freed => return Fault::UseAfterFree { access, object, offset },
            Some(object) if object.kind == MemoryKind::ReadOnlyMapping => BadAddress::NoAccess,
            Some(object) if object.kind == MemoryKind::Array => BadAddress::ArrayHandle,
            _ => BadAddress::WrongSpace,
        };
        Fault::InvalidAddress { access, address, why }
    });
}

/// The lanes are misaligned, or outside the `size` bytes of the object or of its `array`.
#[inline(never)]
fn refuse_lanes(
    cx: &mut CheckContext,
    request: &WarpAccess,
    tag: Tag,
    (base, size): (u64, u64),
    array: Option<Range<u32>>,
    lanes: LaneMask,
) {
    let (grid, is_in_window) = (cx.grid, request.access.space.and_then(address::window).is_some());
    let offset_of = |address: u64| {
        let offset = address.wrapping_sub(base) as i64;
        // Addresses in a window wrap at 32 bits.
        if is_in_window { i64::from(offset as i32) } else { offset }
    };
    let array = array.map(|array| u64::from(array.start)..u64::from(array.end));
    let start = base + array.as_ref().map_or(0, |array| array.start);
    let inside = match size.checked_sub(request.access.size.into()) {
        Some(last) => lanes_where(|lane| request.addresses[lane].wrapping_sub(start) <= last),
        None => 0,
    };
    refuse(cx, request, tag, Kind::OutOfBounds, lanes & !inside, |access, address| {
        let object = grid.describe(tag).expect("only an object has bounds");
        let offset = offset_of(address);
        match array.clone() {
            Some(array) => Fault::OutOfLocalArray { access, frame: object, array, offset },
            None => Fault::OutOfBounds { access, object, offset },
        }
    });
    refuse(cx, request, tag, Kind::Misaligned, lanes & inside, |access, address| {
        let (object, alignment) = (grid.describe(tag), access.bytes as u32);
        Fault::Misaligned { access, object, offset: offset_of(address), alignment }
    });
}
