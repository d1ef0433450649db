//! What a coverage report holds, for any language. A source of coverage declares files, lines and
//! functions, and then says which lines each input reached.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use cgfuzz_base::files;
use cgfuzz_base::text::plural;
use cgfuzz_triage::analysis::qualified_name;
use serde::Serialize;

const LARGEST_SOURCE: usize = 32 << 20;
const LONGEST_NAME: usize = 120;

/// How the lines were measured, which decides how far they can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Gcov,
    Breakpoints,
    Statements,
    Agent,
}

impl Method {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Gcov => {
                "Measured by gcov's counters. An input that crashes or hangs adds no lines."
            }
            Self::Statements => {
                "Measured by a probe before each Python statement. An input that hangs, or crashes \
                 the interpreter, adds no lines."
            }
            Self::Agent => {
                "Measured by the service's agent. Start-up is what ran before the first request."
            }
            Self::Breakpoints => {
                "Measured by breakpoints on the lines in the debug information. Where the code is \
                 optimized, some lines are missing or merged; a build with --coverage is exact."
            }
        }
    }

    /// Whether every input that reaches a line is seen, and not only the first.
    pub fn counts_inputs(self) -> bool {
        !matches!(self, Self::Breakpoints | Self::Agent)
    }
}

/// What reached a line first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Startup,
    Seeds,
    Fuzzing,
}

/// A file's index in the report, and a line's number.
pub type Place = (usize, u32);

#[derive(Debug, Clone, Copy)]
pub struct LineHit {
    pub phase: Phase,
    /// The index of an input that reaches the line; `None` at start-up.
    pub example: Option<usize>,
    pub inputs: u32,
}

#[derive(Debug)]
pub struct SourceFunction {
    /// The function's name, still mangled.
    pub symbol: String,

    pub lines: BTreeSet<u32>,
}

#[derive(Debug)]
pub struct File {
    pub path: PathBuf,
    pub name: String,
    pub method: Method,
    /// Every executable line, with `None` if nothing has reached it.
    pub lines: BTreeMap<u32, Option<LineHit>>,
    /// Keyed by first line, so that all instances of a template count as one function.
    pub functions: BTreeMap<u32, SourceFunction>,
    /// How many inputs took each way out of a decision, by its line and its number on that line. Only
    /// `Method::Statements` has these.
    pub branches: BTreeMap<(u32, usize), Vec<u32>>,
}

#[derive(Debug, Serialize)]
pub struct MeasuredInput {
    /// Its path, or the option that gave it.
    pub name: String,
    #[serde(skip)]
    pub phase: Phase,
    pub size: usize,
    #[serde(skip)]
    pub preview: String,
    /// What went wrong when it ran.
    pub failure: Option<String>,
}

/// Counts of lines. The last three fields split `covered` by what reached each line first.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct LineTotals {
    pub covered: usize,
    pub total: usize,
    pub startup: usize,
    pub seeds: usize,
    pub fuzzing: usize,
}

/// A function that no input entered.
#[derive(Debug, Serialize)]
pub struct Unreached {
    pub function: String,
    #[serde(skip)]
    pub file_index: usize,
    pub file: String,
    pub line: u32,
    pub lines: usize,
}

/// Code of the target that the report does not count.
#[derive(Debug, Clone, Serialize)]
pub struct LeftOut {
    pub name: String,
    pub reason: String,
}

impl LeftOut {
    pub fn file(path: &Path, reason: &str) -> Self {
        Self {
            name: files::shortest(path).to_string_lossy().into_owned(),
            reason: reason.to_owned(),
        }
    }
}

