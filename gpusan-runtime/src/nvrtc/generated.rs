//! Keeps generated code on the lines of the Rust that it came from.
//!
//! CubeCL writes one `#line` for a Rust expression and then many lines of C++, which the compiler
//! would number onwards from it. In a string that is written by hand, that numbering is right.

/// Part of what CubeCL puts at the head of every kernel.
const PREAMBLE: &str = "typedef unsigned int uint;\ntypedef unsigned char uint8;\n";

/// The source with its last `#line` repeated after each statement, if CubeCL wrote it.
pub fn pin_lines(source: &str) -> Option<String> {
    if !source.contains(PREAMBLE) {
        return None;
    }
    let (mut pinned, mut current) = (String::new(), None);
    // It writes some directives behind a statement, where they do not compile.
    let source = source.replace("#line ", "\n#line ");
    for line in source.lines() {
        if line.starts_with("#line ") && line.ends_with(".rs\"") {
            current = Some(line);
        }
        pinned.extend([line, "\n"]);
        if let Some(directive) =
            current.filter(|_| line.is_empty() || line.ends_with([';', '{', '}']))
        {
            pinned.extend([directive, "\n"]);
        }
    }
    current.map(|_| pinned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_generated_code_is_pinned() {
        let body = "first;#line 7 \"k.rs\"\na;\nb;\n";
        assert_eq!(pin_lines(body), None);
        assert!(
            pin_lines(&format!("{PREAMBLE}{body}")).unwrap().contains("a;\n#line 7 \"k.rs\"\nb;")
        );
    }
}
