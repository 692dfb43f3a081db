//! What is known of a kernel in one context, from its first launch on.

use std::ops::Range;
use std::sync::Arc;

use gpusan_core::fault::Gap;

use super::module::Named;
use super::private::enter;
use super::real::{self, get};
use super::{Result, State};
use crate::backend::emulated::function::{Kernel, attribute};
use crate::backend::emulated::{FunctionHandle, ModuleId};
use crate::error::Code;
use crate::model::ContextId;

/// Where each parameter lies.
type Layout = Arc<[Range<u64>]>;

pub struct Function {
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
    /// With the warning, until that is given. There is none for a kernel that the user left out.
    Unchecked(Option<Gap>),
}

pub struct Checked {
    pub source: Kernel,
    pub twin: gpusan_gpu::Kernel,
    /// The original's limit, which its use of registers may have lowered.
    pub most_threads: u32,
    pub registers: u32,
}

impl State {
    /// The kernel that a handle names.
    pub(super) fn function(
        &mut self,
        handle: FunctionHandle,
        context: ContextId,
    ) -> Result<&mut Function> {
        if !self.context(context)?.functions.contains_key(&handle) {
            let function = self.describe(handle, context)?;
            self.context(context)?.functions.insert(handle, function);
        }
        Ok(self.context(context)?.functions.get_mut(&handle).expect("it was just added"))
    }

    /// Where a kernel's parameters lie, and its name.
    pub fn signature(
        &mut self,
        handle: FunctionHandle,
        context: ContextId,
    ) -> Option<(Arc<str>, Layout)> {
        let function = self.function(handle, context).ok()?;
        Some((function.name.clone(), function.layout.clone()?))
    }

    fn describe(&mut self, given: FunctionHandle, context: ContextId) -> Result<Function> {
        let _entered = enter(context)?;
        let Named { owner, name, is_library_kernel } = self.modules.name(given)?;
        let handle = if is_library_kernel {
            get(|out| real::cuKernelGetFunction(out, given))?
        } else {
            given
        };
        let unchecked = |gap| {
            let (name, layout) = (name.clone(), layout_from_driver(handle));
            Ok(Function { owner, handle, name, layout, code: Checkability::Unchecked(gap) })
        };
        let (image, arch) = (self.modules.image(owner), self.context(context)?.private.arch);
        let parsed = match image.as_deref().map_or(Ok(None), |image| image.parsed(arch)) {
            Ok(parsed) => parsed,
            Err(error) => {
                let what = format!("`{name}` ran unchecked, since its PTX cannot be read: {error}");
                return unchecked(Some(Gap::Partial { what }));
            }
        };
        let Some((code, id)) =
            parsed.and_then(|parsed| Some((&parsed.code, *parsed.kernels.get(&*name)?)))
        else {
            let library = image.as_ref().and_then(|image| image.library.as_deref());
            return unchecked(Some(Gap::NoPtx {
                name: library.unwrap_or(&name).to_owned(),
                ran: true,
            }));
        };
        let placement = self.place_variables(owner, code, context);
        let variables = placement.variables.as_slice().into();
        let source = Kernel::new(code.clone(), id, variables, &self.settings.kernels);
        let layout = Some(source.parameters.as_slice().into());
        if !source.is_checked {
            return Ok(Function {
                owner,
                handle,
                name,
                layout,
                code: Checkability::Unchecked(None),
            });
        }
        let ask = |which| get(|out| real::cuFuncGetAttribute(out, which, handle)).map(|n| n as u32);
        let (most_threads, registers) = (ask(attribute::MOST_THREADS)?, ask(attribute::REGISTERS)?);
        let twin = gpusan_gpu::Kernel::new(code.clone(), id, placement).with_registers(registers);
        let code =
            Checkability::Checked(Box::new(Checked { source, twin, most_threads, registers }));
        Ok(Function { owner, handle, name, layout, code })
    }
}

fn layout_from_driver(function: FunctionHandle) -> Option<Layout> {
    let mut layout = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        match real::cuFuncGetParamInfo(function, layout.len(), &mut offset, &mut size) {
            Ok(()) => layout.push(offset..offset + size),
            Err(status) => return status.is(Code::CUDA_ERROR_INVALID_VALUE).then(|| layout.into()),
        }
    }
}
