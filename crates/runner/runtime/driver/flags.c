/* Reads libFuzzer's flags, and names each one that does nothing here. */
#include "driver.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define ENTRY(flag, preset, help) {#flag, preset, help, NULL, 0},
struct cgfuzz_flag_value cgfuzz_flags[CGFUZZ_FLAG_COUNT] = {CGFUZZ_SHARED_FLAGS(ENTRY) CGFUZZ_OWN_FLAGS(ENTRY)};

/* libFuzzer's other flags. Each list of names has a space at both ends. */
static const struct {
  const char *names, *reason;
  bool is_refused; /* the flag chooses what the run does or when it ends, so a run without it is of no use */
} other_flags[] = {
    {" len_control keep_seed cross_over cross_over_uniform_dist mutate_depth reduce_depth shuffle prefer_small shrink"
     " reduce_inputs use_counters use_memmem use_cmp fork_corpus_groups focus_function data_flow_trace entropic"
     " entropic_feature_frequency_threshold entropic_number_of_rarest_features entropic_scale_per_exec_time"
     " purge_allocator_interval ",
     "it tunes libFuzzer's own search", false},
    {" print_pcs print_funcs print_coverage print_full_coverage print_corpus_stats dump_coverage use_clang_coverage ",
     "`cgfuzz cov` shows what a corpus covers", false},
    {" report_slow_units trace_malloc features_dir mutation_graph_file ", "cgfuzz writes no such output", false},
    {" handle_int handle_term handle_xfsz handle_usr1 handle_usr2 handle_winexcept ", "it cannot be turned off", false},
    {" analyze_dict collect_data_flow exit_on_src_pos exit_on_item merge_inner minimize_crash_internal_step ",
     "cgfuzz has no such mode", true},
};

static bool is_named(const char *word, const char *name) {
  const size_t length = strlen(name);
  return strncmp(word + 1, name, length) == 0 && word[1 + length] == '=';
}

static struct cgfuzz_flag_value *find_flag(const char *word) {
  for (struct cgfuzz_flag_value *flag = cgfuzz_flags; flag < cgfuzz_flags + CGFUZZ_FLAG_COUNT; flag++)
    if (is_named(word, flag->name)) return flag;
  return NULL;
}

static void set_flag(struct cgfuzz_flag_value *flag, const char *word) {
  flag->text = strchr(word, '=') + 1;
  if (!flag->preset) return;
  /* libFuzzer stops reading at the first other character, so scripts with `-max_total_time=60s` exist. */
  char *end;
  flag->number = strtol(flag->text, &end, 10);
  const long most = flag == &cgfuzz_flags[CGFUZZ_FLAG_runs] ? LONG_MAX : UINT32_MAX;
  if (flag->number > most) flag->number = most;
  else if (!*end && end > flag->text) return;
  cgfuzz_log("WARNING: '%s' is read as -%s=%ld; give a plain whole number\n", word, flag->name, flag->number);
}

static void name_other_flag(const char *word) {
  const char *equals = strchr(word, '=');
  char spaced[64];
  snprintf(spaced, sizeof spaced, " %.*s ", equals ? (int)(equals - word - 1) : 0, word + 1);
  for (size_t i = 0; i < sizeof other_flags / sizeof *other_flags; i++) {
    if (!equals || !strstr(other_flags[i].names, spaced)) continue;
    const bool is_off = !equals[1] || strcmp(equals, "=0") == 0;
    if (other_flags[i].is_refused && !is_off) cgfuzz_refuse("'%s' cannot be done: %s", word, other_flags[i].reason);
    cgfuzz_log("WARNING: '%s' has no effect: %s\n", word, other_flags[i].reason);
    return;
  }
  cgfuzz_log("WARNING: unrecognized flag '%s'; use -help=1 to list all flags\n", word);
}

struct cgfuzz_paths cgfuzz_read_flags(int argc, char **argv) {
  struct cgfuzz_paths paths = {cgfuzz_reserve((size_t)(argc + 1) * sizeof(char *)), 0};
  for (int i = 0; i < CGFUZZ_FLAG_COUNT; i++)
    if (cgfuzz_flags[i].preset) cgfuzz_flags[i].number = atol(cgfuzz_flags[i].preset);
  for (int i = 1; i < argc && !CGFUZZ_NUMBER(ignore_remaining_args); i++) {
    char *word = argv[i];
    struct cgfuzz_flag_value *flag;
    if (word[0] != '-') paths.list[paths.count++] = word;
    else if (strcmp(word, "-help") == 0 || strcmp(word, "--help") == 0) CGFUZZ_NUMBER(help) = 1;
    else if ((flag = find_flag(word))) set_flag(flag, word);
    else if (word[1] != '-') name_other_flag(word);
    else if (find_flag(word + 1)) cgfuzz_log("WARNING: did you mean '%s' (single dash)?\n", word + 1);
    else cgfuzz_log("INFO: '%s' starts with '--', so it is left to the harness\n", word);
  }
  return paths;
}

void cgfuzz_print_help(const char *program) {
  cgfuzz_log("Usage:\n\n"
             "  %s [-flag=value]... [DIR]...   fuzz; new inputs go to the first folder\n"
             "  %s [-flag=value]... FILE...    run each file\n\n"
             "This harness takes libFuzzer's command line, and searches with cgfuzz.\n\n"
             "Flags, with their defaults:\n",
             program, program);
  for (const struct cgfuzz_flag_value *flag = cgfuzz_flags; flag < cgfuzz_flags + CGFUZZ_FLAG_COUNT; flag++)
    cgfuzz_log(" %-22s\t%s\t%s\n", flag->name, flag->preset ? flag->preset : "0", flag->help);
  cgfuzz_log("\nA word that starts with '--' is left to the harness.\n");
}
