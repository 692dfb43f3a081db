//! What the stand-ins for cuBLAS, cuBLASLt and cuRAND compute.

pub mod element;
pub mod elementwise;
pub mod epilogue;
pub mod gemm;
pub mod operand;
pub mod product;
pub mod random;
pub mod reduction;
