//! Writes a Python draft as source. A trial and the user's harness have the same calls.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use cgfuzz_base::files;

use super::PythonDrafter;
use super::interface::{Kind, Name, literal};
use super::plan::{Action, Draft, FollowUp, Form, Subject};
use crate::draft::calls::{file_stem, listed, variable_for, wrapped};
use crate::draft::drafter::{DRAFT_PREFIX, Harness};
use crate::draft::words::is_among;

/// That of Black and Ruff.
const WIDTH: usize = 88;
/// These also have subclasses that stand for bugs, such as `RecursionError`, so only the class itself is caught.
const TOO_WIDE: &str = "Exception RuntimeError LookupError ArithmeticError";
const TAKEN: &str = "data text result sys atheris watcher str list bytes repr type isinstance error and assert \
    async await break class continue def del elif else except finally for from global import lambda nonlocal not \
    pass raise return try while with yield";

/// What is done with the result before the follow-ups.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Draining {
    Never,
    Always,
    IfIterator,
    /// A trial notes the result's class, and drains it if it is an iterator.
    Observed,
}

impl PythonDrafter {
    /// The variable for an object of the entry's class.
    fn object_variable(&self, draft: &Draft) -> String {
        let class = self.function(draft).name.last();
        let is_free = |name: &String| self.module.name.split('.').next() != Some(name);
        let name = variable_for(class, TAKEN).filter(is_free);
        name.unwrap_or_else(|| "instance".to_owned())
    }

    fn result_variable(&self, draft: &Draft) -> String {
        if self.function(draft).kind == Kind::Constructor {
            self.object_variable(draft)
        } else {
            "result".to_owned()
        }
    }

    pub(super) fn statement(&self, draft: &Draft, follow_up: FollowUp) -> String {
        let subject = match follow_up.subject {
            Subject::Receiver => self.object_variable(draft),
            _ => self.result_variable(draft),
        };
        let function = match follow_up.action {
            Action::Convert(name) => return format!("{name}({subject})"),
            Action::Call(index) => &self.interface.functions[index],
        };
        let name = function.short_name();
        let value = match function.kind {
            Kind::Property => format!("{subject}.{name}"),
            Kind::Method => format!("{subject}.{name}()"),
            _ => format!("{}({subject})", function.name.path),
        };
        match function.kind {
            _ if function.is_generator => format!("list({value})"),
            Kind::Property => format!("_ = {value}"),
            _ => value,
        }
    }

    /// The class that the result must be checked for. A function may also return `None`, or anything else.
    fn check_for(&self, draft: &Draft, subject: Subject) -> Option<&Name> {
        let Subject::Instance(class) = subject else {
            return None;
        };
        let name = &self.interface.classes[class].name;
        let function = self.function(draft);
        let is_sure = function.kind == Kind::Constructor && function.class == Some(class)
            || function.returns == [name.last()];
        (!is_sure).then_some(name)
    }

