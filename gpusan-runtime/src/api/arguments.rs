//! Checks what a binding has said of a launch's arguments against the kernel's parameters.

use std::sync::Arc;

use gpusan_core::launch::{PassedArgument, PassedKind};
use gpusan_core::mismatch::{Misfit, Mismatch};
use gpusan_core::protocol::Usage;
use gpusan_ptx::ir::NOTE_PREFIX;
use gpusan_types::fit::{self, Given};
use gpusan_types::signature::{DeclaredParameter, KernelCode, KernelOutline, Signature};
use gpusan_types::{Form, LaunchType, rust};

use super::call::Call;
use crate::abi::described;
use crate::abi::launch::KernelCall;
use crate::error::{Code, Refusal, Result};
use crate::model::arguments::{Elements, TypedBuffer};
use crate::model::{CallOrigin, Shape};
use crate::os::modules;

/// An argument with its type looked up.
struct TypedArgument {
    passed: PassedArgument,
    /// Of the value, or of the buffer's elements.
    of: Arc<LaunchType>,
    /// The value of an integer or an address; else zero.
    bits: u128,
}

impl TypedArgument {
    fn given(&self) -> Given<'_> {
        match (self.passed.kind, &self.of.form) {
            (PassedKind::Value, Form::Pointer(pointee)) => {
                Given::Buffer(pointee.as_deref().filter(|_| self.bits != 0))
            }
            (PassedKind::Value, _) => Given::Value(&self.of, self.bits),
            _ => Given::Buffer(Some(&*self.of).filter(|_| self.passed.length > 0)),
        }
    }

    fn buffer(&self, declared: &DeclaredParameter) -> Option<TypedBuffer> {
        let Given::Buffer(Some(element)) = self.given() else { return None };
        let layout = fit::element_layout(element, declared.of.pointee());
        let elements = Elements { name: element.name.clone(), size: element.size, layout };
        let length =
            Some(self.passed.length as u64).filter(|_| self.passed.kind != PassedKind::Value);
        Some(TypedBuffer { address: self.bits as u64, length, elements })
    }
}

impl Call {
    /// Refuses a launch for which the driver would read past the arguments.
    pub(super) fn check_arguments(&self, launch: &mut KernelCall) -> Result {
        if self.runtime.reporter.is_dormant() {
            return Ok(());
        }
        let list = described::of(launch.arguments.each);
        // `<<<>>>` is checked by the C++ compiler. On a card it comes here, with a library's kernel.
        if list.as_ref().is_none_or(|list| list.each.is_none())
            && !self.card().is_some_and(|card| card.is_from_library(launch.function))
        {
            self.runtime.note(Usage::Untyped);
        }
        let Some(list) = list else { return Ok(()) };
        // The back end refuses a kernel that it does not know.
        let Some(kernel) = self.runtime.backend().outline(launch.function) else { return Ok(()) };
        let Some(signature) = self.runtime.types.signature(&kernel, || self.signature(&kernel))
        else {
            return Ok(());
        };
        launch.signature = Some(signature.clone());
        let each = list.each.iter().flat_map(|each| each.iter().enumerate());
        let typed = each.map(|(index, &passed)| self.typed(passed, launch, index));
        let typed = typed.collect::<Result<Vec<_>>>()?;

        let mismatches = mismatches(&typed, list.count, &signature);
        if mismatches.is_empty() || typed.len() == signature.parameters.len() {
            let buffers = typed.iter().zip(&signature.parameters);
            let buffers =
                Vec::from_iter(buffers.filter_map(|(own, declared)| own.buffer(declared)));
            self.runtime.backend().host().note_elements(buffers);
        }
        let Some(first) = mismatches.first() else { return Ok(()) };
        let refusal = first.is_refused.then(|| Refusal::expected(Code::CUDA_ERROR_INVALID_VALUE));
        let (grid, block) = (launch.configuration.grid, launch.configuration.block);
        let kernel = Some(Shape { name: kernel.name, grid, block });
        let origin = CallOrigin::new(self.site(), kernel);
        let addresses = Vec::from_iter(typed.iter().map(|own| own.bits as u64));
        self.runtime.backend().host().report_mismatches(mismatches, origin, &addresses);
        refusal.map_or(Ok(()), Err)
    }

    /// `None` for a kernel that the user has left out.
    fn signature(&self, kernel: &KernelOutline) -> Option<Signature> {
        let settings = self.runtime.settings;
        gpusan_core::pattern::selects_kernel(&settings.kernels, &kernel.name).then_some(())?;
        let notes = match &kernel.code {
            KernelCode::Ptx(module, _) => &module.notes[..],
            KernelCode::Machine(_) => &[],
        };
        let compiled = notes.iter().find_map(|it| self.runtime.nvrtc.signatures_of(it, settings));
        let compiled = compiled.iter().flat_map(|text| text.lines());
        let compiled = compiled.filter_map(|line| line.strip_prefix(NOTE_PREFIX));
        Some(Signature::of(kernel, notes.iter().map(|note| &**note).chain(compiled)))
    }

    fn typed(
        &self,
        passed: PassedArgument,
        launch: &KernelCall,
        index: usize,
    ) -> Result<TypedArgument> {
        let (of, mut bytes) =
            (self.runtime.types.of_rust(passed.element, modules::locate_code), [0; 16]);
        let is_integer = matches!(of.form, Form::Integer { .. } | Form::Pointer(_));
        if let Some(value) = bytes.get_mut(..passed.size())
            && (is_integer || passed.kind != PassedKind::Value)
        {
            value.copy_from_slice(launch.arguments.each.at(index).get()?.bytes(value.len())?);
        }
        Ok(TypedArgument { passed, of, bits: u128::from_le_bytes(bytes) })
    }
}

/// With a wrong number of arguments, no one can say which of them belongs to which parameter.
fn mismatches(typed: &[TypedArgument], given: usize, signature: &Signature) -> Vec<Mismatch> {
    let declared = &signature.parameters;
    let pairs = || typed.iter().zip(declared);
    let misfits = pairs().enumerate();
    let misfits = misfits
        .filter_map(|(at, (own, it))| Some((at, fit::misfit(own.given(), &it.of, it.handling)?)));
    let misfits = match given.cmp(&declared.len()) {
        std::cmp::Ordering::Less => vec![(given, Misfit::TooFew { given })],
        std::cmp::Ordering::Equal => misfits.collect(),
        // A surplus that is excused must not take the other arguments' faults with it.
        std::cmp::Ordering::Greater => {
            [(declared.len(), Misfit::TooMany { given })].into_iter().chain(misfits).collect()
        }
    };
    let describe = |(index, misfit)| Mismatch {
        misfit,
        index,
        passed: typed.iter().map(|own| rust::without_paths(own.passed.type_name)).collect(),
        declared: declared.iter().map(DeclaredParameter::spelling).collect(),
        declared_at: signature.place_of(index),
        is_refused: given < declared.len()
            || pairs().any(|(own, it)| fit::is_read_past(own.passed.size() as u64, &it.of)),
    };
    misfits.into_iter().map(describe).collect()
}
