//! Moves undefined bits between shadow registers and the init shadow. `device/init.h` has its form.

use gpusan_ptx::instruction::{Instruction, Operand, Space, Type};
use gpusan_ptx::ir::RegisterId;
use gpusan_ptx::op::{MemoryEffect, MemoryOp, Update};

use super::access::LocatedPart;
use super::objects::Located;
use super::shadow_registers::ShadowRegister;
use super::{Emitter, call};
use crate::abi::memory::WORD;
use crate::builder::{at, compute, emit, pair, when};

impl Emitter<'_> {
    pub(super) fn follow_init(
        &mut self,
        site: u32,
        op: &MemoryOp,
        instruction: &Instruction,
        parts: &[LocatedPart],
    ) {
        let states = self.states_of(op, parts);
        let loaded: Vec<_> = match &states {
            Some(states) if op.effect == MemoryEffect::Store => {
                self.store_states(site, op, states, parts);
                return self.make_defined(instruction);
            }
            Some(states) => self.load_states(site, states, parts, self.batched.early_states),
            None if op.effect == MemoryEffect::Store => Vec::new(),
            None => parts.iter().map(|part| self.load_state(site, part)).collect(),
        };
        for (index, part) in parts.iter().enumerate() {
            match op.effect {
                MemoryEffect::Load => {}
                MemoryEffect::Store | MemoryEffect::Atomic(Update::Exchange) => {
                    self.store_state(site, op, part)
                }
                MemoryEffect::Atomic(_) => self.update_state(site, op, loaded[index], part),
            }
        }
        self.make_defined(instruction);
        let state_at = |start| loaded[parts.iter().position(|part| part.start == start)?];
        for (result, index) in op.results.iter().zip(0..).filter(|_| op.element.bits() <= 64) {
            let Operand::Register(result) = *result else { continue };
            match (parts, &loaded[..]) {
                // Only a field of the word has a state, and it may lie anywhere in the register.
                ([field], &[Some(state)]) if field.size < op.element.bytes().min(WORD) => {
                    self.set_whole(result, state.origin)
                }
                _ => self.take_state(result, op.element, index * op.element.bytes(), state_at),
            }
        }
    }

    /// The address of the state of a part's word, with its space and type, if those are known now.
    fn inline_state(&mut self, part: &LocatedPart) -> Option<(Operand, String)> {
        let Located::Known(object) = part.object else { return None };
        let (shadow, space) = self.near_init_shadow(object)?;
        let bits = self.code.bits(shadow);
        let offset = self.code.resized(&part.offset.into(), bits);
        let (index, ty) = match space {
            Space::Global => (compute!(self.code, "shr.u64", offset, WORD.ilog2()), "u8"),
            _ => (compute!(self.code, "and.b{bits}", offset, -i64::from(WORD)), "u32"),
        };
        let address = compute!(self.code, "add.u{bits}", shadow, index);
        Some((at(address, 0), format!("{}.{ty}", space.word())))
    }

    /// Whether only a call can tell if a part has a state.
    fn may_have_state(&self, part: &LocatedPart) -> bool {
        match part.object {
            Located::Known(_) => false,
            Located::Descriptor(_) => self.plan.variant.possible_shadows(self.flat, None).init,
            Located::Global(_) => self.plan.variant.looked_up.init,
        }
    }

    /// A part's undefined bits and their origin; `None` if it is always written.
    fn load_state(&mut self, site: u32, part: &LocatedPart) -> Option<ShadowRegister> {
        let inline = self.inline_state(part);
        if inline.is_none() && !self.may_have_state(part) {
            return None;
        }
        let [origin, bits] = [(); 2].map(|()| compute!(self.code, "mov.u32", 0));
        let ask = |this: &mut Self| this.ask_state(site, part, origin, bits);
        match inline {
            Some((address, form)) => {
                let state = compute!(self.code, "ld.{form}", address);
                let may_be_unwritten = compute!(self.code, "setp.ne.u32", state, 0);
                self.rarely(when(may_be_unwritten), ask);
            }
            None => ask(self),
        }
        Some(ShadowRegister { origin, bits: Some(bits) })
    }

    /// Has the device code set a part's undefined bits and their origin.
    pub(super) fn ask_state(
        &mut self,
        site: u32,
        part: &LocatedPart,
        origin: RegisterId,
        bits: RegisterId,
    ) {
        let (head, id) = (self.state_arguments(site, part), self.object_id(part.object));
        let both = call!(self, U64 = "gpusan_load_init", head, id, part.offset, part.size);
        emit!(self.code, "mov.b64", pair(bits, origin), both);
    }

    /// Gives a loaded element, `start` bytes into its access, the undefined bits of its words.
    fn take_state(
        &mut self,
        result: RegisterId,
        element: Type,
        start: u32,
        state_at: impl Fn(u32) -> Option<ShadowRegister>,
    ) {
        let Some(ShadowRegister { bits: Some(own), .. }) = self.shadows.of[result] else { return };
        let within = start % WORD;
        let starts = (start - within..start + element.bytes()).step_by(WORD as usize);
        let words: Vec<_> = starts.map(state_at).collect();
        let origins = words.iter().flatten().map(|word| word.origin);
        let Some(origin) = origins.reduce(|a, b| compute!(self.code, "max.u32", a, b)) else {
            return;
        };
        let bits = words.iter().map(|word| {
            word.and_then(|word| word.bits).unwrap_or_else(|| compute!(self.code, "mov.b32", 0))
        });
        let bits = match bits.collect::<Vec<_>>()[..] {
            [low, high] => compute!(self.code, "mov.b64", pair(low, high)),
            ref one => compute!(self.code, "shr.b32", one[0], within * 8),
        };
        self.code.assign(own, bits, element);
        self.set_bits(result, origin, own);
    }

    pub(super) fn store_state(&mut self, site: u32, op: &MemoryOp, part: &LocatedPart) {
        let own = part.elements(op.values, op.element);
        let may_be_undefined = own.clone().any(|value| self.shadow_of(value).is_some());
        let origin = self.merged_origin(own);
        let masks: Vec<_> = op.values.iter().map(|value| self.bits_of(value)).collect();
        let change = |this: &mut Self| {
            let bits = this.word_of(&masks, op.element, part);
            this.change_state(site, part, bits.into(), origin);
        };
        let undefined = self.has_origin(origin);
        match self.inline_state(part) {
            Some((address, form)) if part.size == WORD => {
                let mark = |this: &mut Self| emit!(this.code, "st.{form}", address, 0);
                if may_be_undefined {
                    self.either(when(undefined), change, mark)
                } else {
                    mark(self)
                }
            }
            Some((address, form)) => {
                let state = compute!(self.code, "ld.{form}", address);
                let changes = compute!(self.code, "setp.ne.or.u32", state, 0, undefined);
                self.rarely(when(changes), change);
            }
            None if self.may_have_state(part) => change(self),
            None if may_be_undefined => self.rarely(when(undefined), change),
            None => {}
        }
    }

    /// An atomic computes on what was there and on its operands.
    fn update_state(
        &mut self,
        site: u32,
        op: &MemoryOp,
        old: Option<ShadowRegister>,
        part: &LocatedPart,
    ) {
        let operands = op.values.iter().chain(op.replacement);
        if old.is_none() && operands.clone().all(|value| self.shadow_of(value).is_none()) {
            return;
        }
        let mut origin = self.merged_origin(operands);
        if let Some(old) = old {
            origin = compute!(self.code, "max.u32", origin, old.origin);
        }
        let undefined = self.has_origin(origin);
        self.rarely(when(undefined), |this| {
            let origin = this.computed(origin);
            this.change_state(site, part, u32::MAX.into(), origin);
        });
    }

    fn change_state(&mut self, site: u32, part: &LocatedPart, bits: Operand, origin: RegisterId) {
        let head = self.state_arguments(site, part);
        call!(self, "gpusan_store_init", head, part.offset, part.size, bits, origin);
    }

    /// The arguments that both `gpusan_load_init` and `gpusan_store_init` start with.
    fn state_arguments(&mut self, site: u32, part: &LocatedPart) -> Operand {
        let log = self.log();
        let rest = [site.into(), self.object_space(part.object), self.init_shadow(part.object)];
        Operand::List([log.elements(), &rest].concat())
    }
}
