//! Holds the engine's shortcuts to its plain paths, on generated kernels.
//!
//! Each kernel runs twice: with its arithmetic compiled, and with every operation interpreted and each
//! `ldmatrix` read an element at a time. The results and the faults must be the same.

use std::fmt::Write;

use gpusan_core::Kind;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use crate::bench::{Bench, kernel};

const THREADS: u32 = 72;

/// Each letter, the type of its registers, and their number. There are more than the processor has.
const REGISTERS: [(char, &str, usize); 4] =
    [('W', "b32", 20), ('H', "b16", 3), ('L', "b64", 6), ('P', "pred", 3)];

/// In a form, a capital letter is any register of that sort, and `N` is an awkward number. `%x`, `%y` and
/// `%z` live only within their form, and so need never be stored.
const FORMS: &str = "
    mov.b32 W, W | mov.b32 W, N | mov.b16 H, H | mov.b64 L, L | mov.pred P, P | mov.b32 W, {H, H} | mov.b32 {H, H}, W
    mov.b64 L, {W, W} | mov.b64 {W, W}, L | selp.b32 W, W, W, P | selp.b64 L, L, L, P | selp.s16 H, H, H, P
    (and,or,xor).pred P, P, P | not.pred P, P | not.b32 W, W | not.b64 L, L | not.b16 H, H
    (and,or,xor).b32 W, W, W | (and,or,xor).b64 L, L, L | (and,or,xor).b16 H, H, H | and.b32 W, W, N
    (add,sub,min,max,mul.lo,mul.hi,div,rem).(s,u)32 W, W, W | (add,sub,min,max,mul.lo,mul.hi).(s,u)16 H, H, H
    (add,sub,min,mul.lo).(s,u)64 L, L, L | (neg,abs).s32 W, W | (neg,abs).s16 H, H | neg.s64 L, L
    mad.lo.s32 W, W, W, W | mad.lo.s16 H, H, H, H | mad.lo.u64 L, L, L, L | mad.wide.(s,u)32 L, W, W, L
    mul.wide.(s,u)32 L, W, W | mul.wide.(s,u)32 L, W, N | mul.wide.(s,u)16 W, H, H | mad.wide.(s,u)16 W, H, H, W
    (shl.b,shr.u,shr.s)32 W, W, (W,N) | (shl.b,shr.u,shr.s)64 L, L, (W,N) | (shl.b,shr.u,shr.s)16 H, H, (W,N)
    bfe.(s,u)32 W, W, (W,N), N | bfi.b32 W, W, W, N, (W,N)
    setp.(eq,ne,lt,le,gt,ge).(s,u)32 P, W, (W,N) | setp.(eq,ne,lt,le,gt,ge).(s,u)64 P, L, L
    setp.(eq,lt,ge).(s,u)16 P, H, H | setp.lt.and.s32 P, W, W, P
    setp.(eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan)(,.ftz).f32 P, W, W
    cvt.(s,u)64.(s,u)(8,16,32) L, W | cvt.(s,u)(8,16,32).(s,u)64 W, L | cvt.(s,u)(8,16,32).(s,u)(8,16,32) W, W
    cvt.rn.f32.(s,u)(8,16,32) W, W | cvt.(rni,rzi,rmi).s32.f32 W, W | cvt.f32.(f16,bf16) W, H
    cvt.rn.(f16,bf16).f32 H, W | cvt.rn.(f16,bf16)x2.f32 W, W, W | cvt.f64.f32 L, W
    (add,sub,mul,min,max,div.rn,div.full)(,.ftz).f32 W, W, W | fma.rn(,.ftz).f32 W, W, W, W
    (add,mul,min,max)(,.ftz).f32 W, W, W | fma.rn.f32 W, W, W, W | ex2.approx.f32 W, W
    (neg,abs,sqrt.rn,sqrt.approx,rcp.rn,rcp.approx)(,.ftz).f32 W, W
    (add,sub,mul).f64 L, L, L; setp.nan.f64 %y, L0, L0; selp.b64 L0, 0, L0, %y
    fma.rn.f64 L, L, L, L; setp.nan.f64 %y, L0, L0; selp.b64 L0, 0, L0, %y
    mul.f32 %x, W, W; (add,min,div.rn).f32 W, W, %x | add.f32 %x, W, W; xor.b32 W, %x, W
    setp.lt.u32 %y, W, W; selp.b32 W, W, W, %y | mul.wide.s32 %z, W, W; add.s64 L, L, %z | @P add.s32 W, W, W
    shfl.sync.(up,down,bfly,idx).b32 W, W, N, (0,31,0x181f), %r7 | vote.sync.ballot.b32 W, P, %r7
    ld.global.u32 W, [%rb] | ld.shared.(u8,s8,u16,s16,u32) W, [%r(4,5,6)+(0,0,0,2,1020,1024)] | ld.shared.v2.u32 {%w6, %w7}, [%r5]
    and.b32 %x, W, (0,28,252,255,65532); cvt.u64.u32 %z, %x; add.u64 %z, %z, %b; ld.global.u32 %x, [%z+(0,-4,18400)]
    ldmatrix.sync.aligned.m8n8.x1(,.trans).shared.b16 {W}, [%r(5,5,5,6)]
    ldmatrix.sync.aligned.m8n8.x2(,.trans).shared.b16 {%w0, %w1}, [%r5+(0,0,8,768,1024)]
    ldmatrix.sync.aligned.m8n8.x4(,.trans).shared.b16 {%w2, %w3, %w4, %w5}, [%r(5,5,5,6)]
