//! The checks that a load, store or atomic needs.

use gpusan_core::fault::AccessMode;
use gpusan_ptx::analysis::block::AccessFacts;
use gpusan_ptx::analysis::strength::Strength;
use gpusan_ptx::instruction::Space;
use gpusan_ptx::op::{MemoryEffect, MemoryOp, Scope};

use super::{AccessChecks, CellCheck, Planner, RaceCondition, StaticTag, WordPart};
use crate::abi::memory::{ObjectSpace, WORD};
use crate::abi::race::CellClass;
use crate::normalize::MemoryAccess;

impl<'a> Planner<'a> {
    /// `None` if it reads the kernel's parameters in a way that cannot be followed.
    pub(super) fn access(
        &self,
        access: &'a MemoryAccess,
        op: MemoryOp<'a>,
    ) -> Option<AccessChecks<'a>> {
        let (flat, variant) = (self.flat, self.variant);
        let object = match (StaticTag::of(&access.origin, flat, &variant.roots), access.space) {
            (StaticTag::Object(object), _)
                if access.may_be_remote && flat.space(object) == Space::Shared =>
            {
                None
            }
            (StaticTag::Object(object), named) if named == Some(flat.space(object)) => Some(object),
            (StaticTag::Object(object), _) if flat.space(object) == Space::Param => return None,
            (_, Some(Space::Param)) => return None,
            (StaticTag::Object(object), None) => Some(object),
            _ => None,
        };
        let (shadows, spaces) = match (object, access.space) {
            (Some(object), _) => (variant.shadows(flat, object), vec![flat.object_space(object)]),
            (None, named) => {
                let spaces = match named {
                    None => vec![ObjectSpace::Global, ObjectSpace::Shared],
                    Some(Space::Global) => vec![ObjectSpace::Global],
                    Some(Space::Shared) => vec![ObjectSpace::Shared],
                    Some(_) => Vec::new(),
                };
                (variant.possible_shadows(flat, named), spaces)
            }
        };
        let size = access.kind.size.min(WORD);
        let starts = (0..access.used.end).step_by(WORD as usize);
        let used = starts.filter(|start| start + size > access.used.start);
        let parts: Vec<_> = used.map(|start| WordPart { start, size }).collect();
        let classes: Vec<_> = spaces.iter().map(|&own| (own, self.class(access, own))).collect();
        let race =
            |&part| CellCheck { part, classes: classes.clone(), condition: RaceCondition::Always };
        let races = parts.iter().filter(|_| shadows.race && !spaces.is_empty()).map(race).collect();
        let footprint = shadows.footprint.then(|| access.kind.class.between_streams());
        let in_shared = spaces.contains(&ObjectSpace::Shared).then(AccessFacts::default);
        let mut checks =
            AccessChecks { access, op, object, in_shared, footprint, races, init: Vec::new() };
        match op.effect {
            MemoryEffect::Load if access.is_blind => {
                return Some(AccessChecks { footprint: None, races: Vec::new(), ..checks });
            }
            // To the init shadow, it is a store of its replacement.
            _ if let Some(replacement) = op.replacement.filter(|_| access.is_blind) => {
                let values = std::slice::from_ref(replacement);
                checks.op = MemoryOp { effect: MemoryEffect::Store, results: &[], values, ..op };
            }
            _ => {}
        }
        // Even without an init shadow, storing a value that was computed from undefined bits is a fault.
        Some(AccessChecks { init: parts, ..checks })
    }

    fn class(&self, access: &MemoryAccess, space: ObjectSpace) -> CellClass {
        let kind = access.kind;
        let space = if space == ObjectSpace::Shared { Space::Shared } else { Space::Global };
        let strength = match kind.class.strength {
            // Volatile data races as plain data does. The sites tell the two apart afterwards.
            Strength::Volatile if !self.flat.sync.may_reach_flag(access, space) => Strength::Plain,
            strength => strength,
        };
        match (kind.class.mode, strength) {
            (AccessMode::Read, Strength::Plain) => CellClass::Read,
            (AccessMode::Read, Strength::Scoped(Scope::Block)) => CellClass::BlockRead,
            (AccessMode::Read, _) => CellClass::DeviceRead,
            (_, Strength::Plain) if kind.in_place => CellClass::Update,
            (_, Strength::Plain) => CellClass::Store,
            (_, Strength::Scoped(Scope::Block)) => CellClass::BlockAtomic,
            (AccessMode::Write, _) => CellClass::DeviceStore,
            (AccessMode::Atomic, _) => CellClass::DeviceAtomic,
        }
    }
}
