//! Starts a target under its keeper (`runtime/keeper/keeper.c`), talks to it, and ends it.

use std::fs;
use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime};

use cgfuzz_base::error::{Context, Result};
use cgfuzz_base::processes::{self, parent_of};
use cgfuzz_base::secrets;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Access, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::launch::Launch;
use super::output::Output;
use super::pipes::Pipes;
use super::transcript::{Stream, Transcript};
use crate::cache;

/// A scratch folder with more than this is replaced.
const SCRATCH_ENTRIES: usize = 4096;
const SCRATCH_BYTES: u64 = 256 << 20;

pub struct Process {
    keeper: Child,
    /// Closing this makes the keeper end the target. The keeper sends the target's wait status on it.
    keeper_socket: UnixStream,
    /// Each side writes a byte to this to wake the other.
    channel: UnixStream,
    pub(super) pipes: Pipes,
    /// Both streams since `begin_run`, if that asked for them.
    pub(super) transcript: Option<Transcript>,
    /// What it has written to stderr.
    pub output: Output,
}

/// A name for a scratch folder. The keeper makes the folder, since only it is sure to remove it.
pub fn scratch_path() -> PathBuf {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let identity = format!(
        "{} {} {:?}",
        std::process::id(),
        MADE.fetch_add(1, Ordering::Relaxed),
        SystemTime::now()
    );
    let folder = std::path::absolute(std::env::temp_dir()).unwrap_or_else(|_| "/tmp".into());
    folder.join(format!(
        "cgfuzz-{}",
        &blake3::hash(identity.as_bytes()).to_hex()[..12]
    ))
}

/// The same in a file system that is in memory, if there is one with room. Where that is small or runs no programs, as
/// in a container, it could change what the target does.
pub(super) fn scratch_path_in_memory() -> PathBuf {
    let usual = scratch_path();
    let is_in_memory = |folder: &Path| {
        rustix::fs::statfs(folder).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC)
    };
    let memory = Path::new("/dev/shm");
    let is_usable = is_in_memory(memory)
        && rustix::fs::access(memory, Access::WRITE_OK).is_ok()
        && rustix::fs::statvfs(memory).is_ok_and(|system| {
            system.f_bavail.saturating_mul(system.f_frsize) >= 2 * SCRATCH_BYTES
                && !system.f_flag.contains(StatVfsMountFlags::NOEXEC)
        });
    match (usual.parent(), usual.file_name()) {
        (Some(folder), Some(name)) if is_usable && !is_in_memory(folder) => memory.join(name),
        _ => usual,
    }
}

impl Process {
    pub fn spawn(launch: &Launch, scratch: &Path, memory: BorrowedFd) -> Result<Self> {
        let keeper = cache::KEEPER.path()?;
        Self::spawn_keeper(&keeper, launch, scratch, memory).to("start", keeper)
    }

    fn spawn_keeper(
        keeper: &Path,
        launch: &Launch,
        scratch: &Path,
        memory: BorrowedFd,
    ) -> io::Result<Self> {
        let (keeper_socket, far_keeper_socket) = UnixStream::pair()?;
        let (channel, far_channel) = UnixStream::pair()?;
        send_descriptors(&keeper_socket, &[far_channel.as_fd(), memory])?;
        channel.set_nonblocking(true)?;
        let mut command = Command::new(keeper);
        secrets::restrict(&mut command);
        command
            .arg(scratch)
            .arg(launch.mode)
            .arg(&launch.program)
            .args(&launch.argv);
        command
            .envs(launch.environment.iter().cloned())
            .env_remove("LD_PRELOAD");
        command.stdin(OwnedFd::from(far_keeper_socket));
        let pipes = Pipes::connect(&mut command, launch.reads_stdout())?;
        let keeper = spawn_with_retries(&mut command)?;
        Ok(Self {
            keeper,
            keeper_socket,
            channel,
            pipes,
            transcript: None,
            output: Output::default(),
        })
    }

