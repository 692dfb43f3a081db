use super::*;

const KERNEL: &str = "extern \"C\" __global__ void fill(int* out) {
    int i = threadIdx.x;
    out[i] = 1;
}
";

/// Where the line of `compiled` that stores to `out` is written.
fn store_in(files: &[(&str, &str)], compiled: &str, callers: &[(&str, u32)]) -> Option<String> {
    let documents = files.iter().flat_map(|(file, text)| Document::read(file, text));
    let lines: Vec<&str> = compiled.lines().collect();
    let position = lines
        .iter()
        .zip(1..)
        .find_map(|(text, line)| Some((line, text.find("out[i]")? as u32 + 1)));
    let tracer = Tracer::index(documents.collect());
    let (file, (line, column)) = tracer.trace(&lines, position.unwrap(), callers)?;
    Some(format!("{file}:{line}:{column}"))
}

fn assert_traced(file: &str, text: &str, compiled: &str, expected: &str) {
    assert_eq!(store_in(&[(file, text)], compiled, &[]).as_deref(), Some(expected));
}

#[test]
fn a_file_is_found_after_a_long_prelude_and_with_other_line_ends() {
    let prelude = "#define SOMETHING_LONG 12345678\n".repeat(100);
    assert_traced("k.cu", KERNEL, &format!("{prelude}{KERNEL}"), "k.cu:3:5");
    assert_traced("k.cu", &KERNEL.replace('\n', "\r\n"), KERNEL, "k.cu:3:5");
    assert_traced("k.cu", KERNEL, &KERNEL.replace('\n', "\r\n"), "k.cu:3:5");
}

#[test]
fn a_raw_literal_is_found_past_things_that_look_like_quotes() {
    let rust = format!(
        "// \"\nfn f<'a>() {{ '\"'; '\\''; /* /* \" */ */ }}\nconst K: &str = r#\"{KERNEL}\"#;"
    );
    assert_traced("a.rs", &rust, KERNEL, "a.rs:5:5");
}

#[test]
fn escapes_and_continued_lines_are_followed() {
    let one_line = format!("const K: &str = {KERNEL:?};");
    let column = one_line.find("out[i]").unwrap() + 1;
    assert_traced("a.rs", &one_line, KERNEL, &format!("a.rs:1:{column}"));

    let continued = "\"__global__ void fill(int* out) { \\\n  int i = 0; \\\r\n  out[i] = 1; }\"";
    let compiled = "__global__ void fill(int* out) { int i = 0; out[i] = 1; }";
    assert_traced("a.rs", continued, compiled, "a.rs:3:3");
}

#[test]
fn joined_literals_are_found() {
    let list = |lines: Vec<&str>| {
        format!(
            "concat!(\n{})",
            lines.iter().map(|line| format!("{line:?},\n")).collect::<String>()
        )
    };
    assert_traced("a.rs", &list(KERNEL.split_inclusive('\n').collect()), KERNEL, "a.rs:4:6");
    assert_traced("a.rs", &list(KERNEL.lines().collect()), KERNEL, "a.rs:4:6");
    assert_traced("a.rs", &list(KERNEL.lines().collect()), &KERNEL.replace('\n', ""), "a.rs:4:6");
}

#[test]
fn a_template_is_found_though_its_line_was_filled_in() {
    let template = KERNEL.replace('{', "{{").replace('}', "}}").replace("= 1", "= {value}");
    assert_traced("a.rs", &format!("format!(r#\"{template}\"#)"), KERNEL, "a.rs:3:5");
}

#[test]
fn the_exact_twin_wins_over_the_fixed_one() {
    let fixed = KERNEL.replace("out[i]", "if (i) out[i]");
    let found = store_in(&[("a.cu", &fixed), ("b.cu", KERNEL), ("c.cu", &fixed)], KERNEL, &[]);
    assert_eq!(found.as_deref(), Some("b.cu:3:5"));
}

#[test]
fn of_two_copies_the_one_before_the_caller_wins() {
    let rust = format!("r#\"{KERNEL}\"#;\nlaunch();\n").repeat(2);
    for (caller, expected) in [(6, "a.rs:3:5"), (12, "a.rs:9:5")] {
        let found = store_in(&[("a.rs", &rust)], KERNEL, &[("a.rs", caller)]);
        assert_eq!(found.as_deref(), Some(expected));
    }
}

#[test]
fn generated_code_is_not_traced_to_a_line_that_it_happens_to_share() {
    let generated = "__global__ void elementwise_7(float* out, const float* lhs, unsigned* info) {
    const unsigned rank = info[0] + info[1] * info[2];
    int i = threadIdx.x;
    out[i] = 1;
    for (unsigned axis = 0; axis < rank; ++axis) { prefetch(lhs + info[axis]); }
}";
    assert_eq!(store_in(&[("k.cu", KERNEL)], generated, &[]), None);
}

#[test]
fn a_template_wins_over_a_kernel_that_differs_in_a_number() {
    let template = KERNEL
        .replace('{', "{{")
        .replace('}', "}}")
        .replace("int*", "{ty}*")
        .replace("= 1", "= {value}");
    let (rust, compiled) =
        (format!("r#\"{KERNEL}\"#;\nformat!(r#\"{template}\"#);"), KERNEL.replace("= 1", "= 5"));
    assert_traced("a.rs", &rust, &compiled, "a.rs:8:5");
    assert_eq!(store_in(&[("k.cu", KERNEL)], &compiled, &[]), None);
}

#[test]
fn of_two_equal_literals_the_callers_own_wins() {
    let rust = format!("run(r#\"{KERNEL}\"#);\n").repeat(2);
    assert_eq!(store_in(&[("a.rs", &rust)], KERNEL, &[("a.rs", 6)]).as_deref(), Some("a.rs:8:5"));
}

#[test]
fn a_line_with_the_same_signs_in_another_order_is_another_kernels() {
    let written = KERNEL.replace("out[i] = 1", "out[i][OFFSET] = 1");
    let compiled = KERNEL.replace("out[i] = 1", "out[i][1] = 13");
    assert_eq!(store_in(&[("k.cu", &written)], &compiled, &[]), None);
    let shifted = KERNEL.replace("out[i] = 1", "out[i][i + 1] = 1");
    let written = KERNEL.replace("out[i] = 1", "out[i][i] = value");
    assert_eq!(store_in(&[("k.cu", &written)], &shifted, &[]), None);
}

#[test]
fn the_column_finds_the_line_of_a_continued_literal() {
    let rust =
        format!("const K: &str = \"{}\";", KERNEL.replace('"', "\\\"").replace('\n', " \\\n"));
    let compiled = KERNEL.replace("\n    ", " ").replace('\n', " ");
    assert_traced("a.rs", &rust, &compiled, "a.rs:3:5");
}
