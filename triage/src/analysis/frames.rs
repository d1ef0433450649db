//! Picks the program's own frames out of a stack.

use std::collections::HashMap;
use std::sync::Arc;

use glob::Pattern;

use super::Error;
use super::names::Name;
use super::origin::{Origin, origin};
use crate::report::{Frame, base_name, with_slashes};

/// The cache starts afresh at this size, since a target can print any number of invented frames.
const MAX_CACHED_BYTES: usize = 4 << 20;

/// A frame, with whose code it is and the name that ids are made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    /// The unqualified function, or else the source file, or else the module and offset.
    pub name: Arc<str>,
    pub origin: Origin,
    pub frame: Frame,
}

impl Place {
    pub fn function(&self) -> Option<&str> {
        self.frame.function.is_some().then_some(&self.name)
    }

    /// The class or module that the function is in. Compilers disagree on what a lambda is in.
    pub fn scope(&self) -> Option<String> {
        let function = self
            .frame
            .function
            .as_deref()
            .filter(|_| &*self.name != "operator()")?;
        Name::parse(function)
            .qualified()
            .rsplit("::")
            .nth(1)
            .map(str::to_owned)
    }

    /// How far below the start of its function's definition the frame's line is.
    pub fn lines_into_function(&self) -> Option<u32> {
        self.frame.line?.checked_sub(self.frame.function_line?)
    }

    /// How many bytes into a stripped function it is, if that is exported and so has a name.
    pub fn bytes_into_function(&self) -> Option<u64> {
        let function = self
            .frame
            .stripped
            .filter(|_| self.frame.function.is_some())?;
        self.frame.offset?.checked_sub(function.start)
    }

    /// Names a place in a stripped function without a name by that function's start, and not by its own address.
    pub fn widen_to_function(&mut self) {
        if let (Some(function), None) = (self.frame.stripped, &self.frame.function) {
            self.name = offset_name(&self.frame, function.start);
        }
    }

    pub fn is_own(&self) -> bool {
        matches!(self.origin, Origin::Own | Origin::Dependency)
    }
}

pub(super) struct FrameRules {
    ignored: Vec<Pattern>,
    cache: HashMap<Frame, (Arc<str>, Origin)>,
    cached_bytes: usize,
}

impl FrameRules {
    pub fn new(ignored_frames: &[String]) -> Result<Self, Error> {
        let compile = |pattern: &String| {
            Pattern::new(pattern).map_err(|error| Error::Pattern {
                pattern: pattern.clone(),
                reason: error.msg.to_owned(),
            })
        };
        Ok(Self {
            ignored: ignored_frames
                .iter()
                .map(compile)
                .collect::<Result<_, _>>()?,
            cache: HashMap::new(),
            cached_bytes: 0,
        })
    }

    pub fn place(&mut self, frame: &Frame) -> Place {
        let key = Frame {
            address: None,
            ..frame.clone()
        };
        let (name, origin) = self
            .cache
            .get(&key)
            .cloned()
            .unwrap_or_else(|| self.judge(frame));
        if self.cached_bytes > MAX_CACHED_BYTES {
            self.cache.clear();
            self.cached_bytes = 0;
        }
        self.cache.entry(key).or_insert_with(|| {
            let texts = [&frame.function, &frame.file, &frame.module, &frame.code];
            let lengths = texts.into_iter().flatten().map(String::len);
            self.cached_bytes += 2 * size_of::<Frame>() + lengths.sum::<usize>();
            (name.clone(), origin)
        });
        Place {
            name,
            origin,
            frame: frame.clone(),
        }
    }

    fn judge(&self, frame: &Frame) -> (Arc<str>, Origin) {
        let name = frame
            .function
            .as_deref()
            .map(Name::parse)
            .unwrap_or_default();
        let origin = if self.is_ignored(frame, &name) {
            Origin::Runtime
        } else {
            origin(frame, &name)
        };
        let label = match (&frame.function, frame.file_name()) {
            (Some(_), _) => name.unqualified().into(),
            (None, Some(file)) => file.into(),
            (None, None) => offset_name(frame, frame.offset.unwrap_or(0)),
        };
        (label, origin)
    }

    fn is_ignored(&self, frame: &Frame, name: &Name) -> bool {
        if self.ignored.is_empty() {
            return false;
        }
        let qualified = name.qualified();
        let mut texts = vec![qualified.as_str()];
        for (at, _) in qualified.match_indices("::") {
            texts.push(&qualified[at + 2..]);
        }
        // A Windows path matches a pattern with either kind of slash.
        let paths = || frame.file.iter().chain(&frame.module);
        let respelt: Vec<_> = paths().map(|path| with_slashes(path)).collect();
        for path in paths()
            .map(String::as_str)
            .chain(respelt.iter().map(AsRef::as_ref))
        {
            texts.push(path);
            texts.extend(
                path.match_indices(['/', '\\'])
                    .map(|(at, _)| &path[at + 1..]),
            );
        }
        self.ignored
            .iter()
            .any(|pattern| texts.iter().any(|text| pattern.matches(text)))
    }

    /// The frames that are neither a runtime's nor a fuzzing engine's, innermost first, up to the harness.
    pub fn places(&mut self, stack: &[Frame]) -> Vec<Place> {
        let mut places: Vec<Place> = Vec::new();
        let mut called_engine = false;
        for frame in stack {
            let place = self.place(frame);
            // An engine brings a `main` of its own, which has no debug information.
            let is_engine = place.origin == Origin::Engine
                || (called_engine && &*place.name == "main" && frame.line.is_none());
            called_engine = is_engine;
            if is_engine || place.origin == Origin::Runtime {
                continue;
            }
            let is_harness = &*place.name == "LLVMFuzzerTestOneInput";
            match places.last_mut() {
                // Python 3.12 gives comprehensions no frame, so older versions' are merged with the caller.
                Some(last) if is_comprehension(&last.name) && last.frame.file == frame.file => {
                    last.name = place.name;
                }
                _ => places.push(place),
            }
            if is_harness {
                break;
            }
        }
        places
    }

    pub fn own_places(&mut self, stack: &[Frame]) -> Vec<Place> {
        let mut places = self.places(stack);
        places.retain(Place::is_own);
        places
    }
}

fn offset_name(frame: &Frame, offset: u64) -> Arc<str> {
    let module = base_name(frame.module.as_deref().unwrap_or(""));
    format!("{module}+{offset:#x}").into()
}

fn is_comprehension(name: &str) -> bool {
    matches!(
        name,
        "<listcomp>" | "<dictcomp>" | "<setcomp>" | "<genexpr>"
    )
}
