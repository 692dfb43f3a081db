//! The records of some bytes, newest first, and the search among them for races.
//!
//! Two shortcuts keep the search short, however many instructions have touched the bytes:
//! - It ends at a record that is ordered after all older ones and before the new access.
//! - It steps over a whole stretch of records that go with the new access, as reads go with reads.

use gpusan_core::fault::AccessMode;
use gpusan_core::policy::race::Clash;

use super::super::order::OrderView;
use super::record::{AccessRecord, Collision, LineBytes};
use super::thinning::Thinner;
use crate::launch::paths::ProgramPoint;
use crate::program::{AccessClass, Strength};

/// With how many other sites one access is found to race. Pairs would else grow as sites squared.
pub const MOST_RIVALS: usize = 16;
/// Finer synchronisation makes long trails. There, past this many conflicts with one site, records that
/// have been in a race already are passed over.
const MOST_REPEATS: u8 = 4;
/// How many of the newest records a new one is compared with, to see if either is needless.
const WINDOW: usize = 4;
const MERGE_WINDOW: usize = 8;
/// A trail is thinned when it has doubled, and grown by this many more.
const SLACK: i32 = 6;

/// One more than the index of an entry, or zero for none.
type EntryLink = u32;

#[derive(Clone, Copy, Default)]
pub struct Trail {
    newest: EntryLink,
    /// The records added since it was thinned, less those that were left then.
    growth: i32,
}

/// What the search has shown of an access.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    /// It is ordered after every older record of its bytes.
    pub follows_all: bool,
    has_raced: bool,
}

#[derive(Clone, Copy)]
pub struct TrailEntry {
    pub record: AccessRecord,
    pub standing: Standing,
    /// Its site's accesses to these bytes from higher blocks need no records.
    pub is_crowd: bool,
    older: EntryLink,
    /// Where the stretch of records of its [`family`] ends, and whether they are all one block's.
    past_family: EntryLink,
    is_one_block: bool,
}

/// The class that clashes with all that this one and its kin do.
#[inline(always)]
fn family(class: AccessClass) -> AccessClass {
    match class.strength {
        Strength::Scoped(_) => AccessClass { mode: AccessMode::Atomic, ..class },
        _ => class,
    }
}

/// The sites that an access has been found to race with, and how often.
#[derive(Default)]
struct Rivals(Vec<(ProgramPoint, u8)>);

impl Rivals {
    fn repeats(&self, site: ProgramPoint) -> u8 {
        self.0.iter().find(|rival| rival.0 == site).map_or(0, |rival| rival.1)
    }

    fn add(&mut self, site: ProgramPoint) {
        match self.0.iter_mut().find(|rival| rival.0 == site) {
            Some((_, repeats)) => *repeats = repeats.saturating_add(1),
            None => self.0.push((site, 1)),
        }
    }
}

/// The entries of many trails.
#[derive(Default)]
pub struct Trails {
    entries: Vec<TrailEntry>,
    /// The list of entries that are no longer in use.
    spare: EntryLink,
    orders_finely: bool,
    thinner: Option<Box<Thinner>>,
}

impl Trails {
    pub fn new(orders_finely: bool) -> Self {
        Self { orders_finely, ..Self::default() }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.spare = 0;
    }

    #[inline(always)]
    fn at(&self, link: EntryLink) -> Option<&TrailEntry> {
        self.entries.get((link as usize).wrapping_sub(1))
    }

