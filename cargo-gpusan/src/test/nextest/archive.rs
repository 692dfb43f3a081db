//! Records in a nextest archive how its kernels were built, so that no run takes them for others.
//!
//! The record is a skippable frame at the end of the Zstandard file, which decoders pass over.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use gpusan_core::protocol::{BackendKind, Settings};
use serde::{Deserialize, Serialize};

use crate::cargo::Project;
use crate::error::{Doing, Error, Result};

/// One of the numbers that RFC 8878 sets aside for skippable frames.
const FRAME_MAGIC: u32 = 0x184d_2a57;
/// What the frame's contents start with. JSON follows.
const TAG: &[u8] = b"\0gpusan\0";
/// More than the frame takes with the longest path.
const MOST_BYTES: u64 = 32 << 10;

#[derive(Serialize, Deserialize)]
pub struct ArchiveStamp {
    /// Where the workspace was.
    pub root: PathBuf,
    pub runner_variable: String,
    /// The emulated device that the kernels were built for; `None` for the builder's own card.
    arch: Option<u32>,
    deep: bool,
}

impl ArchiveStamp {
    pub fn of(project: &Project, settings: &Settings) -> Self {
        Self {
            root: project.root.clone(),
            runner_variable: project.runner_variable(),
            arch: (settings.backend == BackendKind::Cpu).then_some(settings.arch),
            deep: settings.deep,
        }
    }

    pub fn append_to(&self, archive: &Path) -> Result<()> {
        let append = || {
            let contents = [TAG, &serde_json::to_vec(self)?].concat();
            let header = [FRAME_MAGIC, contents.len() as u32].map(u32::to_le_bytes).concat();
            File::options().append(true).open(archive)?.write_all(&[header, contents].concat())
        };
        append().doing("write", archive)
    }

    /// `None` for an archive that plain nextest made.
    pub fn read(archive: &Path) -> Result<Option<Self>> {
        let read = || -> io::Result<_> {
            let (mut file, mut end) = (File::open(archive)?, Vec::new());
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MOST_BYTES)))?;
            file.read_to_end(&mut end)?;
            let tag = end.windows(TAG.len()).rposition(|bytes| bytes == TAG);
            Ok(tag.map(|at| serde_json::from_slice(&end[at + TAG.len()..])).transpose()?)
        };
        read().doing("read", archive)
    }

    /// A card takes PTX for any older device, so the architecture has to agree only on the CPU.
    pub fn must_suit(&self, settings: &Settings) -> Result<()> {
        let is_emulated = settings.backend == BackendKind::Cpu;
        let built = match self.arch {
            _ if self.deep && !settings.deep => "with `--deep`".to_owned(),
            _ if !self.deep && settings.deep => "without `--deep`".to_owned(),
            Some(arch) if is_emulated && arch != settings.arch => {
                format!("with `--arch sm_{arch}`")
            }
            None if is_emulated => "with `--backend gpu`".to_owned(),
            _ => return Ok(()),
        };
        Err(Error::Usage(format!(
            "the archive's kernels were built {built}; run it so too, or build it again with \
             this run's options"
        )))
    }
}
