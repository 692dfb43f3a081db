//! What an access promises to other threads, as the race checks see it.

use gpusan_core::fault::AccessMode;

use super::idioms::Idioms;
use crate::op::{MemoryEffect, MemoryOp, MemoryOrder, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strength {
    Plain,
    /// In shared memory; in global memory it is `Scoped(Device)`.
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

    pub fn in_global_memory(self) -> Self {
        match self.strength {
            Strength::Volatile => Self { strength: Strength::Scoped(Scope::Device), ..self },
            _ => self,
        }
    }

    /// What it counts as against work on another stream. No block or cluster holds threads of
    /// another launch, so an atomic of those scopes is a write.
    pub fn between_streams(self) -> AccessMode {
        match (self.in_global_memory().strength, self.mode) {
            (Strength::Scoped(Scope::Device), _) => AccessMode::Atomic,
            (_, AccessMode::Read) => AccessMode::Read,
            _ => AccessMode::Write,
        }
    }
}
