//! Launches a kernel's instrumented form in its place, or else the kernel itself.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use gpusan_core::fault::{Fault, Gap};
use gpusan_core::omission::Obstacle;
use gpusan_core::protocol::Event;
use gpusan_gpu::{LaunchRequest, Prepared};

use super::function::{CardFunction, Checkability};
use super::pending::{Deferred, MARKER_PERIOD};
use super::real::{self, get};
use super::submit::Forwarder;
use super::{Card, private};
use crate::abi::launch::KernelCall;
use crate::backend::ApiCall;
use crate::error::{Cause, Refusal, Result};
use crate::model::command::Command;
use crate::model::kernel::attribute;
use crate::model::launch::{KernelLaunch, LaunchAttribute, LaunchConfiguration};
use crate::model::order::{Position, StreamRef};
use crate::model::reporter::Reporter;
use crate::model::submit::{Timing, Work};
use crate::model::{CallSite, FunctionHandle};
use crate::os::threads;

/// Why the kernel itself is launched.
enum Uninstrumented {
    /// With a finding, if one is due.
    Unchecked(Option<Gap>),
    /// The driver will refuse it.
    Invalid(Refusal),
}

impl From<Refusal> for Uninstrumented {
    fn from(refusal: Refusal) -> Self {
        Self::Invalid(refusal)
    }
}

fn not_launched(name: &str, why: &str) -> Option<Gap> {
    Some(Gap::NotInstrumented(Obstacle::NotLaunched { kernel: name.into(), why: why.into() }))
}

/// Gives an instrumented kernel what the program has set for the original's clusters.
fn copy_cluster_attributes(original: FunctionHandle, instrumented: FunctionHandle) {
    // The first can only be read. One that cannot be copied shows when the launch is refused.
    for which in attribute::FIRST_OF_CLUSTERS + 1..=attribute::LAST_OF_CLUSTERS {
        let ask = |function| get(|out| real::cuFuncGetAttribute(out, which, function)).ok();
        if let Some(value) = ask(original).filter(|&value| Some(value) != ask(instrumented)) {
            _ = real::cuFuncSetAttribute(instrumented, which, value);
        }
    }
}

/// Tells the user what is being compiled, unless the result is dropped within a second.
fn announce_wait(reporter: &'static Reporter, kernel: &str) -> mpsc::Sender<()> {
    const PATIENCE: Duration = Duration::from_secs(1);
    let ((sender, receiver), kernel) = (mpsc::channel(), kernel.to_owned());
    // Without a thread the launch only waits in silence.
    _ = threads::spawn("notice", move || {
        if receiver.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            reporter.send(Event::Compiling(kernel));
        }
    });
    sender
}

impl CardFunction {
    /// Reads a launch's arguments, if its parameters are known.
    pub fn launch(&self, given: KernelCall) -> Result<Command> {
        let arguments = self.layout.as_ref().map(|layout| given.arguments.read(&self.name, layout));
        let (name, arguments) = (self.name.clone(), arguments.transpose()?.unwrap_or_default());
        let mut launch = KernelLaunch::new(given.function, name, given.configuration, arguments);
        launch.signature = given.signature;
        if let Checkability::Checked(checked) = &self.code {
            launch.configuration.complete_for(&checked.source);
            launch.describe(&checked.source);
        }
        Ok(Command::Kernel(Arc::new(launch)))
    }
}

impl Card {
    pub(super) fn launch(
        &self,
        given: KernelCall,
        stream: StreamRef,
        call: &ApiCall,
        by: &CallSite,
    ) -> Result {
        if self.reporter.is_dormant() {
            return self.launch_dormant(stream, call, by);
        }
        let mut forwarder = self.forwarder(Some(call));
        let Ok(function) = forwarder.function(given.function, stream.context) else {
            drop(forwarder);
            return self.launch_opaque(
                "a kernel of unknown origin ran unchecked".into(),
                stream,
                call,
                by,
            );
        };
        let command = function.launch(given)?;
        forwarder.submit(command, by, &Position::end_of(stream), Timing::Asynchronous).map(drop)
    }

