//! Stream capture: work becomes nodes of a graph, and events fork and join the captured streams.

use super::Driver;
use super::thread::own_tid;
use crate::abi::Description;
use crate::error::{Code, Refusal, Result, require};
use crate::model::command::Command;
use crate::model::graph::{EdgeData, Graph};
use crate::model::order::{StreamKind, StreamRef};
use crate::model::{CallSite, ContextId, GraphId, NodeId, StreamId};
use crate::os::threads::Tid;

/// Whose captures a thread's unsafe calls break.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum CaptureMode {
    #[default]
    Global,
    ThreadLocal,
    Relaxed,
}

impl CaptureMode {
    pub fn from_number(number: u32) -> Option<Self> {
        [Self::Global, Self::ThreadLocal, Self::Relaxed].get(number as usize).copied()
    }
}

/// A capture under way, which its graph names.
pub struct StreamCapture {
    graph: GraphId,
    origin: StreamId,
    context: ContextId,
    mode: CaptureMode,
    thread: Tid,
    is_invalid: bool,
}

/// A stream's or an event's place in a capture.
#[derive(Clone)]
pub struct CaptureMember {
    pub graph: GraphId,
    /// What the next node depends on.
    pub tails: Vec<NodeId>,
    /// For each of those, the data of its edge if that node is a kernel.
    edges: Vec<EdgeData>,
}

impl CaptureMember {
    pub fn new(graph: GraphId, tails: &[(NodeId, EdgeData)]) -> Self {
        let (tails, edges) = tails.iter().copied().unzip();
        Self { graph, tails, edges }
    }

    fn edges(&self) -> impl Iterator<Item = (NodeId, EdgeData)> {
        self.tails.iter().copied().zip(self.edges.iter().copied())
    }

    /// The same place, as a programmatic event stands for it.
    pub(super) fn loosened(self) -> Self {
        Self { edges: vec![EdgeData::PROGRAMMATIC; self.tails.len()], ..self }
    }
}

fn invalidated() -> Refusal {
    Refusal::misuse(
        Code::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
        "an earlier error ended the capture",
    )
}

impl Driver {
    pub fn is_captured(&self, stream: StreamId) -> bool {
        self.member(stream).is_some()
    }

    fn member(&self, stream: StreamId) -> Option<&CaptureMember> {
        self.streams.find(stream)?.capture.as_ref()
    }

    pub(super) fn capture_of(&self, graph: GraphId) -> Option<&StreamCapture> {
        self.captures.iter().find(|capture| capture.graph == graph)
    }

    pub fn is_capturing(&self, stream: StreamRef) -> bool {
        !self.captures.is_empty() && self.member(stream.id).is_some()
    }

    /// The stream's place in a capture, and whether that capture is still valid.
    pub fn capture_status(&mut self, stream: StreamRef) -> Result<Option<(&CaptureMember, bool)>> {
        if self.stream_state(stream).kind == StreamKind::Legacy {
            let is_clear = self.blocking_captures(stream.context).is_empty();
            require!(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT: is_clear, "a blocking stream is being captured");
        }
        let member = self.member(stream.id);
        Ok(member.and_then(|member| Some((member, !self.capture_of(member.graph)?.is_invalid))))
    }

    /// `into` is a graph to add to, with the nodes to depend on.
    pub fn begin_capture(
        &mut self,
        stream: StreamRef,
        mode: u32,
        into: Option<CaptureMember>,
    ) -> Result {
        let mode = CaptureMode::from_number(mode)
            .ok_or_else(|| Refusal::invalid("no such capture mode"))?;
        let is_legacy = self.stream_state(stream).kind == StreamKind::Legacy;
        require!(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: !is_legacy, "the legacy default stream cannot be captured");
        require!(CUDA_ERROR_ILLEGAL_STATE: !self.is_capturing(stream), "the stream is already being captured");
        let member =
            into.unwrap_or_else(|| CaptureMember::new(self.graphs.add(Graph::default()), &[]));
        self.graph(member.graph)?.check_nodes(&member.tails)?;
        require!(CUDA_ERROR_ILLEGAL_STATE: self.capture_of(member.graph).is_none(), "the graph is already being captured into");
        let StreamRef { id: origin, context, .. } = stream;
        self.captures.push(StreamCapture {
            graph: member.graph,
            origin,
            context,
            mode,
            thread: own_tid(),
            is_invalid: false,
        });
        self.stream_state(stream).capture = Some(member);
        Ok(())
    }

