#!/usr/bin/env python3
"""Measure what `--check` gains and misses, against a search on the sanitized build itself.

Both sides get one core and the same time, and their findings have the same ids, since the same ASan
build judges them. Two runs of one side differ too, so each side's misses are counted over all trials.
"""

import json
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Any

import benchlib
from benchlib import Library, Word

LIBRARIES = ["stb_truetype", "stb_vorbis", "stb_image", "tinyobjloader"]


def build(cgfuzz: Path, work: Path, library: Library, sanitizers: str) -> Path:
    output = work / f"sand-{library.name}-{sanitizers}"
    output.unlink(missing_ok=True)  # it holds the runtime of the cgfuzz that built it
    return benchlib.build_once(
        output, [cgfuzz, "build", library.source, "--sanitize", sanitizers, "--", *library.flags]
    )


def search(cgfuzz: Path, targets: list[Word], judge: Path, options: list[Word]) -> tuple[float, set[str]]:
    """Runs a second, and the ids that `judge` gives to the inputs of the findings."""
    with tempfile.TemporaryDirectory() as folder:
        crashes, inputs = Path(folder, "crashes"), Path(folder, "inputs")
        result = benchlib.fuzz(cgfuzz, [*targets, "--crashes", crashes, *options], benchlib.cores()[-1:])
        inputs.mkdir()
        for number, path in enumerate([*crashes.rglob("*.bin"), *crashes.glob("*.orig")]):
            shutil.copy(path, inputs / str(number))
        triage: list[Word] = [
            cgfuzz,
            "triage",
            "judged",
            "--target",
            judge,
            "--import",
            inputs,
            "--no-minimize",
        ]
        triage += ["--reproduction-attempts", 1, "--fail-on", "never", "--json"]
        findings: list[dict[str, Any]] = json.loads(benchlib.run(triage, cwd=Path(folder)).stdout)["findings"]
    return result["executions"] / result["seconds"], {
        bug["id"] for bug in findings if bug["class"] != "timeout"
    }


def main() -> None:
    parser = benchlib.parser(__doc__, seconds=20)
    parser.add_argument("--libraries", default=",".join(LIBRARIES))
    parser.add_argument("--trials", type=int, default=3)
    arguments = parser.parse_args()
    rows = []
    for library in map(Library, arguments.libraries.split(",")):
        fast, asan = (build(arguments.cgfuzz, arguments.work, library, name) for name in ("none", "address"))
        sides: list[list[Word]] = [["--target", asan], ["--target", fast, "--check", asan]]
        options: list[Word] = ["--seeds", library.seeds, "--time", arguments.seconds, "--triage-time", 0]
        speeds, bugs = [], []
        for targets in sides:
            trials = [
                search(arguments.cgfuzz, targets, asan, [*options, "--rng-seed", trial])
                for trial in range(arguments.trials)
            ]
            speeds.append(statistics.median(speed for speed, _ in trials))
            bugs.append({bug for _, found in trials for bug in found})
        alone, checked = bugs
        rows.append(
            [
                library.name,
                f"{speeds[1] / speeds[0]:.1f}",
                *map(len, (alone, checked, alone - checked, checked - alone)),
            ]
        )
    header = [
        "Library",
        "Speed ratio",
        "Bugs, ASan alone",
        "Bugs, `--check`",
        "Missed by `--check`",
        "Only by `--check`",
    ]
    print(benchlib.table(header, rows))


if __name__ == "__main__":
    main()
