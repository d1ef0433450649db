//! The tables of a configuration for harnesses that were drafted.

use std::collections::BTreeSet;
use std::env;
use std::fmt::Write;
use std::path::Path;

use cgfuzz_base::files;
use cgfuzz_triage::subject;
use toml_writer::{ToTomlKey, ToTomlValue};

use super::DEFAULT_FILE;
use crate::ci::discover;
use crate::draft::{DraftOptions, Outcome};

/// A target's name and its table.
pub struct Table {
    pub name: String,
    pub text: String,
}

/// A table for each harness, for a configuration in `home` that has the targets `taken`.
pub fn tables(
    options: &DraftOptions,
    outcome: &Outcome,
    home: &Path,
    mut taken: BTreeSet<String>,
) -> Vec<Table> {
    let from_home = |path: &Path| discover::text(&files::relative_to(path, home));
    let mut tables = Vec::new();
    for written in &outcome.harnesses {
        let mut keys = vec![("target", vec![from_home(&written.path)])];
        for (key, value) in keys_of(&written.options) {
            let value = match key {
                "project" => from_home(Path::new(value)),
                _ => value.to_owned(),
            };
            match keys.iter_mut().find(|(known, _)| *known == key) {
                Some((_, values)) => values.push(value),
                None => keys.push((key, vec![value])),
            }
        }
        keys.push((
            "seeds",
            options.seeds.iter().map(|path| from_home(path)).collect(),
        ));
        let stem = subject::default_name(Path::new(written.path.file_stem().unwrap_or_default()));
        let name = discover::free_name(&stem, &mut taken);
        let mut text = format!("\n[targets.{}]\n", name.to_toml_key());
        for (key, values) in keys {
            let _ = match &values[..] {
                [] => Ok(()),
                [only] => writeln!(text, "{key} = {}", only.to_toml_value()),
                all => writeln!(text, "{key} = {}", all.to_toml_value()),
            };
        }
        tables.push(Table { name, text });
    }
    tables
}

/// The names and values of options, each of which is `--name=value` or `--name value`.
fn keys_of(options: &[String]) -> Vec<(&str, &str)> {
    let mut words = options.iter().map(String::as_str);
    let mut keys = Vec::new();
    while let Some(word) = words.next() {
        let option = word.trim_start_matches('-');
        let pair = option.split_once('=');
        keys.push(pair.unwrap_or_else(|| (option, words.next().unwrap_or_default())));
    }
    keys
}

/// Says how to add the harnesses to the repository's configuration, if it has one.
pub fn advice(options: &DraftOptions, outcome: &Outcome) -> Option<String> {
    let here = env::current_dir().ok()?;
    let is_top = |above: &&Path| above.join(".git").exists() || above.join(DEFAULT_FILE).exists();
    let home = here.ancestors().find(is_top)?;
    let file = files::relative_to(&home.join(DEFAULT_FILE), &here);
    if !file.is_file() || !files::normalize(&outcome.harnesses.first()?.path).starts_with(home) {
        return None;
    }
    let targets = super::read(&file).map(|config| config.targets);
    let taken = targets.into_iter().flatten().map(|target| target.name);
    let tables = tables(options, outcome, home, taken.collect());
    let text: String = tables.into_iter().map(|table| table.text).collect();
    let caveat = if home != here && text.contains("\ncflags = ") {
        ", with the paths in `cflags` relative to that file"
    } else {
        ""
    };
    Some(format!(
        "to have `cgfuzz ci` fuzz them, add this to {}{caveat}:\n{}",
        file.display(),
        text.trim_end()
    ))
}
