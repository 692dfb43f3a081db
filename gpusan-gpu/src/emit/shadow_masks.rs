//! How `and` and `or` pass undefined bits. A defined bit of one operand can hide the other's.

use gpusan_ptx::analysis::shadow::{FlowRule, extracts_field};
use gpusan_ptx::instruction::Operand;
use gpusan_ptx::ir::RegisterId;

use super::Emitter;
use crate::builder::compute;

impl Emitter<'_> {
    pub(super) fn mask(
        &mut self,
        rule: FlowRule,
        result: RegisterId,
        sources: [&Operand; 2],
        is_stored: bool,
    ) {
        let width = self.code.bits(result);
        let ty = if width == 1 { "pred".to_owned() } else { format!("b{width}") };
        let undefined = sources.map(|source| match (width, self.shadow_of(source)) {
            (1, Some(shadow)) => self.has_origin(shadow.origin).into(),
            (1, None) => compute!(self.code, "setp.ne.u32", 0, 0).into(),
            _ => self.bits_of(source),
        });
        // What is left of each operand's undefined bits where the other lets them through.
        let [a, b] = [(0, 1), (1, 0)].map(|(own, other)| {
            let lets_through = if rule == FlowRule::And { "mov" } else { "not" };
            let open = compute!(self.code, "{lets_through}.{ty}", sources[other].clone());
            let open = compute!(self.code, "or.{ty}", open, undefined[other].clone());
            compute!(self.code, "and.{ty}", open, undefined[own].clone())
        });
        let left = compute!(self.code, "or.{ty}", a, b);
        let mut origin = self.merged_origin(sources);
        if width == 1 {
            let origin = compute!(self.code, "selp.u32", origin, 0, left);
            return self.set_whole(result, origin);
        }
        let constant = sources.into_iter().find_map(|source| match *source {
            Operand::Integer(mask) => Some(mask as u64),
            _ => None,
        });
        match constant {
            Some(mask) if rule == FlowRule::And && extracts_field(mask) => {
                origin = self.computed(origin);
            }
            Some(_) if rule == FlowRule::And => {}
            // Only a store makes it matter whether the bits were computed or moved.
            _ if is_stored => {
                let is_computed = self.splits_bytes(&undefined, left, constant.is_some());
                origin =
                    compute!(self.code, "selp.u32", self.computed(origin), origin, is_computed);
            }
            _ => {}
        }
        self.set_bits(result, origin, left);
    }

    /// Whether `and` or `or` does more than drop whole undefined bytes, and leaves `left` of them.
    fn splits_bytes(
        &mut self,
        undefined: &[Operand; 2],
        left: RegisterId,
        is_constant: bool,
    ) -> RegisterId {
        let (width, [a, b]) = (self.code.bits(left), undefined.clone());
        let before = compute!(self.code, "or.b{width}", a.clone(), b.clone());
        let splits = self.changes_part_of_a_byte(before.into(), left);
        if is_constant {
            // Setting a bit-field first clears it; setting a flag does not.
            let was_split = self.changes_part_of_a_byte((-1).into(), before);
            let was_whole = compute!(self.code, "not.pred", was_split);
            return compute!(self.code, "and.pred", splits, was_whole);
        }
        let both = compute!(self.code, "and.b{width}", a, b);
        compute!(self.code, "setp.ne.or.b{width}", both, 0, splits)
    }

    /// Whether some byte of `after` is neither zero nor what it was.
    fn changes_part_of_a_byte(&mut self, before: Operand, after: RegisterId) -> RegisterId {
        let (width, code) = (self.code.bits(after), &mut self.code);
        let low_bits = u64::from_le_bytes([0x7f; 8]) >> (64 - width);
        let changed = compute!(code, "xor.b{width}", before, after);
        // The top bit of each byte comes to say whether the byte has any.
        let [changed, left] = [changed, after].map(|bits| {
            let low = compute!(code, "and.b{width}", bits, low_bits);
            let carried = compute!(code, "add.u{width}", low, low_bits);
            compute!(code, "or.b{width}", carried, bits)
        });
        let both = compute!(code, "and.b{width}", changed, left);
        let tops = compute!(code, "and.b{width}", both, low_bits << 1 & !low_bits);
        compute!(code, "setp.ne.b{width}", tops, 0)
    }
}
