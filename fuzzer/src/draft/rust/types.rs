//! Reduces the types in a signature to the few shapes that a draft can supply or use.

use syn::punctuated::Punctuated;
use syn::{GenericArgument, Generics, PathArguments, Type, TypeParamBound, WherePredicate};

use super::modules::{Definition, Modules};

/// A parameter of a type may be bounded by itself, as in `T: Into<T>`.
const MAX_DEPTH: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shape {
    /// `[u8]`, or what `&[u8]` converts into.
    Bytes,
    /// `str`, or what `&str` converts into.
    Text,
    ByteVector,
    String,
    Reader {
        seeks: bool,
    },
    Writer,
    Bool,
    Unit,
    Vector,
    Shared(Box<Shape>),
    Mutable(Box<Shape>),
    Result(Box<Shape>),
    Option(Box<Shape>),
    Iterator(Box<Shape>),
    /// A type of the crate, by its index.
    Own(usize),
    /// A parameter that serde fills.
    Deserialized,
    Other,
}

/// Where a signature stands.
pub struct Scope<'a> {
    pub modules: &'a Modules,
    pub module: usize,
    pub own_type: Option<usize>,
    /// Those of the function and of its `impl`.
    pub generics: Vec<&'a Generics>,
}

fn type_arguments(segment: &syn::PathSegment) -> Vec<&Type> {
    let PathArguments::AngleBracketed(list) = &segment.arguments else {
        return Vec::new();
    };
    let types = list.args.iter().filter_map(|argument| match argument {
        GenericArgument::Type(plain) => Some(plain),
        GenericArgument::AssocType(named) => Some(&named.ty),
        _ => None,
    });
    types.collect()
}

fn is_named(kind: &Type, name: &str) -> bool {
    matches!(kind, Type::Path(path) if path.path.is_ident(name))
}

fn traits_in<Plus>(
    bounds: &Punctuated<TypeParamBound, Plus>,
) -> impl Iterator<Item = &syn::PathSegment> {
    bounds.iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => bound.path.segments.last(),
        _ => None,
    })
}

impl Scope<'_> {
    pub fn shape(&self, kind: &Type) -> Shape {
        self.shape_at(kind, 0)
    }

    /// The shape of a parameter of a type, such as `R`. `None` if there is none of this name.
    pub fn shape_of_parameter(&self, name: &str) -> Option<Shape> {
        Some(self.shape_of_traits(&self.bounds_of(name)?, 0))
    }

    fn shape_at(&self, kind: &Type, depth: usize) -> Shape {
        let inner = |kind| Box::new(self.shape_at(kind, depth + 1));
        match kind {
            _ if depth > MAX_DEPTH => Shape::Other,
            Type::Reference(to) if to.mutability.is_some() => Shape::Mutable(inner(&to.elem)),
            Type::Reference(to) => Shape::Shared(inner(&to.elem)),
            Type::Paren(around) => *inner(&around.elem),
            Type::Slice(slice) if is_named(&slice.elem, "u8") => Shape::Bytes,
            Type::Tuple(tuple) if tuple.elems.is_empty() => Shape::Unit,
            Type::ImplTrait(any) => {
                self.shape_of_traits(&traits_in(&any.bounds).collect::<Vec<_>>(), depth)
            }
            Type::TraitObject(any) => {
                self.shape_of_traits(&traits_in(&any.bounds).collect::<Vec<_>>(), depth)
            }
            Type::Path(path) if path.qself.is_none() => self.shape_of_path(&path.path, depth),
            _ => Shape::Other,
        }
    }

    fn shape_of_path(&self, path: &syn::Path, depth: usize) -> Shape {
        let Some(last) = path.segments.last() else {
            return Shape::Other;
        };
        let name = last.ident.to_string();
        if let Some(traits) = self.bounds_of(&name).filter(|_| path.segments.len() == 1) {
            return self.shape_of_traits(&traits, depth);
        }
        let steps: Vec<_> = path
            .segments
            .iter()
            .map(|step| step.ident.to_string())
            .collect();
        for definition in self.modules.resolve(self.module, &steps) {
            if let Definition::Type(index) = definition {
                return Shape::Own(index);
            }
        }
        let first = type_arguments(last).first().copied();
        let inner = || Box::new(first.map_or(Shape::Unit, |kind| self.shape_at(kind, depth + 1)));
        match name.as_str() {
            "Self" => self.own_type.map_or(Shape::Other, Shape::Own),
            "str" => Shape::Text,
            "String" => Shape::String,
            "bool" => Shape::Bool,
            "Vec" if first.is_some_and(|kind| is_named(kind, "u8")) => Shape::ByteVector,
            "Vec" => Shape::Vector,
            "Option" => Shape::Option(inner()),
            // The first argument of nom's is the input.
            "IResult" => Shape::Result(Box::new(Shape::Other)),
            _ if name.ends_with("Result") => Shape::Result(inner()),
            _ => Shape::Other,
        }
    }

    fn bounds_of(&self, name: &str) -> Option<Vec<&syn::PathSegment>> {
        let mut parameters = self
            .generics
            .iter()
            .flat_map(|generics| generics.type_params());
        let parameter = parameters.find(|parameter| parameter.ident == name)?;
        let mut traits: Vec<_> = traits_in(&parameter.bounds).collect();
        let clauses = self
            .generics
            .iter()
            .flat_map(|generics| &generics.where_clause);
        for predicate in clauses.flat_map(|clause| &clause.predicates) {
            if let WherePredicate::Type(bounded) = predicate
                && is_named(&bounded.bounded_ty, name)
            {
                traits.extend(traits_in(&bounded.bounds));
            }
        }
        Some(traits)
    }

    fn shape_of_traits(&self, traits: &[&syn::PathSegment], depth: usize) -> Shape {
        let seeks = traits.iter().any(|bound| bound.ident == "Seek");
        let shape = |bound: &&syn::PathSegment| match bound.ident.to_string().as_str() {
            "Read" | "BufRead" => Some(Shape::Reader { seeks }),
            "Write" => Some(Shape::Writer),
            "Deserialize" | "DeserializeOwned" => Some(Shape::Deserialized),
            "Iterator" | "DoubleEndedIterator" | "ExactSizeIterator" => {
                let item = type_arguments(bound)
                    .first()
                    .map(|item| self.shape_at(item, depth + 1));
                Some(Shape::Iterator(Box::new(item.unwrap_or(Shape::Other))))
            }
            "AsRef" | "Borrow" | "Into" => match self.argument_at(bound, depth + 1)? {
                Shape::Bytes | Shape::ByteVector => Some(Shape::Bytes),
                Shape::Text | Shape::String => Some(Shape::Text),
                _ => None,
            },
            _ => None,
        };
        traits.iter().find_map(shape).unwrap_or(Shape::Other)
    }

    /// The shape of a trait's first argument, looking through a `Cow` or a `Box`.
    fn argument_at(&self, bound: &syn::PathSegment, depth: usize) -> Option<Shape> {
        let first = *type_arguments(bound).first()?;
        if let Type::Path(path) = first
            && let Some(last) = path.path.segments.last()
            && (last.ident == "Cow" || last.ident == "Box")
        {
            return self.argument_at(last, depth + 1);
        }
        Some(self.shape_at(first, depth))
    }
}
