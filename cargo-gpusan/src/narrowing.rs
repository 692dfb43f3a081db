//! Says what a run left unchecked, so that a narrowed run never reads like a full one.

use std::collections::BTreeMap;

use gpusan_core::Kind;
use gpusan_core::protocol::Usage;
use gpusan_report::text::{counted, inert_line};
use gpusan_report::{Excuse, Finding, Status, TestReport};

use crate::shell;

/// How many tests are named in one note.
const MOST_NAMED: usize = 10;

/// Prints a note for each way in which these tests were not fully checked.
pub fn print(tests: &[TestReport]) {
    let ran = tests.iter().filter(|test| test.status != Status::Ignored).count();
    let mut notes: BTreeMap<(usize, String), Vec<&str>> = BTreeMap::new();
    for test in tests {
        for (rank, what) in narrowings(test).into_iter().enumerate() {
            what.into_iter().for_each(|it| notes.entry((rank, it)).or_default().push(&test.name));
        }
    }
    for ((_, what), names) in notes {
        let is_all = names.len() > MOST_NAMED && names.len() == ran && what != NEEDS_GPU;
        let whom = if is_all { format!("all {ran} tests") } else { listed(&names) };
        shell::note(&inert_line(&format!("{what}: {whom}")));
    }
    if tests.iter().any(|test| is_idle(test) && test.used.contains(&Usage::Capability)) {
        shell::help(
            "the compute capability was read before nothing was launched; if the emulated device \
             is too old for that code, pass a newer one, such as `--arch sm_90`",
        );
    }
}

const UNTYPED: &str = "no binding gave their types, so launches' arguments were not checked";
const NEEDS_GPU: &str = "ignored for want of a GPU";

/// What can be said of one test, in the order in which it is printed.
fn narrowings(test: &TestReport) -> [Option<String>; 8] {
    let has = |wanted: fn(&Finding) -> bool| test.findings.iter().any(wanted);
    let is_partly_checked =
        has(|finding| finding.kind == Kind::Unchecked && !finding.fails_its_test());
    let is_unannotated = has(|finding| finding.excuse == Some(Excuse::Unannotated));
    let naming = |what: &str, list: &[String]| {
        (!list.is_empty()).then(|| format!("{what} (`{}`)", list.join("`, `")))
    };
    [
        naming("ran with checks off", &test.checks_off),
        naming("had only some kernels checked", &test.only_kernels),
        is_partly_checked.then(|| "was checked only in part".into()),
        test.used.contains(&Usage::Untyped).then(|| UNTYPED.into()),
        is_unannotated.then(|| "had findings that `--only-annotated` lets pass".into()),
        naming("left processes running, which had not used CUDA", &test.left_running),
        test.needs_gpu.then(|| NEEDS_GPU.into()),
        is_idle(test).then(|| "opened a device and launched nothing".into()),
    ]
}

/// Whether it passed in the way of a test that skips itself.
fn is_idle(test: &TestReport) -> bool {
    test.status == Status::Passed
        && test.used.contains(&Usage::Device)
        && !test.has_checked_work()
        && test.launches.unchecked == 0
        && test.findings.is_empty()
}

pub fn listed(names: &[&str]) -> String {
    let named = names[..names.len().min(MOST_NAMED)].join(", ");
    match names.len() {
        1 => named,
        count @ ..=MOST_NAMED => format!("{named} ({})", counted(count as u64, "test")),
        count => format!("{named} and {} more ({count} tests)", count - MOST_NAMED),
    }
}
