//! `cgfuzz-triage`, the binary without the engine.

use std::fs;
use std::process::Command;

#[test]
fn it_triages_a_loose_file() {
    let folder = tempfile::tempdir().unwrap();
    let source = "#include <stdio.h>\n#include <stdlib.h>\nint main(void) { if (getchar() == '!') abort(); }\n";
    fs::write(folder.path().join("t.c"), source).unwrap();
    fs::create_dir(folder.path().join("crashes")).unwrap();
    fs::write(folder.path().join("crashes/found"), "!and more").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_cgfuzz-triage"));
    command
        .current_dir(&folder)
        .env("CC", "gcc")
        .env("CGFUZZ_CACHE", folder.path().join("cache"));
    let output = command
        .args(["--target", "t.c", "--timeout", "60", "--json"])
        .output()
        .unwrap();
    assert_eq!(
        output.status.code(),
        Some(1),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let listed: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(listed["findings"][0]["class"], "abort");
    assert_eq!(
        fs::read(
            folder
                .path()
                .join(listed["findings"][0]["input"].as_str().unwrap())
        )
        .unwrap(),
        b"!"
    );
}
