//! Makes the paths among compiler flags independent of the working directory.

use std::path::{Component, Path, PathBuf};

/// The options whose value is a path, joined to them or as the next word.
pub(super) const PATH_OPTIONS: [&str; 7] = [
    "-I",
    "-L",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-include",
    "-imacros",
];
const TEXT_OPTIONS: [&str; 4] = ["-D", "-U", "-l", "-x"];

/// `path` as seen from `folder`. Each `..` is taken out by the text alone, so that the result need not exist.
pub(super) fn joined(folder: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut result = PathBuf::new();
    for part in folder.join(path).components() {
        match part {
            Component::ParentDir if result.pop() => {}
            part => result.push(part),
        }
    }
    result
}

/// Flags that mean anywhere what `flags` mean in the absolute `folder`.
pub fn flags_under(folder: &Path, flags: &[String]) -> Vec<String> {
    let moved = |path: &str| folder.join(path).to_string_lossy().into_owned();
    let moved_if_there = |path: &str| {
        let is_there = !path.is_empty() && folder.join(path).exists();
        if is_there {
            moved(path)
        } else {
            path.to_owned()
        }
    };
    // A forced header may also be found on the include path.
    let value_of = |option: &str, path: &str| match option {
        "-include" | "-imacros" => moved_if_there(path),
        _ => moved(path),
    };
    let in_list = |piece: &str| match piece.split_once('=') {
        Some((option, path)) => format!("{option}={}", moved_if_there(path)),
        None => moved_if_there(piece),
    };
    let mut previous = "";
    let mut result = Vec::new();
    for flag in flags {
        let option = PATH_OPTIONS
            .iter()
            .find(|option| flag.starts_with(**option));
        result.push(match option {
            _ if PATH_OPTIONS.contains(&previous) => value_of(previous, flag),
            _ if TEXT_OPTIONS.contains(&previous) => flag.clone(),
            Some(option) if flag == option => flag.clone(),
            Some(option) => format!("{option}{}", value_of(option, &flag[option.len()..])),
            None if flag.starts_with("-Wl,") => {
                flag.split(',').map(in_list).collect::<Vec<_>>().join(",")
            }
            None if flag.starts_with('-') => flag.clone(),
            None if flag.starts_with('@') => format!("@{}", moved(&flag[1..])),
            // A library that the build has yet to make is not there.
            None if flag.contains(['.', '/']) => moved(flag),
            None => moved_if_there(flag),
        });
        previous = flag;
    }
    result
}

#[test]
fn only_paths_are_moved() {
    let flags =
        "-Iinc -I /usr/x -L lib -D A=b.c -DB=c/d -lz lib.a -include absent.h -Wl,-z,now -O2";
    let flags: Vec<_> = flags.split(' ').map(str::to_owned).collect();
    assert_eq!(
        flags_under(Path::new("/no/root"), &flags).join(" "),
        "-I/no/root/inc -I /usr/x -L /no/root/lib -D A=b.c -DB=c/d -lz /no/root/lib.a -include absent.h -Wl,-z,now -O2"
    );
}
