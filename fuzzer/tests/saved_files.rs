//! Files that users bring: logs of any size, text that was pasted, and findings of an earlier version.

mod common;

use std::fs::File;
use std::io::{BufWriter, Write};

use common::{CGFUZZ, Project, Ran, harness};
use serde_json::Value;

const OVERFLOW: &str = "==7==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x10\n\
                        READ of size 1 at 0x10 thread T0\n    #0 0x10 in step /s/a.c:3:1\n\n";

/// Writes `part` for each of `count` numbers, and then `OVERFLOW`, without holding it all.
fn write_log(
    project: &Project,
    count: usize,
    encode: fn(&str) -> Vec<u8>,
    part: impl Fn(usize) -> String,
) {
    let mut log = BufWriter::new(File::create(project.path("log")).unwrap());
    for text in (0..count).map(part).chain([OVERFLOW.to_owned()]) {
        log.write_all(&encode(&text)).unwrap();
    }
}

fn utf8(text: &str) -> Vec<u8> {
    text.into()
}

/// The rows of `classify`, and the most memory that it had, in MB.
fn classify(project: &Project) -> (Vec<Value>, usize) {
    const MEASURE: &str = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); \
                           print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=open('peak', 'w'))";
    let mut command = project.program("python3");
    let ran = Ran::of(command.args(["-c", MEASURE, CGFUZZ, "classify", "--json", "log"])).expect(0);
    let kilobytes: usize = project.text("peak").trim().parse().unwrap();
    (
        ran.json()["reports"].as_array().unwrap().clone(),
        kilobytes / 1000,
    )
}

#[test]
fn a_log_takes_less_memory_than_its_size() {
    let project = Project::new();
    write_log(&project, 0, utf8, |_| String::new());
    let (expected, idle) = classify(&project);
    let line = "progress ".repeat(1000);
    let check = |shape: &str| {
        let (rows, peak) = classify(&project);
        assert_eq!(rows, expected, "{shape}");
        assert!(
            peak < idle + 15,
            "{shape}: {peak} MB, and {idle} MB for a short log"
        );
    };
    write_log(&project, 3300, utf8, |_| format!("{line}\r\n"));
    check("30 MB of lines");
    write_log(&project, 3300, utf8, |_| line.clone());
    check("one line of 30 MB");
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    write_log(&project, 1100, utf16, |_| format!("\u{feff}{line}\r\n"));
    check("20 MB of UTF-16");
}

#[test]
fn a_long_list_of_leaks_is_read_whole() {
    let project = Project::new();
    write_log(&project, 2000, utf8, |number| {
        let heading = if number == 0 {
            "==7==ERROR: LeakSanitizer: detected memory leaks\n\n"
        } else {
            ""
        };
        let kind = if number < 1200 { "Direct" } else { "Indirect" };
        format!(
            "{heading}{kind} leak of 8 byte(s) in 1 object(s) allocated from:\n    \
             #0 0x1 in malloc (/s/t+0x1)\n    #1 0x2 in make{number} /s/a.c:3\n\n"
        )
    });
    let (rows, _) = classify(&project);
    let expected = (0..1200)
        .map(|number| format!("make{number}"))
        .chain(["step".to_owned()]);
    assert!(
        rows.iter()
            .map(|row| row["function"].as_str().unwrap())
            .eq(expected)
    );
}

#[test]
fn the_crash_after_a_flood_of_different_reports_is_listed_and_the_rest_is_counted() {
    let project = Project::new();
    let path = "long/".repeat(700);
    write_log(&project, 6000, utf8, |number| {
        format!(
            "/{path}a.c:{}:1: runtime error: left shift of -1\n",
            number + 1
        )
    });
    let ran = project.cgfuzz("classify log").expect(0);
    assert!(ran.stdout.contains("heap-buffer-overflow in step"));
    ran.says("too many different reports");
}

