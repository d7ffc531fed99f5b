"""Draws the README's table of speeds: python tools/chart.py > docs/speed.svg"""

import html
import re
from pathlib import Path

README = Path(__file__).resolve().parents[1] / "README.md"
TIME = r"([\d,.]+) (us|s)\b"
WIDTH, LEFT, LONGEST, ROW, BAR = 860, 310, 350, 46, 16


def bar(top: int, share: float, colour: str, label: str) -> str:
    length = max(round(LONGEST * share), 1)
    return (
        f'<rect x="{LEFT}" y="{top}" width="{length}" height="{BAR}" fill="{colour}"/>'
        f'<text x="{LEFT + length + 6}" y="{top + 13}">{html.escape(label)}</text>'
    )


def draw() -> str:
    pattern = rf"^\| (.*?) \| {TIME}.*? \| {TIME} \((.*)\) \|$"
    rows = re.findall(pattern, README.read_text().replace("`", ""), re.MULTILINE)
    height = ROW * len(rows) + 12
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
    ]
    for i, (name, ours, unit, theirs, their_unit, peer) in enumerate(rows):
        assert unit == their_unit, name
        top, share = 12 + ROW * i, float(ours.replace(",", "")) / float(theirs.replace(",", ""))
        lines += [
            f'<text x="{LEFT - 10}" y="{top + 21}" text-anchor="end">{html.escape(name)}</text>',
            bar(top, share, "#e8710a", f"wick, {ours} {unit}"),
            bar(top + BAR + 2, 1, "#9aa0a6", f"{peer}, {theirs} {unit}"),
        ]
    return "\n".join([*lines, "</svg>"])


if __name__ == "__main__":
    print(draw())
