//! Writes a run's report in the formats that were asked for.

use std::io;

use gpusan_report::Report;

use crate::cli::OutputOptions;
use crate::error::{Doing, Result};
use crate::files;

impl OutputOptions {
    /// Finds out before a long run that a file cannot be written, and removes older results.
    pub fn prepare(&self) -> Result<()> {
        self.report.iter().try_for_each(|path| files::prepare(path))
    }

    pub fn write(&self, report: &Report) -> Result<()> {
        if let Some(path) = &self.report {
            let json =
                serde_json::to_vec_pretty(report).map_err(io::Error::other).doing("write", path)?;
            files::write(path, &json)?;
        }
        Ok(())
    }
}
