//! Writes random kernels that work in shared memory. Most are nearly right, as mutants of real ones
//! are: a barrier is dropped, an index is shifted, or a wait is too short.
//!
//! They take the parameters of `kernels/case.h`. Each access has a line of its own, with the branch
//! that uses what it loads.

use std::fmt::Write;

use fastrand::Rng;
use gpusan_ptx::analysis::block::SharedEffect;

/// Words in each stage of a variable. It is the most threads that a block has.
const STAGE: u32 = 64;
const STAGES: u32 = 3;

pub struct RandomKernel {
    pub ptx: String,
    /// Blocks and threads.
    pub shape: [u32; 2],
    /// The line of each access to shared memory, with what it does and its size.
    pub accesses: Vec<(u32, SharedEffect, u32)>,
}

struct KernelWriter {
    rng: Rng,
    kernel: RandomKernel,
    lines: u32,
    names: u32,
    /// The counters of the loops that are open.
    counters: Vec<String>,
    /// Whether a store may take a value from the unwritten buffer.
    stores_undefined: bool,
    /// One choice in this many is wrong.
    rarity: u32,
}

impl RandomKernel {
    pub fn new(seed: u64, stores_undefined: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let shape = [rng.u32(1..4), [64, 64, 64, 32, 48][rng.usize(..5)]];
        let (kernel, rarity) =
            (Self { ptx: String::new(), shape, accesses: Vec::new() }, rng.u32(4..40));
        let mut writer = KernelWriter {
            rng,
            kernel,
            lines: 0,
            names: 0,
            counters: Vec::new(),
            stores_undefined,
            rarity,
        };
        writer.whole();
        writer.kernel
    }
}

