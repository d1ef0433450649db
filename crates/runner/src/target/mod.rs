//! Recognises a target by looking at it, and says how to start it.

mod blocks;
mod folder;
mod measured;
mod msan;
mod plan;
mod port;
pub mod python;
mod recognise;
mod spec;
mod stale_build;
mod uninstrumented;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use blocks::short_name;
use cgfuzz_base::error::{Context, Error, Result};
pub use folder::Programs;
pub use measured::Owner;
pub use plan::{Coverage, Entry, ForkPoint, Reset, RunPlan, Server};
pub use port::Port;
pub(crate) use recognise::Traits;
pub use spec::{Delivery, FILE_PLACEHOLDER, Spec, check_input_name};
pub use uninstrumented::Uninstrumented;

use crate::binary::elf::Elf;
pub use crate::binary::image::Image;
use crate::breakpoints::SearchSites;
use crate::build::Artifact;
use crate::gcov::Instrumented;

const HARNESS: &str = "LLVMFuzzerTestOneInput";

/// A program that is ready to run: what the user named, the file that this led to, and how to run it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Target {
    pub spec: Spec,
    pub artifact: Artifact,
    pub plan: RunPlan,
    /// The script that the user named, if `artifact` is a program that it starts.
    pub wrapper_script: Option<PathBuf>,
    /// A session has seen start-up make something that a fork would lose, such as a thread. Clones share this.
    pub(crate) cannot_fork: Arc<AtomicBool>,
    pub(crate) gcov: Option<Arc<Instrumented>>,
    /// The path of the table of breakpoints that each session is to set in it.
    pub(crate) breakpoints: Option<PathBuf>,
    /// The breakpoints that give its coverage, if it has no instrumentation.
    pub(crate) search_sites: Option<Arc<SearchSites>>,
    pub(crate) why_blind: Option<String>,
    /// The file in which each session is to list the programs that this script starts.
    pub(crate) probe_log: Option<PathBuf>,
    pub(crate) python: Option<python::Python>,
    pub(crate) traits: Traits,
    pub(crate) socket: SocketFacts,
}

/// What trying a program has shown about its sockets.
#[derive(Debug, Clone, Default)]
pub(crate) struct SocketFacts {
    /// Sessions are to end the program at its first `bind`, since it is not yet known whether it is a server.
    pub stops_at_bind: bool,
    /// It was found to be a server, and not said to be one.
    pub is_detected: bool,
    /// It cannot be forked where it waits for a client.
    pub starts_anew: bool,
    /// Those that the user has not chosen among.
    pub other_listeners: Vec<Port>,
}

impl Target {
    /// Decides from the program's bytes how to run it.
    pub(crate) fn of_artifact(spec: &Spec, artifact: Artifact) -> Result<Self> {
        let bytes = artifact.image.bytes().to("read", &spec.path)?;
        let script = (RunPlan::new(Server::Keeper, Entry::Main), Traits::default());
        let (mut plan, mut traits) = Elf::parse_if_elf(&spec.path, &bytes)?
            .as_ref()
            .map_or(script, recognise::examine);
        let gcov = plan
            .writes_line_counters()
            .then(|| Instrumented::find(&artifact.program, &bytes, &artifact.libraries));
        let gcov = gcov.flatten().map(Arc::new);
        plan.coverage.lines = gcov.is_some();
        if plan.coverage.lines && !plan.coverage.edges && traits.takeover_obstacle.is_none() {
            traits.description = "a --coverage program";
        }
        Ok(Self {
            spec: spec.clone(),
            artifact,
            plan,
            wrapper_script: None,
            cannot_fork: Arc::default(),
            gcov,
            breakpoints: None,
            search_sites: None,
            why_blind: None,
            probe_log: None,
            python: None,
            traits,
            socket: SocketFacts::default(),
        })
    }

    pub fn is_harness(&self) -> bool {
        self.plan.entry == Entry::Harness
    }

    /// Whether its input is what a client sends.
    pub fn is_server(&self) -> bool {
        self.spec.input == Some(Delivery::Socket)
    }

    /// Whether it is a `main` whose `__AFL_LOOP` cgfuzz's own runtime serves.
    pub fn is_loop(&self) -> bool {
        self.plan.fork_point == ForkPoint::Loop
    }

    /// The same target as a search runs it: reset in place, if it is a `main` for which that can be tried.
    #[must_use]
    pub fn for_search(&self) -> Self {
        let mut target = self.clone();
        let has_runtime = self.plan.server == Server::Linked
            || self.plan.server == Server::Preloaded && self.has_lines();
        let takes_bytes = matches!(
            self.spec.input,
            Some(Delivery::Stdin | Delivery::File | Delivery::Arg)
        );
        if cfg!(target_arch = "x86_64")
            && has_runtime
            && takes_bytes
            && self.plan.reset == Reset::Fork
            && self.breakpoints.is_none()
            && !self.starts_children_anew()
            && !self.spec.fork
        {
            target.plan.reset = Reset::InPlace;
        }
        target
    }

    /// Undoes `for_search`.
    #[must_use]
    pub fn forked(&self) -> Self {
        let mut target = self.clone();
        if self.plan.reset == Reset::InPlace {
            target.plan.reset = Reset::Fork;
        }
        target
    }

