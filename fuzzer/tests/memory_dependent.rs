//! A crash that rests on uninitialized memory or on the heap's layout is stored with one input.

mod common;

use common::{Project, Ran, harness};
use serde_json::{Value, json};

/// An input that starts with `W` leaves garbage behind, and one that starts with `R` trips over it.
const HEAP: &str = "
    volatile unsigned char *block = malloc(20000);
    if (size && data[0] == 'W') for (int i = 0; i < 20000; i++) block[i] = 0xff;
    if (size && data[0] == 'R' && block[10000] == 0xff) *nowhere = 1;
    free((void *)block);";
const STACK: &str = "
    volatile unsigned char buffer[30000];
    if (size && data[0] == 'W') for (int i = 0; i < 30000; i++) buffer[i] = 0xff;
    if (size && data[0] == 'R' && buffer[10000] == 0xff) *nowhere = 1;";

fn search(project: &Project, body: &str, options: &str) -> Value {
    project.write("bug.c", harness(body));
    let line = format!(
        "run --target bug.c --seed W --seed Rest --iterations 300 --json --fail-on new {options}"
    );
    project.cgfuzz(&line).expect(1).only_finding()
}

fn first_input(project: &Project, crashes: &str, finding: &Value) -> Value {
    let id = finding["id"].as_str().unwrap();
    let record: Value =
        serde_json::from_str(&project.text(&format!("{crashes}/crash_{id}.json"))).unwrap();
    record["targets"]["bug.c"]["inputs"][0].clone()
}

#[track_caller]
fn assert_fails_alone(project: &Project, finding: &Value, setup: &Value) {
    assert_eq!(finding["reproducibility"], "always");
    assert_eq!(finding["minimized_size"], 1);
    assert_eq!(finding["replays"]["crashes"], 3);
    let stored = first_input(project, "crashes", finding);
    assert_eq!(&stored["memory"], setup);
    assert_eq!(stored["history"], Value::Null);
}

#[test]
fn garbage_on_the_heap_is_replaced_by_a_fill_that_travels_with_the_finding() {
    let project = Project::new();
    let finding = search(&project, HEAP, "--sanitize none");
    assert_fails_alone(&project, &finding, &json!({"heap_fill": 255}));
    let id = finding["id"].as_str().unwrap();
    let replayed = project.cgfuzz(&format!("replay {id}")).expect(1);
    replayed.says("heap memory filled with 0xff; outside cgfuzz, set GLIBC_TUNABLES=");

    let import = "triage other --target bug.c --sanitize none --import crashes --json";
    let imported = project.cgfuzz(import).expect(1).only_finding();
    assert_eq!(imported["id"], id);
    assert_eq!(
        first_input(&project, "other", &imported)["memory"],
        json!({"heap_fill": 255})
    );

    // Without the fill the input would pass here too, and the finding would be closed.
    project.write("bug.c", harness(&format!("sink++; {HEAP}")));
    project.cgfuzz("triage").expect(1);
    project.write("bug.c", harness(&HEAP.replace("malloc(", "calloc(1, ")));
    let fixed = project.cgfuzz("triage --json").expect(0).only_finding();
    assert_eq!(fixed["status"], "fixed");
}

#[test]
fn asan_is_told_to_fill_all_of_a_large_block() {
    let project = Project::new();
    project.write("bug.c", harness(HEAP));
    let mut run =
        project.command("run --target bug.c --seed W --seed Rest --iterations 300 --json");
    // Without a quarantine, a block is reused as soon as it is after a long search.
    let no_quarantine = "quarantine_size_mb=0:thread_local_quarantine_size_kb=0";
    let finding = Ran::of(run.env("ASAN_OPTIONS", no_quarantine))
        .expect(1)
        .only_finding();
    assert_fails_alone(&project, &finding, &json!({"heap_fill": 255}));
}

#[test]
fn garbage_on_the_stack_is_replaced_by_a_fill() {
    // No usual fill has the second value, which only the program's comparison gives away.
    for (sanitizers, byte) in [("address", 0xff), ("none", 0x37)] {
        let project = Project::new();
        let body = STACK.replace("0xff", &byte.to_string());
        let finding = search(&project, &body, &format!("--sanitize {sanitizers}"));
        assert_fails_alone(&project, &finding, &json!({"stack_fill": byte}));
    }
}

#[test]
fn a_read_of_freed_memory_fails_alone_with_blocks_far_apart() {
    let project = Project::new();
    // A fresh process keeps freed memory mapped. After `W` it is given back at once.
    let body = "
        if (size && data[0] == 'W') mallopt(M_TRIM_THRESHOLD, 0), mallopt(M_TOP_PAD, 0);
        if (!size || data[0] != 'R') return 0;
        char *volatile block = malloc(100000);
        free(block);
        sink = block[90000];";
    project.write("bug.c", format!("#include <malloc.h>\n{}", harness(body)));
    let line = "run --target bug.c --sanitize none --seed W --seed Rest --iterations 1 --json";
    let finding = project.cgfuzz(line).expect(1).only_finding();
    assert_fails_alone(&project, &finding, &json!({"layout": "spread"}));
}

#[test]
fn a_stateful_bug_keeps_its_history() {
    let project = Project::new();
    let body = "
        static int is_open;
        if (size && data[0] == 'W') is_open = 1;
        if (size && data[0] == 'R' && is_open) *nowhere = 1;";
    let finding = search(&project, body, "");
    assert_eq!(finding["reproducibility"], "stateful");
    assert_eq!(
        first_input(&project, "crashes", &finding)["memory"],
        Value::Null
    );
}
