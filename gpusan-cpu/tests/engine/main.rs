//! Runs hand-written and generated PTX on the engine, with no driver and no compiler.

mod bench;
mod cores;
mod execution;
mod follow_on;
mod load_groups;
mod mutants;
mod race_model;
mod shortcuts;
