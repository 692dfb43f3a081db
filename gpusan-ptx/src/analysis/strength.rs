//! What an access promises to other threads, as the race checks see it.

use gpusan_core::fault::AccessMode;
use gpusan_core::policy::race::Clash;

use super::idioms::Idioms;
use crate::op::{MemoryEffect, MemoryOp, MemoryOrder, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strength {
    Plain,
    /// `volatile`, unless it is a load that polls a flag, which is `Scoped(Device)`.
    Volatile,
    Scoped(Scope),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AccessClass {
    pub mode: AccessMode,
    pub strength: Strength,
}

impl AccessClass {
    /// The class of the access that is this statement of the function in which `idioms` were found.
    pub fn of(access: &MemoryOp, statement: usize, idioms: &Idioms) -> Self {
        let mode = match access.effect {
            MemoryEffect::Load => AccessMode::Read,
            MemoryEffect::Store => AccessMode::Write,
            MemoryEffect::Atomic(_) => AccessMode::Atomic,
        };
        let is_idiom = idioms.polls.contains(&statement) || idioms.swap_seeds.contains(&statement);
        let strength = match access.order {
            MemoryOrder::Weak | MemoryOrder::Volatile if is_idiom => {
                Strength::Scoped(Scope::Device)
            }
            MemoryOrder::Weak => Strength::Plain,
            MemoryOrder::Volatile => Strength::Volatile,
            _ => Strength::Scoped(access.scope),
        };
        Self { mode, strength }
    }

    /// Why two unordered accesses to one byte are a race, if they are.
    #[inline]
    pub fn clash(self, other: Self, is_same_block: bool) -> Option<Clash> {
        use AccessMode::{Atomic, Read, Write};
        use Strength::{Plain, Scoped, Volatile};
        let is_overwritten =
            || matches!((self.mode, other.mode), (Write, Atomic) | (Atomic, Write));
        match (self.strength, other.strength) {
            _ if self.mode == Read && other.mode == Read => None,
            (Plain, Scoped(_)) | (Scoped(_), Plain) => Some(Clash::HalfAtomic),
            (Plain, _) | (_, Plain) => Some(Clash::Plain),
            (Scoped(Scope::Block), _) | (_, Scoped(Scope::Block)) if !is_same_block => {
                Some(Clash::NarrowScope)
            }
            (Volatile, Volatile) => Some(Clash::Volatile),
            // A volatile load may look at a word that atomics change, but a store undoes their work.
            (Volatile, _) | (_, Volatile) if is_overwritten() => Some(Clash::Volatile),
            _ => None,
        }
    }

    /// What it counts as against work on another stream. No block or cluster holds threads of
    /// another launch, so an atomic of those scopes is a write.
    #[inline]
    pub fn between_streams(self) -> AccessMode {
        match (self.strength, self.mode) {
            (Strength::Volatile | Strength::Scoped(Scope::Device), _) => AccessMode::Atomic,
            (_, AccessMode::Read) => AccessMode::Read,
            _ => AccessMode::Write,
        }
    }
}
