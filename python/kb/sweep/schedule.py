"""Hands the cases out to a pool's workers, and gives exactly one result for each."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from kb.sweep.job import Ended, Finished, Pool, Task

#: Starting kb-run and measuring a GPU's peak rates takes a second or so, which a task's cases
#: share. Tuned cases take seconds each.
_MAX_CASES_OF_A_TASK, _MAX_TUNED_CASES_OF_A_TASK = 32, 4


def split(total: int, workers: int, *, tune: bool) -> list[Task]:
    """Each worker gets several tasks, so that they end together."""
    most = _MAX_TUNED_CASES_OF_A_TASK if tune else _MAX_CASES_OF_A_TASK
    count = min(total, max(4 * workers, -(-total // most)))
    return [Task(first, count, total) for first in range(count)]


def results(
    cases: Sequence[Mapping[str, Any]],
    tasks: Sequence[Task],
    pool: Pool,
    *,
    retries: int,
    is_interrupted: Callable[[], bool],
    remark: Callable[[str], None],
) -> Iterator[tuple[int, Finished]]:
    """Yield each case's place and its result. Only an interruption leaves cases out."""
    waiting = deque(tasks)
    # What each running task has yet to report.
    left: dict[Task, deque[int]] = {}
    stopping = False
    while left or (waiting and not stopping):
        if is_interrupted() and not stopping:
            stopping = True
            pool.interrupt()
        if not stopping:
            # A task that waits for a certain worker must not hold up the others.
            for task in list(islice(waiting, 2 * pool.size())):
                if pool.start(task):
                    waiting.remove(task)
                    left[task] = deque(task.cases)
        for task, event in pool.poll():
            if isinstance(event, Finished):
                event.line["attempts"] = len(task.lost) + 1
                yield left[task].popleft(), event
                continue
            for text in event.remarks:
                remark(text)
            missing = left.pop(task)
            if not missing or stopping:
                continue
            lost = (*task.lost, event.worker)
            # kb-run compiles ahead, so only a case that ran alone is known to be the cause.
            if len(task.cases) == 1 and len(lost) > retries:
                yield task.first, _given_up(cases[task.first], len(lost), event)
                continue
            remark(f"kb: warning: lost {event.worker}, so its cases run again: {event.cause}")
            waiting.extendleft(Task(i, task.total, task.total, lost) for i in reversed(missing))


def _given_up(case: Mapping[str, Any], attempts: int, last: Ended) -> Finished:
    times = "once" if attempts == 1 else f"{attempts} times"
    message = f"{case['file']}: case '{case['name']}': its worker was lost {times}: {last.cause}"
    line = {**case, "status": "error", "message": message}
    return Finished({**line, "worker": last.worker, "attempts": attempts})
