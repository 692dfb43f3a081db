//! Each kernel sets `to[i]` to `from[i + 1]`.

#![no_std]
#![feature(abi_ptx, stdarch_nvptx)]

use core::arch::nvptx::_thread_idx_x;

#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn shift(to: *mut i32, from: *const i32, length: usize) {
    unsafe {
        let index = _thread_idx_x() as usize;
        if index < length {
            *to.add(index) = *from.add(index + 1);
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn shift_fixed(to: *mut i32, from: *const i32, length: usize) {
    unsafe {
        let index = _thread_idx_x() as usize;
        if index + 1 < length {
            *to.add(index) = *from.add(index + 1);
        }
    }
}
