//! Reads an instruction's modifiers, and notices any that nobody asked for.

use gpusan_ptx::instruction::{Instruction, Modifier, Opcode, Operand, Type};

use super::real::Rounding;
use super::scalar::Mode;
use super::{Compute, Semantics};

/// An instruction whose words are taken one by one.
pub struct Form<'a> {
    pub opcode: Opcode,
    pub types: Vec<Type>,
    /// Whether the destination is `p|q`.
    pub has_pair: bool,
    /// What has been read so far for the operation to use at run time.
    pub mode: Mode,
    words: Vec<&'a str>,
    source_count: usize,
}

impl<'a> Form<'a> {
    pub fn read(instruction: &'a Instruction) -> Option<Self> {
        let is_foreign = |modifier| matches!(modifier, &Modifier::Space(_) | &Modifier::Vector(_));
        if instruction.modifiers.iter().any(is_foreign) {
            return None;
        }
        let types: Vec<Type> = instruction.types().collect();
        let (destination, sources) = instruction.operands.split_first()?;
        Some(Self {
            opcode: instruction.opcode,
            has_pair: matches!(destination, Operand::Pair(_)),
            mode: Mode::new(*types.first()?, *types.last()?)?,
            types,
            words: instruction.words().collect(),
            source_count: sources.len(),
        })
    }

    pub fn has(&self, word: &str) -> bool {
        self.words.contains(&word)
    }

    pub fn take(&mut self, word: &str) -> bool {
        let position = self.words.iter().position(|own| *own == word);
        position.map(|position| self.words.remove(position)).is_some()
    }

    /// Takes the first of `words` that is present.
    pub fn take_any(&mut self, words: &[&'static str]) -> Option<&'static str> {
        words.iter().copied().find(|word| self.take(word))
    }

    /// Takes the first of the words that is present, and gives its meaning.
    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(word, _)| self.take(word)).map(|&(_, meaning)| meaning)
    }

    /// Takes one of the four `words`, given as to nearest, to zero, down and up.
    pub fn take_rounding(&mut self, words: [&str; 4]) -> bool {
        let rounding = words.iter().position(|word| self.take(word));
        rounding.inspect(|&index| self.mode.rounding = Rounding::ALL[index]).is_some()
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

    /// Whether every word was taken and every operand has its place.
    pub fn is_explained_by(&self, semantics: &Semantics) -> bool {
        self.words.is_empty()
            && semantics.sources.len() == self.source_count
            && semantics.results.len() == 1 + usize::from(self.has_pair)
    }
}

pub const FLOAT_ROUNDINGS: [&str; 4] = ["rn", "rz", "rm", "rp"];
pub const INTEGER_ROUNDINGS: [&str; 4] = ["rni", "rzi", "rmi", "rpi"];
