//! The bounds of views in copies, memsets and library calls, which are given only bare addresses.
//!
//! A binding *lends* a buffer or a view when it gives out its address. The loan holds for the
//! thread's calls until the binding ends it. An address alone does not say which loan it came from,
//! so of those that hold it, the one that reaches furthest sets the bounds.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use gpusan_core::fault::{Access, AccessMode, Fault, View};

use super::allocations::{Allocations, Backing};
use super::command::Command;
use super::routine::{BlasMemory, Routine, RoutineFault};
use super::transfer::Block;

/// More than any call has operands.
const MOST_LOANS: usize = 32;

#[derive(Clone, Copy)]
struct Loan {
    address: u64,
    bytes: u64,
    /// The address of a loan that has ended may still be in use, so it still widens the bounds.
    has_ended: bool,
    used: Used,
}

/// A binding's safe method lends a buffer, makes one call and ends the loan. It keeps no address, so
/// that loan widens nothing later.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Used {
    NotYet,
    /// By the latest call, which was the first since the loan began.
    AtOnce,
    Perhaps,
}

impl Loan {
    fn holds(&self, address: u64) -> bool {
        address.checked_sub(self.address).is_some_and(|at| at < self.bytes.max(1))
    }
}

#[derive(Clone, Default)]
pub struct Loans(VecDeque<Loan>);

thread_local! {
    static LOANS: RefCell<Loans> = RefCell::default();
}

/// A thread that is ending has no loans.
fn with_own<T: Default>(change: impl FnOnce(&mut Loans) -> T) -> T {
    LOANS.try_with(|loans| change(&mut loans.borrow_mut())).unwrap_or_default()
}

pub fn lend(address: u64, bytes: u64) {
    with_own(|Loans(loans)| {
        loans.drain(..loans.len().saturating_sub(MOST_LOANS - 1));
        loans.push_back(Loan { address, bytes, has_ended: false, used: Used::NotYet });
    });
}

pub fn end_all() {
    with_own(|Loans(loans)| {
        loans.retain(|loan| loan.used != Used::AtOnce);
        loans.iter_mut().for_each(|loan| loan.has_ended = true);
    });
}

/// Notes an operand of a call that makes no command.
pub fn note_use(address: u64) {
    with_own(|Loans(loans)| {
        let is_new = |loan: &&mut Loan| loan.used == Used::NotYet && !loan.has_ended;
        let own = loans.iter_mut().filter(is_new).filter(|loan| loan.holds(address));
        own.for_each(|loan| loan.used = Used::AtOnce);
    });
}

impl Loans {
    pub fn current() -> Self {
        with_own(|loans| loans.clone())
    }

    /// The thread's loans, if this is a command that they hold for and any has not ended.
    pub fn take_for(command: &Command) -> Option<Self> {
        let takes = matches!(command, Command::Copy(_) | Command::Fill(_) | Command::Routine(_));
        let take = |own: &mut Self| {
            let all = own.clone();
            own.0.retain(|loan| !loan.has_ended);
            for loan in &mut own.0 {
                let is_named = matches!(command, Command::Routine(_))
                    || command.addresses().any(|address| loan.holds(address));
                let is_first = is_named && loan.used == Used::NotYet;
                loan.used = if is_first { Used::AtOnce } else { Used::Perhaps };
            }
            all
        };
        let loans = takes.then(|| with_own(take))?;
        loans.0.iter().any(|loan| !loan.has_ended).then_some(loans)
    }

    /// Checks a block, which lies within its allocation, against the view in which it starts.
    pub fn check(&self, block: &Block, mode: AccessMode) -> Option<Fault> {
        let Backing::Allocated { region, offset } = &block.place else { return None };
        let start = region.base + offset;
        let own = || self.0.iter().filter(|loan| loan.holds(start) && loan.address >= region.base);
        let &Loan { address, bytes: size, .. } =
            own().max_by_key(|loan| loan.address + loan.bytes)?;
        let access = Access { mode, bytes: block.extent.span(block.pitch) };
        let (view, offset) = (View { offset: address - region.base, size }, *offset as i64);
        (access.bytes > address + size - start && own().any(|loan| !loan.has_ended))
            .then(|| Fault::OutsideView { access, object: region.object(), offset, view })
    }

    /// Gives the faults of a copy or memset, which a driver carries out all the same. A routine
    /// takes the loans with it, to check its operands as it runs.
    pub fn apply(self, command: &mut Command, within: &Allocations) -> Vec<Fault> {
        use AccessMode::{Read, Write};
        let sides = match command {
            _ if command.is_empty() => Vec::new(),
            Command::Copy(copy) => {
                vec![(copy.to, copy.extent, Write), (copy.from, copy.extent, Read)]
            }
            Command::Fill(fill) => vec![(fill.to, fill.extent, Write)],
            Command::Routine(routine) => {
                *routine = Arc::new(WithLoans { routine: routine.clone(), loans: self });
                return Vec::new();
            }
            _ => Vec::new(),
        };
        let blocks = sides
            .into_iter()
            .map(|(side, extent, mode)| Some((side.block(extent, mode, within).ok()?, mode)));
        // A call that leaves an allocation is refused for that.
        let blocks = blocks.collect::<Option<Vec<_>>>().unwrap_or_default();
        blocks.iter().filter_map(|(block, mode)| self.check(block, *mode)).collect()
    }
}

struct WithLoans {
    routine: Arc<dyn Routine>,
    loans: Loans,
}

impl Routine for WithLoans {
    fn run(&self, operands: &mut BlasMemory) -> Result<(), RoutineFault> {
        operands.loans = self.loans.clone();
        self.routine.run(operands)
    }
}
