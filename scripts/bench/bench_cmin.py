#!/usr/bin/env python3
"""`cgfuzz cmin` against libFuzzer's -merge and afl-cmin, on the same binary and the same corpus.

The peer's own tool counts the edges of every result. --seconds is the fuzzing that grows each
corpus, once. Needs what bench_foreign.py needs.
"""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import benchlib
from bench_foreign import AFL_ENVIRONMENT, MAX_INPUT, build_library
from benchlib import Library, Word

CASES = [("nlohmann_json", "libFuzzer"), ("tomlplusplus", "libFuzzer"), ("nlohmann_json", "AFL++")]


def grow_corpus(work: Path, library: Library, seconds: int) -> Path:
    """With a value profile libFuzzer keeps many inputs that add no edge, as a long campaign does."""
    corpus = work / "foreign" / f"{library.name}-corpus-{seconds}s"
    if not corpus.exists():
        binary = build_library(work, library, "libFuzzer")
        growing = Path(tempfile.mkdtemp(dir=corpus.parent))
        flags = ["-use_value_profile=1", "-reduce_inputs=0", "-len_control=0", f"-max_len={MAX_INPUT}"]
        flags += [f"-max_total_time={seconds}", "-seed=1"]
        benchlib.run([binary, *flags, growing, library.seeds], cwd=corpus.parent, check=False)
        growing.rename(corpus)
    return corpus


def count_edges(binary: Path, corpus: Path, peer: str) -> int:
    if peer == "libFuzzer":
        return int(re.findall(r"INITED cov: (\d+)", benchlib.run([binary, "-runs=0", corpus]).stderr)[0])
    with tempfile.TemporaryDirectory() as folder:
        benchlib.run(["afl-showmap", "-C", "-i", corpus, "-o", "map", "--", binary], cwd=Path(folder))
        return len((Path(folder) / "map").read_text().splitlines())


def compare(cgfuzz: Path, binary: Path, corpus: Path, peer: str) -> Iterator[list[str]]:
    def row(label: str, folder: Path, seconds: str) -> list[str]:
        sizes = [path.stat().st_size for path in folder.iterdir() if path.is_file()]
        return [
            label,
            f"{len(sizes):,}",
            f"{sum(sizes):,}",
            f"{count_edges(binary, folder, peer):,}",
            seconds,
        ]

    ours: list[Word] = [cgfuzz, "cmin", "--target", binary, "--corpus", corpus, "--output", "kept"]
    tools: dict[str, list[Word]] = (
        {"libFuzzer -merge=1": [binary, "-merge=1", "kept", corpus]}
        if peer == "libFuzzer"
        else {"afl-cmin": ["afl-cmin", "-i", corpus, "-o", "kept", "--", binary]}
    )
    tools["cgfuzz cmin"] = ours
    tools |= {f"cgfuzz cmin {option}": [*ours, option] for option in ("--edges-only", "--all-counts")}
    yield row(f"**{binary.name}**", corpus, "")
    for label, command in tools.items():
        with tempfile.TemporaryDirectory() as folder:
            kept = Path(folder) / "kept"
            kept.mkdir()
            on_one_core = benchlib.pinned(command, benchlib.cores()[-1:])
            seconds = benchlib.run(on_one_core, cwd=Path(folder), env=AFL_ENVIRONMENT).seconds
            yield row(label, kept, f"{seconds:.2f}")


def main() -> None:
    arguments = benchlib.parser(__doc__, seconds=10).parse_args()
    rows: list[list[str]] = []
    for name, peer in CASES:
        corpus = grow_corpus(arguments.work, Library(name), round(arguments.seconds))
        rows += compare(arguments.cgfuzz, build_library(arguments.work, Library(name), peer), corpus, peer)
    print(benchlib.table(["Corpus or tool", "Files", "Bytes", "Edges", "Seconds"], rows))


if __name__ == "__main__":
    main()
