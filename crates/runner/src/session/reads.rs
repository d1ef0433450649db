//! Decodes the log of where a run read its input, which `runtime/target/reads.c` writes.

use super::Session;
use super::memory::Word;
use crate::binary::instructions::bytes_accessed;
use crate::protocol::{
    MAX_READ_MODULES, MAX_READ_STACKS, MAX_READS, MODULE_PATH, READ_FRAMES, READ_STACK_SIZE, READS,
};

const HEADER_WORDS: usize = 4;
const CODE_BYTES: usize = 16;

/// Where a run read its input.
#[derive(Debug, Default)]
pub struct ReadLog {
    /// In the order in which they happened.
    pub reads: Vec<Read>,
    /// The distinct stacks that read, innermost frame first.
    pub stacks: Vec<Vec<CodeAddress>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Read {
    /// The offsets in the input.
    pub bytes: std::ops::Range<usize>,
    /// An index into `ReadLog::stacks`.
    pub stack: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodeAddress {
    /// The path of the program or of a shared library.
    pub module: String,
    pub offset: u64,
}

impl Session {
    /// Returns and clears the log of the last run with `RunRequest::log_reads`.
    pub fn take_reads(&mut self) -> ReadLog {
        let header = self.memory.words(READS, HEADER_WORDS);
        let take = |index: usize, most: usize| {
            let count = header[index].get() as usize;
            header[index].set(0);
            count.min(most)
        };
        let count = take(0, MAX_READS);
        let stack_count = take(1, MAX_READ_STACKS);
        let module_count = take(2, MAX_READ_MODULES);
        let modules_at = READS + HEADER_WORDS * 4;
        let stacks_at = modules_at + MAX_READ_MODULES * MODULE_PATH;
        let reads_at = stacks_at + MAX_READ_STACKS * READ_STACK_SIZE;

        let paths = self.memory.copy(modules_at, module_count * MODULE_PATH);
        let modules: Vec<_> = paths
            .chunks(MODULE_PATH)
            .map(|path| self.module_at(path))
            .collect();
        let stacks = self.memory.copy(stacks_at, stack_count * READ_STACK_SIZE);
        let stacks = || stacks.chunks(READ_STACK_SIZE);
        let widths: Vec<_> = stacks()
            .map(|stack| bytes_accessed(&stack[..CODE_BYTES]))
            .collect();
        let reads = self
            .memory
            .words(reads_at, 2 * count)
            .chunks(2)
            .filter_map(|read| {
                let start = read[0].get() as usize;
                let stack = read[1].get() as usize;
                Some(Read {
                    bytes: start..start + widths.get(stack)?,
                    stack,
                })
            });
        ReadLog {
            reads: reads.collect(),
            stacks: stacks()
                .map(|stack| frames(&stack[CODE_BYTES..], &modules))
                .collect(),
        }
    }

    /// The loader gives the program itself an empty path.
    fn module_at(&self, terminated_path: &[u8]) -> String {
        match terminated_path.split(|&byte| byte == 0).next() {
            Some([]) | None => self.target.artifact.image.name().display().to_string(),
            Some(path) => String::from_utf8_lossy(path).into_owned(),
        }
    }
}

/// `bytes` holds 64-bit words: the depth, and then a module's number and an offset for each frame.
fn frames(bytes: &[u8], modules: &[String]) -> Vec<CodeAddress> {
    let words: Vec<_> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| u64::from_ne_bytes(*word))
        .collect();
    let frames = words[1..]
        .chunks_exact(2)
        .take((words[0] as usize).min(READ_FRAMES));
    let located = frames.filter_map(|frame| {
        Some(CodeAddress {
            module: modules.get(frame[0] as usize)?.clone(),
            offset: frame[1],
        })
    });
    located.collect()
}
