//! Calls the driver from lines of text, in a process of its own.
//!
//! A line is a function and its arguments: a number; `name` or `name+8`; `&name`, the address of a
//! variable; `?`, a result to show; `"text"`, with `~` for a space; `low:high`, two 32-bit halves; `[a,b]`, an array;
//! `%1.5f` and `%1.5`, a `float` and a `double`.

#![allow(dead_code, reason = "each test program uses a part")]

use std::collections::{HashMap, LinkedList};
use std::ffi::{CString, c_void};
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use gpusan_core::Severity;
use gpusan_core::fault::{Fault, Gap};
use gpusan_core::policy::{cascade, severity};
use gpusan_core::protocol::{Event, Message, Observation, SETTINGS_VARIABLE, Settings};

/// Makes a context, a module, its kernels and two non-blocking streams.
pub const SET_UP: &str = r#"cuInit 0
    cuDevicePrimaryCtxRetain &ctx 0
    cuCtxSetCurrent ctx
    cuModuleLoadData &module ptx
    cuModuleGetFunction &nothing module "nothing"
    cuModuleGetFunction &store module "store"
    cuModuleGetFunction &increment module "increment"
    cuStreamCreate &s 1
    cuStreamCreate &t 1"#;

pub struct Script {
    find: fn(&str) -> Option<*const c_void>,
    variables: HashMap<String, Box<u64>>,
    /// A list, since each place must stay where it is while more are added.
    shown: LinkedList<u64>,
    kept: Vec<Box<dyn std::any::Any>>,
}

extern "C" fn no_op() {}

fn float_register(number: &str) -> f64 {
    match number.strip_suffix('f') {
        Some(single) => f64::from_bits(single.parse::<f32>().unwrap().to_bits().into()),
        None => number.parse().unwrap(),
    }
}

impl Script {
    pub fn new(find: fn(&str) -> Option<*const c_void>) -> Self {
        let mut script =
            Self { find, variables: HashMap::new(), shown: LinkedList::new(), kept: Vec::new() };
        let host = vec![0u8; 1 << 20].leak().as_mut_ptr() as u64;
        script.set("host", host.next_multiple_of(1 << 16));
        script.set("ptx", concat!(include_str!("kernels.ptx"), "\0").as_ptr() as u64);
        script.set("no_op", no_op as *const () as u64);
        script
    }

    /// On our runtime, after [`SET_UP`].
    pub fn ready() -> Self {
        let mut script = Self::new(gpusan_runtime::entry_point);
        script.run(SET_UP);
        script
    }

    pub fn set(&mut self, name: &str, value: u64) {
        **self.variables.entry(name.to_owned()).or_default() = value;
    }

    pub fn value(&mut self, word: &str) -> u64 {
        if let Some(items) = word.strip_prefix('[') {
            let items: Vec<_> =
                items.trim_end_matches(']').split(',').map(|item| self.value(item)).collect();
            let address = items.as_ptr() as u64;
            self.kept.push(Box::new(items));
            address
        } else if let Some(text) = word.strip_prefix('"') {
            let text = CString::new(text.trim_end_matches('"').replace('~', " ")).unwrap();
            let address = text.as_ptr() as u64;
            self.kept.push(Box::new(text));
            address
        } else if word == "?" {
            std::ptr::from_mut(self.shown.push_back_mut(0)) as u64
        } else if let Some(name) = word.strip_prefix('&') {
            &raw mut **self.variables.entry(name.to_owned()).or_default() as u64
        } else if let Some((low, high)) = word.split_once(':') {
            self.value(low) | self.value(high) << 32
        } else if let Some((base, offset)) = word.split_once('+') {
            self.value(base).wrapping_add(self.value(offset))
        } else if let Ok(number) = word.parse::<i64>() {
            number as u64
        } else {
            self.variables.get(word).map_or(0, |value| **value)
        }
    }

    /// Gives the code, then the results marked `?` if it is success.
    pub fn call(&mut self, line: &str) -> Vec<u64> {
        /// What does not fit the six integer registers lies on the stack, as this does.
        #[repr(C)]
        struct Rest([u64; 18]);
        type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, f64, f64, Rest) -> u32;
        let (floats, words): (Vec<_>, _) =
            line.split_whitespace().partition(|it| it.starts_with('%'));
        let (mut floats, mut words) = (floats.into_iter(), words.into_iter());
        let name = words.next().unwrap();
        let address = (self.find)(name).unwrap_or_else(|| panic!("no entry point {name}"));
        let [a, b, c, d, e, f, rest @ ..] =
            [(); 24].map(|()| words.next().map_or(0, |word| self.value(word)));
        let [x, y] = [(); 2].map(|()| floats.next().map_or(0.0, |word| float_register(&word[1..])));
        // SAFETY: every argument fits a register or a slot of the stack, and more do no harm.
        let code = unsafe {
            std::mem::transmute::<*const c_void, Function>(address)(
                a,
                b,
                c,
                d,
                e,
                f,
                x,
                y,
                Rest(rest),
            )
        };
        let shown = std::mem::take(&mut self.shown).into_iter().filter(|_| code == 0);
        std::iter::once(code.into()).chain(shown).collect()
    }

    /// Runs lines that must succeed.
    pub fn run(&mut self, lines: &str) {
        for line in lines.lines().filter(|line| !line.trim().is_empty()) {
            assert_eq!(self.call(line)[0], 0, "{line}");
        }
    }
}

