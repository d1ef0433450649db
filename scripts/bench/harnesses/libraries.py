"""What bench_harness.py knows of a library, and the five libraries that drafting is developed on."""

import gzip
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
