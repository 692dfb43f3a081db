//! The records of data races.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::HashSet;

use gpusan_core::fault::{AccessMode, Fault};
use gpusan_core::memory::MemoryKind;
use gpusan_core::policy::race::{
    Circumstances, Clash, Reach, advice, is_harmless, leeway, side_order,
};
use gpusan_ptx::analysis::steering::barrier_steering_loads;

use super::{Decoded, Decoder, described};
use crate::abi::log::{RecordKind, THREAD_BITS};
use crate::abi::race::{DISTANCE_SHIFT, OTHER_SITE_SHIFT, RaceDistance, THREAD};
use crate::emit::SiteRole;
use crate::host::RawFault;
use crate::normalize::{AccessKind, Unit};

/// One of the two accesses of a race.
#[derive(Clone, Copy)]
struct LoggedAccess {
    site: u32,
    kind: AccessKind,
    thread: u64,
}

impl Decoder<'_> {
    /// The widest come first, since of a race's repeats the first is shown.
    pub(super) fn races(&self) -> impl Iterator<Item = Decoded> {
        let distance = |race: &RawFault| (race.other % (1 << OTHER_SITE_SHIFT)) >> DISTANCE_SHIFT;
        let races = self.of(RecordKind::Race).filter_map(|race| Some((race, self.sides(race)?)));
        let mut races: Vec<_> = races.collect();
        races.sort_by_key(|(race, [first, second])| {
            (Reverse(distance(race)), first.thread, second.thread)
        });
        let racing: HashSet<_> =
            races.iter().flat_map(|(_, sides)| sides.map(|own| own.site)).collect();
        let steering = LazyCell::new(|| barrier_steering_loads(&self.running.compiled.flat.kernel));
        races.into_iter().filter_map(move |(race, sides @ [first, second])| {
            let (object, distance) =
                (self.object(race.object)?.0, RaceDistance::from_u32(distance(race))?);
            let circumstances = self.circumstances(race, sides, distance, object.kind)?;
            if is_harmless(circumstances) {
                return None;
            }
            let steers = |own: &LoggedAccess| {
                self.site(own.site).is_some_and(|site| steering.contains(&site.ptx_line))
            };
            let fault = Fault::DataRace {
                access: described(first.kind),
                object,
                offset: race.offset as i64,
                other_access: described(second.kind),
                other: self.threads_at(second.site, second.thread, 1)?,
                missing: advice(circumstances),
                leeway: leeway(circumstances),
                steers_barrier: sides.iter().any(steers),
            };
            // A load that came too early poisons its thread before the late store finds the race.
            // There the race is the cause.
            let cause = race.cause.filter(|load| !racing.contains(load));
            let (site, thread, other) = (first.site, first.thread, Some(second.site));
            Some(Decoded { fault, site, other, thread, count: race.count, cause })
        })
    }

    fn sides(&self, race: &RawFault) -> Option<[LoggedAccess; 2]> {
        let side = |number: u32, thread| {
            let site = *self.running.compiled.interface.race_sites.get(number as usize)?;
            Some(LoggedAccess { site, kind: self.access_kind(site)?, thread })
        };
        // A cell has only the low bits of its block, so it is taken for the nearest with those.
        let (own_block, low_bits) = (race.thread >> THREAD_BITS, race.detail >> 32);
        let distance = (low_bits as u16).wrapping_sub(own_block as u16) as i16;
        let nearest = own_block.checked_add_signed(distance.into());
        let block = nearest.filter(|&block| block < self.running.grid.volume()).unwrap_or(low_bits);
        let other_thread = block << THREAD_BITS | race.detail & u64::from(THREAD);
        let mut sides =
            [side(race.site, race.thread)?, side(race.other >> OTHER_SITE_SHIFT, other_thread)?];
        sides.sort_by_key(|own| side_order(own.kind.class.mode, self.rank(own.site), own.thread));
        if sides.iter().all(|side| side.kind.in_place) {
            sides[1] = self.load_of_update(sides[1]).unwrap_or(sides[1]);
        }
        Some(sides)
    }

    /// The load of an update in place is not checked, since its store races with the same accesses.
    /// But the load is why the update is lost, so it is the one to show.
    fn load_of_update(&self, store: LoggedAccess) -> Option<LoggedAccess> {
        let (mut kind, location) = (store.kind, Some(self.site(store.site)?.location?));
        kind.class.mode = AccessMode::Read;
        let mut sites = self.running.compiled.interface.sites.iter();
        let site =
            sites.position(|own| (own.role, own.location) == (SiteRole::Access(kind), location))?;
        Some(LoggedAccess { site: site as u32, kind, ..store })
    }

    /// `None` if the two go together after all, as a `volatile` access does with a poll of an alias.
    fn circumstances(
        &self,
        race: &RawFault,
        sides: [LoggedAccess; 2],
        distance: RaceDistance,
        memory: MemoryKind,
    ) -> Option<Circumstances> {
        let (sync, [first, second]) = (&self.running.compiled.flat.sync, sides);
        let earlier =
            self.running.compiled.interface.race_sites[(race.other >> OTHER_SITE_SHIFT) as usize];
        let earlier = self.access_kind(earlier)?;
        let reach = match distance {
            RaceDistance::SameWarp | RaceDistance::Stale => Reach::Warp,
            RaceDistance::SameBlock | RaceDistance::InFlight | RaceDistance::OtherProxy => {
                Reach::Block
            }
            RaceDistance::SameGrid => Reach::Grid,
        };
        let clash = match distance {
            RaceDistance::InFlight => match earlier.unit {
                Unit::Thread => Clash::CopyInFlight,
                Unit::Copy => Clash::BulkInFlight,
                Unit::Product => Clash::ProductInFlight,
            },
            RaceDistance::OtherProxy => Clash::OtherProxy,
            RaceDistance::Stale => Clash::StaleRead,
            _ => first.kind.class.clash(second.kind.class, reach != Reach::Grid)?,
        };
        let is_in_shared_memory = matches!(memory, MemoryKind::Shared | MemoryKind::DynamicShared);
        let starts_work =
            earlier.unit == Unit::Thread && sides.iter().any(|own| own.kind.unit != Unit::Thread);
        let is_early = starts_work && is_in_shared_memory && clash != Clash::OtherProxy;
        let clash = if is_early { Clash::BeforeAsyncWork } else { clash };
        Some(Circumstances {
            reach,
            clash,
            is_in_shared_memory,
            is_same_value: race.other & 1 == 1,
            is_update: (sides.iter())
                .all(|own| own.kind.in_place || own.kind.class.mode == AccessMode::Atomic),
            has_signals: sync.signals,
            // A card does not follow signals, so any that the kernel waits for may have come between.
            is_signalled: if is_in_shared_memory { sync.listens_in_block } else { sync.listens },
            is_read_first: earlier.class.mode == AccessMode::Read,
        })
    }
}
