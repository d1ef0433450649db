//! Writes a plan as the source of a harness. For a trial the same lines are written, with marks added to them.

mod arguments;
mod callbacks;
mod frame;

use std::collections::{BTreeSet, HashMap};

use super::catalog::Catalog;
use super::outcomes::Mark;
use super::plan::{Argument, FunctionId, Plan, Purpose, Release, Slot, Step, Value};
use super::read::{Kind, Style};
use super::variables::Variables;
pub use frame::{Preamble, TRIAL_HEADERS, TRIAL_HEADERS_OF_CXX};

const WIDTH: usize = 100;
/// Loops are bounded, since a library need not say when it is done.
const MAX_ROUNDS: usize = 512;
const MAX_INDEXES: usize = 16;
/// An input that needs a larger buffer is passed over, so that the harness itself never runs out of memory.
const LARGEST_ALLOCATION: &str = "1 << 24";

/// What a line of the harness does.
#[derive(Debug, Clone, Copy)]
pub struct Line {
    pub step: FunctionId,
    /// It frees what the step has left there.
    pub release: Option<Slot>,
}

pub struct Rendered {
    pub text: String,
    /// One for each line of the harness.
    pub lines: Vec<Option<Line>>,
    /// The variables that hold one number or pointer, and whose address a call gets.
    pub single_variables: Vec<String>,
}

/// `trial` is the draft's number in its batch, if it is written for one.
pub fn render(
    catalog: &Catalog,
    plan: &Plan,
    preamble: &Preamble,
    trial: Option<usize>,
) -> Rendered {
    let mut writer = Writer {
        catalog,
        plan,
        trial,
        is_cxx: catalog.interface.is_cxx,
        variables: Variables::new(&catalog.interface.names),
        names: HashMap::new(),
        counters: HashMap::new(),
        body: Vec::new(),
        depth: 1,
        place: None,
        period: 1,
        callbacks: Vec::new(),
        headers: BTreeSet::new(),
        single_variables: Vec::new(),
    };
    writer.write_body();
    writer.finish(preamble)
}

struct Writer<'a> {
    catalog: &'a Catalog,
    plan: &'a Plan,
    trial: Option<usize>,
    is_cxx: bool,
    variables: Variables<'a>,
    names: HashMap<Value, String>,
    /// The counter of the loop that each step with an index stands in.
    counters: HashMap<FunctionId, String>,
    body: Vec<(String, Option<Line>)>,
    depth: usize,
    /// What the next lines do.
    place: Option<Line>,
    /// After how many bytes of length the choices so far repeat.
    period: usize,
    /// The callbacks: each one's name, and its lines with `@` for that name.
    callbacks: Vec<(String, Vec<String>)>,
    /// The standard headers that the harness needs.
    headers: BTreeSet<&'static str>,
    single_variables: Vec<String>,
}

