//! Compiles the C runtime, so that the binary carries it and needs no compiler to run a target.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The target's side of the batch protocol, which every program has.
const PROTOCOL: &[&str] = &[
    "protocol/channel",
    "protocol/child",
    "protocol/coverage",
    "protocol/hits",
    "protocol/leftovers",
    "protocol/role",
    "protocol/scan",
];
/// What runs inside a target, whether it is linked in or preloaded.
const IN_TARGET: &[&str] = &[
    "socket/calls",
    "socket/client",
    "socket/confine",
    "socket/files",
    "socket/listeners",
    "socket/next",
    "socket/renew",
    "socket/socket_options",
    "socket/stand_ins",
    "socket/supervisor",
    "socket/tasks",
    "socket/turn",
    "socket/unasked",
    "socket/waits",
    "target/arming",
    "target/buffer",
    "target/compare",
    "target/crash",
    "target/deferred",
    "target/descriptors",
    "target/edges",
    "target/elf",
    "target/exceptions",
    "target/failure_trace",
    "target/forkable",
    "target/imports",
    "target/interpose",
    "target/leaks",
    "target/memory",
    "target/mutate",
    "target/options",
    "target/persistent",
    "target/reads",
    "target/scores",
    "target/sections",
    "target/selective",
    "target/server",
    "target/signals",
    "target/stdin",
    "target/stdout",
    "target/text",
    "target/undefined",
];
/// A `main` without a fork.
const IN_PLACE: &[&str] = &[
    "in_place/filter",
    "in_place/heap",
    "in_place/reach",
    "in_place/regions",
    "in_place/restrain",
    "in_place/serve",
    "in_place/snapshot",
    "in_place/sort",
    "in_place/system_calls",
];
const NOT_IN_PLACE: &[&str] = &["in_place/unsupported"];
const PRELOAD: &[&str] = &[
    "preload/preload",
    "preload/afl_loop",
    "preload/patch",
    "preload/takeover",
    "preload/guest",
];
/// libFuzzer's command line. From an archive, the linker takes only the parts that a program needs.
const DRIVER: &[&str] = &[
    "driver/artifact",
    "driver/driver",
    "driver/engine",
    "driver/files",
    "driver/flags",
    "driver/guard",
    "driver/log",
    "driver/main",
    "driver/run_driver",
    "driver/settings",
];
const KEEPER: &[&str] = &[
    "keeper/keeper",
    "keeper/afl",
    "keeper/spawn",
    "socket/confine",
];
const BREAKPOINTS: &[&str] = &[
    "breakpoints/comparisons",
    "breakpoints/operands",
    "breakpoints/planting",
    "breakpoints/search",
    "breakpoints/strings",
    "breakpoints/traps",
    "breakpoints/watches",
    "protocol/role",
];

const SHARED: &[&str] = &["-shared", "-ldl", "-pthread", "-Wl,-z,now"];
const PRELOADED: &[&str] = &["-Wl,-Bsymbolic-functions"];
/// AFL's fork server pays in every child for each mapping and each destructor of a library, and of
/// those that it needs. With its own unwinder, the lean library cannot also intercept the program's.
const LEAN: &[&str] = &["-static-libgcc", "-nostartfiles", "-Wl,-z,norelro"];
const FEWER_MAPPINGS: &str = "-Wl,-z,noseparate-code";

fn run(command: &mut Command) {
    let status = command
        .status()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}

struct Toolchain {
    compiler: PathBuf,
    out: PathBuf,
    compiled: Vec<String>,
}

impl Toolchain {
    fn object(&mut self, name: &str) -> PathBuf {
        let object = self
            .out
            .join(format!("{}.o", name.rsplit('/').next().unwrap_or(name)));
        if !self.compiled.iter().any(|done| done == name) {
            // Not the user's CFLAGS: a sanitizer or coverage flag there would instrument the runtime.
            run(Command::new(&self.compiler)
                .args([
                    "-std=gnu11",
                    "-O2",
                    "-fPIC",
                    "-Wall",
                    "-Wextra",
                    "-U_FORTIFY_SOURCE",
                ])
                .args([
                    "-fno-omit-frame-pointer",
                    "-fasynchronous-unwind-tables",
                    "-Iruntime/protocol",
                    "-c",
                ])
                .args(env::var_os("CGFUZZ_DENY_WARNINGS").map(|_| "-Werror"))
                .arg(Path::new("runtime").join(format!("{name}.c")))
                .arg("-o")
                .arg(&object));
            self.compiled.push(name.to_owned());
        }
        object
    }

    fn linker_takes(&self, flag: &str) -> bool {
        let mut probe = Command::new(&self.compiler);
        probe
            .args(["-shared", "-x", "c", "/dev/null", flag, "-o"])
            .arg(self.out.join("probe.so"));
        probe.output().is_ok_and(|linked| linked.status.success())
    }

    fn link(&mut self, output: &str, sources: &[&[&str]], flags: &[&str]) {
        let objects: Vec<_> = sources
            .concat()
            .iter()
            .map(|name| self.object(name))
            .collect();
        run(Command::new(&self.compiler)
            .args(objects)
            .args(flags)
            .arg("-o")
            .arg(self.out.join(output)));
    }
}

fn main() {
    println!("cargo::rerun-if-changed=runtime");
    println!("cargo::rerun-if-env-changed=CGFUZZ_DENY_WARNINGS");
    let build = cc::Build::new();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut tools = Toolchain {
        compiler: build.get_compiler().path().to_owned(),
        out,
        compiled: Vec::new(),
    };

    let is_x86_64 = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|name| name == "x86_64");
    let in_place = if is_x86_64 { IN_PLACE } else { NOT_IN_PLACE };

    tools.link(
        "cgfuzz-runtime.o",
        // linked.c marks where the runtime's variables begin.
        &[
            &["target/linked", "target/afl_macros"],
            PROTOCOL,
            IN_TARGET,
            in_place,
        ],
        &["-r", "-nostdlib"],
    );
    tools.link(
        "cgfuzz-preload.so",
        &[PROTOCOL, IN_TARGET, in_place, PRELOAD, &["preload/panics"]],
        &[SHARED, PRELOADED].concat(),
    );
    let mut lean = [SHARED, PRELOADED, LEAN].concat();
    lean.extend(tools.linker_takes(FEWER_MAPPINGS).then_some(FEWER_MAPPINGS));
    tools.link(
        "cgfuzz-preload-lean.so",
        &[PROTOCOL, IN_TARGET, NOT_IN_PLACE, PRELOAD],
        &lean,
    );
    tools.link("cgfuzz-keeper", &[KEEPER, PROTOCOL], &[]);
    tools.link("cgfuzz-breakpoints.so", &[BREAKPOINTS], &lean);
    tools.link("cgfuzz-probe.so", &[&["probe/probe"]], &["-shared"]);
    tools.object("target/wrappers");
    let members: Vec<_> = DRIVER
        .iter()
        .chain(&["target/afl_map"])
        .map(|name| tools.object(name))
        .collect();
    let archive = tools.out.join("cgfuzz-main.a");
    // `ar` would keep the members of an earlier build.
    let _ = std::fs::remove_file(&archive);
    run(build.get_archiver().arg("crsD").arg(archive).args(members));
}
