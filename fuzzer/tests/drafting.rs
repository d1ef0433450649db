//! `cgfuzz harness` on C and C++ libraries. Each library has traps: a contract that a careless harness would break.

mod common;

use common::{Project, Ran};
use serde_json::Value;

/// Drafting ends by itself long before this, once nothing is left to try.
const OPTIONS: &str = "--time 10m --workers 2 --json -o fuzz";

const NOTES_H: &str = "#include <stddef.h>
typedef struct notes_reader notes_reader;
typedef struct notes_book notes_book;
/* Call this first. */
int notes_init(void);
notes_reader *notes_reader_new(void);
void notes_reader_free(notes_reader *reader);
int notes_reader_feed(notes_reader *reader, const unsigned char *bytes, size_t length);
notes_book *notes_reader_finish(notes_reader *reader);
void notes_book_free(notes_book *book);
size_t notes_count(const notes_book *book);
int notes_kind_at(const notes_book *book, size_t index);
int notes_slot(const notes_book *book, int slot);
char *notes_render(const notes_book *book);
char *notes_title(notes_book *book);
int notes_is_list(const notes_book *book);
int notes_list_depth(const notes_book *book);
void notes_write_all(const notes_book *book, char *out);
";

/// `notes_render` has a bug behind the line `!boom`, if `BUG` is defined.
const NOTES_C: &str = r#"#include "notes.h"
#include <assert.h>
#include <stdlib.h>
#include <string.h>
struct notes_book { size_t count; char *kinds; char title[8]; int slots[2], is_odd; };
struct notes_reader { notes_book *book; };
static const char *markers;
int notes_init(void) { markers = "-*!"; return 0; }
notes_reader *notes_reader_new(void) { return calloc(1, sizeof(notes_reader)); }
void notes_book_free(notes_book *book) { if (book) free(book->kinds); free(book); }
void notes_reader_free(notes_reader *reader) { notes_book_free(reader->book); free(reader); }
int notes_reader_feed(notes_reader *reader, const unsigned char *bytes, size_t length) {
  if (length < 2 || bytes[0] != 'N' || bytes[1] != '\n') return -1;
  notes_book *book = reader->book = calloc(1, sizeof *book);
  for (size_t at = 2; at < length; at++) {
    if (bytes[at - 1] != '\n' || !memchr(markers, bytes[at], 3)) continue;
    if (length - at >= 5 && !memcmp(bytes + at, "!boom", 5)) book->is_odd = 1;
    book->kinds = realloc(book->kinds, book->count + 1);
    book->kinds[book->count++] = (char)bytes[at];
  }
  return 0;
}
notes_book *notes_reader_finish(notes_reader *reader) {
  notes_book *book = reader->book;
  if (book->count > 3) book->title[0] = 'T';
  reader->book = NULL;
  return book;
}
size_t notes_count(const notes_book *book) { return book->count; }
int notes_kind_at(const notes_book *book, size_t index) {
  if (book->kinds[index] == '-') return 1;
  return book->kinds[index] == '*' ? 2 : 3;
}
int notes_slot(const notes_book *book, int slot) { return book->slots[slot] + (book->count ? book->kinds[slot] : 1); }
char *notes_render(const notes_book *book) {
  char *text = calloc(book->count + 1, 1);
  for (size_t at = 0; at < book->count; at++) text[at] = book->kinds[at] == '-' ? 'a' : 'b';
#ifdef BUG
  if (book->is_odd) text[book->count + 1] = 0;
#endif
  return text;
}
char *notes_title(notes_book *book) { return book->count > 1 ? book->title : book->title + 1; }
int notes_is_list(const notes_book *book) { return book->count && book->kinds[0] == '-'; }
int notes_list_depth(const notes_book *book) {
  assert(notes_is_list(book));
  return book->count > 1 && book->kinds[1] == '-' ? 2 : 1;
}
void notes_write_all(const notes_book *book, char *out) { memset(out, 1, book->count * 100000); }
"#;

