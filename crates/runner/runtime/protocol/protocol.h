/* The batch protocol: one shared mapping, and a socket that only wakes the other side.
   Mirrored by src/protocol.rs, whose test compares the two.

   cgfuzz appends inputs to the log (CGFUZZ_LOG), says which of them to run, increments `request` and rings,
   which is to write one byte to the socket. The target copies `request` to `accepted`, runs inputs until one
   needs attention, fills in the answer, copies `accepted` to `answered` and rings back. All state is in the
   mapping, so a spurious or lost ring changes nothing. */
#ifndef CGFUZZ_PROTOCOL_H
#define CGFUZZ_PROTOCOL_H

#include <stdint.h>

#define CGFUZZ_VERSION 0x63670001u

enum {
  CGFUZZ_CHANNEL_FD = 220,
  CGFUZZ_MEMORY_FD = 221,
  CGFUZZ_REPORT_FD = 222,       /* a copy of stderr that outlives what the program does to descriptor 2 */
  CGFUZZ_SANITIZER_FD = 223,    /* a copy of that one, which a sanitizer may close */
  CGFUZZ_USER_STDOUT_FD = 224,  /* under libFuzzer's command line, the streams that the harness is to print to */
  CGFUZZ_USER_STDERR_FD = 225,
  CGFUZZ_INTERRUPT_SIGNAL = 62, /* asks a running input for its stack */
  CGFUZZ_CALLER_SIGNAL = 61,    /* asks for the Python frames under a native report */
  CGFUZZ_REPORT_STATUS = 86,    /* the exit status after a sanitizer's or our own fatal report */
};

enum {
  CGFUZZ_MAX_EDGES = 1 << 24,
  CGFUZZ_MAX_BATCH = 1 << 16,
  CGFUZZ_MAX_WATCHED = 1024,
  CGFUZZ_KNOWN_SLOTS = 4096,
  CGFUZZ_BLOCK = 32, /* counters per trace block */
  CGFUZZ_RARITY_SLOTS = 4096,
  CGFUZZ_LATE_MODULES = 1024,
  CGFUZZ_OPTIONS_SLOT = 4096, /* bytes for each text in CGFUZZ_OWN_OPTIONS */
  CGFUZZ_MAX_COMPARISONS = 1 << 14,
  CGFUZZ_OPERAND_BYTES = 32,
  CGFUZZ_MAX_READS = 1 << 14,
  CGFUZZ_MAX_READ_STACKS = 1024,
  CGFUZZ_READ_FRAMES = 16,
  CGFUZZ_MAX_READ_MODULES = 16,
  CGFUZZ_MAX_LISTENERS = 16,
  CGFUZZ_LISTENER_TEXT = 128,
  CGFUZZ_MAX_PASSAGES = 200,
  CGFUZZ_PASSAGE_BYTES = 4096,
  CGFUZZ_MODULE_PATH = 4096,
  CGFUZZ_SCORE_SLOTS = 1 << 17, /* for each cgfuzz_measure */
  CGFUZZ_MAX_SCORES = 1 << 14,
  CGFUZZ_MAX_HITS = 3 << 20,
};

/* Offsets in the mapping, which is sparse. From SEEN on, the target can only read. */
enum {
  CGFUZZ_OWN_OPTIONS = 1 << 19,  /* the program's built-in sanitizer options; see options.c */
  CGFUZZ_EXTRA_COUNTERS = 3 << 18, /* two u32: the range of edges that are the program's own counters */
  CGFUZZ_RESETS = 13 << 16,      /* struct cgfuzz_resets */
  CGFUZZ_KNOWN_LEAKS = 14 << 16, /* u32 hashes of stacks, which outlive the process that is reset; see reach.c */
  CGFUZZ_HASHES = 1 << 20,       /* u32 per input of the batch */
  CGFUZZ_TRACE_STARTS = 2 << 20, /* u32 per trace block: its first edge */
  CGFUZZ_TRACE_BLOCKS = 6 << 20, /* the hit-count bucket of each edge in the block */
  CGFUZZ_EXCHANGE = 23 << 20,    /* struct cgfuzz_exchange */
  CGFUZZ_COMPARISONS = 24 << 20, /* struct cgfuzz_comparison */
  CGFUZZ_READS = 51 << 19,       /* struct cgfuzz_read_log */
  CGFUZZ_MUTANTS = 26 << 20,     /* the records that a custom mutator made */
  CGFUZZ_HITS = 26 << 20,        /* struct cgfuzz_hits; a program with breakpoints has no custom mutator */
  CGFUZZ_FREQUENCIES = 40 << 20, /* u32 per edge: how many sampled inputs hit it */
  CGFUZZ_SCORES = 104 << 20,     /* u32 for each record that the last input broke: slot << 8 | score */
  CGFUZZ_SEEN = 105 << 20,       /* u8 per edge: the buckets seen so far */
  CGFUZZ_RECORDS = 121 << 20,    /* u8 per slot: the best score so far */
  CGFUZZ_LOG = 122 << 20,        /* records: a u32 size, then the input, padded to 4 bytes */
  CGFUZZ_SIZE = 448 << 20,
  CGFUZZ_MUTANTS_SIZE = CGFUZZ_FREQUENCIES - CGFUZZ_MUTANTS,
};

