//! `attach`: turns a dormant run's checks on, and shows its findings until the user leaves.

mod allocations;
mod link;
mod offer;

pub use offer::Offer;

use std::ffi::c_int;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gpusan_core::attach::LiveAllocations;
use gpusan_report::{Ended, Report, Transcript};

use self::allocations::Census;
use self::link::{TICK, ViewerLink};
use self::offer::AttachRefusal;
use crate::cli::{AttachOptions, CheckOptions};
use crate::error::{Exit, Result};
use crate::outputs::{Outputs, Stdout};
use crate::process::signals;
use crate::session::{Execution, FindingFeed, ProjectFolders, Session, Subject, TestOutcome};
use crate::{backend, shell};

/// A program often allocates through one function, whose own line would tell nothing apart.
const CALLERS_OF_A_SITE: usize = 1;

static IS_ASKED_TO_LEAVE: AtomicBool = AtomicBool::new(false);

pub fn run(options: AttachOptions) -> Result<Exit> {
    let AttachOptions { pid, allocations: period, timeout, outputs } = options;
    let (offer, events) = Offer::find(pid)?;
    let mut link = ViewerLink::open(&events)?.ok_or_else(|| AttachRefusal::Taken.error(pid))?;
    // The viewer runs no kernel, and needs no card.
    let backend = Some(backend::Choice::Cpu);
    let checks = CheckOptions { backend, write_baseline: None, ..offer.options };
    let outputs = Outputs::prepare(outputs, &checks, Stdout::Ours)?;
    let origin = ProjectFolders { root: &offer.root, target: offer.target.as_deref() };
    let mut session = Session::open(origin, checks, None)?;
    session.settings.backend = offer.backend;
    let subject = session.subject(&offer.name, &offer.package, &offer.name);

    leave_on_signals();
    let began = Instant::now();
    view(&session, &subject, &mut link, period, timeout)?;
    let transcript = std::mem::take(&mut link.transcript);
    drop(link);
    conclude(&session, &subject, transcript, began.elapsed(), &outputs)
}

/// With a `period`, the live allocations are listed at first, that often, and at the end.
fn view(
    session: &Session,
    subject: &Subject,
    link: &mut ViewerLink,
    period: Option<Duration>,
    timeout: Option<Duration>,
) -> Result<()> {
    let mut first = None;
    let mut list = |live: &[LiveAllocations], link: &ViewerLink| {
        if period.is_some() && !link.has_run_ended() {
            let site_of =
                |call: &_| session.resolver().site(call, CALLERS_OF_A_SITE, &link.transcript);
            let census = Census::new(live, site_of);
            shell::print(&census.table(first.get_or_insert_with(|| census.clone())));
        }
    };
    let live = link.ask(true, period.is_some())?;
    shell::status("Attached", &format!("to {}; Ctrl-C turns the checks off", subject.name));
    list(&live, link);

    let (mut news, attached, mut listed) = (FindingFeed::default(), Instant::now(), Instant::now());
    while !IS_ASKED_TO_LEAVE.load(Ordering::Relaxed)
        && !link.has_run_ended()
        && timeout.is_none_or(|limit| attached.elapsed() < limit)
    {
        std::thread::sleep(TICK);
        if period.is_some_and(|period| listed.elapsed() >= period) {
            list(&link.ask(true, true)?, link);
            listed = Instant::now();
        }
        link.listen()?;
        news.show(session, subject, &link.transcript);
    }

    list(&link.ask(false, period.is_some())?, link);
    news.show_new(&session.findings(subject, &link.transcript, &link.transcript.observations()));
    let state = if link.has_run_ended() { "has ended" } else { "is dormant again" };
    shell::status("Detached", &format!("from {}, which {state}", subject.name));
    Ok(())
}

fn conclude(
    session: &Session,
    subject: &Subject,
    transcript: Transcript,
    elapsed: Duration,
    outputs: &Outputs,
) -> Result<Exit> {
    let execution = Execution {
        status: ExitStatus::default(),
        timed_out: None,
        output: String::new(),
        elapsed,
        transcript,
        suppressed: Vec::new(),
        foreign_driver: None,
        left_running: Vec::new(),
    };
    let outcome = TestOutcome { ended: Ended::Returned, succeeded: true, failure: None };
    let test = session.judge(subject, execution, outcome);
    let is_whole = test.failures.is_empty();
    test.failures.iter().for_each(|failure| shell::error(failure));
    let has_errors = test.findings.iter().any(|finding| finding.fails_its_test());
    let mut report = Report { tests: vec![test], ..Report::new(session.settings.backend) };
    session.conclude(&mut report, outputs, |summary| summary.of_viewer())?;
    Ok(match () {
        () if has_errors => Exit::FAILED,
        () if !is_whole => Exit::UNABLE,
        () => Exit::CLEAN,
    })
}

/// A closed pipe ends the viewer at once, and so the checks too.
fn leave_on_signals() {
    extern "C" fn leave(_: c_int) {
        IS_ASKED_TO_LEAVE.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler is safe to run at any point.
        unsafe { libc::signal(signal, leave as *const () as usize) };
    }
    signals::end_on_closed_pipe();
}
