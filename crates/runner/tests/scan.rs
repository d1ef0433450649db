//! The runtime's vector scans of the edge counters, against its portable scan.

use std::process::Command;

#[test]
fn the_vector_scans_agree_with_the_portable_one() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("compare_scans");
    let compiled = Command::new("cc")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args([
            "-O2",
            "-Iruntime/protocol",
            "tests/programs/compare_scans.c",
        ])
        .arg("-o")
        .arg(&program)
        .status()
        .unwrap();
    assert!(compiled.success());
    let ran = Command::new(program).output().unwrap();
    assert!(
        ran.status.success(),
        "{}",
        String::from_utf8_lossy(&ran.stdout)
    );
}
