"""Prints docs/images/speed.svg, the README's plot of the first table of docs/performance.md.

A row of that table is `| WORK | 1.71x PEER; 1.62x untuned | 1.11x |`, where the part from the
semicolon on may be left out, and the last cell is the time over the floor.
"""

import re
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
ROW = re.compile(r"\| (.+) \| ([\d.]+)x ([^;|]+?)(?:, each)?(?:; (.+))? \| ([\d.]+)x \|")

WIDTH, TOP, ROW_HEIGHT, BAR_LEFT, BAR_ROOM = 780, 84, 48, 300, 300
# A page's theme need not be the browser's, so the plot brings its own background.
STYLE = """\
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.strong { font-weight: 600 } .note { font-size: 12px; fill: #59636e } .end { text-anchor: end }
.card { fill: #fff; stroke: #d1d9e0 } .bar { fill: #54aeff } .peer { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  .card { fill: #0d1117; stroke: #3d444d } .bar { fill: #1f6feb } .peer { stroke: #f0f6fc }
}"""


@dataclass
class Figure:
    work: str
    speed: str
    peer: str
    remark: str | None
    over_floor: str


def read_figures(page: str) -> list[Figure]:
    table = re.search(r"^\|.*\n\|[-:| ]+\n((?:\|.*\n)+)", page, re.MULTILINE)
    if not table:
        sys.exit(f"{PAGE}: it has no table")
    figures = []
    for line in table[1].replace("`", "").splitlines():
        if not (row := ROW.fullmatch(line)):
            sys.exit(f"{PAGE}: this row must be '| WORK | 1.5x PEER | 1.1x |': {line}")
        figures.append(Figure(*row.groups()))
    return figures


def text(x: float, y: float, words: str, kind: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{kind}">{escape(words)}</text>'


def draw(figures: list[Figure], gpu: str) -> str:
    unit = BAR_ROOM / max(1, *(float(figure.speed) for figure in figures))
    bottom = TOP + ROW_HEIGHT * len(figures)
    height, right, peer = bottom + 30, WIDTH - 20, round(BAR_LEFT + unit)
    title = f"Speed of kernels on an {gpu}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        f' viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>{escape(title)}</title>",
        f"<style>\n{STYLE}\n</style>",
        f'<rect class="card" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6"/>',
        text(20, 32, title, "strong"),
        text(20, 52, "The peer's time over kb's, in geometric mean. Longer is faster.", "note"),
        text(right, TOP - 10, "Time over the floor", "note end"),
    ]
    labels = []
    for place, figure in enumerate(figures):
        y, length = TOP + ROW_HEIGHT * place, unit * float(figure.speed)
        parts.append(
            f'<rect class="bar" x="{BAR_LEFT}" y="{y + 4}" width="{length:.0f}" height="28"/>'
        )
        # Past the peer's line, so that it never crosses the figure.
        after = max(BAR_LEFT + length, peer) + 8
        labels += [
            text(20, y + 15, figure.work),
            text(20, y + 32, f"against {figure.peer}", "note"),
            text(after, y + 23, f"{figure.speed}x", "strong"),
            text(right, y + 23, f"{figure.over_floor}x", "end"),
        ]
        if figure.remark:
            labels.append(text(after + 52, y + 23, figure.remark, "note"))
    parts += [
        f'<path class="peer" stroke-dasharray="4 3" d="M{peer} {TOP - 4}V{bottom - 4}"/>',
        text(peer - 36, bottom + 12, "the peer: 1x", "note"),
    ]
    return "\n".join([*parts, *labels, "</svg>"])


def main() -> None:
    page = PAGE.read_text(encoding="utf-8")
    gpu = re.search(r"NVIDIA \w+", page)
    if not gpu:
        sys.exit(f"{PAGE}: it names no GPU")
    print(draw(read_figures(page), gpu[0]))


if __name__ == "__main__":
    main()
