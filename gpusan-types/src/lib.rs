//! The types on both sides of a launch, and whether they fit each other.
//!
//! A kernel's come from the debug info of a second compilation ([`signature`]). Rust's come from an
//! edited binding, and their fields from the program's debug info ([`rust`]). What either side does not
//! know is [`Form::Opaque`], which fits anything of its size.
//!
//! This crate is an implementation detail of `cargo-gpusan`; its API is not stable.

pub mod cache;
mod debug_ptx;
mod dwarf;
pub mod fit;
mod layout;
pub mod rust;
pub mod signature;

pub use debug_ptx::signature_notes;
use serde::{Deserialize, Serialize};

const POINTER_BYTES: u64 = 8;

/// A type of Rust or C++.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchType {
    /// As its language writes it.
    pub name: String,
    pub size: u64,
    pub form: Form,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    /// Also an enum, and a float of one byte, for which programs pass bytes.
    Integer {
        is_signed: bool,
    },
    Bool,
    /// In the IEEE format of its size.
    Float,
    BrainFloat,
    /// Only a parameter's own pointer is followed.
    Pointer(Option<Box<LaunchType>>),
    /// Also one of CUDA's vector types.
    Array(Box<LaunchType>),
    Struct(Vec<Member>),
    Opaque,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub offset: u64,
    pub of: LaunchType,
}

impl LaunchType {
    fn new(name: impl Into<String>, size: u64, form: Form) -> Self {
        Self { name: name.into(), size, form }
    }

    /// A number of either language, or of their usual libraries, by its name without a path.
    fn number(name: &str) -> Option<Self> {
        let (signed, unsigned) =
            (Form::Integer { is_signed: true }, Form::Integer { is_signed: false });
        let (size, form) = match name {
            "bool" => (1, Form::Bool),
            "i8" | "signed char" => (1, signed),
            "u8" | "unsigned char" | "F8E4M3" | "F8E5M2" | "__nv_fp8_e4m3" | "__nv_fp8_e5m2" => {
                (1, unsigned)
            }
            "i16" | "short" => (2, signed),
            "u16" | "unsigned short" => (2, unsigned),
            "i32" | "int" => (4, signed),
            "u32" | "unsigned int" => (4, unsigned),
            "i64" | "isize" | "long" | "long long" => (8, signed),
            "u64" | "usize" | "unsigned long" | "unsigned long long" => (8, unsigned),
            "i128" => (16, signed),
            "u128" => (16, unsigned),
            "f16" | "__half" => (2, Form::Float),
            "bf16" | "__nv_bfloat16" => (2, Form::BrainFloat),
            "f32" | "float" => (4, Form::Float),
            "f64" | "double" => (8, Form::Float),
            _ => return None,
        };
        Some(Self::new(name, size, form))
    }

    pub fn pointee(&self) -> Option<&Self> {
        if let Form::Pointer(pointee) = &self.form { pointee.as_deref() } else { None }
    }

    /// What arrays of arrays are made of; else the type itself.
    fn innermost(&self) -> &Self {
        if let Form::Array(element) = &self.form { element.innermost() } else { self }
    }

    fn is_number(&self) -> bool {
        !matches!(self.form, Form::Array(_) | Form::Struct(_) | Form::Opaque)
    }

    /// Whether it is raw storage, which may hold anything.
    pub fn is_bytes(&self) -> bool {
        let inner = self.innermost();
        inner.size == 1 && !matches!(inner.form, Form::Bool)
    }
}
