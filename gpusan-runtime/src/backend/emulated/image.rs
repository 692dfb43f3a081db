//! From the image that a program loads to the PTX that a card would run, or to a card's refusal.

use std::path::Path;
use std::sync::Arc;

use gpusan_core::fault::{Fault, Gap};
use gpusan_core::protocol::Settings;
use gpusan_ptx::fatbin::{self, CodeImage, ImageError};
use gpusan_ptx::instruction::Space;
use gpusan_ptx::{Architecture, Outline, ParseError, ir};

use super::profile::CONSTANT_BYTES;
use crate::cubin::RecoveredPtx;
use crate::error::{Cause, Code, Refusal, Result};
use crate::ptxas::{Assembler, AssemblyFlags, NoAssembly, target_of};

/// How many of the errors of `ptxas` a finding quotes.
const MOST_QUOTED: usize = 3;

/// A module's PTX, as the engine and as `ptxas` read it.
pub struct ModuleCode {
    pub outline: Outline,
    pub assembler: Arc<Assembler>,
}

/// Reads images for the emulated device.
#[derive(Clone, Copy)]
pub struct ImageReader<'a> {
    pub settings: &'static Settings,
    /// What findings call the image.
    pub name: &'a str,
    /// Those of the call, which go before the image's own.
    pub flags: AssemblyFlags,
}

impl From<ImageError> for Refusal {
    fn from(error: ImageError) -> Self {
        Refusal::misuse(Code::CUDA_ERROR_INVALID_IMAGE, error.to_string())
    }
}

impl From<ParseError> for Refusal {
    fn from(error: ParseError) -> Self {
        Refusal::misuse(Code::CUDA_ERROR_INVALID_PTX, format!("the PTX is malformed: {error}"))
    }
}

impl ImageReader<'_> {
    /// # Safety
    ///
    /// `start` must point to a whole image that stays unchanged during the call.
    pub unsafe fn read_at(self, start: *const u8) -> Result<ModuleCode> {
        // SAFETY: the caller vouches for it.
        let (image, parts) =
            unsafe { (fatbin::image_at(start)?, fatbin::linked_images_at(start)?) };
        if parts.is_empty() { self.read(image) } else { self.read_linked(&parts) }
    }

    /// Leaves out the parts that have no PTX for the device, as NVIDIA's runtime for kernels has none.
    fn read_linked(self, parts: &[&[u8]]) -> Result<ModuleCode> {
        let (mut modules, mut left_out) = (Vec::new(), None);
        let mut flags = AssemblyFlags { is_relocatable: true, ..self.flags };
        for part in parts {
            match (Self { flags, ..self }).read(part) {
                Ok(code) => {
                    flags = code.assembler.flags();
                    modules.push(code.outline.into_whole()?);
                }
                Err(refusal) if refusal.is(Code::CUDA_ERROR_NO_BINARY_FOR_GPU) => {
                    left_out.get_or_insert(refusal);
                }
                Err(refusal) => return Err(refusal),
            }
        }
        if let Some(refusal) = left_out.filter(|_| modules.is_empty()) {
            return Err(refusal);
        }
        let linked = gpusan_ptx::link(modules)
            .map_err(|error| Refusal::misuse(Code::CUDA_ERROR_INVALID_IMAGE, error.to_string()))?;
        let assembler = self.assembler(linked.to_string(), flags);
        Ok(ModuleCode { outline: linked.into(), assembler })
    }

    pub fn assembler(self, text: String, flags: AssemblyFlags) -> Arc<Assembler> {
        Arc::new(Assembler::new(self.settings, text, target_of(self.settings.arch), flags))
    }

    /// Takes the image's PTX, or else what its machine code was made from.
    fn choose(self, image: &CodeImage) -> Result<Arc<Assembler>> {
        let (device, unfit) = (self.settings.arch, Code::CUDA_ERROR_NO_BINARY_FOR_GPU);
        if let Some(ptx) = image.ptx_for(device)? {
            if let Some(needed) = ptx.architecture.filter(|own| !own.runs_on(device)) {
                return Err(for_another_device(unfit, "PTX", needed, device));
            }
            let own = AssemblyFlags::read(ptx.options).or(AssemblyFlags::carried_by(&ptx.text));
            return Ok(self.assembler(ptx.text.into_owned(), self.flags.or(own)));
        }
        let Some(cubin) = RecoveredPtx::of(image, device) else {
            let gap = Gap::NoPtx { name: self.name.to_owned(), ran: false };
            return Err(Refusal::fault(unfit, Fault::Unchecked(gap)));
        };
        if !cubin.runs_on(device) {
            let needed = Architecture { number: cubin.arch, ..Architecture::default() };
            return Err(for_another_device(unfit, "machine code", needed, device));
        }
        Ok(Arc::new(Assembler::of_cubin(self.settings, cubin)))
    }

    pub fn read(self, bytes: &[u8]) -> Result<ModuleCode> {
        let (device, assembler) = (self.settings.arch, self.choose(&CodeImage::read(bytes)?)?);
        let outline = match Outline::read(assembler.text()) {
            Ok(outline) => outline,
            Err(error) if !assembler.text().contains(".version") => {
                return Err(Refusal::from(error).with_code(Code::CUDA_ERROR_INVALID_IMAGE));
            }
            Err(error) => {
                return Err(match assembler.check() {
                    Ok(()) => Refusal::unsupported(format!("its PTX cannot be read, at {error}")),
                    Err(NoAssembly::Refused(log)) => refused_by_ptxas(log, None),
                    Err(NoAssembly::Unjudged(_)) => error.into(),
                });
            }
        };
        let code = ModuleCode { outline, assembler };
        let needed = code.outline.declarations().architecture();
        if !needed.runs_on(device) {
            let log = code.check().err().and_then(|refusal| refusal.log);
            return Err(Refusal {
                log,
                ..for_another_device(Code::CUDA_ERROR_INVALID_PTX, "PTX", needed, device)
            });
        }
        Ok(code)
    }
}

