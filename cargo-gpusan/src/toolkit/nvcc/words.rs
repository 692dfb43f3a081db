//! The flags that nvcc takes from variables and files, split as it splits them.

use std::ffi::OsString;
use std::mem;
use std::os::unix::ffi::OsStringExt;

pub const PREPENDED_VARIABLE: &str = "NVCC_PREPEND_FLAGS";
pub const APPENDED_VARIABLE: &str = "NVCC_APPEND_FLAGS";

/// Quotes and backslashes stay, for nvcc to read as it does on its command line.
pub fn of_variable(value: &[u8]) -> Vec<OsString> {
    split(value, true)
}

/// Quotes and backslashes only hold words together.
pub fn of_file(contents: &[u8]) -> Vec<OsString> {
    split(contents, false)
}

fn split(text: &[u8], keeps_marks: bool) -> Vec<OsString> {
    let (mut words, mut word, mut is_quoted) = (Vec::new(), Vec::new(), false);
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        let mark = keeps_marks.then_some(byte);
        match byte {
            b'\\' => word.extend(mark.into_iter().chain(bytes.next())),
            b'"' => {
                is_quoted = !is_quoted;
                word.extend(mark);
            }
            _ if byte.is_ascii_whitespace() && !is_quoted => words.push(mem::take(&mut word)),
            _ => word.push(byte),
        }
    }
    words.into_iter().chain([word]).filter(|it| !it.is_empty()).map(OsString::from_vec).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn quotes_hold_a_word_together() {
        let text = b" -DA=\"x y\"\r\n-DB=a\\,b";
        assert_eq!(super::of_variable(text), ["-DA=\"x y\"", "-DB=a\\,b"]);
        assert_eq!(super::of_file(text), ["-DA=x y", "-DB=a,b"]);
    }
}
