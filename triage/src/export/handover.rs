//! The files that show one finding to someone who has no cgfuzz.

use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Context, Error, Result};
use cgfuzz_base::names::{EXPORTED_HISTORY, EXPORTED_INPUT};
use cgfuzz_base::text::{plural, printable_lines};
use cgfuzz_base::{files, secrets};
use cgfuzz_runner::build;
use cgfuzz_runner::target::python;
use minijinja::{Value, context};

use super::repository::Repository;
use super::reproduce::{CLIENT, DRIVER, PROVIDER, Reproduction};
use super::view::{self, line_of};
use super::{Export, templates};
use crate::case::History;
use crate::cause::{Cause, describe_bytes};
use crate::class::Class;
use crate::store::{Record, Reproducibility, Store, TargetStatus};
use crate::trust::Trust;

const MAX_SOURCE_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct Handover {
    /// Each with its path inside the finding's folder.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// What may keep the input from showing the bug, as sentences.
    pub caveats: Vec<String>,
}

impl Handover {
    pub fn new(store: &Store, cause: &Cause, record: &Record) -> Result<Self> {
        let (_, in_target) = record
            .main_target()
            .ok_or_else(|| Error::Usage(format!("{} has no target", record.id)))?;
        let mut handover = Self::default();
        handover.add_inputs(store, record, in_target)?;
        handover.add_caveats(record, in_target);
        let mut reproduction = Reproduction::new(record, in_target);
        if reproduction
            .as_ref()
            .is_some_and(Reproduction::needs_driver)
        {
            handover.add(DRIVER, include_bytes!("main.c"));
        }
        if reproduction
            .as_ref()
            .and_then(Reproduction::client)
            .is_some()
        {
            handover.add(CLIENT, include_bytes!("send.py"));
        }
        let source = handover.add_source(store, record, in_target);
        if let Some(reproduction) = &mut reproduction {
            reproduction.needs_provider = handover.add_provider();
        }
        handover.add("report.txt", store.write_up(record).as_bytes());

        let others = cause.findings.iter().filter(|other| other.id != record.id);
        let title = |other: &&Record| {
            line_of(
                &format!("{} {} in {}", other.id, other.class, other.place()),
                500,
            )
        };
        let deciding = record.explanation().map(|found| &found.deciding_bytes);
        let facts = context! {
            f => view::finding(&Export::new(store, &[]), record, &Repository::here()),
            cause => view::cause(store, cause),
            others => others.map(title).collect::<Value>(),
            deciding_bytes => deciding.filter(|bytes| !bytes.is_empty()).map(|bytes| describe_bytes(bytes)),
            caveats => handover.caveats,
            source,
            has_history => in_target.inputs[0].history.is_some(),
            has_driver => reproduction.as_ref().is_some_and(Reproduction::needs_driver),
            ..build_view(record, in_target, reproduction.as_ref())
        };
        let readme = templates::readme(facts)
            .map_err(std::io::Error::other)
            .to("render", "README.md")?;
        handover.add(
            "README.md",
            record.secrets().mask_results(&readme).as_bytes(),
        );
        Ok(handover)
    }

    pub fn add(&mut self, name: impl Into<PathBuf>, bytes: &[u8]) {
        self.files.push((name.into(), bytes.to_vec()));
    }

    /// The inputs stay as they are stored, with a reference in the place of each secret.
    fn add_inputs(
        &mut self,
        store: &Store,
        record: &Record,
        in_target: &TargetStatus,
    ) -> Result<()> {
        let stored = &in_target.inputs[0];
        let secrets = record.secrets();
        let input = store.read_content(record, &stored.input)?;
        self.add(EXPORTED_INPUT, &secrets.conceal_input(&input));
        let history = stored
            .history
            .as_ref()
            .map(|name| store.read_content(record, name));
        let history = History::from_bytes(history.transpose()?.unwrap_or_default());
        let count = history.inputs().count();
        // The names are of one length, so that a shell lists them in order.
        let digits = count.to_string().len();
        for (number, earlier) in (1..).zip(history.inputs()) {
            self.add(
                format!("{EXPORTED_HISTORY}/{number:0digits$}"),
                &secrets.conceal_input(earlier),
            );
        }
        if count > 0 {
            self.caveats.push(format!(
                "It fails only after the {} in {EXPORTED_HISTORY}/, in one process, so `cgfuzz run --seeds` does not test for it.",
                plural(count, "input")
            ));
        }
        let has_reference =
            |(_, bytes): &(_, Vec<u8>)| secrets::reveal_input(bytes).ok().as_ref() != Some(bytes);
        if self.files.iter().any(has_reference) {
            self.caveats.push(
                "Its input held a secret, and has that secret's name instead. It may fail only with a real one.".to_owned(),
            );
        }
        Ok(())
    }

