"""Draws branches over time as SVG: a panel for each library, with each fuzzer's median and range."""

from collections.abc import Iterator, Sequence
from html import escape

from .results import Field, Result, by_library, median_curve

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072b2", "#56b4e9", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000"]
COLUMNS, WIDTH, HEIGHT = 3, 300, 210
LEFT, RIGHT, TOP, BOTTOM = 50, 280, 28, 180
LEGEND_ROW = 20


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" {style}>{escape(words)}</text>'


def panel(library: str, field: Field, colours: dict[str, str]) -> Iterator[str]:
    everything = [trial for trials in field.values() for trial in trials]
    times = everything[0].times
    # The seeds' own coverage would squeeze the differences into the top of the panel.
    low = min(trial.branches[1] for trial in everything)
    high = max(low + 1, *(trial.branches[-1] for trial in everything))

    def x_of(time: float) -> float:
        return LEFT + (RIGHT - LEFT) * time / times[-1]

    def y_of(count: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (count - low) / (high - low)

    def points(counts: Sequence[float]) -> list[str]:
        return [f"{x_of(time):.1f},{y_of(count):.1f}" for time, count in zip(times, counts, strict=True)][1:]

    yield text(LEFT, TOP - 10, library, style='font-weight="bold"')
    for count in (low, (low + high) // 2, high):
        yield f'<path d="M{LEFT} {y_of(count):.1f}H{RIGHT}" stroke="#ddd"/>'
        yield text(LEFT - 5, y_of(count) + 4, str(count), "end")
    for time in (0, times[-1] / 2, times[-1]):
        yield text(x_of(time), BOTTOM + 16, f"{time:g} s", "middle")
    for fuzzer, trials in field.items():
        moments = list(zip(*(trial.branches for trial in trials), strict=True))
        band = points([min(counts) for counts in moments]) + points([max(counts) for counts in moments])[::-1]
        line = " ".join(points(median_curve(trials)))
        yield f'<polygon points="{" ".join(band)}" fill="{colours[fuzzer]}" opacity="0.12"/>'
        yield f'<polyline points="{line}" fill="none" stroke="{colours[fuzzer]}" stroke-width="2"/>'


def svg(results: Sequence[Result]) -> str:
    fields, fuzzers = by_library(results), dict.fromkeys(result.fuzzer for result in results)
    colours = {fuzzer: COLOURS[index % len(COLOURS)] for index, fuzzer in enumerate(fuzzers)}
    top = LEGEND_ROW * (1 + -(-len(fuzzers) // COLUMNS))
    width, height = WIDTH * COLUMNS, top + HEIGHT * -(-len(fields) // COLUMNS)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" '
        f'font-size="12"><rect width="{width}" height="{height}" fill="white"/>',
        text(LEFT, 15, "Branches reached over time: the median of the trials, and their range"),
    ]
    for index, (fuzzer, colour) in enumerate(colours.items()):
        x, y = LEFT + WIDTH * (index % COLUMNS), LEGEND_ROW * (2 + index // COLUMNS) - 5
        parts += [f'<path d="M{x} {y - 4}h24" stroke="{colour}" stroke-width="3"/>', text(x + 30, y, fuzzer)]
    for index, (library, field) in enumerate(fields.items()):
        x, y = WIDTH * (index % COLUMNS), top + HEIGHT * (index // COLUMNS)
        parts += [f'<g transform="translate({x} {y})">', *panel(library, field, colours), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
