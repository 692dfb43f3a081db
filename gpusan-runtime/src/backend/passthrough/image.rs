//! The code that the program has given the driver, kept until one of its kernels is launched.

use std::sync::{Arc, OnceLock};

use gpusan_core::protocol::Settings;
use gpusan_ptx::fatbin::{ChosenPtx, CodeImage as Contents, ImageError};
use gpusan_ptx::ir::{self, FunctionId};
use rustc_hash::FxHashMap;

use crate::cubin::{self, RecoveredPtx};
use crate::model::CallSite;
use crate::ptxas::{Assembler, AssemblyFlags, target_of};

/// PTX, a fatbin or a cubin with line info. The driver's linker makes one module of several.
pub type LinkInput = Arc<[u8]>;

pub struct ParsedImage {
    pub code: Arc<ir::Module>,
    pub kernels: FxHashMap<String, FunctionId>,
}

pub struct KeptImage {
    inputs: Vec<LinkInput>,
    is_linked: bool,
    pub loaded: CallSite,
    parsed: OnceLock<Result<Option<ParsedImage>, String>>,
}

/// Whether the bytes are machine code alone.
pub fn is_cubin(bytes: &[u8]) -> bool {
    matches!(Contents::read(bytes), Ok(Contents::Cubin(_)))
}

/// What is worth keeping of an image: nothing, if it has no PTX.
pub fn input(bytes: &[u8]) -> Option<LinkInput> {
    let contents = Contents::read(bytes).ok()?;
    let has_ptx = match &contents {
        Contents::Ptx(_) => true,
        Contents::Cubin(_) => false,
        Contents::Fatbin(entries) => {
            entries.iter().any(|entry| entry.kind == gpusan_ptx::fatbin::EntryKind::Ptx)
        }
    };
    (has_ptx || cubin::has_ptx(&contents)).then(|| bytes.into())
}

/// The image's PTX, or else what its machine code was made from.
fn choose<'a>(contents: Contents<'a>, arch: u32) -> Result<Option<ChosenPtx<'a>>, ImageError> {
    Ok(contents.ptx_for(arch)?.or_else(|| {
        let cubin = RecoveredPtx::of(&contents, arch).filter(|cubin| cubin.runs_on(arch))?;
        Some(ChosenPtx { text: cubin.text.into(), architecture: None, options: "" })
    }))
}

impl KeptImage {
    pub fn new(inputs: Vec<LinkInput>, is_linked: bool, loaded: CallSite) -> Self {
        Self { inputs, is_linked, loaded, parsed: OnceLock::new() }
    }

    /// `None` if it has no PTX that a device of this architecture can run.
    pub fn parsed(&self, arch: u32) -> Result<Option<&ParsedImage>, &str> {
        let parsed = self.parsed.get_or_init(|| self.parse(arch));
        parsed.as_ref().map(Option::as_ref).map_err(String::as_str)
    }

    /// The code as the driver's compiler saw it, given what [`Self::parsed`] has made of it.
    pub fn assembler(
        &self,
        code: &ir::Module,
        arch: u32,
        settings: &'static Settings,
    ) -> Assembler {
        let mut texts = self.texts(arch).unwrap_or_default();
        let linked = AssemblyFlags { is_relocatable: self.is_linked, ..Default::default() };
        let flags = texts.iter().fold(linked, |all, own| all.or(AssemblyFlags::read(own.options)));
        let only = texts.pop().filter(|_| texts.is_empty());
        let text = only.map_or_else(|| code.to_string(), |ptx| ptx.text.into_owned());
        Assembler::new(settings, text, target_of(arch), flags)
    }

    fn texts(&self, arch: u32) -> Result<Vec<ChosenPtx<'_>>, String> {
        let mut texts = Vec::new();
        for input in &self.inputs {
            let chosen = Contents::read(input).and_then(|contents| choose(contents, arch));
            texts.extend(chosen.map_err(|error| error.to_string())?);
        }
        texts.retain(|ptx| ptx.architecture.is_none_or(|own| own.runs_on(arch)));
        Ok(texts)
    }

    fn parse(&self, arch: u32) -> Result<Option<ParsedImage>, String> {
        let parse =
            |ptx: ChosenPtx| gpusan_ptx::parse(&ptx.text).map_err(|error| error.to_string());
        let mut modules: Vec<_> =
            self.texts(arch)?.into_iter().map(parse).collect::<Result<_, _>>()?;
        modules.retain(|module| module.architecture().runs_on(arch));
        let code = match modules.len() {
            0 => return Ok(None),
            1 => modules.remove(0),
            _ => gpusan_ptx::link(modules).map_err(|error| error.to_string())?,
        };
        let defined =
            code.functions.iter().filter(|(_, found)| found.is_kernel && found.body.is_some());
        let kernels = defined.map(|(id, function)| (function.name.clone(), id)).collect();
        Ok(Some(ParsedImage { code: Arc::new(code), kernels }))
    }
}
