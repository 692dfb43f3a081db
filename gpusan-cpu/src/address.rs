//! The generic address space, and the tags that tie a pointer to its object.
//!
//! Global and constant addresses are the runtime's own. Shared, local and parameter addresses are
//! 32-bit offsets, and each has a window in the generic space, above any address of the host.

use gpusan_ptx::instruction::Space;
use gpusan_ptx::ir::FunctionId;

pub const SHARED_WINDOW: u64 = 0x8100_0000_0000;
pub const LOCAL_WINDOW: u64 = 0x8200_0000_0000;
pub const PARAMETER_WINDOW: u64 = 0x8300_0000_0000;
const FUNCTION_WINDOW: u64 = 0x8400_0000_0000;
const FUNCTION_STRIDE: u64 = 16;

/// Where a space's address 0 lies in the generic space, if it has a window.
pub fn window(space: Space) -> Option<u64> {
    match space {
        Space::Shared | Space::SharedCluster => Some(SHARED_WINDOW),
        Space::Local => Some(LOCAL_WINDOW),
        Space::Param => Some(PARAMETER_WINDOW),
        Space::Global | Space::Const => None,
    }
}

/// The space whose window holds a generic address, and the offset there.
pub fn split(address: u64) -> Option<(Space, u32)> {
    let space = match address & !u64::from(u32::MAX) {
        SHARED_WINDOW => Space::Shared,
        LOCAL_WINDOW => Space::Local,
        PARAMETER_WINDOW => Space::Param,
        _ => return None,
    };
    Some((space, address as u32))
}

/// `mapa` puts a block's rank into the top byte of a shared address, with this bit beside it. An
/// address without it is in the thread's own block.
pub const RANK_SHIFT: u32 = 24;
pub const IS_MAPPED: u32 = 0x40;
pub const LAST_RANK: u32 = IS_MAPPED - 1;

/// The rank that `mapa` has put into a generic address.
#[inline(always)]
pub fn mapped_rank(address: u64) -> Option<u32> {
    let first = SHARED_WINDOW >> RANK_SHIFT | u64::from(IS_MAPPED);
    let rank = (address >> RANK_SHIFT).wrapping_sub(first);
    (rank <= u64::from(LAST_RANK)).then_some(rank as u32)
}

/// The same place in the thread's own block.
#[inline(always)]
pub fn unmapped(address: u64) -> u64 {
    if mapped_rank(address).is_some() { address & !(0xff << RANK_SHIFT) } else { address }
}

/// The same place in the block of this rank.
pub fn mapped(address: u64, rank: u32) -> u64 {
    unmapped(address) | u64::from(IS_MAPPED | rank) << RANK_SHIFT
}

/// The address that stands for a device function in tables and indirect calls.
pub fn function_address(function: FunctionId) -> u64 {
    FUNCTION_WINDOW + u64::from(function.as_u32()) * FUNCTION_STRIDE
}

/// What a register's value points into; see [`gpusan_ptx::analysis::provenance`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u32);

/// A [`Tag`], unpacked.
pub enum Pointee {
    /// An index into the launch's objects.
    Object(usize),
    /// The local variables of the frame that a call path ends in.
    Frame(u32),
    /// The same for the running function.
    OwnFrame,
    /// One of the running function's arrays, by its index.
    OwnArray(usize),
    /// What a pointer to this local address may reach, in a frame of several arrays.
    Local(u32),
    /// Local addresses that `alloca` has given, by their number among the launch's.
    Alloca(usize),
    /// The running function's frame with its arguments, which lowering has checked already.
    Arguments,
    None,
}

impl Tag {
    pub const UNKNOWN: Tag = Tag(0);
    pub const INTEGER: Tag = Tag(1);
    pub const OWN_FRAME: Tag = Tag(2);
    pub const ARGUMENTS: Tag = Tag(3);
    const FIRST_OBJECT: u32 = 4;
    const FRAME: u32 = 1 << 31;
    const OWN_ARRAY: u32 = Self::FRAME | 1 << 30;
    const LOCAL: u32 = Self::OWN_ARRAY | 1 << 29;
    const ALLOCA: u32 = Self::LOCAL | 1 << 28;

    pub fn object(index: usize) -> Tag {
        Tag(index as u32 + Self::FIRST_OBJECT)
    }

    pub fn frame(path: u32) -> Tag {
        Tag(path | Self::FRAME)
    }

    pub fn own_array(index: usize) -> Tag {
        Tag(index as u32 | Self::OWN_ARRAY)
    }

    pub fn local(address: u32) -> Tag {
        Tag(address | Self::LOCAL)
    }

    pub fn alloca(number: usize) -> Tag {
        Tag(number as u32 | Self::ALLOCA)
    }

    #[inline(always)]
    pub fn target(self) -> Pointee {
        match self {
            Tag::UNKNOWN | Tag::INTEGER => Pointee::None,
            Tag::OWN_FRAME => Pointee::OwnFrame,
            Tag::ARGUMENTS => Pointee::Arguments,
            Tag(bits @ ..Self::FRAME) => Pointee::Object((bits - Self::FIRST_OBJECT) as usize),
            Tag(bits @ ..Self::OWN_ARRAY) => Pointee::Frame(bits - Self::FRAME),
            Tag(bits @ ..Self::LOCAL) => Pointee::OwnArray((bits - Self::OWN_ARRAY) as usize),
            Tag(bits @ ..Self::ALLOCA) => Pointee::Local(bits - Self::LOCAL),
            Tag(bits) => Pointee::Alloca((bits - Self::ALLOCA) as usize),
        }
    }

    #[inline(always)]
    pub fn sum(self, other: Tag) -> Tag {
        if self == Tag::INTEGER { other } else { self.difference(other) }
    }

    #[inline(always)]
    pub fn difference(self, other: Tag) -> Tag {
        if other == Tag::INTEGER { self } else { Tag::UNKNOWN }
    }
}
