"""What bench_harness.py knows of a library, and the libraries that are not held out."""

import gzip
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Library:
    """Paths are glob patterns within the unpacked source package."""

    package: str
    headers: Sequence[str]
    sources: Sequence[str]
    includes: Sequence[str]
    examples: Sequence[str]
    seeds: Sequence[bytes]
    # A path within the package, or the absolute path of a harness written for the benchmark.
    reference: str | Path
    flags: Sequence[str] = ()
    # Takes the package's upstream archive alone, without Debian's changes.
    is_upstream: bool = False
    # A shell command that makes the generated headers.
    configure: str = "true"
    # Files that match `sources` and are no part of the library.
    programs: Sequence[str] = ()
    reference_flags: Sequence[str] = ()
    # What the reference needs around a seed to pass it to the library.
    prefix: bytes = b""
    suffix: bytes = b""


JSON = [
    b'{"name": "Ada", "born": 1815, "height": 1.65, "tags": ["maths", "engines"], "spouse": null}\n',
    b'[true, false, -2e10, {"text": "caf\\u00e9\\n\\"quoted\\""}, [], {}]\n',
    b'{\n  "server": {\n    "port": 8080,\n    "hosts": ["one", "two"]\n  }\n}\n',
]
YAML = [
    b"# A service\nname: shop\nport: 8080\nhosts:\n  - one\n  - two\nlimits: {cpu: 2, disks: [a, b]}\n",
    b"---\nbase: &base\n  retries: 3\ntest:\n  <<: *base\n  title: \"A\\ttab\"\n  note: 'it''s'\n",
    b"script: |\n  make\n  make test\nabout: >\n  Folded\n  text\nid: !!str 12\n---\n- second\n",
]
MARKDOWN = [
    b'# Title\n\nSome *emphasis*, **bold** and `code`, with a [link](/about "About").\n\n- one\n- two\n',
    b"Steps\n-----\n\n1. Build:\n\n   ```sh\n   make\n   ```\n2. Run\n\n> A quote &amp; more\n",
    b"![logo][ref] and <b>HTML</b>\n\n---\n\n    indented code\n\n[ref]: logo.png\n",
]
XML = [
    b'<?xml version="1.0" encoding="UTF-8"?>\n<shop><item id="1">Tea &amp; milk</item><empty/></shop>\n',
    b'<f:feed xmlns:f="urn:feed"><!-- news --><f:entry><![CDATA[a < b]]>&#233;</f:entry></f:feed>\n',
    b'<!DOCTYPE note [<!ELEMENT note (#PCDATA)><!ENTITY who "Ada">]>\n<note>Dear &who;</note>\n',
]
PROSE = b"".join(b"Line %d: the quick brown fox jumps over the lazy dog.\n" % line for line in range(12))

# Drafting is developed on these.
DEVELOPMENT = [
    Library(
        "cjson",
        headers=["cJSON.h"],
        sources=["cJSON.c"],
        includes=["."],
        flags=["-lm"],
        examples=["test.c", "tests/*.c"],
        seeds=JSON,
        reference="fuzzing/cjson_read_fuzzer.c",
        prefix=b"1010",
        suffix=b"\0",
    ),
    Library(
        "libyaml",
        configure="cmake -B build -DBUILD_TESTING=OFF",
        headers=["include/yaml.h"],
        sources=["src/*.c"],
        includes=["include", "build/include"],
        flags=["-DHAVE_CONFIG_H"],
        examples=["tests/*.c"],
        seeds=YAML,
        reference=HERE / "libyaml.c",
        prefix=b"\0",
    ),
    Library(
        "cmark",
        configure="cmake -B build -DCMARK_TESTS=OFF",
        headers=["src/cmark.h"],
        sources=["src/*.c"],
        programs=["src/main.c"],
        includes=["src", "build/src"],
        examples=["api_test/main.c", "src/main.c"],
        seeds=MARKDOWN,
        reference="test/cmark-fuzz.c",
        prefix=bytes([0, 0, 0, 0, 72, 0, 0, 0]),
    ),
    Library(
        "zlib",
        headers=["zlib.h"],
        sources=["*.c"],
        includes=["."],
        flags=["-DHAVE_UNISTD_H"],
        examples=["test/*.c", "examples/*.c"],
        seeds=[zlib.compress(PROSE), zlib.compress(b"hello, hello\n"), gzip.compress(PROSE[:200], mtime=0)],
        reference=HERE / "zlib.c",
        prefix=bytes([0, 6, 0]),
    ),
    Library(
        "expat",
        # Debian's patches need the value that only the autotools build gives to XML_DTD.
        configure="cmake -S expat -B build -DEXPAT_BUILD_DOCS=OFF -DEXPAT_BUILD_TESTS=OFF"
        " && sed -i 's/^#define XML_DTD$/& 1/' build/expat_config.h",
        headers=["expat/lib/expat.h"],
        sources=["expat/lib/xmlparse.c", "expat/lib/xmlrole.c", "expat/lib/xmltok.c"],
        includes=["expat/lib", "build"],
        examples=["expat/examples/*.c", "expat/tests/runtests.c"],
        seeds=XML,
        reference="expat/fuzz/xml_parse_fuzzer.c",
        reference_flags=["-DENCODING_FOR_FUZZING=UTF-8"],
    ),
]

