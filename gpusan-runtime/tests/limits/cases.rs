//! Modules and launches near a card's limits, drawn from a seed.

use std::fmt::Write;

/// SplitMix64. The recording depends on its sequence, so no library's may stand in for it.
pub struct Random(pub u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn between(&mut self, least: u64, most: u64) -> u64 {
        least + self.below((most - least + 1) as usize) as u64
    }

    /// One of the limits, or a few steps from it.
    fn near(&mut self, limits: &[u64], step: u64) -> u64 {
        (self.pick(limits) + self.between(0, 3) * step).saturating_sub(2 * step)
    }
}

/// What sets a module apart from the plainest one.
#[derive(Clone, Copy, Debug)]
enum Feature {
    Version(&'static str),
    Target(&'static str),
    /// An index into [`INSTRUCTIONS`].
    Instruction(usize),
    /// Values that are all in registers at once.
    Live(u64),
    MaxRegisters(u64),
    /// The same, as an option of the load.
    OptionRegisters(u64),
    MaxThreads(u64),
    RequiredThreads(u64),
    Shared(u64),
    /// The kernel names dynamic shared memory with this alignment.
    Dynamic(u64),
    Parameters(u64),
    Constants(u64),
    Local(u64),
    Barriers(u64),
    UndefinedCall,
    /// The other features are in a kernel that is never asked for.
    Unused,
    /// So many more kernels that they are not all assembled.
    Crowded,
}

const INSTRUCTIONS: [&str; 10] = [
    "redux.sync.add.u32 t, t, 0xffffffff;",
    "cp.async.wait_all;",
    "{ .reg .b16 h; cvt.rn.satfinite.e4m3x2.f32 h, x, x; cvt.u32.u16 t, h; }",
    "{ .reg .pred e; elect.sync t|e, 0xffffffff; }",
    "wgmma.fence.sync.aligned;",
    "tanh.approx.f32 x, x;",
    "shfl.down.b32 t, t, 1, 31;",
    "add.u64 t, t, 1;",
    "frobnicate.b32 t, t;",
    "bar.sync 16;",
];

#[derive(Debug)]
pub struct Case(Vec<Feature>);

impl Case {
    /// The limits take turns, so that each is met equally often.
    pub fn draw(number: usize, random: &mut Random) -> Self {
        use Feature::*;
        let shared = |random: &mut Random| match random.pick(&["sm_80", "sm_90", "sm_90a"]) {
            "sm_90a" => {
                [Target("sm_90a"), Shared(random.near(&[48 << 10, 99 << 10, 227 << 10], 4))]
            }
            target => [Target(target), Shared(random.near(&[48 << 10], 4))],
        };
        let instruction = |random: &mut Random| {
            let target = random.pick(&["sm_52", "sm_75", "sm_80", "sm_89", "sm_90", "sm_90a"]);
            [Target(target), Instruction(random.below(INSTRUCTIONS.len()))]
        };
        let targets = ["sm_60", "sm_86", "sm_90", "sm_90a", "sm_100", "sm_100f", "sm_120a"];
        let versions = ["7.0", "7.8", "8.0", "8.8", "9.0"];
        let registers = |random: &mut Random| random.near(&[32, 64, 72, 80, 96, 128, 168], 1);
        let threads = |random: &mut Random| random.near(&[64, 256, 640, 1022], 1);
        let mut features = match number % 16 {
            0 | 1 => instruction(random).into(),
            2 => vec![Version(random.pick(&versions)), Target(random.pick(&targets))],
            3 => vec![Live(random.between(20, 260))],
            4 => vec![Live(180), MaxRegisters(registers(random))],
            5 => vec![Live(180), OptionRegisters(registers(random))],
            6 => vec![Live(random.between(1, 120)), MaxThreads(threads(random))],
            7 => vec![Live(random.between(1, 120)), RequiredThreads(threads(random))],
            8 | 9 => shared(random).into(),
            10 => vec![Shared(random.between(1, 5000) * 4), Dynamic(1 << random.between(2, 10))],
            11 => vec![
                Version(random.pick(&["8.0", "8.8"])),
                Parameters(random.near(&[4096, 4352, 32764], 4)),
            ],
            12 => vec![Constants(random.near(&[1 << 10, 64 << 10], 4))],
            13 => vec![Local(random.near(&[1 << 10, 8 << 10, 513 << 10], 8))],
            14 => vec![Barriers(random.between(1, 16))],
            _ => match random.below(3) {
                0 => vec![Unused, UndefinedCall],
                1 => [&[Unused][..], &shared(random)].concat(),
                _ => [&[Unused][..], &instruction(random)].concat(),
            },
        };
        if random.below(3) == 0 {
            features.push(Crowded);
        }
        Self(features)
    }

    /// The `CU_JIT_MAX_REGISTERS` of its load.
    pub fn most_registers(&self) -> Option<u64> {
        self.0.iter().find_map(|feature| match feature {
            Feature::OptionRegisters(most) => Some(*most),
            _ => None,
        })
    }

    /// The module. Its kernel `k` returns at once if its first parameter is null.
    pub fn text(&self) -> String {
        let (mut version, mut target, mut name) = ("8.8", "sm_80", "k");
        let [mut outside, mut parameters, mut directives, mut body, mut others] =
            [const { String::new() }; 5];
        let through = |space: &str, array: &str| {
            format!(
                "mov.u64 a, {array}; mad.wide.u32 a, t, 4, a; st.volatile.{space}.u32 [a], t; \
                 ld.volatile.{space}.u32 t, [{array}];\n"
            )
        };
        for feature in &self.0 {
            match *feature {
                Feature::Version(own) => version = own,
                Feature::Target(own) => target = own,
                Feature::Instruction(index) => body += INSTRUCTIONS[index],
                Feature::Live(count) => {
                    writeln!(body, ".reg .b32 v<{count}>;").unwrap();
                    (0..count).for_each(|n| body += &format!("ld.volatile.u32 v{n}, [p];\n"));
                    (0..count).for_each(|n| body += &format!("st.volatile.u32 [p], v{n};\n"));
                }
                Feature::MaxRegisters(most) => directives += &format!(".maxnreg {most} "),
                Feature::OptionRegisters(_) => {}
                Feature::MaxThreads(most) => directives += &format!(".maxntid {most} "),
                Feature::RequiredThreads(all) => directives += &format!(".reqntid {all} "),
                Feature::Shared(bytes) => {
                    writeln!(body, ".shared .align 4 .b8 tile[{bytes}];").unwrap();
                    body += &through("shared", "tile");
                }
                Feature::Dynamic(alignment) => {
                    writeln!(outside, ".extern .shared .align {alignment} .b8 rest[];").unwrap();
                    body += &through("shared", "rest");
                }
                Feature::Parameters(bytes) => {
                    write!(parameters, ", .param .align 4 .b8 more[{}]", bytes - 8).unwrap();
                }
                Feature::Constants(bytes) => {
                    writeln!(outside, ".visible .const .align 4 .b8 table[{bytes}];").unwrap();
                    body += "ld.const.u32 t, [table];";
                }
                Feature::Local(bytes) => {
                    writeln!(body, ".local .align 4 .b8 own[{bytes}];").unwrap();
                    body += &through("local", "own").replace(".volatile", "");
                }
                Feature::Barriers(count) => write!(body, "bar.sync {};", count - 1).unwrap(),
                Feature::UndefinedCall => {
                    outside += ".extern .func elsewhere();\n";
                    body += "call elsewhere;";
                }
                Feature::Unused => {
                    name = "unused";
                    others += ".visible .entry k(.param .u64 out) { ret; }\n";
                }
                Feature::Crowded => (0..1200)
                    .for_each(|n| others += &format!(".visible .entry k{n}() {{ ret; }}\n")),
            }
        }
        format!(
            ".version {version}\n.target {target}\n.address_size 64\n{outside}\
             .visible .entry {name}(.param .u64 out{parameters}) {directives}{{\n\
             .reg .b64 p, a; .reg .b32 t; .reg .f32 x; .reg .pred is_null;\n\
             ld.param.u64 p, [out]; setp.eq.u64 is_null, p, 0; @is_null ret;\n\
             mov.u32 t, %tid.x; ld.f32 x, [p];\n\
             {body}\n\
             st.u32 [p], t; st.f32 [p+4], x; ret;\n}}\n{others}"
        )
    }
}