/// Finds a function in NVIDIA's driver.
pub fn real_entry_point(name: &str) -> Option<*const c_void> {
    let name = CString::new(name).unwrap();
    // SAFETY: both names are terminated.
    let found = unsafe {
        libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr())
    };
    (!found.is_null()).then_some(found.cast_const())
}

/// Settings with the `ptxas` of CUDA 13.0, whose figures the tests expect. It is fetched if need be.
pub fn assembling() -> Settings {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache"));
    let ptxas = cache.join("gpusan/cuda-13.0/nvidia/cu13/bin/ptxas");
    if !ptxas.is_file() {
        let setup = ["run", "--quiet", "--package", "cargo-gpusan", "--", "setup", "--cuda", "13"];
        assert!(Command::new(env!("CARGO")).args(setup).status().unwrap().success());
    }
    let cache = Some(env!("CARGO_TARGET_TMPDIR").into());
    Settings { ptxas: Some(ptxas), cache, ..Settings::default() }
}

pub struct Child {
    pub events: Vec<Event>,
    pub output: String,
    pub status: std::process::ExitStatus,
}

impl Child {
    /// Without the warning that there is no `ptxas`, which most tests have no need of.
    pub fn observations(&self) -> impl Iterator<Item = &Observation> {
        let all = self.events.iter().filter_map(|event| {
            if let Event::Observed(seen) = event { Some(&**seen) } else { None }
        });
        all.filter(|seen| seen.fault != Fault::Unchecked(Gap::NotAssembled { complaint: None }))
    }

    /// The kinds found by a child that ended well, without those that follow from another.
    pub fn kinds(&self) -> Vec<&'static str> {
        assert!(self.status.success(), "{}\n{}", self.status, self.output);
        let errors = self.observations().filter(|seen| severity(&seen.fault) == Severity::Error);
        let errors = errors.map(|seen| (seen.id, seen.count)).collect();
        let link =
            |event: &Event| if let Event::Linked(link) = event { Some(link.clone()) } else { None };
        let hidden = cascade::hidden(&errors, &Vec::from_iter(self.events.iter().filter_map(link)));
        let shown = self.observations().filter(|seen| !hidden.contains_key(&seen.id));
        shown.map(|seen| seen.fault.kind().name()).collect()
    }
}

const CASE_VARIABLE: &str = "GPUSAN_TEST_CASE";

/// In a child of [`run_child`], the case that it is to run.
pub fn own_case() -> Option<String> {
    std::env::var(CASE_VARIABLE).ok()
}

/// Runs the test named `test` again in a new process, and collects what the runtime sends.
pub fn run_child(test: &str, case: &str, settings: Settings) -> Child {
    let folder = tempfile::tempdir().unwrap();
    let (events, mut output) =
        (folder.path().join("events"), tempfile::NamedTempFile::new().unwrap());
    let settings = Settings { events: settings.events.or(Some(events.clone())), ..settings };
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args([test, "--exact", "--nocapture", "--include-ignored"])
        .env(CASE_VARIABLE, case)
        .env(SETTINGS_VARIABLE, serde_json::to_string(&settings).unwrap())
        .stdin(Stdio::null())
        .stdout(output.reopen().unwrap())
        .spawn()
        .unwrap();
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() && start.elapsed() < Duration::from_secs(60) {
        std::thread::sleep(Duration::from_millis(5));
    }
    child.kill().unwrap();
    let lines = std::fs::read_to_string(events).unwrap_or_default();
    let events =
        lines.lines().map(|line| serde_json::from_str::<Message>(line).unwrap().event).collect();
    let mut text = String::new();
    let status = child.wait().unwrap();
    output.read_to_string(&mut text).unwrap();
    Child { events, output: text, status }
}

/// Runs `body` in a process of its own, which gives `None`; the test's own process gets the child.
pub fn isolated(settings: Settings, body: impl FnOnce()) -> Option<Child> {
    if own_case().is_some() {
        body();
        return None;
    }
    Some(run_child(std::thread::current().name().unwrap(), "", settings))
}

/// Asserts the kinds that a body of driver calls is reported for, in order.
pub fn assert_finds(expected: &[&str], body: impl FnOnce(&mut Script)) {
    if let Some(child) = isolated(Settings::default(), || body(&mut Script::ready())) {
        assert_eq!(
            child.kinds(),
            expected,
            "{:#?}",
            child.observations().map(|seen| &seen.fault).collect::<Vec<_>>()
        );
    }
}
