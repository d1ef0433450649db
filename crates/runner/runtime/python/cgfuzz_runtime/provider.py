"""Turns bytes into typed values exactly as Atheris does, so that a corpus means the same under both.

Strings and bytes are taken from the front of the input, and numbers in a range from its end.
"""

import struct
import sys
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

ALL_REMAINING = sys.maxsize * 2 + 1
LARGEST = sys.float_info.max
SEVEN_BITS = bytes(byte & 0x7F for byte in range(256))
INF, NAN, LEAST = float("inf"), float("nan"), sys.float_info.min
SPECIAL_FLOATS = (0.0, -0.0, INF, -INF, NAN, 5e-324, -5e-324, LEAST, -LEAST, LARGEST, -LARGEST)


class FuzzedDataProvider:
    def __init__(self, data: bytes) -> None:
        self._data = bytes(data)
        self._start, self._end = 0, len(data)

    def remaining_bytes(self) -> int:
        return self._end - self._start

    def buffer(self) -> bytes:
        return self._data[self._start : self._end]

    def ConsumeBytes(self, count: int) -> bytes:
        if count < 0:
            raise TypeError(f"cannot take {count} bytes")
        start = self._start
        self._start = min(start + count, self._end)
        return self._data[start : self._start]

    def ConsumeUnicode(self, count: int) -> str:
        return self._text(count, has_surrogates=True)

    def ConsumeUnicodeNoSurrogates(self, count: int) -> str:
        return self._text(count, has_surrogates=False)

    ConsumeString = ConsumeUnicode

    def _text(self, count: int, has_surrogates: bool) -> str:
        if count == 0 or self._start == self._end:
            return ""
        form = self.ConsumeBytes(1)[0]
        if form & 1:
            return self.ConsumeBytes(count).translate(SEVEN_BITS).decode("ascii")
        width, letter = (2, "H") if form & 2 else (4, "I")
        data = self.ConsumeBytes(count * width)
        points = struct.unpack_from(f"<{len(data) // width}{letter}", data)
        points = tuple(point & 0x10FFFF if point & 0x100000 else point & 0xFFFFF for point in points)
        if not has_surrogates:
            points = tuple(point - 0xD800 if 0xD800 <= point < 0xE000 else point for point in points)
        return "".join(map(chr, points))

    def ConsumeUInt(self, size: int) -> int:
        return int.from_bytes(self.ConsumeBytes(size), "little")

    def ConsumeInt(self, size: int) -> int:
        return int.from_bytes(self.ConsumeBytes(size), "little", signed=True)

    def ConsumeIntInRange(self, min: int, max: int) -> int:
        if max < min:
            raise ValueError(f"the range from {min} to {max} is empty")
        span = max - min
        size = (span.bit_length() + 7) // 8
        if size > 8:
            return min + self.ConsumeInt(span.bit_length() // 8) % (span + 1)
        end = self._end
        self._end = end - size if end - size > self._start else self._start
        return min + int.from_bytes(self._data[self._end : end], "little") % (span + 1)

    def ConsumeBool(self) -> bool:
        return bool(self.ConsumeUInt(1) & 1)

    def ConsumeProbability(self) -> float:
        return float(self.ConsumeUInt(8)) / float(2**64 - 1)

    def ConsumeFloatInRange(self, min: float, max: float) -> float:
        if max < min:
            raise ValueError(f"the range from {min} to {max} is empty")
        start, span = float(min), float(max) - float(min)
        if max > 0 > min and max > min + LARGEST:
            span = max / 2 - min / 2
            start += span if self.ConsumeBool() else 0
        return start + span * self.ConsumeProbability()

    def ConsumeRegularFloat(self) -> float:
        return self.ConsumeFloatInRange(-LARGEST, LARGEST)

    def ConsumeFloat(self) -> float:
        if self._start == self._end:
            return 0.0
        kind, regular = self.ConsumeUInt(1), self.ConsumeRegularFloat()
        return SPECIAL_FLOATS[kind] if kind < len(SPECIAL_FLOATS) else regular

    def ConsumeIntList(self, count: int, bytes: int) -> list[int]:
        return [self.ConsumeInt(bytes) for _ in range(count)]

    def ConsumeIntListInRange(self, count: int, min: int, max: int) -> list[int]:
        return [self.ConsumeIntInRange(min, max) for _ in range(count)]

    def ConsumeFloatList(self, count: int) -> list[float]:
        return [self.ConsumeFloat() for _ in range(count)]

    def ConsumeRegularFloatList(self, count: int) -> list[float]:
        return [self.ConsumeRegularFloat() for _ in range(count)]

    def ConsumeProbabilityList(self, count: int) -> list[float]:
        return [self.ConsumeProbability() for _ in range(count)]

    def ConsumeFloatListInRange(self, count: int, min: float, max: float) -> list[float]:
        return [self.ConsumeFloatInRange(min, max) for _ in range(count)]

    def PickValueInList(self, list: Sequence[T]) -> T:
        return list[self.ConsumeIntInRange(0, len(list) - 1)]
