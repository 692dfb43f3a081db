//! Talks to an executable that has Rust's own test harness.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use gpusan_report::Ended;

use crate::error::{Doing, Error, Result};
use crate::files;
use crate::process::Invocation;
use crate::session::{Execution, Role, Session, Subject, TestOutcome};

/// A message that every executable with that harness holds.
const SIGNATURE: &[u8] = b"the options --include-ignored and --ignored are mutually exclusive";

/// A limit that suits the tests may be too short to start a large executable on a busy machine.
const LEAST_TIME_TO_LIST: Duration = Duration::from_secs(60);

/// Looks inside, since to ask a program with a harness of its own for a list would run it.
pub fn is_harness_of(executable: &Path) -> Result<bool> {
    files::contains(executable, SIGNATURE).doing("read", executable)
}

pub struct Listed {
    pub name: String,
    pub is_ignored: bool,
    pub is_benchmark: bool,
}

/// The executable's tests, or else how it failed to list them.
pub fn list(
    session: &Session,
    subject: &Subject,
    executable: &Invocation,
    extra: &[String],
) -> Result<std::result::Result<Vec<Listed>, Box<Execution>>> {
    let mut subject = subject.clone();
    subject.options.timeout = subject.options.timeout.map(|limit| limit.max(LEAST_TIME_TO_LIST));
    let mut lists = Vec::new();
    for selection in ["--include-ignored", "--ignored"] {
        let arguments = ["--list", "--format=terse", selection].into_iter();
        let invocation =
            executable.with_arguments(arguments.chain(extra.iter().map(String::as_str)));
        let execution = session.execute(&subject, invocation, Role::Listing, |_, _| {})?;
        if !execution.status.success() {
            return match execution.output.strip_prefix("error: ").filter(|_| !extra.is_empty()) {
                Some(refusal) => {
                    Err(Error::Usage(format!("the test harness says: {}", refusal.trim())))
                }
                None => Ok(Err(Box::new(execution))),
            };
        }
        let test = |line: &str| match line.rsplit_once(": ")? {
            (name, kind @ ("test" | "benchmark")) => Some((name.to_owned(), kind == "benchmark")),
            _ => None,
        };
        // Two attributes may each have registered a test, and its name then runs it twice.
        lists.push(execution.output.lines().filter_map(test).collect::<BTreeMap<_, _>>());
    }
    let ignored = lists.pop().unwrap_or_default();
    let listed = lists.into_iter().flatten().map(|(name, is_benchmark)| Listed {
        is_ignored: ignored.contains_key(&name),
        name,
        is_benchmark,
    });
    Ok(Ok(listed.collect()))
}

/// The arguments that run one test, and leave its output uncaptured so that a crash loses none.
pub fn arguments(name: &str) -> [&str; 6] {
    ["--exact", name, "--include-ignored", "--nocapture", "--test-threads=1", "--color=never"]
}

/// Reads how the test ended, and takes the harness's own words out of the output.
pub fn outcome(execution: &mut Execution, name: &str) -> TestOutcome {
    let of_process = TestOutcome::of_process(execution);
    let whole = std::mem::take(&mut execution.output);
    let (before, rest) = whole.split_once("\nrunning 1 test\n").unwrap_or(("", &whole));
    let announcement = rest.strip_prefix("test ").and_then(|rest| rest.strip_prefix(name));
    let announced = announcement.and_then(|rest| rest.split_once(" ... "));
    let should_panic = announced.is_some_and(|(mode, _)| mode.contains("should panic"));
    let rest = announced.map_or(rest, |(_, rest)| rest);

    // A test may print anything, so only the last result is the harness's.
    let Some((body, result)) = rest.rsplit_once("\ntest result: ") else {
        execution.output = format!("{before}{rest}");
        let ended = if of_process.ended == Ended::Crashed { Ended::Crashed } else { Ended::Exited };
        return match of_process.succeeded && should_panic {
            true => TestOutcome {
                ended,
                succeeded: false,
                failure: Some("it exited, and did not panic".into()),
            },
            false => TestOutcome { ended, ..of_process },
        };
    };
    let (own, remarks) = match body.strip_suffix("ok\n") {
        Some(own) => (own, ""),
        None => body.rsplit_once("FAILED\n\nfailures:\n").unwrap_or((body, "")),
    };
    let remarks =
        remarks.split_once(" stdout ----\n").and_then(|(_, it)| it.rsplit_once("\nfailures:\n"));
    let after = result.split_once('\n').map_or("", |(_, after)| after.trim_start_matches('\n'));
    execution.output =
        format!("{before}{own}{}{after}", remarks.map_or("", |(remarks, _)| remarks));

    let has_passed = result.starts_with("ok. ") && !result.starts_with("ok. 0 passed");
    let has_panicked = if has_passed { should_panic } else { own.contains("panicked at") };
    let ended = if has_panicked { Ended::Panicked } else { Ended::Returned };
    match (execution.status.code(), has_passed) {
        (Some(0), true) | (Some(101), false) => {
            TestOutcome { ended, succeeded: has_passed, failure: None }
        }
        (Some(0), false) => TestOutcome {
            ended,
            succeeded: false,
            failure: Some("the harness did not run the test".into()),
        },
        _ => of_process,
    }
}
