"""Times the entrants of one input on the GPU, in turns, by the ruler."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from kb._arrays import library_name
from kb.bench import arrays, floor, gpu, ruler
from kb.bench.contender import Args, Call
from kb.bench.entrant import Entrant, Judge, add_note, describe


@dataclass
class _Lane:
    entrant: Entrant
    trial: ruler.Trial
    #: Those of the trial's last result.
    args: Args


class _Copies:
    """Entrants read the same copies of an argument, unless they overwrite it."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._shared: dict[object, list[Args]] = {}

    def of(self, entrant: Entrant) -> list[Args]:
        key = self._key(entrant)
        if key not in self._shared:
            self._shared[key] = [entrant.fresh_args() for _ in range(self._count)]
        if not (overwrites := entrant.contender.overwrites):
            return self._shared[key]
        places = {place % len(entrant.source) for place in overwrites}
        return [
            tuple(
                arrays.map_arrays(arrays.clone, x) if i in places else x for i, x in enumerate(args)
            )
            for args in self._shared[key]
        ]

    def restore(self, entrant: Entrant) -> None:
        """It may have changed them, and earlier entrants' graphs hold them."""
        originals = arrays.arrays_in(entrant.source)
        for args in self._shared.get(self._key(entrant), ()):
            for copy, original in zip(arrays.arrays_in(args), originals, strict=True):
                arrays.restore(copy, original)

    @staticmethod
    def _key(entrant: Entrant) -> object:
        """Entrants may differ in which of their arguments are on the GPU."""
        return tuple((library_name(x), arrays.is_on_gpu(x)) for x in arrays.leaves(entrant.source))


def _count_copies(entrants: Sequence[Entrant], traffic_bytes: int) -> int:
    # Each contender has results of its own, which are no larger than the traffic or the inputs.
    input_bytes = max(arrays.size_bytes(entrant.source) for entrant in entrants)
    footprint_bytes = input_bytes + (len(entrants) + 1) * max(traffic_bytes, input_bytes)
    # A capture cannot use what PyTorch has cached, nor make it let go of that.
    gpu.release_memory()
    free_bytes = torch.cuda.mem_get_info()[0]
    return ruler.count_copies(traffic_bytes, footprint_bytes, free_bytes)


def _capture(calls: Sequence[Call]) -> ruler.Trial | str:
    """Return the trial, or why there is none."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        if ruler.waits_for_host(calls[0]):
            return "it waits for the host"
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            trial = ruler.capture(calls)
    except Exception as error:
        if gpu.has_faulted():
            raise
        ruler.recover_from_capture()
        return f"its capture failed: {describe(error.__context__ or error).splitlines()[0]}"
    if any("graph is empty" in str(warning.message).lower() for warning in caught):
        return "it launches nothing on the current stream"
    return trial


def _enter(entrant: Entrant, own: Sequence[Args], judge: Judge | None) -> _Lane | None:
    """Each runs alone first, so that damage and faults have a culprit."""
    calls = [entrant.bind(args) for args in own]
    trial = _capture(calls)
    if isinstance(trial, ruler.Trial):
        trial.start()
    if message := entrant.damage(own[0]) or entrant.damage(own[-1]):
        entrant.settle("failed", f"when called again, {message}")
        return None
    if isinstance(trial, ruler.Trial):
        if not entrant.recheck(trial.results[-1], own[-1], judge):
            entrant.row["timer"] = "graph"
            return _Lane(entrant, trial, own[-1])
        trial = "a replay of its capture gives other results"
    add_note(entrant.row, f"timed by events, since {trial}")
    entrant.row["timer"] = "events"
    args = entrant.fresh_args()
    return _Lane(entrant, ruler.uncaptured(entrant.bind(args)), args)


def time_on_gpu(
    entrants: Sequence[Entrant],
    traffic_bytes: int,
    judge_of: Callable[[Entrant], Judge | None],
    *,
    with_floor: bool,
) -> float | None:
    """Fill in the entrants' times, and return that of the streaming kernel."""
    count = _count_copies(entrants, traffic_bytes)
    copies, lanes = _Copies(count), []
    for entrant in entrants:
        with entrant.guard():
            if lane := _enter(entrant, copies.of(entrant), judge_of(entrant)):
                lanes.append(lane)
        if not entrant.is_racing:
            copies.restore(entrant)

    # The calls hold the Program, which must outlive its graph.
    stream, stream_trials = list[Call](), []
    if with_floor:
        try:
            stream = floor.stream_calls(traffic_bytes, count)
            stream_trials.append(ruler.capture(stream))
        except (RuntimeError, ValueError, MemoryError) as error:
            warnings.warn(f"the floor was not measured: {describe(error)}", stacklevel=1)

    def guarded(lane: _Lane) -> ruler.Trial:
        def start() -> None:
            if lane.entrant.is_racing:
                with lane.entrant.guard():
                    lane.trial.start()

        return ruler.Trial(start, 1, []) if lane.entrant.row["timer"] == "events" else lane.trial

    times_us = ruler.time_us([*map(guarded, lanes), *stream_trials])
    for lane, time_us in zip(lanes, times_us, strict=False):
        entrant = lane.entrant
        if not entrant.is_racing:
            continue
        entrant.row.update(latency_us=round(time_us, 3), copies=lane.trial.runs)
        entrant.row["gpu"] = torch.cuda.get_device_name()
        with entrant.guard():
            # Only the timed work has written the last copy's result.
            if message := entrant.recheck(lane.trial.results[-1], lane.args, judge_of(entrant)):
                entrant.settle("failed", message)
    return round(times_us[-1], 3) if stream_trials else None
