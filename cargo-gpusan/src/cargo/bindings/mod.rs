//! Edits that make a project's CUDA bindings tell the runtime what only Rust knows.
//!
//! A [`wrapper`] of rustc compiles an edited copy in place of each package that is listed here. Cargo
//! does not know of it, so the sources, the lock file and the registry stay as they are.

mod copy;
mod cubecl;
mod cuda_core;
mod cudarc;
mod cudarc_views;
mod cust;
mod edit;
pub mod wrapper;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use gpusan_core::binding::RECORD_SOURCE;
use gpusan_report::text::stable_hash;

use self::edit::Edit;

const PATCHES: &[Patch] = &[
    cubecl::CALLERS,
    cubecl::TENSORS,
    cubecl::MARKS,
    cudarc::ARGUMENTS,
    cudarc_views::LOANS,
    cudarc_views::OPERANDS,
    cudarc_views::LT_OPERANDS,
    cust::ARGUMENTS,
    cuda_core::COUNT,
    cuda_core::ARGUMENTS,
];

const SUPPORT: &str = include_str!("inserted/support.rs");

/// Edits that are made together or not at all. A package may have several.
#[derive(Debug)]
struct Patch {
    package: &'static str,
    /// Each a major and a minor number.
    versions: &'static [&'static str],
    edits: &'static [Edit],
}

/// The new texts of files, by their paths from the package's folder.
type EditedFiles = BTreeMap<PathBuf, String>;

pub fn packages() -> impl Iterator<Item = &'static str> {
    PATCHES.iter().map(|patch| patch.package)
}

/// Changes whenever the [`packages`] have to be compiled again.
pub fn fingerprint() -> u64 {
    stable_hash([format!("{PATCHES:?}").as_bytes(), SUPPORT.as_bytes(), RECORD_SOURCE.as_bytes()])
}

/// `None` for a package that is compiled as it is. `root` is its library's first file.
fn edit(package: &str, version: &str, folder: &Path, root: &Path) -> Option<EditedFiles> {
    let text = |files: &EditedFiles, file: &Path| {
        files.get(file).cloned().or_else(|| fs::read_to_string(folder.join(file)).ok())
    };
    let mut files = EditedFiles::new();
    for patch in PATCHES.iter().filter(|it| it.package == package && it.versions.contains(&version))
    {
        let patched = patch.edits.iter().try_fold(files.clone(), |mut files, edit| {
            files.insert(edit.file.into(), edit.apply(&text(&files, edit.file.as_ref())?)?);
            Some(files)
        });
        files = patched.unwrap_or(files);
    }
    if files.is_empty() {
        return None;
    }
    let with_support = format!(
        "{}\n#[doc(hidden)]\n#[allow(warnings, missing_docs, unsafe_code)]\n\
         pub mod __gpusan {{\n{SUPPORT}\nmod record {{\n{RECORD_SOURCE}}}\n}}\n",
        text(&files, root)?
    );
    files.insert(root.to_owned(), with_support);
    Some(files)
}
