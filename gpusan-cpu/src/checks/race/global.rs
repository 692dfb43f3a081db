//! The histories of the allocations of one launch, which all workers share.

use std::sync::{Mutex, MutexGuard, OnceLock};

use gpusan_core::memory::MemoryKind;

use super::conflict;
use super::history::History;
use crate::address::{Pointee, Tag};
use crate::launch::grid::Grid;
use crate::lock;
use crate::memory::objects::MemoryObject;
use crate::memory::runs::LINE;

/// Each page has a lock, and exists only once it is touched.
const PAGE: u64 = 128 * LINE;
const PAGES_PER_TABLE: u64 = 512;

type PageTable = Box<[OnceLock<Box<Mutex<History>>>]>;

/// The page that a warp has locked last, with its number. Its next lanes are likely to need it too.
pub type HeldPage<'a> = Option<(u64, MutexGuard<'a, History>)>;

pub struct GlobalHistory {
    tables: Box<[OnceLock<PageTable>]>,
    /// How far into a line the object starts. Offsets here count from that line's start, so that an
    /// aligned access never crosses into the next.
    pub skew: u64,
    size: u64,
    orders_finely: bool,
}

fn empty<T>(len: u64) -> Box<[OnceLock<T>]> {
    (0..len).map(|_| OnceLock::new()).collect()
}

impl GlobalHistory {
    fn new(object: &MemoryObject, orders_finely: bool) -> Self {
        let skew = object.base % LINE;
        let size = skew + object.size();
        Self { tables: empty(size.div_ceil(PAGE * PAGES_PER_TABLE)), skew, size, orders_finely }
    }

    /// The page that holds an offset, and the offset's line in it.
    #[inline(always)]
    pub fn line<'a, 'h>(
        &'a self,
        offset: u64,
        held: &'h mut HeldPage<'a>,
    ) -> (&'h mut History, usize) {
        let number = offset / PAGE;
        // A worker that held two pages could wait for one that does the same.
        held.take_if(|(own, _)| *own != number);
        let (_, page) = held.get_or_insert_with(|| (number, self.page(number)));
        (page, (offset % PAGE / LINE) as usize)
    }

    #[inline(always)]
    fn page(&self, number: u64) -> MutexGuard<'_, History> {
        let table = self.tables[(number / PAGES_PER_TABLE) as usize]
            .get_or_init(|| empty(self.size.div_ceil(PAGE).min(PAGES_PER_TABLE)));
        lock(table[(number % PAGES_PER_TABLE) as usize].get_or_init(|| {
            let lines = self.size.min(PAGE).div_ceil(LINE) as usize;
            Box::new(Mutex::new(History::new(lines, self.orders_finely)))
        }))
    }
}

/// By the index of their object.
#[derive(Default)]
pub struct GlobalHistories(boxcar::Vec<OnceLock<Option<GlobalHistory>>>);

impl GlobalHistories {
    /// `None` where the launch's accesses to the object cannot race.
    #[inline(always)]
    pub fn of(&self, grid: &Grid, index: usize, object: &MemoryObject) -> Option<&GlobalHistory> {
        match self.0.get(index).and_then(OnceLock::get) {
            Some(history) => history.as_ref(),
            None => self.create(grid, index, object),
        }
    }

    #[cold]
    fn create(&self, grid: &Grid, index: usize, object: &MemoryObject) -> Option<&GlobalHistory> {
        while self.0.get(index).is_none() {
            self.0.push(OnceLock::new());
        }
        let is_constant =
            matches!(object.description.kind, MemoryKind::Constant | MemoryKind::Parameter);
        let history = || GlobalHistory::new(object, grid.program.traits.orders_finely);
        self.0[index].get_or_init(|| (!is_constant && may_race(grid, index)).then(history)).as_ref()
    }
}

/// Whether any two of the instructions that may reach an object conflict. They do not if it is only
/// read, or only updated atomically.
fn may_race(grid: &Grid, index: usize) -> bool {
    let mut classes = Vec::new();
    for &(tag, class) in &grid.program.global_accesses {
        let tag =
            if tag.is_constant() { Tag(grid.constants[tag.row()].0[0]) } else { Tag::UNKNOWN };
        let may_reach = match tag.target() {
            Pointee::Object(own) => {
                let MemoryObject { sides, buffer, .. } = grid.objects.get(own);
                sides.unwrap_or([buffer.unwrap_or(own); 2]).contains(&index)
            }
            Pointee::None => true,
            _ => false,
        };
        if may_reach && !classes.contains(&class) {
            classes.push(class);
        }
    }
    classes.iter().any(|&a| classes.iter().any(|&b| conflict(a, b, false)))
}
