//! Takes secrets out of a record and its inputs, before they are written, shown or sent.

use std::collections::HashMap;
use std::sync::Arc;

use cgfuzz_base::error::Result;
use cgfuzz_base::files::content_name;
use cgfuzz_base::secrets::{self, Secrets};
use cgfuzz_http::curl;
use cgfuzz_http::service::ServiceSpec;

use super::{Command, Explanation, Provenance, Record};
use crate::case::{Case, History};

impl Command {
    /// Returns `known` together with the secrets that are written in this command.
    fn add_secrets_to(&self, known: &Arc<Secrets>) -> Arc<Secrets> {
        let secrets = known
            .with_arguments(&self.spec.args)
            .with_arguments(&self.spec.flags);
        let mut service = self.service.clone();
        let texts = service.iter_mut().flat_map(ServiceSpec::texts_mut);
        texts.fold(secrets, |secrets, text| secrets.with_command(text))
    }

    /// Registers any secrets that an older cgfuzz stored in this command, before it is shown or run.
    pub(crate) fn learn_secrets(&self) {
        secrets::learn_arguments(&self.spec.args);
        secrets::learn_arguments(&self.spec.flags);
        if let Some(mut service) = self.service.clone() {
            service
                .texts_mut()
                .for_each(|text| secrets::learn_command(text));
        }
    }

    /// Replaces each secret with a reference to it, which is filled in again when the target is opened.
    #[must_use]
    pub(crate) fn concealed(mut self) -> Self {
        let secrets = self.add_secrets_to(&secrets::known());
        let of_project = self
            .spec
            .project
            .iter_mut()
            .flat_map(|project| &mut project.flags);
        for word in self
            .spec
            .args
            .iter_mut()
            .chain(&mut self.spec.flags)
            .chain(of_project)
        {
            *word = secrets.conceal(word);
        }
        self.service
            .iter_mut()
            .for_each(|service| service.conceal(&secrets));
        self
    }
}

/// Replaces every secret in the arguments with a NUL, so that their hash neither depends on nor reveals one.
pub(super) fn without_secrets(arguments: &[String]) -> Vec<String> {
    let secrets = secrets::known().with_arguments(arguments);
    let anonymous = |word: &String| {
        let concealed = secrets.conceal(word);
        let references = secrets::plain_references(&concealed);
        references.fold(concealed.clone(), |word, (reference, _)| {
            word.replace(&reference, "\0")
        })
    };
    arguments.iter().map(anonymous).collect()
}

impl Record {
    /// The secrets of this process, and those in the record's commands, which an earlier release stored.
    pub(crate) fn secrets(&self) -> Arc<Secrets> {
        let commands = self
            .targets
            .values()
            .filter_map(|in_target| in_target.command.as_ref());
        commands.fold(secrets::known(), |secrets, command| {
            command.add_secrets_to(&secrets)
        })
    }

    /// Masks secrets in all text that came from the target or its source. The commands are left runnable.
    pub(crate) fn mask_text(&mut self) {
        // A label in the report can mark a value as a secret, even one that this process does not know. The
        // curl commands at its end are not searched for labels, since the fuzzer made up their values.
        let printed = self.report.split(curl::HEADING).next().unwrap_or_default();
        let secrets = self
            .secrets()
            .with_labelled(printed)
            .with_labelled(&self.output)
            .with_labelled(&self.message);
        let other_frames = self
            .other_stacks
            .iter_mut()
            .flat_map(|stack| &mut stack.frames);
        let frames = self.stack.iter_mut().chain(other_frames);
        let quoted_code = frames.filter_map(|frame| frame.code.as_mut());
        let provenances = self
            .targets
            .values_mut()
            .filter_map(|in_target| in_target.provenance.as_mut());
        let branches = self
            .oracle
            .iter_mut()
            .flat_map(|oracle| oracle.branches.iter_mut().flatten());
        let texts = [&mut self.message, &mut self.report, &mut self.output]
            .into_iter()
            .chain(self.explanation.iter_mut().flat_map(Explanation::texts_mut))
            .chain(branches.filter_map(|branch| branch.source.as_mut()))
            .chain(provenances.flat_map(Provenance::texts_mut))
            .chain(&mut self.input_value)
            .chain(&mut self.source);
        for text in texts.chain(&mut self.suppression).chain(quoted_code) {
            *text = secrets.mask(text);
        }
    }

    /// Takes the secrets out of the whole record. An input that changes gets a new name, in the record
    /// and in `contents`.
    pub(crate) fn redact(&mut self, contents: &mut HashMap<String, Vec<u8>>) {
        self.conceal_contents(contents);
        self.mask_text();
        for in_target in self.targets.values_mut() {
            in_target.command = in_target.command.take().map(Command::concealed);
        }
    }

    fn conceal_contents(&mut self, contents: &mut HashMap<String, Vec<u8>>) {
        let secrets = self.secrets();
        let mut conceal = |name: &mut String, is_history: bool| {
            let Some(bytes) = contents.get(name.as_str()) else {
                return;
            };
            let concealed = if is_history {
                conceal_history(&secrets, bytes)
            } else {
                secrets.conceal_input(bytes).into()
            };
            if concealed != *bytes {
                *name = content_name(&concealed);
                contents.insert(name.clone(), concealed);
            }
        };
        conceal(&mut self.minimized, false);
        conceal(&mut self.original, false);
        for in_target in self.targets.values_mut() {
            for stored in &mut in_target.inputs {
                conceal(&mut stored.input, false);
                stored
                    .history
                    .iter_mut()
                    .for_each(|history| conceal(history, true));
            }
            // An input that was filed again with its secrets filled in is now a duplicate of the stored one.
            in_target.inputs.dedup_by(|later, earlier| {
                later.input == earlier.input && later.history == earlier.history
            });
        }
    }
}

/// Conceals each input by itself, since its size is stored before it and may change.
pub(super) fn conceal_history(secrets: &Secrets, bytes: &[u8]) -> Vec<u8> {
    if !secrets.is_in_input(bytes) {
        return bytes.to_vec();
    }
    let history = History::from_bytes(bytes.to_vec());
    let inputs: Vec<_> = history
        .inputs()
        .map(|input| secrets.conceal_input(input))
        .collect();
    let concealed: History = inputs.iter().map(AsRef::as_ref).collect();
    concealed.bytes().to_vec()
}

impl Case {
    /// Fills a stored case's secrets back in. The error names the environment variable that is missing.
    pub(crate) fn revealed(self) -> Result<Self> {
        let stored = self.sequence().into_iter();
        let inputs: Result<Vec<_>> = stored.map(secrets::reveal_input).collect();
        let case = Self::of_sequence(&inputs?.iter().map(Vec::as_slice).collect::<Vec<_>>());
        Ok(case.with_memory(self.memory))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_with_a_secret_keeps_its_inputs_apart() {
        secrets::learn_credential("CGFUZZ_SECRET_HISTORY", "madeUp0123history");
        let case = Case::of_sequence(&[b"login madeUp0123history", b"", b"open", b"close"]);
        let stored = conceal_history(&secrets::known(), case.history.bytes());
        assert!(!String::from_utf8_lossy(&stored).contains("madeUp"));
        let read = Case {
            history: History::from_bytes(stored),
            ..case.clone()
        };
        assert_eq!(read.revealed().unwrap(), case);
    }
}
