//! Writes machine code.
//!
//! A run's arguments stay in their registers: `rdi` has the warp's rows, `rsi` the constants, `edx` the
//! lanes, `r8` a row that is all ones in the other lanes, and `r9` the pool. `ecx` is the first lane of the
//! quarter under way.

use super::allocate::AllocatedSegment;
use crate::program::Width;
use crate::registers::{Row, WARP};

/// The number of a vector register.
pub type X86Register = u8;

/// The two that hold no value of a segment.
pub const SCRATCH: X86Register = 14;
pub const FAULTS: X86Register = 15;

/// What a [`RowPlace`] lies in, as the number of the register that points to it.
#[derive(Clone, Copy, PartialEq)]
pub enum RowTable {
    Constants = 6,
    Own = 7,
    IdleLanes = 8,
    Pool = 9,
}

/// Where the present quarter's lanes lie in a row. A predicate has one word for all quarters.
#[derive(Clone, Copy, PartialEq)]
pub struct RowPlace {
    table: RowTable,
    displacement: u32,
    width: Width,
}

impl RowPlace {
    pub fn of_row(table: RowTable, row: usize, width: Width) -> Self {
        Self { table, displacement: (row * size_of::<Row>()) as u32, width }
    }

    pub fn plus(self, bytes: u32) -> Self {
        Self { displacement: self.displacement + bytes, ..self }
    }
}

#[derive(Clone, Copy)]
pub enum X86Operand {
    Register(X86Register),
    Memory(RowPlace),
}

/// A 256-bit instruction in the VEX encoding.
#[derive(Clone, Copy, PartialEq)]
pub struct Opcode {
    prefix: u8,
    map: u8,
    is_wide: bool,
    byte: u8,
}

impl Opcode {
    /// Whether its result is the operand that may otherwise be in memory.
    pub fn is_reversed(self) -> bool {
        self == x86::VCVTPS2PH
    }
}

/// The opcodes of Intel's manual, by their prefix (none, 66 or F3), map (0F, 0F38 or 0F3A) and W bit.
pub mod x86 {
    macro_rules! opcodes {
        ($($prefix:literal $map:literal $w:literal: $($name:ident $byte:literal),*;)*) => {$($(
            pub const $name: super::Opcode =
                super::Opcode { prefix: $prefix, map: $map, is_wide: $w == 1, byte: $byte };
        )*)*};
    }

    opcodes! {
        0 1 0: VMOVUPS 0x10, VMOVUPS_STORE 0x11, VMOVMSKPS 0x50, VSQRTPS 0x51, VADDPS 0x58, VMULPS 0x59,
            VCVTDQ2PS 0x5b, VSUBPS 0x5c, VMINPS 0x5d, VDIVPS 0x5e, VMAXPS 0x5f, VCMPPS 0xc2, VSHUFPS 0xc6;
        1 1 0: VADDPD 0x58, VMULPD 0x59, VCVTPS2DQ 0x5b, VSUBPD 0x5c, VPCMPGTD 0x66, VPSHUFD 0x70,
            VPCMPEQD 0x76, VPADDQ 0xd4, VPAND 0xdb, VPANDN 0xdf, VPOR 0xeb, VPXOR 0xef, VPMULUDQ 0xf4,
            VPSUBD 0xfa, VPSUBQ 0xfb, VPADDD 0xfe;
        2 1 0: VCVTTPS2DQ 0x5b;
        1 2 0: VCVTPH2PS 0x13, VPTEST 0x17, VPABSD 0x1e, VPMOVSXDQ 0x25, VPMULDQ 0x28, VPCMPEQQ 0x29,
            VPACKUSDW 0x2b, VPMOVZXWD 0x33, VPMOVZXDQ 0x35, VPCMPGTQ 0x37, VPMINSD 0x39, VPMINUD 0x3b,
            VPMAXSD 0x3d, VPMAXUD 0x3f, VPMULLD 0x40, VPSRLVD 0x45, VPSRAVD 0x46, VPSLLVD 0x47,
            VPBROADCASTD 0x58, VFMADD231PS 0xb8;
        1 2 1: VPSRLVQ 0x45, VPSLLVQ 0x47, VFMADD231PD 0xb8;
        1 3 0: VPBLENDD 0x02, VCVTPS2PH 0x1d, VBLENDVPS 0x4a;
        1 3 1: VPERMQ 0x00;
    }
}

