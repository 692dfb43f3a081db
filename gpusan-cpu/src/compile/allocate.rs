//! Gives a segment's values their vector registers. Nothing is spilled: a segment that does not fit
//! is made shorter.

use super::encode::{FAULTS, Instruction, Operand, Place, Register, SCRATCH, x86};
use super::graph::{Extra, Node, Segment, Vector};

const REGISTERS: usize = SCRATCH as usize;

pub struct AllocatedSegment {
    pub body: Vec<Instruction>,
    /// Whether the body leaves some bit set in [`FAULTS`] for each lane that must be given up.
    pub has_tests: bool,
    pub stores: Vec<(Place, Register)>,
}

struct Allocator<'a> {
    nodes: &'a [Node],
    /// The last node that reads each. Results are read after all nodes, and what is not needed never.
    last_use: Vec<Option<usize>>,
    held: [Option<Vector>; REGISTERS],
    body: Vec<Instruction>,
}

/// An error says how many of the segment's operations did fit.
pub fn allocate(segment: &Segment) -> Result<AllocatedSegment, u32> {
    let nodes = &segment.nodes[..];
    let mut last_use = vec![None; nodes.len()];
    for &(_, value) in &segment.stores {
        last_use[value.0] = Some(nodes.len());
    }
    let is_test = |index: usize| matches!(nodes[index], Node::Test(Some(_)));
    for index in (0..nodes.len()).rev() {
        if is_test(index) || last_use[index].is_some() {
            nodes[index].sources().for_each(|source| _ = last_use[source.0].get_or_insert(index));
        }
    }
    let mut allocator = Allocator { nodes, last_use, held: [None; REGISTERS], body: Vec::new() };
    let (mut has_tests, fitting) =
        (false, |index| segment.ends.partition_point(|&end| end <= index) as u32);
    for (index, &node) in nodes.iter().enumerate() {
        match node {
            Node::Test(Some(value)) => {
                allocator.test(value, index, !has_tests).ok_or(fitting(index))?;
                has_tests = true;
            }
            Node::Instruction { .. } if allocator.last_use[index].is_some() => {
                allocator.compute(index).ok_or(fitting(index))?
            }
            _ => {}
        }
    }
    let results = Vec::from_iter(segment.stores.iter().map(|&(_, value)| value));
    let mut stores = Vec::new();
    for &(place, value) in &segment.stores {
        let register = allocator.in_register(value, &results);
        stores.push((place, register.ok_or(segment.ends.len() as u32 * 3 / 4)?));
    }
    Ok(AllocatedSegment { body: allocator.body, has_tests, stores })
}

impl Allocator<'_> {
    fn register_of(&self, value: Vector) -> Option<Register> {
        self.held.iter().position(|held| *held == Some(value)).map(|register| register as Register)
    }

    fn operand(&self, value: Vector) -> Operand {
        match (self.register_of(value), self.nodes[value.0]) {
            (Some(register), _) => Operand::Register(register),
            (None, Node::Load(place)) => Operand::Memory(place),
            _ => unreachable!("a computed value keeps its register until its last use"),
        }
    }

    /// Gives `value` a free register, or one with a load that is not `needed`, since that can be repeated.
    fn claim(&mut self, value: Vector, needed: &[Vector]) -> Option<Register> {
        let is_spare = |held: &Option<Vector>| {
            held.is_some_and(|own| {
                matches!(self.nodes[own.0], Node::Load(_)) && !needed.contains(&own)
            })
        };
        let free = self.held.iter().position(Option::is_none);
        let register = free.or_else(|| self.held.iter().position(is_spare))?;
        self.held[register] = Some(value);
        Some(register as Register)
    }

    fn in_register(&mut self, value: Vector, needed: &[Vector]) -> Option<Register> {
        let source = self.operand(value);
        if let Operand::Register(register) = source {
            return Some(register);
        }
        let register = self.claim(value, needed)?;
        self.body.push(Instruction::new(x86::VMOVUPS, register, 0, source));
        Some(register)
    }

    fn free_after(&mut self, index: usize) {
        for held in &mut self.held {
            held.take_if(|own| self.last_use[own.0] == Some(index));
        }
    }

    /// A number less itself is zero if it is finite.
    fn test(&mut self, value: Vector, index: usize, is_first: bool) -> Option<()> {
        let register = self.in_register(value, &[])?;
        let difference = if is_first { FAULTS } else { SCRATCH };
        self.body.push(Instruction::new(
            x86::VSUBPS,
            difference,
            register,
            Operand::Register(register),
        ));
        if !is_first {
            self.body.push(Instruction::new(x86::VPOR, FAULTS, FAULTS, Operand::Register(SCRATCH)));
        }
        self.free_after(index);
        Some(())
    }

    fn compute(&mut self, index: usize) -> Option<()> {
        let node @ Node::Instruction { opcode, first, second, extra } = self.nodes[index] else {
            return None;
        };
        let needed = &Vec::from_iter(node.sources());
        let first = first.map_or(Some(0), |first| self.in_register(first, needed))?;
        let byte = match extra {
            Extra::Byte(byte) => Some(byte),
            Extra::Mask(mask) => Some(self.in_register(mask, needed)? << 4),
            _ => None,
        };
        if opcode.is_reversed() {
            self.in_register(second, needed)?;
        }
        let second = self.operand(second);
        let target = match extra {
            Extra::Addend(addend) => {
                let target = match self.operand(addend) {
                    Operand::Register(own) if self.last_use[addend.0] == Some(index) => own,
                    source => {
                        let copy = self.claim(Vector(index), needed)?;
                        self.body.push(Instruction::new(x86::VMOVUPS, copy, 0, source));
                        copy
                    }
                };
                self.held[usize::from(target)] = Some(Vector(index));
                self.free_after(index);
                target
            }
            _ => {
                self.free_after(index);
                self.claim(Vector(index), &[])?
            }
        };
        self.body.push(Instruction { byte, ..Instruction::new(opcode, target, first, second) });
        Some(())
    }
}
