//! Which operations the program has ordered, by streams, events and host waits.
//!
//! The order is fixed as calls are made, so it does not depend on when work runs. Host threads can
//! order each other in ways that we cannot see, so what any of them has waited for counts as
//! finished for all of them.

use rustc_hash::FxHashMap;

use super::clock::{Chain, Clock, Seq, Stamp};
use super::{ContextId, StreamId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    /// The default stream, which waits for all blocking streams and they for it.
    Legacy,
    Blocking,
    NonBlocking,
}

/// A stream that a call has named, and that exists.
#[derive(Clone, Copy)]
pub struct StreamRef {
    /// Its name in the order.
    pub id: StreamId,
    /// What the call named it by. The handle of a default stream holds only in the calling thread.
    pub handle: StreamId,
    pub context: ContextId,
}

/// Where an operation goes in the order.
pub struct Position {
    pub stream: StreamRef,
    /// Set if it follows just this work, and not all of its stream's, as a graph's branches do.
    pub after: Option<Clock>,
    /// Set for a graph's node that does not follow exactly one other, and so overlaps none.
    pub is_join: bool,
    /// The ends of the kernels that a graph's node follows only by programmatic edges.
    pub loosely_after: Vec<Clock>,
}

impl Position {
    pub fn end_of(stream: StreamRef) -> Self {
        Self { stream, after: None, is_join: false, loosely_after: Vec::new() }
    }

    /// In no stream, and after nothing but what the host has waited for.
    pub fn unordered(context: ContextId) -> Self {
        Self::end_of(StreamRef { id: StreamId(0), handle: StreamId(0), context })
    }

    pub fn is_in_stream(&self) -> bool {
        self.stream.id != StreamId(0)
    }
}

struct Timeline {
    context: ContextId,
    kind: StreamKind,
    clock: Clock,
}

#[derive(Default)]
struct ContextClocks {
    legacy: Clock,
    blocking: Clock,
    all: Clock,
}

#[derive(Default)]
pub struct Order {
    last_seq: Seq,
    issued: Clock,
    chains: usize,
    host: Clock,
    streams: FxHashMap<StreamId, Timeline>,
    contexts: FxHashMap<ContextId, ContextClocks>,
}

impl Order {
    pub fn next_seq(&mut self) -> Seq {
        self.last_seq.0 += 1;
        self.last_seq
    }

    pub fn add_stream(&mut self, stream: StreamId, context: ContextId, kind: StreamKind) {
        self.streams.insert(stream, Timeline { context, kind, clock: Clock::default() });
    }

    pub fn remove_stream(&mut self, stream: StreamId) {
        self.streams.remove(&stream);
    }

    pub fn remove_context(&mut self, context: ContextId) {
        self.contexts.remove(&context);
    }

    pub fn has_several_streams(&self) -> bool {
        self.streams.len() > 1
    }

    /// What the stream's next operation would wait for.
    pub fn frontier(&self, stream: StreamId) -> Clock {
        let Some(timeline) = self.streams.get(&stream) else { return Clock::default() };
        let mut clock = timeline.clock.clone();
        match (timeline.kind, self.contexts.get(&timeline.context)) {
            (StreamKind::Legacy, Some(context)) => clock.join(&context.blocking),
            (StreamKind::Blocking, Some(context)) => clock.join(&context.legacy),
            _ => {}
        }
        clock
    }

    /// What an operation at this position would wait for.
    pub fn before(&self, position: &Position) -> Clock {
        position.after.clone().unwrap_or_else(|| self.frontier(position.stream.id))
    }

    /// What a host wait for the stream waits for.
    pub fn stream_work(&self, stream: StreamId) -> Clock {
        match self.streams.get(&stream) {
            Some(timeline) if timeline.kind != StreamKind::Legacy => timeline.clock.clone(),
            _ => self.frontier(stream),
        }
    }

    pub fn context_work(&self, context: ContextId) -> Clock {
        self.contexts.get(&context).map(|context| context.all.clone()).unwrap_or_default()
    }

    pub fn all_work(&self) -> &Clock {
        &self.issued
    }

    /// The latest operation so far.
    pub fn last_issued(&self) -> Seq {
        self.issued.latest().1
    }

    /// Makes the stream's later operations wait for `clock`. Another thread may have destroyed it.
    pub fn wait(&mut self, stream: StreamId, clock: &Clock) {
        let mut frontier = self.frontier(stream);
        frontier.join(clock);
        let Some(timeline) = self.streams.get_mut(&stream) else { return };
        let context = self.contexts.entry(timeline.context).or_default();
        context.all.join(&frontier);
        match timeline.kind {
            StreamKind::Legacy => context.legacy.join(&frontier),
            StreamKind::Blocking => context.blocking.join(&frontier),
            StreamKind::NonBlocking => {}
        }
        timeline.clock = frontier;
    }

    /// Places an operation after `after` and all that the host has seen.
    pub fn stamp_after(&mut self, mut after: Clock) -> Stamp {
        after.join(&self.host);
        let chain = self.issued.first_common_chain(&after).unwrap_or(Chain(self.chains));
        self.chains = self.chains.max(chain.0 + 1);
        let seq = self.next_seq();
        self.issued.advance(chain, seq);
        Stamp { chain, seq, after }
    }

    /// A host thread has seen this work finish.
    pub fn host_saw(&mut self, clock: &Clock) {
        self.host.join(clock);
    }

    /// All the work that host threads have waited for.
    pub fn seen_by_host(&self) -> &Clock {
        &self.host
    }

    pub fn has_host_seen(&self, stamp: &Stamp) -> bool {
        stamp.seq <= self.host.get(stamp.chain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Order {
        fn stamp(&mut self, stream: StreamId) -> Stamp {
            let stamp = self.stamp_after(self.frontier(stream));
            self.wait(stream, &stamp.clock());
            stamp
        }
    }

    fn streams<const N: usize>(kinds: [StreamKind; N]) -> (Order, [StreamId; N]) {
        let mut order = Order::default();
        let ids = std::array::from_fn(|index| StreamId(index as u64));
        ids.iter().zip(kinds).for_each(|(id, kind)| order.add_stream(*id, ContextId(1), kind));
        (order, ids)
    }

    #[test]
    fn blocking_streams_are_ordered_only_through_the_legacy_stream() {
        use StreamKind::*;
        let (mut order, [legacy, a, b, apart]) = streams([Legacy, Blocking, Blocking, NonBlocking]);
        let first = order.stamp(a).clock();
        assert!(!order.stamp(b).after.includes(&first));
        assert!(order.stamp(legacy).after.includes(&first));
        assert!(order.stamp(b).after.includes(&first));
        assert!(!order.stamp(apart).after.includes(&first));
    }

    #[test]
    fn streams_that_the_host_waits_for_share_one_chain() {
        let (mut order, ids) = streams([StreamKind::NonBlocking; 50]);
        for stream in ids {
            assert_eq!(order.stamp(stream).chain, Chain(0));
            order.host_saw(&order.stream_work(stream));
        }
    }
}
