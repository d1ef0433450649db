//! `cgfuzz ci --base` and `cgfuzz bisect`. Bugs are shown by seeds, so that a busy machine changes no result.

mod common;

use std::fs;

use common::{Project, Ran, harness, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

const JOB: &str = "ci --time 10m --json";
const PULL_REQUEST: &str = "ci --time 10m --json --base main";
const DEFAULTS: &str = "[defaults]\niterations = 0\nrng-seed = 1\ntimeout = 20\nsanitize = \"none\"\n\
                        seed = [\"hello\", \"OLD\", \"NEW\"]\n";
const TARGET: &str = "[targets.parser]\ntarget = \"parser.c\"\n";
const CLEAN: &str = "if (size > 0 && data[0] == 'h') sink = 1;\n";
const OLD: &str = "if (size > 0 && data[0] == 'O')\n  nowhere[1] = 1;\n";
const NEW: &str = "if (size > 0 && data[0] == 'N')\n  nowhere[2] = 2;\n";

fn git(project: &Project, line: &str) -> String {
    let mut git = project.program("git");
    for setting in [
        "user.name=A",
        "user.email=a@example.org",
        "protocol.file.allow=always",
    ] {
        git.args(["-c", setting]);
    }
    git.env("GIT_CONFIG_GLOBAL", "/dev/null");
    let ran = Ran::of(git.args(line.split_whitespace())).expect(0);
    ran.stdout.trim().to_owned()
}

fn commit(project: &Project, subject: &str) -> String {
    git(project, "add --all");
    git(
        project,
        &format!("commit --quiet --allow-empty -m {subject}"),
    );
    git(project, "rev-parse HEAD")
}

fn commit_parser(project: &Project, parts: &[&str], subject: &str) -> String {
    project.write("parser.c", harness(&parts.concat()));
    commit(project, subject)
}

fn repository() -> Project {
    let project = Project::new();
    git(&project, "init --quiet --initial-branch main");
    project.write("cgfuzz.toml", [DEFAULTS, TARGET].concat());
    project
}

/// `main` has the old bug, and a branch from it is checked out.
fn pull_request() -> Project {
    let project = repository();
    commit_parser(&project, &[CLEAN, OLD], "old");
    git(&project, "checkout --quiet -b change");
    project
}

/// The text of the line of each finding that the list names.
fn lines_of(project: &Project, ran: &Ran, ids: &Value) -> Vec<String> {
    let findings = ran.findings();
    let line = |id: &Value| {
        let finding = findings
            .iter()
            .find(|finding| finding["id"] == *id)
            .unwrap();
        let text = project.text(finding["file"].as_str().unwrap());
        let number = usize::try_from(finding["line"].as_u64().unwrap()).unwrap();
        text.lines().nth(number - 1).unwrap().trim().to_owned()
    };
    ids.as_array().unwrap().iter().map(line).collect()
}

fn failing(project: &Project, ran: &Ran) -> Vec<String> {
    lines_of(project, ran, &ran.json()["failing"])
}

fn only_id(project: &Project) -> String {
    let ran = project.cgfuzz(&format!("{JOB} --no-bisect")).expect(1);
    ran.json()["failing"][0].as_str().unwrap().to_owned()
}

fn bisect(project: &Project, id: &str, good: &str) -> Ran {
    project.cgfuzz(&format!("bisect {id} --good {good} --json"))
}

#[test]
fn without_a_repository_nothing_is_excused_not_even_a_known_finding() {
    let project = Project::new();
    project.write("cgfuzz.toml", [DEFAULTS, TARGET].concat());
    project.write("parser.c", harness(&[CLEAN, OLD].concat()));
    let id = only_id(&project);
    let ran = project.cgfuzz(PULL_REQUEST).expect(1);
    assert_eq!(ran.json()["failing"], json!([id]));
    ran.says("no finding is excused");
    assert!(
        project
            .text("cgfuzz-reports/summary.md")
            .contains("the base is missing")
    );
    bisect(&project, &id, "main").expect(2).says("git");
}

#[test]
#[ignore = "needs git"]
fn a_pull_request_is_red_for_its_own_bug_alone_each_time() {
    let project = pull_request();
    commit_parser(&project, &[CLEAN, NEW, "\n\n", OLD], "new");
    for has_run_without_base in [false, false, true] {
        if has_run_without_base {
            project.cgfuzz(JOB).expect(1);
        }
        let ran = project.cgfuzz(PULL_REQUEST).expect(1);
        assert_eq!(failing(&project, &ran), ["nowhere[2] = 2;"]);
        let excused = lines_of(&project, &ran, &ran.json()["base"]["excused"]);
        assert_eq!(excused, ["nowhere[1] = 1;"]);
    }
    assert!(
        project
            .text("cgfuzz-reports/summary.md")
            .contains("known, also on the base")
    );
    let sarif = project.text("cgfuzz-reports/findings.sarif");
    assert_eq!(sarif.matches("\"baselineState\": \"new\"").count(), 1);
    assert_eq!(git(&project, "status --porcelain"), "");
    project.assert_nothing_is_left();
}

#[test]
#[ignore = "needs git"]
fn a_pull_request_that_only_edits_an_old_bug_is_green_and_lists_what_no_input_reached() {
    let project = pull_request();
    let unreached = "if (size == 77) {\n  puts(\"long\");\n}\n";
    let edited = OLD.replace("= 1;", "= 1 + sink;");
    // The change is not committed.
    project.write("parser.c", harness(&[unreached, CLEAN, &edited].concat()));
    let ran = project.cgfuzz(PULL_REQUEST).expect(0);
    assert_eq!(ran.only_finding()["status"], "new");
    let lines = &ran.json()["base"]["changed_lines"];
    assert_eq!(
        lines["unreached"],
        json!([{"file": "parser.c", "line": 12}])
    );
    assert_eq!(lines["covered"], 2);
    assert!(
        project
            .text("cgfuzz-reports/summary.md")
            .contains("parser.c:12")
    );
    // The old bug is left for the nightly job to report.
    project.cgfuzz(JOB).expect(1);
}

#[test]
#[ignore = "needs git"]
fn a_new_bug_is_not_excused_by_an_old_one_with_the_same_text_or_the_same_input() {
    let twin = NEW.replace("[2] = 2", "[1] = 1");
    let in_front = NEW.replace("'N'", "'O'");
    for new in [twin, in_front] {
        let project = pull_request();
        project.cgfuzz(JOB).expect(1);
        commit_parser(&project, &[&new, CLEAN, OLD], "new");
        let ran = project.cgfuzz(PULL_REQUEST).expect(1);
        let findings = ran.findings();
        let own = findings
            .iter()
            .find(|finding| finding["line"] == 12)
            .unwrap();
        assert_eq!(ran.json()["failing"], json!([own["id"]]));
    }
}

#[test]
#[ignore = "needs git"]
fn a_pull_request_closes_only_its_own_findings_and_prunes_nothing() {
    let project = pull_request();
    project.cgfuzz(JOB).expect(1);
    commit_parser(&project, &[CLEAN, NEW, OLD], "new");
    project.cgfuzz(PULL_REQUEST).expect(1);
    let corpus = project.list("cgfuzz-state/corpus/parser");
    commit_parser(&project, &[CLEAN], "fix");
    let ran = project.cgfuzz(PULL_REQUEST).expect(0);
    assert_eq!(ran.each("status"), ["fixed", "known"]);
    let after = project.list("cgfuzz-state/corpus/parser");
    assert!(corpus.iter().all(|name| after.contains(name)));
    git(&project, "checkout --quiet main");
    project.cgfuzz(JOB).expect(0);
}

#[test]
#[ignore = "needs git"]
fn a_pull_request_reads_the_common_corpus_and_sends_nothing() {
    let project = pull_request();
    let remote = tempfile::tempdir().unwrap();
    let sync = format!("--sync file://{}", remote.path().display());
    project.cgfuzz(&format!("{JOB} {sync}")).expect(1);
    let mut corpus = project.list("cgfuzz-state/corpus/parser");
    corpus.retain(|name| !name.starts_with('.'));
    let listing = || Ran::of(project.program("ls").arg("-R").arg(remote.path())).stdout;
    let before = listing();
    fs::remove_dir_all(project.path("cgfuzz-state")).unwrap();
    commit_parser(&project, &[CLEAN, NEW, OLD], "new");
    let ran = project.cgfuzz(&format!("{PULL_REQUEST} {sync}")).expect(1);
    ran.says(&format!("3 seeds and {} input", corpus.len()));
    assert_eq!(listing(), before);
}

#[test]
#[ignore = "needs git"]
fn a_base_that_does_not_build_or_is_not_in_a_shallow_clone_excuses_nothing() {
    let project = pull_request();
    git(&project, "checkout --quiet main");
    commit_parser(&project, &[CLEAN, OLD, "broken"], "broken");
    git(&project, "checkout --quiet -B change");
    commit_parser(&project, &[CLEAN, OLD], "mended");
    let ran = project.cgfuzz(PULL_REQUEST).expect(1);
    assert!(
        ran.json()["base"]["problem"]
            .as_str()
            .unwrap()
            .contains("cannot be built")
    );

    let clone = Project::new();
    let url = format!("file://{}", project.path("").display());
    git(&clone, &format!("clone --quiet --depth 1 {url} ."));
    clone
        .cgfuzz(PULL_REQUEST)
        .expect(1)
        .says("this clone is shallow");
    // With the base alone, and none of the commits between, it can be compared.
    git(&project, "branch --force main main~1");
    git(
        &clone,
        "fetch --quiet --depth 1 origin main:refs/remotes/origin/main",
    );
    clone.cgfuzz(PULL_REQUEST).expect(0);
}

#[test]
#[ignore = "needs git"]
fn a_branch_is_not_blamed_for_what_main_has_fixed_or_added_since() {
    let project = pull_request();
    project.write("README", "words");
    commit(&project, "words");
    git(&project, "checkout --quiet main");
    commit_parser(&project, &[CLEAN, NEW], "other");
    git(&project, "checkout --quiet --detach change");
    project.cgfuzz(PULL_REQUEST).expect(0);
    // This is the commit that a CI service makes for a pull request.
    git(&project, "merge --quiet --no-edit main");
    let ran = project.cgfuzz(PULL_REQUEST).expect(0);
    assert_eq!(
        lines_of(&project, &ran, &ran.json()["base"]["excused"]),
        ["nowhere[2] = 2;"]
    );
}

const LIBRARY: &str = "static int *volatile null;\nvoid parse(int letter) {\n  if (letter == 'O')\n    *null = 1;\n}\n";
const CALL: &str = "void parse(int);\nif (size) parse(data[0]);\n";

#[test]
#[ignore = "needs git"]
fn a_harness_that_the_base_lacks_shows_its_librarys_old_bug_and_answers_for_its_own() {
    let project = repository();
    fs::remove_file(project.path("cgfuzz.toml")).unwrap();
    project.write("lib.c", LIBRARY.replace("'O'", "'-'"));
    let good = commit(&project, "library");
    project.write("lib.c", LIBRARY);
    let culprit = commit(&project, "bug");
    git(&project, "checkout --quiet -b change");
    let target = "[targets.parser]\ntarget = \"fuzz/parser.c\"\ncflags = \"lib.c\"\n";
    project.write("cgfuzz.toml", [DEFAULTS, target].concat());
    project.write("fuzz/parser.c", harness(&[CLEAN, CALL, NEW].concat()));
    let added = commit(&project, "harness");
    let ran = project.cgfuzz(PULL_REQUEST).expect(1);
    assert_eq!(failing(&project, &ran), ["nowhere[2] = 2;"]);
    let job = ran.json();
    for (id, first) in [
        (&job["base"]["excused"][0], culprit),
        (&job["failing"][0], added),
    ] {
        let answer = bisect(&project, id.as_str().unwrap(), &good).expect(0);
        assert_eq!(answer.json()["commit"], first);
    }
}

#[test]
#[ignore = "needs git"]
fn a_submodule_is_built_as_the_base_has_it() {
    let library = repository();
    library.write("lib.c", LIBRARY);
    commit(&library, "old");
    let project = repository();
    git(
        &project,
        &format!("submodule --quiet add {} lib", library.path("").display()),
    );
    project.write(
        "cgfuzz.toml",
        [DEFAULTS, TARGET, "cflags = \"lib/lib.c\"\n"].concat(),
    );
    commit_parser(&project, &[CLEAN, CALL], "old");
    git(&project, "checkout --quiet -b change");
    let added = "  if (letter == 'N')\n    null[2] = 2;\n}";
    project.write("lib/lib.c", LIBRARY.replace('}', added));
    git(&project, "-C lib commit --quiet --all -m new");
    commit(&project, "update");
    let ran = project.cgfuzz(PULL_REQUEST).expect(1);
    assert_eq!(failing(&project, &ran), ["null[2] = 2;"]);
    assert_eq!(ran.json()["base"]["changed_lines"]["covered"], 2);
}

#[test]
#[ignore = "needs git"]
fn a_base_whose_build_takes_in_todays_code_excuses_nothing() {
    let project = repository();
    project.write("lib.c", LIBRARY.replace("'O'", "'-'"));
    let include = format!("#include \"{}\"\n", project.path("lib.c").display());
    project.write("parser.c", include + &harness(&[CLEAN, CALL].concat()));
    commit(&project, "clean");
    project.write("lib.c", LIBRARY);
    project
        .cgfuzz(PULL_REQUEST)
        .expect(1)
        .says("of this checkout, and not its own");
}

#[test]
#[ignore = "needs git"]
fn a_python_target_is_compared_and_bisected() {
    let project = repository();
    let defaults = DEFAULTS.replace("sanitize = \"none\"\n", "");
    project.write("cgfuzz.toml", defaults + &TARGET.replace(".c", ".py"));
    project.write(".gitignore", "__pycache__\n");
    project.write(
        "parser.py",
        "import lib\n\ndef fuzz(data):\n    lib.parse(data)\n",
    );
    let old = "def parse(data):\n    if data[:1] == b'O':\n        return data[9]\n";
    project.write("lib.py", old);
    commit(&project, "old");
    git(&project, "checkout --quiet -b change");
    let new = "    if data[:1] == b'N':\n        return data[8]\n    if len(data) == 77:\n        return 1\n";
    project.write("lib.py", [old, new].concat());
    let culprit = commit(&project, "new");
    commit(&project, "later");
    let ran = project.cgfuzz(PULL_REQUEST).expect(1);
    assert_eq!(failing(&project, &ran), ["return data[8]"]);
    let job = ran.json();
    let unreached = &job["base"]["changed_lines"]["unreached"];
    assert_eq!(*unreached, json!([{"file": "lib.py", "line": 7}]));
    let answer = bisect(&project, job["failing"][0].as_str().unwrap(), "main").expect(0);
    assert_eq!(answer.json()["commit"], culprit);
}

#[test]
#[ignore = "needs git"]
fn a_flaky_bug_of_the_base_is_excused() {
    let project = repository();
    // It fails in one run of four, wherever it was built.
    let counter = project.temporary().with_file_name("count");
    let flaky = format!(
        "if (size > 0 && data[0] == 'O') {{\nFILE *count = fopen(\"{}\", \"a\");\nfputc(0, count);\n\
         long runs = ftell(count);\nfclose(count);\nif (runs % 4 == 1)\n  nowhere[1] = 1;\n}}\n",
        counter.display()
    );
    commit_parser(&project, &[CLEAN, &flaky], "old");
    project.write("parser.c", harness(&["\n", CLEAN, &flaky].concat()));
    let ran = project.cgfuzz(PULL_REQUEST).expect(0);
    assert_eq!(ran.only_finding()["reproducibility"], "flaky");
}

#[test]
#[ignore = "needs git"]
fn in_64_commits_some_of_which_do_not_build_the_first_is_found_in_10_builds() {
    let project = repository();
    let log = project.temporary().with_file_name("builds");
    let build = format!("build = \"echo >> {}\"\n", log.display());
    project.write("cgfuzz.toml", [DEFAULTS, TARGET, &build].concat());
    let commits: Vec<_> = (0..=64)
        .map(|number| {
            let bug = match number {
                ..41 => String::new(),
                41..50 => NEW.to_owned(),
                _ => NEW.replace("= 2;", "= 2 + sink;"),
            };
            let is_broken = [16, 31, 32, 33, 47, 48].contains(&number);
            let padding = "\n".repeat(number) + if is_broken { "broken" } else { "" };
            commit_parser(
                &project,
                &[CLEAN, &padding, &bug],
                &format!("step-{number}"),
            )
        })
        .collect();
    let id = only_id(&project);
    project.write("parser.c", "work in progress");
    project.write("staged", "too");
    git(&project, "add staged");
    let state = || {
        let commands = [
            "status --porcelain --branch",
            "worktree list",
            "reflog",
            "diff HEAD",
        ];
        commands.map(|command| git(&project, command))
    };
    let before = state();
    fs::write(&log, "").unwrap();
    let answer = bisect(&project, &id[..6], &commits[0]).expect(0).json();
    assert_eq!(answer["commit"], commits[41]);
    let builds = fs::read(&log).unwrap().len();
    assert!(builds <= 10 && answer["builds"] == builds, "{answer}");
    assert!(answer["tried"].to_string().contains("skipped"), "{answer}");
    assert_eq!(state(), before);
    assert_eq!(project.list("../cache/builds").len(), 1);
    project.assert_nothing_is_left();
}

#[test]
#[ignore = "needs git"]
fn bisect_enters_a_merged_branch_and_looks_behind_another_bug() {
    let project = repository();
    let good = commit_parser(&project, &[CLEAN], "good");
    git(&project, "checkout --quiet -b side");
    commit_parser(&project, &[CLEAN, "\n"], "harmless");
    let culprit = commit_parser(&project, &[CLEAN, NEW], "bug");
    let in_front = OLD.replace("'O'", "'N'");
    commit_parser(&project, &[CLEAN, &in_front, NEW], "hidden");
    commit_parser(&project, &[CLEAN, &in_front, "\n", NEW], "hidden");
    commit_parser(&project, &[CLEAN, NEW], "visible");
    git(&project, "checkout --quiet main");
    project.write("other.c", "");
    commit(&project, "other");
    git(&project, "merge --quiet --no-edit side");
    let id = only_id(&project);
    assert_eq!(
        bisect(&project, &id, &good).expect(0).json()["commit"],
        culprit
    );
}

#[test]
#[ignore = "needs git"]
fn bisect_names_no_commit_that_it_cannot_be_sure_of() {
    let project = repository();
    let good = commit_parser(&project, &[CLEAN], "good");
    let broken = commit_parser(&project, &[CLEAN, "broken"], "broken");
    let bad = commit_parser(&project, &[CLEAN, NEW], "bad");
    commit_parser(&project, &[CLEAN, "\n", NEW], "later");
    // Without a configuration, the recorded command is used.
    fs::remove_file(project.path("cgfuzz.toml")).unwrap();
    let run = "run --target parser.c --sanitize none --seed NEW --iterations 0 --json";
    let finding = project.cgfuzz(run).expect(1).only_finding();
    let id = finding["id"].as_str().unwrap();
    let answer = bisect(&project, id, &good).expect(2).json();
    assert_eq!(answer["commit"], Value::Null);
    assert_eq!(answer["candidates"], json!([broken, bad]));
    bisect(&project, id, &bad)
        .expect(2)
        .says("give an older --good");
    bisect(&project, id, "HEAD")
        .expect(2)
        .says("name an older one");
    bisect(&project, id, "nothing")
        .expect(2)
        .says("is no commit");
    let line = format!("bisect {id} --good {good} --bad {broken}");
    project.cgfuzz(&line).expect(2).says("cannot be built");
}

#[test]
#[ignore = "needs git"]
fn a_program_that_the_user_built_is_bisected_with_its_build_command() {
    let project = repository();
    project.write(".gitignore", "tool\n");
    project.write(
        "make.sh",
        format!("{} build parser.c -o tool --sanitize none", common::CGFUZZ),
    );
    fs::remove_file(project.path("cgfuzz.toml")).unwrap();
    let good = commit_parser(&project, &[CLEAN], "good");
    let culprit = commit_parser(&project, &[CLEAN, NEW], "bug");
    Ran::of(project.program("sh").arg("make.sh")).expect(0);
    let run = "run --target ./tool --seed NEW --iterations 0 --json";
    let finding = project.cgfuzz(run).expect(1).only_finding();
    let line = format!("bisect {} --good {good}", finding["id"].as_str().unwrap());
    project.cgfuzz(&line).expect(2).says("give --build");
    let ran = Ran::of(project.command(&line).args(["--build", "sh make.sh"])).expect(0);
    assert!(
        ran.stdout.contains(&format!("{culprit} bug")),
        "{}",
        ran.stdout
    );
}

#[test]
#[ignore = "needs git"]
fn an_interrupt_leaves_no_worktree_and_no_build() {
    let project = repository();
    let started = project.temporary().with_file_name("started");
    let script = format!("touch {}; sleep 600", started.display());
    project.write(
        "cgfuzz.toml",
        [DEFAULTS, TARGET, "build = \"sh build.sh\"\n"].concat(),
    );
    project.write("build.sh", script);
    let good = commit_parser(&project, &[CLEAN], "good");
    project.write("build.sh", "");
    commit_parser(&project, &[CLEAN, NEW], "bug");
    let id = only_id(&project);
    let child = project.spawn(&format!("bisect {id} --good {good}"));
    wait_until("the slow build starts", || started.exists());
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    Ran::from(child.wait_with_output().unwrap())
        .expect(2)
        .says("interrupted");
    wait_until("nothing is left", || project.leftovers().is_empty());
}

#[test]
#[ignore = "needs git"]
fn the_nightly_job_names_the_commit_in_every_report_and_again_after_a_regression() {
    let project = repository();
    commit_parser(&project, &[CLEAN], "good");
    project.cgfuzz(JOB).expect(0);
    for status in ["new", "regressed"] {
        commit_parser(&project, &[CLEAN, "\n"], "harmless");
        let culprit = commit_parser(&project, &[CLEAN, NEW], "<b>bug");
        commit_parser(&project, &[CLEAN, "\n", NEW], "later");
        let finding = project.cgfuzz(JOB).expect(1).only_finding();
        assert_eq!(finding["status"], status);
        assert_eq!(
            finding["introduced_by"],
            json!({"commit": culprit, "subject": "<b>bug"})
        );
        for name in ["findings.sarif", "junit.xml", "summary.md", "index.html"] {
            let text = project.text(&format!("cgfuzz-reports/{name}"));
            assert!(text.contains(&culprit), "{name}");
            assert!(
                name.ends_with("sarif") || !text.contains("<b>bug"),
                "{name}"
            );
        }
        assert!(project.cgfuzz("report").stdout.contains(&culprit[..12]));
        commit_parser(&project, &[CLEAN], "fix");
        project.cgfuzz(JOB).expect(0);
    }
}

#[test]
#[ignore = "needs git"]
fn a_bug_that_took_two_nights_to_find_is_not_blamed_on_the_last_day() {
    let project = repository();
    project.write(
        "cgfuzz.toml",
        [DEFAULTS, TARGET].concat().replace("NEW", "hi"),
    );
    commit_parser(&project, &[CLEAN], "good");
    project.cgfuzz(JOB).expect(0);
    let culprit = commit_parser(&project, &[CLEAN, NEW], "bug");
    project.cgfuzz(JOB).expect(0);
    project.write("cgfuzz.toml", [DEFAULTS, TARGET].concat());
    commit(&project, "seed");
    let finding = project.cgfuzz(JOB).expect(1).only_finding();
    assert_eq!(finding["introduced_by"]["commit"], culprit);
}

/// The commands of the tutorial's code blocks, each with the lines of output that it shows.
fn tutorial_steps() -> Vec<(String, Vec<String>)> {
    let page = fs::read_to_string(common::repository().join("docs/tutorial.md")).unwrap();
    let mut steps: Vec<(String, Vec<String>)> = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        let (kind, text) = block.split_once('\n').unwrap();
        if kind == "sh" {
            steps.push((text.to_owned(), Vec::new()));
        }
        for line in text.lines().filter(|_| kind == "console") {
            match line.strip_prefix("$ ") {
                Some(command) => steps.push((command.to_owned(), Vec::new())),
                None => steps.last_mut().unwrap().1.push(line.to_owned()),
            }
        }
    }
    steps
}

