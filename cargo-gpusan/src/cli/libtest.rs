//! The arguments after `--`, which are libtest's.

use std::num::NonZeroUsize;

use libtest_mimic::{Arguments, ColorSetting, FormatSetting};

use crate::error::{Error, Result};
use crate::shell;

#[derive(Debug, Default)]
pub struct LibtestArguments {
    /// What the scheduler and its output need. It does no filtering.
    pub scheduler: Arguments,
    /// All of them, for a target with a harness of its own.
    pub verbatim: Vec<String>,
    /// Those that gpusan does not know, for the test executable to take or refuse.
    pub unknown: Vec<String>,
    /// Whether each harness is only to print its help.
    pub wants_help: bool,
    pub filters: Vec<String>,
    skipped: Vec<String>,
    exact: bool,
    test: bool,
    bench: bool,
}

impl LibtestArguments {
    pub fn parse(verbatim: Vec<String>) -> Result<Self> {
        let mut parsed = Self::default();
        let is_set = |name: &str| std::env::var(name).ok().filter(|value| value != "0");
        let mut threads = is_set("RUST_TEST_THREADS");
        let scheduler = &mut parsed.scheduler;
        scheduler.nocapture = is_set("RUST_TEST_NOCAPTURE").is_some();
        scheduler.quiet = shell::is_quiet();
        scheduler.color = shell::forced_color().map(color);

        let mut rest = verbatim.iter();
        while let Some(argument) = rest.next() {
            let attached = argument.split_once('=').filter(|_| argument.starts_with("--"));
            let flag = attached.map_or(argument.as_str(), |(flag, _)| flag);
            let mut value = || {
                let value = attached.map(|(_, value)| value).or_else(|| Some(rest.next()?));
                value.ok_or_else(|| Error::Usage(format!("`{flag}` needs a value")))
            };
            match flag {
                "--exact" => parsed.exact = true,
                "--test" => parsed.test = true,
                "--bench" => parsed.bench = true,
                "-h" | "--help" => parsed.wants_help = true,
                "--skip" => parsed.skipped.push(value()?.to_owned()),
                "--ignored" => scheduler.ignored = true,
                "--include-ignored" => scheduler.include_ignored = true,
                "--list" => scheduler.list = true,
                "--nocapture" | "--no-capture" => scheduler.nocapture = true,
                "--show-output" => scheduler.show_output = true,
                "-q" | "--quiet" => scheduler.quiet = true,
                "--test-threads" => threads = Some(value()?.to_owned()),
                "--logfile" => scheduler.logfile = Some(value()?.to_owned()),
                "--color" => scheduler.color = Some(choice::<ColorSetting>(flag, value()?)?),
                "--format" => scheduler.format = Some(choice::<FormatSetting>(flag, value()?)?),
                "-Z" | "--shuffle-seed" => {
                    parsed.unknown.extend([flag, value()?].map(String::from))
                }
                _ if flag.starts_with('-') => parsed.unknown.push(argument.clone()),
                _ => parsed.filters.push(argument.clone()),
            }
        }
        // A harness of its own prints its help as a test's output.
        scheduler.nocapture |= parsed.wants_help;
        let wrong = |_| Error::Usage("the number of test threads has to be 1 or more".into());
        let threads = threads.map(|threads| threads.parse::<NonZeroUsize>().map_err(wrong));
        scheduler.test_threads = threads.transpose()?.map(NonZeroUsize::get);
        Ok(Self { verbatim, ..parsed })
    }

    pub fn selects(&self, name: &str) -> bool {
        let matches =
            |pattern: &String| if self.exact { name == pattern } else { name.contains(pattern) };
        (self.filters.is_empty() || self.filters.iter().any(matches))
            && !self.skipped.iter().any(matches)
    }

    /// The arguments that leave tests out.
    pub fn selectors(&self) -> Vec<String> {
        let skips = self.skipped.iter().map(|pattern| format!("--skip={pattern}"));
        let ignored = self.scheduler.ignored.then(|| "--ignored".to_owned());
        self.filters.iter().cloned().chain(skips).chain(ignored).collect()
    }

    /// Whether `--bench` leaves out all but the benchmarks.
    pub fn is_for_benchmarks(&self) -> bool {
        self.bench && !self.test
    }

    /// The same selection for rustdoc, whose plain, serial output says which doctest is running.
    pub fn for_rustdoc(&self) -> Vec<String> {
        let flags = [
            ("--exact", self.exact),
            ("--ignored", self.scheduler.ignored),
            ("--include-ignored", self.scheduler.include_ignored),
            ("--list", self.scheduler.list),
            ("--bench", self.is_for_benchmarks()),
            ("--help", self.wants_help),
            ("--test-threads=1", true),
            ("--format=pretty", true),
            ("--color=never", true),
        ];
        let flags = flags.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.to_owned());
        let skipped = self.skipped.iter().map(|pattern| format!("--skip={pattern}"));
        flags.chain(skipped).chain(self.filters.iter().cloned()).collect()
    }
}

fn color(is_on: bool) -> ColorSetting {
    if is_on { ColorSetting::Always } else { ColorSetting::Never }
}

fn choice<T: clap::ValueEnum>(flag: &str, value: &str) -> Result<T> {
    T::from_str(value, false).map_err(|_| Error::Usage(format!("`{flag}` cannot be `{value}`")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(arguments: &str) -> Result<LibtestArguments> {
        LibtestArguments::parse(arguments.split(' ').map(String::from).collect())
    }

    #[test]
    fn any_filter_selects_and_any_skip_wins() {
        let arguments = parse("add mul --skip slow --test-threads=3 --frob").unwrap();
        let selected = ["add_one", "mul", "mul_slow", "div"].map(|name| arguments.selects(name));
        assert_eq!(selected, [true, true, false, false]);
        assert_eq!(arguments.scheduler.test_threads, Some(3));
        assert_eq!(arguments.unknown, ["--frob"]);
        assert!(!parse("add --exact").unwrap().selects("add_one"));
    }

    #[test]
    fn wrong_values_are_refused() {
        for wrong in ["--test-threads 0", "--skip", "--color=pink"] {
            assert!(matches!(parse(wrong), Err(Error::Usage(_))), "{wrong}");
        }
    }
}
