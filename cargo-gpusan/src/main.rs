//! The `cargo gpusan` command.

mod attach;
mod backend;
mod cargo;
mod cli;
mod config;
mod convert;
mod doctor;
mod error;
mod explain;
mod files;
mod library;
mod narrowing;
mod outputs;
mod process;
mod program;
mod session;
mod shell;
mod summary;
mod test;
mod toolkit;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::cargo::bindings::wrapper;
use crate::cli::{Cli, Command, NextestOptions};
use crate::error::{Exit, Result};

fn main() -> ExitCode {
    error::report_panics();
    match run().unwrap_or_else(|error| error.report()) {
        Exit::Code(code) => ExitCode::from(code),
        Exit::Signal(signal) => process::signals::die_by(signal),
    }
}

/// The program is also linked under other names, for cargo to call.
fn run() -> Result<Exit> {
    let mut arguments = env::args_os();
    let called_as = PathBuf::from(arguments.next().unwrap_or_default());
    let arguments: Vec<OsString> = arguments.collect();
    match called_as.file_name().and_then(|name| name.to_str()) {
        Some(cargo::runner::NAME) if test::nextest::is_caller() => {
            test::nextest::check_one(arguments)
        }
        Some(cargo::runner::NAME) => cargo::runner::run(arguments),
        _ if wrapper::is_at(&called_as) => wrapper::run(&called_as, arguments),
        _ => dispatch(parse(arguments)?),
    }
}

/// Cargo's `[env]` may hold options too, so the command line is read again once that is known.
fn parse(arguments: Vec<OsString>) -> Result<Cli> {
    let cargo_flags = match Cli::from_arguments(arguments.clone()).command {
        Command::Test(options) => Some(options.cargo.0),
        Command::Run(options) => Some(options.cargo.0),
        Command::Nextest { arguments } => Some(NextestOptions::split(arguments)?.cargo),
        Command::Setup { .. } | Command::Doctor => Some(Default::default()),
        _ => None,
    };
    if let Some(flags) = cargo_flags {
        // SAFETY: no thread has been started yet.
        unsafe { cargo::Configuration::load(&flags)?.adopt_variables() };
    }
    Ok(Cli::from_arguments(arguments))
}

fn dispatch(cli: Cli) -> Result<Exit> {
    shell::configure(cli.color, cli.quiet);
    match cli.command {
        Command::Test(options) => test::run(*options),
        Command::Run(options) => program::run(*options),
        Command::Exec(options) => program::exec(*options),
        Command::Attach(options) => attach::run(*options),
        Command::Nextest { arguments } => test::nextest::run(NextestOptions::split(arguments)?),
        Command::Report { reports, write_baseline, outputs } => {
            convert::report(&reports, outputs, write_baseline)
        }
        Command::ImportSuppressions { file } => convert::import_suppressions(&file),
        Command::Completions { shell } => {
            shell::print(&Cli::completions(shell));
            Ok(Exit::CLEAN)
        }
        Command::Setup { cuda, headers } => doctor::setup(cuda, &headers),
        Command::Nvcc { arch, arguments } => toolkit::build::compile(arch, arguments),
        Command::Doctor => doctor::examine(),
        Command::Explain { kind } => {
            shell::print(&kind.map_or_else(explain::index, |kind| explain::page(kind).to_owned()));
            Ok(Exit::CLEAN)
        }
        Command::Relaunch { executable, name, checks } => test::relaunch(executable, name, *checks),
        Command::Shim { settings, arguments } => toolkit::shim::run(&settings, arguments),
        Command::Trial { threads } => Ok(doctor::trial::launch(threads)),
        Command::Probe => backend::answer_probe(),
        Command::Reap { folder } => process::reaper::watch(&folder),
    }
}
