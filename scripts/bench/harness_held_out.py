"""The libraries that bench_harness.py reports apart, since drafting was not made on them."""

import plistlib
import struct
from datetime import datetime

from harnesses.libraries import MARKDOWN, Library

PLISTS = [
    plistlib.dumps({"Name": "Tea & milk", "Count": 3, "Price": 1.65, "InStock": True}),
    plistlib.dumps({"Saved": datetime.fromisoformat("2020-01-02T03:04:05"), "Icon": b"\x89PNG\r\n"}),
    plistlib.dumps(["café", -12, False, {"Hosts": ["one", "two"]}, []]),
]
TEXTS = [
    b"The quick brown fox.\r\n\tPage 2\n",
    "Straße, café, cafe\u0301, Ελλάδα, Москва, ½ ﬁn\n".encode(),
    "日本語 한국어 👍🏽 🇫🇷\n".encode(),
]
TABLE = b"| Item | Price |\n|:--|--:|\n| ~~Tea~~ | 2 |\n\n- [x] See https://example.com\n"

HELD_OUT = [
    Library(
        "libplist",
        headers=["include/plist/plist.h"],
        sources=["src/*.c", "libcnary/node*.c"],
        includes=["include", "src", "libcnary/include"],
        # What the configure script finds on Linux.
        flags=[
            "-D_GNU_SOURCE",
            *(f"-DHAVE_{name}" for name in ("STRPTIME", "MEMMEM", "TIMEGM", "GMTIME_R", "LOCALTIME_R")),
            *("-DHAVE_TM_TM_GMTOFF", "-DHAVE_TM_TM_ZONE", "-lm"),
        ],
        examples=["test/*.c", "tools/*.c"],
        seeds=PLISTS,
        reference="fuzz/xplist_fuzzer.cc",
    ),
    Library(
        "utf8proc",
        headers=["utf8proc.h"],
        sources=["utf8proc.c"],
        includes=["."],
        # The library adds an offset to a null pointer for any ordinary text, which would end every run.
        flags=["-fno-sanitize=pointer-overflow"],
        examples=["test/*.c", "bench/bench.c"],
        seeds=TEXTS,
        reference="test/fuzzer.c",
        suffix=b"\0",
    ),
    Library(
        "md4c",
        is_upstream=True,
        headers=["src/md4c.h", "src/md4c-html.h"],
        sources=["src/*.c"],
        includes=["src"],
        flags=["-DMD4C_USE_UTF8"],
        examples=["md2html/md2html.c"],
        seeds=[*MARKDOWN, TABLE],
        reference="test/fuzzers/fuzz-mdhtml.c",
        # GitHub's dialect, and no options for the output.
        prefix=struct.pack("<II", 0xF0C, 0),
    ),
]
