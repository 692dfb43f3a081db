//! Loads, stores, atomics and asynchronous copies.

use crate::syntax::instruction::{Address, Instruction, Opcode, Operand, Space, Type, keywords};

keywords! {
    /// What an access or a fence promises under PTX's memory model.
    MemoryOrder {
        Weak = "weak", Volatile = "volatile", Relaxed = "relaxed", Acquire = "acquire",
        Release = "release", AcqRel = "acq_rel",
    }
}

impl MemoryOrder {
    pub fn acquires(self) -> bool {
        matches!(self, MemoryOrder::Acquire | MemoryOrder::AcqRel)
    }

    pub fn releases(self) -> bool {
        matches!(self, MemoryOrder::Release | MemoryOrder::AcqRel)
    }
}

keywords! {
    /// The threads that an order applies to. `.sys` is `Device`, since a launch runs on one device.
    Scope { Block = "cta", Cluster = "cluster", Device = "gpu", }
}

pub(super) fn order(instruction: &Instruction) -> Option<MemoryOrder> {
    instruction.words().find_map(MemoryOrder::from_word)
}

pub(super) fn scope(instruction: &Instruction) -> Scope {
    instruction.words().find_map(Scope::from_word).unwrap_or(Scope::Device)
}

impl Instruction {
    /// Whether the scope of its access or fence holds the host too.
    pub fn is_system_wide(&self) -> bool {
        self.has("sys")
    }
}

/// The path by which an access reaches memory. One path need not see another's stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proxy {
    Generic,
    /// `ld.global.nc` and `ldu`.
    ReadOnly,
}

/// What an atomic or a reduction makes of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Update {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Increment,
    Decrement,
    Exchange,
    CompareAndSwap,
    /// Counts arrivals and expected bytes in the word of an [`Mbarrier`](super::Mbarrier).
    Arrive {
        drops: bool,
    },
}

impl Update {
    pub(super) fn from_word(word: &str) -> Option<Self> {
        Some(match word {
            "add" => Self::Add,
            "min" => Self::Min,
            "max" => Self::Max,
            "and" => Self::And,
            "or" => Self::Or,
            "xor" => Self::Xor,
            "inc" => Self::Increment,
            "dec" => Self::Decrement,
            "exch" => Self::Exchange,
            "cas" => Self::CompareAndSwap,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryEffect {
    Load,
    Store,
    Atomic(Update),
}

/// `ld`, `ldu`, `st`, `atom` or `red`.
#[derive(Clone, Copy, Debug)]
pub struct MemoryOp<'a> {
    pub effect: MemoryEffect,
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub order: MemoryOrder,
    pub scope: Scope,
    pub proxy: Proxy,
    /// `.cg` or `.cv`: it passes the multiprocessor's own cache, and so sees other blocks' stores.
    pub is_uncached: bool,
    pub element: Type,
    /// The bytes of all its elements.
    pub size: u32,
    pub address: Address,
    /// Where each loaded element goes. Empty for `st` and `red`.
    pub results: &'a [Operand],
    /// The elements that it stores, combines with memory or compares with it. Empty for a load.
    pub values: &'a [Operand],
    /// What a compare-and-swap stores.
    pub replacement: Option<&'a Operand>,
}

impl<'a> MemoryOp<'a> {
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        let (results, rest) = match (instruction.opcode, &instruction.operands[..]) {
            _ if instruction.has("bulk") => return None,
            (Opcode::St | Opcode::Red, all) => (&[][..], all),
            (_, all) => (all.first()?.elements(), &all[1..]),
        };
        let &[Operand::Address(address), ref rest @ ..] = rest else { return None };
        let (effect, default_order) = match instruction.opcode {
            Opcode::Ld | Opcode::Ldu => (MemoryEffect::Load, MemoryOrder::Weak),
            Opcode::St => (MemoryEffect::Store, MemoryOrder::Weak),
            _ => {
                let update = instruction.words().find_map(Update::from_word)?;
                (MemoryEffect::Atomic(update), MemoryOrder::Relaxed)
            }
        };
        let is_read_only = instruction.opcode == Opcode::Ldu || instruction.has("nc");
        let element = instruction.types().next()?;
        Some(Self {
            effect,
            space: instruction.space(),
            order: order(instruction).unwrap_or(default_order),
            scope: scope(instruction),
            proxy: if is_read_only { Proxy::ReadOnly } else { Proxy::Generic },
            is_uncached: instruction.has("cg") || instruction.has("cv"),
            element,
            size: element.bytes() * instruction.vector_length(),
            address,
            results,
            values: if effect == MemoryEffect::Load { &[] } else { rest.first()?.elements() },
            replacement: match effect {
                MemoryEffect::Atomic(Update::CompareAndSwap) => Some(rest.get(1)?),
                _ => None,
            },
        })
    }

    pub fn may_be_global(&self) -> bool {
        matches!(self.space, None | Some(Space::Global))
    }
}

/// `cp.async` and the instructions that wait for it.
#[derive(Clone, Copy, Debug)]
pub enum AsyncCopy<'a> {
    /// Copies 4, 8 or 16 bytes from global to shared memory. `limit` says how many of them to read,
    /// or is a predicate that says to read none. The rest become zero.
    Start { to: Address, from: Address, bytes: u32, limit: Option<&'a Operand> },
    /// Makes a group of the copies that have started since the last one.
    Commit,
    /// Waits until at most this many groups are pending; `None` waits for every copy.
    Wait(Option<u32>),
    /// Arrives at an `mbarrier` once the copies are done. Unless it `counts` (`.noinc`), the barrier
    /// first comes to expect one more arrival.
    Arrive { barrier: Address, space: Option<Space>, counts: bool },
}

impl<'a> AsyncCopy<'a> {
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        use Operand::{Address, Integer};
        let mut words = instruction.words();
        words.next().filter(|&word| word == "async")?;
        Some(match (words.next()?, &instruction.operands[..]) {
            ("commit_group", []) => Self::Commit,
            ("wait_all", []) => Self::Wait(None),
            ("wait_group", &[Integer(groups)]) => Self::Wait(u32::try_from(groups).ok()),
            ("mbarrier", &[Address(barrier)]) if instruction.has("arrive") => {
                let (space, counts) = (instruction.space(), instruction.has("noinc"));
                Self::Arrive { barrier, space, counts }
            }
            ("ca" | "cg", &[Address(to), Address(from), Integer(bytes), ref rest @ ..]) => {
                let limits = rest.len().checked_sub(instruction.has("L2::cache_hint").into())?;
                if !matches!(bytes, 4 | 8 | 16) || limits > 1 {
                    return None;
                }
                Self::Start { to, from, bytes: bytes as u32, limit: rest[..limits].first() }
            }
            _ => return None,
        })
    }
}
