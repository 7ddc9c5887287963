"""Times the entrants of one input on the GPU, in turns."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from kb._arrays import library_name
from kb.bench import arrays, gpu, harness
from kb.bench.capture import Replay, capture, recover_from_capture, waits_for_host
from kb.bench.contender import Args, Call
from kb.bench.entrant import Entrant, Judge, add_note, describe
from kb.bench.inputs import Case, Input

_FLOATS = ("float16", "bfloat16", "float32", "float64")


@dataclass
class _Lane:
    entrant: Entrant
    replay: Replay
    #: Those of the replay's last result.
    args: Args

    def start(self) -> None:
        if self.entrant.row["timer"] == "graph":
            self.replay.start()
        elif self.entrant.is_racing:
            with self.entrant.guard():
                self.replay.start()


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
    room = free_bytes // 2 // max(footprint_bytes, 1)
    return max(1, min(harness.replay_copies(traffic_bytes), room))


def _capture(calls: Sequence[Call]) -> Replay | str:
    """Return the replay, or why there is none."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        if waits_for_host(calls[0]):
            return "it waits for the host"
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            replay = capture(calls)
    except Exception as error:
        if gpu.has_faulted():
            raise
        recover_from_capture()
        return f"its capture failed: {describe(error.__context__ or error).splitlines()[0]}"
    if any("graph is empty" in str(warning.message).lower() for warning in caught):
        return "it launches nothing on the current stream"
    return replay


def _enter(entrant: Entrant, own: Sequence[Args], judge: Judge | None) -> _Lane | None:
    """Each runs alone first, so that damage and faults have a culprit."""
    calls = [entrant.bind(args) for args in own]
    replay = _capture(calls)
    if isinstance(replay, Replay):
        replay.start()
    if message := entrant.damage(own[0]) or entrant.damage(own[-1]):
        entrant.settle("failed", f"when called again, {message}")
        return None
    if isinstance(replay, Replay):
        if not entrant.recheck(replay.results[-1], own[-1], judge):
            entrant.row["timer"] = "graph"
            return _Lane(entrant, replay, own[-1])
        replay = "a replay of its capture gives other results"
    add_note(entrant.row, f"timed by events, since {replay}")
    entrant.row["timer"] = "events"
    args = entrant.fresh_args()
    call = entrant.bind(args)
    return _Lane(entrant, Replay(call, 1, [call()]), args)


def time_on_gpu(
    entrants: Sequence[Entrant],
    traffic_bytes: int,
    judge_of: Callable[[Entrant], Judge | None],
) -> None:
    """Fill in the entrants' times."""
    count = _count_copies(entrants, traffic_bytes)
    copies, lanes = _Copies(count), []
    for entrant in entrants:
        with entrant.guard():
            if lane := _enter(entrant, copies.of(entrant), judge_of(entrant)):
                lanes.append(lane)
        if not entrant.is_racing:
            copies.restore(entrant)

    times_us = harness.time_us([lane.start for lane in lanes])
    for lane, time_us in zip(lanes, times_us, strict=True):
        entrant = lane.entrant
        if not entrant.is_racing:
            continue
        entrant.row.update(latency_us=round(time_us / lane.replay.runs, 3), copies=lane.replay.runs)
        entrant.row["gpu"] = torch.cuda.get_device_name()
        with entrant.guard():
            # Only the timed work has written the last copy's result.
            if message := entrant.recheck(lane.replay.results[-1], lane.args, judge_of(entrant)):
                entrant.settle("failed", message)


def floor_of(input: Input, traffic_bytes: int, flops: float) -> dict[str, float]:
    """Return a row's fields. The flops count in the type of the first float argument."""
    dtypes = [
        name for name in map(arrays.dtype_text, arrays.arrays_in(input.args)) if name in _FLOATS
    ]
    # Reading `allow_tf32` raises once a script has set this.
    tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    known_us = None
    if isinstance(input, Case):
        tf32, known_us = tf32 or input.tf32, input.arithmetic_us
    if known_us is not None or not dtypes:
        flops, dtypes = 0, ["float32"]
    gpu.release_memory()
    stream_us, arithmetic_us = harness.floor_us(traffic_bytes, flops, dtypes[0], tf32)
    stream_us = round(stream_us, 3)
    return {"stream_us": stream_us, "floor_us": max(stream_us, known_us or arithmetic_us)}
