//! The pipes that a target prints to.
//!
//! Reports are read from stderr alone, so stdout has a pipe of its own. Two pipes do not tell in which order
//! they were written. So while the order matters they run in lockstep: each holds a single write, the next
//! one blocks until that is read, and epoll lists the two in the order in which they were filled.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Command, Stdio};

use rustix::event::{Timespec, epoll};
use rustix::fs::OFlags;

use super::transcript::Stream;

/// Room for what a talkative target prints during one batch, so that printing does not wake us.
const PIPE_SIZE: usize = 256 << 10;
const READ_SIZE: usize = 64 << 10;
/// The most that one wake-up reads, so that endless output cannot keep a deadline from being seen.
const DRAINED_AT_ONCE: usize = 16 * PIPE_SIZE;
/// Each write in lockstep costs two context switches, so a run falls out of step after this many.
const LOCKSTEP_WRITES: usize = 1000;

struct Pipe {
    stream: Stream,
    reader: PipeReader,
    /// Shares its flags with the target's descriptor.
    writer: PipeWriter,
}

pub(super) struct Pipes {
    /// Stdout, if it is read, and then stderr.
    open: Vec<Pipe>,
    /// In lockstep: the epoll instance, and how many more writes are read in order.
    lockstep: Option<(OwnedFd, usize)>,
    /// The target prints so much that it would block on a full pipe unless its output wakes us.
    is_flooding: bool,
    /// The system refused to give a pipe its room back after a lockstep.
    is_narrow: bool,
    buffer: Vec<u8>,
    /// How many bytes have come from stdout since this was last reset.
    pub stdout_size: usize,
}

impl Pipe {
    /// Returns the pipe, and the end for the target.
    fn new(stream: Stream) -> io::Result<(Self, Stdio)> {
        let (reader, writer) = io::pipe()?;
        rustix::fs::fcntl_setfl(&reader, OFlags::NONBLOCK)?;
        let _ = rustix::pipe::fcntl_setpipe_size(&reader, PIPE_SIZE); // a smaller pipe only costs speed
        let far_end = writer.try_clone()?.into();
        let pipe = Self {
            stream,
            reader,
            writer,
        };
        Ok((pipe, far_end))
    }

    /// `O_DIRECT` keeps a write from joining the one before it, and the smallest pipe has room for one.
    fn hold_single_writes(&self, is_wanted: bool) -> io::Result<()> {
        let mut flags = rustix::fs::fcntl_getfl(&self.writer)?;
        flags.set(OFlags::DIRECT, is_wanted);
        rustix::fs::fcntl_setfl(&self.writer, flags)?;
        rustix::pipe::fcntl_setpipe_size(&self.reader, if is_wanted { 1 } else { PIPE_SIZE })?;
        Ok(())
    }
}

impl Pipes {
    pub fn connect(command: &mut Command, reads_stdout: bool) -> io::Result<Self> {
        let mut open = Vec::new();
        if reads_stdout {
            let (pipe, far_end) = Pipe::new(Stream::Stdout)?;
            command.stdout(far_end);
            open.push(pipe);
        } else {
            command.stdout(Stdio::null());
        }
        let (pipe, far_end) = Pipe::new(Stream::Stderr)?;
        command.stderr(far_end);
        open.push(pipe);
        Ok(Self {
            open,
            lockstep: None,
            is_flooding: false,
            is_narrow: false,
            buffer: vec![0; READ_SIZE],
            stdout_size: 0,
        })
    }

    /// The descriptors of stdout and stderr, or stderr twice, and whether output on them must wake us.
    pub fn watched(&self) -> ([BorrowedFd<'_>; 2], bool) {
        let ends = [0, self.open.len() - 1].map(|at| self.open[at].reader.as_fd());
        let is_urgent = self.is_flooding || self.is_narrow || self.lockstep.is_some();
        (ends, is_urgent)
    }

    /// The pipes must be empty. Where the system does not allow a lockstep, only the order is less exact.
    pub fn start_lockstep(&mut self) {
        if self.open.len() < 2 {
            return;
        }
        let start = || {
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            for (at, pipe) in (0..).zip(&self.open) {
                pipe.hold_single_writes(true)?;
                let events = epoll::EventFlags::IN | epoll::EventFlags::ET;
                epoll::add(&epoll, &pipe.reader, epoll::EventData::new_u64(at), events)?;
            }
            io::Result::Ok(epoll)
        };
        match start() {
            Ok(epoll) => self.lockstep = Some((epoll, LOCKSTEP_WRITES)),
            Err(_) => self.widen(),
        }
    }

    pub fn end_lockstep(&mut self) {
        if self.lockstep.take().is_some() {
            self.widen();
        }
    }

    fn widen(&mut self) {
        for pipe in &self.open {
            self.is_narrow |= pipe.hold_single_writes(false).is_err();
        }
    }

    /// Hands what has been written to `take`, without waiting for more.
    pub fn drain(&mut self, mut take: impl FnMut(Stream, &[u8])) {
        while let Some((epoll, writes_left)) = &mut self.lockstep {
            let mut event = [epoll::Event {
                flags: epoll::EventFlags::empty(),
                data: epoll::EventData::new_u64(0),
            }];
            match epoll::wait(&*epoll, &mut event, Some(&Timespec::default())) {
                Ok(0) => return,
                Ok(_) if *writes_left > 0 => {
                    *writes_left -= 1;
                    let data = event[0].data;
                    self.read(data.u64() as usize, &mut take);
                }
                _ => self.end_lockstep(),
            }
        }
        self.is_flooding = false;
        // A read stops short at the end of a write that a lockstep has left. Otherwise a short one is the last.
        let least_before_more = if self.open.len() > 1 { 1 } else { READ_SIZE };
        for at in 0..self.open.len() {
            let mut drained = 0;
            while drained < DRAINED_AT_ONCE {
                let size = self.read(at, &mut take);
                drained += size;
                if size < least_before_more {
                    break;
                }
            }
            self.is_flooding |= drained >= READ_SIZE;
        }
    }

    fn read(&mut self, at: usize, take: &mut impl FnMut(Stream, &[u8])) -> usize {
        let pipe = &mut self.open[at];
        let size = pipe.reader.read(&mut self.buffer).unwrap_or(0);
        if pipe.stream == Stream::Stdout {
            self.stdout_size += size;
        }
        if size > 0 {
            take(pipe.stream, &self.buffer[..size]);
        }
        size
    }
}
