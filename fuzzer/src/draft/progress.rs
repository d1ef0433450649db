//! The clock of a drafting job, and its progress line.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use cgfuzz_base::console::Console;
use cgfuzz_base::locking::lock;
use cgfuzz_base::text::plural;
use cgfuzz_base::{Cancel, interrupts};

pub struct Progress {
    started: Instant,
    time: Duration,
    /// How long the library took to read and build.
    preparation: OnceLock<Duration>,
    interrupt: Cancel,
    console: Mutex<Console>,
    tried: AtomicUsize,
    edges: AtomicUsize,
}

impl Progress {
    pub fn new(time: Duration) -> Self {
        Self {
            started: Instant::now(),
            time,
            preparation: OnceLock::new(),
            interrupt: interrupts::listen(),
            console: Mutex::new(Console::new()),
            tried: AtomicUsize::new(0),
            edges: AtomicUsize::new(0),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn begin_search(&self) {
        self.preparation.get_or_init(|| self.elapsed());
    }

    fn preparation(&self) -> Duration {
        self.preparation.get().copied().unwrap_or_default()
    }

    /// The time until this fraction of the search has passed. After Ctrl-C there is none.
    pub fn left_until(&self, fraction: f64) -> Duration {
        if self.is_interrupted() {
            return Duration::ZERO;
        }
        (self.preparation() + self.share(fraction)).saturating_sub(self.elapsed())
    }

    pub fn is_past(&self, fraction: f64) -> bool {
        self.left_until(fraction).is_zero()
    }

    /// A fraction of the search's time. That is what the build has left of `--time`, but at least half of it.
    pub fn share(&self, fraction: f64) -> Duration {
        let left = self.time.saturating_sub(self.preparation());
        left.max(self.time / 2).mul_f64(fraction)
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_set()
    }

    pub fn count_tried(&self) {
        self.tried.fetch_add(1, Ordering::Relaxed);
    }

    pub fn tried(&self) -> usize {
        self.tried.load(Ordering::Relaxed)
    }

    pub fn set_edges(&self, edges: usize) {
        self.edges.store(edges, Ordering::Relaxed);
    }

    pub fn show(&self, activity: &str) {
        let line = format!(
            "{} tried, {}; {activity}",
            plural(self.tried(), "draft"),
            plural(self.edges.load(Ordering::Relaxed), "edge"),
        );
        let done =
            self.elapsed().as_secs_f64() / (self.preparation() + self.share(1.0)).as_secs_f64();
        lock(&self.console).progress(Some(done), &line);
    }

    pub fn note(&self, text: &str) {
        lock(&self.console).note(text);
    }

    pub fn warn(&self, text: &str) {
        lock(&self.console).warn(text);
    }

    pub fn end(&self) {
        lock(&self.console).end_progress();
    }
}
