//! Recognises a target by looking at it, and says how to start it.

mod elf;
mod image;
mod left_over;
mod libraries;
pub mod python;
mod recognise;
mod spec;
mod uninstrumented;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cgfuzz_base::error::{Context, Error, Result};
use elf::Elf;
pub use image::Image;
pub(crate) use recognise::Traits;
pub use spec::{Delivery, FILE_PLACEHOLDER, Spec};
pub use uninstrumented::Uninstrumented;

use crate::build::Sanitizers;
use crate::gcov::Instrumented;

const HARNESS: &str = "LLVMFuzzerTestOneInput";

/// What serves the protocol for a target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Built by cgfuzz: the runtime is linked in.
    Linked,
    /// A harness built for libFuzzer or AFL++, whose engine the preloaded runtime replaces.
    TakenOver,
    /// Built with AFL or AFL++, and run through its own fork server.
    Afl,
    /// Any other dynamic program, under the preloaded fork server.
    Preloaded,
    /// A static program or a script, started anew for each input.
    Spawned,
    /// A Python file, under the Python runner.
    Python,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Target {
    pub spec: Spec,
    pub kind: Kind,
    /// The executable or the Python file, as an absolute path.
    pub program: PathBuf,
    pub image: Image,
    pub is_harness: bool,
    pub sanitizers: Sanitizers,
    /// The shared libraries that it loads at start-up, without the system's.
    pub libraries: Vec<PathBuf>,
    pub(crate) gcov: Option<Arc<Instrumented>>,
    /// The table of breakpoints that it is to plant.
    pub(crate) breakpoints: Option<PathBuf>,
    /// The compiler, for a target that was named by its source.
    pub(crate) built_with: Option<String>,
    /// The `CGFUZZ_SANITIZE` under which `cgfuzz cc` linked it.
    pub(crate) setting: Option<Sanitizers>,
    pub(crate) python: Option<python::Python>,
    pub(crate) traits: Traits,
}

impl Target {
    pub(crate) fn from_program(spec: &Spec, program: PathBuf) -> Result<Self> {
        let (image, bytes) = Image::open(&program).to("read", &spec.path)?;
        let elf = bytes.starts_with(b"\x7fELF").then(|| Elf::parse(&spec.path, &bytes)).transpose()?;
        if elf.is_none() && !bytes.starts_with(b"#!") {
            return Err(unusable(
                &spec.path,
                "is neither a Linux program nor a C, C++ or Python source file",
            ));
        }
        if fs::metadata(&program).to("read", &spec.path)?.permissions().mode() & 0o111 == 0 {
            return Err(unusable(&spec.path, "is not executable; allow that with `chmod +x`"));
        }
        let (kind, is_harness, mut traits) =
            elf.as_ref().map_or((Kind::Spawned, false, Traits::default()), recognise::examine);
        let sanitizers = elf.as_ref().map_or_else(Sanitizers::none, Elf::sanitizers);
        let loader = elf.as_ref().and_then(Elf::loader);
        let libraries = loader.map(|loader| libraries::own_libraries(loader, &program)).unwrap_or_default();
        // Counters are written at exit, or after each input by our own runtime.
        let writes_counters =
            kind == Kind::Linked || !is_harness && matches!(kind, Kind::Preloaded | Kind::Spawned);
        let gcov =
            writes_counters.then(|| Instrumented::find(&program, &bytes, &libraries)).flatten().map(Arc::new);
        if gcov.is_some() && !traits.has_edges && traits.obstacle.is_none() {
            traits.origin = "a --coverage program";
        }
        let (spec, breakpoints, built_with) = (spec.clone(), None, None);
        Ok(Self {
            spec,
            kind,
            program,
            image,
            is_harness,
            sanitizers,
            libraries,
            gcov,
            breakpoints,
            built_with,
            setting: elf.as_ref().and_then(Elf::sanitizer_setting),
            python: None,
            traits,
        })
    }

    pub(crate) fn settle_delivery(&mut self) -> Result<()> {
        let has_placeholder = self.spec.args.iter().any(|argument| argument.contains(FILE_PLACEHOLDER));
        match self.spec.input {
            _ if self.is_harness => self.spec.input = None,
            _ if self.traits.obstacle.is_some() => self.spec.input = Some(Delivery::File),
            Some(Delivery::Arg) if self.kind == Kind::Afl => {
                return Err(Error::Usage(
                    "an AFL++ program cannot take its input as an argument; use --input stdin or file, or \
                     build it with `cgfuzz cc`"
                        .to_owned(),
                ));
            }
            None if has_placeholder => self.spec.input = Some(Delivery::File),
            Some(Delivery::Stdin) if has_placeholder => {
                return Err(Error::Usage(
                    "@@ stands for an input file; drop it, or drop --input stdin".to_owned(),
                ));
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether the target tells which edges an input took.
    pub fn has_edges(&self) -> bool {
        self.traits.has_edges
    }

    /// Fails for a target that can replay inputs, but that a search would only run slowly and blind.
    pub fn check_searchable(&self) -> Result<()> {
        let Some(obstacle) = self.traits.obstacle else { return Ok(()) };
        let problem = format!(
            "is a libFuzzer binary that cgfuzz cannot take over, because {obstacle}. `cgfuzz triage` and \
             `cgfuzz replay` work on it as it is"
        );
        Err(unusable(&self.spec.path, &problem))
    }

    /// Whether one process runs many inputs, so that an input can be affected by earlier ones.
    pub(crate) fn keeps_state(&self) -> bool {
        self.is_harness || self.traits.is_persistent || self.kind == Kind::Python
    }

    /// The exit statuses that count as a crash: the user's, and those that the program's kind implies.
    pub(crate) fn crash_statuses(&self) -> impl Iterator<Item = u8> + '_ {
        self.spec.crash_exit_codes.iter().chain(self.traits.crash_statuses).copied()
    }

    /// Whether it was built with gcov's line counters.
    pub fn has_lines(&self) -> bool {
        self.gcov.is_some()
    }

    /// Whether the target can log the operands of its comparisons.
    pub fn logs_comparisons(&self) -> bool {
        matches!(self.kind, Kind::Linked | Kind::TakenOver | Kind::Python)
            || self.kind == Kind::Preloaded && self.has_edges()
    }

    /// What the target was taken for, in words.
    pub fn describe(&self) -> String {
        let origin = match (&self.built_with, self.kind) {
            (_, Kind::Python) => self.python.as_ref().map(python::Python::origin).unwrap_or_default(),
            (Some(compiler), _) => format!("a source file built with {compiler}"),
            (None, Kind::Spawned) => format!("{}, started anew for each input", self.traits.origin),
            (None, _) if self.traits.is_persistent => format!("{} in persistent mode", self.traits.origin),
            (None, _) => self.traits.origin.to_owned(),
        };
        let entry = match self.spec.input {
            _ if self.is_harness => self.python.as_ref().map_or(HARNESS, |python| &python.entry),
            Some(Delivery::File) => "main, input in a file",
            Some(Delivery::Arg) => "main, input in an argument",
            Some(Delivery::Stdin) => "main, input on stdin",
            None => "main",
        };
        if self.kind == Kind::Python && self.libraries.is_empty() {
            return format!("{origin} ({entry})");
        }
        format!("{origin} ({entry}; sanitizers: {})", self.sanitizers)
    }
}

pub(crate) fn unusable(path: &Path, problem: &str) -> Error {
    Error::Unusable { path: path.to_owned(), problem: problem.to_owned() }
}
