//! Places variables in shared memory and in frames.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use gpusan_ptx::analysis::frame::local_arrays;
use gpusan_ptx::instruction::{Address, Base, Opcode, Operand, Space};
use gpusan_ptx::ir::{Function, FunctionId, Module, Parameter, Symbol, Variable, VariableId};
use gpusan_ptx::op::Op;

use crate::memory::scratch::LOCAL_PIECE;
use crate::program::{FrameLayout, SharedPlacement};

/// The least room between two shared variables, and the most alignment that any instruction needs.
const SHARED_GAP: u32 = 1024;

/// Sizes and alignments are capped far above what can launch, so that no sum of them overflows.
const LARGEST: u32 = 1 << 29;

/// Places `size` bytes at or after `end`, and moves `end` past them.
pub fn place(end: &mut u32, size: u64, alignment: u32) -> Range<u32> {
    let start = end.next_multiple_of(alignment.clamp(1, LARGEST)).min(LARGEST);
    *end = start + size.min(u64::from(LARGEST)) as u32;
    start..*end
}

fn place_variable(end: &mut u32, variable: &Variable) -> Range<u32> {
    place(end, variable.size.unwrap_or(0), variable.alignment)
}

fn operands(function: &Function) -> impl Iterator<Item = &Operand> {
    function.instructions().flat_map(|(_, instruction)| &instruction.operands)
}

/// In a kernel with bulk copies or `wgmma`, each variable is only as well aligned as on a card, where
/// `ptxas` packs those of the module, then those of the functions, then the dynamic memory.
pub fn shared(module: &Module, functions: &[FunctionId]) -> SharedPlacement {
    let named =
        functions.iter().flat_map(|&id| operands(&module.functions[id])).filter_map(|operand| {
            match operand {
                Operand::Symbol(Symbol::Variable(id), _)
                | Operand::Address(Address { base: Base::Variable(id), .. }) => Some(*id),
                _ => None,
            }
        });
    let used: BTreeSet<VariableId> =
        named.filter(|&id| module.variables[id].space == Space::Shared).collect();
    let functions = || functions.iter().map(|&id| &module.functions[id]);
    let mut used = Vec::from_iter(used);
    used.sort_by_key(|id| functions().any(|function| function.variables.contains(id)));
    let has_tiles = functions().flat_map(Function::instructions).any(|(_, own)| {
        matches!(own.opcode, Opcode::Cp | Opcode::Wgmma)
            && matches!(own.op(), Op::Bulk(_) | Op::Warpgroup(_))
    });
    let start_after = |end: u32, on_card: u32, alignment: u32| {
        let line = place(&mut (end + SHARED_GAP), 0, alignment.max(SHARED_GAP)).start;
        line + if has_tiles { on_card % SHARED_GAP } else { 0 }
    };
    let mut layout = SharedPlacement::default();
    let (mut end, mut packed) = (0, 0);
    for id in used {
        let variable = &module.variables[id];
        let Some(size) = variable.size else {
            layout.dynamic.push(id);
            continue;
        };
        end = start_after(end, place_variable(&mut packed, variable).start, variable.alignment);
        layout.variables.push((id, place(&mut end, size, 1)));
    }
    let dynamic =
        module.variables.values().filter(|it| it.space == Space::Shared && it.size.is_none());
    let alignment = dynamic.map(|it| it.alignment).fold(16, u32::max);
    layout.dynamic_start = start_after(end, place(&mut { packed }, 0, alignment).start, 1);
    layout.packed_bytes = u64::from(packed);
    layout
}

/// A function's frame, and the bytes of each variable in it.
pub fn frame(
    module: &Module,
    function: &Function,
) -> (FrameLayout, HashMap<VariableId, Range<u32>>) {
    let mut layout = FrameLayout { alignment: 32, ..FrameLayout::default() };
    layout.has_alloca = function.instructions().any(|(_, own)| own.opcode == Opcode::Alloca);
    let mut places = HashMap::new();
    let mut end = 0;
    let declared = |space| {
        function.variables.iter().copied().filter(move |&id| module.variables[id].space == space)
    };
    for id in declared(Space::Local) {
        layout.alignment = layout.alignment.max(module.variables[id].alignment.min(4096));
        places.insert(id, place_variable(&mut end, &module.variables[id]));
    }
    layout.variable_bytes = end;
    let mut starts = BTreeSet::from_iter(places.values().map(|bytes| bytes.start));
    for array in local_arrays(function).values() {
        let within = places.get(&array.depot).filter(|depot| (array.start as usize) < depot.len());
        starts.extend(within.map(|depot| depot.start + array.start));
    }
    if starts.len() > 1 {
        let ends = starts.iter().skip(1).chain([&end]);
        layout.arrays = starts.iter().zip(ends).map(|(&start, &end)| start..end).collect();
    }
    let mut place_parameter = |parameter: &Parameter| match *parameter {
        Parameter::Variable(id) => places
            .entry(id)
            .insert_entry(place_variable(&mut end, &module.variables[id]))
            .get()
            .clone(),
        Parameter::Register(_) => place(&mut end, 8, 8),
    };
    if !function.is_kernel {
        layout.parameters = function.parameters.iter().map(&mut place_parameter).collect();
        layout.results = function.results.iter().map(&mut place_parameter).collect();
    }
    let is_parameter_address = |operand: &Operand| matches!(operand, Operand::Symbol(Symbol::Variable(id), _) if module.variables[*id].space == Space::Param && places.contains_key(id));
    if operands(function).any(is_parameter_address) {
        if !layout.arrays.is_empty() {
            layout.arrays.push(layout.variable_bytes..end);
        }
        layout.variable_bytes = end;
    }
    // Lanes interleave their local memory in fixed units. No unit may mix variables and arguments.
    end = end.next_multiple_of(LOCAL_PIECE as u32);
    for id in declared(Space::Param) {
        places.insert(id, place_variable(&mut end, &module.variables[id]));
    }
    layout.bytes = end;
    (layout, places)
}
