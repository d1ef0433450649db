#!/usr/bin/env python3
"""Run `cgfuzz init && cgfuzz ci` on six real projects, one for each build system, with a bug planted in each.

A project gets a harness, unless it has one, and nothing else: no seeds, no build command, no edit of the
file that `init` writes. It passes if the job reports the planted line, a second job builds nothing, and git
sees no change besides cgfuzz.toml. Each project starts with an empty cache, so its build counts against the
job's time. The exit status is 1 if any project does not pass.

It needs a deb-src line among apt's sources, cargo, pip, and the Debian packages dpkg-dev, git, autoconf,
automake, libtool, cmake, meson and zlib1g-dev.
"""

import argparse
import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import benchlib

HARNESSES = Path(__file__).with_name("projects")
# A read past a block, of the kind that a wrong bound makes.
OVERREAD = "{{ char *p = malloc(8); if (p && ({})) p[0] = ((volatile char *)p)[8]; free(p); }}"
FUZZ_MANIFEST = """[package]
name = "semver-fuzz"
version = "0.0.0"
edition = "2021"

[dependencies]
libfuzzer-sys = "0.4"
semver = { path = "../semver" }

[[bin]]
name = "fuzz_version"
path = "fuzz_targets/version.rs"
"""


@dataclass(frozen=True)
class Project:
    name: str
    # As `init` names it. A project that has a second one loses that, so that each is tried.
    system: str
    # A shell command that leaves the source in `src`.
    fetch: str
    # The files to add, by their paths in the project.
    added: dict[str, str]
    # The bug goes into this file, as a line of its own after the last line that has `anchor`.
    file: str
    anchor: str
    bug: str


def harness(name: str) -> str:
    return (HARNESSES / name).read_text()


def debian(name: str) -> str:
    return f"apt-get source {name} && mv ./{name}-*/ src"


PROJECTS = [
    Project(
        "cmark",
        "cmake",
        debian("cmark"),
        {},
        "src/blocks.c",
        "  startpos = pos;",
        OVERREAD.format("peek_at(input, pos) == '7' && peek_at(input, pos + 1) == ')'"),
    ),
    Project(
        "libspng",
        "meson",
        debian("libspng") + " && rm src/CMakeLists.txt",
        {},
        "spng/spng.c",
        "ctx->ihdr.interlace_method = data[28];",
        OVERREAD.format("ctx->ihdr.bit_depth == 16 && ctx->ihdr.color_type == 3"),
    ),
    Project(
        "libyaml",
        "autotools",
        debian("libyaml") + " && rm src/CMakeLists.txt",
        {"fuzz/load.c": harness("yaml.c")},
        "src/scanner.c",
        "/* A tag could be a simple key. */",
        OVERREAD.format("parser->flow_level == 3"),
    ),
    Project(
        "bzip2",
        "make",
        debian("bzip2"),
        {"fuzz/decompress.c": harness("bzip2.c")},
        "decompress.c",
        "GET_UCHAR(BZ_X_ORIGPTR_3, uc);",
        OVERREAD.format("uc == 0x42"),
    ),
    Project(
        "semver",
        "cargo",
        "mkdir src && cp -r {crate} src/semver",
        {
            "Cargo.toml": '[workspace]\nresolver = "2"\nmembers = ["semver", "fuzz"]\n',
            "fuzz/Cargo.toml": FUZZ_MANIFEST,
            "fuzz/fuzz_targets/version.rs": harness("version.rs"),
        },
        "semver/src/parse.rs",
        "let (minor, text) = numeric_identifier(text, pos)?;\n        let text = dot(text, pos)?;",
        "let _ = [0; 4][if major == 7 { minor as usize } else { 0 }];",
    ),
    Project(
        "simplejson",
        "python",
        f"{sys.executable} -m pip download --no-deps --no-binary simplejson simplejson==3.20.1"
        " && tar xf simplejson-*.tar.gz && mv simplejson-*/ src",
        {"fuzz/round_trip.py": harness("json_round_trip.py")},
        "simplejson/_speedups.c",
        " c <<= 4;",
        OVERREAD.format("digit == 'd'"),
    ),
]


