//! The `.gcda` file: the arc counters of one object file's functions.

use super::format::{Defect, FUNCTION, Parsed, Reader};

const ARC_COUNTERS: u32 = 0x01a1_0000;

#[derive(Debug)]
pub struct Counters<'data> {
    pub(super) stamp: u32,
    pub(super) functions: Vec<FunctionCounters<'data>>,
}

#[derive(Debug)]
pub(super) struct FunctionCounters<'data> {
    pub key: [u32; 3],
    pub len: usize,
    /// The counters, 8 bytes each. It is empty if all of them are zero.
    bytes: &'data [u8],
}

impl FunctionCounters<'_> {
    pub fn has_run(&self) -> bool {
        !self.bytes.is_empty()
    }

    pub fn values(&self) -> impl Iterator<Item = i64> {
        self.bytes
            .as_chunks()
            .0
            .iter()
            .map(|&value| i64::from_ne_bytes(value))
    }
}

impl<'data> Counters<'data> {
    pub fn parse(bytes: &'data [u8]) -> Parsed<Self> {
        let (mut file, stamp) = Reader::open(bytes, *b"gcda")?;
        let mut functions = Vec::new();
        let mut current = None;
        loop {
            let tag = file.word()?;
            if tag == 0 {
                return Ok(Self { stamp, functions });
            }
            // A negative length stands for that many zeros, which are not written.
            let length = file.word()?.cast_signed();
            let mut record = file.take(length.max(0).cast_unsigned())?;
            match tag {
                // An inline function is empty in every object but the one whose copy was linked.
                FUNCTION if length == 0 => current = None,
                FUNCTION => current = Some(record.function_key()?),
                ARC_COUNTERS => functions.push(FunctionCounters {
                    key: current.take().ok_or(Defect::Damaged)?,
                    len: file.size_of(length.unsigned_abs()) / 8,
                    bytes: Some(record.rest())
                        .filter(|all| all.iter().any(|&byte| byte != 0))
                        .unwrap_or(&[]),
                }),
                _ => {}
            }
        }
    }
}
