//! Builds a project for drafts of a harness: the flags for its headers, and the objects that define what those declare.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use cgfuzz_base::error::{Context, Error, Result};

use super::harness::{Linker, MAX_ADDED_FOLDERS, build_until_linked};
use super::journal::Kind;
use super::objects::{Object, Pool, Rank, Selection, is_among_extras};
use super::workspace::Workspace;
use super::{Project, flags};
use crate::build::library::{Library, Linked};
use crate::build::{Compiler, Language, Recipe};

/// The probe is a harness that does nothing. It includes the headers if this macro is defined.
const WITH_HEADERS: &str = "CGFUZZ_WITH_HEADERS";
/// Some headers expect their users to have included these.
const USUAL_HEADERS: [&str; 3] = ["stddef.h", "stdint.h", "stdio.h"];

impl Library {
    /// The part of the project that `headers` describe. `words` are further sources and flags, which mean what
    /// `--cflags` does. `on_build` is told before the build system runs, and of code that is left out.
    pub fn of_project(
        project: &Project,
        headers: &[PathBuf],
        words: &[OsString],
        on_build: &mut dyn FnMut(&str),
    ) -> Result<Self> {
        let users = Self::of_words(words)?;
        let real = |header: &PathBuf| header.canonicalize().to("read the header", header);
        let headers = headers.iter().map(real).collect::<Result<Vec<_>>>()?;
        let name = headers.first().and_then(|header| header.file_name());
        let name = name.unwrap_or_default().display();
        let mut tell = |news: &str| on_build(&format!("{name}: {news}"));
        let recipe = Recipe {
            flags: words.to_vec(),
            ..Recipe::default()
        };
        let (library, undefined) = build_until_linked(
            project,
            &recipe,
            |workspace| write_probes(workspace, &headers),
            &mut tell,
            |linker| {
                let attempt = Attempt {
                    linker,
                    headers: &headers,
                    users_flags: &users.compile_flags,
                };
                attempt.library()
            },
        )?;
        if !undefined.is_empty() {
            tell(&format!(
                "a part of its library is left out, since {}",
                describe_undefined(&undefined)
            ));
        }
        Ok(library)
    }
}

/// Writes the probe in both languages, and returns the path of the one in C.
fn write_probes(workspace: &Workspace, headers: &[PathBuf]) -> Result<PathBuf> {
    let mut text = format!("#ifdef {WITH_HEADERS}\n");
    for header in USUAL_HEADERS {
        let _ = writeln!(text, "#include <{header}>");
    }
    for header in headers {
        let _ = writeln!(text, "#include \"{}\"", header.display());
    }
    text += "#else\nint LLVMFuzzerTestOneInput(void) { return 0; }\n#endif\n";
    let folder = workspace.folder.join("probe");
    fs::create_dir_all(&folder).to("create", &folder)?;
    for name in ["probe.c", "probe.cc"] {
        fs::write(folder.join(name), &text).to("write in", &folder)?;
    }
    Ok(folder.join("probe.c"))
}

/// What a compiler makes of the headers.
struct Reading {
    flags: Vec<OsString>,
    /// Each identifier in them, after preprocessing.
    names: HashSet<String>,
    /// The compiler's errors, if it has any.
    errors: Option<String>,
}

/// One try to get the library from what has been built so far.
struct Attempt<'a> {
    linker: &'a Linker<'a>,
    headers: &'a [PathBuf],
    users_flags: &'a [OsString],
}

