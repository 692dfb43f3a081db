//! cuBLASLt's descriptors of matrices, products and preferences. Each is a list of numbered
//! attributes, which take any value until a product is asked for.
//!
//! A descriptor may also lie in the program's own memory, which is free to copy or drop it. Then
//! those bytes hold a mark for its kind, and each attribute in turn.

use std::collections::BTreeMap;

use crate::abi::{In, Out};
use crate::api::cublas::Cublas;
use crate::api::sessions::Sessions;
use crate::error::{Code, Refusal, Result, require};
use crate::os::mapping;

/// The numbers of `cublasLtMatrixLayoutAttribute_t`.
pub mod layout {
    pub const TYPE: u32 = 0;
    pub const ORDER: u32 = 1;
    pub const ROWS: u32 = 2;
    pub const COLUMNS: u32 = 3;
    pub const LEADING: u32 = 4;
    pub const BATCH: u32 = 5;
    pub const STRIDE: u32 = 6;
    pub const BATCH_MODE: u32 = 8;
}

/// Those of `cublasLtMatmulDescAttributes_t`.
pub mod matmul {
    pub const COMPUTE_TYPE: u32 = 0;
    pub const SCALE_TYPE: u32 = 1;
    pub const POINTER_MODE: u32 = 2;
    pub const OPERATIONS: [u32; 3] = [3, 4, 5];
    pub const FILL_MODE: u32 = 6;
    pub const EPILOGUE: u32 = 7;
    pub const BIAS: u32 = 8;
    pub const BIAS_STRIDE: u32 = 10;
    pub const AUXILIARY: u32 = 11;
    pub const AUXILIARY_LEADING: u32 = 12;
    pub const AUXILIARY_STRIDE: u32 = 13;
    pub const SCALES: [u32; 4] = [17, 18, 19, 20];
    pub const LARGEST: u32 = 21;
    pub const AUXILIARY_TYPE: u32 = 22;
    pub const BIAS_TYPE: u32 = 26;
    pub const SCALE_MODES: [u32; 5] = [31, 32, 33, 34, 37];
}

/// Those of `cublasLtMatmulPreferenceAttributes_t`.
pub mod preference {
    pub const REDUCTION_SCHEMES: u32 = 3;
    pub const ALIGNMENTS: [u32; 4] = [5, 6, 7, 8];
    pub const IMPLEMENTATIONS: u32 = 12;
}

pub const WHOLE_MATRIX: u64 = 2;
pub const NO_TYPE: u64 = u32::MAX as u64;

/// An attribute that is not there is 0.
#[derive(Clone)]
pub struct LtAttributes(BTreeMap<u32, u64>);

impl LtAttributes {
    pub fn get(&self, attribute: u32) -> u64 {
        self.0.get(&attribute).copied().unwrap_or_default()
    }
}

/// The descriptors of one kind.
pub struct Descriptors {
    open: Sessions<LtAttributes>,
    /// The size of each attribute that exists.
    bytes_of: fn(u32) -> Option<usize>,
    mark: [u8; 8],
}

/// No attribute has a higher number.
const LAST_ATTRIBUTE: u32 = 63;

pub static LAYOUTS: Descriptors = Descriptors {
    open: Sessions::new("matrix layout"),
    mark: *b"gpusanLy",
    bytes_of: |attribute| match attribute {
        0 | 1 | 5 | 8 => Some(4),
        2..=4 | 6 | 7 => Some(8),
        _ => None,
    },
};

pub static MATMULS: Descriptors = Descriptors {
    open: Sessions::new("matmul descriptor"),
    mark: *b"gpusanMm",
    bytes_of: |attribute| match attribute {
        25 => Some(1),
        0..=7 | 15 | 16 | 22 | 26 | 31..=35 | 37 => Some(4),
        8 | 10..=14 | 17..=21 | 23 | 24 | 36 | 38 => Some(8),
        _ => None,
    },
};