";

const NUMBERS: &[u32] = &[
    0,
    1,
    5,
    15,
    16,
    31,
    32,
    33,
    63,
    64,
    255,
    256,
    0x7fff,
    0x8000,
    0x007f_ffff,
    0x0080_0000,
    0x0080_0001,
    0x3f00_0000,
    0x3f7f_ffff,
    0x3f80_0000,
    0x3f80_8000,
    0x477f_f000,
    0x4f00_0000,
    0x7f7f_ffff,
    0x7f80_0000,
    0x7fc0_0001,
    0x7fff_ffff,
    0x8000_0000,
    0x8000_0001,
    0xcf00_0000,
    0xff80_0000,
    0xffff_ffff,
];

/// Hands out the choices that were drawn for one statement.
struct Choices<'a>(std::iter::Cycle<std::slice::Iter<'a, Index>>);

impl Choices<'_> {
    fn below(&mut self, count: usize) -> usize {
        self.0.next().unwrap().index(count)
    }

    fn number(&mut self) -> u32 {
        NUMBERS[self.below(NUMBERS.len())]
    }

    /// Picks among each `(a,b)`, and fills in the letters. `L0` is the form's first `L` again.
    fn fill(&mut self, form: &str) -> String {
        let mut form = form.to_owned();
        while let Some((start, end)) = form.find('(').zip(form.find(')')) {
            let options = Vec::from_iter(form[start + 1..end].split(',').map(str::to_owned));
            form.replace_range(start..=end, &options[self.below(options.len())]);
        }
        let first = format!("%l{}", self.below(REGISTERS[2].2));
        if form.contains("L0") {
            form = form.replace("L0", &first).replacen('L', &first, 1);
        }
        let fill = |letter: char| match REGISTERS.iter().find(|(own, ..)| *own == letter) {
            Some(&(_, _, count)) => format!("%{}{}", register_name(letter), self.below(count)),
            None if letter == 'N' => self.number().to_string(),
            None => letter.to_string(),
        };
        form.chars().map(fill).collect()
    }
}

fn register_name(letter: char) -> char {
    if letter == 'P' { 'q' } else { letter.to_ascii_lowercase() }
}