    /// Whether the keeper starts the program anew, with the runtime in it, where a fork server would fork.
    pub(crate) fn starts_children_anew(&self) -> bool {
        matches!(self.plan.server, Server::Linked | Server::Preloaded)
            && (self.plan.reset == Reset::Exec || self.cannot_fork.load(Ordering::Relaxed))
    }

    pub(crate) fn resolve_delivery(&mut self) -> Result<()> {
        let has_placeholder = self
            .spec
            .args
            .iter()
            .any(|argument| argument.contains(FILE_PLACEHOLDER));
        self.spec.listener = None;
        if self.spec.port.is_some()
            && *self.spec.input.get_or_insert(Delivery::Socket) != Delivery::Socket
        {
            return Err(Error::Usage(
                "--port is for --input socket; drop one of the two".to_owned(),
            ));
        }
        match self.spec.input {
            _ if self.is_harness() => self.spec.input = None,
            _ if self.traits.takeover_obstacle.is_some() => self.spec.input = Some(Delivery::File),
            Some(Delivery::Arg) if !self.plan.can_take_argument() => {
                return Err(Error::Usage(
                    "an AFL++ program cannot take its input as an argument; use --input stdin or file, or \
                     build it with `cgfuzz cc`"
                        .to_owned(),
                ));
            }
            None if has_placeholder => self.spec.input = Some(Delivery::File),
            Some(input @ (Delivery::Stdin | Delivery::Socket)) if has_placeholder => {
                return Err(Error::Usage(format!(
                    "@@ stands for an input file; drop it, or drop --input {input}"
                )));
            }
            Some(Delivery::Socket) if self.spec.input_name.is_some() => {
                return Err(Error::Usage(
                    "a server's input is in no file; drop --input-name, or drop --input socket"
                        .to_owned(),
                ));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn has_edges(&self) -> bool {
        self.plan.coverage.edges
    }

    /// Fails for a target that can replay inputs, but that a search could only run slowly and without coverage.
    pub fn check_searchable(&self) -> Result<()> {
        let Some(takeover_obstacle) = self.traits.takeover_obstacle else {
            return Ok(());
        };
        let problem = format!(
            "is a libFuzzer binary that cgfuzz cannot take over, because {takeover_obstacle}. `cgfuzz triage` and \
             `cgfuzz replay` work on it as it is"
        );
        Err(unusable(&self.spec.path, &problem))
    }

    /// Whether one process runs many inputs, so that an input can be affected by earlier ones.
    pub(crate) fn keeps_state(&self) -> bool {
        self.plan.reset == Reset::None
    }

    /// The exit statuses that count as a crash: the user's, and those that the program's kind implies.
    pub(crate) fn crash_statuses(&self) -> impl Iterator<Item = u8> + '_ {
        self.spec
            .crash_exit_codes
            .iter()
            .chain(self.traits.crash_statuses)
            .copied()
    }

    /// Whether it was built with gcov's line counters.
    pub fn has_lines(&self) -> bool {
        self.plan.coverage.lines
    }

    pub fn logs_comparisons(&self) -> bool {
        self.plan.coverage.comparisons
    }

    /// Describes for the user what kind of target cgfuzz has recognised.
    pub fn describe(&self) -> String {
        let origin = if let Some(python) = &self.python {
            python.origin()
        } else {
            let how = match (self.plan.entry, self.plan.reset) {
                (_, Reset::Exec) => ", started anew for each input",
                (Entry::Main, Reset::None) => " in persistent mode",
                (Entry::Main, _) if self.starts_children_anew() || self.socket.starts_anew => {
                    ", started anew for each input"
                }
                (Entry::Main, _) if self.plan.server == Server::Linked && self.traits.has_loop => {
                    ", forked for each input since its __AFL_LOOP takes none"
                }
                _ if self.plan.fork_point == ForkPoint::Init => ", forked at __AFL_INIT",
                _ => "",
            };
            let mut kind = self.traits.description.to_owned();
            if self.has_breakpoints() {
                kind += " with coverage by breakpoints";
            }
            match (&self.artifact.built_with, &self.wrapper_script) {
                (Some(compiler), _) => format!("a source file built with {compiler}{how}"),
                (_, Some(_)) => format!(
                    "a script that starts {}, {kind}{how}",
                    self.artifact.program.display()
                ),
                _ => format!("{kind}{how}"),
            }
        };
        let listener = self.spec.listener.as_ref();
        let over_socket = listener.map_or(String::new(), |listener| format!(", to {listener}"));
        let over_socket = format!("main, input over a socket{over_socket}");
        let entry = match self.spec.input {
            _ if self.is_harness() => self.python.as_ref().map_or(HARNESS, |python| &python.entry),
            Some(Delivery::File) => "main, input in a file",
            Some(Delivery::Arg) => "main, input in an argument",
            Some(Delivery::Socket) => &over_socket,
            Some(Delivery::Stdin) if self.spec.input_name.is_some() => {
                "main, input on stdin and in the named file"
            }
            Some(Delivery::Stdin) => "main, input on stdin",
            None => "main",
        };
        if self.python.is_some() && self.artifact.libraries.is_empty() {
            return format!("{origin} ({entry})");
        }
        format!(
            "{origin} ({entry}; sanitizers: {})",
            self.artifact.sanitizers
        )
    }
}

pub(crate) fn unusable(path: &Path, problem: &str) -> Error {
    Error::Unusable {
        path: path.to_owned(),
        problem: problem.to_owned(),
    }
}
