//! The tags that pointers carry, for accesses that find their object only at run time.
//!
//! A tag is the address of an object's record. Those of allocations are in a table that the host
//! makes, and each thread makes those of its shared variables and frames.

use cranelift_entity::SecondaryMap;
use gpusan_ptx::instruction::{Operand, Space};
use gpusan_ptx::ir::{RegisterId, VariableId};
use gpusan_ptx::provenance::{Origin, Rule};

use super::objects::Target;
use super::{Rewriter, call};
use crate::code::{Code, at, compute, emit, symbol};
use crate::layout::{INTEGER_TAG, NO_OBJECT, ObjectRecord, SCOPE_OBJECTS, UNKNOWN_TAG};
use crate::program::Place;
use crate::program::recursion::Frames;
use crate::variant::{Field, Resolved, resolve};

pub struct Tags {
    /// A `struct Scope`, if some access finds its object only at run time.
    scope: Option<VariableId>,
    carried: SecondaryMap<RegisterId, Option<RegisterId>>,
    /// Whether one of the thread's loads was skipped. The zero that it gave may be used as a pointer.
    pub has_skipped: RegisterId,
    /// Whether a probe of the next matrix to be moved has failed.
    pub has_bad_probe: RegisterId,
}

impl Tags {
    pub fn new(code: &mut Code) -> Self {
        Self {
            scope: None,
            carried: SecondaryMap::new(),
            has_skipped: compute!(code, "mov.u32", 0),
            has_bad_probe: compute!(code, "mov.u32", 0),
        }
    }
}