/// A line at which inputs never took some way, behind which there is unreached code.
#[derive(Debug, Serialize)]
pub struct Blocker {
    pub function: String,
    #[serde(skip)]
    pub file_index: usize,
    pub file: String,
    pub line: u32,
    /// How many unreached lines it hides: the `exclusive` ones, and a share of those that others lead to as well.
    pub unreached: usize,
    /// How many only it leads to, through calls too.
    pub exclusive: usize,
    pub kind: BlockerKind,
    /// The text of its line.
    pub source: Option<String>,
    /// Empty if the values could not be read.
    pub compared: Vec<Compared>,
    /// The file and line of the comparison, if that is in a function that the blocker calls.
    pub compared_at: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum BlockerKind {
    Branch,
    /// Every input that came here crashed, threw or exited.
    DeadEnd,
}

/// The two sides of a comparison in one run. A `switch` may have only one.
#[derive(Debug, Serialize)]
pub struct Compared {
    pub left: String,
    pub right: Option<String>,
    /// `None` at start-up.
    pub input: Option<String>,
}

impl Blocker {
    /// What happened there, in a few words.
    pub fn evidence(&self) -> String {
        let pair = |one: &Compared| match &one.right {
            Some(right) => format!("{} with {right}", one.left),
            None => format!("{} with its cases", one.left),
        };
        let pairs = self
            .compared
            .iter()
            .map(pair)
            .collect::<Vec<_>>()
            .join("; ");
        let place = self
            .compared_at
            .as_ref()
            .map(|place| format!(" at {place}:"));
        let compared = format!("compared{} {pairs}", place.unwrap_or_default());
        match (self.kind, pairs.is_empty()) {
            (BlockerKind::Branch, false) => compared,
            (BlockerKind::Branch, true) => {
                "the values that it compared could not be read".to_owned()
            }
            (BlockerKind::DeadEnd, false) => format!("no input got past this line; {compared}"),
            (BlockerKind::DeadEnd, true) => "no input got past this line".to_owned(),
        }
    }
}

#[derive(Debug)]
pub struct CoverageReport {
    /// The method of the target's own code. Some files may have another.
    pub method: Method,
    pub left_out: Vec<LeftOut>,
    pub inputs: Vec<MeasuredInput>,
    /// Those that hide the most code first.
    pub blockers: Vec<Blocker>,
    /// Sentences on what the list of blockers cannot tell.
    pub blocker_notes: Vec<String>,
    files: Vec<File>,
    indices: HashMap<PathBuf, usize>,
}

impl CoverageReport {
    pub fn new(method: Method) -> Self {
        Self {
            method,
            left_out: Vec::new(),
            inputs: Vec::new(),
            blockers: Vec::new(),
            blocker_notes: Vec::new(),
            files: Vec::new(),
            indices: HashMap::new(),
        }
    }

    pub fn add_file(&mut self, path: &Path) -> usize {
        *self
            .indices
            .entry(files::normalize(path))
            .or_insert_with_key(|path| {
                let name = files::shortest(path).to_string_lossy().into_owned();
                self.files.push(File {
                    path: path.clone(),
                    name,
                    method: self.method,
                    lines: BTreeMap::new(),
                    functions: BTreeMap::new(),
                    branches: BTreeMap::new(),
                });
                self.files.len() - 1
            })
    }

    pub fn file(&self, index: usize) -> &File {
        &self.files[index]
    }

    /// The file with lines that a path means. gcov and the debug information may spell one path in two ways, and if
    /// the build has moved, only its last part still holds.
    pub fn find_file(&self, path: &Path) -> Option<usize> {
        let has_lines = |&index: &usize| !self.files[index].lines.is_empty();
        let spelled = self.indices.get(&files::normalize(path)).copied();
        spelled.filter(has_lines).or_else(|| {
            let real = path.canonicalize().ok();
            (0..self.files.len()).filter(has_lines).find(|&index| {
                let known = &self.files[index].path;
                known.file_name() == path.file_name()
                    && (real.is_none() || known.canonicalize().ok() == real)
            })
        })
    }

    pub fn name_place(&self, (file, line): Place) -> String {
        format!("{}:{line}", self.files[file].name)
    }

    pub fn set_method(&mut self, file: usize, method: Method) {
        self.files[file].method = method;
    }

    /// How the lines were measured, in a few sentences.
    pub fn explanation(&self) -> String {
        let own = self.method.explanation();
        match self
            .files()
            .iter()
            .filter(|(_, file)| file.method != self.method)
            .count()
        {
            0 => own.to_owned(),
            count => format!(
                "{own} Breakpoints measured {} without such counters; where that code is optimized, some \
                 lines are missing or merged.",
                plural(count, "file")
            ),
        }
    }

    pub fn add_line(&mut self, (file, line): Place) {
        self.files[file].lines.entry(line).or_default();
    }

    pub fn add_function(&mut self, (file, first_line): Place, mut function: SourceFunction) {
        let lines = std::mem::take(&mut function.lines);
        if !lines.is_empty() {
            self.files[file]
                .functions
                .entry(first_line)
                .or_insert(function)
                .lines
                .extend(lines);
        }
    }

    /// Adds to the counts of the line's decision `number`, since one file may have been loaded by two paths.
    pub fn add_branches(&mut self, (file, line): Place, number: usize, counts: &[u32]) {
        let sums = self.files[file].branches.entry((line, number)).or_default();
        sums.resize(counts.len().max(sums.len()), 0);
        for (sum, count) in sums.iter_mut().zip(counts) {
            *sum += count;
        }
    }

    /// Marks lines as reached at start-up, whatever reached them so far.
    pub fn add_startup(&mut self, places: impl IntoIterator<Item = Place>) {
        for (file, line) in places {
            let reach = self.files[file].lines.entry(line).or_default();
            let inputs = reach.map_or(0, |reach| reach.inputs);
            *reach = Some(LineHit {
                phase: Phase::Startup,
                example: None,
                inputs,
            });
        }
    }

