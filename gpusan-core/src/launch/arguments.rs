//! A launch's arguments, each with the place and type that its kernel declares.

use std::ops::Range;
use std::sync::Arc;

use super::{BoundedPointer, PassedArgument, PassedKind};
use crate::memory::AllocationId;

const POINTER_BYTES: usize = size_of::<u64>();

/// As much of a parameter's type as PTX keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterType {
    /// An integer or a pointer.
    Integer,
    Float,
    /// A struct or an array, or any parameter of a kernel that has no PTX.
    Opaque,
}

/// One parameter of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelParameter {
    /// From the start of the kernel's parameter buffer.
    pub offset: usize,
    pub size: usize,
    pub declared: ParameterType,
}

impl KernelParameter {
    pub fn bytes(self) -> Range<usize> {
        self.offset..self.offset + self.size
    }
}

/// An argument, or a field of one, that points into an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PointerArgument {
    /// The index of its parameter.
    pub parameter: usize,
    pub address: u64,
    pub allocation: AllocationId,
}

#[derive(Clone, Debug, Default)]
pub struct Arguments {
    parameters: Arc<[KernelParameter]>,
    buffer: Vec<u8>,
    passed: Option<Arc<[PassedArgument]>>,
}

impl Arguments {
    /// Room for the parameters, which must be in ascending order.
    pub fn zeroed(parameters: Arc<[KernelParameter]>) -> Self {
        let buffer = vec![0; parameters.last().map_or(0, |last| last.bytes().end)];
        Self { parameters, buffer, passed: None }
    }

    pub fn with_passed(self, passed: Option<Arc<[PassedArgument]>>) -> Self {
        Self { passed, ..self }
    }

    /// What Rust gave for each parameter. Empty unless an edited binding has told.
    pub fn passed(&self) -> &[PassedArgument] {
        let passed = self.passed.as_deref().unwrap_or_default();
        &passed[..passed.len().min(self.parameters.len())]
    }

    /// The arguments that were passed as views.
    pub fn views(&self) -> Vec<BoundedPointer> {
        let all = self.passed().iter().zip(self.parameters.iter());
        let views = all.filter(|(passed, _)| passed.kind == PassedKind::View);
        let bounded = |(passed, parameter): (&PassedArgument, &KernelParameter)| BoundedPointer {
            offset: parameter.offset,
            bytes: passed.length.saturating_mul(passed.element.size) as u64,
        };
        views.map(bounded).collect()
    }

    pub fn parameters(&self) -> &[KernelParameter] {
        &self.parameters
    }

    /// All of them, laid out as the kernel declares them.
    pub fn buffer(&self) -> &[u8] {
        &self.buffer
    }

    pub fn buffer_mut(&mut self) -> &mut [u8] {
        &mut self.buffer
    }

    /// Each value that could be a pointer, with the index of its parameter.
    ///
    /// PTX declares a pointer as a 64-bit integer and a struct as bytes, so these are the aligned
    /// words that lie within one such parameter.
    pub fn possible_pointers(&self) -> impl Iterator<Item = (usize, u64)> {
        let parameters = self.parameters.iter().enumerate();
        let candidates = parameters.filter(|(_, own)| own.declared != ParameterType::Float);
        candidates.flat_map(|(index, parameter)| {
            let Range { start, end } = parameter.bytes();
            let aligned = self.buffer.get(start.next_multiple_of(POINTER_BYTES)..end);
            let words = aligned.unwrap_or_default().as_chunks().0.iter();
            words.map(move |word| (index, u64::from_le_bytes(*word)))
        })
    }

    /// The possible pointers for which `allocation_at` knows an allocation.
    pub fn resolve(
        &self,
        allocation_at: impl Fn(u64) -> Option<AllocationId>,
    ) -> Vec<PointerArgument> {
        let resolve = |(parameter, address)| {
            Some(PointerArgument { parameter, address, allocation: allocation_at(address)? })
        };
        self.possible_pointers().filter_map(resolve).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::ParameterType::*;
    use super::*;

    #[test]
    fn only_whole_words_of_integers_and_structs_are_pointers() {
        const ADDRESS: u64 = 0x7f00_0000_1000;
        let layout = [(0, 8, Integer), (8, 4, Integer), (12, 4, Integer), (16, 8, Float)];
        let layout = layout.into_iter().chain([(24, 1, Integer), (28, 20, Opaque)]);
        let layout =
            layout.map(|(offset, size, declared)| KernelParameter { offset, size, declared });
        let mut arguments = Arguments::zeroed(layout.collect());
        arguments.buffer_mut().as_chunks_mut().0.fill(ADDRESS.to_le_bytes());

        let found = arguments.resolve(|address| (address == ADDRESS).then_some(AllocationId(1)));
        assert_eq!(found.iter().map(|pointer| pointer.parameter).collect::<Vec<_>>(), [0, 5, 5]);
        assert_eq!(arguments.resolve(|_| None), []);
    }
}
