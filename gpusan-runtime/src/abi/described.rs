//! What an edited binding has said of the arguments that its thread is about to launch with.

use std::cell::RefCell;
use std::sync::Arc;

use gpusan_core::binding::{ArgumentRecord, StaticText};
use gpusan_core::launch::{PassedArgument, RustType};

use super::In;
use crate::error::Result;

#[derive(Clone)]
pub struct DescribedList {
    address: u64,
    pub count: usize,
    /// `None` if only their number is known.
    pub each: Option<Arc<[PassedArgument]>>,
}

thread_local! {
    static CURRENT: RefCell<Option<DescribedList>> = const { RefCell::new(None) };
}

/// See [`ARGUMENTS_SYMBOL`](gpusan_core::binding::ARGUMENTS_SYMBOL).
pub fn describe(list: In<In<u8>>, count: usize, each: In<ArgumentRecord>) -> Result {
    // A layer that knows the types may call one that knows only the number.
    if each.is_null() && of(list).is_some() {
        return Ok(());
    }
    let records = (!each.is_null()).then(|| each.all(count)).transpose()?;
    let each = records.map(|records| records.into_iter().map(read).collect());
    let described = DescribedList { address: list.address(), count, each };
    // A thread that is ending has its launches checked without types.
    _ = CURRENT.try_with(|current| current.replace((!list.is_null()).then_some(described)));
    Ok(())
}

pub fn of(list: In<In<u8>>) -> Option<DescribedList> {
    let current = CURRENT.try_with(|current| current.borrow().clone()).ok()?;
    current.filter(|described| described.address == list.address())
}

fn read(ArgumentRecord { kind, passed, element, length }: ArgumentRecord) -> PassedArgument {
    // SAFETY: the binding made it of a `&'static str`.
    let text = |StaticText { start, length }| unsafe {
        str::from_utf8_unchecked(std::slice::from_raw_parts(start, length))
    };
    let element =
        RustType { name: text(element.name), size: element.size, witness: element.witness };
    PassedArgument { kind, type_name: text(passed), element, length }
}
