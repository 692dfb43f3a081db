//! Which bytes an x86-64 instruction was about to touch when its thread was interrupted.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

use iced_x86::{
    Decoder, DecoderOptions, EncodingKind, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use libc::{greg_t, mcontext_t};

use super::{HostAccess, Manner};
use crate::os::imports;
use crate::os::modules::loaded_modules;

const LONGEST_INSTRUCTION: usize = 15;
const FAULT_IS_WRITE: greg_t = 2;
const DIRECTION_FLAG: greg_t = 1 << 10;
/// The C library's searches and comparisons read up to four vectors beyond what they were given.
const READ_AHEAD: u64 = 256;
/// Within so many bytes of its entry, such a function has not yet moved its pointers.
const PROLOGUE: usize = 48;
/// The number of the masks' part of the processor's saved state.
const MASKS: u32 = 5;

struct ProcessFacts {
    c_library: Vec<Range<usize>>,
    memmove: usize,
    memcmp: usize,
    /// Where the saved state has the masks.
    masks_offset: usize,
}

static KNOWN: OnceLock<ProcessFacts> = OnceLock::new();

unsafe extern "C" {
    fn _Unwind_FindEnclosingFunction(return_address: *mut c_void) -> *mut c_void;
}

fn function_holding(address: usize) -> usize {
    // SAFETY: the call only looks the address up.
    unsafe { _Unwind_FindEnclosingFunction((address + 1) as *mut _) as usize }
}

/// Does beforehand what takes the loader's lock, or allocates.
pub fn prepare() {
    let [memmove, memcmp] = [c"memmove", c"memcmp"].map(imports::in_c_library);
    let library = loaded_modules().into_iter().find(|module| module.has_code(memmove));
    let c_library = library.map(|module| module.code).unwrap_or_default();
    let [memmove, memcmp] = [memmove, memcmp].map(function_holding);
    let masks_offset = std::arch::x86_64::__cpuid_count(0xd, MASKS).ebx as usize;
    KNOWN.get_or_init(|| ProcessFacts { c_library, memmove, memcmp, masks_offset });
    // The first decoder builds the tables.
    _ = Decoder::new(64, &[], DecoderOptions::NONE);
}

/// A thread that is about to run an instruction.
pub struct Interrupted<'a> {
    context: &'a mcontext_t,
    instruction: Instruction,
}

impl<'a> Interrupted<'a> {
    /// # Safety
    ///
    /// The context must be that of a running handler, and point to code.
    pub unsafe fn new(context: &'a mcontext_t) -> Self {
        let at = context.gregs[libc::REG_RIP as usize] as u64;
        // SAFETY: the processor can fetch the instruction, and the decoder reads no further.
        let code = unsafe { std::slice::from_raw_parts(at as *const u8, LONGEST_INSTRUCTION) };
        Self { context, instruction: Decoder::with_ip(64, code, at, DecoderOptions::NONE).decode() }
    }

    /// The access that has faulted at `address`.
    ///
    /// Of an instruction that is not understood, such as a gather, only the byte at `address` counts.
    pub fn fault(&self, address: u64) -> HostAccess {
        let touched = self.operands().map(|(_, bytes)| bytes).find(|it| it.contains(&address));
        let is_write = self.register(libc::REG_ERR) & FAULT_IS_WRITE != 0;
        self.access(address, touched.unwrap_or(address..address + 1), is_write)
    }

    /// Tells of each access that the instruction will make to watched bytes.
    pub fn foresee(&self, is_watched: impl Fn(&Range<u64>) -> bool, tell: fn(&HostAccess)) {
        for (operand, bytes) in self.operands().filter(|(_, bytes)| is_watched(bytes)) {
            use OpAccess::*;
            let how = InstructionInfoFactory::new().info(&self.instruction).op_access(operand);
            if !matches!(how, None | NoMemAccess) {
                tell(&self.access(bytes.start, bytes, !matches!(how, Read | CondRead)));
            }
        }
    }

    /// The number of the system call that it makes.
    pub fn system_call(&self) -> Option<greg_t> {
        (self.instruction.mnemonic() == Mnemonic::Syscall).then(|| self.register(libc::REG_RAX))
    }

    /// Whether the program would see that it is stepped.
    pub fn shows_flags(&self) -> bool {
        matches!(self.instruction.mnemonic(), Mnemonic::Pushf | Mnemonic::Pushfq)
    }

    fn register(&self, index: i32) -> greg_t {
        self.context.gregs[index as usize]
    }

    fn value(&self, register: Register) -> Option<u64> {
        use libc::*;
        const BY_NUMBER: [i32; 16] = [
            REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
            REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
        ];
        match register {
            Register::CS | Register::DS | Register::ES | Register::SS => Some(0),
            _ if register.is_gpr64() || register.is_gpr32() => {
                BY_NUMBER.get(register.number()).map(|&index| self.register(index) as u64)
            }
            _ => None,
        }
    }

