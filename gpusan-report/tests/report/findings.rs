use gpusan_core::Severity;
use gpusan_core::protocol::BackendKind;
use gpusan_report::render::{Checkout, plain, sarif, snapshot, terminal};
use gpusan_report::{Report, TestReport};

use super::*;

#[test]
fn repeats_merge_with_a_count_and_the_lowest_thread() {
    let mut events = events(KERNEL, vec![(overrun(), at(2, 9)), (overrun(), at(2, 3))]);
    events.push(Message { pid: 1, event: Event::Repeated { id: ObservationId(0), count: 5 } });
    let [finding] = &resolve(KERNEL, events)[..] else { panic!() };
    assert_eq!(finding.label, "thread (3,0,0) of block (0,0,0), and 6 more");
    assert_eq!(finding.message, "write of 4 bytes, 0 bytes past the end of an 8-byte allocation");
}

#[test]
fn a_races_sides_have_no_order_and_its_error_outranks_its_warning() {
    let (one_way, other_way) =
        ((race(at(4, 1), true), at(2, 0)), (race(at(2, 7), false), at(4, 8)));
    let [finding] = &findings(KERNEL, vec![one_way, other_way])[..] else { panic!() };
    assert_eq!(finding.severity, Severity::Error);
    assert_eq!(
        snapshot(finding),
        "error[data-race]: unordered accesses by two threads to an 8-byte allocation\n  \
         at sum.cu:2\n  the other access: sum.cu:4"
    );
}

#[test]
fn fingerprints_follow_their_lines_and_tell_equal_lines_apart() {
    let fingerprints = |source: &str, lines: [u32; 3]| {
        let found = findings(source, lines.map(|line| (overrun(), at(line, 0))).into());
        let mut found: Vec<_> =
            found.into_iter().map(|it| (it.location.unwrap().line, it.fingerprint)).collect();
        found.sort();
        found.into_iter().map(|(_, fingerprint)| fingerprint).collect::<Vec<_>>()
    };
    let before = fingerprints(KERNEL, [2, 3, 4]);
    assert_eq!(before, fingerprints(&format!("\n\n{}", KERNEL.replace("    ", "\t")), [6, 5, 4]));
    assert_eq!(std::collections::HashSet::<&String>::from_iter(&before).len(), 3);
}

#[test]
fn generated_source_is_shown_from_memory() {
    let [finding] = &resolve("", events(KERNEL, vec![(overrun(), at(3, 0))]))[..] else { panic!() };
    let text = plain(&terminal::finding(finding));
    assert!(
        text.contains("--> <program>:3:5") && text.contains("1 | __global__ void sum"),
        "{text}"
    );
    assert!(snapshot(finding).ends_with("at <generated>:3"));
}

#[test]
fn without_line_info_each_instruction_is_a_site() {
    let bare = |line| {
        let mut threads = at(line, 0);
        threads.site.frames.clear();
        (overrun(), threads)
    };
    let found = findings(KERNEL, vec![bare(2), bare(3), bare(2)]);
    assert_eq!(Vec::from_iter(found.iter().map(|finding| finding.count)), [2, 1]);
    assert!(terminal::finding(&found[1]).contains("in `sum`, at line 43 of the PTX"));
}

#[test]
fn a_call_path_belongs_to_its_test_wherever_a_doctest_stands() {
    let in_test = |test| {
        let mut finding = findings(KERNEL, vec![(overrun(), at(2, 0))]).remove(0);
        finding.place_in_test(test);
        Vec::from_iter(finding.call_paths.into_keys())
    };
    assert_ne!(in_test("small"), in_test("large"));
    assert_eq!(in_test("src/lib.rs - sum (line 3)"), in_test("src/lib.rs - sum (line 9)"));
}

#[test]
fn sarif_gives_each_result_a_place_and_leaves_out_what_is_silenced() {
    let mut unplaced = at(2, 0);
    unplaced.site.frames.clear();
    let suppressed = findings(KERNEL, vec![(overrun(), at(3, 0))]);
    let findings = findings(KERNEL, vec![(overrun(), unplaced)]);
    let tests = vec![TestReport { findings, suppressed, ..TestReport::default() }];
    let report = Report { tests, ..Report::new(BackendKind::Cpu) };
    let sarif = sarif(&report, &Checkout { workspace: "app".into() }, |kind| [kind.name(); 2]);
    let [result] = &sarif["runs"][0]["results"].as_array().unwrap()[..] else { panic!("{sarif}") };
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!(place["artifactLocation"]["uri"], "app/Cargo.toml");
    assert_eq!(place["region"]["startLine"], 1);
}

#[test]
fn neither_source_nor_output_is_a_command_to_ci() {
    let source = KERNEL.replace("= 1;", "= 1; // ##[error]a");
    let assert = Fault::DeviceAssert { message: Some("b ##[error]c".into()) };
    let findings = findings(&source, vec![(assert, at(2, 0))]);
    let output = "d ##[error]e\n  ::error::f".into();
    let text = plain(&terminal::test(&TestReport { findings, output, ..TestReport::default() }));
    assert_eq!(text.matches("##\\[error]").count(), 3, "{text}");
    assert!(!text.contains("##[") && text.contains("\n  \\::error::f"), "{text}");
}