#[test]
#[ignore = "needs git and libstb-dev"]
fn the_tutorials_commands_print_what_it_shows() {
    let project = Project::new();
    let programs = std::path::Path::new(common::CGFUZZ).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let mut folder = String::new();
    for (command, shown) in tutorial_steps() {
        // A search ends after so many inputs instead, so that a busy machine changes no result.
        let command = command.replace("--time 30", "--time 10m --workers 1");
        let limit = "; echo 'iterations = 100000\nrng-seed = 1' >> cgfuzz.toml";
        let limit = if command == "cgfuzz init" { limit } else { "" };
        let mut shell = project.program("sh");
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "A");
            shell.env(format!("GIT_{role}_EMAIL"), "a@example.org");
        }
        shell.env("PATH", &path).current_dir(project.path(&folder));
        let is_red = shown.iter().any(|line| line.contains("failed the gate"));
        let ran = Ran::of(shell.arg("-ec").arg(format!("{command}{limit}"))).expect(is_red.into());
        for line in shown {
            let parts: Vec<_> = line.split("...").map(regex::escape).collect();
            let pattern = regex::Regex::new(&format!("(?m)^{}$", parts.join(".*"))).unwrap();
            assert!(
                pattern.is_match(&ran.stdout),
                "no {line:?} in:\n{}",
                ran.stdout
            );
        }
        if let Some((_, entered)) = command.split_once("&& cd ") {
            entered.trim().clone_into(&mut folder);
        }
    }
    assert_eq!(git(&project, "-C stb status --porcelain"), "");
}

