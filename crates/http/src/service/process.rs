//! A service that cgfuzz started. It runs under the keeper, so it ends with cgfuzz, however that ends.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use cgfuzz_base::error::{Context, Result};
use cgfuzz_base::locking::lock;
use cgfuzz_base::processes::{descendants_of, resident_bytes};
use cgfuzz_runner::session::Fate;
use cgfuzz_runner::session::launch::Launch;
use cgfuzz_runner::session::process::{Process, scratch_path};

const WATCH_INTERVAL: Duration = Duration::from_millis(25);
const MAX_WATCHED: usize = 256;
/// The outer shell stays alive, so it keeps the socket to cgfuzz open even if the command closes its copy.
const SCRIPT: &str = r#"cd "$1" && /bin/sh -c "$2" >&2; exit $?"#;

struct Watched {
    process: Process,
    fate: Option<Fate>,
}

pub(super) struct ServiceProcess {
    watched: Arc<Mutex<Option<Watched>>>,
    pub started_at: Instant,
}

impl ServiceProcess {
    pub fn spawn(
        command: &str,
        mut environment: Vec<(&'static str, OsString)>,
        memory_limit: u64,
    ) -> Result<Self> {
        let scratch = scratch_path();
        let here = std::env::current_dir().to("find", "the working directory")?;
        environment.extend([
            ("TMPDIR", scratch.join("work").into()),
            ("PYTHONUNBUFFERED", "1".into()),
        ]);
        let argv = vec![
            "sh".into(),
            "-c".into(),
            SCRIPT.into(),
            "sh".into(),
            here.into(),
            command.into(),
        ];
        let launch = Launch {
            mode: "exec",
            program: "/bin/sh".into(),
            argv,
            environment,
            input_argument: 0,
        };
        let no_memory = std::fs::File::open("/dev/null").to("open", "/dev/null")?;
        let process = Process::spawn(&launch, &scratch, no_memory.as_fd())?;
        let watched = Arc::new(Mutex::new(Some(Watched {
            process,
            fate: None,
        })));
        let weak = Arc::downgrade(&watched);
        cgfuzz_base::threads::spawn(move || watch(&weak, memory_limit))?;
        Ok(Self {
            watched,
            started_at: Instant::now(),
        })
    }

    /// How the service ended, if it has or does within `timeout`.
    pub fn fate(&self, timeout: Duration) -> Option<Fate> {
        let mut guard = lock(&self.watched);
        let watched = guard.as_mut()?;
        let deadline = Instant::now() + timeout;
        while watched.fate.is_none() {
            let left = deadline.saturating_duration_since(Instant::now());
            if !watched.process.wait(left.min(WATCH_INTERVAL)) {
                // The shell reports death by a signal as the exit status 128 plus the signal's number.
                watched.fate = Some(
                    match watched
                        .process
                        .exit_status()
                        .map_or(Fate::Signaled(9), Fate::of_status)
                    {
                        Fate::Exited(code @ 129..=192) => Fate::Signaled(code - 128),
                        fate => fate,
                    },
                );
            } else if left.is_zero() {
                break;
            }
        }
        watched.fate
    }

    /// What it has printed since `clear_log`.
    pub fn log(&self) -> String {
        lock(&self.watched)
            .as_mut()
            .map_or_else(String::new, |watched| {
                watched.process.drain();
                watched.process.output.text()
            })
    }

    pub fn clear_log(&self) {
        if let Some(watched) = lock(&self.watched).as_mut() {
            watched.process.drain();
            watched.process.output.clear();
        }
    }
}

impl Drop for ServiceProcess {
    /// Ends the service and frees its port now, even if the `watch` thread holds a reference.
    fn drop(&mut self) {
        lock(&self.watched).take();
    }
}

/// Keeps the service from blocking on its output, and from taking the machine's memory.
fn watch(watched: &Weak<Mutex<Option<Watched>>>, memory_limit: u64) {
    for round in 0_u64.. {
        std::thread::sleep(WATCH_INTERVAL);
        let Some(watched) = watched.upgrade() else {
            return;
        };
        let mut guard = lock(&watched);
        let Some(Watched { process, fate }) = guard.as_mut() else {
            return;
        };
        process.drain();
        if round % 4 == 0
            && let Some(shell) = process.server()
            && descendants_of(shell, MAX_WATCHED, drop)
                .into_iter()
                .filter_map(resident_bytes)
                .any(|bytes| bytes > memory_limit)
        {
            *fate = Some(Fate::OutOfMemory);
            process.signal(shell, libc::SIGKILL);
        }
    }
}
