#!/usr/bin/env python3
"""Check that `cgfuzz cov` names libpng's CRC as the first blocker, when every input has a wrong one.

The exit status is 1 if it does not, with gcc or with clang. It needs a deb-src line among apt's sources, and
the Debian packages dpkg-dev and zlib1g-dev.
"""

import json
import shutil
import sys
import time
from pathlib import Path

import benchlib

HARNESS = Path(__file__).resolve().parent / "projects/png_read.c"
NOT_IN_LIBRARY = ("pngtest.c", "example.c")
# The last byte of the image's width, which the first chunk's CRC covers.
WIDTH_AT = 19


def unpack(folder: Path) -> Path:
    if not any(folder.glob("libpng*/")):
        folder.mkdir(parents=True, exist_ok=True)
        benchlib.run(["apt-get", "source", "libpng1.6"], cwd=folder)
    source = next(path for path in folder.glob("libpng*") if path.is_dir())
    shutil.copy(source / "scripts/pnglibconf.h.prebuilt", source / "pnglibconf.h")
    return source


def write_inputs(image: bytes, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for change in range(1, 4):
        edited = bytearray(image)
        edited[WIDTH_AT] ^= change
        (folder / str(change)).write_bytes(edited)
    (folder / "short").write_bytes(image[:3])


def main() -> None:
    arguments = benchlib.parser(__doc__).parse_args()
    folder = arguments.work / "blockers"
    source = unpack(folder)
    write_inputs((source / "pngtest.png").read_bytes(), folder / "inputs")
    library = [path for path in sorted(source.glob("*.c")) if path.name not in NOT_IN_LIBRARY]
    rows = []
    has_failed = False
    for compiler in ("gcc", benchlib.CLANG):
        build = [arguments.cgfuzz, "build", HARNESS, *library, "--", f"-I{source}", "-lz"]
        program = benchlib.build_once(folder / f"png-{Path(compiler).name}", build, {"CC": compiler})
        started = time.monotonic()
        command = [arguments.cgfuzz, "cov", "--json", "--target", program, "--seeds", "inputs"]
        first, second, *_ = json.loads(benchlib.run(command, cwd=folder).stdout)["blockers"]
        seconds = f"{time.monotonic() - started:.1f}"
        values = " and ".join(first["compared"][0][side] for side in ("left", "right") if first["compared"])
        rows.append(
            [compiler, f"`{first['source']}`", values, first["unreached"], second["unreached"], seconds]
        )
        has_failed |= not first["function"].startswith("png_crc_")
    print(benchlib.table(["Compiler", "First blocker", "Values", "It hides", "The next", "Seconds"], rows))
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
