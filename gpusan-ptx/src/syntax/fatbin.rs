//! The images that a program hands to the driver: PTX text, cubins, and fatbins that hold both.
//!
//! ```text
//! fatbin  0 magic:u32  4 version:u16  6 header length:u16  8 length of the entries:u64
//! entry   0 kind:u16   4 header length:u32  8 padded length:u64  16 compressed length:u32
//!         28 architecture:u32  40 flags:u64  56 decompressed length:u64
//! ```

use std::borrow::Cow;
use std::ffi::CStr;
use std::io::Read;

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
    /// 80 for `sm_80`.
    pub architecture: u32,
    flags: u64,
    payload: &'a [u8],
    decompressed_length: usize,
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

    /// The PTX that suits a device of this architecture best, or `None` if there is no PTX.
    ///
    /// That is the newest that the device can run. Failing that it is the oldest of the rest, so
    /// that the caller can say which architecture it needs.
    pub fn ptx_for(&self, architecture: u32) -> Result<Option<Cow<'a, str>>> {
        let bytes = match self {
            CodeImage::Ptx(bytes) => Cow::Borrowed(*bytes),
            CodeImage::Cubin(_) => return Ok(None),
            CodeImage::Fatbin(entries) => {
                let ptx = entries.iter().filter(|entry| entry.kind == EntryKind::Ptx);
                let distance = |entry: &&FatbinEntry| {
                    (!entry.runs_on(architecture), entry.architecture.abs_diff(architecture))
                };
                let Some(best) = ptx.min_by_key(distance) else { return Ok(None) };
                best.contents()?
            }
        };
        Ok(Some(match bytes {
            Cow::Borrowed(bytes) => text(bytes),
            Cow::Owned(bytes) => text(&bytes).into_owned().into(),
        }))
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
        let architecture = field::<4>(header, 28)? as u32;
        Ok(FatbinEntry {
            kind,
            architecture,
            flags,
            payload,
            decompressed_length: field::<8>(header, 56)?,
        })
    }

    fn runs_on(&self, architecture: u32) -> bool {
        match self.flags & FLAG_EXACT_ARCHITECTURE {
            0 => self.architecture <= architecture,
            _ => self.architecture == architecture,
        }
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
    // No magic holds a NUL, so comparing byte by byte never passes the end of a short text.
    let starts_with = |magic: [u8; 4]| (0..4).all(|index| first(index + 1)[index] == magic[index]);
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

/// A cubin ends with its tables of sections and of segments.
fn elf_length(header: &[u8]) -> Result<usize> {
    let table_end = |offset, entry_size, count| {
        let size = field::<2>(header, entry_size)? * field::<2>(header, count)?;
        field::<8>(header, offset)?.checked_add(size).ok_or(ImageError::Truncated)
    };
    Ok(table_end(32, 54, 56)?.max(table_end(40, 58, 60)?).max(ELF_HEADER))
}
