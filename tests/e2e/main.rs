//! End-to-end tests, in one executable so that the command is built and linked against once.

mod attach;
mod attribute;
mod benchmarks;
mod bindings;
mod builds;
mod cases;
mod configuration;
mod endings;
mod escapes;
mod example;
mod excuses;
mod explain;
mod gpu;
mod linking;
mod mishaps;
mod narrowing;
mod nvcc;
mod nvrtc;
mod outputs;
mod pools;
mod programs;
mod scratch;
mod selection;
mod setup;
mod stored;
