use gpusan_core::protocol::BackendKind;
use gpusan_report::suppress::{Baseline, compute_sanitizer};
use gpusan_report::{Report, TestReport};

use super::*;

#[test]
fn a_warning_in_the_baseline_does_not_excuse_an_error_at_its_site() {
    let found = |same_value| findings(KERNEL, vec![(race(at(4, 1), same_value), at(2, 0))]);
    let tests = vec![TestReport { findings: found(true), ..TestReport::default() }];
    let baseline = Baseline::of(&Report { tests, ..Report::new(BackendKind::Cpu) });
    assert!(baseline.holds(&found(true)[0]) && !baseline.holds(&found(false)[0]));
}

#[test]
fn records_keep_their_call_and_innermost_function() {
    let xml = "<ComputeSanitizerOutput>
        <record><kind>InitcheckApiError</kind><hostStack>
            <frame><module>.*/libcuda.so.*</module></frame>
            <frame><func>cudaMemcpyAsync</func></frame>
            <frame><func>.*save_.*&lt;float&gt;(int)</func></frame>
        </hostStack></record>
        <record><kind>API</kind><hostStack><frame><module>libx.so</module></frame></hostStack></record>
    </ComputeSanitizerOutput>";
    let conversion = compute_sanitizer::convert(xml, "a.xml").unwrap();
    assert_eq!(
        Vec::from_iter(conversion.rules.iter().map(ToString::to_string)),
        ["[[suppress]]\nkind = \"uninitialized-read\"\nfunction = \"*save_*\"\n\
          call = \"cudaMemcpyAsync\"\nreason = \"converted from a.xml\"\n"]
    );
    assert_eq!(Vec::from_iter(conversion.skipped.iter().map(|(line, _)| *line)), [7]);
    assert!(compute_sanitizer::convert(&"<a>".repeat(100_000), "a.xml").is_err());
}
