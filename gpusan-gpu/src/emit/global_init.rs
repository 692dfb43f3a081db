//! Reads or sets the init shadow of a whole access to global memory at once.
//!
//! A word there has one byte of state, so those of a vector fit in a register. If they are all
//! zero, or are all to become so, no part of the access needs a look of its own.

use gpusan_ptx::instruction::{Guard, Instruction, Operand};
use gpusan_ptx::ir::RegisterId;
use gpusan_ptx::op::MemoryOp;

use super::Emitter;
use super::access::LocatedPart;
use super::objects::Located;
use super::shadow_registers::ShadowRegister;
use crate::abi::memory::{WIDEST_SPAN, WORD};
use crate::builder::{at, compute, emit, when};

/// The states of all the words of an access.
pub struct States {
    address: RegisterId,
    bits: u32,
    /// For an object that was looked up, whether it has them.
    exist: Option<Guard>,
}

impl Emitter<'_> {
    /// `None` if the parts' states are not kept in global memory, or cannot be taken together.
    pub(super) fn states_of(&mut self, op: &MemoryOp, parts: &[LocatedPart]) -> Option<States> {
        let first = parts.first().filter(|own| self.is_global(own.object))?;
        let start = compute!(self.code, "sub.s64", first.offset, first.start);
        // The compiler may have widened a load past its object, and so past the shadow.
        let is_whole = parts.len() as u32 == op.size.div_ceil(WORD);
        is_whole.then(|| self.states_at(first.object, start, op.size))?
    }

    pub(super) fn states_at(
        &mut self,
        object: Located,
        offset: RegisterId,
        size: u32,
    ) -> Option<States> {
        let widest = if self.plan.variant.has_aligned_shadows { WIDEST_SPAN } else { WORD };
        if !self.plan.inlines_global_checks || !self.global_shadows(object).init || size > widest {
            return None;
        }
        let (shadow, code) = (self.init_shadow(object), &mut self.code);
        let exist = matches!(object, Located::Global(_))
            .then(|| when(compute!(code, "setp.ne.u64", shadow.clone(), 0)));
        let word = compute!(code, "shr.u64", offset, WORD.ilog2());
        let address = compute!(code, "add.u64", shadow, word);
        Some(States { address, bits: 8 * size.div_ceil(WORD), exist })
    }

    /// Zero if all the words are written.
    pub(super) fn read_states(&mut self, states: &States, guard: Option<Guard>) -> RegisterId {
        let all = compute!(self.code, "mov.u32", 0);
        let operands = vec![all.into(), at(states.address, 0)];
        let load = Instruction::new(&format!("ld.global.u{}", states.bits), operands);
        self.code.push(Instruction { guard: states.exist.or(guard), ..load });
        all
    }

    /// Each part's undefined bits. `early` holds the states if a batch has read them ahead.
    pub(super) fn load_states(
        &mut self,
        site: u32,
        states: &States,
        parts: &[LocatedPart],
        early: Option<RegisterId>,
    ) -> Vec<Option<ShadowRegister>> {
        let all = early.unwrap_or_else(|| self.read_states(states, None));
        let zero = |_| [(); 2].map(|()| compute!(self.code, "mov.u32", 0));
        let loaded: Vec<_> = parts.iter().map(zero).collect();
        let may_be_unwritten = compute!(self.code, "setp.ne.u32", all, 0);
        self.rarely(when(may_be_unwritten), |this| {
            for (part, &[origin, bits]) in parts.iter().zip(&loaded) {
                this.ask_state(site, part, origin, bits);
            }
        });
        let shadow = |[origin, bits]: [_; 2]| Some(ShadowRegister { origin, bits: Some(bits) });
        loaded.into_iter().map(shadow).collect()
    }

    pub(super) fn store_states(
        &mut self,
        site: u32,
        op: &MemoryOp,
        states: &States,
        parts: &[LocatedPart],
    ) {
        let mark = |this: &mut Self| match parts {
            [part] if part.size < WORD => this.mark_bytes(states, part),
            _ => {
                let operands = vec![at(states.address, 0), Operand::from(0)];
                let store = Instruction::new(&format!("st.global.u{}", states.bits), operands);
                this.code.push(Instruction { guard: states.exist, ..store });
            }
        };
        if op.values.iter().all(|value| self.shadow_of(value).is_none()) {
            return mark(self);
        }
        let origin = self.merged_origin(op.values);
        let undefined = self.has_origin(origin);
        let change = |this: &mut Self| parts.iter().for_each(|own| this.store_state(site, op, own));
        self.either(when(undefined), change, mark);
    }

    /// Marks a part of a word as written. Other threads may be marking the rest.
    fn mark_bytes(&mut self, states: &States, part: &LocatedPart) {
        let (state, code) = (self.read_states(states, None), &mut self.code);
        let [offset, address] =
            [part.offset, states.address].map(|own| code.resized(&own.into(), 32));
        let within = compute!(code, "and.b32", offset, WORD - 1);
        let bytes = compute!(code, "shl.b32", (1u32 << part.size) - 1, within);
        let changes = compute!(code, "setp.ne.u32", compute!(code, "and.b32", state, bytes), 0);
        let end = code.open(when(changes));
        let shift = compute!(code, "shl.b32", compute!(code, "and.b32", address, 3), 3);
        let kept = compute!(code, "not.b32", compute!(code, "shl.b32", bytes, shift));
        emit!(
            code,
            "red.global.and.b32",
            at(compute!(code, "and.b64", states.address, -4), 0),
            kept
        );
        code.close(end);
    }
}