    pub fn end_capture(&mut self, stream: StreamRef) -> Result<GraphId> {
        let own = self.member(stream.id).cloned();
        let Some((own, capture)) =
            own.and_then(|own| self.capture_of(own.graph).map(|capture| (own, capture)))
        else {
            return Err(Refusal::misuse(
                Code::CUDA_ERROR_ILLEGAL_STATE,
                "the stream is not being captured",
            ));
        };
        let graph = own.graph;
        if capture.origin != stream.id {
            let reason = "the capture began in another stream";
            return Err(self.invalidate(
                &[graph],
                Code::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                reason,
            ));
        }
        let is_own_thread = capture.mode == CaptureMode::Relaxed || capture.thread == own_tid();
        let is_invalid = capture.is_invalid;
        let tails = self.close_capture(graph);
        let is_joined =
            self.graphs.find(graph).is_some_and(|graph| graph.all_lead_to(&tails, &own.tails));
        let refusal = if !is_own_thread {
            Refusal::misuse(
                Code::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                "the capture began in another thread",
            )
        } else if is_invalid {
            invalidated()
        } else if !is_joined {
            let reason = "a stream was forked into the capture and not joined again";
            Refusal::misuse(Code::CUDA_ERROR_STREAM_CAPTURE_UNJOINED, reason)
        } else {
            return Ok(graph);
        };
        self.graphs.remove(graph).ok();
        Err(refusal)
    }

    /// Takes every stream out of the capture, and gives their last nodes.
    fn close_capture(&mut self, graph: GraphId) -> Vec<NodeId> {
        self.captures.retain(|capture| capture.graph != graph);
        let members =
            self.streams.handles_where(|s| s.capture.as_ref().is_some_and(|m| m.graph == graph));
        let tails =
            members.into_iter().filter_map(|id| self.streams.get_mut(id).ok()?.capture.take());
        tails.flat_map(|member| member.tails).collect()
    }

    pub(super) fn abandon_capture_from(&mut self, stream: StreamId) {
        if let Some(graph) = self.captures.iter().find(|c| c.origin == stream).map(|c| c.graph) {
            self.close_capture(graph);
            self.graphs.remove(graph).ok();
        }
    }

    /// The place of a stream whose capture is valid.
    pub(super) fn capture_point(&mut self, stream: StreamRef) -> Result<CaptureMember> {
        match self.capture_status(stream)? {
            Some((member, true)) => Ok(member.clone()),
            Some((_, false)) => Err(invalidated()),
            None => Err(Refusal::misuse(
                Code::CUDA_ERROR_ILLEGAL_STATE,
                "the stream is not being captured",
            )),
        }
    }

    pub(super) fn capture(
        &mut self,
        stream: StreamRef,
        command: Command,
        call: CallSite,
    ) -> Result {
        let point = self.capture_point(stream)?;
        let node = self.add_node(point.graph, &point.tails, Description::Command(command), call)?;
        let graph = self.graph(point.graph)?;
        for (from, data) in point.edges() {
            if graph.are_kernels([from, node]) {
                graph.describe_edge(from, node, data)?;
            }
        }
        let next = CaptureMember::new(point.graph, &[(node, EdgeData::default())]);
        self.stream_state(stream).capture = Some(next);
        Ok(())
    }

    /// Adds to the nodes that the stream's next node depends on, or replaces them.
    pub fn update_capture_tails(
        &mut self,
        stream: StreamRef,
        added: &[(NodeId, EdgeData)],
        replace: bool,
    ) -> Result {
        let member = self.capture_point(stream)?;
        let nodes = Vec::from_iter(added.iter().map(|edge| edge.0));
        self.graph(member.graph)?.check_nodes(&nodes)?;
        let old = Vec::from_iter(member.edges().filter(|_| !replace));
        let kept = old.iter().copied().filter(|edge| !nodes.contains(&edge.0));
        // A full dependency stays one.
        let firm = |&(node, data): &(NodeId, EdgeData)| {
            let full = (node, EdgeData::default());
            if old.contains(&full) { full } else { (node, data) }
        };
        let tails = Vec::from_iter(kept.chain(added.iter().map(firm)));
        self.stream_state(stream).capture = Some(CaptureMember::new(member.graph, &tails));
        Ok(())
    }

