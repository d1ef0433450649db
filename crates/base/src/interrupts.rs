//! Ctrl-C and SIGTERM: the first ends the search, the second ends triage, the third ends cgfuzz.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::{Cancel, threads};

/// Signals this close together count as one: `timeout` and many CI runners signal a process, then its group.
const SAME_REQUEST: Duration = Duration::from_millis(100);

static COUNT: AtomicUsize = AtomicUsize::new(0);
static IGNORES_CTRL_C: AtomicBool = AtomicBool::new(false);

/// Starts listening, and returns a flag that the first interrupt sets.
pub fn listen() -> Cancel {
    static FIRST: OnceLock<Cancel> = OnceLock::new();
    let start = || {
        let first = Cancel::default();
        let (registered, is_registered) = mpsc::channel::<()>();
        let flag = first.clone();
        // The thread registers the handlers, so if it cannot be started the signals keep their usual effect.
        let _ = threads::spawn(move || {
            // With SIGXFSZ caught, a limit on file size is an error that can be reported.
            let Ok(mut signals) = Signals::new([SIGINT, SIGTERM, SIGXFSZ]) else {
                return;
            };
            drop(registered);
            let mut last: Option<Instant> = None;
            let counts = |&signal: &i32| {
                signal == SIGTERM || signal == SIGINT && !IGNORES_CTRL_C.load(Ordering::Relaxed)
            };
            for signal in signals.forever().filter(counts) {
                if last
                    .replace(Instant::now())
                    .is_none_or(|last| last.elapsed() > SAME_REQUEST)
                {
                    if COUNT.fetch_add(1, Ordering::Relaxed) == 2 {
                        let _ = signal_hook::low_level::emulate_default_handler(signal);
                    }
                    flag.set();
                }
            }
        });
        let _ = is_registered.recv();
        first
    };
    FIRST.get_or_init(start).clone()
}

/// Returns a flag that SIGUSR1 or SIGUSR2 sets. If they cannot be caught, they keep their usual effect.
pub fn listen_for_user_signals() -> Arc<AtomicBool> {
    let flag = Arc::default();
    for signal in [SIGUSR1, SIGUSR2] {
        let _ = signal_hook::flag::register(signal, Arc::clone(&flag));
    }
    flag
}

/// From now on only SIGTERM counts, since the terminal belongs to an interactive program.
pub fn leave_ctrl_c_to_child() {
    listen();
    IGNORES_CTRL_C.store(true, Ordering::Relaxed);
}

pub fn count() -> usize {
    COUNT.load(Ordering::Relaxed)
}