    fn add_caveats(&mut self, record: &Record, in_target: &TargetStatus) {
        let stored = &in_target.inputs[0];
        if matches!(
            stored.reproducibility,
            Reproducibility::Flaky | Reproducibility::Never
        ) {
            let replays = record.replays;
            self.caveats.push(format!(
                "It does not fail every time: {} of {} replays showed it.",
                replays.crashes, replays.attempts
            ));
        }
        if let Some(advice) = in_target.memory_advice() {
            self.caveats.push(format!(
                "Memory matters, so `cgfuzz run --seeds` may miss it: {advice}."
            ));
        }
        for name in in_target.variables.keys() {
            self.caveats.push(format!(
                "It needs the environment variable {}.",
                line_of(name, 100)
            ));
        }
        let Some(command) = &in_target.command else {
            self.caveats.push("Its record came without a command, so the program's name and arguments are not known.".to_owned());
            return;
        };
        match record.class() {
            Class::Timeout => self.caveats.push(format!(
                "It is a run that takes over {} s, and has no report of its own.",
                command.timeout_seconds
            )),
            Class::OutOfMemory => self.caveats.push(format!(
                "It is a run that asks for over {} MiB, which a machine may well grant.",
                command.memory_limit >> 20
            )),
            _ => {}
        }
        if in_target.provenance.is_none() && command.service.is_none() {
            self.caveats.push(
                "Its build is not recorded. `cgfuzz triage` records it, if it still fails."
                    .to_owned(),
            );
        }
        let arguments = command.spec.args.join(" ");
        for (_, name) in secrets::plain_references(&arguments) {
            self.caveats.push(format!(
                "An argument held a secret, and is taken from the variable {name} instead."
            ));
        }
        if command.sanitizer_options.is_some() {
            self.caveats.push("It was found with further settings in ASAN_OPTIONS or the like, or in a .options file, which are not recorded.".to_owned());
        }
    }

    /// Adds cgfuzz's `FuzzedDataProvider` if the copied harness includes that, and returns whether it does.
    fn add_provider(&mut self) -> bool {
        let is_needed = self.files.iter().any(|(name, text)| {
            name.starts_with("source") && String::from_utf8_lossy(text).contains(PROVIDER)
        });
        if is_needed {
            self.add(PROVIDER, cgfuzz_runner::build::PROVIDER_HEADER);
        }
        is_needed
    }

    /// Copies the harness, which upstream may not have. Returns its path in the project, and that of the copy.
    fn add_source(
        &mut self,
        store: &Store,
        record: &Record,
        in_target: &TargetStatus,
    ) -> Option<Value> {
        let named = in_target
            .command
            .as_ref()
            .map(|command| command.locate(store).path);
        let mut frames = record.stack.iter();
        let entry =
            frames.find(|frame| frame.function.as_deref() == Some("LLVMFuzzerTestOneInput"));
        let mut candidates = named
            .into_iter()
            .chain(entry.and_then(|frame| Some(frame.file.as_ref()?.into())));
        let path = candidates.find(|path| build::is_source(path) || python::is_source(path))?;
        // Anyone may have written the record, and it must not get another file of the user's sent away.
        if !Trust::new(store, false).is_of_project(&path) || !path.is_file() {
            return None;
        }
        let text = files::read_limited(&path, MAX_SOURCE_BYTES).ok()?;
        let copy = Path::new("source").join(path.file_name()?);
        self.add(&copy, &record.secrets().mask_bytes(&text));
        let shown = |path: &Path| line_of(&path.to_string_lossy(), 300);
        Some(context! { path => shown(&files::shortest(&path)), copy => shown(&copy) })
    }
}

fn build_view(
    record: &Record,
    in_target: &TargetStatus,
    reproduction: Option<&Reproduction>,
) -> Value {
    // A command must not be cut short, as other lines are.
    let lines = |text: &str| {
        printable_lines(text)
            .lines()
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let provenance = in_target.provenance.clone().unwrap_or_default();
    let requests = record.report.split_once(cgfuzz_http::curl::HEADING);
    context! {
        revision_caveat => provenance.revision_caveat.map(|caveat| line_of(&caveat, 500)),
        compiler => provenance.compiler.map(|compiler| line_of(&compiler, 300)),
        sanitizers => in_target.sanitizers.to_string(),
        build_command => provenance.build_command.as_deref().map(lines),
        is_configured => provenance.is_configured,
        is_inferred => provenance.is_inferred,
        is_service => reproduction.is_none(),
        requests => requests.map(|(_, requests)| lines(requests.trim())),
        from_source => reproduction.and_then(Reproduction::compiled_anew).map(|commands| lines(&commands.join("\n"))),
        client => reproduction.and_then(Reproduction::client).as_deref().map(lines),
        as_built => reproduction.and_then(Reproduction::as_built).as_deref().map(lines),
    }
}
