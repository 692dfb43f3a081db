//! How an instrumented kernel meets the host and the device code: its extra parameter, its sites and
//! its calls.

use gpusan_core::fault::Use;
use gpusan_ptx::instruction::{Address, Base, Instruction, Operand};
use gpusan_ptx::ir::{Function, Linkage, LocationId, RegisterId, Symbol};

use super::Emitter;
use crate::abi::log::{NO_OBJECT, RecordKind, SITE_BITS};
use crate::builder::{compute, emit};
use crate::normalize::AccessKind;
use crate::plan::number_of;

/// Calls a function of `device/`, and gives its result's register if a type comes first.
macro_rules! call {
    ($emitter:expr, $ty:ident = $name:expr $(, $argument:expr)* $(,)?) => {{
        let arguments = [$(gpusan_ptx::instruction::Operand::from($argument)),*];
        let result = $emitter.code.register(gpusan_ptx::instruction::Type::$ty);
        $emitter.call(Some(result), $name, &arguments);
        result
    }};
    ($emitter:expr, $name:expr $(, $argument:expr)* $(,)?) => {{
        let arguments = [$(gpusan_ptx::instruction::Operand::from($argument)),*];
        $emitter.call(None, $name, &arguments)
    }};
}
pub(super) use call;

/// What it takes to launch an instrumented kernel and to read its records.
#[derive(Default)]
pub struct Interface {
    pub fields: Vec<ExtraField>,
    pub sites: Vec<CheckSite>,
    /// The sites that race cells name by their place in this list. Those that come too late for a
    /// cell's few bits are not checked for races.
    pub race_sites: Vec<u32>,
}

/// Eight bytes of the extra parameter. An index is that of an outer root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExtraField {
    Log,
    StopFlag,
    Launch,
    /// The launch's tag, in its place in a race cell.
    LaunchTag,
    /// The bytes of dynamic shared memory that the program asked for.
    DynamicBytes,
    Table,
    /// The address of the table's [`crate::abi::memory::BaseSlot`]s, and the bits that a hash has
    /// to spare in naming one.
    Slots,
    SlotShift,
    /// The number of the grid's last block, as a race cell has it.
    LastBlock,
    /// The address of the [`crate::abi::hopper::TensorShape`]s, and their number.
    Shapes,
    ShapeCount,
    /// One that the compiler cannot see through.
    Zero,
    Value(usize),
    Base(usize),
    Size(usize),
    /// From the base to the first byte that the pointer may reach.
    Lead(usize),
    /// The least offset from that byte at which an access of this length does not fit.
    Limit(usize, u64),
    InitShadow(usize),
    RaceShadow(usize),
    Footprint(usize),
    /// The tag of a pointer that came from it.
    Tag(usize),
}

/// A place in the kernel that may record something.
#[derive(Clone, Copy, Debug)]
pub struct CheckSite {
    pub role: SiteRole,
    pub location: Option<LocationId>,
    pub ptx_line: u32,
    /// See [`crate::normalize::FlatKernel::ranks`].
    pub rank: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SiteRole {
    Access(AccessKind),
    Use(Use),
    /// The first read of a variable that has not been set.
    Unset,
    Barrier,
    WarpCall,
    /// Through a pointer, or of `malloc` or `free`.
    Call,
    Recursion,
    StackOverflow {
        frame: u64,
    },
    AllocaOverflow,
    /// An `alloca` that would fit the original's stack, but not our room for blocks.
    NoRoomForBlock,
    /// With the statement, which tells the assertions of one line apart.
    Assertion(usize),
    Loop {
        waits: bool,
    },
}

/// The origin of a bad value that this site makes. Its low bit is left for `COMPUTED`.
pub fn origin_at(site: u32) -> u32 {
    (site + 1) * 2
}

pub fn site_of_origin(origin: u32) -> Option<u32> {
    (origin / 2).checked_sub(1)
}

pub fn kind_and_site(kind: RecordKind, site: u32) -> u32 {
    (kind as u32) << SITE_BITS | site
}

impl Emitter<'_> {
    /// Loads it where it is used: a parameter is as cheap as a register, and takes up none.
    pub(super) fn field(&mut self, field: ExtraField) -> RegisterId {
        use ExtraField::*;
        let is_narrow = matches!(
            field,
            Launch | LaunchTag | DynamicBytes | SlotShift | LastBlock | ShapeCount | Zero
        );
        let bits = if is_narrow { 32 } else { 64 };
        let offset = 8 * number_of(&mut self.interface.fields, field) as i64;
        let address = Address { base: self::Base::Variable(self.extra_parameter), offset };
        compute!(self.code, "ld.param.u{bits}", Operand::Address(address))
    }

    /// The first two arguments of each function that may report: the log and the launch.
    pub(super) fn log(&mut self) -> Operand {
        Operand::List(vec![
            self.field(ExtraField::Log).into(),
            self.field(ExtraField::Launch).into(),
        ])
    }

    /// The number of the present position in this role. Copies of one source location share it.
    pub(super) fn site(&mut self, role: SiteRole) -> u32 {
        let ((location, ptx_line), sites) = (self.code.position, &mut self.interface.sites);
        *self.site_numbers.entry((role, location.ok_or(ptx_line))).or_insert_with(|| {
            sites.push(CheckSite { role, location, ptx_line, rank: self.rank });
            sites.len() as u32 - 1
        })
    }

    /// Records a fault that concerns no object. The values are its `other`, `offset` and `detail`.
    pub(super) fn report(&mut self, kind: RecordKind, site: u32, values: [Operand; 3]) {
        let (what, [other, offset, detail]) = (kind_and_site(kind, site), values);
        call!(self, "gpusan_report", self.log(), what, other, NO_OBJECT, offset, detail);
    }

    /// Comes before an instruction that ends the context. The values are its `offset` and `detail`.
    pub(super) fn report_fatal(&mut self, role: SiteRole, values: Option<[RegisterId; 2]>) {
        let what = kind_and_site(RecordKind::Asserted, self.site(role));
        let widened =
            |all: [RegisterId; 2]| all.map(|own| self.code.resized(&own.into(), 64).into());
        let [offset, detail]: [Operand; 2] = values.map_or([0.into(), 0.into()], widened);
        call!(self, "gpusan_report_fatal", self.log(), what, offset, detail);
    }

    pub(super) fn end_context(&mut self, role: SiteRole, values: Option<[RegisterId; 2]>) {
        self.report_fatal(role, values);
        emit!(self.code, "trap");
    }

    /// A list among the arguments stands for its elements.
    pub(super) fn call(
        &mut self,
        result: Option<RegisterId>,
        name: &'static str,
        arguments: &[Operand],
    ) {
        self.calls += 1;
        let declaration =
            || Function { name: name.to_owned(), linkage: Linkage::Extern, ..Function::default() };
        let functions = &mut self.module.functions;
        let id =
            *self.device_functions.entry(name).or_insert_with(|| functions.push(declaration()));
        let result = result.map(|result| Operand::List(vec![result.into()]));
        let arguments = arguments.iter().flat_map(Operand::elements).cloned().collect();
        let rest = [Operand::Symbol(Symbol::Function(id), 0), Operand::List(arguments)];
        self.code.push(Instruction::new("call", result.into_iter().chain(rest).collect()));
    }
}