pub static PREFERENCES: Descriptors = Descriptors {
    open: Sessions::new("matmul preference"),
    mark: *b"gpusanPf",
    bytes_of: |attribute| match attribute {
        0 | 3 | 5..=9 => Some(4),
        1 | 12 => Some(8),
        _ => None,
    },
};

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// A bad descriptor has another status than a bad handle.
fn as_invalid(refusal: Refusal) -> Refusal {
    refusal.with_code(Code::CUDA_ERROR_INVALID_VALUE)
}

impl Descriptors {
    pub fn get(&self, handle: u64) -> Result<LtAttributes> {
        self.open
            .get(handle)
            .or_else(|unknown| self.load(handle).ok_or_else(|| as_invalid(unknown)))
    }

    fn create(&self, out: Out<u64>, attributes: LtAttributes) -> Result {
        out.make(|| Ok(self.open.open(attributes)))
    }

    /// Each attribute with its size.
    fn fields(&self) -> impl Iterator<Item = (u32, usize)> {
        (0..=LAST_ATTRIBUTE).filter_map(|attribute| Some((attribute, (self.bytes_of)(attribute)?)))
    }

    /// The descriptor at an address, which may be wild.
    fn load(&self, address: u64) -> Option<LtAttributes> {
        let length = self.mark.len() + self.fields().map(|(_, size)| size).sum::<usize>();
        let bytes = mapping::read_bytes(address..address.checked_add(length as u64)?)?;
        let mut rest = bytes.strip_prefix(&self.mark)?;
        let take = |(attribute, size)| Some((attribute, number(rest.split_off(..size)?)));
        self.fields().map(take).collect::<Option<_>>().map(LtAttributes)
    }

    fn store(&self, place: Out<u8>, room: usize, attributes: &LtAttributes) -> Result {
        let bytes =
            |(attribute, size)| attributes.get(attribute).to_le_bytes().into_iter().take(size);
        let all = Vec::from_iter(self.mark.into_iter().chain(self.fields().flat_map(bytes)));
        require!(all.len() <= room, "{room} bytes are too few for the descriptor");
        place.set_all(all)
    }

    fn destroy(&self, handle: u64) -> Result {
        if handle == 0 { Ok(()) } else { self.open.forget(handle).map_err(as_invalid) }
    }

    /// `given` is `None` where the caller asks for the size.
    fn size(&self, attribute: u32, given: Option<usize>) -> Result<usize> {
        let unknown = || Refusal::invalid(format!("there is no attribute {attribute}"));
        let bytes = (self.bytes_of)(attribute).ok_or_else(unknown)?;
        let given = given.unwrap_or(bytes);
        require!(given == bytes, "attribute {attribute} has {bytes} bytes, not {given}");
        Ok(bytes)
    }

    fn set(&self, handle: Out<u8>, attribute: u32, from: In<u8>, bytes: usize) -> Result {
        let value = number(from.bytes(self.size(attribute, Some(bytes))?)?);
        let set = |it: &mut LtAttributes| _ = it.0.insert(attribute, value);
        self.open.change(handle.address(), set).or_else(|_| {
            let mut attributes = self.get(handle.address())?;
            set(&mut attributes);
            self.store(handle, usize::MAX, &attributes)
        })
    }

    fn show(
        &self,
        handle: u64,
        attribute: u32,
        to: Out<u8>,
        room: usize,
        size: Out<usize>,
    ) -> Result {
        let bytes = self.size(attribute, (room > 0).then_some(room))?;
        let value = self.get(handle)?.get(attribute).to_le_bytes();
        if room == 0 {
            return size.set(bytes);
        }
        to.set_all(value.into_iter().take(bytes))?;
        size.set_if_given(bytes)
    }
}

