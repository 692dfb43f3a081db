//! Follows each address back to the pointer that it came from.
//!
//! A root is a value that may be a pointer: a 64-bit word of the kernel's parameters, a variable's
//! address, or a 64-bit value that was loaded, passed to or returned from a function. Which roots
//! are pointers is known only at run time, so a back end gives every root a *tag*: the object that
//! it lies in or just at the end of, or else "integer". Arithmetic combines tags, and gives
//! "unknown" where two objects meet. An access whose tag is no object takes its bounds from the
//! address's own object.
//!
//! Most registers have one tag for a whole launch ([`TagOrigin::Fixed`]) and cost nothing. The rest
//! carry a tag that each instruction which writes them updates by a [`TagRule`].
//!
//! The analysis ignores control flow: a register is fixed if all assignments to it agree. Each
//! register changes state a bounded number of times, so the time is linear in the function's size.

mod flow;
mod roots;

use cranelift_entity::{EntitySet, SecondaryMap};

use self::flow::Assignment;
use super::frame::LocalArray;
use crate::syntax::instruction::{Address, Base, Operand};
use crate::syntax::ir::{Function, FunctionId, Module, Parameter, RegisterId, VariableId};

/// A root whose value is known when the launch starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Root {
    /// The eight bytes at `offset` within a kernel parameter.
    Parameter { variable: VariableId, offset: u32 },
    /// The address of a variable in any space.
    Variable(VariableId),
    /// The address of one of the arrays that a compiler has packed into a local variable.
    Array(LocalArray),
}

/// Where a value's tag comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TagOrigin {
    /// The [`TagRule::Sum`] of these roots' tags. With no root it is "integer".
    ///
    /// A root that is there twice was subtracted or the like: if it is a pointer the sum is
    /// "unknown", and if it is an integer it changes nothing.
    Fixed(Vec<Root>),
    /// Always "unknown".
    Unknown,
    /// The tag that this register carries. It starts as "unknown".
    Carried(RegisterId),
}

/// How an instruction sets the tag that its destination carries, under the instruction's guard.
///
/// All but `Lookup` read their inputs as they were before the instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TagRule {
    Copy(TagOrigin),
    /// The one that is not "integer"; "unknown" if neither is.
    Sum(TagOrigin, TagOrigin),
    /// The first if the second is "integer"; else "unknown".
    Difference(TagOrigin, TagOrigin),
    /// The first where the predicate holds, else the second.
    Select(RegisterId, TagOrigin, TagOrigin),
    /// The value that the instruction wrote is a root.
    Lookup,
}

impl TagOrigin {
    pub const INTEGER: TagOrigin = TagOrigin::Fixed(Vec::new());
}

impl TagRule {
    /// The origins that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = &TagOrigin> {
        let inputs = match self {
            TagRule::Copy(a) => [Some(a), None],
            TagRule::Sum(a, b) | TagRule::Difference(a, b) | TagRule::Select(_, a, b) => {
                [Some(a), Some(b)]
            }
            TagRule::Lookup => [None, None],
        };
        inputs.into_iter().flatten()
    }
}

/// `None` for a register that no assignment has reached yet.
type Origins = SecondaryMap<RegisterId, Option<TagOrigin>>;

/// The provenance of one function's addresses.
#[derive(Clone, Debug)]
pub struct Provenance {
    origins: Origins,
    /// By statement.
    updates: Vec<Vec<(RegisterId, TagRule)>>,
}

impl Provenance {
    pub fn of(module: &Module, function: FunctionId) -> Self {
        Self::of_function(&module.functions[function])
    }

    pub fn of_function(function: &Function) -> Self {
        let assignments = flow::assignments(function);
        let origins = solve(function, &assignments);
        let updates = needed_updates(function, &assignments, &origins);
        Self { origins, updates }
    }

    /// The origin of a register that is the base of an address.
    pub fn origin(&self, register: RegisterId) -> TagOrigin {
        self.origins[register].clone().unwrap_or(TagOrigin::Unknown)
    }

    /// The tags that the statement at this index of the body sets.
    pub fn updates(&self, statement: usize) -> &[(RegisterId, TagRule)] {
        self.updates.get(statement).map_or(&[], Vec::as_slice)
    }
}

fn solve(function: &Function, assignments: &[Assignment]) -> Origins {
    let mut readers = SecondaryMap::<RegisterId, Vec<&Assignment>>::new();
    for assignment in assignments {
        assignment.flow.registers().for_each(|register| readers[register].push(assignment));
    }
    let mut origins = Origins::new();
    for parameter in &function.parameters {
        if let Parameter::Register(register) = *parameter {
            origins[register] = Some(TagOrigin::Unknown);
        }
    }
    let propagate = |origins: &mut Origins| {
        let mut pending: Vec<_> = assignments.iter().rev().collect();
        while let Some(&Assignment { register, ref flow, .. }) = pending.pop() {
            let Some(rule) = flow.rule(origins) else { continue };
            let merged = roots::fold(&rule).and_then(|new| match &origins[register] {
                Some(old) => roots::join(old, &new),
                None => Some(new),
            });
            let merged = Some(merged.unwrap_or(TagOrigin::Carried(register)));
            if origins[register] != merged {
                origins[register] = merged;
                pending.extend(&readers[register]);
            }
        }
    };
    propagate(&mut origins);
    // A register that is never assigned holds no pointer. Calling it an integer lets the rules that
    // read it, such as a `selp` between it and a pointer, be evaluated.
    let mut defined = EntitySet::new();
    defined.extend(assignments.iter().map(|assignment| assignment.register));
    for only_undefined in [true, false] {
        let unreached =
            |&id: &RegisterId| origins[id].is_none() && !(only_undefined && defined.contains(id));
        let unreached: Vec<_> = function.registers.keys().filter(unreached).collect();
        if !unreached.is_empty() {
            unreached.into_iter().for_each(|id| origins[id] = Some(TagOrigin::INTEGER));
            propagate(&mut origins);
        }
    }
    origins
}

/// The rules of the carried tags that some address depends on.
fn needed_updates(
    function: &Function,
    assignments: &[Assignment],
    origins: &Origins,
) -> Vec<Vec<(RegisterId, TagRule)>> {
    let carried = |origin: &TagOrigin| match origin {
        TagOrigin::Carried(register) => Some(*register),
        _ => None,
    };
    let operands = function.instructions().flat_map(|(_, instruction)| &instruction.operands);
    let bases = operands.filter_map(|operand| match operand {
        Operand::Address(Address { base: Base::Register(base), .. }) => origins[*base].as_ref(),
        _ => None,
    });
    let mut pending: Vec<RegisterId> = bases.filter_map(carried).collect();
    if pending.is_empty() {
        return Vec::new();
    }

    let mut writers = SecondaryMap::<RegisterId, Vec<&Assignment>>::new();
    assignments.iter().for_each(|assignment| writers[assignment.register].push(assignment));
    let mut updates = vec![Vec::new(); function.body.as_ref().map_or(0, Vec::len)];
    while let Some(register) = pending.pop() {
        for assignment in std::mem::take(&mut writers[register]) {
            let Some(rule) = assignment.flow.rule(origins).map(roots::simplify) else { continue };
            pending.extend(rule.inputs().filter_map(carried));
            if rule != TagRule::Copy(TagOrigin::Carried(register)) {
                updates[assignment.statement].push((register, rule));
            }
        }
    }
    updates
}
