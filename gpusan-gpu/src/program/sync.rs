//! How a kernel's threads wait for and signal to each other.

use std::collections::{HashMap, HashSet};

use gpusan_core::fault::AccessMode;
use gpusan_ptx::flow::Flow;
use gpusan_ptx::idioms::{Definitions, Holder, inputs};
use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Space};
use gpusan_ptx::ir::{Function, LabelId};

use super::access::{Access, Strength, scope};
use super::loops::{self, Loop};
use super::marks::IN_FLIGHT;

/// What an instruction does to the order of memory accesses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ordering {
    /// A barrier for the whole block.
    Barrier {
        is_aligned: bool,
    },
    /// `__syncwarp`
    Warp,
    /// A barrier for part of a block, or for a cluster.
    Partial,
    Release {
        is_device_wide: bool,
    },
}

impl Ordering {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        let release = Ordering::Release { is_device_wide: scope(instruction) == Strength::Device };
        Some(match instruction.opcode {
            Opcode::Bar | Opcode::Barrier if instruction.has("warp") => Ordering::Warp,
            Opcode::Bar | Opcode::Barrier => {
                if BlockBarrier::of(instruction).is_none_or(|own| own.threads.is_some()) {
                    return Some(Ordering::Partial);
                }
                let is_aligned = instruction.opcode == Opcode::Bar || instruction.has("aligned");
                Ordering::Barrier { is_aligned }
            }
            Opcode::Mbarrier | Opcode::Cp
                if instruction.words().any(|w| w.starts_with("arrive")) =>
            {
                Ordering::Partial
            }
            Opcode::Fence if instruction.has("proxy") || instruction.has("acquire") => return None,
            Opcode::Fence | Opcode::Membar => release,
            _ if instruction.has("release") || instruction.has("acq_rel") => release,
            _ => return None,
        })
    }
}

/// A barrier among some or all of a block's warps.
pub struct BlockBarrier<'a> {
    pub id: &'a Operand,
    /// `None` for the whole block.
    pub threads: Option<&'a Operand>,
    pub waits: bool,
}

impl<'a> BlockBarrier<'a> {
    pub fn of(instruction: &'a Instruction) -> Option<Self> {
        let is_barrier = matches!(instruction.opcode, Opcode::Bar | Opcode::Barrier);
        if !is_barrier || instruction.has("warp") || instruction.has("cluster") {
            return None;
        }
        let operands = match &instruction.operands[..] {
            [_result, middle @ .., _predicate] if instruction.has("red") => middle,
            all => all,
        };
        let waits = !instruction.has("arrive");
        Some(Self { id: operands.first()?, threads: operands.get(1), waits })
    }
}

/// The operand that holds a warp-level call's mask.
pub fn mask_of(instruction: &Instruction) -> Option<&Operand> {
    use Opcode::*;
    let has_mask = matches!(instruction.opcode, Shfl | Vote | Match | Redux | Elect)
        || Ordering::of(instruction) == Some(Ordering::Warp);
    instruction.operands.last().filter(|_| has_mask)
}

#[derive(Default)]
pub struct Synchronisation {
    /// By their first instruction.
    pub loops: HashMap<usize, Loop>,
    pub releases: bool,
    /// Whether it uses the result of a strong read.
    pub observes: bool,
    /// Whether it does so, and also has a way to raise a flag or to free a lock.
    pub signals: bool,
    /// Whether it has strong accesses in shared memory, with which volatile ones may signal.
    pub signals_in_shared: bool,
    /// Whether it has barriers that may never complete, even if every thread comes to one.
    pub has_named_barriers: bool,
    pub has_warp_calls: bool,
    pub has_async_copies: bool,
    /// Whether it has whole-block barriers at more than one place.
    pub may_diverge: bool,
}

/// The values that are more than moved about, as the ignored result of an inlined call is.
fn used_values(kernel: &Function, definitions: &Definitions) -> HashSet<Holder> {
    let is_move = |own: &Instruction| matches!(own.opcode, Opcode::Mov | Opcode::Cvt);
    let uses = kernel.instructions().filter(|(_, own)| !is_move(own) || own.guard.is_some());
    definitions.slice(uses.flat_map(|(_, own)| inputs(own)).collect(), |_, writer| is_move(writer))
}

impl Synchronisation {
    pub fn of(
        kernel: &Function,
        flow: &Flow,
        definitions: &Definitions,
        accesses: &HashMap<usize, Access>,
        chunked: &HashSet<LabelId>,
    ) -> Self {
        let used = used_values(kernel, definitions);
        let (mut sync, mut barriers) = (Self::default(), HashSet::new());
        let mut waits = HashSet::new();
        for (index, instruction) in kernel.instructions() {
            match Ordering::of(instruction) {
                Some(Ordering::Barrier { .. }) => {
                    barriers.insert(instruction.location.ok_or(instruction.ptx_line));
                }
                Some(Ordering::Partial | Ordering::Release { .. }) => sync.releases = true,
                Some(Ordering::Warp) | None => {}
            }
            sync.has_named_barriers |= BlockBarrier::of(instruction)
                .is_some_and(|own| own.threads.is_some() || *own.id != Operand::Integer(0));
            sync.has_warp_calls |= mask_of(instruction).is_some();
            sync.has_async_copies |= instruction.has(IN_FLIGHT);
            let strong = accesses.get(&index).filter(|own| own.manner.strength != Strength::Plain);
            let observes = strong.is_some_and(|access| access.manner.mode != AccessMode::Write)
                && instruction
                    .written()
                    .iter()
                    .any(|&result| used.contains(&Holder::Register(result)));
            sync.observes |= observes;
            sync.signals |= strong.is_some_and(|access| access.manner.mode != AccessMode::Atomic)
                || (strong.is_some() && (instruction.has("exch") || instruction.has("cas")));
            sync.signals_in_shared |= strong.is_some_and(|access| {
                access.manner.strength != Strength::Volatile && access.space != Some(Space::Global)
            });
            if observes || matches!(instruction.opcode, Opcode::Nanosleep | Opcode::Mbarrier) {
                waits.insert(index);
            }
        }
        let signals = sync.observes && (sync.signals || sync.releases);
        Self {
            loops: loops::find(kernel, flow, &waits, chunked),
            signals,
            may_diverge: barriers.len() > 1,
            ..sync
        }
    }
}