    /// Runs a kernel or a graph as it is. Only its place in the order is kept, for later frees.
    pub(super) fn launch_dormant(
        &self,
        stream: StreamRef,
        call: &ApiCall,
        by: &CallSite,
    ) -> Result {
        call.forward()?;
        self.reporter.count_launch(false);
        let mut state = self.lock();
        // A viewer that came in between has not seen what this writes.
        if !self.reporter.is_dormant() {
            state.assume_all_written();
        }
        state.note_memory_wait(stream, by);
        Ok(())
    }

    /// Runs a kernel or a graph of which too little is known, with `what` as the warning.
    pub(super) fn launch_opaque(
        &self,
        what: String,
        stream: StreamRef,
        call: &ApiCall,
        by: &CallSite,
    ) -> Result {
        call.forward()?;
        self.reporter.count_launch(false);
        self.lock().note_opaque(what, Some(stream), by);
        Ok(())
    }
}

impl Forwarder<'_> {
    pub(super) fn start_kernel(
        &mut self,
        launch: &KernelLaunch,
        work: &Work,
        position: &Position,
    ) -> Result<Deferred> {
        let (stream, by) = (position.stream, &work.origin.call);
        if self.contexts.len() > 1 && !by.is_closed() {
            work.pointers
                .iter()
                .for_each(|pointer| self.share(pointer.address, Some(stream.context)));
        }
        // A graph's node may be the first to launch its kernel in this context.
        if let Checkability::Checked(checked) =
            &mut self.function(launch.function, stream.context)?.code
            && let Some(gap) = checked.warning.take()
        {
            self.host.report(Fault::Unchecked(gap), work.origin.clone());
        }
        let why = match self.launch_instrumented(launch, position) {
            Ok(deferred) => {
                self.reporter.count_launch(true);
                return Ok(deferred);
            }
            Err(why) => why,
        };
        let gap = match (self.perform(work, stream), why) {
            (Ok(()), Uninstrumented::Unchecked(gap)) => gap,
            (Ok(()), Uninstrumented::Invalid(_)) => {
                not_launched(&launch.name, "its sizes are beyond the known limits")
            }
            (Err(mut refusal), why) => {
                if let Uninstrumented::Invalid(Refusal { cause: Cause::Misuse(ours), .. }) = why
                    && let Cause::Driver { reason, .. } = &mut refusal.cause
                {
                    *reason = Some(ours);
                }
                return Err(self.host.refuse_launch(refusal, &work.pointers));
            }
        };
        self.reporter.count_launch(false);
        let function = self.function(launch.function, stream.context)?;
        let has_layout = function.layout.is_some();
        let first_warning = match &mut function.code {
            Checkability::Unchecked(warning) => warning.take(),
            Checkability::Checked(_) => None,
        };
        for gap in
            gap.into_iter().chain(first_warning.filter(|gap| self.warned.insert(gap.clone())))
        {
            self.host.report(Fault::Unchecked(gap), work.origin.clone());
        }
        let (checker, on) = (&mut self.context(stream.context)?.checker, stream.handle.into());
        let result = match has_layout {
            true => checker.assume_written(on, launch.arguments.buffer()),
            false => checker.assume_all_written(on),
        };
        self.tolerate(stream.context, result, by);
        Ok(Deferred::default())
    }

    /// Compiles without the lock, so what is looked up before that is looked up again.
    ///
    /// The driver loads code only once the running kernels have ended. So nothing compiles beside a
    /// kernel that may be waiting for it, and no such kernel starts while something compiles.
    fn launch_instrumented(
        &mut self,
        launch: &KernelLaunch,
        position: &Position,
    ) -> std::result::Result<Deferred, Uninstrumented> {
        let (stream, configuration, checks) =
            (position.stream, &launch.configuration, self.settings.checks);
        let LaunchConfiguration { grid, block, dynamic_shared_bytes, .. } = *configuration;
        let (views, mut notice) = (launch.views(), None);
        loop {
            let has_siblings = position.after.is_some() || self.host.order.has_several_streams();
            let may_be_unmapped = !self.host.allocations.mappings.is_empty();
            let record_touched = checks.race
                && (has_siblings
                    || may_be_unmapped
                    || self.host.may_overlap(launch)
                    || self.host.is_given_watched_memory(launch));
            let is_any_compiling = Arc::strong_count(&self.compilations) > 1;
            let context =
                self.context(stream.context).map_err(|_| Uninstrumented::Unchecked(None))?;
            let Some(CardFunction { handle, code: Checkability::Checked(checked), .. }) =
                context.functions.get_mut(&launch.function)
            else {
                return Err(Uninstrumented::Unchecked(None));
            };
            if is_any_compiling && checked.source.may_stall() {
                self.unlocked(|| std::thread::sleep(MARKER_PERIOD));
                continue;
            }
            // The driver would hold the launch to the instrumented kernel's limits, which differ.
            configuration.check_block(&checked.source, checked.registers)?;
            // A driver raises the limit to what a kernel is known to need, and leaves it there.
            let stack = &mut context.checker.limits.stack_bytes;
            *stack = (*stack).max(checked.stack_bytes.into()).next_multiple_of(16);
            if dynamic_shared_bytes > 0 {
                let limit = get(|out| {
                    real::cuFuncGetAttribute(out, attribute::DYNAMIC_SHARED_LIMIT, *handle)
                });
                configuration.check_shared(&launch.name, limit.unwrap_or(0) as u32)?;
            }
            let request = LaunchRequest {
                grid,
                block,
                dynamic_shared_bytes,
                parameters: launch.arguments.buffer(),
                views: &views,
                checks,
                stream: stream.handle.into(),
                record_touched,
                cooperative_registers: configuration.is_cooperative().then_some(checked.registers),
            };
            let unchecked = |why: &str| Uninstrumented::Unchecked(not_launched(&launch.name, why));
            match context.checker.prepare(&mut checked.instrumented, &request) {
                Ok(Prepared::Unchecked(gap)) => return Err(Uninstrumented::Unchecked(Some(gap))),
                Ok(Prepared::Checked { dispatch, running }) => {
                    // Its checks must not start while the last kernel's still update the shadows.
                    let mut attributes = configuration.attributes.clone();
                    attributes.retain(|own| own.id != LaunchAttribute::DEPENDENT);
                    let has_size =
                        attributes.iter().any(|own| own.id == LaunchAttribute::CLUSTER_DIMENSION);
                    if has_size || running.knows_of_clusters() {
                        copy_cluster_attributes(*handle, FunctionHandle(dispatch.code.0));
                    }
                    let own = &checked.source.parameters;
                    let extra = own.last().map_or(0, |last| last.bytes().end).next_multiple_of(8);
                    let starts = Vec::from_iter(own.iter().map(|it| it.offset).chain([extra]));
                    private::launch(stream.handle, &dispatch, &starts, &attributes)
                        .map_err(|status| unchecked(&status.description()))?;
                    let may_wait = record_touched && checked.source.may_stall();
                    return Ok(Deferred {
                        running: Some(running),
                        may_wait,
                        ..Deferred::default()
                    });
                }
                Err(compilation) => {
                    if !self.outlast_waiters(position) {
                        return Err(unchecked("a kernel in another stream may be waiting for it"));
                    }
                    notice.get_or_insert_with(|| announce_wait(self.reporter, &launch.name));
                    let _under_way = self.compilations.clone();
                    self.unlocked(|| compilation.run());
                }
            }
        }
    }

    /// Gives the kernels of other streams that may be waiting for memory to change some time to
    /// end, and says whether they have.
    fn outlast_waiters(&mut self, position: &Position) -> bool {
        const PATIENCE: Duration = Duration::from_secs(3);
        let (start, before) = (Instant::now(), self.host.order.before(position));
        while self.pending.has_waiter_beside(&before, position.stream.context) {
            if start.elapsed() > PATIENCE {
                return false;
            }
            self.unlocked(|| std::thread::sleep(MARKER_PERIOD));
            self.poll_markers();
        }
        true
    }
}
