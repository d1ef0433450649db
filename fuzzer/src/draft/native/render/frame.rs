//! Writes what is around a harness's calls: its comment, its includes, and the copies of the input.

use super::{Rendered, WIDTH, Writer};
use crate::draft::calls;
use crate::draft::drafter::DRAFT_PREFIX;
use crate::draft::native::plan::{Argument, Form, Purpose};
use crate::draft::native::read::{Kind, Standard};

/// All the standard headers that a harness may need.
pub const TRIAL_HEADERS: [&str; 3] = ["stdio.h", "stdlib.h", "string.h"];
pub const TRIAL_HEADERS_OF_CXX: [&str; 4] = ["sstream", "stdexcept", "string", "vector"];

/// What a harness must have before its code.
pub struct Preamble {
    /// Standard headers.
    pub prelude: &'static [&'static str],
    pub macros: Vec<String>,
    /// What follows `#include` for each of the library's headers.
    pub includes: Vec<String>,
    /// A flag such as `-std=c99` hides the functions of POSIX.
    pub hides_posix: bool,
}

impl Writer<'_> {
    fn arguments(&self) -> impl Iterator<Item = &Argument> {
        self.plan.steps.iter().flat_map(|step| &step.arguments)
    }

    fn has_form(&self, forms: &[Form]) -> bool {
        let mut present = self.arguments().filter_map(Argument::form);
        present.any(|form| forms.contains(&form))
    }

    pub(super) fn write_body(&mut self) {
        if self.plan.least_size > 0 {
            self.leave_if(&format!("size < {}", self.plan.least_size), "return 0;");
        }
        let endings = self.write_forms();
        let declared = self
            .body
            .iter()
            .flat_map(|(line, _)| line.split(|letter: char| !letter.is_alphabetic()));
        declared.for_each(|name| self.variables.reserve(name));
        if !self.body.is_empty() {
            self.line("");
        }
        let catches = self.plan.catches.clone();
        if !catches.is_empty() {
            self.open("try");
        }
        self.write_steps(None, endings.is_empty());
        self.place = None;
        for name in &catches {
            self.headers
                .extend(name.starts_with("std::").then_some("stdexcept"));
            self.depth -= 1;
            self.open(&format!("}} catch (const {name} &)"));
            self.line("/* The library has rejected the input. */");
        }
        if !catches.is_empty() {
            self.close();
        }
        endings.iter().rev().for_each(|ending| self.line(ending));
        self.line("return 0;");
    }

    /// Makes the input's other forms, and returns the statements that end them.
    fn write_forms(&mut self) -> Vec<&'static str> {
        let mut endings = Vec::new();
        let feed = self.plan.feed();
        let takes_text = feed
            .arguments
            .iter()
            .any(|argument| argument.form() == Some(Form::Text));
        let padding = self
            .catalog
            .function(feed.function)
            .padding()
            .filter(|_| takes_text);
        let has_stream = self.has_form(&[Form::Standard(Standard::InStream)]);
        if self.is_cxx
            && (has_stream || self.has_form(&[Form::Text, Form::Standard(Standard::String)]))
        {
            self.headers.insert("string");
            self.line("std::string text(reinterpret_cast<const char *>(data), size);");
            if let Some(padding) = padding {
                self.line(&format!("text.append({padding}, '\\0');"));
            }
        } else if let Some(padding) = padding {
            self.headers.extend(["stdlib.h", "string.h"]);
            self.line(&format!("char *text = calloc(size + {padding}, 1);"));
            self.require("text", &mut endings, "free(text);");
            self.line("memcpy(text, data, size);");
        } else if self.has_form(&[Form::Text]) {
            self.headers.extend(["stdlib.h", "string.h"]);
            self.line("char *text = malloc(size + 1);");
            self.require("text", &mut endings, "free(text);");
            self.line("memcpy(text, data, size);");
            self.line("text[size] = '\\0';");
        }
        if has_stream {
            self.headers.insert("sstream");
            self.line("std::istringstream stream(text);");
        }
        if self.has_form(&[Form::Copy]) {
            self.headers.extend(["stdlib.h", "string.h"]);
            self.line(if self.is_cxx {
                "auto *copy = static_cast<uint8_t *>(malloc(size));"
            } else {
                "uint8_t *copy = malloc(size);"
            });
            self.require("copy", &mut endings, "free(copy);");
            self.line("memcpy(copy, data, size);");
        }
        if self.has_form(&[Form::Path, Form::Descriptor]) {
            self.line("FILE *file = tmpfile();");
            self.require("file", &mut endings, "fclose(file);");
            self.line("fwrite(data, 1, size, file);");
            self.line("rewind(file);");
        } else if self.has_form(&[Form::File, Form::Reader]) {
            self.line("FILE *file = fmemopen((void *)data, size, \"rb\");");
            self.require("file", &mut endings, "fclose(file);");
        }
        if self.has_form(&[Form::Path]) {
            self.line("char path[32];");
            self.line("snprintf(path, sizeof path, \"/dev/fd/%d\", fileno(file));");
        }
        let writes_file = self.plan.steps.iter().any(|step| {
            let mut pairs = step
                .arguments
                .iter()
                .zip(&self.catalog.function(step.function).parameters);
            pairs.any(|(argument, parameter)| {
                *argument == Argument::Sink
                    && parameter.ty.target().kind == Kind::Standard(Standard::File)
            })
        });
        if writes_file {
            self.line(match self.trial {
                Some(_) => "FILE *sink = cgfuzz_draft_sink();",
                None => "FILE *sink = fopen(\"/dev/null\", \"wb\");",
            });
            self.require("sink", &mut endings, "fclose(sink);");
        }
        if endings.iter().any(|ending| ending.starts_with("fclose")) {
            self.headers.insert("stdio.h");
        }
        endings
    }

    /// Returns if the variable is null, and otherwise notes how it is to be ended.
    fn require(&mut self, name: &str, endings: &mut Vec<&'static str>, ending: &'static str) {
        self.open(&format!("if ({name} == {})", self.null()));
        endings.iter().rev().for_each(|ending| self.line(ending));
        self.line("return 0;");
        self.close();
        endings.push(ending);
    }

    fn comment(&self) -> Vec<String> {
        let name = |id| self.catalog.function(id).name.as_str();
        let uses = self
            .plan
            .steps
            .iter()
            .filter(|step| step.purpose == Purpose::Use);
        let uses: Vec<_> = uses.map(|step| name(step.function).to_owned()).collect();
        let mut text = format!("Gives the input to {}", name(self.plan.feed().function));
        if !uses.is_empty() {
            text = format!("{text}, and then calls {}", calls::listed(&uses));
        }
        text.push('.');
        if self
            .arguments()
            .any(|argument| matches!(argument, Argument::Choice(values) if values.len() > 1))
        {
            text += " The input's length picks the options, so that any sample is a seed as it is.";
        }
        if self.catalog.takes_no_length(self.plan) {
            text += " The library takes no length, so it trusts what an input says of itself.";
        }
        let lines =
            calls::wrapped(&text, "   ", WIDTH - " */".len()).replacen("  ", "/*", 1) + " */";
        lines.lines().map(str::to_owned).collect()
    }

    /// The comment and the includes.
    fn head(&mut self, preamble: &Preamble) -> Vec<String> {
        let mut lines = self.comment();
        if preamble.hides_posix
            && self.has_form(&[Form::File, Form::Reader, Form::Path, Form::Descriptor])
        {
            lines.extend(
                ["#undef _POSIX_C_SOURCE", "#define _POSIX_C_SOURCE 200809L"].map(str::to_owned),
            );
        }
        self.headers
            .extend(["stddef.h", "stdint.h"].iter().chain(preamble.prelude));
        let (of_c, of_cxx): (Vec<_>, Vec<_>) =
            self.headers.iter().partition(|name| name.contains('.'));
        lines.extend(
            of_c.into_iter()
                .chain(of_cxx)
                .map(|name: &&str| format!("#include <{name}>")),
        );
        lines.push(String::new());
        lines.extend(preamble.macros.iter().map(|name| format!("#define {name}")));
        lines.extend(
            preamble
                .includes
                .iter()
                .map(|name| format!("#include {name}")),
        );
        lines.push(String::new());
        lines
    }

    pub(super) fn finish(mut self, preamble: &Preamble) -> Rendered {
        let mut lines = self.head(preamble);
        if self.trial.is_some() {
            // A batch includes the headers once. The empty lines keep the numbers of the others as the user sees them.
            lines.iter_mut().for_each(String::clear);
        }
        for (name, callback) in &self.callbacks {
            lines.extend(callback.iter().map(|line| line.replace('@', name)));
            lines.push(String::new());
        }
        let linkage = if self.is_cxx { "extern \"C\" " } else { "" };
        let (entry, initialize) = match self.trial {
            Some(number) => (
                format!("{DRAFT_PREFIX}_{number}"),
                format!("{DRAFT_PREFIX}_{number}_initialize"),
            ),
            None => (
                "LLVMFuzzerTestOneInput".to_owned(),
                "LLVMFuzzerInitialize".to_owned(),
            ),
        };
        if let Some(id) = self.catalog.initializer {
            let function = self.catalog.function(id);
            let numbers = (0..function.parameters.len())
                .filter_map(|at| self.catalog.numbers(id, at).into_iter().next());
            let (callee, arguments) = self.callee(id, &numbers.collect::<Vec<_>>());
            let call = format!("{callee}({})", arguments.join(", "));
            lines.push(format!(
                "{linkage}int {initialize}(int *argc, char ***argv) {{"
            ));
            lines.extend(["  (void)argc;", "  (void)argv;"].map(str::to_owned));
            if function.needs_result_used {
                lines.push(format!("  {} = {call};", function.result.declare("status")));
                lines.push("  (void)status;".to_owned());
            } else {
                lines.push(format!("  {call};"));
            }
            lines.extend(["  return 0;", "}", ""].map(str::to_owned));
        }
        lines.push(format!(
            "{linkage}int {entry}(const uint8_t *data, size_t size) {{"
        ));
        let mut places = vec![None; lines.len()];
        for (line, place) in self.body {
            lines.push(line);
            places.push(place);
        }
        lines.push("}\n".to_owned());
        Rendered {
            text: lines.join("\n"),
            lines: places,
            single_variables: self.single_variables,
        }
    }
}
