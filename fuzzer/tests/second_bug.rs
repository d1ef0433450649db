//! A harness's own check fails for every bug. Each bug behind it is one finding, however many paths it has.

mod common;

use common::{Project, Ran};
use serde_json::Value;

const HEADERS: &str =
    "#include <assert.h>\n#include <stdint.h>\n#include <stdlib.h>\n#include <string.h>\n";

/// `TAB` and `RETURN` are two bugs of the encoder. `BACKSLASH` is one with no branch of its own, which the
/// decoder meets in three ways.
const ESCAPES: &str = r"
static size_t encode(const uint8_t *in, size_t n, uint8_t *out) {
  size_t k = 0;
  for (size_t i = 0; i < n; i++) {
    if (in[i] == '\n') { out[k++] = '\\'; out[k++] = 'n'; }
#ifndef BACKSLASH
    else if (in[i] == '\\') { out[k++] = '\\'; out[k++] = '\\'; }
#endif
#ifdef TAB
    else if (in[i] == '\t') { out[k++] = '\\'; out[k++] = 'n'; }
#endif
#ifdef RETURN
    else if (in[i] == '\r') continue;
#endif
    else out[k++] = in[i];
  }
  return k;
}
static long decode(const uint8_t *in, size_t n, uint8_t *out) {
  long k = 0;
  for (size_t i = 0; i < n; i++) {
    if (in[i] != '\\') out[k++] = in[i];
    else if (++i == n)
      return -1;
    else if (in[i] == 'n') out[k++] = '\n';
    else if (in[i] == '\\') out[k++] = '\\';
    else
      out[k++] = '?';
  }
  return k;
}
static void check(int holds) {
  if (!holds) abort();
}
int LLVMFuzzerTestOneInput(const uint8_t *d, size_t n) {
  uint8_t a[128], b[128];
  if (n > 64) return 0;
  long m = decode(a, encode(d, n, a), b);
  CHECK(m == (long)n && !memcmp(b, d, n));
  return 0;
}
";

/// Both sides reject most inputs, so the branch of each bug is taken by passing inputs too.
const DIFFERENTIAL: &str = r"
static long reference(const uint8_t *text, size_t n) {
  long value = 0, sign = 1;
  size_t i = 0;
  if (n && (text[0] == '-' || text[0] == '+')) sign = text[i++] == '-' ? -1 : 1;
  if (i == n) return 1 << 30;
  for (; i < n; i++) {
    if (text[i] == '_') continue;
    if (text[i] < '0' || text[i] > '9') return 1 << 30;
    value = value * 10 + text[i] - '0';
  }
  return sign * value;
}
static long fast(const uint8_t *text, size_t n) {
  long value = 0, offset = 0, sign = 1;
  const uint8_t *end = text + n;
  if (n && *text == '+') {
    text++;
    offset = 1;
  } else if (n && *text == '-') {
    text++;
    sign = -1;
  }
  if (text == end) return 1 << 30;
  for (; text < end; text++) {
    if (*text == '_') continue;
#ifdef SECOND
    if (*text == '~') continue;
#endif
    if ((uint8_t)(*text - '0') > 9) return 1 << 30;
    value = value * 10 + *text - '0';
  }
  return sign * value + offset;
}
int LLVMFuzzerTestOneInput(const uint8_t *d, size_t n) {
  if (n > 6) return 0;
  if (reference(d, n) != fast(d, n)) __builtin_trap();
  return 0;
}
";

fn write(project: &Project, defines: &[&str], code: &str) {
    let defines: Vec<_> = defines
        .iter()
        .map(|name| format!("#define {name}\n"))
        .collect();
    project.write("t.c", format!("{HEADERS}{}{code}", defines.concat()));
}

fn night(project: &Project, options: &str) -> Ran {
    project.cgfuzz(&format!("run --fail-on new --json {options}"))
}

/// Each finding of a crash directory as its minimized input, id and status, sorted.
fn rows(project: &Project, crashes: &str) -> Vec<[String; 3]> {
    let listed = project
        .cgfuzz(&format!("report {crashes} --json"))
        .findings();
    let row = |finding: &Value| {
        let [id, status] =
            ["id", "status"].map(|field| finding[field].as_str().unwrap().to_owned());
        let input = project.read(&format!("{crashes}/crash_{id}.bin"));
        [String::from_utf8_lossy(&input).into_owned(), id, status]
    };
    let mut rows: Vec<_> = listed.iter().map(row).collect();
    rows.sort();
    rows
}

