//! Grammars for `--grammar`: read, checked, and handed to LibAFL's Nautilus, which panics on a bad one.

mod earley;
mod json;
mod rules;
mod text;

use std::path::Path;

use anyhow::{Result, anyhow};
use cgfuzz_base::files;
use libafl::common::nautilus::grammartec::context::Context;
use libafl::common::nautilus::grammartec::newtypes::NTermId;
use libafl::common::nautilus::grammartec::rule::RuleIdOrCustom;
use libafl::common::nautilus::grammartec::tree::Tree;
use rules::{LineError, Rules, Symbol};

use crate::dictionary::decode_keeping_raw_bytes;
use crate::stray;

const MAX_FILE_BYTES: usize = 4 << 20;

pub struct Grammar {
    /// Its rules and nonterminals have the same numbers as the parser's.
    pub nautilus: Context,
    parser: earley::Parser,
    /// A likely mistake in its file.
    pub warning: Option<String>,
}

impl Grammar {
    pub fn read(path: &Path) -> Result<Self> {
        let saved = files::read_limited(path, MAX_FILE_BYTES)?;
        let mut grammar = Self::from_text(&saved)
            .map_err(|(line, problem)| anyhow!("{}, line {line}: {problem}", path.display()))?;
        grammar.warning = stray::no_break_space_warning(path, &saved);
        Ok(grammar)
    }

    fn from_text(saved: &[u8]) -> Result<Self, LineError> {
        let text = with_plain_line_ends(&decode_keeping_raw_bytes(saved));
        let rules = if json::is_json(&text) {
            json::parse(&text)
        } else {
            text::parse(&text)
        };
        let lines = text.split(|&byte| byte == b'\n');
        let rules = rules.map_err(|error| stray::explain(error, lines))?;
        rules.check()?;
        Ok(Self {
            nautilus: to_nautilus(&rules),
            parser: earley::Parser::new(rules),
            warning: None,
        })
    }

    /// The start symbol, which is the nonterminal of the first rule.
    pub fn start() -> NTermId {
        rules::START.into()
    }

    /// A parse tree of `input`, unless there is none or it takes too long to find.
    pub fn parse(&self, input: &[u8]) -> Option<Tree> {
        let rules = self
            .parser
            .parse(input)?
            .into_iter()
            .map(|rule| RuleIdOrCustom::Rule(rule.into()));
        Some(Tree::from_rule_vec(rules.collect(), &self.nautilus))
    }
}

fn with_plain_line_ends(text: &[u8]) -> Vec<u8> {
    let kept = text
        .iter()
        .enumerate()
        .filter(|&(at, _)| !text[at..].starts_with(b"\r\n"));
    kept.map(|(_, &byte)| if byte == b'\r' { b'\n' } else { byte })
        .collect()
}

fn to_nautilus(rules: &Rules) -> Context {
    let mut context = Context::new();
    for name in 0..rules.name_count() {
        context.aquire_nt_id(&format!("N{name}"));
    }
    for rule in rules.all() {
        let name = format!("N{}", rule.name);
        if let [Symbol::Text(text)] = rule.symbols.as_slice() {
            context.add_term_rule(&name, text);
            continue;
        }
        let mut format = Vec::new();
        for symbol in &rule.symbols {
            match symbol {
                Symbol::Text(text) => format.extend(text),
                Symbol::Name(name) => format.extend(format!("{{N{name}}}").bytes()),
            }
        }
        context.add_rule(&name, &format);
    }
    context.initialize(rules::MAX_SMALLEST_TREE);
    context
}

#[cfg(test)]
mod tests;
