//! Each excuse for an access at an object's edge has a faulty neighbour that still fails.

use std::fs;

use gpusan_tests::{fixture, gpusan, projects_target};

#[test]
fn excuses_end_where_faults_begin() {
    let folder = projects_target().join("edges");
    fs::create_dir_all(&folder).unwrap();
    let build = gpusan(&folder).words("nvcc -std=c++17 -arch=compute_90 -o edges");
    build.args([fixture("cpp/edges.cu")]).run().assert_code(0);
    for (case, kind) in [
        ("short_last_tile", None),
        ("unwritten_input", Some("uninitialized-read")),
        ("last_byte", None),
        ("packed_counter", None),
        ("byte_past_the_end", Some("out-of-bounds")),
        ("unwritten_byte", Some("uninitialized-read")),
        ("byte_also_stored", Some("data-race")),
        ("vector_atomic", Some("misaligned")),
        ("matrix_rows", Some("misaligned")),
    ] {
        let exec = gpusan(&folder).words("exec --arch sm_90");
        let (output, report) = exec.run_with_report_then(&format!("-- ./edges {case}"));
        let mut errors = report.tests[0].errors();
        errors.dedup();
        assert_eq!(errors, Vec::from_iter(kind), "{case}: {output}");
        assert_eq!(output.status.success(), kind.is_none(), "{case}: {output}");
    }
}
