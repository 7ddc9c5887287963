"""The page's charts. Each function gives None where the results hold nothing to draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from kb.results.entries import Entry, positive_at, ratio
from kb.results.markup import Child, figure, scaled, tag
from kb.results.text import Json, number_at, objects_at, text_at

_COLOURS = 6
_LEFT, _TOP, _RIGHT, _BOTTOM = 62, 12, 22, 42


@dataclass(frozen=True)
class _Axis:
    title: str
    low: float
    high: float
    is_log: bool

    @staticmethod
    def log(title: str, values: Sequence[float]) -> "_Axis":
        low, high = math.log10(min(values)) - 0.05, math.log10(max(values)) + 0.05
        return _Axis(title, 10.0 ** math.floor(low), 10.0 ** math.ceil(high), is_log=True)

    @staticmethod
    def linear(title: str, values: Sequence[float]) -> "_Axis":
        return _Axis(title, 0, max(values) * 1.08 or 1, is_log=False)

    def share(self, value: float) -> float:
        if self.is_log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return value / self.high

    def ticks(self) -> list[float]:
        if self.is_log:
            low, high = (round(math.log10(end)) for end in (self.low, self.high))
            return [10.0**power for power in range(low, high + 1, 1 + (high - low) // 9)]
        unit = 10.0 ** math.floor(math.log10(self.high / 5))
        step = next(unit * m for m in (1, 2, 5, 10, 20) if self.high / (unit * m) <= 5)
        return [step * count for count in range(int(self.high / step) + 1)]


class _Plot:
    def __init__(self, title: str, x: _Axis, y: _Axis, width: int, height: int) -> None:
        self.x, self.y, self.width, self.height = x, y, width, height
        self.svg = tag("svg", viewBox=f"0 0 {width} {height}", role="img", aria_label=title)
        for tick in x.ticks():
            self.line([(tick, y.low), (tick, y.high)], "grid")
            self.text(_tick(tick), self.at(tick, y.low)[0], height - _BOTTOM + 16, "middle")
        for tick in y.ticks():
            self.line([(x.low, tick), (x.high, tick)], "grid")
            self.text(_tick(tick), _LEFT - 6, self.at(x.low, tick)[1] + 4, "end")
        self.text(x.title, (_LEFT + width - _RIGHT) / 2, height - 6, "middle")
        middle = (_TOP + height - _BOTTOM) / 2
        self.text(y.title, -middle, 13, "middle").set("transform", "rotate(-90)")

    def at(self, x: float, y: float) -> tuple[float, float]:
        return (
            _LEFT + self.x.share(x) * (self.width - _LEFT - _RIGHT),
            _TOP + (1 - self.y.share(y)) * (self.height - _TOP - _BOTTOM),
        )

    def text(self, text: str, x: float, y: float, anchor: str) -> Element:
        self.svg.append(tag("text", text, x=float(x), y=float(y), text_anchor=anchor))
        return self.svg[-1]

    def line(self, points: Sequence[tuple[float, float]], style: str) -> None:
        places = " ".join("{:.1f},{:.1f}".format(*self.at(x, y)) for x, y in points)
        self.svg.append(tag("polyline", points=places, class_=style))

    def dot(self, x: float, y: float, style: str, hint: str, link: str | None = None) -> None:
        cx, cy = self.at(x, y)
        circle = tag("circle", tag("title", hint), cx=cx, cy=cy, r=4.5, class_=style)
        self.svg.append(tag("a", circle, href=link) if link else circle)


def _tick(value: float) -> str:
    return f"{value:.3g}" if value < 1000 else scaled(value)


#: An entry and the link to its details.
Linked = tuple[Entry, str]


def bars(rows: Sequence[tuple[Linked, float]], spec: str, mark: float | None) -> Element:
    """Longest first. A line stands at `mark`."""
    longest = max(mark or 0, *(value for _, value in rows))

    def row(entry: Entry, link: str, value: float) -> Child:
        style = "bar short" if mark and value < mark and spec.endswith("x") else "bar"
        track = [tag("span", class_=style, style=f"width:{value / longest:.2%}")]
        if mark:
            track.append(tag("span", class_="mark", style=f"left:{mark / longest:.2%}"))
        return (
            tag("a", entry.label, href=link, title=entry.label),
            tag("span", track, class_="track"),
            tag("span", spec.format(value), class_="number"),
        )

    ordered = sorted(rows, key=lambda row: -row[1])
    return tag("div", (row(*linked, value) for linked, value in ordered), class_="bars")


@dataclass(frozen=True)
class _Point:
    linked: Linked
    x: float
    y: float
    #: Where it would lie if it took the floor's time.
    best_y: float | None


def _scatter(
    title: str,
    axes: tuple[str, str],
    linked: Sequence[Linked],
    points: Sequence[_Point],
    roofs: Sequence[tuple[float, float]] = (),
) -> Element:
    """A roof rises with its first number as the slope, and levels off at its second."""
    xs = [point.x for point in points] + [peak / slope for slope, peak in roofs if peak < math.inf]
    ys = [y for point in points for y in (point.y, point.best_y) if y]
    ys += [peak for _, peak in roofs if peak < math.inf]
    plot = _Plot(title, _Axis.log(axes[0], xs), _Axis.log(axes[1], ys), 560, 340)
    for slope, peak in roofs:
        top = min(peak, plot.y.high, slope * plot.x.high)
        start = max(plot.x.low, plot.y.low / slope)
        level = [(plot.x.high, peak)] if top == peak else []
        if start <= top / slope:
            plot.line([(start, start * slope), (top / slope, top), *level], "roof")
    # A series has one colour in all charts of a device.
    names = dict.fromkeys(_series(entry) for entry, _ in linked)
    colours = {name: f"c{place % _COLOURS}" for place, name in enumerate(names)}
    for point in points:
        entry, link = point.linked
        if point.best_y:
            plot.line([(point.x, point.y), (point.x, point.best_y)], "stem")
        hint = f"{entry.label}: {figure(point.y)} {axes[1]} at {scaled(point.x)} {axes[0]}"
        plot.dot(point.x, point.y, colours[_series(entry)], hint, link)
    drawn = dict.fromkeys(_series(point.linked[0]) for point in points)
    legend = (tag("span", tag("i", class_=colours[name]), name) for name in drawn)
    return tag("figure", tag("figcaption", title), plot.svg, tag("p", legend, class_="legend"))


def _series(entry: Entry) -> str:
    return entry.implementation if entry.implementation != "kb" else f"kb {entry.group}".strip()


def roofline(linked: Sequence[Linked], device: str) -> Element | None:
    """The roofs are the rates behind the floors, which were measured on the same device."""
    points = [
        _Point((e, link), e.flops / e.bytes, e.flops / e.latency_us / 1e6, best)
        for e, link in linked
        if e.flops and e.bytes and e.latency_us
        for best in [ratio(e.flops / 1e6, e.floor_us)]
    ]
    if not points:
        return None
    slope = max((ratio(e.bytes, e.stream_us) or 0) / 1e6 for e, _ in linked)
    peaks = {float(f"{p / 1e6:.2g}") for e, _ in linked if (p := ratio(e.flops, e.arithmetic_us))}
    roofs = [(slope, peak) for peak in sorted(peaks) or [math.inf]] if slope else []
    return _scatter(f"Roofline on {device}", ("flops a byte", "TFLOP/s"), linked, points, roofs)


def bandwidth(linked: Sequence[Linked], device: str) -> Element | None:
    """A roofline has no place for the operators that only move data."""
    points = [
        _Point((e, link), e.bytes, e.bytes / e.latency_us / 1e3, ratio(e.bytes / 1e3, e.floor_us))
        for e, link in linked
        if e.bytes and e.latency_us
    ]
    return _scatter(f"Bandwidth on {device}", ("bytes", "GB/s"), linked, points) if points else None


def tuning_curve(tuning: Json, title: Child) -> Element | None:
    """The best so far, which steps down at each trial that beat it."""
    unit, name = ("score", "score") if "best_score" in tuning else ("us", "µs")
    points = [
        (seconds, best, text_at(point, "trials"))
        for point in objects_at(tuning, "curve")
        if (seconds := positive_at(point, "seconds"))
        and (best := positive_at(point, f"best_{unit}"))
    ]
    if not points:
        return None
    end = max(positive_at(tuning, "seconds") or 0, *(point[0] for point in points))
    default = positive_at(tuning, f"default_{unit}")
    heights = [point[1] for point in points] + [default or 0]
    x, y = _Axis.linear("seconds of search", [end]), _Axis.linear(f"best {name}", heights)
    plot = _Plot("Tuning curve", x, y, 360, 210)
    if default:
        plot.line([(0, default), (x.high, default)], "default")
    ends = [point[0] for point in points[1:]] + [end]
    steps = [(t, best) for (at, best, _), to in zip(points, ends, strict=True) for t in (at, to)]
    plot.line(steps, "curve")
    for seconds, best, trial in points:
        plot.dot(seconds, best, "c0 small", f"trial {trial}: {figure(best)} {name}")
    trials, legal = (number_at(tuning, key) or 0 for key in ("trials", "legal_configs"))
    note = f"{figure(trials)} of {figure(legal)} configs; stop: {text_at(tuning, 'stop')}"
    return tag("figure", tag("figcaption", title), plot.svg, tag("p", note, class_="legend"))


def size_curve(sizes: Sequence[Json], title: Child) -> Element | None:
    """The time of one program against the first of its sizes that vary."""
    timed = [
        (at, us)
        for item in sizes
        if isinstance(at := item.get("at"), dict) and at and (us := positive_at(item, "latency_us"))
    ]
    if not timed:
        return None
    name = next(iter(timed[0][0]))
    points = [(positive_at(at, name) or 0, us) for at, us in timed]
    xs, ys = zip(*points, strict=True)
    plot = _Plot("Time against size", _Axis.linear(name, xs), _Axis.linear("µs", ys), 360, 210)
    plot.line(sorted(points), "curve")
    for (at, _), (x, us) in zip(timed, points, strict=True):
        where = ", ".join(f"{key} = {value}" for key, value in at.items())
        plot.dot(x, us, "c0 small", f"{where}: {figure(us)} µs")
    return tag("figure", tag("figcaption", title), plot.svg)
