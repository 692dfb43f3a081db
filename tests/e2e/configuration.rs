//! `gpusan.toml`, suppressions and baselines.

use gpusan_tests::report::Status::Failed;

use crate::scratch::{KERNELS, Scratch};

const FILE: &str = "gpusan.toml";

fn rule(conditions: &str) -> String {
    format!("[[suppress]]\nkind = 'out-of-bounds'\n{conditions}\nreason = 'known'\n")
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let scratch = Scratch::new();
    scratch.write(FILE, "\u{feff}arch = 'sm_86'\r\nrequire-launch = true\r\n");
    let test = |flags| scratch.test("launches_nothing").words(flags);
    test("").run().assert_code(101).assert_says("sm_86");
    let with_variables =
        |flags| test(flags).env("GPUSAN_ARCH", "sm_89").env("GPUSAN_REQUIRE_LAUNCH", "0");
    with_variables("").run().assert_code(0).assert_says("sm_89");
    with_variables("--arch sm_90").run().assert_says("sm_90");
}

#[test]
fn an_override_applies_to_its_tests_alone() {
    let scratch = Scratch::new();
    scratch
        .write(FILE, "[[override]]\ntest = '*::over*'\nallow = ['out-of-bounds', 'invalid-free']");
    let (output, report) = scratch.test("").run_with_report();
    output.assert_says("1 allowed");
    assert_eq!(report.with_status(Failed), ["tests::frees_nothing"]);
}

#[test]
fn a_mistake_stops_the_run() {
    let scratch = Scratch::new();
    scratch.write(FILE, rule("kernal = 'fill'"));
    let output = scratch.test("clean").run();
    output
        .assert_code(2)
        .assert_says("gpusan.toml:3: unknown key `kernal`; did you mean `kernel`?");
}

#[test]
fn a_rule_that_matches_in_every_field_silences_and_counts() {
    let scratch = Scratch::new();
    let conditions = "kernel = 'f?ll'\nfile = 'kernels/*.cu'\nfunction = 'program::fill'\n\
                      call = 'cuLaunchKernel'\ncrate = 'cudarc'\ntest = 'tests::*'";
    scratch.write(FILE, rule(conditions));
    let (output, report) = scratch.test("overruns").run_with_report();
    output.assert_code(0).assert_says("1 suppressed").assert_omits("matched nothing");
    assert!(report.tests[0].findings.is_empty());
}

#[test]
fn a_rule_that_matches_nothing_says_why() {
    let scratch = Scratch::new();
    scratch.write(FILE, rule("kernel = 'full'\nfile = '*.cu'"));
    scratch
        .test("")
        .run()
        .assert_code(101)
        .assert_says("gpusan.toml:1: this suppression")
        .assert_says(
            "kernels/fill.cu:2 in `tests::overruns`, where `kernel` is \"fill\", not \"full\"\n",
        );
}

#[test]
fn the_printed_rules_silence_their_findings() {
    let scratch = Scratch::new();
    let printed = scratch.test("--print-suppressions").run();
    scratch.write(FILE, &printed.stdout[printed.stdout.find("[[suppress]]").unwrap()..]);
    scratch.test("").run().assert_code(0).assert_says("2 suppressed");
}

#[test]
fn compute_sanitizers_suppressions_convert() {
    let scratch = Scratch::new();
    let xml = "<?xml version='1.0'?>\n<ComputeSanitizerOutput>\n\
        <record><kind>Precise</kind><what><text>Access is out of bounds</text></what>\
          <where><func>fill(int *)</func><path>/build/kernels/fill.cu</path></where></record>\n\
        <record><kind>Novel</kind></record></ComputeSanitizerOutput>";
    let converted = scratch.write("old.xml", xml).gpusan("import-suppressions old.xml").run();
    converted.assert_code(0).assert_says("old.xml:4: this record was left out");
    scratch.write(FILE, &converted.stdout).test("overruns").run().assert_code(0);
    scratch.gpusan("import-suppressions gpusan.toml").run().assert_code(1);
}

#[test]
fn a_baseline_survives_moved_lines_and_lets_new_findings_fail() {
    let scratch = Scratch::new();
    scratch.write(FILE, "baseline = 'known.json'");
    scratch.test("overruns").run().assert_code(1).assert_says("known.json");
    scratch.test("overruns --write-baseline known.json").run().assert_code(0);

    scratch.write(KERNELS, format!("// moved\n\n{}", scratch.read(KERNELS).replace("    ", "\t")));
    let (output, report) = scratch.test("").run_with_report();
    output.assert_says("1 suppressed");
    assert_eq!(report.with_status(Failed), ["tests::frees_nothing"]);

    scratch
        .write(KERNELS, scratch.read(KERNELS).replace("] = 1;", "] = 1;\nout[-1] += threadIdx.x;"));
    scratch.test("overruns").run().assert_code(101).assert_says("before the start");
}
