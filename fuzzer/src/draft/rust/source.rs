//! Writes a Rust draft as source. A trial and the user's harness have the same body.

use std::fmt::Write;
use std::ops::Range;

use super::RustDrafter;
use super::interface::Receiver;
use super::plan::{Draft, Form, Step, is_fallible};
use super::types::Shape;
use crate::draft::calls::{file_stem, listed, variable_for, wrapped};
use crate::draft::drafter::DRAFT_PREFIX;

/// That of rustfmt.
const WIDTH: usize = 100;
const TAKEN: &str = "data text item abstract async await become box break const continue crate dyn else enum \
    extern false final for gen impl let loop macro match mod move mut override priv pub ref return self static \
    struct super trait true try type typeof unsafe unsized use virtual where while yield";
/// What a body may use, each with the text that shows that it does.
const IMPORTS: [(&str, &str); 4] = [
    ("black_box(", "std::hint::black_box"),
    ("io::copy(", "std::io"),
    ("Cursor::new(", "std::io::Cursor"),
    ("Read::take(", "std::io::Read"),
];

/// The root of the program of drafts, whose argument is the number of the one to run. It needs no
/// `libfuzzer-sys`, and so no network, but treats a panic as that does.
pub fn main_file(drafts_file: &str) -> String {
    format!(
        r#"#![no_main]
#[path = {drafts_file:?}]
mod {DRAFT_PREFIX};

extern "C" {{
    fn cgfuzz_draft_confine();
}}

static CHOSEN: std::sync::OnceLock<usize> = std::sync::OnceLock::new();

#[no_mangle]
extern "C" fn LLVMFuzzerInitialize(_: *const i32, _: *const u8) -> i32 {{
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {{
        report(panic);
        std::process::abort()
    }}));
    CHOSEN.get_or_init(|| std::env::args().nth(1).and_then(|word| word.parse().ok()).unwrap_or(0));
    0
}}

#[no_mangle]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {{
    let data = if size == 0 {{ &[] }} else {{ std::slice::from_raw_parts(data, size) }};
    if let Some(draft) = CHOSEN.get().and_then(|&chosen| {DRAFT_PREFIX}::ALL.get(chosen)) {{
        cgfuzz_draft_confine();
        draft(data);
    }}
    0
}}
"#
    )
}

fn imports(body: &str) -> String {
    let used = IMPORTS.iter().filter(|(sign, _)| body.contains(sign));
    used.fold(String::new(), |text, (_, path)| {
        text + "use " + path + ";\n"
    })
}

impl RustDrafter {
    /// The variable for a value of this type.
    fn variable(&self, kind: Option<usize>, otherwise: &str) -> String {
        let name = kind.and_then(|index| variable_for(&self.interface.types[index].name, TAKEN));
        name.unwrap_or_else(|| otherwise.to_owned())
    }

    pub(super) fn step_lines(&self, draft: &Draft, step: Step) -> Vec<String> {
        let entry = &self.entries[draft.entry];
        let is_iterator = matches!(entry.value, Shape::Iterator(_));
        let value = self.variable(
            self.interface.subject(entry),
            if is_iterator { "items" } else { "value" },
        );
        let call = |index: usize| {
            let function = &self.interface.functions[index];
            let arguments = self.interface.fillers(function).unwrap_or_default();
            (
                format!("{value}.{}({arguments})", function.name),
                &function.output,
            )
        };
        let line = match step {
            Step::Call(index) | Step::Consume(index) => match call(index) {
                (call, Shape::Unit) => format!("{call};"),
                (call, Shape::Iterator(item)) => drained(&call, item),
                (call, Shape::Own(kind)) if self.interface.types[*kind].item.is_some() => drained(
                    &call,
                    self.interface.types[*kind]
                        .item
                        .as_ref()
                        .unwrap_or(&Shape::Other),
                ),
                (call, _) => format!("let _ = black_box({call});"),
            },
            Step::Display => format!("black_box({value}.to_string());"),
            Step::Debug => format!("black_box(format!(\"{{{value}:?}}\"));"),
            Step::Iterate => drained(&value, self.interface.item(entry).unwrap_or(&Shape::Other)),
            Step::Read => {
                return vec![
                    "// A short input may stand for any amount of output.".to_owned(),
                    format!(
                        "let _ = io::copy(&mut Read::take({value}, 1 << 20), &mut io::sink());"
                    ),
                ];
            }
            Step::Pull(index) => {
                let (call, output) = call(index);
                let test = match output {
                    Shape::Result(inner) if matches!(**inner, Shape::Option(_)) => {
                        format!("!matches!({call}, Ok(Some(_)))")
                    }
                    Shape::Option(inner) if matches!(**inner, Shape::Result(_)) => {
                        format!("!matches!({call}, Some(Ok(_)))")
                    }
                    Shape::Result(_) => format!("{call}.is_err()"),
                    _ => format!("{call}.is_none()"),
                };
                let lines = [
                    "for _ in 0..=data.len() {",
                    &format!("    if {test} {{"),
                    "        break;",
                    "    }",
                    "}",
                ];
                return lines.map(str::to_owned).into();
            }
        };
        vec![line]
    }

