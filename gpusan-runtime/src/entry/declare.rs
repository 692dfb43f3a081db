//! Declares each entry point once, as an exported symbol and as a row of the table of symbols.

use std::ffi::c_void;

pub struct Entry {
    pub symbol: &'static str,
    pub address: *const c_void,
}

/// For each function, each of its names, and each form of that name.
pub type Table = &'static [&'static [&'static [Entry]]];

/// Defines `ENTRIES` and its symbols.
///
/// It starts with the library's [`Library`](super::call::Library) and the name under which bodies
/// see their [`Call`](super::call::Call). `fn a | b [_ptsz] (..)` exports `a`, `b`, `a_ptsz` and
/// `b_ptsz`. The arguments' types carry what C's caller promises, so most bodies are safe code.
macro_rules! entry_points {
    ($library:ty, $call:ident; $($(#[doc = $doc:literal])* fn $($name:ident)|+ $([$suffix:ident])? ($($arguments:tt)*) $body:block)*) => {
        pub const ENTRIES: $crate::entry::declare::Table = &[$(
            entry_points!(@function $library, $call, [$($name)+], [$($suffix)?], ($($arguments)*), ($($arguments)*), $body),
        )*];
    };
    (@function $library:ty, $call:ident, [$($name:ident)+], $suffix:tt, $arguments:tt, ($($argument:ident: $type:ty),* $(,)?), $body:block) => {{
        #[allow(unused_variables, clippy::too_many_arguments)]
        fn body($call: &$crate::entry::call::Call, $($argument: $type),*) -> <$library as $crate::entry::call::Library>::Outcome $body
        &[$(entry_points!(@name $library, $name, $suffix, $arguments)),+]
    }};
    (@name $library:ty, $name:ident, [$($suffix:ident)?], $arguments:tt) => {
        &[
            entry_points!(@symbol $library, stringify!($name), $arguments),
            $(entry_points!(@symbol $library, concat!(stringify!($name), stringify!($suffix)), $arguments),)?
        ]
    };
    (@symbol $library:ty, $symbol:expr, ($($argument:ident: $type:ty),* $(,)?)) => {{
        #[unsafe(export_name = $symbol)]
        #[inline(never)]
        unsafe extern "C" fn entry($($argument: $type),*) -> <$library as $crate::entry::call::Library>::Returned {
            let frame = 0u8;
            // Every call passes here with its typed arguments, which another back end can forward.
            $crate::entry::call::enter::<$library>($symbol, &frame, &mut |call| body(call, $($argument),*))
        }
        $crate::entry::declare::Entry { symbol: $symbol, address: entry as *const std::ffi::c_void }
    }};
}
