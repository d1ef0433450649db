//! A library's interface: its functions, types and constants.

use std::collections::{HashMap, HashSet};

use crate::draft::words::Words;

#[derive(Debug, Clone, PartialEq)]
pub struct Type {
    pub kind: Kind,
    pub is_const: bool,
    /// How a variable of it is declared, without its own `const`. It is empty if the name would stand inside.
    pub spelling: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Void,
    Bool,
    Char,
    /// An `unsigned char`.
    Byte,
    Integer {
        is_signed: bool,
    },
    Float,
    /// By its key in `Interface::enums`.
    Enum(String),
    /// A struct, a union or a class, by its key in `Interface::records`.
    Record(String),
    Pointer(Box<Type>),
    Reference(Box<Type>),
    /// With the text of its length, which may be empty.
    Array(Box<Type>, String),
    Function(Box<Signature>),
    /// A smart pointer or an optional.
    Holder(Box<Type>),
    Standard(Standard),
    Unknown,
}

/// The types of the standard libraries that can carry an input or take an output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Standard {
    File,
    String,
    /// A string view or a span, which is made from a pointer and a size.
    View,
    Bytes,
    InStream,
    OutStream,
}

impl Type {
    pub fn new(kind: Kind, spelling: impl Into<String>) -> Self {
        Self {
            kind,
            is_const: false,
            spelling: spelling.into(),
        }
    }

    pub fn pointer_to(self) -> Self {
        let spelling = self.followed_by("*");
        Self::new(Kind::Pointer(Box::new(self)), spelling)
    }

    pub fn reference_to(self, sign: &str) -> Self {
        let spelling = self.followed_by(sign);
        Self::new(Kind::Reference(Box::new(self)), spelling)
    }

    fn followed_by(&self, sign: &str) -> String {
        match (self.is_const, self.spelling.ends_with('*')) {
            _ if self.spelling.is_empty() => String::new(),
            (false, _) => self.declare(sign),
            (true, true) => format!("{}const {sign}", self.spelling),
            (true, false) => format!("const {} {sign}", self.spelling),
        }
    }

    pub fn declare(&self, name: &str) -> String {
        let gap = if self.spelling.ends_with(['*', '&']) {
            ""
        } else {
            " "
        };
        format!("{}{gap}{name}", self.spelling)
    }

    pub fn pointee(&self) -> Option<&Self> {
        match &self.kind {
            Kind::Pointer(inner) => Some(inner),
            _ => None,
        }
    }

    /// What a pointer, a reference or a holder leads to, or else the type itself.
    pub fn target(&self) -> &Self {
        match &self.kind {
            Kind::Reference(inner) if inner.is_nullable() => inner.target(),
            Kind::Pointer(inner) | Kind::Reference(inner) | Kind::Holder(inner) => inner,
            _ => self,
        }
    }

    /// The record that it is or leads to.
    pub fn record(&self) -> Option<&str> {
        match &self.target().kind {
            Kind::Record(key) => Some(key),
            _ => None,
        }
    }

    pub fn is_nullable(&self) -> bool {
        match &self.kind {
            Kind::Reference(inner) => inner.is_nullable(),
            kind => matches!(kind, Kind::Pointer(_) | Kind::Holder(_)),
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.kind, Kind::Integer { .. } | Kind::Byte | Kind::Char)
    }

    /// Whether it is a number that could say how a call has ended.
    pub fn is_status(&self) -> bool {
        self.is_integer() || matches!(self.kind, Kind::Bool | Kind::Enum(_))
    }

    pub fn is_bytes(&self) -> bool {
        matches!(self.kind, Kind::Char | Kind::Byte | Kind::Void)
    }

    /// The function that it points to.
    pub fn callback(&self) -> Option<&Signature> {
        match &self.pointee()?.kind {
            Kind::Function(signature) => Some(signature),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Parameter {
    /// It may be empty.
    pub name: String,
    pub words: Words,
    pub ty: Type,
    pub has_default: bool,
}

impl Parameter {
    pub fn new(name: &str, ty: Type) -> Self {
        Self {
            name: name.to_owned(),
            words: Words::of(name),
            ty,
            has_default: false,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Signature {
    pub result: Type,
    pub parameters: Vec<Parameter>,
    pub is_variadic: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// A static member is free too.
    Free,
    /// Its first parameter is the object.
    Method,
    /// Its result is the object.
    Constructor,
    /// A macro that only fills in some arguments of a function.
    Macro,
}

#[derive(Debug, Clone)]
pub struct Function {
    /// With its namespaces and its class.
    pub name: String,
    /// The words of its own name, without those that begin the names of most of the library's functions.
    pub words: Words,
    pub style: Style,
    pub result: Type,
    pub parameters: Vec<Parameter>,
    pub comment: String,
    /// It is deprecated, variadic or does not return.
    pub is_avoided: bool,
    /// The compiler warns if its result is dropped.
    pub needs_result_used: bool,
}

impl Function {
    pub fn short_name(&self) -> &str {
        last_part(&self.name)
    }
}

pub fn last_part(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

#[derive(Debug, Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Record {
    /// `None` if it is opaque.
    pub fields: Option<Vec<Parameter>>,
    /// The keys of its public base classes.
    pub bases: Vec<String>,
    pub is_own: bool,
    /// It has an `operator bool`.
    pub is_testable: bool,
    pub has_constructor: bool,
    pub is_exception: bool,
    pub is_template: bool,
}

#[derive(Debug, Default)]
pub struct Interface {
    pub is_cxx: bool,
    /// Only those of the library's own files.
    pub functions: Vec<Function>,
    pub records: HashMap<String, Record>,
    /// The names of each one's enumerators.
    pub enums: HashMap<String, Vec<String>>,
    /// The macros that stand for an integer and the enumerators of nameless enums, each with its text.
    pub constants: Vec<(String, String)>,
    /// The names that a variable must not have.
    pub names: HashSet<String>,
}

impl Interface {
    /// The record and its base classes, the nearest first.
    pub fn lineage<'a>(&'a self, record: &'a str) -> Vec<&'a str> {
        const LONGEST: usize = 32;
        let mut all = vec![record];
        for at in 0..LONGEST {
            let Some(&key) = all.get(at) else { break };
            let bases = self.records.get(key).map(|record| &record.bases);
            all.extend(bases.into_iter().flatten().map(String::as_str));
        }
        all
    }

    /// Whether an object of the first record can stand for one of the second.
    pub fn is_a(&self, record: &str, wanted: &str) -> bool {
        record == wanted || self.is_cxx && self.lineage(record).contains(&wanted)
    }

    pub fn record_of(&self, ty: &Type) -> Option<&Record> {
        self.records.get(ty.record()?)
    }

    pub fn fields_of(&self, ty: &Type) -> Option<&[Parameter]> {
        self.record_of(ty)?.fields.as_deref()
    }

    /// The library's exception classes that derive from no other of its own.
    pub fn exceptions(&self) -> Vec<&str> {
        let is_own_exception = |key: &String| {
            let record = self.records.get(key);
            record.is_some_and(|record| record.is_own && record.is_exception && !record.is_template)
        };
        let mut roots: Vec<_> = self
            .records
            .iter()
            .filter(|(key, record)| {
                is_own_exception(key) && !record.bases.iter().any(is_own_exception)
            })
            .map(|(key, _)| key.as_str())
            .collect();
        roots.sort_unstable();
        roots
    }
}
