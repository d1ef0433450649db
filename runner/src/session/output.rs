//! A target's stderr in bounded memory: its start and its end, which is where reports are.

use std::collections::VecDeque;

const HEAD: usize = 128 << 10;
const TAIL: usize = 384 << 10;

#[derive(Default)]
pub(crate) struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: usize,
}

impl Output {
    pub fn clear(&mut self) {
        self.head.clear();
        self.tail.clear();
        self.dropped = 0;
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (early, late) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend_from_slice(early);
        self.tail.extend(late);
        let excess = self.tail.len().saturating_sub(TAIL);
        self.tail.drain(..excess);
        self.dropped += excess;
    }

    pub fn text(&self) -> String {
        let gap =
            if self.dropped > 0 { format!("\n[{} bytes left out]\n", self.dropped) } else { String::new() };
        let (middle, end) = self.tail.as_slices();
        String::from_utf8(([&self.head, gap.as_bytes(), middle, end]).concat())
            .unwrap_or_else(|invalid| String::from_utf8_lossy(invalid.as_bytes()).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_both_ends() {
        let mut output = Output::default();
        output.push(b"first\n");
        (0..1000).for_each(|_| output.push(&[b'.'; 5000]));
        output.push(b"last\n");
        let text = output.text();
        assert!(text.starts_with("first\n") && text.ends_with("last\n"));
        assert!(text.len() < HEAD + TAIL + 100);
    }
}