#[test]
#[ignore = "needs git"]
fn a_program_outside_the_checkout_is_not_taken_for_the_bases() {
    let project = pull_request();
    commit_parser(&project, &[CLEAN, NEW], "new");
    project
        .cgfuzz("build parser.c -o ../parser --sanitize none")
        .expect(0);
    let program = project.temporary().with_file_name("parser");
    let target = TARGET.replace("parser.c", program.to_str().unwrap());
    project.write(
        "cgfuzz.toml",
        DEFAULTS.replace("sanitize = \"none\"\n", "") + &target,
    );
    commit(&project, "outside");
    let ran = project.cgfuzz("ci --time 10m --base HEAD").expect(1);
    ran.says("lies outside the checkout");
}

#[test]
#[ignore = "needs git and cmake"]
fn a_project_is_built_with_its_own_build_system_at_each_commit() {
    let project = repository();
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10)\nproject(p C)\nadd_library(p lib.c)\n",
    );
    project.write(
        "cgfuzz.toml",
        [DEFAULTS, TARGET, "project = \".\"\n"].concat(),
    );
    project.write("lib.c", LIBRARY);
    commit_parser(&project, &[CLEAN, CALL], "old");
    git(&project, "checkout --quiet -b change");
    let added = "  if (letter == 'N')\n    null[2] = 2;\n}";
    project.write(
        "lib.c",
        LIBRARY
            .replace("*null = 1", "*null = 11")
            .replace('}', added),
    );
    commit(&project, "new");
    let ran = project.cgfuzz(PULL_REQUEST).expect(1);
    assert_eq!(failing(&project, &ran), ["null[2] = 2;"]);
    assert_eq!(ran.json()["base"]["changed_lines"]["covered"], 3);
    assert_eq!(project.list("../cache/projects").len(), 1);
}

