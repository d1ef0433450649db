//! Builds many drafts as one program, whose argument says which to run. A link costs more than a draft's compilation.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use cgfuzz_base::error::Context;
use cgfuzz_base::locking::lock;
use cgfuzz_base::text::pattern;
use cgfuzz_runner::build::library::Linked;
use cgfuzz_runner::{Spec, Target};
use regex::Regex;

use super::NativeDrafter;
use super::outcomes::{MARKS_PER_STEP, Mark};
use super::plan::Plan;
use super::read::last_part;
use super::render::{TRIAL_HEADERS, TRIAL_HEADERS_OF_CXX, render};
use crate::draft::drafter::DRAFT_PREFIX;

/// More steps than any plan has.
const MAX_MARKED_STEPS: usize = 64;
const SHOWN_ERRORS: usize = 20;

/// What drafts on trial use besides the library: the functions of `confine.c`, and the marks.
const SUPPORT: &str = r#"
#ifdef __cplusplus
extern "C" {
#endif
void cgfuzz_draft_confine(void);
FILE *cgfuzz_draft_sink(void);
#ifdef __cplusplus
}
#endif
__attribute__((used, section("__libfuzzer_extra_counters"))) static volatile uint8_t cgfuzz_marks[CGFUZZ_MARKS];
#define CGFUZZ_MARK(mark) (cgfuzz_marks[mark] = 1)
#define CGFUZZ_POINTER(mark, ...) do { if (__VA_ARGS__) CGFUZZ_MARK(mark); } while (0)
#define CGFUZZ_SIGN(mark, ...) do { \
    long long cgfuzz_value = (long long)(__VA_ARGS__); \
    CGFUZZ_MARK(mark + (cgfuzz_value >= 0) + (cgfuzz_value > 0)); \
    if (cgfuzz_value > 1 && cgfuzz_value == (long long)size) CGFUZZ_MARK(mark + CGFUZZ_TO_WHOLE); \
  } while (0)
"#;

static PLACE: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"^{DRAFT_PREFIX}_(\d+)\.\w+:\d+:")));

/// The drafts that the compiler has an error or a warning for. A warning in the library's own lines is not theirs,
/// but an error there is, if the compiler says that their call has led to it.
fn rejected_drafts(output: &str, has_failed: bool) -> BTreeSet<usize> {
    let mut rejected = BTreeSet::new();
    for line in output.lines() {
        let is_own = line.contains(" error: ") || line.contains(" warning: ");
        let is_cause =
            has_failed && (line.contains("required from") || line.contains("requested here"));
        if let Some(found) = PLACE.captures(line).filter(|_| is_own || is_cause) {
            rejected.extend(found[1].parse::<usize>());
        }
    }
    rejected
}

impl NativeDrafter {
    pub(super) fn build_batch(&self, plans: &[Plan], folder: &Path) -> Result<Vec<Option<Target>>> {
        let source = folder
            .join(DRAFT_PREFIX)
            .with_extension(self.headers.extension());
        let (object, program) = (source.with_extension("o"), source.with_extension(""));
        let mut left: BTreeSet<_> = (0..plans.len()).collect();
        loop {
            left.retain(|&number| !self.calls_undefined(&plans[number]));
            if left.is_empty() {
                return Ok(vec![None; plans.len()]);
            }
            fs::write(&source, self.batch_source(plans, &left)).to("write", &source)?;
            let mut command = self.library.command(&self.headers.compiler)?;
            command.args([
                "-Wall",
                "-Wextra",
                "-Wno-error",
                "-Wno-fatal-errors",
                "-c",
                "-o",
            ]);
            command.arg(&object).arg(&source);
            if self.headers.compiler.is_clang() {
                command.arg("-ferror-limit=0");
            }
            let compiled = command
                .output()
                .to("run the compiler", command.get_program())?;
            let output = String::from_utf8_lossy(&compiled.stderr);
            let compiled_in = left.clone();
            left = &left - &rejected_drafts(&output, !compiled.status.success());
            if !compiled.status.success() && left == compiled_in {
                let errors: Vec<_> = output
                    .lines()
                    .filter(|line| line.contains("error"))
                    .take(SHOWN_ERRORS)
                    .collect();
                bail!(
                    "no harness can be compiled with this header and these flags:\n{}",
                    errors.join("\n")
                );
            } else if !compiled.status.success() {
                continue;
            }
            match self
                .library
                .link(&object, self.headers.compiler.language(), &program)?
            {
                Linked::Whole => break,
                Linked::Lacking(symbols) => {
                    // Drafts can do without a public function that the sources lack, but not without anything else.
                    self.note_undefined(&symbols);
                    if !compiled_in
                        .iter()
                        .any(|&number| self.calls_undefined(&plans[number]))
                    {
                        bail!(super::lacks_sources(&symbols));
                    }
                }
            }
        }
        let target = Target::open(&Spec::new(program), &mut |_| {})?;
        let target_of = |number: usize| {
            let mut target = target.clone();
            target.spec.args = vec![number.to_string()];
            target
        };
        Ok((0..plans.len())
            .map(|number| left.contains(&number).then(|| target_of(number)))
            .collect())
    }

