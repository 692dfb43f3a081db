//! What is left to do when a run's last process has ended.

use std::sync::atomic::Ordering;

use gpusan_report::Report;

use super::Session;
use crate::error::Result;
use crate::outputs::Outputs;
use crate::shell;
use crate::summary::Summary;
use crate::toolkit::Toolkit;

impl Session {
    /// Completes the report, has `summarise` print its summary, and writes the outputs.
    pub fn conclude(
        &self,
        report: &mut Report,
        outputs: &Outputs,
        summarise: impl FnOnce(Summary),
    ) -> Result<()> {
        report.coverage.merge(&self.coverage());
        if self.settings.coverage && report.partition.is_none() {
            for file in self.resolver().unloaded(&report.coverage) {
                shell::warning(&format!("no kernel of {file} was loaded, so it was not checked"));
            }
        }
        summarise(Summary { config: &self.config, report });
        let may_have_compiled =
            self.has_started.load(Ordering::Relaxed) && report.launches().checked == 0;
        if report.failed() && may_have_compiled && self.toolkit.nvrtc.is_none() {
            Toolkit::advise("NVRTC");
        }
        outputs.write(report, &self.root)
    }
}
