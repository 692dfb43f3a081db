//! gpusan's stand-in for the CUDA libraries.