#[test]
fn a_secret_in_a_utf_16_log_is_masked() {
    let project = Project::new();
    let secret = "k3Jx9Qw7Zp2Lm8Vt5Rb1";
    let log = format!("\u{feff}t: a.c:3: step: Assertion `{secret}' failed.\r\n");
    project.write(
        "log",
        log.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    let ran = Ran::of(
        project
            .command("classify --json log")
            .env("API_TOKEN", secret),
    )
    .expect(0);
    assert_eq!(ran.json()["reports"][0]["message"], "${API_TOKEN}");
}

#[test]
fn what_pasting_leaves_in_a_file_is_named() {
    let project = Project::new();
    project.write("t.c", harness(""));
    for (name, command, clean) in [
        (
            "t.dict",
            "run --target t.c --iterations 0 --dict t.dict",
            "a = \"x\"\n",
        ),
        (
            "t.grammar",
            "run --target t.c --iterations 0 --grammar t.grammar",
            "a = \"x\"\n",
        ),
        ("cgfuzz.toml", "ci", "time = \"1s\"\n"),
    ] {
        for (saved, cause) in [
            (format!("```\n{clean}```\n"), "Markdown code fence"),
            (
                clean.replacen('"', "\u{201c}", 1).replace('"', "\u{201d}"),
                "curly",
            ),
            (clean.replace('\n', "\u{200b}\n"), "zero-width space"),
            (
                clean.chars().flat_map(|letter| [letter, '\0']).collect(),
                "UTF-16",
            ),
        ] {
            project.write(name, saved);
            project
                .cgfuzz(command)
                .expect(2)
                .says(&format!("{name}, line 1"))
                .says(cause);
        }
    }
    project.write("cgfuzz.toml", "time\u{a0}= \"1s\"\n");
    project.cgfuzz("ci").expect(2).says("no-break space");
    project.write(
        "cgfuzz.toml",
        "[targets.t]\ntarget = \"t.c\"\nbuild = \"make\u{a0}all\"\n",
    );
    project
        .cgfuzz("ci --check")
        .expect(0)
        .says("line 3: a no-break space");
    // `run` would start with that target's build.
    std::fs::remove_file(project.path("cgfuzz.toml")).unwrap();
    project.write("t.dict", "#\u{a0}\"a\u{a0}\"\n\"if\u{a0}x\"\n");
    let line = "run --target t.c --sanitize none --iterations 0 --allow-inert --dict t.dict";
    project
        .cgfuzz(line)
        .expect(0)
        .says("t.dict, line 2: a no-break space");
    project
        .cgfuzz("run --target t.c --check Address")
        .expect(2)
        .says("`Address` is no sanitizer");
}

#[test]
fn a_finding_keeps_its_id_once_its_last_words_are_understood() {
    let project = Project::new();
    // The program prints a variable, so that one build can fail with a message and without one.
    let source = format!(
        "{}\nstatic void other(void) {{ sink++; abort(); }}\nvoid (*volatile second)(void) = other;\n",
        harness(
            "extern void (*volatile second)(void);\n\
             if (getenv(\"WORDS\")) fprintf(stderr, \"%s\\n\", getenv(\"WORDS\"));\n\
             if (size == 1 && data[0] == 'A') abort();\n\
             if (size == 1 && data[0] == 'B') second();"
        )
    );
    project.write("t.c", source);
    let line = "run --target t.c --iterations 0 --json --seed A";
    let before = project.cgfuzz(line).expect(1).only_finding();
    assert_eq!(before["class"], "abort");
    let path = format!("crashes/crash_{}.json", before["id"].as_str().unwrap());
    let mut record: Value = serde_json::from_slice(&project.read(&path)).unwrap();
    record["signature_scheme"] = 2.into();
    project.write(&path, record.to_string());

    let words = "/usr/include/c++/v1/vector:412: libc++ Hardening assertion __n < size() failed: out of bounds";
    for _ in 0..2 {
        let mut command = project.command(&format!("{line} --seed B"));
        let after = Ran::of(command.env("WORDS", words)).expect(1).findings();
        let (kept, others): (Vec<_>, Vec<_>) = after
            .iter()
            .partition(|finding| finding["id"] == before["id"]);
        assert_eq!((kept.len(), others.len()), (1, 1));
        assert_eq!(kept[0]["status"], "known");
        assert_eq!(others[0]["class"], "assertion-failure");
        assert_eq!(others[0]["function"], "other");
    }
}