    /// Adds the records that `new` races with to `conflicts`. `flags` are the bytes that have been
    /// polled. Also gives the number of records of other bytes that were in the way.
    #[inline(always)]
    pub fn search(
        &self,
        trail: Trail,
        new: &AccessRecord,
        flags: LineBytes,
        view: &OrderView,
        conflicts: &mut Vec<Collision>,
    ) -> (Standing, i32) {
        let (class, mut link, mut open) = (new.by.class, trail.newest, new.bytes());
        let (mut follows_all, mut rivals, mut in_the_way) = (true, Rivals::default(), 0);
        // The bytes whose older strong writes lie before a read that stands for them.
        let mut observed = 0;
        while open != 0
            && rivals.0.len() < MOST_RIVALS
            && let Some(entry) = self.at(link)
        {
            let (earlier, overlap) = (&entry.record, entry.record.bytes() & open);
            let is_same_block = earlier.stamp.block == new.stamp.block;
            let may_end = entry.standing.follows_all && !new.by.is_read_only;
            let hides_observers =
                class.strength == Strength::Plain && earlier.by.class.strength != Strength::Plain;
            let clash = family(earlier.by.class).clash(class, is_same_block && entry.is_one_block);
            if clash.is_none() && !hides_observers {
                if may_end && overlap == open && earlier.plainly_precedes(new, view) {
                    break;
                }
                (follows_all, link) = (false, entry.past_family);
                in_the_way += i32::from(overlap == 0);
                continue;
            }
            link = entry.older;
            if overlap == 0 {
                in_the_way += 1;
                continue;
            }
            let clash = earlier.by.class.clash(class, is_same_block);
            let live = if earlier.by.is_strong_write() { overlap & !observed } else { overlap };
            let is_on_flag = clash == Some(Clash::Volatile)
                && live & flags != 0
                && earlier.by.in_place
                && new.by.in_place;
            let exposed = match clash {
                _ if self.orders_finely
                    && entry.standing.has_raced
                    && rivals.repeats(earlier.by.site) >= MOST_REPEATS =>
                {
                    0
                }
                None => 0,
                Some(Clash::Volatile) => live & if is_on_flag { flags } else { !flags },
                Some(_) => live,
            };
            let conflict = if exposed == 0 { None } else { earlier.unordered(new, exposed, view) };
            if let Some((conflict, clash)) = conflict.zip(clash) {
                conflicts.push(Collision { conflict, clash, is_on_flag });
                rivals.add(earlier.by.site);
                follows_all = false;
            } else if new.by.is_read_only && clash.is_some() {
                conflicts.push(earlier.stale_for(new, overlap));
                rivals.add(earlier.by.site);
                follows_all = false;
            } else if exposed == live || earlier.plainly_precedes(new, view) {
                open &= if may_end { !live } else { !0 };
            } else {
                follows_all = false;
            }
            if earlier.by.takes_over() {
                observed |= overlap;
            } else if earlier.by.observes && class.strength == Strength::Plain {
                observed |= earlier.seen_by(new, overlap, view);
            }
        }
        (Standing { follows_all, has_raced: !rivals.0.is_empty() }, in_the_way)
    }

    /// Adds a record, unless those that are there stand for it.
    #[inline(always)]
    pub fn add(&mut self, trail: &mut Trail, record: AccessRecord, standing: Standing) {
        if self.try_merge(*trail, &record).is_some() {
            return;
        }
        let (mut passed, mut link, mut is_crowd) = ([0; WINDOW], trail.newest, false);
        // Where threads can be ordered in other ways, a write may have left a crowd out of date.
        let mut trusts_crowds = !record.by.observes;
        for depth in 0..WINDOW {
            let Some(&TrailEntry { record: ref earlier, older, is_crowd: is_full, .. }) =
                self.at(link)
            else {
                break;
            };
            trusts_crowds &=
                !self.orders_finely || family(earlier.by.class) == family(record.by.class);
            if earlier.is_like(&record) {
                if trusts_crowds && earlier.stamp.block < record.stamp.block {
                    if is_full {
                        return;
                    }
                    is_crowd = !self.orders_finely;
                }
                let is_repeat =
                    earlier.has_threads_of(&record) && earlier.stamp.clock <= record.stamp.clock;
                if is_repeat || record.by.takes_over() || standing.follows_all && self.orders_finely
                {
                    self.remove(trail, &passed[..depth], link);
                    break;
                }
            }
            (passed[depth], link) = (link, older);
        }
        let (older, past_family, is_one_block) = Default::default();
        self.push(
            trail,
            TrailEntry { record, standing, is_crowd, older, past_family, is_one_block },
        );
        if trail.growth >= SLACK {
            self.thin(trail);
        }
    }

