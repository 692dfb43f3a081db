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
use crate::cli::{Cli, CliCommand, NextestOptions};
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
        CliCommand::Test(options) => Some(options.cargo.0),
        CliCommand::Run(options) => Some(options.cargo.0),
        CliCommand::Nextest { arguments } => Some(NextestOptions::split(arguments)?.cargo),
        CliCommand::Setup { .. } | CliCommand::Doctor => Some(Default::default()),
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
        CliCommand::Test(options) => test::run(*options),
        CliCommand::Run(options) => program::run(*options),
        CliCommand::Exec(options) => program::exec(*options),
        CliCommand::Attach(options) => attach::run(*options),
        CliCommand::Nextest { arguments } => test::nextest::run(NextestOptions::split(arguments)?),
        CliCommand::Report { reports, write_baseline, outputs } => {
            convert::report(&reports, outputs, write_baseline)
        }
        CliCommand::ImportSuppressions { file } => convert::import_suppressions(&file),
        CliCommand::Completions { shell } => {
            shell::print(&Cli::completions(shell));
            Ok(Exit::CLEAN)
        }
        CliCommand::Setup { cuda, headers } => doctor::setup(cuda, &headers),
        CliCommand::Nvcc { arch, arguments } => toolkit::build::compile(arch, arguments),
        CliCommand::Doctor => doctor::examine(),
        CliCommand::Explain { kind } => {
            shell::print(&kind.map_or_else(explain::index, |kind| explain::page(kind).to_owned()));
            Ok(Exit::CLEAN)
        }
        CliCommand::Relaunch { executable, name, checks } => {
            test::relaunch(executable, name, *checks)
        }
        CliCommand::Shim { settings, arguments } => toolkit::shim::run(&settings, arguments),
        CliCommand::Trial { threads } => Ok(doctor::trial::launch(threads)),
        CliCommand::Probe => backend::answer_probe(),
        CliCommand::Reap { folder } => process::reaper::watch(&folder),
    }
}
