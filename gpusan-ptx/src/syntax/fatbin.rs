//! The images that a program hands to the driver: PTX text, cubins, and fatbins that hold both.
//!
//! ```text
//! fatbin  0 magic:u32  4 version:u16  6 header length:u16  8 length of the entries:u64
//! entry   0 kind:u16   4 header length:u32  8 padded length:u64  16 compressed length:u32
//!         20 offset of options:u32  28 architecture:u32  40 flags:u64  56 decompressed length:u64
//! options 0 offset of their text in the entry:u32  4 its length:u32
//! wrapper 0 magic:u32  4 version:u32  8 fatbin:pointer  16 linked images:pointer to pointers
//! ```

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ffi::CStr;
use std::io::Read;

use crate::syntax::architecture::{Architecture, Portability};
use crate::syntax::limits;

const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
/// The CUDA runtime's record that points to a fatbin.
const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();
const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
const FATBIN_HEADER: usize = 16;
const ENTRY_HEADER: usize = 64;
const ELF_HEADER: usize = 64;

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAG_EXACT_ARCHITECTURE: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;
/// The version of the wrapper that the device linker makes.
const LINKED: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("the image is cut short, or a length in it is wrong")]
    Truncated,
    #[error("an entry of the fatbin is larger than {} MiB", limits::TEXT_BYTES >> 20)]
    TooLarge,
    #[error("an entry of the fatbin does not decompress: {0}")]
    Compression(String),
}

type Result<T> = std::result::Result<T, ImageError>;

#[derive(Clone, Debug)]
pub enum CodeImage<'a> {
    /// Anything that is neither of the others; whether it is PTX is for the parser to say.
    Ptx(&'a [u8]),
    Cubin(&'a [u8]),
    Fatbin(Vec<FatbinEntry<'a>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Ptx,
    Cubin,
    /// Such as the IR for link-time optimisation.
    Other(u16),
}

#[derive(Clone, Copy, Debug)]
pub struct FatbinEntry<'a> {
    pub kind: EntryKind,
    pub architecture: Architecture,
    options: &'a str,
    flags: u64,
    payload: &'a [u8],
    decompressed_length: usize,
}

/// The PTX that was chosen from an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChosenPtx<'a> {
    pub text: Cow<'a, str>,
    /// What a fatbin says that it is for.
    pub architecture: Option<Architecture>,
    /// The flags for `ptxas` that a fatbin keeps with it.
    pub options: &'a str,
}

/// The little-endian number of `N` bytes at `offset`.
fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<usize> {
    let field = bytes.get(offset..).and_then(<[u8]>::first_chunk::<N>);
    let field = field.ok_or(ImageError::Truncated)?;
    Ok(field.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

impl<'a> CodeImage<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        if bytes.starts_with(&ELF_MAGIC) {
            return Ok(CodeImage::Cubin(bytes));
        }
        if !bytes.starts_with(&FATBIN_MAGIC) {
            return Ok(CodeImage::Ptx(bytes));
        }
        let extent = field::<2>(bytes, 6)?..fatbin_length(bytes)?;
        let mut rest = bytes.get(extent).ok_or(ImageError::Truncated)?;
        let mut entries = Vec::new();
        while !rest.is_empty() {
            entries.push(FatbinEntry::split_off(&mut rest)?);
        }
        Ok(CodeImage::Fatbin(entries))
    }

    /// The PTX of the code that a device would run, or `None` if there is no PTX.
    ///
    /// A card prefers machine code to newer PTX, and otherwise the newest and most specific PTX. If
    /// it can run none, this gives the nearest, so that the caller can say what that needs.
    pub fn ptx_for(&self, device: u32) -> Result<Option<ChosenPtx<'a>>> {
        let entries = match self {
            CodeImage::Ptx(bytes) => {
                return Ok(Some(ChosenPtx { text: text(bytes), architecture: None, options: "" }));
            }
            CodeImage::Cubin(_) => return Ok(None),
            CodeImage::Fatbin(entries) => entries,
        };
        let of_kind = |kind| entries.iter().filter(move |entry| entry.kind == kind);
        let machine_code = of_kind(EntryKind::Cubin).map(|entry| entry.architecture);
        let machine_code =
            machine_code.filter(|own| own.runs_on(device) && own.number / 10 == device / 10).max();
        let preference = |entry: &&FatbinEntry| {
            let own = entry.architecture;
            let is_passed_over = machine_code.is_some_and(|preferred| own > preferred);
            (own.runs_on(device), !is_passed_over, Reverse(own.number.abs_diff(device)), own)
        };
        let Some(best) = of_kind(EntryKind::Ptx).max_by_key(preference) else { return Ok(None) };
        let text = match best.contents()? {
            Cow::Borrowed(bytes) => text(bytes),
            Cow::Owned(bytes) => text(&bytes).into_owned().into(),
        };
        Ok(Some(ChosenPtx { text, architecture: Some(best.architecture), options: best.options }))
    }
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    let bytes = CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes);
    // The strict check is several times quicker.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

fn fatbin_length(header: &[u8]) -> Result<usize> {
    field::<2>(header, 6)?.checked_add(field::<8>(header, 8)?).ok_or(ImageError::Truncated)
}

