//! The commands that make gdb run a case and stop at one bug. No text of the target's gets into them.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use cgfuzz_base::text::printable;
use cgfuzz_runner::{Limits, Sanitizer, Target};

use crate::analysis::Diagnosis;
use crate::class::Class;
use crate::report::Frame;

/// What a server may take under gdb to get to its client.
const SERVER_START: Duration = Duration::from_secs(3);

/// Stops where an exception or a panic is raised, if the finding's frame is on the stack.
const AT_THROW: &str = "\
break _Unwind_RaiseException
commands
silent
find-fault
if $fault < 0
continue
end
end";

/// A server's fault may be in any of its processes, so all of them stay under gdb.
const FOLLOW_ALL: &str = "\
set detach-on-fork off
set schedule-multiple on
set print inferior-events off";

/// gdb stops whenever one of those processes exits. This goes on with any other, until one has stopped at a fault.
const PAST_EXITS: &str = "\
set $next = 1
while $_thread == 0 && $next > 0
pipe info inferiors | awk 'BEGIN { print \"set $next = 0\" } /process [0-9]/ { sub(/^\\*/, \"\"); print \"set $next = \" $1 }' >\"$TMPDIR\"/../next.gdb
source NEXT_FILE
if $next > 0
eval \"inferior %d\", $next
continue
end
end";

/// A hang is stopped from outside, and may be in any thread of any of those processes.
const TO_HANGING_THREAD: &str = r#"define note-thread
search-frames
set $process = $fault >= 0 ? $_inferior : $process, $thread = $fault >= 0 ? $_thread : $thread
end
set $process = $_inferior, $thread = $_thread
pipe with language c -- thread apply all -q -s note-thread | cat >/dev/null
if $thread != 0
eval "thread %d.%d", $process, $thread
end"#;

/// `found` are the bugs of a replay, in order, and `wanted` is the place of one.
pub fn new(
    target: &Target,
    limits: &Limits,
    found: &[Diagnosis],
    wanted: usize,
    folder: &Path,
) -> Result<String> {
    let frame = OwnFrame::of(&found[wanted]);
    let is_own_frame = frame.map_or("1".to_owned(), OwnFrame::condition);
    let inlined = frame.map_or(0, |frame| frame.inlined);
    let breakpoint = breakpoint(target, limits, found, wanted)?;
    let inputs = if target.is_harness() { "../all/*" } else { "" };
    let (preload, follow, past_exits) = if target.is_server() {
        let next_file = folder.join("next.gdb");
        let mut past_exits =
            PAST_EXITS.replace("NEXT_FILE", &printable(&next_file.to_string_lossy()));
        if Class::of(&found[wanted].class) == Class::Timeout {
            past_exits = format!("{past_exits}\n{TO_HANGING_THREAD}");
        }
        (r#"LD_PRELOAD="$CGFUZZ_PRELOAD" "#, FOLLOW_ALL, past_exits)
    } else {
        ("", "", String::new())
    };
    // `TMPDIR` is the scratch folder's `work`, as in a replay. The pipe drops gdb's warning that the search's
    // language is not the frame's.
    Ok(format!(
        r#"set language c
set breakpoint pending on
set pagination off
set confirm off
set print thread-events off
set exec-wrapper /bin/sh -c 'cd "$TMPDIR" && echo $$ >../pid && {preload}exec "$@" {inputs} <../stdin' sh
handle all nostop noprint pass
handle SIGSEGV SIGBUS SIGFPE SIGILL SIGABRT SIGSYS stop print
define search-frames
set $level = -1, $fault = -1
frame apply 256 -q -s set $level = $level + 1, $fault = $fault < 0 && {is_own_frame} ? $level : $fault
end
define find-fault
pipe with language c -- search-frames | cat >/dev/null
end
{follow}
{breakpoint}
run
{past_exits}
if $_thread != 0
set language auto
backtrace 24
find-fault
if $fault >= 0
frame level $fault + {inlined}
end
else
set language auto
echo The program has ended without this fault. It may need a fork, another try, or a check that only cgfuzz makes.\n
end
"#
    ))
}

/// What makes gdb stop at the bug, if none of the usual signals does.
fn breakpoint(
    target: &Target,
    limits: &Limits,
    found: &[Diagnosis],
    wanted: usize,
) -> Result<String> {
    let bug = &found[wanted];
    let is_undefined =
        |bug: &&Diagnosis| !bug.fatal && bug.sanitizer.as_deref() == Some("undefined");
    Ok(match Class::of(&bug.class) {
        Class::MemoryLeak => bail!(
            "a leak has no moment of failure to stop at; without --gdb, the report shows where the memory was allocated"
        ),
        Class::OutOfMemory if !target.artifact.sanitizers.has(Sanitizer::Address) => bail!(
            "only AddressSanitizer can stop a run under gdb at its memory limit; give --target a build that has it"
        ),
        // The count starts anew with each `run`.
        _ if is_undefined(&bug) => format!(
            "define hook-run\nset $reports = 0\nend\nbreak __ubsan_on_report\ncondition $bpnum ++$reports == {}",
            found[..=wanted].iter().filter(is_undefined).count()
        ),
        // A panic that aborts is stopped by its signal, as is an exception whose stack is never unwound.
        Class::Panic => AT_THROW.to_owned(),
        Class::UncaughtException if !bug.other_stacks.is_empty() => AT_THROW.to_owned(),
        Class::UnexpectedExit => "break exit\nbreak _exit".to_owned(),
        // A daemon's first process is gone by then, so the signal goes to gdb itself.
        Class::Timeout if target.is_server() => format!(
            "tbreak __libc_start_main\ncommands\nsilent\n\
             shell (sleep {:.3}; kill -INT $PPID) </dev/null >/dev/null 2>&1 &\ncontinue\nend",
            (limits.timeout + SERVER_START).as_secs_f64()
        ),
        // The clock starts once gdb has loaded the program, which can take longer than the limit.
        Class::Timeout => format!(
            "break __libc_start_main\ncommands\nsilent\n\
             shell (sleep {:.3}; kill -INT \"$(cat \"$TMPDIR\"/../pid)\") </dev/null >/dev/null 2>&1 &\n\
             continue\nend",
            limits.timeout.as_secs_f64()
        ),
        class if class.is_signal() => format!("handle {} stop print", class.word().to_uppercase()),
        _ => String::new(),
    })
}

/// The finding's own frame, which lies below those of the sanitizer and the C library.
#[derive(Clone, Copy)]
struct OwnFrame {
    offset: u64,
    /// How many functions are inlined into it at that address.
    inlined: usize,
}

impl OwnFrame {
    fn of(bug: &Diagnosis) -> Option<Self> {
        let is_own = |frame: &Frame| {
            frame.file.is_some() && frame.file == bug.file && frame.line == bug.line
        };
        let place = bug.stack.iter().position(is_own)?;
        let offset = bug.stack[place].offset?;
        let inner = bug.stack[..place].iter().rev();
        let inlined = inner
            .take_while(|frame| frame.offset == Some(offset))
            .count();
        Some(Self { offset, inlined })
    }

    /// Its address less its offset is where its module is loaded: at zero, or at a page with an ELF header.
    fn condition(self) -> String {
        // A report has the address of a call, and gdb the one after it.
        let distance = if cfg!(target_arch = "x86_64") { 1 } else { 4 };
        let base = format!("((unsigned long) $pc - {})", self.offset);
        let magic = u32::from_ne_bytes(*b"\x7fELF");
        format!(
            "({base} & 0xfff) <= {distance} && ({base} < 4096 || *(int *) ({base} & -4096) == {magic})"
        )
    }
}
