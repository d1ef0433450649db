//! `cgfuzz cc` and `cgfuzz c++`: a compiler for make, CMake and configure.

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_runner::build::{Language, outputs, wrapper};
use cgfuzz_triage::cli::print;
use cgfuzz_triage::gate::Exit;

pub(super) const HELP: &str = "\
Compiles as cc or c++ does, and makes each program a fuzz target.

Usage: cgfuzz cc|c++ [THE COMPILER'S OWN ARGUMENTS]...
       cgfuzz cc|c++ --print-path   (a script that does the same, for builds that want one word)

  CC='cgfuzz cc' CXX='cgfuzz c++' ./configure && make
  CC='cgfuzz cc' CXX='cgfuzz c++' cmake -B build && cmake --build build

Environment:
  CGFUZZ_CC, CGFUZZ_CXX  The real compiler [default: the newest clang, else gcc]
  CGFUZZ_SANITIZE        address,undefined (the default), memory, thread or none
";

/// Runs the command if it is `cc` or `c++`. This happens before clap parses anything, since every word after
/// them is the compiler's, `--help`, `--version` and `--json` included.
pub fn intercept() -> Option<ExitCode> {
    let mut words = env::args_os().skip(1);
    let language = match words.next()?.to_str()? {
        "cc" => Language::C,
        "c++" => Language::Cxx,
        _ => return None,
    };
    Some(ExitCode::from(
        run(language, &words.collect::<Vec<_>>()).unwrap_or_else(|error| {
            Console::new().error(&format!("{error:#}"));
            Exit::Incomplete as u8
        }),
    ))
}

fn run(language: Language, words: &[OsString]) -> Result<u8> {
    match words {
        [] => anyhow::bail!("no arguments were given\n\n{HELP}"),
        [only] if only == "--help" || only == "-h" => print(HELP)?,
        [only] if only == "--print-path" => {
            print(&format!(
                "{}\n",
                wrapper::script_path(language, &[])?.display()
            ))?;
        }
        _ => {
            let status = wrapper::compile(language, words)?;
            if status == 0 {
                outputs::note(words);
            }
            return Ok(status);
        }
    }
    Ok(Exit::Passed as u8)
}
