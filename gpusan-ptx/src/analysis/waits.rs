//! Tells the reads by which a thread waits for another from those that only fetch data.

use std::collections::{HashMap, HashSet};

use super::flow::Flow;
use super::idioms::{Definitions, Holder, in_memory, inputs, is_memory_load};
use crate::op::{MbarrierAction, MemoryEffect, MemoryOrder, Op};
use crate::syntax::instruction::{Address, Base, Instruction, Opcode, Operand, Space};
use crate::syntax::ir::{Function, Symbol, VariableId};

fn may_poll(instruction: &Instruction) -> bool {
    in_memory(instruction, MemoryEffect::Load)
        .is_some_and(|load| load.order == MemoryOrder::Volatile || load.is_uncached)
}

/// The volatile and uncached loads that a loop waits on.
///
/// Such a load decides whether the loop goes round again. Or it decides another branch of the loop,
/// and watches one word that the loop does not store to, as the consumer of a queue does.
pub fn polls(
    function: &Function,
    flow: &Flow,
    definitions: &Definitions,
    in_place: &HashSet<usize>,
) -> HashSet<usize> {
    if !function.instructions().any(|(_, own)| may_poll(own)) {
        return HashSet::new();
    }
    let loop_of = |index| flow.block_of(index).loop_header;
    let (mut ends, mut others, mut common_loops) = (Vec::new(), Vec::new(), HashSet::new());
    let mut stores = HashMap::<_, Vec<Address>>::new();
    for (index, own) in function.instructions().filter(|&(index, _)| flow.is_in_loop(index)) {
        let header = loop_of(index);
        let repeats_or_leaves =
            |&to: &usize| Some(to) == header || flow.blocks[to].loop_header != header;
        if own.opcode == Opcode::Bra {
            let is_end = flow.block_of(index).successors.iter().any(repeats_or_leaves);
            if is_end { &mut ends } else { &mut others }.extend(inputs(own));
        } else if own.op().is_block_barrier() {
            common_loops.insert(header);
        } else if let Some(store) = in_memory(own, MemoryEffect::Store)
            && store.order == MemoryOrder::Volatile
        {
            stores.entry(header).or_default().push(store.address);
        }
    }
    let stored: HashMap<_, _> = stores
        .into_iter()
        .map(|(header, all)| (header, ValueSources::of(&all, definitions)))
        .collect();
    let watches = |index: usize, load: &Instruction| {
        let own = ValueSources::of(load.address().as_slice(), definitions);
        let stored = stored.get(&loop_of(index));
        own.changes.iter().all(|&change| loop_of(change) != loop_of(index))
            && stored.is_none_or(|stored| stored.variables.is_disjoint(&own.variables))
    };

    let (mut polls, mut locations, mut addresses) =
        (HashSet::new(), HashSet::new(), HashSet::new());
    for (conditions, is_end) in [(ends, true), (others, false)] {
        definitions.slice(conditions, |index, writer| {
            // The whole block runs a loop with a barrier, so there no thread spins for another of it.
            let may_spin =
                || !common_loops.contains(&loop_of(index)) || writer.space() == Some(Space::Global);
            if may_poll(writer)
                && flow.is_in_loop(index)
                && may_spin()
                && (is_end || watches(index, writer))
            {
                polls.insert(index);
                locations.extend(writer.location);
                addresses.extend(writer.address());
            }
            !is_memory_load(writer)
        });
    }
    // Compilers copy a loop's first test to before the loop, so copies of a poll count too.
    let copies = function.instructions().filter(|(index, load)| {
        may_poll(load)
            && !in_place.contains(index)
            && (load.location.is_some_and(|location| locations.contains(&location))
                || load.address().is_some_and(|address| addresses.contains(&address)))
    });
    polls.extend(copies.map(|(index, _)| index));
    polls
}

/// What some addresses are computed from.
#[derive(Default)]
struct ValueSources {
    /// Variables and parameters.
    variables: HashSet<VariableId>,
    /// The statements among those that compute them which may give another value each time.
    changes: Vec<usize>,
}

impl ValueSources {
    fn of(addresses: &[Address], definitions: &Definitions) -> Self {
        let (mut origins, mut bases) = (Self::default(), Vec::new());
        for address in addresses {
            match address.base {
                Base::Register(id) => bases.push(Holder::Register(id)),
                Base::Variable(id) => _ = origins.variables.insert(id),
                Base::Absolute => {}
            }
        }
        definitions.slice(bases, |index, writer| {
            let named = writer.operands.iter().filter_map(|operand| match *operand {
                Operand::Symbol(Symbol::Variable(id), _)
                | Operand::Address(Address { base: Base::Variable(id), .. }) => Some(id),
                _ => None,
            });
            origins.variables.extend(named);
            let is_reassigned = |&id| definitions.writers(Holder::Register(id)).len() > 1;
            if is_memory_load(writer) || writer.written().iter().any(is_reassigned) {
                origins.changes.push(index);
            }
            true
        });
        origins
    }
}

/// The strong loads and the tests of an `mbarrier` whose answer is dropped, or only written out as a
/// result. They make no thread wait.
pub fn ignored_reads(function: &Function, definitions: &Definitions) -> HashSet<usize> {
    let reads = function.instructions().filter(|(_, own)| match own.op() {
        Op::Mbarrier(own) => matches!(own.action, MbarrierAction::Test { .. }),
        Op::Access(own) => own.effect == MemoryEffect::Load && own.order != MemoryOrder::Weak,
        _ => false,
    });
    let mut ignored = HashSet::from_iter(reads.map(|(index, _)| index));
    if ignored.is_empty() {
        return ignored;
    }
    let heeded = function.instructions().flat_map(|(_, own)| match own.op() {
        Op::Alu(_) => Vec::new(),
        Op::Access(result)
            if (result.space, result.order) == (Some(Space::Global), MemoryOrder::Weak) =>
        {
            let base = if let Base::Register(id) = result.address.base { Some(id) } else { None };
            let guard = own.guard.map(|guard| guard.predicate);
            base.into_iter().chain(guard).map(Holder::Register).collect()
        }
        _ => inputs(own),
    });
    let results = function.results.iter().map(|&result| result.into());
    definitions.slice(heeded.chain(results).collect(), |index, _| {
        ignored.remove(&index);
        true
    });
    ignored
}
