//! What the stand-ins for cuBLAS and cuRAND compute.

pub mod element;
pub mod elementwise;
pub mod gemm;
pub mod operand;
pub mod random;
pub mod reduction;
