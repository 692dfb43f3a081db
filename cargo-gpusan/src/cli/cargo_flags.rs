//! The flags that are cargo's, and go on to it under the same names.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

/// A long name, a short one, the name of the value if it takes one, and the help.
type Flag = (&'static str, Option<char>, Option<&'static str>, &'static str);

const COMMON: &[Flag] = &[
    ("package", Some('p'), Some("SPEC"), "The package to check"),
    ("bin", None, Some("NAME"), "Only this program"),
    ("example", None, Some("NAME"), "Only this example"),
    ("features", Some('F'), Some("FEATURES"), "Features to turn on"),
    ("all-features", None, None, "Turn on all features"),
    ("no-default-features", None, None, "Leave the default features off"),
    ("release", Some('r'), None, "Build with the release profile"),
    ("profile", None, Some("NAME"), "Build with this profile"),
    ("jobs", Some('j'), Some("N"), "How many compilers run at once"),
    ("target", None, Some("TRIPLE"), "Build for this platform"),
    ("target-dir", None, Some("FOLDER"), "Build in the folder `gpusan` under this one"),
    ("manifest-path", None, Some("PATH"), "The project's Cargo.toml"),
    ("ignore-rust-version", None, None, "Ignore packages' `rust-version`"),
    ("timings", None, None, "Write a report of build times"),
    ("locked", None, None, "Leave Cargo.lock as it is"),
    ("offline", None, None, "Do not use the network"),
    ("frozen", None, None, "Both --locked and --offline"),
    ("config", None, Some("KEY=VALUE"), "Override a value of cargo's configuration"),
    ("verbose", Some('v'), None, "Show what cargo runs"),
    ("Z", Some('Z'), Some("FLAG"), "An unstable flag of cargo"),
];

const FOR_TESTS: &[Flag] = &[
    ("workspace", None, None, "All packages of the workspace"),
    ("all", None, None, "The same as --workspace"),
    ("exclude", None, Some("SPEC"), "A package to leave out"),
    ("lib", None, None, "Only the library's unit tests"),
    ("bins", None, None, "All programs"),
    ("examples", None, None, "All examples"),
    ("test", None, Some("NAME"), "Only this test target"),
    ("tests", None, None, "All test targets"),
    ("bench", None, Some("NAME"), "Only this benchmark target"),
    ("benches", None, None, "All benchmark targets"),
    ("all-targets", None, None, "All targets, but no doctests"),
    ("doc", None, None, "Only the doctests"),
    ("no-run", None, None, "Build, but run nothing"),
    ("no-fail-fast", None, None, "Run all tests even if some fail, as gpusan always does"),
    ("future-incompat-report", None, None, "Report code that a later Rust will refuse"),
];

/// The flags that were given, with their values.
#[derive(Clone, Debug, Default)]
pub struct CargoFlags(Vec<(&'static str, Option<String>)>);

impl CargoFlags {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn push(&mut self, name: &'static str, value: Option<String>) {
        self.0.push((name, value));
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(given, _)| *given == name)
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(given, _)| *given == name)?.1.as_deref()
    }

    pub fn only(&self, names: &[&str]) -> Vec<String> {
        self.arguments(|name| names.contains(&name))
    }

    pub fn except(&self, names: &[&str]) -> Vec<String> {
        self.arguments(|name| !names.contains(&name))
    }

    fn arguments(&self, wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let spelled = |(name, value): &(&str, Option<String>)| match value {
            Some(value) if *name == "Z" => format!("-Z{value}"),
            Some(value) => format!("--{name}={value}"),
            None => format!("--{name}"),
        };
        self.0.iter().filter(|(name, _)| wanted(name)).map(spelled).collect()
    }
}

/// [`CargoFlags`] as a part of a subcommand, with or without those that select tests.
#[derive(Clone, Debug)]
pub struct Accepted<const TESTS: bool>(pub CargoFlags);

impl<const TESTS: bool> Accepted<TESTS> {
    fn flags() -> impl Iterator<Item = &'static Flag> {
        (if TESTS { FOR_TESTS } else { &[] }).iter().chain(COMMON)
    }
}

impl<const TESTS: bool> Args for Accepted<TESTS> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::flags().map(|&(name, short, value, help)| {
            let flag = Arg::new(name).short(short).help(help).help_heading("Cargo's options");
            let flag = if name == "Z" { flag } else { flag.long(name) };
            match value {
                Some(value) => {
                    flag.value_name(value).action(ArgAction::Append).allow_negative_numbers(true)
                }
                None => flag.action(ArgAction::Count),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const TESTS: bool> FromArgMatches for Accepted<TESTS> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = Self::flags().flat_map(|&(name, _, value, _)| match value {
            Some(_) => {
                let values = matches.get_many::<String>(name).into_iter().flatten();
                values.map(|value| (name, Some(value.clone()))).collect()
            }
            None => vec![(name, None); matches.get_count(name).into()],
        });
        Ok(Self(CargoFlags(given.collect())))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}
