//! Streams, events and captures.

use super::super::arguments::Out;
use crate::backend::emulated::EventId;
use crate::model::StreamId;

hooks! { hook;
    /// Known from the start, so that the first launch in another stream records what it touches.
    fn cuStreamCreate | cuStreamCreateWithPriority(out: Out<StreamId>) {
        hook.forward()?;
        let (handle, is_closed) = (out.get()?, hook.caller().is_closed());
        let mut state = hook.card.lock();
        state.forget_stream(handle);
        if is_closed { Ok(()) } else { state.stream(handle).map(drop) }
    }

    fn cuStreamDestroy | cuStreamDestroy_v2(stream: StreamId) {
        hook.card.lock().forget_stream(stream);
        hook.forward()
    }

    fn cuStreamSynchronize | cuStreamQuery(stream: StreamId) {
        hook.in_stream(stream, |stream| hook.card.wait_for_stream(stream, || hook.forward()))
    }

    fn cuStreamWaitEvent(stream: StreamId, event: EventId) {
        hook.in_stream(stream, |stream| hook.card.join(stream, event, || hook.forward()))
    }

    fn cuEventRecord | cuEventRecordWithFlags(event: EventId, stream: StreamId) {
        hook.in_stream(stream, |stream| hook.card.record(event, stream, || hook.forward()))
    }

    fn cuEventDestroy | cuEventDestroy_v2(event: EventId) {
        hook.card.lock().set_event(event, None);
        hook.forward()
    }

    fn cuEventSynchronize | cuEventQuery(event: EventId) {
        let work = hook.card.lock().event_work(event);
        hook.card.wait(&work, || hook.forward())
    }

    /// Success shows that both have happened, so it counts as a wait for them.
    fn cuEventElapsedTime | cuEventElapsedTime_v2(_out: usize, start: EventId, end: EventId) {
        let [mut work, later] = [start, end].map(|event| hook.card.lock().event_work(event));
        work.join(&later);
        hook.card.wait(&work, || hook.forward())
    }

    fn cuLaunchHostFunc | cuLaunchHostFunc_v2 | cuStreamAddCallback(stream: StreamId) {
        hook.submit(stream, |stream, by| hook.card.signal(None, stream, by, || hook.forward()))
    }

    fn cuStreamWriteValue32 | cuStreamWriteValue32_v2 | cuStreamWriteValue64 | cuStreamWriteValue64_v2(stream: StreamId, address: u64) {
        let word = Some((address, if hook.is_named("32") { 4 } else { 8 }));
        hook.submit(stream, |stream, by| hook.card.signal(word, stream, by, || hook.forward()))
    }

    fn cuStreamWaitValue32 | cuStreamWaitValue32_v2 | cuStreamWaitValue64 | cuStreamWaitValue64_v2
        | cuStreamBatchMemOp | cuStreamBatchMemOp_v2(stream: StreamId)
    {
        hook.submit(stream, |stream, by| hook.forward().map(|()| hook.card.note_memory_wait(stream, by)))
    }

    fn cuWaitExternalSemaphoresAsync(_semaphores: usize, _parameters: usize, _count: u32, stream: StreamId) {
        hook.submit(stream, |stream, by| hook.forward().map(|()| hook.card.note_memory_wait(stream, by)))
    }

    fn cuStreamBeginCapture | cuStreamBeginCapture_v2 | cuStreamBeginCaptureToGraph(stream: StreamId) {
        hook.forward().map(|()| hook.card.lock().note_capture(hook.call.explicit(stream), true))
    }

    fn cuStreamEndCapture(stream: StreamId) {
        let result = hook.forward();
        hook.card.lock().note_capture(hook.call.explicit(stream), false);
        result
    }
}
