//! Each technique of the search, on a kind of bug that needs it; and what the search keeps for the next run.

mod common;

use std::collections::BTreeMap;

use common::{Project, harness};

/// The limit is far past what any of these needs; they end at their finding.
const UNTIL_FOUND: &str = "--rng-seed 1 --stop-on-first --time 300 --triage-time 0 --json";
const BRIEFLY: &str = "--rng-seed 1 --iterations 100000 --triage-time 0 --json";

/// Functions with this mark show the search neither edges nor comparisons.
const UNSEEN: &str = "#include <stddef.h>\n#include <stdint.h>\n#include <string.h>
#define UNSEEN __attribute__((no_sanitize_coverage, noinline)) static\n";

/// A piece of C for each item.
fn each<T>(items: impl Iterator<Item = T>, code: impl Fn(T) -> String) -> String {
    items.map(code).collect()
}

fn project_with(declarations: &str, body: &str) -> Project {
    let project = Project::new();
    let source = format!("{UNSEEN}{declarations}\n{}", harness(body));
    project.build("target", &source, "--sanitize none");
    project
}

/// The search reaches the target's `abort` with the technique, and in a short run does not without it.
#[track_caller]
fn needs(technique: &str, project: &Project, options: &str) {
    let without = format!("--corpus without --crashes unused --disable {technique}");
    project
        .cgfuzz(&format!(
            "run --target target {options} {without} {BRIEFLY}"
        ))
        .expect(0);
    finds_abort(project, options);
}

#[track_caller]
fn finds_abort(project: &Project, options: &str) {
    let run = project.cgfuzz(&format!("run --target target {options} {UNTIL_FOUND}"));
    assert_eq!(run.expect(1).each("class"), ["abort"]);
}

#[test]
fn nearness_climbs_to_a_value_that_the_program_has_scrambled() {
    let project = project_with(
        "static volatile uint64_t key = 0x5bd1e9955bd1e995;",
        "uint64_t field; if (size != 8) return 0; memcpy(&field, data, 8);
         if (((field << 13 | field >> 51) ^ key) == 0x0123456789abcdef) abort();",
    );
    needs("nearness", &project, "--seed 12345678");
}

#[test]
fn a_match_with_a_row_of_a_table_leads_on_to_the_field_that_the_row_asks_for() {
    let rows = (1..=300_u32).map(|row| {
        let [tag, kind] = [0x9e37_79b1_u32, 0x85eb_ca6b].map(|factor| row.wrapping_mul(factor));
        format!("{{{tag}u, {kind}u, {}}},", u8::from(row != 211))
    });
    let table = format!(
        "struct {{ uint32_t tag, kind, has_reader; }} rows[] = {{{}}};",
        rows.collect::<String>()
    );
    let body = "uint32_t field[2]; if (size != 8) return 0; memcpy(field, data, 8);
        int row = 300; for (int at = 0; at < 300; at++) if (rows[at].tag == field[0]) row = at;
        if (row < 300 && rows[row].kind == field[1] && !rows[row].has_reader) abort();";
    needs(
        "matches,nearness",
        &project_with(&table, body),
        "--seed 12345678",
    );
}

#[test]
fn depth_grows_a_recursion_past_what_hit_counts_can_tell() {
    let parser = "UNSEEN int is_balanced(const uint8_t *text, size_t size) {
          for (size_t at = 0; at < size / 2; at++) if (text[at] != '(' || text[size - 1 - at] != ')') return 0;
          return size % 2; }
        __attribute__((noinline)) static int nest(const uint8_t *text) {
          volatile char frame[200]; frame[0] = 1; return *text == '(' ? nest(text + 1) + frame[0] : 0; }
        UNSEEN int is_too_deep(int levels) { return levels > 1600; }";
    let body = "if (is_balanced(data, size) && is_too_deep(nest(data))) abort();";
    needs("depth", &project_with(parser, body), "--seed ((x))");
}

#[test]
fn context_tells_the_calls_of_one_helper_apart() {
    let helper = "#include <setjmp.h>
        static jmp_buf on_error; static const uint8_t *next;
        UNSEEN uint8_t take(void) { return *next++; }
        __attribute__((noinline)) static void expect(uint8_t wanted) { if (take() != wanted) longjmp(on_error, 1); }
        #include <stdlib.h>
        __attribute__((no_sanitize_coverage, noinline)) static void parse(void) { CALLS abort(); }";
    let calls = each(1..=28, |step| format!("expect({});", step * 9));
    let body = "next = data; if (size == 28 && !setjmp(on_error)) parse();";
    let project = project_with(&helper.replace("CALLS", &calls), body);
    needs("context", &project, "--seed aaaaaaaaaaaaaaaaaaaaaaaaaaaa");
}