#[derive(Clone, Debug)]
enum Statement {
    Form(&'static str),
    /// Some lanes skip this many statements.
    Skip(usize),
}

fn choices() -> impl Strategy<Value = Vec<Index>> {
    prop::collection::vec(any::<Index>(), 11)
}

fn statement() -> impl Strategy<Value = (Statement, Vec<Index>)> {
    let forms = FORMS.split(['\n', '|']).map(str::trim).filter(|form| !form.is_empty());
    let form = select(Vec::from_iter(forms)).prop_map(Statement::Form);
    (prop_oneof![30 => form, 1 => (1..30usize).prop_map(Statement::Skip)], choices())
}

/// Most words start as middling floats, since a segment with any that is not finite is interpreted.
fn first_value(register: &str, choices: &mut Choices) -> String {
    let (number, factor) = (choices.number(), choices.below(1 << 32) | 1);
    let noise = format!("mad.lo.u32 {register}, %t, {factor}, {factor};");
    let middling = format!(
        "{noise} and.b32 {register}, {register}, 0x83ffffff; or.b32 {register}, {register}, 0x3c000000;"
    );
    match choices.below(8) {
        0 => noise,
        1 => format!("mov.b32 {register}, {number};"),
        2 | 3 => format!(
            "{middling} setp.eq.u32 %p0, %t, {}; selp.b32 {register}, {number}, {register}, %p0;",
            factor % 64
        ),
        _ => middling,
    }
}

fn to_ptx(start: &[Vec<Index>], statements: &[(Statement, Vec<Index>)]) -> String {
    let mut body = String::new();
    for (letter, ty, count) in REGISTERS {
        write!(body, ".reg .{ty} %{}<{count}>; ", register_name(letter)).unwrap();
    }
    for (number, choices) in start.iter().enumerate() {
        body += &first_value(&format!("%w{number}"), &mut Choices(choices.iter().cycle()));
    }
    for number in 0..3 {
        let (word, long) = (number + 6, number + 3);
        write!(
            body,
            "cvt.u16.u32 %h{number}, %w{word}; setp.lt.s32 %q{number}, %w{number}, %w{word};
            mov.b64 %l{number}, {{%w{number}, %w{word}}}; cvt.s64.s32 %l{long}, %w{long};"
        )
        .unwrap();
    }
    // Rows at `%r5` have been written, and some of those at `%r6` have not.
    body += "mov.u32 %r4, tile; mad.lo.u32 %r5, %t, 16, %r4; st.shared.v4.b32 [%r5], {%w0, %w1, %w2, %w3}; bar.sync 0;
        mul.lo.u32 %r5, %t, 7; and.b32 %r6, %r5, 127; mad.lo.u32 %r6, %r6, 16, %r4;
        and.b32 %r5, %r5, 63; mad.lo.u32 %r5, %r5, 16, %r4;";
    let mut labels = Vec::new();
    for (number, (statement, choices)) in statements.iter().enumerate() {
        let mut choices = Choices(choices.iter().cycle());
        let text = match *statement {
            Statement::Form(form) if form.contains("%r7") => {
                choices.fill(&format!("activemask.b32 %r7; {form}"))
            }
            Statement::Form(form) => choices.fill(form),
            Statement::Skip(count) => {
                labels.push(((number + count).min(statements.len() - 1), number));
                choices.fill(&format!("@P bra past{number}"))
            }
        };
        writeln!(
            body,
            "\n.loc 1 {} 1\n{{ .reg .b32 %x; .reg .pred %y; .reg .b64 %z; {text}; }}",
            number + 1
        )
        .unwrap();
        for (_, label) in labels.iter().filter(|(end, _)| *end == number) {
            write!(body, "past{label}: ").unwrap();
        }
    }
    body += "\n.loc 1 999 1\nmad.wide.u32 %d0, %t, 256, %a;";
    let mut offset = 0;
    for (letter, ty, count) in REGISTERS {
        for register in (0..count).map(|number| format!("%{}{number}", register_name(letter))) {
            let guard = if letter == 'P' {
                format!("@{register} st.global.u32 [%d0+{offset}], 1;")
            } else {
                format!("st.global.{ty} [%d0+{offset}], {register};")
            };
            (body, offset) = (body + &guard, offset + 8);
        }
    }
    kernel(".shared .align 16 .b8 tile[2048];", &body)
}

fn outcome(ptx: &str, is_plain: bool) -> (Vec<u32>, Vec<String>) {
    let mut bench = Bench::new(1, THREADS, 64 * u64::from(THREADS));
    bench.is_plain = is_plain;
    bench.run(ptx);
    assert!(
        bench.findings().iter().all(|(kind, _)| *kind != Kind::Unchecked),
        "{:?}",
        bench.faults()
    );
    let mut faults = Vec::from_iter(bench.faults().iter().map(|fault| format!("{fault:?}")));
    faults.sort();
    (bench.words(0), faults)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Config::default() })]

    #[test]
    fn shortcuts_change_no_result_and_no_fault(
        start in prop::collection::vec(choices().no_shrink(), REGISTERS[0].2),
        statements in prop::collection::vec(statement(), 1..80),
    ) {
        let ptx = to_ptx(&start, &statements);
        let (quick, plain) = (outcome(&ptx, false), outcome(&ptx, true));
        prop_assert_eq!(quick.1, plain.1, "{}", ptx);
        let differing = quick.0.iter().zip(&plain.0).position(|(quick, plain)| quick != plain);
        prop_assert_eq!(differing, None, "{}", ptx);
    }
}

