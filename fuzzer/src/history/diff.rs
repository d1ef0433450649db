//! The output of `git diff`: which lines changed, and where each old line went.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cgfuzz_triage::pipeline::presence::FollowedLine;

/// An old line was edited, and not removed, if a line that replaces it is at least this similar.
const LEAST_SIMILARITY: f64 = 0.5;
/// Of two lines that are nearly as similar, the one nearer to the old line's place is taken.
const DISTANCE_PENALTY: f64 = 0.02;
/// Comparing two lines takes time in proportion to both lengths, so only this much of each counts.
const COMPARED_LETTERS: usize = 200;

/// Old lines and the new ones that replace them. If there are none, the start is where they would be.
#[derive(Debug, Default)]
struct Edit {
    old_start: u32,
    old: Vec<String>,
    new_start: u32,
    new: Vec<String>,
}

/// A path is `None` if that side lacks the file.
#[derive(Debug, Default)]
pub struct FileDiff {
    old_path: Option<PathBuf>,
    pub path: Option<PathBuf>,
    edits: Vec<Edit>,
}

/// Its paths start at the repository's root.
#[derive(Debug, Default)]
pub struct Diff {
    pub files: Vec<FileDiff>,
}

impl Diff {
    pub fn parse(text: &str) -> Self {
        let mut files: Vec<FileDiff> = Vec::new();
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            if line.starts_with("diff --git ") {
                files.push(FileDiff::default());
            }
            let Some(file) = files.last_mut() else {
                continue;
            };
            if let Some(name) = line.strip_prefix("--- ") {
                file.old_path = path_in(name, "a/");
            } else if let Some(name) = line.strip_prefix("+++ ") {
                file.path = path_in(name, "b/");
            } else if let Some(name) = line.strip_prefix("rename from ") {
                file.old_path = path_in(name, "");
            } else if let Some(name) = line.strip_prefix("rename to ") {
                file.path = path_in(name, "");
            } else if let Some(header) = line.strip_prefix("@@ -") {
                file.read_hunk(header, &mut lines);
            }
        }
        Self { files }
    }

    /// The old side's name for a file of the new side, if it has been renamed.
    pub fn old_name(&self, file: &Path) -> Option<&Path> {
        let mut files = self.files.iter();
        let diff = files.find(|diff| diff.path.as_deref() == Some(file))?;
        diff.old_path.as_deref().filter(|old| *old != file)
    }

    /// Where a line of the old side is on the new one; `None` if it was removed.
    pub fn follow(&self, old_file: &Path, line: u32) -> Option<FollowedLine> {
        let mut files = self.files.iter();
        let Some(diff) = files.find(|diff| diff.old_path.as_deref() == Some(old_file)) else {
            return Some(FollowedLine {
                file: old_file.to_owned(),
                line,
                is_edited: false,
            });
        };
        let before = diff.edits.iter().rfind(|edit| edit.old_start <= line);
        let (line, is_edited) = before.map_or(Some((line, false)), |edit| edit.follow(line))?;
        Some(FollowedLine {
            file: diff.path.clone()?,
            line,
            is_edited,
        })
    }
}

impl FileDiff {
    fn read_hunk<'a>(&mut self, header: &str, lines: &mut impl Iterator<Item = &'a str>) {
        let range = |text: &str| {
            let (start, count) = text.split_once(',').unwrap_or((text, "1"));
            let (start, count) = (start.parse::<u32>().ok()?, count.parse::<u32>().ok()?);
            // An empty range names the line before it.
            let start = start.checked_add(u32::from(count == 0))?;
            Some(start..start.checked_add(count)?)
        };
        let mut ranges = header
            .split(' ')
            .map(|word| range(word.trim_start_matches('+')));
        let (Some(mut old), Some(mut new)) = (ranges.next().flatten(), ranges.next().flatten())
        else {
            return;
        };
        let mut edit: Option<Edit> = None;
        while (!old.is_empty() || !new.is_empty())
            && let Some(line) = lines.next()
        {
            let begin = || Edit {
                old_start: old.start,
                new_start: new.start,
                ..Edit::default()
            };
            if let Some(text) = line.strip_prefix('-') {
                edit.get_or_insert_with(begin).old.push(compared(text));
                old.next();
            } else if let Some(text) = line.strip_prefix('+') {
                edit.get_or_insert_with(begin).new.push(compared(text));
                new.next();
            } else if !line.starts_with('\\') {
                self.edits.extend(edit.take());
                old.next();
                new.next();
            }
        }
        self.edits.extend(edit);
    }

    /// The new side's added and edited lines.
    pub fn changed_lines(&self) -> BTreeSet<u32> {
        let lines = |edit: &Edit| (edit.new_start..).take(edit.new.len());
        self.edits.iter().flat_map(lines).collect()
    }

    /// The new side's lines that follow removed ones.
    pub fn lines_after_removals(&self) -> impl Iterator<Item = u32> {
        let removals = self.edits.iter().filter(|edit| edit.new.is_empty());
        removals.map(|edit| edit.new_start)
    }
}

