//! Reads cubins. One that was built with line info holds the PTX that it was made from.
//!
//! That text is in a section of its own, or in one for each input of a link. A NUL ends each of its
//! lines, and those that held comments or debugging information are empty.

mod figures;
mod lines;
mod text;

use std::borrow::Cow;

use gpusan_ptx::fatbin::{CodeImage, EntryKind};
use gpusan_ptx::{Architecture, Portability, kernel_spans};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};
use rustc_hash::FxHashSet;

pub use self::figures::MachineFigures;

const TEXT_SECTION: &str = ".nv_debug_ptx_txt";

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// What a cubin says of its own making.
pub struct RecoveredPtx {
    /// With the lines of its source.
    pub text: String,
    /// That of the machine code, which may be later than the PTX's.
    pub arch: u32,
    pub figures: MachineFigures,
}

impl RecoveredPtx {
    /// From a cubin, or from the one in a fatbin that suits the device best. `None` unless it has
    /// the PTX of each of its kernels.
    pub fn of(image: &CodeImage, device: u32) -> Option<Self> {
        let bytes = cubin_for(image, device)?;
        let file = Elf::parse(&*bytes).ok()?;
        let places = lines::source_places(&file).unwrap_or_default();
        let mut texts = Vec::new();
        for section in file.sections().filter(|it| it.name().is_ok_and(is_text_section)) {
            texts.push(text::restore(section.data().ok()?, places.of(section.name().ok()?)));
        }
        let spans = texts.iter().flat_map(|text| kernel_spans(text));
        let defined = FxHashSet::from_iter(spans.map(|span| span.name));
        if texts.is_empty() || !kernels(&file).all(|name| defined.contains(name)) {
            return None;
        }
        let text = if texts.len() == 1 { texts.remove(0) } else { link(&texts)? };
        Some(Self { text, arch: arch(&file), figures: MachineFigures::read(&bytes)? })
    }

    pub fn runs_on(&self, device: u32) -> bool {
        runs_on(self.arch, device)
    }
}

/// Whether [`RecoveredPtx::of`] may find something, without doing its work.
pub fn has_ptx(image: &CodeImage) -> bool {
    let has_text = |file: Elf| file.sections().any(|it| it.name().is_ok_and(is_text_section));
    cubin_for(image, 0).is_some_and(|bytes| Elf::parse(&*bytes).is_ok_and(has_text))
}

fn is_text_section(name: &str) -> bool {
    name.starts_with(TEXT_SECTION)
}

/// Machine code runs on the later devices of its own family.
fn runs_on(number: u32, device: u32) -> bool {
    Architecture { number, portability: Portability::Family }.runs_on(device)
}

fn cubin_for<'a>(image: &CodeImage<'a>, device: u32) -> Option<Cow<'a, [u8]>> {
    match image {
        CodeImage::Ptx(_) => None,
        CodeImage::Cubin(bytes) => Some(Cow::Borrowed(bytes)),
        CodeImage::Fatbin(entries) => {
            let cubins = entries.iter().filter(|entry| entry.kind == EntryKind::Cubin);
            let best = cubins.max_by_key(|entry| {
                let own = entry.architecture;
                (own.runs_on(device) && runs_on(own.number, device), own)
            });
            best?.contents().ok()
        }
    }
}

fn link(texts: &[String]) -> Option<String> {
    let modules = texts.iter().map(|text| gpusan_ptx::parse(text).ok()).collect::<Option<_>>()?;
    Some(gpusan_ptx::link(modules).ok()?.to_string())
}

fn kernels<'a>(file: &Elf<'a>) -> impl Iterator<Item = &'a str> {
    const IS_KERNEL: u8 = 0x10;
    let defined = file.symbols().filter(|symbol| !symbol.is_undefined());
    let kernels = defined.filter(|symbol| symbol.elf_symbol().st_other.0 & IS_KERNEL != 0);
    kernels.filter_map(|symbol| symbol.name().ok())
}

/// Version 8 of NVIDIA's ABI moved it up by a byte.
fn arch(file: &Elf) -> u32 {
    let header = file.elf_header();
    let flags = header.e_flags.get(LittleEndian).0.to_le_bytes();
    flags[usize::from(header.e_ident.abi_version >= 8)].into()
}