fn notes(project: &Project) {
    project.write("include/notes.h", NOTES_H);
    project.write("notes.c", NOTES_C);
    project.write("seeds/list", "N\n-a\n*b\n");
    project.write("seeds/plain", "N\n*a\n");
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// The paths of the harnesses, each of which must compile without a warning.
fn harnesses(project: &Project, ran: &Ran, compiler: &str, flags: &str) -> Vec<String> {
    let json = ran.json();
    let all = json["harnesses"].as_array().unwrap().iter();
    let paths: Vec<_> = all.map(|one| text(&one["path"]).to_owned()).collect();
    for path in &paths {
        let mut command = project.program(compiler);
        command.args(["-Wall", "-Wextra", "-Werror", "-fsyntax-only", path]);
        Ran::of(command.args(flags.split_whitespace())).expect(0);
    }
    paths
}

fn fuzz(project: &Project, path: &str, flags: &str, options: &str) -> Ran {
    let mut command = project.command(&format!("run --target {path} --json {options}"));
    Ran::of(command.arg(format!("--cflags={flags}")))
}

fn keeps_the_contracts(project: &Project) {
    notes(project);
    project.write("fuzz/fuzz_reader_feed.c", "mine");
    let flags = "notes.c -Iinclude";
    let ran = project
        .cgfuzz(&format!(
            "harness include/notes.h --seeds seeds {OPTIONS} -- {flags}"
        ))
        .expect(0);
    let paths = harnesses(project, &ran, "gcc", "-Iinclude");
    assert_eq!(paths, ["fuzz/fuzz_reader_feed_2.c"]);
    assert_eq!(project.text("fuzz/fuzz_reader_feed.c"), "mine");
    let source = project.text(&paths[0]);
    for wanted in [
        "#include \"notes.h\"",
        "notes_init()",
        "notes_render(",
        "notes_kind_at(",
        "notes_title(",
    ] {
        assert!(source.contains(wanted), "no {wanted} in:\n{source}");
    }
    let json = ran.json();
    assert_eq!(
        json["unreached"],
        serde_json::json!(["notes_slot", "notes_write_all"]),
        "{source}"
    );
    let failures = json["failures"].as_array().unwrap();
    assert!(
        failures.iter().all(|one| one["blame"] == "unclear"),
        "{json}"
    );

    fuzz(
        project,
        &paths[0],
        flags,
        "--seeds seeds --iterations 50000",
    )
    .expect(0);
    let with_bug = format!("{flags} -DBUG");
    let found = fuzz(
        project,
        &paths[0],
        &with_bug,
        "--seeds seeds --stop-on-first --time 2m",
    );
    assert_eq!(found.expect(1).only_finding()["function"], "notes_render");
    project.assert_nothing_is_left();
}

#[test]
fn a_harness_keeps_the_librarys_contracts_and_finds_its_bug() {
    keeps_the_contracts(&Project::new());
}

#[test]
#[ignore = "needs clang-19"]
fn so_it_does_with_clang() {
    keeps_the_contracts(&Project::with_compiler("clang-19"));
}

#[test]
fn a_bug_that_drafting_meets_is_shown_with_evidence_that_replays() {
    let project = Project::new();
    project.write(
        "pairs.h",
        "int pairs_parse(const char *text);
#ifdef PAIRS_IMPLEMENTATION
int pairs_parse(const char *text) {
  int count = 0;
  for (; *text; text++) {
    if (*text == '=') count++;
    if (*text == '\\\\') text++;
  }
  return count;
}
#endif
",
    );
    let ran = project
        .cgfuzz(&format!("harness pairs.h {OPTIONS}"))
        .expect(0);
    let paths = harnesses(&project, &ran, "gcc", "");
    let source = project.text(&paths[0]);
    assert!(
        source.contains("#define PAIRS_IMPLEMENTATION\n#include \"../pairs.h\""),
        "{source}"
    );
    let failure = &ran.json()["failures"][0];
    assert_eq!(
        (text(&failure["function"]), text(&failure["blame"])),
        ("pairs_parse", "library")
    );
    assert!(
        project
            .text(text(&failure["report"]))
            .contains("heap-buffer-overflow")
    );
    let options = format!("--seeds {} --iterations 0", text(&failure["input"]));
    let replayed = fuzz(&project, text(&failure["harness"]), "-DAGAIN", &options).expect(1);
    assert_eq!(replayed.only_finding()["function"], "pairs_parse");
}

#[test]
fn examples_show_the_call_and_the_constant_that_the_header_does_not() {
    let project = Project::new();
    project.write(
        "gate.h",
        "#include <stdio.h>
typedef struct gate gate;
gate *gate_new(void);
void gate_free(gate *g);
void gate_arm(gate *g, int code);
int gate_read(gate *g, FILE *in);
",
    );
    project.write(
        "gate.c",
        "#include <stdlib.h>
#include \"gate.h\"
struct gate { int code; };
gate *gate_new(void) { return calloc(1, sizeof(gate)); }
void gate_free(gate *g) { free(g); }
void gate_arm(gate *g, int code) { g->code = code; }
int gate_read(gate *g, FILE *in) {
  if (g->code != 4711) abort();
  int lines = 0;
  for (int c; (c = getc(in)) != EOF;) if (c == '\\n') lines++;
  return lines;
}
",
    );
    project.write(
        "tests/a.c",
        "int main(void) { gate *g = gate_new(); gate_arm(g, 4711); return gate_read(g, stdin); }",
    );
    let command = format!("harness gate.h {OPTIONS}");
    let flags = "gate.c -std=c99";
    project
        .cgfuzz(&format!("{command} -- {flags}"))
        .expect(2)
        .says("--examples");
    let ran = project
        .cgfuzz(&format!("{command} --examples tests -- {flags}"))
        .expect(0);
    let paths = harnesses(&project, &ran, "gcc", "-std=c99");
    assert!(project.text(&paths[0]).contains(", 4711);"));
    fuzz(&project, &paths[0], flags, "--iterations 2000").expect(0);
}

#[test]
fn a_cxx_class_gets_a_harness_that_catches_only_the_librarys_exception() {
    let project = Project::new();
    project.write(
        "sums.hpp",
        "#include <istream>
#include <stdexcept>
namespace sums {
struct Error : std::runtime_error { using std::runtime_error::runtime_error; };
class Sum {
  int total_ = 0;
public:
  explicit Sum(std::istream &in) {
    for (char c; in.get(c);) {
      if (c < '0' || c > '9') throw Error(\"no digit\");
      if (total_ < 1000) total_ += c - '0';
    }
  }
  const char *describe() const { return total_ > 9 ? \"large\" : total_ ? \"small\" : \"none\"; }
};
}
",
    );
    project.write("seed", "123");
    let ran = project
        .cgfuzz(&format!("harness sums.hpp --seeds seed {OPTIONS}"))
        .expect(0);
    let paths = harnesses(&project, &ran, "g++", "");
    let source = project.text(&paths[0]);
    for wanted in [
        "sums::Sum sum(stream);",
        "sum.describe();",
        "catch (const sums::Error &)",
    ] {
        assert!(source.contains(wanted), "no {wanted} in:\n{source}");
    }
    assert_eq!(source.matches("catch (").count(), 1, "{source}");
    fuzz(&project, &paths[0], "-DAGAIN", "--iterations 2000").expect(0);
}

#[test]
fn what_cannot_be_drafted_is_an_error_that_names_the_cause() {
    let project = Project::new();
    notes(&project);
    project.write("broken.h", "int parse(const char *text, missing_t size);\n");
    project.write(
        "numbers.h",
        "int add(int a, int b);\nint run_shell(const char *command);\n",
    );
    project.write(
        "part.c",
        "#include \"notes.h\"\nint helper(void);\nint notes_init(void) { return helper(); }\n",
    );
    project.write("taken", "");
    for (arguments, cause) in [
        ("broken.h -o fuzz", "missing_t"),
        ("numbers.h -o fuzz", "no usable function"),
        ("include/notes.h -o fuzz", "no source defines notes_"),
        ("include/notes.h -o fuzz -- gone.c", "gone.c does not exist"),
        ("include/notes.h -o fuzz -- part.c -Iinclude", "helper"),
        ("gone.h -o fuzz -- notes.c", "gone.h does not exist"),
        (
            "include/notes.h -o taken -- notes.c -Iinclude",
            "taken is a file",
        ),
    ] {
        let ran = project.cgfuzz(&format!("harness {arguments}"));
        ran.expect(2).says(cause);
        assert!(!project.path("fuzz").exists(), "{arguments}");
    }
}

#[test]
fn a_draft_that_would_change_a_file_is_stopped_whatever_its_function_is_called() {
    let project = Project::new();
    let victim = project.path("victim");
    project.write("victim", "mine");
    project.write("jobs.h", "int jobs_tidy(const char *where);\nint jobs_keep(const char *to);\nint jobs_run(const char *what);\n");
    project.write(
        "jobs.c",
        format!(
            "#include <stdio.h>\n#include <stdlib.h>
int jobs_tidy(const char *where) {{ return *where == 'a' ? remove({victim:?}) : 0; }}
int jobs_keep(const char *to) {{ return *to == 'a' ? fclose(fopen({victim:?}, \"w\")) : 0; }}
int jobs_run(const char *what) {{ return *what == 'a' ? system(\"true\") : 0; }}
"
        ),
    );
    let ran = project.cgfuzz(&format!("harness jobs.h {OPTIONS} -- jobs.c"));
    ran.expect(2).says("acts outside its process");
    assert_eq!(project.text("victim"), "mine");
    assert!(!project.path("fuzz").exists());
}

#[test]
fn what_comments_demand_is_given_and_a_tokenizer_is_run_to_its_end() {
    let project = Project::new();
    project.write(
        "words.h",
        "#include <stddef.h>
int words_count(const char *text, size_t length); /* The text needs 2 bytes of padding. */
size_t words_doubled_size(size_t length);
/* `out` has words_doubled_size(length) bytes. */
int words_decode(char *out, const char *text, size_t length);
typedef struct { const char *at, *end; int numbers; } words_scanner;
typedef enum { WORDS_EOF, WORDS_NUMBER, WORDS_LETTER } words_token;
void words_scanner_init(words_scanner *scanner, const char *text, size_t length);
words_token words_next(words_scanner *scanner);
",
    );
    project.write(
        "words.c",
        "#include <stdlib.h>
#include \"words.h\"
int words_count(const char *text, size_t length) {
  int count = 0;
  for (size_t at = 0; at < length; at++) if (text[at] == '~' && text[at + 2] != '~') count++;
  return count;
}
size_t words_doubled_size(size_t length) { return 2 * length; }
int words_decode(char *out, const char *text, size_t length) {
  for (size_t at = 0; at < length; at++) if (text[at] != ' ') out[2 * at] = out[2 * at + 1] = text[at];
  return 0;
}
void words_scanner_init(words_scanner *s, const char *text, size_t length) { *s = (words_scanner){text, text + length, 0}; }
words_token words_next(words_scanner *s) {
  if (s->at == s->end) return WORDS_EOF;
  char next = *s->at++;
  if (next < '0' || next > '9') return WORDS_LETTER;
  if (s->numbers++ > 0 && next == '7') s->numbers = getenv(\"BUG\") ? *(volatile int *)0 : 0;
  return WORDS_NUMBER;
}
",
    );
    project.write("seed", "a1b27~ x");
    let ran = project
        .cgfuzz(&format!(
            "harness words.h --seeds seed {OPTIONS} -- words.c"
        ))
        .expect(0);
    assert_eq!(ran.json()["failures"], serde_json::json!([]));
    let paths = harnesses(&project, &ran, "gcc", "");
    let sources: String = paths.iter().map(|path| project.text(path)).collect();
    for wanted in [
        "calloc(size + 2, 1)",
        "malloc(needed)",
        "== WORDS_EOF) {\n      break;",
    ] {
        assert!(sources.contains(wanted), "no {wanted} in:\n{sources}");
    }
    for path in &paths {
        fuzz(&project, path, "words.c", "--seeds seed --iterations 5000").expect(0);
    }
    let mut command = project.command(
        "run --target fuzz/fuzz_scanner_init.c --cflags=words.c --seeds seed --iterations 0 --json",
    );
    let found = Ran::of(command.env("BUG", "1")).expect(1);
    assert_eq!(found.only_finding()["function"], "words_next");
}

#[test]
fn a_value_is_not_freed_after_a_call_that_takes_it_over() {
    let project = Project::new();
    project.write(
        "mail.h",
        "typedef struct { char *body; } mail_letter;
int mail_parse(mail_letter *out, const char *text);
void mail_letter_free(mail_letter *letter);
int mail_post(mail_letter *letter);
",
    );
    // Only on its rare way out does `mail_post` leave a pointer to what it has freed.
    project.write(
        "mail.c",
        "#include <stdlib.h>\n#include <string.h>\n#include \"mail.h\"
int mail_parse(mail_letter *out, const char *text) {
  if (*text != 'M') return -1;
  out->body = strcpy(malloc(strlen(text) + 1), text);
  return 0;
}
void mail_letter_free(mail_letter *letter) { free(letter->body); }
int mail_post(mail_letter *letter) {
  int is_refused = letter->body[1] == '!' && !letter->body[2];
  free(letter->body);
  if (is_refused) return -1;
  letter->body = NULL;
  return 0;
}
",
    );
    for seed in 'a'..='z' {
        project.write(&format!("seeds/{seed}"), format!("M{seed}"));
    }
    let line = format!("harness mail.h --seeds seeds {OPTIONS} -- mail.c");
    let paths = harnesses(&project, &project.cgfuzz(&line).expect(0), "gcc", "");
    let source = project.text(&paths[0]);
    assert!(source.contains("  mail_post(&"), "{source}");
    fuzz(&project, &paths[0], "mail.c", "--seed M! --iterations 2000").expect(0);
}

/// Drafts for `lib.h` and `lib.c` from one seed. Returns the best harness's path and text, and the failures.
fn best_draft(project: &Project, header: &str, code: &str, seed: &str) -> (String, String, Value) {
    project.write("lib.h", format!("#include <stddef.h>\n{header}"));
    let includes = "#include <stdlib.h>\n#include <string.h>\n#include \"lib.h\"";
    project.write("lib.c", format!("{includes}\n{code}"));
    project.write("seed", seed);
    let line = format!("harness lib.h --seeds seed {OPTIONS} -- lib.c");
    let ran = project.cgfuzz(&line).expect(0);
    let path = harnesses(project, &ran, "gcc", "").remove(0);
    let source = project.text(&path);
    (path, source, ran.json()["failures"].clone())
}

#[test]
fn a_library_reads_through_a_callback_and_an_overflow_there_is_its_own() {
    let project = Project::new();
    let (_, source, failures) = best_draft(
        &project,
        "int rows_load(int (*read)(void *user, char *bytes, int size), void *user);",
        "int rows_load(int (*read)(void *, char *, int), void *user) {
  char head[2], *row = malloc(8);
  int count = 0;
  while (read(user, head, 2) == 2 && head[0] == 'R') count += read(user, row, head[1] & 15) > 0;
  free(row);
  return count;
}",
        "R\x02abR\x01c, and some text after the rows",
    );
    assert!(source.contains("rows_load(read_input, NULL)"), "{source}");
    assert_eq!(
        (text(&failures[0]["class"]), text(&failures[0]["blame"])),
        ("heap-buffer-overflow", "library")
    );
}

#[test]
fn a_count_of_consumed_bytes_is_success_and_a_struct_gets_its_version() {
    let project = Project::new();
    let (_, source, failures) = best_draft(
        &project,
        "#define TALLY_VERSION 3
typedef struct { int version, digits; } tally;
size_t tally_parse(tally *sum, const char *text, size_t length);
int tally_kind(const tally *sum);",
        "size_t tally_parse(tally *sum, const char *text, size_t length) {
  size_t at = 0;
  for (; sum->version == 3 && at < length && text[at] != ' '; at++) if (text[at] <= '9') sum->digits++;
  return at;
}
int tally_kind(const tally *sum) { return sum->digits > 2 ? atoi(\"1\") : sum->digits ? atoi(\"2\") + 1 : 0; }",
        "a1b2",
    );
    for wanted in ["sum.version = TALLY_VERSION;", "if (consumed != size)"] {
        assert!(source.contains(wanted), "no {wanted} in:\n{source}");
    }
    assert_eq!(failures, serde_json::json!([]));
}

#[test]
fn a_number_without_a_name_after_a_string_is_not_taken_for_its_length() {
    let project = Project::new();
    let (path, source, failures) = best_draft(
        &project,
        "int globs_compile(const char *, int);",
        "int globs_compile(const char *text, int flags) {
  int stars = 0;
  for (; *text; text++) if (*text == '*') stars++;
  return flags > 200 ? text[flags] : stars;
}",
        "a*b",
    );
    assert!(source.contains("globs_compile(text, 0);"), "{source}");
    assert_eq!(failures, serde_json::json!([]));
    project.write("long", "*".repeat(300));
    fuzz(&project, &path, "lib.c", "--seeds long --iterations 0").expect(0);
}

#[test]
fn a_parent_is_null_what_is_looked_up_is_not_freed_and_an_index_is_no_guess() {
    let project = Project::new();
    let (path, source, failures) = best_draft(
        &project,
        "typedef struct tree tree;
tree *tree_new(void);
void tree_free(tree *node);
tree *tree_parse(tree *parent, const char *text);
int tree_get_twin(const tree *node, tree **twin);
int tree_count(const tree *node);
int tree_weight_at(const tree *node, int index);",
        "struct tree { char text[8]; };
tree *tree_new(void) { return calloc(1, sizeof(tree)); }
void tree_free(tree *node) { free(node); }
tree *tree_parse(tree *parent, const char *text) {
  if (*text != '(') return NULL;
  tree *node = parent ? parent : tree_new();
  strncpy(node->text, text + 1, 7);
  return node;
}
int tree_get_twin(const tree *node, tree **twin) {
  if (node->text[0] != '=') return -1;
  *twin = (tree *)node;
  return 0;
}
int tree_count(const tree *node) { return (int)strlen(node->text); }
int tree_weight_at(const tree *node, int index) {
  return node->text[index] == '~' && index == 3 ? node->text[index] << (10 * index) : atoi(node->text);
}",
        "(=abc",
    );
    for wanted in [
        "tree_parse(NULL, text)",
        "tree_get_twin(",
        "tree_weight_at(",
    ] {
        assert!(source.contains(wanted), "no {wanted} in:\n{source}");
    }
    let all = failures.as_array().unwrap().iter();
    let shown: Vec<_> = all
        .map(|one| (text(&one["function"]), text(&one["blame"])))
        .collect();
    assert_eq!(shown, [("tree_weight_at", "library")]);
    fuzz(&project, &path, "lib.c", "--seeds seed --iterations 0").expect(0);
}

#[test]
fn a_null_of_the_drafts_is_not_shown_as_a_failure_on_an_empty_input() {
    let project = Project::new();
    let (_, source, failures) = best_draft(
        &project,
        "int key_find(const char *wanted, const char *text, size_t length);",
        "static int is_same(const char *one, const char *other, size_t length) { return !strncmp(one, other, length); }
int key_find(const char *wanted, const char *text, size_t length) {
  int count = is_same(wanted, text, length);
  for (size_t at = 0; at < length; at++) if (text[at] == 'k') count++;
  return count;
}",
        "key",
    );
    assert!(source.contains("key_find(\"a\", "), "{source}");
    assert_eq!(failures, serde_json::json!([]));
}

#[test]
fn a_draft_is_to_blame_if_the_library_uses_its_variable_as_an_array_or_after_its_end() {
    let project = Project::new();
    let (path, source, failures) = best_draft(
        &project,
        "typedef struct { int depth; } tape_info;
typedef struct tape tape;
tape *tape_new(void);
void tape_free(tape *reel);
int tape_parse(tape *reel, const char *text);
void tape_watch(tape *reel, tape_info *info);
void tape_sizes(const tape *reel, int *first);",
        "struct tape { tape_info *info; char kind; };
tape *tape_new(void) { return calloc(1, sizeof(tape)); }
void tape_free(tape *reel) { if (reel->info && reel->kind == '~') reel->info->depth = 1; free(reel); }
int tape_parse(tape *reel, const char *text) { return *text == 'T' ? reel->kind = text[1], 0 : -1; }
void tape_watch(tape *reel, tape_info *info) { if (reel->kind) reel->info = info; }
void tape_sizes(const tape *reel, int *first) { if (reel->kind == '}') first[1] = 0; }",
        "Ta",
    );
    assert_eq!(failures, serde_json::json!([]), "{source}");
    fuzz(
        &project,
        &path,
        "lib.c",
        "--seed T~ --seed T} --iterations 0",
    )
    .expect(0);
}
