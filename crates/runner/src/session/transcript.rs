//! The end of a target's stdout and stderr, in the order in which they were written.

use std::collections::VecDeque;

/// How much is kept of each stream. Most of stderr may be reports, with the program's own words before them.
const KEPT_STDOUT: usize = 64 << 10;
const KEPT_STDERR: usize = 512 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Text that a target wrote to one stream before it turned to the other.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Passage {
    pub stream: Stream,
    pub text: String,
}

#[derive(Default)]
pub(super) struct Transcript {
    passages: VecDeque<(Stream, Vec<u8>)>,
    /// How many bytes `passages` holds of each stream.
    sizes: [usize; 2],
}

impl Transcript {
    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        match self.passages.back_mut() {
            Some((last, text)) if *last == stream => text.extend_from_slice(bytes),
            _ => self.passages.push_back((stream, bytes.to_vec())),
        }
        let kept = match stream {
            Stream::Stdout => KEPT_STDOUT,
            Stream::Stderr => KEPT_STDERR,
        };
        let size = &mut self.sizes[stream as usize];
        *size += bytes.len();
        if *size > 2 * kept {
            let mut excess = std::mem::replace(size, kept) - kept;
            self.passages.retain_mut(|(own, text)| {
                if *own == stream {
                    excess -= text.drain(..excess.min(text.len())).len();
                }
                !text.is_empty()
            });
        }
    }

    pub fn passages(&self) -> Vec<Passage> {
        let secrets = cgfuzz_base::secrets::known();
        let passage = |(stream, bytes): &(Stream, Vec<u8>)| Passage {
            stream: *stream,
            text: String::from_utf8_lossy(&secrets.mask_bytes(bytes)).into_owned(),
        };
        self.passages.iter().map(passage).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_on_one_stream_is_bounded_and_leaves_the_other_alone() {
        let mut transcript = Transcript::default();
        transcript.push(Stream::Stdout, b"forgotten\n");
        transcript.push(Stream::Stderr, b"kept\n");
        (0..1000).for_each(|_| transcript.push(Stream::Stdout, &[b'.'; 5000]));
        transcript.push(Stream::Stdout, b"last\n");
        let [first, second] = &transcript.passages()[..] else {
            panic!("not two passages");
        };
        assert_eq!((first.stream, &*first.text), (Stream::Stderr, "kept\n"));
        assert!(second.text.ends_with("last\n") && second.text.len() <= 2 * KEPT_STDOUT);
    }
}
