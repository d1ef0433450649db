#!/usr/bin/env python3
"""Time `cgfuzz classify` on 1,000 and on 10,000 logs, to show that its cost grows in proportion.

The logs are copies of the recorded reports. Each round of copies renames the program's functions
and files, so that the number of bugs grows with the number of logs.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SET = ROOT / "triage/tests/data/reports/planted"
RUNS = 3


def write_logs(folder: Path, count: int) -> None:
    truth = json.loads((SET / "truth.json").read_text())
    names = {row["function"] for row in truth if row["function"]} | {"pack", "calc", "doc", "ledger", "conf"}
    own = re.compile(rf"\b({'|'.join(sorted(names))})\b")
    texts = [(SET / "reports" / row["report"]).read_text() for row in truth]
    for number in range(count):
        copy, index = divmod(number, len(texts))
        (folder / f"{number:05}.txt").write_text(own.sub(rf"\1_v{copy}", texts[index]))


def measure(cgfuzz: Path, count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_logs(Path(folder), count)
        times = []
        for _ in range(RUNS):
            start = time.perf_counter()
            output = subprocess.check_output([str(cgfuzz), "classify", "--json", folder])
            times.append(time.perf_counter() - start)
    rows = json.loads(output)["reports"]
    bugs = len({row["id"] for row in rows})
    print(f"{count:6} logs  {len(rows):6} reports  {bugs:5} bugs  {min(times):.2f} s")
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cgfuzz", type=Path, default=ROOT / "target/release/cgfuzz")
    cgfuzz = parser.parse_args().cgfuzz
    if not cgfuzz.is_file():
        parser.error(f"{cgfuzz} does not exist; run `cargo build --release` first")
    small, large = measure(cgfuzz, 1_000), measure(cgfuzz, 10_000)
    print(f"ten times the logs took {large / small:.1f} times as long")


if __name__ == "__main__":
    main()