pub struct X86Instruction {
    pub opcode: Opcode,
    pub target: X86Register,
    /// Zero if it has only one source.
    pub first: X86Register,
    pub second: X86Operand,
    pub byte: Option<u8>,
}

impl X86Instruction {
    pub fn new(
        opcode: Opcode,
        target: X86Register,
        first: X86Register,
        second: X86Operand,
    ) -> Self {
        Self { opcode, target, first, second, byte: None }
    }
}

const JUMP: &[u8] = &[0xe9];
const JUMP_IF_NO_CARRY: &[u8] = &[0x0f, 0x83];
const JUMP_IF_UNEQUAL: &[u8] = &[0x0f, 0x85];

/// The end of a jump whose target is still to come.
struct OpenJump(usize);

/// The code of a segment that whole warps with finite results do not run. It goes after the function.
struct SidePaths {
    number: u32,
    segment: AllocatedSegment,
    if_partial: OpenJump,
    if_faulty: Option<OpenJump>,
    after_stores: usize,
}

#[derive(Default)]
pub struct CodeWriter {
    code: Vec<u8>,
    side_paths: Vec<SidePaths>,
}

impl CodeWriter {
    pub fn finish(self) -> Vec<u8> {
        self.code
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.code.extend(bytes);
    }

    fn instruction(
        &mut self,
        &X86Instruction { opcode, mut target, first, mut second, byte }: &X86Instruction,
    ) {
        if let (true, X86Operand::Register(source)) = (opcode.is_reversed(), second) {
            (target, second) = (source, X86Operand::Register(target));
        }
        let base = match second {
            X86Operand::Register(register) => register,
            X86Operand::Memory(place) => place.table as u8,
        };
        self.bytes(&[
            0xc4,
            (!target & 8) << 4 | 0x40 | (!base & 8) << 2 | opcode.map,
            u8::from(opcode.is_wide) << 7 | (!first & 15) << 3 | 4 | opcode.prefix,
            opcode.byte,
        ]);
        self.operands(target, second);
        self.code.extend(byte);
    }

    /// The ModRM byte, and what follows it for an operand in memory.
    fn operands(&mut self, register: u8, operand: X86Operand) {
        let register = (register & 7) << 3;
        match operand {
            X86Operand::Register(other) => self.bytes(&[0xc0 | register | other & 7]),
            X86Operand::Memory(RowPlace { table, displacement, width }) => {
                let base = table as u8 & 7;
                match width {
                    Width::Predicate => self.bytes(&[0x80 | register | base]),
                    Width::Narrow => self.bytes(&[0x84 | register, 0x88 | base]), // + 4 * rcx
                    Width::Wide => self.bytes(&[0x84 | register, 0xc8 | base]),   // + 8 * rcx
                }
                self.bytes(&displacement.to_le_bytes());
            }
        }
    }

    fn vector(&mut self, opcode: Opcode, target: X86Register, second: X86Operand) {
        self.instruction(&X86Instruction::new(opcode, target, 0, second));
    }

    fn jump(&mut self, opcode: &[u8]) -> OpenJump {
        self.bytes(opcode);
        self.bytes(&[0; 4]);
        OpenJump(self.code.len())
    }

    fn aim(&mut self, OpenJump(end): OpenJump, target: usize) {
        self.code[end - 4..end].copy_from_slice(&(target.wrapping_sub(end) as u32).to_le_bytes());
    }

    fn jump_back(&mut self, opcode: &[u8], target: usize) {
        let jump = self.jump(opcode);
        self.aim(jump, target);
    }

    fn leave(&mut self) {
        self.bytes(&[0xc5, 0xf8, 0x77, 0xc3]); // vzeroupper; ret
    }

    /// Gives its offset in the code.
    pub fn start_function(&mut self) -> usize {
        self.code.resize(self.code.len().next_multiple_of(32), 0xcc);
        let entry = self.code.len();
        self.bytes(&[0xf3, 0x0f, 0x1e, 0xfa]); // endbr64
        entry
    }

