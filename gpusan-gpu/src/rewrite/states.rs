//! Moves undefined bits between registers and the states of memory. `device/states.h` has their form.

use gpusan_core::fault::AccessMode;
use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Space, Type};
use gpusan_ptx::ir::RegisterId;

use super::memory::{Found, Piece, stored_value};
use super::taint::Taint;
use super::{Rewriter, Role, call};
use crate::code::{at, compute, emit, when};
use crate::layout::{COMPUTED, ObjectRecord, WORD};
use crate::program::access::Access;
use crate::variant::Field;

impl Rewriter<'_> {
    /// Moves taints between an access's registers and the states of its bytes.
    pub(super) fn follow_states(
        &mut self,
        access: &Access,
        instruction: &Instruction,
        pieces: &[Piece],
    ) {
        let site = self.site(Role::Access(access.manner));
        let mode = access.manner.mode;
        let load = |piece| self.load_state(site, piece);
        let loaded: Vec<_> =
            pieces.iter().filter(|_| mode != AccessMode::Write).map(load).collect();
        for (index, piece) in pieces.iter().enumerate() {
            if mode == AccessMode::Write || instruction.has("exch") {
                self.store_state(site, stored_value(instruction).elements(), access.element, piece);
            } else if mode == AccessMode::Atomic {
                self.update_state(site, instruction, loaded[index], piece);
            }
        }
        self.make_defined(instruction);
        if !matches!(instruction.opcode, Opcode::St | Opcode::Red) && access.element.bits() <= 64 {
            let state_at = |start| loaded[pieces.iter().position(|piece| piece.start == start)?];
            for (result, index) in instruction.operands[0].elements().iter().zip(0..) {
                if let Operand::Register(result) = *result {
                    self.take_state(
                        result,
                        access.element,
                        index * access.element.bytes(),
                        state_at,
                    );
                }
            }
        }
    }

    /// The state of a piece's word and a way to store to it, where those are cheap.
    fn state_place(&mut self, piece: &Piece) -> Option<(Operand, String)> {
        let Found::Known(place) = piece.object else { return None };
        let (states, space) = self.near_states(place)?;
        let bits = self.code.bits(states);
        let offset = self.code.resized(&piece.offset.into(), bits);
        let (index, ty) = match space {
            Space::Global => (compute!(self.code, "shr.u64", offset, WORD.ilog2()), "u8"),
            _ => (compute!(self.code, &format!("and.b{bits}"), offset, -(WORD as i64)), "u32"),
        };
        let address = compute!(self.code, &format!("add.u{bits}"), states, index);
        Some((at(address, 0), format!("{}.{ty}", space.word())))
    }

    /// The generic address of an object's states, or zero.
    fn found_states(&mut self, object: Found) -> Operand {
        match object {
            Found::Known(place) => self.states(place).map_or(0.into(), Operand::from),
            Found::Record(record) => {
                compute!(self.code, "ld.u64", at(record, ObjectRecord::STATES)).into()
            }
        }
    }

    /// A piece's undefined bits and their origin; `None` if it is always written.
    fn load_state(&mut self, site: u32, piece: &Piece) -> Option<Taint> {
        let near = self.state_place(piece);
        if near.is_none() && (matches!(piece.object, Found::Known(_)) || !self.variant.checks.init)
        {
            return None;
        }
        let [origin, bits] = [(); 2].map(|()| compute!(self.code, "mov.u32", 0));
        let ask = |this: &mut Self| {
            let (log, launch) = (this.field(Field::Log), this.launch());
            let (memory, states, id) = (
                this.found_memory(piece.object),
                this.found_states(piece.object),
                this.found_id(piece.object),
            );
            let both = call!(
                this,
                U64 = "gpusan_load_state",
                log,
                launch,
                site,
                memory,
                states,
                id,
                piece.offset,
                piece.size
            );
            emit!(this.code, "mov.b64", Operand::Vector(vec![bits.into(), origin.into()]), both);
        };
        match near {
            Some((address, form)) => {
                let state = compute!(self.code, &format!("ld.{form}"), address);
                let may_be_unwritten = compute!(self.code, "setp.ne.u32", state, 0);
                self.rarely(when(may_be_unwritten), ask);
            }
            None => ask(self),
        }
        Some(Taint { origin, bits: Some(bits) })
    }

    /// Gives a loaded element, `start` bytes into its access, the taint of its words.
    fn take_state(
        &mut self,
        result: RegisterId,
        element: Type,
        start: u32,
        state_at: impl Fn(u32) -> Option<Taint>,
    ) {
        let Some(Taint { bits: Some(own), .. }) = self.taints.of[result] else { return };
        let within = start % WORD as u32;
        let words = (start - within..start + element.bytes()).step_by(WORD as usize).map(state_at);
        let words: Vec<_> = words.collect();
        let origins: Vec<_> = words.iter().flatten().map(|word| word.origin).collect();
        let Some(origin) = origins.into_iter().reduce(|a, b| compute!(self.code, "max.u32", a, b))
        else {
            return;
        };
        let bits = words.iter().map(|word| {
            word.and_then(|word| word.bits).unwrap_or_else(|| compute!(self.code, "mov.b32", 0))
        });
        let bits = match bits.collect::<Vec<_>>()[..] {
            [low, high] => {
                compute!(self.code, "mov.b64", Operand::Vector(vec![low.into(), high.into()]))
            }
            ref one => compute!(self.code, "shr.b32", one[0], within * 8),
        };
        self.code.assign(own, bits, element);
        self.set_bits(result, origin, own);
    }

    fn store_state(&mut self, site: u32, elements: &[Operand], element: Type, piece: &Piece) {
        let count = piece.size.div_ceil(element.bytes()) as usize;
        let own = elements.iter().skip((piece.start / element.bytes()) as usize).take(count);
        let is_tainted = own.clone().any(|part| self.taint_of(part).is_some());
        let origin = self.merged_origin(own);
        let masks = elements.iter().map(|part| self.taint_of(part).and_then(|taint| taint.bits));
        let masks: Vec<_> = masks.map(|bits| bits.map_or(0.into(), Operand::from)).collect();
        let change = |this: &mut Self| {
            let bits = this.word_of(&masks, element, piece);
            this.change_state(site, piece, bits.into(), origin);
        };
        let undefined = self.has_origin(origin);
        match (self.state_place(piece), piece.object) {
            (Some((address, form)), _) if piece.size == WORD as u32 => {
                let mark = |this: &mut Self| emit!(this.code, &format!("st.{form}"), address, 0);
                if is_tainted { self.either(when(undefined), change, mark) } else { mark(self) }
            }
            (Some((address, form)), _) => {
                let state = compute!(self.code, &format!("ld.{form}"), address);
                let changes = compute!(self.code, "setp.ne.or.u32", state, 0, undefined);
                self.rarely(when(changes), change);
            }
            (None, Found::Record(_)) if self.variant.checks.init => change(self),
            (None, _) if is_tainted => self.rarely(when(undefined), change),
            (None, _) => {}
        }
    }

    /// An atomic computes on what was there and on its operands.
    fn update_state(
        &mut self,
        site: u32,
        instruction: &Instruction,
        old: Option<Taint>,
        piece: &Piece,
    ) {
        if old.is_none() && !self.reads_taint(instruction) {
            return;
        }
        let operands = instruction
            .operands
            .iter()
            .skip_while(|operand| !matches!(operand, Operand::Address(_)));
        let mut origin = self.merged_origin(operands);
        if let Some(old) = old {
            origin = compute!(self.code, "max.u32", origin, old.origin);
        }
        let undefined = self.has_origin(origin);
        self.rarely(when(undefined), |this| {
            let origin = compute!(this.code, "or.b32", origin, COMPUTED);
            this.change_state(site, piece, u32::MAX.into(), origin);
        });
    }

    fn change_state(&mut self, site: u32, piece: &Piece, bits: Operand, origin: RegisterId) {
        let (log, launch) = (self.field(Field::Log), self.launch());
        let (memory, states) = (self.found_memory(piece.object), self.found_states(piece.object));
        call!(
            self,
            "gpusan_store_state",
            log,
            launch,
            site,
            memory,
            states,
            piece.offset,
            piece.size,
            bits,
            origin
        );
    }
}
