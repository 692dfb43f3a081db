//! Events. Recording one takes its stream's clock, and queues work only if a time is wanted.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::Driver;
use super::capture::CaptureMember;
use crate::error::{Code, Refusal, Result, require};
use crate::model::clock::Clock;
use crate::model::command::Command;
use crate::model::order::StreamRef;
use crate::model::submit::Timing;
use crate::model::{CallSite, ContextId, EventId};

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
const ALL_FLAGS: u32 = 7;

/// When an event happened, once it has.
pub type EventTime = Arc<OnceLock<Instant>>;

pub struct CudaEvent {
    pub context: ContextId,
    is_timed: bool,
    pub(super) state: Recorded,
    /// Whether it was last recorded by a launch, for kernels that may start before that has ended.
    pub(super) is_programmatic: bool,
}

#[derive(Clone)]
pub enum Recorded {
    Never,
    After {
        work: Clock,
        time: Option<EventTime>,
    },
    /// It stands for nodes of a graph.
    InCapture(CaptureMember),
}

impl CudaEvent {
    pub fn new_time(&self) -> Option<EventTime> {
        self.is_timed.then(EventTime::default)
    }
}

impl Driver {
    pub fn create_event(&mut self, flags: u32) -> Result<EventId> {
        let context = self.current()?;
        let is_timed = flags & DISABLE_TIMING == 0;
        require!(
            flags <= ALL_FLAGS && !(is_timed && flags & INTERPROCESS != 0),
            "{flags:#x} is no valid set of event flags"
        );
        Ok(self.events.add(CudaEvent {
            context,
            is_timed,
            state: Recorded::Never,
            is_programmatic: false,
        }))
    }

    /// The context of an event that can be used.
    fn event_context(&mut self, id: EventId) -> Result<ContextId> {
        let context = self.events.get(id)?.context;
        self.context(context).map(|_| context)
    }

    pub fn destroy_event(&mut self, id: EventId) -> Result {
        self.event_context(id)?;
        self.events.remove(id).map(drop)
    }

    /// An external event becomes a node of its own in a capture.
    pub fn record_event(&mut self, id: EventId, stream: StreamRef, is_external: bool) -> Result {
        let is_own = self.event_context(id)? == stream.context;
        require!(CUDA_ERROR_INVALID_HANDLE: is_own, "the event and the stream are of different contexts");
        if self.is_capturing(stream) && !is_external {
            self.events.get_mut(id)?.state = Recorded::InCapture(self.capture_point(stream)?);
            return Ok(());
        }
        require!(CUDA_ERROR_ILLEGAL_STATE: !is_external || self.is_capturing(stream), "the stream is not being captured");
        let call = CallSite::named("cuEventRecord");
        self.submit(stream, Command::RecordEvent(id), call, Timing::Asynchronous)
    }

    /// Checks an event that a launch in this context is to record.
    pub(super) fn check_launch_event(&mut self, id: EventId, context: ContextId) -> Result {
        let is_own = self.event_context(id)? == context;
        require!(CUDA_ERROR_INVALID_HANDLE: is_own, "the event and the stream are of different contexts");
        require!(
            !self.events.get(id)?.is_timed,
            "an event that a launch records needs the flag `DISABLE_TIMING`"
        );
        Ok(())
    }

    /// Records an event for the launch that the stream has just been given.
    pub(super) fn record_trigger(&mut self, id: EventId, stream: StreamRef) -> Result {
        self.record_event(id, stream, false)?;
        let event = self.events.get_mut(id)?;
        match &mut event.state {
            Recorded::InCapture(point) => *point = point.clone().loosened(),
            _ => event.is_programmatic = true,
        }
        Ok(())
    }

    pub(super) fn note_record(
        &mut self,
        id: EventId,
        work: Clock,
        time: Option<EventTime>,
    ) -> Result<Clock> {
        let event = self.events.get_mut(id)?;
        (event.state, event.is_programmatic) =
            (Recorded::After { work: work.clone(), time }, false);
        Ok(work)
    }

    pub fn wait_for_event(&mut self, stream: StreamRef, id: EventId, is_external: bool) -> Result {
        self.event_context(id)?;
        let is_capturing = self.is_capturing(stream);
        require!(CUDA_ERROR_ILLEGAL_STATE: !is_external || is_capturing, "the stream is not being captured");
        match &self.events.get(id)?.state {
            Recorded::InCapture(point) if !is_external => self.join_capture(stream, point.clone()),
            Recorded::Never if is_capturing && !is_external => Ok(()),
            Recorded::After { .. } if is_capturing && !is_external => {
                Err(self.refuse_outside_event(stream))
            }
            _ => self.submit(
                stream,
                Command::WaitEvent(id),
                CallSite::named("cuStreamWaitEvent"),
                Timing::Asynchronous,
            ),
        }
    }

    /// The work that a wait for the event waits for.
    pub(super) fn event_work(&mut self, id: EventId) -> Result<Clock> {
        match &self.events.get(id)?.state {
            Recorded::Never => Ok(Clock::default()),
            Recorded::After { work, .. } => Ok(work.clone()),
            Recorded::InCapture(point) => Err(self.refuse_captured_event(point.graph)),
        }
    }

    pub fn synchronize_event(&mut self, id: EventId) -> Result {
        let (context, work) = (self.event_context(id)?, self.event_work(id)?);
        self.forbid_during_capture()?;
        self.synchronize(context, &work)
    }

    pub fn query_event(&mut self, id: EventId) -> Result {
        let (context, work) = (self.event_context(id)?, self.event_work(id)?);
        self.forbid_during_capture()?;
        self.query(context, id.0, &work)
    }

    /// Success shows that both have happened, so it counts as a wait for them.
    pub fn elapsed_milliseconds(&mut self, start: EventId, end: EventId) -> Result<f32> {
        let share_context = self.event_context(start)? == self.event_context(end)?;
        require!(CUDA_ERROR_INVALID_HANDLE: share_context, "the events are of different contexts");
        let mut time_of = |id| {
            self.event_work(id)?;
            match &self.events.get(id)?.state {
                Recorded::After { time: Some(time), .. } => Ok(time.clone()),
                _ => Err(Refusal::misuse(
                    Code::CUDA_ERROR_INVALID_HANDLE,
                    "the event was never recorded, or keeps no time",
                )),
            }
        };
        let times = [time_of(start)?, time_of(end)?];
        self.query_event(start).and(self.query_event(end))?;
        let [Some(start), Some(end)] = times.map(|time| time.get().copied()) else {
            return Err(Refusal::expected(Code::CUDA_ERROR_NOT_READY));
        };
        Ok(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1000.0)
    }
}
