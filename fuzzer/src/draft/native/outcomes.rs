//! Learns from a trial how each call shows success. In a trial, a draft sets a mark for what each call has given.

use super::catalog::Catalog;
use super::growth::ADVANCES;
use super::plan::{Argument, Plan, Purpose, Slot, Step};
use super::read::Kind;
use crate::draft::trial::{Origin, Run, Trial};

/// Each step has this many marks, from its position times this.
pub const MARKS_PER_STEP: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Reached,
    Negative,
    Zero,
    Positive,
    /// Its result is not null.
    Result,
    /// A pointer that it has filled is not null.
    Filled,
    /// Its result is the input's length, and more than 1.
    Whole,
}

impl Mark {
    pub fn number(self, position: usize) -> usize {
        position * MARKS_PER_STEP + self as usize
    }

    pub fn is_in(self, run: &Run, position: usize) -> bool {
        run.marks.contains(&(self.number(position) as u32))
    }

    /// How many of the runs that fit have it.
    fn count(self, trial: &Trial, position: usize, fits: &dyn Fn(&Run) -> bool) -> usize {
        let runs = trial.runs.iter();
        runs.filter(|run| fits(run) && self.is_in(run, position))
            .count()
    }
}

fn is_seed(run: &Run) -> bool {
    run.input.origin == Origin::Seed
}

impl Catalog {
    /// `None` if a call that is not needed may give memory, and has never done so, so that its owner is not known.
    pub fn settle(&self, plan: &Plan, trial: &Trial) -> Option<Plan> {
        let has_mark =
            |mark: Mark, position| trial.runs.iter().any(|run| mark.is_in(run, position));
        for (position, step) in plan.steps.iter().enumerate() {
            let is_unknown = step.values().any(|value| {
                let ty = self.type_of(value);
                let mark = if value.slot == Slot::Result {
                    Mark::Result
                } else {
                    Mark::Filled
                };
                ty.pointee().is_some_and(|pointee| !pointee.is_const) && !has_mark(mark, position)
            });
            let is_message = step
                .releases
                .values()
                .any(|release| release.is_unconditional);
            if is_unknown
                && step.purpose == Purpose::Use
                && !is_message
                && has_mark(Mark::Reached, position)
            {
                return None;
            }
        }
        let mut settled = self.with_checks(plan, trial);
        self.wait_for_readers(&mut settled);
        Some(settled)
    }

    /// A call that reads on in the input and fails may leave its handle in any state. So the calls on that handle that
    /// come after it are moved inside its check.
    fn wait_for_readers(&self, plan: &mut Plan) {
        for position in 0..plan.steps.len() {
            let (before, after) = plan.steps.split_at_mut(position + 1);
            let reader = &before[position];
            let function = self.function(reader.function);
            let Some(handle) = reader.arguments.first().and_then(Argument::value) else {
                continue;
            };
            // A word such as `inflate` or `parser` may only name the kind of handle.
            let words = function.words.without(&self.function(handle.step).words);
            let is_reader = reader.purpose == Purpose::Use
                && reader.check.is_some()
                && !reader.repeats
                && reader.index().is_none()
                && (words.promise() == 2 || words.has("step next run process"))
                && !words.has("get size count")
                && function
                    .parameters
                    .first()
                    .is_some_and(|first| !first.ty.target().is_const);
            if !is_reader {
                continue;
            }
            for step in after {
                if step.parent == reader.parent
                    && step.uses(handle)
                    && !self.is_final(step.function)
                {
                    step.parent = Some(reader.function);
                }
            }
        }
    }

    pub fn has_succeeded(&self, plan: &Plan, trial: &Trial) -> bool {
        let feed = plan.feed();
        let position = plan.position(feed.function).unwrap_or_default();
        let has_mark = |mark: Mark| trial.runs.iter().any(|run| mark.is_in(run, position));
        let result = &self.function(feed.function).result;
        match result.kind {
            Kind::Pointer(_) => has_mark(Mark::Result),
            Kind::Bool => has_mark(Mark::Positive),
            _ if result.is_status() => has_mark(Mark::Zero) || has_mark(Mark::Positive),
            _ => true,
        }
    }

    pub fn with_checks(&self, plan: &Plan, trial: &Trial) -> Plan {
        let mut settled = plan.clone();
        for (position, step) in settled.steps.iter_mut().enumerate() {
            let is_fixed = match self.function(step.function).result.kind {
                Kind::Enum(_) => self.check_of_enum(step.function).is_some(),
                Kind::Integer { .. } | Kind::Byte | Kind::Char => step.purpose == Purpose::Guard,
                _ => true,
            };
            if is_fixed {
                continue;
            }
            let check = self.check_by_convention(plan, step);
            if let Some(check) = check.or_else(|| self.check_from(step, position, trial)) {
                step.check = Some(check);
            }
        }
        settled
    }

