//! The histories of the allocations of one launch, which all workers share.

use std::sync::{Mutex, MutexGuard, OnceLock};

use gpusan_core::memory::MemoryKind;

use super::conflict;
use super::history::{AccessRecord, Accessor, Collision, History};
use super::order::OrderView;
use super::singles::Singles;
use crate::address::{Pointee, Tag};
use crate::launch::grid::Grid;
use crate::lock;
use crate::memory::objects::MemoryObject;
use crate::memory::runs::{LINE, LaneRun};

/// Each page has a lock, and exists only once it is touched.
const PAGE: u64 = 32 * LINE;
const PAGES_PER_TABLE: u64 = 512;

/// A byte's accesses are in `singles` until a second thread touches it, and then in `history`.
pub struct HistoryPage {
    history: History,
    singles: Singles,
}

impl HistoryPage {
    /// Adds a run that lies within one line, and the accesses that it races with to `conflicts`.
    #[inline(always)]
    pub fn visit(
        &mut self,
        by: Accessor,
        run: LaneRun,
        view: &OrderView,
        conflicts: &mut Vec<Collision>,
    ) {
        let (line, new) =
            ((run.offset % PAGE / LINE) as usize, AccessRecord::new(by, view.now, run));
        let Self { history, singles } = self;
        if history.holds_any(line, new.bytes) || !singles.try_keep(line, by, view.now, run) {
            singles.give_up(line, new.bytes, |record| history.insert(line, record));
            history.visit(line, new, view, conflicts);
        }
    }
}

type PageTable = Box<[OnceLock<Box<Mutex<HistoryPage>>>]>;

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

    /// The page that holds an offset.
    #[inline(always)]
    pub fn page(&self, offset: u64) -> MutexGuard<'_, HistoryPage> {
        let number = offset / PAGE;
        let table = self.tables[(number / PAGES_PER_TABLE) as usize]
            .get_or_init(|| empty(self.size.div_ceil(PAGE).min(PAGES_PER_TABLE)));
        lock(table[(number % PAGES_PER_TABLE) as usize].get_or_init(|| {
            let lines = self.size.min(PAGE).div_ceil(LINE) as usize;
            let history = History::new(lines, self.orders_finely);
            Box::new(Mutex::new(HistoryPage { history, singles: Singles::default() }))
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
