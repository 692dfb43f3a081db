//! A segment as vector instructions on eight lanes, each of which gives a new value.

use super::encode::{Opcode, RowPlace, RowTable, x86};
use crate::program::{Program, Value, Width};
use crate::registers::{Lanes, Row, Slot, WARP};

/// The result of a [`DataflowNode`], by its index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NodeValue(pub usize);

/// The operand that some instructions have besides their two sources.
#[derive(Clone, Copy)]
pub enum Extra {
    None,
    Byte(u8),
    /// Chooses between the sources.
    Mask(NodeValue),
    /// Is added to their product, in the register that takes the result.
    Addend(NodeValue),
}

#[derive(Clone, Copy)]
pub enum DataflowNode {
    /// No row changes before a segment's end, so it can be read whenever it is needed.
    Load(RowPlace),
    Instruction {
        opcode: Opcode,
        first: Option<NodeValue>,
        second: NodeValue,
        extra: Extra,
    },
    /// Gives the segment up if one of these `f32` is not finite. `None` where a later test covers it.
    Test(Option<NodeValue>),
}

impl DataflowNode {
    pub fn sources(self) -> impl Iterator<Item = NodeValue> {
        let sources = match self {
            DataflowNode::Load(_) => [None; 3],
            DataflowNode::Instruction { first, second, extra, .. } => match extra {
                Extra::Mask(third) | Extra::Addend(third) => [first, Some(second), Some(third)],
                _ => [first, Some(second), None],
            },
            DataflowNode::Test(value) => [value, None, None],
        };
        sources.into_iter().flatten()
    }
}

/// Eight lanes of a register. A predicate is all ones or zero in each lane.
#[derive(Clone, Copy)]
pub enum Eight {
    Narrow(NodeValue),
    /// The first four lanes, and the others.
    Wide([NodeValue; 2]),
}

/// The rows of constants that the compiler itself needs.
#[derive(Default)]
pub struct ConstantPool(Vec<Lanes<u32>>);

impl ConstantPool {
    fn place(&mut self, row: Lanes<u32>) -> RowPlace {
        let index = self.0.iter().position(|known| *known == row).unwrap_or_else(|| {
            self.0.push(row);
            self.0.len() - 1
        });
        RowPlace::of_row(RowTable::Pool, index, Width::Narrow)
    }

    pub fn into_rows(self) -> Vec<Row> {
        self.0.into_iter().map(Row).collect()
    }
}

pub struct Segment {
    pub nodes: Vec<DataflowNode>,
    /// For each operation, how many nodes there are up to its end.
    pub ends: Vec<usize>,
    pub stores: Vec<(RowPlace, NodeValue)>,
}

pub struct Dataflow<'a> {
    program: &'a Program,
    pool: &'a mut ConstantPool,
    nodes: Vec<DataflowNode>,
    ends: Vec<usize>,
    /// The registers that have been written, and may yet be read.
    written: Vec<(Value, Eight)>,
}

impl<'a> Dataflow<'a> {
    pub fn new(program: &'a Program, pool: &'a mut ConstantPool) -> Self {
        Self { program, pool, nodes: Vec::new(), ends: Vec::new(), written: Vec::new() }
    }

    fn push(&mut self, node: DataflowNode) -> NodeValue {
        self.nodes.push(node);
        NodeValue(self.nodes.len() - 1)
    }

    fn load(&mut self, place: RowPlace) -> NodeValue {
        let known = self
            .nodes
            .iter()
            .position(|node| matches!(node, DataflowNode::Load(own) if *own == place));
        known.map_or_else(|| self.push(DataflowNode::Load(place)), NodeValue)
    }

    /// `None` for a row that the warp does not have, or that no displacement reaches.
    fn place(&self, Value { slot, width }: Value) -> Option<RowPlace> {
        let (table, rows) = match slot.is_constant() {
            true => (RowTable::Constants, self.program.constants.len()),
            false => (RowTable::Own, self.program.rows as usize),
        };
        let end = slot.row() + width.rows() as usize;
        (end <= rows.min(i32::MAX as usize / size_of::<Row>()))
            .then(|| RowPlace::of_row(table, slot.row(), width))
    }

    pub fn constant(&mut self, word: u32) -> NodeValue {
        let place = self.pool.place([word; WARP]);
        self.load(place)
    }

