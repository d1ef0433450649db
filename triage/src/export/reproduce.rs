//! The shell commands that show an exported finding without cgfuzz. `$D` stands for its folder in them.

use std::collections::BTreeMap;

use cgfuzz_base::names::{EXPORTED_HISTORY, EXPORTED_INPUT};
use cgfuzz_base::secrets;
use cgfuzz_base::text::shell_word;
use cgfuzz_runner::target::{FILE_PLACEHOLDER, python};
use cgfuzz_runner::{Delivery, Sanitizer, Spec};

use crate::store::{Record, TargetStatus};

/// The file with a `main` for a C or C++ harness.
pub(super) const DRIVER: &str = "main.c";
/// The script that is the client of a server.
pub(super) const CLIENT: &str = "send.py";
pub(super) const PROVIDER: &str = "fuzzer/FuzzedDataProvider.h";
const PYTHON_DRIVER: &str = "import os, runpy, sys; sys.path[:0] = [os.path.dirname(sys.argv[1])]; \
    run = runpy.run_path(sys.argv[1])[sys.argv[2]]; [run(open(name, \"rb\").read()) for name in sys.argv[3:]]";

pub(super) struct Reproduction<'a> {
    record: &'a Record,
    in_target: &'a TargetStatus,
    /// What a record that came without its command does not say is left empty.
    spec: Spec,
    /// The harness includes `PROVIDER`, which the export then holds, since gcc has none.
    pub needs_provider: bool,
}

impl<'a> Reproduction<'a> {
    /// `None` for a service.
    pub fn new(record: &'a Record, in_target: &'a TargetStatus) -> Option<Self> {
        let mut spec = Spec::default();
        if let Some(command) = &in_target.command {
            spec = command.spec.clone();
        } else if let Some(conditions) = &in_target.conditions {
            spec.input = conditions.input;
            spec.listener.clone_from(&conditions.listener);
        }
        let is_service = record.report.contains(cgfuzz_http::curl::HEADING)
            || in_target
                .command
                .as_ref()
                .is_some_and(|command| command.service.is_some());
        (!is_service).then_some(Self {
            record,
            in_target,
            spec,
            needs_provider: false,
        })
    }

    fn is_harness(&self) -> bool {
        self.spec.input.is_none()
    }

    fn plain_build(&self) -> Option<&str> {
        self.in_target
            .provenance
            .as_ref()?
            .plain_build_command
            .as_deref()
    }

    /// The command that sends the input to a running server. `None` for any other target.
    pub fn client(&self) -> Option<String> {
        let listener = match &self.spec.listener {
            Some(any) if any.is_arbitrary() => any.to_string().replace(":0", ":PORT"),
            Some(listener) => shell_word(&listener.to_string()).into_owned(),
            None => "tcp4:PORT".to_owned(),
        };
        let is_server = self.spec.input == Some(Delivery::Socket);
        is_server.then(|| format!("python3 \"$D\"/{CLIENT} \"$D\"/{EXPORTED_INPUT} {listener}"))
    }

    pub fn needs_driver(&self) -> bool {
        self.is_harness() && self.plain_build().is_some()
    }

    /// Compiles the target, and runs it. `None` if no command for that is known.
    pub fn compiled_anew(&self) -> Option<Vec<String>> {
        let mut build = self.plain_build()?.to_owned();
        if self.needs_provider {
            build += " -idirafter \"$D\"";
        }
        if self.needs_driver() {
            build = format!("{build} \"$D\"/{DRIVER}");
        }
        Some(vec![
            format!("{build} -o \"$D\"/program"),
            self.run("\"$D\"/program"),
        ])
    }