    /// The operands in memory, by their numbers.
    fn operands(&self) -> impl Iterator<Item = (u32, Range<u64>)> {
        let (own, size) = (&self.instruction, self.instruction.memory_size().size() as u64);
        let in_memory = (0..own.op_count()).filter(move |&operand| {
            use OpKind::*;
            let kind = own.op_kind(operand);
            size > 0 && matches!(kind, Memory | MemorySegRSI | MemoryESRDI | MemorySegRDI)
        });
        in_memory.filter_map(move |operand| {
            let start = own.virtual_address(operand, 0, |register, _, _| self.value(register))?;
            Some((operand, start..start.saturating_add(size)))
        })
    }

    /// The lanes that AVX-512's mask enables, if the instruction has one.
    fn lanes(&self) -> Option<u64> {
        const PARTS_IN_USE: usize = 512;
        let mask = Some(self.instruction.op_mask()).filter(|&mask| mask != Register::None)?;
        let (saved, offset) = (self.context.fpregs.cast::<u8>(), KNOWN.get()?.masks_offset);
        // SAFETY: where there are masks, the kernel saves the whole state, with its header.
        let word = |at: usize| unsafe { saved.add(at).cast::<u64>().read_unaligned() };
        let is_saved = word(PARTS_IN_USE) >> MASKS & 1 == 1;
        let lanes = if is_saved { word(offset + 8 * mask.number()) } else { 0 };
        Some(lanes & u64::MAX >> (64 - self.instruction.memory_size().element_count().clamp(1, 64)))
    }

    /// The first run of bytes that a masked move takes of its operand.
    fn moved_of(&self, operand: &Range<u64>) -> Option<Range<u64>> {
        use Mnemonic::*;
        let moves = [Vmovdqu8, Vmovdqu16, Vmovdqu32, Vmovdqu64, Vmovups, Vmovupd];
        let lanes = self.lanes().filter(|_| moves.contains(&self.instruction.mnemonic()))?;
        let (first, size) = (lanes.trailing_zeros(), self.instruction.memory_size().element_size());
        let end = first + lanes.checked_shr(first).unwrap_or(0).trailing_ones();
        let at = |lane: u32| operand.end.min(operand.start + u64::from(lane) * size as u64);
        Some(at(first)..at(end))
    }

    fn is_masked(&self) -> bool {
        use Mnemonic::*;
        self.instruction.op_mask() != Register::None
            || matches!(
                self.instruction.mnemonic(),
                Vmaskmovps
                    | Vmaskmovpd
                    | Vpmaskmovd
                    | Vpmaskmovq
                    | Maskmovdqu
                    | Vmaskmovdqu
                    | Maskmovq
            )
    }

    /// For a wide load by a function that may read ahead, whether its first byte is one that was asked for.
    fn reads_ahead_from(&self, start: u64) -> Option<bool> {
        let (known, at) = (KNOWN.get()?, self.instruction.ip() as usize);
        let is_in_library = known.c_library.iter().any(|code| code.contains(&at));
        let function =
            is_in_library.then(|| function_holding(at)).filter(|&it| it != known.memmove)?;
        // The variants for SSE round their pointers down first.
        let is_at_argument = at.wrapping_sub(function) < PROLOGUE
            && self.instruction.encoding() != EncodingKind::Legacy
            && [libc::REG_RDI, libc::REG_RSI].iter().any(|&it| self.register(it) as u64 == start);
        Some(
            (function == known.memcmp || is_at_argument)
                && self.lanes().is_none_or(|it| it & 1 == 1),
        )
    }

    fn access(&self, address: u64, mut bytes: Range<u64>, is_write: bool) -> HostAccess {
        let (own, size) = (&self.instruction, bytes.end - bytes.start);
        let manner = if own.has_rep_prefix() && own.op0_kind() == OpKind::MemoryESRDI {
            let len = size.saturating_mul(self.register(libc::REG_RCX) as u64);
            bytes = match self.register(libc::REG_EFL) & DIRECTION_FLAG {
                0 => bytes.start..bytes.start.saturating_add(len),
                _ => bytes.end.saturating_sub(len)..bytes.end,
            };
            Manner::Bulk
        } else if own.has_lock_prefix() || own.mnemonic() == Mnemonic::Xchg {
            Manner::Atomic
        } else if !is_write
            && size >= 8
            && let Some(has_first) = self.reads_ahead_from(bytes.start)
        {
            let all = bytes.start.saturating_sub(READ_AHEAD)..bytes.end + READ_AHEAD;
            Manner::Within { all, has_first }
        } else if let Some(moved) = self.moved_of(&bytes) {
            bytes = moved;
            Manner::Plain
        } else if self.is_masked() {
            Manner::Within { all: bytes.clone(), has_first: false }
        } else {
            Manner::Plain
        };
        HostAccess { address, bytes, is_write, manner, instruction: own.ip() as usize }
    }
}