impl<'a> FatbinEntry<'a> {
    fn split_off(rest: &mut &'a [u8]) -> Result<Self> {
        let header_length = field::<4>(rest, 4)?.max(ENTRY_HEADER);
        let (header, after) = rest.split_at_checked(header_length).ok_or(ImageError::Truncated)?;
        let padded = after.split_at_checked(field::<8>(header, 8)?).ok_or(ImageError::Truncated)?;
        let flags = field::<8>(header, 40)? as u64;
        let payload = match flags & (FLAG_LZ4 | FLAG_ZSTD) {
            0 => padded.0,
            _ => padded.0.get(..field::<4>(header, 16)?).ok_or(ImageError::Truncated)?,
        };
        let kind = match field::<2>(header, 0)? {
            1 => EntryKind::Ptx,
            2 => EntryKind::Cubin,
            other => EntryKind::Other(other as u16),
        };
        *rest = padded.1;
        let portability = match flags {
            _ if flags & FLAG_EXACT_ARCHITECTURE != 0 => Portability::Exact,
            _ if flags & FLAG_FAMILY != 0 => Portability::Family,
            _ => Portability::Later,
        };
        Ok(FatbinEntry {
            kind,
            architecture: Architecture { number: field::<4>(header, 28)? as u32, portability },
            options: options_in(header).unwrap_or_default(),
            flags,
            payload,
            decompressed_length: field::<8>(header, 56)?,
        })
    }

    /// Its bytes, decompressed.
    pub fn contents(&self) -> Result<Cow<'a, [u8]>> {
        if self.flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            return Ok(self.payload.into());
        }
        let length = self.decompressed_length;
        if length > limits::TEXT_BYTES {
            return Err(ImageError::TooLarge);
        }
        let bytes = match self.flags & FLAG_ZSTD {
            0 => lz4_flex::block::decompress(self.payload, length).map_err(compression)?,
            _ => {
                let decoder =
                    ruzstd::decoding::StreamingDecoder::new(self.payload).map_err(compression)?;
                let mut bytes = Vec::new();
                decoder.take(length as u64 + 1).read_to_end(&mut bytes).map_err(compression)?;
                bytes
            }
        };
        if bytes.len() == length { Ok(bytes.into()) } else { Err(ImageError::Truncated) }
    }
}

fn options_in(header: &[u8]) -> Option<&str> {
    let at = field::<4>(header, 20).ok().filter(|&at| at != 0)?;
    let (start, length) = (field::<4>(header, at).ok()?, field::<4>(header, at + 4).ok()?);
    str::from_utf8(header.get(start..start + length)?).ok()
}

fn compression(error: impl ToString) -> ImageError {
    ImageError::Compression(error.to_string())
}

/// The bytes of the image at `start`, for the driver calls that pass no length.
///
/// PTX comes without its NUL, and the CUDA runtime's wrapper gives the fatbin that it points to.
///
/// # Safety
///
/// `start` must point to a whole image (a NUL-terminated text, a cubin, a fatbin or a wrapper of
/// one) that stays unchanged for `'a`.
pub unsafe fn image_at<'a>(start: *const u8) -> Result<&'a [u8]> {
    // SAFETY: each call asks only for bytes that the image's own format says are there.
    let first = |length| unsafe { std::slice::from_raw_parts(start, length) };
    // SAFETY: it is an image.
    let starts_with = |magic| unsafe { has_magic(start, magic) };
    let length = if starts_with(WRAPPER_MAGIC) {
        // SAFETY: the wrapper's second word points to its fatbin.
        let fatbin = unsafe { start.add(8).cast::<*const u8>().read_unaligned() };
        if fatbin.is_null() || fatbin == start {
            return Err(ImageError::Truncated);
        }
        // SAFETY: the caller vouches for what the wrapper points to.
        return unsafe { image_at(fatbin) };
    } else if starts_with(FATBIN_MAGIC) {
        fatbin_length(first(FATBIN_HEADER))?
    } else if starts_with(ELF_MAGIC) {
        elf_length(first(ELF_HEADER))?
    } else {
        // SAFETY: anything else is a NUL-terminated text.
        unsafe { CStr::from_ptr(start.cast()) }.count_bytes()
    };
    if isize::try_from(length).is_ok() { Ok(first(length)) } else { Err(ImageError::Truncated) }
}

/// The images that the device linker was given, if `start` is its wrapper, and otherwise none.
///
/// What the linker makes holds no PTX, but its inputs do.
///
/// # Safety
///
/// As for [`image_at`], and for each of those images too.
pub unsafe fn linked_images_at<'a>(start: *const u8) -> Result<Vec<&'a [u8]>> {
    // SAFETY: a wrapper of this version points to a list of images that ends in a null.
    unsafe {
        if !has_magic(start, WRAPPER_MAGIC) || start.add(4).cast::<u32>().read_unaligned() != LINKED
        {
            return Ok(Vec::new());
        }
        let list = start.add(16).cast::<*const *const u8>().read_unaligned();
        let images = (0..).map_while(|index| (!list.is_null()).then(|| *list.add(index)));
        images.take_while(|image| !image.is_null()).map(|image| image_at(image)).collect()
    }
}

/// # Safety
///
/// `start` must point to an image.
unsafe fn has_magic(start: *const u8, magic: [u8; 4]) -> bool {
    // SAFETY: no magic holds a NUL, so comparing byte by byte never passes the end of a short text.
    (0..4).all(|index| unsafe { *start.add(index) } == magic[index])
}

/// A cubin ends with its tables of sections and of segments.
fn elf_length(header: &[u8]) -> Result<usize> {
    let table_end = |offset, entry_size, count| {
        let size = field::<2>(header, entry_size)? * field::<2>(header, count)?;
        field::<8>(header, offset)?.checked_add(size).ok_or(ImageError::Truncated)
    };
    Ok(table_end(32, 54, 56)?.max(table_end(40, 58, 60)?).max(ELF_HEADER))
}
