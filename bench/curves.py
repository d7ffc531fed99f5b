"""Draws training curves as SVG: the losses, and how far each is from the first recipe's."""

import math
from collections.abc import Iterator

Curves = dict[str, list[dict[int, float]]]  # By recipe, for each seed, the loss by step.

COLOURS = ("#5f6368", "#e8710a", "#1a73e8")
WIDTH, HEIGHT, TOP, BOTTOM, PANEL = 860, 320, 52, 280, 350
LEFTS = (56, 490)


def ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the range."""
    rough = (high - low or 1) / 6
    power = 10 ** math.floor(math.log10(rough))
    gap = next(power * x for x in (1, 2, 5, 10) if power * x >= rough)
    first = math.floor(low / gap)
    return [at * gap for at in range(first, max(math.ceil(high / gap), first + 1) + 1)]


def panel(curves: Curves, title: str, left: int) -> Iterator[str]:
    every_run = [run for runs in curves.values() for run in runs]
    values = [value for run in every_run for value in run.values() if math.isfinite(value)]
    steps, levels = ticks(0, max(every_run[0])), ticks(min(values), max(values))

    def x(step: float) -> str:
        return f"{left + PANEL * step / steps[-1]:.1f}"

    def y(value: float) -> str:
        return f"{BOTTOM - (BOTTOM - TOP) * (value - levels[0]) / (levels[-1] - levels[0]):.1f}"

    yield f'<text x="{left}" y="{TOP - 10}">{title}</text>'
    for level in levels:
        yield f'<path d="M{left} {y(level)}h{PANEL}" stroke="#e0e0e0"/>'
        yield f'<text x="{left - 6}" y="{y(level)}" dy="4" text-anchor="end">{level:g}</text>'
    for step in steps:
        yield f'<text x="{x(step)}" y="{BOTTOM + 16}" text-anchor="middle">{step:g}</text>'
    yield f'<text x="{left + PANEL // 2}" y="{BOTTOM + 33}" text-anchor="middle">step</text>'
    for runs, colour in zip(curves.values(), COLOURS, strict=False):
        for run in runs:
            points = " ".join(f"{x(k)},{y(v)}" for k, v in run.items() if math.isfinite(v))
            yield f'<polyline points="{points}" fill="none" stroke="{colour}"/>'


def draw(curves: Curves) -> str:
    name, reference = next(iter(curves.items()))
    means = {step: sum(run[step] for run in reference) / len(reference) for step in reference[0]}
    gaps = {
        recipe: [{step: loss - means[step] for step, loss in run.items()} for run in runs]
        for recipe, runs in curves.items()
    }
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        *panel(curves, "Held-out loss in nats a byte, a line for each seed", LEFTS[0]),
        *panel(gaps, f"The same, less {name}'s mean", LEFTS[1]),
    ]
    for at, (recipe, colour) in enumerate(zip(curves, COLOURS, strict=False)):
        left = LEFTS[0] + 190 * at
        lines.append(f'<path d="M{left} 14h20" stroke="{colour}" stroke-width="3"/>')
        lines.append(f'<text x="{left + 26}" y="18">{recipe}</text>')
    return "\n".join([*lines, "</svg>", ""])
