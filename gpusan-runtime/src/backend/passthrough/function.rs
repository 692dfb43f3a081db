//! What is known of a kernel in one context, from its first launch on.

use std::sync::Arc;

use gpusan_core::fault::Gap;
use gpusan_core::launch::{KernelParameter, ParameterType};
use gpusan_core::omission::Obstacle;
use gpusan_ptx::analysis::calls::{has_alloca, is_recursive};
use gpusan_types::signature::{KernelCode, KernelOutline};

use super::Card;
use super::context::current;
use super::module::Named;
use super::private::enter;
use super::real::{self, get};
use super::submit::Forwarder;
use crate::error::{Code, Result};
use crate::model::kernel::{KernelSource, attribute};
use crate::model::{ContextId, FunctionHandle, ModuleId};
use crate::ptxas::NoAssembly;

/// Where each parameter lies.
type Layout = Arc<[KernelParameter]>;

pub struct CardFunction {
    pub owner: ModuleId,
    /// In this context, even if the program launches a library's kernel.
    pub handle: FunctionHandle,
    pub name: Arc<str>,
    /// An old driver cannot tell it for code without PTX.
    pub layout: Option<Layout>,
    pub code: Checkability,
}

pub enum Checkability {
    Checked(Box<Checked>),
    /// With the finding, until that is given. There is none for a kernel that the user left out.
    Unchecked(Option<Gap>),
}

pub struct Checked {
    pub source: KernelSource,
    pub instrumented: gpusan_gpu::CheckedKernel,
    /// What the original needs.
    pub registers: u32,
    pub stack_bytes: u32,
    /// A warning about a recursion that cannot be held to the stack's limit, until that is given.
    pub warning: Option<Gap>,
}

impl Card {
    /// The kernels in a module's PTX.
    pub fn kernel_names(&self, module: ModuleId) -> Vec<String> {
        let mut state = self.lock();
        let image = state.modules.image(state.modules.owner(module));
        let arch = current().ok().and_then(|id| Some(state.context(id).ok()?.private.arch));
        drop(state);
        let parsed =
            image.as_deref().zip(arch).and_then(|(image, arch)| image.parsed(arch).ok()?);
        parsed.into_iter().flat_map(|it| it.kernels.keys().cloned()).collect()
    }

    /// Whether the kernel was loaded as the CUDA runtime loads its own.
    pub fn is_from_library(&self, function: FunctionHandle) -> bool {
        let modules = &self.lock().modules;
        let loaded = modules.name(function).ok().and_then(|named| modules.loaded.get(&named.owner));
        loaded.is_none_or(|loaded| loaded.context.is_none())
    }
}

impl Forwarder<'_> {
    /// The kernel that a handle names. The lock is let go while its PTX is first read.
    pub(super) fn function(
        &mut self,
        handle: FunctionHandle,
        context: ContextId,
    ) -> Result<&mut CardFunction> {
        if !self.context(context)?.functions.contains_key(&handle) {
            let function = self.describe(handle, context)?;
            self.context(context)?.functions.entry(handle).or_insert(function);
        }
        Ok(self.context(context)?.functions.get_mut(&handle).expect("it was just added"))
    }

    /// Unlike [`Self::function`], it places nothing on the device, and so may be asked in a capture.
    pub(super) fn outline(&mut self, function: FunctionHandle) -> Option<KernelOutline> {
        let Named { owner, name, .. } = self.modules.name(function).ok()?;
        let (image, arch) =
            (self.modules.image(owner), self.context(current().ok()?).ok()?.private.arch);
        let parsed = self.unlocked(|| image.as_deref()?.parsed(arch).ok()?);
        let ptx =
            parsed.and_then(|it| Some(KernelCode::Ptx(it.code.clone(), *it.kernels.get(&*name)?)));
        let sizes = || Some(layout_from_driver(function)?.iter().map(|own| own.size).collect());
        Some(KernelOutline { code: ptx.or_else(|| sizes().map(KernelCode::Machine))?, name })
    }

    fn describe(&mut self, given: FunctionHandle, context: ContextId) -> Result<CardFunction> {
        let _entered = enter(context)?;
        let Named { owner, name, is_library_kernel } = self.modules.name(given)?;
        let handle = if is_library_kernel {
            get(|out| real::cuKernelGetFunction(out, given))?
        } else {
            given
        };
        let unchecked = |gap| {
            let (name, layout) = (name.clone(), layout_from_driver(handle));
            Ok(CardFunction { owner, handle, name, layout, code: Checkability::Unchecked(gap) })
        };
        let (image, arch) = (self.modules.image(owner), self.context(context)?.private.arch);
        let parsed = match self
            .unlocked(|| image.as_deref().map_or(Ok(None), |image| image.parsed(arch)))
        {
            Ok(parsed) => parsed,
            Err(why) => {
                let obstacle = Obstacle::Unreadable { kernel: name.to_string(), why: why.into() };
                return unchecked(Some(Gap::NotInstrumented(obstacle)));
            }
        };
        let Some((code, id)) =
            parsed.and_then(|parsed| Some((&parsed.code, *parsed.kernels.get(&*name)?)))
        else {
            let library = image.as_ref().and_then(|image| image.loaded.library());
            return unchecked(Some(Gap::NoPtx {
                name: library.unwrap_or(&name).to_string(),
                ran: true,
            }));
        };
        let placement = self.place_variables(owner, code, context);
        let source = KernelSource::new(code.clone(), id, &self.settings.kernels);
        let layout = Some(source.parameters.clone());
        if !source.is_checked {
            let code = Checkability::Unchecked(None);
            return Ok(CardFunction { owner, handle, name, layout, code });
        }
        let ask = |which| get(|out| real::cuFuncGetAttribute(out, which, handle)).map(|n| n as u32);
        let (registers, stack_bytes) = (ask(attribute::REGISTERS)?, ask(attribute::LOCAL_BYTES)?);
        let mut instrumented =
            gpusan_gpu::CheckedKernel::new(code.clone(), id, placement).with_registers(registers);
        let (settings, mut warning) = (self.settings, None);
        // The instrumented kernel has no calls left, so only the original's frames can overflow.
        if let Some(image) =
            image.as_ref().filter(|_| is_recursive(code, id) || has_alloca(code, id))
        {
            match self.unlocked(|| image.assembler(code, arch, settings).resources(code, id)) {
                Ok(needs) => {
                    instrumented = instrumented.with_frames(needs.frames.unwrap_or_default())
                }
                Err(NoAssembly::Refused(log)) => {
                    warning = Some(Gap::NotAssembled { complaint: Some(log) })
                }
                Err(NoAssembly::Unjudged(complaint)) => {
                    warning = Some(Gap::NotAssembled { complaint })
                }
            }
        }
        let checked = Checked { source, instrumented, registers, stack_bytes, warning };
        let code = Checkability::Checked(Box::new(checked));
        Ok(CardFunction { owner, handle, name, layout, code })
    }
}

fn layout_from_driver(function: FunctionHandle) -> Option<Layout> {
    let mut layout = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        match real::cuFuncGetParamInfo(function, layout.len(), &mut offset, &mut size) {
            Ok(()) => {
                layout.push(KernelParameter { offset, size, declared: ParameterType::Opaque })
            }
            Err(status) => return status.is(Code::CUDA_ERROR_INVALID_VALUE).then(|| layout.into()),
        }
    }
}
