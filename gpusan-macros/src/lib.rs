//! The attribute behind gpusan::test.