fn inputs(rows: &[[String; 3]]) -> Vec<&str> {
    rows.iter().map(|[input, ..]| input.as_str()).collect()
}

fn a_second_bug_has_a_life_of_its_own(project: &Project) {
    project.write("tab", "a\tb");
    project.write("both", "a\tb\rc");
    project.write("return", "a\rb");
    write(project, &["CHECK assert", "TAB"], ESCAPES);
    night(
        project,
        "--target t.c --sanitize none --seeds both --iterations 1",
    )
    .expect(1);
    let [[_, first, _]] = &rows(project, "crashes")[..] else {
        panic!("one finding");
    };

    write(project, &["CHECK assert", "TAB", "RETURN"], ESCAPES);
    night(
        project,
        "--target t.c --sanitize none --seeds tab --seeds return --iterations 1",
    )
    .expect(1);
    let found = rows(project, "crashes");
    assert_eq!(inputs(&found), ["\t", "\r"]);
    assert_eq!(&found[0][1], first);
    let second = &found[1][1];
    for (what, id) in [("return", second), (second, second), ("tab", first)] {
        let replayed = project.cgfuzz(&format!("replay {what} --json")).expect(1);
        assert_eq!(&replayed.only_finding()["id"], id);
    }

    // The first finding's original input has both bugs in it, and goes on failing.
    write(project, &["CHECK assert", "RETURN"], ESCAPES);
    project.cgfuzz("triage").expect(1);
    let statuses = |rows: Vec<[String; 3]>| {
        rows.into_iter()
            .map(|[_, _, status]| status)
            .collect::<Vec<_>>()
    };
    assert_eq!(statuses(rows(project, "crashes")), ["fixed", "known"]);
    write(project, &["CHECK assert", "TAB"], ESCAPES);
    project.cgfuzz("triage --fail-on new").expect(1);
    assert_eq!(statuses(rows(project, "crashes")), ["known", "fixed"]);
}

#[test]
fn a_second_bug_behind_an_assertion_is_new_and_is_closed_by_its_own_fix() {
    a_second_bug_has_a_life_of_its_own(&Project::new());
}

#[test]
#[ignore = "needs clang"]
fn so_it_is_with_clang() {
    a_second_bug_has_a_life_of_its_own(&Project::with_compiler("clang"));
}

#[test]
fn the_search_finds_a_second_disagreement_on_the_night_that_it_appears() {
    let project = Project::new();
    for (number, status) in [(1, 1), (2, 0), (3, 1), (4, 0)] {
        let defines: &[&str] = if number < 3 { &[] } else { &["SECOND"] };
        write(&project, defines, DIFFERENTIAL);
        let options = format!(
            "--target t.c --sanitize none --seed 12 --iterations 30000 --rng-seed {number}"
        );
        night(&project, &options).expect(status);
    }
    let found = rows(&project, "crashes");
    assert!(
        matches!(inputs(&found)[..], [plus, "~"] if plus.starts_with('+')),
        "{found:?}"
    );
}

#[test]
fn one_bug_with_many_consequences_stays_one_row_through_edits() {
    let project = Project::new();
    let mut seen = Vec::new();
    for (number, seed) in [r"a\q", r"\", r"x\ny", r"\\"].iter().enumerate() {
        let edit = format!(
            "{}int unrelated{number}(int x) {{ return x > 3 ? x : 7; }}\n",
            "\n".repeat(number)
        );
        write(&project, &["CHECK check", "BACKSLASH"], &(edit + ESCAPES));
        let options = format!(
            "--target t.c --sanitize none --seed {seed} --iterations 3000 --rng-seed {number}"
        );
        let ran = night(&project, &options).expect((number == 0).into());
        seen.push(ran.only_finding()["id"].clone());
    }
    seen.dedup();
    assert_eq!(seen.len(), 1);
}

#[test]
fn a_corpus_entry_that_used_to_pass_shows_a_second_bug_that_has_no_branch() {
    let code = "
        static int lookup(const uint8_t *table, uint8_t letter) { return table[letter]; }
        int LLVMFuzzerTestOneInput(const uint8_t *d, size_t n) {
          static const uint8_t table[256] = {['q'] = 1, ['w'] = SECOND};
          assert(n != 1 || lookup(table, d[0]) == 0);
          return 0;
        }";
    let project = Project::new();
    let mut statuses = Vec::new();
    for second in ["SECOND 0", "SECOND 0 + 0", "SECOND 1", "SECOND 1"] {
        write(&project, &[second], code);
        let options =
            "--target t.c --sanitize none --seed w --seed q --corpus corpus --iterations 2000";
        statuses.push(night(&project, options).status.unwrap());
    }
    assert_eq!(statuses, [1, 0, 1, 0]);
    assert_eq!(inputs(&rows(&project, "crashes")), ["q", "w"]);
}

