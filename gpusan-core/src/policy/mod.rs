//! What a fault means for its test, decided here once for both back ends.
//!
//! Back ends and host checks only observe. Whether a fault is an error ([`severity`]), whether two
//! faults are one ([`RepeatKey`]), which fault is merely a symptom of another ([`cascade`]) and what
//! would cure a race ([`race`]) are all settled in this module.

pub mod cascade;
pub mod padding;
pub mod race;
mod repeat;
mod severity;

pub use repeat::{RepeatKey, Variant};
pub use severity::{
    ends_launch, is_own_failure, is_tolerated_in_dependency, is_tolerated_in_toolkit,
    is_toolkits_own_scratch, severity,
};
