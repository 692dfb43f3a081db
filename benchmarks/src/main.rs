//! Runs correct, race-free CUDA workloads, checks each against the host and prints its time.

mod bench;
mod data;
mod kernels;
mod realistic;
mod simple;

use std::path::PathBuf;
use std::process::ExitCode;

use bench::{Bench, Size, Workload};
use cudarc::driver::CudaContext;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
usage: workloads [--set SET] [--size SIZE] [--passes N] [--cubins DIR] [--list] [NAME...]

  --set     simple, realistic or all; with no set and no NAME, simple
  --size    small (the default) suits a CPU emulator, large a data-centre GPU, and tiny a test
  --passes  time N passes instead of the workload's own number
  --cubins  load DIR/NAME.cubin instead of compiling NAME.cu with NVRTC
  --list    print the chosen names and exit";

#[derive(Default)]
struct Options {
    size: Size,
    passes: Option<u32>,
    cubins: Option<PathBuf>,
    chosen: Vec<&'static Workload>,
}

enum Command {
    Help,
    List(Vec<&'static Workload>),
    Run(Options),
}

fn all() -> impl Iterator<Item = &'static Workload> {
    simple::WORKLOADS.iter().chain(realistic::WORKLOADS)
}

fn parse(mut args: impl Iterator<Item = String>) -> Result<Command> {
    let (mut options, mut only_list) = (Options::default(), false);
    while let Some(arg) = args.next() {
        let mut value = || args.next().ok_or_else(|| format!("{arg} needs a value"));
        match arg.as_str() {
            "-h" | "--help" => return Ok(Command::Help),
            "--list" => only_list = true,
            "--set" => match value()?.as_str() {
                "simple" => options.chosen.extend(simple::WORKLOADS),
                "realistic" => options.chosen.extend(realistic::WORKLOADS),
                "all" => options.chosen.extend(all()),
                set => return Err(format!("the set is simple, realistic or all, not {set}").into()),
            },
            "--size" => options.size = value()?.parse()?,
            "--passes" => options.passes = Some(value()?.parse::<std::num::NonZeroU32>()?.get()),
            "--cubins" => options.cubins = Some(value()?.into()),
            name => match all().find(|w| w.name == name) {
                Some(workload) => options.chosen.push(workload),
                None => return Err(format!("no workload or option named {name}").into()),
            },
        }
    }
    if options.chosen.is_empty() {
        options.chosen.extend(simple::WORKLOADS);
    }
    Ok(if only_list { Command::List(options.chosen) } else { Command::Run(options) })
}

fn run(options: &Options) -> Result<()> {
    let context = CudaContext::new(0)?;
    let size = options.size;
    for Workload { name, kernels, run } in &options.chosen {
        let seconds = kernels
            .load(&context, name, options.cubins.as_deref())
            .and_then(|module| run(&Bench::new(&context, module, size, options.passes)))
            .map_err(|error| format!("{name}: {error}"))?;
        println!(r#"{{"name":"{name}","size":"{size}","seconds":{seconds:.6}}}"#);
    }
    Ok(())
}

fn main() -> ExitCode {
    match parse(std::env::args().skip(1)) {
        Ok(Command::Help) => println!("{USAGE}"),
        Ok(Command::List(chosen)) => chosen.iter().for_each(|w| println!("{}", w.name)),
        Ok(Command::Run(options)) => {
            if let Err(error) = run(&options) {
                eprintln!("workloads: {error}");
                return ExitCode::FAILURE;
            }
        }
        Err(error) => {
            eprintln!("workloads: {error}\n{USAGE}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
