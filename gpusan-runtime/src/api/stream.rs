//! Streams, events and the start and end of captures.

use super::call::{Call, Cuda};
use super::graph::edge_data;
use crate::abi::{In, Out};
use crate::backend::emulated::capture::CaptureMember;
use crate::error::{Refusal, Result, require};
use crate::model::command::{Command, HostFunction, StreamCallback};
use crate::model::graph::EdgeData;
use crate::model::transfer::{Comparison, StreamWord};
use crate::model::{ContextId, StreamId};
use crate::model::{EventId, GraphId, NodeId};

const EXTERNAL: u32 = 1;

/// What `cuStreamGetCaptureInfo` can give.
struct CaptureInfo {
    status: Out<u32>,
    id: Option<Out<GraphId>>,
    graph: Option<Out<GraphId>>,
    tails: Option<(Out<*const NodeId>, Out<usize>)>,
}

impl Call {
    fn create_stream(&self, out: Out<StreamId>, flags: u32, priority: i32) -> Result {
        let Some(card) = self.card() else {
            let mut driver = self.driver()?;
            return out.make(|| driver.create_stream(flags, priority));
        };
        self.forward()?;
        let (handle, is_closed) = (out.get()?, self.site().is_closed());
        let mut state = card.lock();
        state.forget_stream(handle);
        // It is known from now on, so that the first launch in another stream records what it touches.
        if is_closed { Ok(()) } else { state.stream(card, handle).map(drop) }
    }

    fn capture_info(&self, stream: StreamId, info: CaptureInfo) -> Result {
        let (mut driver, stream) = self.stream(stream)?;
        let Some((member, is_valid)) = driver.capture_status(stream)? else {
            return info.status.set(0);
        };
        if let Some((nodes, count)) = info.tails {
            nodes.set_if_given(member.tails.as_ptr())?;
            count.set_if_given(member.tails.len())?;
        }
        info.id.into_iter().chain(info.graph).try_for_each(|out| out.set_if_given(member.graph))?;
        info.status.set(if is_valid { 1 } else { 2 })
    }

    fn update_tails(
        &self,
        stream: StreamId,
        (nodes, edges): (In<NodeId>, In<EdgeData>),
        count: usize,
        flags: u32,
    ) -> Result {
        let (mut driver, stream) = self.stream(stream)?;
        require!(flags <= 1, "{flags:#x} is no valid set of flags");
        driver.update_capture_tails(stream, &tails(nodes, edges, count)?, flags == 1)
    }
}

fn tails(nodes: In<NodeId>, edges: In<EdgeData>, count: usize) -> Result<Vec<(NodeId, EdgeData)>> {
    Ok(nodes.all(count)?.into_iter().zip(edge_data(edges, count)?).collect())
}

fn wait(word: StreamWord, flags: u32) -> Result<Command> {
    let comparisons = [Comparison::AtLeast, Comparison::Equal, Comparison::And, Comparison::Nor];
    let comparison = comparisons
        .get(flags as usize)
        .ok_or_else(|| Refusal::invalid("there is no such comparison"))?;
    Ok(Command::Wait(word, *comparison))
}

fn write(word: StreamWord, flags: u32) -> Result<Command> {
    require!(flags <= 1, "{flags:#x} is no valid set of flags");
    Ok(Command::Write(word))
}

