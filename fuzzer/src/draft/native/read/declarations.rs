//! Walks the declarations of a translation unit, with its namespaces and classes.

use std::collections::HashMap;

use super::interface::{
    Function, Interface, Kind, Parameter, Record, Signature, Style, Type, last_part,
};
use super::macros;
use super::tokens::{AVOID, Token, USE_RESULT, after_angles, lex, split_at_commas, text_at};
use crate::draft::words::{Words, is_among};

/// What is in these is not for the library's users.
const PRIVATE_NAMESPACES: &str = "detail details internal impl priv";

/// Where a declaration stands.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// The namespaces and classes around it, outermost first.
    pub path: Vec<String>,
    /// The class that it is a member of.
    pub class: Option<Type>,
    pub is_private: bool,
    /// It is itself a template.
    pub is_template: bool,
    pub template_parameters: Vec<String>,
}

impl Scope {
    pub fn qualify(&self, name: &str) -> String {
        let parts: Vec<_> = self.path.iter().map(String::as_str).chain([name]).collect();
        parts.join("::")
    }
}

#[derive(Default)]
pub struct Reader {
    pub interface: Interface,
    /// The names of types, with their scopes.
    pub types: HashMap<String, Type>,
    /// The first alias for each class template, such as `json` for `basic_json<>`.
    aliases: HashMap<String, String>,
    pub nameless: usize,
}

/// Reads the preprocessor's output. `is_own` says which files are the library's.
pub fn read(text: &str, is_cxx: bool, is_own: &dyn Fn(&str, bool) -> bool) -> Interface {
    let lexed = lex(text, is_own);
    let mut reader = Reader::default();
    reader.interface.is_cxx = is_cxx;
    reader.read_all(&lexed.tokens, &Scope::default());
    reader.name_templates_by_their_aliases();
    let mut interface = reader.interface;
    macros::add(&mut interface, &lexed.directives);
    interface.names.extend(reader.types.into_keys());
    drop_common_prefix(&mut interface.functions);
    interface
}

/// The library's own name says nothing about one function, and may be a word with a meaning, such as `parse`.
fn drop_common_prefix(functions: &mut [Function]) {
    let mut counts = HashMap::<_, usize>::new();
    for function in &*functions {
        *counts.entry(function.words.iter().next()).or_default() += 1;
    }
    let common = counts
        .into_iter()
        .find(|&(_, count)| count >= 3 && count * 2 > functions.len());
    let Some(prefix) = common.and_then(|(word, _)| word.map(str::to_owned)) else {
        return;
    };
    if Words::of(&prefix).promise() == 0 {
        let mut is_dropped = false;
        for function in &mut *functions {
            is_dropped |= function.words.drop_first(&prefix);
        }
        // A name such as `cJSON` is two words.
        if is_dropped && prefix.len() == 1 {
            drop_common_prefix(functions);
        }
    }
}

/// The number of tokens in the declaration at the start, with its `;` or its body.
fn declaration_length(tokens: &[Token]) -> usize {
    let mut is_function = false;
    let mut has_value = false;
    for (at, token) in tokens.iter().enumerate() {
        match token.text {
            ";" => return at + 1,
            "(" | "operator" => is_function |= !has_value,
            "=" => has_value |= !is_function,
            // A constructor's list of initializers may have braces too.
            "{" if is_function && ![",", "{"].contains(&text_at(tokens, at + 1)) => return at + 1,
            _ => {}
        }
    }
    tokens.len()
}

impl Reader {
    pub fn look_up(&self, name: &str, scope: &Scope) -> Option<Type> {
        (0..=scope.path.len()).rev().find_map(|depth| {
            let parts: Vec<_> = scope.path[..depth]
                .iter()
                .map(String::as_str)
                .chain([name])
                .collect();
            self.types.get(&parts.join("::")).cloned()
        })
    }

