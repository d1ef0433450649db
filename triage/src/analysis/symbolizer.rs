//! Turns `module+offset` into functions and lines, in process, reading each module once.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use cgfuzz_runner::target::Image;

use super::module::Module;
use super::origin::{is_runtime_module, is_system_module};
use crate::report::{Frame, MAX_TEXT_BYTES, parse_sanitizer_frame};

/// A target can print any number of invented frames, so the caches are bounded.
const MAX_MODULES: usize = 4096;
const MAX_ADDRESSES: usize = 100_000;

struct Loaded {
    module: Option<Module>,
    is_in_target: bool,
    frames: HashMap<u64, Vec<Frame>>,
}

#[derive(Default)]
pub(super) struct Symbolizer {
    modules: HashMap<(String, Option<u64>), Loaded>,
    /// The target's executable, held open so that its symbols can be read even after a rebuild replaces it.
    pub image: Option<Image>,
    /// The target's executable and the libraries that `--library` names, with links resolved.
    pub target_modules: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl Symbolizer {
    /// Replaces each `module+offset` frame with the source frames at that address, inlined calls included.
    pub fn symbolize(&mut self, stack: &mut Vec<Frame>) {
        for frame in std::mem::take(stack) {
            match self.resolve(&frame) {
                Some(frames) => {
                    stack.extend(frames.iter().map(|found| Frame {
                        address: frame.address,
                        ..found.clone()
                    }));
                }
                None => stack.push(frame),
            }
        }
    }

    /// Rewrites the raw frames in a report's text as the sanitizer would have printed them.
    pub fn symbolize_text(&mut self, text: &str) -> String {
        let mut out = String::with_capacity(2 * text.len());
        let mut next_number = 0;
        for line in text.lines() {
            if out.len() > 2 * MAX_TEXT_BYTES {
                break;
            }
            // A summary ends with the first frame's raw address, which is cut since the stack now names it.
            let is_raw_summary = line.starts_with("SUMMARY: ") && line.contains("+0x");
            let line = line
                .split_once(" (")
                .filter(|_| is_raw_summary)
                .map_or(line, |(start, _)| start);
            let parsed = parse_sanitizer_frame(line);
            if let Some((0, _)) = parsed {
                next_number = 0;
            }
            let Some((_, raw)) =
                parsed.filter(|(_, frame)| frame.function.is_none() && frame.file.is_none())
            else {
                out.extend([line, "\n"]);
                continue;
            };
            let address = raw
                .address
                .map(|address| format!("{address:#x} "))
                .unwrap_or_default();
            for frame in self.resolve(&raw).unwrap_or(std::slice::from_ref(&raw)) {
                let joint = if frame.function.is_some() && raw.address.is_some() {
                    "in "
                } else {
                    ""
                };
                let _ = writeln!(out, "    #{next_number} {address}{joint}{frame}");
                next_number += 1;
            }
        }
        out
    }

    fn resolve(&mut self, raw: &Frame) -> Option<&[Frame]> {
        if raw.function.is_some() || raw.file.is_some() {
            return None;
        }
        let key = (raw.module.clone()?, raw.build_id);
        let offset = raw.offset?;
        if self.modules.len() >= MAX_MODULES && !self.modules.contains_key(&key) {
            return None;
        }
        let loaded = self
            .modules
            .entry(key)
            .or_insert_with_key(|(path, build_id)| {
                let (module, warning) = load(path, self.image.as_ref(), *build_id);
                self.warnings.extend(
                    warning.filter(|_| !is_runtime_module(path) && !is_system_module(path)),
                );
                let file = Path::new(path).canonicalize();
                Loaded {
                    module,
                    is_in_target: file.is_ok_and(|file| self.target_modules.contains(&file)),
                    frames: HashMap::new(),
                }
            });
        let module = loaded.module.as_ref()?;
        if loaded.frames.len() >= MAX_ADDRESSES {
            loaded.frames.clear();
        }
        Some(loaded.frames.entry(offset).or_insert_with(|| {
            let in_module = |frame| Frame {
                module: raw.module.clone(),
                offset: raw.offset,
                build_id: raw.build_id,
                is_in_target: loaded.is_in_target,
                ..frame
            };
            let was_whole = module.missing_file().is_none();
            let frames = module.frames_at(offset);
            if let Some(file) = module.missing_file().filter(|_| was_whole) {
                self.warnings.push(format!(
                    "{} is missing or from another build, so bugs in inlined functions are put down to their \
                     callers; put it or a .dwp file beside the program",
                    file.display()
                ));
            }
            frames.into_iter().map(in_module).collect()
        }))
    }
}

fn load(
    path: &str,
    image: Option<&Image>,
    build_id: Option<u64>,
) -> (Option<Module>, Option<String>) {
    const BY_OFFSET: &str =
        "so its bugs are known by module and offset, and their ids change with each build";
    let stand_in = image
        .filter(|image| image.name() == Path::new(path))
        .and_then(Image::stand_in);
    let unusable = |problem| (None, Some(format!("{path} {problem}, {BY_OFFSET}")));
    let file = stand_in.as_deref().unwrap_or(Path::new(path));
    let Some(module) = Module::load(file, !is_runtime_module(path)) else {
        return unusable("cannot be read here");
    };
    if build_id.is_some() && module.build_id != build_id {
        return unusable("is not the build that crashed");
    }
    let warning = match (module.has_lines(), module.has_symbols) {
        (true, _) => None,
        (false, true) => Some(format!(
            "{path} has no debug information, so two bugs in one function may be listed as one; build it with -g"
        )),
        (false, false) => Some(format!(
            "{path} is stripped, {BY_OFFSET}; build it with -g and do not strip it"
        )),
    };
    (Some(module), warning)
}
