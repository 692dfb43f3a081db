//! The pointers that C's callers pass.
//!
//! Only a caller of an entry point can make one of these, and by calling promises that it is valid
//! for the use that the API documents. Null is refused all the same.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_void};

use crate::error::{Result, require};
use crate::os::mapping::SMALLEST_PAGE;

fn check<T>(pointer: *const T) -> Result {
    require!(pointer as usize >= SMALLEST_PAGE, "a pointer argument is null");
    Ok(())
}

/// A place for a result, or for an array of them.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// An argument that is passed by address, or an array of them.
#[repr(transparent)]
pub struct In<T>(*const T);

/// A place for a result whose type another argument decides.
pub type AnyOut = Out<c_void>;
pub type Text = In<c_char>;

macro_rules! pointer_like {
    ($($name:ident),*) => {$(
        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}

        impl<T> $name<T> {
            pub fn is_null(self) -> bool {
                self.0.is_null()
            }

            pub fn address(self) -> u64 {
                self.0 as u64
            }

            /// The element at `index` of an array.
            pub fn at(self, index: usize) -> Self {
                if self.is_null() { self } else { Self(self.0.wrapping_add(index)) }
            }

            pub fn cast<U>(self) -> $name<U> {
                $name(self.0.cast())
            }
        }
    )*};
}
pointer_like!(Out, In);

impl<T> Out<T> {
    pub fn set(self, value: T) -> Result {
        self.make(|| Ok(value))
    }

    pub fn set_if_given(self, value: T) -> Result {
        if self.is_null() { Ok(()) } else { self.set(value) }
    }

    /// Makes the result only if there is a place for it.
    pub fn make(self, make: impl FnOnce() -> Result<T>) -> Result {
        check(self.0)?;
        let value = make()?;
        // SAFETY: the caller gave this place for the result.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// The caller must have said that there is room for this many.
    pub fn set_all(self, values: impl IntoIterator<Item = T>) -> Result {
        values.into_iter().enumerate().try_for_each(|(index, value)| self.at(index).set(value))
    }

    /// What the place holds, for an argument that goes both ways.
    pub fn get(self) -> Result<T> {
        In(self.0.cast_const()).get()
    }
}

impl Out<u8> {
    /// # Safety
    ///
    /// The program must have given this address for results, in a call that is still in force.
    pub unsafe fn at_address(address: usize) -> Self {
        Self(address as *mut u8)
    }

    /// Writes as much of the text as fits, and a terminator. Gives the bytes written.
    pub fn set_text(self, text: &str, room: usize) -> Result<usize> {
        require!(room > 0, "the buffer is empty");
        let length = text.len().min(room - 1);
        self.set_all(text.bytes().take(length).chain([0])).map(|()| length + 1)
    }
}

impl<T> In<T> {
    pub const NULL: Self = Self(std::ptr::null());

    /// # Safety
    ///
    /// The result must not outlive the value, nor be read beyond it.
    pub unsafe fn of(value: &T) -> Self {
        Self(value)
    }

    pub fn get(self) -> Result<T> {
        check(self.0)?;
        // SAFETY: the caller gave this place to be read, and the arguments' types are plain data.
        Ok(unsafe { self.0.read_unaligned() })
    }

    pub fn all(self, count: usize) -> Result<Vec<T>> {
        (0..count).map(|index| self.at(index).get()).collect()
    }
}

impl In<u8> {
    pub fn bytes(&self, len: usize) -> Result<&[u8]> {
        check(self.0)?;
        require!(isize::try_from(len).is_ok(), "a size of {len} bytes is impossible");
        // SAFETY: the caller gave this many bytes to be read during the call.
        Ok(unsafe { std::slice::from_raw_parts(self.0, len) })
    }
}

impl Text {
    pub fn c_str(&self) -> Result<&CStr> {
        check(self.0)?;
        // SAFETY: the caller gave a terminated string to be read during the call.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }

    pub fn text(&self) -> Result<Cow<'_, str>> {
        self.c_str().map(CStr::to_string_lossy)
    }
}
