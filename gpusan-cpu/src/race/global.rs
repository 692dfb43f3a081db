//! The history of one allocation during one launch, which all workers share.

use std::sync::{Mutex, MutexGuard, OnceLock};

use super::history::{Accessor, Conflict, History, LINE, Record};
use super::order::View;
use super::singles::Singles;
use crate::lock;
use crate::memory::runs::Run;

/// Each page has a lock, and exists only once it is touched.
const PAGE: u64 = 32 * LINE;
const PAGES_PER_TABLE: u64 = 512;

/// No byte is in both parts.
pub struct Page {
    history: History,
    singles: Singles,
}

impl Page {
    /// Adds a run that lies within one line, and the accesses that it races with to `conflicts`.
    #[inline(always)]
    pub fn visit(&mut self, by: Accessor, run: Run, view: &View, conflicts: &mut Vec<Conflict>) {
        let (line, new) = ((run.offset % PAGE / LINE) as usize, Record::new(by, view.now, run));
        let Self { history, singles } = self;
        if history.holds_any(line, new.bytes) || !singles.try_keep(line, by, view.now, run) {
            singles.give_up(line, new.bytes, |record| history.insert(line, record));
            history.visit(line, new, view, conflicts);
        }
    }
}

type Table = Box<[OnceLock<Box<Mutex<Page>>>]>;

pub struct GlobalHistory {
    tables: Box<[OnceLock<Table>]>,
    size: u64,
    orders_finely: bool,
}

fn empty<T>(len: u64) -> Box<[OnceLock<T>]> {
    (0..len).map(|_| OnceLock::new()).collect()
}

impl GlobalHistory {
    pub fn new(size: u64, orders_finely: bool) -> Self {
        Self { tables: empty(size.div_ceil(PAGE * PAGES_PER_TABLE)), size, orders_finely }
    }

    /// The page that holds an offset.
    #[inline(always)]
    pub fn page(&self, offset: u64) -> MutexGuard<'_, Page> {
        let number = offset / PAGE;
        let table = self.tables[(number / PAGES_PER_TABLE) as usize]
            .get_or_init(|| empty(self.size.div_ceil(PAGE).min(PAGES_PER_TABLE)));
        lock(table[(number % PAGES_PER_TABLE) as usize].get_or_init(|| {
            let lines = self.size.min(PAGE).div_ceil(LINE) as usize;
            let history = History::new(lines, self.orders_finely);
            Box::new(Mutex::new(Page { history, singles: Singles::default() }))
        }))
    }
}
