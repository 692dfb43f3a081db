//! The faults that only clusters, bulk copies and `wgmma` can make.

use serde::{Deserialize, Serialize};

use crate::Kind;
use crate::fault::{Access, Object};
use crate::site::{DeviceSite, Dim3};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum HopperFault {
    /// An access to the shared memory of the block `owner`, which need not be running at that time.
    OutsideLifetime {
        access: Access,
        object: Object,
        owner: Dim3,
        why: Absence,
    },
    /// An address in the block of this rank, in a cluster of `blocks`.
    NoSuchBlock {
        access: Access,
        rank: u32,
        blocks: u32,
    },
    /// An instruction for the block's own shared memory is given an address in another block.
    PeerInOwnSpace {
        access: Access,
        rank: u32,
    },
    /// A register is read while the `wgmma` at `product` may still be writing it.
    SumInFlight {
        product: DeviceSite,
    },
    BadCopy(BadCopy),
    /// A second arrival at the cluster's barrier, before the first one's phase is over.
    ArrivedTwice,
    /// The warps of a warpgroup have started different numbers of products.
    PartOfWarpgroup,
}

/// Why a block's shared memory may be missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Absence {
    NotStarted,
    Exited,
    /// The access is a bulk copy's or a `wgmma`'s, and the block exits without waiting for it.
    ExitedInFlight,
}

/// Why a card does not carry out a bulk copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BadCopy {
    /// No multiple of 16.
    Size {
        bytes: u64,
    },
    /// A box starts this many bytes into a row, which is no multiple of 16.
    BoxStart {
        bytes: i64,
    },
    /// The address of a box in shared memory is no multiple of 128, or that of a map none of 64.
    Alignment {
        is_map: bool,
    },
    NotATensorMap,
    /// The instruction has another rank than its map, or just one of them is for `im2col`.
    OtherLayout {
        rank: u32,
        is_im2col: bool,
    },
    NegativeStore,
    /// An `im2col` copy starts outside its map's corners.
    OutsideCorners,
    /// The map's type of element does not allow the reduction.
    Reduction,
    /// The `mbarrier` is not in the block that gets the bytes.
    BarrierElsewhere,
}

impl HopperFault {
    pub fn kind(&self) -> Kind {
        use BadCopy::{Alignment, BoxStart, NegativeStore, OutsideCorners, Size};
        match self {
            Self::OutsideLifetime { why: Absence::NotStarted, .. } | Self::SumInFlight { .. } => {
                Kind::DataRace
            }
            Self::OutsideLifetime { .. } => Kind::UseAfterFree,
            Self::ArrivedTwice | Self::PartOfWarpgroup => Kind::BarrierDivergence,
            Self::BadCopy(Size { .. } | BoxStart { .. } | Alignment { .. }) => Kind::Misaligned,
            Self::BadCopy(NegativeStore | OutsideCorners) => Kind::OutOfBounds,
            Self::NoSuchBlock { .. } | Self::PeerInOwnSpace { .. } | Self::BadCopy(_) => {
                Kind::InvalidAddress
            }
        }
    }
}