    /// A later call may fail on every seed, and its error would then pass for success. If the call that takes the
    /// input succeeds with zero, so does one that reads on from there, unless it gives a piece or a count.
    fn check_by_convention(&self, plan: &Plan, step: &Step) -> Option<String> {
        let (feed, function) = (plan.feed(), self.function(step.function));
        let is_like_feed = step.purpose == Purpose::Use
            && function.result == self.function(feed.function).result
            && function.words.promise() == 2
            && !function.words.has(ADVANCES)
            && function.succeeds_with_zero().is_none()
            && step.releases.is_empty();
        let is_zero = |check: &String| check.starts_with("== ") && !check.ends_with("size");
        feed.check
            .clone()
            .filter(|check| is_like_feed && is_zero(check))
    }

    /// For a call that gives the number of bytes that it has consumed. What it leaves to be freed may not depend on that.
    fn check_for_whole_input(&self, step: &Step, position: usize, trial: &Trial) -> Option<String> {
        let count = |mark: Mark, fits: &dyn Fn(&Run) -> bool| mark.count(trial, position, fits);
        let result = &self.function(step.function).result;
        let is_count = match count(Mark::Reached, &is_seed) {
            0 => count(Mark::Whole, &|_| true) * 2 > count(Mark::Positive, &|_| true).max(3),
            seeds => count(Mark::Whole, &is_seed) * 2 > seeds,
        };
        let applies = step.purpose == Purpose::Feed
            && step.arguments.contains(&Argument::Size)
            && step.releases.is_empty();
        (is_count && applies).then(|| match result.spelling.as_str() {
            "size_t" => "== size".to_owned(),
            other => format!("== ({other})size"),
        })
    }

    fn check_from(&self, step: &Step, position: usize, trial: &Trial) -> Option<String> {
        if let Some(check) = self.check_for_whole_input(step, position, trial) {
            return Some(check);
        }
        let count = |mark: Mark, fits: &dyn Fn(&Run) -> bool| mark.count(trial, position, fits);
        // Among these runs, whether zero is more common than a positive number.
        let is_mostly_zero = |fits: &dyn Fn(&Run) -> bool| {
            let (zeros, positives) = (count(Mark::Zero, fits), count(Mark::Positive, fits));
            (zeros != positives).then_some(zeros > positives)
        };
        let [has_negative, has_zero, has_positive] =
            [Mark::Negative, Mark::Zero, Mark::Positive].map(|mark| count(mark, &|_| true) > 0);
        let function = self.function(step.function);

        let is_signed = function.result.kind != Kind::Integer { is_signed: false }
            && function.result.kind != Kind::Byte;
        // If an ordinary input gives only zero, a positive number may be an error as well as a count.
        let is_zero_on_seeds =
            count(Mark::Zero, &is_seed) > 0 && count(Mark::Positive, &is_seed) == 0;
        let documented = function.succeeds_with_zero();
        let is_zero_success = match (has_zero, has_positive) {
            (false, false) => return None,
            (true, true) if has_negative && documented.is_none() && !is_zero_on_seeds =>
            // An unsigned result holds its errors as the largest numbers.
            {
                return Some(if is_signed { ">= 0" } else { "<= PTRDIFF_MAX" }.to_owned());
            }
            _ if has_negative => Some(documented.unwrap_or(has_zero)),
            _ => documented,
        };
        let is_zero_success = is_zero_success
            .or_else(|| {
                is_mostly_zero(&|run| Mark::Filled.is_in(run, position)).filter(|_| {
                    step.releases
                        .values()
                        .all(|release| !release.is_unconditional)
                })
            })
            .or_else(|| is_mostly_zero(&is_seed))
            .or_else(|| match (step.purpose, has_zero && has_positive) {
                (Purpose::Feed, true) => {
                    is_mostly_zero(&|run| run.input.origin == Origin::Junk).map(|is_zero| !is_zero)
                }
                // The library has a name for zero, and has given only its errors so far.
                (Purpose::Feed, false) if self.success_of(step.function).is_some() => Some(true),
                // All junk may have been rejected, so one result alone means nothing until fuzzing has had its turn.
                (Purpose::Feed, false)
                    if trial
                        .runs
                        .iter()
                        .all(|run| run.input.origin != Origin::Found) =>
                {
                    None
                }
                _ => is_mostly_zero(&|_| true),
            })?;

        Some(match (is_zero_success, self.success_of(step.function)) {
            (true, Some(name)) => format!("== {name}"),
            (true, _) => "== 0".to_owned(),
            (false, _) if is_signed => "> 0".to_owned(),
            (false, _) if has_negative => "<= PTRDIFF_MAX".to_owned(),
            (false, _) => "!= 0".to_owned(),
        })
    }
}
