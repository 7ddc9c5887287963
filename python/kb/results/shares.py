"""KernelBench's score, fast_p: the share of problems that are right and above a speed-up of p."""

from collections.abc import Sequence
from statistics import geometric_mean

from kb.results.entries import Entry

_SPEEDUPS = (0.5, 0.8, 1, 1.5, 2, 3)
#: One failure among KernelBench's 250 must not read as 100%.
SHARE_FORMAT = "{:.1%}"


def shares_of(entries: Sequence[Entry]) -> list[dict[str, str | float]]:
    """A row for each rival. A problem that failed, or has no time, counts against kb."""
    problems: dict[str, dict[str, Entry]] = {}
    for entry in entries:
        if entry.problem:
            problems.setdefault(entry.problem, {})[entry.implementation] = entry
    raced = [runs for runs in problems.values() if "kb" in runs]
    right = [runs for runs in raced if runs["kb"].status == "passed"]
    if not raced:
        return []
    common: dict[str, str | float] = {"problems": str(len(raced)), "right": len(right) / len(raced)}
    times_us = [
        {name: x.latency_us for name, x in runs.items() if x.latency_us and x.status == "passed"}
        for runs in right
    ]
    names = list(dict.fromkeys(name for times in times_us for name in times if name != "kb"))
    rivals = {name: [name] for name in names} | ({"the faster": names} if len(names) > 1 else {})
    rows = []
    for title, group in rivals.items():
        speedups = [
            min(theirs) / times["kb"]
            for times in times_us
            if "kb" in times and (theirs := [times[name] for name in group if name in times])
        ]
        row: dict[str, str | float] = {"kb against": title, **common}
        row |= {f"above {p}x": sum(s > p for s in speedups) / len(raced) for p in _SPEEDUPS}
        if speedups:
            row["geometric mean"] = f"{geometric_mean(speedups):.2f}x"
        rows.append(row)
    return rows or [common]
