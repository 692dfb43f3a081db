//! The memory that kernels touch, and the record of what they touched.

pub mod access;
pub mod bytes;
pub mod footprint;
pub mod group;
pub mod objects;
pub mod runs;
pub mod scratch;
pub mod staging;
pub mod tensor_box;
mod transpose;
