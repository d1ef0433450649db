//! Tells the exceptions by which a library rejects an input from those of a wrong call, and both from its bugs.

use std::collections::BTreeSet;

use super::PythonDrafter;
use super::interface::{Function, Name};
use super::plan::{Action, Draft, FollowUp, Form};
use crate::draft::calls::{failing_line, nothing_passes};
use crate::draft::drafter::{Blame, Drafter};
use crate::draft::trial::{Failed, Trial, is_draft_frame};
use crate::draft::words::{Words, is_among};

/// A library with more families of exceptions gets only those caught that its functions are seen to raise.
const MAX_FAMILIES: usize = 4;
/// These built-ins reject an input if a `raise` of the library names them.
const REJECTIONS: &str = "EOFError SyntaxError NotImplementedError OverflowError OSError IOError BufferError \
    RuntimeError LookupError ArithmeticError Exception";
/// Python raises these by itself too, or they mark an abstract method, so they are caught only once they are seen.
const NEVER_FORESEEN: &str = "NotImplementedError OverflowError";
/// A docstring that names one of these is mostly about wrong arguments, or about any failure.
const SAYS_LITTLE: &str = "TypeError Exception";
const WRONG_TYPE: &str = "TypeError AttributeError";

impl PythonDrafter {
    /// The most general of the library's classes for which `is_wanted` holds.
    fn families(&self, is_wanted: impl Fn(&str) -> bool) -> BTreeSet<Name> {
        let exceptions = self.interface.exceptions.iter();
        let wanted = exceptions.filter(|exception| {
            !exception.is_value_error
                && !Words::of(&exception.class).has("internal bug")
                && is_wanted(&exception.class)
        });
        wanted.map(|exception| exception.base.clone()).collect()
    }

    /// What a draft catches before anything has been run.
    pub(super) fn rejections_of(&self, function: &Function) -> BTreeSet<Name> {
        let exceptions = &self.interface.exceptions;
        let is_warning = |class: &str| {
            exceptions
                .iter()
                .any(|one| one.is_warning && one.class == class)
        };
        let mut caught = self.families(|class| !is_warning(class) && !class.starts_with('_'));
        if caught.len() > MAX_FAMILIES {
            caught.clear();
        }
        caught.insert(Name::built_in("ValueError"));
        caught.extend(documented_by(function));
        caught
    }

    /// The rejections that the functions which a trial has reached can raise, on inputs that it did not have.
    pub(super) fn foresee(&self, trial: &Trial) -> BTreeSet<Name> {
        let places = trial.functions.iter();
        let lists = places.filter_map(|place| self.interface.raises.get(&**place));
        let raised: BTreeSet<_> = lists.flatten().map(String::as_str).collect();
        let mut names = self.families(|class| raised.contains(class) && !class.starts_with('_'));
        let built_in = raised
            .iter()
            .filter(|class| is_among(class, REJECTIONS) && !is_among(class, NEVER_FORESEEN));
        names.extend(built_in.map(|class| built_in_class(class)));
        names
    }

    /// Whether a `raise` of the library has made the exception, and not Python itself.
    fn is_deliberate(&self, failed: &Failed) -> bool {
        let frame = failed.diagnosis.stack.first();
        let line = frame.and_then(|frame| {
            let file = frame.file.as_ref().filter(|file| self.is_library(file))?;
            let text = std::fs::read_to_string(file).ok()?;
            Some(
                text.lines()
                    .nth(frame.line?.checked_sub(1)? as usize)?
                    .to_owned(),
            )
        });
        line.is_some_and(|line| {
            line.trim_start().starts_with("raise ") || line.contains(": raise ")
        })
    }