#[test]
#[ignore = "needs git and the crate libfuzzer-sys"]
fn a_rust_target_is_compared_also_in_a_shared_target_folder() {
    let project = repository();
    project.write(
        "cgfuzz.toml",
        [DEFAULTS, &TARGET.replace("parser.c", "src/main.rs")].concat(),
    );
    project.write(
        "Cargo.toml",
        "[package]\nname = 'p'\nversion = '0.1.0'\nedition = '2021'\n[dependencies]\nlibfuzzer-sys = '0.4'\n",
    );
    let harness = "#![no_main]\nmod parser;\nlibfuzzer_sys::fuzz_target!(|data: &[u8]| { parser::parse(data); });\n";
    project.write("src/main.rs", harness);
    let old = "pub fn parse(data: &[u8]) -> u8 {\n    if data.first() == Some(&b'O') {\n        return data[9];\n    }\n    0\n}\n";
    project.write("src/parser.rs", old);
    commit(&project, "old");
    let new = "    if data.first() == Some(&b'N') {\n        return data[8];\n    }\n    0";
    project.write(
        "src/parser.rs",
        old.replace("data[9]", "data[9] / 2").replace("    0", new),
    );
    for _ in 0..2 {
        let mut job = project.command(PULL_REQUEST);
        let ran = Ran::of(job.env("CARGO_TARGET_DIR", project.path("../target"))).expect(1);
        assert_eq!(failing(&project, &ran), ["return data[8];"]);
        assert_eq!(ran.findings().len(), 2);
    }
}

