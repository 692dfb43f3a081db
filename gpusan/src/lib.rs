//! Checks a test's CUDA kernels for memory errors, races and leaks.
