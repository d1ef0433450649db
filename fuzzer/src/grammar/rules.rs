//! A grammar as plain BNF rules, which both file formats are turned into. A "name" is a nonterminal.

use std::collections::HashMap;

use cgfuzz_base::text::printable;

/// A line's number, and what is wrong there.
pub type LineError = (usize, String);

pub const START: usize = 0;
/// A limit on the nodes in each nonterminal's smallest tree. Nautilus generates by recursion, and its set-up
/// time grows with the square of this.
pub const MAX_SMALLEST_TREE: usize = 1000;
const MOST_RULES: usize = 20_000;
const LONGEST_TEXT: usize = 4096;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Symbol {
    Text(Vec<u8>),
    Name(usize),
}

#[derive(Debug)]
pub struct Rule {
    pub name: usize,
    pub symbols: Vec<Symbol>,
}

#[derive(Debug)]
struct Name {
    /// The name in the file, or `None` if it was made up for a group, a repetition or a class of bytes.
    written: Option<String>,
    /// The line of its first rule, or of its first use while it has none.
    line: usize,
    is_defined: bool,
}

#[derive(Debug, Default)]
pub struct Rules {
    names: Vec<Name>,
    numbers: HashMap<String, usize>,
    all: Vec<Rule>,
}

impl Rules {
    pub fn all(&self) -> &[Rule] {
        &self.all
    }

    pub fn name_count(&self) -> usize {
        self.names.len()
    }

    /// The number of the nonterminal with this name, which is added if it is new.
    pub fn name(&mut self, written: &str, line: usize) -> usize {
        *self.numbers.entry(written.to_owned()).or_insert_with(|| {
            self.names.push(Name {
                written: Some(written.to_owned()),
                line,
                is_defined: false,
            });
            self.names.len() - 1
        })
    }

    pub fn unnamed(&mut self, line: usize) -> usize {
        self.names.push(Name {
            written: None,
            line,
            is_defined: false,
        });
        self.names.len() - 1
    }

    /// A symbol that stands for any of the alternatives.
    pub fn choice(
        &mut self,
        alternatives: Vec<Vec<Symbol>>,
        line: usize,
    ) -> Result<Symbol, LineError> {
        let name = self.unnamed(line);
        alternatives
            .into_iter()
            .try_for_each(|symbols| self.add(name, symbols, line))?;
        Ok(Symbol::Name(name))
    }

    pub fn add(
        &mut self,
        name: usize,
        mut symbols: Vec<Symbol>,
        line: usize,
    ) -> Result<(), LineError> {
        symbols.retain(|symbol| *symbol != Symbol::Text(Vec::new()));
        if symbols.len() > MAX_SMALLEST_TREE {
            return Err((
                line,
                format!("an alternative can have at most {MAX_SMALLEST_TREE} parts"),
            ));
        }
        let is_alone = symbols.len() == 1;
        for symbol in &mut symbols {
            let Symbol::Text(text) = symbol else { continue };
            if text.len() > LONGEST_TEXT {
                return Err((
                    line,
                    format!("a text can have at most {LONGEST_TEXT} bytes; split it"),
                ));
            }
            // Nautilus's rule syntax cannot escape these bytes in every text, so such a text gets a rule.
            if !is_alone && text.iter().any(|byte| b"{}\\".contains(byte)) {
                *symbol = self.choice(vec![vec![symbol.clone()]], line)?;
            }
        }
        if self.all.len() == MOST_RULES {
            return Err((
                line,
                format!("the grammar has over {MOST_RULES} alternatives by here"),
            ));
        }
        if !std::mem::replace(&mut self.names[name].is_defined, true) {
            self.names[name].line = line;
        }
        self.all.push(Rule { name, symbols });
        Ok(())
    }

    /// Refuses what Nautilus would panic on.
    pub fn check(&self) -> Result<(), LineError> {
        if self.all.is_empty() {
            return Err((
                1,
                "there is no rule; write one as in: list = \"[\" item* \"]\"".to_owned(),
            ));
        }
        if let Some(name) = self.names.iter().find(|name| !name.is_defined) {
            let advice = "define it, or put it in quotes if it is text";
            return Err((name.line, format!("{} has no rule; {advice}", name.shown())));
        }
        let sizes = self.least_tree_sizes();
        // The last one is most likely the cause, since rules mostly refer to later ones.
        let culprit = |is_wrong: fn(Option<usize>) -> bool| {
            let wrong = self
                .names
                .iter()
                .zip(&sizes)
                .filter(|&(_, &size)| is_wrong(size));
            wrong
                .map(|(name, _)| name)
                .max_by_key(|name| (name.written.is_some(), name.line))
        };
        if let Some(name) = culprit(|size| size.is_none()) {
            let advice = "give it an alternative that does not lead back to it";
            return Err((name.line, format!("{} never ends; {advice}", name.shown())));
        }
        if let Some(name) = culprit(|size| size > Some(MAX_SMALLEST_TREE)) {
            let problem = format!("takes over {MAX_SMALLEST_TREE} rules at its shortest");
            return Err((
                name.line,
                format!("{} {problem}; give it a shorter alternative", name.shown()),
            ));
        }
        Ok(())
    }

    /// The nodes in each name's smallest tree, or `None` if it has no finite tree. A size over the
    /// limit is given as the limit plus one.
    fn least_tree_sizes(&self) -> Vec<Option<usize>> {
        let mut sizes = vec![None; self.names.len()];
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for rule in self.all.iter().rev().chain(&self.all) {
                let children = rule.symbols.iter().map(|symbol| match symbol {
                    Symbol::Text(_) => Some(0),
                    Symbol::Name(name) => sizes[*name],
                });
                let Some(below) = children.sum::<Option<usize>>() else {
                    continue;
                };
                let size = below.min(MAX_SMALLEST_TREE) + 1;
                if sizes[rule.name].is_none_or(|known| size < known) {
                    sizes[rule.name] = Some(size);
                    has_changed = true;
                }
            }
        }
        sizes
    }
}

impl Name {
    fn shown(&self) -> String {
        self.written.as_ref().map_or_else(
            || "a group".to_owned(),
            |name| format!("`{}`", printable(name)),
        )
    }
}
