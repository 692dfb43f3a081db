//! The records of data races.

use std::cmp::Reverse;

use gpusan_core::fault::{AccessMode, Fault, KernelFault, Missing};

use super::{Decoder, THREAD_BITS, described, merged};
use crate::layout::{Kind, cell};
use crate::log::Record;
use crate::program::access::{Manner, Strength};
use crate::rewrite::Role;

/// How far apart a race's threads are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Warp,
    Block,
    Grid,
    /// One side is an asynchronous copy that nobody has waited for.
    InFlight,
}

/// One of the two accesses of a race.
#[derive(Clone, Copy)]
struct Side {
    site: u32,
    manner: Manner,
    thread: u64,
}

impl Decoder<'_> {
    /// The same side leads whichever came first: a write, then the earlier line, then the lower thread.
    fn sides(&self, race: &Record) -> Option<[Side; 2]> {
        let side = |number: u32, thread| {
            let site = *self.running.compiled.interface.raced.get(number as usize)?;
            Some(Side { site, manner: self.manner(site)?, thread })
        };
        // A cell has only the low bits of its block, so it is taken for the nearest with those.
        let own_block = race.thread >> THREAD_BITS;
        let distance = ((race.detail >> 32) as u16).wrapping_sub(own_block as u16) as i16;
        let nearest = own_block.checked_add_signed(distance.into());
        let block = nearest
            .filter(|&block| block < self.running.grid.volume())
            .unwrap_or(race.detail >> 32);
        let other_thread = block << THREAD_BITS | race.detail & u64::from(cell::THREAD);
        let mut sides = [side(race.site, race.thread)?, side(race.other >> 3, other_thread)?];
        sides.sort_by_key(|side| {
            (side.manner.mode == AccessMode::Read, self.rank(side.site), side.thread)
        });
        if sides.iter().all(|side| side.manner.in_place) {
            sides[1] = self.load_of_update(sides[1]).unwrap_or(sides[1]);
        }
        Some(sides)
    }

    /// The load of an update in place is not checked, since its store races with the same accesses.
    /// But the load is why the update is lost, so it is the one to show.
    fn load_of_update(&self, store: Side) -> Option<Side> {
        let manner = Manner { mode: AccessMode::Read, ..store.manner };
        let location = Some(self.site(store.site)?.location?);
        let mut sites = self.running.compiled.interface.sites.iter();
        let site =
            sites.position(|own| (own.role, own.location) == (Role::Access(manner), location))?;
        Some(Side { site: site as u32, manner, ..store })
    }

    pub(super) fn takes_part_in_a_race(&self, site: u32) -> bool {
        let sides = self.of(Kind::Race).filter_map(|race| self.sides(race));
        sides.flatten().any(|side| side.site == site)
    }

    /// Of the repeats of a race the widest is shown, since its remedy cures all.
    pub(super) fn races(&self) -> impl Iterator<Item = KernelFault> {
        let reach = |race: &Record| {
            [Reach::Warp, Reach::Block, Reach::Grid, Reach::InFlight][race.other as usize >> 1 & 3]
        };
        let mut races: Vec<_> =
            self.of(Kind::Race).filter_map(|race| Some((race, self.sides(race)?))).collect();
        races.sort_by_key(|(race, [first, second])| {
            (Reverse(reach(race)), first.thread, second.thread)
        });
        merged(races.into_iter().filter_map(move |(race, [first, second])| {
            let same_value = race.other & 1 == 1;
            let fault = Fault::DataRace {
                access: described(first.manner),
                object: self.object(race.object)?.0,
                offset: race.offset as i64,
                other_access: described(second.manner),
                other: self.threads_at(second.site, second.thread, 1)?,
                missing: self.missing(first.manner, second.manner, reach(race)),
                same_value,
            };
            let at = self.threads_at(first.site, first.thread, race.count)?;
            Some(((first.site, second.site, same_value), KernelFault::new(fault, at)))
        }))
    }

    fn missing(&self, a: Manner, b: Manner, reach: Reach) -> Missing {
        let is_scoped = |manner: Manner| match manner.strength {
            Strength::Volatile => reach == Reach::Grid,
            strength => strength != Strength::Plain,
        };
        let (signals, in_place) =
            (self.running.compiled.program.sync.signals, a.in_place && b.in_place);
        match (is_scoped(a), is_scoped(b), reach) {
            (_, _, Reach::InFlight) => Missing::AsyncWait,
            (true, true, _) => Missing::WiderScope,
            (false, false, _) if signals && (reach == Reach::Grid || in_place) => Missing::Fence,
            (false, false, _) if in_place => Missing::Atomic,
            (false, false, Reach::Grid) => Missing::GridOrder,
            (_, _, Reach::Grid) => Missing::Atomic,
            (_, _, Reach::Block) => Missing::Barrier,
            (_, _, Reach::Warp) => Missing::WarpSync,
        }
    }
}
