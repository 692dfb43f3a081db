//! The last lines of a run. One that checked nothing never looks clean.

use std::path::Path;

use gpusan_core::Severity;
use gpusan_report::text::counted;
use gpusan_report::{Launches, Report, Status};

use crate::session::Session;
use crate::shell;
use crate::toolkit::Toolkit;

/// How many failed tests are named.
const MOST_NAMED: usize = 30;

pub fn conclude_tests(session: &Session, report: Report) -> Report {
    let ran = report.tests.iter().filter(|test| test.status != Status::Ignored).count();
    let report = conclude(
        session,
        report,
        &format!(" in {}", counted(ran as u64, "test")),
        match ran {
            0 => "no tests were found or selected, so nothing was checked",
            _ => "no kernel was checked",
        },
    );
    name_failed_tests(&report);
    report
}

/// `processes` are those that called the runtime.
pub fn conclude_program(session: &Session, report: Report, processes: &[u32]) -> Report {
    let is_running = |id: &&u32| Path::new(&format!("/proc/{id}/cwd")).exists();
    if let Some(id) = processes.iter().find(is_running) {
        shell::warning(&format!(
            "process {id} is still running; what it does from now on is not reported"
        ));
    }
    conclude(
        session,
        report,
        "",
        match processes {
            [] => "the program never used CUDA, so nothing was checked",
            _ => "no kernel was checked",
        },
    )
}

fn conclude(
    session: &Session,
    mut report: Report,
    scope: &str,
    if_nothing_checked: &str,
) -> Report {
    tally(&report, scope);
    if report.launches().checked == 0 {
        match session.options.require_launch {
            Some(true) => {
                report.failures.push(format!("{if_nothing_checked}, but a launch is required"))
            }
            _ => shell::warning(if_nothing_checked),
        }
    }
    if report.failed()
        && session.toolkit.nvrtc.is_none()
        && report.launches() == Launches::default()
    {
        Toolkit::advise("NVRTC");
    }
    report.failures.iter().for_each(|failure| shell::error(failure));
    report
}

fn tally(report: &Report, scope: &str) {
    let Launches { checked, unchecked } = report.launches();
    let count = |severity| {
        report.shown().filter(|(_, finding)| finding.severity == severity).count() as u64
    };
    let mut parts = vec![
        counted(count(Severity::Error), "error"),
        counted(count(Severity::Warning), "warning"),
    ];
    let sum = |part: fn(&gpusan_report::TestReport) -> u64| {
        report.tests.iter().map(part).fold(0, u64::saturating_add)
    };
    let extras = [
        (sum(|test| (test.findings.len() - test.shown().count()) as u64), "allowed or expected"),
        (sum(|test| test.suppressed.len() as u64), "suppressed"),
        (sum(|test| test.omitted), "more"),
    ];
    parts.extend(
        extras
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}")),
    );
    let launches = counted(checked, "launch");
    shell::status(
        "Checked",
        &format!("{launches}{scope} ({unchecked} unchecked): {}", parts.join(", ")),
    );
}

fn name_failed_tests(report: &Report) {
    let failed: Vec<_> = report.tests.iter().filter(|test| test.status == Status::Failed).collect();
    if failed.is_empty() {
        return;
    }
    let mut message = format!("{} failed", counted(failed.len() as u64, "test"));
    for test in failed.iter().take(MOST_NAMED) {
        let error = test.findings.iter().find(|finding| finding.fails_its_test());
        let place = error.and_then(|error| error.location.as_ref());
        let line = format!(
            "{} ({}){}{}",
            test.name,
            test.binary,
            error.map(|error| format!(": {}", error.kind)).unwrap_or_default(),
            place.map(|place| format!(" at {}:{}", place.file, place.line)).unwrap_or_default(),
        );
        message += &format!("\n    {}", gpusan_report::text::inert_line(&line));
    }
    if failed.len() > MOST_NAMED {
        message += &format!("\n    and {} more", failed.len() - MOST_NAMED);
    }
    shell::error(&message);
    if let Some((_, finding)) = report.shown().find(|(_, finding)| finding.fails_its_test()) {
        shell::help(&format!("`cargo gpusan explain {}` says more about that kind", finding.kind));
    }
}
