//! The benchmark's workloads, which check their own results.

use gpusan_tests::{Invocation, gpusan, root};

#[test]
fn every_workload_is_right_and_clean() {
    let built = Invocation::new(&root().join("scripts/workloads.py"), root());
    let built = built.words("--profile dev").run();
    let program = built.assert_code(0).stdout.trim();
    let listed = Invocation::new(program.as_ref(), root()).words("--set all --list").run();
    listed.assert_says("saxpy").assert_says("cub_sort");

    let run = gpusan(root()).args(["exec", "--", program]).words("--set all --size tiny").run();
    run.assert_code(0).assert_says("(0 unchecked)").assert_says("0 errors, 0 warnings");
    for name in listed.stdout.lines() {
        run.assert_says(&format!(r#"{{"name":"{name}","#));
    }
}