    /// A wait for an event that was recorded in a capture.
    pub(super) fn join_capture(&mut self, stream: StreamRef, point: CaptureMember) -> Result {
        require!(
            self.capture_of(point.graph).is_some(),
            "the event was last recorded in a capture that has ended"
        );
        if self.stream_state(stream).kind == StreamKind::Legacy {
            let reason = "the legacy default stream cannot join a capture";
            return Err(self.invalidate(
                &[point.graph],
                Code::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                reason,
            ));
        }
        let empty = CaptureMember::new(point.graph, &[]);
        let own = self.stream_state(stream).capture.get_or_insert(empty).graph;
        if own != point.graph {
            let reason = "the event belongs to another capture";
            return Err(self.invalidate(
                &[own, point.graph],
                Code::CUDA_ERROR_STREAM_CAPTURE_MERGE,
                reason,
            ));
        }
        self.update_capture_tails(stream, &Vec::from_iter(point.edges()), false)
    }

    fn invalidate(&mut self, graphs: &[GraphId], code: Code, reason: &str) -> Refusal {
        let broken = self.captures.iter_mut().filter(|capture| graphs.contains(&capture.graph));
        broken.for_each(|capture| capture.is_invalid = true);
        Refusal::misuse(code, reason)
    }

    fn refuse_if_any(&mut self, graphs: &[GraphId], code: Code, reason: &str) -> Result {
        if graphs.is_empty() { Ok(()) } else { Err(self.invalidate(graphs, code, reason)) }
    }

    fn captures_where(&self, chosen: impl Fn(&StreamCapture) -> bool) -> Vec<GraphId> {
        self.captures
            .iter()
            .filter(|capture| chosen(capture))
            .map(|capture| capture.graph)
            .collect()
    }

    fn blocking_captures(&self, context: ContextId) -> Vec<GraphId> {
        if self.captures.is_empty() {
            return Vec::new();
        }
        let blocking = self
            .streams
            .iter()
            .filter(|(_, s)| s.context == context && s.kind == StreamKind::Blocking);
        blocking.filter_map(|(_, stream)| Some(stream.capture.as_ref()?.graph)).collect()
    }

    pub(super) fn refuse_outside_event(&mut self, stream: StreamRef) -> Refusal {
        let own: Vec<_> = self.member(stream.id).map(|member| member.graph).into_iter().collect();
        let reason =
            "a captured stream cannot wait for an event that was recorded outside the capture";
        self.invalidate(&own, Code::CUDA_ERROR_STREAM_CAPTURE_ISOLATION, reason)
    }

    pub(super) fn refuse_captured_event(&mut self, graph: GraphId) -> Refusal {
        let reason = "the event was last recorded in a capture";
        if self.capture_of(graph).is_none() {
            return Refusal::invalid(reason);
        }
        self.invalidate(&[graph], Code::CUDA_ERROR_CAPTURED_EVENT, reason)
    }

    /// Work in the legacy stream would have to wait for the captured blocking streams.
    pub(super) fn check_implicit_capture(&mut self, stream: StreamRef) -> Result {
        if self.captures.is_empty() || self.stream_state(stream).kind != StreamKind::Legacy {
            return Ok(());
        }
        let reason = "the legacy default stream is used while a blocking stream is being captured";
        self.refuse_if_any(
            &self.blocking_captures(stream.context),
            Code::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
            reason,
        )
    }

    pub(super) fn forbid_waiting_for(&mut self, stream: StreamRef) -> Result {
        self.forbid_if_captured(stream)?;
        self.check_implicit_capture(stream)?;
        self.forbid_during_capture()
    }

    pub fn forbid_if_captured(&mut self, stream: StreamRef) -> Result {
        let own: Vec<_> = self.member(stream.id).map(|member| member.graph).into_iter().collect();
        self.refuse_if_any(
            &own,
            Code::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the stream is being captured",
        )
    }

    pub(super) fn forbid_captures_in(&mut self, context: ContextId) -> Result {
        let graphs = self.captures_where(|capture| capture.context == context);
        self.refuse_if_any(
            &graphs,
            Code::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "a stream of the context is being captured",
        )
    }

    /// For calls that a graph would not replay, such as `cuMemAlloc`.
    pub(super) fn forbid_during_capture(&mut self) -> Result {
        let (own_mode, tid) = (self.thread().capture_mode, own_tid());
        let graphs = self.captures_where(|capture| match (own_mode, capture.mode) {
            (CaptureMode::Relaxed, _) | (_, CaptureMode::Relaxed) => false,
            (CaptureMode::Global, CaptureMode::Global) => true,
            _ => capture.thread == tid,
        });
        self.refuse_if_any(
            &graphs,
            Code::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the call is not allowed while a stream is being captured",
        )
    }
}
