//! cuBLASLt's descriptors of matrices, products and preferences. Each is a list of numbered
//! attributes, which take any value until a product is asked for.

use std::collections::BTreeMap;

use crate::abi::{In, Out};
use crate::api::cublas::Cublas;
use crate::api::sessions::Sessions;
use crate::error::{Code, Refusal, Result, require};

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
}

pub static LAYOUTS: Descriptors = Descriptors {
    open: Sessions::new("matrix layout"),
    bytes_of: |attribute| match attribute {
        0 | 1 | 5 | 8 => Some(4),
        2..=4 | 6 | 7 => Some(8),
        _ => None,
    },
};

pub static MATMULS: Descriptors = Descriptors {
    open: Sessions::new("matmul descriptor"),
    bytes_of: |attribute| match attribute {
        25 => Some(1),
        0..=7 | 15 | 16 | 22 | 26 | 31..=35 | 37 => Some(4),
        8 | 10..=14 | 17..=21 | 23 | 24 | 36 | 38 => Some(8),
        _ => None,
    },
};

pub static PREFERENCES: Descriptors = Descriptors {
    open: Sessions::new("matmul preference"),
    bytes_of: |attribute| match attribute {
        0 | 3 | 5..=9 => Some(4),
        1 | 12 => Some(8),
        _ => None,
    },
};

/// A bad descriptor has another status than a bad handle.
fn as_invalid(refusal: Refusal) -> Refusal {
    refusal.with_code(Code::CUDA_ERROR_INVALID_VALUE)
}

impl Descriptors {
    pub fn get(&self, handle: u64) -> Result<LtAttributes> {
        self.open.get(handle).map_err(as_invalid)
    }

    fn create(&self, out: Out<u64>, values: impl IntoIterator<Item = (u32, u64)>) -> Result {
        out.make(|| Ok(self.open.open(LtAttributes(values.into_iter().collect()))))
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

    fn set(&self, handle: u64, attribute: u32, from: In<u8>, bytes: usize) -> Result {
        let mut value = [0; 8];
        value[..self.size(attribute, Some(bytes))?].copy_from_slice(from.bytes(bytes)?);
        let set = |it: &mut LtAttributes| _ = it.0.insert(attribute, u64::from_le_bytes(value));
        self.open.change(handle, set).map_err(as_invalid)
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

entry_points! { Cublas, call;
    fn cublasLtMatrixLayoutCreate(out: Out<u64>, data_type: u32, rows: u64, columns: u64, leading: u64) {
        use layout::*;
        LAYOUTS.create(out, [(TYPE, data_type.into()), (ROWS, rows), (COLUMNS, columns), (LEADING, leading), (BATCH, 1)])
    }

    fn cublasLtMatmulDescCreate(out: Out<u64>, compute_type: u32, scale_type: u32) {
        use matmul::*;
        let given = [(COMPUTE_TYPE, compute_type.into()), (SCALE_TYPE, scale_type.into())];
        let defaults = [(FILL_MODE, WHOLE_MATRIX), (EPILOGUE, 1), (AUXILIARY_TYPE, NO_TYPE), (BIAS_TYPE, NO_TYPE)];
        MATMULS.create(out, given.into_iter().chain(defaults))
    }

    fn cublasLtMatmulPreferenceCreate(out: Out<u64>) {
        use preference::*;
        let allowed = [(REDUCTION_SCHEMES, 7), (IMPLEMENTATIONS, u64::MAX)];
        PREFERENCES.create(out, ALIGNMENTS.map(|it| (it, 256)).into_iter().chain(allowed))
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

    fn cublasLtMatrixLayoutSetAttribute(handle: u64, attribute: u32, from: In<u8>, bytes: usize) {
        LAYOUTS.set(handle, attribute, from, bytes)
    }

    fn cublasLtMatmulDescSetAttribute(handle: u64, attribute: u32, from: In<u8>, bytes: usize) {
        MATMULS.set(handle, attribute, from, bytes)
    }

    fn cublasLtMatmulPreferenceSetAttribute(handle: u64, attribute: u32, from: In<u8>, bytes: usize) {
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
