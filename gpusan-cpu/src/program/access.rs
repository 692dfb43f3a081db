//! What is fixed about a load, a store or an atomic.

use gpusan_core::image::ImageKind;
pub use gpusan_ptx::analysis::strength::{AccessClass, Strength};
use gpusan_ptx::instruction::{Space, Type};
pub use gpusan_ptx::op::{Geometry, ImageAction, Scope, Update};

use super::{Pc, Value, Width};
use crate::registers::Slot;

/// All that is fixed about a memory access.
#[derive(Clone, Copy)]
pub struct LoweredAccess {
    pub base: Value,
    pub offset: i64,
    /// Whether the running function's frame is added to the address.
    pub in_frame: bool,
    /// `None` for a generic address.
    pub space: Option<Space>,
    /// Holds the tag of the object that the pointer came from.
    pub tag: Slot,
    /// A power of two, up to 32.
    pub size: u8,
    /// The bytes of each part of a vector that is stored; else the most that there can be.
    pub part_size: u8,
    pub class: AccessClass,
    /// A non-plain read whose value is used. It synchronises with the release that wrote the value.
    pub observes: bool,
    /// Its value makes no thread wait, so it does not synchronise after all.
    pub is_ignored: bool,
    pub releases: bool,
    /// Half of a load and store that update one address, where an atomic was probably meant.
    pub in_place: bool,
    /// A load through the read-only cache, which need not see what this launch has stored.
    pub is_read_only: bool,
    /// It goes through a texture or a surface, and so may touch a CUDA array.
    pub is_image: bool,
    /// It is to a field of a word, and what the field held does not matter to it.
    pub is_blind: bool,
    /// The first operation that makes this access for the same source line.
    pub site: Pc,
}

impl LoweredAccess {
    /// A generic access at `base` that orders nothing.
    pub fn plain(base: Value, tag: Slot, size: u8, class: AccessClass, site: Pc) -> Self {
        let (in_frame, observes, is_ignored, releases, in_place, is_read_only) = Default::default();
        Self {
            base,
            offset: 0,
            in_frame,
            space: None,
            tag,
            size,
            part_size: u8::MAX,
            class,
            observes,
            is_ignored,
            releases,
            in_place,
            is_read_only,
            is_image: false,
            is_blind: false,
            site,
        }
    }
}

pub struct Transfer {
    pub access: LoweredAccess,
    pub element: Type,
    /// One per element; `None` for a load's sink.
    pub parts: Vec<Option<Value>>,
}

/// An instruction of a texture or a surface.
pub struct ImageAccess {
    pub action: ImageAction,
    pub geometry: Geometry,
    /// Its first coordinate counts texels. Such a store's parts are four copies, which it may change.
    pub is_formatted: bool,
    /// Its base is the handle, and its tag is set as it runs. For a fetch, so is its size.
    pub transfer: Transfer,
    pub layer: Option<Value>,
    pub coordinates: Vec<Value>,
    pub level: Option<Value>,
    pub gradients: Option<[Vec<Value>; 2]>,
    pub offsets: Vec<Value>,
    /// Where a reduction puts its addresses.
    pub addresses: Value,
}

/// `txq` or `suq`.
pub struct LoweredQuery {
    pub kind: ImageKind,
    pub axis: usize,
    pub result: Value,
    pub handle: Value,
    pub level: Value,
}

/// An `ldmatrix`. If it can be done in one step, the warp goes on from `end`.
pub struct RowLoad {
    /// Of one row of 16 bytes.
    pub access: LoweredAccess,
    /// One for each matrix.
    pub results: Vec<Value>,
    pub is_transposed: bool,
    pub end: Pc,
}

/// Plain loads from shared memory whose addresses differ by constants. If they can be done in one step,
/// the warp skips the operations that follow, which are those loads.
pub struct LoadGroup {
    /// That of the load with the lowest address.
    pub access: LoweredAccess,
    pub members: Vec<GroupMember>,
    /// The greatest of the members' deltas.
    pub span: u32,
    /// Each member's in turn.
    pub results: Vec<Value>,
    /// Whether each element is a whole register of 32 bits.
    pub fills_words: bool,
}

#[derive(Clone, Copy)]
pub struct GroupMember {
    /// How far its address lies past the lowest. It is a multiple of the size.
    pub delta: u32,
    pub site: Pc,
    pub in_place: bool,
}

impl LoadGroup {
    pub fn of(loads: &[&Transfer]) -> Option<Self> {
        let lowest = loads.iter().min_by_key(|load| load.access.offset)?;
        let shape = |it: &LoweredAccess| (it.base, it.tag, it.space, it.size, it.class);
        let member = |Transfer { access, .. }: &&Transfer| {
            let delta = u32::try_from(access.offset.checked_sub(lowest.access.offset)?).ok()?;
            let is_alike = shape(access) == shape(&lowest.access)
                && !(access.observes || access.in_frame || access.is_read_only);
            let (site, in_place) = (access.site, access.in_place);
            (is_alike && delta % u32::from(access.size) == 0).then_some(GroupMember {
                delta,
                site,
                in_place,
            })
        };
        let members = loads.iter().map(member).collect::<Option<Vec<_>>>()?;
        let is_word = |part: &Option<Value>| part.is_some_and(|it| it.width == Width::Narrow);
        Some(Self {
            access: lowest.access,
            span: members.iter().map(|member| member.delta).max()?,
            members,
            results: loads.iter().flat_map(|load| load.parts.iter().flatten().copied()).collect(),
            fills_words: loads
                .iter()
                .all(|it| it.element.bits() == 32 && it.parts.iter().all(is_word)),
        })
    }
}

/// A load of a word, of which the checks see only one field.
pub struct FieldLoad {
    pub transfer: Transfer,
    pub word: Value,
    pub word_size: u8,
}

/// If `access` is narrower than `ty`, it is the field that the checks see of the word round it.
pub struct Atomic {
    pub access: LoweredAccess,
    pub update: Update,
    pub ty: Type,
    pub operands: [Value; 2],
    pub result: Option<Value>,
    /// Set for a bulk reduction. Other sums of `f32` in global memory flush subnormals.
    pub keeps_subnormals: bool,
}

impl Atomic {
    pub fn reduction(
        access: LoweredAccess,
        update: Update,
        ty: Type,
        operands: [Value; 2],
    ) -> Self {
        Self { access, update, ty, operands, result: None, keeps_subnormals: false }
    }
}

/// An exchange of 16 bytes, made only if they are the `expected` ones where those are given.
pub struct WideSwap {
    pub load: Transfer,
    pub store: Transfer,
    pub expected: Option<[Value; 2]>,
}
