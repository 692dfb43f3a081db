//! Gives a segment's values their vector registers. Nothing is spilled: a segment that does not fit
//! is made shorter.

use super::encode::{FAULTS, RowPlace, SCRATCH, X86Instruction, X86Operand, X86Register, x86};
use super::graph::{DataflowNode, Extra, NodeValue, Segment};

const REGISTERS: usize = SCRATCH as usize;

pub struct AllocatedSegment {
    pub body: Vec<X86Instruction>,
    /// Whether the body leaves some bit set in [`FAULTS`] for each lane that must be given up.
    pub has_tests: bool,
    pub stores: Vec<(RowPlace, X86Register)>,
}

struct Allocator<'a> {
    nodes: &'a [DataflowNode],
    /// The last node that reads each. Results are read after all nodes, and what is not needed never.
    last_use: Vec<Option<usize>>,
    held: [Option<NodeValue>; REGISTERS],
    body: Vec<X86Instruction>,
}

/// An error says how many of the segment's operations did fit.
pub fn allocate(segment: &Segment) -> Result<AllocatedSegment, u32> {
    let nodes = &segment.nodes[..];
    let mut last_use = vec![None; nodes.len()];
    for &(_, value) in &segment.stores {
        last_use[value.0] = Some(nodes.len());
    }
    let is_test = |index: usize| matches!(nodes[index], DataflowNode::Test(Some(_)));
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
            DataflowNode::Test(Some(value)) => {
                allocator.test(value, index, !has_tests).ok_or(fitting(index))?;
                has_tests = true;
            }
            DataflowNode::Instruction { .. } if allocator.last_use[index].is_some() => {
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
    fn register_of(&self, value: NodeValue) -> Option<X86Register> {
        self.held
            .iter()
            .position(|held| *held == Some(value))
            .map(|register| register as X86Register)
    }

    fn operand(&self, value: NodeValue) -> X86Operand {
        match (self.register_of(value), self.nodes[value.0]) {
            (Some(register), _) => X86Operand::Register(register),
            (None, DataflowNode::Load(place)) => X86Operand::Memory(place),
            _ => unreachable!("a computed value keeps its register until its last use"),
        }
    }

    /// Gives `value` a free register, or one with a load that is not `needed`, since that can be repeated.
    fn claim(&mut self, value: NodeValue, needed: &[NodeValue]) -> Option<X86Register> {
        let is_spare = |held: &Option<NodeValue>| {
            held.is_some_and(|own| {
                matches!(self.nodes[own.0], DataflowNode::Load(_)) && !needed.contains(&own)
            })
        };
        let free = self.held.iter().position(Option::is_none);
        let register = free.or_else(|| self.held.iter().position(is_spare))?;
        self.held[register] = Some(value);
        Some(register as X86Register)
    }

    fn in_register(&mut self, value: NodeValue, needed: &[NodeValue]) -> Option<X86Register> {
        let source = self.operand(value);
        if let X86Operand::Register(register) = source {
            return Some(register);
        }
        let register = self.claim(value, needed)?;
        self.body.push(X86Instruction::new(x86::VMOVUPS, register, 0, source));
        Some(register)
    }

    fn free_after(&mut self, index: usize) {
        for held in &mut self.held {
            held.take_if(|own| self.last_use[own.0] == Some(index));
        }
    }

    /// A number less itself is zero if it is finite.
    fn test(&mut self, value: NodeValue, index: usize, is_first: bool) -> Option<()> {
        let register = self.in_register(value, &[])?;
        let difference = if is_first { FAULTS } else { SCRATCH };
        self.body.push(X86Instruction::new(
            x86::VSUBPS,
            difference,
            register,
            X86Operand::Register(register),
        ));
        if !is_first {
            self.body.push(X86Instruction::new(
                x86::VPOR,
                FAULTS,
                FAULTS,
                X86Operand::Register(SCRATCH),
            ));
        }
        self.free_after(index);
        Some(())
    }

    fn compute(&mut self, index: usize) -> Option<()> {
        let node @ DataflowNode::Instruction { opcode, first, second, extra } = self.nodes[index]
        else {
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
                    X86Operand::Register(own) if self.last_use[addend.0] == Some(index) => own,
                    source => {
                        let copy = self.claim(NodeValue(index), needed)?;
                        self.body.push(X86Instruction::new(x86::VMOVUPS, copy, 0, source));
                        copy
                    }
                };
                self.held[usize::from(target)] = Some(NodeValue(index));
                self.free_after(index);
                target
            }
            _ => {
                self.free_after(index);
                self.claim(NodeValue(index), &[])?
            }
        };
        self.body
            .push(X86Instruction { byte, ..X86Instruction::new(opcode, target, first, second) });
        Some(())
    }
}
