//! Conditional nodes of graphs.
//!
//! A condition is four bytes of device memory, whose address is its handle. Kernels store to it and
//! its node copies it to the host, so the checks of order and of unwritten memory apply to both.

use std::sync::Arc;

use super::GraphId;
use super::command::Command;
use super::graph::Plan;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConditionalKind {
    If,
    While,
    Switch,
}

#[derive(Clone)]
pub struct Conditional {
    pub handle: u64,
    /// What the condition is set to at each launch.
    pub default: Option<u32>,
    pub kind: ConditionalKind,
    /// The program goes on adding to these. It also holds the address of the list.
    pub graphs: Arc<[GraphId]>,
    /// The same as they were at instantiation. Empty before.
    pub bodies: Vec<Arc<Plan>>,
}

impl Conditional {
    /// What runs while the condition has this value.
    pub fn body(&self, value: u32) -> Option<&Arc<Plan>> {
        self.bodies.get(match self.kind {
            ConditionalKind::If | ConditionalKind::While => usize::from(value == 0),
            ConditionalKind::Switch => value as usize,
        })
    }
}

impl Plan {
    /// Its conditional nodes, with those in their bodies.
    pub fn conditionals(&self) -> Vec<&Conditional> {
        let mut all = Vec::new();
        for node in self.nodes() {
            if let Command::Conditional(own) = &node.command {
                all.push(own);
                all.extend(own.bodies.iter().flat_map(|body| body.conditionals()));
            }
        }
        all
    }
}
