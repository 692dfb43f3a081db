//! Streams: created ones, and each context's legacy and per-thread default streams.

use super::Driver;
use super::capture::CaptureMember;
use super::profile::PRIORITIES;
use crate::error::{Result, require};
use crate::model::launch::LaunchAttribute;
use crate::model::order::{StreamKind, StreamRef};
use crate::model::{ContextId, StreamId};

const NON_BLOCKING: u32 = 1;

pub struct CudaStream {
    pub context: ContextId,
    pub kind: StreamKind,
    pub priority: i32,
    /// Those that were set, but for the priority. They only tune how a card runs its work.
    pub attributes: Vec<LaunchAttribute>,
    pub(super) capture: Option<CaptureMember>,
}

impl CudaStream {
    pub fn flags(&self) -> u32 {
        if self.kind == StreamKind::NonBlocking { NON_BLOCKING } else { 0 }
    }
}

impl Driver {
    fn add_stream(&mut self, context: ContextId, kind: StreamKind, priority: i32) -> StreamId {
        let id = self.streams.add(CudaStream {
            context,
            kind,
            priority,
            attributes: Vec::new(),
            capture: None,
        });
        self.host.order.add_stream(id, context, kind);
        if let Some(barrier) = self.contexts.find(context).map(|own| own.barrier.clone()) {
            self.host.order.wait(id, &barrier);
        }
        id
    }

    pub fn create_stream(&mut self, flags: u32, priority: i32) -> Result<StreamId> {
        let context = self.current()?;
        require!(flags <= NON_BLOCKING, "{flags:#x} is no valid set of stream flags");
        let kind =
            if flags == NON_BLOCKING { StreamKind::NonBlocking } else { StreamKind::Blocking };
        Ok(self.add_stream(context, kind, priority.clamp(PRIORITIES.0, PRIORITIES.1)))
    }

    pub fn destroy_stream(&mut self, id: StreamId) -> Result {
        require!(CUDA_ERROR_INVALID_HANDLE: id > StreamId::PER_THREAD, "a default stream cannot be destroyed");
        self.stream(id)?;
        self.remove_stream(id);
        Ok(())
    }

    /// Its work goes on.
    pub(super) fn remove_stream(&mut self, id: StreamId) {
        self.abandon_capture_from(id);
        if self.streams.remove(id).is_ok() {
            self.host.order.remove_stream(id);
        }
    }

    /// The stream that a handle other than null names, in a context that can be used.
    pub fn stream(&mut self, handle: StreamId) -> Result<StreamRef> {
        if handle != StreamId::LEGACY && handle != StreamId::PER_THREAD {
            let context = self.streams.get(handle)?.context;
            return self.context(context).map(|_| StreamRef { id: handle, handle, context });
        }
        let context = self.current()?;
        let known = if handle == StreamId::LEGACY {
            self.context(context)?.legacy_stream
        } else {
            self.thread().streams.iter().find(|(of, _)| *of == context).map(|(_, id)| *id)
        };
        if let Some(id) = known.filter(|id| self.streams.find(*id).is_some()) {
            return Ok(StreamRef { id, handle, context });
        }
        let kind =
            if handle == StreamId::LEGACY { StreamKind::Legacy } else { StreamKind::Blocking };
        let id = self.add_stream(context, kind, 0);
        if handle == StreamId::LEGACY {
            self.context(context)?.legacy_stream = Some(id);
        } else {
            let streams = &mut self.thread().streams;
            streams.retain(|(of, _)| *of != context);
            streams.push((context, id));
        }
        Ok(StreamRef { id, handle, context })
    }

    pub fn stream_state(&mut self, stream: StreamRef) -> &mut CudaStream {
        self.streams.get_mut(stream.id).expect("the stream was looked up under this lock")
    }

    pub fn synchronize_stream(&mut self, stream: StreamRef) -> Result {
        // A call that has let go of the lock may find its stream destroyed.
        self.streams.get(stream.id)?;
        self.forbid_waiting_for(stream)?;
        self.synchronize(stream.context, &self.host.order.stream_work(stream.id))
    }

    pub fn query_stream(&mut self, stream: StreamRef) -> Result {
        self.forbid_waiting_for(stream)?;
        self.query(stream.context, stream.id.0, &self.host.order.stream_work(stream.id))
    }
}
