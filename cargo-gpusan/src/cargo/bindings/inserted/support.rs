// The body of `crate::__gpusan` in every edited binding. It must suit any edition, and `no_std`.

extern crate alloc;

use alloc::vec::Vec;
use core::any::type_name;
use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::{AtomicPtr, Ordering};

pub use self::record::*;

unsafe extern "C" {
    fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// A function of gpusan's runtime, to be kept in a `static`.
pub struct Export(&'static [u8], AtomicPtr<c_void>);

impl Export {
    /// The name ends in a NUL.
    pub const fn new(name: &'static [u8]) -> Self {
        Self(name, AtomicPtr::new(core::ptr::null_mut()))
    }

    /// `None` while the process has no driver, or has NVIDIA's own.
    pub fn get(&self) -> Option<*mut c_void> {
        const LAZY_IF_LOADED: c_int = 1 | 4;
        let mut address = self.1.load(Ordering::Relaxed);
        if address.is_null() {
            // SAFETY: both names are C strings, and the library is never closed.
            unsafe {
                let library = dlopen(b"libcuda.so.1\0".as_ptr().cast(), LAZY_IF_LOADED);
                if !library.is_null() {
                    address = dlsym(library, self.0.as_ptr().cast());
                }
            }
            self.1.store(address, Ordering::Relaxed);
        }
        Some(address).filter(|address| !address.is_null())
    }
}

// SAFETY: it points only to static text.
unsafe impl Send for StaticText {}
// SAFETY: likewise.
unsafe impl Sync for StaticText {}

pub fn text(text: &'static str) -> StaticText {
    StaticText { start: text.as_ptr(), length: text.len() }
}

/// Each instance returns another name, so no optimiser merges two of them.
#[inline(never)]
fn witness<T>() -> &'static str {
    type_name::<T>()
}

pub fn type_record<T>() -> TypeRecord {
    let witness: fn() -> &'static str = witness::<T>;
    TypeRecord { name: text(witness()), size: core::mem::size_of::<T>(), witness: witness as usize }
}

pub fn value<T>() -> ArgumentRecord {
    let element = type_record::<T>();
    ArgumentRecord { kind: PassedKind::Value, passed: element.name, element, length: 1 }
}

/// `length` elements of type `T`, which were passed as an `A`.
pub fn buffer<T, A>(kind: PassedKind, _: &A, length: usize) -> ArgumentRecord {
    ArgumentRecord { kind, passed: text(type_name::<A>()), element: type_record::<T>(), length }
}

/// While it lives, the runtime has the description of a list of arguments.
pub struct Told(());

/// `each` is empty if only the number of arguments is known.
pub fn tell(list: &[*mut c_void], each: &[ArgumentRecord]) -> Told {
    let each = if each.len() == list.len() { each.as_ptr() } else { core::ptr::null() };
    describe(list.as_ptr(), list.len(), each);
    Told(())
}

impl Drop for Told {
    fn drop(&mut self) {
        describe(core::ptr::null(), 0, core::ptr::null());
    }
}

fn describe(list: *const *mut c_void, count: usize, each: *const ArgumentRecord) {
    type Describe = extern "C" fn(*const *mut c_void, usize, *const ArgumentRecord) -> u32;
    static DESCRIBE: Export = Export::new(ARGUMENTS_SYMBOL);
    if let Some(address) = DESCRIBE.get() {
        // SAFETY: the runtime gives the export this signature.
        unsafe { core::mem::transmute::<*mut c_void, Describe>(address)(list, count, each) };
    }
}

/// A list of arguments that a macro builds, of which the runtime is told for as long as it lives.
pub struct ToldList(Vec<*mut c_void>, Told);

pub fn by_address<T>(argument: &T) -> (*mut c_void, ArgumentRecord) {
    (argument as *const T as *mut c_void, value::<T>())
}

impl ToldList {
    pub fn new(arguments: &[(*mut c_void, ArgumentRecord)]) -> Self {
        let (list, each): (Vec<_>, Vec<_>) = arguments.iter().copied().unzip();
        let told = tell(&list, &each);
        Self(list, told)
    }

    pub fn addresses(&self) -> &[*mut c_void] {
        &self.0
    }
}