enum cgfuzz_delivery { CGFUZZ_HARNESS, CGFUZZ_STDIN, CGFUZZ_FILE, CGFUZZ_ARGUMENT, CGFUZZ_SOCKET };

enum cgfuzz_ability {
  CGFUZZ_CAN_MUTATE = 1,
  CGFUZZ_CAN_CROSS_OVER = 2,
  CGFUZZ_LEAK_CHECK_BROKEN = 4,
  CGFUZZ_USED_THREADS = 8,
  CGFUZZ_CAN_CHECK_LEAKS = 16, /* the target accepts requests with CGFUZZ_ONLY_CHECK */
  CGFUZZ_LEAKS_AT_START = 32,  /* start-up itself leaked, and the target has printed the report */
  CGFUZZ_CAN_SCORE = 128,      /* the target accepts requests with CGFUZZ_SCORE */
  CGFUZZ_MERGES_CASES = 256,   /* gcc built it, so `case` labels that share their code share a counter */
  CGFUZZ_CANNOT_FORK = 512,    /* start-up made something that a fork would lose, so the target has exited */
  CGFUZZ_CHECKED_START = 1024, /* a process has looked for leaks at its start-up */
};

enum cgfuzz_flag {
  CGFUZZ_FRESH = 1,           /* start from a new process */
  CGFUZZ_STOP_EACH = 2,       /* answer after every input, with its trace */
  CGFUZZ_NO_COVERAGE = 4,     /* new coverage is no reason to answer */
  CGFUZZ_LOG_COMPARISONS = 8, /* log comparisons; only those of the last input run are kept */
  CGFUZZ_HASH_COUNTS = 16,    /* hash each input's edges and buckets */
  CGFUZZ_HASH_EDGES = 32,     /* the same without the buckets */
  CGFUZZ_CHECK_LEAKS = 64,    /* check for leaks after the last input, whatever it costs, and only then */
  CGFUZZ_MUTATE = 128,        /* mutate the records and run nothing */
  CGFUZZ_DUMP_LINES = 256,    /* a harness writes its gcov counters after each input */
  CGFUZZ_NO_LEAKS = 512,      /* never check for leaks */
  CGFUZZ_ONLY_CHECK = 1024,   /* check for leaks and run nothing */
  CGFUZZ_TRACE_FAILURES = 2048, /* an input that crashes leaves its trace up to the crash */
  CGFUZZ_LOG_READS = 4096,      /* with the flag above and CGFUZZ_LOG_COMPARISONS: log where the input is read */
  CGFUZZ_SCORE = 8192,          /* without CGFUZZ_LOG_COMPARISONS: score each input on `measure` */
  CGFUZZ_END_LOOP = 16384,      /* a persistent `main` leaves its loop after the last input, and runs to its end */
  CGFUZZ_FORK = 1 << 20,        /* a `main` that is reset in place gets a fork for each input all the same */
  CGFUZZ_SHIFT_HEAP = 1 << 21,  /* with the flag above: a sanitizer's blocks get other addresses than usual */
};

/* Further flags, for a program with breakpoints. Without them, a run arms only the sites that are not in CGFUZZ_SEEN. */
enum cgfuzz_arming {
  CGFUZZ_ARM_ALL = 1 << 28,
  CGFUZZ_ARM_WATCHED = 1 << 29,
  CGFUZZ_KEEP_HITS = 1 << 30, /* the trace also has the hits of the run before */
};

enum cgfuzz_outcome {
  CGFUZZ_NOVEL = 1,
  CGFUZZ_SMALLER = 2,  /* the input is shorter than `watch_below`, yet has every feature in `watch` */
  CGFUZZ_REJECTED = 4, /* the harness returned -1 */
  CGFUZZ_REPORTED = 8, /* a sanitizer reported something that the process survived */
  CGFUZZ_DIED = 16,    /* the process ended, and `status` is its wait status */
  CGFUZZ_TRACED = 32,  /* the trace in the mapping belongs to this input */
  CGFUZZ_RETIRED = 64, /* the next input starts in a new process */
  CGFUZZ_GOES_ON = 128, /* with CGFUZZ_DIED: a known exception ended the input, but not the process */
  CGFUZZ_OUTGREW_QUARANTINE = 256, /* the input may have been given a block that it had freed */
  CGFUZZ_OUTGREW_FAKE_STACK = 512, /* the same for the frame of a function that had returned */
  CGFUZZ_LEAK_MAY_BE_OLDER = 1024, /* with CGFUZZ_REPORTED: the check also covered earlier inputs */
  CGFUZZ_BROKE_RECORD = 2048,      /* the input has a score above the one in CGFUZZ_RECORDS */
  CGFUZZ_IN_PLACE = 1 << 20,       /* the input ran without a fork */
};

