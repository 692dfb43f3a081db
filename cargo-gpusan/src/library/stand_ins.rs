//! The small libraries that have the names of NVIDIA's, and forward to the runtime.
//!
//! The runtime cannot export those functions itself: it is loaded on a GPU too, where it would hide
//! the real ones.

use std::path::{Path, PathBuf};

use super::Major;
use crate::error::Result;
use crate::files;

pub const STATIC_CUDART: &str = "libcudart_static.a";

struct StandIn {
    /// What the loader asks for.
    name: &'static str,
    /// What the linker asks for.
    linked_as: &'static str,
    major: u32,
    contents: &'static [u8],
}

const ALL: &[StandIn] = include!(concat!(env!("OUT_DIR"), "/stand_ins.rs"));

/// Makes or mends their folder under `parent`. The names without a version lead to `major`'s.
pub fn place_shared(parent: &Path, major: Major) -> Result<PathBuf> {
    let folder = parent.join(format!("libraries-{}", major as u32));
    for library in ALL.iter().filter(|library| library.linked_as != STATIC_CUDART) {
        files::ensure(&folder.join(library.name), library.contents)?;
        if library.major == major as u32 {
            files::link(Path::new(library.name), &folder.join(library.linked_as))?;
        }
    }
    Ok(folder)
}

/// Writes the static CUDA runtime, which serves both back ends, into a folder.
pub fn place_static(folder: &Path, major: Major) -> Result<()> {
    let mut wanted =
        ALL.iter().filter(|it| it.linked_as == STATIC_CUDART && it.major == major as u32);
    wanted.try_for_each(|archive| files::ensure(&folder.join(STATIC_CUDART), archive.contents))
}
