//! Shows a test's output as it comes, a line at a time, so that none of it is a command to CI.

use std::io::Write;

use gpusan_report::text::inert_in_log;

/// A longer line is broken.
const LONGEST_LINE: usize = 64 << 10;

pub struct Echo<W: Write> {
    out: W,
    unfinished: Vec<u8>,
}

impl<W: Write> Echo<W> {
    pub fn to(out: W) -> Self {
        Self { out, unfinished: Vec::new() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend(part);
            if part.ends_with(b"\n") || self.unfinished.len() >= LONGEST_LINE {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line =
            inert_in_log(String::from_utf8_lossy(&self.unfinished).trim_end_matches(['\r', '\n']));
        // In one write, so that the lines of tests that run at once stay whole.
        let _ = self.out.write_all(format!("{line}\n").as_bytes());
        self.unfinished.clear();
    }
}

impl<W: Write> Drop for Echo<W> {
    fn drop(&mut self) {
        if !self.unfinished.is_empty() {
            self.end_line();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_comes_in_pieces_is_defused_and_no_text_is_lost() {
        let mut shown = Vec::new();
        let mut echo = Echo::to(&mut shown);
        b"a\r\n::error::\xc3\xa9\nlast".chunks(1).for_each(|byte| echo.push(byte));
        drop(echo);
        assert_eq!(String::from_utf8(shown).unwrap(), "a\n\\::error::é\nlast\n");
    }
}