/* What keeps an input, or a whole program, from being reset in place. */
enum cgfuzz_obstacle {
  CGFUZZ_SYSTEM_CALL = 1, /* `obstacle_detail` is its number */
  CGFUZZ_STARTS_THREAD,
  CGFUZZ_STARTS_PROGRAM,
  CGFUZZ_SENDS_SIGNAL,
  CGFUZZ_SETS_LIMIT,
  CGFUZZ_CHANGES_MAPPING,
  CGFUZZ_LOADS_LIBRARY,
  CGFUZZ_FREES_STARTUP_BLOCK,
  CGFUZZ_TOO_MUCH_MEMORY,
  CGFUZZ_TOO_MANY_DESCRIPTORS,
  CGFUZZ_UNKNOWN_SANITIZER,
  CGFUZZ_MINGLED_SANITIZER, /* its variables cannot be told from the program's */
  CGFUZZ_NO_PAGE_MAP,
  CGFUZZ_NO_FILTER,
  CGFUZZ_NO_PATCHING,
  CGFUZZ_NO_SNAPSHOT, /* the process died while it took one */
};

/* What an input can be scored on besides its edges; see scores.c. */
enum cgfuzz_measure { CGFUZZ_NEARNESS, CGFUZZ_MATCHES, CGFUZZ_DEPTH, CGFUZZ_CONTEXT, CGFUZZ_CASES, CGFUZZ_MEASURES };

enum cgfuzz_interrupt { CGFUZZ_TIMEOUT, CGFUZZ_OUT_OF_MEMORY };

struct cgfuzz_comparison {
  uint32_t site;
  uint8_t is_bytes;
  uint8_t left_is_constant;
  uint8_t left_size, right_size; /* in bytes; integers are little-endian */
  uint8_t left[CGFUZZ_OPERAND_BYTES], right[CGFUZZ_OPERAND_BYTES];
};

/* With a line break, it stands between two messages of an input for a server. */
#define CGFUZZ_SEPARATOR "~~next~~"

enum cgfuzz_passage_kind { CGFUZZ_FROM_CLIENT, CGFUZZ_FROM_SERVER, CGFUZZ_CLIENT_ENDS, CGFUZZ_SERVER_ENDS };

/* What the client of a server tells cgfuzz. The listeners and the passages are logged only with CGFUZZ_STOP_EACH. */
struct cgfuzz_exchange {
  uint32_t has_bound;    /* a program that was to end at its first `bind` has done so */
  uint32_t starts_anew;  /* the server cannot be forked where it waits for a client */
  uint32_t begun, ended; /* how many inputs the server has begun, and the client is done with */
  uint32_t has_read;
  uint32_t listener_count, passage_count;
  char chosen[CGFUZZ_LISTENER_TEXT], listeners[CGFUZZ_MAX_LISTENERS][CGFUZZ_LISTENER_TEXT];
  struct cgfuzz_passage {
    uint32_t kind, size;
    uint8_t bytes[CGFUZZ_PASSAGE_BYTES]; /* the first ones */
  } passages[CGFUZZ_MAX_PASSAGES];
};
enum { CGFUZZ_EXCHANGE_SIZE = sizeof(struct cgfuzz_exchange) };
_Static_assert(CGFUZZ_EXCHANGE + CGFUZZ_EXCHANGE_SIZE <= CGFUZZ_COMPARISONS, "the exchange fits its area");

struct cgfuzz_read_log {
  uint32_t count, stack_count, module_count, padding;
  char modules[CGFUZZ_MAX_READ_MODULES][CGFUZZ_MODULE_PATH]; /* the program's own path is empty */
  struct cgfuzz_read_stack {
    uint8_t code[16]; /* the reading instruction, which tells how many bytes it read */
    uint64_t depth;
    struct cgfuzz_read_frame {
      uint64_t module, offset;
    } frames[CGFUZZ_READ_FRAMES];
  } stacks[CGFUZZ_MAX_READ_STACKS];
  struct cgfuzz_read {
    uint32_t offset, stack;
  } reads[CGFUZZ_MAX_READS];
};
_Static_assert(CGFUZZ_READS + sizeof(struct cgfuzz_read_log) <= CGFUZZ_MUTANTS, "the log of reads fits its area");

