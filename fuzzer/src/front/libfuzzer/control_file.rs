//! `-merge_control_file`, in libFuzzer's format: the number of files, the number of those in the first folder,
//! a line for each file's name, and then for each file that was run
//!
//! ```text
//! STARTED <index> <size>
//! FT <index> <feature>...    unless it failed
//! ```

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufWriter, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Context, Result};

/// The first line after the names. libFuzzer refuses a file that has it, and cgfuzz one that lacks it,
/// since the features of another build have other numbers.
fn build_line(build: &str) -> String {
    format!("BUILD {build}")
}

/// A file's size as it was run, and its features.
pub type Coverage = (usize, Vec<u32>);

/// The coverage of each file that an earlier merge has run to its end with this build. `None` if the text is
/// no control file of this build.
pub fn parse(text: impl BufRead, build: &str) -> Option<HashMap<PathBuf, Coverage>> {
    let mut lines = text.split(b'\n').map_while(io::Result::ok);
    let count = String::from_utf8(lines.next()?).ok()?.parse().ok()?;
    lines.next()?;
    let names: Vec<_> = lines.by_ref().take(count).collect();
    if lines.next()? != build_line(build).as_bytes() {
        return None;
    }
    let mut known = HashMap::new();
    let mut started = None;
    // A merge that was killed may have left half a line. So a line of features counts only once another follows.
    let mut finished = None;
    for line in lines.map_while(|line| String::from_utf8(line).ok()) {
        known.extend(finished.take());
        let mut words = line.split(' ');
        let marker = words.next();
        let numbers: Option<Vec<u32>> = words.map(|word| word.parse().ok()).collect();
        let Some(numbers) = numbers else {
            break;
        };
        match (marker, numbers.as_slice(), started) {
            (Some("STARTED"), &[index, size], _) => started = Some((index, size as usize)),
            (Some("FT"), [index, features @ ..], Some((expected, size))) if *index == expected => {
                let name = OsString::from_vec(names.get(expected as usize)?.clone());
                finished = Some((PathBuf::from(name), (size, features.to_vec())));
            }
            _ => {}
        }
    }
    Some(known)
}

pub struct Writer<W: Write = BufWriter<File>> {
    path: PathBuf,
    out: W,
}

impl Writer {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            out: BufWriter::new(File::create(path).to("write", path)?),
        })
    }
}

impl<W: Write> Writer<W> {
    fn write(&mut self, lines: &[u8]) -> Result<()> {
        let written = self.out.write_all(lines).and_then(|()| self.out.flush());
        written.to("write", &self.path)
    }

    pub fn begin(&mut self, files: &[&Path], in_first_folder: usize, build: &str) -> Result<()> {
        let mut lines = format!("{}\n{in_first_folder}\n", files.len()).into_bytes();
        for file in files {
            // A name with a line break matches no file later, so that file runs again.
            let name = file.as_os_str().as_encoded_bytes().iter();
            lines.extend(name.map(|&byte| if byte == b'\n' { 0 } else { byte }));
            lines.push(b'\n');
        }
        lines.extend(build_line(build).bytes().chain([b'\n']));
        self.write(&lines)
    }

    pub fn add(&mut self, index: usize, size: usize, features: Option<&[u32]>) -> Result<()> {
        let mut lines = Vec::new();
        let _ = writeln!(lines, "STARTED {index} {size}");
        if let Some(features) = features {
            let _ = write!(lines, "FT {index}");
            for feature in features {
                let _ = write!(lines, " {feature}");
            }
            let _ = writeln!(lines, "\nCOV {index}");
        }
        self.write(&lines)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Listed = (PathBuf, usize, Option<Vec<u32>>);

    fn text_of(files: &[Listed]) -> Vec<u8> {
        let mut writer = Writer {
            path: PathBuf::new(),
            out: Vec::new(),
        };
        let names: Vec<_> = files.iter().map(|(name, ..)| name.as_path()).collect();
        writer.begin(&names, 0, "b1").unwrap();
        for (index, (_, size, features)) in files.iter().enumerate() {
            writer.add(index, *size, features.as_deref()).unwrap();
        }
        writer.out
    }

    fn files() -> impl Strategy<Value = Vec<Listed>> {
        let features = prop::option::of(prop::collection::vec(any::<u32>(), 0..5));
        let listed = |files: Vec<(usize, Option<Vec<u32>>)>| {
            let named = |(index, (size, features))| (format!("a b/{index}").into(), size, features);
            files.into_iter().enumerate().map(named).collect()
        };
        prop::collection::vec((0_usize..5000, features), 0..6).prop_map(listed)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_whole_file_gives_all_and_a_cut_one_nothing_wrong(files in files(), cut: prop::sample::Index) {
            let text = text_of(&files);
            let passed = |(name, size, features): Listed| Some((name, (size, features?)));
            let expected: HashMap<_, _> = files.into_iter().filter_map(passed).collect();
            prop_assert_eq!(parse(&text[..], "b1"), Some(expected.clone()));
            prop_assert_eq!(parse(&text[..], "b2"), None);
            for (name, coverage) in parse(&text[..cut.index(text.len())], "b1").unwrap_or_default() {
                prop_assert_eq!(expected.get(&name), Some(&coverage));
            }
        }
    }
}
