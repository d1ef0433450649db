"""One trial's result as a file, and the table of many."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from benchlib import table

from .fuzzers import PEERS

TIE = 0.02


@dataclass(frozen=True)
class Result:
    library: str
    fuzzer: str
    trial: int
    # Branches reached by each time, from the seeds' own at 0.
    times: list[float]
    branches: list[int]
    bugs: list[str]
    speed: float
    megabytes: float

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(asdict(self), indent=1) + "\n")
        partial.rename(path)

    @staticmethod
    def load(path: Path) -> "Result":
        return Result(**json.loads(path.read_text()))


# The trials of each fuzzer on one library.
Field = dict[str, list[Result]]


def by_library(results: Sequence[Result]) -> dict[str, Field]:
    fields: dict[str, Field] = {}
    for result in results:
        fields.setdefault(result.library, {}).setdefault(result.fuzzer, []).append(result)
    return fields


def median_curve(trials: Sequence[Result]) -> list[float]:
    return [median(counts) for counts in zip(*(trial.branches for trial in trials), strict=True)]


def spread(values: Sequence[int]) -> str:
    return f"{median(values):g}" + (f" ({min(values)}-{max(values)})" if min(values) < max(values) else "")


def standing(trials: Sequence[Result], field: Field) -> str:
    """Against the best peer's final median, and when that was first reached."""
    best = max((median_curve(field[peer])[-1] for peer in PEERS if peer in field), default=0)
    if trials[0].fuzzer in PEERS or not best:
        return ""
    curve = median_curve(trials)
    lead = curve[-1] / best - 1
    word = "tie" if abs(lead) <= TIE else "ahead" if lead > 0 else "behind"
    reached = [
        f", there by {time:g} s" for time, count in zip(trials[0].times, curve, strict=True) if count >= best
    ]
    return f"{word} ({lead:+.1%}{''.join(reached[:1])})"


def markdown(results: Sequence[Result]) -> str:
    header = ["Library", "Fuzzer", "Trials", "Branches", "To the best peer", "Bugs", "Runs a second", "MB"]
    rows = [
        [
            library,
            fuzzer,
            len(trials),
            spread([trial.branches[-1] for trial in trials]),
            standing(trials, field),
            spread([len(trial.bugs) for trial in trials]),
            f"{median(trial.speed for trial in trials):,.0f}",
            f"{median(trial.megabytes for trial in trials):.0f}",
        ]
        for library, field in by_library(results).items()
        for fuzzer, trials in field.items()
    ]
    return table(header, rows)
