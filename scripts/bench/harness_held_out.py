"""The libraries that bench_harness.py reports apart, since drafting was not made on them."""

import struct
from collections.abc import Sequence

from harnesses.libraries import HERE, Library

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

HELD_OUT = [
    Library(
        "giflib",
        headers=["gif_lib.h"],
        sources=["?gif_lib.c", "gif_*.c", "gifalloc.c", "openbsd-reallocarray.c", "quantize.c"],
        includes=["."],
        examples=["gif2rgb.c", "giftext.c", "gifsponge.c", "giffilter.c", "giftool.c"],
        seeds=[gif(1, False), gif(1, True), gif(2, False)],
        reference=HERE / "held_out/giflib.c",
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
        reference=HERE / "held_out/libexif.c",
    ),
    Library(
        "http-parser",
        headers=["http_parser.h"],
        sources=["http_parser.c"],
        includes=["."],
        examples=["contrib/*.c", "test.c", "bench.c"],
        seeds=HTTP,
        reference=HERE / "held_out/http_parser.c",
    ),
]