#[test]
fn with_gcc_the_corpus_has_each_of_the_case_labels_that_share_their_code() {
    let labels = each('a'..='p', |label| format!("case '{label}': "));
    let body = format!(
        "if (size == 1) switch (data[0]) {{ {labels} sink = 1; break; case 'q': sink = 2; break; case 's': sink = 3; }}"
    );
    let project = project_with("", &body);
    let labels_after = |options: &str| {
        let search = "--max-input-size 1 --rng-seed 1 --iterations 300000";
        project
            .cgfuzz(&format!("run --target target {search} {options}"))
            .expect(0);
        let files = project.list("corpus/target").into_iter();
        let inputs = files.map(|name| project.read(&format!("corpus/target/{name}")));
        inputs
            .filter(|input| matches!(input[..], [b'a'..=b'p']))
            .count()
    };
    assert!(labels_after("--disable cases") < 4);
    // The measure gets its turns by chance, so the search goes on until it has had some.
    common::wait_until("every label is in the corpus", || labels_after("") == 16);
}

#[test]
fn nested_sizes_are_mended_when_their_content_grows() {
    let parser = "UNSEEN size_t levels_of(const uint8_t *data, size_t size) {
          size_t levels = 0;
          for (; size >= 4 && data[0] == 0xc0 && (data[1] << 8 | data[2]) == size - 3; levels++) data += 3, size -= 3;
          return levels; }
        UNSEEN int overflows(size_t size) { return size > 100; }";
    let steps = each(1..=4, |level| {
        format!("if (levels >= {level}) sink = {level}; ")
    });
    let body = format!(
        "size_t levels = levels_of(data, size); {steps} if (levels == 4 && overflows(size)) abort();"
    );
    let project = project_with(parser, &body);
    project.write("seed", b"\xc0\0\x0d\xc0\0\x0a\xc0\0\x07\xc0\0\x04name");
    needs("fields", &project, "--seeds seed");
}

/// An interpreter of calls such as `open(read(x))` that finds names in a table, out of the search's sight.
const CALLS: &str = r#"const char *names[] = {"open", "read", "seek", "truncate", "rewind", "shutdown"};
    UNSEEN int call(const char **at, const char *end, int *order) {
      if (*at < end && **at == 'x') return ++*at, 1;
      for (int row = 0; row < 6; row++) {
        const char *name = names[row], *next = *at;
        while (*name && next < end && *next == *name) name++, next++;
        if (*name || next == end || *next != '(') continue;
        *at = next + 1, *order = *order % 1000 * 10 + row + 1;
        return call(at, end, order) && *at < end && *(*at)++ == ')';
      }
      return 0; }
    UNSEEN int is_fatal(int order) { return order % 100 == 64; }"#;

#[test]
fn words_of_the_program_replace_whole_tokens_and_keep_the_text_valid() {
    let body = "const char *at = (const char *)data, *end = at + size; int order = 0;
        if (call(&at, end, &order) && at == end) { sink = 1; if (is_fatal(order)) abort(); }";
    let project = project_with(CALLS, body);
    let seed = "--seed open(read(x))";
    project
        .cgfuzz(&format!(
            "run --target target {seed} --corpus bare --disable strings {BRIEFLY}"
        ))
        .expect(0);
    needs("syntax", &project, seed);
}

#[test]
fn operands_from_the_end_of_a_long_table_reach_the_solver() {
    let body = "uint64_t field, row = 1; if (size != 8) return 0; memcpy(&field, data, 8);
        for (int number = 0; number < 2000; number++) {
          row = row * 6364136223846793005u + 1442695040888963407u;
          if (field == row && number > 1990) abort(); }";
    finds_abort(
        &project_with("", body),
        "--seed 12345678 --disable nearness",
    );
}

#[test]
fn fields_in_hexadecimal_or_in_another_case_reach_the_solver() {
    let body = r#"char text[32] = {0}; if (size != 20) return 0;
        for (int at = 0; at < 20; at++) text[at] = data[at] | 0x20;
        if (strtoul(text, NULL, 16) == 0xc0ffee42 && !strcmp(text + 9, "opensesame!")) abort();"#;
    finds_abort(
        &project_with("", body),
        "--seed 00A1B2C3:ABCdefGHIjk --disable nearness,strings",
    );
}

