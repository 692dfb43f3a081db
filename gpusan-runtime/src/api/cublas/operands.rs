//! Reads the arguments that cuBLAS's routines share, and queues their work.

use std::sync::Arc;

use super::kernels::Strictness;
use super::{BlasHandle, SESSIONS};
use crate::abi::In;
use crate::api::call::Call;
use crate::api::sessions::is_hidden_from_host;
use crate::error::{Refusal, Result, require};
use crate::model::command::Command;
use crate::model::routine::{Routine, WithWorkspace};
use crate::routines::element::RoutineElement;
use crate::routines::gemm::Gemm;
use crate::routines::operand::{BlasMatrix, Factor, Vector};
use crate::routines::reduction::BlasReduction;

/// The numbers of `cublasOperation_t`. For real numbers, the conjugate transpose is the transpose.
pub const AS_STORED: u32 = 0;
pub const TRANSPOSE: u32 = 1;
const CONJUGATE_TRANSPOSE: u32 = 2;
const CONJUGATE: u32 = 4;

/// The bytes with which a reduction is known to work.
const LEAST_WORKSPACE: u64 = 4096;

pub fn is_transpose(operation: u32) -> Result<bool> {
    require!(operation <= CONJUGATE_TRANSPOSE, "there is no operation {operation}");
    Ok(operation != AS_STORED)
}

pub fn opposite_of(operation: u32) -> Result<u32> {
    if operation == CONJUGATE {
        return Err(Refusal::unsupported("`CUBLAS_OP_CONJG`, whose result cuBLAS does not define"));
    }
    Ok(if is_transpose(operation)? { AS_STORED } else { TRANSPOSE })
}

/// From a `cudaDataType`.
pub fn numbered_element(number: u32) -> Result<RoutineElement> {
    match number {
        0 => Ok(RoutineElement::F32),
        1 => Ok(RoutineElement::F64),
        2 => Ok(RoutineElement::F16),
        3 => Ok(RoutineElement::I8),
        10 => Ok(RoutineElement::I32),
        14 => Ok(RoutineElement::Bf16),
        28 => Ok(RoutineElement::E4m3),
        29 => Ok(RoutineElement::E5m2),
        _ => Err(Refusal::unsupported(format!("the data type {number}"))),
    }
}

/// The `Ex` forms take vectors of one floating-point type, and compute in at least `f32`.
pub fn check_vector_types(stored: &[u32], computed: &[u32]) -> Result {
    let element = numbered_element(stored[0])?;
    let wide = if element == RoutineElement::F64 { element } else { RoutineElement::F32 };
    let are = |numbers: &[u32], wanted| {
        numbers.iter().all(|it| numbered_element(*it).is_ok_and(|it| it == wanted))
    };
    let is_float = element.bytes() > 1 && element != RoutineElement::I32;
    require!(CUDA_ERROR_NOT_SUPPORTED: is_float && are(stored, element), "the vectors and the result need one floating-point type");
    require!(CUDA_ERROR_NOT_SUPPORTED: are(computed, wide), "{element:?} vectors need {wide:?} for `alpha` and as the execution type");
    Ok(())
}

/// `None` if it has no elements, as a negative count also says.
pub fn vector(address: u64, element: RoutineElement, count: i32, step: i32) -> Option<Vector> {
    (count > 0).then_some(Vector { address, element, count: count as u64, step: step.into() })
}

/// For the routines of one vector, to which a step that is not positive leaves no elements.
pub fn sole_vector(address: u64, element: RoutineElement, count: i32, step: i32) -> Option<Vector> {
    vector(address, element, count, step).filter(|_| step > 0)
}

/// A matrix as a call gives it.
pub struct GivenOperand {
    pub address: u64,
    pub operation: u32,
    pub leading: i32,
    pub stride: i64,
    /// Set for a vector with a negative step.
    pub is_reversed: bool,
    /// Set for a single row or column whose leading dimension cuBLAS takes as it comes.
    pub is_vector: bool,
}

pub fn given(address: u64, operation: u32, leading: i32, stride: i64) -> GivenOperand {
    GivenOperand { address, operation, leading, stride, is_reversed: false, is_vector: false }
}