impl Rewriter<'_> {
    pub(super) fn prepare_tags(&mut self) {
        let program = self.program;
        let seeks = program.accesses.values().any(|access| self.target(access) == Target::Sought);
        if seeks || program.replaces_heap() {
            self.prepare_scope();
        }
        for (register, _) in
            (0..program.body().len()).flat_map(|index| program.provenance.updates(index))
        {
            if self.tags.carried[*register].is_none() {
                self.tags.carried[*register] = Some(compute!(self.code, "mov.u64", UNKNOWN_TAG));
            }
        }
    }

    /// The objects that a thread describes for itself, after the record for unseen memory.
    fn scoped_objects(&self) -> impl Iterator<Item = usize> + use<'_> {
        let objects = self.program.objects.iter().enumerate();
        objects.filter(|(_, own)| own.space != Space::Param).map(|(index, _)| index)
    }

    fn prepare_scope(&mut self) {
        let own: Vec<_> = self.scoped_objects().collect();
        let bytes = SCOPE_OBJECTS + (1 + own.len() as i64) * ObjectRecord::BYTES;
        let scope = self.add_local("gpusan_scope", bytes as u64);
        self.tags.scope = Some(scope);
        let pair = |this: &mut Self, low: RegisterId, high: RegisterId| -> Operand {
            compute!(this.code, "mov.b64", Operand::Vector(vec![low.into(), high.into()])).into()
        };
        let (table_length, own_length) = (
            self.narrow_field(Field::TableLength),
            compute!(self.code, "mov.u32", own.len() as u32),
        );
        let (launch, is_open) = (self.launch(), self.narrow_field(Field::IsOpen));
        let mut words: Vec<Operand> =
            [Field::Log, Field::Table, Field::Heap].map(|own| self.field(own).into()).into();
        words.extend([pair(self, table_length, own_length), pair(self, launch, is_open)]);
        words.extend([0, u64::MAX, 0, 0, 0, NO_OBJECT.into(), 0].map(Operand::from));
        for place in own.into_iter().map(Place::Own) {
            let size = self.size(place);
            let identity = u64::from(self.object_id(place)) | (self.memory(place) as u64) << 32;
            words.extend([self.base(place, None).into(), self.code.resized(&size, 64).into()]);
            words.extend(
                [self.states(place), self.cells(place)]
                    .map(|shadow| shadow.map_or(0.into(), Operand::from)),
            );
            words.extend([0, identity, self.frame_shape(place)].map(Operand::from));
        }
        let start = compute!(self.code, "mov.u64", symbol(scope));
        for (word, index) in words.into_iter().zip(0..) {
            emit!(self.code, "st.local.u64", at(start, 8 * index), word);
        }
    }

    /// The last word of an object's record. Frames too large for it are one object.
    fn frame_shape(&self, place: Place) -> u64 {
        let shape = |Frames { size, step }| {
            let (gap, step) = (u8::try_from(step - size).ok()?, u16::try_from(step).ok()?);
            Some(u64::from(gap) << 40 | u64::from(step) << 48)
        };
        self.program.frames(place).and_then(shape).unwrap_or(0)
    }

    /// The generic address of the `struct Scope`, plus an offset.
    pub(super) fn scope(&mut self, offset: i64) -> RegisterId {
        let scope = self.tags.scope.expect("a kernel that seeks objects has a scope");
        let start = compute!(self.code, "cvta.local.u64", symbol(scope));
        compute!(self.code, "add.u64", start, offset)
    }

    pub(super) fn tag(&mut self, origin: &Origin) -> RegisterId {
        let constant = match resolve(self.program, &self.variant.roots, origin) {
            Resolved::Integer => INTEGER_TAG,
            Resolved::Carried(register) if let Some(tag) = self.tags.carried[register] => {
                return tag;
            }
            Resolved::Object(Place::Outer(index)) => return self.field(Field::Record(index)),
            Resolved::Object(Place::Own(index))
                if let Some(position) = { self.scoped_objects().position(|own| own == index) } =>
            {
                return self.scope(SCOPE_OBJECTS + (1 + position as i64) * ObjectRecord::BYTES);
            }
            _ => UNKNOWN_TAG,
        };
        compute!(self.code, "mov.u64", constant)
    }

    /// Emits a statement with the updates of the tags that its results carry.
    pub(super) fn update_tags(&mut self, index: usize, statement: impl FnOnce(&mut Self)) {
        // The only accesses through carried tags may be ones that are not checked.
        let updates =
            if self.tags.scope.is_some() { self.program.provenance.updates(index) } else { &[] };
        let early: Vec<_> = updates.iter().map(|(_, rule)| self.apply(rule)).collect();
        statement(self);
        for (&(register, _), early) in updates.iter().zip(early) {
            let tag = early.unwrap_or_else(|| {
                let value = self.code.resized(&register.into(), 64);
                call!(self, U64 = "gpusan_tag", self.scope(0), value)
            });
            if let Some(carried) = self.tags.carried[register] {
                emit!(self.code, "mov.u64", carried, tag);
            }
        }
    }

    /// `None` for the rule that needs the statement's result.
    fn apply(&mut self, rule: &Rule) -> Option<RegisterId> {
        let tags: Vec<_> = rule.inputs().map(|origin| self.tag(origin)).collect();
        let code = &mut self.code;
        let if_integer =
            |code: &mut Code, tested: RegisterId, then: RegisterId, otherwise: Operand| {
                compute!(
                    code,
                    "selp.u64",
                    then,
                    otherwise,
                    compute!(code, "setp.eq.u64", tested, INTEGER_TAG)
                )
            };
        Some(match (rule, &tags[..]) {
            (Rule::Select(predicate, ..), &[a, b]) => compute!(code, "selp.u64", a, b, *predicate),
            (Rule::Difference(..), &[a, b]) => if_integer(code, b, a, UNKNOWN_TAG.into()),
            (Rule::Sum(..), &[a, b]) => {
                let difference = if_integer(code, b, a, UNKNOWN_TAG.into());
                if_integer(code, a, b, difference.into())
            }
            (_, &[a]) => compute!(code, "mov.u64", a),
            _ => return None,
        })
    }
}
