//! Keeps generated code on the lines of the Rust that it came from.
//!
//! CubeCL writes one `#line` for a Rust statement and then many lines of C++, which the compiler
//! would number onwards from it.

/// The source with its `#line` repeated before each statement, if it was generated in that way.
pub fn pin_lines(source: &str) -> Option<String> {
    if !overruns_a_directive(source) {
        return None;
    }
    let (mut pinned, mut current) = (String::new(), None);
    for line in source.lines() {
        current = rust_line(line).map(|_| line).or(current);
        pinned.extend([line, "\n"]);
        if let Some(directive) = current.filter(|_| line.trim_end().ends_with([';', '{', '}'])) {
            pinned.extend([directive, "\n"]);
        }
    }
    Some(pinned)
}

/// Whether the text under one directive runs well past the next one's line in the same file. Text
/// that really stands in that file cannot.
fn overruns_a_directive(source: &str) -> bool {
    let lines = source.lines().enumerate();
    let directives: Vec<_> = lines.filter_map(|(at, line)| Some((at, rust_line(line)?))).collect();
    directives.array_windows().any(|&[(at, (line, file)), (next_at, (next_line, next_file))]| {
        file == next_file && next_line > line && next_line - line + 2 < next_at - at
    })
}

/// The line and quoted file of a `#line` that names a Rust file.
fn rust_line(line: &str) -> Option<(usize, &str)> {
    let (number, file) = line.trim().strip_prefix("#line ")?.split_once(' ')?;
    file.ends_with(".rs\"").then_some((number.parse().ok()?, file))
}

#[cfg(test)]
mod tests {
    use super::pin_lines;

    #[test]
    fn only_text_that_cannot_stand_in_its_file_is_pinned() {
        let source = |next: u32| format!("#line 7 \"k.rs\"\na;\nb;\nc;\n#line {next} \"k.rs\"\n");
        assert_eq!(pin_lines(&source(10)), None);
        assert!(pin_lines(&source(8)).unwrap().contains("b;\n#line 7 \"k.rs\"\nc;"));
    }
}