impl Writer<'_> {
    fn line(&mut self, text: &str) {
        let indent = if text.is_empty() { 0 } else { self.depth * 2 };
        self.body
            .push((format!("{:indent$}{text}", ""), self.place));
    }

    fn open(&mut self, head: &str) {
        self.line(&format!("{head} {{"));
        self.depth += 1;
    }

    fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }

    fn null(&self) -> &'static str {
        if self.is_cxx { "nullptr" } else { "NULL" }
    }

    /// Writes a statement that is a call after `start`, on several lines if it is too long for one.
    fn call(&mut self, start: &str, callee: &str, arguments: &[String]) {
        let (head, width) = (
            format!("{start}{callee}("),
            WIDTH.saturating_sub(self.depth * 2),
        );
        let mut lines = wrapped(&head, arguments, width, ");");
        if lines.iter().any(|line| line.len() > width) && !arguments.is_empty() {
            lines = [vec![head], wrapped("    ", arguments, width, ");")].concat();
        }
        lines.iter().for_each(|line| self.line(line));
    }

    /// Writes the steps inside `parent`. If `may_return`, nothing is left to do after them.
    fn write_steps(&mut self, parent: Option<FunctionId>, may_return: bool) {
        let plan = self.plan;
        let mut steps: Vec<_> = plan.children(parent).collect();
        steps.sort_by_key(|step| {
            step.purpose == Purpose::Use && self.catalog.is_final(step.function)
        });
        while let Some(first) = steps.first() {
            let Some((count, value)) = first.index() else {
                let step = steps.remove(0);
                self.write_step(step, may_return && steps.is_empty());
                continue;
            };
            // The calls for one kind of index share a loop.
            self.place = Some(Line {
                step: first.function,
                release: None,
            });
            let counter = self.open_index_loop(count, value);
            for step in steps.extract_if(.., |step| step.index() == Some((count, value))) {
                self.counters.insert(step.function, counter.clone());
                self.write_step(step, false);
            }
            self.close();
        }
    }

    fn write_step(&mut self, step: &Step, may_return: bool) {
        let place = Some(Line {
            step: step.function,
            release: None,
        });
        self.place = place;
        self.point_stream_at_input(step);
        if step.repeats {
            self.open_repetition(step);
        }
        self.point_stream_at_output(step);
        let has_children = self.plan.children(Some(step.function)).next().is_some();
        let is_conditional =
            |slot: &Slot| *slot != Slot::Result && !step.releases[slot].is_unconditional;
        let needs_check = has_children || step.repeats || step.releases.keys().any(is_conditional);
        self.write_call(step, needs_check);
        let conditions = if needs_check {
            self.conditions(step)
        } else {
            Vec::new()
        };
        let is_inside = |slot: &Slot| {
            needs_check && (is_conditional(slot) || *slot == Slot::Result && conditions.len() == 1)
        };
        let (inside, after): (Vec<_>, Vec<_>) = step.releases.keys().copied().partition(is_inside);
        let is_allocation =
            |(_, argument): &(usize, &Argument)| matches!(argument, Argument::Allocation(_));
        let allocations: Vec<_> = step
            .arguments
            .iter()
            .enumerate()
            .filter(is_allocation)
            .map(|(at, _)| step.value(Slot::Argument(at)))
            .collect();
        let leaves = after.is_empty()
            && allocations.is_empty()
            && (step.repeats || may_return && has_children);
        let is_nested = !conditions.is_empty() && !leaves;
        let failure = conditions
            .iter()
            .map(|condition| negated(condition))
            .collect::<Vec<_>>()
            .join(" || ");
        if is_nested && (has_children || !inside.is_empty()) {
            self.open(&format!("if ({})", conditions.join(" && ")));
        } else if !conditions.is_empty() && leaves {
            self.leave_if(&failure, if step.repeats { "break;" } else { "return 0;" });
        }
        self.write_steps(
            Some(step.function),
            may_return && leaves && !step.repeats && step.releases.is_empty(),
        );
        self.write_releases(step, &inside, &conditions);
        self.place = place;
        if is_nested && (has_children || !inside.is_empty()) {
            self.close();
        }
        self.write_releases(step, &after, &[]);
        for value in allocations {
            self.line(&format!("free({});", self.names[&value]));
        }
        if is_nested && step.repeats {
            self.leave_if(&failure, "break;");
        }
        if step.repeats {
            self.close();
        }
    }

    fn leave_if(&mut self, condition: &str, statement: &str) {
        self.open(&format!("if ({condition})"));
        self.line(statement);
        self.close();
    }

    /// Opens a loop over the indexes below what `count` gives for the value, and returns its counter.
    fn open_index_loop(&mut self, count: FunctionId, value: Value) -> String {
        let function = self.catalog.function(count);
        let (callee, arguments) = self.callee(count, &[Argument::Value(value)]);
        let name = self
            .variables
            .take(["count".to_owned(), function.words.snake_case()]);
        self.call(
            &format!("{} = ", function.result.declare(&name)),
            &callee,
            &arguments,
        );
        let counter = self.variables.take(["index", "j", "k"].map(str::to_owned));
        let declared = function.result.declare(&counter);
        self.open(&format!(
            "for ({declared} = 0; {counter} < {name} && {counter} < {MAX_INDEXES}; {counter}++)"
        ));
        counter
    }

    fn open_repetition(&mut self, step: &Step) {
        let is_inner = self.plan.lineage(step.parent).any(|outer| outer.repeats);
        let counter = if is_inner { "round" } else { "i" };
        self.open(&format!(
            "for (int {counter} = 0; {counter} < {MAX_ROUNDS}; {counter}++)"
        ));
    }

    fn write_call(&mut self, step: &Step, needs_check: bool) {
        let function = self.catalog.function(step.function);
        let ty = &function.result;
        let result = step.value(Slot::Result);
        let (callee, arguments) = self.callee(step.function, &step.arguments);
        let is_checked =
            needs_check && (step.check.is_some() || ty.is_nullable() || self.is_testable(result));
        let is_used =
            is_checked || self.plan.uses(result) || step.releases.contains_key(&Slot::Result);
        let first_line = self.body.len();
        let mut variable = None;
        if is_used
            || function.needs_result_used && ty.kind != Kind::Void
            || function.style == Style::Constructor
        {
            let wish = match &step.check {
                _ if self.plan.allocates(result) => "needed",
                Some(check) if check.ends_with("size") => "consumed",
                _ => "",
            };
            let name = self.variables.take_for(function, wish, ty);
            let declared = match ty.kind {
                Kind::Reference(_) => format!("auto &&{name}"),
                _ if self.is_cxx
                    && !ty.is_status()
                    && ty.pointee().is_none_or(|pointee| !pointee.is_bytes()) =>
                {
                    format!("auto {name}")
                }
                _ if self.is_cxx && matches!(ty.kind, Kind::Enum(_)) => format!("auto {name}"),
                _ => ty.declare(&name),
            };
            match function.style {
                Style::Constructor if arguments.is_empty() => {
                    self.line(&format!("{callee} {name};"));
                }
                Style::Constructor => self.call(&format!("{callee} "), &name, &arguments),
                _ => self.call(&format!("{declared} = "), &callee, &arguments),
            }
            if !is_used && function.style != Style::Constructor {
                self.line(&format!("(void){name};"));
            }
            self.names.insert(result, name.clone());
            variable = Some(name);
        } else {
            self.call("", &callee, &arguments);
        }
        if self.trial.is_some() {
            self.add_marks(step, first_line, variable.as_deref());
        }
    }

    /// Adds to the lines of a call the code that says that it was reached, and what it gave.
    fn add_marks(&mut self, step: &Step, first_line: usize, variable: Option<&str>) {
        let position = self.plan.position(step.function).unwrap_or_default();
        let ty = &self.catalog.function(step.function).result;
        let noted = match ty.kind {
            _ if ty.is_status() => Some(("CGFUZZ_SIGN", Mark::Negative)),
            Kind::Pointer(_) => Some(("CGFUZZ_POINTER", Mark::Result)),
            _ => None,
        };
        let mut start = format!("CGFUZZ_MARK({}); ", Mark::Reached.number(position));
        let mut end = self
            .body
            .last()
            .map(|(line, _)| line.clone())
            .unwrap_or_default();
        match (
            noted.map(|(name, mark)| format!("{name}({}, ", mark.number(position))),
            variable,
        ) {
            (Some(note), Some(variable)) => end = format!("{end} {note}{variable});"),
            (Some(note), None) => {
                start += &note;
                end.insert(end.len() - 1, ')');
            }
            (None, _) => {}
        }
        for value in step.values().skip(1) {
            if self.catalog.type_of(value).pointee().is_some() {
                end = format!(
                    "{end} CGFUZZ_POINTER({}, {});",
                    Mark::Filled.number(position),
                    self.names[&value]
                );
            }
        }
        if let Some((last, _)) = self.body.last_mut() {
            *last = end;
        }
        self.body[first_line].0.insert_str(0, &start);
    }

    fn is_testable(&self, value: Value) -> bool {
        let record = self
            .catalog
            .interface
            .record_of(self.catalog.type_of(value));
        record.is_some_and(|record| record.is_testable)
    }

    /// What must hold for the step's children to run.
    fn conditions(&self, step: &Step) -> Vec<String> {
        let mut conditions = Vec::new();
        for value in step.values() {
            let (Some(name), ty) = (self.names.get(&value), self.catalog.type_of(value)) else {
                continue;
            };
            let is_result = value.slot == Slot::Result;
            if is_result && self.plan.allocates(value) {
                conditions.extend(
                    (ty.kind == Kind::Integer { is_signed: true }).then(|| format!("{name} >= 0")),
                );
                conditions.push(format!("{name} <= {LARGEST_ALLOCATION}"));
                continue;
            } else if let Some(check) = step
                .check
                .as_ref()
                .filter(|check| is_result && check.contains(','))
            {
                conditions.extend(check.split(',').map(|part| format!("{name} {part}")));
                continue;
            }
            conditions.extend(match (&ty.kind, &step.check) {
                // A number that is handed on is an index or a scale, and a negative one says that there is none.
                (Kind::Integer { is_signed }, _) if is_result && self.plan.uses(value) => {
                    is_signed.then(|| format!("{name} >= 0"))
                }
                (Kind::Bool, _) if is_result => Some(name.clone()),
                (_, Some(check)) if is_result => Some(format!("{name} {check}")),
                _ if !is_result && !self.plan.uses(value) => None,
                (Kind::Pointer(_), _) => Some(format!("{name} != {}", self.null())),
                _ => (ty.is_nullable() || self.is_testable(value)).then(|| name.clone()),
            });
        }
        conditions
    }

    /// `known` has the conditions that hold here.
    fn write_releases(&mut self, step: &Step, slots: &[Slot], known: &[String]) {
        // The result comes first, since it may hold on to a struct that the call was given.
        for &slot in slots {
            self.place = Some(Line {
                step: step.function,
                release: Some(slot),
            });
            let value = step.value(slot);
            let name = self.names[&value].clone();
            let Release {
                function,
                arguments,
                ..
            } = &step.releases[&slot];
            let Some(function) = *function else {
                let record = self
                    .catalog
                    .interface
                    .record_of(self.catalog.type_of(value));
                if record.is_some_and(|record| record.has_constructor) {
                    self.line(&format!("delete {name};"));
                } else {
                    self.headers.insert("stdlib.h");
                    self.line(&format!("free({name});"));
                }
                continue;
            };
            let condition = format!("{name} != {}", self.null());
            let needs_test =
                self.catalog.type_of(value).pointee().is_some() && !known.contains(&condition);
            if needs_test {
                self.open(&format!("if ({condition})"));
            }
            let (callee, arguments) = self.callee(function, arguments);
            self.call("", &callee, &arguments);
            if needs_test {
                self.close();
            }
        }
    }
}

fn negated(condition: &str) -> String {
    let pairs = [
        (" == ", " != "),
        (" != ", " == "),
        (" >= ", " < "),
        (" > ", " <= "),
        (" <= ", " > "),
    ];
    let pair = pairs.iter().find(|(sign, _)| condition.contains(sign));
    pair.map_or_else(
        || format!("!{condition}"),
        |(sign, opposite)| condition.replace(sign, opposite),
    )
}

/// A list after `head`, whose further lines begin under its first item.
fn wrapped(head: &str, items: &[String], width: usize, end: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = head.to_owned();
    for (at, item) in items.iter().enumerate() {
        if at > 0 && line.len() + item.len() + end.len() >= width {
            lines.push(std::mem::replace(&mut line, " ".repeat(head.len())));
        } else if at > 0 {
            line.push(' ');
        }
        line += item;
        line += if at + 1 < items.len() { "," } else { "" };
    }
    lines.push(line + end);
    lines
}