BYTES, TEXT, SHORT, LONG, RATIONAL = 7, 2, 3, 4, 5
FORMAT_SIZES = {BYTES: 1, TEXT: 1, SHORT: 2, LONG: 4, RATIONAL: 8}
Tag = tuple[int, int, bytes]


def gif(frames: int, is_interlaced: bool) -> bytes:
    """Frames of 4 by 4 pixels in 4 colours. A clear code before each pixel keeps the codes at 3 bits."""
    clear, end = 4, 5
    data = b"GIF89a" + struct.pack("<HHBBB", 4, 4, 0x91, 0, 0) + bytes(range(0, 240, 20))
    if frames > 1:
        data += b"!\xff\x0bNETSCAPE2.0\x03\x01\0\0\0"
    for frame in range(frames):
        codes = [code for pixel in range(16) for code in (clear, (pixel + frame) % 4)] + [end]
        packed = sum(code << 3 * index for index, code in enumerate(codes)).to_bytes(13, "little")
        data += b"!\xf9\x04\x04\x0a\0\0\0" * (frames > 1)
        data += b"," + struct.pack("<HHHHB", 0, 0, 4, 4, 0x40 * is_interlaced) + b"\x02\x0d" + packed + b"\0"
    return data + b";"


def directory(order: str, start: int, tags: Sequence[Tag]) -> bytes:
    """A TIFF directory for the offset `start`, followed by the values that do not fit in its entries."""
    entries, values = b"", b""
    for tag, kind, value in tags:
        offset = struct.pack(f"{order}I", start + 6 + 12 * len(tags) + len(values))
        entries += struct.pack(f"{order}HHI", tag, kind, len(value) // FORMAT_SIZES[kind])
        entries += offset if len(value) > 4 else value.ljust(4, b"\0")
        values += value if len(value) > 4 else b""
    return struct.pack(f"{order}H", len(tags)) + entries + bytes(4) + values


def photo(order: str, make: bytes, has_maker_note: bool) -> bytes:
    """The start of a JPEG file, as far as its EXIF segment."""

    def numbers(kinds: str, *values: int) -> bytes:
        return struct.pack(order + kinds, *values)

    def main(exif_offset: int) -> bytes:
        tags = [(0x10F, TEXT, make + b"\0"), (0x112, SHORT, numbers("H", 1))]
        tags += [(0x11A, RATIONAL, numbers("II", 72, 1)), (0x8769, LONG, numbers("I", exif_offset))]
        return directory(order, 8, tags)

    tags = [(0x829A, RATIONAL, numbers("II", 1, 125)), (0x9000, BYTES, b"0230")]
    tags += [(0x9003, TEXT, b"2020:01:02 03:04:05\0"), (0x9209, SHORT, numbers("H", 1))]
    if has_maker_note:
        tags.append((0x927C, BYTES, directory(order, 0, [(8, LONG, numbers("I", 1001234))])))
    offset = 8 + len(main(0))
    tiff = (b"II" if order == "<" else b"MM") + numbers("HI", 42, 8) + main(offset)
    segment = b"Exif\0\0" + tiff + directory(order, offset, tags)
    return b"\xff\xd8\xff\xe1" + struct.pack(">H", len(segment) + 2) + segment + b"\xff\xd9"


HTTP = [
    b"GET /search?q=tea HTTP/1.1\r\nHost: example.com\r\nConnection: keep-alive\r\n\r\n",
    b"POST /orders HTTP/1.1\r\nHost: example.com\r\nContent-Length: 7\r\n\r\nitem=12",
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
]

# Drafting was not made on these, but they have been seen during its development.
SEEN_LATER = [
    Library(
        "giflib",
        headers=["gif_lib.h"],
        sources=["?gif_lib.c", "gif_*.c", "gifalloc.c", "openbsd-reallocarray.c", "quantize.c"],
        includes=["."],
        examples=["gif2rgb.c", "giftext.c", "gifsponge.c", "giffilter.c", "giftool.c"],
        seeds=[gif(1, False), gif(1, True), gif(2, False)],
        reference=HERE / "giflib.c",
    ),
    Library(
        "libexif",
        # Without translations, this is all that the library takes from its configure script.
        configure="""echo '#define GETTEXT_PACKAGE "libexif-12"' >config.h"""
        " && echo '#include <stdint.h>' >libexif/_stdint.h",
        headers=[
            f"libexif/exif-{name}.h"
            for name in (
                *("data", "loader", "content", "entry", "mnote-data", "tag"),
                *("ifd", "format", "byte-order", "data-type", "log", "mem", "utils"),
            )
        ],
        sources=["libexif/*.c", "libexif/*/*.c"],
        includes=["."],
        flags=["-lm"],
        examples=["contrib/examples/*.c", "test/*.c"],
        seeds=[photo("<", b"Canon", True), photo(">", b"Acme", False)],
        reference=HERE / "libexif.c",
    ),
    Library(
        "http-parser",
        headers=["http_parser.h"],
        sources=["http_parser.c"],
        includes=["."],
        examples=["contrib/*.c", "test.c", "bench.c"],
        seeds=HTTP,
        reference=HERE / "http_parser.c",
    ),
]
