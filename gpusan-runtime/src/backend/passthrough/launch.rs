//! Launches a kernel's checked twin in its place, or else the kernel itself.

use std::ops::Range;
use std::sync::Arc;

use gpusan_core::fault::{Fault, Gap};
use gpusan_gpu::{Prepared, Request, Running};

use super::function::Checkability;
use super::pending::Work;
use super::real::{self, get};
use super::stream::Stream;
use super::{Caller, Card, Failure, Result, State, private};
use crate::backend::emulated::FunctionHandle;
use crate::backend::emulated::function::attribute;
use crate::backend::emulated::launch::{Attribute, Configuration, check_block, check_shared};
use crate::error::{self, Refusal};
use crate::model::{Origin, Shape};

#[derive(Clone)]
pub struct Launch {
    pub function: FunctionHandle,
    pub configuration: Configuration,
    pub attributes: Vec<Attribute>,
}

/// Gives the parameters of the kernel with this name, laid out like this.
pub type ReadParameters<'a> = &'a dyn Fn(&str, &[Range<u64>]) -> error::Result<Vec<u8>>;

/// Why the kernel itself is launched.
enum NoTwin {
    /// With a warning, if one is due.
    Unchecked(Option<Gap>),
    /// The driver will refuse it.
    Invalid(Refusal),
}

impl From<Refusal> for NoTwin {
    fn from(refusal: Refusal) -> Self {
        NoTwin::Invalid(refusal)
    }
}

fn not_launched(name: &str, why: &str) -> Gap {
    Gap::Partial {
        what: format!("`{name}` ran unchecked, since it cannot be launched with its checks: {why}"),
    }
}

impl State {
    /// The kernel's name, if its twin has yet to be loaded.
    fn new_twin(&self, handle: FunctionHandle, stream: Stream) -> Option<Arc<str>> {
        let function = self.contexts.get(&stream.context)?.functions.get(&handle)?;
        let is_new = matches!(&function.code, Checkability::Checked(own) if own.twin.is_new());
        is_new.then(|| function.name.clone())
    }

    /// Gives the launch, and whether the kernel may wait for memory to change.
    fn launch_twin(
        &mut self,
        launch: &Launch,
        parameters: &[u8],
        stream: Stream,
    ) -> std::result::Result<(Running, bool), NoTwin> {
        // Loading a twin waits for the kernels that are running, which may wait for this one.
        if let Some(name) = self.new_twin(launch.function, stream)
            && !self.outlast_waiters(stream)
        {
            let why = "a kernel in another stream may be waiting for it";
            return Err(NoTwin::Unchecked(Some(not_launched(&name, why))));
        }
        let checks = self.settings.checks;
        let record_touched = checks.race && self.host.order.has_several_streams();
        let context = self.context(stream.context).map_err(|_| NoTwin::Unchecked(None))?;
        let function =
            context.functions.get_mut(&launch.function).ok_or(NoTwin::Unchecked(None))?;
        let Checkability::Checked(checked) = &mut function.code else {
            return Err(NoTwin::Unchecked(None));
        };
        let Configuration { grid, block, dynamic_shared_bytes, is_cooperative } =
            launch.configuration;
        // The twin's limits are other than the original's.
        check_block(&checked.source, launch.configuration, checked.most_threads)?;
        if dynamic_shared_bytes > 0 {
            let limit = get(|out| {
                real::cuFuncGetAttribute(out, attribute::DYNAMIC_SHARED_LIMIT, function.handle)
            });
            check_shared(&function.name, dynamic_shared_bytes, limit.unwrap_or(0) as u32)?;
        }
        let request = Request {
            grid,
            block,
            dynamic_shared_bytes,
            parameters,
            checks,
            stream: stream.handle.into(),
            record_touched,
            cooperative_registers: is_cooperative.then_some(checked.registers),
        };
        let prepared = loop {
            match context.checker.prepare(&mut checked.twin, &request) {
                Ok(prepared) => break prepared,
                Err(compilation) => compilation.run(),
            }
        };
        match prepared {
            Prepared::Unchecked(gap) => Err(NoTwin::Unchecked(Some(gap))),
            Prepared::Checked { dispatch, running } => {
                private::launch(stream.handle, &dispatch, &launch.attributes).map_err(
                    |status| {
                        NoTwin::Unchecked(Some(not_launched(&function.name, &status.description())))
                    },
                )?;
                Ok((running, record_touched && checked.source.may_stall()))
            }
        }
    }

