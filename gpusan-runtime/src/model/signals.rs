//! Host functions, which may tell the program how far a stream has come.
//!
//! We cannot see whether one does, so once it has started, the work before it counts as waited for.
//! To keep that from ordering work by luck, it starts as late as a card might start it: when a call
//! waits for it, or when the thread that issued it begins to wait for anything.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;

use super::clock::Clock;
use super::{CallSite, HostChecks, host_races};
use crate::os::waiting::{SAMPLING_PERIOD, WaitWatch};

/// With more than this many held back, the oldest goes on.
const MOST_HELD: usize = 64;
/// A call whose function was waited for this often is trusted, since seeing a wait takes time.
const TRUSTED_AFTER: u32 = 4;

/// What the gates tell the checks. They run on threads that must not take a back end's lock.
#[derive(Default)]
struct News {
    /// The work before the functions that have started since the checks last looked.
    started: Option<Clock>,
    times_waited: FxHashMap<CallSite, u32>,
}

#[derive(Default)]
pub(super) struct Signals {
    held: VecDeque<Arc<Gate>>,
    news: Arc<Mutex<News>>,
}

/// What a back end passes through, in the stream's order, just before it calls a host function.
pub struct Gate {
    before: Clock,
    call: CallSite,
    /// `None` once it is open.
    issuer: Mutex<Option<WaitWatch>>,
    opened: Condvar,
    news: Arc<Mutex<News>>,
}

impl Gate {
    fn open(&self) {
        *self.issuer.lock() = None;
        self.opened.notify_all();
    }

    /// Blocks until the function may start. A back end that cannot tell what its calls wait for
    /// gives the time after which one counts as waiting for this function.
    pub fn pass(&self, longest_call: Duration) {
        let mut issuer = self.issuer.lock();
        while let Some(watch) = issuer.as_mut() {
            if watch.is_waiting(longest_call) {
                *issuer = None;
                *self.news.lock().times_waited.entry(self.call.clone()).or_default() += 1;
            } else {
                self.opened.wait_for(&mut issuer, SAMPLING_PERIOD);
            }
        }
        host_races::excuse(&self.before);
        self.news.lock().started.get_or_insert_default().join(&self.before);
    }
}

impl HostChecks {
    /// The gate of a host function that the calling thread issues behind this work.
    pub(super) fn gate(&mut self, before: Clock, call: &CallSite) -> Option<Arc<Gate>> {
        if !self.checks_order() || self.order.seen_by_host().includes(&before) {
            return None;
        }
        let Signals { held, news } = &mut self.signals;
        let is_trusted =
            call.is_closed() || news.lock().times_waited.get(call) >= Some(&TRUSTED_AFTER);
        let issuer = Mutex::new((!is_trusted).then(WaitWatch::on_caller));
        let (call, opened, news) = (call.clone(), Condvar::new(), news.clone());
        let gate = Arc::new(Gate { before, call, issuer, opened, news });
        held.extend((!is_trusted).then(|| gate.clone()));
        if held.len() > MOST_HELD {
            held.pop_front().inspect(|oldest| oldest.open());
        }
        Some(gate)
    }

    /// A host thread is about to wait for this work, so no function in it is held back any longer.
    pub fn expect(&mut self, work: &Clock) {
        if self.signals.held.is_empty() {
            return;
        }
        let mut awaited = self.order.seen_by_host().clone();
        awaited.join(work);
        self.signals.held.retain(|gate| {
            let is_due = awaited.includes(&gate.before);
            if is_due {
                gate.open();
            }
            !is_due
        });
    }

    /// The same for a wait that may depend on any work.
    pub fn expect_all(&mut self) {
        self.signals.held.drain(..).for_each(|gate| gate.open());
    }

    /// Counts the work before each host function that has started as waited for.
    pub fn notice_signals(&mut self) {
        let started = self.signals.news.lock().started.take();
        started.inspect(|work| self.host_saw(work));
    }
}
