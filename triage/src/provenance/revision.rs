//! Decides which commit a target was built from.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cgfuzz_base::files;

use super::binary::BuildInfo;
use super::checkout::Checkout;

/// Where it is not known which files a target is made of, all files with these endings are taken for them.
const SOURCE_ENDINGS: [&str; 12] = [
    "c", "cc", "cpp", "cxx", "h", "hh", "hpp", "hxx", "inc", "rs", "py", "pyx",
];

#[derive(Debug, Default)]
pub(super) struct Revision {
    pub commit: Option<String>,
    /// How the code differs from the commit, or why there is none although there is a checkout.
    pub caveat: Option<String>,
}

impl Revision {
    /// For code that cgfuzz has just compiled or loaded from `path`. `used` are its files, if they are known.
    pub fn of_source(path: &Path, used: &[PathBuf]) -> Self {
        Checkout::holding(path)
            .map_or_else(Self::default, |checkout| Self::of_head(&checkout, used))
    }

    /// For a program that was built at some earlier time. It comes first, and then its shared libraries.
    pub fn of_binaries(binaries: &[(&Path, &BuildInfo)]) -> Self {
        let Some(checkout) = checkout_of_program(binaries[0].0, binaries[0].1) else {
            return Self::default();
        };
        let mut used = Vec::new();
        for (number, (binary, info)) in binaries.iter().enumerate() {
            let inside = info
                .files
                .iter()
                .filter(|file| file.starts_with(&checkout.root));
            let mut files: Vec<_> = inside.cloned().collect();
            if files.is_empty() && number == 0 {
                files = checkout.tracked();
                files.retain(|file| is_source(file));
            }
            let built = modified(binary);
            if let Some(newer) = files.iter().find(|file| modified(file) > built) {
                let caveat = format!("{} is newer than {}", shown(newer), shown(binary));
                return Self {
                    commit: None,
                    caveat: Some(caveat),
                };
            }
            used.extend(files);
        }
        Self::of_head(&checkout, &used)
    }

    fn of_head(checkout: &Checkout, used: &[PathBuf]) -> Self {
        let Some(commit) = checkout.head() else {
            let caveat = "git names no commit for the checkout".to_owned();
            return Self {
                commit: None,
                caveat: Some(caveat),
            };
        };
        // Other changes do not count, since a crash directory or a corpus may be under version control too.
        let is_used = |changed: &&PathBuf| match used {
            [] => is_source(changed),
            _ => used.iter().any(|file| file.starts_with(changed)),
        };
        let changed = checkout.changed();
        let changed: Vec<_> = changed.iter().filter(is_used).collect();
        let caveat = changed.first().map(|first| {
            let others = if changed.len() > 1 {
                " and other files"
            } else {
                ""
            };
            format!("with uncommitted changes to {}{others}", shown(first))
        });
        Self {
            commit: Some(commit),
            caveat,
        }
    }
}

/// A program may be built outside the checkout of its sources, or be kept in another.
fn checkout_of_program(program: &Path, info: &BuildInfo) -> Option<Checkout> {
    let has_a_file = |checkout: &Checkout| {
        info.files
            .iter()
            .any(|file| file.starts_with(&checkout.root))
    };
    match Checkout::holding(program) {
        Some(own) if has_a_file(&own) || info.sources.is_empty() => Some(own),
        _ => info
            .sources
            .iter()
            .chain(&info.files)
            .find_map(|file| Checkout::holding(file)),
    }
}

pub fn is_source(file: &Path) -> bool {
    file.extension()
        .is_some_and(|ending| SOURCE_ENDINGS.iter().any(|known| ending == *known))
}

fn modified(file: &Path) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}

fn shown(file: &Path) -> String {
    files::shortest(file).display().to_string()
}
