//! Reads the type and the name in one declaration.

use super::declarations::{Reader, Scope};
use super::interface::{Kind, Parameter, Signature, Standard, Type};
use super::tokens::{AVOID, Token, USE_RESULT, after_angles, spell, split_at_commas, text_at};
use crate::draft::words::{Words, is_among};

/// These say nothing about a type.
const NOISE: &str = "volatile static inline __inline __inline__ extern typedef virtual explicit constexpr consteval \
    friend restrict __restrict __restrict__ __extension__ typename register mutable _Noreturn _Nullable _Nonnull \
    _Null_unspecified thread_local __thread _Thread_local";
const BUILT_IN: &str = "void char short int long float double signed __signed__ unsigned bool _Bool wchar_t char8_t \
    char16_t char32_t __int128 _Complex auto";
/// A declarator with more stars or brackets than this is left out.
const MAX_LAYERS: usize = 16;

fn is_noise(word: &str) -> bool {
    [AVOID, USE_RESULT].contains(&word) || is_among(word, NOISE)
}

fn unknown() -> Type {
    Type::new(Kind::Unknown, "")
}

fn built_in(words: &[&str]) -> Type {
    let has = |word| words.contains(&word);
    let kind = match words {
        ["void"] => Kind::Void,
        ["bool" | "_Bool"] => Kind::Bool,
        ["char"] => Kind::Char,
        _ if has("auto") || has("_Complex") => Kind::Unknown,
        _ if has("char") && has("unsigned") => Kind::Byte,
        _ if has("float") || has("double") => Kind::Float,
        _ => Kind::Integer {
            is_signed: !has("unsigned"),
        },
    };
    Type::new(kind, words.join(" "))
}

/// A name with its scopes at the start of the tokens.
pub struct Name<'t, 'a> {
    /// Without the arguments of templates.
    pub text: String,
    /// The arguments of its last template.
    pub arguments: &'t [Token<'a>],
    pub length: usize,
}

pub fn name_at<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<Name<'t, 'a>> {
    let mut at = usize::from(text_at(tokens, 0) == "::");
    let mut parts = Vec::new();
    loop {
        parts.push(tokens.get(at).filter(|token| token.is_name())?.text);
        let end = after_angles(tokens, at + 1);
        let arguments = end.map_or(&[][..], |end| &tokens[at + 2..end - 1]);
        at = end.unwrap_or(at + 1);
        if text_at(tokens, at) != "::" {
            return Some(Name {
                text: parts.join("::"),
                arguments,
                length: at,
            });
        }
        at += 1;
    }
}

