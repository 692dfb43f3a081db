//! Places variables in shared memory and in frames.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use gpusan_ptx::analysis::frame::local_arrays;
use gpusan_ptx::instruction::{Address, Base, Operand, Space};
use gpusan_ptx::ir::{Function, FunctionId, Module, Parameter, Symbol, Variable, VariableId};

use crate::memory::scratch::LOCAL_PIECE;
use crate::program::{FrameLayout, SharedPlacement};

/// The least room between two shared variables. Swizzled tiles want this alignment too.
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
    let mut layout = SharedPlacement::default();
    let (mut end, mut packed) = (0, 0);
    for id in used {
        let variable = &module.variables[id];
        let Some(size) = variable.size else {
            layout.dynamic.push(id);
            continue;
        };
        end += SHARED_GAP;
        layout.variables.push((id, place(&mut end, size, variable.alignment.max(SHARED_GAP))));
        place_variable(&mut packed, variable);
    }
    layout.dynamic_start = (end + SHARED_GAP).next_multiple_of(SHARED_GAP);
    layout.packed_bytes = u64::from(packed);
    layout
}

/// A function's frame, and the bytes of each variable in it.
pub fn frame(
    module: &Module,
    function: &Function,
) -> (FrameLayout, HashMap<VariableId, Range<u32>>) {
    let mut layout = FrameLayout { alignment: 32, ..FrameLayout::default() };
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
