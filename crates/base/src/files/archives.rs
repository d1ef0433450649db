//! A zip that the user names stands for the folder that it unpacks to.
//!
//! Only a path that is named is unpacked. A zip within a folder or within another zip is an input like any
//! other, as a parser of zips needs.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use flate2::read::DeflateDecoder;
use rawzip::{
    CompressionMethod, FileReader, RECOMMENDED_BUFFER_SIZE, ZipArchive, ZipFileHeaderRecord,
};
use tempfile::TempDir;

use super::MAX_INPUT;
use super::scan::Scan;
use crate::error::{Context, Error, Result};
use crate::text::plural;

const MAX_ENTRIES: u64 = 200_000;
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// Past these, a file is unpacked without its folders.
const MAX_DEPTH: usize = 16;
const MAX_FOLDERS: usize = 10_000;
/// A larger zip is not taken for one input.
const MAX_SINGLE_INPUT: u64 = 1 << 20;

/// The zips that have been unpacked. Their files are deleted when this is dropped.
#[derive(Debug, Default)]
pub struct Archives {
    unpacked: Vec<(PathBuf, TempDir)>,
    /// What was left out, with each path as the user knows it.
    pub warnings: Vec<String>,
}

/// The name decides, and not the content, since documents and packages of many kinds are zips too.
pub fn is_zip(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("zip") && path.is_file()
}

/// Whether a zip may have been meant as one input, for a target that reads zips. It then runs whole as well.
pub fn may_be_single_input(path: &Path) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let is_collection = ["seeds", "corpus"].iter().any(|word| name.contains(word));
    is_zip(path)
        && !is_collection
        && path
            .metadata()
            .is_ok_and(|found| found.len() <= MAX_SINGLE_INPUT)
}

impl Archives {
    /// The folder to which a zip has now been unpacked. Any other path is returned as it is.
    pub fn open(&mut self, path: &Path) -> Result<PathBuf> {
        if !is_zip(path) {
            return Ok(path.to_owned());
        }
        let folder = tempfile::tempdir().to("make a folder in", std::env::temp_dir())?;
        let root = folder.path().to_owned();
        let file = File::open(path).to("read", path)?;
        let links = unpack(file, &root).map_err(|refusal| refusal.into_error(path))?;
        if links > 0 {
            self.warnings.push(format!(
                "{} in {} will not be run: links in a zip are never followed",
                plural(links, "link"),
                path.display()
            ));
        }
        self.unpacked.push((path.to_owned(), folder));
        Ok(root)
    }

    /// The inputs in a folder or a zip, or else the file itself.
    pub fn inputs(&mut self, path: &Path) -> Result<Vec<PathBuf>> {
        let scan = Scan::of(&self.open(path)?)?;
        for warning in scan.warnings() {
            self.warnings.push(self.shown(&warning));
        }
        Ok(scan.files)
    }

    /// Like `inputs`, with the zip itself among them if it may have been meant as one.
    pub fn seeds(&mut self, path: &Path) -> Result<Vec<PathBuf>> {
        let mut files = self.inputs(path)?;
        files.extend(may_be_single_input(path).then(|| path.to_owned()));
        Ok(files)
    }

    /// Names each unpacked file in a text as `seeds.zip/name`.
    pub fn shown(&self, text: &str) -> String {
        self.unpacked
            .iter()
            .fold(text.to_owned(), |text, (archive, folder)| {
                text.replace(
                    &*folder.path().to_string_lossy(),
                    &archive.to_string_lossy(),
                )
            })
    }
}

/// Why a zip is not unpacked.
enum Refusal {
    TooLarge(String),
    Unreadable(String),
    Other(Error),
}

impl From<rawzip::Error> for Refusal {
    fn from(cause: rawzip::Error) -> Self {
        Self::Unreadable(format!("it is no zip, or a damaged one ({cause})"))
    }
}

impl Refusal {
    fn into_error(self, archive: &Path) -> Error {
        let (problem, fix) = match self {
            Self::TooLarge(problem) => (problem, "unpack what you need of it yourself"),
            Self::Unreadable(problem) => (problem, "make it again with plain `zip -r`"),
            Self::Other(error) => return error,
        };
        Error::Usage(format!(
            "cannot unpack {}: {problem}; {fix}. If the zip itself is an input, put it in a folder and name that",
            archive.display()
        ))
    }
}

