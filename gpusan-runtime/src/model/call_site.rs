//! Where the program called the runtime from.
//!
//! Unwinding costs tens of microseconds, so a stack that was seen before is recognised instead: if
//! the entry point's frame lies at the same address, and each slot that held a return address still
//! holds it, every frame has the same size as before and the stack is the same.

use std::ops::ControlFlow;
use std::sync::Arc;

use gpusan_core::site::{HostCall, HostFrame};
use rustc_hash::FxHashMap;

use super::libraries::Libraries;
use crate::os::modules::loaded_modules;
use crate::os::unwind;

const MOST_FRAMES: usize = 64;
const MOST_STACKS_AT_ONE_DEPTH: usize = 64;
const MOST_DEPTHS: usize = 4096;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct CallStack {
    function: &'static str,
    /// Innermost first.
    return_addresses: Vec<usize>,
    library: Option<Arc<str>>,
}

/// An entry point and its caller's stack. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallSite(Arc<CallStack>);

impl CallSite {
    /// A call whose stack is of no interest.
    pub fn named(function: &'static str) -> Self {
        Self(Arc::new(CallStack { function, return_addresses: Vec::new(), library: None }))
    }

    /// The program's instruction that the running signal handler has interrupted, and its callers.
    pub fn interrupted_at(instruction: usize) -> Self {
        let mut all = Vec::new();
        unwind::walk(&mut |caller| {
            all.push(caller.return_address());
            if all.len() < 2 * MOST_FRAMES {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        // A return address is looked up one byte back.
        let callers = all.into_iter().skip_while(|&address| address != instruction).skip(1);
        let return_addresses = [instruction + 1].into_iter().chain(callers).collect();
        Self(Arc::new(CallStack { function: "", return_addresses, library: None }))
    }

    pub fn called_from(&self, caller: &Self) -> Self {
        let return_addresses = [&self.0.return_addresses[..], &caller.0.return_addresses].concat();
        let (function, library) = (self.0.function, self.0.library.clone());
        Self(Arc::new(CallStack { function, return_addresses, library }))
    }

    /// The closed library of NVIDIA's that made the call.
    pub fn library(&self) -> Option<&Arc<str>> {
        self.0.library.as_ref()
    }

    pub fn is_closed(&self) -> bool {
        self.0.library.is_some()
    }

    pub fn resolve(&self) -> HostCall {
        let modules = loaded_modules();
        let frames = self.0.return_addresses.iter().filter_map(|address| {
            let module = modules.iter().find(|module| module.has_code(*address))?;
            let return_address = (address - module.bias) as u64;
            Some(HostFrame { module: module.path.clone(), return_address })
        });
        HostCall { function: self.0.function.to_owned(), frames: frames.collect() }
    }
}

struct KnownStack {
    site: CallSite,
    slots: Vec<usize>,
}

impl KnownStack {
    fn is_current(&self) -> bool {
        self.slots.iter().zip(&self.site.0.return_addresses).all(|(&slot, &address)| {
            // SAFETY: all inner frames have matched, so this slot is in a live frame of our caller.
            unsafe { (slot as *const usize).read_volatile() == address }
        })
    }
}

pub struct CallSites {
    known: FxHashMap<(usize, &'static str), Vec<KnownStack>>,
    libraries: Option<Libraries>,
}

impl CallSites {
    /// On the CPU there are no closed libraries, only our stand-ins with their names.
    pub fn new(has_closed_libraries: bool) -> Self {
        Self {
            known: FxHashMap::default(),
            libraries: has_closed_libraries.then(Libraries::default),
        }
    }

    /// `frame` is the address of a local of the entry point, which the calling thread must be in.
    pub fn capture(&mut self, function: &'static str, frame: usize) -> CallSite {
        if self.known.len() > MOST_DEPTHS {
            self.known.clear();
        }
        let known = self.known.entry((frame, function)).or_default();
        if let Some(stack) = known.iter().rev().find(|stack| stack.is_current()) {
            return stack.site.clone();
        }
        let (mut return_addresses, mut slots) = (Vec::new(), Vec::new());
        unwind::walk(&mut |caller| {
            if caller.stack_pointer() > frame {
                return_addresses.push(caller.return_address());
                slots.push(caller.stack_pointer() - size_of::<usize>());
            }
            if slots.len() < MOST_FRAMES {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        let library = self.libraries.as_mut().and_then(|known| known.caller(&return_addresses));
        let site = CallSite(Arc::new(CallStack { function, return_addresses, library }));
        let stack = KnownStack { site: site.clone(), slots };
        // Where calls do not push the return address, no stack is ever recognised.
        if stack.is_current() {
            if known.len() == MOST_STACKS_AT_ONE_DEPTH {
                known.remove(0);
            }
            known.push(stack);
        }
        site
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[inline(never)]
    fn entry(sites: &mut CallSites) -> CallSite {
        let local = 0u8;
        black_box(sites.capture("entry", black_box(&raw const local) as usize))
    }

    #[inline(never)]
    fn wrapper(sites: &mut CallSites) -> CallSite {
        black_box(entry(sites))
    }

    #[test]
    fn stacks_that_differ_only_in_an_outer_frame_are_told_apart() {
        let mut sites = CallSites::new(false);
        let mut seen = Vec::new();
        for _ in 0..black_box(2) {
            seen.push([wrapper(&mut sites), wrapper(&mut sites)]);
        }
        assert_ne!(seen[0][0], seen[0][1]);
        assert_eq!(seen[0], seen[1]);
        assert_eq!(Arc::ptr_eq(&seen[0][0].0, &seen[1][0].0), cfg!(target_arch = "x86_64"));
    }
}
