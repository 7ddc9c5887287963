"""Draws the best result so far against seconds of search, as SVG."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from kb.errors import InvalidError

# Seconds, and the best value by then.
Curve = list[tuple[float, float]]

_LINES = {"short": ("guided", "#1565c0"), "random": ("random", "#c25e00")}
_WIDTH, _HEIGHT = 640, 360
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 570, 44, 308


def _curves(part: dict[str, Any], field: str) -> dict[str, Curve]:
    return {
        row["name"]: [(point["seconds"], point[field]) for point in curve]
        for row in part["rows"]
        if (curve := row.get("tuning", {}).get("curve"))
    }


def mean_curve(curves: dict[str, Curve], best: dict[str, float]) -> Curve:
    """The geometric mean of each shape's value over its `best`, once all shapes have one."""
    start = max(curves[name][0][0] for name in best)
    moments = sorted({seconds for name in best for seconds, _ in curves[name] if seconds >= start})
    return [
        (
            moment,
            statistics.geometric_mean(
                min(value for seconds, value in curves[name] if seconds <= moment) / best[name]
                for name in best
            ),
        )
        for moment in moments
    ]


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers from `low` to at least `high`."""
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(power * unit for unit in (1, 2, 5, 10) if power * unit * 6 >= high - low)
    return [low + i * step for i in range(math.ceil((high - low) / step - 1e-9) + 1)]


def _text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def _chart(means: dict[str, Curve], end_s: float, title: str) -> Sequence[str]:
    xs = _ticks(0, end_s)
    ys = _ticks(1, max(1.05, *(curve[0][1] for curve in means.values())))

    def x(seconds: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * seconds / xs[-1]

    def y(ratio: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (ratio - 1) / (ys[-1] - 1)

    shapes = [_text(_WIDTH / 2, 24, title), _text(x(xs[-1] / 2), _BOTTOM + 40, "seconds of search")]
    shapes += [_text(x(tick), _BOTTOM + 18, f"{tick:g}") for tick in xs]
    for tick in ys:
        shapes.append(f'<path d="M{_LEFT} {y(tick):.1f}H{_RIGHT}" stroke="#ddd"/>')
        shapes.append(_text(_LEFT - 8, y(tick) + 4, f"{tick:.2f}x", "end"))
    label_y = math.inf
    for part, curve in sorted(means.items(), key=lambda item: item[1][-1][1]):
        name, colour = _LINES[part]
        steps = "".join(f"H{x(seconds):.1f}V{y(ratio):.1f}" for seconds, ratio in curve[1:])
        path = f"M{x(curve[0][0]):.1f} {y(curve[0][1]):.1f}{steps}H{x(end_s):.1f}"
        shapes.append(f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        label_y = min(y(curve[-1][1]) + 4, label_y - 15)
        shapes.append(_text(x(end_s) + 6, label_y, name, "start", colour))
    return shapes


def draw(parts: dict[str, Any]) -> str:
    """`parts` are those of `kb_bench.tuning`. A long search, if any, counts towards the best."""
    if missing := [part for part in _LINES if part not in parts]:
        raise InvalidError(f"the results lack the part '{missing[0]}'")
    simulated = parts["short"]["rows"][0]["device"] == "sim"
    field = "best_score" if simulated else "best_us"
    curves = {part: _curves(parts[part], field) for part in (*_LINES, "long") if part in parts}
    best = {
        name: min(found[name][-1][1] for found in curves.values() if name in found)
        for name in curves["short"]
        if name in curves["random"]
    }
    if not best:
        raise InvalidError("no shape was tuned by both searches")
    means = {part: mean_curve(curves[part], best) for part in _LINES}
    end_s = max(parts["short"]["budget_s"], *(curve[-1][0] for curve in means.values()))
    what = "simulator score" if simulated else "time"
    title = f"Best {what} so far over the best known, geometric mean of {len(best)} shapes"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
            f'width="{_WIDTH}" font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *_chart(means, end_s, title),
            "</svg>\n",
        ]
    )
