//! The typed operation: what an instruction does, whatever its spelling.
//!
//! [`Instruction::op`] is the only code that gives a modifier's text a meaning. It allocates nothing,
//! so an instruction is decoded when it is needed and loading a module decodes nothing. It never
//! fails: what it does not know is [`Op::Unknown`], which a back end refuses when a thread reaches it.

mod alu;
mod bulk;
mod cluster;
mod image;
mod matrix;
mod memory;
mod stack;
mod sync;
mod video;
mod warpgroup;

pub use self::alu::*;
pub use self::bulk::*;
pub use self::cluster::*;
pub use self::image::*;
pub use self::matrix::*;
pub use self::memory::*;
pub use self::stack::*;
pub use self::sync::*;
pub use self::video::*;
pub use self::warpgroup::*;
use crate::syntax::instruction::{Instruction, Modifier, Opcode, Operand, Space, Spelling};
use crate::syntax::ir::{LabelId, RegisterId};

#[derive(Clone, Debug)]
pub enum Op<'a> {
    Alu(Alu),
    /// `cvta`: between a generic address and one within `space`.
    ConvertAddress {
        space: Space,
        to_generic: bool,
    },
    /// `isspacep`
    TestSpace(Space),
    Access(MemoryOp<'a>),
    AsyncCopy(AsyncCopy<'a>),
    Bulk(BulkOp<'a>),
    Matrix(MatrixOp<'a>),
    Image(ImageOp<'a>),
    ImageQuery(ImageQuery<'a>),
    Stack(StackOp<'a>),
    Warpgroup(WarpgroupOp<'a>),
    Barrier(Barrier<'a>),
    ClusterBarrier(ClusterBarrier),
    PeerAddress(PeerAddress<'a>),
    Collective(Collective<'a>),
    Mbarrier(Mbarrier<'a>),
    /// `fence` and `membar`.
    Fence {
        order: MemoryOrder,
        scope: Scope,
    },
    ProxyFence(ProxyFence),
    /// `bra`, or `brx.idx` with an index into the list that `label` names.
    Branch {
        label: LabelId,
        index: Option<&'a Operand>,
    },
    Call {
        results: &'a [Operand],
        target: &'a Operand,
        arguments: &'a [Operand],
    },
    Return,
    Exit,
    /// `trap` and `brkpt`.
    Trap,
    Sleep,
    /// `griddepcontrol.wait`
    WaitForPreviousGrid,
    /// `griddepcontrol.launch_dependents`
    TriggerNextGrid,
    ActiveMask,
    /// Advice to a cache or a profiler, which changes no value.
    Hint,
    /// Anything else, with the order and the scope that it names.
    Unknown {
        order: MemoryOrder,
        scope: Scope,
    },
}

impl Instruction {
    pub fn op(&self) -> Op<'_> {
        self.decode().unwrap_or_else(|| Op::Unknown {
            order: order(self).unwrap_or(MemoryOrder::Weak),
            scope: scope(self),
        })
    }

    fn decode(&self) -> Option<Op<'_>> {
        use Opcode::*;
        Some(match self.opcode {
            Cvta => Op::ConvertAddress { space: self.space()?, to_generic: !self.has("to") },
            Isspacep => Op::TestSpace(self.space()?),
            St | Red if self.has("async") => Op::Bulk(BulkOp::decode(self)?),
            Ld | Ldu | St | Atom | Red => Op::Access(MemoryOp::decode(self)?),
            Cp if self.has("prefetch") => Op::Hint,
            Cp if self.has("bulk") => Op::Bulk(BulkOp::decode(self)?),
            Tensormap => Op::Bulk(BulkOp::decode(self)?),
            Wgmma | Setmaxnreg => Op::Warpgroup(WarpgroupOp::decode(self)?),
            Mapa | Getctarank => Op::PeerAddress(PeerAddress::decode(self)?),
            Cp => Op::AsyncCopy(AsyncCopy::decode(self)?),
            Mma | Wmma | Ldmatrix | Stmatrix | Movmatrix => Op::Matrix(MatrixOp::decode(self)?),
            Bar | Barrier if self.has("cluster") => {
                Op::ClusterBarrier(ClusterBarrier::decode(self)?)
            }
            Bar | Barrier if !self.has("warp") => Op::Barrier(sync::Barrier::decode(self)?),
            Bar | Barrier | Shfl | Vote | Match | Redux | Elect => {
                Op::Collective(Collective::decode(self)?)
            }
            Mbarrier => Op::Mbarrier(sync::Mbarrier::decode(self)?),
            Fence | Membar if self.has("proxy") || self.has("mbarrier_init") => {
                Op::ProxyFence(ProxyFence::decode(self)?)
            }
            Fence | Membar => {
                Op::Fence { order: order(self).unwrap_or(MemoryOrder::AcqRel), scope: scope(self) }
            }
            Bra | Brx => match self.operands.split_last()? {
                (&Operand::Label(label), rest) => Op::Branch { label, index: rest.first() },
                _ => return None,
            },
            Call => {
                let (results, rest) = match &self.operands[..] {
                    [Operand::List(results), rest @ ..] => (&results[..], rest),
                    all => (&[][..], all),
                };
                let arguments = match rest.get(1) {
                    Some(Operand::List(arguments)) => &arguments[..],
                    _ => &[],
                };
                Op::Call { results, target: rest.first()?, arguments }
            }
            Tex | Tld4 | Suld | Sust | Sured => Op::Image(ImageOp::decode(self)?),
            Txq | Suq => Op::ImageQuery(ImageQuery::decode(self)?),
            Ret => Op::Return,
            Exit => Op::Exit,
            Trap | Brkpt => Op::Trap,
            Nanosleep => Op::Sleep,
            Activemask => Op::ActiveMask,
            Prefetch | Prefetchu | Applypriority | Createpolicy | Discard | Pmevent => Op::Hint,
            Griddepcontrol if self.has("wait") => Op::WaitForPreviousGrid,
            Griddepcontrol => Op::TriggerNextGrid,
            Alloca | Stacksave | Stackrestore => Op::Stack(StackOp::decode(self)?),
            Other => return None,
            _ => Op::Alu(Alu::decode(self)?),
        })
    }

    /// Whether lanes wait at it for others, or must all come to this one copy of it. This holds for
    /// unknown instructions too.
    pub fn is_convergent(&self) -> bool {
        self.has("sync") || self.has("aligned")
    }

    /// Whether the first operand is a destination.
    fn has_destination(&self) -> bool {
        match (self.opcode, self.operands.first()) {
            (_, None | Some(Operand::Address(_))) => false,
            (_, Some(Operand::Opaque { text, .. })) if text[0].starts_with('[') => false,
            (Opcode::Call, Some(first)) => matches!(first, Operand::List(_)),
            (Opcode::Bar | Opcode::Barrier, _) => self.has("red"),
            (Opcode::Bra | Opcode::Brx | Opcode::Nanosleep | Opcode::Stackrestore, _) => false,
            _ => true,
        }
    }

    /// The registers that it writes.
    pub fn written(&self) -> Vec<RegisterId> {
        registers(&self.operands[..usize::from(self.has_destination())])
    }

    /// The registers that its operands read, without the guard.
    pub fn read(&self) -> Vec<RegisterId> {
        let only_writes = self.has_destination() && self.opcode != Opcode::Wgmma;
        registers(&self.operands[usize::from(only_writes)..])
    }

    /// The modifiers that are no type, space or vector length. Only the decoder may read them.
    fn words(&self) -> impl Iterator<Item = &str> {
        self.modifiers.iter().filter_map(|modifier| match modifier {
            Modifier::Word(Spelling(word)) => Some(&**word),
            _ => None,
        })
    }

    fn has(&self, word: &str) -> bool {
        self.words().any(|own| own == word)
    }
}

impl Operand {
    /// The two terms of `register + 1`.
    pub fn as_sum(&self) -> Option<(&Operand, i64)> {
        let Operand::Opaque { text, operands } = self else { return None };
        let ([_, after], [inner @ Operand::Register(_)]) = (&text[..], &operands[..]) else {
            return None;
        };
        Some((inner, after.strip_prefix('+')?.parse().ok()?))
    }
}

fn registers(operands: &[Operand]) -> Vec<RegisterId> {
    let mut registers = Vec::new();
    operands.iter().for_each(|operand| operand.collect_registers(&mut registers));
    registers
}
