//! The program's streams and events, as far as they order its work.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::context::current;
use super::private::enter;
use super::real::{self, get};
use super::{Card, CardState};
use crate::backend::ApiCall;
use crate::error::{Code, Refusal, Result};
use crate::model::clock::Clock;
use crate::model::order::{StreamKind, StreamRef};
use crate::model::{CallSite, ContextId, EventId, StreamId};
use crate::os::threads::Tid;

impl From<StreamId> for gpusan_gpu::Stream {
    fn from(handle: StreamId) -> Self {
        Self(handle.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum StreamKey {
    Created(StreamId),
    Legacy(ContextId),
    PerThread(ContextId, u64),
}

#[derive(Default)]
pub struct KnownStreams {
    known: FxHashMap<StreamKey, StreamRef>,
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
struct ThreadEnd(Cell<Option<&'static Card>>);

thread_local!(static AT_THREAD_END: ThreadEnd = const { ThreadEnd(Cell::new(None)) });

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        const PATIENCE: Duration = Duration::from_secs(10);
        let Some(card) = self.0.get().filter(|_| !Tid::current().is_main()) else { return };
        let is_own =
            |key: &StreamKey| matches!(key, StreamKey::PerThread(_, of) if *of == thread_number());
        let is_busy = |stream: &StreamRef| {
            let query = enter(stream.context)
                .and_then(|_entered| real::cuStreamQuery(StreamId::PER_THREAD));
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

impl CardState {
    /// The stream that a handle other than null names; `None` while it is being captured.
    pub fn stream(&mut self, card: &'static Card, handle: StreamId) -> Result<Option<StreamRef>> {
        if self.has_captures() && get(|out| real::cuStreamIsCapturing(handle, out))? != 0 {
            return Ok(None);
        }
        let key = match handle {
            StreamId::LEGACY => StreamKey::Legacy(current()?),
            StreamId::PER_THREAD => StreamKey::PerThread(current()?, thread_number()),
            _ => StreamKey::Created(handle),
        };
        if let Some(stream) = self.streams.known.get(&key) {
            return Ok(Some(*stream));
        }
        let (context, kind) = match key {
            StreamKey::Legacy(context) => (context, StreamKind::Legacy),
            StreamKey::PerThread(context, _) => {
                _ = AT_THREAD_END.try_with(|end| end.0.set(Some(card)));
                (context, StreamKind::Blocking)
            }
            StreamKey::Created(_) => {
                let is_apart = get(|out| real::cuStreamGetFlags(handle, out))? & 1 == 1;
                let kind = if is_apart { StreamKind::NonBlocking } else { StreamKind::Blocking };
                (get(|out| real::cuStreamGetCtx(handle, out))?, kind)
            }
        };
        let stream = StreamRef { handle, id: StreamId(self.host.order.next_seq().0), context };
        self.host.order.add_stream(stream.id, context, kind);
        self.streams.known.insert(key, stream);
        Ok(Some(stream))
    }

    /// Its work goes on.
    pub fn forget_stream(&mut self, handle: StreamId) {
        self.streams.capturing.remove(&handle);
        if let Some(stream) = self.streams.known.remove(&StreamKey::Created(handle)) {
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
    /// A call that waits for `work`.
    pub fn wait(&self, work: &Clock, call: impl FnOnce() -> Result) -> Result {
        self.lock().host.expect(work);
        call()?;
        self.lock().host_saw(work);
        Ok(())
    }

    pub fn wait_for_stream(&'static self, handle: StreamId, call: &ApiCall) -> Result {
        self.in_stream(handle, call, |stream| {
            let work = self.lock().host.order.stream_work(stream.id);
            self.wait(&work, || call.forward())
        })
    }

    /// A call that tells by its success that the work of these streams or events is done.
    fn query(&self, asked: &[(u64, Clock)], call: &ApiCall) -> Result {
        let (mut all, mut may_confirm) = (Clock::default(), true);
        for (handle, work) in asked {
            may_confirm &= self.lock().host.may_confirm(*handle, work);
            all.join(work);
        }
        call.forward()?;
        if !may_confirm && !call.site().is_closed() {
            return Err(Refusal::expected(Code::CUDA_ERROR_NOT_READY));
        }
        self.lock().host_saw(&all);
        Ok(())
    }

    pub fn query_events(&self, events: &[EventId], call: &ApiCall) -> Result {
        let asked = events.iter().map(|&event| (event.0, self.lock().event_work(event)));
        self.query(&Vec::from_iter(asked), call)
    }

    pub fn query_stream(&'static self, handle: StreamId, call: &ApiCall) -> Result {
        self.in_stream(handle, call, |stream| {
            let work = self.lock().host.order.stream_work(stream.id);
            self.query(&[(stream.id.0, work)], call)
        })
    }

    /// Runs `work` for a stream that exists. A call that is captured, or bound to fail, goes on as it is.
    pub(super) fn in_stream(
        &'static self,
        handle: StreamId,
        call: &ApiCall,
        work: impl FnOnce(StreamRef) -> Result,
    ) -> Result {
        let stream = self.lock().stream(self, handle);
        stream.ok().flatten().map_or_else(|| call.forward(), work)
    }

    /// The same for a call that gives the stream work, which a capture makes a node of.
    pub fn give_work(
        &'static self,
        handle: StreamId,
        call: &ApiCall,
        work: impl FnOnce(StreamRef, &CallSite) -> Result,
    ) -> Result {
        let (by, stream) = (call.site(), self.lock().stream(self, handle));
        match stream {
            Ok(Some(stream)) => work(stream, &by),
            Ok(None) => call.forward().map(|()| self.lock().note_captured(handle, by)),
            Err(_) => call.forward(),
        }
    }
}