    pub fn read(&mut self, value: Value) -> Option<Eight> {
        if let Some(&(own, eight)) = self.written.iter().find(|(own, _)| own.slot == value.slot) {
            return (own == value).then_some(eight);
        }
        let place = self.place(value)?;
        let first = self.load(place);
        Some(match value.width {
            Width::Narrow => Eight::Narrow(first),
            Width::Wide => Eight::Wide([first, self.load(place.plus(32))]),
            Width::Predicate => {
                let bits = self.pool.place(std::array::from_fn(|lane| 1 << lane));
                let (all, bits) = (self.unary(x86::VPBROADCASTD, first), self.load(bits));
                let own = self.binary(x86::VPAND, all, bits);
                Eight::Narrow(self.binary(x86::VPCMPEQD, own, bits))
            }
        })
    }

    pub fn write(&mut self, value: Value, eight: Eight) -> Option<()> {
        let fits = matches!(eight, Eight::Wide(_)) == (value.width == Width::Wide);
        self.place(value).filter(|_| fits && !value.slot.is_constant())?;
        self.written.retain(|(own, _)| own.slot != value.slot);
        self.written.push((value, eight));
        Some(())
    }

    pub fn end_operation(&mut self, dead: impl Iterator<Item = Slot>) {
        dead.for_each(|slot| self.written.retain(|(own, _)| own.slot != slot));
        self.ends.push(self.nodes.len());
    }

    pub fn finish(self) -> Segment {
        let mut stores = Vec::new();
        for &(value, eight) in &self.written {
            let place = self.place(value).expect("it was checked when it was written");
            match eight {
                Eight::Narrow(all) => stores.push((place, all)),
                Eight::Wide([low, high]) => stores.extend([(place, low), (place.plus(32), high)]),
            }
        }
        Segment { nodes: self.nodes, ends: self.ends, stores }
    }

    pub fn instruction(
        &mut self,
        opcode: Opcode,
        first: Option<NodeValue>,
        second: NodeValue,
        extra: Extra,
    ) -> NodeValue {
        self.push(DataflowNode::Instruction { opcode, first, second, extra })
    }

    pub fn unary(&mut self, opcode: Opcode, source: NodeValue) -> NodeValue {
        self.instruction(opcode, None, source, Extra::None)
    }

    pub fn binary(&mut self, opcode: Opcode, a: NodeValue, b: NodeValue) -> NodeValue {
        self.instruction(opcode, Some(a), b, Extra::None)
    }

    pub fn with_constant(&mut self, opcode: Opcode, a: NodeValue, word: u32) -> NodeValue {
        let b = self.constant(word);
        self.binary(opcode, a, b)
    }

    pub fn shuffle(&mut self, opcode: Opcode, source: NodeValue, order: u8) -> NodeValue {
        self.instruction(opcode, None, source, Extra::Byte(order))
    }

    pub fn choose(&mut self, mask: NodeValue, if_set: NodeValue, if_clear: NodeValue) -> NodeValue {
        self.instruction(x86::VBLENDVPS, Some(if_clear), if_set, Extra::Mask(mask))
    }

    /// Makes 64 bits of each lane's 32, with an instruction that does so for four lanes.
    pub fn widen(&mut self, opcode: Opcode, source: NodeValue) -> [NodeValue; 2] {
        let high = match self.nodes[source.0] {
            // Only this instruction reads it, and only its first 16 bytes, so it stays within the row.
            DataflowNode::Load(place) => self.push(DataflowNode::Load(place.plus(16))),
            _ => self.shuffle(x86::VPERMQ, source, 0xee),
        };
        [source, high].map(|half| self.unary(opcode, half))
    }

    /// The low or the high word of each lane.
    pub fn narrow(&mut self, [a, b]: [NodeValue; 2], is_high: bool) -> NodeValue {
        let order = Extra::Byte(if is_high { 0xdd } else { 0x88 });
        let mixed = self.instruction(x86::VSHUFPS, Some(a), b, order);
        self.shuffle(x86::VPERMQ, mixed, 0xd8)
    }

    /// Has the segment given up unless `value` is finite, which shows that the `covered` ones are too.
    pub fn finite(&mut self, value: NodeValue, covered: &[NodeValue]) -> NodeValue {
        for node in &mut self.nodes {
            if matches!(node, DataflowNode::Test(Some(own)) if covered.contains(own)) {
                *node = DataflowNode::Test(None);
            }
        }
        self.push(DataflowNode::Test(Some(value)));
        value
    }
}
