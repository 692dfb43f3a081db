//! The structs and constants that the host, the emitted PTX and the device code all use.
//!
//! They are written once, here. `device/abi.h` is generated from them, with a `static_assert` for
//! every size and offset, and a test fails if it is out of date.

// Some items are used only by the device code, which the compiler cannot see.
#![allow(dead_code)]

/// Declares Rust items, and for tests a function that gives the same in C++.
///
/// Types are copied as they are written, so the header defines [`Array`] and [`Pointer`] too.
macro_rules! shared_with_device {
    (
        $($(#[doc = $const_doc:literal])* const $const:ident: $const_ty:ty = $value:expr;)*
        @enums $($(#[doc = $enum_doc:literal])* $enum:ident {
            $($(#[doc = $variant_doc:literal])* $variant:ident $(= $number:literal)?,)*
        })*
        @structs $($(#[doc = $struct_doc:literal])* $struct:ident {
            $($(#[doc = $field_doc:literal])* $field:ident: $ty:ty,)*
        })*
    ) => {
        $($(#[doc = $const_doc])* pub const $const: $const_ty = $value;)*
        $(
            $(#[doc = $enum_doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            #[repr(u32)]
            pub enum $enum { $($(#[doc = $variant_doc])* $variant $(= $number)?,)* }

            impl $enum {
                pub fn from_u32(number: u32) -> Option<Self> {
                    [$(Self::$variant),*].into_iter().find(|&own| own as u32 == number)
                }
            }
        )*
        $(
            $(#[doc = $struct_doc])*
            #[repr(C)]
            pub struct $struct { $($(#[doc = $field_doc])* pub $field: $ty,)* }
        )*

        #[cfg(test)]
        pub fn declare(header: &mut super::header::Header) {
            $(header.constant(stringify!($const_ty), stringify!($const), $const as u64);)*
            $(header.enumeration(
                stringify!($enum),
                &[$((stringify!($variant), $enum::$variant as u32)),*],
            );)*
            $(header.structure(stringify!($struct), size_of::<$struct>(), &[
                $((stringify!($ty), stringify!($field), std::mem::offset_of!($struct, $field))),*
            ]);)*
        }
    };
}

#[cfg(test)]
mod header;
pub mod hopper;
pub mod link;
pub mod log;
pub mod memory;
pub mod race;
pub mod sync;

use std::marker::PhantomData;

pub type Array<T, const LENGTH: usize> = [T; LENGTH];

/// An address on the device.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pointer<T>(pub u64, PhantomData<T>);

impl<T> From<u64> for Pointer<T> {
    fn from(address: u64) -> Self {
        Self(address, PhantomData)
    }
}