    /// Returns the public fields, if the tokens are the body of a record.
    pub fn read_all(&mut self, mut tokens: &[Token], outer: &Scope) -> Vec<Parameter> {
        let mut fields = Vec::new();
        let mut scope = outer.clone();
        while let Some(first) = tokens.first() {
            let is_inline = first.text == "inline" && text_at(tokens, 1) == "namespace";
            let length = match first.text {
                "public" | "protected" | "private" if text_at(tokens, 1) == ":" => {
                    scope.is_private = first.text != "public" || self.is_hidden(outer);
                    2
                }
                "extern" if text_at(tokens, 1).starts_with('"') && text_at(tokens, 2) == "{" => {
                    self.read_all(&tokens[2].inner, &scope);
                    3
                }
                "extern" if text_at(tokens, 1).starts_with('"') => 2,
                word if word == "namespace" || is_inline => self.read_namespace(tokens, &scope),
                _ => self.read_one(tokens, &scope, &mut fields),
            };
            tokens = &tokens[length.clamp(1, tokens.len())..];
        }
        fields
    }

    /// Whether users cannot name the class that this is the inside of.
    fn is_hidden(&self, inside: &Scope) -> bool {
        let key = inside.class.as_ref().and_then(Type::record);
        let record = key.and_then(|key| self.interface.records.get(key));
        record.is_some_and(|record| !record.is_own)
    }

    fn read_namespace(&mut self, tokens: &[Token], outer: &Scope) -> usize {
        let is_end = |token: &Token| ["{", ";"].contains(&token.text);
        let end = tokens.iter().position(is_end).unwrap_or(tokens.len() - 1);
        let mut scope = outer.clone();
        if tokens[0].text != "inline" {
            let names = tokens[1..end.max(1)].iter().filter(|token| token.is_name());
            scope.path.extend(names.map(|name| name.text.to_owned()));
        }
        scope.is_private |= scope
            .path
            .iter()
            .any(|name| is_among(name, PRIVATE_NAMESPACES));
        if tokens[0].is_own {
            self.read_all(&tokens[end].inner, &scope);
        }
        end + 1
    }

    /// Returns how many tokens the declaration has.
    fn read_one(&mut self, all: &[Token], outer: &Scope, fields: &mut Vec<Parameter>) -> usize {
        let mut scope = outer.clone();
        let mut start = 0;
        if all[0].text == "template" {
            start = after_angles(all, 1).unwrap_or(1);
            let listed = all.get(2..start.saturating_sub(1)).unwrap_or_default();
            let names = split_at_commas(listed).into_iter().filter_map(|tokens| {
                let before_default = tokens.iter().take_while(|token| token.text != "=");
                Some(before_default.last()?.text.to_owned())
            });
            scope.template_parameters.extend(names);
            scope.is_template = true;
        }
        let end = start + declaration_length(&all[start..]);
        let tokens = &all[start..end];
        let has = |word: &str| tokens.iter().any(|token| token.text == word);
        if has("operator") {
            let key = scope.class.as_ref().and_then(Type::record);
            if let Some(record) = key.and_then(|key| self.interface.records.get_mut(key)) {
                let is_test = |pair: &[Token]| pair[0].text == "operator" && pair[1].text == "bool";
                record.is_testable |= !scope.is_private && tokens.windows(2).any(is_test);
            }
        } else if text_at(tokens, 0) == "using" && text_at(tokens, 2) == "=" {
            if let Some(named) = self.parameter(&tokens[3..], &scope) {
                self.add_type(tokens[1].text, named.ty, &scope);
            }
        } else if !["using", "friend", "static_assert", "_Static_assert", "~"]
            .into_iter()
            .any(has)
        {
            let comments = [&all[0]].into_iter().chain(all.get(end));
            let comments: Vec<_> = comments.map(|token| token.comment).collect();
            self.read_declarators(tokens, &scope, &comments, fields);
        }
        end
    }

