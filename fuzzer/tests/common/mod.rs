//! Runs the real binary in a scratch folder.
#![allow(dead_code, reason = "each test file uses a part")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const CGFUZZ: &str = env!("CARGO_BIN_EXE_cgfuzz");
/// For waits that end at once unless something is broken, also on a busy machine.
pub const PATIENCE: Duration = Duration::from_mins(2);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A harness whose body is `body`, with `data`, `size`, a volatile `sink` and a null `nowhere`.
pub fn harness(body: &str) -> String {
    let headers = [
        "assert", "signal", "stdint", "stdio", "stdlib", "string", "unistd",
    ];
    let includes = headers
        .map(|name| format!("#include <{name}.h>\n"))
        .concat();
    format!(
        "{includes}static volatile int sink;\nstatic int *volatile nowhere;\n\
         int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {{\n{body}\nreturn 0;\n}}\n"
    )
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A user's working directory, with a temporary folder of its own. It compiles with gcc unless told otherwise.
pub struct Project {
    root: tempfile::TempDir,
    compiler: &'static str,
}

impl Project {
    pub fn new() -> Self {
        Self::with_compiler("gcc")
    }

    pub fn with_compiler(compiler: &'static str) -> Self {
        let root = tempfile::tempdir().unwrap();
        ["work", "tmp"]
            .iter()
            .for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
        Self { root, compiler }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    /// The `TMPDIR` of its commands.
    pub fn temporary(&self) -> PathBuf {
        self.root.path().join("tmp")
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// The names in a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// Copies a file of `native_targets` here, under its own name.
    pub fn copy_example(&self, name: &str) {
        let source = repository().join("native_targets").join(name);
        fs::copy(
            &source,
            self.path(source.file_name().unwrap().to_str().unwrap()),
        )
        .unwrap();
    }

    /// Any program, set up to run here.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .stdin(Stdio::null())
            .env("CC", self.compiler)
            .env_remove("CXX");
        command
            .env("TMPDIR", self.temporary())
            .env("CGFUZZ_CACHE", self.root.path().join("cache"));
        command
    }

    /// `line` is split at spaces. A run that names no seed for its random choices gets a fixed one.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(CGFUZZ);
        let mut words: Vec<_> = line.split_whitespace().collect();
        if words.first() == Some(&"run") && !line.contains("--rng-seed") {
            words.insert(1, "--rng-seed=1");
        }
        command.args(words);
        command
    }

    pub fn cgfuzz(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    /// Starts cgfuzz with its output piped.
    pub fn spawn(&self, line: &str) -> Child {
        self.command(line)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// The processes and scratch folders that its commands have left.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        let list = |folder: &Path| {
            fs::read_dir(folder)
                .unwrap()
                .flatten()
                .map(|entry| entry.path())
        };
        let mark = format!("TMPDIR={}", self.temporary().display());
        let is_ours = |process: &PathBuf| {
            fs::read(process.join("environ"))
                .is_ok_and(|variables| String::from_utf8_lossy(&variables).contains(&mark))
        };
        list(Path::new("/proc"))
            .filter(is_ours)
            .chain(list(&self.temporary()))
            .collect()
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        assert_eq!(self.leftovers(), Vec::<PathBuf>::new());
    }

    /// Runs plain gcc. `line` is split at spaces.
    #[track_caller]
    pub fn gcc(&self, line: &str) {
        Ran::of(self.program("gcc").args(line.split(' '))).expect(0);
    }

    /// Writes `NAME.c` and builds it as `NAME`.
    pub fn build(&self, name: &str, source: &str, options: &str) {
        self.write(&format!("{name}.c"), source);
        self.cgfuzz(&format!("build {name}.c -o {name} {options}"))
            .expect(0);
    }
}

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).expect("output is UTF-8");
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(
            self.status,
            Some(status),
            "stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Checks that stderr has `words`.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.stderr.contains(words),
            "no {words:?} in:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }

    #[track_caller]
    pub fn findings(&self) -> Vec<Value> {
        self.json()["findings"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn only_finding(&self) -> Value {
        let mut findings = self.findings();
        assert_eq!(findings.len(), 1, "{}\n{}", self.stdout, self.stderr);
        findings.remove(0)
    }

    /// Each finding as `class in function`, sorted.
    #[track_caller]
    pub fn bugs(&self) -> Vec<String> {
        let describe = |finding: &Value| {
            format!("{} in {}", finding["class"], finding["function"]).replace('"', "")
        };
        let mut bugs: Vec<_> = self.findings().iter().map(describe).collect();
        bugs.sort();
        bugs
    }

    /// One text field of every finding, sorted.
    #[track_caller]
    pub fn each(&self, field: &str) -> Vec<String> {
        let text = |finding: &Value| finding[field].as_str().unwrap_or("null").to_owned();
        let mut values: Vec<_> = self.findings().iter().map(text).collect();
        values.sort();
        values
    }
}
