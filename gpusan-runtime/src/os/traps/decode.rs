//! Which bytes an x86-64 instruction was about to touch when it faulted.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use libc::greg_t;

use super::{HostAccess, Manner};
use crate::os::imports;
use crate::os::modules::loaded_modules;

const LONGEST_INSTRUCTION: usize = 15;
const FAULT_IS_WRITE: greg_t = 2;
const DIRECTION_FLAG: greg_t = 1 << 10;
/// The C library's searches and comparisons read up to four vectors beyond what they were given.
const READ_AHEAD: u64 = 256;

struct CLibrary {
    code: Vec<Range<usize>>,
    memmove: usize,
}

static C_LIBRARY: OnceLock<CLibrary> = OnceLock::new();

unsafe extern "C" {
    fn _Unwind_FindEnclosingFunction(return_address: *mut c_void) -> *mut c_void;
}

fn function_holding(address: usize) -> usize {
    // SAFETY: the call only looks the address up.
    unsafe { _Unwind_FindEnclosingFunction((address + 1) as *mut _) as usize }
}

/// Does beforehand what takes the loader's lock.
pub fn prepare() {
    let memmove = imports::in_c_library(c"memmove");
    let library = loaded_modules().into_iter().find(|module| module.has_code(memmove));
    let code = library.map(|module| module.code).unwrap_or_default();
    C_LIBRARY.get_or_init(|| CLibrary { code, memmove: function_holding(memmove) });
}

fn may_read_ahead(instruction: usize) -> bool {
    C_LIBRARY.get().is_some_and(|library| {
        library.code.iter().any(|code| code.contains(&instruction))
            && function_holding(instruction) != library.memmove
    })
}

fn value(register: Register, registers: &[greg_t]) -> Option<u64> {
    use libc::*;
    const BY_NUMBER: [i32; 16] = [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ];
    match register {
        Register::CS | Register::DS | Register::ES | Register::SS => Some(0),
        _ if register.is_gpr64() || register.is_gpr32() => {
            BY_NUMBER.get(register.number()).map(|&index| registers[index as usize] as u64)
        }
        _ => None,
    }
}

fn is_masked(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    instruction.op_mask() != Register::None
        || matches!(
            instruction.mnemonic(),
            Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq | Maskmovdqu | Vmaskmovdqu | Maskmovq
        )
}

/// Of an instruction that is not understood, such as a gather, only the byte at `address` counts.
///
/// # Safety
///
/// The registers must be those of a thread that has faulted on data at `address`.
pub unsafe fn access(address: u64, registers: &[greg_t]) -> HostAccess {
    let register = |index: i32| registers[index as usize];
    let at = register(libc::REG_RIP) as usize;
    // SAFETY: the processor has fetched the instruction, and the decoder reads no further.
    let code = unsafe { std::slice::from_raw_parts(at as *const u8, LONGEST_INSTRUCTION) };
    let instruction = Decoder::with_ip(64, code, at as u64, DecoderOptions::NONE).decode();
    let size = instruction.memory_size().size() as u64;
    let operands = (0..instruction.op_count()).filter(|&operand| {
        use OpKind::*;
        matches!(instruction.op_kind(operand), Memory | MemorySegRSI | MemoryESRDI | MemorySegRDI)
    });
    let starts = operands.filter_map(|operand| {
        instruction.virtual_address(operand, 0, |register, _, _| value(register, registers))
    });
    let touched =
        starts.map(|start| start..start.saturating_add(size)).find(|it| it.contains(&address));
    let mut bytes = touched.unwrap_or(address..address + 1);

    let is_write = register(libc::REG_ERR) & FAULT_IS_WRITE != 0;
    let manner = if instruction.has_rep_prefix() && instruction.op0_kind() == OpKind::MemoryESRDI {
        let len = size.saturating_mul(register(libc::REG_RCX) as u64);
        bytes = match register(libc::REG_EFL) & DIRECTION_FLAG {
            0 => bytes.start..bytes.start.saturating_add(len),
            _ => bytes.end.saturating_sub(len)..bytes.end,
        };
        Manner::Bulk
    } else if instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg {
        Manner::Atomic
    } else if !is_write && size >= 8 && may_read_ahead(at) {
        Manner::Within(bytes.start.saturating_sub(READ_AHEAD)..bytes.end + READ_AHEAD)
    } else if is_masked(&instruction) {
        Manner::Within(bytes.clone())
    } else {
        Manner::Plain
    };
    HostAccess { address, bytes, is_write, manner, instruction: at }
}
