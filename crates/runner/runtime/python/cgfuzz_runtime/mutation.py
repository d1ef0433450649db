"""A harness's own mutators, and the default mutation that they can fall back on."""

from collections.abc import Callable
from dataclasses import dataclass

from . import protocol as p
from .channel import Channel, record_size


class Dice:
    """Apart from `random`, whose state belongs to the target."""

    state = 1

    @classmethod
    def below(cls, bound: int) -> int:
        cls.state = (cls.state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (cls.state >> 32) % bound


def mutate(data: bytes, max_size: int) -> bytes:
    mutant = bytearray(data[:max_size])
    choice, at = (Dice.below(6), Dice.below(len(mutant))) if mutant else (0, 0)
    if choice == 0:
        at = Dice.below(len(mutant) + 1)
        mutant[at:at] = bytes(Dice.below(256) for _ in range(1 + Dice.below(4)))
    elif choice == 1:
        del mutant[at : at + 1 + Dice.below(8)]
    elif choice == 2:
        mutant[at] ^= 1 << Dice.below(8)
    elif choice == 3:
        start = Dice.below(len(mutant))
        mutant[at:at] = mutant[start : start + 1 + Dice.below(16)]
    else:
        mutant[at] = Dice.below(256) if choice == 4 else 32 + Dice.below(95)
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
        max_size, Dice.state = words[p.AT_MUTATION_MAX_SIZE], words[p.AT_MUTATION_SEED]
        out, other = p.MUTANTS, None
        for index, _, data in channel.records():
            if out + record_size(max_size) > p.FREQUENCIES:
                break
            words[p.AT_INDEX] = index
            mutant, seed = data[:max_size], Dice.below(1 << 32)
            if self.crossover and other is not None and (not self.mutator or not Dice.below(8)):
                mutant = bytes(self.crossover(data, other, max_size, seed))[:max_size]
            elif self.mutator:
                mutant = bytes(self.mutator(mutant, max_size, seed))[:max_size]
            words[out // 4] = len(mutant)
            channel.shared[out + 4 : out + 4 + len(mutant)] = mutant
            words[p.AT_MUTANTS] += 1
            out, other = out + record_size(len(mutant)), data
