//! Turns what gpusan observed into findings, and renders them.
