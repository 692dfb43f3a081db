//! `--dormant` and `attach`, on the server of `fixtures/server`.

use std::io::{self, PipeWriter, Write};
use std::process::Command;
use std::time::Duration;

use gpusan_tests::{Invocation, Output, Running, fixture, gpusan, wait_until};

use crate::gpu::played_in;

const OVERRUN: &str = "error[out-of-bounds]";

fn await_text(running: &mut Running, text: &str) {
    let limit = Duration::from_secs(900);
    _ = wait_until(limit, || running.printed().contains(text) || running.has_ended());
    assert!(running.printed().contains(text), "expected {text:?}\n{}", running.printed());
}

fn attach(pid: u32) -> Invocation {
    gpusan(fixture("empty")).words(&format!("attach {pid}"))
}

fn leave(viewer: Running) -> Output {
    viewer.signal(libc::SIGINT);
    viewer.wait()
}

struct Server {
    command: Running,
    pid: u32,
    requests: PipeWriter,
    served: u32,
}

impl Server {
    fn dormant() -> Self {
        Self::start(gpusan(fixture("server")).words("run --dormant"))
    }

    fn dormant_on_gpu() -> Self {
        Self::start(played_in("server", "run --dormant --backend gpu"))
    }

    fn start(run: Invocation) -> Self {
        let (input, requests) = io::pipe().unwrap();
        let mut command = run.stdin(input).spawn();
        await_text(&mut command, "process ");
        let pid = command.printed().split_whitespace().nth(1).unwrap().parse().unwrap();
        Self { command, pid, requests, served: 0 }
    }

    fn ask(&mut self, requests: &str) {
        for request in requests.split(' ') {
            writeln!(self.requests, "{request}").unwrap();
            self.served += 1;
        }
        await_text(&mut self.command, &format!("served {}\n", self.served));
    }

    fn view(&self, flags: &str) -> Running {
        let mut viewer = attach(self.pid).words(flags).spawn();
        await_text(&mut viewer, "Attached");
        viewer
    }

    fn stop(self) -> Output {
        drop(self.requests);
        self.command.wait()
    }
}

#[test]
fn a_dormant_program_reports_nothing() {
    let mut server = Server::dormant();
    server.ask("overrun read-new write-left write-right leak");
    let invitation = format!("cargo gpusan attach {}", server.command.id());
    let output = server.stop();
    output
        .assert_code(0)
        .assert_says(&invitation)
        .assert_says("0 launches (3 unchecked): 0 errors");
}

#[test]
fn a_server_is_checked_only_while_attached_to() {
    comes_and_goes(Server::dormant());
    comes_and_goes(Server::dormant_on_gpu());
}

fn comes_and_goes(mut server: Server) {
    server.ask("clean overrun");
    for _ in 0..2 {
        let mut viewer = server.view("");
        server.ask("overrun clean");
        await_text(&mut viewer, OVERRUN);
        leave(viewer)
            .assert_code(101)
            .assert_says("--> server/src/main.rs:9")
            .assert_says("`fill` launched here")
            .assert_says("2 launches while attached (0 unchecked): 1 error,");
        server.ask("overrun read-new");
    }
    assert!(!server.command.printed().contains(OVERRUN));
    server.stop().assert_code(101).assert_says(OVERRUN).assert_says("(4 unchecked): 1 error,");
}

#[test]
fn a_stopped_or_killed_viewer_disturbs_nothing() {
    let mut server = Server::dormant();
    let viewer = server.view("");
    viewer.signal(libc::SIGSTOP);
    server.ask(&["clean"; 200].join(" "));
    attach(server.pid).run().assert_code(1).assert_says("another viewer");
    viewer.signal(libc::SIGKILL);
    viewer.wait();
    // Nothing tells the server, which looks for its viewer many times a second.
    for _ in 0..20 {
        std::thread::sleep(Duration::from_millis(100));
        server.ask("clean");
    }
    server.ask("overrun");
    attach(server.command.id()).words("--timeout 100ms").run().assert_code(0);
    server.ask("clean");
    server.stop().assert_code(0).assert_omits("(0 unchecked)");
}

#[test]
fn the_past_gives_no_finding_and_the_present_does() {
    forgets_the_past(Server::dormant());
    forgets_the_past(Server::dormant_on_gpu());
}

fn forgets_the_past(mut server: Server) {
    server.ask("write-left");
    let viewer = server.view("");
    server.ask("write-right read-old");
    leave(viewer).assert_code(0);

    let mut viewer = server.view("");
    server.ask("write-left write-right read-new wait");
    await_text(&mut viewer, "error[stream-race]");
    leave(viewer).assert_says("error[uninitialized-read]").assert_says(": 2 errors");
}

#[test]
fn a_viewer_gets_the_last_findings_of_a_program_that_dies() {
    let mut server = Server::dormant();
    let viewer = server.view("");
    server.requests.write_all(b"overrun\nabort\n").unwrap();
    viewer.wait().assert_code(101).assert_says(OVERRUN).assert_says("which has ended");
}

#[test]
fn live_allocations_are_listed_with_their_growth() {
    let mut server = Server::dormant();
    server.ask("cache cache");
    let viewer = server.view("--allocations=1h");
    server.ask("cache clean cache cache");
    let output = leave(viewer);
    let tables = output.assert_code(0).stdout.split("allocated at\n").skip(1);
    let first_rows: Vec<_> =
        tables.map(|table| Vec::from_iter(table.split_whitespace().take(7)).join(" ")).collect();
    assert!(first_rows[0].starts_with("2000 +0 2 +0 support/src/lib.rs:"), "{output}");
    assert!(first_rows[1].starts_with("5000 +3000 5 +3 support/src/lib.rs:"), "{output}");
    assert!(first_rows[1].contains(", from server/src/main.rs:"), "{output}");
}

#[test]
fn other_processes_get_told_how_to_start() {
    let refused = |pid, why| {
        attach(pid).run().assert_code(1).assert_says(why).assert_says("exec --dormant -- PROGRAM");
    };
    let mut ended = Command::new("true").spawn().unwrap();
    ended.wait().unwrap();
    refused(ended.id(), "no such process");
    refused(std::process::id(), "not started under gpusan");
    let server = Server::start(gpusan(fixture("server")).words("run"));
    refused(server.pid, "without `--dormant`");
}
