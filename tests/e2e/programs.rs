//! `run` and `exec`.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use gpusan_tests::report::Ended;
use gpusan_tests::{Running, cargo, fixture, gpusan, wait_until};

use crate::scratch::{Scratch, program};

fn await_text(running: &mut Running, text: &str) {
    let said = wait_until(Duration::from_secs(120), || {
        running.printed().contains(text) || running.has_ended()
    });
    assert!(said && !running.has_ended(), "{}", running.printed());
}

#[test]
fn run_builds_and_checks_a_packages_program() {
    let run = |steps| gpusan(fixture("program")).words("run").run_with_report_then(steps);
    run("-- clean 7").0.assert_code(7);
    let (output, report) = run("-- overrun 7");
    output.assert_code(101).assert_says("program/kernels/fill.cu:2");
    assert_eq!(report.test("program").errors(), ["out-of-bounds"]);
}

#[test]
fn a_finding_is_shown_while_the_program_keeps_its_input_and_output() {
    let (scratch, (input, mut typed)) = (Scratch::new(), io::pipe().unwrap());
    let mut running =
        scratch.gpusan("exec").args([program()]).words("overrun overrun echo").stdin(input).spawn();
    await_text(&mut running, "error[out-of-bounds]");
    typed.write_all(b"typed \x1b[1m").unwrap();
    drop(typed);
    let output = running.wait();
    assert_eq!(output.assert_code(101).stdout, "typed \x1b[1m");
    assert_eq!(output.stderr.matches("error[out-of-bounds]").count(), 1, "{output}");
}

#[test]
fn child_processes_are_followed() {
    let scratch = Scratch::new();
    let script = r#""$0" clean; "$0" overrun; true"#;
    let shell =
        scratch.gpusan("exec --report r.json sh -c").args([script.as_ref(), program().as_os_str()]);
    shell.run().assert_code(101).assert_says("Checked 2 launches");
    assert_eq!(
        scratch.json("r.json")["tests"][0]["findings"][0]["location"]["file"],
        "kernels/fill.cu"
    );
}

#[test]
fn a_daemon_is_named_and_lives_on_undisturbed() {
    let scratch = Scratch::new();
    scratch.gpusan("exec mkfifo go").run().assert_code(0);
    let script = "(read line < go; /bin/true; echo done) > log 2>&1 &";
    let output = scratch.gpusan("exec sh -c").args([script]).run();
    scratch.write("go", "\n");
    output.assert_code(0).assert_says("left processes running");
    assert!(wait_until(Duration::from_secs(60), || scratch.read("log").contains("done")));
    assert_eq!(scratch.read("log"), "done\n");
}

#[test]
fn a_process_that_is_left_using_cuda_fails_the_run() {
    let (scratch, (input, _open)) = (Scratch::new(), io::pipe().unwrap());
    let script = r#"exec 3<&0; "$0" clean echo <&3 &"#;
    let shell =
        scratch.gpusan("exec --timeout 5 sh -c").args([script.as_ref(), program().as_os_str()]);
    shell.stdin(input).run().assert_code(1).assert_says("uses CUDA and was left running");
}

#[test]
fn a_program_that_hangs_in_a_kernel_says_where() {
    let built =
        cargo(fixture("runner")).words("test --test endings --no-run --message-format json");
    let program = gpusan(fixture("runner")).words("exec").args([built.run().executable()]);
    let mut running = program.words("slow_kernel --ignored").spawn();
    await_text(&mut running, "kernels have run for");
    running.signal(libc::SIGTERM);
    running.wait().assert_says("(SIGTERM), while running `count` at runner/tests/endings.rs:");
}

#[test]
fn a_program_without_cuda_runs_as_usual_and_is_told_so() {
    let scratch = Scratch::new();
    let output = scratch.gpusan("exec -- sh -c").args(["echo out; exit 3"]).run();
    assert_eq!(output.assert_code(3).assert_says("never used CUDA").stdout, "out\n");
    scratch.gpusan("exec --require-launch true").run().assert_code(101);
    scratch.gpusan("exec no-such-program").run().assert_code(1).assert_says("no-such-program");
}

#[test]
fn the_program_decides_what_a_signal_does() {
    let scratch = Scratch::new();
    let script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done";
    let mut running = scratch.gpusan("exec sh -c").args([script]).spawn();
    await_text(&mut running, "ready");
    // SAFETY: `kill` touches no memory, and the process is a child not yet waited for.
    unsafe { libc::kill(running.id() as i32, libc::SIGTERM) };
    running.wait().assert_code(9);

    let killed = scratch.gpusan("exec --report r.json sh -c").args(["kill -USR1 $$"]).run();
    assert_eq!(killed.status.signal(), Some(libc::SIGUSR1));
    assert_eq!(scratch.json("r.json")["tests"][0]["ended"], "crashed");
}

#[test]
fn a_program_is_stopped_at_its_timeout() {
    let (output, report) =
        Scratch::new().gpusan("exec --timeout 0.2").run_with_report_then("sleep 600");
    output.assert_code(101).assert_says("timed out");
    assert_eq!(report.tests[0].ended, Some(Ended::TimedOut));
}

#[test]
fn it_works_beside_address_sanitizer() {
    const SOURCE: &str = r#"#include <dlfcn.h>
#include <stdlib.h>
#define CALL(name, parameters) ((int (*) parameters) dlsym(driver, #name))
int main(int count, char **arguments) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *memory;
    CALL(cuInit, (int))(0);
    CALL(cuCtxCreate_v2, (void **, int, int))(&context, 0, 0);
    CALL(cuMemAlloc_v2, (void **, size_t))(&memory, 8);
    CALL(cuMemsetD8_v2, (void *, char, size_t))(memory, 0, count > 1 ? 9 : 8);
    CALL(cuMemFree_v2, (void *))(memory);
    return count > 1 ? ((char *) malloc(1))[1] : 0;
}
"#;
    let scratch = Scratch::new();
    scratch.compile(SOURCE, "sanitized", &["-fsanitize=address", "-ldl"]);
    scratch.gpusan("exec ./sanitized").run().assert_code(0).assert_omits("never used CUDA");
    let faulty = scratch.gpusan("exec ./sanitized faulty").run();
    faulty.assert_code(101).assert_says("--> source.c:9").assert_says("heap-buffer-overflow");
}
