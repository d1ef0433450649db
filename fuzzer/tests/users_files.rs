//! A file of the user's that is in the way of an output stays as it is.

mod common;

use common::{Project, harness};

#[test]
fn reports_replace_only_earlier_reports() {
    let project = Project::new();
    project.write("h.c", harness("if (size > 1 && *data == 'a') sink = 1;"));
    project.write(
        "cgfuzz.toml",
        "[targets.h]\ntarget = \"h.c\"\niterations = 100\ntimeout = \"30s\"\n",
    );
    project.write("site/index.html", "<title>Home</title>");
    for line in [
        "ci --time 10m --reports",
        "cov --target h.c --seed a --html",
    ] {
        project
            .cgfuzz(&format!("{line} site"))
            .expect(2)
            .says("site/index.html was not written by cgfuzz");
        assert_eq!(project.text("site/index.html"), "<title>Home</title>");
        let own = format!("{line} {}", &line[..2]);
        project.cgfuzz(&own).expect(0);
        project.cgfuzz(&own).expect(0);
    }
}

#[test]
fn a_build_replaces_no_source_file() {
    let project = Project::new();
    project.write("h.c", harness(""));
    project.write("parser.c", "int parser;");
    project
        .cgfuzz("build -o parser.c h.c")
        .expect(2)
        .says("would overwrite a source file");
    assert_eq!(project.text("parser.c"), "int parser;");
}

#[test]
fn a_link_in_a_state_is_refused() {
    let project = Project::new();
    project.write("h.c", harness("if (size > 1 && *data == 'a') sink = 1;"));
    project.write(
        "cgfuzz.toml",
        "[targets.h]\ntarget = \"h.c\"\niterations = 100\n",
    );
    project.write("elsewhere/0123456789abcdef", "mine");
    std::fs::create_dir_all(project.path("cgfuzz-state/corpus")).unwrap();
    std::os::unix::fs::symlink(
        project.path("elsewhere"),
        project.path("cgfuzz-state/corpus/h"),
    )
    .unwrap();
    project
        .cgfuzz("ci --time 10m")
        .expect(2)
        .says("cgfuzz-state/corpus/h is damaged (it is a link");
    assert_eq!(project.list("elsewhere"), ["0123456789abcdef"]);
}
