//! What passes as the project's own, and what does not.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use super::project::Project;
use super::{flags, words};

fn project() -> (tempfile::TempDir, Project) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("project");
    let files = "src/a.c src/config.h app.py tool rules.txt .venv/bin/python .venv/pyvenv.cfg crashes/x.c crashes/bin/python \
                 corpus/t/x.c .git/config ../outside/x.c";
    for name in files.split_whitespace() {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), "import os\ndef check(data): ...\n").unwrap();
    }
    fs::set_permissions(root.join("tool"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink("crashes/x.c", root.join("into.c")).unwrap();
    symlink("../src/a.c", root.join("crashes/out.c")).unwrap();
    let project = Project::new(&root, &root.join("crashes"));
    (folder, project)
}

/// Checks the examples, which `|` separates.
#[track_caller]
fn assert_sorts(passes: impl Fn(&str) -> bool, good: &str, bad: &str) {
    for example in good.split('|') {
        assert!(passes(example.trim()), "{example} should pass");
    }
    for example in bad.split('|') {
        assert!(!passes(example.trim()), "{example} should not pass");
    }
}

#[test]
fn a_file_is_the_projects_only_outside_its_data() {
    let (_folder, project) = project();
    assert_sorts(
        |path| project.owns(Path::new(path)),
        "src/a.c | ./tool | src/../app.py | build/not-yet | .",
        "crashes/x.c | into.c | crashes/out.c | corpus/t/x.c | ../outside/x.c | /bin/sh | .git/config | no/../../x
         | .venv/bin/pip",
    );
}

#[test]
fn only_listed_compiler_flags_pass() {
    let (_folder, project) = project();
    assert_sorts(
        |line| flags::first_doubtful(&shlex::split(line).unwrap(), &project).is_none(),
        r#"-Isrc -I . -I/usr/include/libxml2 -DX -D N=4 -Dmain=its_main '-DV="1.2 beta"' '-DK=(1<<4)' -UY src/a.c
         | -lz -l m -Lbuild -O1 -g3 -Wall -Werror=format -std=c++17 -fno-builtin -msse4.2 -pthread
         | -include src/config.h -Wl,--wrap=malloc,-z,now -fsanitize=address,undefined -fuse-ld=lld"#,
        r#"-B crashes | -Bsrc | -wrapper tool | -fplugin=a.so | -fplugin=a | -specs=rules.txt | @rules.txt | -I @rules.txt
         | -Xlinker a | -Wl,-plugin,a.so | -Wa,a | -Wp,-Da | -mllvm src/a.c | -fuse-ld=/bin/sh | -o src/a.c | -MF a
         | -Icrashes | -I../outside | -Lcorpus/t | crashes/x.c | rules.txt | -include crashes/x.c | -l:crashes/x.a
         | -include sub/x.h | -Dputs=system | '-DN=f();' | '-DH="crashes/x.c"' | -Wl,-rpath,crashes | -fopt-info=app.py"#,
    );
}

#[test]
fn arguments_must_name_nothing_to_run() {
    let (_folder, project) = project();
    assert_sorts(
        |line| words::first_doubtful(&shlex::split(line).unwrap(), &project).is_none(),
        "--check @@ | test -v -n 3 --in=@@ | --rules rules.txt -o /dev/null | -detect_leaks=0",
        "sh @@ | --with=sh | -c 'a b' | a;b | --exec x | ./tool | crashes/x.c | -o/etc/x | --out=../x | @crashes/x.c",
    );
}

#[test]
fn a_service_is_one_program_of_the_project() {
    let (_folder, project) = project();
    assert_sorts(
        |command| words::starts_project_program(command, &project),
        "python3 app.py 8000 | .venv/bin/python app.py --port=8000 | ./tool serve --bind 127.0.0.1:8000",
        "python3 app.py; id | python3 -c x | python3 crashes/x.c | crashes/bin/python app.py | sh app.py | tool
         | X=a/b ./tool | X=a/python app.py | ./tool $HOME | /bin/sh app.py",
    );
}

#[test]
fn a_function_must_be_defined_in_the_file() {
    let (_folder, project) = project();
    assert_sorts(
        |name| words::defines(&project.path("app.py"), name),
        "check",
        "os.system | check.__call__ | che",
    );
}