    /// Adds the first record of its bytes. Thinning could not drop it, so it brings that no nearer.
    #[inline(always)]
    pub fn add_first(&mut self, trail: &mut Trail, record: AccessRecord) {
        let standing = Standing { follows_all: true, has_raced: false };
        let (is_crowd, older, past_family, is_one_block) = Default::default();
        self.push(
            trail,
            TrailEntry { record, standing, is_crowd, older, past_family, is_one_block },
        );
        trail.growth -= 1;
    }

    /// Adds the lanes of a read, or of an atomic with no result, to a like record that their warp made
    /// at the same time. The records that are newer than that must be their kin, so that order is no matter.
    #[inline(always)]
    fn try_merge(&mut self, trail: Trail, record: &AccessRecord) -> Option<()> {
        let (class, stamp) = (record.by.class, record.stamp);
        if record.is_spread || record.by.observes || class.mode == AccessMode::Write {
            return None;
        }
        let mut link = trail.newest;
        for _ in 0..MERGE_WINDOW {
            let entry = self.entries.get_mut((link as usize).wrapping_sub(1))?;
            let earlier = &mut entry.record;
            if earlier.by.class != class || earlier.by.observes || earlier.stamp != stamp {
                break;
            }
            // It need not follow the lanes that may now go in at it or under it.
            entry.standing.follows_all &= earlier.lanes == record.lanes && !earlier.is_spread;
            if earlier.is_like(record) {
                earlier.lanes |= record.lanes;
                return Some(());
            }
            link = entry.older;
        }
        None
    }

    /// Takes out the entry that comes after all those in `newer`.
    #[inline(always)]
    fn remove(&mut self, trail: &mut Trail, newer: &[EntryLink], link: EntryLink) {
        let spare = std::mem::replace(&mut self.spare, link);
        let older = std::mem::replace(&mut self.entries[link as usize - 1].older, spare);
        let mend = |own: &mut EntryLink| *own = if *own == link { older } else { *own };
        mend(&mut trail.newest);
        for &newer in newer {
            let entry = &mut self.entries[newer as usize - 1];
            mend(&mut entry.older);
            mend(&mut entry.past_family);
        }
        trail.growth -= 1;
    }

    #[inline(always)]
    pub fn push(&mut self, trail: &mut Trail, mut entry: TrailEntry) {
        let record = &entry.record;
        let is_kin = |older: &&TrailEntry| family(older.record.by.class) == family(record.by.class);
        (entry.past_family, entry.is_one_block) = match self.at(trail.newest).filter(is_kin) {
            Some(kin) => {
                (kin.past_family, kin.is_one_block && kin.record.stamp.block == record.stamp.block)
            }
            None => (trail.newest, true),
        };
        entry.older = trail.newest;
        trail.growth += 1;
        if self.spare == 0 {
            self.entries.push(entry);
            trail.newest = self.entries.len() as EntryLink;
        } else {
            trail.newest = self.spare;
            self.spare = std::mem::replace(&mut self.entries[self.spare as usize - 1], entry).older;
        }
    }

    /// Empties a trail, and adds its entries to `all` with the oldest first.
    pub fn take(&mut self, trail: &mut Trail, all: &mut Vec<TrailEntry>) {
        let first = all.len();
        while let Some(&entry) = self.at(trail.newest) {
            all.push(entry);
            self.remove(trail, &[], trail.newest);
        }
        all[first..].reverse();
    }

    #[inline(never)]
    fn thin(&mut self, trail: &mut Trail) {
        let mut thinner = self.thinner.take().unwrap_or_default();
        self.take(trail, &mut thinner.trail);
        thinner.thin(self.orders_finely);
        trail.growth = -2 * thinner.trail.len() as i32;
        thinner.trail.drain(..).for_each(|entry| self.push(trail, entry));
        self.thinner = Some(thinner);
    }
}
