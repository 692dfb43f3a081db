//! Turns a kernel and all that it calls into a [`Program`].
//!
//! Lowering never fails: an instruction that the engine cannot execute becomes an operation that
//! refuses, by name, when a thread reaches it.

mod body;
mod bulk;
mod cluster;
mod composed;
mod compute;
mod control;
mod image;
mod layout;
mod loop_state;
mod maths;
mod memory;
mod narrow;
mod operands;
mod order;
mod slots;
mod split_access;
mod sync;
mod warpgroup;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gpusan_ptx::analysis::calls::{has_alloca, reachable};
use gpusan_ptx::analysis::idioms::SwapWrappers;
use gpusan_ptx::ir::{FunctionId, Module};

use self::loop_state::InertFunctions;
use crate::alu::Vectors;
use crate::program::{
    AccessClass, Conveyor, Coordinate, LaunchConstant, Pc, Program, SourceLine, Traits, Value,
    Width, ZERO,
};
use crate::registers::{Lanes, Registers, Row, Slot, WARP};

pub fn lower(module: Arc<Module>, kernel: FunctionId) -> Program {
    let functions = reachable(&module, kernel);
    let mut builder = ProgramBuilder {
        program: Program {
            module: module.clone(),
            vectors: Vectors::best(),
            interpreted: Default::default(),
            compiled: Default::default(),
            deaths: Vec::new(),
            ops: Vec::new(),
            sources: Vec::new(),
            lines: Vec::new(),
            functions: Vec::new(),
            rows: 0,
            constants: vec![Row::default()],
            launch_constants: Vec::new(),
            coordinates: Vec::new(),
            shared: layout::shared(&module, &functions),
            parameters: module.parameter_layout(kernel),
            traits: Traits::default(),
            loop_state: Vec::new(),
            global_accesses: Vec::new(),
            cluster_wide: HashSet::new(),
            sum_registers: 0,
        },
        function_indices: functions.iter().copied().zip(0..).collect(),
        literals: HashMap::from([((0, Width::Narrow), ZERO)]),
        launch_constants: HashMap::new(),
        sites: HashMap::new(),
        global_accesses: HashSet::new(),
        last_rounded: None,
        conveyor: None,
        has_alloca: has_alloca(&module, kernel),
    };
    let rounds = |&id: &FunctionId| {
        let function = &module.functions[id];
        function.instructions().any(|(_, own)| narrow::rounded_address(function, own).is_some())
    };
    if module.is_debug() && functions.iter().any(rounds) {
        builder.last_rounded = Some(builder.register(Width::Wide));
    }
    let wrappers = SwapWrappers::among(&module, &functions);
    let inert = InertFunctions::among(&module, &functions);
    for function in functions {
        body::lower(&mut builder, &module, function, &wrappers, &inert);
    }
    builder.program.global_accesses.extend(builder.global_accesses);
    maths::mark(&mut builder.program);
    builder.program
}

/// Accesses that agree in all this are one site to the race check.
#[derive(PartialEq, Eq, Hash)]
struct SiteKey {
    line: SourceLine,
    class: AccessClass,
    size: u8,
    in_place: bool,
}

/// The program so far, and what its functions share.
struct ProgramBuilder {
    program: Program,
    function_indices: HashMap<FunctionId, usize>,
    literals: HashMap<(u64, Width), Value>,
    launch_constants: HashMap<(LaunchConstant, Width), Value>,
    sites: HashMap<SiteKey, Pc>,
    global_accesses: HashSet<(Slot, AccessClass)>,
    /// In a debug build that rounds addresses, the one that each thread rounded last. See [`narrow`].
    last_rounded: Option<Value>,
    conveyor: Option<Conveyor>,
    has_alloca: bool,
}

impl ProgramBuilder {
    fn pc(&self) -> Pc {
        self.program.ops.len() as Pc
    }

    fn register(&mut self, width: Width) -> Value {
        let slot = Slot::own(self.program.rows);
        self.program.rows += width.rows();
        Value { slot, width }
    }

    fn per_lane(&mut self, values: Lanes<u64>, width: Width) -> Value {
        let constants = &mut self.program.constants;
        let row = constants.len() as u32;
        constants.resize((row + width.rows()) as usize, Row::default());
        let mut rows = Registers::new(constants, &[]);
        (0..WARP).for_each(|lane| {
            Value { slot: Slot::own(row), width }.set(&mut rows, lane, values[lane])
        });
        Value { slot: Slot::constant(row), width }
    }

    fn literal(&mut self, bits: u64, width: Width) -> Value {
        // So that `-1` and `0xffffffff` are one value, by which a full `__syncwarp` is known.
        let bits = if width == Width::Narrow { u64::from(bits as u32) } else { bits };
        if let Some(&known) = self.literals.get(&(bits, width)) {
            return known;
        }
        let value = self.per_lane([bits; WARP], width);
        self.literals.insert((bits, width), value);
        value
    }

    fn launch_constant(&mut self, constant: LaunchConstant, width: Width) -> Value {
        let key = (constant, width);
        if let Some(&known) = self.launch_constants.get(&key) {
            return known;
        }
        let value = self.per_lane([0; WARP], width);
        self.program.launch_constants.push((value, key.0.clone()));
        self.launch_constants.insert(key, value);
        value
    }

    fn coordinate(&mut self, coordinate: Coordinate) -> Value {
        if let Some(&(slot, _)) =
            self.program.coordinates.iter().find(|(_, known)| *known == coordinate)
        {
            return Value { slot, width: Width::Narrow };
        }
        let value = self.register(Width::Narrow);
        self.program.coordinates.push((value.slot, coordinate));
        value
    }
}
