//! What helps to explain a fault, and has no bearing on the verdict.
//!
//! Clues are gathered only once a fault has been met. They are no part of what makes two faults one,
//! nor of a finding's fingerprint or snapshot text, so a back end gives those that it can.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::fault::{AccessMode, BytePattern, Object};
use crate::protocol::Operation;
use crate::site::{DeviceSite, Dim3, HostCall};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clue {
    /// The threads that met the fault in its lowest block, as a mask for each warp.
    Threads { warps: Vec<u32>, last_block: Dim3 },
    /// From the first to the last byte of all faulty accesses, as offsets in the object.
    Extent(Range<i64>),
    /// The address came from 32-bit arithmetic that gave `taken` in place of `exact`.
    Wrapped { site: DeviceSite, sum: IntegerSum, exact: i128, taken: i64 },
    /// The address came from a division by zero.
    DivisionByZero { site: DeviceSite },
    /// The address is an offset into this shared object, and was used as a generic address.
    SharedOffset(Object),
    /// The access is part of a bulk copy, which the thread only started.
    BulkCopy,
    /// So many threads had exited before the block's last barrier, at this branch if only one can be meant.
    Exited { count: u32, branch: Option<DeviceSite> },
    /// A barrier stands between the two lines of a race, which therefore meet on the way round a loop.
    BarrierInLoop(DeviceSite),
    /// The object has rows of `width` bytes, and padding up to the pitch.
    Rows { width: u64, pitch: u64 },
    /// The object's unwritten bytes, as far as `known_up_to`.
    Holes { holes: Vec<BytePattern>, known_up_to: u64 },
    /// Earlier work that wrote `total` bytes of the object, all within `span`. `holds_fault` says that
    /// the faulty byte is one of them, so that it only moved unwritten bytes there.
    Writer { by: Operation, span: Range<u64>, total: u64, holds_fault: bool },
    /// No launch, copy or memset has written to the object.
    NoWriter,
    /// A line of a racing launch that touches the object in that way, or one of several that may have.
    RacingLine { site: DeviceSite, is_certain: bool, mode: AccessMode, is_earlier: bool },
    /// The operand of a library's routine that the fault is in.
    Operand(OperandShape),
    /// The address lies in memory that a graph allocates, and that graph has not been launched.
    GraphMemory,
    /// The program asked for the leaked memory to be freed, and this call failed.
    FreeRefused(HostCall),
    /// The work that made the infinity behind a NaN.
    InfinityBy(Operation),
    /// The work through which a NaN passed, but for `omitted` launches before the last.
    Carriers { each: Vec<Operation>, omitted: u64 },
    /// The call that brought a NaN to the host.
    Delivery(HostCall),
}

/// One step of index arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IntegerSum {
    Add(i64, i64),
    Multiply(i64, i64),
    MultiplyAdd(i64, i64, i64),
}

/// A batch of column-major matrices as it is stored, in elements. A vector with a step has one row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperandShape {
    /// The letter by which the library's manual knows it.
    pub name: Option<char>,
    pub element_bytes: u64,
    pub rows: u64,
    pub columns: u64,
    pub leading: u64,
    pub batch: u64,
    pub stride: u64,
}

/// A launch as the program made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchDetails {
    /// Among its process's launches of that kernel, from 1.
    pub number: u64,
    pub is_cooperative: bool,
    pub dynamic_shared_bytes: u32,
    pub arguments: Vec<NamedValue>,
}

/// An argument, or a field of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedValue {
    pub name: Option<String>,
    pub value: ArgumentValue,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ArgumentValue {
    Integer(i128),
    Bool(bool),
    Float(crate::nan::Float),
    /// A pointer to this offset of an allocation, which may be the one that the fault is in.
    Buffer {
        offset: u64,
        is_faulty: bool,
    },
    /// A pointer that leads into no allocation.
    Address(u64),
    Fields(Vec<NamedValue>),
    Opaque,
}