#[test]
fn a_bug_that_only_skips_code_is_told_from_one_with_a_branch() {
    let code = r"
        static size_t copy(const uint8_t *in, size_t n, uint8_t *out) {
          size_t k = 0;
          for (size_t i = 0; i < n; i++)
            switch (in[i]) {
              case '\t': out[k++] = ' '; break;
              case '\r': break;
              case '\n': out[k++] = '\n'; break;
              default: out[k++] = in[i];
            }
          return k;
        }
        int LLVMFuzzerTestOneInput(const uint8_t *d, size_t n) {
          uint8_t out[64];
          assert(n > 64 || (copy(d, n, out) == n && !memcmp(d, out, n)));
          return 0;
        }";
    let project = Project::new();
    write(&project, &[], code);
    project.write("files/1", "a\tb");
    project.write("files/2", "a\rb");
    project
        .cgfuzz("triage --target t.c --sanitize none --import files")
        .expect(1);
    assert_eq!(inputs(&rows(&project, "crashes")), ["\t", "\r"]);
}

#[test]
fn a_range_of_values_that_fails_on_several_branches_is_one_bug() {
    let code = r#"
        #include <stdio.h>
        static uint8_t pack(uint8_t byte) {
          static volatile int kind;
          if (byte >= 0xf0)
            kind = 1;
          else if (byte >= 0xe0)
            kind = 2;
          return byte & 0x7f;
        }
        static void write_out(const uint8_t *bytes, size_t n) {
          for (size_t i = 0; i < n; i++)
            if (bytes[i] & 1)
              fputs("odd", stderr);
            else
              fputs("even\n", stdout);
        }
        int LLVMFuzzerTestOneInput(const uint8_t *d, size_t n) {
          if (n && pack(d[0]) != d[0]) {
            write_out(d, n);
            abort();
          }
          return 0;
        }"#;
    let project = Project::new();
    write(&project, &[], code);
    for byte in [0xf8_u8, 0xe8, 0x90, 0x91] {
        project.write(&format!("files/{}", 255 - byte), [byte]);
    }
    let line = "triage --target t.c --sanitize none --import files --json";
    project.cgfuzz(line).expect(1).only_finding();
}

#[test]
fn two_machines_that_met_the_bugs_in_another_order_end_with_two_findings() {
    let project = Project::new();
    write(&project, &["CHECK check", "TAB", "RETURN"], ESCAPES);
    for (name, input) in [("1", "a\tb"), ("2", "a\rb"), ("3", "\r\n\t"), ("4", "\\\r")] {
        project.write(&format!("files/{name}"), input);
    }
    let triage = |line: &str| {
        project
            .cgfuzz(&format!("triage {line} --target t.c --sanitize none"))
            .expect(1)
    };
    triage("here --import files");
    triage("there --import files/2");
    triage("third --import there --import files/1");
    let before = rows(&project, "here");
    assert_eq!(inputs(&before), ["\t", "\r"]);
    std::fs::create_dir(project.path("remote")).unwrap();
    let sync = format!("--sync file://{}", project.path("remote").display());
    triage(&format!("third {sync}"));
    triage(&format!("here {sync}"));
    assert_eq!(rows(&project, "here"), before);
    triage(&format!("third {sync}"));
    assert_eq!(inputs(&rows(&project, "third")), ["\t", "\r"]);
    // Here both directories have one finding, with the same id, for different bugs.
    triage("fourth --import files/1");
    triage("fourth --import there");
    assert_eq!(inputs(&rows(&project, "fourth")), ["\t", "\r"]);
}

#[test]
fn a_python_harness_shows_both_its_bugs_on_the_first_night() {
    let project = Project::new();
    let codec = "
def encode(data):
    out = bytearray()
    for byte in data:
        if byte == 9:
            out += b'  '
        elif byte == 13:
            continue
        else:
            out.append(byte)
    return bytes(out)
";
    project.write("codec.py", codec);
    let harness = "
import codec

def TestOneInput(data):
    if codec.encode(data) != data:
        raise ValueError('changed')
";
    project.write("t.py", harness);
    night(&project, "--target t.py --seed abc --iterations 5000").expect(1);
    assert_eq!(inputs(&rows(&project, "crashes")), ["\t", "\r"]);
    night(
        &project,
        "--target t.py --seed abc --iterations 500 --rng-seed 2",
    )
    .expect(0);
}
