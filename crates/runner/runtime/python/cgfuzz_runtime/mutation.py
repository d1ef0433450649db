"""A harness's own mutators, and the default mutation that they can fall back on."""

from collections.abc import Callable
from dataclasses import dataclass

from . import protocol as p
from .channel import Channel, record_size


class Rng:
    """A generator of our own, since the state of `random` belongs to the target."""

    state = 1

    @classmethod
    def below(cls, bound: int) -> int:
        cls.state = (cls.state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (cls.state >> 32) % bound


def mutate(data: bytes, max_size: int) -> bytes:
    mutant = bytearray(data[:max_size])
    choice, at = (Rng.below(6), Rng.below(len(mutant))) if mutant else (0, 0)
    if choice == 0:
        at = Rng.below(len(mutant) + 1)
        mutant[at:at] = bytes(Rng.below(256) for _ in range(1 + Rng.below(4)))
    elif choice == 1:
        del mutant[at : at + 1 + Rng.below(8)]
    elif choice == 2:
        mutant[at] ^= 1 << Rng.below(8)
    elif choice == 3:
        start = Rng.below(len(mutant))
        mutant[at:at] = mutant[start : start + 1 + Rng.below(16)]
    else:
        mutant[at] = Rng.below(256) if choice == 4 else 32 + Rng.below(95)
    return bytes(mutant[:max_size])


@dataclass
class Mutators:
    mutator: Callable[[bytes, int, int], bytes] | None = None
    crossover: Callable[[bytes, bytes, int, int], bytes] | None = None

    def abilities(self) -> int:
        return (p.CAN_MUTATE if self.mutator else 0) | (p.CAN_CROSS_OVER if self.crossover else 0)

    def mutate_batch(self, channel: Channel) -> None:
        """Each record becomes a mutant. One in eight is crossed with the record before it."""
        words = channel.words
        max_size, Rng.state = words[p.AT_MUTATION_MAX_SIZE], words[p.AT_MUTATION_SEED]
        out, other = p.MUTANTS, None
        for index, _, data in channel.records():
            if out + record_size(max_size) > p.FREQUENCIES:
                break
            words[p.AT_INDEX] = index
            mutant, seed = data[:max_size], Rng.below(1 << 32)
            if self.crossover and other is not None and (not self.mutator or not Rng.below(8)):
                mutant = bytes(self.crossover(data, other, max_size, seed))[:max_size]
            elif self.mutator:
                mutant = bytes(self.mutator(mutant, max_size, seed))[:max_size]
            words[out // 4] = len(mutant)
            channel.shared[out + 4 : out + 4 + len(mutant)] = mutant
            words[p.AT_MUTANTS] += 1
            out, other = out + record_size(len(mutant)), data