    fn body(&self, draft: &Draft) -> Vec<String> {
        let entry = &self.entries[draft.entry];
        let function = &self.interface.functions[entry.function];
        let mut lines = Vec::new();
        let leave = |pattern: String, value: &str| {
            [
                format!("let {pattern} = {value} else {{"),
                "    return;".to_owned(),
                "};".to_owned(),
            ]
        };
        if entry.form == Form::Text {
            lines.extend(leave("Ok(text)".to_owned(), "std::str::from_utf8(data)"));
        }
        let owner = function
            .owner
            .and_then(|index| self.interface.types[index].path.as_ref());
        let call = match (&entry.maker, owner) {
            (Some(maker), _) => {
                let object = self.variable(
                    function.owner,
                    if entry.is_fed { "value" } else { "object" },
                );
                let mutable = if function.receiver == Receiver::Mutable {
                    "mut "
                } else {
                    ""
                };
                lines.push(format!("let {mutable}{object} = {maker};"));
                format!("{object}.{}{}", function.name, entry.arguments)
            }
            (None, Some(owner)) if function.is_conversion && function.name == "from_str" => {
                format!("text.parse::<{owner}>()")
            }
            _ => format!("{}{}", function.path, entry.arguments),
        };
        let changes = |step: &Step| {
            let method = step
                .function()
                .map(|index| &self.interface.functions[index]);
            method.is_some_and(|method| method.receiver == Receiver::Mutable)
        };
        let is_iterator = matches!(entry.value, Shape::Iterator(_));
        let mut binding = self.variable(
            self.interface.subject(entry),
            if is_iterator { "items" } else { "value" },
        );
        if draft.steps.iter().any(changes) {
            binding.insert_str(0, "mut ");
        }
        if entry.is_fed || draft.steps.is_empty() {
            "_".clone_into(&mut binding);
        }
        match &function.output {
            Shape::Unit => lines.push(format!("{call};")),
            output if draft.steps.is_empty() || entry.is_fed && !is_fallible(output) => {
                lines.push(format!("let _ = black_box({call});"));
            }
            Shape::Result(_) => lines.extend(leave(format!("Ok({binding})"), &call)),
            Shape::Option(_) if entry.is_fed => lines.push(format!("let _ = black_box({call});")),
            Shape::Option(_) => lines.extend(leave(format!("Some({binding})"), &call)),
            _ => lines.push(format!("let {binding} = {call};")),
        }
        lines.extend(
            draft
                .steps
                .iter()
                .flat_map(|&step| self.step_lines(draft, step)),
        );
        lines
    }

    fn indented_body(&self, draft: &Draft) -> String {
        let lines = self.body(draft).into_iter();
        lines.fold(String::new(), |text, line| text + "    " + &line + "\n")
    }

    /// The module of drafts, and the numbers of each one's lines. A draft that is `None` does nothing.
    pub(super) fn batch(&self, drafts: &[Option<&Draft>]) -> (String, Vec<Range<usize>>) {
        let mut text = "#![deny(warnings)]\n#![allow(unused_imports)]\n".to_owned();
        text += &imports(&IMPORTS.map(|(sign, _)| sign).concat());
        let mut spans = Vec::new();
        let mut names = Vec::new();
        for (number, draft) in drafts.iter().enumerate() {
            let first = text.lines().count() + 1;
            let body = draft.map_or("    let _ = data;\n".to_owned(), |draft| {
                self.indented_body(draft)
            });
            let _ = writeln!(text, "fn draft_{number}(data: &[u8]) {{\n{body}}}");
            spans.push(first..text.lines().count() + 1);
            names.push(format!("draft_{number}"));
        }
        let _ = writeln!(
            text,
            "pub const ALL: &[fn(&[u8])] = &[{}];",
            names.join(", ")
        );
        (text, spans)
    }

    pub(super) fn step_name(&self, step: Step) -> String {
        let name = match step {
            Step::Call(index) | Step::Pull(index) | Step::Consume(index) => {
                &self.interface.functions[index].path
            }
            Step::Display => "Display::fmt",
            Step::Debug => "Debug::fmt",
            Step::Iterate => "Iterator::next",
            Step::Read => "Read::read",
        };
        name.to_owned()
    }

    pub(super) fn calls(&self, draft: &Draft) -> Vec<String> {
        let steps = draft.steps.iter().map(|&step| self.step_name(step));
        [self.function(draft).path.clone()]
            .into_iter()
            .chain(steps)
            .collect()
    }

    /// The name of the harness's program, such as `version_parse`.
    pub(super) fn program_name(&self, draft: &Draft) -> String {
        let function = self.function(draft);
        let owner = function
            .owner
            .map_or("", |index| &self.interface.types[index].name);
        let name = file_stem(owner, &function.name);
        // Cargo keeps these names for its own folders.
        if ["", "build", "deps", "examples", "incremental"].contains(&name.as_str()) {
            return format!("fuzz_{name}");
        }
        name
    }

    pub(super) fn harness_text(&self, draft: &Draft) -> String {
        let calls: Vec<_> = self
            .calls(draft)
            .iter()
            .map(|call| format!("`{call}`"))
            .collect();
        let input = match self.entries[draft.entry].form {
            Form::Bytes => "bytes",
            Form::Text => "text",
            Form::Reader => "a reader",
        };
        let mut comment = format!("Fuzzes {} with {input}.", calls[0]);
        if calls.len() > 1 {
            let _ = write!(comment, " It also calls {}.", listed(&calls[1..]));
        }
        let body = self.indented_body(draft);
        let imports = imports(&body);
        format!(
            "{}\n\n#![no_main]\n\n{imports}{}use libfuzzer_sys::fuzz_target;\n\n\
             fuzz_target!(|data: &[u8]| {{\n{body}}});\n",
            wrapped(&comment, "//! ", WIDTH),
            if imports.is_empty() { "" } else { "\n" }
        )
    }
}

/// Many iterators repeat their first error for ever, so that ends the loop.
fn drained(iterator: &str, item: &Shape) -> String {
    match item {
        Shape::Result(_) => format!("black_box({iterator}.take_while(Result::is_ok).count());"),
        _ => format!("black_box({iterator}.map(black_box).count());"),
    }
}
