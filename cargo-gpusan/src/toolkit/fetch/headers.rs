//! Adapts the fetched headers to C and C++ libraries that are newer than they are.
//!
//! Later releases of CUDA know those libraries. But a driver refuses the PTX of a release that is
//! newer than itself, and build scripts refuse releases that they have not heard of. Their headers
//! alone do not fit an older compiler either.

use std::fs;
use std::path::Path;

use crate::error::{Doing, Result};
use crate::files;

/// Each with the minor version of glibc from which that declares it too, as `noexcept`.
const NOW_IN_GLIBC: [(&str, u32); 6] = [
    ("rsqrt(double x)", 42),
    ("rsqrtf(float x)", 42),
    ("sinpi(double x)", 41),
    ("sinpif(float x)", 41),
    ("cospi(double x)", 41),
    ("cospif(float x)", 41),
];

/// Stands before the test that refuses a new GCC, and turns it off.
const FOR_NEW_GCC: &str = "\
/* Changed by gpusan: libstdc++ is to avoid the extensions of GCC that nvcc cannot parse. */
#if __GNUC__ > 14 && defined(__cplusplus) && !defined(__clang__)
#define _GLIBCXX_DO_NOT_USE_BUILTIN_TRAITS 1
#include <bits/c++config.h>
#undef _GLIBCXX_EXPLICIT_THIS_PARAMETER
#endif
#if 0 && ";

/// Changes nothing the second time.
pub fn adapt(root: &Path) -> Result<()> {
    edit(&root.join("include/crt/math_functions.h"), |text| {
        NOW_IN_GLIBC.iter().fold(text, |text, (function, minor)| {
            // With an older glibc, it would clash with CUDA's own definition for the host.
            let condition = format!("defined(__GLIBC_MINOR__) && __GLIBC_MINOR__ >= {minor}");
            let declaration = format!(" {function}\n#if {condition}\n__THROW\n#endif\n;");
            text.replace(&format!(" {function};"), &declaration)
        })
    })?;
    edit(&root.join("include/crt/host_config.h"), |text| match text.contains(FOR_NEW_GCC) {
        true => text,
        false => text.replacen("#if __GNUC__ > ", &format!("{FOR_NEW_GCC}__GNUC__ > "), 1),
    })
}

fn edit(header: &Path, change: impl FnOnce(String) -> String) -> Result<()> {
    files::ensure(header, change(fs::read_to_string(header).doing("read", header)?).as_bytes())
}
