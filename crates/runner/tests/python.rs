//! Runs the Python runner's own tests, which are in `tests/python`.

use std::process::Command;

fn passes(script: &str, arguments: &str) {
    let script = format!("{}/tests/python/{script}", env!("CARGO_MANIFEST_DIR"));
    let ran = Command::new("python3")
        .args(["-B", &script])
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    assert!(
        ran.status.success(),
        "{}",
        String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat())
    );
}

#[test]
fn unit_tests() {
    passes("test_runtime.py", "");
}

#[test]
#[ignore = "needs atheris from PyPI"]
fn the_data_provider_agrees_with_atheris() {
    passes("compare_provider.py", "");
}

#[test]
#[ignore = "needs CPython's test package, 3.11 or later"]
fn cpython_tests_pass_with_instrumentation() {
    passes(
        "run_suite.py",
        "branches json*,tomllib*,test.test_* test.test_json test.test_tomllib",
    );
    passes(
        "run_suite.py",
        "values json*,configparser test.test_json test.test_configparser",
    );
}
