//! The `.gcno` file: each function's flow graph, and the source lines of its blocks.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::flow::Arc;
use super::format::{Defect, FUNCTION, Parsed, Reader};

const BLOCKS: u32 = 0x0141_0000;
const ARCS: u32 = 0x0143_0000;
const LINES: u32 = 0x0145_0000;
/// The flag of an arc that is on the flow graph's spanning tree, and therefore has no counter.
const ON_TREE: u32 = 1;

#[derive(Debug, Default)]
pub struct Notes {
    pub(super) stamp: u32,
    /// The compiler's working directory, if the file records it.
    pub(super) folder: Option<PathBuf>,
    /// Source files as the compiler named them. Functions and lines refer to them by index.
    pub(super) files: Vec<PathBuf>,
    pub(super) functions: Vec<FunctionNotes>,
}

#[derive(Debug, Default)]
pub(super) struct FunctionNotes {
    pub key: [u32; 3],
    pub name: String,
    pub file: usize,
    pub first_line: u32,
    last_line: u32,
    is_artificial: bool,
    pub blocks: u32,
    pub arcs: Vec<Arc>,
    /// A line was reached if any block that is listed with it ran.
    pub lines: Vec<BlockLine>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct BlockLine {
    pub block: u32,
    pub file: usize,
    pub line: u32,
    /// Whether this is the highest of the block's lines in this source file.
    ends_block: bool,
}

impl Notes {
    pub fn parse(bytes: &[u8]) -> Parsed<Self> {
        let (mut file, stamp) = Reader::open(bytes, *b"gcno")?;
        let mut parser = Parser {
            notes: Self {
                stamp,
                ..Self::default()
            },
            ..Parser::default()
        };
        if file.major >= 9 {
            parser.notes.folder = Some(path(file.string()?)).filter(|folder| folder.is_absolute());
        }
        if file.major >= 8 {
            file.word()?; // whether blocks that did not run can be told apart
        }
        // Each block has an arc, so the file's size bounds their number, and with it our memory.
        parser.blocks_left = bytes.len();
        while !file.rest().is_empty() {
            let tag = file.word()?;
            if tag == 0 {
                break;
            }
            let length = file.word()?;
            parser
                .record(tag, file.take(length)?)
                .map_err(|_| Defect::Damaged)?;
        }
        let mut notes = parser.notes;
        // This applies only to gcc's files. When clang writes a newer gcc's layout, it leaves the folder out.
        if file.major == 8 || notes.folder.is_some() {
            notes.keep_lines_as_gcov_does();
        }
        Ok(notes)
    }

    /// Drops the entries that gcc's `gcov` would not use. It ignores compiler-generated functions.
    /// If a line is the last one of some blocks, only those blocks decide whether it ran. Each
    /// instance of a template is judged on its own.
    fn keep_lines_as_gcov_does(&mut self) {
        let mut starts = HashMap::<_, usize>::new();
        for function in &mut self.functions {
            if function.is_artificial {
                function.lines.clear();
            } else {
                *starts
                    .entry((function.file, function.first_line))
                    .or_default() += 1;
            }
        }
        let identify = |function: &FunctionNotes, entry: &BlockLine| {
            let is_apart = starts[&(function.file, function.first_line)] > 1
                && entry.file == function.file
                && (function.first_line..=function.last_line).contains(&entry.line);
            let decides =
                entry.ends_block && entry.block != 0 && entry.block + 1 != function.blocks;
            (
                (is_apart.then_some(function.key), entry.file, entry.line),
                decides,
            )
        };
        let entries = self
            .functions
            .iter()
            .flat_map(|of| of.lines.iter().map(|entry| identify(of, entry)));
        let settled: HashSet<_> = entries
            .filter_map(|(line, decides)| decides.then_some(line))
            .collect();
        for function in &mut self.functions {
            let mut lines = std::mem::take(&mut function.lines);
            lines.retain(|entry| {
                let (line, decides) = identify(function, entry);
                decides || !settled.contains(&line)
            });
            function.lines = lines;
        }
    }
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

#[derive(Default)]
struct Parser<'data> {
    notes: Notes,
    file_numbers: HashMap<&'data [u8], usize>,
    blocks_left: usize,
}

impl<'data> Parser<'data> {
    fn record(&mut self, tag: u32, mut record: Reader<'data>) -> Parsed<()> {
        match tag {
            FUNCTION => self.begin_function(record)?,
            BLOCKS => {
                let count = if record.major >= 8 {
                    record.word()?
                } else {
                    record.rest().len() as u32 / 4
                };
                self.blocks_left = self
                    .blocks_left
                    .checked_sub(count as usize)
                    .ok_or(Defect::Damaged)?;
                let function = self.function()?;
                function.blocks = function.blocks.max(count);
            }
            ARCS => {
                let from = self.block(&mut record)?;
                while !record.rest().is_empty() {
                    let to = self.block(&mut record)?;
                    let is_counted = record.word()? & ON_TREE == 0;
                    self.function()?.arcs.push(Arc {
                        from,
                        to,
                        is_counted,
                    });
                }
            }
            LINES => self.lines(record)?,
            _ => {} // conditions and paths
        }
        Ok(())
    }

    fn begin_function(&mut self, mut record: Reader<'data>) -> Parsed<()> {
        let key = record.function_key()?;
        let name = String::from_utf8_lossy(record.string()?).into_owned();
        let is_artificial = record.major >= 8 && record.word()? != 0;
        let file = self.file_number(record.string()?);
        let first_line = record.word()?;
        // The first column comes between.
        let last_line = if record.major >= 8 {
            record.word().and_then(|_| record.word())?
        } else {
            first_line
        };
        let empty = FunctionNotes::default();
        self.notes.functions.push(FunctionNotes {
            key,
            name,
            file,
            first_line,
            last_line,
            is_artificial,
            ..empty
        });
        Ok(())
    }

    /// Reads a block's line numbers. They come in runs, each ended by a zero and the next run's file name.
    fn lines(&mut self, mut record: Reader<'data>) -> Parsed<()> {
        let block = self.block(&mut record)?;
        let mut file = self.function()?.file;
        loop {
            let lines = &mut self.function()?.lines;
            let start = lines.len();
            while let line @ 1.. = record.word()? {
                lines.push(BlockLine {
                    block,
                    file,
                    line,
                    ends_block: false,
                });
            }
            if let Some(last) = lines[start..].iter_mut().max_by_key(|entry| entry.line) {
                last.ends_block = true;
            }
            match record.string()? {
                [] => return Ok(()),
                name => file = self.file_number(name),
            }
        }
    }

    fn function(&mut self) -> Parsed<&mut FunctionNotes> {
        self.notes.functions.last_mut().ok_or(Defect::Damaged)
    }

    fn block(&mut self, record: &mut Reader) -> Parsed<u32> {
        let block = record.word()?;
        if block < self.function()?.blocks {
            Ok(block)
        } else {
            Err(Defect::Damaged)
        }
    }

    fn file_number(&mut self, name: &'data [u8]) -> usize {
        *self.file_numbers.entry(name).or_insert_with(|| {
            self.notes.files.push(path(name));
            self.notes.files.len() - 1
        })
    }
}
