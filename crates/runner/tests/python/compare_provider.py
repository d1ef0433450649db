"""Checks FuzzedDataProvider against that of the real Atheris, on random inputs and sequences of calls."""

import random
import sys
from collections import Counter
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "runtime" / "python"))
from cgfuzz_runtime import provider  # noqa: E402

dice = random.Random(1)


def count():
    return [dice.choice([0, 1, 2, 3, 4, 7, 8, 9, 20])]


def length():
    return dice.choice([count(), count(), [sys.maxsize], [atheris.ALL_REMAINING]])


def integers():
    low = dice.choice([0, 1, -5, dice.getrandbits(70), -dice.getrandbits(40)])
    bits = dice.choice([0, 1, 7, 8, 9, 16, 31, 32, 63, 64, 65, 72, 100])
    return [low, low + dice.choice([dice.getrandbits(bits), 2**bits, 2**bits - 1])]


def floats():
    return sorted(dice.choices([0.0, 1.0, -2.5, 1e300, -1.7e308, 1.7e308, dice.random(), 7], k=2))


CALLS = {
    "ConsumeBytes": length,
    "ConsumeUnicode": length,
    "ConsumeUnicodeNoSurrogates": length,
    "ConsumeString": length,
    "ConsumeInt": count,
    "ConsumeUInt": count,
    "ConsumeIntInRange": integers,
    "ConsumeIntList": lambda: count() + count(),
    "ConsumeIntListInRange": lambda: count() + integers(),
    "ConsumeBool": list,
    "ConsumeFloat": list,
    "ConsumeRegularFloat": list,
    "ConsumeProbability": list,
    "ConsumeFloatInRange": floats,
    "ConsumeFloatList": count,
    "ConsumeRegularFloatList": count,
    "ConsumeProbabilityList": count,
    "ConsumeFloatListInRange": lambda: count() + floats(),
    "PickValueInList": lambda: [list(range(dice.choice([1, 2, 5, 256, 300])))],
    "remaining_bytes": list,
    "buffer": list,
}


def result(owner, name, arguments):
    try:
        return ascii(getattr(owner, name)(*arguments)), owner.remaining_bytes()
    except Exception as error:
        return type(error).__name__, None


assert provider.ALL_REMAINING == atheris.ALL_REMAINING, atheris.ALL_REMAINING
assert {name for name in dir(atheris.FuzzedDataProvider) if name[0] != "_"} <= set(CALLS)
differences = Counter()
for _ in range(20000):
    alphabet = dice.choice([range(256), range(16), [0, 0, 0xD8, 0xDF, 0xFF, 0x10, 0x80]])
    data = bytes(dice.choices(alphabet, k=dice.choice([0, 1, 2, 5, 12, 40, 200])))
    theirs, ours = atheris.FuzzedDataProvider(data), provider.FuzzedDataProvider(data)
    for name in dice.choices(list(CALLS), k=5):
        arguments, left = CALLS[name](), ours.buffer()
        wanted, got = result(theirs, name, arguments), result(ours, name, arguments)
        if wanted != got:
            differences[name] += 1
            if differences[name] <= 4 or len(left) < 13 and differences[name] < 20:
                print(f"{name}{arguments} on {left.hex()}: {got}, not {wanted}"[:400])
            break
sys.exit(f"differences: {differences}" if differences else 0)
