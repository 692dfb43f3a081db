//! What a stream or a graph's node can be asked to do.

use std::ffi::c_void;
use std::sync::Arc;

use super::conditional::Conditional;
use super::graph::Plan;
use super::launch::KernelLaunch;
use super::routine::Routine;
use super::transfer::{Comparison, Copy, Fill, StreamWord};
use super::{EventId, StreamId};
use crate::error::{Code, Refusal, Result};

pub type HostFn = unsafe extern "C" fn(*mut c_void);
pub type StreamCallback = unsafe extern "C" fn(StreamId, Code, *mut c_void);

/// A function of the program, with the address that it is to be given.
#[derive(Clone, Copy)]
pub enum HostFunction {
    Plain(HostFn, usize),
    /// Unlike a plain one, it is also called after a failure.
    Callback(StreamCallback, StreamId, usize),
}

/// A request whose addresses are looked up each time that it is submitted.
#[derive(Clone)]
pub enum Command {
    Kernel(Arc<KernelLaunch>),
    Routine(Arc<dyn Routine>),
    Copy(Copy),
    Fill(Fill),
    Host(HostFunction),
    Write(StreamWord),
    Wait(StreamWord, Comparison),
    /// The point in a stream from which memory exists. A graph's has the same address in each launch.
    Allocate {
        address: u64,
        size: u64,
    },
    Free(u64),
    RecordEvent(EventId),
    WaitEvent(EventId),
    Graph(Arc<Plan>),
    Conditional(Conditional),
    Nothing,
}

impl Command {
    pub fn host_function(function: Option<HostFn>, data: usize) -> Result<Self> {
        let function = function.ok_or_else(|| Refusal::invalid("the host function is null"))?;
        Ok(Self::Host(HostFunction::Plain(function, data)))
    }

    /// Whether it is a copy or memset of no bytes, or a free of null, which a stream ignores.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Copy(Copy { extent, .. }) | Self::Fill(Fill { extent, .. }) => {
                extent.bytes() == 0
            }
            other => matches!(other, Self::Free(0)),
        }
    }

    /// The addresses that a copy, memset or memory operation names.
    pub fn addresses(&self) -> impl Iterator<Item = u64> + use<> {
        let (first, second) = match self {
            Self::Copy(copy) => (Some(copy.to.address), Some(copy.from.address)),
            Self::Fill(fill) => (Some(fill.to.address), None),
            Self::Write(word) | Self::Wait(word, _) => (Some(word.address), None),
            _ => (None, None),
        };
        first.into_iter().chain(second)
    }
}
