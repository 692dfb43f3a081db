//! Replays calls whose answers were recorded from NVIDIA's driver, and compares ours.
//!
//! To record them anew, on a machine with an H100:
//! `cargo test -p gpusan-runtime --test real_driver -- --ignored --nocapture record`

mod support;

use std::ffi::c_void;

use gpusan_core::protocol::Settings;
use support::{SET_UP, Script, own_case, real_entry_point, run_child};

/// Sections start with `##`. After a call come `=> ANSWER` and, where we differ on purpose, `| OURS`.
const RECORDING: &str = include_str!("real_driver.txt");
const ANSWER: &str = "answer: ";

fn sections() -> impl Iterator<Item = &'static str> {
    RECORDING.split("\n## ").skip(1)
}

fn calls(section: &str) -> impl Iterator<Item = &str> {
    section.lines().filter(|line| line.starts_with("cu"))
}

fn call_of(line: &str) -> &str {
    line.split(" =>").next().unwrap()
}

fn perform(section: &str, find: fn(&str) -> Option<*const c_void>) {
    let mut script = Script::new(find);
    if !section.starts_with("bare") {
        script.run(SET_UP);
    }
    for line in calls(section) {
        let answer: Vec<_> = script.call(call_of(line)).iter().map(u64::to_string).collect();
        println!("{ANSWER}{}", answer.join(" "));
    }
}

/// Each section's answers, from a process of its own. In that process, `None`.
fn answers(test: &str, find: fn(&str) -> Option<*const c_void>) -> Option<Vec<Vec<String>>> {
    if let Some(index) = own_case() {
        perform(sections().nth(index.parse().unwrap()).unwrap(), find);
        return None;
    }
    let of_section = |(index, section): (usize, &str)| {
        let child =
            run_child(test, &index.to_string(), Settings { arch: 90, ..Settings::default() });
        let given = child.output.lines().filter_map(|line| Some(line.split_once(ANSWER)?.1));
        given
            .chain(std::iter::repeat("crash"))
            .take(calls(section).count())
            .map(String::from)
            .collect()
    };
    Some(sections().enumerate().map(of_section).collect())
}

#[test]
fn answers_equal_the_recorded_ones() {
    let Some(answers) = answers("answers_equal_the_recorded_ones", gpusan_runtime::entry_point)
    else {
        return;
    };
    let pairs = sections().flat_map(calls).zip(answers.concat());
    let is_wrong = |(line, ours): &(&str, String)| {
        line.rsplit_once(['>', '|']).is_none_or(|(_, expected)| expected.trim() != ours)
    };
    let wrong: Vec<_> =
        pairs.filter(is_wrong).map(|(line, ours)| format!("{line}, but we give {ours}")).collect();
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong.join("\n"));
}

#[test]
#[ignore = "needs an NVIDIA card; prints a new real_driver.txt"]
fn record() {
    let Some(answers) = answers("record", real_entry_point) else { return };
    let mut answers = answers.concat().into_iter();
    for line in RECORDING.lines() {
        match line.starts_with("cu").then(|| answers.next()).flatten() {
            Some(answer) => println!(
                "{} => {answer}{}",
                call_of(line),
                line.find(" |").map_or("", |at| &line[at..])
            ),
            None => println!("{line}"),
        }
    }
}
