//! Takes an operation's qualifiers one by one, so that a form with any left over is refused.

use gpusan_ptx::instruction::{Opcode, Type};
use gpusan_ptx::op::{Alu, Qualifier, Rounding};

use super::scalar::AluMode;
use super::{Compute, Semantics};

pub struct AluForm<'a> {
    pub opcode: Opcode,
    pub types: &'a [Type],
    /// Whether the destination is `p|q`.
    pub has_pair: bool,
    /// What has been taken so far for the operation to use at run time.
    pub mode: AluMode,
    left: Vec<Qualifier>,
}

impl<'a> AluForm<'a> {
    pub fn of(alu: &'a Alu) -> Option<Self> {
        let mode = AluMode::new(*alu.types.first()?, *alu.types.last()?)?;
        let left = alu.qualifiers.to_vec();
        Some(Self { opcode: alu.opcode, types: &alu.types, has_pair: alu.has_pair, mode, left })
    }

    pub fn has(&self, qualifier: Qualifier) -> bool {
        self.left.contains(&qualifier)
    }

    pub fn take(&mut self, qualifier: Qualifier) -> bool {
        let position = self.left.iter().position(|own| *own == qualifier);
        position.map(|position| self.left.remove(position)).is_some()
    }

    /// Takes the first of the qualifiers that is present.
    pub fn take_any(&mut self, qualifiers: &[Qualifier]) -> Option<Qualifier> {
        qualifiers.iter().copied().find(|&qualifier| self.take(qualifier))
    }

    /// Takes a qualifier of one kind that holds one of the values, and gives that value.
    pub fn take_value<T: Copy>(
        &mut self,
        kind: fn(T) -> Qualifier,
        values: impl IntoIterator<Item = T>,
    ) -> Option<T> {
        values.into_iter().find(|&value| self.take(kind(value)))
    }

    pub fn take_rounding(&mut self, kind: fn(Rounding) -> Qualifier) -> bool {
        let rounding = self.take_value(kind, Rounding::ALL.iter().copied());
        rounding.inspect(|&rounding| self.mode.rounding = rounding).is_some()
    }

    /// The instruction's type, if it names just one.
    pub fn only_type(&self) -> Option<Type> {
        (self.types.len() == 1).then_some(self.mode.ty)
    }

    /// An operation that `compute` carries out through the shared per-lane loop.
    pub fn semantics(&self, compute: Compute, results: &[Type], sources: &[Type]) -> Semantics {
        Semantics {
            compute,
            mode: self.mode.pack(results, sources),
            results: results.to_vec(),
            sources: sources.to_vec(),
            reads_carry: false,
            writes_carry: false,
        }
    }

    /// An operation whose result and `count` sources all have the instruction's type.
    pub fn uniform(&self, compute: Compute, count: usize) -> Semantics {
        self.semantics(compute, &[self.mode.ty], &vec![self.mode.ty; count])
    }

    /// Whether every qualifier was taken and every result has its place.
    pub fn is_explained_by(&self, semantics: &Semantics) -> bool {
        self.left.is_empty() && semantics.results.len() == 1 + usize::from(self.has_pair)
    }
}