fn new_layout(data_type: u32, rows: u64, columns: u64, leading: u64) -> LtAttributes {
    use layout::*;
    LtAttributes(
        [
            (TYPE, data_type.into()),
            (ROWS, rows),
            (COLUMNS, columns),
            (LEADING, leading),
            (BATCH, 1),
        ]
        .into(),
    )
}

fn new_matmul(compute_type: u32, scale_type: u32) -> LtAttributes {
    use matmul::*;
    let given = [(COMPUTE_TYPE, compute_type.into()), (SCALE_TYPE, scale_type.into())];
    let defaults =
        [(FILL_MODE, WHOLE_MATRIX), (EPILOGUE, 1), (AUXILIARY_TYPE, NO_TYPE), (BIAS_TYPE, NO_TYPE)];
    LtAttributes(given.into_iter().chain(defaults).collect())
}

fn new_preference() -> LtAttributes {
    use preference::*;
    let allowed = [(REDUCTION_SCHEMES, 7), (IMPLEMENTATIONS, u64::MAX)];
    LtAttributes(ALIGNMENTS.map(|it| (it, 256)).into_iter().chain(allowed).collect())
}

entry_points! { Cublas, call;
    fn cublasLtMatrixLayoutCreate(out: Out<u64>, data_type: u32, rows: u64, columns: u64, leading: u64) {
        LAYOUTS.create(out, new_layout(data_type, rows, columns, leading))
    }

    fn cublasLtMatmulDescCreate(out: Out<u64>, compute_type: u32, scale_type: u32) {
        MATMULS.create(out, new_matmul(compute_type, scale_type))
    }

    fn cublasLtMatmulPreferenceCreate(out: Out<u64>) {
        PREFERENCES.create(out, new_preference())
    }

    fn cublasLtMatrixLayoutInit_internal(place: Out<u8>, room: usize, data_type: u32, rows: u64, columns: u64, leading: u64) {
        LAYOUTS.store(place, room, &new_layout(data_type, rows, columns, leading))
    }

    fn cublasLtMatmulDescInit_internal(place: Out<u8>, room: usize, compute_type: u32, scale_type: u32) {
        MATMULS.store(place, room, &new_matmul(compute_type, scale_type))
    }

    fn cublasLtMatmulPreferenceInit_internal(place: Out<u8>, room: usize) {
        PREFERENCES.store(place, room, &new_preference())
    }

    fn cublasLtMatrixLayoutDestroy(handle: u64) {
        LAYOUTS.destroy(handle)
    }

    fn cublasLtMatmulDescDestroy(handle: u64) {
        MATMULS.destroy(handle)
    }

    fn cublasLtMatmulPreferenceDestroy(handle: u64) {
        PREFERENCES.destroy(handle)
    }

    fn cublasLtMatrixLayoutSetAttribute(handle: Out<u8>, attribute: u32, from: In<u8>, bytes: usize) {
        LAYOUTS.set(handle, attribute, from, bytes)
    }

    fn cublasLtMatmulDescSetAttribute(handle: Out<u8>, attribute: u32, from: In<u8>, bytes: usize) {
        MATMULS.set(handle, attribute, from, bytes)
    }

    fn cublasLtMatmulPreferenceSetAttribute(handle: Out<u8>, attribute: u32, from: In<u8>, bytes: usize) {
        PREFERENCES.set(handle, attribute, from, bytes)
    }

    fn cublasLtMatrixLayoutGetAttribute(handle: u64, attribute: u32, to: Out<u8>, room: usize, size: Out<usize>) {
        LAYOUTS.show(handle, attribute, to, room, size)
    }

    fn cublasLtMatmulDescGetAttribute(handle: u64, attribute: u32, to: Out<u8>, room: usize, size: Out<usize>) {
        MATMULS.show(handle, attribute, to, room, size)
    }

    fn cublasLtMatmulPreferenceGetAttribute(handle: u64, attribute: u32, to: Out<u8>, room: usize, size: Out<usize>) {
        PREFERENCES.show(handle, attribute, to, room, size)
    }
}
