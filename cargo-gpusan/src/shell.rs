//! What the command says itself: status and errors on standard error, results on standard output.
//!
//! A failure to write is ignored, since there is nowhere left to report it.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anstream::ColorChoice;
use anstyle::{AnsiColor, Style};
use gpusan_report::text::{inert_in_log, inert_line};

static QUIET: AtomicBool = AtomicBool::new(false);

pub fn configure(color: clap::ColorChoice, quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
    match color {
        clap::ColorChoice::Always => ColorChoice::Always.write_global(),
        clap::ColorChoice::Never => ColorChoice::Never.write_global(),
        clap::ColorChoice::Auto => {}
    }
}

pub fn is_quiet() -> bool {
    QUIET.load(Ordering::Relaxed)
}

/// The value for cargo's and libtest's `--color`, unless they are to decide for themselves.
pub fn forced_color() -> Option<bool> {
    let choice = ColorChoice::global();
    (choice != ColorChoice::Auto).then_some(choice != ColorChoice::Never)
}

pub fn status(verb: &str, message: &str) {
    if !is_quiet() {
        let style = AnsiColor::BrightGreen.on_default().bold();
        eprint(&format!("{style}{verb:>12}{style:#} {}", inert_in_log(&inert_line(message))));
    }
}

pub fn error(message: &str) {
    remark("error", AnsiColor::BrightRed.on_default(), message);
}

pub fn warning(message: &str) {
    remark("warning", AnsiColor::Yellow.on_default(), message);
}

pub fn note(message: &str) {
    remark("note", AnsiColor::BrightGreen.on_default(), message);
}

pub fn help(message: &str) {
    remark("help", AnsiColor::BrightCyan.on_default(), message);
}

fn remark(level: &str, color: Style, message: &str) {
    let style = color.bold();
    eprint(&format!("{style}{level}{style:#}: {}", inert_in_log(message)));
}

/// Writes styled text, and a line break, to standard output.
pub fn print(text: &str) {
    let _ = anstream::stdout()
        .write_all(format!("{}\n", text.strip_suffix('\n').unwrap_or(text)).as_bytes());
}

/// Writes styled text, and a line break, to standard error.
pub fn eprint(text: &str) {
    // In one write, so that a program's own output does not land inside it.
    let choice = anstream::AutoStream::choice(&io::stderr());
    let mut whole = anstream::AutoStream::new(Vec::new(), choice);
    let _ = writeln!(whole, "{text}");
    let _ = io::stderr().write_all(&whole.into_inner());
}

/// Asks for a yes or a no; `None` if nobody is at a terminal.
pub fn confirm(question: &str) -> Option<bool> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return None;
    }
    let _ = write!(io::stderr(), "{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).ok().filter(|&length| length > 0)?;
    Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
