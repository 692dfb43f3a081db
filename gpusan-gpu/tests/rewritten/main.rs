//! Rewritten kernels, assembled by `ptxas` and run by the CPU engine with its own checks off.

mod bench;
mod emulator;
mod host;
mod kernels;
mod proofs;
mod random_kernels;
mod surveys;
mod toolkit;
