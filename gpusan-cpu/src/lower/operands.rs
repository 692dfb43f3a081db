//! Finds the slot for each operand, and for each pointer's tag.

use gpusan_ptx::analysis::provenance::{Root, TagOrigin, TagRule};
use gpusan_ptx::instruction::{Instruction, Opcode, Operand, Space, Type};
use gpusan_ptx::ir::{RegisterId, Symbol, VariableId};
use gpusan_ptx::op::Op;

use super::body::Lowering;
use super::cluster::cluster_coordinate;
use super::compute::unsigned;
use crate::address::{LOCAL_WINDOW, Tag, function_address};
use crate::alu::{Compute, Operands};
use crate::program::{Axis, Coordinate, LaunchConstant, OpKind, Rare, StackStep, Value, Width};
use crate::registers::{LaneMask, Registers, Slot};

fn literal_bits(operand: &Operand, ty: Type) -> Option<u64> {
    Some(match (operand, ty) {
        (&Operand::Integer(value), Type::Pred) => u64::from(value != 0),
        (&Operand::Integer(value), Type::F32) => u64::from((value as f32).to_bits()),
        (&Operand::Integer(value), Type::F64) => (value as f64).to_bits(),
        (&Operand::Integer(value), _) => value as u64,
        (&Operand::F32(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
        (&Operand::F32(bits), _) => u64::from(bits),
        (&Operand::F64(bits), _) if ty.bits() == 64 => bits,
        (&Operand::F64(bits), _) if ty.bits() == 32 => {
            u64::from((f64::from_bits(bits) as f32).to_bits())
        }
        _ => return None,
    })
}

fn combine_tags<const SUM: bool>(registers: &mut Registers, operands: &Operands, lanes: LaneMask) {
    let [a, b] = [0, 1].map(|source| registers.get::<u32>(operands.sources[source]));
    let combine = if SUM { Tag::sum } else { Tag::difference };
    let tags = std::array::from_fn(|lane| combine(Tag(a[lane]), Tag(b[lane])).0);
    registers.set(operands.results[0], tags, lanes);
}

impl Lowering<'_> {
    pub fn register(&mut self, id: RegisterId) -> Value {
        self.slots.of(self.builder, id, self.function.registers[id].ty)
    }

    pub fn narrow(&mut self, bits: u32) -> Value {
        self.builder.literal(u64::from(bits), Width::Narrow)
    }

    pub fn wide(&mut self, bits: u64) -> Value {
        self.builder.literal(bits, Width::Wide)
    }

    /// An operand that is read as `ty`.
    pub fn source(&mut self, operand: &Operand, ty: Type) -> Option<Value> {
        let width = Width::of(ty);
        let value = match operand {
            Operand::Register(id) => self.register(*id),
            Operand::Not(id) => {
                let predicate = self.source(&Operand::Register(*id), Type::Pred)?;
                self.derive(Opcode::Not, Type::Pred, &[predicate])?
            }
            Operand::Special(name) => self.special(name, width)?,
            Operand::Symbol(Symbol::Function(id), _) => {
                self.builder.literal(function_address(*id), width)
            }
            Operand::Symbol(Symbol::Variable(id), offset) => {
                self.address_of(*id, *offset, width)?
            }
            _ if let Some((register, addend)) = operand.as_sum().filter(|_| !ty.is_float()) => {
                let terms =
                    [self.source(register, ty)?, self.builder.literal(addend as u64, width)];
                self.derive(Opcode::Add, unsigned(ty.bits().max(16))?, &terms)?
            }
            _ => self.builder.literal(literal_bits(operand, ty)?, width),
        };
        self.resized(value, width)
    }

    /// Operands of up to 32 bits.
    pub fn words(&mut self, operands: &[Operand]) -> Option<Vec<Value>> {
        operands.iter().map(|operand| self.source(operand, Type::B32)).collect()
    }

    /// A register that is written, or `Some(None)` for a sink.
    pub fn destination(&mut self, operand: &Operand) -> Option<Option<Value>> {
        match operand {
            Operand::Register(id) => Some(Some(self.register(*id))),
            Operand::Sink => Some(None),
            _ => None,
        }
    }

    /// The same for `d` or `d|p`.
    pub fn destinations(&mut self, operand: &Operand) -> Option<[Option<Value>; 2]> {
        match operand {
            Operand::Pair(pair) => Some([self.destination(&pair[0])?, self.destination(&pair[1])?]),
            _ => Some([self.destination(operand)?, None]),
        }
    }

    /// The two halves of a 128-bit register.
    pub fn halves(&mut self, operand: &Operand) -> Option<[Value; 2]> {
        let &Operand::Register(id) = operand else { return None };
        let low = (self.function.registers[id].ty == Type::B128).then(|| self.register(id))?;
        Some([low, Value { slot: Slot::own(low.slot.row() as u32 + 2), ..low }])
    }

    /// A variable's address within its own space.
    pub fn address_of(&mut self, id: VariableId, offset: i64, width: Width) -> Option<Value> {
        if let Some(bytes) = self.frame_variables.get(&id) {
            let offset = offset.wrapping_add(i64::from(bytes.start));
            let result = self.temporary(width);
            self.emit_rare(Rare::FrameAddress { result, offset });
            return Some(result);
        }
        let shared = &self.builder.program.shared;
        let start = match self.module.variables[id].space {
            Space::Global | Space::Const if width == Width::Wide => {
                return Some(
                    self.builder
                        .launch_constant(LaunchConstant::Variable { variable: id, offset }, width),
                );
            }
            Space::Shared if shared.dynamic.contains(&id) => u64::from(shared.dynamic_start),
            Space::Shared => {
                u64::from(shared.variables.iter().find(|(own, _)| *own == id)?.1.start)
            }
            Space::Param => self.kernel_parameters.get(&id)?.start,
            _ => return None,
        };
        Some(self.builder.literal(start.wrapping_add_signed(offset), width))
    }

    fn special(&mut self, name: &str, width: Width) -> Option<Value> {
        use LaunchConstant::*;
        let (name, axis) = match name.split_once('.') {
            Some((name, "x")) => (name, Axis::X),
            Some((name, "y")) => (name, Axis::Y),
            Some((name, "z")) => (name, Axis::Z),
            Some(_) => return None,
            None => (name, Axis::X),
        };
        let builder = &mut *self.builder;
        let mut per_lane = |of: fn(u64) -> u64| {
            Some(builder.per_lane(std::array::from_fn(|lane| of(lane as u64)), width))
        };
        let constant = match name {
            "laneid" => return per_lane(|lane| lane),
            "lanemask_eq" => return per_lane(|lane| 1 << lane),
            "lanemask_lt" => return per_lane(|lane| (1 << lane) - 1),
            "lanemask_le" => return per_lane(|lane| (2 << lane) - 1),
            "lanemask_gt" => return per_lane(|lane| 0xffff_ffff & !((2 << lane) - 1)),
            "lanemask_ge" => return per_lane(|lane| 0xffff_ffff & !((1 << lane) - 1)),
            "nwarpid" => return per_lane(|_| 64),
            "gridid" => return per_lane(|_| 1),
            "is_explicit_cluster" => return self.is_explicit_cluster(),
            _ if let Some(own) = cluster_coordinate(name, axis) => {
                return Some(builder.coordinate(own));
            }
            "tid" => return Some(builder.coordinate(Coordinate::Thread(axis))),
            "ctaid" => return Some(builder.coordinate(Coordinate::Block(axis))),
            "warpid" => return Some(builder.coordinate(Coordinate::Warp)),
            "smid" => return Some(builder.coordinate(Coordinate::Multiprocessor)),
            "ntid" => BlockSize(axis),
            "nctaid" => GridSize(axis),
            "nsmid" => Multiprocessors,
            "reserved_smem_offset_begin" | "reserved_smem_offset_0" | "reserved_smem_offset_1" => {
                builder.program.traits.uses_reserved_shared = true;
                ReservedShared
            }
            "dynamic_smem_size" => SharedBytes(0),
            "total_smem_size" | "aggr_smem_size" => {
                SharedBytes(builder.program.shared.packed_bytes as u32)
            }
            "envreg1" => GridWorkspace { shift: 32 },
            "envreg2" => GridWorkspace { shift: 0 },
            _ if name.starts_with("envreg") => return per_lane(|_| 0),
            "clock" | "clock64" | "clock_hi" | "globaltimer" | "globaltimer_lo"
            | "globaltimer_hi" => {
                let result = self.temporary(width);
                let shift = if name.ends_with("_hi") { 32 } else { 0 };
                self.emit_rare(Rare::Clock { result, shift, is_loop_state: self.is_loop_state() });
                return Some(result);
            }
            _ => return None,
        };
        Some(builder.launch_constant(constant, width))
    }

    pub fn tag_of(&mut self, origin: &TagOrigin) -> Value {
        match origin {
            TagOrigin::Unknown => self.narrow(Tag::UNKNOWN.0),
            TagOrigin::Fixed(roots) => {
                let (mut known, mut others) = (Tag::INTEGER, Vec::new());
                for &root in roots {
                    match self.own_array(root) {
                        Some(index) => known = known.sum(Tag::own_array(index)),
                        None => others.push(root),
                    }
                }
                self.builder.launch_constant(LaunchConstant::Tag(known, others), Width::Narrow)
            }
            TagOrigin::Carried(id) => *self
                .carried_tags
                .entry(*id)
                .or_insert_with(|| self.slots.fresh(self.builder, Width::Narrow)),
        }
    }

    /// The index of the frame's array that a root is the address of. A depot holds several.
    fn own_array(&self, root: Root) -> Option<usize> {
        let (variable, offset) = match root {
            Root::Array(array) => (array.depot, array.start),
            Root::Variable(id) => (id, 0),
            Root::Parameter { .. } => return None,
        };
        let (bytes, arrays) = (self.frame_variables.get(&variable)?, &self.frame.arrays);
        let start = bytes.start.checked_add(offset).filter(|start| bytes.contains(start))?;
        let index = arrays.binary_search_by_key(&start, |array| array.start).ok()?;
        (matches!(root, Root::Array(_)) || bytes.end <= arrays[index].end).then_some(index)
    }

    pub fn tag_of_variable(&mut self, id: VariableId) -> Value {
        self.tag_of(&TagOrigin::Fixed(vec![Root::Variable(id)]))
    }

    /// Calls `lower`, and surrounds what it emits with the statement's updates of pointer tags.
    pub fn with_tag_updates(
        &mut self,
        instruction: &Instruction,
        lower: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let updates = self.provenance.updates(self.statement);
        for (id, rule) in updates {
            let tag = self.tag_of(&TagOrigin::Carried(*id));
            match rule {
                TagRule::Copy(from) => {
                    let from = self.tag_of(from);
                    self.synthesize(Opcode::Mov, &[Type::B32], tag, &[from])?;
                }
                TagRule::Sum(a, b) => self.emit_tag_arithmetic(combine_tags::<true>, tag, [a, b]),
                TagRule::Difference(a, b) => {
                    self.emit_tag_arithmetic(combine_tags::<false>, tag, [a, b])
                }
                TagRule::Select(predicate, a, b) => {
                    let sources = [self.tag_of(a), self.tag_of(b), self.register(*predicate)];
                    self.synthesize(Opcode::Selp, &[Type::B32], tag, &sources)?;
                }
                TagRule::Lookup => {}
            }
        }
        lower(self)?;
        for (id, _) in updates.iter().filter(|(_, rule)| *rule == TagRule::Lookup) {
            let (tag, pointer) = (self.tag_of(&TagOrigin::Carried(*id)), self.register(*id));
            let mut pointer = self.resized(pointer, Width::Wide)?;
            if instruction.opcode == Opcode::Alloca {
                let window = self.wide(LOCAL_WINDOW);
                pointer = self.derive(Opcode::Or, Type::B64, &[pointer, window])?;
            }
            self.builder.program.traits.loads_global_pointers |= matches!(instruction.op(),
                Op::Access(access) if access.may_be_global() || access.space == Some(Space::Const));
            self.emit(OpKind::Lookup { tag: tag.slot, pointer: pointer.slot });
            if self.builder.has_alloca {
                self.emit_rare(Rare::Stack(StackStep::LookUp { tag, pointer }));
            }
        }
        Some(())
    }

    fn emit_tag_arithmetic(&mut self, compute: Compute, tag: Value, from: [&TagOrigin; 2]) {
        let [a, b] = from.map(|origin| self.tag_of(origin).slot);
        let operands = Operands { results: [tag.slot; 2], sources: [a, b, a, b], mode: 0 };
        self.emit(OpKind::Compute { compute, operands, flow: Box::default() });
    }
}