/// Returns the number of links, which are left out.
fn unpack(file: File, root: &Path) -> std::result::Result<usize, Refusal> {
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_file(file, &mut buffer)?;
    check_limits(&archive, &mut buffer)?;
    let mut folders = HashSet::new();
    let mut links = 0;
    let mut entries = archive.entries(&mut buffer);
    while let Some(entry) = entries.next_entry()? {
        let name = entry.file_path().as_bytes();
        if entry.mode().is_symlink() {
            links += 1;
        } else if !entry.is_dir() {
            let bytes = read(&archive, &entry).map_err(|cause| {
                Refusal::Unreadable(format!("{}: {cause}", String::from_utf8_lossy(name)))
            })?;
            let written =
                create(root, name, &mut folders).and_then(|mut file| file.write_all(&bytes));
            written
                .to("unpack a zip into", root)
                .map_err(Refusal::Other)?;
        }
    }
    Ok(links)
}

/// Checks what the zip declares, before anything is written. `read` then holds each file to that.
fn check_limits(
    archive: &ZipArchive<FileReader>,
    buffer: &mut [u8],
) -> std::result::Result<(), Refusal> {
    let mut count = 0;
    let mut unpacked = 0_u64;
    let mut packed = 0_u64;
    let mut entries = archive.entries(buffer);
    while let Some(entry) = entries.next_entry()? {
        let size = entry.uncompressed_size_hint();
        count += 1;
        unpacked = unpacked.saturating_add(size);
        packed = packed.saturating_add(entry.compressed_size_hint());
        let problem = if count > MAX_ENTRIES {
            format!("it has more than {MAX_ENTRIES} entries")
        } else if size > MAX_INPUT as u64 {
            format!("a file in it is over the limit of {} MiB", MAX_INPUT >> 20)
        } else if unpacked > MAX_UNPACKED_BYTES {
            format!(
                "its files are over the limit of {} GiB in all",
                MAX_UNPACKED_BYTES >> 30
            )
        } else {
            continue;
        };
        return Err(Refusal::TooLarge(problem));
    }
    // Entries that share their data would have it decompressed again and again.
    if packed > archive.end_offset() || count < archive.entries_hint() {
        return Err(Refusal::Unreadable(
            "its index does not fit its contents".to_owned(),
        ));
    }
    Ok(())
}

fn read(archive: &ZipArchive<FileReader>, record: &ZipFileHeaderRecord) -> io::Result<Vec<u8>> {
    if record.flags().is_encrypted() {
        return Err(io::Error::other("it needs a password"));
    }
    let entry = archive
        .get_entry(record.wayfinder())
        .map_err(io::Error::other)?;
    let decoder: Box<dyn Read> = match record.compression_method() {
        CompressionMethod::STORE => Box::new(entry.reader()),
        CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.reader())),
        _ => return Err(io::Error::other("it is neither stored nor deflated")),
    };
    let size = record.uncompressed_size_hint();
    let mut bytes = Vec::new();
    entry
        .verifying_reader(decoder)
        .take(size + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 != size {
        return Err(io::Error::other("its size is not the declared one"));
    }
    Ok(bytes)
}

/// Makes a file under `root`, whatever its name says. One whose name is taken or cannot be used gets another.
fn create(root: &Path, name: &[u8], folders: &mut HashSet<PathBuf>) -> io::Result<File> {
    let parts: Vec<_> = name
        .split(|byte| b"/\\".contains(byte))
        .filter(|part| !matches!(*part, b"" | b"." | b".."))
        .map(OsStr::from_bytes)
        .collect();
    if let Some((file, parents)) = parts.split_last().filter(|_| parts.len() <= MAX_DEPTH) {
        let mut folder = root.to_owned();
        folder.extend(parents);
        if !folders.contains(&folder) && folders.len() < MAX_FOLDERS {
            // If this fails, so does the file's creation.
            let _ = fs::create_dir_all(&folder);
            folders.insert(folder.clone());
        }
        if let Ok(created) = File::create_new(folder.join(file)) {
            return Ok(created);
        }
    }
    let renamed = tempfile::Builder::new()
        .prefix("entry-")
        .tempfile_in(root)?;
    Ok(renamed.keep()?.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 64, failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_name_gives_a_file_of_its_own_under_the_root(names in prop::collection::vec("(a|\\.\\.|/|\\\\|\\x00|b{300}){0,5}", 1..8)) {
            let outer = tempfile::tempdir().unwrap();
            let root = outer.path().join("1/2/3");
            fs::create_dir_all(&root).unwrap();
            let mut folders = HashSet::new();
            for name in &names {
                create(&root, name.as_bytes(), &mut folders).unwrap();
            }
            let files = crate::files::walk(outer.path()).unwrap();
            prop_assert_eq!(files.len(), names.len());
            prop_assert!(files.iter().all(|file| file.starts_with(&root)));
        }
    }
}
