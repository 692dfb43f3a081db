//! The program's streams and events, as far as they order its work.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::context::current;
use super::private::enter;
use super::real::{self, get};
use super::{Card, Result, State};
use crate::backend::emulated::EventId;
use crate::backend::emulated::stream::{LEGACY, PER_THREAD};
use crate::error::Code;
use crate::model::clock::Clock;
use crate::model::order::StreamKind;
use crate::model::{ContextId, StreamId};
use crate::os::threads::Tid;
use crate::process::Runtime;

/// A stream whose work runs, and is not being captured.
#[derive(Clone, Copy)]
pub struct Stream {
    /// The driver's, which for a default stream holds only in the calling thread.
    pub handle: StreamId,
    /// Its name in the order.
    pub id: StreamId,
    pub context: ContextId,
}

impl From<StreamId> for gpusan_gpu::Stream {
    fn from(handle: StreamId) -> Self {
        Self(handle.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Created(StreamId),
    Legacy(ContextId),
    PerThread(ContextId, u64),
}

#[derive(Default)]
pub struct Streams {
    known: FxHashMap<Key, Stream>,
    /// The work that each event stands for.
    events: FxHashMap<EventId, Clock>,
    /// The streams in which a capture has begun and not ended.
    capturing: FxHashSet<StreamId>,
}

/// A number that no other thread has had.
fn thread_number() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    thread_local!(static OWN: Cell<u64> = const { Cell::new(0) });
    if OWN.get() == 0 {
        OWN.set(THREADS.fetch_add(1, Relaxed) + 1);
    }
    OWN.get()
}

/// Lets a thread's default streams finish before the driver destroys them, since a driver of the
/// 580 series can deadlock there, and checked kernels take longer. It orders nothing.
struct ThreadEnd;

thread_local!(static AT_THREAD_END: ThreadEnd = const { ThreadEnd });

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        const PATIENCE: Duration = Duration::from_secs(10);
        let card = Runtime::started().and_then(|runtime| runtime.card.as_ref());
        let Some(card) = card.filter(|_| !Tid::current().is_main()) else { return };
        let is_own = |key: &Key| matches!(key, Key::PerThread(_, of) if *of == thread_number());
        let is_busy = |stream: &Stream| {
            let query = enter(stream.context).and_then(|_entered| real::cuStreamQuery(PER_THREAD));
            query.is_err_and(|status| status.is(Code::CUDA_ERROR_NOT_READY))
        };
        let start = Instant::now();
        while card.lock().streams.known.iter().any(|(key, stream)| is_own(key) && is_busy(stream))
            && start.elapsed() < PATIENCE
        {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

impl State {
    /// The stream that a handle other than null names; `None` while it is being captured.
    pub fn stream(&mut self, handle: StreamId) -> Result<Option<Stream>> {
        if self.has_captures() && get(|out| real::cuStreamIsCapturing(handle, out))? != 0 {
            return Ok(None);
        }
        let key = match handle {
            LEGACY => Key::Legacy(current()?),
            PER_THREAD => Key::PerThread(current()?, thread_number()),
            _ => Key::Created(handle),
        };
        if let Some(stream) = self.streams.known.get(&key) {
            return Ok(Some(*stream));
        }
        let (context, kind) = match key {
            Key::Legacy(context) => (context, StreamKind::Legacy),
            Key::PerThread(context, _) => {
                _ = AT_THREAD_END.try_with(|_| ());
                (context, StreamKind::Blocking)
            }
            Key::Created(_) => {
                let is_apart = get(|out| real::cuStreamGetFlags(handle, out))? & 1 == 1;
                let kind = if is_apart { StreamKind::NonBlocking } else { StreamKind::Blocking };
                (get(|out| real::cuStreamGetCtx(handle, out))?, kind)
            }
        };
        let stream = Stream { handle, id: StreamId(self.host.order.next_seq().0), context };
        self.host.order.add_stream(stream.id, context, kind);
        self.streams.known.insert(key, stream);
        Ok(Some(stream))
    }

    /// Its work goes on.
    pub fn forget_stream(&mut self, handle: StreamId) {
        self.streams.capturing.remove(&handle);
        if let Some(stream) = self.streams.known.remove(&Key::Created(handle)) {
            self.host.order.remove_stream(stream.id);
        }
    }

    pub(super) fn forget_streams_of(&mut self, context: ContextId) {
        for (_, stream) in self.streams.known.extract_if(|_, stream| stream.context == context) {
            self.streams.capturing.remove(&stream.handle);
            self.host.order.remove_stream(stream.id);
        }
    }

    pub fn has_captures(&self) -> bool {
        !self.streams.capturing.is_empty()
    }

    pub fn note_capture(&mut self, handle: StreamId, is_under_way: bool) {
        match is_under_way {
            true => self.streams.capturing.insert(handle),
            false => self.streams.capturing.remove(&handle),
        };
    }

    /// An event that was never recorded, or not in this process, stands for no work.
    pub fn event_work(&self, event: EventId) -> Clock {
        self.streams.events.get(&event).cloned().unwrap_or_default()
    }

    pub fn set_event(&mut self, event: EventId, work: Option<Clock>) {
        match work {
            Some(work) => self.streams.events.insert(event, work),
            None => self.streams.events.remove(&event),
        };
    }

    /// Makes all later work of a context wait for an event.
    pub fn context_waits(&mut self, context: ContextId, event: EventId) {
        let work = self.event_work(event);
        for stream in self.streams.known.values().filter(|stream| stream.context == context) {
            self.host.order.wait(stream.id, &work);
        }
    }

    /// The handles through which a pointer leads into the driver's own records.
    pub(super) fn stream_handles(&self) -> impl Iterator<Item = u64> {
        let streams = self.streams.known.values().map(|stream| stream.handle.0);
        streams.chain(self.streams.events.keys().map(|event| event.0))
    }
}

impl Card {
    /// A call that waits for `work`, or tells by its success that it is done.
    pub fn wait(&self, work: &Clock, call: impl FnOnce() -> Result) -> Result {
        call()?;
        self.lock().host_saw(work);
        Ok(())
    }

    pub fn wait_for_stream(&self, stream: Stream, call: impl FnOnce() -> Result) -> Result {
        let work = self.lock().host.order.stream_work(stream.id);
        self.wait(&work, call)
    }

    pub fn synchronize_stream(&self, stream: Stream) -> Result {
        self.wait_for_stream(stream, || Ok(real::cuStreamSynchronize(stream.handle)?))
    }

    pub fn record(&self, event: EventId, stream: Stream, call: impl FnOnce() -> Result) -> Result {
        let work = self.lock().host.order.frontier(stream.id);
        call()?;
        let mut state = self.lock();
        state.host.order.wait(stream.id, &work);
        state.set_event(event, Some(work));
        Ok(())
    }

    pub fn join(&self, stream: Stream, event: EventId, call: impl FnOnce() -> Result) -> Result {
        let work = self.lock().event_work(event);
        call()?;
        self.lock().host.order.wait(stream.id, &work);
        Ok(())
    }
}
