//! Parses a crate's modules, and follows `mod` and `use` to the paths under which its items are public.
//!
//! Macros are not expanded, and of `cfg` only `test` is understood. The compiler drops a draft that is wrong for it.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use syn::{Attribute, Expr, ExprLit, Item, Lit, Meta, UseTree, Visibility};

/// Bounds a circle of `#[path]` modules.
const MAX_MODULES: usize = 5000;
const MAX_NESTING: usize = 32;
const ROOT: usize = 0;

/// What a name stands for, as an index into a list of `Modules`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Definition {
    Module(usize),
    Type(usize),
    Function(usize),
}

enum Meaning {
    Defined(Definition),
    Imported(Vec<String>),
}

struct Binding {
    meaning: Meaning,
    is_public: bool,
}

#[derive(Default)]
struct Module {
    parent: usize,
    names: BTreeMap<String, Vec<Binding>>,
    /// The paths of its `use ...::*`, each with whether it is public.
    globs: Vec<(Vec<String>, bool)>,
}

pub struct TypeItem {
    pub name: String,
    pub derives: Vec<String>,
    /// The first variant without fields, if it is an enum.
    pub plain_variant: Option<String>,
}

/// Each function and `impl` comes with the index of its module.
#[derive(Default)]
pub struct Modules {
    tree: Vec<Module>,
    is_edition_2015: bool,
    pub types: Vec<TypeItem>,
    pub functions: Vec<(usize, syn::ItemFn)>,
    pub impls: Vec<(usize, syn::ItemImpl)>,
    /// The files that could not be parsed.
    pub unread: Vec<PathBuf>,
}

/// The words in the parentheses of each attribute with this name.
fn words_in(attributes: &[Attribute], name: &str) -> Vec<String> {
    let lists = attributes.iter().filter(|one| one.path().is_ident(name));
    let texts = lists.filter_map(|one| Some(one.meta.require_list().ok()?.tokens.to_string()));
    let words = |text: String| {
        let parts = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        parts
            .filter(|part| !part.is_empty())
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    texts.flat_map(words).collect()
}

/// The strings of the attributes of the form `#[name = "..."]`.
pub fn strings_of(attributes: &[Attribute], name: &str) -> Vec<String> {
    let string = |attribute: &Attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident(name) => match &pair.value {
            Expr::Lit(ExprLit {
                lit: Lit::Str(text),
                ..
            }) => Some(text.value()),
            _ => None,
        },
        _ => None,
    };
    attributes.iter().filter_map(string).collect()
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    words_in(attributes, "cfg") == ["test"]
}

/// Whether an item is not meant for the crate's users, although it may be `pub`.
pub fn is_withheld(attributes: &[Attribute]) -> bool {
    is_for_tests(attributes)
        || words_in(attributes, "doc") == ["hidden"]
        || attributes
            .iter()
            .any(|one| one.path().is_ident("deprecated"))
}

pub fn is_offered(visibility: &Visibility, attributes: &[Attribute]) -> bool {
    matches!(visibility, Visibility::Public(_)) && !is_withheld(attributes)
}

/// Where the files of a module's own modules are.
#[derive(Clone)]
struct Folders {
    children: PathBuf,
    /// What a `#[path]` is relative to.
    paths: PathBuf,
    nesting: usize,
}

impl Modules {
    pub fn read(root_file: &Path, is_edition_2015: bool) -> Self {
        let mut modules = Self {
            tree: vec![Module::default()],
            is_edition_2015,
            ..Self::default()
        };
        modules.read_file(ROOT, root_file, root_file.with_file_name(""), 0);
        modules
    }

    fn read_file(&mut self, module: usize, file: &Path, children: PathBuf, nesting: usize) {
        // A module for another platform may have no file.
        let Ok(text) = fs::read_to_string(file) else {
            return;
        };
        let folders = Folders {
            children,
            paths: file.with_file_name(""),
            nesting,
        };
        match syn::parse_file(&text) {
            Ok(parsed) if is_for_tests(&parsed.attrs) => {}
            Ok(parsed) => {
                self.add_items(module, parsed.items, &folders);
                if module != ROOT && is_withheld(&parsed.attrs) {
                    self.withhold(module);
                }
            }
            Err(_) => self.unread.push(file.to_owned()),
        }
    }

