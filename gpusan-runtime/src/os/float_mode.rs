//! Keeps the program's floating-point mode out of our arithmetic.
//!
//! A program may flush denormals, round another way or trap on exceptions, and a card ignores all that.

use std::arch::asm;

/// While it lives, the thread has the default mode. So do the threads that it starts.
pub struct DefaultFloatMode(FloatRegisters);

impl DefaultFloatMode {
    pub fn enter() -> Self {
        let before = FloatRegisters::read();
        FloatRegisters::DEFAULT.write();
        Self(before)
    }
}

/// Also takes back the flags that our arithmetic has raised.
impl Drop for DefaultFloatMode {
    fn drop(&mut self) {
        self.0.write();
    }
}

/// MXCSR.
#[cfg(target_arch = "x86_64")]
struct FloatRegisters(u32);

#[cfg(target_arch = "x86_64")]
impl FloatRegisters {
    const DEFAULT: Self = Self(0x1f80);

    fn read() -> Self {
        let mut bits = 0;
        // SAFETY: it stores four bytes there.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack)) };
        Self(bits)
    }

    fn write(&self) {
        // SAFETY: the mode is the one that Rust assumes, or the caller's own as we return to it.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const self.0, options(nostack)) };
    }
}

/// FPCR and FPSR.
#[cfg(target_arch = "aarch64")]
struct FloatRegisters(u64, u64);

#[cfg(target_arch = "aarch64")]
impl FloatRegisters {
    const DEFAULT: Self = Self(0, 0);

    fn read() -> Self {
        let (control, status);
        // SAFETY: it only reads two registers.
        unsafe { asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) control, out(reg) status) };
        Self(control, status)
    }

    fn write(&self) {
        // SAFETY: the mode is the one that Rust assumes, or the caller's own as we return to it.
        unsafe { asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) self.0, in(reg) self.1) };
    }
}
