//! Recognises a target by looking at it, and says how to start it.

mod delivery;
mod elf;
pub(crate) mod launch;
mod libraries;
mod spec;

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use elf::Elf;
pub use spec::{Delivery, FILE_PLACEHOLDER, Spec};

use crate::build::{Build, Language, Sanitizers, build_cached};
use crate::error::{Context, Error, Result};
use crate::gcov::Instrumented;

const HARNESS: &str = "LLVMFuzzerTestOneInput";

/// What serves the protocol for a target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Built by cgfuzz: the runtime is linked in.
    Linked,
    /// An uninstrumented program under the preloaded fork server.
    Preloaded,
    /// A static program or a script, started anew for each input.
    Spawned,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Target {
    pub spec: Spec,
    pub kind: Kind,
    /// The executable, as an absolute path.
    pub program: PathBuf,
    pub is_harness: bool,
    pub sanitizers: Sanitizers,
    /// The shared libraries that it loads at start-up, without the system's.
    pub libraries: Vec<PathBuf>,
    pub(crate) gcov: Option<Arc<Instrumented>>,
    /// The table of breakpoints that it is to plant.
    pub(crate) breakpoints: Option<PathBuf>,
    /// The compiler, for a target that was named by its source.
    built_with: Option<String>,
}

impl Target {
    /// Looks at the target, and builds it if it is a source file. `on_build` is told before a compile.
    pub fn open(spec: &Spec, on_build: &mut dyn FnMut(&str)) -> Result<Self> {
        let path = &spec.path;
        let metadata = match fs::metadata(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Err(Error::Missing(path.clone())),
            found => found.to("read", path)?,
        };
        if !metadata.is_file() {
            return Err(unusable(path, "is not a file; give --target a source file or a program"));
        }
        let absolute = std::path::absolute(path).to("find", path)?;
        let mut target = if Language::of(path).is_some() {
            Self::from_source(spec, absolute, on_build)?
        } else if spec.sanitize.is_some() || !spec.flags.is_empty() || spec.coverage {
            return Err(unusable(
                path,
                "is already built; --sanitize, --cflags and --coverage are for a source file",
            ));
        } else {
            Self::from_program(spec, absolute)?
        };
        target.settle_delivery()?;
        Ok(target)
    }

    fn from_source(spec: &Spec, source: PathBuf, on_build: &mut dyn FnMut(&str)) -> Result<Self> {
        let mut build = Build::new(vec![source]);
        build.instrumentation.sanitizers = spec.sanitize.clone().unwrap_or_default();
        build.instrumentation.lines = spec.coverage;
        build.flags = spec.flags.iter().map(Into::into).collect();
        let target = Self::from_program(spec, build_cached(&build, on_build)?)?;
        Ok(Self { built_with: Some(build.compiler()?.to_string()), ..target })
    }

    fn from_program(spec: &Spec, program: PathBuf) -> Result<Self> {
        let bytes = fs::read(&program).to("read", &spec.path)?;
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
        let kind = match &elf {
            Some(elf) if elf.section(".cgfuzz").is_some() => Kind::Linked,
            Some(elf) if elf.takes_preload() => Kind::Preloaded,
            _ => Kind::Spawned,
        };
        let is_harness = kind == Kind::Linked && elf.as_ref().is_some_and(|elf| elf.mentions(HARNESS));
        let sanitizers = elf.as_ref().map_or_else(Sanitizers::none, Elf::sanitizers);
        let loader = elf.as_ref().and_then(Elf::loader);
        let libraries = loader.map(|loader| libraries::own_libraries(loader, &program)).unwrap_or_default();
        // Counters are written at exit, or after each input by our own runtime.
        let writes_counters =
            kind == Kind::Linked || !is_harness && matches!(kind, Kind::Preloaded | Kind::Spawned);
        let gcov =
            writes_counters.then(|| Instrumented::find(&program, &bytes, &libraries)).flatten().map(Arc::new);
        let (spec, breakpoints, built_with) = (spec.clone(), None, None);
        Ok(Self { spec, kind, program, is_harness, sanitizers, libraries, gcov, breakpoints, built_with })
    }

    fn settle_delivery(&mut self) -> Result<()> {
        let has_placeholder = self.spec.args.iter().any(|argument| argument.contains(FILE_PLACEHOLDER));
        match self.spec.input {
            _ if self.is_harness => self.spec.input = None,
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
        self.kind == Kind::Linked
    }

    /// Whether it was built with gcov's line counters.
    pub fn has_lines(&self) -> bool {
        self.gcov.is_some()
    }

    /// What the target was taken for, in words.
    pub fn describe(&self) -> String {
        let origin = match (&self.built_with, self.kind) {
            (Some(compiler), _) => format!("a source file built with {compiler}"),
            (None, Kind::Linked) => "a program built by cgfuzz".to_owned(),
            (None, Kind::Preloaded) if self.has_lines() => "a --coverage program".to_owned(),
            (None, Kind::Spawned) if self.has_lines() => {
                "a --coverage program, started anew for each input".to_owned()
            }
            (None, Kind::Preloaded) => "an uninstrumented program".to_owned(),
            (None, Kind::Spawned) => "an uninstrumented program, started anew for each input".to_owned(),
        };
        let entry = match self.spec.input {
            _ if self.is_harness => HARNESS,
            Some(Delivery::File) => "main, input in a file",
            Some(Delivery::Arg) => "main, input in an argument",
            Some(Delivery::Stdin) => "main, input on stdin",
            None => "main",
        };
        format!("{origin} ({entry}; sanitizers: {})", self.sanitizers)
    }
}

fn unusable(path: &Path, problem: &str) -> Error {
    Error::Unusable { path: path.to_owned(), problem: problem.to_owned() }
}