impl Reader {
    /// The type that a declaration begins with, and the tokens after it. It reads the body of a struct or an enum too.
    pub fn base_type<'t, 'a>(
        &mut self,
        mut tokens: &'t [Token<'a>],
        scope: &Scope,
    ) -> Option<(Type, &'t [Token<'a>])> {
        let (mut words, mut named, mut is_const) = (Vec::new(), None, false);
        while let Some(token) = tokens.first() {
            let mut length = 1;
            if ["const", "__const"].contains(&token.text) {
                is_const = true;
            } else if is_among(token.text, BUILT_IN) && named.is_none() {
                words.push(token.text);
            } else if is_noise(token.text) {
            } else if named.is_some() || !words.is_empty() {
                break;
            } else if is_among(token.text, "struct union class enum") {
                let (ty, taken) = self.tagged_type(tokens, scope);
                (named, length) = (Some(ty), taken);
            } else if is_among(token.text, "decltype typeof __typeof__ __typeof _Atomic") {
                (named, length) = (Some(unknown()), 2.min(tokens.len()));
            } else {
                let name = name_at(tokens)?;
                (named, length) = (Some(self.named_type(&name, scope)), name.length);
            }
            tokens = &tokens[length..];
        }
        let mut ty = named.or_else(|| (!words.is_empty()).then(|| built_in(&words)))?;
        ty.is_const |= is_const;
        Some((ty, tokens))
    }

    fn named_type(&mut self, name: &Name, scope: &Scope) -> Type {
        if scope.template_parameters.contains(&name.text) {
            // A template that reads "any input" takes a string. The compiler rejects the draft if it does not.
            let words = Words::of(&name.text);
            let is_text = words.has("input string str text source") && !words.has("iterator it");
            return if is_text {
                Type::new(Kind::Standard(Standard::String), "std::string")
            } else {
                unknown()
            };
        }
        let short = name.text.strip_prefix("std::");
        if let Some(ty) = short.and_then(|short| self.standard_type(short, name, scope)) {
            return ty;
        }
        match short.unwrap_or(&name.text) {
            "FILE" => Type::new(Kind::Standard(Standard::File), "FILE"),
            other => self.look_up(other, scope).unwrap_or_else(unknown),
        }
    }

    fn standard_type(&mut self, short: &str, name: &Name, scope: &Scope) -> Option<Type> {
        let first = split_at_commas(name.arguments).into_iter().next();
        // Only a plain argument is read, so that templates in templates cannot nest without end.
        let is_plain = |tokens: &&[Token]| tokens.len() <= MAX_LAYERS;
        let element = first
            .filter(is_plain)
            .and_then(|tokens| self.parameter(tokens, scope));
        let element = element.map(|element| element.ty);
        let has_bytes = element.as_ref().is_some_and(Type::is_bytes);
        let kind = match short {
            "string" => Kind::Standard(Standard::String),
            "string_view" => Kind::Standard(Standard::View),
            "span" if has_bytes && element.as_ref()?.is_const => Kind::Standard(Standard::View),
            "vector" if has_bytes => Kind::Standard(Standard::Bytes),
            "istream" | "istringstream" => Kind::Standard(Standard::InStream),
            "ostream" | "ostringstream" => Kind::Standard(Standard::OutStream),
            "unique_ptr" | "shared_ptr" | "optional" => Kind::Holder(Box::new(element?)),
            _ => return None,
        };
        let arguments = match name.arguments {
            [] => String::new(),
            tokens => format!("<{}>", spell(tokens)),
        };
        Some(Type::new(kind, format!("std::{short}{arguments}")))
    }

    /// Wraps the type in the stars and brackets of a declarator. Returns it with the declared name, which may be
    /// empty, and the tokens that follow.
    pub fn declarator<'t, 'a>(
        &mut self,
        mut ty: Type,
        mut tokens: &'t [Token<'a>],
        scope: &Scope,
    ) -> Option<(String, Type, &'t [Token<'a>])> {
        for layer in 0.. {
            match text_at(tokens, 0) {
                _ if layer > MAX_LAYERS => return None,
                "*" => ty = ty.pointer_to(),
                sign @ ("&" | "&&") => ty = ty.reference_to(sign),
                "const" | "__const" => ty.is_const = true,
                word if is_noise(word) => {}
                _ => break,
            }
            tokens = &tokens[1..];
        }
        let is_nested = |group: &&Token| {
            group.text == "(" && (text_at(&group.inner, 0) == "*" || text_at(tokens, 1) == "(")
        };
        let nested = tokens.first().filter(is_nested);
        let name = name_at(tokens);
        tokens = &tokens[name
            .as_ref()
            .map_or(nested.is_some().into(), |name| name.length)..];
        let is_suffix = |token: &&Token| ["(", "["].contains(&token.text);
        let (suffixes, rest) = tokens.split_at(tokens.iter().take_while(is_suffix).count());
        if suffixes.len() > MAX_LAYERS {
            return None;
        }
        for suffix in suffixes.iter().rev() {
            let kind = if suffix.text == "[" {
                Kind::Array(Box::new(ty), spell(&suffix.inner).replace("static ", ""))
            } else {
                Kind::Function(Box::new(self.signature(ty, &suffix.inner, scope)?))
            };
            ty = Type::new(kind, "");
        }
        match nested {
            Some(group) => {
                let (name, ty, _) = self.declarator(ty, &group.inner, scope)?;
                Some((name, ty, rest))
            }
            None => Some((name.map(|name| name.text).unwrap_or_default(), ty, rest)),
        }
    }

    pub fn signature(&mut self, result: Type, list: &[Token], scope: &Scope) -> Option<Signature> {
        let mut parts = split_at_commas(list);
        let is_variadic = parts.pop_if(|last| last.iter().any(|token| token.text == "..."));
        let mut parameters = parts
            .into_iter()
            .map(|tokens| self.parameter(tokens, scope))
            .collect::<Option<Vec<_>>>()?;
        parameters.pop_if(|only| only.ty.kind == Kind::Void);
        // An array whose length is another parameter is a buffer like any other.
        let names: Vec<_> = parameters.iter().map(|one| one.name.clone()).collect();
        for parameter in &mut parameters {
            if let Kind::Array(element, length) = &parameter.ty.kind
                && names
                    .iter()
                    .any(|name| name == length.trim_matches(['(', '*', ')']))
            {
                parameter.ty = element.clone().pointer_to();
            }
        }
        Some(Signature {
            result,
            parameters,
            is_variadic: is_variadic.is_some(),
        })
    }

    pub fn parameter(&mut self, tokens: &[Token], scope: &Scope) -> Option<Parameter> {
        let (base, rest) = self.base_type(tokens, scope)?;
        let (name, ty, rest) = self.declarator(base, rest, scope)?;
        let ty = match ty.kind {
            Kind::Array(element, length) if length.is_empty() => element.pointer_to(),
            Kind::Function(_) => ty.pointer_to(),
            _ => ty,
        };
        Some(Parameter {
            has_default: text_at(rest, 0) == "=",
            ..Parameter::new(&name, ty)
        })
    }
}
