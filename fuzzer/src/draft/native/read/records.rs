//! Reads the definitions of structs, unions, classes and enums.

use super::declarations::{Reader, Scope};
use super::declarator::name_at;
use super::interface::{Kind, Type};
use super::tokens::{AVOID, Token, split_at_commas, text_at};
use crate::draft::words::{Words, is_among};

impl Reader {
    /// Reads `struct name`, `enum name { ... }` and the like. Returns the type and the number of its tokens.
    pub fn tagged_type(&mut self, tokens: &[Token], scope: &Scope) -> (Type, usize) {
        let keyword = tokens[0].text;
        let is_filler = |token: &&Token| is_among(token.text, "class struct @avoid @use");
        let mut at = 1 + tokens[1..].iter().take_while(is_filler).count();
        let is_scoped = tokens[1..at].iter().any(Token::is_name);
        let name = name_at(&tokens[at..]);
        let is_specialized = name.as_ref().is_some_and(|name| !name.arguments.is_empty());
        at += name.as_ref().map_or(0, |name| name.length);
        at += usize::from(text_at(tokens, at) == "final");
        let has_bases = text_at(tokens, at) == ":";
        let body = (at..tokens.len())
            .take(if has_bases { usize::MAX } else { 1 })
            .find(|&index| tokens[index].text == "{");
        let name = name.map(|name| name.text);
        let is_cxx = self.interface.is_cxx;
        let earlier = name.as_ref().and_then(|name| self.look_up(name, scope));
        if is_specialized {
            return (
                Type::new(Kind::Unknown, ""),
                body.map_or(at, |body| body + 1),
            );
        } else if let Some(ty) =
            earlier.filter(|_| is_cxx && body.is_none() && text_at(tokens, at) != ";")
        {
            return (ty, at);
        }
        let (key, spelling) = match &name {
            Some(name) if is_cxx => (scope.qualify(name), scope.qualify(name)),
            Some(name) => (name.clone(), format!("{keyword} {name}")),
            None => {
                self.nameless += 1;
                (format!("{keyword} {}", self.nameless), String::new())
            }
        };
        let kind = if keyword == "enum" {
            Kind::Enum
        } else {
            Kind::Record
        };
        let ty = Type::new(kind(key.clone()), spelling);
        if is_cxx && name.is_some() {
            self.types.insert(key.clone(), ty.clone());
        }
        if keyword != "enum" {
            let record = self.interface.records.entry(key.clone()).or_default();
            record.is_own |= tokens[0].is_own && !scope.is_private;
        }
        let Some(body) = body else {
            return (ty, at);
        };
        if keyword == "enum" {
            self.read_enum(key, &tokens[body], is_scoped, scope);
        } else {
            let bases = tokens.get(at + 1..body).unwrap_or_default();
            self.read_record(&ty, keyword, bases, &tokens[body].inner, scope);
        }
        (ty, body + 1)
    }

    fn read_enum(&mut self, key: String, body: &Token, is_scoped: bool, scope: &Scope) {
        let usable = body
            .inner
            .split(|token| token.text == ",")
            .filter(|tokens| text_at(tokens, 1) != AVOID)
            .filter_map(|tokens| tokens.first().filter(|token| token.is_name()));
        let names: Vec<_> = usable
            .map(|name| match (is_scoped, self.interface.is_cxx) {
                (true, _) => format!("{key}::{}", name.text),
                (false, true) => scope.qualify(name.text),
                (false, false) => name.text.to_owned(),
            })
            .collect();
        self.interface.names.extend(names.iter().cloned());
        if body.is_own && !is_scoped && !scope.is_private {
            let constants = names.iter().map(|name| (name.clone(), String::new()));
            self.interface.constants.extend(constants);
        }
        self.interface.enums.insert(key, names);
    }

    fn read_record(
        &mut self,
        ty: &Type,
        keyword: &str,
        bases: &[Token],
        body: &[Token],
        outer: &Scope,
    ) {
        let key = ty.record().unwrap_or_default();
        let mut record = self.interface.records.remove(key).unwrap_or_default();
        record.is_template = !outer.template_parameters.is_empty();
        for base in split_at_commas(bases) {
            let is_access =
                |token: &&Token| is_among(token.text, "public protected private virtual");
            let (access, rest) = base.split_at(base.iter().take_while(is_access).count());
            let is_public = access.iter().any(|word| word.text == "public") || keyword == "struct";
            let Some(name) = name_at(rest).filter(|_| is_public) else {
                continue;
            };
            let found = self.look_up(&name.text, outer);
            let known = found
                .as_ref()
                .and_then(|found| self.interface.record_of(found));
            record.is_exception |= known.map_or_else(
                || Words::of(&name.text).has("exception error argument"),
                |base| base.is_exception,
            );
            record
                .bases
                .extend(found.as_ref().and_then(Type::record).map(str::to_owned));
        }
        let mut scope = Scope {
            class: Some(ty.clone()),
            is_private: !record.is_own && self.interface.is_cxx || keyword == "class",
            is_template: false,
            ..outer.clone()
        };
        if self.interface.is_cxx {
            scope.path = key.split("::").map(str::to_owned).collect();
        }
        self.interface.records.insert(key.to_owned(), record);
        let fields = self.read_all(body, &scope);
        if let Some(record) = self.interface.records.get_mut(key) {
            record.fields = Some(fields);
        }
    }
}
