//! Generates cuBLAS's calls.

use crate::bench::bytes_of;
use crate::dice::Dice;

pub const ELEMENTS: [&str; 6] = ["f16", "bf16", "f32", "f64", "i8", "i32"];

/// Its `cudaDataType`.
pub fn number_of(element: &str) -> u32 {
    let numbers = [
        ("f32", 0),
        ("f64", 1),
        ("f16", 2),
        ("i8", 3),
        ("i32", 10),
        ("bf16", 14),
        ("e4m3", 28),
        ("e5m2", 29),
    ];
    numbers.iter().find(|(name, _)| *name == element).unwrap().1
}

/// The type of `alpha` under a `cublasComputeType_t`, or the data type that older code passes for one.
pub fn factor_of(compute: u32) -> &'static str {
    match compute {
        2 | 64 | 65 => "f16",
        1 | 70 | 71 => "f64",
        10 | 72 | 73 => "i32",
        _ => "f32",
    }
}

fn real(dice: &mut Dice) -> (char, &'static str) {
    dice.pick(&[('S', "f32"), ('D', "f64")])
}

fn size(dice: &mut Dice) -> i64 {
    dice.mostly(&[1, 2, 3, 4, 5, 8, 16, 17], &[0, 0, -1])
}

fn step(dice: &mut Dice) -> i64 {
    dice.mostly(&[1, 1, 2, 3, -1, -2], &[0])
}

fn operation(dice: &mut Dice) -> u32 {
    dice.mostly(&[0, 1], &[2, 2, 2, 3])
}

fn leading(dice: &mut Dice, rows: i64) -> i64 {
    dice.mostly(&[rows, rows, rows + 1, 20], &[rows - 1, 0, 1, -1])
}

/// The steps that set the handle's modes, and the two factors as those modes want them.
fn modes(dice: &mut Dice, factor: &str) -> (String, [String; 2]) {
    let is_on_device = dice.one_in(4);
    let steps = [
        ("cublasSetPointerMode_v2 h 1; ", is_on_device),
        ("cublasSetStream_v2 h s; ", dice.one_in(8)),
    ];
    let place = if is_on_device { "device." } else { "" };
    let factors =
        [dice.mostly(&["one", "two", "half"], &["zero"]), dice.pick(&["zero", "one", "two"])];
    (
        steps.iter().filter(|it| it.1).map(|it| it.0).collect(),
        factors.map(|name| format!("{place}{name}.{factor}")),
    )
}

