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
/// The body is the function `a`, which other libraries' bodies may call.
macro_rules! entry_points {
    ($library:ty, $call:ident; $($(#[doc = $doc:literal])* fn $first:ident $(| $name:ident)* $([$suffix:ident])? ($($arguments:tt)*) $body:block)*) => {
        $(
            #[allow(non_snake_case, private_interfaces, unused_variables, clippy::too_many_arguments)]
            pub(in crate::api) fn $first($call: &$crate::api::call::Call, $($arguments)*) -> <$library as $crate::api::call::Library>::Outcome $body
        )*
        pub const ENTRIES: $crate::api::declare::Table = &[$(
            entry_points!(@function $library, $first, [$first $($name)*], [$($suffix)?], ($($arguments)*)),
        )*];
    };
    (@function $library:ty, $body:ident, [$($name:ident)+], $suffix:tt, $arguments:tt) => {
        &[$(entry_points!(@name $library, $body, $name, $suffix, $arguments)),+]
    };
    (@name $library:ty, $body:ident, $name:ident, [$($suffix:ident)?], $arguments:tt) => {
        &[
            entry_points!(@symbol $library, $body, stringify!($name), $arguments),
            $(entry_points!(@symbol $library, $body, concat!(stringify!($name), stringify!($suffix)), $arguments),)?
        ]
    };
    (@symbol $library:ty, $body:ident, $symbol:expr, $arguments:tt) => {
        entry_points!(@symbol $library, $body, $symbol, $arguments, [a b c d e f g h i j k l m n o p])
    };
    // The surplus catches the arguments that the emulation has no use for, and a real driver has.
    (@symbol $library:ty, $body:ident, $symbol:expr, ($($argument:ident: $type:ty),* $(,)?), [$($surplus:ident)*]) => {{
        #[unsafe(export_name = $symbol)]
        #[inline(never)]
        unsafe extern "C" fn entry($($argument: $type,)* $($surplus: u64,)* x: f32, y: f32) -> <$library as $crate::api::call::Library>::Returned {
            let frame = 0u8;
            if let Some(returned) = <$library as $crate::api::call::Library>::FORWARDED
                && let Some(card) = &$crate::process::Runtime::get().card
            {
                use $crate::api::hooks::{Route, raw};
                static ROUTE: std::sync::OnceLock<Route> = std::sync::OnceLock::new();
                let arguments = raw::Arguments::new(&[$(raw::to_word(&$argument),)* $($surplus),*], [x, y]);
                return returned($crate::api::call::forward($symbol, &frame, card, &ROUTE, arguments));
            }
            $crate::api::call::enter::<$library>($symbol, &frame, &mut |call| $body(call, $($argument),*))
        }
        $crate::api::declare::Entry { symbol: $symbol, address: entry as *const std::ffi::c_void }
    }};
}