#[test]
#[ignore = "needs git"]
fn the_target_that_reaches_the_change_is_searched_first() {
    let project = repository();
    let table = |name: &str| TARGET.replace("parser", name);
    project.write(
        "cgfuzz.toml",
        [DEFAULTS, &table("a"), &table("b"), TARGET].concat(),
    );
    project.write("a.c", harness(CLEAN));
    project.write("b.c", harness(CLEAN));
    commit_parser(&project, &[CLEAN], "old");
    project.write("b.c", harness(&CLEAN.replace("= 1", "= 2")));
    let ran = project
        .cgfuzz(&format!("{PULL_REQUEST} --workers 1"))
        .expect(0);
    let mut turns = ran
        .stderr
        .lines()
        .filter(|line| line.contains("fuzzing with"));
    assert!(turns.next().unwrap().starts_with("[b]"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs git"]
fn a_new_library_file_that_misuses_old_code_is_not_excused() {
    let library = "int *volatile place;\nvoid put(int *at) {\n  *at = 1;\n}\n";
    // The second is in no stack.
    for (new, call) in [("put(0);", ""), ("place = 0;", "put(place);")] {
        let project = repository();
        project.write("lib.c", library);
        commit(&project, "library");
        git(&project, "checkout --quiet -b change");
        let flags = "cflags = \"lib.c new.c\"\n";
        project.write("cgfuzz.toml", [DEFAULTS, TARGET, flags].concat());
        let names = "extern int *volatile place;\nvoid put(int *);\nvoid fresh(void);\n";
        project.write(
            "new.c",
            format!("{names}void fresh(void) {{\n{new}\nplace = 0;\n}}\n"),
        );
        let body = format!("if (size && data[0] == 'N') {{ fresh(); {call} }}\n");
        commit_parser(&project, &[names, CLEAN, &body], "new");
        let ran = project.cgfuzz(PULL_REQUEST).expect(1);
        assert_eq!(failing(&project, &ran), ["*at = 1;"]);
    }
}

#[test]
#[ignore = "needs git"]
fn a_new_way_to_the_line_of_a_known_bug_is_red_and_is_named() {
    let project = repository();
    let start = "int *volatile at = (int *)&sink;\nif (size && data[0] == 'O') at = nowhere;\n";
    let fault = "*at = 1;\n";
    commit_parser(&project, &[CLEAN, start, fault], "old");
    let id = only_id(&project);
    git(&project, "checkout --quiet -b change");
    let new = "if (size && data[0] == 'N') at = nowhere;\n";
    commit_parser(&project, &[CLEAN, start, new, fault], "new");
    let job = project.cgfuzz(PULL_REQUEST).expect(1).json();
    assert_eq!(job["failing"], json!([id]));
    let file = job["base"]["new_inputs"][0]["file"].as_str().unwrap();
    assert_eq!(project.text(file), "NEW");
    let summary = project.text("cgfuzz-reports/summary.md");
    assert!(summary.contains("opens a new way"), "{summary}");
    commit_parser(&project, &[CLEAN, start, "\n", fault], "mended");
    project.cgfuzz(PULL_REQUEST).expect(0);
    assert!(!project.path(file).exists());
}

#[test]
#[ignore = "needs git"]
fn targets_share_one_build_of_the_base_which_sees_its_own_commit() {
    let project = repository();
    let log = project.temporary().with_file_name("builds");
    let build = format!("build = \"git rev-parse HEAD >> {}\"\n", log.display());
    let second = TARGET.replace("targets.parser", "targets.second");
    project.write("cgfuzz.toml", [&build, DEFAULTS, TARGET, &second].concat());
    let base = commit_parser(&project, &[CLEAN, OLD], "old");
    git(&project, "checkout --quiet -b change");
    project.write("README", "words");
    let head = commit(&project, "words");
    let mut job = project.command(PULL_REQUEST);
    Ran::of(job.env("GIT_DIR", project.path(".git"))).expect(0);
    assert_eq!(
        fs::read_to_string(log).unwrap(),
        format!("{head}\n{base}\n")
    );
    project.assert_nothing_is_left();
}

#[test]
#[ignore = "needs git"]
fn bisect_follows_a_rename_and_has_a_caveat_for_a_file_that_it_cannot_follow() {
    let project = repository();
    fs::remove_file(project.path("cgfuzz.toml")).unwrap();
    project.write("old.c", LIBRARY.replace("'O'", "'-'"));
    let good = commit_parser(&project, &[CLEAN, CALL], "good");
    project.write("old.c", LIBRARY);
    let culprit = commit(&project, "bug");
    git(&project, "mv old.c lib.c");
    let config = [DEFAULTS, TARGET, "cflags = \"lib.c\"\n"].concat();
    project.write("cgfuzz.toml", config);
    let renaming = commit(&project, "rename");
    let id = only_id(&project);
    let line = format!("bisect {id} --good {good} --json --target parser");
    let answer = project.cgfuzz(&line).expect(0).json();
    assert_eq!(answer["commit"], culprit);
    assert_eq!(answer["caveat"], Value::Null);

    project.write("lib.c", LIBRARY.to_owned() + &"// more words\n".repeat(50));
    commit(&project, "rewrite");
    let answer = bisect(&project, &id, &good).expect(0).json();
    assert_eq!(answer["commit"], renaming);
    assert!(answer["caveat"].as_str().unwrap().contains("lacks lib.c"));
}

#[test]
#[ignore = "needs git"]
fn turning_a_sanitizer_on_is_not_blamed_for_what_it_shows() {
    let project = repository();
    let overflow = "if (size && data[0] == 'O') sink = data[size];\n";
    commit_parser(&project, &[CLEAN, overflow], "old");
    git(&project, "checkout --quiet -b change");
    let defaults = DEFAULTS.replace("none", "address");
    project.write("cgfuzz.toml", defaults + TARGET);
    commit(&project, "sanitizer");
    let ran = project.cgfuzz(PULL_REQUEST).expect(0);
    assert_eq!(ran.json()["base"]["excused"][0], ran.only_finding()["id"]);
}

#[test]
#[ignore = "needs git"]
fn a_finding_is_not_closed_while_a_commit_of_the_base_cannot_be_built() {
    let project = repository();
    commit_parser(&project, &[CLEAN], "good");
    git(&project, "branch change");
    commit_parser(&project, &[CLEAN, OLD], "bug");
    project.cgfuzz(PULL_REQUEST).expect(0);
    commit_parser(&project, &[CLEAN, OLD, "broken"], "broken");
    git(&project, "checkout --quiet change");
    project.write("README", "words");
    commit(&project, "words");
    let ran = project.cgfuzz(PULL_REQUEST).expect(0);
    assert_eq!(ran.each("status"), ["new"]);
}

#[test]
#[ignore = "needs git"]
fn a_merge_is_not_blamed_alone_if_the_tip_of_its_branch_cannot_be_built() {
    let project = repository();
    let good = commit_parser(&project, &[CLEAN], "good");
    git(&project, "checkout --quiet -b side");
    let tip = commit_parser(&project, &[CLEAN, NEW, "broken"], "bug");
    git(&project, "checkout --quiet main");
    git(&project, "merge --quiet --no-ff --no-commit side");
    let merge = commit_parser(&project, &[CLEAN, NEW], "merge");
    let answer = bisect(&project, &only_id(&project), &good).expect(2).json();
    assert_eq!(answer["candidates"], json!([tip, merge]));
}