impl ModuleCode {
    /// Whether a card would load it. The first call may run `ptxas`.
    pub fn check(&self) -> Result {
        let bytes = constant_bytes(self.outline.declarations());
        match self.assembler.check() {
            Err(NoAssembly::Refused(log)) => {
                Err(refused_by_ptxas(log, gpusan_ptx::parse(self.assembler.text()).ok().as_ref()))
            }
            _ if bytes > CONSTANT_BYTES => Err(Refusal::misuse(
                Code::CUDA_ERROR_INVALID_PTX,
                format!(
                    "the module has {bytes} bytes of constants, and the limit is {CONSTANT_BYTES}"
                ),
            )),
            _ => Ok(()),
        }
    }
}

pub fn constant_bytes(code: &ir::Module) -> u64 {
    let constants = code.variables.values().filter(|variable| variable.space == Space::Const);
    constants.filter_map(|variable| variable.size).fold(0, u64::saturating_add)
}

/// Newer code needs only another `--arch`. Code that later devices cannot run is the program's fault.
fn for_another_device(code: Code, form: &str, needed: Architecture, device: u32) -> Refusal {
    if needed.number > device {
        let gap = Gap::NewerPtx { needed: needed.number, emulated: device };
        return Refusal::fault(code, Fault::Unchecked(gap));
    }
    let reason = format!(
        "the {form} is for {needed}, which does not run on sm_{device}; compile for that too, or pass \
         `--arch sm_{}`",
        needed.number
    );
    Refusal::misuse(code, reason)
}

/// With `code`, the errors name their lines in the source.
pub fn refused_by_ptxas(log: &str, code: Option<&ir::Module>) -> Refusal {
    let quote = |line: &str| {
        let (head, what) = line.split_once(" : ")?;
        let number =
            head.split_once(", line ").and_then(|(_, it)| it.split(';').next()?.parse().ok());
        let place = number.map(|number| {
            let in_source = code.and_then(|code| source_line(code, number));
            format!(" ({})", in_source.unwrap_or_else(|| format!("line {number} of the PTX")))
        });
        Some(what.replace('\'', "`") + &place.unwrap_or_default())
    };
    let errors = log.lines().filter(|line| !line.ends_with("aborted due to errors"));
    let quoted = Vec::from_iter(errors.filter_map(quote).take(MOST_QUOTED)).join("; ");
    let target = code.map(|code| format!(" for {}", code.architecture())).unwrap_or_default();
    let cause = Cause::Misuse(format!("`ptxas` refuses the PTX{target}: {quoted}"));
    Refusal { log: Some(log.into()), ..Refusal::new(Code::CUDA_ERROR_INVALID_PTX, cause) }
}

/// The outermost line that an instruction was inlined into, since the inner ones are often NVIDIA's.
fn source_line(code: &ir::Module, ptx_line: u32) -> Option<String> {
    let mut instructions = code.functions.values().flat_map(ir::Function::instructions);
    let (_, instruction) = instructions.find(|(_, own)| own.ptx_line == ptx_line)?;
    let chain = std::iter::successors(instruction.location, |&id| code.locations[id].inlined_at);
    let outermost = &code.locations[chain.take(code.locations.len()).last()?];
    let file = Path::new(&code.files[outermost.file]).file_name()?;
    Some(format!("{}:{}", file.display(), outermost.line))
}
