//! Generates cuBLASLt's calls.

use crate::bench::bytes_of;
use crate::blas::{factor_of, number_of};
use crate::dice::Dice;

/// The types of `A`, `B`, `C` and `D`, and the compute type.
type Types = ([&'static str; 4], u32);

const PLAIN: [Types; 9] = [
    (["f32"; 4], 68),
    (["f32"; 4], 77),
    (["f16"; 4], 68),
    (["f16"; 4], 64),
    (["bf16"; 4], 68),
    (["f16", "f16", "f32", "f32"], 68),
    (["bf16", "bf16", "f32", "f32"], 68),
    (["f64"; 4], 70),
    (["i8", "i8", "i32", "i32"], 72),
];

pub fn matmul(dice: &mut Dice) -> String {
    let types = dice.pick(&PLAIN);
    product(dice, types, true)
}

pub fn matmul_of_fp8(dice: &mut Dice) -> String {
    let (a, b) =
        dice.mostly(&[("e4m3", "e4m3"), ("e4m3", "e5m2"), ("e5m2", "e4m3")], &[("e5m2", "e5m2")]);
    let c = dice.pick(&["bf16", "f16", "f32"]);
    let (d, is_odd) = (dice.pick(&[c, c, c, "e4m3", "e4m3", "e5m2"]), dice.one_in(2));
    product(dice, ([a, b, c, d], 68), is_odd)
}

pub fn matmul_types(dice: &mut Dice) -> String {
    let all = ["f16", "bf16", "f32", "f64", "i8", "i32", "e4m3"];
    let ([a, b, c, d], compute) = dice.pick(&PLAIN);
    let other = dice.pick(&all);
    let types = match dice.below(5) {
        0 => (dice.pick(&[[a, other, c, d], [a, b, other, d], [a, b, c, other]]), compute),
        1 => ([a, b, other, other], compute),
        2 => ([other, other, c, d], compute),
        _ => ([a, b, c, d], dice.pick(&[0, 64, 65, 68, 69, 70, 71, 72, 73, 74, 75, 77])),
    };
    let ([a, b, c, d], compute) = types;
    // With TF32, cuBLASLt would write f32 into a result of any type.
    let is_undefined = compute == 77 && [a, b] == ["f32"; 2] && c == d && d != a;
    product(dice, ([a, b, c, d], if is_undefined { 68 } else { compute }), false)
}

/// `is_odd` lets sizes, layouts and addresses come near their limits.
fn product(dice: &mut Dice, (elements, compute): Types, is_odd: bool) -> String {
    let is_narrow = bytes_of(elements[0]) == 1;
    let vary = |dice: &mut Dice, usual: &[i64], odd: &[i64]| {
        if is_odd { dice.mostly(usual, odd) } else { usual[0] }
    };
    let sizes: &[i64] = if is_narrow { &[16, 32] } else { &[16, 8, 3, 1, 17] };
    let [m, n, k] = [(); 3].map(|()| vary(dice, sizes, &[0, 1, 4, 8, 5]));
    // The status for a result with no columns depends on the kernel that could not be launched.
    let n = n.max(1);
    let [op_a, op_b] = [1, 0].map(|usual| {
        if is_narrow { vary(dice, &[usual], &[1 - usual]) } else { vary(dice, &[0, 1], &[2]) }
    });
    let (count, order) = (vary(dice, &[1, 1, 2], &[3]), vary(dice, &[0], &[1]));
    let factor = dice.mostly(&[factor_of(compute); 2], &[factor_of(compute), "f32", "f16"]);
    let mut steps = Vec::new();
    let shapes = [
        if op_a == 0 { [m, k] } else { [k, m] },
        if op_b == 0 { [k, n] } else { [n, k] },
        [m, n],
        [m, n],
    ];
    let is_in_place = elements[2] == elements[3] && dice.one_in(2);
    for ((buffer, element), [rows, columns]) in ["a", "b", "c", "d"]
        .into_iter()
        .zip(elements)
        .zip(shapes)
        .take(4 - usize::from(is_in_place))
    {
        let (layout, least) = (buffer.to_uppercase(), if order == 0 { rows } else { columns });
        let (leading, rows) = (
            vary(dice, &[least], &[least - 1, least + 1, 32, 32, 36]),
            vary(dice, &[rows], &[rows, rows, rows, rows - 1]).max(0),
        );
        steps.push(format!("fill {buffer} {element}; cublasLtMatrixLayoutCreate &{layout} {} {rows} {columns} {leading}", number_of(element)));
        let stride = vary(dice, &[1200], &[1201, 1204, if buffer < "c" { 0 } else { 1216 }]);
        let own = [
            (1, order, 4, order != 0),
            (5, vary(dice, &[count], &[count, 1]), 4, count > 1),
            (6, stride, 8, count > 1),
        ];
        for (attribute, value, bytes, _) in own.into_iter().filter(|it| it.3) {
            steps.push(format!(
                "cublasLtMatrixLayoutSetAttribute {layout} {attribute} [{value}] {bytes}"
            ));
        }
    }
    steps.push(format!("cublasLtMatmulDescCreate &op {compute} {}", number_of(factor)));
    let mut set = |attribute: u32, value: &str, bytes: u32| {
        steps.push(format!("cublasLtMatmulDescSetAttribute op {attribute} [{value}] {bytes}"))
    };
    for (attribute, op) in [(3, op_a), (4, op_b)].into_iter().filter(|it| it.1 != 0) {
        set(attribute, &op.to_string(), 4);
    }
    let epilogue = dice.pick(&[1, 1, 1, 1, 2, 4, 4, 6, 32, 36]);
    let is_fp8 = elements[0].starts_with('e');
    let mut bias = match elements {
        [_, _, "f32", _] if is_fp8 => "bf16",
        [_, _, c, _] => c,
    };
    if epilogue != 1 {
        set(7, &epilogue.to_string(), 4);
    }
    if epilogue & 4 != 0 {
        set(8, "e", 8);
        if dice.one_in(6) {
            bias = dice.pick(&["f32", "f16", "bf16"]);
            set(26, &number_of(bias).to_string(), 4);
        }
        if count > 1 && dice.one_in(2) {
            set(10, "32", 8);
        }
    }
    let mut extra = "";
    for (attribute, value) in [
        (17, "device.two.f32"),
        (18, "device.half.f32"),
        (19, "device.two.f32"),
        (20, "device.half.f32"),
        (21, "e+32768"),
    ] {
        if dice.one_in(if !is_fp8 {
            60
        } else if attribute < 19 {
            2
        } else {
            5
        }) {
            set(attribute, value, 8);
            extra = if attribute == 21 { "; near e+32768 f32 0" } else { "" };
        }
    }
    let place = if dice.one_in(8) { "device." } else { "" };
    if !place.is_empty() {
        set(2, "1", 4);
    }
    let (alpha, beta) = (dice.pick(&["one", "two"]), dice.pick(&["zero", "one"]));
    let [a, b, c] = [0, 1, 2].map(|index| {
        format!(
            "{}+{}",
            ["a", "b", "c"][index],
            vary(dice, &[0], &[0, 1, 4, 16]) * bytes_of(elements[index]) as i64
        )
    });
    let (d, layout) = if is_in_place { (&c[..], "C") } else { ("d", "D") };
    let workspace = dice.pick(&[4 << 20, 4 << 20, 0]);
    let result = if epilogue & 32 == 0 {
        format!("digest {} {}", &d[..1], elements[3])
    } else {
        format!("near {d} {} 0,1,2,3", elements[3])
    };
    format!(
        "{}; fill e {bias}; put e+32768 f32 1 0; cublasLtMatmulPreferenceCreate &wish; cublasLtMatmulPreferenceSetAttribute wish 1 [{workspace}] 8; \
        cublasLtMatmulAlgoGetHeuristic lt op A B C {layout} wish 1 host ?; \
        cublasLtMatmul lt op {place}{alpha}.{factor} {a} A {b} B {place}{beta}.{factor} {c} C {d} {layout} 0 work {workspace} 0; {result}{extra}",
        steps.join("; ")
    )
}

/// Each attribute in each size, and one product with each argument spoilt in turn.
pub fn descriptors() -> Vec<String> {
    let mut cases = Vec::new();
    for (kind, arguments, attributes) in [
        ("MatrixLayout", " 0 4 5 6", 10),
        ("MatmulDesc", " 68 0", 40),
        ("MatmulPreference", "", 14),
    ] {
        for attribute in 0..attributes {
            let get = format!("cublasLt{kind}GetAttribute it {attribute}");
            let sets = [1, 4, 8]
                .map(|bytes| {
                    format!(
                        "cublasLt{kind}SetAttribute it {attribute} [1] {bytes}; {get} ? {bytes} ?"
                    )
                })
                .join("; ");
            cases.push(format!("cublasLt{kind}Create &it{arguments}; {get} 0 0 ?; {get} ? 1 0; {get} ? 4 0; {get} ? 8 0; {sets}; cublasLt{kind}SetAttribute it {attribute} [77] 4; cublasLt{kind}Destroy it"));
        }
        cases.push(format!("cublasLt{kind}Destroy 0; cublasLt{kind}SetAttribute 0 1 [1] 4"));
    }
    cases.extend(
        [
            "MatrixLayoutCreate &it 99 4 4 4",
            "MatrixLayoutCreate &it 0 4 4 -1",
            "MatmulDescCreate &it 99 0",
            "MatmulDescCreate &it 68 99",
        ]
        .map(|call| format!("cublasLt{call}")),
    );
    let ready = "fill a f32; fill c f32; cublasLtMatrixLayoutCreate &A 0 16 16 16; cublasLtMatmulDescCreate &op 68 0; cublasLtMatmulPreferenceCreate &wish; cublasLtMatmulAlgoGetHeuristic lt op A A A A wish 1 host ?";
    let product = "cublasLtMatmul lt op one.f32 a A a A zero.f32 c A c A host work 4096 0";
    for (from, to) in [
        ("host", "host"),
        ("work 4096", "0 0"),
        ("work 4096", "0 4096"),
        ("work", "work+16"),
        ("work", "work+4"),
        ("c A c A", "0 A c A"),
        ("c A c A", "0 0 c A"),
        ("zero.f32 c", "one.f32 0"),
        ("c A host", "0 A host"),
        ("one.f32 a A", "one.f32 0 A"),
        ("one.f32 a A", "one.f32 a 0"),
        ("lt op", "0 op"),
        ("lt op", "h op"),
        ("host", "[0,0,0,0,0,0,0,0]"),
        ("cublasLtMatmul ", "cublasLtMatmulDescSetAttribute op 7 [4] 4; cublasLtMatmul "),
        ("cublasLtMatmul ", "cublasLtMatmulDescSetAttribute op 7 [77] 4; cublasLtMatmul "),
        ("cublasLtMatmul ", "cublasLtMatmulDescSetAttribute op 5 [1] 4; cublasLtMatmul "),
        ("cublasLtMatmul ", "cublasLtMatmulDescSetAttribute op 3 [7] 4; cublasLtMatmul "),
        ("cublasLtMatmul ", "cublasLtMatrixLayoutSetAttribute A 5 [0] 4; cublasLtMatmul "),
        (
            "cublasLtMatmul ",
            "cublasLtMatmulAlgoGetHeuristic lt op A A A A wish 0 host ?; cublasLtMatmulAlgoGetHeuristic lt op A A A A 0 1 host ?; cublasLtMatmul ",
        ),
    ] {
        cases.push(format!("{ready}; {}; digest c f32", product.replacen(from, to, 1)));
    }
    cases
}

/// A product of 16 by 16 matrices with a bias, in which `spoilt` takes the place of `sound`.
fn with_bias(element: &str, sound: &str, spoilt: &str) -> String {
    let number = number_of(element);
    format!(
        "cuMemAlloc_v2 &unwritten 1024; cuMemAlloc_v2 &freed 1024; cuMemFree_v2 freed; \
        cublasLtMatrixLayoutCreate &A {number} 16 16 16; cublasLtMatmulDescCreate &op 68 0; \
        cublasLtMatmulDescSetAttribute op 7 [4] 4; cublasLtMatmulDescSetAttribute op 8 [e] 8; \
        cublasLtMatmulPreferenceCreate &wish; cublasLtMatmulAlgoGetHeuristic lt op A A A A wish 1 host ?; \
        cublasLtMatmul lt op one.f32 a A b A one.f32 c A d A host work 1024 0"
    )
    .replace(sound, spoilt)
}

/// Each with the kind of its one fault, if it has one.
pub fn buffers() -> Vec<(String, Option<&'static str>)> {
    let promise = "&wish; cublasLtMatmulPreferenceSetAttribute wish 6 [2] 4;";
    vec![
        (with_bias("f32", "[e]", "[e+4194240]"), None),
        (with_bias("f32", "[e]", "[e+4194244]"), Some("out-of-bounds")),
        (with_bias("f32", "[e]", "[unwritten]"), Some("uninitialized-read")),
        (with_bias("f32", " d A", " unwritten+4 A"), Some("out-of-bounds")),
        (with_bias("f32", "one.f32 c", "one.f32 unwritten"), Some("uninitialized-read")),
        (with_bias("f32", "one.f32 c", "zero.f32 unwritten"), None),
        (with_bias("f32", "work 1024", "freed 1024"), Some("use-after-free")),
        (with_bias("f32", " b A", " b+4 A"), None),
        (with_bias("f16", " b A", " b+2 A"), Some("api-error")),
        (with_bias("f16", " b A", " b+2 A").replace("&wish;", promise), None),
    ]
}