struct cgfuzz_hits {
  uint32_t seen_changes; /* cgfuzz adds to it whenever it changes CGFUZZ_SEEN */
  uint32_t traps;        /* how many the running input has met, whose time must not count against it */
  uint32_t arming;       /* the cgfuzz_arming of the running input */
  uint32_t count, sites[CGFUZZ_MAX_HITS];
};
_Static_assert(sizeof(struct cgfuzz_hits) <= CGFUZZ_MUTANTS_SIZE, "the list of hits fits its area");

struct cgfuzz_control {
  /* Set by cgfuzz before the target starts. */
  uint32_t version;
  uint32_t delivery;
  uint32_t input_argument; /* with CGFUZZ_ARGUMENT, the index in argv that receives the input */
  uint32_t malloc_limit_mb;
  uint32_t first_edge; /* the features below it come from gcov, and cgfuzz fills them in */

  /* Set by the target. */
  uint32_t ready; /* its CGFUZZ_VERSION */
  uint32_t abilities;
  uint32_t edges;
  uint32_t child; /* the process that runs inputs */

  /* The request. */
  uint32_t request;
  uint32_t flags;
  uint32_t first, count; /* inputs first..count of the batch */
  uint32_t offset;       /* where the record of input `first` starts in the log */
  uint32_t sample_mask;  /* an input counts in the frequencies when its number has none of these bits */
  uint32_t watched, watch_below; /* how much of `watch` is in use, and the size for CGFUZZ_SMALLER */
  uint32_t mutation_seed, mutation_max_size;
  uint32_t stop;      /* answer after the input that is running */
  uint32_t interrupt; /* why CGFUZZ_INTERRUPT_SIGNAL came */

  /* The answer. */
  uint32_t accepted, answered;
  uint32_t index; /* the input that runs, or ran last */
  uint32_t outcome;
  uint32_t status;
  uint32_t trace_blocks;
  uint32_t comparisons, mutants;
  uint32_t crash_key;   /* a hash of a fatal error's unsymbolized stack, or 0 */
  uint32_t crash_known; /* it was in `known_crashes`, so no report was printed */
  uint32_t microseconds;
  uint32_t read_stdin; /* with CGFUZZ_STOP_EACH: whether the program's `main` read from stdin */

  /* State that outlives the target's short-lived children. */
  uint32_t inputs_run;
  uint32_t leak_check_due_ms;

  uint32_t crash_statuses[8];          /* a bit for each exit status of a `main` that counts as a crash */
  uint32_t watch[CGFUZZ_MAX_WATCHED];  /* the features that a smaller input must keep: edge << 8 | bucket */
  uint32_t known_crashes[CGFUZZ_KNOWN_SLOTS]; /* a key sits in slot key % CGFUZZ_KNOWN_SLOTS */

  /* Set by the target. New fields go last, so that a program built earlier finds its own in place. */
  uint32_t gave_up;       /* CGFUZZ_VERSION once the runtime itself has failed, and printed why */
  uint32_t in_leak_check; /* a leak check is running, whose time must not count against the input */
  uint32_t has_suspects;  /* an input has changed the set of live blocks since the last leak check */
  uint32_t is_reporting;  /* the running input has begun a report that it can survive */

  /* Set by cgfuzz before the target starts: the ASan settings that it has lowered for speed, or 0. */
  uint32_t quarantine_mb;
  uint32_t fake_stack_log;

  /* Part of a request with CGFUZZ_TRACE_FAILURES: the trace ends at this report of UBSan's, counted from 1. */
  uint32_t last_traced_report;

  /* Part of every request. */
  uint32_t comparison_seed; /* if not 0, it chooses which later hits of each comparison are logged too */
  uint32_t measure;         /* a cgfuzz_measure */

  uint32_t scores; /* part of the answer: how much of CGFUZZ_SCORES is in use */

  /* Set by the target. */
  uint32_t is_starting;    /* a child is running the program's start-up, whose time must not count against the input */
  uint32_t has_crashed;    /* some process of the target has made a report, though perhaps not the one that is waited for */
  uint32_t running_offset; /* for a `main` that is started anew: where its input's record is in the log */

  /* The edges of each library that an input has loaded, so that they have the same numbers in every child. */
  struct cgfuzz_late_module {
    uint32_t key, first_edge;
  } late_modules[CGFUZZ_LATE_MODULES];

  uint32_t sightings[CGFUZZ_RARITY_SLOTS]; /* how often each pattern of memory use was seen, by its hash */
};

/* At CGFUZZ_RESETS: how a `main` fares without a fork. The counts go on when the target is started anew. */
struct cgfuzz_resets {
  uint32_t is_refused;     /* no input can run in place, because of `obstacle` */
  uint32_t runs;           /* inputs that began in place */
  uint32_t hindered;       /* those of them that met an obstacle, and passed in a fork */
  uint32_t false_failures; /* those that failed, and passed in a fork */
  uint32_t obstacle, obstacle_detail; /* the last that was met */
};

#endif
