//! The realistic set: kernels of the shapes that libraries ship.
//!
//! Changing a size or a kernel voids the tables in docs/speed.md.

mod cub;
mod irregular;
mod products;
mod rows;

use crate::bench::Workload;
use crate::kernels::Kernels;

macro_rules! compiled {
    ($module:ident::$name:ident) => {
        Workload {
            name: stringify!($name),
            kernels: Kernels::Realistic(include_str!(concat!(
                "../../kernels/realistic/",
                stringify!($name),
                ".cu"
            ))),
            run: $module::$name,
        }
    };
}

pub const WORKLOADS: &[Workload] = &[
    compiled!(products::gemm_bf16),
    compiled!(products::sgemm),
    compiled!(products::attention),
    compiled!(rows::rms_norm),
    compiled!(rows::layer_norm),
    compiled!(rows::quantize),
    compiled!(irregular::adam),
    compiled!(irregular::hash_table),
    compiled!(rows::bitonic_sort),
    Workload { name: "cub_scan", kernels: Kernels::Library, run: cub::scan },
    Workload { name: "cub_sort", kernels: Kernels::Library, run: cub::sort },
];
