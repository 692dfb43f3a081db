//! Declares each entry point once, as an exported symbol and as a row of the table of symbols.

use std::ffi::c_void;

use crate::model::StreamId;

/// What a function is for, as far as the code that all calls share must know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallRole {
    /// The body is the emulator's, and a card's driver gets the call as it came.
    Emulated,
    /// The same for a question that programs expect to fail at times, which is then no finding.
    Probe,
    /// The body serves both back ends.
    Shared,
    /// The same for a copy, memset or library call, which leaves work undone if it fails.
    Work,
    /// The same for work that runs the program's kernels.
    Launch,
}

impl CallRole {
    pub const fn gives_work(self) -> bool {
        matches!(self, Self::Work | Self::Launch)
    }
}

pub struct ExportedSymbol {
    pub name: &'static str,
    pub purpose: CallRole,
    /// What a null stream handle stands for in this form of the function.
    pub default_stream: StreamId,
    /// Whether the GPU back end does more with a call than hand it on.
    pub is_followed: bool,
}

pub struct EntryPoint {
    pub symbol: &'static ExportedSymbol,
    pub address: *const c_void,
}

impl ExportedSymbol {
    pub const fn new(
        name: &'static str,
        default_stream: StreamId,
        purpose: &[CallRole],
        has_passthrough: bool,
    ) -> Self {
        let purpose = if let [given] = purpose { *given } else { CallRole::Emulated };
        let is_followed =
            has_passthrough || matches!(purpose, CallRole::Shared) || purpose.gives_work();
        Self { name, purpose, default_stream, is_followed }
    }
}

/// For each function, each of its names, and each form of that name.
pub type EntryTable = &'static [&'static [&'static [EntryPoint]]];

/// Defines `ENTRIES` and its symbols.
///
/// It starts with the library's [`Library`](super::call::Library) and the name under which bodies
/// see their [`Call`](super::call::Call). Each function then has the form
///
/// ```text
/// fn a | b, c [_ptsz] (arguments) as Purpose { body } passthrough(card) { body }
/// ```
///
/// which exports `a` and `b`, and `c` as the CUDA runtime's name for the same call. The suffix adds
/// each name's form for the per-thread default stream. The second body takes the place of the first
/// on the GPU back end. Only `a`, the arguments and the first body are needed.
///
/// The arguments' types carry what C's caller promises, so most bodies are safe code. The bodies make
/// up the function `a`, which other libraries' bodies may call.
macro_rules! entry_points {
    ($library:ty, $call:ident; $(
        $(#[doc = $doc:literal])*
        fn $first:ident $(| $name:ident)* $(, $alias:ident)* $([$suffix:ident])? ($($arguments:tt)*) $(as $purpose:ident)? $body:block
        $(passthrough($card:ident) $passthrough:block)?
    )*) => {
        $(
            #[allow(non_snake_case, private_interfaces, unused_variables, clippy::too_many_arguments)]
            pub(in crate::api) fn $first($call: &$crate::api::call::Call, $($arguments)*) -> <$library as $crate::api::call::Library>::Outcome {
                $(if let Some($card) = $call.card() { return $passthrough; })?
                $body
            }
        )*
        pub const ENTRIES: $crate::api::declare::EntryTable = &[$(
            entry_points!(@function [$first $($name)*], [$($suffix)?], ($library, std::convert::identity, $first, [$($purpose)?], [$($card)?], ($($arguments)*))),
            entry_points!(@function [$($alias)*], [$($suffix)?], ($crate::api::cudart::Cudart, $crate::api::cudart::from_driver, $first, [$($purpose)?], [], ($($arguments)*))),
        )*];
    };
    (@function [$($name:ident)*], $suffix:tt, $rest:tt) => {
        &[$(entry_points!(@name $name, $suffix, $rest)),*]
    };
    (@name $name:ident, [$($suffix:ident)?], $rest:tt) => {
        &[
            entry_points!(@symbol stringify!($name), LEGACY, $rest),
            $(entry_points!(@symbol concat!(stringify!($name), stringify!($suffix)), PER_THREAD, $rest),)?
        ]
    };
    (@symbol $symbol:expr, $stream:ident, $rest:tt) => {
        entry_points!(@symbol $symbol, $stream, $rest, [a b c d e f g h i j k l m n o p])
    };
    // The surplus catches the arguments that the emulation has no use for, and a real driver has.
    (@symbol $symbol:expr, $stream:ident, ($library:ty, $convert:path, $body:ident, [$($purpose:ident)?], [$($card:ident)?], ($($argument:ident: $type:ty),* $(,)?)), [$($surplus:ident)*]) => {{
        const SYMBOL: &$crate::api::declare::ExportedSymbol = &$crate::api::declare::ExportedSymbol::new(
            $symbol,
            $crate::model::StreamId::$stream,
            &[$($crate::api::declare::CallRole::$purpose)?],
            !stringify!($($card)?).is_empty(),
        );
        #[unsafe(export_name = $symbol)]
        #[inline(never)]
        unsafe extern "C" fn entry($($argument: $type,)* $($surplus: u64,)* x: f32, y: f32) -> <$library as $crate::api::call::Library>::Returned {
            use $crate::abi::raw;
            static REAL: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
            let frame = 0u8;
            let original = $crate::api::call::is_forwarded::<$library>().then(|| {
                (&REAL, raw::RawArguments::new(&[$(raw::to_word(&$argument),)* $($surplus),*], [x, y]))
            });
            let words: &[u64] = if const { SYMBOL.purpose.gives_work() } { &[$(raw::to_word(&$argument)),*] } else { &[] };
            $crate::api::call::enter::<$library>(SYMBOL, &frame, original, words, &mut |call| $convert($body(call, $($argument),*)))
        }
        $crate::api::declare::EntryPoint { symbol: SYMBOL, address: entry as *const std::ffi::c_void }
    }};
}
