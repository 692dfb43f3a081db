//! NVIDIA's cuda-core launches with bare addresses, so it knows only the number of arguments.
//! The builder in cuda-async knows their types.

use super::Patch;
use super::edit::Edit;

const LIST: &[&str] = &["kernel_params: &mut [*mut", "-> Result<(), DriverError> {"];
const TELL: &str = "let _told = crate::__gpusan::tell(kernel_params, &[]);";

pub const COUNT: Patch = Patch {
    package: "cuda-core",
    versions: &["0.5"],
    edits: &[Edit::after("src/api.rs", LIST, TELL), Edit::after("src/launch_raw.rs", LIST, TELL)],
};

const BUILDER: &str = "src/launch.rs";

pub const ARGUMENTS: Patch = Patch {
    package: "cuda-async",
    versions: &["0.5"],
    edits: &[
        Edit::replace(BUILDER, &["args: KernelArgStorage"], "args: TypedStorage"),
        Edit::append(BUILDER, include_str!("inserted/typed_storage.rs")),
    ],
};
