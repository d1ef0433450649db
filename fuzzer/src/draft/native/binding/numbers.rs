//! Finds a number for a call: one that the library computes, an index below a count, or else a constant.

use super::{Call, MAX_DEPTH, Partial};
use crate::draft::native::catalog::Catalog;
use crate::draft::native::constants::is_index;
use crate::draft::native::plan::{Argument, FunctionId, Purpose, Slot, Value};
use crate::draft::native::read::Parameter;
use crate::draft::words::Words;

impl Catalog {
    pub(super) fn numbers_at(&self, partial: &Partial, call: Call, at: usize) -> Vec<Partial> {
        let parameter = &self.function(call.function).parameters[at];
        if call.purpose == Purpose::Use {
            let is_computed =
                |value: &Value| value.slot == Slot::Result && self.computes(value.step, parameter);
            let at_hand = partial
                .plan
                .values_at(partial.parent)
                .into_iter()
                .find(is_computed);
            let known = at_hand
                .map(Argument::Value)
                .or_else(|| self.index_for(partial, call, parameter));
            if let Some(argument) = known {
                return vec![partial.and(argument)];
            }
            // If the library has a function that computes the number, a guess would be out of place.
            let mut finders = self
                .usable
                .iter()
                .filter(|&&id| id != call.function && self.computes(id, parameter));
            if let Some(&finder) = finders.next() {
                let finding = Call {
                    depth: call.depth + 1,
                    ..Call::new(finder, Purpose::Use)
                };
                let plans = (call.depth < MAX_DEPTH)
                    .then(|| self.bind(&partial.plan, partial.parent, finding));
                let value = Value {
                    step: finder,
                    slot: Slot::Result,
                };
                let first = plans.into_iter().flatten().take(1);
                return first
                    .map(|plan| partial.inside(plan, finder).and(Argument::Value(value)))
                    .collect();
            }
        }
        let mut numbers = self.numbers(call.function, at);
        if call.purpose == Purpose::Setup {
            let values = self.values(call.function, at);
            numbers.extend(values.iter().map(|text| Argument::literal(text)));
        }
        numbers
            .into_iter()
            .map(|number| partial.and(number))
            .collect()
    }

    /// Whether the function's result is what the parameter is named after, as for `find_glyph` and `glyph_index`.
    fn computes(&self, id: FunctionId, parameter: &Parameter) -> bool {
        const TOO_COMMON: &str =
            "index idx size len length count num number value type flags options mode level max";
        let function = self.function(id);
        let is_telling = |word: &&str| word.len() >= 4 && !Words::of(word).has(TOO_COMMON);
        let mut telling = parameter.words.iter().filter(is_telling).peekable();
        let takes_it = function.parameters.iter().any(|own| {
            own.words
                .iter()
                .any(|word| is_telling(&word) && parameter.words.has(word))
        });
        let is_finder =
            function.words.has("find lookup index for") && !function.words.has("count num number");
        function.result.kind == parameter.ty.kind
            && is_finder
            && !takes_it
            && telling.peek().is_some()
            && telling.all(|word| function.words.has(word))
    }

    /// A loop over the indexes below a count that the library gives for the call's handle.
    fn index_for(&self, partial: &Partial, call: Call, parameter: &Parameter) -> Option<Argument> {
        let handle = partial.arguments.iter().find_map(Argument::value)?;
        let has_loop = partial
            .arguments
            .iter()
            .any(|argument| matches!(argument, Argument::Index(..)));
        if has_loop
            || !(is_index(parameter)
                || parameter.words.has("n")
                || parameter.words.is_empty() && partial.arguments.len() == 1)
        {
            return None;
        }
        let counts = self.usable.iter().copied().filter(|&id| {
            let function = self.function(id);
            function.words.has("count size length len num number")
                && function.result.is_integer()
                && !self.changes(id)
                && matches!(&function.parameters[..], [only] if self.fits(handle, &only.ty))
        });
        let words = &self.function(call.function).words;
        let kinship = |id: &FunctionId| {
            let own = self
                .function(*id)
                .words
                .iter()
                .filter(|word| *word != "get");
            own.filter(|own| {
                words
                    .iter()
                    .any(|word| own.trim_end_matches('s') == word.trim_end_matches('s'))
            })
            .count()
        };
        let counts: Vec<_> = counts.collect();
        let best = counts.iter().map(kinship).max()?;
        let mut best = counts.into_iter().filter(|id| kinship(id) == best);
        // If two counts fit equally well, nothing says which one bounds the index.
        let only = best.next().filter(|_| best.next().is_none());
        only.map(|count| Argument::Index(count, handle))
    }
}