    fn calls_undefined(&self, plan: &Plan) -> bool {
        let undefined = lock(&self.undefined);
        let mut called = plan.steps.iter().flat_map(|step| {
            let releases = step
                .releases
                .values()
                .filter_map(|release| release.function);
            let counts = step.index().map(|(count, _)| count);
            releases
                .chain(counts)
                .chain([step.function])
                .chain(self.catalog.initializer)
        });
        called.any(|id| undefined.contains(self.catalog.function(id).short_name()))
    }

    fn note_undefined(&self, symbols: &BTreeSet<String>) {
        let short = |symbol: &String| {
            let name = symbol.split(['(', '[']).next().unwrap_or(symbol);
            last_part(name).to_owned()
        };
        lock(&self.undefined).extend(symbols.iter().map(short));
    }

    fn batch_source(&self, plans: &[Plan], numbers: &BTreeSet<usize>) -> String {
        let mut text = "#ifndef _DEFAULT_SOURCE\n#define _DEFAULT_SOURCE\n#endif\n".to_owned();
        text += &self.headers.absolute_includes();
        let of_cxx = TRIAL_HEADERS_OF_CXX
            .iter()
            .filter(|_| self.headers.is_cxx());
        for name in TRIAL_HEADERS.iter().chain(of_cxx) {
            let _ = writeln!(text, "#include <{name}>");
        }
        let _ = writeln!(
            text,
            "#define CGFUZZ_MARKS {}\n#define CGFUZZ_TO_WHOLE {}{SUPPORT}",
            MAX_MARKED_STEPS * MARKS_PER_STEP,
            Mark::Whole.number(0) - Mark::Negative.number(0)
        );
        let preamble = self.preamble(Path::new("."));
        let mut cases = String::new();
        for &number in numbers {
            let rendered = render(&self.catalog, &plans[number], &preamble, Some(number));
            let name = format!("{DRAFT_PREFIX}_{number}");
            let _ = write!(
                text,
                "#line 1 \"{name}.{}\"\n{}",
                self.headers.extension(),
                rendered.text
            );
            let initialize = self
                .catalog
                .initializer
                .map(|_| format!("{name}_initialize(argc, argv);"));
            let _ = writeln!(
                cases,
                "  case {number}: cgfuzz_chosen = {name}; {} break;",
                initialize.unwrap_or_default()
            );
        }
        let linkage = if self.headers.is_cxx() {
            "extern \"C\" "
        } else {
            ""
        };
        let _ = write!(
            text,
            "#line 1 \"cgfuzz_batch\"
static int (*cgfuzz_chosen)(const uint8_t *, size_t);
{linkage}int LLVMFuzzerInitialize(int *argc, char ***argv) {{
  switch (atoi((*argv)[*argc - 1])) {{
{cases}  }}
  return 0;
}}
{linkage}int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {{
  cgfuzz_draft_confine();
  return cgfuzz_chosen(data, size);
}}
"
        );
        text
    }
}

#[test]
fn a_draft_is_rejected_for_its_own_warnings_and_for_errors_that_it_leads_to() {
    let output = "lib.h:3:1: warning: unused\ncgfuzz_draft_1.c:9:3: warning: cast\n\
        cgfuzz_draft_2.cc:4:7:   required from here\ncgfuzz_draft_3.c:2:1: note: declared here";
    assert_eq!(rejected_drafts(output, false), [1].into());
    assert_eq!(rejected_drafts(output, true), [1, 2].into());
}