    /// A line's example is the first input to reach it, so add seeds first, and small inputs first.
    pub fn add_input(&mut self, input: MeasuredInput, mut places: Vec<Place>) {
        places.sort_unstable();
        places.dedup();
        let first = LineHit {
            phase: input.phase,
            example: Some(self.inputs.len()),
            inputs: 0,
        };
        for (file, line) in places {
            self.files[file]
                .lines
                .entry(line)
                .or_default()
                .get_or_insert(first)
                .inputs += 1;
        }
        self.inputs.push(input);
    }

    pub fn is_reached(&self, (file, line): Place) -> bool {
        self.files[file].is_reached(line)
    }

    /// Whether the line is executable, and nothing has reached it.
    pub fn is_missed(&self, (file, line): Place) -> bool {
        self.files[file]
            .lines
            .get(&line)
            .is_some_and(Option::is_none)
    }

    /// The first input that reached the line.
    pub fn example(&self, (file, line): Place) -> Option<usize> {
        self.files[file].lines.get(&line)?.as_ref()?.example
    }

    /// The files that have executable lines, by name, each with its index.
    pub fn files(&self) -> Vec<(usize, &File)> {
        let mut files: Vec<_> = self
            .files
            .iter()
            .enumerate()
            .filter(|(_, file)| !file.lines.is_empty())
            .collect();
        files.sort_by_key(|(_, file)| &file.name);
        files
    }

    pub fn tally(&self) -> LineTotals {
        LineTotals::of(self.files.iter().flat_map(|file| file.lines.values()))
    }

    pub fn failures(&self) -> Vec<&MeasuredInput> {
        self.inputs
            .iter()
            .filter(|input| input.failure.is_some())
            .collect()
    }

    pub fn largest_unreached(&self, count: usize) -> Vec<Unreached> {
        let mut found = Vec::new();
        for (index, file) in self.files() {
            let unreached = file
                .functions
                .iter()
                .filter(|(_, function)| !file.has_entered(function));
            found.extend(unreached.map(|(&line, function)| (index, line, function)));
        }
        found.sort_by_key(|(_, _, function)| std::cmp::Reverse(function.lines.len()));
        let describe = |(file_index, line, function): (usize, u32, &SourceFunction)| Unreached {
            function: self.files[file_index].name_of(function, line),
            file_index,
            file: self.files[file_index].name.clone(),
            line,
            lines: function.lines.len(),
        };
        found.into_iter().take(count).map(describe).collect()
    }
}

impl File {
    pub fn source(&self) -> Option<String> {
        let path = Some(&self.path).filter(|path| path.is_file())?;
        Some(String::from_utf8_lossy(&files::read_limited(path, LARGEST_SOURCE).ok()?).into_owned())
    }

    /// The name of the innermost function around a line.
    pub fn function_at(&self, line: u32) -> String {
        let earlier = || self.functions.range(..=line).rev();
        let around =
            earlier().find(|(_, function)| function.lines.last().is_some_and(|&last| line <= last));
        match around.or_else(|| {
            earlier()
                .next()
                .filter(|_| self.method != Method::Statements)
        }) {
            Some((&first_line, function)) => self.name_of(function, first_line),
            None if self.method == Method::Statements => "<module>".to_owned(),
            None => "?".to_owned(),
        }
    }

    /// The demangler gives up on some of the newest C++; the function's first line then stands in.
    fn name_of(&self, function: &SourceFunction, line: u32) -> String {
        let name = qualified_name(&function.symbol);
        let source = name
            .starts_with("_Z")
            .then(|| self.source())
            .flatten()
            .unwrap_or_default();
        let first_line = source.lines().nth(line.saturating_sub(1) as usize);
        first_line
            .map_or(&*name, str::trim)
            .chars()
            .take(LONGEST_NAME)
            .collect()
    }

    pub fn tally(&self) -> LineTotals {
        LineTotals::of(self.lines.values())
    }

    fn is_reached(&self, line: u32) -> bool {
        self.lines.get(&line).is_some_and(Option::is_some)
    }

    pub fn has_entered(&self, function: &SourceFunction) -> bool {
        function.lines.iter().any(|&line| self.is_reached(line))
    }
}

impl LineTotals {
    fn of<'a>(lines: impl Iterator<Item = &'a Option<LineHit>>) -> Self {
        let mut tally = Self::default();
        for reach in lines {
            tally.total += 1;
            match reach.map(|reach| reach.phase) {
                Some(Phase::Startup) => tally.startup += 1,
                Some(Phase::Seeds) => tally.seeds += 1,
                Some(Phase::Fuzzing) => tally.fuzzing += 1,
                None => continue,
            }
            tally.covered += 1;
        }
        tally
    }

    /// Rounded down, so that 100.0% means every line.
    pub fn percent(&self) -> String {
        format!(
            "{:.1}%",
            (1000 * self.covered / self.total.max(1)) as f64 / 10.0
        )
    }
}
