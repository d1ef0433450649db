//! Finds the libraries that must be preloaded into Python for C extensions built by `cgfuzz cc` to load.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use cgfuzz_base::error::{Context, Result};
use object::{Object, ObjectSection, ObjectSymbol};

use super::super::unusable;
use crate::sanitizer::{Sanitizer, Sanitizers};

#[derive(Debug, Clone, Default)]
pub(crate) struct Extensions {
    count: usize,
    sanitizers: BTreeSet<Sanitizer>,
    /// The sanitizers' shared libraries.
    pub preloads: Vec<OsString>,
}

impl Extensions {
    pub fn examine(libraries: &[PathBuf]) -> Result<Self> {
        let mut found = Self {
            count: libraries.len(),
            ..Self::default()
        };
        let mut clang = None;
        let mut throws = false;
        for path in libraries {
            let bytes = fs::read(path).to("read", path)?;
            let Ok(elf) = object::File::parse(&*bytes) else {
                continue;
            };
            let imports = elf.dynamic_symbols().filter(ObjectSymbol::is_undefined);
            let imports: Vec<_> = imports.filter_map(|symbol| symbol.name().ok()).collect();
            let uses = |prefix: &str| imports.iter().any(|name| name.starts_with(prefix));
            if uses("__msan_") || uses("__tsan_") {
                let problem = "needs a sanitizer that the interpreter lacks; build it with address and undefined";
                return Err(unusable(path, problem));
            }
            found
                .sanitizers
                .extend(uses("__asan_init").then_some(Sanitizer::Address));
            found
                .sanitizers
                .extend(uses("__ubsan_handle_").then_some(Sanitizer::Undefined));
            throws |= uses("__cxa_throw") || uses("__gxx_personality");
            let comment = elf
                .section_by_name(".comment")
                .and_then(|section| section.data().ok());
            clang = clang.or(comment
                .and_then(clang_version)
                .map(|version| (path, version)));
        }
        let has_address = found.sanitizers.contains(&Sanitizer::Address);
        match clang {
            _ if found.sanitizers.is_empty() => {}
            Some((path, version)) => {
                let library = clang_library(
                    version,
                    if has_address {
                        "asan"
                    } else {
                        "ubsan_standalone"
                    },
                );
                let problem = format!(
                    "needs the sanitizers' library of clang {version}; install it, or set CC to that clang"
                );
                found
                    .preloads
                    .push(library.ok_or_else(|| unusable(path, &problem))?.into());
            }
            None => found
                .preloads
                .extend(libraries.iter().flat_map(|path| gcc_libraries(path))),
        }
        // ASan looks up `__cxa_throw` only as it starts, so the C++ library must be loaded by then.
        found
            .preloads
            .extend((throws && has_address).then(|| "libstdc++.so.6".into()));
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn sanitizers(&self) -> Sanitizers {
        Sanitizers::matching(|name| self.sanitizers.contains(&name))
    }
}

fn clang_version(comment: &[u8]) -> Option<u32> {
    String::from_utf8_lossy(comment)
        .split_once("clang version ")?
        .1
        .split('.')
        .next()?
        .parse()
        .ok()
}

/// clang does not link a shared library to its sanitizer's runtime, so the compiler is asked for its path.
fn clang_library(version: u32, sanitizer: &str) -> Option<PathBuf> {
    let compilers = [
        Some(format!("clang-{version}").into()),
        env::var_os("CC"),
        Some("clang".into()),
    ];
    let names = [
        format!("libclang_rt.{sanitizer}-{}.so", env::consts::ARCH),
        format!("libclang_rt.{sanitizer}.so"),
    ];
    compilers.iter().flatten().find_map(|compiler: &OsString| {
        names.iter().find_map(|name| {
            let asked = Command::new(compiler)
                .arg(format!("-print-file-name={name}"))
                .stdin(Stdio::null())
                .output();
            Some(PathBuf::from(
                String::from_utf8(asked.ok()?.stdout).ok()?.trim(),
            ))
            .filter(|path| path.is_absolute())
        })
    })
}

/// Returns the names of the sanitizer runtimes that gcc has linked the library to.
fn gcc_libraries(library: &Path) -> Vec<OsString> {
    let bytes = fs::read(library).unwrap_or_default();
    let names = object::File::parse(&*bytes)
        .ok()
        .and_then(|elf| elf.section_by_name(".dynstr")?.data().ok());
    let names = names
        .unwrap_or_default()
        .split(|&byte| byte == 0)
        .filter_map(|name| str::from_utf8(name).ok());
    names
        .filter(|name| name.starts_with("libasan.so") || name.starts_with("libubsan.so"))
        .map(Into::into)
        .collect()
}