    pub fn segment(&mut self, number: u32, segment: AllocatedSegment) {
        self.bytes(&[0x31, 0xc9]); // xor ecx, ecx
        let top = self.code.len();
        segment.body.iter().for_each(|instruction| self.instruction(instruction));
        self.bytes(&[0x83, 0xfa, 0xff]); // cmp edx, -1
        let if_partial = self.jump(JUMP_IF_UNEQUAL);
        let if_faulty = segment.has_tests.then(|| {
            self.vector(x86::VPTEST, FAULTS, X86Operand::Register(FAULTS));
            self.jump(JUMP_IF_UNEQUAL)
        });
        let stores = || segment.stores.iter().copied();
        for (place, register) in stores().filter(|(place, _)| place.width != Width::Predicate) {
            self.vector(x86::VMOVUPS_STORE, register, X86Operand::Memory(place));
        }
        let after_stores = self.code.len();
        for (place, register) in stores().filter(|(place, _)| place.width == Width::Predicate) {
            self.store_predicate(place, register);
        }
        self.bytes(&[0x83, 0xc1, 8, 0x83, 0xf9, WARP as u8]); // add ecx, 8; cmp ecx, 32
        self.jump_back(JUMP_IF_UNEQUAL, top);
        self.side_paths.push(SidePaths { number, segment, if_partial, if_faulty, after_stores });
    }

    /// Flips the bits that differ, among the quarter's active lanes.
    fn store_predicate(&mut self, place: RowPlace, register: X86Register) {
        self.vector(x86::VMOVMSKPS, 0, X86Operand::Register(register));
        self.bytes(&[0x41, 0xba, 0xff, 0, 0, 0, 0x41, 0xd3, 0xe2]); // mov r10d, 255; shl r10d, cl
        self.bytes(&[0x41, 0x21, 0xd2, 0xd3, 0xe0, 0x33]); // and r10d, edx; shl eax, cl; xor eax, [..]
        self.operands(0, X86Operand::Memory(place));
        self.bytes(&[0x44, 0x21, 0xd0, 0x31]); // and eax, r10d; xor [..], eax
        self.operands(0, X86Operand::Memory(place));
    }

    pub fn end_function(&mut self) {
        self.bytes(&[0x83, 0xc8, 0xff]); // or eax, -1
        self.leave();
        for paths in std::mem::take(&mut self.side_paths) {
            self.side_paths(paths);
        }
    }

    fn side_paths(
        &mut self,
        SidePaths { number, segment, if_partial, if_faulty, after_stores }: SidePaths,
    ) {
        let (idle, give_up) =
            (RowPlace::of_row(RowTable::IdleLanes, 0, Width::Narrow), self.code.len());
        if let Some(if_faulty) = if_faulty {
            self.aim(if_faulty, give_up);
            self.bytes(&[0x8d, 0x81]); // lea eax, [rcx + ..]
            self.bytes(&(number * WARP as u32).to_le_bytes());
            self.leave();
        }
        self.aim(if_partial, self.code.len());
        self.vector(x86::VMOVUPS, SCRATCH, X86Operand::Memory(idle));
        if segment.has_tests {
            self.vector(x86::VPTEST, SCRATCH, X86Operand::Register(FAULTS));
            self.jump_back(JUMP_IF_NO_CARRY, give_up);
        }
        for (place, register) in segment.stores {
            let mask = match place.width {
                Width::Predicate => continue,
                Width::Narrow => SCRATCH,
                Width::Wide => {
                    let half = idle.plus(place.displacement % 64 / 2);
                    self.vector(x86::VPMOVSXDQ, FAULTS, X86Operand::Memory(half));
                    FAULTS
                }
            };
            let blend =
                X86Instruction::new(x86::VBLENDVPS, FAULTS, register, X86Operand::Memory(place));
            self.instruction(&X86Instruction { byte: Some(mask << 4), ..blend });
            self.vector(x86::VMOVUPS_STORE, FAULTS, X86Operand::Memory(place));
        }
        self.jump_back(JUMP, after_stores);
    }
}
