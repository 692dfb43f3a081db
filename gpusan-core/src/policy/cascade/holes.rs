//! The bytes of global memory that a fault may have left unwritten.

use std::collections::HashMap;

use super::{MOST_CAUSES, ObservationId, Span, Turn};
use crate::memory::AllocationId;

struct Hole {
    span: Span,
    cause: ObservationId,
    /// The operation that left it.
    since: Turn,
}

#[derive(Default)]
pub struct Holes(HashMap<AllocationId, Vec<Hole>>);

impl Holes {
    /// Per allocation. It bounds the cost of a program that faults in every launch.
    const MOST: usize = 16 * MOST_CAUSES;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, allocation: AllocationId) -> bool {
        self.0.contains_key(&allocation)
    }

    pub fn add(&mut self, since: Turn, span: &Span, cause: ObservationId) {
        let holes = self.0.entry(span.allocation).or_default();
        let is_known = holes.iter().any(|hole| hole.cause == cause && hole.span == *span);
        if !is_known && holes.len() < Self::MOST {
            holes.push(Hole { span: span.clone(), cause, since });
        }
    }

    /// An operation moved unwritten bytes from some of `sources` into `targets`.
    pub fn pass_on(&mut self, turn: Turn, sources: &[Span], targets: &[Span]) {
        let causes = sources.iter().flat_map(|source| self.causes_before(turn, source));
        for cause in Vec::from_iter(causes.take(MOST_CAUSES)) {
            targets.iter().for_each(|target| self.add(turn, target, cause));
        }
    }

    /// The faults of earlier operations that may have left some of these bytes unwritten.
    pub fn causes_before(&self, turn: Turn, span: &Span) -> impl Iterator<Item = ObservationId> {
        let holes = self.0.get(&span.allocation).into_iter().flatten();
        holes.filter(move |hole| hole.since < turn && hole.span.overlaps(span)).map(|it| it.cause)
    }

    pub fn forget(&mut self, allocation: AllocationId) {
        self.0.remove(&allocation);
    }
}