def prepare(project: Project, folder: Path) -> tuple[Path, int]:
    """Makes a checkout with the harness and the bug. Returns it, and the bug's line."""
    if not (folder / "src").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        crate = benchlib.unpacked_crate("semver", "1.0.26") if "{crate}" in project.fetch else ""
        benchlib.run(["bash", "-c", project.fetch.format(crate=crate)], cwd=folder)
    for earlier in ("checkout", "cache"):
        shutil.rmtree(folder / earlier, ignore_errors=True)
    checkout = Path(shutil.copytree(folder / "src", folder / "checkout", symlinks=True))
    for name, text in project.added.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text(text)
    text = (checkout / project.file).read_text()
    end = text.index("\n", text.rindex(project.anchor) + len(project.anchor)) + 1
    (checkout / project.file).write_text(f"{text[:end]}{project.bug}\n{text[end:]}")
    author = "-c user.name=bench -c user.email=bench@example.invalid"
    script = f"git init -q && git add -A && git {author} commit -qm all"
    benchlib.run(["bash", "-c", script], cwd=checkout)
    return checkout, text[:end].count("\n") + 1


def row(project: Project, arguments: argparse.Namespace) -> list[object]:
    folder = arguments.work / "init" / project.name
    checkout, line = prepare(project, folder)

    def cgfuzz(*words: str) -> benchlib.Finished:
        env = {"CGFUZZ_CACHE": str(folder / "cache")}
        done = benchlib.run([arguments.cgfuzz, *words, "--json"], cwd=checkout, env=env, check=False)
        with (folder / "log").open("a") as log:
            log.write(f"$ cgfuzz {' '.join(words)}\n{done.stderr}")
        return done

    (folder / "log").unlink(missing_ok=True)
    systems = {target["build_system"] for target in json.loads(cgfuzz("init").stdout)["targets"]}
    if systems != {project.system}:
        return [project.name, project.system, "", "", "", f"init chose {systems}"]
    job = cgfuzz("ci", "--time", arguments.time)
    result = json.loads(job.stdout)
    start: list[object] = [project.name, project.system]
    if job.status == 2:
        return [*start, "", "", "", f"incomplete; see {folder}/log"]
    again = cgfuzz("ci", "--replay-only")
    changes = benchlib.run(["git", "status", "--porcelain"], cwd=checkout).stdout.splitlines()
    if not any((found["file"], found["line"]) == (project.file, line) for found in result["findings"]):
        verdict = "the bug was not found"
    elif again.status != 0 or "its project" in again.stderr:
        verdict = f"the second job failed, or built again; see {folder}/log"
    elif changes != ["?? cgfuzz.toml"]:
        verdict = f"the checkout has changed: {changes}"
    else:
        verdict = "ok"
    return [*start, len(result["targets"]), f"{result['executions']:,}", f"{again.seconds:.1f}", verdict]


def main() -> None:
    parser = benchlib.parser(__doc__)
    parser.add_argument("names", nargs="*", help="of the projects to take; the default is all")
    parser.add_argument("--time", default="2m", help="of each job, with its build")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {project.name for project in PROJECTS}:
        parser.error(f"there is no project {min(unknown)}")
    chosen = [project for project in PROJECTS if project.name in arguments.names or not arguments.names]
    rows = [row(project, arguments) for project in chosen]
    header = [
        "Project",
        "Build system",
        "Targets",
        "Runs",
        "Seconds for a second `ci --replay-only`",
        "Result",
    ]
    print(benchlib.table(header, rows))
    sys.exit(any(found[-1] != "ok" for found in rows))


if __name__ == "__main__":
    main()