/// A long run of reads with no barrier is thinned out. `first_reader` reads word 0 once, before that;
/// thread 0 reads it all along from the same line, and then stores to it.
fn races_after_many_reads(first_reader: u32, fence: &str) -> Vec<(Kind, u32)> {
    let body = format!(
        "mov.u32 %r4, tile; mad.lo.u32 %r5, %t, 4, %r4; st.shared.u32 [%r5], %t; bar.sync 0; {fence}
        setp.eq.u32 %p0, %t, {first_reader}; selp.b32 %r6, %r4, %r5, %p0; mov.u32 %r1, 0;
        setp.ge.u32 %p2, %t, 32; selp.b32 %r3, 15000, 40000, %p2;
        again:
        .loc 1 1 1
        ld.shared.u32 %r2, [%r6]; mov.u32 %r6, %r5; add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, %r3; @%p1 bra again;
        .loc 1 2 1
        setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [%r4], %r1;"
    );
    let bench = Bench::new(1, 64, 64);
    bench.run(&kernel(".shared .align 4 .b8 tile[256];", &body));
    bench.findings()
}

#[test]
fn a_read_is_remembered_through_many_more() {
    for fence in ["", "membar.cta;"] {
        assert_eq!(races_after_many_reads(0, fence), []);
        for reader in [7, 40] {
            let findings = races_after_many_reads(reader, fence);
            assert_eq!(findings, [(Kind::DataRace, 2)], "thread {reader}, {fence}");
        }
    }
}

#[test]
fn a_thinned_log_keeps_the_last_ticket() {
    let findings = |ticket: u32| {
        let body = format!(
            "setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [count], 0; bar.sync 0; mov.u32 %r2, 0;
            again:
            .loc 1 1 1
            atom.shared.add.u32 %r1, [count], 1; add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 16385; @%p1 bra again;
            .loc 1 2 1
            setp.eq.u32 %p0, %r1, {ticket}; @%p0 st.shared.u32 [count], 0;"
        );
        let bench = Bench::new(1, 4, 4);
        bench.run(&kernel(".shared .align 4 .b8 count[4];", &body));
        bench.findings()
    };
    assert_eq!(findings(4 * 16385 - 1), []);
    assert_eq!(findings(4 * 16385 - 2), [(Kind::DataRace, 1)]);
}

/// Each thread stores to its own word from 40 lines, with a barrier after every `period`. Then it reads
/// its neighbour's, which races with the stores since the last barrier and with no others.
#[test]
fn a_threads_own_word_keeps_the_time_of_each_store() {
    for (period, stride) in [(3, 4), (7, 4), (7, 12), (19, 4), (19, 12), (41, 12)] {
        let mut body = format!("mad.wide.u32 %d1, %t, {stride}, %a;\n");
        for line in 1..=40 {
            let barrier = if line % period == 0 { "bar.sync 0;" } else { "" };
            writeln!(body, ".loc 1 {line} 1\nst.global.u32 [%d1], %t; {barrier}").unwrap();
        }
        writeln!(body, ".loc 1 99 1\nld.global.u32 %r1, [%d1+{stride}];").unwrap();
        let bench = Bench::new(1, 32, 128);
        bench.run(&kernel("", &body));
        let lines = Vec::from_iter(bench.findings().into_iter().map(|(_, line)| line));
        // One access is found to race with at most 16 other lines.
        let first = (40 / period * period + 1).max(25);
        assert_eq!(lines, Vec::from_iter(first..=40), "period {period}, stride {stride}");
    }
}

#[test]
fn logged_atomics_still_order_the_last_to_take_a_ticket() {
    let findings = |ticket: u32| {
        let body = format!(
            "setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [count], 0; bar.sync 0;
            .loc 1 1 1
            atom.shared.add.u32 %r1, [count], 1; setp.eq.u32 %p0, %r1, {ticket};
            .loc 1 2 1
            @%p0 st.shared.u32 [count], 0;"
        );
        let bench = Bench::new(1, 96, 96);
        bench.run(&kernel(".shared .align 4 .b8 count[4];", &body));
        Vec::from_iter(bench.findings().into_iter().map(|(kind, _)| kind))
    };
    assert_eq!(findings(95), []);
    assert!(findings(40).contains(&Kind::DataRace));
}
