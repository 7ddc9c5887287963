"""The workers of a Ray cluster. They need kb, and none of the driver's files."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from kb._install import require
from kb.errors import InternalError, InvalidError
from kb.sweep.job import Ended, Event, Job, Task
from kb.sweep.worker import Worker


def _run_task(job: Job, task: Task, device: str, winners: str) -> Iterator[Event]:
    # Ray shows each task only its own GPU.
    place = f"cuda:{os.environ.get('CUDA_VISIBLE_DEVICES')}" if device == "cuda" else "sim"
    yield from Worker(job, task, f"{socket.gethostname()}/{place}", device, winners).run()


class RayPool:
    def __init__(
        self, job: Job, address: str, device: str, limit: int | None, winners: Callable[[], str]
    ) -> None:
        """`device` is "auto", "cuda" or "sim". `winners` gives what a new task should know."""
        self._ray = require("ray")
        if "://" in address or address == "local":
            raise InvalidError(f"--ray is '{address}', must be auto, or HOST:PORT of the head")
        try:
            self._ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InvalidError(f"--ray {address}: {error}") from error
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        shares = [int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU")]
        if device == "cuda" and not shares:
            raise InvalidError("--device is cuda, and the cluster has no GPU")
        self._on_gpus = device != "sim" and bool(shares)
        # kb-run compiles on all the cores that it is given, so each GPU gets its share of them.
        cores = min(shares) if self._on_gpus else 1
        if not any(flag.startswith("--jobs=") for flag in job.flags):
            job = replace(job, flags=(*job.flags, f"--jobs={max(cores, 1)}"))
        self._job, self._timeout_s = self._ray.put(job), job.timeout_s
        # Retries are the scheduler's. The GPU is kb-run's, so Ray's worker can serve again.
        self._function = self._ray.remote(
            num_gpus=int(self._on_gpus), num_cpus=cores, max_retries=0, max_calls=0
        )(_run_task)
        self._limit, self._winners = limit, winners
        self._running: dict[Any, Task] = {}
        self._ended: list[tuple[Task, Event]] = []
        self._size, self._counted_at = 0, -float("inf")
        self._had_workers_at = time.monotonic()

    def size(self) -> int:
        """Nodes come and go."""
        now = time.monotonic()
        if now - self._counted_at > 1:
            count = int(self._ray.cluster_resources().get("GPU" if self._on_gpus else "CPU", 0))
            self._size, self._counted_at = min(count, self._limit or count), now
        if self._size:
            self._had_workers_at = now
        elif now - self._had_workers_at > self._timeout_s:
            raise InternalError(f"the cluster has had no worker for {self._timeout_s:g} s")
        return self._size

    def start(self, task: Task) -> bool:
        if len(self._running) >= self.size():
            return False
        device = "cuda" if self._on_gpus else "sim"
        self._running[self._function.remote(self._job, task, device, self._winners())] = task
        return True

    def poll(self) -> list[tuple[Task, Event]]:
        if self._ended:
            return [self._ended.pop()]
        self.size()
        if not self._running:
            time.sleep(0.2)
            return []
        ready, _ = self._ray.wait(list(self._running), timeout=0.2)
        return [(self._running[stream], self._next(stream)) for stream in ready]

    def _next(self, stream: Any) -> Event:
        event: Event
        try:
            event = self._ray.get(next(stream))
        except (self._ray.exceptions.RayError, StopIteration) as error:
            # A task's exception ends its text, and Ray's own begin theirs.
            lines = str(error).strip().splitlines() or ["the task ended"]
            event = Ended("a Ray worker", lines[-1 if hasattr(error, "traceback_str") else 0])
            self._ray.cancel(stream)
        if isinstance(event, Ended):
            del self._running[stream]
        return event

    def interrupt(self) -> None:
        for stream, task in self._running.items():
            self._ray.cancel(stream)
            self._ended.append((task, Ended("a Ray worker", "interrupted")))
        self._running.clear()

    def close(self) -> None:
        self.interrupt()
        self._ray.shutdown()
