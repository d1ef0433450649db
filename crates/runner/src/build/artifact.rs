//! A built program, and what its file says about it. `RunPlan` decides how it is run.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Context, Error, Result};

use crate::binary::elf::Elf;
use crate::binary::image::Image;
use crate::binary::libraries;
use crate::sanitizer::Sanitizers;

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Artifact {
    /// The executable or the script, as an absolute path.
    pub program: PathBuf,
    pub image: Image,
    pub sanitizers: Sanitizers,
    /// The shared libraries that it loads at start-up, without the system's.
    pub libraries: Vec<PathBuf>,
    pub(crate) system_libraries: Vec<PathBuf>,
    /// The compiler, if cgfuzz has built it from a recipe.
    pub built_with: Option<String>,
    /// The `CGFUZZ_SANITIZE` under which `cgfuzz cc` linked it.
    pub(crate) setting: Option<Sanitizers>,
}

impl Artifact {
    /// An artifact whose content is not examined, such as a script.
    pub(crate) fn script(program: &Path, shown: &Path) -> Result<Self> {
        Ok(Self {
            program: program.to_owned(),
            image: Image::open(program).to("read", shown)?,
            sanitizers: Sanitizers::none(),
            libraries: Vec::new(),
            system_libraries: Vec::new(),
            built_with: None,
            setting: None,
        })
    }

    /// `shown` is the path that errors name.
    pub(crate) fn read(program: &Path, shown: &Path) -> Result<Self> {
        Self::read_with(program, shown, None)
    }

    /// Like `read`, for a program that is started with this `LD_LIBRARY_PATH`.
    pub(crate) fn read_with(
        program: &Path,
        shown: &Path,
        library_path: Option<&OsStr>,
    ) -> Result<Self> {
        let unusable = |problem: &str| Error::Unusable {
            path: shown.to_owned(),
            problem: problem.to_owned(),
        };
        let mut artifact = Self::script(program, shown)?;
        let bytes = artifact.image.bytes().to("read", shown)?;
        let elf = Elf::parse_if_elf(shown, &bytes)?;
        if elf.is_none() && !bytes.starts_with(b"#!") {
            return Err(unusable(
                "is neither a Linux program nor a C, C++ or Python source file",
            ));
        } else if fs::metadata(program)
            .to("read", shown)?
            .permissions()
            .mode()
            & 0o111
            == 0
        {
            return Err(unusable("is not executable; allow that with `chmod +x`"));
        }
        if let Some(elf) = elf {
            artifact.sanitizers = elf.sanitizers();
            artifact.setting = elf.sanitizer_setting();
            let loaded = elf
                .loader()
                .map(|loader| libraries::loaded_by(loader, program, library_path));
            (artifact.system_libraries, artifact.libraries) = loaded
                .into_iter()
                .flatten()
                .partition(|library| libraries::is_system_library(library));
        }
        Ok(artifact)
    }

    /// A path that leads to the program as it was read, even if a rebuild has replaced its file.
    pub fn runnable_path(&self) -> PathBuf {
        self.image
            .stand_in()
            .unwrap_or_else(|| self.program.clone())
    }
}
