//! The records that only clusters and bulk copies make.

use gpusan_core::fault::{Fault, Gap};
use gpusan_core::hopper::{Absence, BadCopy, HopperFault};
use gpusan_core::omission::Omission;

use super::{Decoder, described};
use crate::abi::hopper::HopperRecord;
use crate::abi::log::RecordKind;
use crate::host::RawFault;

impl Decoder<'_> {
    pub(super) fn hopper(&self, record: &RawFault) -> Option<Fault> {
        use HopperRecord::*;
        let (access, value) = (described(self.access_kind(record.site)?), record.offset);
        let absent = |why| {
            let (object, owner) = (self.object(record.object)?.0, self.running.grid.index(value));
            Some(Fault::Hopper(HopperFault::OutsideLifetime { access, object, owner, why }))
        };
        let why = match HopperRecord::from_u32(record.other)? {
            NotStarted => return absent(Absence::NotStarted),
            ExitedInFlight => return absent(Absence::ExitedInFlight),
            UnknownMap => return Some(Fault::Unchecked(Gap::Omitted(Omission::UnknownTensorMap))),
            _ if !self.running.checks.memory && !is_fatal(record) => return None,
            NoSuchBlock => {
                let (rank, blocks) = (value as u32, record.detail as u32);
                return Some(Fault::Hopper(HopperFault::NoSuchBlock { access, rank, blocks }));
            }
            OddSize => BadCopy::Size { bytes: value },
            OddBoxStart => BadCopy::BoxStart { bytes: value as i64 },
            OddBoxAddress => BadCopy::Alignment { is_map: false },
            OddMapAddress => BadCopy::Alignment { is_map: true },
            // A map that could not be read has been reported as a bad access.
            NotAMap if self.has(RecordKind::BadAccess, record.site) => return None,
            NotAMap => BadCopy::NotATensorMap,
            OtherLayout => {
                BadCopy::OtherLayout { rank: value as u32, is_im2col: record.detail != 0 }
            }
            NegativeStore => BadCopy::NegativeStore,
            OutsideCorners => BadCopy::OutsideCorners,
            BarrierElsewhere => BadCopy::BarrierElsewhere,
        };
        Some(Fault::Hopper(HopperFault::BadCopy(why)))
    }
}

/// Whether the thread went on to end the context.
pub(super) fn is_fatal(record: &RawFault) -> bool {
    use HopperRecord::{NotAMap, OddMapAddress, OtherLayout};
    matches!(HopperRecord::from_u32(record.other), Some(NotAMap | OddMapAddress | OtherLayout))
}