    /// Hides a module whose own file says that it is hidden.
    fn withhold(&mut self, module: usize) {
        let parent = self.tree[module].parent;
        for binding in self.tree[parent].names.values_mut().flatten() {
            if matches!(binding.meaning, Meaning::Defined(Definition::Module(one)) if one == module)
            {
                binding.is_public = false;
            }
        }
    }

    fn bind(&mut self, module: usize, name: String, meaning: Meaning, is_public: bool) {
        let bindings = self.tree[module].names.entry(name).or_default();
        bindings.push(Binding { meaning, is_public });
    }

    fn add_items(&mut self, module: usize, items: Vec<Item>, folders: &Folders) {
        for item in items {
            match item {
                Item::Mod(child) => self.add_module(module, child, folders),
                Item::Use(import) => {
                    let is_public = is_offered(&import.vis, &import.attrs);
                    self.add_import(module, &import.tree, Vec::new(), is_public);
                }
                Item::Fn(function) => {
                    let meaning = Meaning::Defined(Definition::Function(self.functions.len()));
                    let is_public = is_offered(&function.vis, &function.attrs);
                    self.bind(module, function.sig.ident.to_string(), meaning, is_public);
                    self.functions.push((module, function));
                }
                Item::Struct(item) => {
                    self.add_type(module, &item.ident, &item.vis, &item.attrs, None);
                }
                Item::Enum(item) => {
                    let mut variants = item.variants.iter();
                    let plain =
                        variants.find(|one| one.fields.is_empty() && !is_withheld(&one.attrs));
                    let plain = plain.map(|variant| variant.ident.to_string());
                    self.add_type(module, &item.ident, &item.vis, &item.attrs, plain);
                }
                Item::Impl(block) if !is_withheld(&block.attrs) => self.impls.push((module, block)),
                _ => {}
            }
        }
    }

    fn add_type(
        &mut self,
        module: usize,
        name: &syn::Ident,
        visibility: &Visibility,
        attributes: &[Attribute],
        plain_variant: Option<String>,
    ) {
        let meaning = Meaning::Defined(Definition::Type(self.types.len()));
        self.bind(
            module,
            name.to_string(),
            meaning,
            is_offered(visibility, attributes),
        );
        self.types.push(TypeItem {
            name: name.to_string(),
            derives: words_in(attributes, "derive"),
            plain_variant,
        });
    }

    fn add_module(&mut self, parent: usize, item: syn::ItemMod, folders: &Folders) {
        let module = self.tree.len();
        if is_for_tests(&item.attrs) || module >= MAX_MODULES || folders.nesting >= MAX_NESTING {
            return;
        }
        self.tree.push(Module {
            parent,
            ..Module::default()
        });
        let name = item.ident.to_string();
        let children = folders.children.join(name.trim_start_matches("r#"));
        let meaning = Meaning::Defined(Definition::Module(module));
        self.bind(parent, name, meaning, is_offered(&item.vis, &item.attrs));
        let nesting = folders.nesting + 1;
        if let Some((_, items)) = item.content {
            let folders = Folders {
                paths: children.clone(),
                children,
                nesting,
            };
            self.add_items(module, items, &folders);
        } else if let Some(path) = strings_of(&item.attrs, "path").first() {
            let file = folders.paths.join(path);
            self.read_file(module, &file, file.with_file_name(""), nesting);
        } else {
            let flat = children.with_extension("rs");
            let file = if flat.is_file() {
                flat
            } else {
                children.join("mod.rs")
            };
            self.read_file(module, &file, children, nesting);
        }
    }