entry_points! { Cuda, call;
    fn cuStreamCreate, cudaStreamCreateWithFlags(out: Out<StreamId>, flags: u32) as Shared {
        call.create_stream(out, flags, 0)
    }

    fn cuStreamCreateWithPriority, cudaStreamCreateWithPriority(out: Out<StreamId>, flags: u32, priority: i32) as Shared {
        call.create_stream(out, flags, priority)
    }

    fn cuStreamDestroy_v2 | cuStreamDestroy, cudaStreamDestroy(stream: StreamId) {
        call.driver()?.destroy_stream(stream)
    } passthrough(card) {
        card.lock().forget_stream(stream);
        call.forward()
    }

    fn cuStreamSynchronize, cudaStreamSynchronize [_ptsz] (stream: StreamId) {
        let (mut driver, stream) = call.stream(stream)?;
        driver.synchronize_stream(stream)
    } passthrough(card) {
        card.wait_for_stream(call.explicit(stream), call)
    }

    fn cuStreamQuery, cudaStreamQuery [_ptsz] (stream: StreamId) {
        let (mut driver, stream) = call.stream(stream)?;
        driver.query_stream(stream)
    } passthrough(card) {
        card.query_stream(call.explicit(stream), call)
    }

    fn cuStreamGetFlags, cudaStreamGetFlags [_ptsz] (stream: StreamId, out: Out<u32>) {
        let (mut driver, stream) = call.stream(stream)?;
        out.set(driver.stream_state(stream).flags())
    }

    fn cuStreamGetPriority, cudaStreamGetPriority [_ptsz] (stream: StreamId, out: Out<i32>) {
        let (mut driver, stream) = call.stream(stream)?;
        out.set(driver.stream_state(stream).priority)
    }

    fn cuStreamGetId, cudaStreamGetId [_ptsz] (stream: StreamId, out: Out<StreamId>) {
        out.set(call.stream(stream)?.1.id)
    }

    fn cuStreamGetDevice, cudaStreamGetDevice [_ptsz] (stream: StreamId, out: Out<i32>) {
        let (driver, stream) = call.stream(stream)?;
        out.set(driver.device_of(stream.context) as i32)
    }

    fn cuStreamGetCtx [_ptsz] (stream: StreamId, out: Out<ContextId>) {
        out.set(call.stream(stream)?.1.context)
    }

    fn cuStreamGetCtx_v2 [_ptsz] (stream: StreamId, out: Out<ContextId>, green: Out<usize>) {
        out.set(call.stream(stream)?.1.context)?;
        green.set_if_given(0)
    }

    fn cuStreamWaitEvent, cudaStreamWaitEvent [_ptsz] (stream: StreamId, event: EventId, flags: u32) {
        let (mut driver, stream) = call.stream(stream)?;
        require!(flags <= EXTERNAL, "{flags:#x} is no valid set of flags");
        driver.wait_for_event(stream, event, flags == EXTERNAL)
    } passthrough(card) {
        card.submit_event(call.explicit(stream), Command::WaitEvent(event), call)
    }

    fn cuStreamAddCallback, cudaStreamAddCallback [_ptsz] (handle: StreamId, callback: Option<StreamCallback>, data: usize, flags: u32) as Shared {
        let callback = callback.filter(|_| flags == 0);
        let callback = callback.ok_or_else(|| Refusal::invalid("the callback is null, or the flags are not 0"));
        call.submit(handle, callback.map(|callback| Command::Host(HostFunction::Callback(callback, handle, data))))
    }

    fn cuStreamWaitValue32_v2 | cuStreamWaitValue32 [_ptsz] (stream: StreamId, address: u64, value: u32, flags: u32) {
        call.submit(stream, wait(StreamWord { address, bytes: 4, value: value.into() }, flags))
    } passthrough(card) {
        card.forward_wait(call.explicit(stream), call)
    }

    fn cuStreamWaitValue64_v2 | cuStreamWaitValue64 [_ptsz] (stream: StreamId, address: u64, value: u64, flags: u32) {
        call.submit(stream, wait(StreamWord { address, bytes: 8, value }, flags))
    } passthrough(card) {
        card.forward_wait(call.explicit(stream), call)
    }

    fn cuStreamWriteValue32_v2 | cuStreamWriteValue32 [_ptsz] (stream: StreamId, address: u64, value: u32, flags: u32) as Shared {
        call.submit(stream, write(StreamWord { address, bytes: 4, value: value.into() }, flags))
    }

    fn cuStreamWriteValue64_v2 | cuStreamWriteValue64 [_ptsz] (stream: StreamId, address: u64, value: u64, flags: u32) as Shared {
        call.submit(stream, write(StreamWord { address, bytes: 8, value }, flags))
    }

    fn cuEventCreate, cudaEventCreateWithFlags(out: Out<EventId>, flags: u32) {
        let mut driver = call.driver()?;
        out.make(|| driver.create_event(flags))
    }

    fn cuEventDestroy_v2 | cuEventDestroy, cudaEventDestroy(event: EventId) {
        call.driver()?.destroy_event(event)
    } passthrough(card) {
        card.lock().set_event(event, None);
        call.forward()
    }

    fn cuEventRecord, cudaEventRecord [_ptsz] (event: EventId, stream: StreamId) {
        let (mut driver, stream) = call.stream(stream)?;
        driver.record_event(event, stream, false)
    } passthrough(card) {
        card.submit_event(call.explicit(stream), Command::RecordEvent(event), call)
    }

    fn cuEventRecordWithFlags, cudaEventRecordWithFlags [_ptsz] (event: EventId, stream: StreamId, flags: u32) {
        let (mut driver, stream) = call.stream(stream)?;
        require!(flags <= EXTERNAL, "{flags:#x} is no valid set of flags");
        driver.record_event(event, stream, flags == EXTERNAL)
    } passthrough(card) {
        card.submit_event(call.explicit(stream), Command::RecordEvent(event), call)
    }

    fn cuEventSynchronize, cudaEventSynchronize(event: EventId) {
        call.driver()?.synchronize_event(event)
    } passthrough(card) {
        let work = card.lock().event_work(event);
        card.wait(&work, || call.forward())
    }

    fn cuEventQuery, cudaEventQuery(event: EventId) {
        call.driver()?.query_event(event)
    } passthrough(card) {
        card.query_events(&[event], call)
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2, cudaEventElapsedTime, cudaEventElapsedTime_v2(out: Out<f32>, start: EventId, end: EventId) {
        let mut driver = call.driver()?;
        out.make(|| driver.elapsed_milliseconds(start, end))
    } passthrough(card) {
        card.query_events(&[start, end], call)
    }

    fn cuStreamBeginCapture_v2, cudaStreamBeginCapture [_ptsz] (stream: StreamId, mode: u32) {
        let (mut driver, stream) = call.stream(stream)?;
        driver.begin_capture(stream, mode, None)
    } passthrough(card) {
        call.forward().map(|()| card.lock().note_capture(call.explicit(stream), true))
    }

    fn cuStreamBeginCaptureToGraph, cudaStreamBeginCaptureToGraph [_ptsz] (stream: StreamId, graph: GraphId, nodes: In<NodeId>, edges: In<EdgeData>, count: usize, mode: u32) {
        let (mut driver, stream) = call.stream(stream)?;
        driver.begin_capture(stream, mode, Some(CaptureMember::new(graph, &tails(nodes, edges, count)?)))
    } passthrough(card) {
        call.forward().map(|()| card.lock().note_capture(call.explicit(stream), true))
    }

    fn cuStreamEndCapture, cudaStreamEndCapture [_ptsz] (stream: StreamId, out: Out<GraphId>) {
        let (mut driver, stream) = call.stream(stream)?;
        out.set_if_given(GraphId::default())?;
        out.set_if_given(driver.end_capture(stream)?)
    } passthrough(card) {
        let result = call.forward();
        card.lock().note_capture(call.explicit(stream), false);
        result
    }

    fn cuStreamIsCapturing, cudaStreamIsCapturing [_ptsz] (stream: StreamId, status: Out<u32>) {
        call.capture_info(stream, CaptureInfo { status, id: None, graph: None, tails: None })
    }

    fn cuStreamGetCaptureInfo, cudaStreamGetCaptureInfo [_ptsz] (stream: StreamId, status: Out<u32>, id: Out<GraphId>) {
        call.capture_info(stream, CaptureInfo { status, id: Some(id), graph: None, tails: None })
    }

    fn cuStreamGetCaptureInfo_v2, cudaStreamGetCaptureInfo_v2 [_ptsz] (
        stream: StreamId, status: Out<u32>, id: Out<GraphId>, graph: Out<GraphId>,
        nodes: Out<*const NodeId>, count: Out<usize>,
    ) {
        call.capture_info(stream, CaptureInfo { status, id: Some(id), graph: Some(graph), tails: Some((nodes, count)) })
    }

    fn cuStreamGetCaptureInfo_v3, cudaStreamGetCaptureInfo_v3 [_ptsz] (
        stream: StreamId, status: Out<u32>, id: Out<GraphId>, graph: Out<GraphId>,
        nodes: Out<*const NodeId>, edges: Out<usize>, count: Out<usize>,
    ) {
        edges.set_if_given(0)?;
        call.capture_info(stream, CaptureInfo { status, id: Some(id), graph: Some(graph), tails: Some((nodes, count)) })
    }

    fn cuStreamUpdateCaptureDependencies, cudaStreamUpdateCaptureDependencies [_ptsz] (stream: StreamId, nodes: In<NodeId>, count: usize, flags: u32) {
        call.update_tails(stream, (nodes, In::NULL), count, flags)
    }

    fn cuStreamUpdateCaptureDependencies_v2, cudaStreamUpdateCaptureDependencies_v2 [_ptsz] (stream: StreamId, nodes: In<NodeId>, edges: In<EdgeData>, count: usize, flags: u32) {
        call.update_tails(stream, (nodes, edges), count, flags)
    }

    fn cuThreadExchangeStreamCaptureMode, cudaThreadExchangeStreamCaptureMode(mode: Out<u32>) {
        mode.set(call.driver()?.exchange_capture_mode(mode.get()?)?)
    }
}
