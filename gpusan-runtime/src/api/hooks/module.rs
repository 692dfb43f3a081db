//! Modules, libraries and the linker. The driver gets the program's code as it is.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use gpusan_ptx::fatbin;

use super::super::arguments::{In, Out, Text};
use super::Hook;
use crate::backend::emulated::{FunctionHandle, LinkId, ModuleId};
use crate::backend::passthrough::{Result, current_context};

/// The numbers of `CUjitInputType`.
const CUBIN: u32 = 0;
const PTX: u32 = 1;
const FATBIN: u32 = 2;

/// A file that the driver has just read. If we cannot, its kernels are said to have no PTX.
fn contents(path: Text) -> Result<Vec<u8>> {
    Ok(std::fs::read(OsStr::from_bytes(path.c_str()?.to_bytes())).unwrap_or_default())
}

/// # Safety
///
/// The driver must have accepted the image, which must stay as it is for `'a`.
unsafe fn image_at<'a>(start: u64) -> &'a [u8] {
    // SAFETY: the image is whole, since the driver accepted it.
    unsafe { fatbin::image_at(start as *const u8) }.unwrap_or_default()
}

impl Hook<'_> {
    fn note_loaded(&self, out: Out<ModuleId>, image: &[u8]) -> Result {
        let by = self.caller();
        self.card.lock().note_loaded(out.get()?, image, self.is_named("Library"), &by);
        Ok(())
    }
}

hooks! { hook;
    fn cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary | cuLibraryLoadData(out: Out<ModuleId>, image: u64) {
        hook.forward()?;
        // SAFETY: the driver has accepted it, and the call is not over.
        hook.note_loaded(out, unsafe { image_at(image) })
    }

    fn cuModuleLoad | cuLibraryLoadFromFile(out: Out<ModuleId>, path: Text) {
        hook.forward()?;
        hook.note_loaded(out, &contents(path)?)
    }

    fn cuModuleUnload | cuLibraryUnload(module: ModuleId) {
        hook.card.unload(module, || hook.forward())
    }

    fn cuLibraryGetModule(out: Out<ModuleId>, library: ModuleId) {
        hook.forward()?;
        hook.card.lock().note_library_module(out.get()?, library);
        Ok(())
    }

    fn cuModuleGetFunction | cuLibraryGetKernel(out: Out<FunctionHandle>, module: ModuleId, name: Text) {
        hook.forward()?;
        hook.card.lock().note_function(out.get()?, module, &name.text()?, hook.is_named("Library"));
        Ok(())
    }

    fn cuKernelGetFunction(out: Out<FunctionHandle>, kernel: FunctionHandle) {
        hook.forward()?;
        hook.card.lock().note_instance(out.get()?, kernel);
        Ok(())
    }

    fn cuModuleGetGlobal_v2 | cuLibraryGetGlobal | cuLibraryGetManaged(_address: usize, _size: usize, module: ModuleId, name: Text) {
        hook.forward()?;
        if let Ok(context) = current_context() {
            hook.card.lock().place_variable(module, &name.text()?, context);
        }
        Ok(())
    }

    fn cuLinkAddData | cuLinkAddData_v2(link: LinkId, kind: u32, data: In<u8>, size: usize) {
        let bytes = data.bytes(size)?;
        // The cubins that our NVRTC gives out are PTX.
        let kind = if kind == CUBIN && matches!(fatbin::Image::read(bytes), Ok(fatbin::Image::Ptx(_))) { PTX } else { kind };
        hook.forward_with(&[(1, kind.into())])?;
        if matches!(kind, PTX | FATBIN) {
            hook.card.lock().note_link_input(link, bytes);
        }
        Ok(())
    }

    fn cuLinkAddFile | cuLinkAddFile_v2(link: LinkId, kind: u32, path: Text) {
        hook.forward()?;
        if matches!(kind, PTX | FATBIN) {
            hook.card.lock().note_link_input(link, &contents(path)?);
        }
        Ok(())
    }

    fn cuLinkComplete(link: LinkId, cubin: Out<u64>) {
        hook.forward()?;
        // SAFETY: the driver has made it, and keeps it as long as the link.
        hook.card.lock().note_link_end(link, Some(unsafe { image_at(cubin.get()?) }));
        Ok(())
    }

    fn cuLinkDestroy(link: LinkId) {
        hook.card.lock().note_link_end(link, None);
        hook.forward()
    }
}
