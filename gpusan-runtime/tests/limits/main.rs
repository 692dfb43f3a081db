//! Loads and launches kernels near each limit, and compares our answers with an H100's.
//!
//! To record them anew in `h100.txt`, on a machine with that card and a driver for CUDA 13.0:
//! `cargo test -p gpusan-runtime --test limits -- --ignored --nocapture record`

mod cases;
mod modules;
mod stacks;
#[path = "../support/mod.rs"]
mod support;

use std::ffi::{CStr, CString, c_void};

use cases::{Case, Random};
use gpusan_core::protocol::Settings;
use support::{SET_UP, Script, assembling, own_case, real_entry_point, run_child};

const RECORDING: &str = include_str!("h100.txt");
const CASES: usize = 112;
const ANSWER: &str = "answer: ";

/// The numbers of the attributes that are compared.
const ATTRIBUTES: [(&str, u32); 6] = [
    ("threads", 0),
    ("shared", 1),
    ("constants", 2),
    ("local", 3),
    ("registers", 4),
    ("dynamic", 8),
];

/// Makes a case's calls, and keeps what they gave.
struct Trial<'a> {
    script: &'a mut Script,
    random: Random,
    answers: Vec<String>,
}

impl Trial<'_> {
    /// Gives the last result, or else the code.
    fn ask(&mut self, label: &str, line: &str) -> u64 {
        let given = self.script.call(line);
        let shown = given.iter().skip(usize::from(given.len() > 1)).map(u64::to_string);
        self.answers.push(format!("{label}={}", Vec::from_iter(shown).join(",")));
        given[given.len() - 1]
    }

    fn load(&mut self, case: &Case) -> bool {
        let (text, mut log) = (CString::new(case.text()).unwrap(), [0u8; 1024]);
        self.script.set("text", text.as_ptr() as u64);
        self.script.set("log", log.as_mut_ptr() as u64);
        let most = case.most_registers();
        let options = format!("{} [5:6,0] [log,1024,{}]", 2 + most.iter().len(), most.unwrap_or(0));
        let is_loaded = self.ask("load", &format!("cuModuleLoadDataEx &m text {options}")) == 0;
        if !is_loaded {
            self.answers.push(format!("{:?}", CStr::from_bytes_until_nul(&log).unwrap()));
        }
        is_loaded
    }

    fn launch(&mut self, threads: u64, shared: u64) -> bool {
        let line = format!("cuLaunchKernel k 1 1 1 {threads} 1 1 {shared} 0 [host,host] 0");
        self.ask(&format!("launch({threads},{shared})"), &line) == 0
    }

    fn occupancy(&mut self, threads: u64, shared: u64) -> u64 {
        let line = format!("cuOccupancyMaxActiveBlocksPerMultiprocessor ? k {threads} {shared}");
        self.ask(&format!("blocks({threads},{shared})"), &line)
    }

    fn run(&mut self, case: &Case) {
        if !self.load(case) {
            return;
        }
        self.script.run("cuCtxSetLimit 0 1024\ncuModuleGetFunction &k m \"k\"");
        let [most, shared, .., dynamic] = ATTRIBUTES
            .map(|(name, number)| self.ask(name, &format!("cuFuncGetAttribute ? {number} k")));
        let runs = self.launch(most, 0);
        self.ask("stack", "cuCtxGetLimit ? 0");
        let fewer = self.random.between(1, most);
        for (threads, shared) in [(most + 1, 0), (fewer, 0), (most, dynamic), (most, dynamic + 1)] {
            self.launch(threads, shared);
        }
        self.ask("best", "cuOccupancyMaxPotentialBlockSize ? ? k 0 0 0");
        let room = (227 << 10) - shared;
        for bytes in [room + 1, room] {
            self.ask(&format!("raise({bytes})"), &format!("cuFuncSetAttribute k 8 {bytes}"));
        }
        self.launch(most, room);
        let some = self.random.between(0, room / 8);
        for (threads, shared) in [(32, 0), (fewer, 0), (fewer, some), (most + 1, 0)] {
            self.occupancy(threads, shared);
        }
        let too_many = self.occupancy(most, 0) * 132 + 1;
        if runs {
            let line =
                format!("cuLaunchCooperativeKernel k {too_many} 1 1 {most} 1 1 0 0 [host,host]");
            self.ask(&format!("together({too_many})"), &line);
        }
        let carveout = self.random.between(0, 100);
        self.ask(&format!("carve({carveout})"), &format!("cuFuncSetAttribute k 9 {carveout}"));
        self.occupancy(32, some);
        self.script.run("cuCtxSynchronize\ncuModuleUnload m");
    }
}

/// A line for each case, from a process of its own. In that process, `None`.
fn answers(
    test: &str,
    find: fn(&str) -> Option<*const c_void>,
    settings: Settings,
) -> Option<Vec<String>> {
    if own_case().is_none() {
        let child = run_child(test, "", Settings { arch: 90, ..settings });
        let lines = child.output.lines().filter_map(|line| line.split_once(ANSWER));
        return Some(lines.map(|(_, answer)| answer.to_owned()).collect());
    }
    let mut script = Script::new(find);
    script.run(SET_UP);
    for number in 0..CASES {
        let mut random = Random(number as u64);
        let case = Case::draw(number, &mut random);
        let mut trial = Trial { script: &mut script, random, answers: Vec::new() };
        trial.run(&case);
        println!("{ANSWER}{case:?}: {}", trial.answers.join(" "));
    }
    None
}

#[test]
fn answers_equal_the_cards() {
    let Some(ours) = answers("answers_equal_the_cards", gpusan_runtime::entry_point, assembling())
    else {
        return;
    };
    let wrong = RECORDING.lines().zip(&ours).filter(|(card, ours)| card != ours);
    let wrong = Vec::from_iter(wrong.map(|(card, ours)| format!("card: {card}\nours: {ours}")));
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong.join("\n"));
    assert_eq!([ours.len(), RECORDING.lines().count()], [CASES; 2]);
}

#[test]
#[ignore = "needs an NVIDIA card; prints a new h100.txt"]
fn record() {
    answers("record", real_entry_point, Settings::default())
        .into_iter()
        .flatten()
        .for_each(|line| println!("{line}"));
}