    fn add_import(
        &mut self,
        module: usize,
        tree: &UseTree,
        mut path: Vec<String>,
        is_public: bool,
    ) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_import(module, &step.tree, path, is_public);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_import(module, tree, path.clone(), is_public);
                }
                return;
            }
            UseTree::Glob(_) => {
                let path = self.anchored(path);
                return self.tree[module].globs.push((path, is_public));
            }
            UseTree::Name(plain) => (&plain.ident, None),
            UseTree::Rename(renamed) => (&renamed.ident, Some(renamed.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        if let Some(alias) = alias.or(path.last().cloned()).filter(|alias| alias != "_") {
            let meaning = Meaning::Imported(self.anchored(path));
            self.bind(module, alias, meaning, is_public);
        }
    }

    fn anchored(&self, mut path: Vec<String>) -> Vec<String> {
        let is_relative = |first: &String| ["self", "super", "crate"].contains(&first.as_str());
        if self.is_edition_2015 && !path.first().is_some_and(is_relative) {
            path.insert(0, "crate".to_owned());
        }
        path
    }

    /// What a path means in a module. That is nothing if it leads to another crate.
    pub fn resolve(&self, module: usize, path: &[String]) -> Vec<Definition> {
        self.follow(module, path, &mut Lookups::new())
    }

    fn follow(&self, module: usize, path: &[String], lookups: &mut Lookups) -> Vec<Definition> {
        let mut found = vec![Definition::Module(module)];
        for step in path {
            let scopes = modules_among(&std::mem::take(&mut found));
            for scope in scopes {
                found.extend(match step.as_str() {
                    "crate" => vec![Definition::Module(ROOT)],
                    "self" => vec![Definition::Module(scope)],
                    "super" => vec![Definition::Module(self.tree[scope].parent)],
                    name => self.look_up(scope, name, lookups),
                });
            }
        }
        found
    }

    fn look_up(&self, module: usize, name: &str, lookups: &mut Lookups) -> Vec<Definition> {
        let key = (module, name.to_owned());
        if let Some(known) = lookups.get(&key) {
            return known.clone();
        }
        // An import may lead back to itself, as in `use parse::parse`, and then finds only what is defined here.
        let bindings = self.tree[module]
            .names
            .get(name)
            .map_or(&[][..], Vec::as_slice);
        let defined = bindings.iter().filter_map(|binding| match binding.meaning {
            Meaning::Defined(definition) => Some(definition),
            Meaning::Imported(_) => None,
        });
        let mut found: Vec<_> = defined.collect();
        lookups.insert(key.clone(), found.clone());
        for binding in bindings {
            if let Meaning::Imported(path) = &binding.meaning {
                found.extend(self.follow(module, path, lookups));
            }
        }
        for (path, _) in self.tree[module]
            .globs
            .iter()
            .filter(|_| bindings.is_empty())
        {
            for source in modules_among(&self.follow(module, path, lookups)) {
                found.extend(self.look_up(source, name, lookups));
            }
        }
        let mut seen = HashSet::new();
        found.retain(|&definition| seen.insert(definition));
        lookups.insert(key, found.clone());
        found
    }

    /// The shortest path of each item that the crate's users can name.
    pub fn public_paths(&self, crate_name: &str) -> HashMap<Definition, String> {
        // An item that is hidden or deprecated stays so where it is re-exported.
        let bindings = self
            .tree
            .iter()
            .flat_map(|module| module.names.values().flatten());
        let withheld: HashSet<_> = bindings
            .filter_map(|binding| match binding.meaning {
                Meaning::Defined(definition) if !binding.is_public => Some(definition),
                _ => None,
            })
            .collect();
        let mut paths = HashMap::new();
        let mut visited = HashSet::new();
        let mut pending = VecDeque::from([(ROOT, crate_name.to_owned())]);
        while let Some((module, prefix)) = pending.pop_front() {
            if !visited.insert(module) {
                continue;
            }
            for (name, bindings) in &self.tree[module].names {
                let public = bindings.iter().filter(|binding| binding.is_public);
                let definitions = public.flat_map(|binding| match &binding.meaning {
                    Meaning::Defined(definition) => vec![*definition],
                    Meaning::Imported(path) => self.resolve(module, path),
                });
                for definition in definitions.filter(|one| !withheld.contains(one)) {
                    let path = format!("{prefix}::{name}");
                    if let Definition::Module(child) = definition {
                        pending.push_back((child, path));
                    } else {
                        paths.entry(definition).or_insert(path);
                    }
                }
            }
            for (path, _) in self.tree[module]
                .globs
                .iter()
                .filter(|(_, is_public)| *is_public)
            {
                for source in modules_among(&self.resolve(module, path)) {
                    pending.push_front((source, prefix.clone()));
                }
            }
        }
        paths
    }
}

/// What each name in each module has been found to mean.
type Lookups = HashMap<(usize, String), Vec<Definition>>;

fn modules_among(definitions: &[Definition]) -> Vec<usize> {
    let module = |definition: &Definition| match definition {
        Definition::Module(module) => Some(*module),
        _ => None,
    };
    definitions.iter().filter_map(module).collect()
}