    /// The statements inside the `try`.
    fn statements(&self, draft: &Draft, draining: Draining) -> Vec<String> {
        let function = self.function(draft);
        let input = match draft.entry.form {
            Form::Bytes => "data",
            Form::Text => "text",
            Form::ByteStream => "io.BytesIO(data)",
            Form::TextStream => "io.StringIO(text)",
        };
        let keyword = draft.entry.keyword.as_ref();
        let argument = keyword.map_or(input.to_owned(), |name| format!("{name}={input}"));
        let object = self.object_variable(draft);
        let result = self.result_variable(draft);
        let mut lines = Vec::new();
        let call = if function.kind == Kind::Method {
            lines.push(format!("{object} = {}()", function.name.path));
            format!("{object}.{}({argument})", function.short_name())
        } else {
            format!("{}({argument})", function.full_name())
        };
        let mut subjects = draft.follow_ups.iter().map(|follow_up| follow_up.subject);
        let is_used = subjects.any(|subject| subject != Subject::Receiver);
        match draining {
            Draining::Never if !is_used => lines.push(call),
            Draining::Always if !is_used => {
                lines.extend([format!("for _ in {call}:"), "    pass".to_owned()]);
            }
            _ => {
                lines.push(format!("{result} = {call}"));
                lines.extend(drain(&result, draining));
            }
        }
        let finish = draft
            .entry
            .finish
            .map(|index| &self.interface.functions[index]);
        lines.extend(finish.map(|finish| format!("{object}.{}()", finish.short_name())));
        for group in draft
            .follow_ups
            .chunk_by(|one, next| one.subject == next.subject)
        {
            let class = self.check_for(draft, group[0].subject);
            lines.extend(class.map(|class| format!("if isinstance({result}, {}):", class.path)));
            let indent = if class.is_some() { "    " } else { "" };
            let statements = group.iter().map(|&one| self.statement(draft, one));
            lines.extend(statements.map(|statement| format!("{indent}{statement}")));
        }
        lines
    }

    fn definition(&self, name: &str, draft: &Draft, draining: Draining) -> String {
        let mut text = format!("def {name}(data: bytes) -> None:\n");
        if matches!(draft.entry.form, Form::Text | Form::TextStream) {
            text += "    text = data.decode(\"utf-8\", \"replace\")\n";
        }
        text += "    try:\n";
        for line in self.statements(draft, draining) {
            let _ = writeln!(text, "        {line}");
        }
        let caught = draft.caught.union(&draft.foreseen);
        let (wide, narrow): (Vec<_>, Vec<_>) = caught
            .map(|name| name.path.as_str())
            .partition(|path| is_among(path, TOO_WIDE));
        let _ = writeln!(text, "    except {}:", classes(&narrow, "    except :"));
        text += "        pass  # This is how the library rejects an input.\n";
        if !wide.is_empty() {
            let operator = if wide.len() == 1 { "is not" } else { "not in" };
            let wide = classes(&wide, "");
            let _ = writeln!(
                text,
                "    except {wide} as error:\n        \
                 # The library raises this class itself, but a subclass may be a bug.\n        \
                 if type(error) {operator} {wide}:\n            raise"
            );
        }
        text
    }

    fn imports(&self, drafts: &[Draft]) -> String {
        let mut modules = BTreeSet::new();
        for draft in drafts {
            let subjects = draft.follow_ups.iter().map(|follow_up| follow_up.subject);
            let classes = subjects.filter_map(|subject| self.check_for(draft, subject));
            let names = classes.chain(&draft.caught).chain(&draft.foreseen);
            let names = names.chain([&self.function(draft).name]);
            modules.extend(names.filter_map(|name| name.module.as_deref()));
        }
        let mut text = "with atheris.instrument_imports():\n".to_owned();
        for module in modules {
            let _ = writeln!(text, "    import {module}");
        }
        text
    }

    /// A program whose first argument is the number of the draft to run, and whose second a folder for notes.
    pub(super) fn batch(&self, drafts: &[Draft]) -> String {
        let mut text = format!(
            "import io, sys, atheris\nfrom cgfuzz_runtime.drafts import Watcher\n{}{}",
            self.module.path_statement(),
            self.imports(drafts)
        );
        for (number, draft) in drafts.iter().enumerate() {
            text += &self.definition(
                &format!("{DRAFT_PREFIX}_{number}"),
                draft,
                Draining::Observed,
            );
        }
        let _ = writeln!(
            text,
            "watcher = Watcher(globals()[\"{DRAFT_PREFIX}_\" + sys.argv[1]], sys.argv[2])\n\
             atheris.Setup(sys.argv, watcher.run)\natheris.Fuzz()"
        );
        text
    }

