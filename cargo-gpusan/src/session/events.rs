//! Follows the file that a test's processes append their events to.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Doing, Result};

pub const EVENTS_FILE: &str = "events";

pub struct Events {
    path: PathBuf,
    reader: BufReader<File>,
    line: Vec<u8>,
}

impl Events {
    pub fn create(path: &Path) -> Result<Self> {
        File::create_new(path).doing("create", path)?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).doing("read", path)?;
        Ok(Self { path: path.to_owned(), reader: BufReader::new(file), line: Vec::new() })
    }

    /// The next whole line, if one has been written.
    pub fn next_line(&mut self) -> Result<Option<Vec<u8>>> {
        self.reader.read_until(b'\n', &mut self.line).doing("read", &self.path)?;
        Ok(self.line.ends_with(b"\n").then(|| std::mem::take(&mut self.line)))
    }

    /// Whether the path still leads to the file that was read, and nothing was cut from it.
    pub fn is_intact(&mut self) -> bool {
        let mut compare = || -> io::Result<bool> {
            let (named, open) = (fs::metadata(&self.path)?, self.reader.get_ref().metadata()?);
            Ok(named.ino() == open.ino() && open.len() >= self.reader.stream_position()?)
        };
        compare().unwrap_or(false)
    }

    /// What follows the last whole line. A write was cut short if there is anything.
    pub fn remainder(&self) -> Option<&[u8]> {
        (!self.line.is_empty()).then_some(&self.line)
    }
}