    /// The classes to catch, if the failure is the library's way to reject an input.
    pub(super) fn rejection(&self, draft: &Draft, failed: &Failed) -> BTreeSet<Name> {
        let class = &failed.diagnosis.class;
        let mut names = self.families(|own| own == class);
        let follow_up = self.failing_follow_up(draft, failed);
        if names.is_empty() && follow_up.is_none() && self.is_deliberate(failed) {
            let mut documented = self.function(draft).documented.iter();
            let is_rejection =
                is_among(class, REJECTIONS) || documented.any(|name| name.path == *class);
            names.extend(is_rejection.then(|| built_in_class(class)));
        }
        names
    }

    pub(super) fn failing_follow_up(&self, draft: &Draft, failed: &Failed) -> Option<FollowUp> {
        let line = failing_line(failed)?;
        let mut follow_ups = draft.follow_ups.iter().copied();
        follow_ups.find(|&follow_up| self.statement(draft, follow_up) == line)
    }

    pub(super) fn judge(&self, draft: &Draft, trial: &Trial, failed: &Failed) -> Blame {
        let diagnosis = &failed.diagnosis;
        let class = diagnosis.class.as_str();
        // The classes of crashes and hangs are in lower case, and so is `struct.error`.
        let is_exception = class.contains(char::is_uppercase) || class == "error";
        let is_in_draft = diagnosis.stack.first().is_some_and(is_draft_frame);
        if is_among(class, "OutsideEffect SystemExit")
            || is_exception && is_in_draft
            || !self.rejection(draft, failed).is_empty()
        {
            return Blame::Draft;
        }
        if let Some(follow_up) = self.failing_follow_up(draft, failed) {
            return self.judge_follow_up(follow_up, failed);
        }
        let name = self.function(draft).full_name();
        let is_mistyped = is_among(class, WRONG_TYPE)
            && draft.entry.is_guess
            && (names_type(&diagnosis.message, draft.entry.form)
                || failed.runs.len() * 2 > trial.runs.len());
        if is_mistyped || nothing_passes(trial) && !is_among(class, "IndexError error") {
            Blame::Draft
        } else if nothing_passes(trial) {
            Blame::Unclear(format!(
                "{name} fails on every input that was tried, and may need another kind; --seeds would tell"
            ))
        } else if !draft.entry.is_for_input {
            Blame::Unclear(format!("{name} may be a helper that expects checked input"))
        } else if is_exception {
            Blame::Library(format!(
                "{name} takes other inputs of this type, and {class} is none of the exceptions that it documents \
                 or defines"
            ))
        } else {
            Blame::Library(format!(
                "{name} gets nothing but the input, and passes on others"
            ))
        }
    }

    fn judge_follow_up(&self, follow_up: FollowUp, failed: &Failed) -> Blame {
        match follow_up.action {
            _ if self.is_deliberate(failed) => Blame::Draft,
            Action::Convert(name) => Blame::Library(format!(
                "{name}() fails on an object that the library has made"
            )),
            Action::Call(index) => Blame::Unclear(format!(
                "{} may not be meant for every object that the library makes",
                self.interface.functions[index].full_name()
            )),
        }
    }
}

pub(super) fn documented_by(function: &Function) -> impl Iterator<Item = Name> {
    let documented = function.documented.iter();
    documented
        .filter(|name| !is_among(&name.path, SAYS_LITTLE))
        .cloned()
}

fn built_in_class(class: &str) -> Name {
    Name::built_in(if class == "IOError" { "OSError" } else { class })
}

/// Whether a message complains of the type that the draft has passed, or of what comes out of that type.
fn names_type(message: &str, form: Form) -> bool {
    let signs: &[&str] = match form {
        Form::Bytes => &["bytes", "int"],
        Form::Text => &["bytes", "'str' object"],
        Form::ByteStream => &["bytes", "int", "BytesIO"],
        Form::TextStream => &["bytes", "'str' object", "StringIO"],
    };
    let words: Vec<_> = message.split(|c: char| !c.is_alphanumeric()).collect();
    // `None` in the place of a value is the library's own mistake, whatever the other operand is.
    !words.contains(&"NoneType")
        && signs
            .iter()
            .any(|sign| words.contains(sign) || sign.contains(' ') && message.contains(sign))
}