impl Edit {
    /// The new number of an old line in or after this edit, and whether it is in it.
    fn follow(&self, line: u32) -> Option<(u32, bool)> {
        let offset = (line - self.old_start) as usize;
        let Some(text) = self.old.get(offset) else {
            let moved = u32::try_from(offset - self.old.len() + self.new.len()).ok()?;
            return Some((self.new_start.checked_add(moved)?, false));
        };
        let candidates = self.new.iter().map(|new| similarity(text, new)).enumerate();
        let rank = |&(index, similarity): &(usize, f64)| {
            similarity - DISTANCE_PENALTY * (1.0 + index.abs_diff(offset) as f64).log2()
        };
        let (index, _) = candidates
            .filter(|&(_, similarity)| similarity >= LEAST_SIMILARITY)
            .max_by(|one, other| rank(one).total_cmp(&rank(other)))?;
        Some((self.new_start + index as u32, true))
    }
}

/// From 0 to 1. Text that is added to a line counts half as much as text that is replaced.
fn similarity(old: &str, new: &str) -> f64 {
    let [old_size, new_size] = [old, new].map(|line| line.chars().count().max(1) as f64);
    let shared = strsim::normalized_levenshtein(old, new);
    shared.midpoint(shared * old_size.max(new_size) / old_size)
}

fn compared(line: &str) -> String {
    let letters = line.chars().filter(|letter| !letter.is_whitespace());
    letters.take(COMPARED_LETTERS).collect()
}

/// git ends a name that has a space with a tab, and quotes one that has a quote, a tab or a backslash.
fn path_in(name: &str, prefix: &str) -> Option<PathBuf> {
    let name = name.trim_end_matches('\t');
    let unquoted = serde_json::from_str::<String>(name);
    let name = unquoted.as_deref().unwrap_or(name);
    name.strip_prefix(prefix).map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &str = "\
diff --git a/old name.c b/new.c
rename from old name.c
rename to new.c
--- a/old name.c\t
+++ b/new.c
@@ -2,0 +3,2 @@ int f() {
+++ counter;
+added();
@@ -5,2 +7,2 @@
-copy(to, from, size);
--- x;
+check(length);
+copy(to, from, length);
@@ -9 +10,0 @@
-gone();
diff --git a/sub/\"q\".c b/sub/\"q\".c
--- \"a/sub/\\\"q\\\".c\"
+++ \"b/sub/\\\"q\\\".c\"
@@ -1,3 +1,4 @@
 one
+two

 four
\\ No newline at end of file
diff --git a/removed.c b/removed.c
--- a/removed.c
+++ /dev/null
@@ -1 +0,0 @@
-all();
";

    #[test]
    fn an_old_line_is_followed_through_moves_edits_and_renames() {
        let diff = Diff::parse(SAMPLE);
        let follow = |file: &str, line| {
            let found = diff.follow(Path::new(file), line)?;
            Some(format!(
                "{}:{} {}",
                found.file.display(),
                found.line,
                found.is_edited
            ))
        };
        for (file, line, expected) in [
            ("old name.c", 2, Some("new.c:2 false")),
            ("old name.c", 3, Some("new.c:5 false")),
            ("old name.c", 5, Some("new.c:8 true")),
            ("old name.c", 6, None),
            ("old name.c", 9, None),
            ("old name.c", 10, Some("new.c:11 false")),
            ("sub/\"q\".c", 3, Some("sub/\"q\".c:4 false")),
            ("removed.c", 1, None),
            ("untouched.c", 7, Some("untouched.c:7 false")),
        ] {
            assert_eq!(follow(file, line).as_deref(), expected, "{file}:{line}");
        }
        assert_eq!(diff.files[0].changed_lines(), [3, 4, 7, 8].into());
        assert_eq!(
            diff.files[0].lines_after_removals().collect::<Vec<_>>(),
            [11]
        );
        assert_eq!(diff.files[1].changed_lines(), [2].into());
    }

    #[test]
    fn an_extended_line_is_not_taken_for_a_similar_new_one() {
        let hunk = "@@ -3 +3,3 @@\n-return data[9];\n+return data[9] / 2;\n+}\n+return data[8];\n";
        let diff = Diff::parse(&format!("diff --git a/a b/a\n--- a/a\n+++ b/a\n{hunk}"));
        assert_eq!(diff.follow(Path::new("a"), 3).unwrap().line, 3);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]
        #[test]
        fn in_a_damaged_diff_an_edited_line_is_still_a_changed_one(
            at in 0..SAMPLE.len(), cut in 0..12_usize, put in "[-+@, 0-9\n]{0,12}", line in 0..20_u32,
        ) {
            let diff = Diff::parse(&[&SAMPLE[..at], &put, &SAMPLE[SAMPLE.len().min(at + cut)..]].concat());
            if let Some(found) = diff.follow(Path::new("old name.c"), line).filter(|found| found.is_edited) {
                prop_assert!(diff.files.iter().any(|file| file.changed_lines().contains(&found.line)));
            }
        }
    }
}