    /// `comments` has those before and after the declaration.
    fn read_declarators(
        &mut self,
        tokens: &[Token],
        scope: &Scope,
        comments: &[&str],
        fields: &mut Vec<Parameter>,
    ) -> Option<()> {
        let has = |word: &str| tokens.iter().any(|token| token.text == word);
        let (mut base, rest) = self.base_type(tokens, scope)?;
        let class = scope.class.as_ref().filter(|_| self.interface.is_cxx);
        if class.is_some_and(|class| class.kind == base.kind)
            && text_at(rest, 0) == "("
            && text_at(rest, 1) != "("
        {
            let key = base.record()?.to_owned();
            self.interface.records.get_mut(&key)?.has_constructor = true;
            let signature = self.signature(base, &rest[0].inner, scope)?;
            self.add_function(key, Style::Constructor, signature, tokens, scope, comments);
            return Some(());
        }
        for part in split_at_commas(rest) {
            let (name, ty, after) = self.declarator(base.clone(), part, scope)?;
            if name.is_empty() || name.contains("::") {
                break;
            } else if has("typedef") {
                // In `typedef struct { ... } a, *b`, only the first name can spell what the second points to.
                if ty == base {
                    base.spelling = scope.qualify(&name);
                }
                self.add_type(&name, ty, scope);
            } else if let Kind::Function(mut signature) = ty.kind {
                let mut style = Style::Free;
                if let Some(class) = class.filter(|_| !has("static")) {
                    let mut object = class.clone();
                    object.is_const = text_at(after, 0) == "const";
                    let receiver = Parameter::new("", object.reference_to("&"));
                    signature.parameters.insert(0, receiver);
                    style = Style::Method;
                }
                self.add_function(
                    scope.qualify(&name),
                    style,
                    *signature,
                    tokens,
                    scope,
                    comments,
                );
                break;
            } else if !scope.is_private {
                fields.push(Parameter::new(&name, ty));
            }
        }
        Some(())
    }

    fn add_function(
        &mut self,
        name: String,
        style: Style,
        signature: Signature,
        tokens: &[Token],
        scope: &Scope,
        comments: &[&str],
    ) {
        let has = |word: &str| tokens.iter().any(|token| token.text == word);
        let short = last_part(&name);
        // A macro of a system header may have given the first tokens, so the parentheses decide.
        let is_own = tokens.iter().any(|token| token.text == "(" && token.is_own);
        let is_new = self.interface.names.insert(name.clone());
        let types = |list: &[Parameter]| {
            list.iter()
                .map(|one| one.ty.kind.clone())
                .collect::<Vec<_>>()
        };
        let is_repeated = !is_new
            && self.interface.functions.iter().any(|other| {
                other.name == name && types(&other.parameters) == types(&signature.parameters)
            });
        if !is_own || scope.is_private || has("delete") || short.starts_with('_') || is_repeated {
            return;
        }
        // Some headers describe a function after its declaration, and then they name it there.
        let after = comments.get(1).filter(|text| text.contains(short));
        let list = tokens
            .iter()
            .filter(|token| token.text == "(")
            .flat_map(|list| &list.inner);
        let end = tokens.last().filter(|token| token.text == ";");
        let within = list.chain(end).map(|token| token.comment);
        self.interface.functions.push(Function {
            words: Words::of(short),
            style,
            result: signature.result,
            parameters: signature.parameters,
            comment: [comments[0]]
                .into_iter()
                .chain(within)
                .chain(after.copied())
                .collect(),
            is_avoided: has(AVOID) || has("_Noreturn") || signature.is_variadic,
            needs_result_used: has(USE_RESULT),
            name,
        });
    }

    fn add_type(&mut self, name: &str, mut ty: Type, scope: &Scope) {
        let qualified = scope.qualify(name);
        let words = Words::of(name);
        // Some libraries hide their handles behind `void`.
        let is_handle = !words.has_part("void ptr pointer byte buf data mem addr");
        let opaque = || Type::new(Kind::Record(qualified.clone()), "void");
        if is_handle && ty.target().kind == Kind::Void && !ty.target().is_const {
            ty = if ty.is_nullable() {
                opaque().pointer_to()
            } else {
                opaque()
            };
            let record = Record {
                is_own: true,
                ..Record::default()
            };
            self.interface.records.insert(qualified.clone(), record);
        }
        if let Kind::Record(key) = &ty.kind
            && scope.class.is_none()
            && !scope.is_private
            && !scope.is_template
        {
            self.aliases.entry(key.clone()).or_insert(qualified.clone());
        }
        if scope.template_parameters.is_empty() && !scope.is_private {
            ty.spelling.clone_from(&qualified);
        }
        self.types.insert(qualified, ty);
    }

