//! Looks for a `#[test]` above the attribute, or for an attribute that puts one there.
//!
//! The compiler expands that first and leaves no trace of it in the tokens that we get, and a
//! second `#[test]` would run the test twice. So we read the source. Where that fails or is in
//! doubt the answer is no, since a test that runs twice is better than one that never runs.

pub fn has_builtin_test(attribute: proc_macro::Span) -> bool {
    let source = attribute.local_file().and_then(|file| std::fs::read_to_string(file).ok());
    source.is_some_and(|source| {
        text_before(&source, attribute.line(), attribute.column()).is_some_and(ends_with_test)
    })
}

/// The source up to the attribute that holds this place, counted from 1.
fn text_before(source: &str, line: usize, column: usize) -> Option<&str> {
    let source = source.trim_start_matches('\u{feff}');
    let line_start: usize =
        source.split_inclusive('\n').take(line.checked_sub(1)?).map(str::len).sum();
    let (offset, _) = source[line_start..].char_indices().nth(column.checked_sub(1)?)?;
    let (before, from) = source.split_at(line_start + offset);
    // Under `cfg_attr`, the place lies inside the attribute.
    if from.starts_with('#') { Some(before) } else { Some(before.rsplit_once("#[")?.0) }
}

/// Whether the run of attributes and comments at the end of `text` holds the built-in `#[test]`.
fn ends_with_test(mut text: &str) -> bool {
    loop {
        text = text.trim_end();
        let last_line = text.rsplit('\n').next().unwrap_or(text);
        if let Some(comment) = comment_length(last_line) {
            text = &text[..text.len() - comment];
            continue;
        }
        let Some((before, attribute)) = text.strip_suffix(']').and_then(|t| t.rsplit_once("#["))
        else {
            return false;
        };
        if registers_test(attribute.trim()) {
            return true;
        }
        text = before;
    }
}

/// The test-case crate gives each case a `#[test]` whether or not it has one; others look first.
fn registers_test(attribute: &str) -> bool {
    match attribute.split_once('(') {
        None => attribute == "test" || attribute.ends_with("prelude::v1::test"),
        Some((path, _)) => {
            matches!(path.trim().rsplit("::").next(), Some("test_case" | "test_matrix"))
        }
    }
}

/// The length of the `//` comment that ends a line. A `//` inside a string starts none.
fn comment_length(line: &str) -> Option<usize> {
    let mut starts = line.match_indices("//").map(|(start, _)| start);
    let start = starts.find(|&start| line[..start].matches('"').count().is_multiple_of(2))?;
    Some(line.len() - start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_test_among_other_attributes_and_comments() {
        assert!(ends_with_test("fn a() {}\n#[test]\n"));
        assert!(ends_with_test("#[test_case::test_case([1], 2 ; \"two\")]\n"));
        assert!(ends_with_test("#[test] // why\r\n/// Doc.\n#[ignore = \"http://x\"]\n    "));
        assert!(ends_with_test("#[test]\n#[should_panic(\n    expected = \"a[0]\"\n)]\n"));
    }

    #[test]
    fn is_not_misled_by_other_items_comments_or_macros() {
        assert!(!ends_with_test("#[test]\nfn a() {}\n\n"));
        assert!(!ends_with_test("// #[test]\n"));
        assert!(!ends_with_test("#[ignore] // was #[test]\n"));
        assert!(!ends_with_test("#[test_log::test]\n"));
        assert!(!ends_with_test(""));
    }

    #[test]
    fn starts_from_the_enclosing_attribute() {
        let source = "// é\n#[test] #[cfg_attr(unix, gpusan::test)]";
        assert_eq!(text_before(source, 2, 9), Some("// é\n#[test] "));
        assert_eq!(text_before(source, 2, 26), Some("// é\n#[test] "));
        assert_eq!(text_before(source, 9, 1), None);
    }
}
