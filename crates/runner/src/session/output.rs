//! A target's stderr in bounded memory: its start, its end, and the sanitizers' reports between them.

use std::ops::Range;

use memchr::memmem;

const HEAD: usize = 128 << 10;
const TAIL: usize = 384 << 10;
/// Whenever this many more bytes have arrived, all but reports is dropped between the head and the tail.
const STEP: usize = 128 << 10;
/// A longer report loses its start. This must not exceed `HEAD` or `TAIL`.
const LONGEST_REPORT: usize = 128 << 10;
const LONGEST_SUMMARY: usize = 4096;
/// About this many bytes of reports are kept from between the head and the tail.
const REPORTS: usize = 1 << 20;

/// A report's last line has `SUMMARY` and then one of `TOOLS`. Its first line has one of `HEADINGS`.
const SUMMARY: &[u8] = b"SUMMARY: ";
const TOOLS: [&[u8]; 2] = [b"Sanitizer: ", b"cgfuzz: "];
const HEADINGS: [&[u8]; 3] = [b": runtime error: ", b"==ERROR: ", b"WARNING: "];

#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    /// The size of the reports that were saved from the middle. They follow the head.
    saved: usize,
    /// How many bytes were dropped between those reports and the tail.
    dropped: usize,
}

impl Output {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.saved = 0;
        self.dropped = 0;
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > HEAD + self.saved + STEP + TAIL {
            self.thin_out();
        }
    }

    /// Drops everything but reports from between the tail and the kept part (the head and saved reports).
    fn thin_out(&mut self) {
        let start = HEAD + self.saved;
        let tail = self.bytes.len() - TAIL;
        let mut done = start;
        let mut kept = Vec::new();
        // A summary may begin in the part that stays, and end after it.
        let found = reports(&self.bytes, start - LONGEST_SUMMARY..tail + LONGEST_REPORT);
        for report in found.filter(|report| report.end > start) {
            if report.start >= tail || self.saved + kept.len() > REPORTS {
                break;
            }
            let first = report.start.clamp(done, report.end);
            kept.extend(gap(std::mem::take(&mut self.dropped) + first - done).bytes());
            kept.extend_from_slice(&self.bytes[first..report.end]);
            done = report.end;
        }
        self.dropped += tail.saturating_sub(done);
        self.saved += kept.len();
        self.bytes.splice(start..tail.max(done), kept);
    }

    pub fn text(&self) -> String {
        let (early, late) = self.bytes.split_at(self.bytes.len().min(HEAD + self.saved));
        let bytes = [early, gap(self.dropped).as_bytes(), late].concat();
        // Secrets are masked before anything reads the text, so that no id, message or file depends on one.
        String::from_utf8_lossy(&cgfuzz_base::secrets::known().mask_bytes(&bytes)).into_owned()
    }
}

fn gap(dropped: usize) -> String {
    if dropped > 0 {
        format!("\n[{dropped} bytes left out]\n")
    } else {
        String::new()
    }
}

/// Finds the reports whose summary line lies in `within`, and returns the range of each in whole lines. Error
/// messages that the program prints itself have no such summary, so they are skipped.
fn reports(bytes: &[u8], within: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut earliest = 0;
    memmem::find_iter(&bytes[within.clone()], SUMMARY).filter_map(move |found| {
        let summary = within.start + found;
        let line = &bytes[summary..bytes.len().min(summary + LONGEST_SUMMARY)];
        let line = &line[..=memchr::memchr(b'\n', line)?];
        if summary < earliest || TOOLS.iter().all(|tool| memmem::find(line, tool).is_none()) {
            return None;
        }
        let from = earliest.max(summary.saturating_sub(LONGEST_REPORT));
        let before = &bytes[from..summary];
        let heading = HEADINGS
            .iter()
            .filter_map(|heading| memmem::rfind(before, heading))
            .max()
            .unwrap_or(0);
        earliest = summary + line.len();
        Some(from + memchr::memrchr(b'\n', &before[..heading]).map_or(0, |end| end + 1)..earliest)
    })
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
        assert!(text.len() < HEAD + STEP + TAIL + 100);
    }

    #[test]
    fn a_report_stays_whole_wherever_it_is_in_a_flood() {
        let report = "a.c:8:3: runtime error: overflow\n    #0 0x1 (a+0x1)\n\n\
                      SUMMARY: UndefinedBehaviorSanitizer: overflow a.c:8:3\n";
        let noise = "script:1: runtime error: its own\n";
        let around = |place: usize| (place - 200..place + 200).step_by(noise.len());
        for place in [HEAD, HEAD + (192 << 10), 1 << 20]
            .into_iter()
            .flat_map(around)
        {
            let flood = [
                &noise.repeat(place / noise.len()),
                report,
                &noise.repeat(30_000),
            ]
            .concat();
            let mut output = Output::default();
            flood
                .as_bytes()
                .chunks(64 << 10)
                .for_each(|chunk| output.push(chunk));
            assert_eq!(output.text().matches(report).count(), 1, "at {place}");
        }
    }

    #[test]
    fn a_flood_of_reports_is_bounded() {
        let mut output = Output::default();
        (0..200_000).for_each(|_| output.push(b"==1==ERROR: x\nSUMMARY: AddressSanitizer: x\n"));
        assert!(output.text().len() < HEAD + REPORTS + LONGEST_REPORT + STEP + TAIL);
    }
}
