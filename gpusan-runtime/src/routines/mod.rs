//! What the stand-ins for cuBLAS and cuRAND compute.

pub mod element;
pub mod gemm;
pub mod random;
