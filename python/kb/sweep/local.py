"""The workers of this machine: one kb-run at a time for each GPU, or for each simulator."""

import queue
import signal
import socket
import threading
from collections.abc import Sequence

from kb.sweep.job import Ended, Event, Job, Task
from kb.sweep.worker import Worker


class LocalPool:
    def __init__(self, job: Job, devices: Sequence[str]) -> None:
        self._job = job
        host = socket.gethostname()
        self._devices = {
            f"{host}/{f'sim:{number}' if device == 'sim' else device}": device
            for number, device in enumerate(devices)
        }
        self._running: dict[str, tuple[Worker, threading.Thread]] = {}
        self._events: queue.SimpleQueue[tuple[Task, Event]] = queue.SimpleQueue()

    def size(self) -> int:
        return len(self._devices)

    def start(self, task: Task) -> bool:
        # A broken GPU is always free, and would use up every case's retries.
        untried = [name for name in self._devices if name not in task.lost] or self._devices
        name = next((name for name in untried if name not in self._running), None)
        if name is None:
            return False
        worker = Worker(self._job, task, name, self._devices[name])

        def run() -> None:
            for event in worker.run():
                self._events.put((task, event))

        thread = threading.Thread(target=run)
        self._running[name] = worker, thread
        thread.start()
        return True

    def poll(self) -> list[tuple[Task, Event]]:
        try:
            task, event = self._events.get(timeout=0.2)
        except queue.Empty:
            return []
        if isinstance(event, Ended):
            del self._running[event.worker]
        return [(task, event)]

    def interrupt(self) -> None:
        for worker, _ in self._running.values():
            worker.send_signal(signal.SIGINT)

    def close(self) -> None:
        for worker, _ in self._running.values():
            worker.send_signal(signal.SIGKILL)
        for _, thread in self._running.values():
            thread.join()
