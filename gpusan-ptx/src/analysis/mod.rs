//! Facts about whole functions that both back ends must agree on.

pub mod bit_fields;
pub mod block;
pub mod calls;
pub mod flow;
pub mod frame;
pub mod handling;
pub mod idioms;
pub mod images;
pub mod merged;
pub mod narrow;
pub mod provenance;
pub mod shadow;
pub mod steering;
pub mod strength;
pub mod unset;
mod waits;