impl Attempt<'_> {
    /// Also returns the undefined symbols for which objects were left out. `None` if more has to be built.
    fn library(&self) -> Result<Option<(Library, BTreeSet<String>)>> {
        let linker = self.linker;
        let may_build_more = linker.may_build_more();
        if let Some(failure) = &linker.failure
            && !linker.workspace.state.is_configured
        {
            return Err(failure.clone().into());
        }
        let reading = self.read_headers()?;
        // Any other error is one in the headers, which the drafter explains.
        let errors = reading.errors.as_deref().unwrap_or_default();
        if flags::missing_header(errors).is_some() {
            if may_build_more {
                return Ok(None);
            } else if linker.failure.is_some() {
                return Err(linker.failed_build(errors));
            }
        }
        let mut pool = self.pool(&reading.names)?;
        let mut probe = linker.compile(linker.harness, Rank::WithHarness)?;
        probe.symbols.needed = self.declared_symbols(&pool, &reading.names);
        if probe.symbols.needed.is_empty() {
            if may_build_more {
                return Ok(None);
            } else if let Some(failure) = &linker.failure {
                return Err(failure.clone().into());
            }
        }
        match linker.compile_more(&probe, &mut pool, may_build_more) {
            Err(Error::Compile { .. }) if may_build_more => return Ok(None),
            compiled => compiled?,
        }
        self.drop_tests_and_programs(&mut pool);
        self.link(probe, pool, &reading)
    }

    /// Each draft is linked to the same objects. So those that cannot be linked are left out, until the rest can.
    fn link(
        &self,
        mut probe: Object,
        mut pool: Pool,
        reading: &Reading,
    ) -> Result<Option<(Library, BTreeSet<String>)>> {
        let linker = self.linker;
        let mut undefined = BTreeSet::new();
        loop {
            probe.symbols.needed = self.declared_symbols(&pool, &reading.names);
            if probe.symbols.needed.is_empty() && !undefined.is_empty() {
                return Err(self.cannot_link(&undefined));
            }
            let selection = pool.select(&probe, &linker.installed.standard);
            match &selection.tie {
                Some(_) if linker.may_build_more() => return Ok(None),
                Some(tie) => return Err(tie.error(linker.workspace)),
                None => {}
            }
            if let Some(place) = first_clash(&pool, &selection) {
                pool.objects.remove(place);
                continue;
            }
            let (libraries, mut missing) = linker.libraries(&pool, &selection);
            let recipe = linker.link_recipe(&selection, libraries);
            let library = Library {
                sources: Vec::new(),
                compile_flags: reading.flags.clone(),
                objects: recipe.sources[1..].to_vec(),
                has_cxx_objects: recipe.has_cxx_objects,
                has_only_cxx_objects: selection.objects[1..].iter().all(|object| object.is_cxx),
                link_flags: recipe.flags,
            };
            if missing.is_empty() {
                return Ok(Some((library, undefined)));
            }
            // The linker has a few symbols from places that are not searched here.
            let program = linker.harness.with_extension("");
            let Linked::Lacking(lacking) = library.link(&probe.file, Language::C, &program)? else {
                return Ok(Some((library, undefined)));
            };
            if linker.may_build_more() {
                return Ok(None);
            }
            missing.retain(|name| name.starts_with("_Z") || lacking.contains(name));
            undefined.extend(lacking);
            if !drop_users_of(missing.into_iter().collect(), &mut pool) {
                return Err(self.cannot_link(&undefined));
            }
        }
    }

    fn cannot_link(&self, undefined: &BTreeSet<String>) -> Error {
        let cause = describe_undefined(undefined);
        if self.linker.failure.is_some() {
            return self.linker.failed_build(&format!("error: {cause}"));
        }
        Error::Usage(format!(
            "the project's library cannot be linked, since {cause}; after `--`, give the source or the library that does"
        ))
    }

    /// The objects of the build, with those of the sources that it hands straight to the linker.
    fn pool(&self, names: &HashSet<String>) -> Result<Pool> {
        let linker = self.linker;
        let mut pool = linker.pool()?;
        let is_in_library = |source: &PathBuf| {
            let mut calls = linker.calls.iter();
            calls.any(|call| call.kind == Kind::SharedLibrary && call.sources.contains(source))
        };
        let uncompiled = linker.uncompiled_sources(linker.may_build_more());
        let (of_libraries, others): (Vec<_>, Vec<_>) = uncompiled
            .into_iter()
            .map(|(source, _)| source)
            .filter(|source| !is_among_extras(source, &linker.workspace.copy))
            .partition(is_in_library);
        let add = |pool: &mut Pool, sources: &[PathBuf], rank| {
            for source in sources {
                match linker.compile(source, rank) {
                    Ok(object) => pool.objects.push(object),
                    // If it is needed, `compile_more` reports it.
                    Err(Error::Compile { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            self.drop_tests_and_programs(pool);
            Ok(())
        };
        add(&mut pool, &of_libraries, Rank::Library)?;
        if self.declared_symbols(&pool, names).is_empty() {
            add(&mut pool, &others, Rank::Program)?;
        }
        Ok(pool)
    }

    fn drop_tests_and_programs(&self, pool: &mut Pool) {
        let copy = &self.linker.workspace.copy;
        pool.objects.retain(|object| {
            object.rank == Rank::Named
                || object.rank < Rank::Extra && !is_among_extras(&object.source, copy)
        });
    }

    /// The symbols that the headers name. Objects outside libraries count only if no library has any.
    fn declared_symbols(&self, pool: &Pool, names: &HashSet<String>) -> BTreeSet<String> {
        let standard = &self.linker.installed.standard;
        let of_rank = |rank: Rank| -> BTreeSet<String> {
            let objects = pool.objects.iter().filter(|object| object.rank == rank);
            objects
                .flat_map(|object| &object.symbols.strong)
                .filter(|symbol| !standard.contains(*symbol) && is_named(symbol, names))
                .cloned()
                .collect()
        };
        let mut symbols = of_rank(Rank::Library);
        if symbols.is_empty() {
            symbols = of_rank(Rank::Program);
        }
        symbols.extend(of_rank(Rank::Named));
        symbols
    }

    /// As C, or as C++ if they are not valid C.
    fn read_headers(&self) -> Result<Reading> {
        let as_c = self.read_as(&Compiler::find_cached(Language::C)?)?;
        if as_c.errors.is_some()
            && let Ok(compiler) = Compiler::find_cached(Language::Cxx)
        {
            return self.read_as(&compiler);
        }
        Ok(as_c)
    }

    fn read_as(&self, compiler: &Compiler) -> Result<Reading> {
        let workspace = self.linker.workspace;
        let is_c = compiler.language() == Language::C;
        let extension = if is_c { "c" } else { "cc" };
        let probe = self.linker.harness.with_extension(extension);
        let mut projects_flags = flags::for_source(workspace, &self.linker.calls, &probe);
        // A library that has only headers has no call of the compiler to learn this from.
        for header in self.headers {
            let copy = workspace.copy_of(header);
            let folder = copy.ancestors().find(|above| above.ends_with("include"));
            let folder = folder.filter(|folder| folder.starts_with(&workspace.copy));
            projects_flags.extend(folder.map(|folder| format!("-I{}", folder.display())));
        }
        let most_flags = projects_flags.len() + MAX_ADDED_FOLDERS;
        loop {
            let library = Library {
                compile_flags: self.compile_flags(&projects_flags),
                ..Library::default()
            };
            let run = |mode: &str| {
                let mut command = library.command(compiler)?;
                command.args([mode, &format!("-D{WITH_HEADERS}")]);
                let finished = command.arg(&probe).output();
                finished.to("run the compiler", command.get_program())
            };
            let checked = run("-fsyntax-only")?;
            let errors = String::from_utf8_lossy(&checked.stderr).into_owned();
            let flag = flags::missing_header(&errors)
                .and_then(|name| flags::flag_for_header(workspace, &probe, name))
                .filter(|flag| !projects_flags.contains(flag) && projects_flags.len() < most_flags);
            if let Some(flag) = flag {
                projects_flags.push(flag);
                continue;
            }
            let preprocessed = run("-E")?.stdout;
            let text = String::from_utf8_lossy(&preprocessed);
            let code = text.lines().filter(|line| !line.starts_with('#'));
            return Ok(Reading {
                names: code.flat_map(identifiers).map(str::to_owned).collect(),
                errors: (!checked.status.success()).then_some(errors),
                flags: library.compile_flags,
            });
        }
    }

    /// Each folder of the copy comes after the user's own, and so supplies only what the build has generated.
    fn compile_flags(&self, projects_flags: &[String]) -> Vec<OsString> {
        let workspace = self.linker.workspace;
        let with_original = |flag: &String| {
            let copy = flags::folder_of(flag).filter(|folder| folder.starts_with(&workspace.copy));
            let original = copy.and_then(|copy| {
                let option = flag.strip_suffix(copy.to_str()?)?;
                let folder: PathBuf = workspace.original_of(copy).components().collect();
                let exists = folder.is_dir();
                exists.then(|| format!("{option}{}", folder.display()))
            });
            original.into_iter().chain([flag.clone()])
        };
        let mut seen = HashSet::new();
        let projects = projects_flags
            .iter()
            .flat_map(with_original)
            .filter(|flag| seen.insert(flag.clone()))
            .map(OsString::from);
        // As for a harness, the user's own folders come first and macros last.
        let users = self.users_flags.iter().cloned();
        let (folders, others): (Vec<_>, Vec<_>) =
            users.partition(|flag| flag.len() > 2 && flag.as_encoded_bytes().starts_with(b"-I"));
        folders.into_iter().chain(projects).chain(others).collect()
    }
}

fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| !word.is_empty())
}

/// Whether the symbol is among `names`. For C++, its namespaces and classes must be too.
fn is_named(symbol: &str, names: &HashSet<String>) -> bool {
    let demangled = addr2line::demangle_auto(symbol.into(), None);
    let qualified = demangled.split(['(', '<', '[']).next().unwrap_or_default();
    identifiers(qualified).all(|name| names.contains(name))
}

/// The place in the pool of the first selected object that defines a symbol again.
fn first_clash(pool: &Pool, selection: &Selection) -> Option<usize> {
    let mut defined = HashSet::new();
    let clashing = selection.objects.iter().find(|object| {
        let mut symbols = object.symbols.strong.iter();
        symbols.any(|name| !defined.insert(name))
    })?;
    let mut objects = pool.objects.iter();
    objects.position(|object| std::ptr::eq(object, *clashing))
}

/// Removes the objects that need these symbols, directly or through others. Returns whether there were any.
fn drop_users_of(mut lost: HashSet<String>, pool: &mut Pool) -> bool {
    let count = pool.objects.len();
    while !lost.is_empty() {
        let is_user = |object: &mut Object| {
            let mut needed = object.symbols.needed.iter();
            needed.any(|name| lost.contains(name))
        };
        let users: Vec<_> = pool.objects.extract_if(.., is_user).collect();
        let is_gone = |name: &String| {
            let mut objects = pool.objects.iter();
            objects.all(|object| !object.symbols.strong.contains(name))
        };
        let defined = users.into_iter().flat_map(|object| object.symbols.strong);
        lost = defined.filter(is_gone).collect();
    }
    pool.objects.len() < count
}

fn describe_undefined(symbols: &BTreeSet<String>) -> String {
    let first = symbols.first().map_or("", String::as_str);
    match symbols.len() {
        0 | 1 => format!("nothing defines `{first}`"),
        count => format!("nothing defines {count} symbols, such as `{first}`"),
    }
}

#[test]
fn a_cxx_symbol_is_named_only_with_its_class() {
    let names = identifiers("namespace lib { class Scan { int next(int); }; } int parse(void);");
    let names = names.map(str::to_owned).collect();
    assert!(is_named("parse", &names) && is_named("_ZN3lib4Scan4nextEi", &names));
    assert!(!is_named("reparse", &names) && !is_named("_ZN3lib4Tool4nextEi", &names));
}