impl KernelWriter {
    fn line(&mut self, text: &str) {
        self.lines += text.split('\n').count() as u32;
        writeln!(self.kernel.ptx, "{text}").unwrap();
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn compute(&mut self, mnemonic: &str, sources: &str) -> String {
        let (result, ty) =
            (self.name("%r"), if mnemonic.starts_with("setp") { "pred" } else { "b32" });
        self.line(&format!(".reg .{ty} {result}; {mnemonic} {result}, {sources};"));
        result
    }

    fn errs(&mut self) -> bool {
        self.rng.u32(..self.rarity) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn whole(&mut self) {
        let bytes = 4 * STAGE * STAGES;
        self.line(&format!(
            ".version 8.0\n.target sm_80\n.address_size 64\n.file 1 \"random.cu\"
            .visible .entry random(.param .u64 counting, .param .u64 zeros, .param .u64 fresh,
                .param .u64 freed, .param .u64 table, .param .u64 null, .param .u64 four) {{
            .shared .align 4 .b8 first[{bytes}]; .shared .align 4 .b8 second[{bytes}];
            .reg .b32 %t, %b, %own, %all, %warps, %argument, %undefined, %value;
            .reg .b64 %source, %at; .reg .pred %q;
            mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; ld.param.u32 %argument, [four];
            ld.param.u64 %source, [counting]; cvta.to.global.u64 %source, %source;
            mad.wide.u32 %at, %b, 4, %source; ld.global.u32 %all, [%at+4];
            mad.wide.u32 %at, %t, 4, %source; ld.global.u32 %own, [%at];
            shr.u32 %warps, %t, 5; mad.wide.u32 %at, %warps, 4, %source; ld.global.u32 %warps, [%at+4];
            ld.param.u64 %at, [fresh]; cvta.to.global.u64 %at, %at;"
        ));
        if self.stores_undefined {
            self.line("ld.global.u32 %undefined, [%at];");
        }
        for variable in ["first", "second"] {
            for stage in 0..if self.rng.u8(..4) == 0 { 1 } else { STAGES } {
                let index = self.compute("add.u32", &format!("%t, {}", stage * STAGE));
                self.access(SharedEffect::Write, variable, &index);
            }
        }
        self.sync(true);
        self.statements(0, true);
        self.line("ret; }");
    }

    fn statements(&mut self, depth: u32, is_uniform: bool) {
        for _ in 0..self.rng.u32(1..4) {
            match self.rng.u32(..if depth < 2 { 14 } else { 8 }) {
                0..5 => self.exchange(is_uniform),
                5 => self.shuffle(),
                6 if self.rng.u8(..3) == 0 => {
                    let (condition, _) = self.condition();
                    self.line(&format!("@{condition} ret;"));
                }
                6 | 7 => self.lone_access(),
                8..11 => self.choice(depth, is_uniform),
                11 if is_uniform => self.pipeline(),
                _ => {
                    let (count, is_alike) = self.count();
                    self.repeat(&count, |this, _| {
                        this.statements(depth + 1, is_uniform && is_alike)
                    });
                }
            }
        }
    }

    /// A barrier where all threads come, and else mostly what a warp can do alone.
    fn sync(&mut self, is_uniform: bool) {
        let text = match (self.errs(), is_uniform) {
            (false, true) => "bar.sync 0;",
            (false, false) => self.pick(&["", "bar.warp.sync -1;"]),
            (true, _) => {
                self.pick(&["", "", "bar.warp.sync -1;", "bar.warp.sync 0xffff;", "bar.sync 0;"])
            }
        };
        self.located(text);
    }

    fn located(&mut self, text: &str) -> u32 {
        let line = self.lines + 1;
        self.line(&format!(".loc 1 {line} 0 {text}"));
        line
    }

    fn branch_on_value(&mut self) -> String {
        let next = self.name("next");
        format!("setp.eq.u32 %q, %value, 999; @%q bra {next}; nanosleep.u32 0; {next}:")
    }

    fn access(&mut self, effect: SharedEffect, variable: &str, index: &str) {
        let shift = if self.errs() && self.rng.bool() {
            self.pick(&[4, -4, 2, 4 * STAGE as i32])
        } else {
            0
        };
        let base = self.compute("mov.u32", variable);
        let address =
            format!("[{}+{shift}]", self.compute("mad.lo.u32", &format!("{index}, 4, {base}")));
        let (ty, size) =
            if self.errs() && effect != SharedEffect::Copy { ("u16", 2) } else { ("u32", 4) };
        let value = if self.stores_undefined && self.errs() { "%undefined" } else { "%t" };
        let used = self.branch_on_value();
        let (text, size) = match effect {
            SharedEffect::Read => (format!("ld.shared.{ty} %value, {address}; {used}"), size),
            SharedEffect::Write => (format!("st.shared.{ty} {address}, {value};"), size),
            SharedEffect::Atomic => {
                (format!("atom.shared.add.u32 %value, {address}, 1; {used}"), 4)
            }
            SharedEffect::Copy => {
                (format!("cp.async.ca.shared.global {address}, [%source], 4;"), 4)
            }
        };
        let line = self.located(&text);
        self.kernel.accesses.push((line, effect, size));
    }

    /// A place within a stage. Unless it is `any`, each thread has one of its own.
    fn place(&mut self, any: bool) -> String {
        let last = self.kernel.shape[1] - 1;
        match self.rng.u32(..if any { 11 } else { 5 }) {
            0..3 => "%t".to_owned(),
            3 => self.compute("xor.b32", "%t, 1"),
            4 => self.compute("sub.u32", &format!("{last}, %t")),
            5 => self.compute("shr.u32", "%t, 1"),
            6 => self.compute("and.b32", "%own, 31"),
            7 => self.compute("shfl.sync.bfly.b32", "%t, 3, 31, -1"),
            8 => self.compute("add.u32", "%t, %b"),
            9 => self.compute("min.u32", "%all, 7"),
            _ => self.compute("mov.u32", "0"),
        }
    }

    fn index(&mut self, stage: &str, any: bool) -> String {
        let place = self.place(any);
        self.compute("mad.lo.u32", &format!("{stage}, {STAGE}, {place}"))
    }

    fn stage(&mut self) -> String {
        match (self.counters.last().cloned(), self.rng.u32(..5)) {
            (Some(counter), 0) => self.compute("and.b32", &format!("{counter}, 1")),
            (Some(counter), 1) => self.compute("rem.u32", &format!("{counter}, {STAGES}")),
            // This leaves the variable only in a late round.
            (Some(counter), 2) => self.compute("shr.u32", &format!("{counter}, 4")),
            _ => self.rng.u32(..STAGES).to_string(),
        }
    }

    fn lone_access(&mut self) {
        use SharedEffect::*;
        let (effect, variable) =
            (self.pick(&[Read, Read, Write, Atomic]), self.pick(&["first", "second"]));
        let (stage, any) = (self.stage(), effect != Write || self.errs());
        let index = self.index(&stage, any);
        self.access(effect, variable, &index);
    }

    /// Threads store, meet, read what others have stored, and meet again.
    fn exchange(&mut self, is_uniform: bool) {
        let (variable, stage) = (self.pick(&["first", "second"]), self.stage());
        for effect in [SharedEffect::Write, SharedEffect::Read] {
            let any = (effect == SharedEffect::Read && is_uniform) || self.errs();
            let index = self.index(&stage, any);
            self.access(effect, variable, &index);
            self.sync(is_uniform);
        }
    }

    fn shuffle(&mut self) {
        let (mode, mask) =
            (self.pick(&["down", "bfly", "idx"]), if self.errs() { 0xffff } else { -1 });
        let (distance, used) = (self.pick(&[1, 16]), self.branch_on_value());
        self.located(&format!("shfl.sync.{mode}.b32 %value, %t, {distance}, 31, {mask}; {used}"));
    }

    /// A predicate, and whether all of a block's threads agree on it.
    fn condition(&mut self) -> (String, bool) {
        let counter = self.counters.last().cloned().unwrap_or("%argument".to_owned());
        let (value, bound, is_uniform) = self.pick(&[
            ("%t", 32, false),
            ("%t", 5, false),
            ("%own", 20, false),
            ("%warps", 2, false),
            ("%all", 2, true),
            ("%b", 1, true),
            ("%b", 2, true),
            (&counter, 1, true),
            (&counter, 11, true),
        ]);
        let comparison = self.pick(&["lt", "ge", "eq", "ne"]);
        (self.compute(&format!("setp.{comparison}.s32"), &format!("{value}, {bound}")), is_uniform)
    }

    fn choice(&mut self, depth: u32, is_uniform: bool) {
        let ((condition, is_alike), [otherwise, end]) =
            (self.condition(), ["else", "end"].map(|own| self.name(own)));
        self.line(&format!("@!{condition} bra {otherwise};"));
        self.statements(depth + 1, is_uniform && is_alike);
        self.line(&format!("bra {end}; {otherwise}:"));
        if self.rng.bool() {
            self.statements(depth + 1, is_uniform && is_alike);
        }
        self.line(&format!("{end}:"));
    }

    /// A number of rounds, and whether all of a block's threads agree on it.
    fn count(&mut self) -> (String, bool) {
        let long = if self.counters.is_empty() { "%all, 18" } else { "%all, 1" };
        let (mnemonic, sources, is_uniform) = self.pick(&[
            ("mov.u32", "3", true),
            ("mov.u32", "%argument", true),
            ("add.u32", "%b, 1", true),
            ("mul.lo.u32", long, true),
            ("mul.lo.u32", long, true),
            ("mov.u32", "%warps", false),
            ("and.b32", "%own, 3", false),
        ]);
        (self.compute(mnemonic, sources), is_uniform)
    }

    fn repeat(&mut self, count: &str, body: impl FnOnce(&mut Self, &str)) {
        let (counter, head) = (self.compute("mov.u32", "0"), self.name("head"));
        self.line(&format!("{head}:"));
        self.counters.push(counter.clone());
        body(self, &counter);
        self.counters.pop();
        self.line(&format!("add.u32 {counter}, {counter}, 1;"));
        let goes_on = self.compute("setp.lt.s32", &format!("{counter}, {count}"));
        self.line(&format!("@{goes_on} bra {head};"));
    }

    /// Fills later stages by asynchronous copies, while it reads an earlier one.
    fn pipeline(&mut self) {
        let (variable, stages) = (self.pick(&["first", "second"]), self.rng.u32(2..=STAGES));
        let fill = |this: &mut Self, step: &str| {
            let stage = this.compute("rem.u32", &format!("{step}, {stages}"));
            let index = this.index(&stage, false);
            this.access(SharedEffect::Copy, variable, &index);
            let commit = if this.errs() { "" } else { "cp.async.commit_group;" };
            this.line(commit);
        };
        (0..stages - 1).for_each(|step| fill(self, &step.to_string()));
        let (count, _) = self.count();
        self.repeat(&count, |this, step| {
            let left = stages - 2 + u32::from(this.errs());
            this.line(&format!("cp.async.wait_group {left};"));
            this.sync(true);
            let ahead = stages - 1 + u32::from(this.errs());
            let ahead = this.compute("add.u32", &format!("{step}, {ahead}"));
            fill(this, &ahead);
            let stage = this.compute("rem.u32", &format!("{step}, {stages}"));
            let index = this.index(&stage, true);
            this.access(SharedEffect::Read, variable, &index);
        });
        self.line("cp.async.wait_all;");
        self.sync(true);
    }
}