    fn calls(&self, draft: &Draft) -> Vec<String> {
        let functions = &self.interface.functions;
        let first = [draft.entry.function].into_iter().chain(draft.entry.finish);
        let follow_ups = draft.follow_ups.iter().map(|one| match one.action {
            Action::Call(index) => functions[index].full_name(),
            Action::Convert(name) => name.to_owned(),
        });
        let first = first.map(|index| functions[index].full_name());
        first.chain(follow_ups).collect()
    }

    pub(super) fn harness_for(&self, draft: &Draft, folder: &Path) -> Harness {
        let results = self.results(draft);
        let iterators = results.iter().filter(|result| result.is_iterator).count();
        let draining = match iterators {
            0 => Draining::Never,
            _ if iterators == results.len() => Draining::Always,
            _ => Draining::IfIterator,
        };
        let calls = self.calls(draft);
        let mut text = docstring(draft, &calls);
        if matches!(draft.entry.form, Form::ByteStream | Form::TextStream) {
            text += "import io\n";
        }
        text += "import sys\n";
        if draining == Draining::IfIterator {
            text += "from collections.abc import Iterator\n";
        }
        let way = self.module.folder.as_ref();
        let way = way.map(|root| path_from_harness(root, folder));
        if way.is_some() {
            text += "from pathlib import Path\n";
        }
        text += "\nimport atheris\n\n";
        if let Some(way) = way {
            let _ = writeln!(text, "sys.path.insert(0, {way})\n");
        }
        let _ = writeln!(
            text,
            "{}\n\n{}\n\nif __name__ == \"__main__\":\n    atheris.Setup(sys.argv, TestOneInput)\n    \
             atheris.Fuzz()",
            self.imports(std::slice::from_ref(draft)),
            self.definition("TestOneInput", draft, draining)
        );
        let function = self.function(draft);
        let name = file_stem(
            function.name.last(),
            function.member.as_deref().unwrap_or_default(),
        );
        Harness {
            file_name: format!("fuzz_{name}.py"),
            text,
            calls,
        }
    }
}

fn drain(result: &str, draining: Draining) -> Vec<String> {
    match draining {
        Draining::Never => Vec::new(),
        Draining::Always => vec![format!("for _ in {result}:"), "    pass".to_owned()],
        Draining::IfIterator => vec![
            format!("if isinstance({result}, Iterator):"),
            format!("    for _ in {result}:"),
            "        pass".to_owned(),
        ],
        Draining::Observed => vec![format!("watcher.observe({result})")],
    }
}

/// One class or a tuple of them, which has a line for each if it does not fit on one with `around`.
fn classes(names: &[&str], around: &str) -> String {
    let line = format!("({})", names.join(", "));
    match names {
        [only] => (*only).to_owned(),
        _ if line.len() + around.len() <= WIDTH => line,
        _ => format!("(\n        {},\n    )", names.join(",\n        ")),
    }
}

fn docstring(draft: &Draft, calls: &[String]) -> String {
    let input = match draft.entry.form {
        Form::Bytes => "bytes",
        Form::Text => "text",
        Form::ByteStream => "a stream of bytes",
        Form::TextStream => "a stream of text",
    };
    let summary = format!("\"\"\"Fuzzes {} with {input}.", calls[0]);
    if calls.len() == 1 {
        return format!("{summary}\"\"\"\n\n");
    }
    let further = wrapped(
        &format!("It also calls {}.", listed(&calls[1..])),
        "",
        WIDTH,
    );
    format!("{summary}\n\n{further}\n\"\"\"\n\n")
}

/// An expression for `root` in a file that lies in `folder`. It holds when a checkout with both is moved.
fn path_from_harness(root: &Path, folder: &Path) -> String {
    let way = files::relative_to(root, folder);
    let up = way.iter().take_while(|part| *part == "..").count();
    let down: std::path::PathBuf = way.iter().skip(up).collect();
    let above = format!("Path(__file__).resolve().parents[{up}]");
    if down.as_os_str().is_empty() {
        format!("str({above})")
    } else {
        format!("str({above} / {})", literal(&down))
    }
}
