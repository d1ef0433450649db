//! Remotes that are wrong, away or stuck.

use crate::common::Project;
use crate::{machine, remote, shallow};

#[test]
fn an_unreachable_remote_loses_nothing() {
    let (folder, _) = remote();
    let (url, machine) = (
        format!("file://{}/share/fuzz", folder.path().display()),
        machine(&shallow()),
    );
    let ran = machine.cgfuzz(&format!(
        "run --target t --seed X --seed a --iterations 2000 --json --sync {url}"
    ));
    let ran = ran
        .expect(1)
        .says("create or mount that")
        .says("not sent: ");
    assert_eq!(ran.json()["sync"]["unsent_findings"], 1);
    assert_eq!(
        ran.json()["sync"]["unsent_inputs"],
        ran.json()["corpus_size"]
    );
    machine
        .cgfuzz(&format!("sync {url} --target t"))
        .expect(2)
        .says("not sent: ");
    machine
        .cgfuzz(&format!("triage --sync {url}"))
        .expect(2)
        .says("not sent: ");

    std::fs::create_dir(folder.path().join("share")).unwrap();
    let sent = machine
        .cgfuzz(&format!("sync {url} --target t --json"))
        .expect(0)
        .json();
    assert_eq!(sent["inputs_sent"], ran.json()["corpus_size"]);
    assert_eq!(
        Project::new()
            .cgfuzz(&format!("report --sync {url} --json"))
            .each("id"),
        ran.each("id")
    );
}

#[test]
fn a_wrong_remote_is_named() {
    let ((folder, url), project) = (remote(), machine(&shallow()));
    project
        .cgfuzz("run --target t --sync /mnt/fuzz")
        .expect(2)
        .says("must start with file:///");
    for command in [
        "report --sync",
        "triage --crashes other --sync",
        "cmin --target t --sync",
        "sync --status",
    ] {
        project
            .cgfuzz(&format!("{command} {url}"))
            .expect(2)
            .says("nothing was ever sent there");
    }
    project.cgfuzz(&format!("sync {url}")).expect(0);
    project
        .cgfuzz(&format!("cmin --target t --sync {url}"))
        .expect(2)
        .says("no corpus for a target named t");
    std::fs::write(folder.path().join("remote/format"), r#"{"format": 2}"#).unwrap();
    project
        .cgfuzz(&format!("sync {url}"))
        .expect(2)
        .says("upgrade cgfuzz");
}

#[test]
#[cfg(not(feature = "cloud"))]
fn a_build_without_clouds_says_how_to_get_them() {
    Project::new()
        .cgfuzz("sync s3://bucket")
        .expect(2)
        .says("--features cloud");
}
