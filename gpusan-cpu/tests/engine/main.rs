//! Runs hand-written and generated PTX on the engine, with no driver and no compiler.

mod bench;
mod execution;
mod mutants;
mod race_model;