#[test]
fn edges_that_chance_decides_do_not_fill_the_corpus() {
    let cases = each(0..200, |case| {
        format!("case {case}: sink = {case}; break; ")
    });
    let body =
        format!("switch (rand() % 200) {{ {cases} }} if (size && data[0] == 'k') sink = -1;");
    let project = project_with("", &body);
    let run = project
        .cgfuzz(&format!("run --target target --seed a {BRIEFLY}"))
        .expect(0);
    assert!(run.json()["coverage"]["covered"].as_u64() > Some(200));
    let files = project.list("corpus/target");
    assert!(files.len() < 12, "{files:?}");
    assert!(files.iter().any(|name| {
        project
            .read(&format!("corpus/target/{name}"))
            .starts_with(b"k")
    }));
}

#[test]
fn an_input_whose_code_runs_once_in_a_process_is_kept() {
    let project = project_with(
        "static int is_loaded; __attribute__((noinline)) static void load(void) { is_loaded = 1; }
         UNSEEN void use(const uint8_t *data, size_t size) { if (size && data[0] == 'm' && !is_loaded) load(); }",
        "use(data, size);",
    );
    project
        .cgfuzz(&format!("run --target target --seed a {BRIEFLY}"))
        .expect(0);
    let files = project.list("corpus/target");
    assert!(files.iter().any(|name| {
        project
            .read(&format!("corpus/target/{name}"))
            .starts_with(b"m")
    }));
}

#[test]
fn the_next_search_goes_on_from_the_schedule_and_a_damaged_one_is_no_obstacle() {
    const SCHEDULE: &str = "crashes/.cgfuzz/schedule/target.json";
    let project = project_with(
        "",
        "if (size > 1 && data[0] == 'a') sink = data[1] == 'b' ? 1 : 2;",
    );
    let turns_after = |options: &str| -> BTreeMap<String, u64> {
        project
            .cgfuzz(&format!("run --target target --rng-seed 1 {options}"))
            .expect(0);
        let schedule: serde_json::Value = serde_json::from_slice(&project.read(SCHEDULE)).unwrap();
        let entries = schedule["entries"].as_object().unwrap().iter();
        entries
            .map(|(name, entry)| (name.clone(), entry["turns"].as_u64().unwrap()))
            .collect()
    };
    let first = turns_after("--iterations 200000");
    assert!(
        first
            .keys()
            .all(|name| project.list("corpus/target").contains(name))
    );
    let mut second = turns_after("--iterations 1");
    second.retain(|name, _| first.contains_key(name));
    assert!(second.values().sum::<u64>() > 2);
    assert!(second.iter().all(|(name, &turns)| turns >= first[name]));
    let wild = r#"{"entries": {}, "mutation": {"size_limit": 18446744073709551615, "turns": [[{"effort": -1, "finds": 1e300}]]}}"#;
    for damaged in ["{", wild] {
        project.write(SCHEDULE, damaged);
        assert!(!turns_after("--iterations 100").is_empty());
    }
}

#[test]
fn a_checking_build_sees_a_bug_that_depends_on_a_value_and_not_on_the_path() {
    let body = "if (size < 2) return 0; char *table = calloc(250, 1); sink = table[data[0] ^ data[1]]; free(table);";
    let project = Project::new();
    project.write("lookup.c", harness(body));
    let run = project.cgfuzz(&format!(
        "run --target lookup.c --check address --seed aa {UNTIL_FOUND}"
    ));
    assert_eq!(run.expect(1).each("class"), ["heap-buffer-overflow"]);
}

#[test]
fn an_entry_that_memory_has_no_room_for_is_mutated_from_its_file() {
    const LAST: u8 = 139;
    let cases = each(0..=LAST, |case| {
        format!("case {case}: sink = {case}; break; ")
    });
    // Only the last entry has the keyword, and nearly any of its mutants aborts.
    let body = format!(
        "if (size < 1 << 19) return 0; switch (data[0]) {{ {cases} }}
         if (has_keyword(data) && size != (1 << 20) + {LAST}) abort();"
    );
    let has_keyword = "UNSEEN int has_keyword(const uint8_t *data) { return *(const uint64_t *)(data + 8) == 0x8899aabb; }";
    let project = project_with(has_keyword, &body);
    for number in 0..=LAST {
        let mut input = vec![0; (1 << 20) + usize::from(number)];
        input[0] = number;
        if number == LAST {
            input[8..12].copy_from_slice(&0x8899_aabb_u32.to_le_bytes());
        }
        project.write(&format!("corpus/target/{number}"), input);
    }
    finds_abort(&project, "");
}
