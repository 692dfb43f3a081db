//! Results that are kept on disk between runs. One that cannot be read or written is simply a miss.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_128;

use super::threads::Tid;

/// Holds a checksum and then JSON.
pub struct CacheFile(PathBuf);

impl CacheFile {
    /// For what a tool makes of `key`. The tool's file stands for its version, so a hit need not run it.
    pub fn new(folder: &Path, tool: &Path, key: impl Debug) -> Option<Self> {
        let file = std::fs::metadata(tool).ok()?;
        let key = (env!("CARGO_PKG_VERSION"), tool, file.len(), file.modified().ok(), key);
        let hash = XxHash3_128::oneshot(format!("{key:?}").as_bytes());
        Some(Self(folder.join(format!("{hash:032x}"))))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let bytes = std::fs::read(&self.0).ok()?;
        let (checksum, json) = bytes.split_first_chunk()?;
        let is_whole = *checksum == XxHash3_128::oneshot(json).to_le_bytes();
        is_whole.then(|| serde_json::from_slice(json).ok())?
    }

    pub fn write(&self, value: &impl Serialize) {
        let beside = self.0.with_extension(format!("{}.partial", Tid::current().0));
        let write = || -> std::io::Result<()> {
            let json = serde_json::to_vec(value)?;
            std::fs::create_dir_all(self.0.parent().unwrap_or(&self.0))?;
            std::fs::write(
                &beside,
                [&XxHash3_128::oneshot(&json).to_le_bytes()[..], &json].concat(),
            )?;
            std::fs::rename(&beside, &self.0)
        };
        if write().is_err() {
            _ = std::fs::remove_file(&beside);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_file_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let file = CacheFile::new(folder.path(), &std::env::current_exe().unwrap(), 1).unwrap();
        file.write(&"first");
        assert_eq!(file.read::<String>().unwrap(), "first");

        let mut bytes = std::fs::read(&file.0).unwrap();
        *bytes.iter_mut().rfind(|byte| **byte == b'f').unwrap() = b'w';
        std::fs::write(&file.0, bytes).unwrap();
        assert_eq!(file.read::<String>(), None);
    }
}