impl GivenOperand {
    /// `name` is its letter, and the sizes are those after its operation.
    pub fn check(
        &self,
        name: char,
        [rows, columns]: [i32; 2],
        element: RoutineElement,
    ) -> Result<BlasMatrix> {
        let GivenOperand { address, operation, leading, stride, is_reversed, is_vector } = *self;
        require!(rows.min(columns) >= 0, "a size is negative");
        let is_transposed = is_transpose(operation)?;
        let [stored_rows, stored_columns] =
            if is_transposed { [columns, rows] } else { [rows, columns] };
        let leading = if is_vector && stored_columns == 1 { stored_rows } else { leading };
        if is_vector && leading < 0 {
            return Err(Refusal::unsupported("a row with a negative leading dimension"));
        }
        require!(
            is_vector || leading >= stored_rows.max(1),
            "{name} has {stored_rows} rows as it is stored, and its leading dimension is {leading}"
        );
        let (shape, leading) = ([rows as u64, columns as u64], leading as u64);
        Ok(BlasMatrix { address, element, shape, leading, stride, is_transposed, is_reversed })
    }
}

/// A call of a routine, with the settings of its handle.
pub struct BlasCall<'a> {
    call: &'a Call,
    session: BlasHandle,
}

impl<'a> BlasCall<'a> {
    pub fn of(call: &'a Call, handle: u64) -> Result<Self> {
        Ok(Self { call, session: SESSIONS.get(handle)? })
    }

    /// For cuBLASLt, whose calls bring their own settings.
    pub(super) fn with(call: &'a Call, session: BlasHandle) -> Self {
        Self { call, session }
    }

    /// What the handle's math mode allows.
    pub fn strictness(&self) -> Strictness {
        const WITHOUT_FLAGS: u32 = 15;
        match self.session.math_mode & WITHOUT_FLAGS {
            1 | 3 => Strictness::Fast,
            2 => Strictness::Pedantic,
            _ => Strictness::Usual,
        }
    }

    /// Whether the handle's pointer mode puts single numbers in device memory.
    pub fn has_scalars_on_device(&self) -> bool {
        self.session.has_scalars_on_device
    }

    pub fn factor(&self, factor: In<u8>, element: RoutineElement) -> Result<Factor> {
        if self.has_scalars_on_device() {
            return Ok(Factor::OnDevice(Vector::scalar(factor.address(), element)));
        }
        require!(
            !is_hidden_from_host(self.call, factor.address())?,
            "`alpha` or `beta` is in device memory, but the pointer mode is the host's"
        );
        Ok(Factor::Value(element.decode(factor.bytes(element.bytes() as usize)?, |it| it)[0]))
    }

    pub fn submit(&self, routine: impl Routine + 'static) -> Result {
        self.submit_shared(Arc::new(routine))
    }

    /// A product may keep partial sums in the handle's workspace, and does without if there is none.
    pub fn submit_product(&self, gemm: Gemm) -> Result {
        match self.session.workspace {
            None | Some((0, _) | (_, 0)) => self.submit(gemm),
            Some((address, bytes)) => {
                self.submit(WithWorkspace { routine: Arc::new(gemm), address, bytes })
            }
        }
    }

    /// A reduction cannot do without.
    pub fn submit_reduction(&self, routine: Arc<BlasReduction>) -> Result {
        let Some((address, bytes)) = self.session.workspace.filter(|_| routine.vector.is_some())
        else {
            return self.submit_shared(routine);
        };
        require!(CUDA_ERROR_NOT_SUPPORTED: bytes >= LEAST_WORKSPACE, "the workspace from `cublasSetWorkspace` has {bytes} bytes, too few for a reduction; NVIDIA advises 16 KiB or more");
        self.submit(WithWorkspace { routine, address, bytes })
    }

    fn submit_shared(&self, routine: Arc<dyn Routine>) -> Result {
        self.call.runtime.note(gpusan_core::protocol::Usage::Library);
        self.call.submit(self.session.stream, Command::Routine(routine))
    }

    pub fn wait(&self) -> Result {
        let (mut driver, stream) = self.call.stream(self.session.stream)?;
        driver.synchronize_stream(stream)
    }
}
