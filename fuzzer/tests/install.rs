//! What comes with an installation: help, completions, the manual page and the CI recipes.

mod common;

use common::{Project, Ran, repository};

fn commands(project: &Project) -> Vec<String> {
    let help = project.cgfuzz("--help").expect(0).stdout;
    let rows = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = rows
        .filter(|row| !row.starts_with("   "))
        .filter_map(|row| row.split_whitespace().next());
    names
        .filter(|name| *name != "help")
        .map(str::to_owned)
        .collect()
}

#[test]
fn every_command_has_examples_and_a_section_in_the_manual() {
    let project = Project::new();
    let (commands, page) = (commands(&project), project.cgfuzz("man").expect(0).stdout);
    assert!(commands.len() >= 15, "{commands:?}");
    for command in &commands {
        let help = project
            .cgfuzz(&format!("{command} --help"))
            .expect(0)
            .stdout;
        assert!(
            help.contains("Example") || help.contains("CC='cgfuzz cc'"),
            "{command} has no example"
        );
        assert!(
            page.contains(&format!(".SH \"CGFUZZ {}\"", command.to_uppercase())),
            "{command}"
        );
    }
    assert!(page.contains(r"\-\-reproduction\-attempts"));
}

#[test]
fn bash_completes_an_option() {
    let project = Project::new();
    project.write(
        "script",
        project.cgfuzz("completions bash").expect(0).stdout,
    );
    let line = "source ./script; COMP_WORDS=(cgfuzz ci --conf); COMP_CWORD=2; _cgfuzz cgfuzz --conf ci; echo $COMPREPLY";
    assert_eq!(
        Ran::of(project.program("bash").args(["-c", line]))
            .expect(0)
            .stdout,
        "--config\n"
    );
    for shell in ["zsh", "fish"] {
        assert!(
            project
                .cgfuzz(&format!("completions {shell}"))
                .expect(0)
                .stdout
                .contains("max-input-size")
        );
    }
}

#[test]
fn the_cron_recipe_speaks_only_when_the_job_is_red() {
    let project = Project::new();
    project.write(
        "repo/h.c",
        common::harness("if (size == 3 && data[0] == 'B') *nowhere = 1;"),
    );
    project.write(
        "repo/cgfuzz.toml",
        "[targets.h]\ntarget = \"h.c\"\nseed = \"BUG\"\niterations = 100\ntimeout = 20",
    );
    let night = || {
        let mut script = project.program(repository().join("scripts/ci/cron.sh"));
        Ran::of(
            script
                .args(["repo", "10m", "kept"])
                .env("CGFUZZ", common::CGFUZZ),
        )
    };
    assert!(night().expect(1).stdout.contains("null-dereference"));
    let second = night().expect(0);
    assert_eq!(second.stdout + &second.stderr, "");
    assert!(project.path("kept/reports/index.html").is_file());
}

/// The block of shell lines that has `words` in a recipe.
fn script_in(recipe: &str, words: &str) -> String {
    let text = std::fs::read_to_string(repository().join("scripts/ci").join(recipe)).unwrap();
    let start = text[..text.find(words).unwrap()].rfind("|\n").unwrap() + 2;
    let depth = |line: &str| line.len() - line.trim_start().len();
    let block = &text[start..];
    let lines = block.lines().take_while(|line| depth(line) >= depth(block));
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn the_github_recipe_stops_when_a_saved_state_was_not_restored() {
    let project = Project::new();
    let check = script_in("github.yml", "was not restored");
    for (restored, gh, status) in [
        ("cgfuzz-state-1-1", "echo 3", 0),
        ("", "echo 0", 0),
        ("", "echo 3", 1),
        ("", "return 1", 1),
    ] {
        let mut shell = project.program("sh");
        shell.args(["-ec", &format!("gh() {{ {gh}; }}\n{check}")]);
        Ran::of(shell.env("RESTORED", restored)).expect(status);
    }
}

#[test]
fn the_gitlab_recipe_keeps_a_saved_state_that_was_not_restored() {
    let keep = script_in("gitlab.yml", "was not restored");
    for (started_afresh, is_cached, kept) in [
        (true, false, "new"),
        (false, true, "new"),
        (true, true, "old"),
    ] {
        let project = Project::new();
        let shell = |script: &str| Ran::of(project.program("sh").args(["-ec", script]));
        project.write("cgfuzz-state/.gitignore", "new");
        shell("tar -cf cgfuzz-state.tar cgfuzz-state; rm -r cgfuzz-state").expect(0);
        if started_afresh {
            project.write("cgfuzz-started-afresh", "");
        }
        if is_cached {
            project.write("cgfuzz-state/.gitignore", "old");
        }
        shell(&keep).expect((kept == "old").into());
        assert_eq!(project.text("cgfuzz-state/.gitignore"), kept);
    }
}

#[test]
#[ignore = "needs actionlint, shellcheck and check-jsonschema"]
fn the_recipes_pass_their_linters() {
    let project = Project::new();
    let check = |program: &str, options: &[&str], file: &str| {
        Ran::of(
            project
                .program(program)
                .args(options)
                .arg(repository().join("scripts").join(file)),
        )
        .expect(0)
    };
    check("actionlint", &[], "ci/github.yml");
    check("actionlint", &[], "cluster/github-matrix.yml");
    check(
        "check-jsonschema",
        &["--builtin-schema", "vendor.gitlab-ci"],
        "ci/gitlab.yml",
    );
    for script in ["ci/cron.sh", "check_install.sh", "fuzz_self.sh"] {
        check("shellcheck", &[], script);
    }
}