    /// Forgets what has been printed so far.
    pub(super) fn begin_run(&mut self, keeps_transcript: bool) {
        self.pipes.end_lockstep();
        if keeps_transcript {
            self.drain();
            self.pipes.start_lockstep();
        }
        self.transcript = keeps_transcript.then(Transcript::default);
        self.pipes.stdout_size = 0;
        self.output.clear();
    }

    /// Tells the target that a request is ready. If the target is gone, `wait` will find that out.
    pub fn wake(&self) {
        let _ = rustix::net::send(&self.channel, &[0], SendFlags::NOSIGNAL);
    }

    /// Waits up to `timeout` for the target to wake us, and collects its output. Returns false if it is gone.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        let ([stdout, stderr], is_urgent) = self.pipes.watched();
        let mut events = [self.channel.as_fd(), stdout, stderr]
            .map(|end| PollFd::from_borrowed_fd(end, PollFlags::IN));
        let watched = if is_urgent { events.len() } else { 1 };
        let _ = rustix::event::poll(
            &mut events[..watched],
            Timespec::try_from(timeout).ok().as_ref(),
        );
        let is_alive = events[0].revents().is_empty()
            || matches!(
                rustix::io::read(&self.channel, &mut [0; 64]),
                Ok(1..) | Err(Errno::AGAIN | Errno::INTR)
            );
        self.drain();
        is_alive
    }

    pub fn drain(&mut self) {
        self.pipes.drain(|stream, bytes| {
            if stream == Stream::Stderr {
                self.output.push(bytes);
            }
            if let Some(transcript) = &mut self.transcript {
                transcript.push(stream, bytes);
            }
        });
    }

    /// The wait status of a target that is gone, if the keeper lived to tell it.
    pub fn exit_status(&mut self) -> Option<i32> {
        let mut status = [0; 4];
        self.keeper_socket
            .set_read_timeout(Some(Duration::from_secs(1)))
            .ok()?;
        let told = self.keeper_socket.read_exact(&mut status);
        self.drain();
        told.ok().map(|()| i32::from_ne_bytes(status))
    }

    /// The id of the process that the keeper started, which is normally the target's fork server.
    pub fn server(&self) -> Option<u32> {
        processes::children_of(self.keeper.id()).first().copied()
    }

    /// Signals a process only if it descends from the keeper, since the target could have overwritten its id.
    #[allow(unsafe_code)]
    pub fn signal(&self, process: u32, signal: i32) {
        let mut ancestors =
            std::iter::successors(parent_of(process), |&child| parent_of(child)).take(8);
        if let (true, Ok(process)) = (
            ancestors.any(|ancestor| ancestor == self.keeper.id()),
            process.try_into(),
        ) {
            // SAFETY: `kill` takes plain numbers and touches no memory.
            unsafe { libc::kill(process, signal) };
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.keeper_socket.shutdown(Shutdown::Both);
        // The target may have paused the keeper with a signal, and then the wait would never end.
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.keeper),
            rustix::process::Signal::CONT,
        );
        let _ = self.keeper.wait();
    }
}

/// Retries on `ETXTBSY`: a child that another thread has forked may hold the newly unpacked keeper open for
/// writing until that child calls `exec`.
fn spawn_with_retries(command: &mut Command) -> io::Result<Child> {
    let started = Instant::now();
    loop {
        match command.spawn() {
            Err(busy)
                if busy.kind() == io::ErrorKind::ExecutableFileBusy
                    && started.elapsed().as_secs() < 2 =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}

fn send_descriptors(socket: &UnixStream, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(descriptors));
    rustix::net::sendmsg(
        socket,
        &[IoSlice::new(&[0])],
        &mut ancillary,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

pub(super) fn is_scratch_overfull(scratch: &Path) -> bool {
    let mut entries = 0;
    let mut bytes = 0;
    let mut folders = vec![scratch.join("work")];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            if metadata.is_dir() {
                folders.push(entry.path());
            }
            entries += 1;
            bytes += metadata.blocks() * 512;
            if entries > SCRATCH_ENTRIES || bytes > SCRATCH_BYTES {
                return true;
            }
        }
    }
    false
}
