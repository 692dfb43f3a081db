//! Rewrites PTX with gpusan's checks and decodes what they record.
