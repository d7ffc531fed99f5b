"""The report that wick.explain gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

MOST_ROWS = 20  # Of a printed table.


class Work(NamedTuple):
    """All the calls of one kind in one graph. `bytes` is what they read and write."""

    operators: str
    calls: int
    bytes: int
    reason: str = ""  # Why it stayed with ATen.


class GraphBreak(NamedTuple):
    place: str
    reason: str


@dataclass
class GraphReport:
    """Its lists are ranked by bytes. Every figure is a sum over the graph's runs."""

    name: str
    runs: int = 0
    launches: int = 0
    groups: list[Work] = field(default_factory=list)
    aten: list[Work] = field(default_factory=list)


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.2f} GB"


def _counted(count: int, one: str, several: str = "") -> str:
    return f"{count} {one if count == 1 else several or one + 's'}"


def _table(title: str, rows: Sequence[Work]) -> Iterator[str]:
    if rows:
        yield f"  {title}: {_size(sum(x.bytes for x in rows))}"
    for row in rows[:MOST_ROWS]:
        reason = f": {row.reason}" if row.reason else ""
        yield f"  {_size(row.bytes):>10} {row.calls:5} x {row.operators}{reason}"
    if rest := rows[MOST_ROWS:]:
        yield f"  {_size(sum(x.bytes for x in rest)):>10} {sum(x.calls for x in rest):5} x others"


@dataclass(repr=False)
class Explanation:
    """What the torch.compile back end makes of one call. It prints as tables."""

    graphs: list[GraphReport]
    breaks: list[GraphBreak]

    def _lines(self) -> Iterator[str]:
        if not self.graphs:
            yield "No graph was compiled."
        for graph in self.graphs:
            counts = [
                _counted(sum(x.calls for x in graph.groups), "group"),
                _counted(graph.launches, "launch", "launches"),
                _counted(sum(x.calls for x in graph.aten), "call") + " of ATen",
            ]
            runs = "" if graph.runs == 1 else f", in {graph.runs} runs"
            yield f"{graph.name}: {', '.join(counts)}{runs}"
            yield from _table("Left to ATen", graph.aten)
            yield from _table("Fused", graph.groups)
        for place, reason in self.breaks:
            yield f"graph break at {place}: {reason}"

    def __repr__(self) -> str:
        return "\n".join(self._lines())