    /// Learns of the memory that a launch's parameters point into.
    fn recognise_pointers(&mut self, parameters: &[u8], stream: Stream, by: &Caller) {
        for &word in parameters.as_chunks().0 {
            let value = u64::from_le_bytes(word);
            self.recognise(value, Some(by));
            if self.contexts.len() > 1 {
                self.share(value, Some(stream.context));
            }
        }
    }

    fn note_unchecked(
        &mut self,
        function: FunctionHandle,
        parameters: Option<&[u8]>,
        stream: Stream,
        origin: &Origin,
        by: &Caller,
    ) -> Result {
        if let Checkability::Unchecked(warning) = &mut self.function(function, stream.context)?.code
            && let Some(gap) = warning.take()
            && self.warned.insert(gap.clone())
        {
            self.host.report(Fault::Unchecked(gap), origin.clone());
        }
        let (checker, on) = (&mut self.context(stream.context)?.checker, stream.handle.into());
        let result = match parameters {
            Some(parameters) => checker.assume_written(on, parameters),
            None => checker.assume_all_written(on),
        };
        self.tolerate(stream.context, result, by);
        Ok(())
    }
}

impl Card {
    /// Runs a kernel or a graph as it is. Only its place in the order is kept, for later frees.
    pub(super) fn launch_dormant(
        &self,
        stream: Stream,
        by: &Caller,
        original: impl FnOnce() -> Result,
    ) -> Result {
        original()?;
        self.reporter.count_launch(false);
        let mut state = self.lock();
        // A viewer that came in between has not seen what this writes.
        if !self.reporter.is_dormant() {
            state.assume_all_written();
        }
        state.issue(stream, by.origin(), Work { may_wait: true, ..Work::default() });
        Ok(())
    }

    /// `original` has the driver launch the kernel itself.
    pub fn launch(
        &self,
        launch: &Launch,
        read_parameters: ReadParameters,
        stream: Stream,
        by: &Caller,
        original: impl FnOnce() -> Result,
    ) -> Result {
        if self.reporter.is_dormant() {
            return self.launch_dormant(stream, by, original);
        }
        let mut state = self.lock();
        let Ok(function) = state.function(launch.function, stream.context) else {
            drop(state);
            original()?;
            self.lock().reporter.count_launch(false);
            self.note_opaque("a kernel of unknown origin ran unchecked".into(), Some(stream), by);
            return Ok(());
        };
        let Configuration { grid, block, .. } = launch.configuration;
        let name = function.name.clone();
        let parameters = function.layout.as_ref().map(|layout| read_parameters(&name, layout));
        let origin = Origin {
            call: by.site.clone(),
            kernel: Some(Shape { name: name.clone(), grid, block }),
        };
        let (parameters, twin) = match parameters {
            None => (None, Err(NoTwin::Unchecked(None))),
            Some(Err(refusal)) => return Err(refusal.into()),
            Some(Ok(parameters)) => {
                if !by.is_closed() {
                    state.recognise_pointers(&parameters, stream, by);
                    state.host.look_for_pools(&parameters);
                }
                let twin = state.launch_twin(launch, &parameters, stream);
                (Some(parameters), twin)
            }
        };
        let no_twin = match twin {
            Ok((running, may_wait)) => {
                state.reporter.count_launch(true);
                state.issue(
                    stream,
                    origin,
                    Work { running: Some(running), may_wait, ..Work::default() },
                );
                return Ok(());
            }
            Err(no_twin) => no_twin,
        };
        drop(state);
        let result = original().inspect_err(|_| {
            // What it would have written is not reported again as unwritten.
            let words = parameters.as_deref().unwrap_or_default().as_chunks().0;
            words.iter().for_each(|&word| self.lock().share(u64::from_le_bytes(word), None));
        });
        let gap = match (result, no_twin) {
            (Err(Failure::Driver(status, _)), NoTwin::Invalid(ours)) => {
                return Err(Failure::explained(status, ours));
            }
            (Err(failure), _) => return Err(failure),
            (Ok(()), NoTwin::Invalid(_)) => {
                Some(not_launched(&name, "its sizes are beyond the known limits"))
            }
            (Ok(()), NoTwin::Unchecked(gap)) => gap,
        };
        let mut state = self.lock();
        state.reporter.count_launch(false);
        if let Some(gap) = gap {
            state.host.report(Fault::Unchecked(gap), origin.clone());
        }
        state.note_unchecked(launch.function, parameters.as_deref(), stream, &origin, by)?;
        state.issue(stream, origin, Work::default());
        Ok(())
    }
}
