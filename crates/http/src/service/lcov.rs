//! A client for the coverage protocol of the WuppieFuzz fuzzer, LCOV over TCP, and a table of source lines.
//!
//! A request is `01 C0 C0 10 07`, a command, `01`, and whether to reset. A reply is any number of
//! blocks (`11`, a little-endian u32 size, the text; or `01 C1 C0`), and then `20`.

use std::collections::HashMap;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

pub const DUMP: u8 = 0x40;
pub const MAX_REPLY: usize = 64 << 20;
const MAX_LINES: usize = 1 << 22;
const MAX_FILES: usize = 1 << 16;
const MAX_PATH: usize = 4096;
const MAX_BLOCKS: usize = 1 << 20;

pub struct Channel {
    stream: BufReader<TcpStream>,
    /// Some of the current reply has come.
    is_midway: bool,
}

fn malformed(problem: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}

impl Channel {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self {
            stream: BufReader::with_capacity(64 << 10, stream),
            is_midway: false,
        })
    }

    /// Sends a command and returns the text of the reply. `timeout` is for the whole reply.
    pub fn ask(&mut self, command: u8, timeout: Duration) -> io::Result<Vec<u8>> {
        self.ask_with(command, &[], timeout)
    }

    /// Like `ask`, with an argument after the command. Only cgfuzz's own agent takes one.
    pub fn ask_with(
        &mut self,
        command: u8,
        argument: &[u8],
        timeout: Duration,
    ) -> io::Result<Vec<u8>> {
        let deadline = Instant::now() + timeout;
        self.stream.get_ref().set_write_timeout(Some(timeout))?;
        let request = [0x01, 0xC0, 0xC0, 0x10, 0x07, command, 0x01, 0x01];
        self.stream
            .get_mut()
            .write_all(&[&request, argument].concat())?;
        self.is_midway = false;
        let mut text = Vec::new();
        for _ in 0..MAX_BLOCKS {
            match self.take(deadline)? {
                [0x20] => return Ok(text),
                [0x01] => drop(self.take::<2>(deadline)?),
                [0x11] => {
                    let start = text.len();
                    let size = u32::from_le_bytes(self.take(deadline)?) as usize;
                    if start + size > MAX_REPLY {
                        return Err(malformed(format!(
                            "its reply is over {} MiB",
                            MAX_REPLY >> 20
                        )));
                    }
                    text.resize(start + size, 0);
                    self.fill(&mut text[start..], deadline)?;
                }
                [other] => {
                    return Err(malformed(format!(
                        "it sent the block type {other:#04x}, which is not LCOV"
                    )));
                }
            }
        }
        Err(malformed("its reply does not end".to_owned()))
    }

    fn take<const N: usize>(&mut self, deadline: Instant) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes, deadline).map(|()| bytes)
    }

    fn fill(&mut self, mut room: &mut [u8], deadline: Instant) -> io::Result<()> {
        let late = || io::Error::new(ErrorKind::TimedOut, "it did not answer in time");
        while !room.is_empty() {
            if self.stream.buffer().is_empty() {
                let left = deadline
                    .checked_duration_since(Instant::now())
                    .filter(|left| !left.is_zero());
                self.stream
                    .get_ref()
                    .set_read_timeout(Some(left.ok_or_else(late)?))?;
                // An agent that replies in several writes would otherwise wait 40 ms for our delayed ACK. The
                // first read goes without, since for a reply in one write it only costs an extra packet.
                if std::mem::replace(&mut self.is_midway, true) {
                    let _ = rustix::net::sockopt::set_tcp_quickack(self.stream.get_ref(), true);
                }
            }
            match self.stream.read(room) {
                Ok(0) => {
                    return Err(io::Error::new(
                        ErrorKind::UnexpectedEof,
                        "it closed the connection",
                    ));
                }
                Ok(size) => room = &mut room[size..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(late()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Every executable line that an agent has named, numbered in the order met.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct LineTable {
    pub files: Vec<String>,
    /// An index in `files`, and a line's number.
    pub places: Vec<(u32, u32)>,
    /// The lines that ran before the first request.
    pub startup: Vec<u32>,
    file_indices: HashMap<Vec<u8>, u32>,
    indices: HashMap<(u32, u32), u32>,
}

impl LineTable {
    /// Reads LCOV text (only `SF` and `DA` records), and returns the lines hit as indices in `places`.
    pub fn read(&mut self, dump: &[u8]) -> Vec<u32> {
        let mut file = None;
        let mut hit = Vec::new();
        for record in dump.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
            if let Some(path) = record.strip_prefix(b"SF:") {
                file = self.file(path);
            } else if record == b"end_of_record" {
                file = None;
            } else if let (Some(file), Some((line, is_hit))) = (file, line_record(record)) {
                hit.extend(self.line((file, line)).filter(|_| is_hit));
            }
        }
        hit
    }

    fn file(&mut self, path: &[u8]) -> Option<u32> {
        if !self.file_indices.contains_key(path)
            && self.files.len() < MAX_FILES
            && path.len() <= MAX_PATH
        {
            self.file_indices
                .insert(path.to_vec(), self.files.len() as u32);
            self.files.push(String::from_utf8_lossy(path).into_owned());
        }
        self.file_indices.get(path).copied()
    }

    fn line(&mut self, place: (u32, u32)) -> Option<u32> {
        if self.places.len() >= MAX_LINES {
            return self.indices.get(&place).copied();
        }
        Some(*self.indices.entry(place).or_insert_with(|| {
            self.places.push(place);
            self.places.len() as u32 - 1
        }))
    }
}

fn line_record(record: &[u8]) -> Option<(u32, bool)> {
    let mut fields = std::str::from_utf8(record.strip_prefix(b"DA:")?)
        .ok()?
        .split(',');
    let line = fields
        .next()?
        .trim()
        .parse()
        .ok()
        .filter(|&line| line > 0)?;
    Some((line, fields.next()?.trim().parse::<f64>().ok()? > 0.0))
}
