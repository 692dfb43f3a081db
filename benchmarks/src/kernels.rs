//! Where a workload's kernels come from. Sources are embedded, so the program runs anywhere.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaModule};
use cudarc::nvrtc::{CompileOptions, Ptx, compile_ptx_with_opts, result, sys};

use crate::Result;

pub enum Kernels {
    /// A source for any architecture.
    Simple(&'static str),
    /// A source for sm_80 and later, which may include `primitives.cuh`.
    Realistic(&'static str),
    /// The workload calls a library, which loads its own kernels.
    Library,
}

impl Kernels {
    /// Compiles the source with NVRTC, unless a folder of cubins is given.
    pub fn load(
        &self,
        context: &Arc<CudaContext>,
        name: &str,
        cubins: Option<&Path>,
    ) -> Result<Option<Arc<CudaModule>>> {
        let file = format!("{name}.cu");
        let image = match (self, cubins) {
            (Self::Library, _) => return Ok(None),
            (_, Some(folder)) => Ptx::from_file(folder.join(format!("{name}.cubin"))),
            (Self::Simple(source), None) => {
                let options = CompileOptions { name: Some(file), ..Default::default() };
                compile_ptx_with_opts(source, options)?
            }
            (Self::Realistic(source), None) => compile_with_primitives(source, &file)?,
        };
        Ok(Some(context.load_module(image)?))
    }
}

/// cudarc's safe call cannot hand NVRTC a header from memory.
fn compile_with_primitives(source: &str, file: &str) -> Result<Ptx> {
    let (source, file) = (CString::new(source)?, CString::new(file)?);
    let header = CString::new(include_str!("../kernels/realistic/primitives.cuh"))?;
    let (headers, names) = ([header.as_ptr()], [c"primitives.cuh".as_ptr()]);
    let mut program = ptr::null_mut();
    // SAFETY: the strings outlive the program, which is destroyed after its last use. NVRTC ends its
    // PTX and its log with a zero.
    unsafe {
        let (source, file) = (source.as_ptr(), file.as_ptr());
        sys::nvrtcCreateProgram(&mut program, source, file, 1, headers.as_ptr(), names.as_ptr())
            .result()?;
        let compiled = result::compile_program(program, &["--gpu-architecture=compute_80"]).is_ok();
        let text =
            if compiled { result::get_ptx(program) } else { result::get_program_log(program) };
        result::destroy_program(program)?;
        let text = CStr::from_ptr(text?.as_ptr()).to_string_lossy().into_owned();
        if compiled { Ok(Ptx::from_src(text)) } else { Err(text.into()) }
    }
}
