//! Checks a test's CUDA kernels for memory errors, races and leaks, with or without a GPU.
//!
//! `cargo gpusan test` checks every test as it is and does not need this crate. Add it as a
//! dev-dependency to
//!
//! - have a test checked under plain `cargo test`, nextest and an editor, or to allow or expect a
//!   kind of finding in it: [`#[gpusan::test]`](macro@test);
//! - take findings as a value, to assert on or to snapshot: [`check`].
//!
//! Both need the command: run `cargo install --locked --path cargo-gpusan` in a checkout of gpusan.
//! With `GPUSAN=off` in the environment they run their code unchecked instead.
//!
//! An allocator can also mark the pieces of its [`pool`], so that each has bounds of its own.

#![deny(missing_docs)]

#[allow(missing_docs, reason = "only the attribute uses it")]
mod annotated;
mod check;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod linux;
mod mode;
pub mod pool;
mod report;

pub use check::check;
pub use gpusan_core::{Kind, Severity};
/// Marks a test that is always checked: any error finding fails it.
///
/// Started by anything but `cargo gpusan test`, the test starts itself again under gpusan.
///
/// | Argument | Meaning |
/// |---|---|
/// | `allow(KIND, ..)` | Findings of these kinds do not fail the test |
/// | `expect(KIND, ..)` | The test fails unless each is found. Other kinds, and panics, still fail it |
/// | `timeout = "30s"` | The test is stopped and fails after this long, in `ms`, `s`, `m` or `h` |
///
/// A kind is a [`Kind`] in snake case.
///
/// ```
/// #[gpusan::test(allow(leak), timeout = "30s")]
/// fn scales_a_vector() {
///     // ..
/// }
///
/// #[gpusan::test(expect(out_of_bounds))]
/// fn rejects_nothing_and_overruns() {
///     // ..
/// }
/// ```
///
/// It takes the place of `#[test]`, and stacks with that, `#[tokio::test]`, `#[should_panic]` and
/// `#[ignore]` in any order. The test returns `()`, an `ExitCode`, or a `Result` of those.
pub use gpusan_macros::test;
pub use report::{Finding, Report};

/// What the attribute expands to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::annotated::{Passed, Test};
}
