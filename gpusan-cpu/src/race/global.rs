//! The history of one allocation during one launch, which all workers share.

use std::sync::{Mutex, MutexGuard, OnceLock};

use super::history::{History, LINE};
use crate::lock;

/// Each page has a lock, and exists only once it is touched.
const PAGE: u64 = 32 * LINE;
const PAGES_PER_TABLE: u64 = 512;

type Table = Box<[OnceLock<Box<Mutex<History>>>]>;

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

    /// The page that holds an offset, and the line within it.
    #[inline(always)]
    pub fn page(&self, offset: u64) -> (MutexGuard<'_, History>, usize) {
        let page = offset / PAGE;
        let table = self.tables[(page / PAGES_PER_TABLE) as usize]
            .get_or_init(|| empty(self.size.div_ceil(PAGE).min(PAGES_PER_TABLE)));
        let history = table[(page % PAGES_PER_TABLE) as usize].get_or_init(|| {
            Box::new(Mutex::new(History::new(
                self.size.min(PAGE).div_ceil(LINE) as usize,
                self.orders_finely,
            )))
        });
        (lock(history), (offset % PAGE / LINE) as usize)
    }
}
