//! A crate's public types and functions, with the shapes of their signatures.

use std::sync::LazyLock;

use regex::Regex;
use syn::{FnArg, ImplItem, Pat, ReturnType};

use super::effects::Effects;
use super::modules::{Definition, Modules, is_offered, is_withheld, strings_of};
use super::types::{Scope, Shape};

static MENTIONS_PANIC: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)\b(never|not|no|without|cannot|t|than|of)?\s*\bpanic")
        .expect("a fixed pattern")
});

pub struct Interface {
    pub types: Vec<Type>,
    /// The public ones.
    pub functions: Vec<Function>,
}

pub struct Type {
    pub name: String,
    /// `None` if it is not public, or is hidden.
    pub path: Option<String>,
    /// The last names of the traits that it derives or implements.
    pub traits: Vec<String>,
    /// What it yields, if it is an iterator.
    pub item: Option<Shape>,
    pub plain_variant: Option<String>,
    /// Its `Debug` is not derived.
    pub has_written_debug: bool,
}

impl Type {
    pub fn has(&self, name: &str) -> bool {
        self.traits.iter().any(|own| own == name)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Receiver {
    None,
    Shared,
    Mutable,
    Owned,
}

pub struct Function {
    pub name: String,
    /// As a user of the crate writes it.
    pub path: String,
    pub owner: Option<usize>,
    /// It belongs to `FromStr`, `TryFrom` or `From`.
    pub is_conversion: bool,
    pub receiver: Receiver,
    pub parameters: Vec<(String, Shape)>,
    pub type_parameters: Vec<Shape>,
    pub output: Shape,
    /// It is safe, not `async`, documents no panic, and stays inside its process.
    pub can_be_called: bool,
}

struct Reader<'a> {
    modules: &'a Modules,
    effects: Effects,
    interface: Interface,
}

impl Interface {
    pub fn of(modules: &Modules, crate_name: &str) -> Self {
        let mut paths = modules.public_paths(crate_name);
        let types = modules.types.iter().enumerate().map(|(index, item)| Type {
            name: item.name.clone(),
            path: paths.remove(&Definition::Type(index)),
            traits: item.derives.clone(),
            item: None,
            has_written_debug: false,
            plain_variant: item.plain_variant.clone(),
        });
        let mut reader = Reader {
            modules,
            effects: Effects::of(modules),
            interface: Self {
                types: types.collect(),
                functions: Vec::new(),
            },
        };
        for (index, (module, item)) in modules.functions.iter().enumerate() {
            if let Some(path) = paths.remove(&Definition::Function(index)) {
                let scope = reader.scope(*module, None, vec![&item.sig.generics]);
                let function = reader.function(&scope, path, &item.attrs, &item.sig, &item.block);
                reader.interface.functions.push(function);
            }
        }
        for (module, block) in &modules.impls {
            reader.add_impl(*module, block);
        }
        reader.interface
    }
}

impl<'a> Reader<'a> {
    fn scope(
        &self,
        module: usize,
        own_type: Option<usize>,
        generics: Vec<&'a syn::Generics>,
    ) -> Scope<'a> {
        Scope {
            modules: self.modules,
            module,
            own_type,
            generics,
        }
    }

    fn add_impl(&mut self, module: usize, block: &'a syn::ItemImpl) {
        let outer = self.scope(module, None, vec![&block.generics]);
        let Shape::Own(owner) = outer.shape(&block.self_ty) else {
            return;
        };
        let of_trait = block
            .trait_
            .as_ref()
            .and_then(|(_, path, _)| path.segments.last());
        let of_trait = of_trait.map(|last| last.ident.to_string());
        let is_conversion = matches!(of_trait.as_deref(), Some("FromStr" | "TryFrom" | "From"));
        self.interface.types[owner].traits.extend(of_trait.clone());
        self.interface.types[owner].has_written_debug |= of_trait.as_deref() == Some("Debug");
        for item in &block.items {
            match (item, &self.interface.types[owner].path) {
                (ImplItem::Type(named), _) if of_trait.as_deref() == Some("Iterator") => {
                    self.interface.types[owner].item = Some(outer.shape(&named.ty));
                }
                (ImplItem::Fn(item), Some(path))
                    if is_offered(&item.vis, &item.attrs)
                        || is_conversion && !is_withheld(&item.attrs) =>
                {
                    let scope = self.scope(
                        module,
                        Some(owner),
                        vec![&item.sig.generics, &block.generics],
                    );
                    let path = format!("{path}::{}", item.sig.ident);
                    let mut function =
                        self.function(&scope, path, &item.attrs, &item.sig, &item.block);
                    function.is_conversion = is_conversion;
                    function.can_be_called &= !documents_panic(&block.attrs);
                    self.interface.functions.push(function);
                }
                _ => {}
            }
        }
    }

    fn function(
        &self,
        scope: &Scope,
        path: String,
        attributes: &[syn::Attribute],
        signature: &syn::Signature,
        body: &syn::Block,
    ) -> Function {
        let parameters = signature.inputs.iter().filter_map(|input| {
            let FnArg::Typed(typed) = input else {
                return None;
            };
            let name = match &*typed.pat {
                Pat::Ident(plain) => plain.ident.to_string(),
                _ => String::new(),
            };
            Some((name, scope.shape(&typed.ty)))
        });
        let type_parameters = signature.generics.type_params();
        Function {
            name: signature.ident.to_string(),
            path,
            owner: scope.own_type,
            is_conversion: false,
            receiver: match signature
                .receiver()
                .map(|receiver| scope.shape(&receiver.ty))
            {
                None => Receiver::None,
                Some(Shape::Shared(_)) => Receiver::Shared,
                Some(Shape::Mutable(_)) => Receiver::Mutable,
                Some(_) => Receiver::Owned,
            },
            parameters: parameters.collect(),
            type_parameters: type_parameters
                .filter_map(|parameter| scope.shape_of_parameter(&parameter.ident.to_string()))
                .collect(),
            output: match &signature.output {
                ReturnType::Default => Shape::Unit,
                ReturnType::Type(_, kind) => scope.shape(kind),
            },
            can_be_called: signature.unsafety.is_none()
                && signature.asyncness.is_none()
                && !documents_panic(attributes)
                && !self.effects.are_in(body),
        }
    }
}

fn documents_panic(attributes: &[syn::Attribute]) -> bool {
    warns_of_panic(&strings_of(attributes, "doc").join("\n"))
}

/// Whether the prose of a comment says that something panics. Its examples may do so for their own reasons.
fn warns_of_panic(comment: &str) -> bool {
    let prose: Vec<_> = comment.split("```").step_by(2).collect();
    let prose = prose.join("\n");
    let mut mentions = MENTIONS_PANIC.captures_iter(&prose);
    mentions.any(|mention| mention.get(1).is_none())
}

#[test]
fn a_comment_warns_of_a_panic_unless_it_denies_it_or_only_an_example_has_one() {
    for (comment, warns) in [
        ("Reads it.\n\n # Panics\n\n If it is empty.", true),
        ("This will panic if it is empty.", true),
        ("This never panics, and won't panic later.", false),
        (
            "```\nparse(b\"\").unwrap_or_else(|_| panic!());\n```",
            false,
        ),
    ] {
        assert_eq!(warns_of_panic(comment), warns, "{comment}");
    }
}
