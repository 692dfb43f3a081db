//! Keeps the start and the end of what a process prints.

use std::collections::VecDeque;

const HEAD_BYTES: usize = 256 << 10;
const TAIL_BYTES: usize = 768 << 10;

#[derive(Default)]
pub struct Capture {
    is_capped: bool,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Capture {
    pub fn new(is_capped: bool) -> Self {
        Self { is_capped, ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let room = if self.is_capped { HEAD_BYTES - self.head.len() } else { usize::MAX };
        let (head, tail) = bytes.split_at(bytes.len().min(room));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    pub fn into_text(mut self) -> String {
        if self.dropped > 0 {
            self.head.extend(format!("\n[{} bytes of output left out]\n", self.dropped).as_bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).replace("\r\n", "\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_middle_of_a_flood_is_left_out() {
        let mut capture = Capture::new(true);
        capture.push(b"first");
        capture.push(&vec![b'.'; HEAD_BYTES + TAIL_BYTES]);
        capture.push(b"last");
        let text = capture.into_text();
        assert!(text.starts_with("first") && text.ends_with("last"));
        assert!(text.contains("[9 bytes of output left out]"));
    }
}
