//! The two ways to carry out a program's work: [`emulated`] on the CPU, and [`passthrough`] to
//! NVIDIA's driver. A process has one of them, which owns its host checks.

pub mod emulated;
pub mod passthrough;

use std::time::Duration;

use gpusan_types::signature::KernelOutline;
use parking_lot::{MappedMutexGuard, Mutex};

use crate::abi::Description;
use crate::abi::raw::RawArguments;
use crate::error::{Code, Refusal, Result};
use crate::model::clock::Seq;
use crate::model::delegation;
use crate::model::leaks::ThreadRoots;
use crate::model::suballocations::MarkKind;
use crate::model::submit::Timing;
use crate::model::{
    CallSite, CallSites, FunctionHandle, GraphExecId, HostChecks, NodeId, StreamId,
};

pub trait Backend: Sync {
    /// Takes the back end's lock.
    fn host(&'static self) -> MappedMutexGuard<'static, HostChecks>;

    /// Gives a stream work, by way of [`crate::model::submit`], or adds that to its capture.
    ///
    /// `what` is an error if the call's arguments cannot be read, which a real driver may yet accept.
    fn submit(
        &'static self,
        stream: StreamId,
        timing: Timing,
        what: Result<Description>,
        call: &ApiCall,
    ) -> Result;

    /// `None` for a handle that names no kernel.
    fn outline(&'static self, function: FunctionHandle) -> Option<KernelOutline>;

    /// Changes what a node of an executable graph does.
    fn set_node(
        &'static self,
        within: GraphExecId,
        node: NodeId,
        what: Result<Description>,
        call: &ApiCall,
    ) -> Result;

    /// Makes some bytes of an allocation an object of their own.
    fn mark(&'static self, address: u64, bytes: u64, role: MarkKind, call: &ApiCall) -> Result;

    /// Ends what [`Backend::mark`] began.
    fn release(&'static self, address: u64, call: &ApiCall) -> Result;

    /// Turns a dormant process's checks on.
    fn wake(&'static self);

    /// Lets the queued work end and sends all that is pending. With roots, also checks for leaks.
    ///
    /// `patience` bounds the wait for work that waits in turn for the program.
    fn settle(&'static self, patience: Duration, leaks: Option<(Seq, ThreadRoots)>) -> Seq;

    /// Comes first at the process's exit.
    fn end_work(&'static self) {}
}

/// A call that the program is in.
#[derive(Clone, Copy)]
pub struct ApiCall {
    pub function: &'static str,
    /// An address in the entry point's frame.
    pub frame: usize,
    pub sites: &'static Mutex<CallSites>,
    /// Set on the passthrough: the real driver's function of this name, and its arguments.
    pub original: Option<(usize, RawArguments)>,
}

impl ApiCall {
    pub fn site(&self) -> CallSite {
        let own = self.sites.lock().capture(self.function, self.frame);
        delegation::complete(own)
    }

    /// Hands the call to the real driver as it came.
    pub fn forward(&self) -> Result {
        self.forward_with(&[])
    }

    /// The same with some of its arguments replaced, by position.
    pub fn forward_with(&self, changes: &[(usize, u64)]) -> Result {
        let missing = Refusal::expected(Code::CUDA_ERROR_NOT_SUPPORTED);
        let (function, mut arguments) = self.original.ok_or(missing)?;
        changes.iter().for_each(|&(position, value)| arguments.words[position] = value);
        // SAFETY: the function has this call's name, and arguments are replaced only by their like.
        match unsafe { arguments.pass_to(function) } {
            0 => Ok(()),
            number => Err(Refusal::by_driver(number)),
        }
    }
}