    /// The constructors and static members of a class template can only be called through an alias.
    fn name_templates_by_their_aliases(&mut self) {
        let Interface {
            functions, records, ..
        } = &mut self.interface;
        functions.retain_mut(|function| {
            let (class, member) = match function.name.rsplit_once("::") {
                _ if function.style == Style::Constructor => (&*function.name, String::new()),
                Some((class, member)) => (class, format!("::{member}")),
                None => return true,
            };
            if !records.get(class).is_some_and(|record| record.is_template) {
                return true;
            }
            let Some(alias) = self.aliases.get(class) else {
                return function.style == Style::Method;
            };
            function.name = format!("{alias}{member}");
            true
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn signatures(text: &str, is_cxx: bool) -> Vec<String> {
        let describe = |function: &Function| {
            let parameters = function.parameters.iter();
            let parameters: Vec<_> = parameters.map(|one| one.ty.declare(&one.name)).collect();
            let mark = if function.is_avoided { " avoided" } else { "" };
            let head = function.result.declare(&function.name);
            format!("{head}({}){mark}", parameters.join(", "))
        };
        let interface = read(text, is_cxx, &|_, is_system| !is_system);
        interface.functions.iter().map(describe).collect()
    }

    #[test]
    fn c_declarations_are_read_through_typedefs_attributes_and_macros() {
        let text = r#"
# 1 "/usr/include/stdlib.h" 1 3
typedef unsigned long size_t; extern void *malloc(size_t size);
# 2 "a.h" 2
typedef struct { int n; void (*done)(int); } a_doc, *a_docp;
__attribute__((visibility("default"))) a_doc *a_parse(const char *const text, size_t len);
extern int (a_old)(a_docp doc) __attribute__((deprecated("no")));
static inline int a_count(const a_doc *doc) { return doc->n; }
int a_open_(a_docp doc, int level, const char *version);
#define a_open(d, l) a_open_((d), (l), "1")
int a_count(const a_doc *doc);
void a_log(const char *format, ...);
"#;
        assert_eq!(
            signatures(text, false),
            [
                "a_doc *a_parse(const char *text, size_t len)",
                "int a_old(a_docp doc) avoided",
                "int a_count(const a_doc *doc)",
                "int a_open_(a_docp doc, int level, const char *version) avoided",
                "void a_log(const char *format) avoided",
                "int a_open(a_docp doc, int level)",
            ]
        );
    }

    #[test]
    fn cxx_classes_give_their_public_members() {
        let text = "namespace a { inline namespace v1 {
            namespace detail { int hidden(int); }
            class Doc { int secret(); public: explicit Doc(const std::string &text) : n{1}, m(2) {}
                ~Doc(); Doc(const Doc &) = delete; bool operator==(const Doc &) const;
                static Doc load(std::istream &in, int depth = 1 << 4); int size() const { return 1; } };
            template <class T = int> struct Tree { template <class Input> static Tree parse(Input &&in); };
            using tree = Tree<>; } }";
        assert_eq!(
            signatures(text, true),
            [
                "a::Doc a::Doc(const std::string &text)",
                "a::Doc a::Doc::load(std::istream &in, int depth)",
                "int a::Doc::size(const a::Doc &)",
                "a::Tree a::tree::parse(std::string &&in)",
            ]
        );
    }

    #[test]
    fn deep_nesting_is_left_out() {
        let text = format!(
            "int f{}; int g(int n);",
            "(".repeat(50_000) + &")".repeat(50_000)
        );
        assert_eq!(signatures(&text, false), ["int g(int n)"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whatever_comes_before_a_function_does_not_end_the_reading(
            pieces in prop::collection::vec(prop::sample::select(
                "struct enum class typedef template namespace using inline extern \"C\" const int a b * & < > , : :: ; = ... () (a) (*a) {} {a;} [] [[a]] public __attribute__ std ~ operator é"
                    .split(' ').collect::<Vec<_>>()), 0..40),
            is_cxx in any::<bool>(),
        ) {
            let text = format!("{} ; ; int last(int n);", pieces.join(" "));
            let all = signatures(&text, is_cxx);
            prop_assert_eq!(all.last().map(String::as_str), Some("int last(int n)"));
        }
    }
}