    /// Runs the target as it is. `None` if it is a file that must be compiled first.
    pub fn as_built(&self) -> Option<String> {
        let path = &self.spec.path;
        let word = shell_word(&path.to_string_lossy()).into_owned();
        if cgfuzz_runner::build::is_source(path) && self.plain_build().is_some() {
            return None;
        }
        let program = if cgfuzz_runner::build::is_source(path) {
            // The finding's build command writes it there.
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            format!("./{}", shell_word(&stem))
        } else if self.in_target.command.is_none() {
            "PROGRAM".to_owned()
        } else if !python::is_source(path) && self.spec.python.is_empty() {
            format!("{}{word}", if path.is_relative() { "./" } else { "" })
        } else if self.is_harness() {
            let function = shell_word(self.python_entry());
            format!("PYTHONHASHSEED=0 python3 -c '{PYTHON_DRIVER}' {word} {function}")
        } else {
            format!("PYTHONHASHSEED=0 python3 {word}")
        };
        Some(self.run(&program))
    }

    /// The function that was named, or else the one that the traceback starts in.
    fn python_entry(&self) -> &str {
        let outermost = || self.record.stack.last()?.function.as_deref();
        self.spec
            .python
            .function
            .as_deref()
            .or_else(outermost)
            .unwrap_or("FUNCTION")
    }

    /// The assignments that go before the program.
    fn variables(&self) -> Vec<String> {
        let has = |sanitizer| self.in_target.sanitizers.has(sanitizer);
        let mut variables = BTreeMap::<_, Vec<String>>::new();
        let mut add =
            |name, setting: &str| variables.entry(name).or_default().push(setting.to_owned());
        if has(Sanitizer::Address) {
            add(
                "ASAN_OPTIONS",
                "detect_stack_use_after_return=1:handle_abort=1",
            );
        }
        if has(Sanitizer::Undefined) {
            add("UBSAN_OPTIONS", "print_stacktrace=1");
        }
        for (name, setting) in self.in_target.inputs[0]
            .memory
            .variables(has(Sanitizer::Address))
        {
            add(name, &setting);
        }
        let assignment =
            |(name, settings): (_, Vec<String>)| format!("{name}={}", settings.join(":"));
        variables.into_iter().map(assignment).collect()
    }

    fn run(&self, program: &str) -> String {
        let exported = format!("\"$D\"/{EXPORTED_INPUT}");
        let file = match &self.spec.input_name {
            Some(name) => format!("./{}", shell_word(name)),
            None => exported.clone(),
        };
        let mut words = Vec::new();
        if file != exported || self.spec.input_extension().is_some() {
            // The reader's folder may hold a file of that name, which must not be lost.
            let extension = self.spec.input_extension().unwrap_or_default();
            words.push(format!("cp -i {exported} {file}{extension} &&"));
        }
        let input = match self.spec.input {
            Some(Delivery::Arg) => format!("\"$(cat {file})\""),
            _ => file,
        };
        words.extend(self.variables());
        words.push(program.to_owned());
        let mut is_placed = false;
        let is_python_harness = self.is_harness() && python::is_source(&self.spec.path);
        for argument in self.spec.args.iter().filter(|_| !is_python_harness) {
            let around = argument.split_once(FILE_PLACEHOLDER);
            is_placed |= around.is_some();
            words.push(match around {
                Some((before, after)) => format!("{}{input}{}", quoted(before), quoted(after)),
                None if argument.is_empty() => "''".to_owned(),
                None => quoted(argument),
            });
        }
        if self.is_harness() && self.in_target.inputs[0].history.is_some() {
            words.push(format!("\"$D\"/{EXPORTED_HISTORY}/*"));
        }
        if self.spec.input == Some(Delivery::Stdin) {
            words.push(format!("< {input}"));
        } else if !is_placed && self.spec.input != Some(Delivery::Socket) {
            words.push(input);
        }
        words.join(" ")
    }
}

/// A part of a shell's word, in which each secret is taken from its variable.
fn quoted(text: &str) -> String {
    let first = secrets::plain_references(text).next();
    match first.and_then(|(reference, name)| Some((text.split_once(&reference)?, name))) {
        Some(((before, after), name)) => format!("{}\"${name}\"{}", quoted(before), quoted(after)),
        None if text.is_empty() => String::new(),
        None => shell_word(text).into_owned(),
    }
}