/// An address in the buffer, a whole number of elements from its start.
fn start(dice: &mut Dice, buffer: &str, element: &str) -> String {
    match dice.mostly(&[0], &[1, 2, 4]) * bytes_of(element) {
        0 => buffer.into(),
        offset => format!("{buffer}+{offset}"),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Batch {
    None,
    Strided,
    Listed,
}

impl Batch {
    fn name(self) -> &'static str {
        ["", "StridedBatched", "Batched"][self as usize]
    }

    /// Never negative, since cuBLAS then launches a kernel that overwrites memory at random.
    fn count(self, dice: &mut Dice) -> String {
        if self == Self::None {
            String::new()
        } else {
            format!(" {}", dice.mostly(&[1, 2, 3], &[0]))
        }
    }

    /// An operand's arguments: its address, `between`, and its stride.
    fn operand(self, dice: &mut Dice, buffer: &str, element: &str, between: String) -> String {
        let strides: &[i64] =
            if buffer == "c" { &[400, 400, 401, 402] } else { &[400, 400, 0, 4, 1] };
        match self {
            Self::None => format!("{} {between}", start(dice, buffer, element)),
            Self::Listed => format!("{buffer}s {between}"),
            Self::Strided if dice.one_in(16) => format!("{buffer}+8192 {between} -400"),
            Self::Strided => {
                format!("{} {between} {}", start(dice, buffer, element), dice.pick(strides))
            }
        }
    }
}

fn product(
    dice: &mut Dice,
    name: &str,
    batch: Batch,
    [ab, c, factor]: [&str; 3],
    tail: Option<&str>,
) -> String {
    let (modes, [alpha, beta]) = modes(dice, factor);
    let ([m, n, k], [op_a, op_b]) =
        ([(); 3].map(|()| size(dice)), [(); 2].map(|()| operation(dice)));
    let rows = [if op_a == 0 { m } else { k }, if op_b == 0 { k } else { n }, m];
    let [left, right, sum] = [("a", ab, rows[0]), ("b", ab, rows[1]), ("c", c, rows[2])].map(
        |(buffer, element, rows)| {
            let leading = if ab == "i8" && !dice.one_in(4) { 20 } else { leading(dice, rows) };
            let data_type = tail.map_or(String::new(), |_| format!("{} ", number_of(element)));
            batch.operand(dice, buffer, element, format!("{data_type}{leading}"))
        },
    );
    let (count, tail) = (batch.count(dice), tail.unwrap_or_default());
    format!(
        "fill a {ab}; fill b {ab}; fill c {c}; {modes}cublas{name} h {op_a} {op_b} {m} {n} {k} {alpha} {left} {right} {beta} {sum}{count}{tail}; digest c {c}"
    )
}

fn batch(dice: &mut Dice) -> Batch {
    dice.pick(&[Batch::None, Batch::Strided, Batch::Listed])
}

pub fn gemm(dice: &mut Dice) -> String {
    let ((letter, element), batch) =
        (dice.pick(&[('S', "f32"), ('D', "f64"), ('H', "f16")]), batch(dice));
    let suffix = if batch == Batch::None && letter != 'H' { "_v2" } else { batch.name() };
    product(dice, &format!("{letter}gemm{suffix}"), batch, [element; 3], None)
}

fn typed_product(dice: &mut Dice, (ab, c, compute): (&str, &str, u32)) -> String {
    let (batch, algorithm) =
        (batch(dice), dice.mostly(&[-1, 99], &[-2, 0, 23, 24, 98, 100, 115, 116, 999]));
    let name = format!("Gemm{}Ex", batch.name());
    product(
        dice,
        &name,
        batch,
        [ab, c, factor_of(compute)],
        Some(&format!(" {compute} {algorithm}")),
    )
}

pub fn gemm_ex(dice: &mut Dice) -> String {
    let types = dice.pick(&[
        ("f16", "f16", 64),
        ("f16", "f16", 68),
        ("f16", "f32", 68),
        ("bf16", "bf16", 68),
        ("bf16", "f32", 68),
        ("f32", "f32", 77),
        ("f64", "f64", 70),
    ]);
    match types {
        (ab, c, 68) if dice.one_in(4) => {
            product(dice, "SgemmEx", Batch::None, [ab, c, "f32"], Some(""))
        }
        _ => typed_product(dice, types),
    }
}

pub fn gemm_of_bytes(dice: &mut Dice) -> String {
    let types =
        dice.pick(&[("i8", "i32", 72), ("i8", "i32", 72), ("i8", "i32", 73), ("i8", "f32", 68)]);
    typed_product(dice, types)
}

pub fn gemm_types(dice: &mut Dice) -> String {
    let (ab, other) = (dice.pick(&ELEMENTS), dice.pick(&ELEMENTS));
    let (b, c) = (dice.mostly(&[ab], &[other]), dice.pick(&[ab, ab, "f32", other]));
    let compute = dice
        .pick(&[0, 1, 2, 3, 10, 14, 64, 65, 66, 68, 69, 70, 71, 72, 73, 74, 75, 77, 78, 79, 80]);
    let (one, [x, y, z]) = (format!("one.{}", factor_of(compute)), [ab, b, c].map(number_of));
    let m = dice.mostly(&[16], &[0, -1]);
    let call = match dice.below(7) {
        0 => format!("SgemmEx h 1 0 {m} 16 16 one.f32 a {x} 16 b {y} 16 one.f32 c {z} 16"),
        1 => format!(
            "GemmBatchedEx h 1 0 {m} 16 16 {one} as {x} 16 bs {y} 16 {one} cs {z} 16 2 {compute} -1"
        ),
        2 => format!(
            "GemmStridedBatchedEx h 1 0 {m} 16 16 {one} a {x} 16 256 b {y} 16 256 {one} c {z} 16 256 2 {compute} -1"
        ),
        _ => format!("GemmEx h 1 0 {m} 16 16 {one} a {x} 16 b {y} 16 {one} c {z} 16 {compute} -1"),
    };
    format!("fill a {ab}; fill b {b}; fill c {c}; cublas{call}; digest c {c}")
}

/// Inputs whose result tells in which type the factors were rounded and added.
pub fn rounding(dice: &mut Dice) -> String {
    let [m, n, k] = [(); 3].map(|()| dice.pick(&[1, 2, 4, 7, 16, 32, 64, 128]));
    let (element, compute, mode) = dice.pick(&[
        ("f32", 68, 0),
        ("f32", 68, 3),
        ("f32", 68, 1),
        ("f32", 69, 3),
        ("f32", 74, 0),
        ("f32", 75, 0),
        ("f32", 77, 0),
        ("f32", 77, 0),
        ("f16", 64, 0),
        ("f16", 64, 0),
        ("f16", 65, 0),
        ("f16", 68, 0),
    ]);
    let (a, b, alpha) = match element {
        "f32" => (dice.pick(&[1.00048828125, 1.000732421875, 1.005859375, 131072.0]), "1", "one"),
        _ => dice.pick(&[
            (65536.0 / k as f64 / 2.0, "2", "half"),
            (1.0009765625, "1.0009765625,3", "one"),
        ]),
    };
    let (number, factor, op) = (number_of(element), factor_of(compute), dice.below(2));
    format!(
        "put a {element} {} {a}; put b {element} {} {b}; cublasSetMathMode h {mode}; \
        cublasGemmEx h {op} 0 {m} {n} {k} {alpha}.{factor} a {number} {} b {number} {k} zero.{factor} c {number} {m} {compute} -1; show c {element} 0",
        m * k,
        k * n,
        [m, k][op]
    )
}

pub fn matrix_and_vector(dice: &mut Dice) -> String {
    let (letter, element) = real(dice);
    let (modes, [alpha, beta]) = modes(dice, element);
    let ([m, n], [op_a, op_b]) = ([(); 2].map(|()| size(dice)), [(); 2].map(|()| operation(dice)));
    let ([lda, ldc], [incx, incy]) =
        ([(); 2].map(|()| leading(dice, m)), [(); 2].map(|()| step(dice)));
    let call = match dice.below(6) {
        0 => format!("ger_v2 h {m} {n} {alpha} a {incx} b {incy} c {ldc}"),
        1 => format!(
            "dgmm h {} {m} {n} {} {lda} b {incx} c {ldc}",
            dice.mostly(&[0, 1], &[2]),
            if lda == ldc { dice.pick(&["a", "c"]) } else { "a" }
        ),
        2 => {
            let [lda, ldb] = [op_a, op_b].map(|op| leading(dice, if op == 0 { m } else { n }));
            let (a, b) = dice.pick(&[("a", "b"), ("a", "b"), ("c", "b"), ("a", "c")]);
            format!("geam h {op_a} {op_b} {m} {n} {alpha} {a} {lda} {beta} {b} {ldb} c {ldc}")
        }
        _ => {
            // Several writes of one element would race, and a negative `lda` would leave the buffer.
            let (batch, incy) = (batch(dice), if incy == 0 { 1 } else { incy });
            let [a, x, y] = [("a", lda.max(0)), ("b", incx), ("c", incy)]
                .map(|(buffer, step)| batch.operand(dice, buffer, element, step.to_string()));
            let suffix = if batch == Batch::None { "_v2" } else { batch.name() };
            format!("gemv{suffix} h {op_a} {m} {n} {alpha} {a} {x} {beta} {y}{}", batch.count(dice))
        }
    };
    format!(
        "fill a {element}; fill b {element}; fill c {element}; {modes}cublas{letter}{call}; digest c {element}"
    )
}

pub fn vectors(dice: &mut Dice) -> String {
    let (letter, element) = real(dice);
    let (modes, [alpha, _]) = modes(dice, element);
    let (n, incx, incy) = (size(dice), step(dice), step(dice));
    // Several writes of one element would race.
    let [outx, outy] = [incx, incy].map(|step| if step == 0 && n > 1 { 1 } else { step });
    let result = if modes.contains("Pointer") { "d" } else { "host" };
    let reduce = |call: String, of: &str, verb: &str| {
        format!("put {result} {of} 1 9; cublas{call} {result}; {verb} {result} {of} 0")
    };
    let call = match dice.below(8) {
        0 => format!("cublas{letter}axpy_v2 h {n} {alpha} a {incx} c {outy}; digest c {element}"),
        1 => format!("cublas{letter}scal_v2 h {n} {alpha} c {incy}; digest c {element}"),
        2 => format!("cublas{letter}copy_v2 h {n} a {incx} c {outy}; digest c {element}"),
        3 => format!(
            "cublas{letter}swap_v2 h {n} a {outx} c {outy}; digest a {element}; digest c {element}"
        ),
        4 => reduce(format!("{letter}dot_v2 h {n} a {incx} c {incy}"), element, "show"),
        5 => reduce(format!("{letter}nrm2_v2 h {n} a {incx}"), element, "near"),
        6 => reduce(format!("{letter}asum_v2 h {n} a {incx}"), element, "show"),
        _ => reduce(
            format!(
                "I{}a{}_v2 h {n} a {incx}",
                letter.to_ascii_lowercase(),
                dice.pick(&["max", "min"])
            ),
            "i32",
            "show",
        ),
    };
    format!("fill a {element}; fill c {element}; {modes}{call}")
}

pub fn vector_types(dice: &mut Dice) -> String {
    let x = dice.mostly(&ELEMENTS[..4], &ELEMENTS[4..]);
    let wide = if x == "f64" { x } else { "f32" };
    let mut like = |usual| if dice.one_in(4) { dice.pick(&ELEMENTS[..4]) } else { usual };
    let [y, result, factor, execution] = [x, x, wide, wide].map(&mut like);
    let [tx, ty, tr, tf, te] = [x, y, result, factor, execution].map(number_of);
    let n = dice.mostly(&[4], &[0, -1]);
    let put = format!("put host {result} 1 9");
    let call = match dice.below(4) {
        0 => format!("cublasAxpyEx h {n} two.{factor} {tf} a {tx} 1 c {ty} 1 {te}; digest c {y}"),
        1 => format!("cublasScalEx h {n} two.{factor} {tf} a {tx} 1 {te}; digest a {x}"),
        2 => format!(
            "{put}; cublasDotEx h {n} a {tx} 1 c {ty} 1 host {tr} {te}; show host {result} 0"
        ),
        _ => format!("{put}; cublasNrm2Ex h {n} a {tx} 1 host {tr} {te}; near host {result} 0"),
    };
    format!("fill a {x}; fill c {y}; {call}")
}

pub fn copies(dice: &mut Dice) -> String {
    let (m, n, bytes) = (size(dice), size(dice), dice.mostly(&[4, 8, 1, 3], &[0, -1]));
    let (verb, from, to) = dice.pick(&[("Set", "host", "c"), ("Get", "c", "host")]);
    let (form, stream) = dice.pick(&[("", ""), ("Async", " s")]);
    let call = match dice.one_in(2) {
        true => format!(
            "Vector{form} {n} {bytes} {from} {} {to} {}",
            dice.mostly(&[1, 2], &[0, -1]),
            dice.mostly(&[1, 3], &[0, -1])
        ),
        false => format!(
            "Matrix{form} {m} {n} {bytes} {from} {} {to} {}",
            leading(dice, m),
            leading(dice, m)
        ),
    };
    format!("fill host i8; fill c i8; cublas{verb}{call}{stream}; digest {to} i8 4096")
}
